"""The table of builtins and standard-library functions that have another meaning in staged code."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from dy2static.ops.core.standins import StandIn
from dy2static.staging.attempt import objects
from dy2static.staging.values.special_methods import overrides

_CALLED = [f"__{name}__" for name in ("iter", "eq", "lt", "gt", "add", "radd", "mul", "rmul")]
IMPLEMENTATIONS: dict[int, Callable[..., Any]] = {}  # by the id of the function


def implements(*functions: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(implementation: Callable[..., Any]) -> Callable[..., Any]:
        IMPLEMENTATIONS.update((id(function), implementation) for function in functions)
        return implementation

    return register


def is_plain(*values: Any) -> bool:
    """Whether the real builtin can take these iterables, and so be both quick and exact."""
    return all(type(value) is range or objects.parts(value) is not None for value in values) and not any(
        map(_needs_staging, objects.reachable(values))
    )


def _needs_staging(part: Any) -> bool:
    return isinstance(part, StandIn) or objects.is_record(part) or overrides(part, *_CALLED)
