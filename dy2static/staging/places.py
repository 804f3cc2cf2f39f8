"""Globals, closure cells and attributes of outside objects: read under a guard, written by replay."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import CellType, FunctionType
from typing import Any

from dy2static.ops import Symbol
from dy2static.ops.standins import Opaque
from dy2static.staging import prelude
from dy2static.staging.choices import readable
from dy2static.staging.exporting import call_at_run_time, publish
from dy2static.staging.session import current
from dy2static.staging.sources import MISSING, Source
from dy2static.staging.special_methods import is_users_class
from dy2static.transformers import UNBOUND


@dataclass(frozen=True)
class Place:
    """`name` within `holder`. `template` reads it, and `setter(holder, name, value)` writes it."""

    holder: Source
    name: str
    label: str
    template: str
    setter: Callable[[Any, str, Any], None]

    @property
    def key(self) -> tuple[int, str]:
        return (id(self.holder.value), self.name)

    @property
    def source(self) -> Source:
        return self.holder.then(self.label, self.template, self.name, MISSING)

    def load(self) -> Any:
        """Its value when the call began; `UNBOUND` if it had none."""
        value = current().load(self.source)
        return UNBOUND if value is MISSING else value

    def get(self) -> Any:
        overlay = current().ledger.overlay
        return overlay[self.key] if self.key in overlay else self.load()

    def store(self, value: Any) -> None:
        session = current()
        held = session.ledger.overlay.get(self.key, session.loaded_by_key.get(self.source.key))
        if held is value and isinstance(value, Symbol):  # `self.weights += step` has done its work in place
            return
        if twin := session.ledger.twins.get(id(self.holder.value)):
            twin.changed = True
        publish(value)
        holder = Opaque(session.object_input(self.holder), object)
        call_at_run_time(f"store {self.label}", self.setter, [holder, self.name, value], effects=True, retains=True)
        session.ledger.places[self.key] = self
        session.ledger.overlay[self.key] = value


def global_place(namespace: dict[str, Any], name: str, label: str) -> Place:
    return Place(Source.constant(namespace, "globals()"), name, label, "{}.get({}, {})", operator.setitem)


def class_place(cls: type, name: str) -> Place:
    return Place(Source.constant(cls, cls.__name__), name, f"{cls.__name__}.{name}", "{}.__dict__.get({}, {})", setattr)


def guard_absence(classes: Sequence[type], name: str, until: type | None) -> None:
    """The Program is right only while none of the classes before `until` gains this attribute."""
    for cls in filter(is_users_class, classes[: classes.index(until)] if until else classes):
        class_place(cls, name).load()


def field_place(owner: Source, name: str, *, is_slot: bool) -> Place:
    template = "optional({}, {}, {})" if is_slot else "{}.__dict__.get({}, {})"
    return Place(owner, name, f"{owner.label}.{name}", template, object.__setattr__)


def _cell_place(cell: CellType, name: str) -> Place:
    source = current().ledger.source_of(cell) or Source.constant(cell, name)
    return Place(source, "cell_contents", name, "optional({}, {}, {})", setattr)


class OutsideVariable:
    """The global, builtin or free variable that `lambda: name` reads."""

    def __init__(self, thunk: FunctionType) -> None:
        self._thunk = thunk
        self._is_global = bool(thunk.__code__.co_names)
        self._name = (thunk.__code__.co_names or thunk.__code__.co_freevars)[0]

    def _place(self) -> Place | None:
        """None for a cell of the staged code's own, or a name of the prelude's."""
        if self._is_global:
            namespace = self._thunk.__globals__
            return None if prelude.owns(namespace) else global_place(namespace, self._name, self._name)
        return _cell_place(self._cell, self._name) if current().ledger.is_outside(self._cell) else None

    @property
    def _cell(self) -> CellType:
        assert self._thunk.__closure__
        return self._thunk.__closure__[0]

    @property
    def value(self) -> Any:
        place = self._place()
        value = place.get() if place else self._thunk()
        return self._thunk() if value is UNBOUND else readable(value)  # a builtin, or Python's own NameError

    @value.setter
    def value(self, value: Any) -> None:
        if place := self._place():
            place.store(value)
        else:
            self._cell.cell_contents = value

    @value.deleter
    def value(self) -> None:
        current().refuse_finally(f"`del {self._name}` removes a name outside the function.", "assign None instead.")

    def assign(self, value: Any) -> Any:
        self.value = value
        return value
