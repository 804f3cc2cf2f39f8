"""Subscripts, `in`, and the methods of Python's own containers, in staged code."""

from __future__ import annotations

import collections
import functools
import operator
from collections.abc import Callable
from typing import Any

from dy2static import ops
from dy2static.ops.boxes import Box, unboxed
from dy2static.ops.hosting import leaves, map_leaves
from dy2static.ops.standins import StandIn
from dy2static.staging import boxes, containers, prelude, walks
from dy2static.staging.attributes import adopt, get_attribute
from dy2static.staging.branches import branch
from dy2static.staging.choices import Forwarding, resolve, resolve_key, resolve_nested
from dy2static.staging.demand import concrete
from dy2static.staging.exporting import replay
from dy2static.staging.generators import StagedGenerator
from dy2static.staging.heap import check_not_frozen
from dy2static.staging.joins import MAX_OPTIONS, grow_to_hold
from dy2static.staging.lists import GrowingList, new_list
from dy2static.staging.session import current, run_prelude
from dy2static.staging.sources import MISSING
from dy2static.staging.special_methods import is_users_class
from dy2static.staging.text import Text
from dy2static.staging.truth import truth

CONTAINERS = (list, dict, set, collections.deque)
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
        resolve(self._container, lambda container: change(container, operator.delitem, _as_key(container, key)))


def _overrides(container: Any, name: str) -> bool:
    return any(name in vars(cls) for cls in type(container).__mro__ if is_users_class(cls))


def _as_key(container: Any, key: Any) -> Any:
    """A key as a real dict or set should get it."""
    if not isinstance(container, (dict, set, frozenset)):
        return key
    if isinstance(key, Text):
        return key.known()
    if isinstance(key, ops.Symbol) and not key.value.tensor.is_array:
        return concrete(key.value, "as a key")
    if source := current().ledger.source_of(key):
        current().guards.require_identity(source)
    return tuple(_as_key(container, part) for part in key) if type(key) is tuple else key


def get_item(container: Any, key: Any) -> Any:
    if isinstance(container, Forwarding):
        return container.apply(lambda option: get_item(option, key))
    resolve_all = resolve_key if isinstance(container, ops.Symbol) else resolve_nested
    return resolve_all(key, functools.partial(_get_item, container))


def _get_item(container: Any, key: Any) -> Any:
    if isinstance(container, (StandIn, list, tuple)) and any(isinstance(leaf, Box) for leaf in leaves(key)):
        return get_item(container, map_leaves(unboxed, key))
    if isinstance(container, StandIn):
        if not hasattr(container, "__getitem__"):
            container.refuse_use("indexing it")
        return container[key]
    if _overrides(container, "__getitem__"):
        return container[key]
    if isinstance(container, (list, tuple, str, collections.deque)) and isinstance(key, ops.Symbol):
        return _sequence_item(container, ops.as_index(key))
    if type(container) is range and containers.holds_stand_in(key):
        return walks.SymbolicRange(container.start, container.step, len(container))[key]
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
    is_numbers = walks.number_class(items) is not None
    if not is_numbers and (place := _known(index)) is not MISSING:
        return items[place]
    if not is_numbers and len(items) > MAX_OPTIONS:
        return items[concrete(index.value, f"as an index into more than {MAX_OPTIONS} items that are not numbers")]
    name = "string" if isinstance(items, str) else containers.builtin_base(type(items)).__name__
    index = ops.select(index < 0, index + len(items), index)
    ops.require(bool(items) and (index >= 0) & (index < len(items)), IndexError, f"{name} index out of range")
    return walks.pick(items, index) if is_numbers else _bisect(items, index, 0, len(items))


def _bisect(items: Any, index: Any, low: int, high: int) -> Any:
    if high - low == 1:
        return items[low]
    middle = (low + high) // 2
    return branch(
        index < middle, lambda: _bisect(items, index, low, middle), lambda: _bisect(items, index, middle, high)
    )


def _is_data_key(key: Any) -> bool:
    return isinstance(key, ops.Symbol) and not key.value.tensor.is_array and _known(key) is MISSING


def _dict_item(table: dict[Any, Any], key: Any) -> Any:
    if not hasattr(type(table), "__missing__") and _is_data_key(key):
        return run_prelude(prelude.look_up, table, key, prelude.NOTHING)
    key = _as_key(table, key)
    if isinstance(table, collections.defaultdict) and table.default_factory and key not in table:
        set_item(table, key, current().call(table.default_factory)())
    return table[key]


