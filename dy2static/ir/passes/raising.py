"""Takes out of a Program the calls by which Python raises and warns, for targets that run without Python."""

from __future__ import annotations

from dy2static.ir import primitives
from dy2static.ir.builder import constant
from dy2static.ir.host import RAISE
from dy2static.ir.passes.cloning import clone_program
from dy2static.ir.program import Op, Program
from dy2static.ir.warned import WARN


def _calls(op: Op, *names: str) -> bool:
    return op.primitive is primitives.host and op.attrs["call"].name in names


def without_warnings(program: Program) -> Program:
    program = clone_program(program)
    for block in program.blocks:
        block.ops = [op for op in block.ops if not _calls(op, WARN)]
    return program


def with_raises_as_checks(program: Program) -> Program:
    """A block that ends in a `raise` gives nothing, so all of it goes, with the formatting of the message.

    A warning that is left in counts as a `raise`.
    """
    program = clone_program(program)
    for block in program.blocks:
        raised = next((op for op in block.ops if _calls(op, RAISE, WARN)), None)
        if raised is not None:
            attrs = {"error": Exception, "message": "raised by the function"}
            unset = [Op(primitives.undefined, [], {"type": value.type}, [value.type]) for value in block.yields]
            block.ops = [Op(primitives.check, [constant(False)], attrs, [], position=raised.position), *unset]
            block.ops[0].intercepts = raised.intercepts
            block.yields = [op.result for op in unset]
    return program
