"""Gives a loop of scalar ops a second version without checks, for when its first and last iteration pass them.

Before:  for i in range(n): a[check(i + k)] = 0      After:  if 0 <= k and n - 1 + k < len(a):
                                                                 for i in range(n): a[i + k] = 0
                                                             else: the loop as it was
"""

from __future__ import annotations

import functools

from dy2static.ir import primitives
from dy2static.ir.analysis.affine import Affine, Terms
from dy2static.ir.analysis.queries import is_array, name_of
from dy2static.ir.analysis.ranges import HIGHEST, LONGEST_AXIS
from dy2static.ir.builder import Builder, constant
from dy2static.ir.functions import OVERFLOW_TESTS
from dy2static.ir.passes.cloning import Cloner, replace_ops, substitute
from dy2static.ir.passes.hoisting import under_test
from dy2static.ir.program import Block, Op, Program, Role, Value
from dy2static.ir.types import INT64

_MOST_OPS = 200
_LARGEST_WEIGHT = HIGHEST // LONGEST_AXIS  # of a sum that cannot overflow while its values are no larger than a length


def version_loops(program: Program) -> bool:
    def versioned(op: Op) -> list[Op] | None:
        if op.primitive is not primitives.for_ or not _is_scalar_loop(op) or not (checks := _decidable_checks(op)):
            return None
        builder = Builder(program, lambda: op.position)
        with builder.inside(Block()) as before:
            test = _test(builder, op, checks)
        return [*before.ops, _both_versions(op, test, checks)]

    return replace_ops(program, versioned)


def _is_scalar_loop(loop: Op) -> bool:
    for count, op in enumerate(loop.blocks[0].walk()):
        makes_array = op.primitive.role is not Role.VIEW and any(map(is_array, op.results))
        if count > _MOST_OPS or makes_array or op.primitive.name in ("for", "while", "host"):
            return False
    return True


def _decidable_checks(loop: Op) -> dict[Op, Terms]:
    """The index checks and overflow tests that only a sum's extremes can fail; none if no index moves."""
    affine, checks = Affine(loop), {}
    for op in loop.blocks[0].walk():
        name, terms = name_of(op), None
        if name == "check_index" and op.operands[1] not in affine.inner:
            terms = affine.of(op.operands[0])
        elif name in OVERFLOW_TESTS and all(_is_light(affine.of(operand)) for operand in op.operands):
            terms = affine.of_op(name.removesuffix("_overflows"), op)
        if terms is not None and _is_light(terms):
            checks[op] = terms
    moves = any(op.primitive is primitives.check_index and affine.index in terms for op, terms in checks.items())
    return checks if moves else {}


def _is_light(terms: Terms | None) -> bool:
    if terms is None:
        return False
    weight = sum(abs(factor) for value, factor in terms.items() if value is not None)
    return weight < _LARGEST_WEIGHT and abs(terms.get(None, 0)) <= LONGEST_AXIS


def _test(builder: Builder, loop: Op, checks: dict[Op, Terms]) -> Value:
    def apply(function: str, *operands: Value) -> Value:
        return builder.emit(primitives.elementwise, *operands, function=function)

    def at(position: Value, terms: Terms) -> Value:
        total: Value = constant(terms.get(None, 0))
        for value, factor in terms.items():
            if value is not None:
                total = apply("add", total, apply("multiply", position if value is index else value, constant(factor)))
        return total

    affine = Affine(loop)
    count, index = loop.operands[0], affine.index
    ends = constant(0), apply("subtract", count, constant(1))
    tests = [apply("less_equal", count, constant(LONGEST_AXIS))]
    bounded: dict[Value | None, None] = {}
    for op, terms in checks.items():
        if op.primitive is primitives.check_index:
            for end in (at(position, terms) for position in ends):
                tests += [apply("greater_equal", end, constant(0)), apply("less", end, op.operands[1])]
        else:
            bounded |= dict.fromkeys(value for operand in op.operands for value in affine.of(operand) or ())
    for value in bounded:
        if value is not None and value is not index:
            tests.append(apply("greater_equal", value, constant(-LONGEST_AXIS)))
            tests.append(apply("less_equal", value, constant(LONGEST_AXIS)))
    return functools.reduce(functools.partial(apply, "logical_and"), tests)


def _both_versions(loop: Op, test: Value, checks: dict[Op, Terms]) -> Op:
    original = Cloner().op(loop)
    for op in checks:
        if op.primitive is primitives.check_index:
            op.primitive, op.operands = primitives.cast, op.operands[:1]
            op.attrs = {"dtype": INT64, "kind": op.result.tensor.kind}
    substitute(loop.blocks[0], {op.result: constant(False) for op in checks if op.primitive is not primitives.cast})
    return under_test(test, [], loop, Block(ops=[original], yields=list(original.results)))
