"""Unrolls loops of one iteration at most, and tiny ones whose index decides the lengths of arrays.

Before:  for i in range(2): s += x[: i + 1].sum()      After:  if 2 > 0: s += x[:1].sum(); s += x[:2].sum()
"""

from __future__ import annotations

from dy2static.ir import primitives
from dy2static.ir.analysis.aliases import Aliases, is_loop
from dy2static.ir.analysis.queries import is_array, name_of, number
from dy2static.ir.builder import constant, is_scalar
from dy2static.ir.passes.cloning import Repeater, replace_ops
from dy2static.ir.passes.hoisting import entry_test
from dy2static.ir.program import Block, Constant, Op, Program
from dy2static.ir.types import Extent

_MOST_ITERATIONS = 8
_MOST_OPS, _MOST_SCALAR_OPS = 400, 64
_SCALAR_CODE = ("elementwise", "cast", "item", "set_item", "check", "check_index")


def unroll_loops(program: Program, aliases: Aliases) -> bool:
    """Each loop becomes an `if`, which keeps its results until the rules take it away."""
    return replace_ops(program, lambda op: _unrolled(op, count) if is_loop(op) and (count := _count(op)) else None)


def unroll_inner_loops(program: Program) -> bool:
    """Such as one over three coordinates. With constant indices, the elements that it uses can stay in registers."""
    nested = {inner for op in program.body.walk() if is_loop(op) for inner in op.blocks[0].walk()}

    def unrolled(op: Op) -> list[Op] | None:
        if op.primitive is not primitives.for_ or op not in nested or number(op.blocks[0].yields[0]) is not True:
            return None
        count, ops = number(op.operands[0]) or 0, list(op.blocks[0].walk())
        is_scalar_code = all(each.primitive.name in _SCALAR_CODE and all(map(is_scalar, each.results)) for each in ops)
        is_short = 0 < count <= _MOST_ITERATIONS and count * len(ops) <= _MOST_SCALAR_OPS
        return (
            _unrolled(op, count)
            if is_short and is_scalar_code and any(name_of(each) == "item" for each in ops)
            else None
        )

    return replace_ops(program, unrolled)


def _count(loop: Op) -> int:
    """The iterations to write out; 0 to leave the loop."""
    count: int = (number(loop.operands[0]) or 0) if loop.primitive is primitives.for_ else 0
    goes_on = number(loop.blocks[0].yields[0])
    if count == 1 or goes_on is False:
        return 1
    return count if goes_on and 0 < count <= _MOST_ITERATIONS and _makes_shapes_static(loop, count) else 0


def _makes_shapes_static(loop: Op, count: int) -> bool:
    (body,) = loop.blocks
    if any(op.blocks for op in body.ops) or count * len(body.ops) > _MOST_OPS:
        return False
    foldable = {body.params[0]}
    dims: set[Extent] = set()
    for op in body.ops:
        if all(value in foldable or (isinstance(value, Constant) and is_scalar(value)) for value in op.operands):
            foldable.update(filter(is_scalar, op.results))
        dims.update(extent for result in op.results if is_array(result) for extent in result.tensor.shape)
    return any(value.extent in dims for value in foldable)


def _unrolled(loop: Op, count: int) -> list[Op]:
    (body,), (before, test) = loop.blocks, entry_test(loop)
    copies = Block(yields=loop.operands[1:])
    for index in range(count):
        counter = [constant(index)] if loop.primitive is primitives.for_ else []
        repeater = Repeater(body, [*counter, *copies.yields])
        copies.ops += map(repeater.op, body.ops)
        copies.yields = repeater.use(body.yields[1:])
    loop.primitive, loop.blocks, loop.operands = primitives.if_, [copies, Block(yields=loop.operands[1:])], [test]
    return [*before, loop]
