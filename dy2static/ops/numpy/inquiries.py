"""Questions about a value's shape and dtype, which its type answers."""

from __future__ import annotations

from typing import Any

import numpy as np

from dy2static.ops.core.arrays import as_axes, as_operand
from dy2static.ops.core.emission import shape_of
from dy2static.ops.core.hosting import is_plain
from dy2static.ops.core.integers import product
from dy2static.ops.core.registry import implements
from dy2static.ops.core.standins import RunTimeList
from dy2static.ops.core.symbols import sample, tensor_of
from dy2static.ops.core.types import ArrayLike, Axes, Integer, Shape


@implements("shape")
def shape(a: ArrayLike) -> Shape:
    return shape_of(as_operand(a))


@implements("ndim")
def ndim(a: ArrayLike) -> int:
    return tensor_of(as_operand(a)).ndim


@implements("size")
def size(a: ArrayLike, axis: Axes = None) -> Integer:
    lengths = shape(a)
    return product(lengths[each] for each in as_axes(axis, len(lengths)))


@implements("isscalar")
def isscalar(element: Any) -> bool:
    return np.isscalar(sample(element))


@implements("iterable")
def iterable(y: ArrayLike) -> bool:
    return isinstance(y, RunTimeList) or np.iterable(sample(y))


def _from_samples(name: str) -> None:
    @implements(name)
    def ask(*args: Any, **kwargs: Any) -> Any:
        return getattr(np, name)(*(x if is_plain(x) else sample(as_operand(x)) for x in args), **kwargs)


for _name in ("can_cast", "common_type", "iscomplexobj", "isrealobj", "result_type", "finfo", "iinfo"):
    _from_samples(_name)
