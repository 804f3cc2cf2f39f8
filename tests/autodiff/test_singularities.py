"""Gradients around missing data, at kinks, ties and repeated values, and near the ends of a dtype's range."""

import functools
import math
import os

import numpy as np
import pytest
import scipy.linalg
from scipy import special
from scipy.spatial import distance

from dy2static import ConversionError, InputSpec, grad, hessian, jvp, load, save, to_static, to_tensor
from tests.autodiff.differences import (
    ORDERS,
    assert_gradients_agree,
    assert_second_derivatives_agree,
    assert_tangents_agree,
    numeric_gradient,
)

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

W = np.array([0.5, 0.8, 0.3])
Y = np.array([1.0, np.nan, 2.0])
FAR = np.array([1.5, np.inf, 0.5])
ROWS = np.array([[1.0, 2.0, 0.5], [0.3, np.nan, 1.0], [-1.0, 0.5, 2.0], [np.inf, 1.0, 1.0]])
WHOLE = np.isfinite(ROWS).all(1)
SQUARE = np.array([[2.0, 0.3, -0.4], [0.1, 1.5, 0.2], [0.6, -0.2, 1.0]])
STACK = np.stack([SQUARE, ROWS[:3]])
LARGE = np.where(np.arange(40)[:, None] == 7, np.nan, np.cos(np.arange(1600.0)).reshape(40, 40) / 9)
POINTS = np.array([[0.0, 1.0], [0.5, -0.3], [0.0, 1.0]])
ZEROS = np.zeros(3)
OTHER_ORDERS = [ORDERS[0], *ORDERS[2:]] if os.environ.get("DY2STATIC_TEST_TABLE_STRIDE") == "1" else ORDERS[:1]


def direction(x):
    return np.cos(np.arange(x.size) + 1.0).reshape(x.shape)


def curvature(function, x, backend="numpy"):
    """The Hessian times a fixed vector."""
    v = direction(x)
    return to_static(grad(lambda x: np.sum(grad(function)(x) * v)), backend=backend)(x)


def assert_curvature_agrees(function, x, backend="numpy", step=1e-4):
    def slope_along(x):
        return (function(x + step * direction(x)) - function(x - step * direction(x))) / (2 * step)

    units = step * np.eye(x.size).reshape(-1, *x.shape)
    expected = np.reshape([slope_along(x + unit) - slope_along(x - unit) for unit in units], x.shape) / (2 * step)
    assert np.isfinite(expected).all()
    np.testing.assert_allclose(curvature(function, x, backend), expected, rtol=1e-3, atol=2e-3)


def assert_modes_agree(function, x):
    v = direction(x)
    tangent, slope = to_static(lambda x: (jvp(function, (x,), (v,))[1], grad(function)(x)), backend="numpy")(x)
    np.testing.assert_allclose(tangent, np.sum(slope * v), atol=1e-12, equal_nan=False)


def by_line(function):
    return f"line{function.__code__.co_firstlineno}"


def skipping(w):
    total = 0.0
    for row in ROWS + np.floor(w):
        error = np.tanh(row @ w) ** 2 * w[0]
        if np.isnan(row).any() or np.isinf(row).any():
            continue
        total = total + error
    return total


def overwritten(w):
    errors = np.exp(w * Y)
    errors[np.isnan(Y)] = 0
    return errors.sum()


def iterated(w):
    a, v = LARGE * w[0], np.ones(40) * w[1]
    while abs(v).max() > 0.01:
        v = np.nan_to_num(a @ v) * 0.1
    return np.sin(v * 100).sum()


LEFT_OUT = [
    lambda w: np.where(np.isnan(Y), 0, (w - Y) ** 2).sum() + np.nansum(np.sin(w * Y)) + np.nanstd(w * Y),
    lambda w: np.nan_to_num(w / Y * w).sum() + np.fmax(w * w * Y, 0).sum() + np.nanmax(np.hypot(w, Y)),
    lambda w: np.sum(abs(w - Y) ** 3, where=Y == Y) + np.nanprod(w * Y) + np.cumprod(w * Y)[0] ** 2,
    lambda w: (np.tanh(ROWS @ np.outer(w, w)) @ SQUARE)[WHOLE].sum() + ((ROWS @ w)[::2] ** 2).sum(),
    lambda w: np.sin(np.einsum("ij,kj->ki", ROWS * w, SQUARE * w))[:, WHOLE].sum() + (ROWS * w).prod(1)[0],
    lambda w: (np.exp(-FAR * w) + 1 / (1 + (FAR / w) ** 2) + w**FAR + FAR**-w + np.arctan2(w, FAR)).sum(),
    lambda w: np.tanh(FAR * w).sum() + np.arctan(FAR * w).sum() + np.logaddexp(-FAR * w, w).sum(),
    lambda w: np.linalg.solve(SQUARE + np.diag(w), ROWS.T * w[0])[:, WHOLE].sum(),
    lambda w: np.linalg.solve(STACK * w, w)[0].sum() + np.linalg.inv(STACK * w)[0].sum() + np.linalg.det(STACK * w)[0],
    lambda w: np.linalg.slogdet(np.stack([SQUARE, 0 * SQUARE]) * w)[1][0],
    lambda w: np.nansum(np.convolve(ROWS[:3].ravel(), w) ** 2) + np.nansum(np.correlate(w, ROWS[:3].ravel()) ** 2),
    lambda w: np.cov(ROWS * w)[0, 2] + np.nansum(abs(np.exp(1j * w * Y) + w)),
    lambda w: np.sqrt(np.array([0.0, 1, 2]) / w**2).sum() + np.sqrt(w * np.array([0.0, 1, 2])).sum(),
    lambda w: np.nanmedian(w * Y) ** 2 + np.nanpercentile(ROWS[:3] * w, [30, 100], axis=0).prod(),
    overwritten,
]


