"""Stand-ins for the data of a host op, on which the real function is tried to learn what it gives.

The first call's own data makes the best example, since it passes the function's checks. What a loop, a branch or a
write computes is made up.
"""

from __future__ import annotations

import contextlib
import copy
import io
import math
import sys
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from dy2static.common.threads import quietly
from dy2static.ir.analysis.aliases import is_reference
from dy2static.ir.host import to_python
from dy2static.ir.program import Constant, Role, Value
from dy2static.ir.types import Dim, Extent, TensorType, accepts, type_of
from dy2static.ops.core.tracing import tracing
from dy2static.runtime.interpreter import evaluate
from dy2static.staging.attempt import objects
from dy2static.staging.attempt.dependencies import is_computable
from dy2static.staging.attempt.session import current

FILLS = ("own", "ramp", "noise", "ones", "lower", "upper")  # the last two are for banded matrices
_MOST_ELEMENTS, _MOST_OPS = 2**17, 400
_SHRUNK, USUAL = 40, 12  # the lengths of a long axis and of an unknown one


class Examples:
    """One set of them, in which axes of one extent have one length."""

    def __init__(self, fill: str, values: list[Value], *, may_shrink: bool, usual: int = USUAL) -> None:
        self._fill, self._random, self._usual = fill, np.random.default_rng(0), usual
        self._lengths: dict[Extent, int] = {}
        self._made: dict[Value, Any] = {}
        self._own = own = {value: data for value in values if (data := _from_call(value)) is not None}
        for value in values:
            if isinstance(value.type, TensorType) and value in own:
                self._lengths |= dict(zip(value.type.shape, np.shape(own[value])))
        shapes = [value.type.shape for value in values if isinstance(value.type, TensorType)]
        self.is_shrunk = may_shrink and any(math.prod(map(self.length, shape)) > _MOST_ELEMENTS for shape in shapes)

    is_shrunk = False

    def length(self, extent: Extent) -> int:
        length = self._lengths.get(extent, self._usual if isinstance(extent, Dim) else extent)
        return min(length, _SHRUNK) if self.is_shrunk else length

    def known_length(self, extent: Extent) -> int:
        return self.length(extent) if extent in self._lengths else 0

    def of(self, value: Value) -> Any:
        if value not in self._made:
            own = self._own.get(value)
            is_kept = own is not None and (self._fill == "own" or not value.tensor.is_array or value.dtype.kind != "f")
            if is_kept and isinstance(own, np.ndarray):
                corner: Any = (*(slice(self.length(extent)) for extent in value.tensor.shape), ...)
                own = own[corner].copy()
            self._made[value] = own if is_kept else self._made_up(value.tensor)
        return self._made[value]

    def small(self, tensor: TensorType) -> Any:
        return as_type(np.ones([2] * tensor.ndim), tensor)

    def _made_up(self, tensor: TensorType) -> Any:
        """As a ramp, a vector increases and a square matrix is positive definite, which is what most functions ask."""
        shape, place = tuple(map(self.length, tensor.shape)), len(self._made)
        is_exact = tensor.dtype.kind in "biu"
        data: Any
        if self._fill == "ones":
            data = np.ones(shape)
        elif is_exact:  # below a vector's length, because LAPACK takes pivots on trust
            data = np.indices(shape).sum(0) % max(shape[-1], 1) if shape else place + 2
        elif self._fill in ("lower", "upper") and len(shape) == 2:
            data = np.ones(shape)
            data[slice(1) if self._fill == "lower" else slice(-1, None)] = 4 * shape[0]
        elif self._fill == "noise" or (len(shape) > 1 and shape[-1] != shape[-2]):
            data = self._random.random(shape)
        elif len(shape) > 1:
            data = np.broadcast_to(2 * np.eye(shape[-1]) + 1 / (1 + shape[-1]), shape)
        else:
            data = np.arange(1, shape[0] + 1) / (shape[0] + 1) if shape else (place + 1) / (place + 2)
        return as_type(data, tensor)


