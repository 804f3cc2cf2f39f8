"""Subscripts, `in`, and the methods of Python's own containers, in staged code.

A real container stays real for as long as its keys are known. With `k` from the data:

    Before:  table["a"]     After:  the item itself, and no op
             table[k]               a search of the keys, staged from the prelude
             table[k] = v           staging restarts, with `table` as a dict that grows at run time
"""

from __future__ import annotations

import collections
import functools
import operator
from collections.abc import Callable, ValuesView
from typing import Any

import numpy as np

from dy2static import ops
from dy2static.common.errors import data_refusal
from dy2static.common.trees import leaves, map_leaves
from dy2static.ir.types import PYTHON_BOOL
from dy2static.ops.core.boxes import Box, unboxed
from dy2static.ops.core.standins import ArrayConvertible, StandIn
from dy2static.staging import prelude
from dy2static.staging.attempt import objects
from dy2static.staging.attempt.guards import MISSING
from dy2static.staging.attempt.remedies import refuse_data
from dy2static.staging.attempt.session import MAX_COPIES, current, latest, run_prelude
from dy2static.staging.attempt.specialization import concrete
from dy2static.staging.control import iterators
from dy2static.staging.control.branches import branch
from dy2static.staging.control.truth import truth
from dy2static.staging.opaque import stand_ins
from dy2static.staging.prelude import tables as prelude_tables
from dy2static.staging.python import keys
from dy2static.staging.python.attributes import adopt, detached, get_attribute
from dy2static.staging.state.global_names import GlobalNames
from dy2static.staging.state.library_objects import LargeKeys, LibraryObject
from dy2static.staging.state.snapshots import check_not_frozen
from dy2static.staging.values import boxes, dicts, promotion
from dy2static.staging.values.choices import Choice, Forwarding, as_position, resolve, resolve_key, resolve_nested
from dy2static.staging.values.describing import Describer
from dy2static.staging.values.generators import StagedGenerator
from dy2static.staging.values.joins import MAX_OPTIONS, grow, grow_to_hold, outgrow
from dy2static.staging.values.lists import GrowingList, GrowingTuple, checked_index
from dy2static.staging.values.making import new_list, new_table
from dy2static.staging.values.materializing import replay
from dy2static.staging.values.special_methods import as_indices, defines, is_staged, item_getter, special_method
from dy2static.staging.values.text import Text, ask, is_known

CONTAINERS = (list, dict, set, collections.deque)
_SEQUENCES = (list, tuple, str, bytes, range, collections.deque, GrowingList, iterators.SymbolicRange, Text)
_INDEXED = (*_SEQUENCES, ops.Symbol, ArrayConvertible)
_STAGED_ITERABLES = (StandIn, StagedGenerator, iterators.Walk)  # their items are drawn by staged loops
_EXTENDING = {"extend": prelude.extend, "extendleft": prelude.extend_left}
_MOST_APPENDED_TO = 6  # each list from outside costs two attempts
_READERS = frozenset(
    {"copy", "count", "index", "get", "items", "keys", "values", "union", "intersection", "difference"}
    | {"symmetric_difference", "issubset", "issuperset", "isdisjoint", "__len__", "__contains__", "__iter__"}
    | {"__getitem__", "__reversed__", "__eq__", "__ne__"}
)


