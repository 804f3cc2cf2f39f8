"""Finds the structure of a staged result, in terms that outlive the user's classes."""

from __future__ import annotations

import collections
import dataclasses
import types
from collections.abc import Iterator
from typing import Any

from dy2static.export.format.allowlist import known_base
from dy2static.export.format.literals import Unsavable, is_literal
from dy2static.export.format.structure import KIND_OF_CLASS, Fixed, Nest, OneOf, Rows, Slot, Structure
from dy2static.ir.types import Kind
from dy2static.ops.core.boxes import Box
from dy2static.staging.values import abstract_values
from dy2static.staging.values.dicts import AbstractTable
from dy2static.staging.values.lists import Growing
from dy2static.staging.values.materializing import Restorer
from dy2static.staging.values.pools import WithPools
from dy2static.staging.values.rows import AbstractRow

_TABLE_KINDS: dict[type, str] = {dict: "dict", set: "set", collections.Counter: "counter"}


def kind_of(cls: type) -> str | None:
    """The kind of `Nest` that stands for the instances of a class, if there is one."""
    if issubclass(cls, tuple) and hasattr(cls, "_fields"):
        return "named_tuple"
    if issubclass(cls, BaseException):
        return "exception" if issubclass(cls, Exception) and cls.__str__ is known_base(cls).__str__ else None
    is_record = dataclasses.is_dataclass(cls) or issubclass(cls, types.SimpleNamespace)
    return "record" if is_record else KIND_OF_CLASS.get(cls)


def structure_of(restorer: Restorer) -> Structure:
    return _Walk(iter(restorer.order)).aval(restorer.aval)


class _Walk:
    """Visits abstract values in the order in which they take their values."""

    def __init__(self, order: Iterator[int]) -> None:
        self._order = order
        self._identities: set[int | None] = set()

    def aval(self, aval: abstract_values.AbstractValue) -> Structure:
        if isinstance(aval, abstract_values.AbstractTensor) and aval.writeable is False and aval.type.is_array:
            return Slot(next(self._order), "read_only")
        if isinstance(aval, (abstract_values.AbstractTensor, abstract_values.AbstractObject)):
            return Slot(next(self._order))
        if isinstance(aval, abstract_values.Either):
            return OneOf(Slot(next(self._order)), [self.aval(option) for option in aval.options])
        if isinstance(aval, abstract_values.Compound):
            return self._compound(aval)
        if isinstance(aval, AbstractRow):
            return self._row(aval)
        if type(aval) is Growing and aval.limit is None:
            columns = [next(self._order) for _ in aval.types()]
            return Rows(KIND_OF_CLASS[aval.cls], Slot(columns[0]), _Walk(iter(columns)).aval(aval.item))
        if type(aval) is AbstractTable and aval.cls in _TABLE_KINDS:
            columns = [next(self._order) for _ in aval.types()]
            pair = _Walk(iter(columns)).aval(aval.item)
            item = pair.parts[0] if aval.cls is set and isinstance(pair, Nest) else pair
            return Rows(_TABLE_KINDS[aval.cls], Slot(columns[0]), item)
        if isinstance(aval, WithPools):
            raise Unsavable("containers or objects that change inside a list or dict that grows")
        if aval.types():
            raise Unsavable(f"a {getattr(aval, 'cls', object).__name__} whose size depends on the data")
        return self._constant(aval.restore(iter(()), {}))

    def _row(self, aval: AbstractRow) -> Structure:
        arrays = [(next(self._order), each.kind is Kind.PYTHON) for each in aval.carried]
        if len(arrays) == 1:
            return Slot(arrays[0][0], "list_of_numbers" if arrays[0][1] else "list_of_scalars")
        tags, *payloads = (Slot(index, "number" if is_python else "slot") for index, is_python in arrays)
        return Rows("list", tags, OneOf(tags, payloads))

    def _compound(self, aval: abstract_values.Compound) -> Structure:
        cls, kind = aval.layout.cls, kind_of(aval.layout.cls)
        if issubclass(cls, Box):  # a Tensor is saved as its array
            array = self.aval(aval.parts[0])
            for _ in aval.types()[len(aval.parts[0].types()) :]:
                next(self._order)
            return Slot(array.index, "tensor") if isinstance(array, Slot) else array
        if kind is None or (cls is collections.deque and aval.layout.setting is not None):
            raise Unsavable(f"an object of the class `{cls.__name__}`")
        if aval.identity is not None and aval.identity in self._identities:
            raise Unsavable(f"the same {cls.__name__} in two places")
        self._identities.add(aval.identity)
        parts = dict(zip(getattr(cls, "_fields", aval.layout.keys), map(self.aval, aval.parts)))
        if kind == "exception":
            arguments, base = parts.pop("args"), known_base(cls)
            if not isinstance(arguments, Nest):
                raise Unsavable(f"a `{cls.__name__}` whose arguments depend on the data")
            return Nest(kind, {**arguments.parts, **parts}, cls.__name__, "" if base is cls else base.__name__)
        return Nest(kind, parts, "" if cls in KIND_OF_CLASS else cls.__name__)

    def _constant(self, value: Any) -> Structure:
        if type(value) is tuple:
            return Nest("tuple", dict(enumerate(map(self._constant, value))))
        if isinstance(value, tuple) and kind_of(type(value)):
            fields = value._fields  # type: ignore[attr-defined]
            return Nest("named_tuple", dict(zip(fields, map(self._constant, value))), type(value).__name__)
        if not is_literal(value):
            raise Unsavable(f"an object of the class `{type(value).__name__}`")
        return Fixed(value)
