"""Calls of what is not staged from its source: C functions, and the pure parts of the standard library."""

from __future__ import annotations

import datetime
import functools
import itertools
import re
import time
import types
from collections.abc import Callable
from dataclasses import FrozenInstanceError
from typing import Any, NoReturn

from dy2static import ops
from dy2static.common import own_code
from dy2static.common.errors import ConversionError, data_refusal
from dy2static.ops.core.standins import StandIn
from dy2static.staging.attempt import objects, remedies
from dy2static.staging.attempt.guards import Source
from dy2static.staging.attempt.session import current, run_prelude
from dy2static.staging.libraries import compiled, hosted, inlining
from dy2static.staging.opaque import boundaries, stand_ins
from dy2static.staging.prelude import iterators
from dy2static.staging.prelude import tables as prelude_tables
from dy2static.staging.python import attributes, cached, items
from dy2static.staging.state.loading import load
from dy2static.staging.values.choices import resolve_nested
from dy2static.staging.values.making import new_list
from dy2static.staging.values.materializing import replay_unseen_changes
from dy2static.staging.values.registry import IMPLEMENTATIONS
from dy2static.staging.values.text import TEXT_METHODS, build_text, is_known

_DATA_MODULES = ("array", "collections", "itertools", "re", "fractions", "struct")

# Their functions give the same result for the same arguments and change nothing else, so they run while staging.
# The first group looks at the classes of its arguments, and so would misread a stand-in.
_VALUE_MODULES = frozenset({"enum", "fractions", "decimal", "statistics", "re", "string", "textwrap", "json"})
PURE_MODULES = _VALUE_MODULES | {"builtins", "operator", "itertools", "functools", "collections", "heapq", "bisect"}
PURE_MODULES |= {"types", "typing", "abc", "dataclasses", "numbers"}
_IMPURE_BUILTINS = frozenset(
    {"open", "input", "exec", "eval", "compile", "id", "globals", "locals", "dir", "__import__"}
)
# They call what they are given, rather than hold on to it.
_HIGHER_ORDER_MODULES = ("itertools", "heapq", "re")

ignored_modules: set[str] = set()


def convert_builtin(function: Any) -> Callable[..., Any]:
    owner, name = function.__self__, function.__name__
    if isinstance(owner, StandIn):
        return current().call(attributes.get_attribute(owner, name))
    if name in ("__setattr__", "__delattr__", "__getattribute__"):
        return functools.partial(IMPLEMENTATIONS[id(getattr(object, name))], owner)
    if owner is dict and name == "fromkeys":
        return functools.partial(run_prelude, prelude_tables.from_keys)
    if isinstance(owner, type) and name == "__subclasses__":
        found = Source.constant(owner, owner.__name__).through(f"{owner.__name__}.__subclasses__()", _subclasses)
        return lambda: new_list(list(load(found)))
    if owner is itertools.chain:
        return functools.partial(run_prelude, iterators.from_iterable)
    if owner is None or isinstance(owner, (types.ModuleType, type)):
        package = objects.package_of(owner) if isinstance(owner, type) else objects.package_of(function)
        is_pure = package in PURE_MODULES and not (package == "builtins" and name in _IMPURE_BUILTINS)
        return (
            functools.partial(call_library, function) if is_pure or name == "maketrans" else call_of_unknown(function)
        )
    if isinstance(owner, (*items.CONTAINERS, tuple, frozenset)):
        return functools.partial(items.call_method, owner, getattr(objects.builtin_base(type(owner)), name))
    if type(owner) is str and name in (*TEXT_METHODS, "format_map"):
        return functools.partial(_call_text_method, getattr(str, name), owner)
    if isinstance(owner, datetime.date) and name in ("timestamp", "astimezone", "strftime"):
        attributes.get_attribute(time, "tzname")  # which guards the local time zone
    if current().objects.is_outside(owner) or not (objects.is_value(owner) or _is_inert(owner)):
        return call_of_unknown(function)
    return functools.partial(call_library, function)


def _subclasses(cls: type) -> tuple[type, ...]:
    return tuple(type.__subclasses__(cls))


def _is_inert(owner: Any) -> bool:
    """An object that staged code made, and whose methods reach nothing else."""
    return objects.is_record(owner) or objects.package_of(type(owner)) in PURE_MODULES


def _call_text_method(method: Callable[..., Any], text: str, /, *args: Any, **kwargs: Any) -> Any:
    return build_text(method, text, *([current().call(list)(*args)] if method is str.join else args), **kwargs)


