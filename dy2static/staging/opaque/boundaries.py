"""Decides which functions and classes are opaque.

One without source is, and so is a class of a library's that has a finaliser. A library's Python is staged like the
user's, until that is refused. Staging then starts anew, and all calls into that library are opaque: its state is no
longer staging's to follow.
"""

from __future__ import annotations

import copy
import operator
import sys
import types
from collections.abc import Callable, Container, Hashable
from typing import Any

from dy2static import ops
from dy2static.common.errors import ConversionError, Position
from dy2static.common.installed import library_of
from dy2static.common.trees import leaves
from dy2static.ops.core.symbols import is_array
from dy2static.staging.attempt import objects, remedies
from dy2static.staging.attempt.session import current
from dy2static.staging.opaque import calls, evidence, stand_ins, statements, warning_filters
from dy2static.staging.values.choices import alternatives

_ALWAYS = frozenset({"logging", "warnings"})
# Staging has its own knowledge of these, which other calls rely on.
_NEVER = frozenset({"numpy", "scipy", "numba", "random", "collections", "_collections_abc", "contextlib", "functools"})
_NEVER |= {"copy", "dataclasses", "enum", "typing", "abc", "argparse", "dy2static"}
# They look at frames, or at objects as such, and compiled code has neither.
_REFLECTIVE = frozenset({"gc", "inspect", "weakref", "traceback", "tracemalloc", "ctypes", "decimal", "pdb"})
_REFLECTIVE_NAMES = frozenset(
    {"exec", "eval", "id", "globals", "locals", "dir", "__import__", "memoryview"}
    | {"_getframe", "exc_info", "exception", "getrefcount", "getsizeof", "settrace", "setprofile"}
)


def home_of(definition: Any) -> str | None:
    if isinstance(definition, types.FunctionType):
        return library_of(definition.__code__.co_filename)
    return library_of(getattr(sys.modules.get(objects.module_of(definition)), "__file__", None) or "")


def to_blame(position: Position | None, opaque: Container[Hashable]) -> str | None:
    """The library in which a refusal was met, unless the compiled function itself is part of that.

    One that is opaque already has given a result that its caller cannot use, so that is the next.
    """
    library = library_of(position.file) if position else None
    if position and library in opaque:
        return to_blame(position.caller, opaque)
    return None if library in (*_NEVER, _own_library(position)) else library


def _own_library(position: Position | None) -> str | None:
    while position and position.caller:
        position = position.caller
    return library_of(position.file) if position else None


def _is_opaque_library(library: str | None) -> bool:
    return library in _ALWAYS or library in current().plan.opaque


def is_opaque_class(cls: type) -> bool:
    bases = [(base, home_of(base)) for base in cls.__mro__ if objects.is_python_class(base)]
    return not issubclass(cls, BaseException) and any(
        _is_opaque_library(home) or (home and home not in _NEVER and "__del__" in vars(base)) for base, home in bases
    )


def is_opaque_function(function: types.FunctionType) -> bool:
    is_callee = _is_opaque_library(home_of(function)) and current().locate() is not None
    return is_callee and not evidence.only_constructs(function)


def name_of(function: Any) -> str:
    """By the shortest way to import it, rather than by the private module that defines it."""
    module, name = getattr(function, "__module__", None), getattr(function, "__qualname__", type(function).__name__)
    parts = str(module).split(".")
    ways = ["builtins", "os", parts[0].lstrip("_"), *(".".join(parts[:end]) for end in range(2, len(parts)))]
    module = next((way for way in ways if vars(sys.modules.get(way, sys)).get(name) is function), module)
    return str(name) if module in (None, "builtins", "__main__") else f"{module}.{name}"


def call(callee: Any, refusal: ConversionError, /, *args: Any, **kwargs: Any) -> Any:
    """`refusal` says why it cannot be staged."""
    session = current()
    source = session.objects.source_of(callee)
    function = source.value if source else callee
    name, package = name_of(function), objects.package_of(function)
    is_reflective = package in _REFLECTIVE or (
        package in ("builtins", "sys") and name.rpartition(".")[2] in _REFLECTIVE_NAMES
    )
    refusal.position = session.locate()
    caller = library_of(refusal.position.file) if refusal.position else None
    is_real = source or objects.is_definition(function) or isinstance(function, types.FunctionType)
    is_for_xla = session.takes_device_arrays and package != "logging"  # it keeps objects too long, and copies arrays
    if is_reflective:
        reason = f"`{name}` looks at Python's frames or objects as such, and compiled code has neither."
        refusal = refusal if package == "decimal" else ConversionError(reason, calls.OUTSIDE, refusal.position)
    if is_reflective or is_for_xla or refusal.is_about_data or not is_real or not refusal.position:
        remedies.refuse_line(refusal)
    if caller in ("numpy", "scipy", *sys.stdlib_module_names):  # then its caller had better be the opaque one
        remedies.refuse_misuse(refusal)
    home = home_of(function)
    if home in session.plan.opaque:
        refusal = session.plan.opaque[home]
        if refusal.is_about_data and any(map(calls.may_change, (*args, *kwargs.values()))):
            remedies.refuse_misuse(copy.copy(refusal))
    elif isinstance(function, type) and home and home not in _ALWAYS and is_opaque_class(function):
        session.decide(session.plan.opaque.at(*{home} - {_own_library(refusal.position)}, value=refusal))
    session.opaque.reached.append(function)
    if is_filter := any(function is each for each in warning_filters.SETTERS):
        warning_filters.check_setting(function, args, kwargs)
    if isinstance(function, type):
        return statements.construct(name, function, args, kwargs, is_filter=is_filter)
    computes = _is_a_librarys(function) and any(map(_is_numeric, leaves((args, kwargs))))
    if source:
        function, args = operator.call, (callee, *args)
    traits = {"may_raise": package != "logging", "is_filter": is_filter}
    result = stand_ins.call(name, function, args, kwargs, refusal=refusal if computes else None, **traits)
    result.is_likely_a_number = isinstance(callee, types.BuiltinFunctionType)
    if name == "logging.getLogger":
        result.likely = sys.modules["logging"].Logger
    return result


def _is_a_librarys(function: Callable[..., Any]) -> bool:
    """An installed package's, or an extension module's."""
    is_users = isinstance(function, types.FunctionType) and not home_of(function)
    return not is_users and objects.package_of(function) not in sys.stdlib_module_names


def _is_numeric(value: Any) -> bool:
    found = [each for each in alternatives(value) if isinstance(each, ops.Symbol)]
    return any(is_array(each) or each.value.dtype.kind in "fc" for each in found)
