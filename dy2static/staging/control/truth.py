"""Truth, length and identity of anything that staged code can hold."""

from __future__ import annotations

import operator
from typing import Any

from dy2static import ops
from dy2static.ir.program import Role
from dy2static.ir.types import PYTHON_BOOL, Kind
from dy2static.ops.core.boxes import Box
from dy2static.ops.core.standins import HostObject, Opaque, StandIn
from dy2static.staging.attempt import objects
from dy2static.staging.attempt.session import current, latest
from dy2static.staging.control.iterators import SymbolicRange
from dy2static.staging.opaque import stand_ins
from dy2static.staging.opaque.stand_ins import OpaqueObject
from dy2static.staging.state.snapshots import keep_identity
from dy2static.staging.values.array_likes import Indexable
from dy2static.staging.values.choices import Choice, Forwarding, Unusable, resolve
from dy2static.staging.values.dicts import TableView
from dy2static.staging.values.lists import GrowingList
from dy2static.staging.values.records import POOLED
from dy2static.staging.values.special_methods import as_index, checked, defines, is_custom, is_staged, special_method
from dy2static.staging.values.text import Text

_SIZED = (GrowingList, TableView, Text, SymbolicRange)


def truth(value: Any) -> Any:
    """`bool(value)`, as a bool or a symbolic one."""
    if type(value := latest(value)) is bool:
        return value
    if isinstance(value, ops.Symbol):
        return ops.truth(value)
    if stand_ins.is_opaque(value):
        return stand_ins.of(value).ask(PYTHON_BOOL, bool) if _computes_truth(value) else True
    if isinstance(value, Forwarding):
        return value.test(truth, _computes_truth) if isinstance(value, Choice) else value.apply(truth)
    if method := special_method(value, "__bool__"):
        return truth(checked(method(), bool, "__bool__ should return bool, returned {}"))
    if isinstance(value, Box):
        return truth(value.__bool__())  # type: ignore[attr-defined]
    if isinstance(value, _SIZED) or (is_staged(value, "__len__") and not hasattr(type(value), "__bool__")):
        return length(value) > 0
    return bool(value)


def _computes_truth(value: Any) -> bool:
    if stand_ins.is_opaque(value):
        return value.stated_type is object or _has_truth(value.python_type)
    return isinstance(value, (ops.Symbol, StandIn, Box)) or (is_custom(value) and _has_truth(type(value)))


def _has_truth(cls: type) -> bool:
    return defines(cls, "__bool__") or defines(cls, "__len__")


def length(value: Any) -> Any:
    if isinstance(value, ops.Symbol):
        return ops.length(value)
    if isinstance(value, Forwarding):
        return value.apply(length)
    if isinstance(value, (*_SIZED, Indexable)):
        return value.length()
    if isinstance(value, HostObject) and hasattr(type(value), "length"):
        return value.length()  # type: ignore[attr-defined]
    if isinstance(value, StandIn):
        value.refuse_use("taking its length")
    if not (method := special_method(value, "__len__")):
        return value.__len__() if isinstance(value, Box) else len(value)  # type: ignore[attr-defined]
    count = resolve(method(), as_index)
    ops.require(count >= 0, ValueError, "__len__() should return >= 0")
    return count


def identical(left: Any, right: Any) -> Any:
    """`left is right`."""
    if left is right:
        return True
    for one, other in ((left, right), (right, left)):
        if isinstance(one, Choice):
            return one.test(lambda option: identical(option, other), _may_be_anything)  # noqa: B023
        if type(one) is OpaqueObject and other is None and not one.may_be_none:
            return False
        if type(one) is OpaqueObject and one.stated_type is object and not isinstance(other, Choice):
            is_real = isinstance(other, Opaque) or objects.is_value(other) or objects.is_definition(other)
            return one.ask(PYTHON_BOOL, operator.is_, other) if is_real else one.refuse_use("comparing it")
        if isinstance(one, Unusable) and (other is not None or one.may_be_none):
            one.refuse_use("comparing it")
        if isinstance(one, ops.Symbol) and one.value.type == PYTHON_BOOL and _class_of(other) is bool:
            return one == other
    if left is None or right is None or _class_of(left) is not _class_of(right):
        return False
    session = current()
    sources = [_source_of(side) for side in (left, right)]
    if sources[0] and sources[1] and not any(map(_is_number, (left, right))):
        same = sources[0].value is sources[1].value
        session.guards.require("{} is {}" if same else "{} is not {}", sources[0], sources[1])
        return same
    a, b = (session.objects.pooled.get(id(side), side) for side in (left, right))
    if isinstance(a, POOLED) and isinstance(b, POOLED) and a.reference.cls is not tuple:
        return a.reference.signature(id) == b.reference.signature(id) and a.number == b.number
    if _may_be_another(left) or _may_be_another(right):
        keep_identity(left)
        keep_identity(right)
        session.refuse("Whether these are the same object depends on the data.", "keep a flag or an index that tells.")
    return False


def _may_be_anything(value: Any) -> bool:
    return type(value) is OpaqueObject and value.may_be_none


def _class_of(value: Any) -> type:
    return type(value) if isinstance(value, Unusable) or not isinstance(value, StandIn) else value.python_type


def _source_of(value: Any) -> Any:
    session = current()
    if isinstance(value, ops.Symbol):
        return session.inputs.sources.get(value.value)
    return session.objects.source_of(value) or session.objects.tuple_sources.get(id(value), (None, None))[1]


def _is_number(value: Any) -> bool:
    return isinstance(value, ops.Symbol) and value.value.tensor.kind is not Kind.ARRAY


def _may_be_another(value: Any) -> bool:
    """Whether the real value could be an object that staged code also knows under another stand-in."""
    if isinstance(value, (ops.Symbol, GrowingList)):
        carrier = value.value if isinstance(value, ops.Symbol) else value.values[0]
        if carrier.op is None:
            return _is_number(value) or carrier not in current().inputs.sources
        is_passed_on = carrier.op.primitive.name == "list_get" or carrier.op.attrs.get("contiguous")
        return bool(_is_number(value) or carrier.op.primitive.role is Role.CONTROL or is_passed_on)
    if isinstance(value, tuple) and not _source_of(value):  # a join builds it anew
        return objects.holds_stand_in(value)
    if isinstance(value, (Opaque, SymbolicRange, TableView, Indexable)):
        return True
    return id(value) in current().objects.frozen and objects.parts(value) is not None
