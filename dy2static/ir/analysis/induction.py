"""What holds on every iteration of a loop: bounds on its counters, and the test that let the iteration begin."""

from __future__ import annotations

from typing import NamedTuple

from dy2static.common.optimizations import is_on
from dy2static.ir import primitives
from dy2static.ir.analysis.aliases import loop_state
from dy2static.ir.analysis.inequalities import Linear
from dy2static.ir.analysis.knowledge import Knowledge, consequences
from dy2static.ir.analysis.queries import name_of, number
from dy2static.ir.analysis.ranges import OPPOSITE, is_index, rearranges
from dy2static.ir.builder import constant
from dy2static.ir.program import Constant, Op, Value

_MOST_ITERATIONS = 2**52  # Python would need years to make so many
_DEEPEST_STEP = 6


class Counter(NamedTuple):
    """State that starts at `initial`, and that each iteration changes by `least` to `most`."""

    initial: Linear
    least: int
    most: int

    def after(self, iterations: Linear, known: Knowledge) -> Linear:
        low, high = self.initial + iterations * self.least, self.initial + iterations * self.most
        return low if low == high else known.ranges.between(low, high)


def _steps(value: Value, param: Value, depth: int = _DEEPEST_STEP) -> tuple[int, int] | None:
    """The least and the most by which `value` exceeds `param`."""
    if value is param:
        return 0, 0
    op, name = value.op, name_of(value.op)
    if op is None or not depth or value not in op.results:  # a rule may have taken it from an earlier branch
        return None
    if name in ("add", "subtract"):
        base, step = op.operands[:: -1 if name == "add" and isinstance(op.operands[0], Constant) else 1]
        is_flag = name_of(step.op) == "cast" and step.op is not None and step.op.operands[0].dtype.kind == "b"
        amounts = (0, 1) if is_flag else (number(step),)
        before = _steps(base, param, depth - 1)
        if before is None or None in amounts:
            return None
        totals = [so_far + (amount if name == "add" else -amount) for so_far in before for amount in amounts]
        return min(totals), max(totals)
    if name not in ("if", "where"):
        return None
    choices = [block.yields[op.results.index(value)] for block in op.blocks] or op.operands[1:]
    a, b = (_steps(choice, param, depth - 1) for choice in choices)
    return None if a is None or b is None else (min(a[0], b[0]), max(a[1], b[1]))


def find_counters(loop: Op, known: Knowledge) -> dict[Value, Counter]:
    """Only those that cannot wrap around."""
    counters = {}
    for param, initial, following in zip(loop_state(loop), loop.operands[1:], loop.blocks[0].yields[1:]):
        steps = _steps(following, param) if is_index(param) else None
        if steps is not None:
            start = known.ranges.form(initial)
            if all(known.ranges.fits(start + step * _MOST_ITERATIONS) for step in steps):
                counters[param] = Counter(start, *steps)
    return counters


def enter_body(loop: Op, counters: dict[Value, Counter], known: Knowledge) -> None:
    ranges, (body,) = known.ranges, loop.blocks
    if loop.primitive is primitives.for_:
        count = ranges.form(loop.operands[0])
        ranges.assume(count - 1)
        iterations = ranges.forms[body.params[0]] = ranges.unknown(0, _MOST_ITERATIONS - 1)
        ranges.bound(iterations, high=count - 1)
    else:
        known.assume(loop.operands[0], True)
        iterations = ranges.unknown(0, _MOST_ITERATIONS - 1)
    known.carried.update(param for param in loop_state(loop) if param not in counters)
    for param, counter in counters.items():
        ranges.forms[param] = counter.after(iterations, known)
    _assume_test(loop, known)
    for param, initial, following in zip(loop_state(loop), loop.operands[1:], body.yields[1:]):
        if initial in ranges.spans and known.aliases.is_immutable(param) and _is_part_of(following, param):
            ranges.spans[param] = ranges.spans[initial]


def _is_part_of(value: Value, array: Value) -> bool:
    """As a list of indices that shrinks on each iteration is."""
    while value is not array and value.op is not None and rearranges(value.op):
        value = value.op.operands[0]
    return value is array and is_on("shrinking_indices")


def _assume_test(loop: Op, known: Knowledge) -> None:
    """What going on says about the next state holds for the state, if it holds for the first state too."""
    (body,) = loop.blocks
    state = dict(zip(body.yields[1:], zip(loop_state(loop), loop.operands[1:])))
    inner = {*body.params, *(result for op in body.ops for result in op.results)}
    for flag, truth in consequences(body.yields[0], True):
        if flag in state and number(known.resolve(state[flag][1])) is truth:
            known.scopes.put(known.equals, state[flag][0], constant(truth))
        relation = name_of(flag.op)
        if flag.op is None or relation not in OPPOSITE or not all(map(is_index, flag.op.operands)):
            continue
        if all(value in state or value not in inner for value in flag.op.operands):
            relation = relation if truth else OPPOSITE[relation]
            pairs = [state[value] if value in inner else (known.resolve(value),) * 2 for value in flag.op.operands]
            now, at_first = ([known.ranges.form(value) for value in values] for values in zip(*pairs))
            if known.ranges.holds(relation, *at_first):
                known.ranges.assume_relation(relation, *now)


def leave_loop(loop: Op, counters: dict[Value, Counter], known: Knowledge) -> None:
    start, (body,) = loop.operands[0], loop.blocks
    is_counted = loop.primitive is primitives.for_
    if known.ranges.proves(known.ranges.form(start) - 1) if is_counted else number(start):
        for result, last in zip(loop.results, body.yields[1:]):
            if number(last) is not None:
                known.scopes.put(known.equals, result, last)
    iterations = known.ranges.unknown(0, _MOST_ITERATIONS)
    if is_counted and known.ranges.proves(count := known.ranges.form(start)):
        if number(body.yields[0]):
            iterations = count
        else:
            known.ranges.bound(iterations, high=count)
    for param, result in zip(loop_state(loop), loop.results):
        if param in counters:
            known.ranges.forms[result] = counters[param].after(iterations, known)
