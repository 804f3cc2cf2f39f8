"""Rules for branches and loops. Each sees its op before the blocks are simplified."""

from __future__ import annotations

from dy2static.ir.analysis.aliases import loop_state
from dy2static.ir.analysis.queries import (
    CHEAP,
    alternatives,
    defined_within,
    is_unpredictable,
    name_of,
    number,
)
from dy2static.ir.builder import identity, is_scalar
from dy2static.ir.passes.simplifier import Outcome, Rules, Simplifier
from dy2static.ir.program import Block, Constant, Op, Value
from dy2static.ir.types import BOOL

rules = Rules()

_MOST_SPECULATED, _MOST_UNPREDICTED = 4, 16


@rules.on("if")
def decided_branch(s: Simplifier, op: Op) -> Outcome:
    test = number(op.operands[0])
    return None if test is None else s.splice(op.blocks[0 if test else 1])


def _defined_in(block: Block) -> set[Value]:
    return {result for op in block.ops for result in op.results}


@rules.on("if")
def branch_as_choice(s: Simplifier, op: Op) -> Outcome:
    """A few cheap scalar ops cost less than a jump, and leave plain logic on the flags."""
    most = _MOST_UNPREDICTED if is_unpredictable(op.operands[0]) else _MOST_SPECULATED
    ops = [inner for block in op.blocks for inner in block.ops[: most + 1]]
    if len(ops) > most or not all(map(is_scalar, op.results)):
        return None
    for inner in ops:
        if name_of(inner) not in CHEAP or not all(map(is_scalar, inner.operands)):
            return None
    if any(not s.undefined.isdisjoint(values) for values in (op.results, *(inner.operands for inner in ops))):
        return None
    choices = [s.splice(block) for block in op.blocks]
    return [s.compute("where", op.operands[0], a, b) for a, b in zip(*choices)]


@rules.on("if")
def results_from_outside(s: Simplifier, op: Op) -> Outcome:
    """A result needs no branch if both sides give the same value, or if it is a choice between known flags."""
    inner = _defined_in(op.blocks[0]) | _defined_in(op.blocks[1])
    found: dict[Value, Value] = {}
    for result, *given in zip(op.results, *(block.yields for block in op.blocks)):
        choices = [s.resolve(value) for value in given if name_of(value.op) != "undefined"]
        if choices and inner.isdisjoint(choices):
            if len(set(map(identity, choices))) == 1:
                found[result] = choices[0]
            elif is_scalar(result) and result.dtype == BOOL and result not in s.undefined:
                found[result] = s.compute("where", op.operands[0], *choices)
    if not found:
        return None
    results = op.results
    for block in op.blocks:
        block.yields = [value for value, result in zip(block.yields, results) if result not in found]
    op.results = [result for result in results if result not in found]
    s.add(op)
    return [found.get(result, result) for result in results]


@rules.on("for", "while")
def state_that_never_changes(s: Simplifier, op: Op) -> Outcome:
    """True of state that only ever holds one value from outside the loop, or nothing yet. An unread twin goes too."""
    (body,), results, state = op.blocks, op.results, loop_state(op)
    initials, followers, inner = op.operands[1:], body.yields[1:], defined_within(body)
    fixed: dict[Value, Value] = {}
    firsts: dict[object, Value] = {}
    for param, initial, following in sorted(zip(state, initials, followers), key=lambda each: not s.uses[each[0]]):
        sources = [s.resolve(value) for value in (initial, *alternatives(following, inner)) if value is not param]
        sources = [value for value in sources if name_of(value.op) != "undefined"]
        if len(set(map(identity, sources))) == 1 and sources[0] not in inner:
            fixed[param] = sources[0]
        elif is_scalar(param):
            start = s.resolve(initial)
            history = param.dtype, s.resolve(following), start.data.tobytes() if isinstance(start, Constant) else start
            if firsts.setdefault(history, param) is not param and not s.uses[param]:
                fixed[param] = firsts[history]
    if not fixed:
        return None
    s.replaced.update(fixed)

    def varying(values: list[Value]) -> list[Value]:
        return [value for value, param in zip(values, state) if param not in fixed]

    body.params[len(body.params) - len(state) :], body.yields[1:] = varying(state), varying(followers)
    op.operands[1:], op.results = varying(initials), varying(results)
    s.add(op)
    final = dict(zip(state, results))
    return [final.get(kept, kept) for kept in (fixed.get(param, param) for param in state)]
