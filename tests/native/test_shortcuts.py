"""Host calls that have native code give what NumPy gives, errors and random streams included."""

import cmath
import itertools
import math
import threading

import numpy as np
import pytest
from scipy import special

from dy2static import ConversionError, InputSpec, to_static
from dy2static.runtime.native.library import sorts
from tests.native.comparing import assert_alike, assert_matches_numpy, opened

RNG = np.random.default_rng(0)


def draws(rng, scale, n):
    reals = rng.random(), rng.normal(1, scale), rng.uniform(-1, scale), rng.exponential(scale), rng.gamma(scale, 2)
    rare = rng.beta(2, scale), rng.lognormal(), rng.laplace(), rng.gumbel(), rng.standard_exponential()
    counts = rng.integers(n), rng.integers(-3, 2**40), rng.poisson(scale), rng.integers(0, n, size=(2, n))
    return reals, rare, counts, rng.standard_normal((n, 2)), rng.random(0), rng.random()


@pytest.mark.parametrize("bits", [np.random.PCG64, np.random.MT19937])
def test_draws_follow_the_generator(bits, python_calls):
    assert_matches_numpy(draws, np.random.Generator(bits(1)), np.float64(2.5), np.int64(5))
    assert not python_calls


def test_legacy_draws_follow_the_global_state(python_calls):
    def legacy():
        np.random.seed(3)
        return np.random.rand(), np.random.randint(10), np.random.randn(), np.random.rand(2, 3), np.random.uniform(1, 2)

    assert_matches_numpy(legacy)
    assert python_calls == ["numpy.random.seed"]


def test_legacy_normals_share_their_spare_with_python(python_calls):
    def legacy(state, scale):
        pair = state.randn(), state.normal(1, scale), state.exponential(scale), state.standard_exponential(2)
        return pair, state.standard_normal((3, 33)), state.randn(2, 1)

    ours, theirs, compiled = np.random.RandomState(5), np.random.RandomState(5), to_static(legacy)
    for scale in (0.5, 2.0, 3.0):
        assert_alike([compiled(ours, scale), ours.randn(2)], [legacy(theirs, scale), theirs.randn(2)], 1e-15)
    assert not python_calls


def test_unusual_parameters_go_to_numpy():
    compiled = assert_matches_numpy(lambda rng, s: (rng.normal(0, s), rng.random()), RNG, np.float64(0))
    with pytest.raises(ValueError, match="scale < 0"):
        compiled(RNG, np.float64(-1))
    with pytest.raises(ValueError, match="high <= 0"):
        to_static(lambda rng, n: rng.integers(n))(RNG, np.int64(0))


