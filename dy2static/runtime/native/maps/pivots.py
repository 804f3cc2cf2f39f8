"""Splits a loop around the one iteration that writes what all the others read, as in Floyd and Warshall's algorithm.

Before:  for i in range(n):            After:  for part in (range(k), [k], range(k + 1, n)):
             d[i] = f(d[i], d[k])                  for i in part: d[i] = f(d[i], d[k])

Each part is then a map, if a test at run time finds that it misses the pivot.
"""

from __future__ import annotations

from dy2static.ir import primitives
from dy2static.ir.builder import constant
from dy2static.ir.program import Block, Op, Value
from dy2static.ir.types import BOOL, PYTHON_INT
from dy2static.runtime.native.maps.planning import AROUND_PIVOT, Loop
from dy2static.runtime.native.maps.writing import Writer


def split_at_pivot(loop: Loop) -> list[Op]:
    """The ops that replace a loop, which has a pivot."""
    op, body, dependences = loop.op, loop.body, loop.dependences
    before, inside, start = (Writer(op.position) for _ in range(3))
    count = before.at_least_zero(op.operands[0])
    pivot = before.evaluate(dependences.pivots[0], dependences.forms)
    cuts = [before.apply("add", pivot, constant(step)) for step in (0, 1)]
    low, high = (before.apply("minimum", before.apply("maximum", cut, constant(0)), count) for cut in cuts)

    part, state = Value(PYTHON_INT), [Value(result.type) for result in op.results]
    is_first, is_second = (inside.apply("equal", part, constant(number), dtype=BOOL) for number in (0, 1))
    first, end = (
        inside.apply("where", is_first, a, inside.apply("where", is_second, b, c))
        for a, b, c in ((constant(0), low, high), (low, high, count))
    )
    index, body.params[0] = body.params[0], Value(PYTHON_INT)
    start.define(index, primitives.elementwise, [first, body.params[0]], function="add")
    body.ops[:0] = start.ops
    inner = inside.add(primitives.for_, [inside.apply("subtract", end, first), *state], [each.type for each in state])
    inner.blocks, inner.attrs = [body], {AROUND_PIVOT: True}
    op.blocks = [Block([part, *state], inside.ops, [constant(True), *inner.results])]
    op.operands[0], op.attrs = constant(3), {"part": "sides"}
    return [*before.ops, op]
