"""Lists whose length depends on the data, and outside lists that are only appended to."""

from __future__ import annotations

import collections
import functools
import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn, cast

from dy2static import ops
from dy2static.common.errors import ConversionError
from dy2static.ir import primitives
from dy2static.ir.builder import constant
from dy2static.ir.program import Primitive, Value
from dy2static.ir.types import PYTHON_BOOL, DType, ListType, Type
from dy2static.ops.core.integers import same
from dy2static.ops.core.standins import RunTimeList
from dy2static.staging import prelude
from dy2static.staging.attempt import objects, remedies
from dy2static.staging.attempt.plan import Site
from dy2static.staging.attempt.session import current, run_prelude
from dy2static.staging.attempt.unpacking import count_to_iterate, is_augmented
from dy2static.staging.values import promotion
from dy2static.staging.values.abstract_values import (
    ABSENT,
    AbstractTensor,
    AbstractValue,
    Compound,
    DimKey,
    Either,
    Exact,
    number_options,
    object_operand,
)
from dy2static.staging.values.choices import Choice, Forwarding
from dy2static.staging.values.list_operators import numpy_goes_first
from dy2static.staging.values.registry import implements

_SPELLED_OUT: dict[str, Callable[..., Any]] = {
    "extend": prelude.extend,
    "clear": prelude.clear,
    "reverse": prelude.reverse,
    "index": prelude.index,
    "count": prelude.count,
    "remove": prelude.remove,
    "extendleft": prelude.extend_left,
    "rotate": prelude.rotate,
    "sort": prelude.sort,
}


@dataclass(eq=False)
class Growing(AbstractValue):
    """A list or deque held as one IR list, a column, for each value that carries an item."""

    item: AbstractValue
    sites: frozenset[Site]
    cls: type = list
    limit: Any = None  # a deque's `maxlen`

    def inner(self) -> Sequence[AbstractValue]:
        return [self.item]

    def new_columns(self) -> list[Value]:
        columns: list[Any] = self.types()
        return [current().builder.emit(primitives.list_new, item=column.item) for column in columns]

    def types(self) -> list[Type]:
        carried: list[Any] = self.item.types() or [PYTHON_BOOL]  # some column has to hold the length
        return [ListType(item_type) for item_type in carried]

    def flatten_exact(self, given: Exact) -> list[Value]:
        if current().is_scouting and not isinstance(given.inside, Growing):
            return self.new_columns()
        given.value.is_aliased = True
        return list(given.value.values)

    def rebuild(self, values: Iterator[Value]) -> GrowingList:
        return (GrowingTuple if self.cls is tuple else GrowingList)(self, [next(values) for _ in self.types()])

    def restore(self, data: Iterator[Any], made: dict[int, Any]) -> Any:
        columns = [next(data) for _ in self.types()]
        items = restored_items(self.item, columns, made)
        if self.cls is collections.deque:
            return collections.deque(items, self.limit)
        return items if self.cls is list else self.cls(items)

    def signature(self, dim_key: DimKey) -> Hashable:
        return (self.cls, self.limit, item_signature(self.item), self.sites)

    def holds(self, given: Exact) -> bool:
        return type(given.inside) is Growing and (given.inside.cls, given.inside.limit) == (self.cls, self.limit)


def restored_items(item: AbstractValue, columns: list[Any], made: dict[int, Any]) -> list[Any]:
    """The real items, at run time, from the data of their columns."""
    if isinstance(item, AbstractTensor) and item.writeable is not False:
        return cast(list[Any], columns[0])
    if isinstance(item, Either) and number_options(item) == item.options:
        tags, *payloads = columns
        return [payloads[tag][place] for place, tag in enumerate(tags)]
    if isinstance(item, Compound) and item.identity is None and columns and all(part.types() for part in item.parts):
        rest = iter(columns)
        rows = zip(*(restored_items(part, [next(rest) for _ in part.types()], made) for part in item.parts))
        return list(rows if item.layout.cls is tuple else map(item.layout.make, rows))
    return [item.restore(iter(row), made) for row in zip(*columns)]


def item_signature(item: AbstractValue) -> Hashable:
    return item.signature(lambda dim: None)


def checked_index(index: ops.Integer, length: ops.Integer, complaint: str) -> ops.Integer:
    """An index into a sequence, counted from its start."""
    index = ops.as_index(index)
    index = ops.select(index < 0, index + length, index)
    ops.require(not same(length, 0) and (index >= 0) & (index < length), IndexError, complaint)
    return index