class Subscripts:
    """What `_jst.items(container)` gives."""

    __slots__ = ("_container",)

    def __init__(self, container: Any) -> None:
        self._container = container

    def __getitem__(self, key: Any) -> Any:
        return get_item(self._container, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        set_item(self._container, key, value)

    def __delitem__(self, key: Any) -> None:
        delete_item(self._container, key)


def delete_item(container: Any, key: Any) -> None:
    if stand_ins.is_opaque(container):
        del stand_ins.of(container)[key]
        return
    resolve(container, lambda each: resolve(key, functools.partial(_delete, each)))


def _delete(container: Any, key: Any) -> None:
    if method := special_method(container, "__delitem__"):
        method(key)
        return
    key = _for_sequence(container, key)
    _grow_if_placed_by_data(container, key)
    if not _grow_if_keyed_by_data(container, key):
        change(container, operator.delitem, as_key(container, key))


def _grow_if_placed_by_data(container: Any, place: Any, *added: Any) -> None:
    """Call before the length of a list changes at an index or a slice."""
    if isinstance(container, (list, collections.deque)) and any(map(_is_data_key, leaves(place))):
        _grow(container, *added)


def _grow(container: Any, *added: Any) -> None:
    check_not_frozen(container)
    if sites := current().objects.sites_of(container):
        grow_to_hold(sites, [*container, *added])


def _for_sequence(container: Any, key: Any) -> Any:
    return as_indices(key) if isinstance(container, _INDEXED) else key


def as_key(container: Any, key: Any) -> Any:
    """A key as a real dict or set should get it."""
    if not isinstance(container, (dict, set, frozenset)):
        return key
    key = _real_key(key)
    keys.admit([key], container)
    return key


def _real_key(key: Any) -> Any:
    if isinstance(key, Text):
        return key.known()
    if isinstance(key, Choice):
        return _real_key(key.known("as a key"))
    if isinstance(key, ops.Symbol) and not key.value.tensor.is_array:
        return concrete(key.value, "as a key")
    if objects.inherits_from_object(key, "__hash__") and id(key) in current().objects.frozen:
        reason = f"This {type(key).__name__} is a key by its identity, which depends on the data."
        refuse_data(reason, "use a number of its own as the key.")
    if source := current().objects.source_of(key):
        current().guards.require_identity(source)
    return tuple(map(_real_key, key)) if type(key) is tuple else key


def as_subscript(key: Any) -> Any:
    """A tuple has an entry for each axis, so unlike a list it must have a known length."""
    return tuple(key) if isinstance(key, GrowingTuple) else key


def get_item(container: Any, key: Any) -> Any:
    if stand_ins.is_opaque(container):
        return stand_ins.of(container)[key]
    if isinstance(container, Forwarding):
        return container.apply(lambda option: get_item(option, key))
    if method := item_getter(container):
        return method(key)
    resolve_all = resolve_key if isinstance(container, ops.Symbol) else resolve_nested
    if container is np.r_:
        resolve_all = promotion.join
    key = key if isinstance(container, (dict, dicts.GrowingTable)) else as_subscript(key)
    key = as_position(key) if isinstance(container, _SEQUENCES) else key
    return resolve_all(key, functools.partial(_get_item, container))


def _get_item(container: Any, key: Any) -> Any:
    key = _for_sequence(container, key)
    if isinstance(container, (StandIn, list, tuple)) and any(isinstance(leaf, Box) for leaf in leaves(key)):
        return get_item(container, map_leaves(unboxed, key, plain=True))
    if isinstance(container, StandIn):
        if not hasattr(container, "__getitem__"):
            container.refuse_use("indexing it")
        return container[key]
    if isinstance(container, (list, tuple, str, collections.deque)) and isinstance(key, ops.Symbol):
        return _sequence_item(container, ops.as_index(key))
    if type(container) is range and objects.holds_stand_in(key):
        return iterators.SymbolicRange(container.start, container.step, len(container))[key]
    if isinstance(container, dict):
        return _dict_item(container, key)
    if implementation := ops.subscript_implementation(container):
        return implementation(key)
    if type(container) is list and type(key) is slice:
        if any(isinstance(part, ops.Symbol) and _known(part) is MISSING for part in (key.start, key.stop, key.step)):
            return run_prelude(prelude.sliced, container, key)
        return new_list(container[key])
    return adopt(container[key])


def _known(number: Any) -> Any:
    return concrete(number.value, "as an index or key", or_missing=True)


def _sequence_item(items: Any, index: Any) -> Any:
    is_numbers = iterators.number_class(items) is not None
    if isinstance(items, str) and len(items) > MAX_OPTIONS:
        current().count_copies(MAX_COPIES + 1)
    if not is_numbers and (place := _known(index)) is not MISSING:
        return items[place]
    if not is_numbers and len(items) <= MAX_OPTIONS:
        current().count_copies(len(items))
    if not is_numbers and len(items) > MAX_OPTIONS:
        if sites := current().objects.sites_of(items):
            grow(sites, map(Describer(lambda obj: False), items))
        return items[concrete(index.value, f"as an index into more than {MAX_OPTIONS} items that are not numbers")]
    name = "string" if isinstance(items, str) else objects.builtin_base(type(items)).__name__
    index = checked_index(index, len(items), f"{name} index out of range")
    return iterators.pick(items, index) if is_numbers else _bisect(items, index, 0, len(items))


def _bisect(items: Any, index: ops.Integer, low: int, high: int) -> Any:
    if high - low == 1:
        return items[low]
    middle = (low + high) // 2
    return branch(
        index < middle, lambda: _bisect(items, index, low, middle), lambda: _bisect(items, index, middle, high)
    )


def _is_data_key(key: Any) -> bool:
    if isinstance(key, tuple):
        return any(map(_is_data_key, key))
    if isinstance(key, GrowingTuple):
        return True
    if isinstance(key, Choice):
        return _is_data_key((ops.Symbol(key.tag), *key.all_options()))
    is_scalar = isinstance(key, ops.Symbol) and not key.value.tensor.is_array
    return (is_scalar or isinstance(key, Text)) and _known(key) is MISSING


def _grow_if_keyed_by_data(table: Any, key: Any) -> bool:
    """Call before an entry may be added or removed. A dict that is only read is searched where it is."""
    if not (isinstance(table, (dict, set)) and _is_data_key(key)):
        return False
    session = current()
    session.decide(session.plan.by_reference.at(*session.objects.outer_sites.get(id(table), ())))
    return outgrow(table, dicts.entries_of(table))


def _dict_item(table: dict[Any, Any], key: Any) -> Any:
    if pooled := current().objects.pooled.get(id(table)):
        return pooled.read(key) if type(key) is str and key in table else _dict_item(detached(table), key)
    if defines(type(table), "__missing__"):
        if _grow_if_keyed_by_data(table, key):
            return latest(table)[key]
    elif _is_data_key(key):
        current().count_copies(0 if iterators.number_class(list(table.values())) else len(table))
        return run_prelude(prelude.look_up, table, key, prelude.NOTHING)
    key = as_key(table, key)
    if is_staged(table, "__missing__") and not dict.__contains__(table, key):
        return current().call(get_attribute(table, "__missing__"))(key)
    if isinstance(table, collections.defaultdict) and table.default_factory and key not in table:
        set_item(table, key, current().call(table.default_factory)())
    return dict.__getitem__(table, key) if is_staged(table, "__getitem__") else table[key]


def set_item(container: Any, key: Any, value: Any) -> None:
    if stand_ins.is_opaque(container):
        stand_ins.of(container)[key] = value
    elif isinstance(container, Forwarding):
        container.apply(lambda option: set_item(option, key, value))
    elif method := special_method(container, "__setitem__"):
        method(key, value)
    elif isinstance(container, (ops.Symbol, ops.Flat)):
        store = functools.partial(boxes.call, operator.setitem, operator.setitem, container)
        key = as_indices(as_subscript(key))
        resolve_key(key, lambda index: promotion.store(container, value, functools.partial(store, index)))
    elif isinstance(container, StandIn) and not hasattr(container, "__setitem__"):
        container.refuse_use("assigning to an item of it")
    elif not isinstance(container, CONTAINERS):
        container[_for_sequence(container, key)] = value
    else:
        key = as_position(key) if isinstance(container, _SEQUENCES) else key
        resolve(key, lambda resolved: _store(container, _for_sequence(container, resolved), value))


def _store(container: Any, key: Any, value: Any) -> Any:
    if pooled := current().objects.pooled.get(id(container)):
        return pooled.write(key, value)
    if isinstance(container, (list, collections.deque)) and isinstance(key, ops.Symbol):
        check_not_frozen(container)
        sites = current().objects.sites_of(container)
        is_numbers = (
            sites and iterators.number_class(container) is not None and iterators.number_class([value]) is not None
        )
        if sites and (is_numbers or _known(key) is MISSING) and outgrow(container, [*container, value]):
            return None
        key = concrete(key.value, "as an index into a list")
    elif type(container) is list and type(key) is slice:
        value = current().call(list)(value)
        if isinstance(value, GrowingList):
            _grow(container)
        _grow_if_placed_by_data(container, key)
    if _grow_if_keyed_by_data(container, key):
        return set_item(latest(container), key, value)
    key = as_key(container, key)
    if not (isinstance(value, ops.Symbol) and _holds(container, key, value)):  # as after `weights[k] += step`
        change(container, operator.setitem, key, value)
    return None


def _holds(container: Any, key: Any, value: Any) -> bool:
    if isinstance(container, dict):
        return dict.get(container, key) is value
    return (
        type(container) is list
        and type(key) is int
        and any(item is value for item in container[key:][:1])
        and key >= -len(container)
    )


def change(container: Any, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """`function(container, ...)`, which changes the container, and so must change its real twin at run time."""
    if not isinstance(container, CONTAINERS):
        return function(container, *args, **kwargs)
    check_not_frozen(container)
    result = function(container, *args, **kwargs)
    object_table = current().objects
    if id(container) in object_table.twins:
        object_table.accept(container)
        if function in (operator.setitem, list.append):
            replay(container, function, *args)
        else:
            replay(container, objects.refill, objects.parts(container))
    return result


def has_data_keys(given: Any, *, pairs: bool) -> bool:
    """Whether keys, or pairs of key and value, must be entered one by one by staged code."""
    if isinstance(given, (list, tuple)):
        firsts = [pair[0] for pair in given if isinstance(pair, (list, tuple)) and pair] if pairs else given
        return objects.holds_stand_in(firsts)
    return isinstance(given, _STAGED_ITERABLES) and not isinstance(given, LibraryObject)


def call_method(container: Any, method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """A method that C defines for a list, tuple, dict, set or deque, given unbound."""
    session, name = current(), method.__name__
    container = detached(container) if name in ("get", "copy") else container
    if method is dict.__getitem__ and len(args) == 1:  # which calls `__missing__`
        return _dict_item(container, *args)
    source = session.objects.source_of(container)
    if method is list.append and source and source.key not in session.plan.only_appended:
        is_row = source.template == "{}[{}]" and type(source.arguments[1]) is int
        if is_row and session.has_object_code and len(session.plan.only_appended) >= _MOST_APPENDED_TO:
            session.reject(data_refusal("It appends to many lists from outside.", "append to one list."))
        session.decide(session.plan.only_appended.at(source.key), can_wait=True)
    if isinstance(container, (dict, set)) and name in (*dicts.SET_UPDATES, *dicts.SET_ALGEBRA) and len(args) == 1:
        if has_data_keys(args[0], pairs=isinstance(container, dict)):
            return run_prelude(getattr(prelude_tables, name), container, *args, **kwargs)
    elif isinstance(container, (dict, set)) and args and name not in ("update", "__init__"):
        if name == "get" and _is_data_key(args[0]):
            return run_prelude(prelude.look_up, container, args[0], args[1] if len(args) > 1 else None)
        key, *rest = args
        if isinstance(key, Forwarding):
            return key.apply(lambda option: call_method(container, method, option, *rest, **kwargs))
        if name in ("add", "discard", "remove", "setdefault", "pop") and _grow_if_keyed_by_data(container, key):
            return latest(container).attribute(name)(*args, **kwargs)
        args = (as_key(container, key), *rest)
    if isinstance(container, (list, tuple, collections.deque)):
        if name in _EXTENDING and len(args) == 1 and isinstance(args[0], _STAGED_ITERABLES):
            return run_prelude(_EXTENDING[name], container, *args)
        if name in ("index", "count", "remove") and len(args) == 1 and not is_known((container, args)):
            return run_prelude(getattr(prelude, name), container, *args)
        if name in ("pop", "insert", "rotate") and args:
            _grow_if_placed_by_data(container, args[0], *args[1:])
        if name == "sort" and not args:
            ordered = session.call(sorted)(container, **kwargs)
            return change(container, operator.setitem, slice(None), list(ordered))
    if name == "copy":
        return new_table(new_list(method(container)))
    is_reader = name in _READERS or not objects.is_mutable(container)
    return method(container, *args, **kwargs) if is_reader else change(container, method, *args, **kwargs)


def contains(item: Any, container: Any) -> Any:
    """`item in container`."""
    if stand_ins.is_opaque(container):
        return stand_ins.of(container).ask(PYTHON_BOOL, operator.contains, item)
    if isinstance(item, Forwarding) or isinstance(container, Forwarding):
        return resolve(container, lambda each: resolve(item, lambda option: contains(option, each)))
    if isinstance(container, ops.Symbol):
        return truth(get_attribute(container == item, "any")()) if container.value.tensor.is_array else item in 0  # type: ignore[operator]
    if isinstance(container, (dicts.TableView, LibraryObject, LargeKeys, GlobalNames)):
        return container.__contains__(item)
    if isinstance(container, Text) or (isinstance(item, Text) and isinstance(container, str)):
        return ask(operator.contains, PYTHON_BOOL, container, item)
    if method := special_method(container, "__contains__"):
        return truth(method(item))
    if iterators.has_own_iter(container) and not hasattr(type(container), "__contains__"):
        return run_prelude(prelude.contains, container, item)
    if isinstance(container, (dict, set, frozenset)):
        if _is_data_key(item):
            return run_prelude(prelude.contains, container, item)
        return as_key(container, item) in container
    if isinstance(container, ValuesView) and not hasattr(container, "__contains__"):
        return contains(item, list(container))
    if isinstance(container, (list, tuple)) and any(part is item for part in container[:1]):
        return True
    if isinstance(container, StagedGenerator) or not (isinstance(container, str) or is_known((item, container))):
        return run_prelude(prelude.contains, container, item)
    return item in container
