"""Prepares the user's objects for the builtins and library functions that would call their special methods.

C code would run those methods where staging cannot see what they read, so they are staged first:

    Before:  abs(v)            After:  v.__abs__(), staged
             tuple(rows)               tuple(an iterator that stages rows.__iter__)
             range(n)                  range(an object whose __index__ stages n.__index__)
"""

from __future__ import annotations

import collections
import functools
import heapq
import itertools
import math
import operator
import types
from collections.abc import Callable, ItemsView, Iterator, ValuesView
from typing import Any

import numpy as np

from dy2static import ops
from dy2static.common import own_code
from dy2static.common.trees import leaves, map_leaves, varying
from dy2static.ops.core.standins import StandIn
from dy2static.staging import prelude
from dy2static.staging.attempt import objects
from dy2static.staging.attempt.session import current, run_prelude
from dy2static.staging.control import iterators
from dy2static.staging.python import items, keys, operands
from dy2static.staging.python.comparing import Ranked, inverse_of_equality
from dy2static.staging.values import dicts
from dy2static.staging.values.choices import BINARY_OPERATORS, COMPARISONS, UNARY_OPERATORS, Choice
from dy2static.staging.values.generators import StagedGenerator
from dy2static.staging.values.special_methods import (
    any_overrides,
    as_index,
    checked,
    defines,
    find,
    is_custom,
    is_staged,
    may_be_custom,
    overrides,
    special_method,
)
from dy2static.transformers import code_role

Call = Callable[..., Any]


def adapted(function: Any, call: Call) -> Call:
    """`call` stages `function`. The result does too, and sees to the special methods of its arguments."""
    if isinstance(function, (StandIn, functools.partial, types.MethodType)) or _is_users(function):
        return call
    owner, name = getattr(function, "__self__", None), getattr(function, "__name__", "")
    adapter: Call
    if spelling := _SPELLINGS.get(id(function)):
        adapter = functools.partial(_spelled_out, spelling)
    elif name in _OF_OBJECT and _is_of_object(function, owner, name):
        return functools.partial(_OF_OBJECT[name], call, owner)
    elif function is operator.indexOf or (name in _LOOKING_INSIDE and isinstance(owner, (*_SEQUENCES, dict))):
        adapter = functools.partial(_looking_inside, owner, name)
    elif function is itertools.groupby or function is heapq.merge:
        adapter = _merge if function is heapq.merge else _groupby
    elif _takes_keys(function, owner, name):
        adapter = functools.partial(_with_keys, function if isinstance(function, type) else owner, name)
    elif _takes_iterables(function, owner, name):
        adapter = _with_iterators
    elif _takes_numbers(function, owner, name):
        adapter = functools.partial(_with_numbers, _NUMBERS_AT.get(name, slice(None)))
    else:
        return call
    return functools.partial(adapter, call)


def _is_users(function: Any) -> bool:
    """Then it is staged, or its `__call__` is, and to ask it for an attribute might run the user's code."""
    if isinstance(function, types.FunctionType):
        return code_role(function.__code__) is not None
    return is_custom(function)


# Functions that only call a special method


def _spelled_out(spelling: Call, call: Call, /, *args: Any, **kwargs: Any) -> Any:
    for place, argument in enumerate(args):
        if isinstance(argument, Choice) and may_be_custom(argument):
            return argument.apply(varying(place, functools.partial(_spelled_out, spelling, call), args, kwargs))
    return spelling(call, *args, **kwargs) if any(map(is_custom, args)) else call(*args, **kwargs)


def _by_method(name: str, call: Call, first: Any, /, *args: Any, **kwargs: Any) -> Any:
    method = special_method(first, name)
    return method(*args, *kwargs.values()) if method else _with_numbers(slice(None), call, first, *args, **kwargs)


def _converted(cls: type, names: tuple[str, ...], call: Call, /, *args: Any, **kwargs: Any) -> Any:
    """`int`, `float` or `complex`, by the first of these methods that the argument has."""
    name = next((name for name in names if find(type(args[0]), name)[0]), names[0])
    if len(args) > 1 or kwargs or not (method := special_method(args[0], name)):
        return _with_numbers(slice(None), call, *args, **kwargs)
    wanted = {"__index__": int, "__float__": float}.get(name, cls)
    who = f"{type(args[0]).__name__}.{name}" if wanted is float else name
    return current().call(cls)(checked(method(), wanted, f"{who} returned non-{wanted.__name__} (type {{}})"))


def _power(call: Call, /, base: Any, exp: Any, mod: Any = None) -> Any:
    return operands.binary("pow", base, exp) if mod is None else _by_method("__pow__", call, base, exp, mod)


