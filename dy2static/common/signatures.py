"""The parameters that a function really has."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from types import FunctionType
from typing import Any

from dy2static.common import own_code


def true_signature(function: Callable[..., Any]) -> inspect.Signature:
    """A decorator may claim the signature of what it wraps. Calls are bound by its own, unless it is ours."""
    if type(function) is FunctionType and not function.__code__.co_filename.startswith(own_code.FOLDER):
        bare = FunctionType(function.__code__, {}, None, function.__defaults__, function.__closure__)
        bare.__kwdefaults__ = function.__kwdefaults__
        function = bare
    return inspect.signature(function, follow_wrapped=False)
