"""Joins an `if` to the one before it when both test the same flag, as `break` and `return` often leave them."""

from __future__ import annotations

from dy2static.ir import primitives
from dy2static.ir.aliases import Aliases
from dy2static.ir.passes.cloning import substitute
from dy2static.ir.program import Op, Program


def merge_branches(program: Program, aliases: Aliases) -> bool:
    has_changed = False
    for block in program.blocks:
        kept: list[Op] = []
        for op in block.ops:
            if kept and op.primitive is kept[-1].primitive is primitives.if_ and op.operands == kept[-1].operands:
                _absorb(kept[-1], op)
                has_changed = True
            else:
                kept.append(op)
        block.ops = kept
    return has_changed


def _absorb(first: Op, second: Op) -> None:
    for earlier, later in zip(first.blocks, second.blocks):
        substitute(later, dict(zip(first.results, earlier.yields)))
        earlier.ops += later.ops
        earlier.yields += later.yields
    for result in second.results:
        result.op = first
    first.results += second.results
