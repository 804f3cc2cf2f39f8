"""The builtins and standard-library functions that need another meaning when their arguments are staged."""

from __future__ import annotations

import abc
import bisect
import collections
import copy
import dataclasses
import functools
import heapq
import importlib
import math
import operator
import sys
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from dy2static import ops
from dy2static.ir.types import INT64, PYTHON_INT, Dim, Type, array_type, type_of
from dy2static.ops.core.boxes import Box
from dy2static.ops.core.standins import Opaque, StandIn
from dy2static.staging import prelude
from dy2static.staging.attempt import objects
from dy2static.staging.attempt.guards import MISSING, Source
from dy2static.staging.attempt.objects import Layout
from dy2static.staging.attempt.session import current, run_prelude
from dy2static.staging.attempt.specialization import concrete
from dy2static.staging.control import iterators
from dy2static.staging.control.branches import branch
from dy2static.staging.control.truth import identical, length, truth
from dy2static.staging.prelude import NOTHING, ordering
from dy2static.staging.prelude import tables as prelude_tables
from dy2static.staging.python import attributes, items
from dy2static.staging.python.comparing import compare, holds, same_item, sortable
from dy2static.staging.state import memory_maps
from dy2static.staging.state.library_objects import LibraryObject
from dy2static.staging.state.variables import imported
from dy2static.staging.values import boxes, dicts
from dy2static.staging.values.choices import COMPARISONS, Forwarding, alternatives, resolve, resolve_nested
from dy2static.staging.values.generators import StagedGenerator
from dy2static.staging.values.lists import GrowingList
from dy2static.staging.values.making import new_list, new_table
from dy2static.staging.values.materializing import call_at_run_time
from dy2static.staging.values.pools import references_in
from dy2static.staging.values.registry import implements, is_plain
from dy2static.staging.values.special_methods import class_of, defines, find, guard_bases, is_users_class
from dy2static.staging.values.text import Text, ask, build_text
from dy2static.transformers import UNBOUND

implements(len)(lambda value, /: value.length() if isinstance(value, LibraryObject) else length(value))
implements(operator.truth)(truth)
implements(operator.not_)(lambda value: ops.logical_not(truth(value)))
implements(operator.is_)(identical)
implements(prelude.same)(same_item)
implements(hash)(lambda value: hash(items.as_key(set(), value)))
implements(sys.exit)(functools.partial(run_prelude, prelude.leave))
implements(operator.is_not)(lambda a, b: ops.logical_not(identical(a, b)))
implements(operator.contains)(lambda container, item: items.contains(item, container))
implements(operator.getitem)(items.get_item)
implements(operator.setitem)(items.set_item)
implements(operator.index)(lambda value: resolve(value, ops.as_index))
implements(operator.call)(attributes.call)
implements(importlib.import_module)(imported)
implements(object.__getattribute__, type.__getattribute__)(attributes.get_plainly)
implements(object.__setattr__, type.__setattr__)(attributes.set_plainly)
implements(object.__delattr__, type.__delattr__)(lambda owner, name, /: attributes.set_plainly(owner, name, UNBOUND))
implements(bool)(lambda value=False: truth(value))
implements(any)(functools.partial(run_prelude, prelude.any_true))
implements(all)(functools.partial(run_prelude, prelude.all_true))
for _name in COMPARISONS:
    implements(getattr(operator, _name))(functools.partial(compare, _name))
for _function in (str, repr, ascii, format, chr):
    implements(_function)(functools.partial(build_text, _function))


def _from_text(function: Any, answer: Type, /, *args: Any, **kwargs: Any) -> Any:
    """`int`, `float` or `ord`."""
    if args and isinstance(args[0], Text) and not kwargs:
        return ask(function, answer, *args)
    implementation = ops.implementation(function)
    if implementation is None:
        return resolve_nested(args, lambda given: function(*given, **kwargs))
    return resolve_nested(args, lambda given: boxes.call(function, implementation, *given, **kwargs))


for _converter, _answer in ((int, PYTHON_INT), (ord, PYTHON_INT), (float, type_of(0.0))):
    implements(_converter)(functools.partial(_from_text, _converter, _answer))


# Consumers of iterables


def _is_staged_iterable(iterable: Any) -> bool:
    if isinstance(iterable, iterators.Walk):
        return iterable.can_stage and (not iterable.draws_are_pure or isinstance(iterable.remaining(), ops.Symbol))
    return isinstance(iterable, (StandIn, StagedGenerator))


