"""Turns `x += y`, on an array that nothing else refers to, into a new value for x.

Before:  x = a * b; t = x + y; x[...] = t; f(x)      After:  x = a * b; t = x + y; f(t)
"""

from __future__ import annotations

from dy2static.ir import primitives
from dy2static.ir.analysis.aliases import Aliases
from dy2static.ir.analysis.memory import is_new
from dy2static.ir.analysis.queries import count_uses, is_array
from dy2static.ir.passes.cloning import substitute
from dy2static.ir.program import Block, Op, Program, Role, Value


def rebind_overwritten(program: Program, aliases: Aliases) -> bool:
    """True where one block makes an array and then wholly overwrites it with a temporary, with no view between."""
    if not aliases.written:
        return False
    uses = count_uses(program)

    def rebind_in(block: Block) -> bool:
        newest: dict[Value, Value] = {}
        unshared: set[Value] = set()
        kept: list[Op] = []
        for op in block.ops:
            originals = op.operands
            op.operands = [newest.get(value, value) for value in originals]
            if newest:
                for inner in op.blocks:
                    substitute(inner, newest)
            if op.primitive is primitives.write and unshared.issuperset(op.operands):
                target, source = op.operands
                if uses[originals[1]] == 1 and source.type == target.type:
                    newest[originals[0]] = source
                    continue
            if op.blocks or op.primitive.role is not Role.PURE:
                unshared.difference_update(_may_refer_to(op))
            unshared.update(value for value in op.results if is_array(value) and is_new(value))
            kept.append(op)
        block.ops, block.yields = kept, [newest.get(value, value) for value in block.yields]
        return bool(newest)

    return any([rebind_in(block) for block in program.blocks])


def _may_refer_to(op: Op) -> list[Value]:
    """The values that the op may keep a reference to."""
    if op.primitive in (primitives.dim, primitives.write, primitives.set_item, primitives.scatter):
        return []
    nested = [value for block in op.blocks for inner in block.ops for value in _may_refer_to(inner)]
    yields = [value for block in op.blocks for value in block.yields]
    return [*(() if op.primitive.role is Role.PURE else op.operands), *nested, *yields]
