"""Dicts and sets whose keys depend on the data. Each is a hash table that is held in growing lists."""

from __future__ import annotations

import collections
import functools
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dy2static import ops
from dy2static.common.errors import ConversionError
from dy2static.ir.program import Value
from dy2static.ir.types import PYTHON_INT, ListType, Type
from dy2static.ops.core.integers import all_of
from dy2static.ops.core.standins import StandIn, refusing
from dy2static.staging import prelude
from dy2static.staging.attempt import objects
from dy2static.staging.attempt.remedies import refuse_data
from dy2static.staging.attempt.session import MAX_NESTING, current, latest, run_prelude
from dy2static.staging.attempt.unpacking import is_augmented
from dy2static.staging.prelude import tables as spelled_out
from dy2static.staging.values import hashing
from dy2static.staging.values.abstract_values import ABSENT, AbstractTensor, Exact
from dy2static.staging.values.choices import Choice, resolve
from dy2static.staging.values.lists import Growing, GrowingList, GrowingTuple
from dy2static.staging.values.special_methods import class_of

CLASSES = (dict, set, collections.defaultdict, collections.Counter)
SET_ALGEBRA = ("union", "intersection", "difference", "symmetric_difference", "issubset", "issuperset", "isdisjoint")
_DICT_METHODS = ("get", "setdefault", "pop", "popitem", "clear", "update", "most_common", "total")
SET_UPDATES = ("update", "intersection_update", "difference_update", "symmetric_difference_update")
_SET_METHODS = ("add", "discard", "remove", "clear", *SET_UPDATES, *SET_ALGEBRA)
_PARTS = {"keys": 0, "values": 1, "items": slice(None)}
_OF_THE_PRELUDE = {
    **{name: name for name in ("_entries", "_slots", "_has_item_type", "_may_have_holes", "_allow_holes")},
    **{name: name for name in ("_keeps_order", "_scramble", "_same_key", "_check_findable")},
    **{"_entry": "_entries.at", "_take_entry": "_entries.in_turn", "_put_entry": "_entries.put"},
    **{"_move_entry": "_entries.move", "_drop_entry": "_entries._delete"},
    **{"_slot": "_slots.at", "_put_slot": "_slots.put", "_drop_slot": "_slots._delete"},
}


@dataclass(eq=False)
class AbstractTable(Growing):
    """`item` describes a pair of key and value, and `limit` a defaultdict's factory. The slots come last."""

    def types(self) -> list[Type]:
        return [*super().types(), ListType(PYTHON_INT)]

    def rebuild(self, values: Iterator[Value]) -> Any:
        return GrowingTable(self, [next(values) for _ in self.types()])

    def restore(self, data: Iterator[Any], made: dict[int, Any]) -> Any:
        *columns, slots = [next(data) for _ in self.types()]
        contents = dict(self.item.restore(iter(row), made) for row in zip(*columns))
        table = objects.Layout(self.cls, tuple(contents), self.limit).make(list(contents.values()))
        return made.setdefault(id(slots), table)

    def holds(self, given: Exact) -> bool:
        other = given.inside
        return isinstance(other, AbstractTable) and (other.cls, other.limit) == (self.cls, self.limit)


def entries_of(table: Any) -> list[tuple[Any, Any]]:
    return list((objects.parts(table) or {}).items())