def call_library(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Run now what is known to be pure."""
    package = objects.package_of(function)
    if package in _VALUE_MODULES and not is_known((args, kwargs)):
        refusal = _refusal(function, "cannot take a value that depends on the data, or an outside object")
        return boundaries.call(function, refusal, *args, **kwargs)
    is_of_pattern = isinstance(getattr(function, "__self__", None), re.Pattern)
    calls_back = (is_of_pattern or package == "re") and any(map(callable, (*args, *kwargs.values())))
    if package in _HIGHER_ORDER_MODULES or is_of_pattern:
        args = tuple(map(_as_callback, args))
        kwargs = {name: _as_callback(argument) for name, argument in kwargs.items()}
    elif isinstance(function, types.FunctionType) and package not in ("functools", "typing"):
        args = tuple(map(attributes.detached, args)) if function.__name__ != "__init__" else args
    elif package == "operator":
        return call_numpy(function, *args, **kwargs)
    try:
        result = function(*args, **kwargs)
    except (TypeError, AttributeError) as error:
        if isinstance(error, FrozenInstanceError) or not (calls_back or objects.holds_stand_in((args, kwargs))):
            raise
        refusal = _refusal(function, f"cannot take a value that depends on the data ({error})")
        if any(map(stand_ins.is_opaque, args)):
            return boundaries.call(function, refusal, *args, **kwargs)
        remedies.refuse(refusal)
    replay_unseen_changes((args, kwargs))
    is_new_list = getattr(function, "__name__", "") in ("split", "rsplit", "splitlines")
    return new_list(result) if is_new_list else attributes.adopt(result)


def _as_callback(argument: Any) -> Any:
    return current().call(argument) if callable(argument) and not isinstance(argument, StandIn) else argument


def call_of_unknown(callee: Any) -> Callable[..., Any]:
    source = current().objects.source_of(callee)
    function = source.value if source else callee

    def call(*args: Any, **kwargs: Any) -> Any:
        # The user may have said that it, or the function that calls it, can run while staging.
        if current().stack.python_flow_depth > 0 or is_ignored(str(getattr(function, "__module__", ""))):
            current().end_scouting()  # it may have effects, and a scout's arguments may be wrong
            return call_library(function, *args, **kwargs)
        if implementation := compiled.implementation(function):
            return implementation(*args, **kwargs)
        if objects.module_of(function).startswith("scipy.sparse._") and not current().is_in_library:
            return hosted.call(function, args, kwargs)
        why = "is not a function that the compiler knows, and it has no Python source to convert"
        if isinstance(function, types.FunctionType) or objects.is_python_class(
            function if isinstance(function, type) else type(function)
        ):
            why = "belongs to a library, and is not among its functions that the compiler knows"
        if isinstance(function, cached.CachedFunction):
            why = "is a cached function that the compiled code has made"
        return boundaries.call(callee, _refusal(function, why), *args, **kwargs)

    return call


def refuse_call(function: Any, why: str) -> NoReturn:
    remedies.refuse(_refusal(function, why))


def _refusal(function: Any, why: str) -> ConversionError:
    fix = "call it outside the compiled function, or declare its result with `dy2static.host_op`."
    is_about_data = objects.package_of(function) in _DATA_MODULES or isinstance(function, cached.CachedFunction)
    return (data_refusal if is_about_data else ConversionError)(f"`{boundaries.name_of(function)}` {why}.", fix)


def call_numpy(implementation: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    result = resolve_nested((args, kwargs), lambda given: implementation(*given[0], **given[1]))
    is_numbers = type(result) is list and all(isinstance(part, ops.Symbol) for part in result)  # as from `tolist`
    return new_list(result) if is_numbers and not any(result is given for given in args) else result


def is_ignored(module: str) -> bool:
    return any(own_code.is_within(module, ignored) for ignored in ignored_modules)


def guard_identity(function: Any) -> None:
    """Call unless the function's own code is what gets staged. Until then only its class is guarded."""
    if isinstance(function, types.FunctionType) and (source := current().objects.source_of(function)):
        current().guards.require_identity(source)


def inlined_or_hosted(function: Any, convert: Callable[[Any], Callable[..., Any]]) -> Callable[..., Any]:
    if implementation := compiled.implementation(function):
        guard_identity(function)
        return implementation
    return functools.partial(inlining.call, function, functools.partial(convert, function), call_of_unknown(function))
