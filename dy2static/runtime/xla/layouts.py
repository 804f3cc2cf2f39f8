"""How a value crosses a branch, a loop or the border to Python: as a fixed list of arrays of fixed shapes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax.numpy as jnp
import numpy as np

from dy2static.ir.types import INT64, DType
from dy2static.runtime.xla.values import Padded, PaddedList, Traced, dense, known, live, resized


@dataclass(frozen=True)
class Axis:
    """A length that is `capacity` if it `is_exact`, and otherwise at most that. One that `is_free` fits any other.

    An axis that `keeps_mask` also carries where its elements are, so that a set which a loop thins out never moves.
    """

    capacity: int
    is_exact: bool
    is_free: bool = False
    keeps_mask: bool = False

    def join(self, other: Axis) -> Axis:
        if self.is_free or other.is_free or self == other:
            return other if self.is_free and not other.is_free else self
        return Axis(max(self.capacity, other.capacity), is_exact=False, keeps_mask=self.keeps_mask or other.keeps_mask)

    def length(self, leaves: Iterator[Any]) -> Padded:
        if self.is_exact:
            return known(self.capacity)
        return Padded(next(leaves), low=0, high=self.capacity, mask=next(leaves) if self.keeps_mask else None)


@dataclass(frozen=True)
class Packing:
    """The data, then the length along each axis that is not exact.

    For a list, the first axis counts its items, there are at least `rows` rows, and other lengths are given per row.
    """

    dtype: DType
    axes: tuple[Axis, ...]
    rows: int | None = None

    @staticmethod
    def of(value: Traced) -> Packing:
        if isinstance(value, Padded):
            return Packing(value.data.dtype, tuple(Axis(n.high, n.is_known, value.is_unset) for n in value.lengths))
        rows, *shape = value.data.shape
        inner = [Axis(size, sizes is None, value.has_held_nothing) for size, sizes in zip(shape, value.sizes)]
        return Packing(value.data.dtype, (Axis(value.count.high, value.count.is_known), *inner), rows)

    @property
    def shape(self) -> tuple[int, ...]:
        shape = tuple(axis.capacity for axis in self.axes)
        return shape if self.rows is None else (max(self.rows, shape[0]), *shape[1:])

    @property
    def leaf_types(self) -> list[tuple[tuple[int, ...], DType]]:
        per_row = () if self.rows is None else self.shape[:1]
        counts = [(per_row if at else (), INT64) for at, axis in enumerate(self.axes) if not axis.is_exact]
        return [(self.shape, self.dtype), *counts]

    def join(self, other: Packing) -> Packing:
        rows = None if self.rows is None or other.rows is None else max(self.rows, other.rows)
        return replace(self, axes=tuple(map(Axis.join, self.axes, other.axes)), rows=rows)

    def pack(self, value: Traced) -> list[Any]:
        if isinstance(value, Padded):
            value = dense(value, [at for at, axis in enumerate(self.axes) if not axis.keeps_mask])
            leaves = [resized(value.data, self.shape)]
            for axis, length in zip(self.axes, value.lengths):
                leaves += [] if axis.is_exact else [length.data]
                leaves += [resized(live(length), [axis.capacity])] if axis.keeps_mask else []
            return leaves
        counts, rows = [value.count.data], self.shape[0]
        for size, sizes in zip(value.data.shape[1:], value.sizes):
            counts.append(jnp.full(rows, size, INT64) if sizes is None else resized(sizes, [rows]))
        return [resized(value.data, self.shape), *(n for n, axis in zip(counts, self.axes) if not axis.is_exact)]

    def unpack(self, leaves: Iterator[Any]) -> Traced:
        data = next(leaves)
        if self.rows is None:
            lengths = tuple(axis.length(leaves) for axis in self.axes)
            return Padded(data, lengths, is_unset=any(axis.is_free for axis in self.axes))
        count, inner = self.axes[0].length(leaves), self.axes[1:]
        sizes = tuple(None if axis.is_exact else next(leaves) for axis in inner)
        return PaddedList(count, data, sizes, any(axis.is_free for axis in inner))

    def trimmed(self, leaves: Iterator[Any]) -> Any:
        """From leaves that have been computed: an array without its padding, or a list of such."""
        data = next(leaves)
        counts: list[Any] = [
            axis.capacity if axis.is_exact else np.asarray(next(leaves)).tolist() for axis in self.axes
        ]
        if self.rows is None:
            return data if data.shape == tuple(counts) else data[tuple(map(slice, counts))]
        if all(axis.is_exact for axis in self.axes[1:]):
            return list(data[: counts[0]])
        return [data[(row, *(slice(n if type(n) is int else n[row]) for n in counts[1:]))] for row in range(counts[0])]

    def padded(self, value: Any) -> list[Any]:
        """The leaves for a NumPy array or a list of them, which fits."""
        leaves = [np.zeros(*leaf_type) for leaf_type in self.leaf_types]
        data, remaining = leaves[0], iter(leaves[1:])
        counts = [np.zeros(data.shape[:1], INT64) if axis.is_exact else next(remaining) for axis in self.axes]
        if self.rows is not None:
            counts.pop(0)[...] = len(value)
        for row, array in [(..., value)] if self.rows is None else enumerate(value):
            data[(row, *map(slice, np.shape(array)))] = array
            for count, length in zip(counts, np.shape(array)):
                count[row] = length
        return leaves


def longest(value: Traced, axis: int) -> Any:
    """The run-time length along an axis of the value's layout."""
    if isinstance(value, Padded):
        return value.lengths[axis].data
    if axis == 0:
        return value.count.data
    sizes = value.sizes[axis - 1]
    return np.int64(value.data.shape[axis]) if sizes is None else jnp.max(sizes, initial=0)


def pack_all(layouts: Sequence[Packing], values: Iterable[Traced]) -> list[Any]:
    return [leaf for layout, value in zip(layouts, values) for leaf in layout.pack(value)]


def unpack_all(layouts: Sequence[Packing], leaves: Iterable[Any]) -> list[Traced]:
    remaining = iter(leaves)
    return [layout.unpack(remaining) for layout in layouts]


class Unsettled(Exception):
    """A block gave values that the layouts assumed for it cannot hold, so it is traced again."""
