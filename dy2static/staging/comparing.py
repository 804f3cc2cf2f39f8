"""Comparisons of tuples and lists that hold staged values, such as `a.shape == b.shape`."""

from __future__ import annotations

import dataclasses
import operator
import types
from collections.abc import Callable
from typing import Any

from dy2static import ops
from dy2static.staging import containers
from dy2static.staging.attributes import detached, get_attribute
from dy2static.staging.branches import branch
from dy2static.staging.choices import COMPARISONS, resolve
from dy2static.staging.session import current
from dy2static.staging.text import is_known
from dy2static.staging.truth import identical, truth


def compare(name: str, left: Any, right: Any) -> Any:
    """`left < right` for the name "lt", and so on."""
    return resolve(left, lambda a: resolve(right, lambda b: _compare(name, a, b)))


def compare_records(name: str, left: Any, right: Any) -> Any:
    """The comparison that `dataclass` writes."""
    if type(left) is not type(right):
        return NotImplemented
    names = [field.name for field in dataclasses.fields(left) if field.compare]
    return compare(name, *(tuple([get_attribute(side, each) for each in names]) for side in (left, right)))


def _compare(name: str, left: Any, right: Any) -> Any:
    current().ledger.note_compared(left, right)
    if isinstance(left, types.SimpleNamespace) and isinstance(right, types.SimpleNamespace):
        left, right = detached(left), detached(right)
    owners = [cls for side in (left, right) for cls in type(side).__mro__[:-1] if "__ne__" in vars(cls)]
    if name == "ne" and containers.is_record(left) and not owners:  # `object` would take the truth of `==` itself
        return ops.logical_not(truth(_compare("eq", left, right)))
    if name == "eq" and all(containers.inherits_from_object(side, "__eq__") for side in (left, right)):
        return identical(left, right)
    method = getattr(type(left), f"__{name}__")
    base = next(
        (cls for cls in (tuple, list) if isinstance(right, cls) and method is getattr(cls, f"__{name}__")), None
    )
    if base is None or is_known((left, right)):
        return getattr(operator, name)(left, right)
    if name == "ne":
        return ops.logical_not(_compare("eq", left, right))
    return False if name == "eq" and len(left) != len(right) else _from(0, name, left, right)


def _from(place: int, name: str, left: Any, right: Any) -> Any:
    """The first items that differ decide, and failing that the lengths."""
    if place == min(len(left), len(right)):
        return getattr(operator, name)(len(left), len(right))
    a, b = left[place], right[place]
    return branch(
        a is b or truth(compare("eq", a, b)),
        lambda: _from(place + 1, name, left, right),
        lambda: False if name == "eq" else compare(name, a, b),
    )


class Compared:
    """The left operand of a comparison, when Python's own would miss a guard or need a symbolic truth."""

    def __init__(self, operand: Any) -> None:
        self.operand = operand


def _method(name: str) -> Callable[[Compared, Any], Any]:
    return lambda self, other: compare(name, self.operand, other)


for _name in COMPARISONS:
    setattr(Compared, f"__{_name}__", _method(_name))
