"""Stops NumPy and `math` from quietly making plain values of a Tensor that needs a gradient.

They ask through `__array__` and `__float__`, as `np.asarray(t)` and `float(t)` do, so only the expression that is
running can tell a conversion that was meant from one that loses a gradient by accident.
"""

from __future__ import annotations

import ast
import functools
import itertools
import linecache
import sys
import warnings
from types import CodeType, FrameType
from typing import Any

import numpy as np

from dy2static.eager import functions
from dy2static.eager.history import Tracked, needs_gradient
from dy2static.eager.mode import mode

_ONLY_LOOK = frozenset({"isnan", "isinf", "isfinite", "isclose", "floor", "ceil", "trunc"})


def check_conversion(tensor: Tracked, *, to_array: bool) -> None:
    """Called by the special method. It raises where the gradient is surely lost, and warns where it may be."""
    if not (mode.is_recording and needs_gradient(tensor)):
        return
    frame, level = sys._getframe(2), 3
    while _module(frame).startswith(("numpy.", "scipy.")) and frame.f_back is not None:
        if _module(frame).startswith("numpy.testing"):
            return
        frame, level = frame.f_back, level + 1
    if _module(frame).startswith("dy2static."):
        return
    running = _expression(frame.f_code.co_filename, frame.f_code, frame.f_lasti)
    if isinstance(running, ast.Subscript):
        raise TypeError(f"{functions.PLAIN_WRITE} Fix: {functions.PLAIN_WRITE_FIX}")
    if isinstance(running, ast.Call) and _computes(running, frame):
        raise TypeError(f"`{ast.unparse(running.func)}` {functions.PLAIN_RESULT} Fix: {functions.PLAIN_RESULT_FIX}")
    if to_array:
        message = "A Tensor that needs a gradient becomes a plain array, which has none. If that is meant, use .numpy()"
        warnings.warn(message, stacklevel=level)


def _computes(call: ast.Call, frame: FrameType) -> bool:
    """Whether the call makes something new of the Tensor, rather than only convert it or look at it."""
    callee = _value_of(call.func, frame)
    if callee is None:
        return isinstance(call.func, ast.Attribute) and hasattr(np.ndarray, call.func.attr)
    if callee in (np.array, np.asarray, np.asanyarray):
        return any(_is_sequence(argument, frame) for argument in call.args[:1])
    package = str(getattr(callee, "__module__", "")).partition(".")[0]
    return package in ("math", "cmath", "numpy", "scipy") and getattr(callee, "__name__", "") not in _ONLY_LOOK


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


@functools.lru_cache(1024)
def _expression(file: str, code: CodeType, instruction: int) -> ast.expr | None:
    first, last, start, end = next(itertools.islice(code.co_positions(), instruction // 2, None))
    if first is None or last is None or start is None:
        return None
    lines = [linecache.getline(file, number).encode() for number in range(first, last + 1)]
    lines[-1] = lines[-1][:end]
    try:
        return ast.parse(b"(%b\n)" % b"".join(lines)[start:], mode="eval").body
    except SyntaxError:  # a statement is running
        return None


def _value_of(node: ast.expr, frame: FrameType) -> Any:
    """What a name, or an attribute that is stored in one, stands for. None for anything else."""
    if isinstance(node, ast.Attribute):
        owner = _value_of(node.value, frame)
        return getattr(owner, "__dict__", {}).get(node.attr)
    return frame.f_locals.get(node.id, frame.f_globals.get(node.id)) if isinstance(node, ast.Name) else None


def _is_sequence(node: ast.expr, frame: FrameType) -> bool:
    return isinstance(node, (ast.List, ast.Tuple, ast.ListComp)) or isinstance(_value_of(node, frame), (list, tuple))
