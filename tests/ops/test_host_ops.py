"""Calls that a Program leaves to Python: NumPy's and SciPy's long tail, and `host_op`."""

import functools
import itertools

import numpy as np
import pytest

from dy2static import ConversionError, InputSpec, host_op, to_static
from dy2static.ir.library import FUNCTIONS
from dy2static.ops import function_named
from tests.ops.oracle import assert_like_numpy, outcome

VECTOR = np.array([0.2, 0.45, 0.9])
MATRIX = np.array([[4.0, 1.0, 0.5], [1.0, 3.0, 0.2], [0.5, 0.2, 5.0]])
CANDIDATES = (VECTOR, MATRIX, np.array([0, 1, 1], np.uint8), np.float64(0.5), 2, [1, 2])
# For functions that no choice of `CANDIDATES` suits.
ARGUMENTS = {
    "scipy.interpolate.interpn": (((0.0, 1.0, 2.0),), np.arange(3.0), [[0.5]]),
    "numpy.linalg.tensorinv": (MATRIX, 1),
    "scipy.ndimage.map_coordinates": (VECTOR, [[0.5, 1.5]]),
    "numpy.ravel_multi_index": (np.array([[0, 1], [1, 1]]), (2, 3)),
    "scipy.linalg.cho_solve": ((MATRIX, True), VECTOR),
    "scipy.linalg.cho_solve_banded": ((MATRIX, True), VECTOR),
    "scipy.linalg.cholesky_banded": (np.array([[0.0, 1, 1], [4, 4, 4]]),),
    "scipy.linalg.solveh_banded": (np.array([[0.0, 1, 1], [4, 4, 4]]), VECTOR),
    "scipy.linalg.lu_solve": ((MATRIX, np.arange(3, dtype=np.int32)), VECTOR),
    "scipy.linalg.solve_banded": ((1, 1), MATRIX, VECTOR),
    "scipy.linalg.eigh_tridiagonal": (VECTOR, VECTOR[1:]),
    "scipy.linalg.eigvalsh_tridiagonal": (VECTOR, VECTOR[1:]),
    "scipy.signal.filtfilt": (VECTOR, VECTOR[::-1], np.linspace(0, 1, 12)),
    "scipy.signal.sosfilt": ([[1, 0.5, 0, 1, 0.2, 0]], VECTOR),
    "scipy.signal.sosfiltfilt": ([[1, 0.5, 0, 1, 0.2, 0]], np.linspace(0, 1, 12)),
    "scipy.signal.savgol_filter": (VECTOR, 3, 1),
}


HOSTED = [name for name, record in FUNCTIONS.items() if record.shapes]


def exists(name):
    return not isinstance(outcome(function_named, [name]), AttributeError)


def suitable_arguments(name):
    if name in ARGUMENTS:
        return ARGUMENTS[name]
    choices = (each for count in range(1, 5) for each in itertools.product(CANDIDATES, repeat=count))
    return next(each for each in choices if not isinstance(outcome(function_named(name), each), Exception))


def test_every_listed_function_exists():
    assert {name for name in HOSTED if not exists(name)} <= {"math.fma", "math.sumprod"}  # those came after 3.11


@pytest.mark.parametrize("name", sorted(filter(exists, HOSTED)))
def test_listed_function_compiles(name):
    function = function_named(name)
    arguments = suitable_arguments(name)
    assert_like_numpy(to_static(lambda *args: function(*args), backend="numpy"), lambda: arguments)


def test_large_results_keep_known_shapes(backend):
    def f(a, b):
        return np.linalg.solve(a, b), np.argsort(a, axis=0), np.fft.rfft(b), np.linalg.eigh(a).eigenvalues

    program = to_static(f, backend=backend).get_program(InputSpec([300, 300], "f8"), InputSpec([300], "f8"))
    assert [value.shape for value in program.outputs] == [(300,), (300, 300), (151,), (300,)]


def test_one_program_gives_real_and_complex_results(backend):
    compiled = to_static(lambda a: np.emath.sqrt(a), backend=backend)
    for second in (2.0, -2.0):
        assert_like_numpy(compiled, lambda second=second: [np.array([1.0, second])])
    assert compiled.cache_info().misses == 1


