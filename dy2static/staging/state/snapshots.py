"""Snapshots of everything that a staged block could change, so that its paths can be rolled back and joined.

A block's functions reach all that they can change through their closures. Copying that, one level deep for each
object, also catches what helpers and C functions such as `list.sort` change.

    if x > 0:               Before the branch:   {box: {"n": 1}, variables: {y: 0}}
        box.n, y = 2, x     Changes on the path: {box: {"n": 2}, variables: {y: x}}, which are then undone
"""

from __future__ import annotations

import abc
import contextlib
import functools
import gc
import operator
import types
from collections import deque
from collections.abc import Hashable, Iterable, Iterator
from typing import Any, NamedTuple, NoReturn

from dy2static.ir.program import Constant
from dy2static.ops import Symbol
from dy2static.ops.core.standins import StandIn
from dy2static.staging.attempt import objects
from dy2static.staging.attempt.plan import SHORT_LOOP
from dy2static.staging.attempt.remedies import refuse_data
from dy2static.staging.attempt.session import current
from dy2static.staging.values import numbers
from dy2static.staging.values.choices import Choice, is_number
from dy2static.staging.values.dicts import entries_of
from dy2static.staging.values.joins import grow, grow_to_hold, outgrow
from dy2static.staging.values.pooling import share_pool
from dy2static.transformers import NO_VALUE, UNBOUND, PythonOperators, State

Contents = dict[Any, Any]
_VIEWS = (*objects.DICT_VIEWS, types.MappingProxyType, super)


class Holder(abc.ABC):
    """Something with slots whose values can be replaced. `subject` is the same object in every snapshot."""

    subject: Any = None

    @abc.abstractmethod
    def read(self) -> Contents: ...

    @abc.abstractmethod
    def write(self, contents: Contents) -> None: ...

    @abc.abstractmethod
    def label(self, key: Any) -> str: ...

    def default(self, key: Any) -> Any:
        """The value of a slot that is not there."""
        return UNBOUND

    def check_joinable(self, before: Contents, after: Contents) -> None:  # noqa: B027
        """Refuse, or stage again, if the change is more than new values in slots."""


class Slot(NamedTuple):
    holder: Holder
    key: Hashable

    @property
    def label(self) -> str:
        return self.holder.label(self.key)

    @property
    def is_variable(self) -> bool:
        return isinstance(self.holder, _Variables)


class _Variables(Holder):
    def __init__(self, state: State) -> None:
        self.subject, self.state = State, state

    def read(self) -> Contents:
        return dict(enumerate(self.state.getter()))

    def write(self, contents: Contents) -> None:
        self.state.setter(tuple(contents.values()))

    def label(self, key: Any) -> str:
        name = self.state.names[key]
        return f"`{name}`" if name.isidentifier() else name


class _Cell(Holder):
    def __init__(self, cell: types.CellType, name: str) -> None:
        self.subject, self._name = cell, name

    def read(self) -> Contents:
        try:
            return {0: self.subject.cell_contents}
        except ValueError:
            return {}

    def write(self, contents: Contents) -> None:
        self.subject.cell_contents = contents.get(0, UNBOUND)

    def label(self, key: Any) -> str:
        return f"`{self._name}`"


class _Container(Holder):
    def __init__(self, obj: Any) -> None:
        self.subject = obj

    def read(self) -> Contents:
        return objects.parts(self.subject) or {}

    def write(self, contents: Contents) -> None:
        objects.refill(self.subject, contents)
        current().objects.accept(self.subject)

    def label(self, key: Any) -> str:
        is_attribute = objects.is_record(self.subject)
        return f"the attribute `{key}`" if is_attribute else f"the item {objects.key_text(key)}"

    def check_joinable(self, before: Contents, after: Contents) -> None:
        if objects.is_record(self.subject) or list(before) == list(after):
            return
        is_list = isinstance(self.subject, (list, deque))
        values = [*before.values(), *after.values()]
        if (is_list or _suits_a_table(values)) and outgrow(
            self.subject, values if is_list else [*before.items(), *after.items()]
        ):
            return
        what = "length" if is_list else "keys"
        refuse_data(
            f"The {what} of this {type(self.subject).__name__} would depend on the data.",
            "give it all of its entries beforehand, or collect them in a plain list.",
        )


def _suits_a_table(values: list[Any]) -> bool:
    """Whether the values are all numbers or of one type, and no unrolling would make the keys known."""
    classes = {v.python_type if isinstance(v, Symbol) else type(v) for v in values if not is_number(v)}
    classes |= {float for v in values if is_number(v)}
    return len(classes) <= 1 and not any(loop.is_within(SHORT_LOOP) for loop in current().loops.open[-1:])


