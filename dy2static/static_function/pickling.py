"""Pickles a decorated function as its own function would be: by name, or by value with cloudpickle, as in joblib."""

from __future__ import annotations

import functools
import linecache
import sys
from collections.abc import Callable, Mapping
from types import FunctionType

from dy2static.transformers import source

_COPY = "_copy_for_pickle"


def reduced(
    static: Callable[..., object], function: FunctionType, options: tuple[object, ...]
) -> str | tuple[object, ...]:
    """`type(static)(function, *options)` makes another like `static`."""
    name = function.__qualname__
    if _find(function.__module__, name) is static:
        if function.__module__ != "__main__":
            return name
        # `pickle` finds this copy by its name. cloudpickle sends it whole, to a worker with another main module.
        function = vars(static).setdefault(_COPY, _copy(function, f"{name}.{_COPY}"))
    return _restore, (type(static), function, name, options, function.__code__.co_filename, _sources(function))


def _find(module: str, name: str) -> object:
    return functools.reduce(lambda at, part: getattr(at, part, None), name.split("."), sys.modules.get(module))


def _copy(function: FunctionType, name: str) -> FunctionType:
    copy = FunctionType(function.__code__, function.__globals__, None, function.__defaults__, function.__closure__)
    functools.update_wrapper(copy, function, updated=())
    copy.__dict__, copy.__kwdefaults__, copy.__qualname__ = function.__dict__, function.__kwdefaults__, name
    return copy


def _sources(function: FunctionType) -> dict[str, list[str]]:
    """The function's file, the main script and a notebook's cells, any of which may hold a helper."""
    files = filter(None, [function.__code__.co_filename, getattr(sys.modules.get("__main__"), "__file__", None)])
    return source.cells() | {file: lines for file in files if (lines := linecache.getlines(file))}


def _restore(
    make: Callable[..., object],
    function: FunctionType,
    name: str,
    options: tuple[object, ...],
    file: str,
    sources: Mapping[str, list[str]],
) -> object:
    found = _find(function.__module__, name)
    if getattr(found, _COPY, None) is function:
        return found
    source.receive(sources)
    if function.__code__.co_filename != file:  # cloudpickle leaves it out
        function.__code__ = function.__code__.replace(co_filename=file)
    function.__qualname__ = name
    return make(function, *options)
