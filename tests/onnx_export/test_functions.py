"""Each function on awkward values of each dtype that it takes."""

import itertools
import warnings

import numpy as np
import pytest
from scipy import special

from dy2static import InputSpec
from dy2static.export.onnx import complexes, elementwise, integers, reals
from dy2static.ir.functions import FOLDS, OVERFLOW_TESTS, ufunc_named
from tests.onnx_export.harness import Model, RunFailure, as_reals

SIZES = [
    0.0,
    1e-300,
    1e-20,
    1e-5,
    0.1,
    0.5,
    0.999,
    1,
    1.5,
    np.pi / 2,
    2,
    2.5,
    3,
    np.pi,
    8,
    19.5,
    27,
    710,
    1e3,
    1e18,
    1e300,
]
COMMON = [*elementwise.COMPARISONS, "add", "subtract", "multiply", "square", "negative", "absolute", "logical_xor"]
NAMES = {
    "f": [*COMMON, *reals.FUNCTIONS, *reals.DOUBLE_FUNCTIONS],
    "c": [*complexes.FUNCTIONS, *complexes.DOUBLE_FUNCTIONS],
    **{kind: [*COMMON, *(integers.FUNCTIONS.keys() - OVERFLOW_TESTS.keys() - {"power"})] for kind in "biu"},
}
DTYPES = ["bool", "int8", "uint8", "int32", "uint32", "int64", "uint64", "float16", "float32", "float64", "complex128"]
each_dtype = pytest.mark.parametrize("dtype", list(map(np.dtype, DTYPES)), ids=str)


@pytest.fixture(autouse=True)
def quiet_numpy():
    with warnings.catch_warnings(action="ignore"), special.errstate(all="ignore"):
        yield


def samples(dtype):
    if dtype.kind == "c":
        return np.array([complex(*pair) for pair in itertools.product([0.0, 0.3, -1.0, 2.0, -7.5], repeat=2)], dtype)
    if dtype.kind == "f":
        return np.array([*SIZES, np.inf, *(-np.array([*SIZES, np.inf], float)), np.nan]).astype(dtype)
    if dtype.kind == "b":
        return np.array([False, True])
    limits = np.iinfo(dtype)
    near = [0, 1, 2, 3, 7, 8, 12, 31, 63, 64, 100, 2**31 + 5, 2**53 + 1, limits.max - 1, limits.max]
    return np.array([n for n in [*near, *(-n for n in near[1:]), limits.min] if limits.min <= n <= limits.max], dtype)


def assert_exactly_alike(got, want, name):
    """Floats to within rounding, in proportion to their size, and with the signs of their zeros."""
    if want.dtype.kind not in "fc":
        return np.testing.assert_array_equal(got, want, err_msg=name, strict=True)
    limits = np.finfo(want.dtype)
    if want.dtype.kind == "c":
        return np.testing.assert_allclose(got, as_reals(want), 1e-12, 1e-12, err_msg=name, strict=True)
    rounding = limits.eps * (2 if want.dtype == np.float16 else 1000 if "scipy" in name else 8)
    cancelled = limits.eps if name.startswith("logaddexp") else 0  # it is a sum, in NumPy too
    np.testing.assert_allclose(got, want, rounding, limits.tiny * 4 + cancelled, err_msg=name, strict=True)
    if not name.startswith(("scipy", "max", "min", "fmax", "fmin")):
        np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]), err_msg=name)


def compare(calls, *arguments):
    def function(*operands):
        return {name: call(*operands) for name, call in calls.items()}

    model = Model(function, [InputSpec([None] * x.ndim, x.dtype, f"x{i}") for i, x in enumerate(arguments)])
    feed = {f"x{place}": as_reals(x) for place, x in enumerate(arguments)}
    for (name, want), got in zip(function(*arguments).items(), model.session.run(None, feed), strict=True):
        assert_exactly_alike(got, np.asarray(want), name)


def ufuncs_for(dtype, count):
    found = {name: ufunc_named(name) for name in sorted(NAMES[dtype.kind])}
    loop = dtype.char * count + "->"
    return {name: ufunc for name, ufunc in found.items() if any(each.startswith(loop) for each in ufunc.types)}


@each_dtype
def test_of_one_operand(dtype):
    compare(ufuncs_for(dtype, 1), samples(dtype))


@each_dtype
def test_of_two_operands(dtype):
    a, b = (grid.ravel() for grid in np.meshgrid(samples(dtype), samples(dtype)))
    calls = ufuncs_for(dtype, 2) | {"where": lambda a, b: np.where(a != 1, a, b)}
    if dtype.kind in "iu":
        calls["power"] = lambda a, b: a ** (b & 63)
    compare(calls, a, b)


