"""Compiling changes nothing that other threads can see, makes none of them wait for ever, and survives Ctrl-C."""

import gc
import importlib
import os
import runpy
import shutil
import signal
import subprocess
import sys
import threading
import warnings
import weakref
from pathlib import Path

import numpy as np
import pytest

from dy2static import to_static
from dy2static.common import diagnostics, installation, threads
from dy2static.ir.builder import Builder
from dy2static.ops.core import tracing, ufuncs
from dy2static.staging.attempt import guards
from dy2static.transformers import emit, pipeline

X = np.arange(3.0)


def on_another_thread(function):
    results = []
    thread = threading.Thread(target=lambda: results.append(function()), daemon=True)
    thread.start()
    thread.join(60)
    return results[0]


@pytest.fixture
def meanwhile(monkeypatch):
    """Arrange for an action to happen once, at the next call of one of the compiler's functions."""

    monkeypatch.setattr(installation, "identity", lambda: None)  # so that nothing comes from the disk cache

    def arrange(action, owner=Builder, name="append"):
        original = getattr(owner, name)

        def hooked(*args, **kwargs):
            setattr(owner, name, original)
            action()
            return original(*args, **kwargs)

        monkeypatch.setattr(owner, name, hooked)

    return arrange


def frames_left(depth=0):
    try:
        return frames_left(depth + 1)
    except RecursionError:
        return depth


@pytest.mark.parametrize(("owner", "name"), [(Builder, "append"), (pipeline, "analyze_scopes")])
def test_other_threads_see_no_change_and_keep_their_own(meanwhile, monkeypatch, owner, name):
    class Scale:
        def __mul__(self, x):
            return x * 2

    def look():
        return dict(vars(Scale)), sys.getrecursionlimit(), frames_left(), list(warnings.filters)

    def look_and_change():
        seen.append(look())
        Scale.__mul__ = lambda self, x: x * 3
        sys.setrecursionlimit(limit + 7)

    def f(x):
        return Scale() * x

    f.__code__ = f.__code__.replace()  # so that it is rewritten afresh
    seen, before, limit, own_frames = [], on_another_thread(lambda: [look()]), sys.getrecursionlimit(), frames_left()
    meanwhile(lambda: on_another_thread(look_and_change), owner, name)
    static = to_static(f, backend="numpy")
    try:
        static(X)
        assert (sys.getrecursionlimit(), frames_left()) == (limit + 7, own_frames + 7)
    finally:
        sys.setrecursionlimit(limit)
    assert seen == before
    assert static(X).tolist() == [0, 3, 6]


@pytest.mark.skipif(getattr(sys.flags, "context_aware_warnings", False), reason="each context has its own filters")
def test_only_the_compiling_thread_loses_its_warnings():
    def other():
        with pytest.raises(UserWarning):
            warnings.warn("loud", stacklevel=1)
        warnings.filterwarnings("always", "theirs")

    def compiling():
        on_another_thread(other)
        warnings.warn("quiet", stacklevel=1)

    warnings.simplefilter("error")
    before = list(warnings.filters)
    threads.quietly(compiling)
    assert warnings.filters[0][1].pattern == "theirs"
    assert warnings.filters[1:] == before


def test_depths_beyond_the_recursion_limit_compile(tmp_path):
    ladder = "".join(f"    elif n == {n}:\n        x = x + {n}\n" for n in range(1, 300))
    path = tmp_path / "deep.py"
    path.write_text(
        "def down(x, n):\n    if n == 0:\n        return x\n    return down(x + 1, n - 1)\n"
        f"def f(x, n):\n    if n == 0:\n        pass\n{ladder}    return down(x, n)\n"
    )
    f = runpy.run_path(path)["f"]
    assert to_static(f, backend="numpy")(X, 200).tolist() == f(X, 200).tolist()


def test_a_second_thread_stages_the_same_function_meanwhile(meanwhile, monkeypatch):
    class Vector:
        def __init__(self, data):
            self.data = data

        def __add__(self, other):
            return Vector(self.data + other.data)

    monkeypatch.setattr(threads, "PATIENCE", 0.01)
    monkeypatch.setattr(threads, "MAX_WORK", 0)
    static, results = to_static(lambda x: (Vector(x) + Vector(x)).data, backend="numpy"), []
    meanwhile(lambda: results.append(on_another_thread(lambda: static(np.arange(2)))))
    assert static(X).tolist() == [0, 2, 4]
    assert results[0].tolist() == [0, 2]


