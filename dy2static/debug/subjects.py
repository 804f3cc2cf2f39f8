"""Finds the Program or the block that a debugging tool has been given."""

from __future__ import annotations

from typing import Any

from dy2static.export.capture.saved_function import Loaded
from dy2static.ir.naming import assign_names
from dy2static.ir.program import Block
from dy2static.objects.code import ObjectCode
from dy2static.ops.core.boxes import Model
from dy2static.programs.program import Program


def as_program(given: Any) -> Program:
    """A Program, or that of a compiled or loaded function. Each of its values has a name."""
    owner = given.forward if isinstance(given, Model) and not isinstance(given, Loaded) else given
    program = given if isinstance(given, Program) else getattr(owner, "program", None)
    if isinstance(given, ObjectCode) or isinstance(program, ObjectCode):
        raise ValueError("the function ran as object code, so it has no Program: its `.explain()` says why")
    if not isinstance(program, Program) or isinstance(given, Block):
        raise TypeError(f"expected a Program, such as a compiled function's `.program`, not {type(given).__name__}")
    assign_names(program)
    return program


def as_block(given: Any) -> tuple[Program, Block]:
    """A block with its Program. A Program stands for its body."""
    if not isinstance(given, Block):
        program = as_program(given)
        return program, program.body
    if given.program is None:
        raise TypeError("expected one of a Program's `.blocks`")
    return as_program(given.program), given
