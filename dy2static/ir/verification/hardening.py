"""Makes any verified Program safe to run as native code.

Primitives check nothing, and a `Dim` in a stated type is only a claim. So the Program is built again, with every
type inferred afresh, every stated run-time length forgotten, and a check for all that each op takes for granted.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from dy2static.common.errors import ConversionError, Position
from dy2static.ir import primitives
from dy2static.ir.analysis.aliases import Aliases
from dy2static.ir.analysis.queries import is_array
from dy2static.ir.builder import Builder, as_tuple, constant
from dy2static.ir.primitives.record import Conditions
from dy2static.ir.program import AnyProgram, Block, Constant, Op, Primitive, Program, Value
from dy2static.ir.types import FLOAT64, Dim, ListType, TensorType, Type
from dy2static.ir.verification.strictness import MAX_ELEMENTS
from dy2static.ir.verification.verifier import InvalidProgram, verify, verify_strictly


def harden(program: AnyProgram) -> AnyProgram:
    """A copy that does the same if the Program is right, and otherwise raises rather than touch other memory."""
    verify_strictly(program)
    copy = _Hardener().program(program)
    verify(copy)
    aliases = Aliases(copy)
    if any(isinstance(root, Constant) for root in aliases.written | aliases.escaping):
        raise InvalidProgram("a constant array is written to, or handed out")
    return copy


def _hardened_rule(rule: Program) -> Program:
    """Nothing checks a rule's arguments against the lengths that it states."""
    for param in rule.body.params:
        param.type = _unclaimed(param.type)
    return harden(rule)


def _unclaimed(stated: Type) -> Type:
    if isinstance(stated, ListType) and isinstance(stated.item, TensorType):
        return ListType(stated.item.with_new_dims())
    return stated.with_new_dims() if isinstance(stated, TensorType) else stated


def _of_any_lengths(stated: Type) -> Type:
    if isinstance(stated, TensorType):
        return replace(stated, shape=tuple(Dim() for _ in stated.shape))
    return _unclaimed(stated)


class _Hardener:
    def __init__(self) -> None:
        self._position: Position | None = None
        self._builder = Builder(Program("hardened"), lambda: self._position)
        self._values: dict[Value, Value] = {}

    def program(self, original: AnyProgram) -> AnyProgram:
        body = self._builder.program.body
        # The lengths of inputs are the exception: each call is checked against them.
        body.params = self._define(original.body.params, [Value(param.type) for param in original.body.params])
        self._fill(body, original.body)
        return original.with_body(body, self._values)

    def _use(self, values: Iterable[Value]) -> list[Value]:
        return [self._values.get(value, value) for value in values]

    def _define(self, originals: Sequence[Value], copies: list[Value]) -> list[Value]:
        for original, copy in zip(originals, copies):
            self._values[original], copy.name = copy, original.name
        return copies

    def _fill(self, copy: Block, original: Block) -> None:
        for op in original.ops:
            blocks = [self._block(block) for block in op.blocks]
            self._position = op.position
            try:
                self._define(op.results, self._op(op, blocks))
            except TypeError as error:
                raise InvalidProgram(f"{op} on {op.operands[:8]}: {error}") from error
        copy.yields = self._use(original.yields)

    def _block(self, original: Block) -> Block:
        copy = Block(self._define(original.params, [Value(_unclaimed(param.type)) for param in original.params]))
        with self._builder.inside(copy):
            self._fill(copy, original)
        return copy

    def _op(self, op: Op, blocks: list[Block]) -> list[Value]:
        primitive, operands = op.primitive, self._use(op.operands)
        attrs: dict[str, Any]
        attrs = {k: _unclaimed(v) if isinstance(v, (TensorType, ListType)) else v for k, v in op.attrs.items()}
        if primitive is primitives.undefined and isinstance(attrs["type"], TensorType) and attrs["type"].is_array:
            # An undefined array has no memory at all, and nothing proves that it is never read.
            operands = [constant(0 if isinstance(extent, Dim) else extent) for extent in attrs["type"].shape]
            primitive, attrs = primitives.empty, {"dtype": attrs["type"].dtype}
        if isinstance(rule := attrs.get("rule"), Program):
            attrs["rule"] = _hardened_rule(rule)
        operands = self._guarded(primitive, operands, attrs)
        types = [(_of_any_lengths if primitive is primitives.host else _unclaimed)(each.type) for each in op.results]
        if primitive.infer is not None:
            inferred = as_tuple(primitive.infer(*operands, **attrs))
            types = [new if isinstance(new, TensorType) and new.is_array else old for old, new in zip(types, inferred)]
        results = self._builder.append(primitive, operands, types, blocks, **attrs)
        self._builder.open_blocks[-1].ops[-1].intercepts = op.intercepts
        return list(map(self._with_stated_lengths, results, op.results)) if primitive is primitives.host else results

    def _with_stated_lengths(self, result: Value, stated: Value) -> Value:
        """Native code does some host calls itself, and would take the lengths of their results on trust."""
        if not isinstance(stated.type, TensorType) or all(isinstance(extent, Dim) for extent in stated.type.shape):
            return result
        lengths = [
            self._builder.length(result, axis) if isinstance(extent, Dim) else constant(extent)
            for axis, extent in enumerate(stated.type.shape)
        ]
        self._guarded(primitives.reshape, [result, *lengths], {})
        return self._builder.emit(primitives.reshape, result, *lengths)

    def _guarded(self, primitive: Primitive, operands: list[Value], attrs: dict[str, Any]) -> list[Value]:
        need: Conditions = _Conditions(self._builder, primitive.name)
        return list((primitive.requires and primitive.requires(need, *operands, **attrs)) or operands)


