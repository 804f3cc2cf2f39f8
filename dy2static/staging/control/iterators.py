"""Iterators that can give their i-th item for a symbolic i, so that a loop over them need not unroll."""

from __future__ import annotations

import abc
import collections
import functools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from dy2static import ops
from dy2static.common.errors import ConversionError
from dy2static.ir.types import TensorType, type_of
from dy2static.ops.core.boxes import Box
from dy2static.ops.core.integers import larger, smaller
from dy2static.ops.core.standins import ArrayConvertible
from dy2static.ops.core.symbols import is_array
from dy2static.ops.numpy.indexing import resolve_slice
from dy2static.staging.attempt import objects
from dy2static.staging.attempt.plan import Site
from dy2static.staging.attempt.session import current, run_prelude
from dy2static.staging.opaque import stand_ins, statements
from dy2static.staging.prelude import iterators, protocols
from dy2static.staging.state.snapshots import refuse_iterator
from dy2static.staging.values.array_likes import Indexable
from dy2static.staging.values.choices import Choice, readable
from dy2static.staging.values.dicts import TableView
from dy2static.staging.values.joins import MAX_OPTIONS
from dy2static.staging.values.lists import GrowingList, checked_index
from dy2static.staging.values.special_methods import (
    class_name,
    find,
    is_custom,
    is_staged,
    may_be_custom,
    special_method,
)
from dy2static.staging.values.text import Text

ENDLESS = 2**63 - 1
LONG_SEQUENCE = 16  # a loop over more numbers than this is staged over an array of them
_SPENT = -1
_COLLECTIONS = (str, bytes, dict, set, frozenset, *objects.DICT_VIEWS)


def known(number: Any, purpose: str) -> Any:
    return current().concrete(number.value, purpose) if isinstance(number, ops.Symbol) else number


