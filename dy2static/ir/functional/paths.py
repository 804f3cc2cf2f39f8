"""What a Program's control flow, numbers and flags say about which array is which."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from dy2static.ir import primitives
from dy2static.ir.analysis.aliases import flows, is_loop, is_reference, loop_state, reachable
from dy2static.ir.analysis.queries import defined_within, name_of, number
from dy2static.ir.builder import identity
from dy2static.ir.functional import updates
from dy2static.ir.program import Block, Op, Program, Value
from dy2static.ir.types import BOOL

_DEEPEST_COMPARISON = 8


def sole_origins(program: Program) -> dict[Value, Value]:
    """For each result or loop state that is one earlier array or list whenever it has a value: that one."""
    origins: dict[Value, Value] = {}
    for op in program.body.walk():
        state = loop_state(op) if is_loop(op) else []
        joined = [value for value in (*state, *op.results) if op.blocks and is_reference(value)]
        if not joined:
            continue
        inner = set().union(*map(defined_within, op.blocks))
        sources: dict[Value, list[Value]] = defaultdict(list)
        for each in (op, *(nested for block in op.blocks for nested in block.walk())):
            for source, destination in flows(each):
                sources[destination].append(source)
        for value in joined:
            found = {
                origins.get(source, source)
                for source in reachable([value], sources)
                if source not in sources and not (source.op and source.op.primitive is primitives.undefined)
            }
            if len(found) == 1 and found.isdisjoint(inner):
                origins[value] = found.pop()
    return origins


def stopping_blocks(loop: Op) -> set[Block]:
    """The sides of branches that do not run in any iteration after which the loop goes on."""
    body = loop.blocks[0]
    known = dict(_implied(body.yields[0], truth=True))
    tests = [op for op in body.walk() if op.primitive is primitives.if_]
    return {
        block
        for op in tests
        for block, truth in zip(op.blocks, (True, False))
        if any(known.get(flag, state) != state for flag, state in _implied(op.operands[0], truth=truth))
    }


def _implied(flag: Value, *, truth: bool) -> Iterator[tuple[Value, bool]]:
    yield flag, truth
    op, name = flag.op, name_of(flag.op)
    if op is None:
        return
    if name in ("cast", "logical_not", *(("logical_and", "bitwise_and") if truth else ("logical_or", "bitwise_or"))):
        for operand in (each for each in op.operands if each.dtype == BOOL):
            yield from _implied(operand, truth=truth != (name == "logical_not"))
    elif name == "if":
        sides = [block.yields[op.results.index(flag)] for block in op.blocks]
        possible = [place for place, side in enumerate(sides) if number(side) != (not truth)]
        if len(possible) == 1:
            yield from _implied(op.operands[0], truth=possible == [0])
            yield from _implied(sides[possible[0]], truth=truth)


def is_same_index(a: Value, b: Value, depth: int = _DEEPEST_COMPARISON) -> bool:
    """Whether two numbers of a Program with no writes are computed alike."""
    if identity(a) == identity(b):
        return True
    if a.op is None or b.op is None or not depth or a.op.primitive is not b.op.primitive:
        return False
    if a.op.primitive is primitives.list_length:
        return _as_long(a.op.operands[0]) is _as_long(b.op.operands[0])
    is_alike = a.op.primitive in (primitives.elementwise, primitives.cast) and a.op.attrs == b.op.attrs
    return is_alike and all(is_same_index(x, y, depth - 1) for x, y in zip(a.op.operands, b.op.operands))


def _as_long(items: Value) -> Value:
    """The earliest version of a list since which items were only replaced."""
    while items.op is not None and items.op.primitive is updates.list_with_set:
        items = items.op.operands[0]
    return items
