"""Lists, sets and dicts inside one that grows, as in `neighbours[a].append(b)`. Each is held by its number.

Those that may take each other's place share a pool: one long list of all their items, which lasts for the whole call,
and a list of the spans that they take of it.
"""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from dy2static import ops
from dy2static.ir import primitives
from dy2static.ir.program import Primitive, Value
from dy2static.ir.types import PYTHON_INT, DType, Type
from dy2static.ops.core.boxes import Box
from dy2static.staging import prelude
from dy2static.staging.attempt import objects
from dy2static.staging.attempt.objects import Layout
from dy2static.staging.attempt.plan import Site, pool_site
from dy2static.staging.attempt.session import MAX_NESTING, current, run_prelude
from dy2static.staging.prelude import pools as spelled_out
from dy2static.staging.values import dicts
from dy2static.staging.values.abstract_values import (
    ABSENT,
    AbstractTensor,
    AbstractValue,
    Compound,
    DimKey,
    Exact,
    number_options,
)
from dy2static.staging.values.lists import Growing, GrowingList, GrowingTuple, restored_items

Pool = frozenset[Site]

_SPAN = Compound(Layout(tuple, (0, 1, 2, 3)), [AbstractTensor(PYTHON_INT)] * 4)


@dataclass(eq=False)
class PoolReference(AbstractValue):
    """`site` is one of those that make the pool's members."""

    site: Site
    cls: type
    limit: Any = None

    @property
    def sites(self) -> Pool:
        return current().plan.pools[self.site]

    def types(self) -> list[Type]:
        return [PYTHON_INT]

    def flatten_exact(self, given: Exact) -> list[Value]:
        is_plain = type(given.value) is tuple
        return [ops.to_value((self.filled(given.value) if is_plain else given.value).number)]

    def rebuild(self, values: Iterator[Value]) -> Any:
        kind = PooledTable if self.cls in dicts.CLASSES else PooledTuple if self.cls is tuple else PooledList
        return kind(self, ops.wrap(next(values)))

    def restore(self, data: Iterator[Any], made: dict[int, Any]) -> Any:
        return made[id(_Members)].real_object(self, next(data))

    def signature(self, dim_key: DimKey) -> Hashable:
        return (PoolReference, self.sites, self.cls, self.limit)

    def holds(self, given: Exact) -> bool:
        other = given.inside
        return other.signature(id) == self.signature(id) if isinstance(other, PoolReference) else self.takes(other)

    def takes(self, other: AbstractValue | None) -> bool:
        """A tuple cannot change, so a copy of it may enter the pool at any time."""
        return isinstance(other, Compound) and other.layout.cls is self.cls is tuple

    def filled(self, made: Any) -> Any:
        """A new member of the pool, with the items of a real container."""
        number = self.next_number()
        for of_slots in (False, True) if self.cls in dicts.CLASSES else (False,):
            self.storage(of_slots=of_slots)[0].append((0, 0, 0, 0))
        pooled = self.rebuild(iter([ops.to_value(number)]))
        pooled.take_all(made)
        return pooled

    def next_number(self) -> ops.Integer:
        members = self.storage()[0]
        current().objects.member_lists.update(members.values[-1:])
        return members.length()

    def storage(self, *, of_slots: bool = False) -> list[GrowingList]:
        """The pool's spans and items. A table has a second pair, for the slots of its index."""
        item, role = current().plan.growing.get(self.site, ABSENT), (self.sites, of_slots)
        items = Growing(AbstractTensor(PYTHON_INT), frozenset()) if of_slots else Growing(item, self.sites)
        return [pool_list(Growing(_SPAN, frozenset()), ("spans", role)), pool_list(items, role)]

    def close_holes(self) -> None:
        """In every dict of the pool."""
        if self.cls in dicts.CLASSES and not self.sites.isdisjoint(current().plan.has_holes):
            numbers = current().call(range)(self.storage()[0].length())
            run_prelude(prelude.call_on_each, self._close_holes_of, numbers)

    def _close_holes_of(self, number: ops.Integer) -> None:
        PooledTable(self, number).close_holes()

    def contents(self, items: list[Growing], columns: list[Any], number: int, made: dict[int, Any]) -> dict[Any, Any]:
        """A member's parts at run time, from the abstract values and the data of the pool's lists."""
        (starts, lengths, *_), stored = columns
        span = slice(starts[number], starts[number] + lengths[number])
        restored = restored_items(items[1].item, [column[span] for column in stored], made)
        return dict(restored if self.cls in dicts.CLASSES else enumerate(restored))


