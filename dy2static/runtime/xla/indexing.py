"""Lowerings of reads and updates by index, slice and mask."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from dy2static.ir import primitives
from dy2static.ir.analysis.queries import number, operands_if
from dy2static.ir.program import Op, Value
from dy2static.runtime.xla import ufuncs
from dy2static.runtime.xla.context import Context, rule
from dy2static.runtime.xla.opaque import opaque
from dy2static.runtime.xla.values import (
    TINY,
    Padded,
    aligned,
    along,
    as_length,
    at_front,
    capacities,
    conform,
    dense,
    filled,
    known,
    lie_alike,
    live,
    place_of,
    ranks,
    resized,
    take,
)

_FEW_INDICES = 128  # comparing each with each is then cheaper than a table as large as the array
_SCATTERS = {"add": "add", "subtract": "subtract", "multiply": "multiply", "maximum": "max", "minimum": "min"}


def block_at(data: Any, starts: Sequence[Any], sizes: Sequence[int]) -> Any:
    """Only a run that has failed, or a branch that is not taken, asks for more than there is."""
    roomy = resized(data, list(map(max, data.shape, sizes)))
    return lax.dynamic_slice(roomy, list(map(jnp.int64, starts)), sizes, allow_negative_indices=False)


def with_block(data: Any, block: Any, starts: Sequence[Any], where: Any = None) -> Any:
    if any(size > room for size, room in zip(block.shape, data.shape)):
        return data
    if where is not None:
        block = jnp.where(where, block, block_at(data, starts, block.shape))
    has_known_place = all(
        isinstance(s, (int, np.integer)) and 0 <= s <= n - m for s, n, m in zip(starts, data.shape, block.shape)
    )
    if data.size <= TINY and has_known_place and data.ndim and block.shape[1:] == data.shape[1:]:
        return jnp.concatenate([data[: starts[0]], block, data[starts[0] + len(block) :]])
    return lax.dynamic_update_slice(data, block, list(map(jnp.int64, starts)), allow_negative_indices=False)


def _is_unit(step: Padded) -> bool:
    return step.low == step.high == 1


def _window(start: Padded, count: Padded, size: int) -> Padded:
    return Padded(count.data, low=max(count.low, 0), high=size, start=start)


def _drops_only_the_first(op: Op, axis: int) -> bool:
    """Whether a slice is `[1:]` along an axis."""
    x, *bounds = op.operands
    start, _, count = [part for part in primitives.slice_parts(op.attrs["axes"], bounds) if part[0] != "new"][axis][1]
    count = next((n for n in operands_if(count, "maximum") if number(n) != 0), count)
    length, change = operands_if(count, "add") or (count, count)
    return number(start) == 1 and number(change) == -1 and length.extent == x.tensor.shape[axis]


def _range(c: Context, x: Padded, axis: int, start: Padded, step: Padded, count: Padded) -> Padded:
    has = x.lengths[axis]
    size, length = has.high, at_front(as_length(count, has.high))
    if has.mask is not None and _is_unit(step) and not length.is_known:
        if _drops_only_the_first(c.op, axis):
            stays = jnp.arange(size) > place_of(has, known(0))
        else:
            stays = (ranks(has) >= start.data) & (ranks(has) < start.data + count.data)
        data, length = x.data, replace(length, high=size, mask=has.mask & stays)
    else:
        data = dense(x, [axis]).data
        if start.is_known and step.is_known and 0 <= start.high < size and step.high:
            data = jnp.asarray(data)[(slice(None),) * axis + (slice(start.high, None, step.high),)]
        elif _is_unit(step) and (length.is_known or 0 <= start.low <= start.high <= size - length.high):
            starts = [start.data if each == axis else 0 for each in range(data.ndim)]
            data = block_at(data, starts, (*data.shape[:axis], length.high, *data.shape[axis + 1 :]))
        elif _is_unit(step) and 2 * length.high > size:
            length = _window(start, count, size)
        else:
            data = take(data, start.data + step.data * jnp.arange(length.high), axis)
    lengths = (*x.lengths[:axis], length, *x.lengths[axis + 1 :])
    return Padded(resized(data, capacities(lengths)), lengths)


@rule
def slice_(c: Context, x: Padded, *bounds: Padded, axes: tuple[str, ...]) -> Padded:
    parts = [part for part in primitives.slice_parts(axes, bounds) if part[0] != "new"]
    if "index" in axes:
        starts = [place_of(n, at[0]) if entry == "index" else 0 for n, (entry, at) in zip(x.lengths, parts)]
        lengths = tuple(known(1) if entry == "index" else n for n, (entry, _) in zip(x.lengths, parts))
        x = Padded(block_at(x.data, starts, capacities(lengths)), lengths)
    for axis, (entry, numbers) in enumerate(parts):
        if entry == "range":
            x = _range(c, x, axis, *numbers)
    kept = iter(n for n, (entry, _) in zip(x.lengths, parts) if entry != "index")
    lengths = tuple(known(1) if entry == "new" else next(kept) for entry in axes if entry != "index")
    return Padded(jnp.reshape(x.data, capacities(lengths)), lengths)


@rule
def item(c: Context, x: Padded, *indices: Padded) -> Padded:
    return slice_(c, x, *indices, axes=("index",) * len(indices))


def _spread(source: Padded, axis: int, size: int, start: Padded, step: Padded, count: Padded) -> tuple[Any, Any, Any]:
    """For a write to a range of an axis: where its block starts, which places in it change, and to which elements."""
    has = source.lengths[axis] if source.lengths else None
    if has and has.start is start and has.high == size and _is_unit(step):
        return 0, live(has), None
    most = as_length(count, size).high
    if _is_unit(step) and count.is_known:
        return start.data, None, None
    span = min(size, max(most - 1, 0) * abs(step.high) + 1) if step.is_known else size
    first = jnp.clip(jnp.minimum(start.data, start.data + step.data * (count.data - 1)), 0, size - span)
    offsets = jnp.arange(span) + ((0 if span == size else first) - start.data)
    index = offsets if _is_unit(step) else offsets // step.data
    return first, (index * step.data == offsets) & (index >= 0) & (index < count.data), index


@rule
def with_slice(c: Context, x: Padded, source: Padded, *bounds: Padded, axes: tuple[str, ...]) -> Padded:
    x, parts = dense(x), [part for part in primitives.slice_parts(axes, bounds) if part[0] != "new"]
    if source.lengths:  # give it the axes of `x`
        kept = iter(n for n, entry in zip(source.lengths, (e for e in axes if e != "index")) if entry != "new")
        lengths = tuple(known(1) if entry == "index" else next(kept) for entry, _ in parts)
        source = Padded(jnp.reshape(source.data, capacities(lengths)), lengths)
    starts, lengths_now, picks, conditions = [], [], {}, [] if c.when is None else [c.when]
    for axis, (entry, numbers) in enumerate(parts):
        start, length = (numbers[0].data, known(1)) if entry == "index" else (0, x.lengths[axis])
        if entry == "range":
            start, changes, index = _spread(source, axis, length.high, *numbers)
            length = at_front(as_length(numbers[2], length.high))
            if changes is not None:
                conditions.append(along(changes, axis, len(parts)))
                if index is None:
                    length = source.lengths[axis]
                else:
                    picks[axis] = index
        starts.append(start)
        lengths_now.append(length)
    block = conform(source, lengths_now)
    if source.lengths:
        for axis, index in picks.items():
            block = take(block, index, axis)
    block = jnp.broadcast_to(block, [len(picks[at]) if at in picks else n.high for at, n in enumerate(lengths_now)])
    where = functools.reduce(jnp.logical_and, conditions) if conditions else None
    return Padded(with_block(x.data, block, starts, where), x.lengths)


@rule
def with_item(c: Context, x: Padded, value: Padded, *indices: Padded) -> Padded:
    return with_slice(c, x, value, *indices, axes=("index",) * len(indices))


@rule
def nonzero(c: Context, mask: Padded) -> list[Padded]:
    """The positions stay where they were found, so that indexing with them moves nothing."""
    ndim, shape = len(mask.lengths), mask.data.shape
    flat = jnp.ravel(filled(mask, range(ndim), False))
    length = Padded(jnp.sum(flat, dtype=np.int64), low=0, high=flat.size, mask=flat) if flat.size else known(0)
    grids = [jnp.broadcast_to(along(ranks(n), axis, ndim), shape) for axis, n in enumerate(mask.lengths)]
    results = [Padded(grid.ravel(), (length,)) for grid in grids]
    c.searched[c.op] = mask.lengths
    return results


def _searched_shape(c: Context, indices: Sequence[Value]) -> tuple[Padded, ...] | None:
    """The shape of the mask, if these indices are just what `nonzero` found in one."""
    op = indices[0].op
    return c.searched[op] if op and op.primitive is primitives.nonzero and op.results == list(indices) else None


def _flat_index(x: Padded, indices: Sequence[Padded]) -> tuple[Any, Any, tuple[Padded, ...]]:
    """The data with the indexed axes as one, the index into that, and the shape of the index."""
    data, lengths = aligned(indices)
    shape, index = x.data.shape, data[0]
    for size, more in zip(shape[1:], data[1:]):
        index = index * size + more
    rows = jnp.reshape(x.data, (math.prod(shape[: len(data)]), *shape[len(data) :]))
    return rows, jnp.broadcast_to(index, capacities(lengths)), lengths


@rule
def gather(c: Context, x: Padded, *indices: Padded) -> Padded:
    rest = x.lengths[len(indices) :]
    if searched := _searched_shape(c, c.op.operands[1:]):
        lengths = (*indices[0].lengths, *rest)
        return Padded(jnp.reshape(_beneath(x, searched), capacities(lengths)), lengths)
    rows, index, lengths = _flat_index(dense(x, range(len(indices))), indices)
    return Padded(take(rows, index, 0), (*lengths, *rest))


def _beneath(x: Padded, searched: Sequence[Padded]) -> Any:
    """The data under a mask, which may be smaller than the array."""
    return conform(x, (*searched, *x.lengths[len(searched) :]))


def _last_only(index: Any, size: int) -> Any:
    """XLA leaves open which of several writes to one place stays, so all but the last are dropped."""
    order = jnp.arange(index.size)
    if index.size <= _FEW_INDICES:
        is_overwritten = jnp.any((index[:, None] == index) & (order[:, None] < order), axis=1)
    else:
        is_overwritten = take(jnp.zeros(size, order.dtype).at[index].max(order, mode="drop"), index, 0) > order
    return jnp.where(is_overwritten, size, index)


@rule
def with_scattered(c: Context, x: Padded, values: Padded, *indices: Padded, function: str | None) -> Padded:
    x, count = dense(x), len(indices)
    rest, searched = x.lengths[count:], _searched_shape(c, c.op.operands[2:])
    rows, index, lengths = _flat_index(x, indices)
    if not rows.size or not index.size:
        return x
    is_wanted = filled(Padded(jnp.full(index.shape, True if c.when is None else c.when), lengths), range(index.ndim), 0)
    new = jnp.broadcast_to(conform(values, (*lengths, *rest)), index.shape + rows.shape[1:])
    new, index = new.reshape(index.size, *rows.shape[1:]), jnp.where(is_wanted, index, len(rows)).ravel()
    combine = (lambda old, new: new) if function is None else ufuncs.function_for(function, [rows.dtype] * 2)
    if combine is None:
        return NotImplemented  # type: ignore[no-any-return]
    if searched and all(map(lie_alike, searched, x.lengths)):
        rows = jnp.where(along(is_wanted, 0, rows.ndim), combine(rows, new), rows)
    elif function is None:
        rows = rows.at[_last_only(index, len(rows)) if values.lengths else index].set(new, mode="drop")
    elif function in _SCATTERS and rows.dtype.kind != "b":
        rows = getattr(rows.at[index], _SCATTERS[function])(opaque(new), mode="drop")
    else:

        def one_write(at: Any, rows: Any) -> Any:
            return rows.at[index[at]].set(combine(rows[index[at]], new[at]), mode="drop")

        rows = lax.fori_loop(0, index.size, one_write, rows)
    return Padded(rows.reshape(x.data.shape), x.lengths)
