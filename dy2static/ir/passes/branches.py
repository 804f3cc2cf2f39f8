"""Joins an `if` to the one before it when both test the same flag, as `break` and `return` often leave them."""

from __future__ import annotations

from dy2static.ir import primitives
from dy2static.ir.analysis.aliases import Aliases
from dy2static.ir.analysis.queries import name_of
from dy2static.ir.builder import is_scalar
from dy2static.ir.passes.cloning import substitute
from dy2static.ir.program import Op, Program


def merge_branches(program: Program, aliases: Aliases) -> bool:
    has_changed = False
    for block in reversed(program.blocks):  # inner ones first, while they are still in the Program
        kept: list[Op] = []
        for op in block.ops:
            last = kept[-1] if kept and kept[-1].primitive is primitives.if_ else None
            if last is not None and op.primitive is primitives.if_ and op.operands == last.operands:
                _absorb(last, op)
                has_changed = True
            elif last is not None and _can_overtake(op, last):
                kept.insert(-1, op)
            else:
                kept.append(op)
        block.ops = kept
    return has_changed


def _can_overtake(op: Op, branch: Op) -> bool:
    """Logic on flags often stands between two branches."""
    is_logic = name_of(op).startswith("logical_") and all(map(is_scalar, op.operands))
    return is_logic and all(value.op is not branch for value in op.operands)


def _absorb(first: Op, second: Op) -> None:
    for earlier, later in zip(first.blocks, second.blocks):
        substitute(later, dict(zip(first.results, earlier.yields)))
        earlier.ops += later.ops
        earlier.yields += later.yields
    for result in second.results:
        result.op = first
    first.results += second.results
