"""Finds the ops of a Program that belong to training: those that compute gradients, and those that update."""

from __future__ import annotations

from dy2static.ir.analysis.aliases import Aliases, written_operands
from dy2static.ir.naming import GRAD
from dy2static.ir.program import Op, Program, Value


def _stored_gradients(program: Program) -> set[Value]:
    """The captured arrays in which Tensors keep their gradients, and whether they have any."""
    named = {str(value.name): value for value in program.captured}
    owners = [name.removesuffix(".has_grad") for name in named if name.endswith(".has_grad")]
    return {named[name] for owner in owners for name in (f"{owner}.has_grad", f"{owner}.grad") if name in named}


def gradient_ops(program: Program) -> set[Op]:
    """The ops that make or use a value of the backward pass, or that follow from a stored gradient.

    The loops and branches that hold no others count too.
    """
    ops, stored, found = list(program.body.walk()), _stored_gradients(program), set[Op]()
    for op in ops:
        if op in found or not stored.isdisjoint(op.operands[:1] if op.blocks else op.operands):
            found.update(op.walk() if op not in found else ())
            stored.update(op.results)
    for op in reversed(ops):
        inner = [each for block in op.blocks for each in block.ops]
        values = (*op.operands, *op.results)
        if found.issuperset(inner) if inner else any(GRAD in (value.name or "") for value in values):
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
