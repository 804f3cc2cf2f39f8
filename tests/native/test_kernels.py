"""Fused loops on the inputs that random Programs seldom reach."""

import runpy

import numpy as np
import pytest

from dy2static import InputSpec, to_static
from tests.native.comparing import assert_alike, assert_matches_numpy

RNG = np.random.default_rng(0)
both_ways = pytest.mark.parametrize("open_dims", [False, True], ids=["static", "open"])


@both_ways
def test_long_sums_are_as_accurate_as_numpys(open_dims):
    def sums(x):
        return x.sum(), x.sum(axis=1), x[:, ::2].sum(), x.T.sum(axis=0), x[0] @ x[1]

    x = np.full((4, 1_000_003), 0.1, np.float32)
    compiled = assert_matches_numpy(sums, x, rtol=1e-3, open_dims=open_dims)
    for ours, exact in zip(compiled(x), sums(x.astype(float))):
        np.testing.assert_allclose(ours, exact, rtol=1e-6)


@both_ways
def test_extremes_find_the_first_tie_and_the_first_nan(open_dims):
    def extremes(x):
        return x.argmax(0), x.argmin(1), x.argmax(), x.max(0), x.min(1), x[1:].argmin(), np.nanmax(x)

    x = RNG.integers(0, 3, (403, 701)).astype(np.float32)
    compiled = assert_matches_numpy(extremes, x, open_dims=open_dims)
    x[[0, 200, 200, 402], [700, 3, 650, 3]], x[7] = np.nan, -np.inf
    for ours, theirs in zip(compiled(x), extremes(x)):
        np.testing.assert_array_equal(ours, theirs)


def test_signs_of_zero_survive():
    def zeros(x):
        return np.signbit(x.sum()), np.signbit(x.sum(0)), np.signbit(np.cumsum(x, 1)), np.signbit(x.max(1))

    assert_matches_numpy(zeros, np.full((3, 20), -0.0))


@both_ways
@pytest.mark.parametrize("dtype", ["f", "d", "D", "i"])
def test_products_of_every_size_class(dtype, open_dims):
    def products(a, b):
        return a @ b, a[:3] @ b, a[:, ::2] @ b[::2, ::-1], b.T @ a.T, a[0] @ b, a @ b[:, 0], a[:, :0] @ b[:0]

    a, b = (RNG.integers(-3, 4, shape).astype(dtype) for shape in ((203, 300), (300, 37)))
    assert_matches_numpy(products, a, b, open_dims=open_dims)


@both_ways
@pytest.mark.parametrize("dtype", "fd")
def test_narrow_products(dtype, open_dims):
    def products(a, b):
        return a @ b[:, :4], a @ b[:, :7], a @ b[:, :16], a @ b[:, :29], a @ a[:10].T, a @ b

    a, b = (RNG.integers(-3, 4, shape).astype(dtype) for shape in ((21, 300), (300, 96)))
    assert_matches_numpy(products, a, b, open_dims=open_dims)


@both_ways
def test_a_stencil_reads_the_state_before(open_dims):
    def leapfrog(u, steps):
        before = u.copy()
        for _ in range(steps):
            around = u[2:] + u[:-2]
            after = np.zeros_like(u)
            after[0] = before[0] = 1
            after[1:-1] = around - before[1:-1]
            doubled = before * 2
            u[-1] += 1
            before, u = after, doubled if after[3] % 2 else after
        return u

    assert_matches_numpy(leapfrog, RNG.integers(0, 9, 700), np.int64(9), open_dims=open_dims)


@both_ways
@pytest.mark.parametrize("dtype", "fD")
def test_stacked_products(dtype, open_dims):
    def products(a, b):
        return a @ b, a[:, :2] @ b[0, :2], a.swapaxes(0, 1) @ a.transpose(1, 0, 3, 2), a[:0] @ b[0]

    a, b = (RNG.integers(-3, 4, shape).astype(dtype) for shape in ((2, 5, 50, 70), (2, 5, 70, 37)))
    assert_matches_numpy(products, a, b, open_dims=open_dims)


@both_ways
def test_rows_go_through_several_folds(open_dims):
    def softmax_of_normalized(x):
        x = (x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True)
        e = np.exp(x - x.max(-1, keepdims=True))
        e /= e.sum(-1, keepdims=True)
        return e, e.argmax(-1)

    assert_matches_numpy(softmax_of_normalized, RNG.normal(size=(1001, 301)), rtol=1e-12, open_dims=open_dims)


