"""Checks that a Program is well formed, so that back ends can trust it."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from dy2static.ir import primitives
from dy2static.ir.builder import as_tuple
from dy2static.ir.program import Block, Constant, Op, Program, Value
from dy2static.ir.types import PYTHON_BOOL, PYTHON_INT, Type, accepts
from dy2static.ir.verification import strictness


class InvalidProgram(Exception):
    """A Program breaks a rule of the IR."""


def verify(program: Program) -> None:
    """Raise `InvalidProgram` unless each value is defined once, before its uses, and every type fits."""
    _verify_block(program.body, set(), set())


def verify_strictly(program: Program) -> None:
    """`verify` for a Program that the compiler did not just make: every type, constant and attr is checked too."""
    try:
        strictness.check_interface(program)
        for block in program.blocks:
            strictness.check_values([*block.params, *block.yields])
    except TypeError as error:
        raise InvalidProgram(str(error)) from error
    for op in program.body.walk():
        _apply(strictness.check_op, op)
    verify(program)


def _apply(rule: Callable[[Op], None], op: Op) -> None:
    try:
        rule(op)
    except (TypeError, ValueError, LookupError) as error:
        raise InvalidProgram(f"{op} on {op.operands[:8]}: {error}") from error


def _verify_block(block: Block, visible: set[Value], defined: set[Value]) -> None:
    own: list[Value] = []

    def define(values: Sequence[Value], op: Op | None) -> None:
        for value in values:
            if value in defined or value.op is not op:
                raise InvalidProgram(f"{value!r} is defined twice, or names the wrong op")
            defined.add(value)
        visible.update(values)
        own.extend(values)

    def use(values: Sequence[Value], user: object) -> None:
        for value in values:
            if not isinstance(value, Constant) and value not in visible:
                raise InvalidProgram(f"{user} uses {value!r} from {value.op}, which is not in scope")

    define(block.params, None)
    for op in block.ops:
        use(op.operands, op)
        for inner in op.blocks:
            _verify_block(inner, visible, defined)
        _apply(_verify_types, op)
        define(op.results, op)
    use(block.yields, "a yield")
    visible.difference_update(own)


def _verify_types(op: Op) -> None:
    results = [result.type for result in op.results]
    if op.primitive is primitives.if_:
        _expect([PYTHON_BOOL], op.operands)
        if_true, if_false = op.blocks
        for block in (if_true, if_false):
            _expect([], block.params)
            _expect(results, block.yields)
    elif op.primitive in (primitives.for_, primitives.while_):
        (body,) = op.blocks
        counter = [PYTHON_INT] if op.primitive is primitives.for_ else []
        state = [param.type for param in body.params[len(counter) :]]
        _expect([*(counter or [PYTHON_BOOL]), *state], op.operands)
        _expect([*counter, *results], body.params)
        _expect([PYTHON_BOOL, *state], body.yields)
    elif op.blocks:
        raise TypeError("only control flow has blocks")
    elif op.primitive.infer is not None:
        inferred = as_tuple(op.primitive.infer(*op.operands, **op.attrs))
        if len(inferred) != len(results) or not all(map(accepts, results, inferred)):
            raise TypeError(f"the results are {', '.join(map(str, inferred))}, not {', '.join(map(str, results))}")


def _expect(slots: Sequence[Type], values: Sequence[Value]) -> None:
    if len(slots) != len(values) or not all(accepts(slot, value.type) for slot, value in zip(slots, values)):
        raise TypeError(f"expected ({', '.join(map(str, slots))}), not {values}")