@implements(list)
def _list(iterable: Any = (), /) -> Any:
    iterable = iterators.own_iterator(iterable)
    return run_prelude(prelude.to_list, iterable) if _is_staged_iterable(iterable) else new_list(list(iterable))


@implements(tuple)
def _tuple(iterable: Any = (), /) -> Any:
    """Its length is compiled in wherever it can be, since a tuple is most often a shape or an index."""
    if isinstance(iterable, Forwarding):
        return iterable.apply(_tuple)
    if isinstance(iterable, GrowingList) and iterable.python_type is tuple:
        return iterable
    values = _list(iterable) if isinstance(iterable, (StagedGenerator, GrowingList)) else iterable
    if not isinstance(values, GrowingList):
        return tuple(values)
    count = concrete(values.length().value, "as the length of a tuple", or_missing=True)
    return values.as_tuple() if count is MISSING else tuple(values)


@implements(collections.deque)
def _deque(iterable: Any = (), maxlen: Any = None) -> Any:
    if maxlen is None and _is_staged_iterable(iterable):
        return run_prelude(prelude.to_deque, iterable)
    return new_list(collections.deque(iterable, maxlen))


@implements(prelude_tables.unordered)
def _unordered(iterable: Any) -> Any:
    return dicts.TableView(iterable, "keys") if isinstance(iterable, dicts.GrowingTable) else iterable


