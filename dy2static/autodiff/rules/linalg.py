"""The gradients of NumPy's and SciPy's linear algebra."""

from __future__ import annotations

from typing import Any

import numpy as np

from dy2static.autodiff.emitting import choose, in_memory
from dy2static.autodiff.rules.calls import Call, hosted, staged
from dy2static.autodiff.rules.step import refuse
from dy2static.errors import ConversionError
from dy2static.ir.naming import op_name
from dy2static.ops import require
from dy2static.ops.symbols import Array


def _per_matrix(x: Any) -> Array:
    return in_memory(x)[..., None, None]


# Linear systems. A right-hand side with one axis is a vector, and any other a stack of matrices.


def _as_columns(call: Call, x: Array) -> Array:
    return x[..., None] if call.array("b").ndim == 1 else x


def _solve_for_b(call: Call) -> Array:
    return np.linalg.solve(call.array("a").mT, _as_columns(call, call.g))


def _like_b(call: Call, columns: Array) -> Array:
    return columns[..., 0] if call.array("b").ndim == 1 else columns


hosted(
    "numpy.linalg.solve",
    a=lambda call: -(_solve_for_b(call) @ _as_columns(call, call.out).mT),
    b=lambda call: _like_b(call, _solve_for_b(call)),
)


def _is_transposed(call: Call) -> bool:
    return call.option("trans") not in (0, "N")


def _triangular_for_b(call: Call) -> Array:
    options = {name: call.option(name) for name in ("lower", "unit_diagonal")}
    solve = staged("scipy.linalg.solve_triangular")
    return solve(call.array("a"), call.g, trans=int(not _is_transposed(call)), check_finite=False, **options)


def _triangular_for_a(call: Call) -> Array:
    whole = -(_as_columns(call, _triangular_for_b(call)) @ _as_columns(call, call.out).mT)
    whole, skipped = whole.mT if _is_transposed(call) else whole, int(call.option("unit_diagonal"))
    return np.tril(whole, -skipped) if call.option("lower") else np.triu(whole, skipped)


hosted("scipy.linalg.solve_triangular", a=_triangular_for_a, b=_triangular_for_b)


def _inv(call: Call) -> Array:
    if "assume_a" in call.templates:
        call.option("assume_a", None, "general")
    return -(call.out.mT @ call.g @ call.out.mT)


def _pinv(call: Call) -> Array:
    """Golub and Pereyra's formula, which holds while the rank stays the same."""
    if "hermitian" in call.templates:
        call.option("hermitian", False)
    a, inverse, g = call.array("a"), call.out, call.g
    left, right = g.mT @ inverse @ inverse.mT, inverse.mT @ inverse @ g.mT
    return (left - a @ (inverse @ left)) + (right - right @ inverse @ a) - inverse.mT @ g @ inverse.mT


hosted("numpy.linalg.inv", "scipy.linalg.inv", a=_inv)
hosted("numpy.linalg.pinv", "scipy.linalg.pinv", a=_pinv)


def _expm(call: Call) -> Array:
    """The derivative of the exponential is a corner of the exponential of a block matrix."""
    a, size = call.array("A").mT.astype(call.g.dtype), call.g.shape[-1]
    scale = np.abs(call.g).max() + np.finfo(a.dtype).tiny  # a large corner would cost the rest its accuracy
    rows = [np.concatenate(row, -1) for row in ([a, call.g / scale], [np.zeros_like(a), a])]
    return staged("scipy.linalg.expm")(np.concatenate(rows, -2))[..., :size, size:] * scale


hosted("scipy.linalg.expm", A=_expm)


def _slogdet(call: Call) -> Array | None:
    g = call.step.cotangents[1]
    return None if g is None else _per_matrix(g) * np.linalg.inv(call.array("a")).mT


def _det(call: Call) -> Array:
    """The cofactors, by way of the inverse unless a matrix has none."""
    a = call.array("a")
    is_regular = np.all(call.out != 0)
    cofactors = choose(is_regular, lambda: _per_matrix(call.out) * np.linalg.inv(a).mT, lambda: _cofactors(a))
    return _per_matrix(call.g) * cofactors


def _cofactors(a: Array) -> Array:
    left, values, right = np.linalg.svd(a)
    others = np.where(_off_diagonal(values), values[..., None, :], 1).prod(-1)
    return _per_matrix(np.linalg.slogdet(left @ right)[0]) * (left * others[..., None, :]) @ right


def _off_diagonal(values: Array) -> Array:
    return ~staged("numpy.eye")(values.shape[-1], dtype=bool)


