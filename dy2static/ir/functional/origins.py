"""Finds the arrays and lists that control flow only passes along."""

from __future__ import annotations

from collections import defaultdict

from dy2static.ir import primitives
from dy2static.ir.analysis.aliases import flows, is_loop, is_reference, loop_state, reachable
from dy2static.ir.analysis.queries import defined_within
from dy2static.ir.program import Program, Value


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
