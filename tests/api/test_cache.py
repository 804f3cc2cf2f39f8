import copy
import gc
import inspect
import pickle
import sys
import threading
import weakref

import numpy as np
import pytest

from dy2static import InputSpec, set_verbosity, to_static
from dy2static.static_function.program_cache import MAX_PROGRAMS


def descend(x, rate, steps=3):
    """Take some steps."""
    for _ in range(steps):
        x = x - rate * x if x.sum() > 0 else x + rate
    return x


@to_static
def doubled(x):
    return x * 2


class Model:
    def __init__(self, gain):
        self.gain = np.full(2, gain)

    @to_static(input_spec=[InputSpec([None], "float64")])
    def forward(self, x):
        return x * self.gain


def size(program):
    return sum(len(block.ops) for block in program.blocks)


def test_a_warm_call_runs_none_of_the_functions_python(backend):
    static = to_static(descend, backend=backend)
    static(np.ones(3), 0.5, 50)
    files = set()
    sys.setprofile(lambda frame, event, arg: files.add(frame.f_code.co_filename) if event == "call" else None)
    try:
        static(-np.ones(3), 0.5, 50)
    finally:
        sys.setprofile(None)
    assert files and __file__ not in files
    assert tuple(static.cache_info()) == (1, 1, 1)


def test_a_programs_size_does_not_depend_on_trip_counts():
    sizes = {size(to_static(descend).get_program(np.ones(3), 0.5, steps)) for steps in (5, 100, 10**9)}
    assert len(sizes) == 1


def test_every_way_to_pass_the_arguments_gives_one_program():
    static, x = to_static(descend, backend="numpy"), np.ones(2)
    for result in (static(x, 0.5), static(x, 0.5, 3), static(rate=0.5, x=x), static(x, steps=3, rate=0.5)):
        np.testing.assert_array_equal(result, descend(x, 0.5))
    assert tuple(static.cache_info()) == (3, 1, 1)


def test_lengths_counts_and_rates_settle_after_two_values(backend):
    static = to_static(descend, backend=backend)
    for n in range(2, 12):
        np.testing.assert_allclose(static(np.arange(n) - 2.0, 1 / n, n), descend(np.arange(n) - 2.0, 1 / n, n))
    assert static.cache_info().misses == 2
    assert [value.name for value in static.program.inputs] == ["x", "rate", "steps"]


def test_a_number_that_staging_needs_stays_compiled_in():
    static, x = to_static(lambda x, axis: x.sum(axis), backend="numpy"), np.arange(6).reshape(2, 3)
    for axis in (-1, -2, 0, -1, -2):
        np.testing.assert_array_equal(static(x, axis), x.sum(axis))
    assert static.cache_info().misses == 3


@pytest.mark.parametrize("values", [(0.0, -0.0), (1, True), (float("nan"), 1.0), (2**70, 3, 2**71), (1j, -1j)])
def test_numbers_are_told_apart_by_type_and_bits(values):
    static = to_static(lambda k: [k], backend="numpy")
    assert [repr(static(k)) for k in values * 2] == [repr([k]) for k in values * 2]


def test_the_cache_is_bounded_and_can_be_cleared():
    static = to_static(lambda x, label: x + len(label), [InputSpec([], "int64")], backend="numpy")
    for n in range(MAX_PROGRAMS + 5):
        assert static(np.int64(1), "a" * n) == 1 + n
    assert static.cache_info().currsize == MAX_PROGRAMS
    static.cache_clear()
    assert tuple(static.cache_info()) == (0, 0, 0)


def test_threads_that_race_to_the_first_call_build_one_program(backend):
    static, results, start = to_static(descend, backend=backend), {}, threading.Barrier(6)

    def work(n):
        start.wait()
        results[n] = [static(np.full(3, float(n)), 0.5, 20) for _ in range(20)]

    threads = [threading.Thread(target=work, args=(n,)) for n in range(6)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for n in range(6):
        np.testing.assert_allclose(results[n], [descend(np.full(3, float(n)), 0.5, 20)] * 20)
    assert static.cache_info().misses == 1


def test_verbosity_says_why_each_program_is_built(capsys):
    static = to_static(descend, backend="numpy")
    set_verbosity(1)
    try:
        static(np.ones(2), 0.5)
        static(np.ones(2), 0.25)
        static(np.ones(2, np.float32), 0.25)
    finally:
        set_verbosity(0)
    first, second, third = capsys.readouterr().err.splitlines()
    assert "descend" in first and "`rate` has changed" in second
    assert "`x` was float64[2] and is now float32[2]" in third


def test_each_instance_has_its_own_cache_and_is_held_weakly():
    one, other = Model(2.0), Model(3.0)
    assert one.forward(np.ones(2)).tolist() == [2, 2]
    assert (one.forward.cache_info().currsize, other.forward.cache_info().currsize) == (1, 0)
    alive = weakref.ref(one)
    del one
    gc.collect()
    assert alive() is None


def test_a_deep_copy_reads_its_own_attributes():
    model = Model(2.0)
    model.step = model.forward
    model.step(np.ones(2))
    twin = copy.deepcopy(model)
    twin.gain += 5
    assert [m.step(np.ones(2))[0] for m in (model, twin)] == [2, 7]
    assert twin.forward(np.ones(2))[0] == 7


def test_a_decorated_function_keeps_its_metadata_and_pickles_by_reference():
    static = to_static(descend)
    assert (static.__name__, static.__doc__) == ("descend", "Take some steps.")
    assert inspect.signature(static) == inspect.signature(descend)
    assert list(inspect.signature(Model(1.0).forward).parameters) == ["x"]
    assert pickle.loads(pickle.dumps(doubled)) is doubled
    assert pickle.loads(pickle.dumps(static)).dygraph_function is descend
    assert pickle.loads(pickle.dumps(Model(4.0).forward))(np.ones(2)).tolist() == [4, 4]


def test_replaced_defaults_and_code_are_seen():
    def helper(x, shift=1):
        return x + shift

    def f(x, gain=2):
        return helper(x) * gain

    static = to_static(f, backend="numpy")
    assert static(np.int64(1)) == 4
    f.__defaults__ = (3,)
    assert static(np.int64(1)) == 6
    helper.__defaults__ = (5,)
    assert static(np.int64(1)) == 18
    helper.__code__ = (lambda x, shift: x - shift).__code__
    assert static(np.int64(1)) == -12


def test_a_long_loop_is_not_unrolled_to_index_a_pair_of_buffers():
    def relax(x):
        buffers = [x, x * 0]
        for step in range(200):
            old = buffers[step % 2]
            buffers[1 - step % 2] = (np.roll(old, 1) + np.roll(old, -1) + old) / 3
        return buffers[0]

    compiled, x = to_static(relax, backend="numpy"), np.arange(5.0)
    assert np.allclose(compiled(x), relax(x))
    assert len(list(compiled.program.body.walk())) < 200


def test_a_key_made_from_a_numpy_scalar_needs_no_program_of_its_own():
    def count(x, n, flag):
        counts = {}
        counts[int(n) % 3] = 1
        counts[int(x.argmax()) if flag else 2] = 2
        return counts

    compiled = to_static(count, backend="numpy")
    for n in np.arange(4):
        assert compiled(np.arange(3.0), n, n > 1) == count(np.arange(3.0), n, n > 1)
    assert compiled.cache_info().misses == 1