class TableView(StandIn):
    """The keys, values or items of a table, which a loop can run over."""

    __slots__ = ("_name", "_table")
    is_pythons_data = True

    def __init__(self, table: GrowingTable, name: str) -> None:
        self._table, self._name = table, name

    @property
    def python_type(self) -> type:
        return type(getattr({}, self._name)())

    def length(self) -> ops.Integer:
        count = self._table._entries.length()
        return count - run_prelude(spelled_out.count_holes, self._table) if self._table._may_have_holes else count

    def close_holes(self) -> None:
        """Call before the entries are read by their places."""
        if self._table._may_have_holes:
            run_prelude(spelled_out.close_holes, self._table)

    def __contains__(self, item: Any) -> Any:
        if self._name == "values":
            return run_prelude(prelude.contains, self, item)
        return run_prelude(spelled_out.holds if self._name == "keys" else spelled_out.holds_item, self._table, item)

    def at(self, index: ops.Integer) -> Any:
        if self._table._may_have_holes:
            is_whole = run_prelude(spelled_out.count_holes, self._table) == 0
            reason = "A key of this dict is replaced by another while a loop runs over it."
            ops.require(is_whole, ConversionError, reason, fix="loop over a `list` of its keys.")
        entry = self._table._entries.in_turn(index)
        if not self._table._has_item_type:  # so it stays empty
            ops.require(False, IndexError, "the table is empty")
        return entry[_PARTS[self._name]]

    __iter__ = refusing("unpacking it, or passing it to this function")