class _Overlay(Holder):
    """The stores made so far to globals and to the attributes of outside objects."""

    def read(self) -> Contents:
        return dict(current().objects.overlay)

    def write(self, contents: Contents) -> None:
        current().objects.overlay = dict(contents)

    def label(self, key: Any) -> str:
        return f"`{current().objects.places[key].label}`"

    def default(self, key: Any) -> Any:
        return current().objects.places[key].load()


class _Iterator(Holder):
    """An iterator cannot be rolled back, so this only notices that it has moved."""

    def __init__(self, iterator: Iterator[Any]) -> None:
        self.subject = iterator
        self._position = self._locate()

    def _locate(self) -> tuple[Any, ...]:
        iterator: Any = self.subject
        if isinstance(iterator, types.GeneratorType):
            frame = iterator.gi_frame
            held = [part for part in gc.get_referents(iterator) if not isinstance(part, types.FrameType)]
            return (frame and frame.f_lasti, *map(id, held))
        return (operator.length_hint(iterator, -1),) if not objects.is_own(type(iterator)) else (iterator.drawn,)

    def read(self) -> Contents:
        if self._locate() != self._position:
            refuse_iterator()
        return {}

    def write(self, contents: Contents) -> None:
        pass

    def label(self, key: Any) -> str:
        return "an iterator"


def refuse_iterator() -> NoReturn:
    refuse_data(
        "How far this iterator or generator is advanced would depend on the data.",
        "loop over a list, an array or a range, or index into one.",
    )


