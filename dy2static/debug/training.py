"""Finds the ops of a Program that belong to training: those that compute gradients, and those that update."""

from __future__ import annotations

from dy2static.ir.aliases import Aliases, written_operands
from dy2static.ir.program import Op, Program, Value


def is_gradient(value: Value) -> bool:
    return "@GRAD" in (value.name or "")


def gradient_ops(program: Program) -> set[Op]:
    """The ops that make or use a value of the backward pass, and the loops and branches that hold no others."""
    found: set[Op] = set()
    for op in reversed(list(program.body.walk())):
        inner = [each for block in op.blocks for each in block.ops]
        if found.issuperset(inner) if inner else any(map(is_gradient, (*op.operands, *op.results))):
            found.add(op)
    return found


def updates(program: Program) -> list[tuple[Op, Value]]:
    """Each op that writes to a captured array, with that array."""
    aliases = Aliases(program)
    return [
        (op, value)
        for op in program.body.walk()
        for target in written_operands(op)
        for value in program.captured
        if value in aliases.roots(target)
    ]
