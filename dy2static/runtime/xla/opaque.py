"""Hides floats from XLA's optimisers, which would reorder and fuse arithmetic on them.

They turn `x + a + b` into `x + (a + b)`, `x + 0` and `log(exp(x))` into `x`, and `a * b + c` into one instruction that
rounds once. Subtracting 0.0 changes no float, and stops all of that if only the run shows it to be 0.0. After a product
it costs nothing, since it takes the place of `c` in that instruction.
"""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from jax import lax


@dataclass
class _Trace:
    zeros: dict[Any, Any]
    hidden: weakref.WeakValueDictionary[int, Any] = field(default_factory=weakref.WeakValueDictionary)


_trace: ContextVar[_Trace] = ContextVar("trace")


@contextlib.contextmanager
def hiding_with(token: Any) -> Iterator[None]:
    """`token` is a run-time int32 that is not negative."""
    zeros = {np.dtype(dtype): (token >> 31).astype(dtype) for dtype in (np.float16, np.float32, np.float64)}
    outer = _trace.set(_Trace(zeros))
    try:
        yield
    finally:
        _trace.reset(outer)


def opaque(data: Any) -> Any:
    """The `reduce_precision` changes nothing either, and a GPU's compiler drops it.

    On a CPU, XLA hands a large sum and what leads up to it to a library, whose math functions round in other ways
    than its own. That library lacks this op, so it gets nothing from before.
    """
    trace = _trace.get()
    if is_opaque(data) or data.dtype.kind not in "fc":
        return data
    if data.dtype.kind == "c":
        return lax.complex(opaque(data.real), opaque(data.imag))
    info = np.finfo(data.dtype)
    return already_opaque(lax.reduce_precision(data - trace.zeros[data.dtype], info.nexp, info.nmant))


def is_opaque(data: Any) -> bool:
    return id(data) in _trace.get().hidden


def already_opaque(data: Any) -> Any:
    """Note an input, or a view, sum or difference of hidden floats, in which no rule finds anything to rewrite."""
    _trace.get().hidden[id(data)] = data
    return data
