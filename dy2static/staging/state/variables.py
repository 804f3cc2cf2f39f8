"""Globals, closure cells and attributes of outside objects: read under a guard, written by replay."""

from __future__ import annotations

import importlib.util
import operator
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from types import CellType, FunctionType
from typing import Any, cast

from dy2static.ir.library import STORE
from dy2static.ops import Symbol
from dy2static.ops.core.standins import Opaque
from dy2static.staging import prelude
from dy2static.staging.attempt import objects
from dy2static.staging.attempt.guards import ENTRY, FIELD, MISSING, SLOT, Source
from dy2static.staging.attempt.session import current
from dy2static.staging.values.choices import Choice, readable
from dy2static.staging.values.materializing import call_at_run_time, publish
from dy2static.transformers import UNBOUND
from dy2static.transformers.operators import Variable

# What writes a name, and what deletes it.
Writers = tuple[Callable[[Any, str, Any], None], Callable[[Any, str], None]]
_ITEMS: Writers = (operator.setitem, operator.delitem)
_ATTRIBUTES: Writers = (object.__setattr__, object.__delattr__)
_CLASS_ATTRIBUTES: Any = (type.__setattr__, type.__delattr__)


@dataclass(frozen=True)
class Place:
    """`name` within `holder`, which `template` reads. The holder is `owner` itself, or its `__dict__`."""

    owner: Any
    holder: Source
    name: str
    label: str
    template: str
    writers: Writers

    @property
    def key(self) -> tuple[int, str]:
        return (id(self.owner), self.name)

    @property
    def source(self) -> Source:
        return self.holder.then(self.label, self.template, self.name, MISSING)

    @property
    def namespace(self) -> Source | None:
        """The dict that holds it, if a program can get at that."""
        if self.template == FIELD and self.writers is _ATTRIBUTES:
            return self.holder.then(f"vars({self.holder.label})", "{}.__dict__")
        return self.holder if self.template == ENTRY else None

    def mirror(self) -> Any:
        """The copy of its namespace, if the function also uses that as a dict. All then goes through the copy."""
        session, namespace = current(), self.namespace
        if namespace and (
            id(namespace.value) in session.objects.loaded or id(namespace.value) in session.plan.mirrored
        ):
            return readable(session.load(namespace))
        return None

    def load(self) -> Any:
        """Its value when the call began; `UNBOUND` if it had none."""
        current().objects.read_places[self.key] = self
        value = current().load(self.source)
        return UNBOUND if value is MISSING else value

    def get(self) -> Any:
        if isinstance(mirror := self.mirror(), dict):  # a large one is not copied, and so cannot have changed
            return dict.get(mirror, self.name, UNBOUND)
        object_table = current().objects
        if self.key not in object_table.overlay:
            return self.load()
        object_table.data_loads += 1
        current().guards.rely_on(self.source)
        return object_table.overlay[self.key]

    def store(self, value: Any) -> None:
        """Storing `UNBOUND` deletes it."""
        session = current()
        is_deletion = value is UNBOUND
        given = [self.name] if is_deletion else [self.name, value]
        if (mirror := self.mirror()) is not None:
            session.call(dict.pop if is_deletion else dict.__setitem__)(mirror, *given)
            return
        held = session.objects.overlay.get(self.key, session.inputs.loaded_by_key.get(self.source.key))
        if held is value and isinstance(value, Symbol):  # `self.weights += step` has done its work in place
            return
        if loaded := session.objects.loaded.get(id(self.owner)):
            session.objects.twins[id(loaded[1])].changed = True
        publish(value)
        holder = Opaque(session.inputs.of_object(self.holder), object)
        name, writer = f"{STORE} {self.label}", self.writers[is_deletion]
        call_at_run_time(name, writer, [holder, *given], effects=True, retains=True, stores=self.label)
        session.objects.places[self.key] = self
        session.objects.overlay[self.key] = value


def global_place(namespace: dict[str, Any], name: str, label: str) -> Place:
    return Place(namespace, Source.constant(namespace, "globals()"), name, label, ENTRY, _ITEMS)


def class_place(cls: type, name: str) -> Place:
    return Place(cls, Source.constant(cls, cls.__name__), name, f"{cls.__name__}.{name}", FIELD, _CLASS_ATTRIBUTES)


def field_place(owner: Source, name: str, *, is_slot: bool) -> Place:
    real, label = owner.value, f"{owner.label}.{name}"
    lookup = type(real).__getattribute__
    if is_slot or not (isinstance(lookup, FunctionType) or isinstance(real, threading.local)):
        return Place(real, owner, name, label, SLOT if is_slot else FIELD, _ATTRIBUTES)
    # The guards must run no code of the user's, and a store must reach the calling thread's own attributes.
    return Place(real, owner.through(f"vars({owner.label})", objects.namespace), name, label, ENTRY, _ITEMS)


def _cell_place(cell: CellType, name: str) -> Place:
    source = current().objects.source_of(cell) or Source.constant(cell, name)
    return Place(cell, source, "cell_contents", name, SLOT, _ATTRIBUTES)


def imported(module: str, package: str | None = None) -> Any:
    """The module that an `import` gives, for as long as `sys.modules` has that one."""
    name = importlib.util.resolve_name(module, package)
    importlib.import_module(name)
    return current().load(Source.constant(sys.modules, "sys.modules").then(name, ENTRY, name, MISSING))


class OutsideVariable(Variable):
    """The global, builtin or free variable that `lambda: name` reads."""

    def __init__(self, thunk: Callable[[], Any]) -> None:
        super().__init__(thunk)
        self._is_global = bool(thunk.__code__.co_names)
        self._name = (thunk.__code__.co_names or thunk.__code__.co_freevars)[0]

    def _place(self) -> Place | None:
        """None for a cell of the staged code's own, or a name of the prelude's."""
        if self._is_global:
            namespace = self.thunk.__globals__
            return None if prelude.owns(namespace) else global_place(namespace, self._name, self._name)
        return _cell_place(self._cell, self._name) if current().objects.is_outside(self._cell) else None

    def _raise_unbound(self) -> None:
        """Raise Python's own NameError, though the real name is bound until the Program runs."""
        cells = None if self._is_global else (CellType(),)
        FunctionType(self.thunk.__code__, {"__builtins__": {}}, closure=cells)()

    @property
    def value(self) -> Any:
        place = self._place()
        value = place.get() if place else self.thunk()
        if value is UNBOUND and place and self._is_global:
            value = global_place(cast(Any, self.thunk).__builtins__, self._name, self._name).get()
        if value is UNBOUND and place and place.key in current().objects.overlay:
            self._raise_unbound()
        return self.thunk() if value is UNBOUND else readable(value)  # Python's own NameError

    @value.setter
    def value(self, value: Any) -> None:
        if place := self._place():
            place.store(value)
        else:
            self._cell.cell_contents = value

    @value.deleter
    def value(self) -> None:
        place = self._place()
        if place is None or isinstance(value := place.get(), Choice):
            reason = f"`del {self._name}` removes a name of another function's, or one that the data has changed."
            current().refuse_finally(reason, "assign None instead, and test for None where it is read.")
        return self._raise_unbound() if value is UNBOUND else place.store(UNBOUND)