def _length_hint(call: Call, obj: Any, default: int = 0, /) -> Any:
    if is_staged(obj, "__len__"):
        return current().call(len)(obj)
    method = special_method(obj, "__length_hint__")
    return method() if method else call(obj, default)


def _ignoring_call(function: Call, *bound: Any) -> Call:
    return lambda call, /, *args: function(*bound, *args)


_SPELLINGS: dict[int, Any] = {
    id(function): spelling
    for function, spelling in (
        *((getattr(operator, f"__{n}__"), _ignoring_call(operands.binary, n)) for n in BINARY_OPERATORS),
        *((getattr(operator, f"__i{n}__"), _ignoring_call(operands.in_place, n)) for n in BINARY_OPERATORS),
        *((getattr(operator, n), _ignoring_call(operands.unary, n)) for n in UNARY_OPERATORS),
        *((f, functools.partial(_by_method, f"__{f.__name__}__")) for f in (abs, round, math.floor, math.ceil)),
        (math.trunc, functools.partial(_by_method, "__trunc__")),
        (operator.inv, _ignoring_call(operands.unary, "invert")),
        (operator.concat, _ignoring_call(operands.binary, "add")),
        (operator.index, _ignoring_call(as_index)),
        (operator.delitem, _ignoring_call(items.delete_item)),
        (operator.countOf, _ignoring_call(run_prelude, prelude.count)),
        (operator.length_hint, _length_hint),
        (divmod, _ignoring_call(operands.binary, "divmod")),
        (pow, _power),
        (hash, lambda call, key: keys.staged_hash(key) if overrides(key, "__hash__") else call(key)),
        (int, functools.partial(_converted, int, ("__int__", "__index__", "__trunc__"))),
        (float, functools.partial(_converted, float, ("__float__", "__index__"))),
        (complex, functools.partial(_converted, complex, ("__complex__", "__float__", "__index__"))),
    )
}


# The methods of `object` that call another, as `super().__str__()` does.
_OF_OBJECT: dict[str, Call] = {
    "__ne__": lambda call, owner, other: inverse_of_equality(owner, other),
    "__str__": lambda call, owner: current().call(repr)(owner),
    "__format__": lambda call, owner, spec: call(spec) if spec else current().call(str)(owner),
}


def _is_of_object(function: Any, owner: Any, name: str) -> bool:
    return is_custom(owner) and function == getattr(object, name).__get__(owner)


# The methods of containers that call those of their items, and that are not spelled out

_LOOKING_INSIDE = {"index": "__eq__", "__contains__": "__eq__", "__repr__": "__repr__"}
_LOOKING_INSIDE |= {f"__{name}__": f"__{name}__" for name in COMPARISONS}


def _looking_inside(owner: Any, name: str, call: Call, /, *args: Any) -> Any:
    if name == "indexOf" and any_overrides(args, "__eq__", "__iter__", "__getitem__"):
        return run_prelude(prelude.index, *args)
    if name == "index" and len(args) == 1:
        return call(*args)
    held = list((objects.parts(owner) or {}).values())
    if name == "index" and args and any_overrides((held, args[0]), "__eq__"):
        for item in held[slice(*args[1:], *[None] * (len(args) == 2))]:
            if item is args[0] or keys.are_equal(item, args[0]):
                break
    elif name.startswith("__") and any_overrides(held, _LOOKING_INSIDE[name]):
        reason = f"`{name}` of this {type(owner).__name__} would call the methods of its items unseen."
        current().refuse(reason, "apply the operator or builtin to a plain copy, as in `repr(list(self))`.")
    return call(*args)


# Functions that iterate, and would not do so in staged code

_SEQUENCES = (list, tuple, collections.deque)
_ITERATING = ("zip_longest", "tee", "cycle", "product", "batched", "fsum", "fromiter", "extend", "extendleft")


def _takes_iterables(function: Any, owner: Any, name: str) -> bool:
    if isinstance(function, type) and issubclass(function, _SEQUENCES):
        return not hasattr(function, "_fields") and not isinstance(function.__init__, types.FunctionType)
    package = objects.package_of(function)
    if name in _ITERATING:
        return package in ("itertools", "math", "numpy") or isinstance(owner, _SEQUENCES)
    return package == "statistics" or (name == "__init__" and isinstance(owner, _SEQUENCES))


def _with_iterators(call: Call, /, *args: Any, **kwargs: Any) -> Any:
    return call(*map(iterators.own_iterator, args), **kwargs)


def _ranking(key: Any) -> Call:
    return Ranked if key is None else lambda item: Ranked(current().call(key)(item))


