"""Matrix and tensor products, all of which come down to the `matmul` primitive."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from dy2static.common.errors import ConversionError
from dy2static.ir import primitives
from dy2static.ops.core.arrays import as_axes, as_numpy, as_operand, asarray, flat, permuted, reshaped, row
from dy2static.ops.core.broadcasting import (
    common_shape,
    drop_axes,
    insert_axes,
    same_shape,
    shape_text,
    stretch,
    unwrap_0d,
    with_rank,
)
from dy2static.ops.core.casting import cast, joint_dtype, truth
from dy2static.ops.core.emission import axis_length, emit, require, shape_of
from dy2static.ops.core.integers import all_of, product, same
from dy2static.ops.core.layout import following
from dy2static.ops.core.registry import Unsupported, implements
from dy2static.ops.core.symbols import Result, concrete, known_if_possible, of_same_rank
from dy2static.ops.core.types import Array, ArrayLike, Axes, Integer, Out, Shape, xp
from dy2static.ops.core.ufuncs import choose, into


@implements("matmul")
def matmul(a: ArrayLike, b: ArrayLike, /, out: Out = None) -> Result:
    a, b = as_operand(a), as_operand(b)
    np.matmul(of_same_rank(a), of_same_rank(b))
    left, right = with_rank(a, 2), insert_axes(b, [1]) if b.ndim == 1 else b
    want, have = axis_length(left, -1), axis_length(right, -2)
    message = (
        "matmul: Input operand 1 has a mismatch in its core dimension 0, with gufunc signature (n?,k),(k,m?)->(n?,m?) "
        "(size {} is different from {})"
    )
    require(want == have, ValueError, message, have, want)
    result = _matrix_product(left, right)
    rank = result.ndim
    result = unwrap_0d(drop_axes(result, [rank - 2] * (a.ndim == 1) + [rank - 1] * (b.ndim == 1)))
    return into(out[0] if isinstance(out, tuple) else out, result)


def _matrix_product(a: Array, b: Array) -> Array:
    """Of stacks of matrices whose inner lengths are known to agree."""
    dtype = joint_dtype(a, b)
    a, b = cast(a, dtype), cast(b, dtype)
    if max(a.ndim, b.ndim) > 2:
        batch = common_shape([shape_of(a)[:-2], shape_of(b)[:-2]])
        a, b = (stretch(x, batch + shape_of(x)[-2:]) for x in (a, b))
    return emit(primitives.matmul, a, b)


def _as_shape(x: Array, shape: Shape) -> Array:
    if same_shape(shape_of(x), shape):
        return x
    ones = [axis for axis, length in enumerate(shape) if type(length) is int and length == 1]
    if same_shape(shape_of(x), tuple(length for axis, length in enumerate(shape) if axis not in ones)):
        return insert_axes(x, ones)
    return reshaped(x, shape)


def contract(a: Array, b: Array, summed: Sequence[Sequence[int]], shared: Sequence[Sequence[int]] = ((), ())) -> Array:
    """Sum over pairs of equally long axes. The result has the `shared` axes, then the rest of a's, then of b's."""
    matrices, kept = [], []
    for x, own_summed, own_shared, step in zip((a, b), summed, shared, (1, -1)):
        free = [axis for axis in range(x.ndim) if axis not in (*own_summed, *own_shared)]
        groups = (free, own_summed)[::step]
        lengths = shape_of(x)
        batch = tuple(lengths[axis] for axis in own_shared)
        matrix = tuple(product(lengths[axis] for axis in group) for group in groups)
        matrices.append(_as_shape(permuted(x, [*own_shared, *groups[0], *groups[1]]), batch + matrix))
        kept.append(tuple(lengths[axis] for axis in free))
    result = _matrix_product(*matrices)
    absent = [len(batch) + at for at, lengths in enumerate(kept) if not lengths]
    return _as_shape(drop_axes(result, absent), batch + kept[0] + kept[1])


def _contract_pair(a: Array, b: Array, axis_of_b: int) -> Result:
    left, right = shape_of(a), shape_of(b)
    shapes = f"{shape_text(left)} and {shape_text(right)}"
    message = f"shapes {shapes} not aligned: {{}} (dim {a.ndim - 1}) != {{}} (dim {axis_of_b})"
    require(left[-1] == right[axis_of_b], ValueError, message, *left, *right, left[-1], right[axis_of_b])
    return unwrap_0d(contract(a, b, ([a.ndim - 1], [axis_of_b])))


def _scaled(a: Result, b: Result) -> Result:
    """The product with a scalar. BLAS adds it to zeros, and so gives no -0.0, and does nothing for a factor of 0."""
    factor, x = (a, b) if b.ndim else (b, a)
    if not 0 < x.ndim <= 2 or joint_dtype(a, b).char not in "fdFD":
        return xp.multiply(a, b)
    by_blas = x.size != 1
    is_skipped = all_of([by_blas, truth(factor == 0)])
    if is_skipped is not False:  # finite elements stay, for the factor's gradient
        x = choose(is_skipped & ~xp.isfinite(x), x.dtype.type(0), x)
    result = xp.multiply(factor, x)
    return choose(by_blas, result + 0, result)


@implements("dot ndarray.dot")
def dot(a: ArrayLike, b: ArrayLike, out: Out = None) -> Result:
    a, b = as_numpy(a), as_numpy(b)
    result = _contract_pair(a, b, max(b.ndim - 2, 0)) if a.ndim and b.ndim else _scaled(a, b)
    if out is not None and out.dtype != result.dtype:
        np.dot([[1.0]], [[1.0]], np.empty((1, 1), bool))  # raises NumPy's own error
    return unwrap_0d(into(out, result))


@implements("inner")
def inner(a: ArrayLike, b: ArrayLike, /) -> Result:
    a, b = as_numpy(a), as_numpy(b)
    return _contract_pair(a, b, b.ndim - 1) if a.ndim and b.ndim else _scaled(a, b)


@implements("ndarray.conj ndarray.conjugate")
def _conjugate(x: Array, /) -> Array:
    return xp.conjugate(x) if x.dtype.kind == "c" else x


@implements("vdot")
def vdot(a: ArrayLike, b: ArrayLike, /) -> Result:
    return dot(_conjugate(flat(a)), flat(b))


@implements("vecdot linalg.vecdot")
def vecdot(a: ArrayLike, b: ArrayLike, /, *, axis: Integer = -1) -> Result:
    a, b = asarray(a), asarray(b)
    if not a.ndim or not b.ndim:
        raise Unsupported
    a, b = xp.moveaxis(_conjugate(a), axis, -1), xp.moveaxis(b, axis, -1)
    require(a.shape[-1] == b.shape[-1], ValueError, "vecdot: Input operand 1 has a mismatch in its core dimension 0")
    return xp.sum(a * b, -1, joint_dtype(a, b))


@implements("matvec")
def matvec(a: ArrayLike, b: ArrayLike, /) -> Array:
    a, b = asarray(a), asarray(b)
    if a.ndim < 2 or not b.ndim:
        raise Unsupported
    return matmul(a, b[..., None])[..., 0]


@implements("vecmat")
def vecmat(a: ArrayLike, b: ArrayLike, /) -> Array:
    a, b = asarray(a), asarray(b)
    if b.ndim < 2 or not a.ndim:
        raise Unsupported
    return matmul(_conjugate(a)[..., None, :], b)[..., 0, :]


@implements("outer")
def outer(a: ArrayLike, b: ArrayLike, out: Out = None) -> Array:
    return xp.multiply(insert_axes(flat(a), [1]), flat(b), out=out)


@implements("tensordot")
def tensordot(a: ArrayLike, b: ArrayLike, axes: Axes = 2) -> Array:
    a, b, axes = asarray(a), asarray(b), concrete(axes, "as an axis")
    left, right = (range(-axes, 0), range(axes)) if isinstance(axes, (int, np.integer)) else axes
    left, right = as_axes(left, a.ndim), as_axes(right, b.ndim)
    agree = len(left) == len(right) and all_of(axis_length(a, i) == axis_length(b, j) for i, j in zip(left, right))
    require(agree, ValueError, "shape-mismatch for sum")
    return contract(a, b, (left, right))


@implements("kron")
def kron(a: ArrayLike, b: ArrayLike) -> Result:
    a, b = as_numpy(a), as_numpy(b)
    if not a.ndim or not b.ndim:
        return xp.multiply(a, b)
    rank = max(a.ndim, b.ndim)
    a, b = with_rank(a, rank), with_rank(b, rank)
    spread = insert_axes(a, range(1, 2 * rank, 2)) * insert_axes(b, range(0, 2 * rank, 2))
    return reshaped(spread, [left * right for left, right in zip(shape_of(a), shape_of(b))])


@implements("cross")
def cross(
    a: ArrayLike,
    b: ArrayLike,
    axisa: Integer = -1,
    axisb: Integer = -1,
    axisc: Integer = -1,
    axis: Integer | None = None,
) -> Array:
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = asarray(a), asarray(b)
    if not a.ndim or not b.ndim:
        raise Unsupported
    a, b = xp.moveaxis(a, axisa, 0), xp.moveaxis(b, axisb, 0)
    are_triples = all_of([axis_length(a, 0) == 3, axis_length(b, 0) == 3])
    if are_triples is not True and known_if_possible(are_triples, "as the length of the vectors in `cross`") is False:
        raise Unsupported
    reason = "The vectors in `cross` do not have three components, so its result has no fixed rank."
    require(are_triples, ConversionError, reason, fix="give the vectors' axis a fixed length.")
    ax, ay, az, bx, by, bz = (row(x, component) for x in (a, b) for component in range(3))
    result = following(xp.stack([ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx], -1))
    return result if result.ndim == 1 or same(axisc, -1) else xp.moveaxis(result, -1, axisc)