@pytest.mark.parametrize("function", LEFT_OUT, ids=by_line)
def test_what_is_left_out_has_no_gradient(function):
    assert np.isfinite(function(W))
    assert_gradients_agree(function, (W,), "numpy", eager=True)
    assert_curvature_agrees(function, W)
    assert_tangents_agree(function, (W,), "numpy")
    assert_second_derivatives_agree(function, (W,), "numpy")


@pytest.mark.parametrize("function", [skipping, iterated], ids=by_line)
def test_what_a_loop_leaves_out_has_no_gradient(function, backend):
    assert_gradients_agree(function, (W,), backend)
    assert_tangents_agree(function, (W,), backend)
    if backend == "numpy":
        assert_curvature_agrees(function, W)


def test_rows_are_left_out_of_a_product_of_any_size(backend):
    slope = grad(lambda w, x: np.nansum((x @ w) ** 2))
    slope = to_static(slope, [InputSpec([None, None], "float64")] * 2, backend=backend)
    for w, x in ((SQUARE, ROWS[:3]), (SQUARE[:, :0], ROWS), (SQUARE, ROWS[:0])):
        kept = x[~np.isnan(x).any(1)]
        np.testing.assert_allclose(slope(w, x), 2 * kept.T @ (kept @ w))


def test_a_gradient_that_is_nan_stays_so(backend):
    def function(w, v):
        return (ROWS[:3] @ w).sum() + (v * Y).sum()

    for_w, for_v = to_static(grad(function, (0, 1)), backend=backend)(SQUARE, W)
    np.testing.assert_allclose(for_w, ROWS[:3].T @ np.ones((3, 3)))
    np.testing.assert_array_equal(for_v, Y)


def softplus(x):
    return np.sum(np.maximum(x, 0) + np.log1p(np.exp(-abs(x))))


def springs(x):
    energy, count = 0.0, 0
    while count < 3 + (x[0] > 9):
        energy += np.exp(-(np.linalg.norm(x * (count + 1)) ** 2)) + math.cos(abs(x[count]))
        count += 1
    return energy


def stress(x):
    lengths = np.linalg.norm(x[:, None] - x, axis=-1)
    return ((lengths - 1 + np.eye(3)) ** 2).sum() + (lengths[np.triu_indices(3)] ** 2).sum() + lengths.sum()