@both_ways
def test_masked_iteration(open_dims):
    def escape_counts(c):
        z, counts, active = np.zeros_like(c), np.zeros(c.shape, np.int32), np.ones(c.shape, bool)
        for _ in range(12):
            z[active] = z[active] ** 2 + c[active]
            active &= np.abs(z) <= 2
            counts += active
        return counts, z

    c = np.linspace(-2, 1, 67)[:, None] + 1j * np.linspace(-1.5, 1.5, 61)
    assert_matches_numpy(escape_counts, c, rtol=1e-9, open_dims=open_dims)


def test_sizes_of_complex_numbers_compare_exactly():
    def comparisons(z):
        return np.abs(z + 0) < 5, np.abs(z - 0) <= 5, np.abs(z.conj()) > 5, np.abs(-z) >= 5

    parts = [0, 3, 4, np.nextafter(5, 9), 5, np.nextafter(5, 0), 1e200, 1e-200, np.inf, np.nan]
    assert_matches_numpy(comparisons, np.array([complex(a, b) for a in parts for b in parts]))


@both_ways
def test_overlapping_writes_act_as_if_copied(open_dims):
    def overlapping(a):
        a += a.T
        a[1:] = a[:-1]
        a[:, 0] = a[::-1, 0]
        a[:, -1] += a[:, -2]
        a[1:, 1:] -= np.outer(a[1:, 0], a[1, 1:])
        a[2] = a[2, np.arange(len(a))[::-1]]
        a[[0, 1]] = a[[1, 0]]

    assert_matches_numpy(overlapping, RNG.integers(0, 9, (37, 37)), open_dims=open_dims)


@both_ways
def test_writes_beside_their_sources(open_dims):
    def beside(a, k):
        a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])
        a[k:, k:] -= np.outer(a[k:, k], a[k, k:])
        a[1:-1:2, 1:-1:2] += a[:-2:2, 1:-1:2] + a[1:-1:2, 2::2]
        a[2::2] = a[:-2:2]
        a[k : k + 20 : 2] += a[4:24:2]
        a[3::3] += a[1:-2:3] + a[:-3:3]

    for k in (1, 6):
        assert_matches_numpy(beside, RNG.integers(0, 3, (37, 37)), np.int64(k), open_dims=open_dims)


@pytest.mark.parametrize("dtype", "Bfd")
def test_every_length_of_a_loop_s_last_vector(dtype):
    def ends(x, y):
        y[:, 1:] += x[:, :-1] * 3
        y += np.floor(np.exp(x / 8)).astype(x.dtype)
        spaced = x[:, ::-1] + 1, x[:, ::2] * 2, x[:, 1::3] + 2, x[:, ::4] + 1
        return x.sum(0), (x * y).sum(1), x.argmax(1), x.min(0), np.nonzero(x[0] > 3), x.cumsum(0), spaced

    compiled = to_static(ends, [InputSpec([3, "n"], dtype)] * 2)
    for length in [*range(1, 70), 1025, 100_003]:
        x, y = RNG.integers(0, 8, (2, 3, length)).astype(dtype)
        ours = y.copy()
        assert_alike([compiled(x, ours), ours], [ends(x, y), y], 0)


def test_borders_survive_a_write_to_the_interior():
    def interiors(a):
        copied, filled, read, fed = a.copy(), np.full(a.shape, 7), a.copy(), a.copy()
        total = read.sum()
        a += 1
        copied[1:-1, 2:-1], filled[:, 1:], read[1:] = a[2:, :-3], a[:, :-1], 0
        fed[1:] = fed[:-1]
        return copied, filled, read, fed, total

    assert_matches_numpy(interiors, RNG.integers(0, 99, (40, 50)))


@both_ways
def test_transposed_operands(open_dims):
    def mixed(a, b):
        b[1:] += a.T[1:]
        return a.T + b, a @ a.T, a[:2] @ a.T, a[:5] @ b, a @ b[:, 3], b[:, :32].copy() @ b[:32, :32].copy()

    a, b = (RNG.integers(-3, 4, shape).astype(np.float32) for shape in ((301, 259), (259, 301)))
    assert_matches_numpy(mixed, a, b, open_dims=open_dims)


def test_rolled_copies_follow_writes_between_them():
    def rolls(a):
        around = sum(np.roll(a, (i, j), (0, 1)) * (3 * i + j) for i in (-2, 0, 1) for j in (-1, 0, 1))
        before, far, kept = np.roll(a, 1, 0), np.roll(np.roll(a, 1, 1), 9, 1), np.roll(a, -1, 1)
        a[0] += 1
        kept[1] = 7
        return around, before, far, kept, np.roll(kept, 1, 0), np.roll(before, 1, 0), np.roll(a, 1, 0), np.roll(a, 2, 1)

    assert_matches_numpy(rolls, RNG.integers(0, 99, (24, 19)))


