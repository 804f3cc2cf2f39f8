"""The gradients of NumPy's and SciPy's linear algebra."""

from __future__ import annotations

import numpy as np

from dy2static.autodiff.emitting import choose, staged
from dy2static.autodiff.markers import rough, stop_gradient
from dy2static.autodiff.refusals import refuse
from dy2static.autodiff.rules.calls import HostStep, hosted
from dy2static.autodiff.rules.folds import products_of_others
from dy2static.autodiff.rules.matrices import identity_for, in_triangle, is_used, on_matrices, per_matrix, require_for
from dy2static.ops.core.symbols import Result
from dy2static.ops.core.types import Array, Integer, xp

# Linear systems. A right-hand side with one axis is a vector, and any other a stack of matrices.


def _as_columns(call: HostStep, x: Array) -> Array:
    return x[..., None] if call.array("b").ndim == 1 else x


def _solve_for_b(call: HostStep) -> Array:
    return xp.linalg.solve(call.array("a").mT, _as_columns(call, call.g))


def _solve_for_a(call: HostStep, for_b: Array) -> Array:
    """A column of the solution that is not finite adds nothing if it is left out."""
    solution = _as_columns(call, call.out)
    is_left_out = ~(_as_columns(call, call.g) != 0).any(-2, keepdims=True) & ~xp.isfinite(solution)
    return -(for_b @ xp.where(is_left_out, 0, solution).mT)


on_matrices(
    "numpy.linalg.solve",
    a=lambda call: _solve_for_a(call, _solve_for_b(call)),
    b=lambda call: _solve_for_b(call)[..., 0] if call.array("b").ndim == 1 else _solve_for_b(call),
)


def _is_transposed(call: HostStep) -> bool:
    return call.option("trans") not in (0, "N")


def _triangular_for_b(call: HostStep) -> Array:
    options = {name: call.option(name) for name in ("lower", "unit_diagonal")}
    solve = staged("scipy.linalg.solve_triangular")
    return solve(call.array("a"), call.g, trans=int(not _is_transposed(call)), check_finite=False, **options)


def _triangular_for_a(call: HostStep) -> Array:
    whole = _solve_for_a(call, _as_columns(call, _triangular_for_b(call)))
    whole, skipped = whole.mT if _is_transposed(call) else whole, int(call.option("unit_diagonal"))
    return xp.tril(whole, -skipped) if call.option("lower") else xp.triu(whole, skipped)


on_matrices("scipy.linalg.solve_triangular", a=_triangular_for_a, b=_triangular_for_b)


def _diagonals(call: HostStep) -> tuple[int, int]:
    below, above = call["l_and_u"]
    if call.array("ab").ndim != 2 or call.array("b").ndim > 2:
        refuse(call.step.op, "has no gradient rule for a stack of matrices")
    return below, above


def _banded_for_b(call: HostStep) -> Array:
    """In the transpose the diagonals come in the other order, and each is shifted to its other end."""
    (below, above), bands = _diagonals(call), call.array("ab")[::-1]
    rows, columns = _rows_of_bands(bands, below)
    transposed = xp.where((rows >= 0) & (rows < columns), xp.take_along_axis(bands, rows % columns, 1), 0)
    return staged("scipy.linalg.solve_banded")((above, below), transposed, call.g, check_finite=False)


def _rows_of_bands(bands: Array, above: Integer) -> tuple[Array, Integer]:
    """Which row of the matrix each entry of its bands is in, and how many rows there are."""
    count, size = bands.shape
    return staged("numpy.arange")(count)[:, None] - above + staged("numpy.arange")(size), size


def _banded_for_ab(call: HostStep) -> Array:
    rows, size = _rows_of_bands(call.array("ab"), _diagonals(call)[1])
    for_b, solution = _as_columns(call, _banded_for_b(call)), _as_columns(call, call.out)
    return xp.where((rows >= 0) & (rows < size), -(for_b[rows % size] * solution).sum(-1), 0)


hosted("scipy.linalg.solve_banded", ab=_banded_for_ab, b=_banded_for_b)


def _inv(call: HostStep) -> Result:
    if "assume_a" in call.templates:
        call.option("assume_a", None, "general")
    return -(call.out.mT @ call.g @ call.out.mT)


def _pinv(call: HostStep) -> Array:
    """Golub and Pereyra's formula, which holds while the rank stays the same and what is cut off is zero."""
    if "hermitian" in call.templates:
        call.option("hermitian", False)
    a, inverse, g = call.array("a"), call.out, call.g
    left, right = g.mT @ inverse @ inverse.mT, inverse.mT @ inverse @ g.mT
    gradient = (left - a @ (inverse @ left)) + (right - right @ inverse @ a) - inverse.mT @ g @ inverse.mT
    rank = xp.rint((a * inverse.mT).sum((-2, -1), keepdims=True))
    return choose(
        xp.any(rank < xp.minimum(*a.shape[-2:])), lambda: gradient + _across_cut(a, g, rank), lambda: gradient
    )


