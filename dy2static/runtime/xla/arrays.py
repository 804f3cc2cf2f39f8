"""Lowerings of checks, elementwise ops, new arrays and the views that keep every element."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from dy2static.ir.types import INT64, DType, Type
from dy2static.runtime.interpreter import evaluate
from dy2static.runtime.xla import intervals, ufuncs
from dy2static.runtime.xla.context import Context, rule
from dy2static.runtime.xla.values import (
    Padded,
    Traced,
    aligned,
    along,
    as_length,
    at_front,
    between,
    capacities,
    common_length,
    conform,
    dense,
    filled,
    placeholder,
    ranks,
    resized,
    resized_along,
    take,
    whole,
)


def _explained_by_interpreter(c: Context, *first: Any) -> Any:
    op = c.op
    return lambda *details: evaluate(op, [*first, *details])


@rule
def undefined(c: Context, *, type: Type) -> Traced:
    return placeholder(type)


@rule
def unfailed(c: Context) -> Padded:
    return Padded(c.status.ok)


@rule
def check(c: Context, holds: Padded, *details: Padded, **wording: Any) -> None:
    c.require(holds.data, _explained_by_interpreter(c, False), *(detail.data for detail in details))


@rule
def check_index(c: Context, index: Padded, length: Padded, *, axis: int) -> Padded:
    if index.low >= 0 and index.high < length.low:
        return index
    outside = jnp.less(index.data, -length.data) | (index.data >= length.data)
    offender = index.data
    if index.lengths:
        order = jnp.arange(outside.size).reshape(outside.shape)
        outside = filled(Padded(outside, index.lengths), range(outside.ndim), False)
        first = jnp.min(order, where=outside, initial=outside.size)
        outside, offender = first < outside.size, jnp.sum(offender, where=order == first)
    c.require(~outside, _explained_by_interpreter(c), offender, length.data)
    data = index.data if index.low >= 0 else jnp.where(index.data < 0, index.data + length.data, index.data)
    return Padded(data, index.lengths) if index.lengths else between(data, 0, max(length.high - 1, 0))


@rule
def elementwise(c: Context, *operands: Padded, function: str, kind: Any = None) -> Any:
    compute = ufuncs.function_for(function, [x.data.dtype for x in operands])
    if any(x.lengths for x in operands):
        data, lengths = aligned(operands)
        return Padded(jnp.broadcast_to(compute(*data), capacities(lengths)), lengths) if compute else NotImplemented
    if compute is None:
        return NotImplemented
    result = intervals.settled(function, *operands)
    return result or intervals.bounded(compute(*(x.data for x in operands)), function, *operands)


@rule
def cast(c: Context, x: Padded, *, dtype: DType, kind: Any = None) -> Padded:
    source = x.data.dtype
    if source == dtype:
        return x
    data = ufuncs.converted(jnp.asarray(x.data), dtype)
    if dtype == INT64 and source.kind in "biu" and not x.lengths:
        return between(data, *((0, 1) if source.kind == "b" else (np.iinfo(source).min, np.iinfo(source).max)))
    return Padded(data, x.lengths)


def _uniform(length: Padded) -> Padded:
    return length if length.is_known else replace(length, is_uniform=True)


@rule
def full(c: Context, fill: Padded, *counts: Padded) -> Padded:
    lengths = c.lengths(counts)
    return Padded(jnp.full(capacities(lengths), fill.data), tuple(map(_uniform, lengths)))


@rule
def empty(c: Context, *counts: Padded, dtype: DType) -> Padded:
    return full(c, Padded(dtype.type(0)), *counts)


@rule
def iota(c: Context, count: Padded) -> Padded:
    (length,) = c.lengths([count])
    return Padded(ranks(length), (length,))


@rule
def copy(c: Context, x: Padded) -> Padded:
    return x


@rule
def pack(c: Context, *scalars: Padded) -> Padded:
    return whole(jnp.stack([scalar.data for scalar in scalars]))


@rule
def concatenate(c: Context, total: Padded, *parts: Padded, axis: int) -> Padded:
    lengths = list(map(common_length, zip(*(part.lengths for part in parts))))
    blocks = [conform(part, [*lengths[:axis], at_front(part.lengths[axis]), *lengths[axis + 1 :]]) for part in parts]
    room = sum(block.shape[axis] for block in blocks)
    if all(part.lengths[axis].is_known for part in parts[:-1]):
        data = jnp.concatenate(blocks, axis)
    else:
        data, offset = resized_along(blocks[0], axis, room), parts[0].lengths[axis].data
        for part, block in zip(parts[1:], blocks[1:]):  # each covers the padding of the one before
            data, offset = lax.dynamic_update_slice_in_dim(data, block, offset, axis), offset + part.lengths[axis].data
    lengths[axis] = at_front(as_length(total, room))
    return Padded(resized_along(data, axis, lengths[axis].high), tuple(lengths))


@rule
def dim(c: Context, x: Padded, *, axis: int) -> Padded:
    return x.lengths[axis]


@rule
def transpose(c: Context, x: Padded, *, axes: tuple[int, ...]) -> Padded:
    return Padded(jnp.transpose(x.data, axes), tuple(x.lengths[axis] for axis in axes))


@rule
def broadcast(c: Context, x: Padded, *counts: Padded) -> Padded:
    extents = zip(c.op.operands[0].tensor.shape, c.op.result.tensor.shape)
    stays = [
        has.data is count.data or before == after or has.low > 1
        for has, count, (before, after) in zip(x.lengths, counts, extents)
    ]
    wanted = c.lengths([has if same else count for has, count, same in zip(x.lengths, counts, stays)])
    x = dense(x, [axis for axis, same in enumerate(stays) if not same])
    data, lengths = x.data, list(x.lengths)
    for axis, has in enumerate(x.lengths):
        if not stays[axis] and has.is_known:
            data, lengths[axis] = resized_along(data, axis, 1), _uniform(wanted[axis])
        elif not stays[axis]:
            data, lengths[axis] = take(data, jnp.where(has.data == 1, 0, ranks(wanted[axis])), axis), wanted[axis]
    return Padded(jnp.broadcast_to(data, capacities(lengths)), tuple(lengths))


def _strides(lengths: Sequence[Padded]) -> list[Any]:
    return [
        math.prod((length.data for length in lengths[axis + 1 :]), start=np.int64(1)) for axis in range(len(lengths))
    ]


def _is_unbroken(lengths: Sequence[Padded]) -> bool:
    """Whether all padding comes after the last element."""
    return all(length.is_known for length in lengths[1:])


def _flat(x: Padded) -> Any:
    x = dense(x)
    if _is_unbroken(x.lengths) or not x.data.size:
        return x.data.reshape(-1)
    order = jnp.arange(x.data.size)
    index = [order // jnp.maximum(s, 1) % jnp.maximum(n.data, 1) for s, n in zip(_strides(x.lengths), x.lengths)]
    return jnp.asarray(x.data).at[tuple(index)].get(mode="clip")


@rule
def reshape(c: Context, x: Padded, *counts: Padded, contiguous: bool = False) -> Padded:
    # Only where the other lengths cannot be zero does the number of elements bound a length.
    others = [math.prod(max(n.low, 0) for n in counts[:at] + counts[at + 1 :]) for at in range(len(counts))]
    bounded = [as_length(n, x.data.size // rest) if rest and not n.is_known else n for n, rest in zip(counts, others)]
    lengths = list(map(at_front, c.lengths(bounded)))
    shape = list(capacities(lengths))
    if _is_unbroken(lengths):
        return Padded(resized(_flat(x), [math.prod(shape)]).reshape(shape), tuple(lengths))
    steps = [along(jnp.arange(n) * s, axis, len(shape)) for axis, (n, s) in enumerate(zip(shape, _strides(lengths)))]
    return Padded(take(_flat(x), functools.reduce(jnp.add, steps), 0), tuple(lengths))


@rule
def diagonal(c: Context, x: Padded) -> Padded:
    lengths = (*x.lengths[:-2], at_front(common_length(x.lengths[-2:])))
    return Padded(jnp.diagonal(conform(x, (*lengths, lengths[-1])), axis1=-2, axis2=-1), lengths)


@rule
def windows(c: Context, x: Padded, count: Padded, width: Padded, *, axis: int) -> Padded:
    x, size = dense(x, [axis]), x.data.shape[axis]
    count, width = at_front(as_length(count, size + 1)), at_front(as_length(width, size))
    places = jnp.arange(count.high)[:, None] + jnp.arange(width.high)
    lengths = (*x.lengths[:axis], count, *x.lengths[axis + 1 :], width)
    return Padded(jnp.moveaxis(take(x.data, places, axis), axis + 1, -1), lengths)


@rule
def complex_part(c: Context, x: Padded, *, part: str) -> Padded:
    return Padded(getattr(jnp, part)(x.data), x.lengths)


@rule
def with_complex_part(c: Context, x: Padded, source: Padded, *, part: str) -> Padded:
    (data, new), lengths = aligned([x, source])
    parts = {"real": jnp.real(data), "imag": jnp.imag(data)}
    parts[part] = jnp.where(True if c.when is None else c.when, new, parts[part])
    return Padded(lax.complex(parts["real"], parts["imag"]), lengths)


@rule
def reinterpret(c: Context, x: Padded, *, dtype: DType) -> Any:
    if {x.data.dtype.kind, dtype.kind} & {"b", "c"}:
        return Padded(x.data.astype(dtype), x.lengths) if x.data.dtype.kind == "b" else NotImplemented
    return Padded(lax.bitcast_convert_type(x.data, dtype), x.lengths)
