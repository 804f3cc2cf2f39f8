"""What is known of a Program's arrays while compiling: which are views, their lengths, and which are contiguous."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeAlias

from dy2static.ir import primitives
from dy2static.ir.analysis.aliases import Aliases, flows
from dy2static.ir.analysis.queries import is_fresh
from dy2static.ir.program import Constant, Op, Program, Role, Value
from dy2static.ir.types import INT64, Dim, Extent, ListType, TensorType
from dy2static.runtime.native.support.layouts import Order

# A constant, an integer of the Program, or an axis of an array whose shape arrives with it.
Length: TypeAlias = "int | Value | tuple[Value, int]"

_LENGTHS_FROM = {"full": 1, "zeros": 1, "empty": 0, "iota": 0, "broadcast": 1, "reshape": 1, "list_stack": 1}
_SHAPED_LIKE_OPERANDS = {"elementwise", "cast", "copy", "scan", "check_index", "complex_part", "reinterpret"}


def is_array(value: Value) -> bool:
    return isinstance(value.type, TensorType) and value.type.is_array


def reduced_axes(op: Op) -> tuple[int, ...]:
    axes: tuple[int, ...] = op.attrs["axes"] if op.primitive is primitives.reduce else (op.attrs["axis"],)
    return axes


def split_axes(source: Sequence[Extent], target: Sequence[Extent]) -> list[int] | None:
    """For a reshape that only splits axes, and so is always a view: the axis that each new one is part of."""
    remaining = [(axis, extent) for axis, extent in enumerate(source) if extent != 1]
    origins = []
    for extent in target:
        if extent == 1:
            origins.append(-1)
            continue
        if not remaining:
            return None
        axis, left = remaining.pop(0)
        if left != extent:
            if isinstance(left, Dim) or isinstance(extent, Dim) or not left or not extent or left % extent:
                return None
            remaining.insert(0, (axis, left // extent))
        origins.append(axis)
    return None if remaining else origins


class Facts:
    def __init__(self, program: Program, orders: Mapping[Value, Order], *, inputs_overlap: bool) -> None:
        self.aliases = Aliases(program, inputs_overlap=inputs_overlap)
        self.orders = orders
        self._shapes: dict[Value, tuple[Length, ...]] = {}
        # Passes may copy ops with their types, so only the `Dim`s of inputs are trusted to mean one length.
        self._input_dims: dict[Extent, Length] = {}
        for array in orders:
            for axis, extent in enumerate(array.tensor.shape):
                self._input_dims.setdefault(extent, (array, axis) if isinstance(extent, Dim) else extent)
        self._strided = {array for array, order in orders.items() if order is not Order.C}
        ops, known = list(program.body.walk()), -1
        while known != len(self._strided):
            known = len(self._strided)
            for op in ops:
                self._spread_strides(op)
        self._ages = {
            value: age
            for age, op in enumerate(ops, 1)
            for values in (op.results, *(block.params for block in op.blocks))
            for value in values
        }
        for op in ops:  # in order, so that asking for a shape never recurses far
            for result in filter(is_array, op.results):
                self.shape(result)

    def is_contiguous(self, array: Value) -> bool:
        return array not in self._strided

    def is_view(self, op: Op | None) -> bool:
        """Whether an op gives an array that is sure to be its operand's memory, indexed another way."""
        if op is None or op.primitive.role is not Role.VIEW or not is_array(op.result):
            return False
        if op.primitive is not primitives.reshape or self.is_contiguous(op.operands[0]):
            return True
        shapes = op.operands[0].tensor.shape, op.result.tensor.shape
        return not op.attrs.get("contiguous") and split_axes(*shapes) is not None

    def views(self, value: Value) -> Iterator[Op]:
        """The ops that lead back from a view to its base."""
        while value.op is not None and self.is_view(value.op):
            yield value.op
            value = value.op.operands[0]

    def base(self, value: Value) -> Value:
        """The value that holds the memory of a view; any other value itself."""
        for view in self.views(value):
            value = view.operands[0]
        return value

    def may_share(self, a: Value, b: Value) -> bool:
        """For values in scope together. A new array is none that came before it, even one from the same op."""
        older, newer = sorted((self.base(a), self.base(b)), key=lambda base: self._ages.get(base, 0))
        return (older is newer or not is_fresh(newer)) and self.aliases.may_share(a, b)

    def shape(self, array: Value) -> tuple[Length, ...]:
        """Lengths that are equal here are equal at run time."""
        if array not in self._shapes:
            self._shapes[array] = tuple(
                extent if isinstance(extent, int) else self._input_dims.get(extent, length)
                for extent, length in zip(array.tensor.shape, self._derived_shape(array))
            )
        return self._shapes[array]

    def common_shape(self, values: Sequence[Value]) -> tuple[Length, ...]:
        axes = zip(*map(self.shape, filter(is_array, values)))
        return tuple(next((length for length in axis if isinstance(length, int)), axis[0]) for axis in axes)

    def picked_shape(self, array: Value, indices: Sequence[Value]) -> tuple[Length, ...]:
        return self.common_shape(indices) + self.shape(array)[len(indices) :]

    def _length(self, value: Value) -> Length:
        op = value.op
        if isinstance(value, Constant):
            return int(value.data)
        if op is not None and op.primitive is primitives.dim:
            length: Length = self.shape(op.operands[0])[op.attrs["axis"]]
            return length
        if op is not None and op.primitive is primitives.cast and op.operands[0].dtype == INT64:
            return self._length(op.operands[0])
        return value

    def _derived_shape(self, array: Value) -> Sequence[Length]:
        op = array.op
        name = op.primitive.name if op else ""
        if op is None or name in ("if", "for", "while", "host", "list_get", "undefined", "pack"):
            return [(array, axis) for axis in range(array.tensor.ndim)]
        if name == "nonzero":
            return [(op.results[0], 0)]
        if name in _LENGTHS_FROM:
            return list(map(self._length, op.operands[_LENGTHS_FROM[name] :]))
        if name in _SHAPED_LIKE_OPERANDS:
            return self.common_shape(op.operands)
        if name == "gather":
            return self.picked_shape(op.operands[0], op.operands[1:])
        if name == "concatenate":
            shape = list(self.shape(op.operands[1]))
            shape[op.attrs["axis"]] = self._length(op.operands[0])
            return shape
        shape = list(self.shape(op.operands[0]))
        if name == "slice":
            source, shape = iter(shape), []
            for entry, bounds in primitives.slice_parts(op.attrs["axes"], op.operands[1:]):
                length = 1 if entry == "new" else next(source)
                if entry != "index":
                    shape.append(self._length(bounds[2]) if entry == "range" else length)
            return shape
        if name == "transpose":
            return [shape[axis] for axis in op.attrs["axes"]]
        if name == "windows":
            shape[op.attrs["axis"]] = self._length(op.operands[1])
            return [*shape, self._length(op.operands[2])]
        if name == "diagonal":
            return shape[:-1]
        if name == "matmul":
            return [*shape[:-1], self.shape(op.operands[1])[-1]]
        return [length for axis, length in enumerate(shape) if axis not in reduced_axes(op)]

    def _spread_strides(self, op: Op) -> None:
        """Mark what `op` makes from strided arrays, or makes strided. A list's roots stand for its items."""
        strided = self._strided
        if op.blocks:
            strided.update(to for source, to in flows(op) if source in strided and not isinstance(to.type, ListType))
        elif op.primitive in (primitives.list_insert, primitives.list_set):
            if op.operands[1] in strided:
                strided.update(self.aliases.roots(op.operands[0]))
        elif op.primitive is primitives.list_get:
            if not strided.isdisjoint(self.aliases.roots(op.operands[0])):
                strided.add(op.result)
        elif op.primitive.role is Role.VIEW and is_array(op.result):
            stays = op.attrs.get("contiguous") or (op.operands[0] not in strided and _keeps_contiguous(op))
            strided.update([] if stays else op.results)


def _keeps_contiguous(op: Op) -> bool:
    source = op.operands[0].tensor.shape
    if op.primitive is primitives.transpose:
        moved = [axis for axis in op.attrs["axes"] if source[axis] != 1]
        return moved == sorted(moved)
    if op.primitive is primitives.slice_:
        parts = [part for part in primitives.slice_parts(op.attrs["axes"], op.operands[1:]) if part[0] != "new"]
        longer = (part for part, extent in zip(parts, source) if extent != 1 or part[0] == "range")
        kept = list(itertools.dropwhile(lambda part: part[0] == "index", longer))
        if kept and kept[0][0] == "range" and isinstance(kept[0][1][1], Constant) and kept[0][1][1].data == 1:
            del kept[0]
        return all(entry == "all" for entry, _ in kept)
    return op.primitive in (primitives.reshape, primitives.reinterpret)