SMOOTH = [
    (lambda x: special.logsumexp(x) + (special.softmax(x) + special.log_softmax(x)) @ W, ZEROS),
    (lambda x: np.logaddexp(x[0], x[1]) + np.logaddexp2(x, 0).sum() + np.logaddexp.reduce(x), ZEROS),
    (lambda x: np.sinc(x).sum(), np.array([0, 1e-9, 0.03])),
    (lambda x: np.linalg.norm(x) ** 2 + x.std() ** 2 + x.var() + np.cos(np.sqrt(x @ x)), ZEROS),
    (lambda x: (abs(x) ** 2 + abs(x) ** 3 + np.hypot(x, x[::-1]) ** 2 + abs(x * (1 + 2j)) ** 2).sum(), ZEROS),
    (lambda x: np.log(np.exp(-((np.linalg.norm(x[:, None] - x, axis=-1) / 2) ** 2)).sum(1)).sum(), POINTS),
    (lambda x: (distance.cdist(x, POINTS) ** 2).sum(), POINTS),
    (lambda x: np.where(abs(x) < 1, abs(x) ** 2 / 2, abs(x) - 0.5).sum() + (x * x).sum() ** 1, ZEROS),
    (lambda x: np.linalg.norm(x) * np.linalg.norm(x) + (np.copysign(x, 1) ** 2).sum(), ZEROS),
    (softplus, ZEROS),
    (lambda x: (np.maximum(x, 0) ** 2 + np.minimum(x, 0) ** 2 + np.maximum(x, -x) ** 2).sum(), ZEROS),
    (lambda x: np.maximum(x[0], x[1]) + np.log1p(np.exp(np.minimum(x[0], x[1]) - np.maximum(x[1], x[0]))), ZEROS),
    (
        lambda x: (np.exp(np.minimum(x, 0)) / (1 + np.exp(-abs(x)))) @ W + np.log(np.exp(x - x.max()).sum()) + x.max(),
        ZEROS,
    ),
    (lambda x: np.arccos(np.cos(x[0])) ** 2 + np.arccosh(1 + x @ x) ** 2, ZEROS),
    (springs, ZEROS),
    (stress, POINTS + np.eye(3, 2)),
    (lambda x: x[0] ** x[1] + x[2] ** 1 + x[2] ** 0 + (x[2] ** np.arange(4)).sum(), np.array([2.0, 0, 0])),
    (lambda x: x.prod() + x.cumprod() @ W + (x[::-1] - 2).cumprod() @ W, np.array([2.0, 0, 0])),
    (lambda x: ((SQUARE @ np.outer(x, W) - np.outer(SQUARE @ W, W)) ** 2).sum(), W),
    (np.linalg.det, np.arange(1.0, 10).reshape(3, 3) / 10),
    (lambda a: np.linalg.det(np.stack([a, a + SQUARE])) @ W[:2], np.outer(W, W)),
    (lambda a: ((scipy.linalg.expm(a) - np.eye(3)) ** 2).sum(), np.zeros((3, 3))),
    (lambda a: (np.linalg.eigvalsh(a) ** 3).sum() + (np.linalg.svdvals(a) ** 3).sum(), np.diag(W)),
    (lambda a: np.sin(np.linalg.eigh(a)[1] ** 2 @ SQUARE).sum(), np.diag(W)),
    (lambda a: (np.linalg.pinv(a, 0.5) * SQUARE).sum(), SQUARE),
]


@pytest.mark.parametrize(("function", "x"), SMOOTH, ids=range(len(SMOOTH)))
def test_second_derivatives_of_smooth_functions(function, x):
    assert_curvature_agrees(function, x)
    assert_second_derivatives_agree(function, (x,), "numpy", OTHER_ORDERS)
    assert_modes_agree(function, x)


def test_second_derivatives_in_native_code():
    assert_curvature_agrees(lambda x: softplus(x) + np.linalg.norm(x) ** 2 + np.nansum((x * Y) ** 2), ZEROS, "native")


def test_second_derivatives_by_way_of_tensors():
    x = to_tensor(ZEROS, stop_gradient=False)
    (grad(lambda x: np.linalg.norm(x) ** 2 + np.nansum((x * Y) ** 2))(x) @ W).backward()
    np.testing.assert_allclose(x.grad.numpy(), W * (2 + 2 * np.nan_to_num(Y) ** 2))


def test_a_saved_gradient_has_a_derivative_where_a_cotangent_is_zero(tmp_path):
    def function(x):
        return np.sum(np.sin(x * x - W * W) ** 2) + np.nansum(np.exp(x * Y))

    save(grad(function), tmp_path / "slope", [InputSpec([3], "float64")])
    slope = load(tmp_path / "slope")
    found = to_static(grad(lambda x: slope(x) @ direction(W)), backend="numpy")(W)
    np.testing.assert_allclose(found, direction(W) * (8 * W * W + np.nan_to_num(Y * Y * np.exp(W * Y))))


def test_a_kink_that_nothing_bends_keeps_its_slope_of_zero():
    assert curvature(lambda x: x[0] * abs(x[1:]).sum(), np.array([2.0, 0, 0])).tolist() == [0, 0, 0]


def test_the_square_of_a_root_at_zero():
    assert to_static(grad(lambda x: (np.sqrt(x) ** 2).sum()), backend="numpy")(ZEROS).tolist() == [1, 1, 1]
    assert_modes_agree(lambda x: (np.sqrt(x) ** 2).sum(), ZEROS)


def test_both_modes_share_a_tie_and_are_flat_at_a_cone():
    def function(x):
        extremes = x.max() + 2 * np.maximum(x, x[::-1]) @ W + np.minimum.accumulate(x) @ W + np.sort(x) @ W
        return extremes + np.linalg.norm(x) + np.hypot(x[0], x[1]) + abs(x).sum() + abs(x[0] * 1j) + np.median(x)

    assert_modes_agree(function, ZEROS)


