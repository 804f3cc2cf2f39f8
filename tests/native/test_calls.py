"""The native entry point: what it accepts, what it hands back, and how it behaves as part of a process."""

import gc
import sys
import threading
import weakref

import numpy as np
import pytest

from dy2static import InputSpec, host_op, to_static
from dy2static.runtime import interpreter, native
from dy2static.runtime.native import machine
from dy2static.runtime.native.variants import MOST_VARIANTS
from tests.native.comparing import assert_alike, run_script


def compiled(function, *specs):
    return native.compile_program(to_static(function).get_program(*specs))


def test_arguments_that_do_not_fit_run_nothing():
    def add_into(x, y, s):
        x += y[:, 0] * s

    run = compiled(add_into, InputSpec(["n"], "float64"), InputSpec(["n", 2], "float64"), np.float64(1))
    x, y, s = np.zeros(3), np.ones((3, 2)), np.float64(2)
    others = [np.ones((4, 2)), np.ones((3, 3)), np.ones(3), y.astype("f"), y.astype(">f8"), y.view(np.recarray), None]
    references = sys.getrefcount(x)
    assert all(run(x, other, s) is NotImplemented for other in others)
    assert all(run(x, y, other) is NotImplemented for other in (2.0, np.float32(2), np.array(2.0)))
    assert run(x, y) is NotImplemented
    assert (x.any(), sys.getrefcount(x)) == (False, references)
    run(x, y, s)
    assert x.tolist() == [2, 2, 2]


def test_any_layout_runs_in_a_bounded_number_of_variants(monkeypatch):
    loads, load = [], machine.load
    run = compiled(lambda a, b: a * 2 + b, *[InputSpec([4, 4], "float64")] * 2)
    monkeypatch.setattr(machine, "load", lambda *args, **kwargs: loads.append(1) or load(*args, **kwargs))
    big = np.arange(64.0).reshape(8, 8)
    misaligned = np.frombuffer(b"\0" + big[:2].tobytes(), offset=1).reshape(4, 4)
    layouts = [big[:4, :4].copy(), big[:4, :4].copy().T, big[:4, :4], big[::-2, ::2], np.broadcast_to(1.0, (4, 4))]
    for a in [*layouts, misaligned]:
        for b in layouts:
            np.testing.assert_array_equal(run(a, b)[0], a * 2 + b)
    assert len(loads) == MOST_VARIANTS + 1


@pytest.mark.parametrize("dtype", ["f8", "f4", "i2", "c16"])
@pytest.mark.parametrize("is_packed", [True, False])
def test_misaligned_inputs_run_natively(dtype, is_packed, monkeypatch):
    def work(matrix, vector):
        for i in range(1, len(vector)):
            vector[i] += vector[i - 1] * 0
        matrix[1:] += matrix[:-1]
        products = matrix @ vector, matrix.T @ matrix, np.ascontiguousarray(matrix) @ vector, vector @ vector
        return *products, matrix.sum(0), np.argsort(vector.real, kind="stable"), matrix[::-1, 3], vector[[3, 1]]

    def inputs():
        count = 71 * 70
        flat = np.zeros(count, [("flag", "?"), ("field", dtype)])["field"]
        flat = flat if is_packed else np.zeros(flat.nbytes + 1, "u1")[1:].view(dtype)
        flat[:] = np.arange(count) % 3
        assert not flat.flags.aligned
        return flat[70:].reshape(70, 70), flat[:70]

    monkeypatch.setattr(interpreter, "compile_program", lambda program: None)
    ours, theirs = inputs(), inputs()
    assert_alike([to_static(work)(*ours), ours], [work(*theirs), theirs], 0)


def test_written_inputs_that_are_read_only_or_overlap():
    def increment(x, y):
        x += 1
        return x + y

    run, x = compiled(increment, *[InputSpec([40], "float64")] * 2), np.zeros(41)
    np.testing.assert_array_equal(run(x[1:], x[:-1])[0], [1, *[2] * 39])
    assert run(np.lib.stride_tricks.as_strided(x, (40,), (0,)), np.zeros(40))[0].tolist() == [1] * 40
    x.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        run(x[1:], np.zeros(40))


def test_results_are_ordinary_arrays():
    def results(x):
        y = x + 1
        return y[1:], y, x, x[::2], np.broadcast_to(y, (2, 6)), x * 2

    x = np.arange(6.0)
    x.flags.writeable = False
    tail, whole, same, view, stretched, fresh = to_static(results)(x)
    whole[1] = 9
    assert (tail[0], stretched[1, 1], same is x, np.shares_memory(view, x)) == (9, 9, True, True)
    assert [each.flags.writeable for each in (tail, whole, view, stretched)] == [True, True, False, False]
    assert fresh.base is None and fresh.flags.owndata
    fresh.resize(100_000, refcheck=False)
    assert fresh[:7].tolist() == [0, 2, 4, 6, 8, 10, 0]


