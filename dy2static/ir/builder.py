"""Appends ops to a Program, folding and sharing scalar ones as it goes."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dy2static.common.errors import ConversionError, Position
from dy2static.ir import primitives
from dy2static.ir.folding import note_folded
from dy2static.ir.program import Block, Constant, Op, Primitive, Program, Role, Value
from dy2static.ir.types import OBJECT, PYTHON_INT, Dim, TensorType, Type, type_of


def constant(data: Any) -> Constant:
    """A constant for a Python number, a NumPy scalar, an array (which is copied) or any other object."""
    data_type = type_of(data)
    if not isinstance(data_type, TensorType):
        return Constant(OBJECT, data)
    return Constant(data_type, data.copy() if data_type.is_array else data_type.dtype.type(data))


def is_scalar(value: Value) -> bool:
    return isinstance(value.type, TensorType) and not value.type.is_array


def identity(value: Value) -> Hashable:
    """Equal for two values only if they are interchangeable. Scalar constants compare by their bits."""
    return (value.type, value.data.tobytes()) if isinstance(value, Constant) and is_scalar(value) else value


def as_tuple(results: Any) -> tuple[Any, ...]:
    """What a primitive's `infer` gave, as one entry for each result."""
    return () if results is None else results if isinstance(results, tuple) else (results,)


