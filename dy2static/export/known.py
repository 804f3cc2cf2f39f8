"""The closed tables of the functions and exception classes that a saved Program may name.

A name from a file is only ever a key into these tables. Once a name is here, files may hold it, so it stays.
"""

from __future__ import annotations

import builtins
import contextlib
import functools
import importlib
import operator
import string
from collections.abc import Callable
from typing import Any

import numpy as np

from dy2static.errors import ConversionError
from dy2static.ops.host_table import HOSTED
from dy2static.ops.hosting import function_named
from dy2static.staging import builtin_calls, raising, text

EXCEPTIONS: dict[str, type[BaseException]] = {
    **{cls.__name__: cls for cls in vars(builtins).values() if isinstance(cls, type) and issubclass(cls, Exception)},
    "BaseException": BaseException,
    "ConversionError": ConversionError,
    "LinAlgError": np.linalg.LinAlgError,
    "AxisError": np.exceptions.AxisError,
}

_BY_QUALIFIED_NAME = {
    *HOSTED,
    *("builtins.round", "builtins.pow", "builtins.int.bit_length", "operator.pow", "operator.getitem"),
    *("numpy.linalg.norm", "numpy.ndarray.tolist", "numpy.random.default_rng"),
    *(f"numpy.{name}" for name in str.split("array concatenate stack vstack hstack dstack column_stack")),
}
_GENERATOR = "numpy.random.Generator."


def _format(template: str, /, *args: Any, **kwargs: Any) -> str:
    """`str.format`, without the fields that reach into their arguments."""
    for _, field, spec, _ in string.Formatter().parse(template):
        if any(mark in (field or "") for mark in ".[") or "{" in (spec or ""):
            raise ValueError(f"a saved Program cannot format the field {field!r}")
    return template.format(*args, **kwargs)


# For each name: the function that staging calls, and the one that a loaded Program does.
_OWN: dict[str, tuple[Callable[..., Any], Callable[..., Any]]] = {
    name: (function, _format if function is str.format else function)
    for name, function in {
        "raise": raising._raise,
        "sorted": builtin_calls.sorting_order,
        "text.concatenate": text.concatenate,
        **{f"text.{each.__name__}": each for each in (str, repr, ascii, format, operator.add, operator.mod)},
        **{f"str.{method}": getattr(str, method) for method in text.TEXT_METHODS},
    }.items()
}


def exception_named(name: str) -> type[BaseException]:
    if name not in EXCEPTIONS:
        raise ValueError(f"{name!r} is not a known exception class")
    return EXCEPTIONS[name]


def is_known_exception(cls: type) -> bool:
    return EXCEPTIONS.get(cls.__name__) is cls


@functools.cache
def _ufunc_calls(module: str) -> dict[str, Callable[..., Any]]:
    members = vars(importlib.import_module(module))
    ufuncs = {f"{module}.{name}": member for name, member in members.items() if isinstance(member, np.ufunc)}
    methods = {f"{name}.{each}": getattr(ufunc, each) for name, ufunc in ufuncs.items() for each in ("at", "reduceat")}
    return ufuncs | methods


def host_function(name: str) -> Callable[..., Any] | None:
    """The function that a file means by this name. None of them changes anything but its own operands."""
    if name in _OWN:
        return _OWN[name][1]
    if name in _BY_QUALIFIED_NAME:
        with contextlib.suppress(AttributeError):  # some come only with later releases of Python or NumPy
            return function_named(name)
    if name.startswith(_GENERATOR):
        method = vars(np.random.Generator).get(name.removeprefix(_GENERATOR))
        return method if callable(method) and not name.startswith(f"{_GENERATOR}_") else None
    return _ufunc_calls("scipy.special" if name.startswith("scipy.special.") else "numpy").get(name)


def host_name(name: str, function: Callable[..., Any]) -> str | None:
    """What a file calls the function of a host op, or None if it cannot be saved."""
    own = next((key for key, functions in _OWN.items() if function in functions), None)
    return own or (name if host_function(name) == function else None)