class Snapshot:
    """The state on entry to a staged statement, whose blocks are among `roots`."""

    def __init__(self, roots: Iterable[Any], state: State | None) -> None:
        self._before: dict[Holder, Contents] = {}
        self._objects: dict[int, Any] = {}
        self._variables = _Variables(state) if state else None
        own_cells = (state.getter.__closure__ or ()) if state else ()
        self._objects.update((id(cell), cell) for cell in own_cells)
        self._add(_Overlay(), *([self._variables] if self._variables else []))
        self.include(*roots, *(value for contents in self._before.values() for value in contents.values()))
        current().plan.work += len(self._objects) // 20
        current().count_data_work(sum(map(len, self._before.values())) // 2000 * 50)

    @contextlib.contextmanager
    def opened(self) -> Iterator[Snapshot]:
        """While it is open, it also takes in the outside containers that are loaded for the first time."""
        snapshots = current().objects.snapshots
        snapshots.append(self)
        try:
            yield self
        finally:
            snapshots.pop()

    def include(self, *roots: Any) -> None:
        pending, object_table = list(roots), current().objects
        while pending:
            obj = pending.pop()
            if id(obj) not in self._objects and not objects.is_value(obj) and not object_table.is_outside(obj):
                self._objects[id(obj)] = obj
                pending.extend(self._enter(obj))

    def _add(self, *holders: Holder) -> list[Any]:
        held: list[Any] = []
        for holder in holders:
            held += self._before.setdefault(holder, holder.read()).values()
        return held

    def _enter(self, obj: Any) -> Iterable[Any]:
        """Start to track an object, and give what it refers to."""
        if isinstance(obj, StandIn):
            return obj.all_options() if isinstance(obj, Choice) else ()
        if isinstance(obj, types.FunctionType):
            cells = []
            for name, cell in zip(obj.__code__.co_freevars, obj.__closure__ or ()):
                if id(cell) not in self._objects and not current().objects.is_outside(cell):
                    self._objects[id(cell)] = cell
                    cells.append(_Cell(cell, name))
            return [*self._add(*cells), vars(obj) or None, obj.__defaults__, *(obj.__kwdefaults__ or {}).values()]
        if isinstance(obj, (types.MethodType, types.BuiltinMethodType)):
            return (obj.__self__, getattr(obj, "__func__", None))
        if isinstance(obj, functools.partial):
            return (obj.func, obj.args, *obj.keywords.values())
        if (contents := objects.parts(obj)) is not None:
            return self._add(_Container(obj)) if objects.is_mutable(obj) else contents.values()
        if isinstance(obj, Iterator):
            self._add(_Iterator(obj))
        elif not isinstance(obj, _VIEWS) and not hasattr(type(obj), "refers_to"):
            return ()
        return obj.refers_to() if hasattr(type(obj), "refers_to") else gc.get_referents(obj)

    def holds(self, obj: Any) -> bool:
        return id(obj) in self._objects

    def outlives(self, obj: Any) -> bool:
        """Whether an object means the same after the block: it is older, or a function of older things."""
        if self.holds(obj) or current().objects.is_outside(obj) or objects.is_definition(obj):
            return True
        if isinstance(obj, types.MethodType):
            return self.outlives(obj.__self__) and self.outlives(obj.__func__)
        if not isinstance(obj, types.FunctionType):
            return False
        defaults = [*(obj.__defaults__ or ()), *(obj.__kwdefaults__ or {}).values()]
        return all(map(objects.is_value, defaults)) and all(
            self.outlives(cell) or isinstance(_Cell(cell, "").read().get(0), PythonOperators)
            for cell in obj.__closure__ or ()
        )

    def live_variables(self) -> list[Slot]:
        if self._variables is None:
            return []
        state = self._variables.state
        return [Slot(self._variables, index) for index, name in enumerate(state.names) if name in state.live]

    def slot_like(self, other: Slot) -> Slot | None:
        """This snapshot's slot for one of an earlier snapshot of the same statement."""
        return next((Slot(h, other.key) for h in self._before if h.subject is other.holder.subject), None)

    def entry_value(self, slot: Slot) -> Any:
        before = self._before[slot.holder]
        return before[slot.key] if slot.key in before else slot.holder.default(slot.key)

    def value(self, slot: Slot) -> Any:
        contents = slot.holder.read()
        return contents[slot.key] if slot.key in contents else slot.holder.default(slot.key)

    def changes(self) -> dict[Holder, Contents]:
        """The present contents of whatever has changed since the snapshot."""
        outgrown = current().objects.outgrown
        now = ((holder, holder.read()) for holder in self._before if id(holder.subject) not in outgrown)
        return {holder: after for holder, after in now if not objects.same_parts(self._before[holder], after)}

    def changed_slots(self, changes: dict[Holder, Contents]) -> dict[Slot, Any]:
        """The slots that matter afterwards, with their new values."""
        slots = {}
        live = self.live_variables()
        for holder, after in changes.items():
            before = self._before[holder]
            for key in before | after:
                value = after.get(key, UNBOUND)
                is_new = key not in before or value is not before[key]
                if is_new and (holder is not self._variables or Slot(holder, key) in live):
                    slots[Slot(holder, key)] = value
        return slots

    def adds_names(self, changes: dict[Holder, Contents]) -> bool:
        """Whether a dict has gained a string as a key."""
        dicts = [holder for holder in changes if isinstance(holder.subject, dict)]
        return any(type(key) is str and key not in self._before[holder] for holder in dicts for key in changes[holder])

    def check_joinable(self, changes: dict[Holder, Contents]) -> None:
        for holder, after in changes.items():
            holder.check_joinable(self._before[holder], after)

    def roll_back(self, changes: dict[Holder, Contents]) -> None:
        for holder in changes:
            holder.write(self._before[holder])

    def assign(self, values: dict[Slot, Any]) -> None:
        """Give slots their joined values. Variables that are not live get no value."""
        updates: dict[Holder, Contents] = {}
        if self._variables:
            state = self._variables.state
            updates[self._variables] = {i: NO_VALUE for i, name in enumerate(state.names) if name not in state.live}
        for slot, value in values.items():
            updates.setdefault(slot.holder, {})[slot.key] = value
            if slot.is_variable and value is not self.entry_value(slot):
                _name_after(value, slot)
        for holder, update in updates.items():
            if isinstance(holder, _Container):
                check_not_frozen(holder.subject)
            holder.write(holder.read() | update)


def _name_after(joined: Any, slot: Slot) -> None:
    """Listings then show the user's name for what a loop carries or a branch gives."""
    options = joined.all_options() if isinstance(joined, Choice) and is_number(joined) else [joined]
    values = {option.value.tensor: option.value for option in options if isinstance(option, Symbol)}
    if values and (name := slot.label.strip("`")).isidentifier():
        value = values[numbers.widest(values)]
        value.name = value.name if isinstance(value, Constant) else value.name or name


def check_not_frozen(obj: Any) -> None:
    """Call before an object changes. A frozen list can grow instead, since growing lists keep their identity."""
    session = current()
    if id(obj) not in session.objects.frozen:
        return
    if sites := session.objects.outer_sites.get(id(obj)):
        grow(sites, [], as_rows=True)
    keep_identity(obj)
    if (sites := session.objects.sites_of(obj)) and (not isinstance(obj, dict) or str not in map(type, obj)):
        grow_to_hold(sites, entries_of(obj) if isinstance(obj, (dict, set)) else obj)
    refuse_data(
        f"This {type(obj).__name__} is changed in place, but which other names refer to it depends on the data.",
        "change each object under its own name, in the branch that chooses it.",
    )


def keep_identity(obj: Any) -> None:
    """If this is a copy, or has one, stage again with a reference in its place, where that can be."""
    session = current()
    if id(obj) in session.objects.frozen:
        session.decide(session.plan.by_reference.at(*session.objects.outer_sites.get(id(obj), frozenset())))
        share_pool(session.objects.record_sites.get(id(obj), (obj, ()))[1])


def check_unseen_changes() -> None:
    """Refuse if code that staging does not see has changed a frozen object or the copy of an outside one."""
    session = current()
    for obj in session.objects.unseen_changes():
        check_not_frozen(obj)
        session.refuse(
            f"A {type(obj).__name__} from outside the compiled function is changed in a way that cannot be replayed.",
            "change it by item assignment or by one of its methods.",
        )