hosted("numpy.linalg.slogdet", a=_slogdet)
hosted("numpy.linalg.det", "scipy.linalg.det", a=_det)


# Factorisations of symmetric matrices. They read one triangle, so that is where the gradient goes.


def _in_triangle(gradient: Array, *, lower: bool) -> Array:
    folded = np.tril(gradient) + np.tril(gradient.mT, -1)
    return folded if lower else folded.mT


def _cholesky(call: Call) -> Array:
    lower = call.option("lower") if "lower" in call.templates else not call.option("upper")
    factor, g = (call.out, call.g) if lower else (call.out.mT, call.g.mT)
    factor = np.tril(factor)  # `cho_factor` leaves the other triangle unspecified
    inner = factor.mT @ np.tril(g)
    inner = (np.tril(inner) + np.tril(inner, -1)) * 0.5
    return _in_triangle(np.linalg.solve(factor.mT, np.linalg.solve(factor.mT, inner).mT), lower=lower)


def _over_gaps(matrix: Array, values: Array) -> Array:
    """Each element divided by its column's value less its row's. Equal values matter only where it is not zero."""
    counts = _off_diagonal(values) & (matrix != 0)
    return np.where(_off_diagonal(values), matrix, 0) / np.where(counts, values[..., None, :] - values[..., :, None], 1)


def _eigh(call: Call) -> Array:
    triangle = call.option("UPLO")
    for_values, for_vectors = (*call.step.cotangents, None)[:2]
    is_whole = len(call.step.cotangents) == 2
    values, vectors = map(call.step.result, (0, 1)) if is_whole else np.linalg.eigh(call.array("a"), triangle)
    inner = 0 if for_values is None else vectors * for_values[..., None, :]
    if for_vectors is not None:
        inner = inner + vectors @ _over_gaps(vectors.mT @ for_vectors, values)
    return _in_triangle(inner @ vectors.mT, lower=triangle.upper() == "L")


hosted("numpy.linalg.cholesky", "scipy.linalg.cholesky", "scipy.linalg.cho_factor", a=_cholesky)
hosted("numpy.linalg.eigh", "numpy.linalg.eigvalsh", a=_eigh)


# Factorisations of any matrix


def _require_for(case: str, condition: Any, call: Call) -> None:
    if condition is False:
        refuse(call.step.op, f"has a gradient rule only {case}")
    require(condition, ConversionError, f"`{op_name(call.step.op)}` has a gradient rule only {case}.")


def _svd(call: Call) -> Array:
    a = call.array("a" if "a" in call.templates else "x")
    if "hermitian" in call.templates:
        call.option("hermitian", False)
    for_left, for_values, for_right = call.step.cotangents if len(call.step.cotangents) == 3 else (None, call.g, None)
    if for_left is None and for_right is None:
        left, _, right = np.linalg.svd(a, full_matrices=False)
        return (left * for_values[..., None, :]) @ right
    if call.option("full_matrices"):
        _require_for("with `full_matrices=False`, or for a square matrix", a.shape[-1] == a.shape[-2], call)
    left, values, right = map(call.step.result, range(3))
    across, down = values[..., None, :], values[..., :, None]
    gradient = 0 if for_values is None else (left * for_values[..., None, :]) @ right
    if for_left is not None:
        inner = left.mT @ for_left
        turn = left @ (_over_gaps(inner - inner.mT, values**2) * across)
        gradient = gradient + (turn + (for_left - left @ inner) / across) @ right
    if for_right is not None:
        inner = right @ for_right.mT
        turn = (down * _over_gaps(inner - inner.mT, values**2)) @ right
        gradient = gradient + left @ (turn + (for_right - inner.mT @ right) / down)
    return gradient


def _qr(call: Call) -> Array:
    call.option("mode", "reduced")
    q, r = map(call.step.result, (0, 1))
    _require_for("for a matrix that is not wider than it is tall", r.shape[-1] == r.shape[-2], call)
    for_q, for_r = (np.zeros_like(x) if g is None else g for x, g in zip((q, r), call.step.cotangents))
    inner = r @ for_r.mT - for_q.mT @ q
    return np.linalg.solve(r, (for_q + q @ (np.tril(inner) + np.tril(inner, -1).mT)).mT).mT


hosted("numpy.linalg.svd", "scipy.linalg.svd", "scipy.linalg.svdvals", a=_svd)
hosted("numpy.linalg.svdvals", x=_svd)
hosted("numpy.linalg.qr", a=_qr)
