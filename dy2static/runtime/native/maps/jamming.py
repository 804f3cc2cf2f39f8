"""Fills a few rows of a table at once where each element waits for the one before, so that their waits overlap.

Before:  for i in range(n):                After:  for i in range(0, n - 1, 2):
             for j in range(m):                        for j in range(m):
                 t[i, j] = f(t[i, j - 1], ...)             t[i, j] = f(...); t[i + 1, j] = f(...)
                                                   and then the rows that are left
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from dy2static.ir import primitives
from dy2static.ir.analysis.aliases import is_loop, loop_state
from dy2static.ir.analysis.dependences import Access, Disjoint
from dy2static.ir.analysis.polynomials import contradict, variable
from dy2static.ir.analysis.queries import number
from dy2static.ir.builder import constant, is_scalar
from dy2static.ir.passes.cloning import Repeater
from dy2static.ir.program import Block, Op, Value
from dy2static.ir.types import PYTHON_INT
from dy2static.runtime.native import fusion
from dy2static.runtime.native.facts import Facts
from dy2static.runtime.native.maps import costs
from dy2static.runtime.native.maps.planning import Loop
from dy2static.runtime.native.maps.writing import Writer

ROWS = 4
LEAST_WAIT = 1.3  # times the work of an iteration
_MOST_OPS, _FEWEST_ROWS = 60, 8
_SCALAR_CODE = ("elementwise", "cast", "dim", "item", "set_item", "if", "for")


def gains_by_jamming(loop: Loop, facts: Facts) -> bool:
    """Nothing in such a nest can fail, so only what it reads and writes could tell the order."""
    if loop.order or loop.op.results or len(loop.ops) > _MOST_OPS or costs.trips(loop.op) < _FEWEST_ROWS:
        return False
    if not all(_is_scalar_code(op) for op in loop.ops) or len(loops := list(filter(is_loop, loop.ops))) != 1:
        return False
    (inner,), dependences = loops, loop.dependences
    around = [op for op in loop.ops if inner in op.walk()]
    is_even = dependences.forms.inner.isdisjoint(op.operands[0] for op in around)
    has_other_way = any(side.ops for op in around[:-1] for side in op.blocks if inner not in side.walk())
    if not is_even or has_other_way or number(inner.blocks[0].yields[0]) is not True or not dependences.conflicts:
        return False
    if costs.latency(inner, facts) < LEAST_WAIT * costs.scalar_cost(inner.blocks[0], facts):
        return False
    are_apart = not any(isinstance(test, Disjoint) for test in dependences.tests)
    return are_apart and all(map(facts.is_contiguous, dependences.writes)) and _keeps_order(loop, around)


def _is_scalar_code(op: Op) -> bool:
    is_plain = op.primitive.name in _SCALAR_CODE and all(map(is_scalar, op.results)) and fusion.has_code(op)
    return is_plain and not fusion.may_report(op.attrs.get("function", ""))


def _keeps_order(loop: Loop, around: Sequence[Op]) -> bool:
    """Whether a row never meets a place that a row above it has yet to come to. `around` ends with the loop."""
    dependences, inner = loop.dependences, around[-1]
    forms, other = dependences.forms, dependences.forms.in_another_iteration
    column, below = forms.of(inner.blocks[0].params[0]), variable(~0) - variable(0)

    def stage(access: Access) -> int:
        """All rows finish one before any begins the next. The loop is 0."""
        outside = sum(access.op not in op.walk() for op in around)
        return outside if loop.ops.index(access.op) > loop.ops.index(inner) else -outside

    def may_overtake(early: Access, late: Access) -> bool:
        if not (early.is_write or late.is_write) or stage(late) > stage(early) or 0 != stage(late) == stage(early):
            return False
        gaps = [a - other(b) for a, b in zip(early.indices, late.indices)]
        known = [*gaps, *(gap * -1 for gap in gaps), below - 1, below * -1 + (ROWS - 1)]
        known += [*forms.facts(early.indices), *map(other, forms.facts(late.indices))]
        return not contradict([*known, column - other(column) - 1] if stage(late) == stage(early) else known)

    pairs = (itertools.product(dependences.accesses[base], repeat=2) for base in dependences.writes)
    return not any(itertools.starmap(may_overtake, itertools.chain.from_iterable(pairs)))


def jam(loop: Loop) -> list[Op]:
    """The ops that replace the loop."""
    op, body = loop.op, loop.body
    before, start, rest = (Writer(op.position) for _ in range(3))
    count = before.at_least_zero(op.operands[0])
    groups, left = (before.apply(name, count, constant(ROWS)) for name in ("floor_divide", "remainder"))
    if number(count) is not None:
        groups, left = map(constant, divmod(number(count), ROWS))
    done, group = before.apply("multiply", groups, constant(ROWS)), Value(PYTHON_INT)
    first = start.apply("multiply", group, constant(ROWS))
    repeaters = [Repeater(body, [start.apply("add", first, constant(row))]) for row in range(ROWS)]
    copies = [Block(ops=list(map(repeater.op, body.ops))) for repeater in repeaters]
    jammed = before.add(primitives.for_, [groups], part="rows")
    jammed.blocks = [Block([group], [*start.ops, *_merged(copies).ops], [constant(True)])]

    op.operands[0] = left
    index, body.params[0] = body.params[0], Value(PYTHON_INT)
    rest.define(index, primitives.elementwise, [done, body.params[0]], function="add")
    body.ops[:0] = rest.ops
    return [*before.ops, op]


def _merged(blocks: Sequence[Block]) -> Block:
    """Copies of a block, one after another, but with one loop for all."""
    yields = [value for block in blocks for value in block.yields]
    place = next((at for at, op in enumerate(blocks[0].ops) if any(map(is_loop, op.walk()))), None)
    if place is None:
        return Block(ops=[op for block in blocks for op in block.ops], yields=yields)
    shared, *_ = ops = [block.ops[place] for block in blocks]
    if is_loop(shared):
        bodies, index, counting = [op.blocks[0] for op in ops], Value(PYTHON_INT), Writer(shared.position)
        for body in bodies:
            counting.copy(body.params[0], index)
        shared.blocks = [
            Block(
                [index, *(param for op in ops for param in loop_state(op))],
                [*counting.ops, *(op for body in bodies for op in body.ops)],
                [constant(True), *(value for body in bodies for value in body.yields[1:])],
            )
        ]
        shared.operands[1:] = [value for op in ops for value in op.operands[1:]]
    else:
        shared.blocks = [_merged(sides) for sides in zip(*(op.blocks for op in ops))]
    shared.results = [result for op in ops for result in op.results]
    for result in shared.results:
        result.op = shared
    earlier = [op for block in blocks for op in block.ops[:place]]
    return Block(ops=[*earlier, shared, *(op for block in blocks for op in block.ops[place + 1 :])], yields=yields)