class GrowingList(RunTimeList):
    __slots__ = ("_loop_depth", "_surrendered", "_values", "aval", "is_aliased")

    def __init__(self, aval: Growing, values: list[Value], loop_depth: int | None = None) -> None:
        """Unrolling the loops from `loop_depth` inwards, by default those not yet open, could make it known."""
        self.aval, self._values = aval, values
        self._loop_depth = len(current().loops.open) if loop_depth is None else loop_depth
        self._surrendered: ConversionError | None = None
        self.is_aliased = values[0].op is None or values[0].op.primitive is not primitives.list_new

    @property
    def values(self) -> list[Value]:
        if self._surrendered:
            remedies.refuse_use_of(self._surrendered)
        return self._values

    def surrender(self, error: ConversionError) -> tuple[list[Value], Value]:
        """The columns and their length, for the last time: any later use is refused with `error`."""
        columns, length = self.values, ops.to_value(self.length())
        if self.is_aliased or len(current().loops.open) > self._loop_depth or id(self) in current().objects.twins:
            remedies.refuse_use_of(error)
        self._surrendered = error
        return columns, length

    @property
    def python_type(self) -> type:
        return self.aval.cls

    def describe(self) -> str:
        return "a list whose length depends on the data"

    def as_operand(self) -> Value:
        return current().materialize(self)

    def length(self) -> ops.Result:
        return ops.wrap(current().builder.emit(primitives.list_length, self.values[-1]))  # not a tag, which may die

    def take_all(self, made: Any) -> None:
        for item in made:
            self.append(item)

    def as_tuple(self) -> Any:
        """For a list that nothing else holds."""
        return GrowingTuple(replace(self.aval, cls=tuple), self.values)

    def columns(self, dtype: DType | None = None) -> Any:
        """`dtype` is that of the array that they are for, if the path has settled it."""
        item = self.aval.item
        if not isinstance(item, Growing) and getattr(item, "cls", None) in (list, tuple):  # they lie in a pool
            return run_prelude(prelude.mapped, prelude.to_list, self).columns(dtype)
        if dtype is None and any(
            isinstance(part, Either) and promotion.promotable_options(part) for part in item.walk()
        ):
            dtype = promotion.array_dtype(self)
        return None if item is ABSENT else self._columns_of(item, iter(self.values), dtype)

    def _columns_of(self, aval: AbstractValue, values: Iterator[Value], dtype: DType | None) -> Any:
        if isinstance(aval, Compound) and issubclass(aval.layout.cls, (tuple, list)):
            return tuple(self._columns_of(part, values, dtype) for part in aval.parts)
        number = aval.item if isinstance(aval, Growing) else aval
        if dtype is not None and isinstance(number, Either) and promotion.promotable_options(number):
            return promotion.promoted_column(number, [next(values) for _ in aval.types()], dtype)
        if not isinstance(aval, (AbstractTensor, Growing)):
            self.refuse_use("making an array of items like these")
        return next(values)

    def attribute(self, name: str) -> Any:
        if name == "maxlen" and self.aval.cls is not list:
            return self.aval.limit
        getattr(self.aval.cls, name)
        if self.aval.limit is not None and (name in ("insert", "copy") or id(self) in current().objects.twins):
            self.refuse_use(f"`{name}` on a bounded deque")
        if name in _SPELLED_OUT:
            return functools.partial(run_prelude, _SPELLED_OUT[name], self)
        if name not in ("append", "appendleft", "copy", "insert", "pop", "popleft"):
            self.refuse_use(f"its `{name}`")
        return getattr(self, name)

    def at(self, index: ops.Integer) -> Any:
        """The item at an index that is in bounds and not negative."""
        session = current()
        values = [session.builder.emit(primitives.list_get, column, ops.to_value(index)) for column in self.values]
        item = self.aval.item.rebuild(iter(values))
        for obj in _copied_parts(item):
            session.objects.freeze(obj)
            session.objects.outer_sites[id(obj)] = self.aval.sites
        return item

    def in_turn(self, index: ops.Integer) -> Any:
        """The same, for what reads no item twice."""
        item = self.at(index)
        current().objects.copies.take_once(_copied_parts(item))
        return item

    def put(self, index: ops.Integer, item: Any) -> None:
        """Replace the item at such an index."""
        self._store(primitives.list_set, index, item)

    def move(self, target: ops.Integer, source: ops.Integer) -> None:
        """Put an item in another place, unseen. The old place must then be filled or removed. Not for a twin."""
        builder = current().builder
        for column in self.values:
            moved = builder.emit(primitives.list_get, column, ops.to_value(source))
            builder.emit_all(primitives.list_set, column, moved, ops.to_value(target))
        self._changed("__setitem__")

    def append(self, item: Any) -> None:
        self._store(primitives.list_insert, self.length(), item)
        self._trim(0)

    def appendleft(self, item: Any) -> None:
        self._store(primitives.list_insert, 0, item)
        self._trim(-1)

    def _trim(self, end: int) -> None:
        if self.aval.limit is not None:
            run_prelude(prelude.trim, self, self.aval.limit, end)

    def insert(self, index: Any, item: Any) -> None:
        index, length = ops.as_index(index), self.length()
        index = ops.select(index < 0, index + length, index)
        self._store(primitives.list_insert, ops.select(index < 0, 0, ops.select(index > length, length, index)), item)

    def pop(self, index: Any = -1) -> Any:
        empty = "pop from empty list" if self.aval.cls is list else "pop from an empty deque"
        ops.require(self.length() > 0, IndexError, empty)
        index = checked_index(index, self.length(), "pop index out of range")
        item = self.in_turn(index)
        self._delete(index)
        return item

    def popleft(self) -> Any:
        ops.require(self.length() > 0, IndexError, "pop from an empty deque")
        item = self.in_turn(0)
        self._delete(0)
        return item

    def copy(self) -> Any:
        return run_prelude(prelude.to_list if self.aval.cls is list else prelude.to_deque, self)

    def __getitem__(self, index: Any) -> Any:
        if type(index) is slice and self.aval.cls is collections.deque:
            raise TypeError("sequence index must be integer, not 'slice'")
        if type(index) is slice:
            return self.like(run_prelude(prelude.sliced, self, index))
        return self.at(checked_index(index, self.length(), f"{self.aval.cls.__name__} index out of range"))

    def __setitem__(self, index: Any, item: Any) -> None:
        if type(index) is slice and self.aval.cls is list:
            run_prelude(prelude.replace_slice, self, index, run_prelude(prelude.to_list, item))
        else:
            self.put(checked_index(index, self.length(), "list assignment index out of range"), item)

    def __delitem__(self, index: Any) -> None:
        if type(index) is slice and self.aval.cls is list:
            run_prelude(prelude.delete_slice, self, index)
        else:
            self._delete(checked_index(index, self.length(), "list assignment index out of range"))

    def __len__(self) -> int:
        return int(current().concrete(ops.to_value(self.length()), "as the number of items to take from a list"))

    def __iter__(self) -> Iterator[Any]:
        indices = range(count_to_iterate(self.length()))
        return iter([self.in_turn(index) for index in indices])

    def __add__(self, other: Any) -> Any:
        return self.like(run_prelude(prelude.joined, self, other)) if self._is_same_kind(other) else NotImplemented

    def __radd__(self, other: Any) -> Any:
        if isinstance(other, (list, collections.deque)) and is_augmented():
            run_prelude(prelude.extend, other, self)
            return other
        return self.like(run_prelude(prelude.joined, other, self)) if self._is_same_kind(other) else NotImplemented

    def __iadd__(self, other: Any) -> GrowingList:
        run_prelude(prelude.extend, self, other)
        return self

    def __mul__(self, count: Any) -> Any:
        return self.like(run_prelude(prelude.repeated, self, count))

    __rmul__ = __mul__

    def __imul__(self, count: Any) -> Any:
        return run_prelude(prelude.repeat_in_place, self, count) if self.aval.cls is not tuple else self * count

    def __eq__(self, other: object) -> Any:
        return run_prelude(prelude.lists_equal, self, other) if self._is_same_kind(other) else False

    def __lt__(self, other: Any) -> Any:
        return self._ordered(other, operator.lt)

    def __le__(self, other: Any) -> Any:
        return self._ordered(other, operator.le)

    def __gt__(self, other: Any) -> Any:
        return self._ordered(other, operator.gt)

    def __ge__(self, other: Any) -> Any:
        return self._ordered(other, operator.ge)

    def __ne__(self, other: object) -> Any:
        return ops.logical_not(self == other)

    def __hash__(self) -> int:
        raise TypeError(f"unhashable type: '{self.aval.cls.__name__}'")

    def _is_same_kind(self, other: Any) -> bool:
        return issubclass(other.python_type if isinstance(other, GrowingList) else type(other), self.aval.cls)

    def like(self, items: Any) -> Any:
        """A new list, as an object of this one's class."""
        if self.aval.cls is tuple and isinstance(items, GrowingList):
            return items.as_tuple()
        return (
            items if self.aval.cls is list else current().call(self.aval.cls)(items, *filter(None, [self.aval.limit]))
        )

    def _ordered(self, other: Any, holds: Any) -> Any:
        return run_prelude(prelude.lists_ordered, self, other, holds) if self._is_same_kind(other) else NotImplemented

    def carriers(self, item: Any) -> Sequence[Value]:
        """What each column is to hold of an item."""
        session = current()
        can_wait = bool(self.aval.sites) and self.aval.sites.isdisjoint(session.plan.pools)
        described = session.fit_item(self.aval, item, can_wait=can_wait)
        if can_wait and session.is_scouting:
            self._follow_plan()
        values = self.aval.item.flatten(described)
        object_table, loops = session.objects, session.loops.snapshots
        is_nested = len(loops) > self._loop_depth + 1 or self.is_aliased  # a loop over a list may then run again
        for obj in _copied_parts(item):
            source = object_table.outer_sites.get(id(obj), frozenset())
            repeats = bool(loops and loops[-1][0].holds(obj)) or bool(source and is_nested)
            is_copy = id(obj) in object_table.frozen
            object_table.copies.store(
                obj, self.aval.sites, source, session.stack.site(), is_copy=is_copy, repeats=repeats
            )
            object_table.freeze(obj)
        return values or [constant(False)]

    def _follow_plan(self) -> None:
        """Take the type of item that a scout has decided on. It needs no contents."""
        self.aval = replace(self.aval, item=current().plan.growing[next(iter(self.aval.sites))])
        if self.aval.types() != [column.type for column in self._values]:
            self._values = self.aval.new_columns()

    def _store(self, primitive: Primitive, index: ops.Integer, item: Any) -> None:
        session, values = current(), self.carriers(item)
        for column, value in zip(self.values, values):
            session.builder.emit_all(primitive, column, value, ops.to_value(index))
            session.stored[column].append(value)
        self._changed("insert" if primitive is primitives.list_insert else "__setitem__", index, item)

    def _delete(self, index: ops.Integer) -> None:
        for column in self.values:
            current().builder.emit_all(primitives.list_delete, column, ops.to_value(index))
        self._changed("__delitem__", index)

    def _changed(self, method: str, *args: Any) -> None:
        session = current()
        session.loops.list_changes += 1
        for column in self.values:
            session.causes.setdefault(column, []).extend(session.loops.open[self._loop_depth :])
        if method != "__setitem__":
            session.loops.resized_lists.append(self.aval.sites)
        session.replay(self, getattr(self.aval.cls, method), *args)


