"""Structured arrays from outside. Each field that is used is an input of its own, and a view of the array."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from dy2static import ops
from dy2static.ops.core.symbols import is_array
from dy2static.staging.attempt.guards import Source
from dy2static.staging.attempt.session import current
from dy2static.staging.values.array_likes import Indexable
from dy2static.staging.values.text import Text

_ONE_BYTE = bytes(1)


def is_structured(value: Any) -> bool:
    return type(value) in (np.ndarray, np.recarray) and bool(value.dtype.names) and value.ndim > 0


def _outline(array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    return np.ndarray(array.shape, bool, _ONE_BYTE, 0, (0,) * array.ndim)


def _field(array: np.ndarray[Any, Any], name: str) -> Any:
    return np.asarray(array)[name]


def loaded(source: Source) -> Structured:
    session, cls = current(), type(source.value)
    session.guards.require_type(source)
    session.guards.require("{}.dtype == {}", source, source.value.dtype)
    session.guards.require("{}.dtype.type is {}", source, source.value.dtype.type)

    def field(name: str) -> Any:
        return session.load(source.through(f"{source.label}[{name!r}]", _field, name))

    return Structured(cls, source.value.dtype, session.load(source.through(source.label, _outline)), field)


class Structured(Indexable):
    """The part `keys` of an array, or one record of it. `outline` has its shape, and `field` gives the whole's."""

    __slots__ = ("_class", "_dtype", "_field", "_keys", "_outline")

    def __init__(
        self, cls: type, dtype: np.dtype[Any], outline: Any, field: Callable[[str], Any], keys: tuple[Any, ...] = ()
    ) -> None:
        self._class, self._dtype, self._outline, self._field, self._keys = cls, dtype, outline, field, keys

    @property
    def python_type(self) -> type:
        return self._class if is_array(self._outline) else self._dtype.type

    def describe(self) -> str:
        return "a structured array" if is_array(self._outline) else "a record of a structured array"

    def way_round(self) -> str:
        return "work on its fields one by one."

    def length(self) -> Any:
        return ops.length(self._outline) if is_array(self._outline) else len(self._names)

    @property
    def _names(self) -> tuple[str, ...]:
        return self._dtype.names or ()

    def attribute(self, name: str) -> Any:
        if name == "dtype":
            return self._dtype
        if name in ("shape", "ndim", "size"):
            return ops.get_attribute(self._outline, name)
        return self[name] if self.is_field_attribute(name) else super().attribute(name)

    def is_field_attribute(self, name: str) -> bool:
        cls = self.python_type
        return cls in (np.recarray, np.record) and name in self._names and not hasattr(cls, name)

    def set_attribute(self, name: str, value: Any) -> None:
        if not self.is_field_attribute(name):
            self.refuse_use(f"assigning its attribute `{name}`")
        self[name] = value

    def _name(self, key: Any) -> str | None:
        key = key.known() if isinstance(key, Text) else key
        if type(key) is int and not is_array(self._outline):
            key = (
                self._names[key] if -len(self._names) <= key < len(self._names) else np.zeros((), self._dtype)[()][key]
            )
        if isinstance(key, str) and key not in (self._dtype.fields or ()):
            np.zeros(1, self._dtype)[slice(None) if is_array(self._outline) else 0][key]  # raises NumPy's error
        return key if isinstance(key, str) else None

    def _narrowed(self, name: str, keys: tuple[Any, ...]) -> Any:
        if self._class is np.recarray and self._dtype[name].base.names:
            self.refuse_use("reading a field that has fields")
        found = self._field(name)
        for key in keys:
            found = current().call(operator.getitem)(found, key)
        return found

    def __getitem__(self, key: Any) -> Any:
        if (name := self._name(key)) is not None:
            return self._narrowed(name, self._keys)
        parts = key if type(key) is tuple else (key,)
        is_by_names = isinstance(key, list) and any(isinstance(each, str) for each in key)
        if not is_array(self._outline) or is_by_names or any(each is ... for each in parts):
            self.refuse_use("this subscript")
        outline = current().call(operator.getitem)(self._outline, key)
        if all(_keeps_a_view(each) for each in parts):
            return Structured(self._class, self._dtype, outline, self._field, (*self._keys, key))
        if any(self._dtype[each].base.kind not in "biufcmM" for each in self._names):
            self.refuse_use("copying records with such fields")
        copies = {each: self._narrowed(each, (*self._keys, key)) for each in self._names}
        if not is_array(outline):  # an index that is an array with no axes
            self.refuse_use("this subscript")
        return Structured(self._class, self._dtype, outline, copies.__getitem__)

    def __setitem__(self, key: Any, value: Any) -> None:
        if (name := self._name(key)) is None:
            self.refuse_use("assigning whole records")
        *first, last = self._keys or (...,)
        current().call(operator.setitem)(self._narrowed(name, tuple(first)), last, value)

    def __iter__(self) -> Iterator[Any]:
        count = current().count_to_iterate(self.length())
        return (self[place] for place in range(count))


def _keeps_a_view(part: Any) -> bool:
    if isinstance(part, ops.Symbol):
        return not is_array(part) and part.value.dtype.kind in "iu"
    return part is None or (isinstance(part, (slice, int, np.integer)) and type(part) is not bool)
