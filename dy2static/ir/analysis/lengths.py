"""Where the length of each axis comes from, so that it can be had without computing the array.

    y = full(0.0, n, 3)      # (n, 3)
    z = matmul(y, w)         # (n, (w, 1)): the second is axis 1 of the input `w`

A primitive's type rule says its lengths. It is run on operands that have a token of their own for each length.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from dy2static.ir import primitives
from dy2static.ir.analysis.queries import is_array, is_static
from dy2static.ir.builder import as_tuple
from dy2static.ir.program import Block, Constant, Op, Value
from dy2static.ir.types import INT64, Extent

# A constant, an integer of the Program, or an axis of an array whose shape arrives with it.
Length: TypeAlias = "int | Value | tuple[Value, int]"


class Lengths:
    """Lengths that are equal here are equal at run time.

    A `Dim` in the type of a value that is `trusted` means the same length wherever that value is in scope.
    """

    def __init__(self, block: Block, trusted: Callable[[Value], bool]) -> None:
        self.shapes: dict[Value, tuple[Length, ...]] = {}
        self._integers: dict[Value, Length] = {}
        self._trusted = trusted
        self._walk(block, {})

    def shape(self, array: Value) -> tuple[Length, ...]:
        return self.shapes.get(array) or tuple(
            extent if isinstance(extent, int) else (array, axis) for axis, extent in enumerate(array.tensor.shape)
        )

    def common_shape(self, values: Sequence[Value]) -> tuple[Length, ...]:
        axes = zip(*map(self.shape, filter(is_array, values)))
        return tuple(next((length for length in axis if isinstance(length, int)), axis[0]) for axis in axes)

    def _walk(self, block: Block, known: dict[Extent, Length]) -> None:
        for param in filter(is_array, block.params):
            self._note(param, self.shape(param), known)
        for op in block.ops:
            for inner in op.blocks:
                self._walk(inner, dict(known))
            if op.primitive is primitives.dim and op.operands[0] in self.shapes:
                self._integers[op.result] = self.shapes[op.operands[0]][op.attrs["axis"]]
            elif op.primitive is primitives.cast and op.operands[0].dtype == INT64 == op.result.dtype:
                self._integers[op.result] = self._integer(op.operands[0])
            if any(map(is_array, op.results)):
                for result, shape in zip(filter(is_array, op.results), self._derived(op)):
                    self._note(result, shape, known)

    def _note(self, array: Value, derived: Sequence[Length], known: dict[Extent, Length]) -> None:
        settle = known.setdefault if self._trusted(array) else known.get
        axes = zip(array.tensor.shape, derived)
        self.shapes[array] = tuple(e if isinstance(e, int) else settle(e, length) for e, length in axes)

    def _integer(self, value: Value) -> Length:
        return int(value.data) if isinstance(value, Constant) else self._integers.get(value, value)

    def _derived(self, op: Op) -> list[Sequence[Length]]:
        arrays = list(filter(is_array, op.results))
        if op.primitive.infer is None or all(is_static(array.tensor.shape) for array in arrays):
            return list(map(self.shape, arrays))
        if op.primitive is primitives.elementwise:  # a back end may have given it a function of its own
            return [self.common_shape(op.operands)]
        meanings: dict[Extent, Length] = {}
        types = as_tuple(op.primitive.infer(*(self._with_tokens(each, meanings) for each in op.operands), **op.attrs))
        return [
            [e if isinstance(e, int) else meanings.setdefault(e, (result, axis)) for axis, e in enumerate(new.shape)]
            for result, new in zip(op.results, types)
            if is_array(result)
        ]

    def _with_tokens(self, operand: Value, meanings: dict[Extent, Length]) -> Value:
        if isinstance(operand, Constant):
            return operand
        stand_in = Value(operand.tensor.with_new_dims() if is_array(operand) else operand.type)
        if is_array(operand):
            meanings.update(zip(stand_in.tensor.shape, self.shape(operand)))
        else:
            meanings[stand_in.extent] = self._integer(operand)
        return stand_in
