"""Turns a context manager into a decorator. It is a module of its own because it is staged from source."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from dy2static.common import own_code

own_code.stage_from_source(__name__)


def within(context: Callable[[], AbstractContextManager[Any]], function: Callable[..., Any]) -> Callable[..., Any]:
    if not callable(function) or inspect.isgeneratorfunction(function):
        raise TypeError(f"{context.__name__} decorates a function that is not a generator, not {function!r}")

    @functools.wraps(function)
    def decorated(*args: Any, **kwargs: Any) -> Any:
        with context():
            return function(*args, **kwargs)

    return decorated
