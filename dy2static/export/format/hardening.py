"""Makes any verified Program safe to run as native code.

Primitives check nothing, and a `Dim` in a stated type is only a claim. So the Program is built again, with every
type inferred afresh, every stated run-time length forgotten, and a check for all that each op takes for granted.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from dy2static.common.errors import Position
from dy2static.export.format.preconditions import Preconditions
from dy2static.ir import primitives
from dy2static.ir.analysis.aliases import Aliases
from dy2static.ir.builder import Builder, as_tuple, constant
from dy2static.ir.program import Block, Constant, Op, Program, Value
from dy2static.ir.types import Dim, ListType, TensorType, Type
from dy2static.ir.verifier import InvalidProgram, verify, verify_strictly


def harden(program: Program) -> Program:
    """A copy that does the same if the Program is right, and otherwise raises rather than touch other memory."""
    verify_strictly(program)
    copy = _Hardener(program).run()
    verify(copy)
    aliases = Aliases(copy)
    if any(isinstance(root, Constant) for root in aliases.written | aliases.escaping):
        raise InvalidProgram("a constant array is written to, or handed out")
    return copy


def _unclaimed(stated: Type) -> Type:
    if isinstance(stated, ListType) and isinstance(stated.item, TensorType):
        return ListType(stated.item.with_new_dims())
    return stated.with_new_dims() if isinstance(stated, TensorType) else stated


def _of_any_lengths(stated: Type) -> Type:
    if isinstance(stated, TensorType):
        return replace(stated, shape=tuple(Dim() for _ in stated.shape))
    return _unclaimed(stated)


class _Hardener:
    def __init__(self, original: Program) -> None:
        self._original, self._copy = original, replace(original, body=Block())
        self._position: Position | None = None
        self._builder = Builder(self._copy, lambda: self._position)
        self._values: dict[Value, Value] = {}

    def run(self) -> Program:
        original, copy = self._original, self._copy
        # The lengths of inputs are the exception: each call is checked against them.
        copy.body.params = self._define(original.body.params, [Value(param.type) for param in original.body.params])
        self._fill(copy.body, original.body)
        copy.captured, copy.parameters = self._use(original.captured), self._use(original.parameters)
        copy.shardings = dict(zip(self._use(original.shardings), original.shardings.values()))
        return copy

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
        attrs = {k: _unclaimed(v) if isinstance(v, (TensorType, ListType)) else v for k, v in op.attrs.items()}
        if primitive is primitives.undefined and isinstance(attrs["type"], TensorType) and attrs["type"].is_array:
            # An undefined array has no memory at all, and nothing proves that it is never read.
            operands = [constant(0 if isinstance(extent, Dim) else extent) for extent in attrs["type"].shape]
            primitive, attrs = primitives.empty, {"dtype": attrs["type"].dtype}
        operands = list(Preconditions(self._builder, primitive).enforce(operands, attrs))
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
        Preconditions(self._builder, primitives.reshape).enforce([result, *lengths], {})
        return self._builder.emit(primitives.reshape, result, *lengths)
