"""The builtins and `itertools` functions that make iterators, when their arguments are staged."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from dy2static import ops
from dy2static.common.errors import ConversionError
from dy2static.ops.core.boxes import unboxed
from dy2static.ops.core.integers import larger
from dy2static.ops.core.standins import StandIn
from dy2static.staging import prelude
from dy2static.staging.attempt import objects
from dy2static.staging.attempt.session import current, run_prelude
from dy2static.staging.control import iterators
from dy2static.staging.opaque.stand_ins import is_opaque
from dy2static.staging.prelude import NOTHING
from dy2static.staging.prelude import iterators as spelled_out
from dy2static.staging.python.items import get_item
from dy2static.staging.state.snapshots import refuse_iterator
from dy2static.staging.values.abstract_values import Compound
from dy2static.staging.values.generators import StagedGenerator
from dy2static.staging.values.lists import GrowingList
from dy2static.staging.values.registry import implements, is_plain

SMALL_POOL = 6  # combinations of up to this many Python values are left to `itertools`

implements(reversed)(iterators.backwards)
implements(filter)(functools.partial(run_prelude, spelled_out.filtered))


@implements(range)
def _range(*bounds: ops.Integer) -> Any:
    numbers = [ops.as_index(bound) if isinstance(bound, StandIn) else bound for bound in map(unboxed, bounds)]
    if not any(isinstance(number, ops.Symbol) for number in numbers):
        return range(*numbers)
    range(*[1 if isinstance(number, ops.Symbol) else number for number in numbers])  # Python checks the rest
    start, stop, step = (0, *numbers, 1) if len(numbers) == 1 else (*numbers, 1)[:3]
    return iterators.SymbolicRange.between(*map(ops.as_index, (start, stop, step)))


@implements(enumerate)
def _enumerate(iterable: Any, start: ops.Integer = 0) -> Any:
    iterable = iterators.own_iterator(iterable)
    if isinstance(iterable, StagedGenerator):
        return run_prelude(spelled_out.numbered, iterable, ops.as_index(start))
    return iterators.Combined(
        lambda item, number: (number, item), [iterators.walk(iterable), iterators.counting(start)]
    )


class Spread:
    """Stands for all the arguments of `zip(*rows)`, where the number of rows depends on the data."""

    def __init__(self, rows: GrowingList, width: int) -> None:
        self._rows, self._width = rows, width

    @staticmethod
    def arguments(rows: Any, function: Any) -> Any:
        item = rows.aval.item if isinstance(rows, GrowingList) and function is zip else None
        is_row = isinstance(item, Compound) and issubclass(item.layout.cls, (tuple, list))
        return [Spread(rows, len(item.parts))] if is_row else rows  # type: ignore[union-attr]

    def columns(self) -> Any:
        reason = "`zip(*rows)` is given no rows, so it would give no columns."
        ops.require(self._rows.length() > 0, ConversionError, reason, fix="test for an empty list first.")
        return iterators.walk(tuple(run_prelude(prelude.column, self._rows, place) for place in range(self._width)))


def _if_opaque(iterable: Any) -> Any:
    return iterators.own_iterator(iterable) if is_opaque(iterable) else iterable


@implements(zip)
def _zip(*iterables: Any, strict: bool = False) -> Any:
    if iterables and isinstance(iterables[0], Spread):
        return iterables[0].columns()
    iterables = tuple(map(_if_opaque, iterables))
    others = [place for place, each in enumerate(iterables) if not iterators.indexing(each)]
    if len(others) == 1 and isinstance(iterables[place := others[0]], StagedGenerator) and not strict:
        return run_prelude(spelled_out.zipped, iterables[:place], iterables[place], iterables[place + 1 :])
    parts = [iterators.walk(iterable) for iterable in iterables]
    if any(part.can_stage and isinstance(part.remaining(), ops.Symbol) for part in parts):
        for each, part in zip(iterables, parts):  # a few numbers must not make the loop unroll
            part.can_stage |= type(each) in (list, tuple) and iterators.number_class(each) is not None
    combined = iterators.Combined(lambda *each: each, parts)
    if not strict:
        return combined
    if not combined.can_stage:
        return zip(*parts, strict=True)
    for part in parts[1:]:
        same = part.remaining() == parts[0].remaining()
        if same is False:
            return zip(*parts, strict=True)
        reason = "The arguments of `zip(strict=True)` differ in length."
        ops.require(same, ConversionError, reason, fix="test the lengths with `if`, and raise the error yourself.")
    return combined


@implements(map)
def _map(function: Any, first: Any, /, *others: Any) -> Any:
    if isinstance(first := _if_opaque(first), StagedGenerator) and not others:
        return run_prelude(spelled_out.mapping, function, first)
    return iterators.Combined(current().call(function), [iterators.walk(each) for each in (first, *others)], pure=False)


@implements(itertools.count)
def _count(start: Any = 0, step: Any = 1) -> Any:
    return (
        iterators.counting(start, step)
        if iterators.number_class([start, step]) is int
        else itertools.count(start, step)
    )


@implements(itertools.product)
def _product(*iterables: Any, repeat: int = 1) -> Any:
    fixed = [each if iterators.indexing(each) else tuple(each) for each in iterables]
    return iterators.crossed(fixed * repeat)


@implements(np.ndindex)
def _ndindex(*shape: Any) -> Any:
    lengths = shape[0] if len(shape) == 1 and isinstance(shape[0], tuple) else shape
    lengths = tuple(map(ops.as_index, lengths))
    for extent in lengths:
        ops.require(extent >= 0, ValueError, "negative dimensions are not allowed")
    return iterators.crossed([_range(extent) for extent in lengths])


@implements(np.ndenumerate)
def _ndenumerate(arr: Any) -> Any:
    array = current().call(np.asarray)(arr)
    return iterators.Combined(lambda index: (index, array[index]), [_ndindex(ops.get_attribute(array, "shape"))])


@implements(iter)
def _iter(iterable: Any, *sentinel: Any) -> Any:
    if sentinel:
        return iter(current().call(iterable), *sentinel)
    is_direct = isinstance(iterable, StagedGenerator) or iterators.has_own_iter(iterable)
    return iterators.start(iterable) if is_direct else iterators.walk(iterable)


@implements(next)
def _next(iterator: Any, default: Any = NOTHING, /) -> Any:
    snapshots = current().objects.snapshots
    if isinstance(iterator, StagedGenerator) and iterator.can_push:
        return run_prelude(prelude.first, iterator, default)
    if snapshots and snapshots[-1].holds(iterator) and not objects.is_record(iterator):
        refuse_iterator()
    current().count_step()
    try:
        return iterators.advance(iterator)
    except StopIteration:
        if default is NOTHING:
            raise
    return default


def _is_small(value: Any) -> bool:
    """Whether `itertools` itself can take it, and the loop over the result may unroll."""
    return is_plain(value) and len(value) <= SMALL_POOL


def _spelled_out(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if all(objects.is_value(each) or _is_small(each) for each in (*args, *kwargs.values())):
        return function(*args, **kwargs)
    return run_prelude(getattr(spelled_out, function.__name__), *args, **kwargs)


for _name in ["chain", "filterfalse", "takewhile", "dropwhile", "compress", "starmap", "accumulate", "pairwise"]:
    implements(getattr(itertools, _name))(functools.partial(_spelled_out, getattr(itertools, _name)))


@implements(itertools.repeat)
def _repeat(object: Any, times: ops.Integer = iterators.ENDLESS) -> Any:
    count = times if times is iterators.ENDLESS else larger(ops.as_index(times), 0)
    return iterators.Items(lambda: count, lambda index: object, lambda: object)


@implements(itertools.cycle)
def _cycle(iterable: Any, /) -> Any:
    if not iterators.indexing(iterable):
        return itertools.cycle(iterable)
    pool = iterators.frozen_items(iterable)
    count = current().call(len)(pool)
    return iterators.Items(
        lambda: ops.select(count > 0, iterators.ENDLESS, 0), lambda i: get_item(pool, i % count), lambda: pool
    )


@implements(itertools.islice)
def _islice(iterable: Any, /, *bounds: ops.Integer | None) -> Any:
    itertools.islice((), *[1 if isinstance(bound, StandIn) else bound for bound in bounds])  # Python checks these
    part = slice(*[None if bound is None else ops.as_index(bound) for bound in bounds])
    start, step = 0 if part.start is None else part.start, 1 if part.step is None else part.step
    is_valid = (start >= 0) & (step > 0) & (part.stop is None or part.stop >= 0)
    ops.require(is_valid, ConversionError, "A bound of `islice` is negative, or its step is 0.", fix="correct it.")
    return run_prelude(spelled_out.sliced, iterable, start, part.stop, step)


def _pool(iterable: Any) -> Any:
    return iterators.frozen_items(iterable if iterators.indexing(iterable) else current().call(list)(iterable))


def _combinations(function: Callable[..., Any], /, iterable: Any, r: ops.Integer) -> Any:
    pool, count = _pool(iterable), iterators.known(r, "as the length of each tuple")
    if _is_small(pool) or count < 0:
        return function(pool if count >= 0 else (), count)
    return run_prelude(spelled_out.choosing, pool, count, 0, int(function is itertools.combinations))


for _function in (itertools.combinations, itertools.combinations_with_replacement):
    implements(_function)(functools.partial(_combinations, _function))


@implements(itertools.permutations)
def _permutations(iterable: Any, r: ops.Integer | None = None) -> Any:
    pool = _pool(iterable)
    count = iterators.known(current().call(len)(pool) if r is None else r, "as the length of each tuple")
    if count < 0 or (_is_small(pool) and len(pool) < SMALL_POOL):
        return itertools.permutations(pool if count >= 0 else (), count)
    return run_prelude(spelled_out.arranging, pool, count, ())
