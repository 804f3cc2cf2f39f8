"""Lowerings of list ops. A list is a buffer with a row for each item."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import jax.numpy as jnp

from dy2static.ir import primitives
from dy2static.ir.analysis.queries import operands_if
from dy2static.ir.types import INT64, DType, ListType
from dy2static.runtime.xla.context import Context, rule
from dy2static.runtime.xla.indexing import block_at, with_block
from dy2static.runtime.xla.layouts import Packing
from dy2static.runtime.xla.values import (
    Padded,
    PaddedList,
    Traced,
    along,
    as_length,
    at_front,
    between,
    capacities,
    dense,
    known,
    placeholder,
    resized,
)


@rule
def list_new(c: Context, *, item: Any) -> Traced:
    return placeholder(ListType(item))


@rule
def list_length(c: Context, items: PaddedList) -> Padded:
    return items.count


def _row(column: Any, index: Padded) -> Any:
    return block_at(column, [index.data] + [0] * (column.ndim - 1), (1, *column.shape[1:]))[0]


@rule
def list_get(c: Context, items: PaddedList, index: Padded) -> Padded:
    lengths = [
        known(size) if sizes is None else Padded(_row(sizes, index), low=0, high=size)
        for size, sizes in zip(items.data.shape[1:], items.sizes)
    ]
    return Padded(_row(items.data, index), tuple(lengths), is_unset=items.has_held_nothing)


def _with_room(items: PaddedList, value: Padded, rows: int) -> PaddedList:
    """The list in a buffer that can take `value` and has so many rows."""
    layout, item = Packing.of(items), Packing.of(value)
    layout = layout.join(Packing(item.dtype, (layout.axes[0], *item.axes), rows))
    roomy = layout.unpack(iter(layout.pack(items)))
    assert isinstance(roomy, PaddedList)
    return replace(roomy, count=items.count)


def _put(c: Context, items: PaddedList, value: Padded, index: Padded, *, needs_guard: bool) -> PaddedList:
    def put(column: Any, row: Any) -> Any:
        block, starts = resized(row, column.shape[1:])[None], [index.data] + [0] * (column.ndim - 1)
        return with_block(column, block, starts, c.when if needs_guard else None)

    sizes = tuple(None if each is None else put(each, n.data) for each, n in zip(items.sizes, value.lengths))
    return replace(items, data=put(items.data, dense(value).data), sizes=sizes)


def _shifted(c: Context, items: PaddedList, index: Padded, by: int) -> PaddedList:
    """The rows from `index` on take the contents of their neighbours."""

    def shift(column: Any) -> Any:
        moves = (jnp.arange(len(column)) >= index.data) & (True if c.when is None else c.when)
        return jnp.where(along(moves, 0, column.ndim), jnp.roll(column, by, 0), column)

    return replace(items, data=shift(items.data), sizes=tuple(None if s is None else shift(s) for s in items.sizes))


def _counted(c: Context, items: PaddedList, change: int) -> PaddedList:
    count, changes = items.count, (change,) if c.when is None else (change, 0)
    data = count.data + (change if c.when is None else change * c.when.astype(INT64))
    return replace(items, count=between(data, max(count.low + min(changes), 0), max(count.high + max(changes), 0)))


@rule
def list_with_set(c: Context, items: PaddedList, value: Padded, index: Padded) -> PaddedList:
    return _put(c, _with_room(items, value, 0), value, index, needs_guard=True)


@rule
def list_with_inserted(c: Context, items: PaddedList, value: Padded, index: Padded) -> PaddedList:
    appends = index.data is items.count.data or index.low >= items.count.high
    items = _with_room(items, value, items.count.high + 1)
    items = items if appends else _shifted(c, items, index, 1)
    return _counted(c, _put(c, items, value, items.count if appends else index, needs_guard=not appends), 1)


def _is_last(c: Context) -> bool:
    items, index = c.op.operands
    if index.op is not None and index.op.primitive is primitives.check_index:
        return bool(getattr(index.op.operands[0], "data", None) == -1)
    length, offset = operands_if(index, "add") or (index, index)
    return items in operands_if(length, "list_length") and bool(getattr(offset, "data", None) == -1)


@rule
def list_without(c: Context, items: PaddedList, index: Padded) -> PaddedList:
    return _counted(c, items if _is_last(c) else _shifted(c, items, index, -1), -1)


@rule
def list_stack(c: Context, items: PaddedList, *counts: Padded, dtype: DType) -> Padded:
    lengths = tuple(at_front(n if n.is_known else as_length(n, size)) for n, size in zip(counts, items.data.shape))
    return Padded(resized(items.data, capacities(lengths)), lengths)