numpy_goes_first(GrowingList)


class GrowingTuple(GrowingList):
    """A tuple whose length depends on the data."""

    __slots__ = ()

    def describe(self) -> str:
        return "a tuple whose length depends on the data"

    def __iadd__(self, other: Any) -> Any:
        return self + other

    def __setitem__(self, index: Any, item: Any) -> None:
        raise TypeError("'tuple' object does not support item assignment")

    def __delitem__(self, index: Any) -> None:
        raise TypeError("'tuple' object doesn't support item deletion")

    def __hash__(self) -> int:
        return hash(tuple(self))


def _copied_parts(item: Any) -> Iterator[Any]:
    """A growing list holds the parts of a container, not the container, so a later change to it would be lost."""
    for obj in objects.reachable(item):
        if isinstance(obj, Choice):
            yield from _copied_parts(tuple(obj.all_options()))
        elif objects.parts(obj) is not None and objects.is_mutable(obj):
            yield obj


@implements(prelude.in_turn)
def _in_turn(items: Any, place: ops.Integer) -> Any:
    if isinstance(items, GrowingList):
        return items.in_turn(ops.as_index(place))
    return current().call(operator.getitem)(items, place)


@implements(prelude.move)
def _move(items: GrowingList, target: ops.Integer, source: ops.Integer) -> None:
    items.move(ops.as_index(target), ops.as_index(source))


@implements(prelude.is_replayed)
def _is_replayed(items: GrowingList) -> bool:
    return id(items) in current().objects.twins


class OnlyAppended(Forwarding):
    """An outside list, such as a log, that has not been read. Its contents need no guards."""

    __slots__ = ("_site",)
    python_type = list

    def __init__(self, site: Site) -> None:
        self._site = site

    def attribute(self, name: str) -> Any:
        return self.append if name == "append" else super().attribute(name)

    def append(self, item: Any) -> None:
        current().replay(self, list.append, item)

    def as_operand(self) -> Value:
        return object_operand(self)

    def refuse_use(self, use: str) -> NoReturn:
        current().decide(current().plan.only_appended.at(self._site, value=False))
        raise AssertionError("a list that is read has a copy, not this stand-in")
