"""Bounds on int64 scalars. They give run-time lengths their capacities, and settle checks while tracing."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from dy2static.ir.functions import OVERFLOW_TESTS
from dy2static.ir.types import INT64
from dy2static.runtime.xla.values import HIGHEST, LOWEST, Padded, between

# Each takes its extremes where its operands take theirs.
_MONOTONE: dict[str, Callable[..., int]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negative": operator.neg,
    "minimum": min,
    "maximum": max,
}
_ORDERINGS = {"less": operator.lt, "less_equal": operator.le, "greater": operator.gt, "greater_equal": operator.ge}


def _corners(function: Callable[..., Any], *operands: Padded) -> list[Any]:
    return list(itertools.starmap(function, itertools.product(*((x.low, x.high) for x in operands))))


def settled(function: str, *operands: Padded) -> Padded | None:
    """The result of a function of scalars, if what is known of them decides it."""
    first, last = operands[0], operands[-1]
    if function == "where" and first.is_known:
        return operands[1] if first.data else last
    if function in ("logical_and", "logical_or") and first.data.dtype == bool:
        for one, other in ((first, last), (last, first)):
            if one.is_known:
                return other if one.data == (function == "logical_and") else one
    if first.data.dtype != INT64 or last.data.dtype != INT64:
        return None
    if function in _ORDERINGS and len(outcomes := set(_corners(_ORDERINGS[function], *operands))) == 1:
        return Padded(np.bool_(outcomes.pop()))
    if function in ("equal", "not_equal") and (first.high < last.low or last.high < first.low):
        return Padded(np.bool_(function == "not_equal"))
    if function in OVERFLOW_TESTS and all(
        LOWEST <= n <= HIGHEST for n in _corners(OVERFLOW_TESTS[function], *operands)
    ):
        return Padded(np.False_)
    return None


def bounded(data: Any, function: str, *operands: Padded) -> Padded:
    """`data`, the result of a function of scalars, with its bounds."""
    first, last = operands[0], operands[-1]
    if data.dtype != INT64:
        return Padded(data)
    if function in _MONOTONE:
        extremes = _corners(_MONOTONE[function], *operands)
    elif function == "floor_divide" and last.low > 0:
        extremes = _corners(operator.floordiv, *operands)
    elif function == "remainder" and last.low > 0:
        extremes = [0, last.high - 1]
    elif function == "absolute":
        extremes = [0, *_corners(abs, first)]
    elif function == "where":
        extremes = [bound for x in operands[1:] for bound in (x.low, x.high)]
    else:
        return Padded(data)
    return between(data, min(extremes), max(extremes))