def _table(cls: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`dict`, `set`, `Counter` or `defaultdict`."""
    settings, given = (args[:1], args[1:]) if cls is collections.defaultdict else ((), args)
    if len(given) == 1 and items.has_data_keys(given[0], pairs=cls in (dict, collections.defaultdict)):
        return run_prelude(prelude_tables.filled, new_table(cls(*settings)), *given, **kwargs)
    return new_table(cls(*args, **kwargs))


for _class in dicts.CLASSES:
    implements(_class)(functools.partial(_table, _class))


@implements(sum)
def _sum(iterable: Any, /, start: Any = 0) -> Any:
    iterable = _unordered(iterable)
    return sum(iterable, start) if is_plain(iterable, [start]) else run_prelude(prelude.total, iterable, start)


@implements(math.prod)
def _prod(iterable: Any, /, *, start: Any = 1) -> Any:
    plain = is_plain(iterable, [start])
    return math.prod(iterable, start=start) if plain else run_prelude(prelude.product, iterable, start)


@implements(functools.reduce)
def _reduce(function: Any, iterable: Any, /, initial: Any = NOTHING) -> Any:
    return run_prelude(prelude.fold, function, iterable, initial)


def _extreme(builtin: Any, beats: Any, /, *args: Any, key: Any = None, default: Any = NOTHING) -> Any:
    candidates = args if len(args) != 1 else args[0] if key else _unordered(args[0])  # a key could make ties
    if not args or (key is None and is_plain(candidates)) or (len(args) > 1 and default is not NOTHING):
        return builtin(*args) if default is NOTHING else builtin(*args, default=default)
    try:
        builtin(())
    except ValueError as error:
        complaint = str(error)
    if key is None:
        return run_prelude(prelude.extreme, candidates, beats, default, complaint)
    return run_prelude(prelude.extreme_by, candidates, key, beats, default, complaint)


implements(min)(functools.partial(_extreme, min, functools.partial(holds, "lt")))
implements(max)(functools.partial(_extreme, max, functools.partial(holds, "gt")))


def sorting_order(keys: Any, reverse: bool) -> Any:
    return np.array(sorted(range(len(keys)), key=keys.__getitem__, reverse=reverse), INT64)


@implements(sorted)
def _sorted(iterable: Any, /, *, key: Any = None, reverse: Any = False) -> Any:
    iterable = iterators.own_iterator(iterable if key else _unordered(iterable))
    values = iterable if isinstance(iterable, (list, tuple, GrowingList)) else _list(iterable)
    keys = values if key is None else run_prelude(prelude.mapped, key, values)
    if not objects.holds_stand_in((keys, reverse)):
        return new_list([values[place] for place in sorting_order(sortable(keys), reverse)])
    count = Dim() if isinstance(keys, GrowingList) else len(keys)
    (order,) = call_at_run_time("sorted", sorting_order, [keys, reverse], {}, [array_type(INT64, (count,))])
    return run_prelude(prelude.reordered, values, ops.wrap(order))  # Python's own sort, so ties and NaNs agree


def _on_ordered(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A function of `heapq` or `bisect`. Those that change a list take it first."""
    given = (*args, *kwargs.values())
    if args and all(objects.is_value(each) or is_plain(each) for each in given):
        if function.__name__.startswith(("heap", "insort")):
            return items.change(args[0], function, *args[1:], **kwargs)
        result = function(*args, **kwargs)
        return new_list(result) if function in (heapq.nsmallest, heapq.nlargest) else result
    return run_prelude(getattr(ordering, function.__name__), *args, **kwargs)


for _ordered in (
    *(heapq.heappush, heapq.heappop, heapq.heapreplace, heapq.heappushpop, heapq.heapify),
    *(heapq.nsmallest, heapq.nlargest),
    *(bisect.bisect_left, bisect.bisect_right, bisect.insort_left, bisect.insort_right),
):
    implements(_ordered)(functools.partial(_on_ordered, _ordered))


# Types and attributes


@implements(type)
def _type(value: Any, /, *class_parts: Any) -> Any:
    for option in alternatives(value):
        memory_maps.check_class_is_known(option)
    return type(value, *class_parts) if class_parts else resolve(value, class_of)


@implements(isinstance)
def _isinstance(value: Any, classes: Any, /) -> Any:
    if isinstance(value, iterators.Walk) and len({issubclass(each, classes) for each in (zip, map, enumerate)}) > 1:
        current().refuse("The class of this iterator is not known to compiled code.", "keep a flag beside it.")
    return resolve(classes, lambda each: resolve(value, lambda x: _is_among(x, each, "__instancecheck__")))


@implements(issubclass)
def _issubclass(cls: Any, classes: Any, /) -> Any:
    return resolve(classes, lambda each: resolve(cls, lambda x: _is_among(x, each, "__subclasscheck__")))


def _is_among(value: Any, classes: Any, check: str) -> Any:
    """`isinstance` or `issubclass`, according to the metaclass's method that answers it."""
    session = current()
    if isinstance(classes, (tuple, types.UnionType)):
        return _is_among_any(value, classes if isinstance(classes, tuple) else classes.__args__, check)
    is_instance = check == "__instancecheck__"
    if classes is np.memmap:
        memory_maps.check_class_is_known(value)
    cls = class_of(value) if is_instance else value
    definer, _ = find(type(classes), check)
    if definer and is_users_class(definer) and not (is_instance and cls is classes):
        return truth(session.call(attributes.special(classes, check))(value))
    source = session.objects.source_of(value) if is_instance else None
    may_pose = is_instance and find(cls, "__class__")[0] is not object
    may_look_inside = may_pose or definer not in (type, abc.ABCMeta)
    if source and may_look_inside and (isinstance(value, Opaque) or session.objects.is_outside(value)):
        if any(holder == id(source.value) for holder, _ in session.objects.overlay) and definer is not type:
            session.refuse("This tests an object whose attributes have just changed.", "test with `hasattr` instead.")
        answer = source.through(f"isinstance({source.label}, ...)", isinstance, classes)
    elif is_instance and may_look_inside and not isinstance(value, (StandIn, StagedGenerator)):
        if getattr(classes, "_is_protocol", False):
            for name in dir(classes):  # it asks for each of these
                find(cls, name)
        return isinstance(value, classes)
    else:
        if isinstance(cls, type):
            guard_bases(cls)
        if definer is type or (definer is abc.ABCMeta and issubclass(cls, classes)):  # `register` cannot be undone
            return issubclass(cls, classes)
        answer = Source.constant(cls, "").through(f"issubclass({cls.__name__}, ...)", issubclass, classes)
    session.guards.require_identity(answer)
    return answer.value


def _is_among_any(value: Any, classes: tuple[Any, ...], check: str) -> Any:
    if not classes:
        return False
    return branch(_is_among(value, classes[0], check), lambda: True, lambda: _is_among_any(value, classes[1:], check))


@implements(callable)
def _callable(value: Any, /) -> Any:
    return resolve(value, lambda x: defines(class_of(x), "__call__"))


def _with_name(owner: Any, name: Any, use: Callable[[Any, str], Any]) -> Any:
    def named(each: Any, option: Any) -> Any:
        known = option.known() if isinstance(option, Text) else option
        if not isinstance(known, str):
            raise TypeError(f"attribute name must be string, not '{class_of(known).__name__}'")
        return use(each, known)

    return resolve(owner, lambda each: resolve(name, functools.partial(named, each)))


@implements(getattr)
def _getattr(owner: Any, name: Any, default: Any = NOTHING, /) -> Any:
    if default is NOTHING:
        return _with_name(owner, name, attributes.get_attribute)
    return _with_name(owner, name, functools.partial(attributes.get_or, change=lambda value: value, default=default))


implements(hasattr)(lambda owner, name, /: _with_name(owner, name, attributes.has_attribute))
implements(delattr)(lambda owner, name, /: _with_name(owner, name, attributes.delete_attribute))


@implements(setattr)
def _setattr(owner: Any, name: Any, value: Any, /) -> None:
    _with_name(owner, name, functools.partial(attributes.set_attribute, value=value))


@implements(vars)
def _vars(owner: Any, /) -> Any:
    found = _getattr(owner, "__dict__", None)
    if found is None:
        raise TypeError("vars() argument must have __dict__ attribute")
    return found


# Copies


_PICKLING = ("__reduce_ex__", "__reduce__", "__getnewargs__", "__getnewargs_ex__", "__getstate__", "__setstate__")


def _is_by_hand(value: Any, method: types.FunctionType) -> bool:
    """Whether a method that copying calls may do more than take the parts as they are."""
    package = objects.package_of(method)
    return package != "dataclasses" and (objects.is_record(value) or package != "collections")


def _copy_with(value: Any, copy_part: Callable[[Any], Any], hook: str) -> Any:
    if isinstance(value, (ops.Symbol, Box)):
        return copy.copy(value)
    if isinstance(value, GrowingList):
        if hook == "__deepcopy__" and references_in(value.aval):  # which of them are one list would be lost
            value.refuse_use("a deep copy of the lists in it")
        return value.like(run_prelude(prelude.mapped, copy.deepcopy, value)) if hook == "__deepcopy__" else value.copy()
    if isinstance(value, dicts.GrowingTable) and hook == "__copy__":
        return value.copy()
    contents = objects.parts(attributes.detached(value))
    if contents is None and not isinstance(value, StandIn) and (objects.is_value(value) or callable(value)):
        return value
    methods = (find(type(value), name)[1] for name in (hook, *_PICKLING))
    customised = any(isinstance(each, types.FunctionType) and _is_by_hand(value, each) for each in methods)
    if contents is None or customised:
        reason = f"Copying this {class_of(value).__name__} cannot be compiled."
        current().refuse(reason, "copy it outside the compiled function, and pass the copy in.")
    return new_table(new_list(Layout.of(value, contents).make([copy_part(part) for part in contents.values()])))


@implements(copy.copy)
def _copy(x: Any) -> Any:
    return resolve(x, lambda value: _copy_with(value, lambda part: part, "__copy__"))


@implements(copy.deepcopy)
def _deepcopy(x: Any) -> Any:
    copies: dict[int, tuple[Any, Any]] = {}

    def deep(value: Any) -> Any:
        if id(value) not in copies:
            copies[id(value)] = (value, resolve(value, lambda option: _copy_with(option, deep, "__deepcopy__")))
        return copies[id(value)][1]

    return deep(x)


@implements(dataclasses.fields)
def _fields(class_or_instance: Any) -> Any:
    def loaded(record: Any) -> Any:
        fields = dataclasses.fields(class_of(record) if isinstance(record, StandIn) else record)
        return tuple(current().load(Source.constant(field, f"the field {field.name}")) for field in fields)

    return resolve(class_or_instance, loaded)


@implements(functools.update_wrapper)
def _update_wrapper(
    wrapper: Any,
    wrapped: Any,
    assigned: Any = functools.WRAPPER_ASSIGNMENTS,
    updated: Any = functools.WRAPPER_UPDATES,
) -> Any:
    functools.update_wrapper(wrapper, wrapped, assigned, ())
    for name in updated:
        getattr(wrapper, name).update(_getattr(wrapped, name, {}))
    wrapper.__wrapped__ = wrapped
    return wrapper


@implements(dataclasses.replace)
def _replace(obj: Any, /, **changes: Any) -> Any:
    def rebuilt(record: Any) -> Any:
        kept = (field.name for field in dataclasses.fields(record) if field.init and field.name not in changes)
        return current().call(type(record))(
            **{name: attributes.get_attribute(record, name) for name in kept}, **changes
        )

    return resolve(obj, rebuilt)


implements(dataclasses.asdict)(lambda obj, **options: dataclasses.asdict(_deepcopy(obj), **options))
implements(dataclasses.astuple)(lambda obj, **options: dataclasses.astuple(_deepcopy(obj), **options))
