"""Addresses and callbacks that remember how they were made, so that another process can make its own."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from types import FunctionType
from typing import Any, NamedTuple, ParamSpec, TypeVar, cast

import numpy as np

P = ParamSpec("P")
T = TypeVar("T")


class Recipe(NamedTuple):
    """A call, and the place in its result if that is a tuple."""

    call: Callable[[], Any]
    place: int | None

    def make(self) -> object:
        made = self.call() if self.place is None else self.call()[self.place]
        if not made:
            raise LookupError("this process has no such address")
        return made


class Address(int):
    recipe: Recipe


def relocatable(function: Callable[P, T]) -> Callable[P, T]:
    """For a global function that gives an address or a new function, alone or in a tuple.

    Code that is linked against any other address is not kept by its Program.
    """

    @functools.wraps(function)
    def remembering(*args: P.args, **kwargs: P.kwargs) -> T:
        call, result = functools.partial(remembering, *args, **kwargs), function(*args, **kwargs)
        if isinstance(result, tuple):
            return cast(T, tuple(_marked(part, Recipe(call, place)) for place, part in enumerate(result)))
        return cast(T, _marked(result, Recipe(call, None)))

    return remembering


def _marked(thing: object, recipe: Recipe) -> object:
    if isinstance(thing, int) and thing:
        thing = Address(thing)
    if isinstance(thing, (Address, FunctionType)):
        vars(thing)["recipe"] = recipe
    return thing


@relocatable
def object_address(thing: object) -> int:
    """The address holds a reference to the object."""
    return id(thing)


@relocatable
def data_address(array: np.ndarray[Any, Any]) -> int:
    return int(array.ctypes.data)


@relocatable
def python_function(name: str) -> int:
    """Of the C API."""
    return ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value or 0