@pytest.mark.parametrize("dtype", "fdD")
def test_whole_powers(dtype):
    def powers(x):
        return x**3, x**5, x**6, x**-2, x**-7, x**12, x**31

    x = np.r_[RNG.normal(size=500) * 3, 0, -0.0, np.inf, -np.inf, np.nan, 1e30, -1e-30, 1e-44].astype(dtype)
    if dtype == "D":
        x.imag[::2] = x.real[::-2]
    with np.errstate(all="ignore"):
        for ours, theirs in zip(to_static(powers)(x), powers(x)):
            limits = np.finfo(dtype)
            rtol = limits.eps * (64 if dtype == "D" else 3)
            np.testing.assert_allclose(ours, theirs, rtol=rtol, atol=4 * limits.smallest_subnormal)
            assert np.array_equal(np.signbit(ours.real[theirs == 0]), np.signbit(theirs.real[theirs == 0]))


@both_ways
def test_a_reshape_is_a_view_exactly_when_numpys_is(open_dims):
    def reshaped(a):
        rows, columns, _ = a.shape
        return a.reshape(-1), a.ravel(), a.reshape(rows, -1), a.reshape(rows * columns, 2, 3), a.reshape(2, -1, 3)

    whole = np.arange(8 * 6 * 12).reshape(8, 6, 12)
    arrays = [whole[:4, :, ::2], whole[::2, :, ::2], whole[:4, :, :6], whole[3::-1, ::-1, ::-2]]
    compiled = to_static(reshaped, [InputSpec([None] * 3 if open_dims else [4, 6, 6], "int64")])
    for a in arrays + [whole[:1, :, :6], whole[:, :1, ::2]] * open_dims:
        for ours, theirs in zip(compiled(a), reshaped(a)):
            assert_alike(ours, theirs, 0)
            assert np.shares_memory(ours, a) == np.shares_memory(theirs, a)


def test_a_short_open_axis_may_change_from_call_to_call():
    def nearest(points, centres):
        return ((points[:, None] - centres[None]) ** 2).sum(-1).argmin(1), points[:, -1], np.zeros(points.shape)

    compiled = to_static(nearest, [InputSpec([None, None], "int64")] * 2)
    for width, centre_width in [(3, 3), (3, 1), (2, 2), (9, 9), (4, 4), (5, 5), (6, 6), (3, 3)]:
        points, centres = RNG.integers(0, 9, (200, width)), RNG.integers(0, 9, (3, centre_width))
        assert_alike(compiled(points, centres), nearest(points, centres), 0)
    with pytest.raises(ValueError, match="broadcast"):
        compiled(points, np.ones((2, 2), int))


@both_ways
def test_searches_stop_at_the_right_element(open_dims):
    def searches(m):
        return m.any(), (~m).all(), m.argmax(), (~m).argmin(1), m.any(1), m[:, 1:].argmax(1), m[:0].any()

    m = np.zeros((3, 900_001), bool)
    m[1, [0, 900_000]] = m[2, [700_000, 700_001, 800_000]] = True
    assert_matches_numpy(searches, m, open_dims=open_dims)


def test_zeros_are_zero_in_reused_and_in_untouched_memory():
    @to_static
    def marked(n):
        x = np.zeros(n)
        x[::1000] += 1
        return x

    assert [marked(np.int64(n)).sum() for n in (5000, 5000, 5_000_000, 5_000_000)] == [5, 5, 5000, 5000]


def test_equal_elements_give_equal_results_in_every_lane():
    result = to_static(lambda x: np.exp(x) + np.tanh(x[::-1]))(np.full(100_003, 0.3))
    assert len(set(result)) == 1


def test_what_has_no_inline_code_still_runs():
    def rare(h, x):
        return h[::-1] * h, h.sum(), h.astype(float), np.where(x > 0, h, -h), np.spacing(x), x.astype(complex).max()

    x = RNG.integers(-9, 9, 21) / 4
    assert_matches_numpy(rare, x.astype(np.float16), x)


def test_a_long_program_compiles(tmp_path):
    lines = [f"    x = np.maximum(x * {1 + n % 3}, x[::-1]) - x.argmax()" for n in range(40)]
    lines += [f"    x = x + {n}" for n in range(600)]
    (tmp_path / "long.py").write_text("\n".join(["import numpy as np", "def long(x):", *lines, "    return x"]))
    assert_matches_numpy(runpy.run_path(str(tmp_path / "long.py"))["long"], np.arange(50))