@each_dtype
def test_casts(dtype):
    x = samples(dtype)
    # NumPy leaves open what a float becomes in an integer that cannot hold it.
    fitting = x[(x.real >= 0) & (x.real < 128)] if dtype.kind in "fc" else x
    for targets, values in [(DTYPES, fitting), ([name for name in DTYPES if "int" not in name], x)]:
        compare({name: lambda x, name=name: x.astype(name) for name in targets}, values)


@each_dtype
def test_folds(dtype):
    x = np.random.default_rng(0).choice(samples(dtype), (40, 5))
    names = ["add", "multiply"] if dtype.kind == "c" else sorted(FOLDS)
    ufuncs = [ufunc_named(name) for name in names if dtype.kind != "f" or name.startswith(("m", "fm", "logical"))]
    calls = {}
    for ufunc in ufuncs:
        if dtype.kind != "f" or ufunc is not np.multiply:
            calls[f"{ufunc.__name__}.reduce"] = lambda x, ufunc=ufunc: ufunc.reduce(x, 1)
            calls[f"{ufunc.__name__}.accumulate"] = lambda x, ufunc=ufunc: ufunc.accumulate(x, 1)
    if dtype.kind != "c":
        calls["argmax"], calls["argmin"] = lambda x: x.argmax(1), lambda x: x.argmin(0)
        calls["argsort"] = lambda x: np.argsort(x, axis=0, kind="stable")
    if dtype.kind != "f":
        calls["matmul"] = lambda x: x.T @ x
    compare(calls, x)


def test_signed_with_unsigned_comparisons():
    a, b = np.meshgrid(samples(np.dtype(np.int64)), samples(np.dtype(np.uint64)))
    compare({name: ufunc_named(name) for name in elementwise.COMPARISONS}, a, b)


def test_a_long_float32_sum_is_as_accurate_as_numpys():
    compare({"sum": np.sum}, np.full(3_000_000, 0.1, np.float32))


def test_a_long_float32_product_is_as_accurate_as_numpys():
    x = np.full(1_000_000, 0.1, np.float32)
    for length in (None, len(x)):
        (total,) = Model(lambda x: x @ x, [InputSpec([length], "float32")])(x).values()
        assert total == pytest.approx(10_000, rel=1e-4)


def test_extremes_of_integers_that_differ_in_bit_31():
    calls = {name: getattr(np, name) for name in ("max", "min", "argmax", "argmin", "sort", "ptp")}
    calls |= {"clip": lambda x: np.clip(x, 4, 2**31 + 9), "maximum": lambda x: np.maximum(x, x[::-1])}
    compare(calls, np.array([1, 3_000_000_000, 2, 5, 7, 9, 4, 3]))
    kernels = {node.op_type for node in Model(lambda x: (x.max(), x.min()), [InputSpec([8], "int64")]).proto.graph.node}
    assert not kernels & {"ReduceMax", "ReduceMin", "Max", "Min"}  # which only newer runtimes get right


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_products_overflow_only_where_numpys_do(dtype):
    calls = {"prod": np.prod, "cumprod": np.cumprod, "of rows": lambda x: x.reshape(2, -1).prod(axis=1)}
    compare(calls, np.tile(np.array([2.0**20, 2.0**-20], dtype), 1000))


def test_arithmetic_is_not_rewritten():
    def function(x):
        return 1 / x * x[::-1], np.copysign(1, x + 0.0), np.copysign(1, x[:1].sum()), np.copysign(1, np.maximum(x, 0))

    x = np.array([-0.0, *np.random.default_rng(0).normal(size=30)])
    np.testing.assert_equal(tuple(Model(function, [InputSpec([None], "float64")])(x).values()), function(x))


def test_a_fourier_transform_of_any_length_keeps_its_digits():
    x = np.random.default_rng(0).normal(size=1000)
    (spectrum,) = Model(lambda x: np.fft.fft(x), [InputSpec([None], "float64")])(x).values()
    np.testing.assert_allclose(spectrum, as_reals(np.fft.fft(x)), 0, 1e-14 * np.linalg.norm(x))


def test_python_ints_are_exact_or_fail():
    def function(a, b):
        return int(a) + int(b), int(a) - int(b), int(a) * int(b)

    model = Model(function, [InputSpec([], "int64")] * 2)
    for a, b in itertools.product([0, -1, 2, 3037000499, 3037000500, 2**62, -(2**62), 2**63 - 1, -(2**63)], repeat=2):
        if all(-(2**63) <= result < 2**63 for result in function(a, b)):
            assert tuple(model(np.int64(a), np.int64(b)).values()) == function(a, b)
        else:
            with pytest.raises(RunFailure, match="does not fit in 64 bits"):
                model(np.int64(a), np.int64(b))
