"""Native results are as accurate as NumPy's, and a math function has one result for each number."""

import math

import numpy as np
import pytest

from dy2static import to_static
from tests.native.comparing import assert_matches_numpy, opened

FUNCTIONS = "exp exp2 log log2 log10 cbrt tan arcsin arccos arctan arcsinh arctanh sin tanh"


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_scalar_has_the_bits_of_its_lane(dtype):
    ufuncs = tuple(getattr(np, name) for name in FUNCTIONS.split())

    @to_static
    def of_each(x):
        return [ufunc(x) for ufunc in ufuncs] + [x**x, x**3, x**0.5, x**-1.5, np.arctan2(x, 0.3), np.arccosh(x + 1)]

    x = np.random.default_rng(0).uniform(0.01, 1, 203).astype(dtype)
    np.testing.assert_array_equal(np.transpose([of_each(each) for each in x]), of_each(x), strict=True)


def test_a_constant_array_has_the_bits_of_its_values():
    values = np.random.default_rng(0).uniform(0.5, 9, 64).tolist()
    assert to_static(lambda x: (np.log(x) == np.log(np.array(values))).all())(np.array(values))


@pytest.mark.parametrize("count", [3, 9])
def test_a_folded_constant_has_the_bits_of_its_lane(count):
    def matches(x, known):
        return [((np.log(x) == np.log(each)).sum(), (np.exp(x) == np.exp(each)).sum()) for each in known]

    x = np.random.default_rng(0).uniform(0.5, 9, 400)
    differing = x[to_static(lambda x: np.log(x) + np.exp(x))(x) != np.log(x) + np.exp(x)]
    assert_matches_numpy(matches, x, tuple(np.append(differing, x)[:count].tolist()))


def test_math_on_python_floats_is_exactly_pythons():
    def of_float(x):
        y = float(x)
        return math.exp(y), math.log(y), math.sin(y), math.tanh(y), math.atan2(y, 2), math.log1p(y), y**1.7, 10**y

    compiled = to_static(of_float)
    for x in np.random.default_rng(0).uniform(0.01, 9, 200):
        assert compiled(x) == of_float(x)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_known_powers_are_rounded_once(dtype):
    def powers(x):
        return [x**3, x**4, x**1.5, x**-0.5, x**-1.5]

    x, limits = np.random.default_rng(0).uniform(0.1, 50, 2000).astype(dtype), np.finfo(dtype)
    compiled = to_static(powers, opened([x]))
    exact = [[math.pow(each, power) for each in x.tolist()] for power in (3, 4, 1.5, -0.5, -1.5)]
    assert np.mean(compiled(x) != np.array(exact, dtype)) < 0.005
    special = np.array([0, -0.0, np.inf, -np.inf, np.nan, -2, limits.max, limits.smallest_subnormal], dtype)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(compiled(special), powers(special), rtol=2 * limits.eps)


def test_a_length_does_not_depend_on_the_order_of_its_sides():
    x, y = np.random.default_rng(0).normal(size=(2, 500))
    assert to_static(lambda x, y: (np.hypot(x, y) == np.hypot(y, x)).all())(x, y)


@pytest.mark.parametrize("open_dims", [False, True])
def test_products_are_rounded_before_a_sum(open_dims):
    def cancelling(a, b):
        return (a * b).sum(0), (a.T * b.T).sum(1), (a[:, 0] * b[:, 0]).sum()

    x, y = np.random.default_rng(0).uniform(0.5, 2, (2, 40))
    assert_matches_numpy(cancelling, np.stack([x, y]), np.stack([-y, x]), open_dims=open_dims)


@pytest.mark.parametrize("open_dims", [False, True])
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_a_product_is_taken_in_numpys_order(dtype, open_dims):
    def products(x):
        pairs = x.reshape(-1, 2)
        return x.prod(), pairs.T.prod(), x.reshape(5, -1).prod(1), pairs[:, ::-1].prod(), x[:-1].prod(), (x * x).prod()

    x = np.tile(np.array([4, 0.25], dtype), 250_005)
    assert_matches_numpy(products, x, open_dims=open_dims)


SUMS = {
    "all": (lambda x: x.sum(), (1_000_003,)),
    "short rows": (lambda x: x[:, :3].sum(), (300_000, 4)),
    "strided": (lambda x: x[::2].sum(), (1_000_000,)),
    "narrow columns": (lambda x: x.sum(0), (300_000, 5)),
    "wide columns": (lambda x: x.sum(0), (20_000, 131)),
    "two axes": (lambda x: x.sum((0, 2)), (3000, 70, 9)),
    "leading axes": (lambda x: x[:, 1:].sum((0, 1)), (20, 1000, 131)),
    "middle axis": (lambda x: (x + x.sum(1, keepdims=True))[:, 0], (3, 5000, 131)),
    "shared row": (lambda x: (x - np.zeros_like(x[:16, None])).mean(1), (300_000,)),
    "transposed": (lambda x: (x.T * 2).sum(1), (100_000, 16)),
    "vector by matrix": (lambda x: np.ones_like(x[:, 0]) @ x, (300_000, 8)),
    "matrix by vector": (lambda x: x @ np.ones_like(x[0]), (8, 300_000)),
}


@pytest.mark.parametrize("name", SUMS)
@pytest.mark.parametrize(("dtype", "open_dims"), [("float32", False), ("float32", True), ("complex128", True)])
def test_long_sums_keep_their_digits(name, dtype, open_dims):
    (function, shape), tenth = SUMS[name], np.dtype(dtype).type(0.1)
    if "vector" in name and dtype != "float32":
        dtype, tenth = "float64", 0.1  # complex products are left to BLAS
    x = np.full(shape, tenth)
    compiled = to_static(function, opened([x]) if open_dims else None)
    np.testing.assert_allclose(compiled(x), function(np.ones(shape)) * tenth, rtol=20 * np.finfo(dtype).eps)
    x.flat[0] = np.inf
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(np.isinf(compiled(x).real), np.isinf(function(x).real))


def test_a_deep_product_of_matrices_keeps_its_digits():
    a, b = np.ones((4, 300_000), "f"), np.full((300_000, 8), 0.1, "f")
    np.testing.assert_allclose(to_static(lambda a, b: a @ b)(a, b), 30_000, rtol=3e-5)


@pytest.mark.parametrize("bits", [np.random.PCG64, np.random.MT19937])
def test_draws_of_each_dtype_follow_the_stream(bits):
    def draws(rng):
        drawn = []
        for dtype in (np.float32, "float32", "f", np.float64):
            for draw in (rng.random, rng.standard_normal, rng.standard_exponential):
                drawn += [draw(dtype=dtype), draw(3, dtype=dtype)]
        drawn += [rng.standard_exponential(method="inv"), rng.standard_gamma(2.0, dtype=np.float32)]
        drawn += [rng.integers(9, dtype=dtype) for dtype in (int, np.int8, np.int32, np.int64, np.uint64)]
        return [*drawn, rng.integers(9, endpoint=True), rng.integers(-(2**62), 2**62, 2), rng.random()]

    assert_matches_numpy(draws, np.random.Generator(bits(0)))


@pytest.mark.parametrize("dtype", "FD")
def test_complex_products_have_numpys_bits(dtype):
    def orbit(z):
        first = z[0] * z[1]
        for _ in range(9):
            z = z**2 * z[2] / abs(z.real) + first
        return z

    assert_matches_numpy(orbit, np.exp(1j * np.arange(40.0) / 99).astype(dtype) / 2)
