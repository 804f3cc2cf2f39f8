"""What each primitive takes for granted about its operands, as checks that run before it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from dy2static.common.errors import ConversionError
from dy2static.ir import functions, primitives
from dy2static.ir.builder import Builder, constant
from dy2static.ir.program import Block, Constant, Primitive, Value
from dy2static.ir.strictness import MAX_ELEMENTS
from dy2static.ir.types import FLOAT64, PYTHON_INT, TensorType
from dy2static.ir.verifier import InvalidProgram

Number = Value | int

# The primitives that are safe on any operands of the right types.
UNCONDITIONAL = frozenset(
    str.split(
        """if for while host undefined check cast copy pack dim transpose complex_part reinterpret nonzero scan
        list_new list_length"""
    )
)


class Preconditions:
    """Each method that is named after a primitive takes its operands and attrs, and emits its checks.

    One may give operands to use instead. The optimiser removes the checks that it can prove, which is most of them.
    """

    def __init__(self, builder: Builder, primitive: Primitive) -> None:
        self._builder, self._name = builder, primitive.name

    def enforce(self, operands: list[Value], attrs: dict[str, Any]) -> Sequence[Value]:
        if self._name in UNCONDITIONAL:
            return operands
        rule: Callable[..., Sequence[Value] | None] = getattr(self, self._name)
        return rule(*operands, **attrs) or operands

    # Elementwise ops and new arrays

    def check_index(self, index: Value, length: Value, **_: Any) -> None:
        self._require("a negative length", self._at_most(0, length))

    def elementwise(self, *operands: Value, **_: Any) -> None:
        self._same_shape(operands)

    write = elementwise

    def full(self, fill: Value, *lengths: Value) -> None:
        self._is_shape(lengths)

    def empty(self, *lengths: Value, **_: Any) -> None:
        self._is_shape(lengths)

    iota = empty

    def concatenate(self, total: Value, *parts: Value, axis: int) -> None:
        shapes = list(map(self._shape, parts))
        along = [shape.pop(axis) for shape in shapes]
        for shape in shapes[1:]:
            self._equal_lengths(shapes[0], shape)
        self._is_shape([total, *shapes[0]])
        self._equal_lengths([total], [functools.reduce(functools.partial(self._compute, "add"), along)])

    # Views

    def slice(self, x: Value, *bounds: Value, axes: tuple[str, ...]) -> None:
        parts = [part for part in primitives.slice_parts(axes, bounds) if part[0] != "new"]
        for axis, (entry, numbers) in enumerate(parts):
            if entry == "index":
                self._is_index(numbers[0], self._builder.length(x, axis))
            elif entry == "range":
                self._is_range(numbers[0], numbers[1], numbers[2], self._builder.length(x, axis))

    def broadcast(self, x: Value, *lengths: Value) -> None:
        for own, wanted in zip(self._shape(x), lengths):
            self._require("shapes that differ", self._either(self._equal(own, wanted), self._equal(own, 1)))
        self._is_shape(lengths)

    def reshape(self, x: Value, *lengths: Value, **_: Any) -> None:
        self._is_shape(lengths)
        self._equal_lengths([self._product(self._shape(x))], [self._product(lengths)])

    def diagonal(self, x: Value) -> None:
        rows, columns = self._shape(x)[-2:]
        self._equal_lengths([rows], [columns])

    def windows(self, x: Value, count: Value, width: Value, *, axis: int) -> None:
        shape = self._shape(x)
        self._require("a window that does not fit", self._at_most(0, width), self._at_most(width, shape[axis]))
        self._equal_lengths([count], [self._compute("add", self._compute("subtract", shape[axis], width), 1)])
        self._is_shape([*shape[:axis], count, *shape[axis + 1 :], width])

    # Reads and writes

    def item(self, x: Value, *indices: Value) -> None:
        for index, length in zip(indices, self._shape(x)):
            self._is_index(index, length)

    def set_item(self, x: Value, value: Value, *indices: Value) -> None:
        self.item(x, *indices)

    def gather(self, x: Value, *indices: Value) -> list[Value]:
        self._is_shape(self._picked_shape(x, indices))
        return [x, *self._checked_indices(x, indices)]

    def scatter(self, x: Value, values: Value, *indices: Value, **_: Any) -> list[Value]:
        picked = self._picked_shape(x, indices)
        if values.tensor.is_array:
            self._equal_lengths(picked, self._shape(values))
        return [x, values, *self._checked_indices(x, indices)]

    # Reductions and products

    def reduce(self, x: Value, *, function: str, axes: tuple[int, ...]) -> None:
        for axis in axes if functions.ufunc_named(function).identity is None else ():
            self.arg_extreme(x, axis=axis)

    def arg_extreme(self, x: Value, *, axis: int, **_: Any) -> None:
        self._require("an empty axis", self._at_most(1, self._builder.length(x, axis)))

    def matmul(self, a: Value, b: Value) -> None:
        left, right = self._shape(a), self._shape(b)
        self._equal_lengths([*left[:-2], left[-1]], right[:-1])
        self._is_shape([*left[:-1], right[-1]])

    # Lists

    def list_get(self, items: Value, index: Value) -> None:
        self._is_index(index, self._builder.emit(primitives.list_length, items))

    list_delete = list_get

    def list_set(self, items: Value, value: Value, index: Value) -> None:
        self.list_get(items, index)

    def list_insert(self, items: Value, value: Value, index: Value) -> None:
        length = self._builder.emit(primitives.list_length, items)
        self._require("an index out of bounds", self._at_most(0, index), self._at_most(index, length))

    def list_stack(self, items: Value, *lengths: Value, **_: Any) -> None:
        builder, count = self._builder, self._builder.emit(primitives.list_length, items)
        self._is_shape(lengths)
        self._equal_lengths([count], lengths[:1])
        if len(lengths) > 1:
            body = Block([Value(PYTHON_INT)], yields=[constant(True)])
            with builder.inside(body):
                self._equal_lengths(self._shape(builder.emit(primitives.list_get, items, body.params[0])), lengths[1:])
            builder.append(primitives.for_, [count], [], [body])

    # Conditions

    def _is_shape(self, lengths: Sequence[Value]) -> None:
        for length in lengths:
            if isinstance(length, Constant) and not 0 <= length.data <= MAX_ELEMENTS:
                raise InvalidProgram(f"`{self._name}` is given the length {length.data}")
            self._require("an impossible length", self._at_most(0, length), self._at_most(length, MAX_ELEMENTS))
        if len(lengths) > 1:  # in floats, which cannot wrap around; an empty axis does not excuse the others
            sizes = [
                self._builder.emit(primitives.cast, self._compute("maximum", n, 1), dtype=FLOAT64) for n in lengths
            ]
            size = functools.reduce(functools.partial(self._compute, "multiply"), sizes)
            self._require("too large a shape", self._at_most(size, constant(float(MAX_ELEMENTS))))

    def _is_index(self, index: Value, length: Value) -> None:
        self._require("an index out of bounds", self._at_most(0, index), self._compute("less", index, length))

    def _is_range(self, start: Value, step: Value, count: Value, length: Value) -> None:
        fault, is_empty = "a range out of bounds", self._equal(count, 0)
        self._require(fault, self._at_most(0, count), self._at_most(count, length))
        steps = self._compute("subtract", count, 1)
        last = self._compute("add", start, self._compute("multiply", step, steps))
        wraps = self._compute("multiply_overflows", step, steps)
        tests = [self._compute("logical_not", wraps), self._compute("not_equal", step, 0)]
        for end in (start, last):
            tests += [self._at_most(0, end), self._compute("less", end, length)]
        self._require(fault, *(self._either(is_empty, test) for test in tests))

    def _checked_indices(self, x: Value, indices: Sequence[Value]) -> list[Value]:
        emit, shape = self._builder.emit, self._shape(x)
        return [emit(primitives.check_index, index, shape[axis], axis=axis) for axis, index in enumerate(indices)]

    def _picked_shape(self, x: Value, indices: Sequence[Value]) -> list[Value]:
        self._same_shape(indices)
        first = next(index for index in indices if index.tensor.is_array)
        return self._shape(first) + self._shape(x)[len(indices) :]

    def _same_shape(self, values: Iterable[Value]) -> None:
        by_shape = {v.type.shape: v for v in values if isinstance(v.type, TensorType) and v.type.is_array}
        first, *others = list(by_shape.values()) or [constant(0)]
        for other in others:
            self._equal_lengths(self._shape(first), self._shape(other))

    def _equal_lengths(self, left: Sequence[Value], right: Sequence[Value]) -> None:
        self._require("shapes that differ", *map(self._equal, left, right))

    def _require(self, fault: str, *tests: Value) -> None:
        message = f"The Program is not valid: `{self._name}` was given {fault}."
        for test in tests:
            self._builder.emit_all(primitives.check, test, error=ConversionError, message=message)

    # Arithmetic

    def _shape(self, array: Value) -> list[Value]:
        return [self._builder.length(array, axis) for axis in range(array.tensor.ndim)]

    def _compute(self, function: str, *operands: Number) -> Value:
        values = [constant(operand) if isinstance(operand, int) else operand for operand in operands]
        return self._builder.emit(primitives.elementwise, *values, function=function)

    def _product(self, lengths: Sequence[Value]) -> Value:
        return functools.reduce(functools.partial(self._compute, "multiply"), lengths or [constant(1)])

    def _equal(self, a: Value, b: Number) -> Value:
        return constant(True) if isinstance(b, Value) and a.extent is b.extent else self._compute("equal", a, b)

    def _at_most(self, a: Number, b: Number) -> Value:
        return self._compute("less_equal", a, b)

    def _either(self, a: Value, b: Value) -> Value:
        for known, other in ((a, b), (b, a)):
            if isinstance(known, Constant):
                return known if known.data else other
        return self._compute("logical_or", a, b)
