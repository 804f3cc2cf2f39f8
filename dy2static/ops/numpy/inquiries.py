"""Questions about a value's shape, dtype and memory, which its type or a guard answers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from dy2static.ir.analysis.memory import base_of
from dy2static.ops.core.arrays import as_axes, as_operand, asarray
from dy2static.ops.core.emission import shape_of
from dy2static.ops.core.hosting import is_plain
from dy2static.ops.core.integers import product
from dy2static.ops.core.layout import may_overlap
from dy2static.ops.core.registry import implements
from dy2static.ops.core.standins import RunTimeList
from dy2static.ops.core.symbols import sample, tensor_of
from dy2static.ops.core.tracing import current, refuse
from dy2static.ops.core.types import Array, ArrayLike, Axes, Boolean, Integer, Shape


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


@implements("isfortran")
def isfortran(a: Array) -> bool:
    return bool(current().call(getattr)(a, "flags")["FNC"])


def _sharing(question: Callable[..., bool], a: ArrayLike, b: ArrayLike) -> Boolean:
    first, second = asarray(a), asarray(b)
    if first.value is second.value:
        return product(shape_of(first)) > 0
    if not may_overlap(first, second):
        return False
    bases = base_of(first.value), base_of(second.value)
    shares = current().ask_of_inputs(question, *bases)
    if shares is None or (shares and bases != (first.value, second.value)):
        reason = "Whether these arrays share memory is not known while compiling."
        refuse(reason, "ask it of the function's arguments themselves.", is_about_data=True)
    return shares


@implements("shares_memory")
def shares_memory(a: ArrayLike, b: ArrayLike, /) -> Boolean:
    return _sharing(np.shares_memory, a, b)


@implements("may_share_memory")
def may_share_memory(a: ArrayLike, b: ArrayLike, /) -> Boolean:
    return _sharing(np.may_share_memory, a, b)


def _from_samples(name: str) -> None:
    @implements(name)
    def ask(*args: Any, **kwargs: Any) -> Any:
        return getattr(np, name)(*(x if is_plain(x) else sample(as_operand(x)) for x in args), **kwargs)


for _name in ("can_cast", "common_type", "iscomplexobj", "isrealobj", "result_type", "finfo", "iinfo"):
    _from_samples(_name)