def pool_list(aval: Growing, role: Hashable) -> GrowingList:
    """One of a pool's lists, which is made on first use."""
    session = current()
    if (aval.sites, role) not in session.objects.pool_lists:
        with session.builder.outermost():
            session.objects.pool_lists[aval.sites, role] = GrowingList(aval, aval.new_columns(), MAX_NESTING)
    stored: GrowingList = session.objects.pool_lists[aval.sites, role]
    return stored


def new_pooled(made: Any, site: Site) -> Any:
    """What stands for a list, set or dict that the code has just made."""
    return PoolReference(pool_site(site), type(made), Layout.of(made, {}).setting).filled(made)


class PooledList(GrowingList):
    __slots__ = ("_items", "_spans", "number", "reference")

    def __init__(self, reference: PoolReference, number: ops.Integer, *, of_slots: bool = False) -> None:
        self.reference, self.number = reference, number
        self._spans, self._items = reference.storage(of_slots=of_slots)
        aval = replace(self._items.aval, cls=reference.cls, limit=reference.limit)
        super().__init__(aval, [ops.to_value(number)], MAX_NESTING)

    @property
    def values(self) -> list[Value]:
        self.refuse_use("this use")

    def describe(self) -> str:
        return f"a {self.aval.cls.__name__} inside a list or dict that grows"

    def length(self) -> ops.Result:
        return self._spans.at(self.number)[1]

    def columns(self, dtype: DType | None = None) -> Any:
        return run_prelude(prelude.to_list, self).columns(dtype) if self.aval.item is not ABSENT else None

    def as_tuple(self) -> Any:
        return PooledTuple(replace(self.reference, cls=tuple), self.number)

    def at(self, index: ops.Integer) -> Any:
        if self.aval.item is ABSENT:  # nothing is stored anywhere, so no run gets here
            ops.require(False, IndexError, "list index out of range")
        return self._items.at(self._spans.at(self.number)[0] + index)

    def put(self, index: ops.Integer, item: Any) -> None:
        self._items.put(self._spans.at(self.number)[0] + index, item)

    def move(self, target: ops.Integer, source: ops.Integer) -> None:
        start = self._spans.at(self.number)[0]
        self._items.move(start + target, start + source)

    def append(self, item: Any) -> None:
        self._store(primitives.list_insert, None, item)
        self._trim(0)

    def _store(self, primitive: Primitive, index: ops.Integer | None, item: Any) -> None:
        self._resize(spelled_out.insert, index, _Carriers(self._items.carriers(item)))

    def _delete(self, index: ops.Integer) -> None:
        self._resize(spelled_out.delete, index)

    def _resize(self, change: Any, *arguments: Any) -> None:
        run_prelude(change, _Carriers(self._items.values), self._spans, self.number, *arguments)
        current().loops.resized_lists.append(self.aval.sites)


class PooledTuple(PooledList, GrowingTuple):
    __slots__ = ()


class PooledTable(dicts.GrowingTable):
    __slots__ = ("number", "reference")

    def __init__(self, reference: PoolReference, number: ops.Integer) -> None:
        dicts.TableView.__init__(self, self, "keys")
        self.reference, self.number, as_list = reference, number, PoolReference(reference.site, list)
        self._entries, self._slots = PooledList(as_list, number), PooledList(as_list, number, of_slots=True)
        self._aval = dicts.AbstractTable(self._entries.aval.item, reference.sites, reference.cls, reference.limit)


class _Carriers:
    """The IR values of one item, or the columns of all, so that items can be moved without being looked at."""

    __slots__ = ("_values",)

    def __init__(self, values: Sequence[Value]) -> None:
        self._values = values

    def count(self) -> ops.Integer:
        return ops.wrap(current().builder.emit(primitives.list_length, self._values[-1]))

    def get(self, place: ops.Integer) -> _Carriers:
        emit = current().builder.emit
        return _Carriers([emit(primitives.list_get, column, ops.to_value(place)) for column in self._values])

    def put(self, place: ops.Integer, item: _Carriers, primitive: Primitive = primitives.list_set) -> None:
        for column, value in zip(self._values, item._values):
            current().builder.emit_all(primitive, column, value, ops.to_value(place))

    def add(self, item: _Carriers) -> None:
        self.put(self.count(), item, primitives.list_insert)


