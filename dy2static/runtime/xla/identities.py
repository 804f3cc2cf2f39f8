"""Keeps track of which arrays share memory, which XLA, whose arrays are values, forgets.

An array that leaves the Program, and may share with an argument or another that leaves, is followed by a tag. That is a
vector: a number for its memory, whether it is all of that, the memory's size, and its own offset and strides, in bytes.
An argument's memory has the number of its place. Python then puts the arrays where NumPy would have had them.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from types import SimpleNamespace
from typing import Any

import jax.numpy as jnp
import numpy as np

from dy2static.ir import primitives
from dy2static.ir.analysis.memory import source_index
from dy2static.ir.memory_checks import overlaps_itself
from dy2static.ir.program import Op
from dy2static.ir.types import INT64
from dy2static.runtime.xla.context import Context, rule
from dy2static.runtime.xla.values import Padded, whole

HEADER = 4  # the entries before the strides
NO_MEMORY = -1


def _tag(*entries: Any) -> Any:
    return jnp.stack([jnp.asarray(entry, INT64) for entry in entries])


def _c_strides(shape: Sequence[Any], itemsize: Any) -> list[Any]:
    return [math.prod(shape[axis + 1 :], start=itemsize) for axis in range(len(shape))]


def _new(memory: Any, shape: Sequence[Any], itemsize: int) -> Any:
    return _tag(memory, True, math.prod(shape, start=itemsize), 0, *_c_strides(shape, itemsize))


def argument_tag(place: int, array: Any) -> Any:
    return np.array([place, True, 0, 0, *getattr(array, "strides", array.shape)], INT64)


@rule
def new_tag(c: Context, memory: Padded, *lengths: Padded, itemsize: int) -> Padded:
    return whole(_new(memory.data, [length.data for length in lengths], itemsize))


@rule
def view_tag(c: Context, tag: Padded, *numbers: Padded, view: Op) -> Padded:
    """`numbers` are the view's operands after the array, the array's lengths, and a number for a copy's memory."""
    memory, _, size, offset, *strides = tag.data
    count, itemsize = len(view.operands) - 1, view.result.dtype.itemsize
    operands, shape = [n.data for n in numbers[:count]], [n.data for n in numbers[count:-1]]
    if view.primitive is primitives.broadcast:
        strides = [stride * (has == wanted) for stride, has, wanted in zip(strides, shape, operands)]
    elif view.primitive is primitives.complex_part:
        offset += itemsize * (view.attrs["part"] == "imag")
    elif view.primitive is primitives.reshape:
        is_view, strides = _reshaped(shape, strides, operands, itemsize if view.attrs.get("contiguous") else None)
        as_view = _tag(memory, False, size, offset, *strides)
        return whole(jnp.where(is_view, as_view, _new(numbers[-1].data, operands, itemsize)))
    elif view.primitive is not primitives.reinterpret:
        origin, *index = np.eye(view.result.tensor.ndim + 1, dtype=INT64)  # the first element, then a step on each axis
        source = source_index(view, index, operands)
        first, *steps = sum((each * stride for each, stride in zip(source, strides)), origin * 0)
        offset, strides = offset + first, [step - first for step in steps]
    return whole(_tag(memory, False, size, offset, *strides))


def _reshaped(shape: Sequence[Any], strides: Sequence[Any], wanted: Sequence[Any], unit: int | None) -> tuple[Any, Any]:
    """Whether NumPy makes a view, and its strides. It does if memory has gaps only where the new axes part as well.

    With a `unit`, there must be no gap at all, and the last stride must be that.
    """
    old_steps, new_steps = _c_strides(shape, np.int64(1)), _c_strides(wanted, np.int64(1))
    is_view: Any = True
    gapless: Any = unit or 0
    for length, stride, step in reversed(list(zip(shape, strides, old_steps))):
        may_break = unit is None and jnp.any(_tag(1, *new_steps) == step)
        is_view &= (length <= 1) | (stride == gapless) | may_break
        gapless = jnp.where(length <= 1, gapless, stride * length)
    parts = [(jnp.maximum(n, 1), stride, jnp.maximum(step, 1)) for n, stride, step in zip(shape, strides, old_steps)]
    return is_view, [sum(new // step % length * stride for length, stride, step in parts) for new in new_steps]


class Identities:
    """The memory of the tagged arrays that have left one run. `written` has the places of the arguments it changes."""

    def __init__(self, arguments: Sequence[Any], written: Collection[int]) -> None:
        self._arguments, self._written = arguments, written
        self._memory: dict[int, Any] = {}
        self._whole: dict[int, Any] = {}

    def resolved(self, data: Any, tag: Any) -> Any:
        """The array, or list of arrays, where its tag says that it lies."""
        if isinstance(data, list):
            return list(map(self.resolved, data, tag))
        number, is_whole, size, offset, *strides = tag.tolist()
        if number == NO_MEMORY or (not data.size and not is_whole):
            return data
        if number < len(self._arguments):
            memory, is_current = self._arguments[number], number not in self._written
            if type(memory) is not np.ndarray:
                return memory if is_whole else data  # JAX's arrays never change, so sharing cannot show
            array = memory if is_whole else _view(memory, data, offset, strides)
        elif is_whole and number not in self._memory:
            self._memory[number] = self._whole[number] = array = data
            is_current = True
        else:
            if number not in self._memory:
                self._memory[number] = np.empty(size, np.uint8)
            array, is_current = _view(self._memory[number], data, offset, strides), False
            array = self._whole.setdefault(number, array) if is_whole else array
        if not is_current:
            array[...] = data
        if not is_whole and overlaps_itself(array):
            array.flags.writeable = False
        return array


def _view(memory: Any, like: Any, offset: int, strides: Sequence[int]) -> Any:
    address, is_read_only = memory.__array_interface__["data"]
    interface = {"version": 3, "typestr": like.dtype.str, "shape": like.shape, "strides": tuple(strides)}
    interface["data"] = (address + offset, is_read_only)
    return np.asarray(SimpleNamespace(__array_interface__=interface, base=memory))
