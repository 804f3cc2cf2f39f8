"""Compiled code has no frame. A function that looks at its caller's is called through a stand-in at the user's line."""

from __future__ import annotations

import types
import warnings
from collections.abc import Callable
from typing import Any, NoReturn

from dy2static.common.errors import ConversionError, Position
from dy2static.objects.ir.meanings import in_class

PACKAGES = ("logging", "warnings", "inspect", "traceback", "importlib", "typing", "pdb", "bdb")
STAND_IN = "<stand-in>"  # its qualified name, by which tracebacks leave it out
_FRAME_GETTERS = frozenset({"_getframe", "_getframemodulename", "currentframe", "extract_stack", "print_stack"})
_CALLS = (lambda callee, /, *arguments, **keywords: callee(*arguments, **keywords)).__code__


def package_of(function: types.FunctionType) -> str:
    return str(function.__globals__.get("__name__")).partition(".")[0]


def function_of(callee: Any) -> Any:
    if type(callee) is type:
        return in_class(callee, "__init__")
    return (
        callee.__func__ if type(callee) is types.MethodType and type(callee.__func__) is types.FunctionType else callee
    )


def looks_at_its_caller(callee: object) -> bool:
    if type(function := function_of(callee)) is not types.FunctionType:
        return function is warnings.warn
    names, constants = function.__code__.co_names, function.__code__.co_consts
    return (
        package_of(function) in PACKAGES
        or not _FRAME_GETTERS.isdisjoint(names)
        or ("inspect" in names and "stack" in names)
        or any(type(each) is tuple and "stacklevel" in each for each in constants)  # the keywords of a call
    )


def stand_in(callee: object, position: Position, names: dict[str, object]) -> Callable[..., Any]:
    """It is to be given the callee, and then its arguments. It has the caller's globals, but not its variables."""

    def refuse(callee: Any, /, *arguments: object, **keywords: object) -> NoReturn:
        reason = f"`{callee.__name__}` reads the variables of its caller, which is compiled."
        raise ConversionError(reason, "pass them as arguments.", position)

    used = function_of(callee).__code__.co_names if callee is not warnings.warn else ()
    if "f_locals" in used and not _FRAME_GETTERS.isdisjoint(used):
        return refuse
    return at_line(position, names)


def at_line(position: Position, names: dict[str, object]) -> Callable[..., Any]:
    code = _CALLS.replace(
        co_filename=position.file, co_name=position.function, co_qualname=STAND_IN, co_firstlineno=position.line
    )
    return types.FunctionType(code, names)
