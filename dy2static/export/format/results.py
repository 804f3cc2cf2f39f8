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
from dy2static.staging.values.dicts import TableForm
from dy2static.staging.values.lists import Growing
from dy2static.staging.values.materializing import Restorer
from dy2static.staging.values.pools import WithPools
from dy2static.staging.values.rows import RowForm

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
    return _Walk(iter(restorer.order)).form(restorer.form)


class _Walk:
    """Visits forms in the order in which they take their values."""

    def __init__(self, order: Iterator[int]) -> None:
        self._order = order
        self._identities: set[int | None] = set()

    def form(self, form: abstract_values.Form) -> Structure:
        if isinstance(form, abstract_values.Tensor) and form.writeable is False and form.type.is_array:
            return Slot(next(self._order), "read_only")
        if isinstance(form, (abstract_values.Tensor, abstract_values.Handle)):
            return Slot(next(self._order))
        if isinstance(form, abstract_values.Either):
            return OneOf(Slot(next(self._order)), [self.form(option) for option in form.options])
        if isinstance(form, abstract_values.Compound):
            return self._compound(form)
        if isinstance(form, RowForm):
            return self._row(form)
        if type(form) is Growing and form.limit is None:
            columns = [next(self._order) for _ in form.types()]
            return Rows(KIND_OF_CLASS[form.cls], Slot(columns[0]), _Walk(iter(columns)).form(form.item))
        if type(form) is TableForm and form.cls in _TABLE_KINDS:
            columns = [next(self._order) for _ in form.types()]
            pair = _Walk(iter(columns)).form(form.item)
            item = pair.parts[0] if form.cls is set and isinstance(pair, Nest) else pair
            return Rows(_TABLE_KINDS[form.cls], Slot(columns[0]), item)
        if isinstance(form, WithPools):
            raise Unsavable("containers or objects that change inside a list or dict that grows")
        if form.types():
            raise Unsavable(f"a {getattr(form, 'cls', object).__name__} whose size depends on the data")
        return self._constant(form.restore(iter(()), {}))

    def _row(self, form: RowForm) -> Structure:
        arrays = [(next(self._order), each.kind is Kind.PYTHON) for each in form.carried]
        if len(arrays) == 1:
            return Slot(arrays[0][0], "list_of_numbers" if arrays[0][1] else "list_of_scalars")
        tags, *payloads = (Slot(index, "number" if is_python else "slot") for index, is_python in arrays)
        return Rows("list", tags, OneOf(tags, payloads))

    def _compound(self, form: abstract_values.Compound) -> Structure:
        cls, kind = form.layout.cls, kind_of(form.layout.cls)
        if issubclass(cls, Box):  # a Tensor is saved as its array
            array = self.form(form.parts[0])
            for _ in form.types()[len(form.parts[0].types()) :]:
                next(self._order)
            return Slot(array.index, "tensor") if isinstance(array, Slot) else array
        if kind is None or (cls is collections.deque and form.layout.setting is not None):
            raise Unsavable(f"an object of the class `{cls.__name__}`")
        if form.identity is not None and form.identity in self._identities:
            raise Unsavable(f"the same {cls.__name__} in two places")
        self._identities.add(form.identity)
        parts = dict(zip(getattr(cls, "_fields", form.layout.keys), map(self.form, form.parts)))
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