class GrowingTable(TableView):
    __slots__ = ("_aval", "_entries", "_slots", "is_aliased")

    def __init__(self, aval: AbstractTable, values: list[Value]) -> None:
        super().__init__(self, "keys")
        self._aval, self.is_aliased = aval, True
        self._entries = GrowingList(Growing(aval.item, aval.sites), values[:-1], MAX_NESTING)
        self._slots = GrowingList(Growing(AbstractTensor(PYTHON_INT), frozenset()), values[-1:], MAX_NESTING)

    @property
    def aval(self) -> AbstractTable:
        return replace(self._aval, item=self._entries.aval.item)

    @property
    def values(self) -> list[Value]:
        return [*self._entries.values, *self._slots.values]

    @property
    def python_type(self) -> type:
        return self.aval.cls

    @property
    def _has_item_type(self) -> bool:
        return self.aval.item is not ABSENT

    @property
    def _keeps_order(self) -> bool:
        return self.aval.cls is not set

    @property
    def _may_have_holes(self) -> bool:
        return self._has_item_type and not self.aval.sites.isdisjoint(current().plan.has_holes)

    def _allow_holes(self) -> None:
        current().decide(current().plan.has_holes.at(*self.aval.sites), can_wait=True)

    def describe(self) -> str:
        return f"a {self.aval.cls.__name__} whose keys depend on the data"

    def as_operand(self) -> Value:
        return current().materialize(self)

    def attribute(self, name: str) -> Any:
        if name in _OF_THE_PRELUDE:
            return operator.attrgetter(_OF_THE_PRELUDE[name])(self)
        getattr(self.aval.cls, name)
        if name == "default_factory":
            return self.aval.limit
        if name in _PARTS:
            return functools.partial(TableView, self, name)
        if name in ("copy", "__getitem__", "__contains__"):
            return getattr(self, name)
        if name not in (_SET_METHODS if self.aval.cls is set else _DICT_METHODS):
            self.refuse_use(f"its `{name}`")
        return functools.partial(run_prelude, getattr(spelled_out, name), self)

    def at(self, index: ops.Integer) -> Any:
        if not self._keeps_order:
            refuse_data(
                "The order of a set whose members depend on the data is not known to compiled code.",
                "if the order does not matter, loop over `sorted(...)` of it, or use a dict, which keeps its order.",
            )
        return super().at(index)

    def take_all(self, made: Any) -> None:
        for key, value in entries_of(made):
            run_prelude(spelled_out.enter, self, key, value)

    def copy(self) -> Any:
        empty = objects.Layout(self.aval.cls, (), self.aval.limit).make([])
        return run_prelude(spelled_out.filled, current().operators.new_table(empty), self)

    keys = refusing("unpacking it with `**`")

    def __getitem__(self, key: Any) -> Any:
        self._check_is_dict("is not subscriptable")
        return run_prelude(spelled_out.load, self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        self._check_is_dict("does not support item assignment")
        run_prelude(spelled_out.store, self, key, value)

    def __delitem__(self, key: Any) -> None:
        self._check_is_dict("doesn't support item deletion")
        run_prelude(spelled_out.discard if self.aval.cls is collections.Counter else spelled_out.remove, self, key)

    def __eq__(self, other: object) -> Any:
        if self.aval.cls is collections.Counter:  # for which a count of 0 is the same as none
            self.refuse_use("comparing it")
        return resolve(other, lambda each: self._is_same_kind(each) and run_prelude(spelled_out.equal, self, each))

    def __ne__(self, other: object) -> Any:
        return ops.logical_not(self == other)

    def __le__(self, other: Any) -> Any:
        return self._on_sets(spelled_out.issuperset, other, self)

    def __ge__(self, other: Any) -> Any:
        return self._on_sets(spelled_out.issuperset, self, other)

    def __hash__(self) -> int:
        raise TypeError(f"unhashable type: '{self.aval.cls.__name__}'")

    def _check_is_dict(self, complaint: str) -> None:
        if self.aval.cls is set:
            raise TypeError(f"'set' object {complaint}")

    def _is_same_kind(self, other: Any) -> bool:
        return issubclass(class_of(other), (set, frozenset) if self.aval.cls is set else dict)

    def _on_sets(self, function: Callable[..., Any], left: Any, right: Any) -> Any:
        if any(class_of(each) is not set for each in (left, right)):
            self.refuse_use("this operator")
        return run_prelude(function, left, right)

    _scramble = staticmethod(hashing.scramble)

    def _same_key(self, stored: Any, key: Any) -> Any:
        def same(a: Any, b: Any) -> Any:
            pair = (a, b)
            if type(a) is type(b) is tuple:  # part by part, since each may be a choice
                return len(a) == len(b) and all_of(current().call(bool)(self._same_key(*each)) for each in zip(a, b))
            if isinstance(a, GrowingList) or isinstance(b, GrowingList):
                are_tuples = all(isinstance(each, (tuple, GrowingTuple)) for each in pair)
                return are_tuples and run_prelude(spelled_out.same_parts, self, *(pair if type(a) is tuple else (b, a)))
            return _outline(a) == _outline(b) and current().call(prelude.same)(*map(_widened, pair))

        return resolve(stored, lambda a: resolve(key, functools.partial(same, a)))

    def _check_findable(self, key: Any) -> None:
        reason = "A NaN is used as a key, which Python would find again only by its identity."
        for part in objects.reachable(key):
            if isinstance(part, GrowingTuple):
                run_prelude(prelude.call_on_each, self._check_findable, part)
            if isinstance(part, Choice):
                part.apply(self._check_findable)
            if isinstance(part, ops.Symbol) and part.value.dtype.kind == "f":
                ops.require(part == part, ConversionError, reason, fix="count NaNs apart from the other keys.")


def _define_operator(name: str, function: Callable[..., Any], update: Callable[..., Any]) -> None:
    def in_place(self: GrowingTable, left: Any, right: Any) -> Any:
        self._on_sets(update, left, right)
        return latest(left)

    def reflected(self: GrowingTable, other: Any) -> Any:
        return in_place(self, other, self) if is_augmented() else self._on_sets(function, other, self)

    setattr(GrowingTable, f"__{name}__", lambda self, other: self._on_sets(function, self, other))
    setattr(GrowingTable, f"__i{name}__", lambda self, other: in_place(self, self, other))
    setattr(GrowingTable, f"__r{name}__", reflected)


for _name, _method, _update in zip(("or", "and", "sub", "xor"), SET_ALGEBRA, SET_UPDATES):
    _define_operator(_name, getattr(spelled_out, _method), getattr(spelled_out, _update))


def _widened(key: Any) -> Any:
    """`np.float32(0.1) == 0.1`, but their hashes differ."""
    return current().call(float)(key) if issubclass(class_of(key), (np.float16, np.float32)) else key


def _outline(key: Any) -> Any:
    """Keys with different outlines are unequal, though NumPy would compare a number with a tuple item by item."""
    if isinstance(key, tuple):
        return [_outline(part) for part in key]
    return isinstance(key, (ops.Symbol, np.number, np.bool_, *objects.NUMBERS))
