"""Hands NumPy calls that have a Tensor among their arguments over to its class."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from dy2static.common.trees import leaves
from dy2static.ops.core.boxes import Box
from dy2static.staging.values.abstract_values import Compound
from dy2static.staging.values.lists import GrowingList


def box_class(value: Any) -> type[Box] | None:
    """The class of a box, or of the boxes in a list whose length depends on the data."""
    item = value.aval.item if isinstance(value, GrowingList) else None
    cls = item.layout.cls if isinstance(item, Compound) else type(value)
    return cls if issubclass(cls, Box) else None


def call(function: Any, implementation: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    cls = next(filter(None, map(box_class, leaves((args, kwargs)))), None)
    return cls._call(function, args, kwargs) if cls else implementation(*args, **kwargs)
