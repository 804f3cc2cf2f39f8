"""The builtins and standard-library functions that need another meaning when their arguments are staged."""

from __future__ import annotations

import collections
import contextlib
import copy
import dataclasses
import functools
import heapq
import itertools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from dy2static import ops
from dy2static.errors import ConversionError
from dy2static.ir.types import INT64, Dim, array_type
from dy2static.ops.boxes import unboxed
from dy2static.ops.standins import StandIn
from dy2static.staging import attributes, containers, effects, items, prelude, walks
from dy2static.staging.choices import COMPARISONS, resolve, resolve_nested
from dy2static.staging.comparing import compare
from dy2static.staging.containers import Layout
from dy2static.staging.exporting import call_at_run_time
from dy2static.staging.generators import StagedGenerator
from dy2static.staging.heap import refuse_iterator
from dy2static.staging.lists import GrowingList, new_list
from dy2static.staging.prelude import NOTHING
from dy2static.staging.session import current, run_prelude
from dy2static.staging.text import Text, build_text
from dy2static.staging.truth import identical, length, truth

IMPLEMENTATIONS: dict[int, Callable[..., Any]] = effects.implementations()


def _implements(*functions: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(implementation: Callable[..., Any]) -> Callable[..., Any]:
        IMPLEMENTATIONS.update((id(function), implementation) for function in functions)
        return implementation

    return register


_implements(len)(length)
_implements(reversed)(walks.backwards)
_implements(operator.truth)(truth)
_implements(operator.not_)(lambda value: ops.logical_not(truth(value)))
_implements(operator.is_)(identical)
_implements(operator.is_not)(lambda a, b: ops.logical_not(identical(a, b)))
_implements(operator.contains)(lambda container, item: items.contains(item, container))
_implements(operator.getitem)(items.get_item)
_implements(operator.setitem)(items.set_item)
_implements(operator.index)(lambda value: resolve(value, ops.as_index))
_implements(object.__getattribute__)(attributes.get_plainly)
_implements(object.__setattr__)(attributes.set_plainly)
_implements(bool)(lambda value=False: truth(value))
_implements(any)(functools.partial(run_prelude, prelude.any_true))
_implements(all)(functools.partial(run_prelude, prelude.all_true))
for _name in COMPARISONS:
    _implements(getattr(operator, _name))(functools.partial(compare, _name))
for _function in (str, repr, ascii, format):
    _implements(_function)(functools.partial(build_text, _function))


def _is_plain(*values: Any) -> bool:
    """Whether the real builtin can take these, and so be both quick and exact."""
    return all(type(value) is range or containers.parts(value) is not None for value in values) and not any(
        isinstance(part, StandIn) or containers.is_record(part) for part in containers.reachable(values)
    )


# Iteration


@_implements(range)
def _range(*bounds: Any) -> Any:
    def make(resolved: tuple[Any, ...]) -> Any:
        numbers = [ops.as_index(bound) if isinstance(bound, ops.Symbol) else bound for bound in resolved]
        if not any(isinstance(number, ops.Symbol) for number in numbers):
            return range(*numbers)
        range(*[1 if isinstance(number, ops.Symbol) else number for number in numbers])  # Python checks the rest
        start, stop, step = (0, *numbers, 1) if len(numbers) == 1 else (*numbers, 1)[:3]
        return walks.SymbolicRange.between(*map(ops.as_index, (start, stop, step)))

    return resolve_nested(tuple(map(unboxed, bounds)), make)


@_implements(enumerate)
def _enumerate(iterable: Any, start: Any = 0) -> Any:
    if isinstance(iterable, StagedGenerator):
        return run_prelude(prelude.numbered, iterable, ops.as_index(start))
    return walks.Combined(lambda item, number: (number, item), [walks.walk(iterable), walks.counting(start)])


@_implements(zip)
def _zip(*iterables: Any, strict: bool = False) -> Any:
    parts = [walks.walk(iterable) for iterable in iterables]
    combined = walks.Combined(lambda *each: each, parts)
    if strict and not combined.can_stage:
        return zip(*parts, strict=True)
    for part in parts[1:] if strict else ():
        same = part.remaining() == parts[0].remaining()
        if same is False:
            return zip(*parts, strict=True)
        ops.require(same, ConversionError, "The arguments of `zip(strict=True)` differ in length.", fix="trim them.")
    return combined


@_implements(map)
def _map(function: Any, first: Any, /, *others: Any) -> Any:
    return walks.Combined(current().call(function), [walks.walk(each) for each in (first, *others)], pure=False)


_implements(filter)(functools.partial(run_prelude, prelude.filtered))


def _on_heap(function: Any, heap: Any, /, *item: Any) -> Any:
    if isinstance(heap, list) and not containers.holds_stand_in((heap, item)):
        return items.change(heap, function, *item)
    return run_prelude(getattr(prelude, function.__name__), heap, *item)


for _heap_function in (heapq.heappush, heapq.heappop, heapq.heapreplace, heapq.heappushpop, heapq.heapify):
    _implements(_heap_function)(functools.partial(_on_heap, _heap_function))


@_implements(itertools.count)
def _count(start: Any = 0, step: Any = 1) -> Any:
    return walks.counting(start, step) if walks.number_class([start, step]) is int else itertools.count(start, step)


@_implements(itertools.product)
def _product(*iterables: Any, repeat: int = 1) -> Any:
    fixed = [each if walks.indexing(each) else tuple(each) for each in iterables]
    return walks.crossed(fixed * repeat)


@_implements(np.ndindex)
def _ndindex(*shape: Any) -> Any:
    lengths = shape[0] if len(shape) == 1 and isinstance(shape[0], tuple) else shape
    for extent in lengths:
        ops.require(extent >= 0, ValueError, "negative dimensions are not allowed")
    return walks.crossed([_range(extent) for extent in lengths])


@_implements(np.ndenumerate)
def _ndenumerate(arr: Any) -> Any:
    array = current().call(np.asarray)(arr)
    return walks.Combined(lambda index: (index, array[index]), [_ndindex(ops.get_attribute(array, "shape"))])


@_implements(iter)
def _iter(iterable: Any, *sentinel: Any) -> Any:
    return iter(current().call(iterable), *sentinel) if sentinel else walks.walk(iterable)


@_implements(next)
def _next(iterator: Any, default: Any = NOTHING, /) -> Any:
    snapshots = current().ledger.snapshots
    if isinstance(iterator, StagedGenerator) and iterator.can_push:
        return run_prelude(prelude.first, iterator, default)
    if snapshots and snapshots[-1].holds(iterator) and not containers.is_record(iterator):
        refuse_iterator()
    current().count_step()
    return next(iterator) if default is NOTHING else next(iterator, default)


# Consumers of iterables


def _is_staged_iterable(iterable: Any) -> bool:
    if isinstance(iterable, walks.Walk):
        return iterable.can_stage and (not iterable.draws_are_pure or isinstance(iterable.remaining(), ops.Symbol))
    return isinstance(iterable, (StandIn, StagedGenerator))


@_implements(list)
def _list(iterable: Any = (), /) -> Any:
    return run_prelude(prelude.to_list, iterable) if _is_staged_iterable(iterable) else new_list(list(iterable))


@_implements(collections.deque)
def _deque(iterable: Any = (), maxlen: Any = None) -> Any:
    if maxlen is None and _is_staged_iterable(iterable):
        return run_prelude(prelude.to_deque, iterable)
    return new_list(collections.deque(iterable, maxlen))


@_implements(sum)
def _sum(iterable: Any, /, start: Any = 0) -> Any:
    return sum(iterable, start) if _is_plain(iterable, [start]) else run_prelude(prelude.total, iterable, start)


@_implements(math.prod)
def _prod(iterable: Any, /, *, start: Any = 1) -> Any:
    plain = _is_plain(iterable, [start])
    return math.prod(iterable, start=start) if plain else run_prelude(prelude.product, iterable, start)


@_implements(functools.reduce)
def _reduce(function: Any, iterable: Any, /, initial: Any = NOTHING) -> Any:
    return run_prelude(prelude.fold, function, iterable, initial)


def _extreme(builtin: Any, beats: Any, /, *args: Any, key: Any = None, default: Any = NOTHING) -> Any:
    candidates = args[0] if len(args) == 1 else args
    if not args or (key is None and _is_plain(candidates)) or (len(args) > 1 and default is not NOTHING):
        return builtin(*args) if default is NOTHING else builtin(*args, default=default)
    try:
        builtin(())
    except ValueError as error:
        complaint = str(error)
    if key is None:
        return run_prelude(prelude.extreme, candidates, beats, default, complaint)
    return run_prelude(prelude.extreme_by, candidates, key, beats, default, complaint)


_implements(min)(functools.partial(_extreme, min, operator.lt))
_implements(max)(functools.partial(_extreme, max, operator.gt))


def sorting_order(keys: Any, reverse: bool) -> Any:
    return np.array(sorted(range(len(keys)), key=keys.__getitem__, reverse=reverse), INT64)


@_implements(sorted)
def _sorted(iterable: Any, /, *, key: Any = None, reverse: Any = False) -> Any:
    values = iterable if isinstance(iterable, (list, tuple, GrowingList)) else _list(iterable)
    keys = values if key is None else run_prelude(prelude.mapped, key, values)
    if not containers.holds_stand_in((keys, reverse)):
        return new_list([values[place] for place in sorting_order(keys, reverse)])
    count = Dim() if isinstance(keys, GrowingList) else len(keys)
    (order,) = call_at_run_time("sorted", sorting_order, [keys, reverse], {}, [array_type(INT64, (count,))])
    return run_prelude(prelude.reordered, values, ops.wrap(order))  # Python's own sort, so ties and NaNs agree


# Types and attributes


def _class_of(value: Any) -> type:
    return value.python_type if isinstance(value, StandIn) else type(value)


@_implements(type)
def _type(value: Any, /, *class_parts: Any) -> Any:
    return type(value, *class_parts) if class_parts else resolve(value, _class_of)


@_implements(isinstance)
def _isinstance(value: Any, classes: Any, /) -> Any:
    return resolve(
        value, lambda x: issubclass(x.python_type, classes) if isinstance(x, StandIn) else isinstance(x, classes)
    )


@_implements(callable)
def _callable(value: Any, /) -> Any:
    return resolve(value, lambda x: any("__call__" in vars(cls) for cls in _class_of(x).__mro__))


def _attribute_name(name: Any) -> Any:
    return name.known() if isinstance(name, Text) else name


@_implements(getattr)
def _getattr(owner: Any, name: Any, default: Any = NOTHING, /) -> Any:
    def get(resolved: tuple[Any, Any]) -> Any:
        try:
            return attributes.get_attribute(resolved[0], _attribute_name(resolved[1]))
        except AttributeError:
            if default is NOTHING:
                raise
        return default

    return resolve(owner, lambda each: resolve(name, lambda option: get((each, option))))


@_implements(hasattr)
def _hasattr(owner: Any, name: Any, /) -> Any:
    def has(option: Any) -> bool:
        if isinstance(option, StandIn):
            return hasattr(option.python_type, name)
        return _getattr(option, name, has) is not has

    return resolve(owner, has)


@_implements(setattr)
def _setattr(owner: Any, name: Any, value: Any, /) -> None:
    attributes.set_attribute(owner, _attribute_name(name), value)


@_implements(vars)
def _vars(owner: Any, /) -> Any:
    return attributes.get_attribute(owner, "__dict__")


@_implements(np.errstate)
def _errstate(**settings: Any) -> Any:
    if set(settings.values()) - {"ignore", "warn", None}:
        current().refuse_finally(
            "Compiled code does not track floating-point errors, so `np.errstate` can only ignore them or warn.",
            "test the result with `np.isfinite`.",
        )
    return contextlib.nullcontext()


# Copies


def _copy_with(value: Any, copy_part: Callable[[Any], Any], hook: str) -> Any:
    if isinstance(value, ops.Symbol):
        return copy.copy(value)
    if isinstance(value, GrowingList):
        return value.copy() if hook == "__copy__" else run_prelude(prelude.mapped, copy.deepcopy, value)
    contents = containers.parts(attributes.detached(value))
    if contents is None and not isinstance(value, StandIn) and (containers.is_value(value) or callable(value)):
        return value
    hooks = (hook,) if dataclasses.is_dataclass(value) else (hook, "__setstate__")
    customised = containers.is_record(value) and any(hasattr(type(value), name) for name in hooks)
    if contents is None or customised:
        current().refuse(f"Copying this {_class_of(value).__name__} cannot be compiled.", "copy its parts instead.")
    return new_list(Layout.of(value, contents).make([copy_part(part) for part in contents.values()]))


@_implements(copy.copy)
def _copy(x: Any) -> Any:
    return resolve(x, lambda value: _copy_with(value, lambda part: part, "__copy__"))


@_implements(copy.deepcopy)
def _deepcopy(x: Any) -> Any:
    copies: dict[int, tuple[Any, Any]] = {}

    def deep(value: Any) -> Any:
        if id(value) not in copies:
            copies[id(value)] = (value, resolve(value, lambda option: _copy_with(option, deep, "__deepcopy__")))
        return copies[id(value)][1]

    return deep(x)


@_implements(dataclasses.replace)
def _replace(obj: Any, /, **changes: Any) -> Any:
    def rebuilt(record: Any) -> Any:
        kept = (field.name for field in dataclasses.fields(record) if field.init and field.name not in changes)
        return current().call(type(record))(
            **{name: attributes.get_attribute(record, name) for name in kept}, **changes
        )

    return resolve(obj, rebuilt)


_implements(dataclasses.asdict)(lambda obj, **options: dataclasses.asdict(_deepcopy(obj), **options))
_implements(dataclasses.astuple)(lambda obj, **options: dataclasses.astuple(_deepcopy(obj), **options))