def _across_cut(a: Array, g: Array, rank: Array) -> Array:
    """What the singular values that are cut off add: their vectors turn against those that are kept."""
    left, values, right = xp.linalg.svd(a, full_matrices=False)
    is_kept = staged("numpy.arange")(values.shape[-1]) < rank
    crosses = is_kept.mT & ~is_kept
    kept, cut = xp.where(crosses, values[..., :, None], 1), xp.where(crosses, values[..., None, :], 0)
    inner = right @ g @ left
    even = (inner.mT + inner) * (cut / (kept - cut)) / kept / kept
    odd = (inner - inner.mT) * (cut / (kept + cut)) / kept / kept
    return left @ (even + even.mT + odd - odd.mT) @ right * 0.5


on_matrices("numpy.linalg.inv", "scipy.linalg.inv", a=_inv)
on_matrices("numpy.linalg.pinv", "scipy.linalg.pinv", a=_pinv)


def _expm(call: HostStep) -> Array:
    """The derivative of the exponential is a corner of the exponential of a block matrix."""
    a, size = call.array("A").mT.astype(call.g.dtype), call.g.shape[-1]
    largest = stop_gradient(xp.abs(call.g).max((-2, -1), keepdims=True, initial=0))
    scale = xp.where(largest == 0, 1, largest)  # a large corner would cost the rest its accuracy
    rows = [xp.concatenate(row, -1) for row in ([a, call.g / scale], [xp.zeros_like(a), a])]
    return staged("scipy.linalg.expm")(xp.concatenate(rows, -2))[..., :size, size:] * scale


on_matrices("scipy.linalg.expm", A=_expm)


def _slogdet(call: HostStep) -> Array | None:
    a, g = call.array("a"), call.step.cotangents[1]
    if g is None:
        return None
    is_left_out = per_matrix((call.out == 0) & ~is_used(call, a.ndim - 2))  # it is singular, and `inv` would raise
    return per_matrix(g) * xp.linalg.inv(xp.where(is_left_out, identity_for(a), a)).mT


def _det(call: HostStep) -> Array:
    """The cofactors, by way of the inverse unless a matrix has none, or its derivative would lose its digits."""
    a, limits = call.array("a"), np.finfo(call.out.dtype)
    is_singular = xp.any(abs(call.out) < limits.tiny)
    if call.step.orders:
        values = xp.linalg.svd(_as_constant(a), compute_uv=False)
        is_singular = is_singular | xp.any(values < values[..., :1] * limits.eps**0.25)
    cofactors = choose(
        is_singular,
        lambda: rough(call.step.orders > 1, _cofactors(a) + per_matrix(call.out) * 0),
        lambda: per_matrix(call.out) * xp.linalg.inv(a).mT,
    )
    return per_matrix(call.g) * cofactors


def _as_constant(a: Array) -> Result:
    """For `svd`, which raises for a number that is not finite."""
    return stop_gradient(xp.where(xp.isfinite(a), a, 0))


def _cofactors(a: Array) -> Array:
    """Between fixed singular vectors the matrix is diagonal, where cofactors and their slopes need no division."""
    left, _, right = xp.linalg.svd(_as_constant(a))
    middle, eye = left.mT @ a @ right.mT, identity_for(a)
    others = xp.where(eye, 1, xp.diagonal(middle, 0, -2, -1)[..., None, :])
    pairs = products_of_others(others, (a.ndim - 1,), others.shape)
    return per_matrix(xp.linalg.slogdet(left @ right)[0]) * (left @ xp.where(eye, pairs, -middle.mT * pairs) @ right)


on_matrices("numpy.linalg.slogdet", a=_slogdet)
on_matrices("numpy.linalg.det", "scipy.linalg.det", a=_det)


# Factorisations


def _cholesky(call: HostStep) -> Array:
    lower = call.option("lower") if "lower" in call.templates else not call.option("upper")
    factor, g = (call.out, call.g) if lower else (call.out.mT, call.g.mT)
    factor = xp.tril(factor)  # `cho_factor` leaves the other triangle unspecified
    inner = factor.mT @ xp.tril(g)
    inner = (xp.tril(inner) + xp.tril(inner, -1)) * 0.5
    return in_triangle(xp.linalg.solve(factor.mT, xp.linalg.solve(factor.mT, inner).mT), lower=lower)


on_matrices("numpy.linalg.cholesky", "scipy.linalg.cholesky", "scipy.linalg.cho_factor", a=_cholesky)


def _qr(call: HostStep) -> Array:
    call.option("mode", "reduced")
    q, r = map(call.step.result, (0, 1))
    require_for("for a matrix that is not wider than it is tall", r.shape[-1] == r.shape[-2], call)
    for_q, for_r = (xp.zeros_like(x) if g is None else g for x, g in zip((q, r), call.step.cotangents))
    inner = r @ for_r.mT - for_q.mT @ q
    return xp.linalg.solve(r, (for_q + q @ (xp.tril(inner) + xp.tril(inner, -1).mT)).mT).mT


on_matrices("numpy.linalg.qr", a=_qr)
