"""What is known of a Program's arrays while compiling: which are views, their lengths, and which are contiguous."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from dy2static.ir import primitives
from dy2static.ir.analysis import memory
from dy2static.ir.analysis.aliases import Aliases, flows
from dy2static.ir.analysis.lengths import Length, Lengths
from dy2static.ir.program import Op, Program, Value
from dy2static.ir.types import Dim, Extent, ListType
from dy2static.runtime.native.support.layouts import Order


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


class Facts(Lengths):
    def __init__(self, program: Program, orders: Mapping[Value, Order], *, inputs_overlap: bool) -> None:
        self.aliases = Aliases(program, inputs_overlap=inputs_overlap)
        self.orders = orders
        # Passes may copy ops with their types, so only the `Dim`s of inputs are trusted to mean one length.
        super().__init__(program.body, trusted=orders.__contains__)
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

    def is_contiguous(self, array: Value) -> bool:
        return array not in self._strided

    def has_unit_rows(self, array: Value) -> bool:
        """Whether neighbours along the last axis are known to be neighbours in memory."""
        return self.is_contiguous(array) or self.orders.get(array) is Order.UNIT_LAST

    def is_view(self, op: Op | None) -> bool:
        """Whether an op gives an array that is sure to be its operand's memory, indexed another way."""
        if op is None or not memory.is_view(op):
            return False
        if op.primitive is not primitives.reshape or self.is_contiguous(op.operands[0]):
            return True
        shapes = op.operands[0].tensor.shape, op.result.tensor.shape
        return not op.attrs.get("contiguous") and split_axes(*shapes) is not None

    def views(self, value: Value) -> Iterator[Op]:
        return memory.views_of(value, self.is_view)

    def base(self, value: Value) -> Value:
        return memory.base_of(value, self.is_view)

    def may_share(self, a: Value, b: Value) -> bool:
        """For values in scope together. A new array is none that came before it, even one from the same op."""
        older, newer = sorted((self.base(a), self.base(b)), key=lambda base: self._ages.get(base, 0))
        return (older is newer or not memory.is_new(newer)) and self.aliases.may_share(a, b)

    def picked_shape(self, array: Value, indices: Sequence[Value]) -> tuple[Length, ...]:
        return self.common_shape(indices) + self.shape(array)[len(indices) :]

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
        elif memory.is_view(op):
            stays = op.attrs.get("contiguous") or (op.operands[0] not in strided and memory.keeps_contiguous(op))
            strided.update([] if stays else op.results)
