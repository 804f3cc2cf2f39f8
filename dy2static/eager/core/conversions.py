"""Stops C code from quietly making plain values of a Tensor that needs a gradient.

It asks through `__array__` and `__float__`, as `np.asarray(t)` and `float(t)` do, so only the instruction that is
running can tell a conversion that was meant from one that loses a gradient by accident.
"""

from __future__ import annotations

import functools
import gc
import math
import sys
import warnings
from collections.abc import Iterator
from types import FrameType
from typing import Any

import numpy as np

from dy2static.common import own_code
from dy2static.eager.core import functions
from dy2static.eager.core.bytecode import UNKNOWN, Expression, running
from dy2static.eager.core.history import Tracked, needs_gradient
from dy2static.eager.core.mode import mode

_TO_NUMBER = (float, complex)
_TO_ARRAY = (np.array, np.asarray, np.asanyarray)
_ONLY_LOOK = frozenset({"isnan", "isinf", "isfinite", "isclose", "floor", "ceil", "trunc"})
_COMPUTING = ("math", "cmath", "numpy", "scipy")
_PASS_ON = (map, filter, zip, enumerate, functools.partial)


def check_conversion(tensor: Tracked, *, to_array: bool, copy: bool | None = None) -> None:
    """Called by the special method. It raises unless the conversion is what the code asks for."""
    if not (mode.is_recording and needs_gradient(tensor)):
        return
    frame, level = sys._getframe(2), 3
    while _module(frame).startswith(("numpy.", "scipy.")) and frame.f_back is not None:
        if _module(frame).startswith("numpy.testing"):
            return
        frame, level = frame.f_back, level + 1
    if own_code.is_within(_module(frame), own_code.PACKAGE):
        return
    expression = running(frame)
    if expression.op.startswith("STORE_"):
        raise TypeError(f"{functions.PLAIN_WRITE} Fix: {functions.PLAIN_WRITE_FIX}")
    if frame is not sys._getframe(2) or not (
        _asks_for_array(expression, frame, copy) if to_array else _asks_for_number(expression, frame)
    ):
        callee = expression.operands[0] if expression.is_call else expression
        name = f"`{callee.argument}`" if callee.op in ("variable", "attribute") else "This code"
        raise TypeError(f"{name} {functions.PLAIN_RESULT} Fix: {functions.PLAIN_RESULT_FIX}")
    if to_array:
        message = "A Tensor that needs a gradient becomes a plain array, which has none. If that is meant, use .numpy()"
        warnings.warn(message, stacklevel=level)


def _asks_for_number(expression: Expression, frame: FrameType) -> bool:
    """As in `float(t)`, `"%f" % t`, or a use of `map(float, t)`."""
    if expression.op == "BINARY_OP" and expression.argument in ("%", "%="):
        return True
    callee = expression.operands[0].value(frame) if expression.is_call else UNKNOWN
    if _converts_or_looks(callee) or _computes(callee):
        return _converts_or_looks(callee)
    named = [each for part in expression.walk() for each in _within(part.value(frame))]
    return any(map(_converts_or_looks, named)) and not any(map(_takes_numbers, named))


def _asks_for_array(expression: Expression, frame: FrameType, copy: bool | None) -> bool:
    """As in `np.asarray(t)`, or a call into a library that NumPy's rules are not known to hold for."""
    if not expression.is_call:
        return True
    callee, *arguments = expression.operands
    function = callee.value(frame)
    if function is np.array and copy is None:  # it asks for a copy of its argument, but not of the items in a list
        return False
    if any(function is each for each in _TO_ARRAY):
        return not any(_is_sequence(argument, frame) for argument in arguments[:1])
    if function is UNKNOWN:
        return not (callee.op == "attribute" and hasattr(np.ndarray, callee.argument))
    return not _computes(function)


def _converts_or_looks(function: Any) -> bool:
    return any(function is each for each in _TO_NUMBER) or (_computes(function) and function.__name__ in _ONLY_LOOK)


def _computes(function: Any) -> bool:
    if not (callable(function) and hasattr(function, "__name__")):
        return False
    owners = (function, getattr(function, "__objclass__", None), type(getattr(function, "__self__", function)))
    return any(str(getattr(owner, "__module__", "")).partition(".")[0] in _COMPUTING for owner in owners)


def _takes_numbers(function: Any) -> bool:
    return (
        type(function) is type(math.exp) and function.__module__ in _COMPUTING[:2] and not _converts_or_looks(function)
    )


def _within(value: Any) -> Iterator[Any]:
    """The value, and the functions that it may call or give."""
    yield value
    if isinstance(value, _PASS_ON):
        for part in gc.get_referents(value):
            for each in part if type(part) is tuple else [part]:
                yield from _within(each)
    elif type(value) in (list, tuple, dict):
        yield from filter(callable, value.values() if type(value) is dict else value)


def _is_sequence(expression: Expression, frame: FrameType) -> bool:
    if expression.op == "either" or expression.op == "BINARY_OP":
        return any(_is_sequence(operand, frame) for operand in expression.operands if expression.argument != "[]")
    if expression.is_call:
        callee = expression.operands[0]
        is_comprehension = callee.op in ("MAKE_FUNCTION", "SET_FUNCTION_ATTRIBUTE")
        return is_comprehension or any(callee.value(frame) is each for each in (list, tuple, sorted))
    return expression.op in ("BUILD_LIST", "BUILD_TUPLE") or isinstance(expression.value(frame), (list, tuple))


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))