def as_type(data: Any, tensor: TensorType) -> Any:
    array = np.array(data, tensor.dtype, order="C")
    return array if tensor.is_array else to_python(array[()], tensor)


def _from_call(value: Value) -> Any:
    """What the ops that lead to the value make of the arguments at hand, if they can be run by themselves."""
    session = current()
    known, pending = session.libraries.examples, [value]
    for _ in range(_MOST_OPS):
        if not pending:
            break
        item = pending[-1]
        if isinstance(item, Constant) or item in session.inputs.sources:
            data = item.data if isinstance(item, Constant) else session.inputs.sources[item].value
            is_number = isinstance(item.type, TensorType) and not item.type.is_array
            is_real = accepts(item.type, type_of(data))  # not a spec, nor an array of another library
            known[item] = None if not is_real else item.dtype.type(data) if is_number else data
        elif item not in known and (item.op is None or not is_computable(item.op)):
            known[item] = None
        elif item not in known and item.op is not None:
            if waiting := [operand for operand in item.op.operands if operand not in known]:
                pending += waiting
                continue
            operands = [known[operand] for operand in item.op.operands]
            known |= dict.fromkeys(item.op.results)
            is_large = any(np.size(each) > _MOST_ELEMENTS for each in operands if isinstance(each, np.ndarray))
            if all(each is not None for each in operands) and not (is_large and item.op.primitive.role is Role.HOST):
                with contextlib.suppress(Exception):
                    known.update(zip(item.op.results, unnoticed(lambda: evaluate(item.op, operands))))  # type: ignore[arg-type]  # noqa: B023
        pending.pop()
    data = known.get(value)
    return data if data is None or is_reference(value) else to_python(data, value.type)


class _Muted(io.TextIOBase):
    """Drops what one thread prints."""

    def __init__(self, stream: Any) -> None:
        self._stream, self._thread = stream, threading.get_ident()

    def write(self, text: str) -> int:
        return len(text) if threading.get_ident() == self._thread else int(self._stream.write(text))


def unnoticed(call: Callable[[], Any]) -> Any:
    """Run real code while staging, with no warning, no output and no draw from NumPy's global generator."""
    draws, muted = np.random.get_state(legacy=False), _Muted(sys.stdout)
    try:
        with tracing(None), np.errstate(all="ignore"), contextlib.redirect_stdout(muted):
            return quietly(call)
    finally:
        if not is_same(draws, np.random.get_state(legacy=False)):
            np.random.set_state(draws)


def duplicate(obj: Any) -> Any:
    """A copy on which a method may be tried. None if there can be none."""
    try:
        return unnoticed(lambda: copy.deepcopy(obj))
    except Exception:
        return None


def is_same(a: Any, b: Any, depth: int = 4) -> bool:
    """Whether two copies of one thing are still alike."""
    if type(a) is not type(b):
        return False
    if isinstance(a, np.ndarray):
        return bool(a.shape == b.shape and (a.dtype.hasobject or a.tobytes() == b.tobytes()))
    if objects.is_value(a):
        return bool(a == b or a != a)
    first, second = objects.parts(a) or {}, objects.parts(b) or {}
    return list(first) == list(second) and (not depth or all(is_same(first[k], second[k], depth - 1) for k in first))


def outline(obj: Any, depth: int = 2) -> object:
    """What decides the types of an object's attributes, and most likely those of its methods' results."""
    cls = type(obj)
    if cls is np.ndarray:
        return obj.dtype, obj.ndim
    if not depth or cls in (bool, int, float, str) or obj is None:
        return cls
    if cls in (list, tuple):
        return cls, *[outline(part, depth - 1) for part in obj[:4]]
    is_instance = objects.is_python_class(cls) and not isinstance(obj, (dict, list, tuple))  # quick, for the guards
    contents = objects.fields(obj) if is_instance else objects.parts(obj) or {}
    return cls, *[(key, outline(part, depth - 1)) for key, part in contents.items() if type(key) in (str, int)]