def test_memory_that_python_keeps_is_not_reused():
    kept = []

    @to_static
    def keep_each(x):
        for _ in range(50):
            x = x + 1
            kept.append(x)

    keep_each(np.zeros(3))
    keep_each(np.zeros(3))
    assert [each[0] for each in kept] == list(range(1, 51)) * 2


def test_nothing_is_held_after_a_call_even_a_failing_one():
    @to_static
    def last_of(x, i):
        rows = [x[:]]
        while len(rows) < i:
            rows.append(x[:])
        return rows[-1][i]

    x = np.zeros(30)
    last_of(x, np.int64(2))
    with pytest.raises(IndexError, match="index 40 is out of bounds for axis 0 with size 30"):
        last_of(x, np.int64(40))
    reference = weakref.ref(x)
    del x
    gc.collect()
    assert reference() is None


@pytest.mark.parametrize("length", [2**24, 2**31, 2**62])
@pytest.mark.parametrize("function", [lambda n: np.ones((n, n)), lambda n: np.ones((n, n)).sum()])
def test_huge_arrays_raise_memory_error(function, length):
    run = to_static(function)
    with pytest.raises(MemoryError):
        run(np.int64(length))
    assert np.sum(run(np.int64(2))) == 4


def test_calls_from_many_threads():
    @to_static
    def relax(x):
        for _ in range(20):
            x = np.sqrt(x + x[::-1].mean())
        return x

    inputs, results = [np.full(50_000, float(n)) for n in range(6)], {}
    threads = [threading.Thread(target=lambda n=n: results.update({n: relax(inputs[n])})) for n in range(6)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for n, x in enumerate(inputs):
        np.testing.assert_allclose(results[n], relax.dygraph_function(x))


def test_a_host_call_may_call_the_same_function():
    @host_op(result=InputSpec([3], "float64"))
    def again(x):
        return count_down(x)

    @to_static
    def count_down(x):
        y = x - 1
        return y + again(y) if y[0] > 0 else y

    assert count_down(np.full(3, 4.0)).tolist() == [6, 6, 6]


def test_results_do_not_depend_on_threads_and_fork_works(tmp_path):
    source = """
        import os
        @to_static
        def work(x):
            return np.exp(x).sum() + (x @ x.T).sum() + np.tanh(x).sum(0) @ x[0]
        x = np.random.default_rng(0).normal(size=(300, 400)).astype("f")
        print(work(x).tobytes(), flush=True)
        if not hasattr(os, "fork"):
            print(work(x).tobytes())
        elif not os.fork():
            print(work(x).tobytes(), flush=True)
            os._exit(0)
        else:
            os.wait()
    """
    lines = [line for count in "13" for line in run_script(tmp_path, source, DY2STATIC_NUM_THREADS=count).splitlines()]
    assert len(lines) == 4 and len(set(lines)) == 1


def test_ctrl_c_stops_endless_loops_while_other_threads_run(tmp_path):
    source = """
        import os, signal, threading
        signal.signal(signal.SIGINT, signal.default_int_handler)
        def by_test(x, n):
            while n > 0:
                x = x * 0.5 + 1
            return x
        def by_count(x, n):
            for i in range(n):
                x[0] = np.sqrt(x[0] + i)
        for function in map(to_static, (by_test, by_count)):
            function(np.ones(9), np.int64(0))
            threading.Timer(0.1, signal.raise_signal, (signal.SIGINT,)).start()
            try:
                function(np.ones(9), np.int64(2**62))
            except KeyboardInterrupt:
                print("stopped")
    """
    assert run_script(tmp_path, source).split() == ["stopped"] * 2


@pytest.mark.posix
def test_memory_stays_flat_over_many_calls(tmp_path):
    source = """
        import resource, sys
        @to_static
        def grow(x, i):
            rows = []
            while len(rows) < 5:
                x = np.concatenate([np.sort(x), x[:9]])
                rows.append(np.unique(x))
            return x[i], x, rows
        def peak_after(calls):
            for call in range(calls):
                try:
                    grow(np.arange(2000.0), np.int64(call % 2 * 9999))
                except IndexError:
                    pass
            return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        print(-peak_after(100) + peak_after(3000))
    """
    assert int(run_script(tmp_path, source)) < 4 << 20
