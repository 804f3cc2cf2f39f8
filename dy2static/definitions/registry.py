"""The table of definitions, by qualified name."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from dy2static.ops.core.registry import Function


class Defined(NamedTuple):
    function: Callable[..., Any]
    takes_complex: bool = False
    is_for_gradients: bool = False  # alone: it may skip the checks, cost more, and give only the first results


DEFINITIONS: dict[str, Defined] = {}


def defines(*names: str, **traits: bool) -> Callable[[Function], Function]:
    def enter(function: Function) -> Function:
        DEFINITIONS.update(dict.fromkeys(names, Defined(function, **traits)))
        return function

    return enter
