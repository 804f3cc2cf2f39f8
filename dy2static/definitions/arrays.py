"""Searching, sorting and rearranging."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dy2static.common.errors import Unsupported
from dy2static.definitions.registry import defines
from dy2static.ops.numpy.sets import precedes


@defines("numpy.array")
def narrowed(numbers: NDArray[Any], /, dtype: type[np.integer[Any]]) -> NDArray[Any]:
    """For a list of ints, which comes as a vector."""
    if numbers.dtype.kind != "i" or np.dtype(dtype).kind not in "iu":
        raise Unsupported
    if not ((numbers >= np.iinfo(dtype).min) & (numbers <= np.iinfo(dtype).max)).all():
        raise OverflowError("a number of the list is out of bounds for the dtype")
    return numbers.astype(dtype)


@defines("numpy.searchsorted")
def searchsorted(a: ArrayLike, v: ArrayLike, side: str = "left") -> NDArray[Any]:
    a, v = np.asarray(a), np.asarray(v)
    keys = v.reshape(-1)
    low, high = np.zeros(len(keys), np.int64), np.full(len(keys), len(a))
    while (low < high).any():
        middle = (low + high) // 2
        found = a[np.minimum(middle, len(a) - 1)]
        is_further = (precedes(found, keys) if side == "left" else ~precedes(keys, found)) & (low < high)
        low, high = np.where(is_further, middle + 1, low), np.where(is_further, high, middle)
    return low.reshape(v.shape)


@defines("numpy.lexsort")
def lexsort(keys: Sequence[NDArray[Any]]) -> NDArray[Any]:
    if np.ndim(keys[0]) != 1:
        raise Unsupported
    order = np.arange(len(keys[0]))
    for key in keys:
        order = order[np.argsort(np.asarray(key)[order], kind="stable")]
    return order


@defines("numpy.unique_counts")
def unique_counts(x: ArrayLike) -> tuple[NDArray[Any], NDArray[Any]]:
    return np.unique(x, return_counts=True, equal_nan=False)


@defines("numpy.delete")
def delete(arr: ArrayLike, obj: Any, axis: int | None = None) -> NDArray[Any]:
    arr, axis = (np.ravel(arr), 0) if axis is None else (arr, axis)
    stays = np.ones(np.shape(arr)[axis], bool)
    stays[list(obj) if isinstance(obj, tuple) else obj] = False
    return np.take(arr, np.flatnonzero(stays), axis)


@defines("numpy.repeat")
def repeat(a: ArrayLike, repeats: NDArray[Any] | int, axis: int | None = None) -> NDArray[Any]:
    a, axis = (np.ravel(a), 0) if axis is None else (a, axis)
    counts = np.broadcast_to(repeats, np.shape(a)[axis])
    if (counts < 0).any():
        raise ValueError("repeats may not contain negative values")
    ends = np.zeros(counts.sum() + 1, np.int64)  # how many elements' runs end just before each place
    np.add.at(ends, np.cumsum(counts), 1)
    return np.take(a, np.cumsum(ends[:-1]), axis)


@defines("numpy.resize", takes_complex=True)
def resize(a: ArrayLike, new_shape: int | tuple[int, ...]) -> NDArray[Any]:
    resized = np.zeros(new_shape, np.asarray(a).dtype)
    if np.size(a):
        resized[...] = np.ravel(a)[np.arange(resized.size).reshape(resized.shape) % np.size(a)]
    return resized
