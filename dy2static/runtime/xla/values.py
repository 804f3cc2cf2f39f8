"""What stands for a Program's values while JAX traces it. XLA needs fixed shapes, so run-time lengths are padded."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import jax.numpy as jnp
import numpy as np
from jax import lax

from dy2static.ir.types import Dim, DType, ListType, TensorType, Type, element_of

LOWEST, HIGHEST = -(2**63), 2**63 - 1
TINY = 64  # up to so many elements, starting a kernel costs more than running it, so ops take forms that XLA fuses
HANDLE: DType = np.dtype(np.int32)  # an object stays in Python, and XLA passes on its place in a table


@dataclass(frozen=True, eq=False)
class Padded:
    """A scalar or an array. `data` is NumPy's if it is known while tracing. The padding may hold anything.

    An int64 scalar lies between `low` and `high`. As one of an array's `lengths`, its `high` is the size of that axis
    of `data`, and it says where the elements are: at the front, from `start` on, or where `mask` is true. The last two
    let `x[k:]` and `x[mask]` move nothing. Along an axis that `is_uniform` all elements are equal, padding included.
    """

    data: Any
    lengths: tuple[Padded, ...] = ()
    low: int = LOWEST
    high: int = HIGHEST
    start: Padded | None = None
    mask: Any = None
    is_uniform: bool = False
    is_unset: bool = False

    @property
    def is_known(self) -> bool:
        return isinstance(self.data, (np.ndarray, np.generic))

    @property
    def has_known_shape(self) -> bool:
        return all(length.is_known for length in self.lengths)

    @property
    def is_spread(self) -> bool:
        return self.start is not None or self.mask is not None


@dataclass(frozen=True, eq=False)
class PaddedList:
    """A list, as the first `count` rows of `data`. `sizes` has each row's length along each axis where they differ."""

    count: Padded
    data: Any
    sizes: tuple[Any, ...]
    has_held_nothing: bool = False


Traced: TypeAlias = "Padded | PaddedList"


def known(number: int) -> Padded:
    return Padded(np.int64(number), low=number, high=number)


def between(data: Any, low: int, high: int) -> Padded:
    if low < LOWEST or high > HIGHEST:
        return Padded(data)  # it may have wrapped
    return known(low) if low >= high else Padded(data, low=low, high=high)


def as_length(count: Padded, limit: int) -> Padded:
    """An integer as the length of an axis, which in a run that has not failed is at most `limit`."""
    high = min(count.high, limit)
    if count.is_known or high <= 0:
        return known(max(high, 0))
    if high == count.high and count.low >= 0:
        return replace(count, is_uniform=False) if count.is_uniform else count
    return Padded(count.data, low=min(max(count.low, 0), high), high=high)


def whole(data: Any) -> Padded:
    """Data without padding."""
    return known(int(data)) if type(data) is np.int64 else Padded(data, tuple(map(known, data.shape)))


def dtype_of(stated: Type) -> DType:
    return element.dtype if isinstance(element := element_of(stated), TensorType) else HANDLE


def placeholder(stated: Type) -> Traced:
    """A value that nothing reads, or an empty list."""
    shape = [0 if isinstance(e, Dim) else e for e in getattr(element_of(stated), "shape", ())]
    if isinstance(stated, ListType):
        return PaddedList(
            known(0), jnp.zeros([0, *shape], dtype_of(stated)), (None,) * len(shape), has_held_nothing=True
        )
    return replace(whole(jnp.zeros(shape, dtype_of(stated))), is_unset=True)


def capacities(lengths: Iterable[Padded]) -> tuple[int, ...]:
    return tuple(length.high for length in lengths)


def resized(data: Any, shape: Sequence[int]) -> Any:
    """Cut or padded at the end of each axis."""
    if data.shape == tuple(shape):
        return data
    kept = lax.slice(data, [0] * data.ndim, list(map(min, data.shape, shape)))
    return lax.pad(kept, np.zeros((), data.dtype), [(0, wanted - has, 0) for has, wanted in zip(kept.shape, shape)])


