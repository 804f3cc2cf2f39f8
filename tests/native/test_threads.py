"""The thread pool runs every task once, whoever calls it and whenever."""

import ctypes
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from dy2static.runtime.native import machine, threads

Task = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
ParallelFor = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)

COUNT_RUNS = """
define void @count_runs(ptr %table, i64 %index, i64 %worker) {
  %cell = getelementptr [4 x i64], ptr %table, i64 %index, i64 %worker
  atomicrmw add ptr %cell, i64 1 monotonic
  ret void
}
"""


def new_pool(setting):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DY2STATIC_NUM_THREADS", setting)
        return ParallelFor(threads.functions.__wrapped__()["parallel_for"])


@pytest.fixture(scope="module")
def parallel_for():
    return new_pool("4")


def workers_that_meet(parallel_for):
    """Four tasks that can only end if they run at the same time."""
    barrier, met = threading.Barrier(4, timeout=20), []
    parallel_for(Task(lambda _, index, worker: met.append((barrier.wait(), worker)[1])), None, 4)
    return sorted(met)


def test_every_task_runs_once_for_many_callers(parallel_for):
    library = machine.load(COUNT_RUNS, ["count_runs"], {})

    def call_often(seed):
        for count in np.random.default_rng(seed).choice([0, 1, 2, 3, 5, 63, 64], 1500):
            runs = np.zeros((64, 4), np.int64)
            parallel_for(library["count_runs"], runs.ctypes.data, count)
            assert (runs.sum(axis=1) == (np.arange(64) < count)).all()
            assert not runs[:, count:].any()

    with ThreadPoolExecutor(3) as callers:
        list(callers.map(call_often, range(3)))


def test_sleeping_workers_wake(parallel_for):
    for _ in range(2):
        assert workers_that_meet(parallel_for) == [0, 1, 2, 3]
        time.sleep(0.05)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.posix
def test_a_forked_child_gets_new_threads(parallel_for):
    workers_that_meet(parallel_for)
    child = os.fork()
    if not child:
        os._exit(workers_that_meet(parallel_for) != [0, 1, 2, 3])
    assert os.waitpid(child, 0)[1] == 0


def test_one_thread_means_the_caller_alone():
    seen = []
    new_pool("1")(Task(lambda _, index, worker: seen.append((index, worker, threading.get_ident()))), None, 3)
    assert seen == [(index, 0, threading.get_ident()) for index in range(3)]


@pytest.mark.parametrize("setting", ["0", "-2", "many", "1.5"])
def test_a_bad_setting_is_named(setting):
    with pytest.raises(ValueError, match="DY2STATIC_NUM_THREADS must be"):
        new_pool(setting)


@pytest.mark.parametrize(
    ("memberships", "files", "environment", "expected"),
    [
        ("0::/\n", {"cpu.max": "max 100000\n"}, {}, 16),
        ("0::/pod/box\n", {"pod/box/cpu.max": "max 100000\n", "pod/cpu.max": "250000 100000\n"}, {}, 3),
        ("0::/seen/from/outside\n", {"cpu.max": "50000 100000\n"}, {}, 1),
        (
            "3:cpu,cpuacct:/\n",
            {"cpu,cpuacct/cpu.cfs_quota_us": "400000", "cpu,cpuacct/cpu.cfs_period_us": "100000"},
            {},
            4,
        ),
        ("3:cpu:/\n", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, {}, 16),
        ("", {}, {"OMP_NUM_THREADS": "6,2"}, 6),
        ("", {}, {"OMP_NUM_THREADS": "lots"}, 16),
        ("", {}, {"OMP_NUM_THREADS": "2", "DY2STATIC_NUM_THREADS": "5"}, 5),
    ],
)
def test_the_count_respects_a_quota_and_openmp(memberships, files, environment, expected, tmp_path, monkeypatch):
    for name, text in {"memberships": memberships, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(threads, "_MEMBERSHIPS", tmp_path / "memberships")
    monkeypatch.setattr(threads, "_CONTROL_GROUPS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16), raising=False)
    for name in ("OMP_NUM_THREADS", "DY2STATIC_NUM_THREADS"):
        monkeypatch.setenv(name, environment.get(name, ""))
    assert threads.thread_count() == expected