def test_threads_that_share_a_generator_share_its_stream():
    @to_static
    def many(rng, n):
        out = np.empty(n)
        for i in range(n):
            out[i] = rng.random()
        return out

    rng, results = np.random.default_rng(2), []
    threads = [threading.Thread(target=lambda: results.append(many(rng, 300_000))) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert np.array_equal(np.sort(np.concatenate(results)), np.sort(np.random.default_rng(2).random(900_000)))


@pytest.mark.parametrize("dtype", ["float64", "float32", "int16", "bool"])
def test_sorts_break_ties_as_numpy_does(dtype, python_calls):
    def orders(x):
        return np.sort(x), np.argsort(x), np.argsort(x.T, kind="stable"), np.sort(x[0, ::-2]), np.sort(x[:, :0])

    x = RNG.integers(0, 6, (3, 300)).astype(dtype)
    x[1, 5] = np.nan if x.dtype.kind == "f" else 0
    assert_matches_numpy(orders, x, open_dims=dtype == "float32")
    assert not python_calls


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64", "uint8"])
def test_a_few_places_of_a_sort_need_no_whole_sort(dtype, monkeypatch):
    def ends(x, k):
        first, last = np.argsort(x)[:, :5], np.argsort(x[::-1], kind="stable")[:, ::-1][:, 1:4]
        return first, last, np.sort(x)[..., -2:], np.sort(x[3])[6], np.argsort(x[0])[k:][:2]

    wanted, select = [], sorts.select
    monkeypatch.setattr(
        sorts, "select", lambda code, places, *rest: wanted.append(places) or select(code, places, *rest)
    )
    x = RNG.permuted(np.tile(np.arange(131) * 1.5, (6, 1)), axis=1).astype(dtype)
    x[1], x[2, 100], x[4, 77] = x[1] // 7, np.nan if x.dtype.kind == "f" else 255, 6
    x[5].sort()
    assert_matches_numpy(ends, x, np.int64(40))
    assert wanted == [(5, False), (4, True), (2, True), (7, False)]
    compiled = assert_matches_numpy(ends, x, np.int64(40), open_dims=True)
    for length in (7, 21, 65):
        assert_alike(compiled(x[:, :length], np.int64(3)), ends(x[:, :length], 3), 0)


def _ranked(x, k):
    top = np.argpartition(-x, k)[:k]
    return top[np.argsort(-x[top])]


def _ranked_from_the_end(x, k):
    top = np.argpartition(x, -k)[-k:]
    order = np.argsort(x[top])[::-1]
    return top[order], x[top][order], np.sort(top)


def _ranked_up_to_kth(x, k):
    top = np.argpartition(x, k - 1)[:k]
    return top[np.argsort(x[top])]


@pytest.mark.parametrize("ranked", [_ranked, _ranked_from_the_end, _ranked_up_to_kth])
def test_the_sorted_top_of_a_partition(ranked, python_calls):
    x = RNG.normal(size=400)
    compiled = assert_matches_numpy(ranked, x, np.int64(9), open_dims=True)
    assert not python_calls
    for keys in (x, x.round(), np.where(x > 2, np.nan, x), x[:90]):
        for k in (0, 1, 30, 64, 65, 89, -3):
            assert_alike(compiled(keys, np.int64(k)), ranked(keys, k), 0)
    with pytest.raises(ValueError, match="out of bounds"):
        compiled(x, np.int64(402))


def test_numpys_order_of_a_partition_is_kept_where_it_shows():
    def tops(x, other):
        a, b, c, d = (np.argpartition(x, kth)[:count] for kth, count in ((20, 20), (21, 21), (22, 22), (40, 9)))
        return a[np.argsort(x[a])], a, b[np.argsort(other[b])], np.argsort(x[c]), d[np.argsort(x[d])]

    assert_matches_numpy(tops, RNG.normal(size=3000), RNG.integers(0, 2, 3000))


def test_searches(python_calls):
    def searches(table, keys):
        return np.searchsorted(table, keys), np.searchsorted(table, keys, side="right"), np.searchsorted(table, 2)

    assert_matches_numpy(searches, np.array([0, 1, 2, 2, 2, 5, np.nan]), np.array([2, -1, np.nan, 9, 0.5], np.float32))
    for length in (0, 1, 64):
        assert_matches_numpy(searches, np.sort(RNG.integers(0, 9, length)), np.arange(-1, 10), open_dims=True)
    assert not python_calls


def test_interpolation(python_calls):
    def curves(x, xs, ys):
        return np.interp(x, xs, ys), np.interp(x[3], xs, ys), np.interp(x[::-1], xs[:1], ys[:1])

    xs, ys = np.array([-2, 0, 0, 1, 5]), RNG.normal(size=5)
    x = np.r_[RNG.normal(0, 3, 30), xs, np.inf, -np.inf]
    compiled = assert_matches_numpy(curves, x, xs, ys, rtol=1e-15, open_dims=True)
    assert not python_calls
    for odd in [(np.r_[x, np.nan], xs, ys), (x, xs[::-1].copy(), ys), (x, xs, np.r_[ys[:3], np.inf, np.inf])]:
        assert_alike(compiled(*odd), curves(*odd), 1e-15)


def test_one_point_is_interpolated_without_a_scan_even_where_the_table_is_not_sorted(python_calls):
    def one_by_one(x, xs, ys):
        return [np.interp(point, xs, ys) for point in x]

    compiled = to_static(one_by_one, opened([np.ones(1)] * 3))
    for length in (*range(1, 16), 40, 41, 333):
        xs = np.r_[np.sort(RNG.integers(0, 12, min(length, 10))), RNG.integers(-2, 40, max(length - 10, 0))] / 2
        arguments = np.arange(-2, 22, 0.25), xs, RNG.normal(size=length)
        assert_alike(compiled(*arguments), one_by_one(*arguments), 1e-15)
    assert not python_calls


def test_complex_exponentials_and_whole_roots(python_calls):
    compiled = assert_matches_numpy(lambda z, n: (cmath.exp(z), math.isqrt(n)), np.complex128(1 - 2j), np.int64(99))
    assert not python_calls
    for n in (0, 2**52 - 1, 94906267**2 - 1, 2**63 - 1):
        assert compiled(np.complex128(-800), np.int64(n)) == (0, math.isqrt(n))
    with pytest.raises(OverflowError):
        compiled(np.complex128(800), np.int64(1))
    with pytest.raises(ValueError, match="nonnegative"):
        compiled(np.complex128(0), np.int64(-1))


@pytest.mark.parametrize("owner", [np.random.RandomState, np.random.default_rng])
def test_draws_with_arrays_for_parameters(owner, python_calls):
    def draws(rng, a, b):
        return (
            rng.normal(a, b),
            rng.normal(1, b, (2, 3)),
            rng.uniform(a, a + b),
            rng.uniform([0, 1], high=b[:, None] + 1),
        )

    compiled = to_static(draws)
    for b in ([1.0, 0, 2], [1, -0.0, 2], [1, np.nan, 2], [1, np.inf, 2], [1, -1.0, 2]):
        ours, theirs = owner(0), owner(0)
        found, wanted = (outcome(f, rng, np.arange(3), np.array(b)) for f, rng in ((compiled, ours), (draws, theirs)))
        assert found == wanted and ours.random() == theirs.random()
    assert not python_calls


def outcome(function, *arguments):
    try:
        return repr(function(*arguments))
    except (ValueError, OverflowError) as error:
        return repr(error)


@pytest.mark.parametrize(
    "function",
    [
        lambda n, k: math.comb(n, k),
        lambda n, k: special.comb(n, k, exact=True),
        lambda n, k: math.perm(n, k),
        lambda n, k: math.factorial(k),
        lambda n, k: math.lcm(n, k),
        lambda n, k: pow(n, n, k),
        lambda n, k: pow(n, k, 2**32),
        lambda n, k: (math.frexp(n / 3), math.modf(-n / 4), math.ldexp(n / 3, k), math.remainder(n / 2, k)),
    ],
)
def test_counting_and_exact_functions_of_floats(function, python_calls):
    compiled = to_static(function, input_spec=[InputSpec([], int)] * 2)
    assert compiled(12, 5) == function(12, 5) and not python_calls
    for n, k in itertools.product((-3, 0, 1, 7, 20, 62, 66, 2**31 + 1), (-2, 0, 1, 2, 7, 20, 31, 1500)):
        try:
            assert outcome(compiled, n, k) == outcome(function, n, k)
        except ConversionError:
            assert function(n, k) >= 2**63


@pytest.mark.parametrize("dtype", "?BlfF")
def test_vectors_become_lists(dtype, python_calls):
    assert_matches_numpy(lambda x: x[::-2].tolist(), RNG.integers(0, 3, 300).astype(dtype))
    assert not python_calls


def test_special_functions(python_calls):
    def special(x):
        return math.erf(x), math.erfc(x * 3), math.gamma(x), math.lgamma(x)

    compiled = assert_matches_numpy(special, np.float32(0.7))
    assert not python_calls
    with pytest.raises(ValueError, match=r"domain|noninteger"):
        compiled(np.float32(-1))


def solves(a, b):
    linalg = np.linalg
    determinants = linalg.det(a), *linalg.slogdet(a)
    return linalg.solve(a, b), linalg.solve(a.T, b[:, 0]), linalg.inv(a), determinants, linalg.cholesky(a @ a.T)


@pytest.mark.parametrize(("size", "dtype"), [(1, "d"), (3, "f"), (7, "d"), (40, "d"), (41, "d")])
def test_small_solves(size, dtype, python_calls):
    a = (RNG.normal(size=(size, size)) + 15 * np.eye(size)[::-1]).astype(dtype)
    rtol = 1e-5 if dtype == "f" else 1e-10
    assert_matches_numpy(solves, a, a[:, :2].copy() + 1, rtol=rtol, open_dims=size > 3)
    assert bool(python_calls) == (size > 40)


def test_stacks_of_matrices(python_calls):
    def stacked(a, b):
        return np.linalg.solve(a, b), np.linalg.inv(a), np.linalg.det(a)

    a, b = RNG.normal(size=(50, 3, 3)) + 4 * np.eye(3), RNG.normal(size=(50, 3, 2))
    compiled = assert_matches_numpy(stacked, a, b, rtol=1e-12, open_dims=True)
    assert not python_calls
    assert_alike(compiled(a, b[:1]), stacked(a, b[:1]), 1e-12)
    a[40] = 0
    with pytest.raises(np.linalg.LinAlgError, match="Singular"):
        compiled(a, b)


@pytest.mark.parametrize("dtypes", ["dd", "fl"])
def test_convolutions(dtypes, python_calls):
    def slides(a, v):
        convolved = np.convolve(a, v), np.convolve(a, v, "same"), np.convolve(a[::-1], v, "valid")
        return convolved, np.correlate(a, v, "same"), np.correlate(a, v[::-1], "full")

    for length, width in [(100, 7), (33, 4), (5, 5), (1, 1)]:
        a, v = (RNG.integers(-9, 9, size).astype(dtype) for size, dtype in zip((length, width), dtypes))
        assert_matches_numpy(slides, a, v, open_dims=length != 5)
    assert not python_calls
    compiled = assert_matches_numpy(slides, np.ones(3), np.arange(6.0), open_dims=True)
    with np.errstate(all="ignore"):
        assert_alike(compiled(np.ones(6), np.array([np.inf, 1])), slides(np.ones(6), np.array([np.inf, 1])), 0)


@pytest.mark.parametrize(("dtype", "open_dims"), [("d", False), ("f", True), ("h", False)])
def test_fourier_transforms(dtype, open_dims, python_calls):
    def transforms(x):
        fft, z = np.fft, np.fft.fft(x)
        halves = fft.rfft(x), fft.rfft(x[0, 0], 7), fft.rfft(x.T, 16), fft.irfft(z), fft.irfft(z[0], 9)
        return z, fft.ifft(z, axis=0), fft.fft(x.T, axis=1), fft.fft2(x), fft.ifft2(z), fft.ifftn(z), halves

    x = (9 * RNG.normal(size=(3, 8, 10))).astype(dtype)
    assert_matches_numpy(transforms, x, rtol=4 * np.finfo("f" if dtype == "f" else "d").eps, open_dims=open_dims)
    assert not python_calls


def test_singular_matrices_raise_as_in_numpy():
    compiled = to_static(solves)
    with pytest.raises(np.linalg.LinAlgError, match="Singular"):
        compiled(np.array([[1.0, 2], [2, 4]]), np.ones((2, 2)))
    with pytest.raises(np.linalg.LinAlgError, match="positive definite"):
        to_static(lambda a: np.linalg.cholesky(a))(-np.eye(2))
    assert_matches_numpy(lambda a: (np.linalg.inv(a), np.linalg.det(a)), np.array([[1, np.nan], [0, 1]]))


def test_interpolation_with_values_for_either_side(python_calls):
    def interpolated(x, knots, values):
        return np.interp(x, knots, values, left=0, right=np.nan), np.interp(x, knots, values, right=values[0])

    compiled, rng = to_static(interpolated, [InputSpec([None], "float64")] * 3), np.random.default_rng(0)
    for count in range(1, 40):
        knots, values = np.sort(rng.integers(0, count + 3, count) * 1.0), rng.random(count)
        x = np.r_[rng.random(30) * (count + 5) - 1, knots, np.inf, -np.inf]
        np.testing.assert_array_equal(compiled(x, knots, values), interpolated(x, knots, values))
    assert not python_calls