def resized_along(data: Any, axis: int, size: int) -> Any:
    return resized(data, (*data.shape[:axis], size, *data.shape[axis + 1 :]))


def take(data: Any, places: Any, axis: int) -> Any:
    """Places outside the axis, which padding and failed runs hold, give anything."""
    return jnp.take(resized_along(data, axis, max(data.shape[axis], 1)), places, axis, mode="clip")


def along(vector: Any, axis: int, ndim: int) -> Any:
    return vector.reshape([vector.size if each == axis else 1 for each in range(ndim)])


def live(length: Padded) -> Any:
    """Which places along an axis hold elements."""
    if length.mask is not None:
        return length.mask
    return (ranks(length) >= 0) & (ranks(length) < length.data)


def ranks(length: Padded) -> Any:
    """The index of the element at each place along an axis."""
    if length.mask is not None:
        return jnp.cumsum(length.mask, dtype=np.int64) - 1
    return jnp.arange(length.high) - (length.start.data if length.start else 0)


def _places(length: Padded) -> Any:
    """The place of each element along an axis."""
    every = jnp.arange(length.high)
    if length.start:
        return every + length.start.data
    return jnp.zeros_like(every).at[jnp.where(length.mask, ranks(length), length.high)].set(every, mode="drop")


def place_of(length: Padded, index: Padded) -> Any:
    if length.mask is not None and length.high:
        reached = length.mask if index.high == 0 else ranks(length) >= index.data
        return jnp.min(jnp.where(reached, jnp.arange(length.high, dtype=np.int32), length.high - 1)).astype(np.int64)
    return index.data + length.start.data if length.start else index.data


def at_front(length: Padded) -> Padded:
    return replace(length, start=None, mask=None, is_uniform=False) if length.is_spread or length.is_uniform else length


def lie_alike(a: Padded, b: Padded) -> bool:
    return a.start is b.start and a.mask is b.mask and a.high == b.high


def conform(x: Padded, lengths: Sequence[Padded]) -> Any:
    """The array's data, laid out for lengths that are equal to its own. A scalar's data is as it is."""
    data = x.data
    for axis, (has, wanted) in enumerate(zip(x.lengths, lengths)):
        if lie_alike(has, wanted):
            continue
        if has.is_uniform:
            data = jnp.repeat(resized_along(data, axis, 1), wanted.high, axis)
            continue
        if has.is_spread:
            data = take(data, _places(has), axis)
        data = take(data, ranks(wanted), axis) if wanted.is_spread else resized_along(data, axis, wanted.high)
    return data


def dense(x: Padded, axes: Iterable[int] | None = None) -> Padded:
    """With the elements at the front of these axes, or of all."""
    chosen = range(len(x.lengths)) if axes is None else set(axes)
    lengths = tuple(at_front(length) if axis in chosen else length for axis, length in enumerate(x.lengths))
    return x if lengths == x.lengths else Padded(conform(x, lengths), lengths)


def common_length(lengths: Iterable[Padded]) -> Padded:
    """Of lengths that are equal, the one whose layout is cheapest to share."""
    return min(lengths, key=lambda length: (not length.is_known, length.is_uniform, not length.is_spread, length.high))


def aligned(operands: Sequence[Padded]) -> tuple[list[Any], tuple[Padded, ...]]:
    """The data of scalars and of arrays of one shape, in one layout, and that shape."""
    lengths = tuple(map(common_length, zip(*(x.lengths for x in operands if x.lengths))))
    return [conform(x, lengths) for x in operands], lengths


def filled(x: Padded, axes: Iterable[int], fill: Any) -> Any:
    """The data, with `fill` as the padding along these axes."""
    data = x.data
    for axis in axes:
        if not x.lengths[axis].is_known:
            data = jnp.where(along(live(x.lengths[axis]), axis, data.ndim), data, np.asarray(fill, data.dtype))
    return data
