"""Turns a context manager into a decorator. It is a module of its own because staging reads it as a user's code."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any


def within(context: Callable[[], AbstractContextManager[Any]], function: Callable[..., Any]) -> Callable[..., Any]:
    if not callable(function) or inspect.isgeneratorfunction(function):
        raise TypeError(f"{context.__name__} decorates a function that is not a generator, not {function!r}")

    @functools.wraps(function)
    def decorated(*args: Any, **kwargs: Any) -> Any:
        with context():
            return function(*args, **kwargs)

    return decorated
