"""Strings built from values that only a run can give."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from dy2static.ir.types import OBJECT
from dy2static.ops.standins import Opaque, StandIn
from dy2static.staging import containers
from dy2static.staging.exporting import call_at_run_time
from dy2static.staging.session import current

# The methods of `str` that give a string.
TEXT_METHODS = frozenset(
    {"format", "join", "replace", "upper", "lower", "title", "capitalize"}
    | {"strip", "lstrip", "rstrip", "ljust", "rjust", "center", "zfill"}
)


class Text(Opaque):
    __slots__ = ()

    def describe(self) -> str:
        return "a string that depends on the data"

    def known(self) -> str:
        """The string itself, as for `layers[f"w{i}"]`."""
        return str(current().concrete(self.value, "as a string"))

    def __add__(self, other: Any) -> Any:
        return build_text(operator.add, self, other)

    def __radd__(self, other: Any) -> Any:
        return build_text(operator.add, other, self)

    def __mod__(self, values: Any) -> Any:
        return build_text(operator.mod, self, values)

    def __eq__(self, other: object) -> Any:
        return self.known() == other

    def __hash__(self) -> int:
        return hash(self.known())


def is_known(value: Any) -> bool:
    """Whether turning it into text now gives what every run would."""
    ledger = current().ledger
    return not any(isinstance(part, StandIn) or ledger.is_outside(part) for part in containers.reachable(value))


def build_text(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """`function(*args, **kwargs)`, which gives a string."""
    if is_known((args, kwargs)):
        return function(*args, **kwargs)
    (result,) = call_at_run_time(function.__name__.strip("_"), function, args, kwargs, [OBJECT])
    return Text(result, str)


def concatenate(*parts: str) -> str:
    return "".join(parts)
