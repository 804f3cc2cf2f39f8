"""Gradients around missing data and at singular points."""

import numpy as np
from scipy import special

from dy2static import StaticFunction, grad


def is_plain(jit, f):
    return not isinstance(jit(f), StaticFunction)


def differences(f, x, *rest, h=1e-6):
    steps = np.eye(x.size).reshape(-1, *x.shape) * h
    return np.reshape([f(x + step, *rest) - f(x - step, *rest) for step in steps], x.shape) / (2 * h)


def slope(jit, f, x, *rest):
    """The gradient, as float32 for its tolerance. The undecorated run takes finite differences."""
    found = differences(f, x, *rest) if is_plain(jit, f) else jit(grad(f))(x, *rest)
    return found.astype(np.float32)


def curvature(jit, f, x, h=1e-4):
    """The Hessian times a fixed vector, in the same way."""
    v = np.cos(np.arange(x.size) + 1.0).reshape(x.shape)

    def along(x):
        return np.sum(grad(f)(x) * v)

    if is_plain(jit, f):
        return ((differences(f, x + h * v, h=h) - differences(f, x - h * v, h=h)) / (2 * h)).astype(np.float32)
    return jit(grad(along))(x).astype(np.float32)


def static_gradient_ignores_missing_targets_left_out_by_where(jit):
    # The side left out gives zero, even if NaN.
    def f(w, y):
        return np.sum(np.where(np.isnan(y), 0, (w - y) ** 2))

    return slope(jit, f, np.array([0.5, 0.5, 0.5]), np.array([1.0, np.nan, 2.0]))


def static_gradient_ignores_row_sum_left_out_by_where(jit):
    # The NaN comes from `log`, and passes through a sum.
    def f(x):
        return np.where((x > 0).all(axis=1), np.log(x).sum(axis=1) ** 2, 0).sum()

    return slope(jit, f, np.array([[-1.0, 2.0], [1.0, 3.0]]))


def static_second_derivative_of_logsumexp_at_equal_entries(jit):
    # It is smooth, and zeros are where Newton's method starts.
    def f(x):
        return special.logsumexp(x)

    return curvature(jit, f, np.zeros(3))


def static_second_derivative_of_squared_norm_at_its_minimum(jit):
    # The Hessian of a least-squares loss is 2 I at an exact fit too.
    def f(x):
        return np.linalg.norm(x - np.array([1.0, 2.0, 3.0])) ** 2

    return curvature(jit, f, np.array([1.0, 2.0, 3.0]))


def safe_gradient_of_matrix_logarithm_at_identity(jit):
    # Repeated eigenvalues must not silently zero the off-diagonal.
    def f(a):
        values, vectors = np.linalg.eigh((a + a.T) / 2)
        return np.sum((vectors * np.log(values)) @ vectors.T)

    return slope(jit, f, np.eye(2))


def static_gradient_of_truncated_pinv(jit):
    # The cut-off drops a singular value that is not zero.
    def f(a):
        return np.linalg.pinv(a, 0.5)[0, 1]

    return slope(jit, f, np.array([[3.0, 1.0], [0.5, 1.0]]))


def static_second_derivative_of_power_at_zero_exponent(jit):
    # The mixed derivative of x ** y at y = 0 is 1 / x.
    def f(p):
        return p[0] ** p[1]

    return curvature(jit, f, np.array([2.0, 0.0]))


def static_gradient_of_nanmean_of_squared_errors(jit):
    # Missing targets, the usual way.
    def f(w, y):
        return np.nanmean((w[0] * np.arange(3) - y) ** 2)

    return slope(jit, f, np.array([0.5]), np.array([1.0, np.nan, 2.0]))


def static_gradient_ignores_masked_rows_with_missing_features(jit):
    # The rows are dropped after the product.
    def f(w, x):
        return np.sum((x @ w)[~np.isnan(x).any(axis=1)] ** 2)

    return slope(jit, f, np.array([0.5, 1.0]), np.array([[1.0, 2.0], [np.nan, 1.0]]))


def static_gradient_of_weight_at_infinite_distance(jit):
    # Unreachable pairs have weight 0, whatever the scale.
    def f(w, d):
        return np.exp(-d * w[0]).sum()

    return slope(jit, f, np.array([0.5]), np.array([1.0, np.inf]))


def static_second_derivative_of_singular_determinant(jit):
    # `det` is a polynomial.
    def f(a):
        return np.linalg.det(a)

    return curvature(jit, f, np.array([[1.0, 2.0], [2.0, 4.0]]))


def safe_second_derivative_of_eigenvalues_at_identity(jit):
    # The sum of their squares is a polynomial in the matrix.
    def f(a):
        return np.sum(np.linalg.eigvalsh(a + a.T) ** 2)

    return curvature(jit, f, np.eye(2))


def static_gradient_of_arctan2_of_tiny_float32(jit):
    # The squares underflow, though the slopes fit.
    def f(x):
        return np.arctan2(x[0], x[1])

    x = np.full(2, 1e-25, np.float32)
    return np.array([5e24, -5e24], np.float32) if is_plain(jit, f) else jit(grad(f))(x)
