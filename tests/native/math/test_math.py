"""The native elementwise functions against NumPy, and against wider floats for accuracy."""

import itertools
import math

import numpy as np
import pytest

from dy2static.common import system
from dy2static.ir import functions
from dy2static.runtime.native import math as native
from dy2static.runtime.native.math import lanes
from tests.native.math.jit import Loop, planes

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

FLOATS = [np.dtype(np.float32), np.dtype(np.float64)]


def compiled(name, dtypes, width, **options):
    dtypes = tuple(map(np.dtype, dtypes))

    def emit(builder, operands):
        return native.apply(builder, name, dtypes, operands)

    return Loop(emit, dtypes, functions.result_dtype(name, dtypes), width, **options)


def awkward(dtype):
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        numbers = [limits.min, limits.min + 1, limits.max, limits.max // 2 + 1, -65, -7, -2, -1, 0, 1, 2, 3, 12, 18]
        return np.array([n for n in [*numbers, limits.bits - 1, limits.bits, 100] if n >= limits.min], dtype)
    if dtype.kind == "c":
        parts = [0.0, -0.0, 1.0, -2.5, 4.0, np.inf, -np.inf, np.nan]
        return np.array([complex(a, b) for a in parts for b in parts], dtype)
    limits = np.finfo(dtype)
    sizes = [0, limits.smallest_subnormal, limits.smallest_normal, 0.1, 0.5, 1, 1.5, 2, 2.5, 3, 7, 1e10, limits.max]
    return np.array([*sizes, np.inf, np.nan, *np.negative([*sizes, np.inf])], dtype)


def combinations(dtypes):
    return [grid.ravel() for grid in np.meshgrid(*map(awkward, dtypes))]


def assert_identical(actual, expected, *, signed_zeros=True):
    np.testing.assert_array_equal(actual, expected, strict=True)
    for ours, theirs in zip(planes(actual), planes(expected)):
        if signed_zeros and ours.dtype.kind == "f":
            np.testing.assert_array_equal(np.signbit(ours[theirs == 0]), np.signbit(theirs[theirs == 0]))


EXACT = """add subtract multiply divide floor_divide remainder fmod negative positive conjugate square reciprocal
    absolute fabs sign copysign heaviside maximum minimum fmax fmin sqrt floor ceil trunc rint isnan isinf isfinite
    signbit deg2rad rad2deg nextafter equal not_equal less less_equal greater greater_equal logical_and logical_or
    logical_xor logical_not bitwise_and bitwise_or bitwise_xor invert left_shift right_shift bitwise_count gcd lcm"""


@pytest.mark.parametrize("name", EXACT.split())
def test_exact_functions_match_numpy(name):
    ufunc = getattr(np, name)
    loops = {loop.split("->")[0] for loop in ufunc.types}
    loops = [codes for codes in sorted(loops) if set(codes) <= set("?biHlLfdD") or codes in ("qQ", "Qq")]
    loops = [codes for codes in loops if native.supports(name, tuple(map(np.dtype, codes)))]
    assert loops
    for codes, width in zip(loops, itertools.cycle([4, 0, 8])):
        arguments = combinations(codes)
        if name == "reciprocal" and codes[0] not in "fdD":
            arguments = [arguments[0][arguments[0] != 0]]  # C leaves it undefined
        actual, expected = compiled(name, codes, width)(*arguments), ufunc(*arguments)
        if name == "absolute" and codes == "D":
            np.testing.assert_allclose(actual, expected, rtol=4e-16)
        else:
            assert_identical(actual, expected, signed_zeros=name not in ("maximum", "minimum", "fmax", "fmin"))


@pytest.mark.parametrize("code", "biqQ")
def test_integer_power_wraps(code):
    base, exponent = combinations(code * 2)
    base, exponent = base[exponent >= 0], exponent[exponent >= 0]
    assert_identical(compiled("power", code * 2, 4)(base, exponent), base**exponent)


@pytest.mark.parametrize("name", functions.OVERFLOW_TESTS)
def test_overflow_tests(name):
    a, b = combinations("qq")
    assert_identical(compiled(name, "qq", 0)(a, b), np.array(list(map(functions.evaluator(name), a, b))))


@pytest.mark.parametrize("code", "?qdF")
def test_where(code):
    arguments = combinations(["?", code, code])
    assert_identical(compiled("where", ["?", code, code], 4)(*arguments), np.where(*arguments))


@pytest.mark.parametrize("source", "?bHqQfdD")
@pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning")
def test_casts(source):
    for target in map(np.dtype, "?BiIqQfdF"):
        x = awkward(source)
        if x.dtype.kind in "fc" and target.kind in "iu":
            x = np.append(x, x.dtype.type(np.iinfo(target).max * 0.75))
            x = x[(x.real > np.iinfo(target).min - 1) & (x.real < np.iinfo(target).max)]
        loop = Loop(lambda b, xs, to=target: native.convert(b, xs[0], np.dtype(source), to), [source], target, 4)
        assert_identical(loop(x), x.astype(target))


def samples(dtype, count, seed):
    """Any bits at all, then the ranges where each function has most to do."""
    rng = np.random.default_rng(seed)
    anything = rng.integers(0, 256, count * dtype.itemsize, np.uint8).view(dtype)
    ranges = [rng.uniform(-size, size, count) for size in (0.5, 1, 2, 6, 30, 110, 760, 1e5, 1e10)]
    near = [1 + rng.normal(0, 1e-3, count), rng.integers(0, 80_000, count) * (np.pi / 2)]
    spread = 10 ** rng.uniform(-12, 1, count)
    return np.concatenate([anything[~np.isnan(anything)], *ranges, *near, spread], dtype=dtype)[
        -13 * count + count // 2 :
    ]


def _through_math(function):
    return lambda x: np.array([function(float(each)) for each in x], np.longdouble)


REFERENCES = {
    "scipy.special.erf": _through_math(math.erf),
    "scipy.special.erfc": _through_math(math.erfc),
    "scipy.special.expit": lambda x: 1 / (1 + np.exp(-x)),
}
UNARY = "exp exp2 expm1 log log2 log10 log1p tanh sinh cosh sin cos tan arcsin arccos arctan cbrt"
APPROXIMATE = [*UNARY.split(), "arcsinh", "arccosh", "arctanh", "power", "arctan2", "hypot", *REFERENCES]


def errors_in_ulp(name, loop, arguments):
    """Zeros, infinities and NaN must be exactly right."""
    actual = loop(*arguments)
    exact = (REFERENCES.get(name) or getattr(np, name))(*(x.astype(np.longdouble) for x in arguments))
    rounded = exact.astype(actual.dtype)
    special = ~np.isfinite(rounded) | (exact == 0)
    if name == "scipy.special.expit":  # SciPy's gives 0 for subnormal results too
        exact = np.where(rounded < np.finfo(actual.dtype).smallest_normal, actual, exact)
    assert_identical(actual[special], rounded[special])
    return np.where(special, 0, abs(actual - exact) / np.spacing(np.nextafter(abs(rounded), 0)))


def arguments_for(name, dtype, count):
    arity = functions.ufunc_named(name).nin
    columns = [samples(dtype, count, seed) for seed in range(arity)]
    if arity == 2:
        shuffled = np.random.default_rng(0).permutation(columns[1])
        columns = [np.tile(columns[0], 3), np.concatenate([columns[1], shuffled, np.rint(shuffled)])]
    return list(map(np.concatenate, zip(combinations([dtype] * arity), columns)))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("name", APPROXIMATE)
def test_within_four_ulp(name, dtype):
    arguments = arguments_for(name, dtype, 400)
    for width in (0, 8):
        assert errors_in_ulp(name, compiled(name, [dtype] * len(arguments), width), arguments).max() <= 4


@pytest.mark.skipif(np.finfo(np.longdouble).nmant <= 52, reason="needs a wider float")
@pytest.mark.parametrize("name", ["exp", "expm1", "log", "log1p", "tanh", "sin", "power", "scipy.special.erf"])
def test_within_four_ulp_on_a_cpu_without_fma(name, monkeypatch):
    monkeypatch.setattr(lanes, "has_fma", lambda: False)
    for dtype in FLOATS:
        arguments = arguments_for(name, dtype, 200)
        assert errors_in_ulp(name, compiled(name, [dtype] * len(arguments), 4, portable=True), arguments).max() <= 4


@pytest.mark.parametrize("name", ["log", "sin", "power"])
def test_vector_width_does_not_change_the_bits(name):
    arguments = arguments_for(name, FLOATS[1], 50)
    narrow, wide = (compiled(name, "d" * len(arguments), width)(*arguments) for width in (1, 16))
    assert_identical(narrow, wide)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("name", ["remainder", "floor_divide"])
def test_float_division_is_exact(name, dtype):
    arguments = arguments_for(name, dtype, 200)
    assert_identical(compiled(name, [dtype] * 2, 4)(*arguments), getattr(np, name)(*arguments))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_whole_results_are_exact(dtype):
    limit = 2 ** (np.finfo(dtype).nmant + 1)
    triples = [(b, e, b**e) for b in range(-400, 3000) for e in range(54) if abs(b) ** e <= limit]
    base, exponent, result = np.array(triples, dtype).T
    assert_identical(compiled("power", [dtype] * 2, 4)(base, exponent), result)
    assert_identical(compiled("cbrt", [dtype], 4)(result[exponent == 3]), base[exponent == 3])
    assert_identical(compiled("log10", [dtype], 4)(result[base == 10]), exponent[base == 10])
    assert_identical(compiled("log2", [dtype], 4)(result[base == 2]), exponent[base == 2])
    assert_identical(compiled("exp2", [dtype], 4)(exponent[base == 2]), result[base == 2])
    for name, argument in (
        ("exp", 0),
        ("cos", 0),
        ("cosh", 0),
        ("scipy.special.erfc", 0),
        ("sin", np.pi / 2),
        ("tanh", 40),
        ("scipy.special.erf", 7),
    ):
        assert compiled(name, [dtype], 4)(np.array([argument], dtype)) == 1


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("name", ["logaddexp", "scipy.special.ndtr"])
def test_compositions_match_numpy(name, dtype):
    arguments = arguments_for(name, dtype, 200)
    actual, eps = compiled(name, [dtype] * len(arguments), 4)(*arguments), np.finfo(dtype).eps
    np.testing.assert_allclose(actual, functions.ufunc_named(name)(*arguments), rtol=4 * eps, atol=2 * eps)


@pytest.mark.parametrize("code", "FD")
@pytest.mark.parametrize("name", ["exp", "absolute", "reciprocal"])
def test_complex_functions_do_not_overflow_early(name, code):
    limits = np.finfo(code)
    huge, tiny, edge = limits.max / 4, limits.smallest_normal * 4, np.log(limits.max) + 0.2
    z = np.array([complex(huge, huge), complex(tiny, -tiny), complex(edge, 0.8), 0.3 - 2j, *awkward(code)], code)
    wanted = getattr(np, name)(z)
    if name == "exp" and system.IS_WINDOWS:  # where NumPy's own overflows
        wanted[2] = np.exp(z[2] - z[2].real / 2) * np.exp(z[2].real / 2)
    for actual, expected in zip(planes(compiled(name, code, 4)(z)), planes(wanted)):
        np.testing.assert_allclose(actual, expected, rtol=4 * limits.eps)


def test_float16_is_left_to_numpy():
    assert not native.supports("add", (np.dtype(np.float16),) * 2)
    assert native.cost("add", FLOATS[:1] * 2) == 1 < native.cost("exp", FLOATS[:1])
