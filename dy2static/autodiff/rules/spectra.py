"""The gradients of eigenvalues, singular values and their vectors."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from dy2static.autodiff.rules.calls import HostStep
from dy2static.autodiff.rules.matrices import identity_for, in_triangle, on_matrices, require_for
from dy2static.ops.core.symbols import Result
from dy2static.ops.core.types import Array, xp

_ROUNDING = 16  # in units of the last place
_SMALLEST_GAP = 1e-12  # of the largest value. Dividing by less leaves too few digits.


def _gaps(values: Array) -> Array:
    """Each column's value less each row's."""
    return values[..., None, :] - values[..., :, None]


def _shared(g: Array, values: Array) -> Result:
    """Equal values share their cotangents, as a tie in `max` does, so the choice of their vectors does not matter."""
    ties = abs(_gaps(values)) <= _ROUNDING * np.finfo(values.dtype).eps * abs(values)[..., None]
    return xp.where(ties, g[..., None, :], 0).sum(-1) / ties.sum(-1, dtype=g.dtype)


def _resolution(values: Array) -> Array:
    share = max(_ROUNDING * float(np.finfo(values.dtype).eps), _SMALLEST_GAP)
    return abs(values).max(-1, keepdims=True, initial=0) * share


def _are_close(values: Array) -> Array:
    return abs(_gaps(values)) <= _resolution(values)[..., None]


def _over_gaps(matrix: Array, values: Array) -> Array:
    are_close = _are_close(values)
    return xp.where(are_close, 0, matrix) / xp.where(are_close, 1, _gaps(values))


def _require_determined(
    call: HostStep, values: Array, for_values: Any, for_vectors: dict[int, Array], is_free: Any
) -> None:
    """The vectors of a repeated value, or of one that `is_free`, are arbitrary, and must be left out of the result.

    `for_vectors` has their cotangents, as columns, by their result's place. Zeros there prove nothing alone:
    those of `(vectors * log(values)) @ vectors.T` vanish at the identity, where the gradient hangs on their limit.
    """
    is_arbitrary = (_are_close(values) & ~identity_for(values)).any(-1) | is_free
    if not any(map(call.step.readers, for_vectors)):
        is_used = functools.reduce(np.logical_or, ((g != 0).any(-2) for g in for_vectors.values()))
        is_used = is_used | ~is_used.any(-1, keepdims=True)
        is_arbitrary = is_arbitrary & (is_used if for_values is None else is_used | (for_values != 0))
    require_for(
        "for vectors that the matrix determines, and here a value is repeated or zero. A second derivative of the "
        "values needs the vectors too",
        ~is_arbitrary.any(),
        call,
        fix="slice out the vectors of distinct values first, or use products, `solve`, `slogdet` or `expm` instead.",
    )


def _eigh(call: HostStep) -> Array:
    triangle = call.option("UPLO")
    for_values, for_vectors = (*call.step.cotangents, None)[:2]
    is_whole = len(call.step.cotangents) == 2
    values, vectors = map(call.step.result, (0, 1)) if is_whole else xp.linalg.eigh(call.array("a"), triangle)
    inner = 0 if for_values is None else vectors * _shared(for_values, values)[..., None, :]
    if for_vectors is not None:
        _require_determined(call, values, for_values, {1: for_vectors}, False)
        inner = inner + vectors @ _over_gaps(vectors.mT @ for_vectors, values)
    return in_triangle(inner @ vectors.mT, lower=triangle.upper() == "L")


def _svd(call: HostStep) -> Array:
    a = call.array("a" if "a" in call.templates else "x")
    if "hermitian" in call.templates:
        call.option("hermitian", False)
    for_left, for_values, for_right = call.step.cotangents if len(call.step.cotangents) == 3 else (None, call.g, None)
    if for_left is None and for_right is None:
        left, values, right = xp.linalg.svd(a, full_matrices=False)
        return (left * _shared(for_values, values)[..., None, :]) @ right
    rows, columns = a.shape[-2:]
    if call.option("full_matrices"):
        require_for("with `full_matrices=False`, or for a square matrix", rows == columns, call)
    left, values, right = map(call.step.result, range(3))
    for_vectors = {at: g.mT if at else g for at, g in ((0, for_left), (2, for_right)) if g is not None}
    has_room = (0 in for_vectors and rows > columns) | (2 in for_vectors and columns > rows)
    _require_determined(call, values, for_values, for_vectors, (values <= _resolution(values)) & has_room)
    gradient: Result = 0 if for_values is None else (left * _shared(for_values, values)[..., None, :]) @ right
    if for_left is not None:
        gradient = gradient + _by_vectors(left, for_left, values) @ right
    if for_right is not None:
        gradient = gradient + left @ _by_vectors(right.mT, for_right.mT, values).mT
    return gradient


def _by_vectors(vectors: Array, g: Array, values: Array) -> Array:
    """Singular vectors turn among themselves and, unless they fill their space, out of it."""
    inner, across = vectors.mT @ g, values[..., None, :]
    sums = across + values[..., :, None]
    turn = _over_gaps(inner - inner.mT, values) * (across / xp.where(sums == 0, 1, sums))
    stays = (values <= _resolution(values))[..., None, :] | (vectors.shape[-1] == vectors.shape[-2])
    return vectors @ turn + xp.where(stays, 0, g - vectors @ inner) / xp.where(stays, 1, across)


on_matrices("numpy.linalg.eigh", "numpy.linalg.eigvalsh", a=_eigh)
on_matrices("numpy.linalg.svd", "scipy.linalg.svd", "scipy.linalg.svdvals", a=_svd)
on_matrices("numpy.linalg.svdvals", x=_svd)