@pytest.mark.parametrize(("shape", "dtype"), [((1001, 333), "f8"), ((70, 9001), "f4"), ((4003, 300), "f8")])
def test_products_with_a_large_matrix_share_one_pass(shape, dtype):
    def products(a, x, u):
        t = a @ x
        first = t[3] * 2
        chained = a.T @ (np.tanh(t / len(x)) - u)
        beside = u @ a, a @ x[::-1]
        unfused = a @ (u**2 @ a), (t / t.sum()) @ a
        beside[1][0] = first
        return t, chained, beside, unfused

    rng = np.random.default_rng(0)
    arguments = (rng.random(each).astype(dtype) for each in (shape, shape[1], shape[0]))
    assert_matches_numpy(products, *arguments, rtol=1e-5 if dtype == "f4" else 1e-13)


@pytest.mark.parametrize("shape", [(67, 61), (25, 700), (701, 303), (9001, 1)])
def test_stencils_in_place_read_only_the_old_values(shape):
    def sweeps(u, v):
        new = u[:-4] + u[4:] * 0.5 + v[2:-2]
        change, place, total = np.abs(new - u[2:-2]).max(), new.argmin(), new.sum()
        u[2:-2] = new
        v[1:] = v[:-1] - v[1:]
        kept = u[3:] * u[:-3]
        u[:-3] = kept
        u[:, 1:] += u[:, :-1]
        u[1:-1] = u[2:] / (np.abs(u[:-2]).max() + 1)
        return change, place, total, kept

    assert_matches_numpy(sweeps, *RNG.integers(-9, 9, (2, *shape)).astype(float))


@pytest.mark.parametrize("dtype", ["f", "d", "b"])
def test_updates_of_slices_at_any_offset_touch_each_element_once(dtype):
    def updates(a, x):
        for start in range(40):
            for stop in range(start, len(x), 3):
                a[start, start:stop] += x[start:stop]
        a[:, 1:] *= 3

    assert_matches_numpy(updates, np.ones((40, 301), dtype), RNG.integers(0, 5, 301).astype(dtype))


@both_ways
@pytest.mark.parametrize("dtype", ["f", "d", "i"])
def test_neighbouring_columns_are_told_apart(dtype, open_dims):
    def columns(a, rows):
        w, x, y, z, last = (a[:, column] for column in (0, 1, 2, 3, 6))
        return w[rows] + 2 * x[rows] + 4 * y[rows] + 8 * z[rows], z - 3 * last, w + 2 * z - 5 * x, x * y

    a, rows = RNG.integers(0, 99, (50, 7)).astype(dtype), RNG.integers(0, 50, 43)
    assert_matches_numpy(columns, a, rows, open_dims=open_dims)


def test_products_of_unlike_shapes_share_the_threads():
    def steps(a, b, c, x):
        for _ in range(30):
            u, v, w = x[:90] @ a, b @ x, (c * x[:3, None]).max(axis=0)
            x = np.tanh(u + v[:300] + w[:300]) + v[-1] + w[-1]
        return x

    shapes = (90, 300), (701, 300), (3, 5000), 300
    assert_matches_numpy(steps, *(RNG.normal(size=shape) / 40 for shape in shapes), rtol=1e-12)


def test_long_integers_go_by_way_of_floats_only_while_that_is_exact():
    def whole(a, b, x):
        return a // b, a % b, np.fmod(a, b), a.view(np.uint64) // b.view(np.uint64), x.astype(np.int64)

    bits = np.repeat([3, 30, 50, 51, 52, 54, 62], 64)
    a = RNG.integers(-(2**bits), 2**bits)
    for b in (RNG.integers(-3, 9, len(a)), a // 7 + 1, np.abs(a) - 1):
        assert_matches_numpy(whole, np.r_[a, np.abs(a)], np.r_[b, np.abs(b)], a * 0.75)


@both_ways
@pytest.mark.parametrize("length", [3, 13, 203])
def test_a_mask_thins_out_vectors_of_several_dtypes(length, open_dims):
    def kept(x, single, whole):
        backwards, cheap, costly = whole[::-1], x > 0, np.exp(x) / (1 + x * x) > 0.9
        return x[cheap], single[cheap], backwards[cheap], single[costly], whole[costly], whole[whole < -99]

    x = RNG.normal(size=length)
    assert_matches_numpy(kept, x, x.astype("f"), (x * 9).astype("i"), open_dims=open_dims)


def test_thinned_vectors_outgrow_their_first_room():
    x = np.arange(2_500_000, dtype=np.float32)
    assert_matches_numpy(lambda x: (x[x != 77], x[x % 9999 == 0]), x)