def test_import_in_staged_code_waits_for_a_thread_that_compiles(tmp_path, monkeypatch, meanwhile):
    def f(x):
        x = x + 1
        import slow_tables

        return x * slow_tables.TABLE

    (tmp_path / "slow_tables.py").write_text(
        "import sys, numpy, dy2static\nsys.gate.wait()\nsys.gate.wait()\n"
        "TABLE = dy2static.to_static(lambda x: x * 2, backend='numpy')(numpy.ones(3))\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "gate", threading.Barrier(2), raising=False)
    threading.Thread(target=importlib.import_module, args=["slow_tables"], daemon=True).start()
    sys.gate.wait()
    meanwhile(sys.gate.wait)
    assert on_another_thread(lambda: to_static(f, backend="numpy")(X)).tolist() == [2, 4, 6]


@pytest.mark.posix
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize(("owner", "name"), [(Builder, "append"), (diagnostics, "dump")])
def test_child_that_is_forked_meanwhile_compiles(meanwhile, monkeypatch, owner, name):
    def fork():
        if not (child := os.fork()):
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(30)
            os._exit(int(static(X).sum()))
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])

    monkeypatch.setattr(threads, "PATIENCE", 100)
    static, codes = to_static(lambda x: x + 1, backend="numpy"), []
    meanwhile(lambda: codes.append(on_another_thread(fork)), owner, name)
    static(X)
    assert codes == [6]


@pytest.mark.parametrize("change", [lambda state: state.update(count=state["count"] + 1), dict.popitem])
@pytest.mark.parametrize(("owner", "name"), [(Builder, "append"), (guards.Source, "item")])
def test_unrelated_change_by_another_thread_does_not_fail_a_call(monkeypatch, change, owner, name):
    def busy(*args, **kwargs):
        on_another_thread(lambda: change(state))
        return original(*args, **kwargs)

    state, original = {"scale": 2.0, "count": 0} | dict.fromkeys(range(20)), getattr(owner, name)
    static = to_static(lambda x: x * state["scale"], backend="numpy")
    with monkeypatch.context() as patches:
        patches.setattr(owner, name, busy)
        assert static(X).tolist() == [0, 2, 4]
    change(state)
    misses = static.cache_info().misses
    assert (static(X).tolist(), static.cache_info().misses) == ([0, 2, 4], misses)
    state["scale"] = 3.0
    assert static(X).tolist() == [0, 3, 6]


class Forgiving:
    def __enter__(self):
        pass

    def __exit__(self, *error):
        return True


def handles(x):
    try:
        return x + 1
    except BaseException:
        return x


def suppresses(x):
    with Forgiving():
        x = x + 1
    return x


def follows_an_effect(x):
    x[0] = 0
    return x + 1


@pytest.mark.parametrize("error", [KeyboardInterrupt, TimeoutError])
@pytest.mark.parametrize("function", [handles, suppresses, follows_an_effect])
def test_interruption_reaches_the_caller_and_is_not_compiled_in(meanwhile, function, error):
    def handler(number, frame):
        raise error

    static, previous = to_static(function, backend="numpy"), signal.signal(signal.SIGUSR1, handler)
    meanwhile(lambda: signal.raise_signal(signal.SIGUSR1), ufuncs, "call")
    try:
        with pytest.raises(error):
            static(X.copy())
    finally:
        signal.signal(signal.SIGUSR1, previous)
    assert tracing.active() is None
    assert on_another_thread(lambda: static(X.copy())).tolist() == [1, 2, 3]


def test_dropped_function_is_freed_without_running_python():
    """Ctrl-C in a finalizer or in a weak reference's callback would be swallowed."""

    class Model:
        def step(self, x):
            return x + 1

        step.__code__ = step.__code__.replace()
        step = to_static(step, backend="numpy")

    model, calls = Model(), []
    model.step(X)
    program = weakref.ref(model.step.program)
    gc.collect()
    gc.collect()
    del Model
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_globals["__name__"]))
    del model
    gc.collect()
    sys.setprofile(None)
    assert program() is None
    assert [name for name in calls if name.startswith(("dy2static", "weakref"))] == []


@pytest.mark.parametrize("is_full", [False, True])
def test_temp_folder_is_not_needed(monkeypatch, is_full):
    def no_room(*args, **kwargs):
        raise OSError("No space left on device")

    def f(x):
        return x + 1

    f.__code__ = f.__code__.replace()
    shutil.rmtree(emit._folder(os.getpid()), ignore_errors=True)
    if is_full:
        monkeypatch.setattr(Path, "write_text", no_room)
    assert to_static(f, backend="numpy")(X).tolist() == [1, 2, 3]
    assert len(list(emit._folder(os.getpid()).iterdir())) == (0 if is_full else 1)


@pytest.mark.posix
def test_child_that_is_forked_while_the_compiler_loads_compiles(tmp_path):
    (tmp_path / "forks.py").write_text(FORKS_DURING_IMPORT)
    root = str(Path(threads.__file__).parents[2])
    done = subprocess.run([sys.executable, tmp_path / "forks.py"], env=os.environ | {"PYTHONPATH": root}, timeout=60)
    assert done.returncode == 6


FORKS_DURING_IMPORT = """
import os, signal, sys, threading
import numpy as np
import dy2static

loading, forking = threading.Event(), threading.Event()

def pause(event, args):
    if event == "exec" and getattr(args[0], "co_filename", "").endswith("dispatch.py") and not loading.is_set():
        loading.set()
        forking.wait()

sys.addaudithook(pause)
os.register_at_fork(before=forking.set)
threading.Thread(target=lambda: dy2static.to_static).start()
loading.wait()
if not os.fork():
    signal.alarm(30)
    os._exit(int(dy2static.to_static(lambda x: x + 1, backend="numpy")(np.arange(3)).sum()))
sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
"""