SPECTRAL = [
    (lambda a: (np.linalg.pinv(a, 0.5) * SQUARE[:, :2]).sum(), SQUARE[:2] * [[1], [0.4]]),
    (lambda a: np.linalg.lstsq(a, W, 0.5)[0] @ W + np.linalg.lstsq(a, W, -1)[0] @ W, SQUARE),
    (lambda a: np.linalg.eigh(a)[1][:, -1] ** 2 @ W + (np.linalg.eigvalsh(a) ** 2).sum(), np.diag([1.0, 1, 2])),
    (lambda a: np.linalg.eigvalsh(a)[0] + np.linalg.svdvals(a)[1], np.diag([1.0, 1, 2])),
    (lambda a: np.linalg.svd(a, full_matrices=False)[0][:, 0] ** 2 @ W, np.outer(W, W[:2])),
]


@pytest.mark.parametrize(("function", "a"), SPECTRAL, ids=range(len(SPECTRAL)))
def test_cut_off_and_repeated_values(function, a):
    assert_modes_agree(function, a)
    assert_gradients_agree(function, (a,), "numpy", eager=True)


def logarithm(a):
    values, vectors = np.linalg.eigh(a)
    return ((vectors * np.log(values)) @ vectors.T).sum()


def polar(a):
    left, _, right = np.linalg.svd(a)
    return (left @ right)[0, 1]


@pytest.mark.parametrize("function", [logarithm, polar])
def test_arbitrary_vectors_are_refused(function, backend):
    slope, a = to_static(grad(function), backend=backend), np.diag([1.0, 1, 2])
    np.testing.assert_allclose(slope(SQUARE), numeric_gradient(function, (SQUARE,), 0), atol=1e-6)
    for run in (lambda: slope(a), lambda: function(to_tensor(a, stop_gradient=False)).backward()):
        with pytest.raises(ConversionError, match="repeated") as raised:
            run()
        assert raised.value.position.line == function.__code__.co_firstlineno + 1


ROUGH = [
    (lambda x: np.linalg.norm(x), ZEROS),
    (lambda x: np.hypot(x[0], x[1]), ZEROS),
    (lambda x: np.outer(np.linalg.norm(x, keepdims=True), W).sum() ** 2, ZEROS),
    (lambda x: (abs(x)[:2] ** 2).sum(), ZEROS),
    (lambda x: np.sqrt(x**4).sum(), ZEROS),
    (lambda x: x[0] ** x[1], np.array([0.0, 1])),
    (lambda a: (np.linalg.svdvals(a) ** 2).sum(), np.eye(2)),
]


@pytest.mark.parametrize(("function", "x"), ROUGH, ids=range(len(ROUGH)))
def test_a_second_derivative_that_cannot_be_found_is_refused(function, x):
    for second in (functools.partial(curvature, function), to_static(hessian(function), backend="numpy")):
        with pytest.raises(ConversionError, match="derivative") as raised:
            second(x)
        position = raised.value.position
        assert (position.file, position.line) == (__file__, function.__code__.co_firstlineno)


EXTREME = [
    (lambda x: np.arctan2(x[0], x[1]), [1e-25, 1e-25], [5e24, -5e24]),
    (lambda x: np.arctan2(x[0], x[1]), [1e25, 1e25], [5e-26, -5e-26]),
    (lambda x: np.hypot(x[0], x[1]), [3e-30, 4e-30], [0.6, 0.8]),
    (lambda x: abs(x[0] + 1j * x[1]) * 1e20, [3e-30, 4e-30], [6e19, 8e19]),
    (lambda x: x[0] / x[1] * 1e-20 + 1 / x[2] * 1e-30, [1, 1e-25, 1e-25], [1e5, -1e30, -1e20]),
    (lambda x: np.reciprocal(x[0]) * 1e-30 + np.arctan(x[1]) * 1e30, [1e-25, 1e25], [-1e20, 1e-20]),
    (lambda x: np.arccosh(x[0]) + np.log10(x[1]) * 1e9, [1e30, 3e38], [1e-30, 1e9 / 3e38 / math.log(10)]),
    (lambda x: np.logaddexp(x[0], x[1]) + np.logaddexp2(x[0], x[1]), [1e20, 1e20], [1, 1]),
    (lambda x: special.log_ndtr(x).sum(), [-1e9, -30], [1e9, 30.0332597]),
    (lambda x: special.rel_entr(x[0], x[1]), [1e-30, 1e30], [1 - 60 * math.log(10), 0]),
]


@pytest.mark.parametrize(("function", "x", "expected"), EXTREME, ids=range(len(EXTREME)))
def test_nothing_overflows_on_the_way_to_a_slope_that_fits(function, x, expected):
    np.testing.assert_allclose(to_static(grad(function), backend="numpy")(np.float32(x)), expected, rtol=1e-5)