class SymbolicRange(ArrayConvertible):
    """A `range` with a symbolic bound."""

    __slots__ = ("count", "start", "step")
    python_type = range

    def __init__(self, start: ops.Integer, step: ops.Integer, count: ops.Integer) -> None:
        self.start, self.step, self.count = start, step, count

    @staticmethod
    def between(start: ops.Integer, stop: ops.Integer, step: ops.Integer) -> SymbolicRange:
        ops.require(step != 0, ValueError, "range() arg 3 must not be zero")
        if type(step) is int and step == 1:
            count = stop if type(start) is int and start == 0 else stop - start
        else:
            count = start - stop if type(step) is int and step == -1 else -((start - stop) // step)
        return SymbolicRange(start, step, larger(count, 0))

    def length(self) -> ops.Integer:
        return self.count

    def attribute(self, name: str) -> Any:
        return getattr(self, name) if name in ("start", "step") else super().attribute(name)

    def at(self, index: ops.Integer) -> ops.Integer:
        return _plus(self.start, index if type(self.step) is int and self.step == 1 else index * self.step)

    def as_array(self, *, is_cast: bool) -> ops.Result:
        reason = "This range is empty, so NumPy makes of it a float64 vector, unlike what it makes of others."
        ops.require(is_cast or self.count > 0, ConversionError, reason, fix="pass a `dtype`.")
        return self.at(current().call(np.arange)(self.count))

    def __getitem__(self, key: Any) -> Any:
        if type(key) is not slice:
            return self.at(checked_index(key, self.count, "range object index out of range"))
        first, step, count = resolve_slice(key, self.count)
        return SymbolicRange(self.at(smaller(first, self.count)), self.step * step, count)

    def __iter__(self) -> Iterator[Any]:
        return Items(lambda: self.count, self.at)


def _plus(offset: ops.Integer, index: ops.Integer) -> ops.Integer:
    return index if type(offset) is int and offset == 0 else offset + index


class Walk(abc.ABC):
    """An iterator. `sites` are those of the growing lists that it reads."""

    drawn = 0
    can_stage = True
    draws_are_pure = True
    sites: frozenset[Site] = frozenset()
    held: Sequence[Any] = ()  # the iterables, walks and functions that it draws on

    def remaining(self) -> ops.Integer:
        """How many items are left, if it `can_stage`."""
        raise NotImplementedError

    def ahead(self, steps: ops.Integer) -> Any:
        """The item that many steps from now."""
        raise NotImplementedError

    @abc.abstractmethod
    def draw(self) -> Any: ...

    def refers_to(self) -> Sequence[Any]:
        return self.held

    def spend(self) -> None:
        """How far it has been advanced now depends on the data."""
        self.drawn = _SPENT
        for part in self.held:
            if isinstance(part, Walk):
                part.spend()

    def check_unchanged(self, goes_on: ops.Boolean) -> None:
        """Call after an iteration of a loop, for the iterators that object to a change in what they run over."""
        for part in self.held:
            if isinstance(part, Walk):
                part.check_unchanged(goes_on)

    def check_not_spent(self) -> None:
        if self.drawn == _SPENT:
            refuse_iterator()

    def __iter__(self) -> Walk:
        return self

    def __next__(self) -> Any:
        self.check_not_spent()
        item = self.draw()
        self.drawn += 1
        return item


class Items(Walk):
    def __init__(
        self, length: Callable[[], ops.Integer], at: Callable[[ops.Integer], Any], subject: Any = None
    ) -> None:
        self._length, self._at, self.held = length, at, [subject]
        if isinstance(subject, GrowingList):
            self.sites = subject.aval.sites
        elif isinstance(subject, (list, tuple)):
            self.can_stage = len(subject) > LONG_SEQUENCE and (
                _is_one_object(subject) or number_class(subject) is not None or _is_many_arrays(subject)
            )

    def remaining(self) -> ops.Integer:
        self.check_not_spent()
        return larger(self._length() - self.drawn, 0) if self.drawn else self._length()

    def ahead(self, steps: ops.Integer) -> Any:
        return self._at(_plus(self.drawn, steps))

    def draw(self) -> Any:
        if self.drawn >= known(self._length(), "as the number of items to iterate over"):
            raise StopIteration
        return self._at(self.drawn)


class _OfFixedSize(Items):
    """The items of a dict or deque, which must not change its size meanwhile."""

    def __init__(self, view: TableView | GrowingList, complaint: str) -> None:
        self._view, self._count, self._complaint = view, view.length(), complaint
        super().__init__(lambda: self._count, view.at)

    def check_unchanged(self, goes_on: ops.Boolean) -> None:
        is_same = ops.logical_not(goes_on) | (self._view.length() == self._count)
        ops.require(is_same, RuntimeError, self._complaint)

    def ahead(self, steps: ops.Integer) -> Any:
        self.check_unchanged(True)
        return super().ahead(steps)


class Combined(Walk):
    """`zip`, `enumerate` and `map`: `combine` of the next item of each of several walks."""

    def __init__(self, combine: Callable[..., Any], parts: Sequence[Walk], *, pure: bool = True) -> None:
        self._combine, self._parts, self.held = combine, parts, [combine, *parts]
        self.can_stage = all(part.can_stage for part in parts) and len(set(parts)) == len(parts) > 0
        self.draws_are_pure = pure and all(part.draws_are_pure for part in parts)
        self.sites = frozenset().union(*(part.sites for part in parts))

    def remaining(self) -> ops.Integer:
        counts = [part.remaining() for part in self._parts]
        return functools.reduce(smaller, [count for count in counts if count is not ENDLESS] or counts)

    def ahead(self, steps: ops.Integer) -> Any:
        return self._combine(*[part.ahead(steps) for part in self._parts])

    def draw(self) -> Any:
        if not self._parts:
            raise StopIteration
        return self._combine(*[next(part) for part in self._parts])


class Plain(Walk):
    """Any other iterable, whose items can only be drawn one by one."""

    can_stage = False

    def __init__(self, iterable: Iterable[Any]) -> None:
        self.held = [start(iterable)]
        self.draws_are_pure = isinstance(iterable, _COLLECTIONS)

    def draw(self) -> Any:
        return advance(*self.held)


def indexing(sequence: Any) -> tuple[Callable[[], Any], Callable[[Any], Any]] | None:
    """A sequence's length, and its item at an index that is in bounds. None if it is not a builtin sequence."""
    if isinstance(sequence, ops.Symbol):
        if not sequence.value.tensor.ndim:
            iter(np.zeros(()) if sequence.value.tensor.is_array else sequence.python_type(0))  # raises Python's error
        return lambda: ops.length(sequence), functools.partial(ops.row, sequence)
    if isinstance(sequence, Indexable):
        return sequence.length, sequence.__getitem__
    if isinstance(sequence, Box):
        box: Any = sequence
        return box.__len__, box.__getitem__
    if type(sequence) is range:
        try:
            count = len(sequence)
        except OverflowError:
            count = ENDLESS
        sequence = SymbolicRange(sequence.start, sequence.step, count)
    if isinstance(sequence, SymbolicRange):
        return lambda: sequence.count, sequence.at
    if isinstance(sequence, GrowingList):
        return sequence.length, sequence.in_turn
    if isinstance(sequence, Text):
        length = sequence.length()
        return lambda: length, sequence.__getitem__
    if isinstance(sequence, Choice) and _is_array_or_numbers(list(sequence.all_options())):
        count = sequence.apply(current().call(len))
        return lambda: count, functools.partial(current().call(operator.getitem), sequence)
    if _is_many_arrays(sequence):  # which becomes an IR list if the index is symbolic
        return sequence.__len__, functools.partial(current().call(operator.getitem), sequence)
    base: Any = list if isinstance(sequence, list) else tuple
    if isinstance(sequence, (list, tuple)) and not is_staged(sequence, "__iter__"):
        item = functools.partial(base.__getitem__, sequence)
        return functools.partial(base.__len__, sequence), (
            lambda i: pick(item(slice(None)), i) if isinstance(i, ops.Symbol) else item(i)
        )
    return None


def _is_many_arrays(items: Any) -> bool:
    """A list of one matrix for each step, say. Exports and XLA are better served by unrolling."""
    if type(items) is not list or len(items) <= MAX_OPTIONS or not all(map(is_array, items)):
        return False
    session = current()
    is_alike = len({(each.value.dtype, each.value.tensor.shape) for each in items}) == 1
    return is_alike and session.has_object_code and bool(session.objects.sites_of(items)) and not _is_one_object(items)


def _is_array_or_numbers(options: list[Any]) -> bool:
    """Of a choice such as `[0.0] if flat else np.linspace(a, b)`, whose length differs from path to path."""
    others = [each for each in options if not (is_array(each) and each.value.tensor.ndim == 1)]
    return len(others) < len(options) and all(type(each) in (list, tuple) and number_class(each) for each in others)


def has_own_iter(iterable: Any) -> bool:
    """Whether the user's code gives its items."""
    if not is_custom(iterable):
        return False
    return is_staged(iterable, "__iter__" if find(type(iterable), "__iter__")[0] else "__getitem__")


def start(iterable: Any) -> Any:
    """`iter(iterable)`."""
    if not has_own_iter(iterable):
        return iter(iterable)
    if not (method := special_method(iterable, "__iter__")):
        return run_prelude(protocols.indexed, iterable)
    iterator = readable(method())
    if not find(type(iterator), "__next__")[0]:
        raise TypeError(f"iter() returned non-iterator of type '{class_name(iterator)}'")
    return iterator


def advance(iterator: Any) -> Any:
    """`next(iterator)`."""
    method = special_method(iterator, "__next__")
    return method() if method else next(iterator)


def own_iterator(iterable: Any) -> Any:
    """For an object whose items the user's code gives, an iterator that a loop can stage and C code may draw from."""
    if stand_ins.is_opaque(iterable):
        return statements.iterate(stand_ins.of(iterable))
    if not has_own_iter(iterable):
        return iterable
    iterator = start(iterable)
    return run_prelude(iterators.drawn, iterator) if is_custom(iterator) else iterator


def unpackable(value: Any, *nesting: Any) -> Any:
    """What Python may unpack in place of `value`. `nesting` is as for the hook `iterable`."""
    if isinstance(value, Choice) and may_be_custom(value):
        value = value.apply(lambda option: tuple(unpackable(option)))
    if has_own_iter(value):
        value = Plain(value)
    if not nesting or not isinstance(value, (tuple, list, Iterator)):
        return value
    items = list(value)
    for place, *inner in nesting:
        if -len(items) <= place < len(items):
            items[place] = unpackable(items[place], *inner)
    return items


def own_mapping(mapping: Any) -> Any:
    """What Python may take as the operand of `**` in place of `mapping`."""
    is_mapping = is_custom(mapping) and find(type(mapping), "keys")[0]
    is_read_by_key = is_mapping and (not isinstance(mapping, dict) or is_staged(mapping, "__iter__"))
    return run_prelude(protocols.to_dict, mapping) if is_read_by_key else mapping


def walk(iterable: Any) -> Walk:
    iterable = readable(iterable)
    if isinstance(iterable, Walk):
        return iterable
    if isinstance(iterable, TableView):
        iterable.close_holes()
        return _OfFixedSize(iterable, "dictionary changed size during iteration")
    if isinstance(iterable, GrowingList) and iterable.python_type is collections.deque:
        return _OfFixedSize(iterable, "deque mutated during iteration")
    if isinstance(iterable, ops.Flat):
        return Items(iterable.length, iterable.__getitem__, iterable)
    if access := indexing(iterable):
        return Items(*access, iterable)
    plain = Plain(iterable)
    (iterator,) = plain.held
    return iterator if isinstance(iterator, Walk) else plain


def backwards(sequence: Any) -> Any:
    sequence = readable(sequence)
    if method := special_method(sequence, "__reversed__"):
        return method()
    if is_staged(sequence, "__getitem__") and not find(type(sequence), "__reversed__")[0]:
        return run_prelude(protocols.backwards, sequence, current().call(len)(sequence))
    sequence = current().call(list)(sequence) if isinstance(sequence, TableView) else sequence
    access = indexing(sequence)
    if access is None:
        return reversed(sequence)
    length, at = access
    count = length()

    def item(index: ops.Integer) -> Any:
        place = count - 1 - index
        reason = "This list shrinks while a loop runs over it in reverse."
        ops.require(length() is count or place < length(), ConversionError, reason, fix="count down in a `while` loop.")
        return at(place)

    return Items(lambda: count, item, sequence)


def counting(start: ops.Integer = 0, step: ops.Integer = 1) -> Walk:
    """`itertools.count`."""
    start, step = ops.as_index(start), ops.as_index(step)
    return Items(lambda: ENDLESS, SymbolicRange(start, step, ENDLESS).at)


def frozen_items(iterable: Any) -> Any:
    """The items as they are now, whatever is later stored in the iterable."""
    if isinstance(iterable, ops.Symbol):
        return current().call(np.copy)(iterable) if iterable.value.tensor.ndim == 1 else iterable  # rows are views
    if isinstance(iterable, GrowingList):
        return iterable.copy()
    return iterable if isinstance(iterable, (range, SymbolicRange)) else tuple(unpackable(iterable))


def crossed(iterables: Sequence[Any]) -> Walk:
    """`itertools.product`."""
    fixed = list(map(frozen_items, iterables))
    parts = [walk(each) for each in fixed]
    counts = [len(each) if isinstance(each, tuple) else part.remaining() for each, part in zip(fixed, parts)]

    def item(index: ops.Integer) -> tuple[Any, ...]:
        places = []
        for count in reversed(counts[1:]):
            index, place = divmod(index, count)
            places.append(place)
        return tuple(part.ahead(place) for part, place in zip(parts, reversed([*places, index])))

    total = functools.reduce(operator.mul, counts, 1)
    product = Items(lambda: total, item, tuple(fixed))
    product.can_stage = all(part.can_stage for part in parts)
    return product


def number_class(items: Sequence[Any]) -> type | None:
    """The one class of all the items, if they are numbers or NumPy scalars."""
    classes = set()
    for item in items:
        tensor = item.value.type if isinstance(item, ops.Symbol) else type_of(item)
        if not isinstance(tensor, TensorType) or tensor.is_array or (type(item) is int and abs(item) > ENDLESS):
            return None
        classes.add(item.python_type if isinstance(item, ops.Symbol) else type(item))
    return classes.pop() if len(classes) == 1 else None


def _is_one_object(items: Sequence[Any]) -> bool:
    """As in `[x] * n`."""
    return len(set(map(id, items))) == 1


def pick(items: Sequence[Any], index: ops.Integer) -> Any:
    """`items[index]` for a symbolic index that is in bounds and not negative."""
    if _is_one_object(items):
        return items[0]
    cls = number_class(items)
    if cls is None:
        return items[known(index, "as an index into a list or tuple")]
    item = ops.row(current().call(np.array)(list(items)), index)
    return item if issubclass(cls, np.generic) else ops.get_attribute(item, "item")()