def set_item(container: Any, key: Any, value: Any) -> None:
    if isinstance(container, Forwarding):
        container.apply(lambda option: set_item(option, key, value))
    elif isinstance(container, (ops.Symbol, ops.Flat)):
        store = functools.partial(boxes.call, operator.setitem, operator.setitem, container)
        resolve_key(key, lambda index: resolve_nested(value, functools.partial(store, index)))
    elif isinstance(container, StandIn) and not isinstance(container, GrowingList):
        container.refuse_use("assigning to an item of it")
    elif not isinstance(container, CONTAINERS) or _overrides(container, "__setitem__"):
        container[key] = value
    else:
        resolve(key, lambda resolved: _store(container, resolved, value))


def _store(container: Any, key: Any, value: Any) -> None:
    if isinstance(container, (list, collections.deque)) and isinstance(key, ops.Symbol):
        check_not_frozen(container)
        sites = current().ledger.sites_of(container)
        is_numbers = sites and walks.number_class(container) is not None and walks.number_class([value]) is not None
        if sites and (is_numbers or _known(key) is MISSING):
            grow_to_hold(sites, [*container, value])
        key = concrete(key.value, "as an index into a list")
    change(container, operator.setitem, _as_key(container, key), value)


def change(container: Any, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """`function(container, ...)`, which changes the container, and so must change its real twin at run time."""
    if not isinstance(container, CONTAINERS):
        return function(container, *args, **kwargs)
    check_not_frozen(container)
    result = function(container, *args, **kwargs)
    ledger = current().ledger
    if id(container) in ledger.twins:
        ledger.accept(container)
        if function in (operator.setitem, list.append):
            replay(container, function, *args)
        else:
            replay(container, containers.refill, containers.parts(container))
    return result


def call_method(container: Any, method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """A method that C defines for a list, tuple, dict, set or deque, given unbound."""
    session, name = current(), method.__name__
    source = session.ledger.source_of(container)
    if method is list.append and source and source.key not in session.plan.only_appended:
        session.plan.only_appended[source.key] = True
        session.restart("an outside list is appended to")
    if isinstance(container, (dict, set)) and args and name not in ("update", "__init__"):
        if name == "get" and _is_data_key(args[0]):
            return run_prelude(prelude.look_up, container, args[0], args[1] if len(args) > 1 else None)
        key, *rest = args
        if isinstance(key, Forwarding):
            return key.apply(lambda option: call_method(container, method, option, *rest, **kwargs))
        args = (_as_key(container, key), *rest)
    if isinstance(container, (list, tuple, collections.deque)):
        if name == "extend" and len(args) == 1 and isinstance(args[0], (StandIn, StagedGenerator, walks.Walk)):
            return run_prelude(prelude.extend, container, *args)
        if name in ("index", "count") and len(args) == 1 and containers.holds_stand_in((container, args)):
            return run_prelude(getattr(prelude, name), container, *args)
        if name == "sort" and not args:
            ordered = session.call(sorted)(container, **kwargs)
            return change(container, operator.setitem, slice(None), list(ordered))
    if name == "copy":
        return new_list(method(container))
    is_reader = name in _READERS or not containers.is_mutable(container)
    return method(container, *args, **kwargs) if is_reader else change(container, method, *args, **kwargs)


def contains(item: Any, container: Any) -> Any:
    """`item in container`."""
    if isinstance(item, Forwarding) or isinstance(container, Forwarding):
        return resolve(container, lambda each: resolve(item, lambda option: contains(option, each)))
    if isinstance(container, ops.Symbol):
        return truth(get_attribute(container == item, "any")()) if container.value.tensor.is_array else item in 0  # type: ignore[operator]
    if _overrides(container, "__contains__"):
        return truth(type(container).__contains__(container, item))
    if isinstance(container, (dict, set, frozenset)):
        return (
            run_prelude(prelude.contains, container, item)
            if _is_data_key(item)
            else _as_key(container, item) in container
        )
    if isinstance(container, (list, tuple)) and any(part is item for part in container[:1]):
        return True
    if not isinstance(container, str) and containers.holds_stand_in((item, container)):
        return run_prelude(prelude.contains, container, item)
    return (item.known() if isinstance(item, Text) else item) in container