class _Conditions:
    """Emits what an op's `requires` asks for. The optimiser removes the checks that it can prove, which is most."""

    def __init__(self, builder: Builder, name: str) -> None:
        self._builder, self._name = builder, name

    def length(self, array_or_list: Value, axis: int) -> Value:
        if isinstance(array_or_list.type, ListType):
            return self._builder.emit(primitives.list_length, array_or_list)
        return self._builder.length(array_or_list, axis)

    def each_item(self, items: Value, demand: Callable[[Value], None]) -> None:
        builder = self._builder
        builder.repeat(self.length(items, 0), lambda index: demand(builder.emit(primitives.list_get, items, index)))

    def is_shape(self, lengths: Sequence[Value]) -> None:
        for length in lengths:
            if isinstance(length, Constant) and not 0 <= length.data <= MAX_ELEMENTS:
                raise InvalidProgram(f"`{self._name}` is given the length {length.data}")
            self.holds("an impossible length", self.at_most(0, length), self.at_most(length, MAX_ELEMENTS))
        if len(lengths) > 1:  # in floats, which cannot wrap around; an empty axis does not excuse the others
            sizes = [self._builder.emit(primitives.cast, self.compute("maximum", n, 1), dtype=FLOAT64) for n in lengths]
            size = functools.reduce(functools.partial(self.compute, "multiply"), sizes)
            self.holds("too large a shape", self.at_most(size, constant(float(MAX_ELEMENTS))))

    def is_index(self, index: Value, length: Value) -> None:
        self.holds("an index out of bounds", self.at_most(0, index), self.compute("less", index, length))

    def checked_indices(self, array: Value, indices: Sequence[Value]) -> list[Value]:
        emit, shape = self._builder.emit, self.shape(array)
        return [emit(primitives.check_index, index, shape[axis], axis=axis) for axis, index in enumerate(indices)]

    def same_shape(self, values: Sequence[Value]) -> None:
        by_shape = {v.tensor.shape: v for v in values if is_array(v)}
        first, *others = list(by_shape.values()) or [constant(0)]
        for other in others:
            self.equal_lengths(self.shape(first), self.shape(other))

    def equal_lengths(self, left: Sequence[Value], right: Sequence[Value]) -> None:
        self.holds("shapes that differ", *map(self.equal, left, right))

    def holds(self, fault: str, *tests: Value) -> None:
        message = f"The Program is not valid: `{self._name}` was given {fault}."
        for test in tests:
            self._builder.emit_all(primitives.check, test, error=ConversionError, message=message)

    def shape(self, array: Value) -> list[Value]:
        return [self._builder.length(array, axis) for axis in range(array.tensor.ndim)]

    def compute(self, function: str, *operands: Value | int) -> Value:
        values = [constant(operand) if isinstance(operand, int) else operand for operand in operands]
        return self._builder.emit(primitives.elementwise, *values, function=function)

    def product(self, lengths: Sequence[Value]) -> Value:
        return functools.reduce(functools.partial(self.compute, "multiply"), lengths or [constant(1)])

    def equal(self, a: Value, b: Value | int) -> Value:
        return constant(True) if isinstance(b, Value) and a.extent is b.extent else self.compute("equal", a, b)

    def at_most(self, a: Value | int, b: Value | int) -> Value:
        return self.compute("less_equal", a, b)

    def either(self, a: Value, b: Value) -> Value:
        for known, other in ((a, b), (b, a)):
            if isinstance(known, Constant):
                return known if known.data else other
        return self.compute("logical_or", a, b)
