"""Copying ops and Programs, and replacing ops and the values that they use."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

from dy2static.ir import primitives
from dy2static.ir.analysis.queries import defined_within
from dy2static.ir.program import AnyProgram, Block, Constant, Op, Program, Value
from dy2static.ir.types import Dim, Extent, TensorType, Type


class Cloner:
    """Copies ops, with their positions. `values` maps each original to its copy, and may be filled beforehand.

    Values that it does not map, such as those of enclosing blocks, are used as they are.
    """

    def __init__(self, values: Mapping[Value, Value] | None = None) -> None:
        self.values = dict(values or {})
        self.dims: dict[Extent, Extent] = {}  # likewise, for run-time dimensions

    def use(self, values: Iterable[Value]) -> list[Value]:
        return [self.values.get(value, value) for value in values]

    def op(self, op: Op) -> Op:
        blocks = [self.block(block) for block in op.blocks]
        copy = Op(op.primitive, self.use(op.operands), dict(op.attrs), (), blocks, op.position)
        copy.results, copy.intercepts = [self._define(result, copy) for result in op.results], op.intercepts
        if op.primitive is primitives.undefined:
            copy.attrs["type"] = copy.result.type
        return copy

    def block(self, block: Block) -> Block:
        params = [self._define(param, None) for param in block.params]
        return Block(params, [self.op(op) for op in block.ops], self.use(block.yields))

    def dim(self, dim: Dim) -> Extent:
        """What stands for a run-time dimension in the copy."""
        return self.dims.get(dim, dim)

    def _define(self, value: Value, op: Op | None) -> Value:
        copy = self.values[value] = Value(self._type(value.type), op, value.name)
        copy.alias = value.alias
        if value._extent is not None and isinstance(extent := self.dim(value._extent), Dim):
            copy._extent = extent
        return copy

    def _type(self, original: Type) -> Type:
        if not isinstance(original, TensorType) or not any(isinstance(extent, Dim) for extent in original.shape):
            return original
        return replace(original, shape=tuple(self.dim(e) if isinstance(e, Dim) else e for e in original.shape))


class Repeater(Cloner):
    """Copies a block's ops to run once more in the same scope, where the lengths that they find may differ."""

    def __init__(self, block: Block, arguments: Iterable[Value]) -> None:
        super().__init__(dict(zip(block.params, arguments)))
        self.dims = {dim: dim for value in free_values(block) for dim in _dims_of(value)}

    def dim(self, dim: Dim) -> Extent:
        return self.dims.setdefault(dim, Dim())


def _dims_of(value: Value) -> list[Dim]:
    shape = value.type.shape if isinstance(value.type, TensorType) else ()
    return [extent for extent in (*shape, value._extent) if isinstance(extent, Dim)]


def free_values(block: Block) -> list[Value]:
    """The values of enclosing blocks that a block uses, in order of first use."""
    blocks = [block, *(inner for op in block.walk() for inner in op.blocks)]
    own = defined_within(block)
    used = (value for each in blocks for values in (*(op.operands for op in each.ops), each.yields) for value in values)
    return [value for value in dict.fromkeys(used) if value not in own and not isinstance(value, Constant)]


def clone_program(program: AnyProgram) -> AnyProgram:
    cloner = Cloner()
    return program.with_body(cloner.block(program.body), cloner.values)


def replace_ops(program: Program, replacement: Callable[[Op], list[Op] | None]) -> bool:
    """Offer each op, those of inner blocks first. None keeps it. Gives whether any was replaced."""
    has_changed = False
    for block in reversed(program.blocks):
        outcomes = [(op, replacement(op)) for op in block.ops]
        has_changed |= any(new is not None for _, new in outcomes)
        block.ops = [each for op, new in outcomes for each in ([op] if new is None else new)]
    return has_changed


def substitute(block: Block, replacements: Mapping[Value, Value]) -> None:
    """Replace values wherever a block or its nested blocks use them."""
    for op in block.ops:
        op.operands = [replacements.get(value, value) for value in op.operands]
        for inner in op.blocks:
            substitute(inner, replacements)
    block.yields = [replacements.get(value, value) for value in block.yields]