def _merge(call: Call, /, *iterables: Any, key: Any = None, reverse: ops.Boolean = False) -> Any:
    return _with_iterators(call, *iterables, key=_ranking(key), reverse=reverse)


def _groupby(call: Call, /, iterable: Any, key: Any = None) -> Any:
    groups = _with_iterators(call, iterable, key=_ranking(key))
    return map(lambda group: (group[0].key, group[1]), groups)


# Functions that hash what they are given

_ADDING = (
    *("__init__", "fromkeys", "update", "union", "intersection", "difference", "symmetric_difference"),
    *("intersection_update", "difference_update", "symmetric_difference_update"),
    *("issubset", "issuperset", "isdisjoint"),
)


def _takes_keys(function: Any, owner: Any, name: str) -> bool:
    if isinstance(function, type):
        return issubclass(function, keys.KEYED) and objects.is_library_module(function.__module__)
    return name in _ADDING and issubclass(owner if isinstance(owner, type) else type(owner), keys.KEYED)


def _with_keys(table: Any, name: str, call: Call, /, *args: Any, **kwargs: Any) -> Any:
    """`table` is the dict or set that takes them, or its class."""
    cls = table if isinstance(table, type) else type(table)
    takes_pairs = issubclass(cls, dict) and not issubclass(cls, collections.Counter) and name != "fromkeys"
    is_spelled_out = cls in dicts.CLASSES and not name.startswith("is")  # then its loop may depend on the data

    def admitted(given: Any) -> Any:
        if issubclass(cls, dict) and is_custom(given) and defines(type(given), "keys"):
            given = iterators.own_mapping(given)
        given = iterators.own_iterator(given)
        if is_spelled_out and isinstance(given, (iterators.Walk, StagedGenerator)):
            return given
        if isinstance(given, (Iterator, ValuesView, ItemsView)):
            given = list(given)
        if not isinstance(given, (*_SEQUENCES, *keys.KEYED)):
            return given
        new: Any = given
        if takes_pairs and not isinstance(given, dict):
            given = [tuple(iterators.own_iterator(pair)) if is_custom(pair) else pair for pair in new]
            new = [pair[0] for pair in given if isinstance(pair, _SEQUENCES) and pair]
        keys.admit(new, () if table is cls else table)
        return given

    count = 1 if name == "fromkeys" else len(args)
    return call(*map(admitted, args[:count]), *args[count:], **kwargs)


# Functions that take numbers

_PLAIN = frozenset({ops.Symbol, int, float, bool, str, type, types.NoneType})
_NUMERIC = ("__index__", "__int__", "__float__", "__complex__")
_NUMBERS_AT = {  # where other arguments are held on to
    **dict.fromkeys(("enumerate", "islice", "repeat", "combinations", "permutations"), slice(1, None)),
    **dict.fromkeys(("pop", "insert", "rotate"), slice(1)),
}


def _takes_numbers(function: Any, owner: Any, name: str) -> bool:
    if isinstance(function, np.ufunc) or any(function is each for each in (range, bin, oct, hex, chr, enumerate)):
        return True
    package, module = objects.package_of(function), objects.module_of(function)
    if name in _NUMBERS_AT and (package == "itertools" or isinstance(owner, _SEQUENCES)):
        return True
    if package == own_code.PACKAGE:  # the methods of arrays, but not a user's `host_op`
        return own_code.is_within(module, ops.__name__) and module != ops.host_op.__module__
    return package in ("numpy", "scipy", "math", "cmath", "fractions") and function is not math.prod


def _with_numbers(places: slice, call: Call, /, *args: Any, **kwargs: Any) -> Any:
    if _PLAIN.issuperset(map(type, args)) and _PLAIN.issuperset(map(type, kwargs.values())):
        return call(*args, **kwargs)
    given = list(args)
    given[places] = as_numbers(args[places])
    return call(*given, **as_numbers(kwargs))


def as_numbers(value: Any) -> Any:
    """`value`, in which each object that acts as a number is replaced by one that C code may convert."""
    if not any(is_custom(leaf) and overrides(leaf, *_NUMERIC) for leaf in leaves(value)):
        return value
    return map_leaves(_as_number, value, plain=True)


def _as_number(obj: Any) -> Any:
    def routed(name: str) -> Call:
        method: Any = special_method(obj, name)
        return lambda self: iterators.known(method(), "as a Python number")

    methods = {name: routed(name) for name in _NUMERIC if overrides(obj, name)}
    return type(type(obj).__name__, (), methods)() if methods and objects.is_record(obj) else obj