def test_dtype_that_the_data_changes_otherwise_is_refused_on_that_call(backend):
    compiled = to_static(lambda a: np.emath.power(a, 2), backend=backend)
    assert_like_numpy(compiled, lambda: [np.array([1.0, 2.0])])
    with pytest.raises(ConversionError, match=r"scimath\.power"):
        compiled(np.array([1.0, -2.0]))


def test_explain_lists_host_ops_at_their_lines():
    def spectrum(x):
        scaled = x * 2
        return np.linalg.svdvals(scaled)

    compiled = to_static(spectrum, backend="numpy")
    compiled(MATRIX)
    listing = compiled.explain()
    assert "numpy.linalg.svdvals" in listing
    assert f"line {spectrum.__code__.co_firstlineno + 2}" in listing
    assert "x * 2" not in listing


def test_print_options_are_set_on_every_call(backend):
    compiled = to_static(lambda x: (np.set_printoptions(precision=2), str(x))[1], backend=backend)
    for _ in range(2):
        with np.printoptions(precision=6):
            assert compiled(VECTOR / 7) == "[0.03 0.06 0.13]"
            assert np.get_printoptions()["precision"] == 2


def test_host_op_runs_on_every_call_in_order(backend):
    seen = []

    @host_op(result=(float, InputSpec([None], "int64")))
    def record(x, *, label):
        seen.append((label, x.tolist()))
        return float(len(seen)), np.flatnonzero(x)

    @functools.partial(to_static, backend=backend)
    def f(x):
        record(x, label="first")
        return record(x - 1, label="second")

    f(np.array([1, 0]))
    count, where = f(np.array([1, 2]))
    assert (count, where.tolist()) == (4.0, [1])
    assert seen == [("first", [1, 0]), ("second", [0, -1]), ("first", [1, 2]), ("second", [0, 1])]


def test_host_op_gets_the_real_objects(backend):
    class Meter:
        def __init__(self):
            self.gain, self.log = 2.0, []

        @host_op(result=np.float64)
        def read(self, named, log):
            log.append(self.gain)
            return named["x"].sum() * self.gain

    meter = Meter()
    compiled = to_static(lambda x: meter.read({"x": x + 1}, meter.log), backend=backend)
    first = compiled(np.ones(2))
    meter.gain = 3.0
    assert (first, compiled(np.ones(2)), meter.log) == (8.0, 12.0, [2.0, 3.0])


def test_host_op_result_can_follow_the_arguments(backend):
    @host_op(result=lambda x, times: InputSpec([times, *x.shape], x.dtype), pure=True)
    def copies(x, times):
        return np.array([x] * times)

    compiled = to_static(lambda x: copies(x, 2) + 1, backend=backend)
    assert_like_numpy(compiled, lambda: [np.arange(3, dtype=np.int8)])
    assert compiled.program.outputs[0].shape == (2, 3)


def test_host_op_writes_only_what_it_declares(backend):
    def clear(x):
        x[:] = 0

    declared, undeclared = host_op(writes=(0,))(clear), host_op()(clear)
    assert_like_numpy(to_static(lambda x: (x.sum(), declared(x), x.sum()), backend=backend), lambda: [np.ones(3)])
    with pytest.raises(ValueError, match="read-only"):
        to_static(lambda x: undeclared(x), backend=backend)(np.ones(3))


def test_host_op_that_breaks_its_word_is_named(backend):
    @host_op(result=InputSpec([2], "float64"))
    def wrong(x):
        return x

    with pytest.raises(ConversionError, match=r"wrong` returned float64\[3\]"):
        to_static(lambda x: wrong(x), backend=backend)(np.ones(3))


def test_host_op_rejects_a_result_that_is_no_type():
    with pytest.raises(TypeError, match="InputSpec"):
        host_op(result="float64")


@pytest.mark.parametrize("backend", ["native", "numpy"])
def test_host_op_may_assign_only_what_the_function_does_not_read(backend):
    calls = 0

    @host_op()
    def count():
        nonlocal calls
        calls += 1

    assert to_static(lambda x: count() or x + 1, backend=backend)(VECTOR)[0] == 1.2
    assert calls == 1
    with pytest.raises(ConversionError, match="has assigned `calls`"):
        to_static(lambda x: count() or x + calls, backend=backend)(VECTOR)