class Builder:
    """Holds the place where the next op goes. `locate` says which line of the user's source is running."""

    def __init__(self, program: Program, locate: Callable[[], Position | None] = lambda: None) -> None:
        self.program, self.locate = program, locate
        self.open_blocks = [program.body]
        self.op_count = 0
        # For new arrays whose memory order in NumPy does not follow their op's operands: what it does follow, which
        # is nothing if it is C order, or None if that is not known.
        self.order_followed: dict[Value, Sequence[Value] | None] = {}
        self.contiguity: Callable[[Value], bool | None] | None = None  # staging's answer, which may add guards
        self.needing_c_order: list[tuple[Value, ConversionError]] = []  # with the refusal if NumPy's may have another
        # For each open block: the scalar ops it holds, and the values that give each run-time dimension.
        self._known: list[dict[Hashable, Any]] = [{}]

    @contextlib.contextmanager
    def inside(self, block: Block) -> Iterator[Block]:
        """Append to `block`, which may use the values of the blocks open now."""
        self.open_blocks.append(block)
        self._known.append({})
        try:
            yield block
        finally:
            self.open_blocks.pop()
            self._known.pop()

    @contextlib.contextmanager
    def outermost(self) -> Iterator[None]:
        """Append to the Program's body, ahead of the control flow that is being built."""
        nested = self.open_blocks, self._known
        self.open_blocks, self._known = self.open_blocks[:1], self._known[:1]
        try:
            yield
        finally:
            self.open_blocks, self._known = nested

    def append(
        self,
        primitive: Primitive,
        operands: Sequence[Value],
        result_types: Sequence[Type],
        blocks: Sequence[Block] = (),
        **attrs: Any,
    ) -> list[Value]:
        """Append an op exactly as given: the way to add control and host ops."""
        op = Op(primitive, operands, attrs, result_types, blocks, self.locate())
        self.open_blocks[-1].ops.append(op)
        self.op_count += 1
        return list(op.results)

    def emit(self, primitive: Primitive, *operands: Value, **attrs: Any) -> Value:
        """The result of an op that has one."""
        (result,) = self.emit_all(primitive, *operands, **attrs)
        return result

    def emit_all(self, primitive: Primitive, *operands: Value, **attrs: Any) -> list[Value]:
        """The results of an op that has none or several."""
        assert primitive.infer is not None
        result_types = as_tuple(primitive.infer(*operands, **attrs))
        on_scalars = all(map(is_scalar, operands)) and all(
            isinstance(result, TensorType) and not result.is_array for result in result_types
        )
        if not (operands and on_scalars and primitive.role is not Role.WRITE):
            results = self.append(primitive, operands, result_types, **attrs)
            self._note_lengths(operands, result_types)
            return results
        folded = _fold(primitive, operands, attrs, result_types)
        if folded is not None:
            if primitive is primitives.elementwise:
                data = [operand.data for operand in operands if isinstance(operand, Constant)]
                note_folded(self.program.folded, attrs["function"], data)
            return folded
        key = (primitive, *map(identity, operands), *attrs.items())
        shared: list[Value] | None = self._recall(key)
        if shared is None:
            shared = self._known[-1][key] = self.append(primitive, operands, result_types, **attrs)
        return shared

    def repeat(self, count: Value, body: Callable[..., Iterable[Value] | None], *state: Value) -> list[Value]:
        """A counted loop. `body(index, *state)` gives the next state, of the same types."""
        types = [initial.type for initial in state]
        with self.inside(Block([Value(PYTHON_INT), *map(Value, types)])) as block:
            block.yields = [constant(True), *(body(*block.params) or ())]
        return self.append(primitives.for_, [count, *state], types, [block])

    def branch(self, test: Value, *sides: Callable[[], Iterable[Value]]) -> list[Value]:
        """An `if` between two ways to compute numbers and arrays of the same dtypes and ranks."""
        blocks = [Block(), Block()]
        for block, side in zip(blocks, sides):
            with self.inside(block):
                block.yields = list(side())
        pairs = ((a.tensor, b.tensor) for a, b in zip(*(block.yields for block in blocks)))
        types = [replace(a, shape=tuple(m if m == n else Dim() for m, n in zip(a.shape, b.shape))) for a, b in pairs]
        return self.append(primitives.if_, [test], types, blocks)

    def list_like(self, items: Value, item: TensorType, compute: Callable[[Value], Value]) -> Value:
        """A new list, with `compute(index)` for each index of `items`."""
        made, count = self.emit(primitives.list_new, item=item), self.emit(primitives.list_length, items)
        self.repeat(count, lambda index: self.emit_all(primitives.list_insert, made, compute(index), index))
        return made

    def length(self, array: Value, axis: int) -> Value:
        """The length of an axis. Axes with the same extent give the same value."""
        extent = array.tensor.shape[axis]
        if isinstance(extent, int):
            return constant(extent)
        known: Value | None = self._recall(extent)
        if known is None:
            known = self._known[-1][extent] = self.emit(primitives.dim, array, axis=axis % array.tensor.ndim)
        return known

    def dims(self, array: Value) -> list[Value]:
        """Every length, read from the array itself and not from another that has the same extent."""
        axes = enumerate(array.tensor.shape)
        return [constant(e) if isinstance(e, int) else self.emit(primitives.dim, array, axis=axis) for axis, e in axes]

    def _note_lengths(self, operands: Sequence[Value], result_types: Sequence[Type]) -> None:
        dims = {e for t in result_types if isinstance(t, TensorType) for e in t.shape if isinstance(e, Dim)}
        if not dims:
            return
        for operand in operands:
            is_length = is_scalar(operand) and not isinstance(operand, Constant) and operand.extent in dims
            if is_length and self._recall(operand.extent) is None:
                self._known[-1][operand.extent] = operand

    def _recall(self, key: Hashable) -> Any:
        return next((known[key] for known in reversed(self._known) if key in known), None)


def _fold(
    primitive: Primitive, operands: Sequence[Value], attrs: dict[str, Any], result_types: Sequence[Type]
) -> list[Value] | None:
    """The results of a scalar op on constants. A check that fails is left to fail at run time."""
    data = [operand.data for operand in operands if isinstance(operand, Constant)]
    if len(data) < len(operands):
        return None
    try:
        with np.errstate(all="ignore"):
            results = as_tuple(primitive.evaluate(*data, **attrs))
    except Exception:
        if primitive.role is not Role.CHECK:
            raise
        return None
    return [Constant(result_type, result) for result_type, result in zip(result_types, results)]