def references_in(aval: AbstractValue) -> list[PoolReference]:
    return [part for part in aval.walk() if isinstance(part, PoolReference)]


@dataclass(eq=False)
class WithPools(AbstractValue):
    """A value that leaves the Program, after the lists of the pools that it refers to."""

    value: AbstractValue
    storage: list[list[Growing]]
    places: dict[PoolReference, int]  # of each reference's pool in `storage`

    @staticmethod
    def around(aval: AbstractValue, carried: list[Value]) -> tuple[AbstractValue, list[Value]]:
        """An abstract value and its IR values, with all that is needed to make the real objects."""
        numbers: dict[tuple[int, ...], int] = {}
        storage: list[list[GrowingList]] = []
        places, pending = {}, references_in(aval)
        while pending:
            lists = (reference := pending.pop()).storage()
            places[reference] = numbers.setdefault(tuple(map(id, lists)), len(numbers))
            if places[reference] == len(storage):
                storage.append(lists)
                reference.close_holes()
                pending += [inner for each in lists for inner in references_in(each.aval)]
        avals = [[each.aval for each in lists] for lists in storage]
        inner = (part for each in itertools.chain(*avals) for part in each.walk())
        if any(isinstance(part, Compound) and issubclass(part.layout.cls, Box) for part in inner):
            reason = "Tensors inside a container or object that the data chooses cannot leave the compiled function."
            current().refuse(reason, "stack them first, or keep one flat list.")
        columns = [column for each in itertools.chain(*storage) for column in each.values]
        return WithPools(aval, avals, places) if avals else aval, [*columns, *carried]

    def types(self) -> list[Type]:
        return [carried for aval in (*itertools.chain(*self.storage), self.value) for carried in aval.types()]

    def rebuild(self, values: Iterator[Value]) -> Any:
        raise NotImplementedError

    def restore(self, data: Iterator[Any], made: dict[int, Any]) -> Any:
        columns = [[[next(data) for _ in aval.types()] for aval in avals] for avals in self.storage]
        members = made[id(_Members)] = _Members(self, columns, made)
        restored = self.value.restore(data, made)
        members.fill()
        return restored

    def signature(self, dim_key: DimKey) -> Hashable:
        return id(self)


class _Members:
    """Makes the real objects of pools. They are filled last, since they may hold one another, to any depth."""

    def __init__(self, aval: WithPools, columns: list[Any], made: dict[int, Any]) -> None:
        self._aval, self._columns, self._made = aval, columns, made
        self._objects: dict[tuple[int, int], Any] = {}
        self._empty: list[tuple[Any, PoolReference, int]] = []
        places = {each: place for each, place in aval.places.items() if each.cls is list}
        built = {place: self._all_at_once(place) for place in set(places.values())}
        self._lists_of_tensors = {each: built[place] for each, place in places.items()}

    def _all_at_once(self, place: int) -> list[list[Any]]:
        """Every list of a pool, if they hold only numbers or arrays. That is several times as quick as one by one."""
        (starts, lengths, *_), stored = self._columns[place]
        item = self._aval.storage[place][1].item
        if not (isinstance(item, AbstractTensor) or number_options(item)):
            return []
        items = restored_items(item, stored, self._made)
        return [items[start : start + length] for start, length in zip(starts, lengths)]

    def real_object(self, reference: PoolReference, number: int) -> Any:
        if lists := self._lists_of_tensors.get(reference):
            return lists[number]
        if reference.cls is tuple:
            return tuple(self._contents(reference, number).values())
        key = (self._aval.places[reference], number)
        if key not in self._objects:
            self._objects[key] = Layout(reference.cls, (), reference.limit).make([])
            self._empty.append((self._objects[key], reference, number))
        return self._objects[key]

    def fill(self) -> None:
        while self._empty:
            obj, reference, number = self._empty.pop()
            objects.refill(obj, self._contents(reference, number))

    def _contents(self, reference: PoolReference, number: int) -> dict[Any, Any]:
        place = self._aval.places[reference]
        return reference.contents(self._aval.storage[place], self._columns[place], number, self._made)
