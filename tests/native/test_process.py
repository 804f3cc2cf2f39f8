"""Native code in a busy process: signals, forks, other threads, SciPy's errors, and memory."""

import contextlib
import ctypes
import gc
import os
import signal
import sys
import threading
import warnings
from collections import deque
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from dy2static import to_static
from dy2static.runtime.native import compiling, machine, support
from tests.native.comparing import assert_matches_numpy, run_script


def products(passes, n):
    a = np.ones((400, 400)) / 400
    for _ in range(n):
        a = a @ a
        passes[0] += 1
    return a[0, 0]


def queue(passes, n):
    items = deque(np.arange(4_000_000).tolist())
    for _ in range(n):
        items.append(items[2_000_000])
        del items[2_000_000]
        passes[0] += 1
    return items[0]


def insertions(passes, n):
    items = np.arange(4_000_000).tolist()
    for i in range(n):
        items.insert(2_000_000, i)
        passes[0] += 1
    return items[0]


def solves(passes, n):
    a = np.ones((1000, 1, 1)) * np.eye(16)
    for _ in range(n):
        a = np.linalg.inv(a)
        passes[0] += 1
    return a[0, 0, 0]


@pytest.mark.parametrize("function", [products, queue, insertions, solves])
def test_a_loop_of_long_passes_polls_in_each(function, monkeypatch):
    passes, seen = np.zeros(1, int), set()
    poll = ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_void_p)(lambda _: seen.add(int(passes[0])) or True)
    functions = compiling.exclusively(support.functions) | {"check_signals": ctypes.cast(poll, ctypes.c_void_p).value}
    monkeypatch.setattr(support, "functions", lambda: functions)
    to_static(function)(passes, np.int64(4))
    assert seen >= {1, 2, 3}


def test_other_threads_run_during_one_long_op():
    """The other thread starts to wait for the GIL only when the call is about to be made, and no switch is due."""
    compiled, x, seen = to_static(lambda x: np.cumsum(np.exp(x), out=x)[0]), np.zeros(4_000_000), []
    compiled(x)
    interval, ready = sys.getswitchinterval(), threading.Event()
    thread = threading.Thread(target=lambda: seen.append(ready.wait()))
    sys.setswitchinterval(1000)
    try:
        thread.start()
        ready.set()
        assert any(compiled(x) is None or seen for _ in range(2000))
    finally:
        sys.setswitchinterval(interval)
        thread.join()


@pytest.mark.posix
def test_ctrl_c_while_llvm_is_at_work_arrives_and_does_no_harm(monkeypatch):
    def interrupted(*arguments):
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        return load(*arguments)

    compiled, load = to_static(lambda x: x * 3 + 1), machine.load
    compiling.exclusively(support.functions)
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(machine, "load", interrupted)
        compiled(np.ones(2))
    signal.signal(signal.SIGINT, handler)
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(compiled, np.ones(2)).result(60).tolist() == [4, 4]


def test_no_finalizer_of_llvm_runs_on_the_main_thread():
    def note(frame, event, _):
        if event == "call" and "llvmlite" in frame.f_code.co_filename:
            calls.append(frame.f_code.co_name)

    calls = []
    sys.setprofile(note)
    try:
        for n in range(2):
            assert to_static(lambda x, n=n: np.exp(x) + n)(np.zeros(3 + n))[0] == 1 + n
            gc.collect()
    finally:
        sys.setprofile(None)
    assert calls == []


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.posix
def test_a_child_forked_while_another_thread_compiles_can_compile():
    started, stop = threading.Event(), threading.Event()

    def compile_on():
        while not stop.is_set():
            compiling.exclusively(lambda: started.set() or machine.load(f"; {os.urandom(8).hex()}", [], {}))

    to_static(lambda x: x + 1)(np.ones(3))
    thread = threading.Thread(target=compile_on)
    thread.start()
    started.wait()
    child = os.fork()
    if not child:
        with contextlib.suppress(BaseException):
            signal.alarm(60)
            os._exit(int(to_static(lambda x: x + 2)(np.ones(3))[0] != 3))
        os._exit(2)
    stop.set()
    thread.join()
    assert os.waitpid(child, 0)[1] == 0


def test_the_code_of_dropped_functions_is_freed():
    def first_call(length):
        return to_static(lambda x: x * 2 + 1)(np.ones(length))

    gc.collect()
    first_call(100)
    before = len(machine._loaded)
    for length in range(101, 106):
        first_call(length)
    gc.collect()
    first_call(106)
    assert len(machine._loaded) <= before


def test_threads_share_a_function_and_free_each_other_s_results():
    compiled, results = to_static(lambda x: (x + 1, np.sort(x))), deque(maxlen=8)

    def call_often(n):
        x = np.full(9, float(n))
        for _ in range(5000):
            results.append(result := compiled(x))
            assert (result[0][8], result[1][0]) == (n + 1, n)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(call_often, range(4)))


@pytest.mark.parametrize("shape", [(), (5,), (400_000,)])
def test_scipy_s_errors_arrive_as_themselves(shape):
    special, x = pytest.importorskip("scipy.special"), np.full(shape, 2.0)
    truncating = to_static(lambda x: special.yn(x, 1.0))
    singular = to_static(lambda x: special.gammaln(x - 2.5) * 2)
    x.flat[-1] = 2.5
    with warnings.catch_warnings(action="error"), pytest.raises(RuntimeWarning, match="truncated"):
        truncating(x[()])
    assert np.isinf(singular(x[()])).any()
    with special.errstate(singular="raise"), pytest.raises(special.SpecialFunctionError, match="singularity"):
        singular(x[()])


@pytest.mark.parametrize("open_dims", [False, True])
@pytest.mark.parametrize("step", [1, 1000])
def test_positions_outgrow_their_first_room(step, open_dims):
    mask = np.zeros((5, 1_000_003), bool)
    mask[:, ::step] = True
    assert_matches_numpy(lambda mask: np.nonzero(mask), mask, open_dims=open_dims)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_positions_take_memory_by_their_number(tmp_path):
    source = """
        import resource
        from dy2static import InputSpec
        find = to_static(lambda x: np.nonzero(x)[0], [InputSpec([None], "int8")])
        few, many = np.zeros(40_000_000, np.int8), np.ones(40_000_000, np.int8)
        few[7] = 1
        find(few[:9])
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + (100 << 20), resource.getrlimit(resource.RLIMIT_AS)[1]))
        print(*{int(each[0]) for each in [find(few[:3_000_000]) for _ in range(50)]}, *find(few))
        try:
            find(many)
        except MemoryError:
            print("too many", *find(few))
    """
    assert run_script(tmp_path, source).splitlines() == ["7 7", "too many 7"]
