"""Python's numbers at their edges, and every ufunc."""

import cmath
import itertools
import math
import operator

import numpy as np
import pytest
from scipy import special

from dy2static import ConversionError, to_static
from tests.ops.oracle import assert_like_numpy, outcome

INTS = [0, 1, -1, 2, -7, 63, 64, 2**31, 2**53 + 1, 2**63 - 1, -(2**63)]
FLOATS = [0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 3.0, 1e300, 2.0**53, 2.0**63, math.inf, -math.inf, math.nan]
ARITHMETIC = [operator.add, operator.sub, operator.mul, operator.truediv, operator.floordiv, operator.mod, pow]
COMPARISONS = [operator.lt, operator.le, operator.eq, operator.ne, operator.gt, operator.ge]
BITS = [operator.lshift, operator.rshift, operator.and_, operator.xor]
MATH = [math.pow, math.fmod, math.log, math.isclose, math.atan2]
OTHERS = [
    cmath.exp,
    cmath.log,
    cmath.sqrt,
    cmath.phase,
    lambda x: round(x * 1.005, 2),
    lambda x: complex(x, 1) ** 2,
    lambda x: int(x).bit_length(),
]


def is_out_of_reach(want):
    """Whether a result has a type, or a size, that only the data could show."""
    return type(want) is complex or (type(want) is int and abs(want) >= 2**63 - 2**21)


def assert_like_python(function, operands, backend):
    compiled = to_static(lambda *scalars: function(*[x.item() for x in scalars]), backend=backend)
    for numbers in itertools.product(*operands):
        is_int_power = function in (pow, operator.lshift) and set(map(type, numbers)) == {int}
        if is_int_power and numbers[1] > 64:
            continue  # Python itself would not finish
        want, got = outcome(function, numbers), outcome(compiled, [np.array(x)[()] for x in numbers])
        if type(got) is ConversionError:
            assert (
                is_out_of_reach(want) or (function is OTHERS[-1] and want > 63) or (is_int_power and numbers[1] < 0)
            ), numbers
        elif isinstance(want, Exception):
            assert (type(got), str(got)) == (type(want), str(want)), numbers
        else:
            assert type(got) is type(want), numbers
            assert repr(got) == repr(want) or (
                type(got) in (float, complex) and want and cmath.isclose(got, want, rel_tol=1e-15)
            ), numbers


@pytest.mark.parametrize("function", ARITHMETIC + COMPARISONS + BITS + MATH, ids=operator.attrgetter("__name__"))
def test_two_numbers(function, backend):
    for operands in itertools.product([INTS] if function in BITS else [INTS, FLOATS], repeat=2):
        assert_like_python(function, operands, backend)


@pytest.mark.parametrize(
    "function",
    [
        operator.neg,
        abs,
        int,
        round,
        math.floor,
        math.sqrt,
        math.exp,
        math.sin,
        math.atanh,
        math.log1p,
        math.cosh,
        math.isqrt,
        *OTHERS,
    ],
    ids=operator.attrgetter("__name__"),
)
def test_one_number(function, backend):
    for numbers in (INTS, FLOATS):
        assert_like_python(function, [numbers], backend)


def ufuncs_of(module):
    return {each for each in vars(module).values() if isinstance(each, np.ufunc) and not each.signature}


@pytest.mark.parametrize("ufunc", sorted(ufuncs_of(np) | ufuncs_of(special), key=str), ids=str)
def test_every_ufunc(ufunc):
    compiled = to_static(lambda *operands: ufunc(*operands), backend="numpy")
    for dtype in ("bool", "int8", "uint64", "float32", "complex128") if ufunc in ufuncs_of(np) else ("int64",):
        assert_like_numpy(compiled, lambda dtype=dtype: [np.array([1, 2], dtype)] * ufunc.nin, dtype)


def test_quotients_of_long_ints_and_lengths_are_rounded_once(backend):
    def f(ints, floats):
        quotients = [int(a) / int(b) for a, b in ints]
        return quotients, [math.hypot(a, b) for a, b, _ in floats], [math.hypot(a, b, c) for a, b, c in floats]

    rng = np.random.default_rng(0)
    ints = rng.integers(-(2**63), 2**63, (300, 2)) >> rng.integers(0, 14, (300, 2))
    ties = [[(2**53 + odd) * 5, 10] for odd in (1, 3)]
    floats = rng.normal(size=(300, 3)) * 10.0 ** rng.integers(-300, 300, (300, 1))
    arguments = np.vstack([ints, ties]), np.vstack([floats, [0, 0, 0], [np.inf, np.nan, 1], [1.5e308, 1.5e308, 0]])
    assert repr(to_static(f, backend=backend)(*arguments)) == repr(f(*arguments))


@pytest.mark.parametrize("other", [np.complex128(1), np.complex64(1), np.float64(1), np.float32(1), 1, 1 + 0j])
def test_complex_scalars_are_ordered_as_in_numpy(other, backend):
    def orders(z):
        return [(z[0] < other, z[0] >= other, other <= z[0], other > z[0]), (z < other).tolist()]

    compiled = to_static(orders, backend=backend)
    for dtype, real, imag in itertools.product(["complex64", "complex128"], [0, 1, 2], [0, 1, math.nan]):
        z = np.array([complex(real, imag)], dtype)
        with np.errstate(invalid="ignore"):
            assert compiled(z) == orders(z), z
