"""Makes the scalar ops that the passes here add. They come after lowering, so their types are given, not inferred."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from dy2static.common.errors import Position
from dy2static.ir import primitives
from dy2static.ir.analysis.lengths import Length
from dy2static.ir.analysis.polynomials import Forms, Polynomial
from dy2static.ir.analysis.queries import number, operands_if
from dy2static.ir.builder import constant
from dy2static.ir.program import Op, Primitive, Value
from dy2static.ir.types import INT64, PYTHON_INT, DType, TensorType, Type, array_type


class Writer:
    def __init__(self, position: Position | None) -> None:
        self.ops: list[Op] = []
        self.position = position

    def add(self, primitive: Primitive, operands: Sequence[Value], types: Sequence[Type] = (), **attrs: Any) -> Op:
        self.ops.append(op := Op(primitive, operands, attrs, types, position=self.position))
        return op

    def apply(self, function: str, *operands: Value, dtype: DType = INT64) -> Value:
        return self.add(primitives.elementwise, operands, [TensorType(dtype)], function=function).result

    def cast(self, value: Value, dtype: DType) -> Value:
        return (
            value
            if value.dtype == dtype
            else self.add(primitives.cast, [value], [TensorType(dtype)], dtype=dtype).result
        )

    def item(self, array: Value, indices: Sequence[Value]) -> Value:
        return self.add(primitives.item, [array, *indices], [TensorType(array.dtype)]).result

    def empty(self, dtype: DType, lengths: Sequence[Value]) -> Value:
        type = array_type(dtype, tuple(length.extent for length in lengths))
        return self.add(primitives.empty, lengths, [type], dtype=dtype).result

    def define(self, result: Value, primitive: Primitive, operands: Sequence[Value], **attrs: Any) -> None:
        """Let a new op give a value that is in use already."""
        result.op = self.add(primitive, operands, **attrs)
        result.op.results = [result]

    def copy(self, result: Value, source: Value) -> None:
        self.define(result, primitives.cast, [source], dtype=result.dtype)

    def length(self, length: Length) -> Value:
        if isinstance(length, tuple):
            return self.add(primitives.dim, length[:1], [PYTHON_INT], axis=length[1]).result
        return constant(length) if isinstance(length, int) else length

    def at_least_zero(self, count: Value) -> Value:
        if number(count) is not None:
            return constant(max(number(count), 0))
        if operands_if(count, "dim") or 0 in map(number, operands_if(count, "maximum")):
            return count
        return self.apply("maximum", count, constant(0))

    def evaluate(self, form: Polynomial, forms: Forms) -> Value:
        total: Value = constant(dict(form.terms).get((), 0))
        for monomial, factor in form.terms:
            product: Value = constant(factor)
            for length in map(forms.outer.__getitem__, monomial):
                product = self.apply("multiply", self.length(length), product)
            total = self.apply("add", product, total) if monomial else total
        return total
