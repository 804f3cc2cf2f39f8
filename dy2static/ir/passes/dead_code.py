"""Removes what cannot affect a Program's results, failures or effects."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterable

from dy2static.ir import primitives
from dy2static.ir.analysis.aliases import Aliases, flows, is_loop, is_reference, loop_state
from dy2static.ir.program import Block, Op, Program, Role, Value


def remove_dead_code(program: Program) -> None:
    """Checks, host ops and the body's parameters stay. So does every `while`, which may never end."""
    _sweep(program.body, _Liveness(program).live)


class _Liveness:
    """Finds the live ops and values. A write is live once anything that may share its memory is."""

    def __init__(self, program: Program) -> None:
        self._aliases = Aliases(program)
        self._needs: dict[Op | Value, list[Op | Value]] = defaultdict(list)
        self._writes: dict[Value, list[Op]] = defaultdict(list)
        self._pending: list[Op | Value] = [*program.body.params, *program.body.yields]
        self._survey(program.body, None)
        self.live: set[Op | Value] = set()
        while self._pending:
            node = self._pending.pop()
            if node not in self.live:
                self.live.add(node)
                self._pending += self._needs.get(node, ())
                self._pending += self._inputs_of(node)

    def _inputs_of(self, node: Op | Value) -> Iterable[Op | Value]:
        if isinstance(node, Op):
            return node.operands[:1] if node.blocks else node.operands
        writes = self._writes.pop(self._aliases.group(node), []) if self._writes and is_reference(node) else []
        return writes if node.op is None else [*writes, node.op]

    def _survey(self, block: Block, parent: Op | None) -> None:
        for op in block.ops:
            if parent is not None:
                self._needs[op].append(parent)
            if op.primitive.role in (Role.CHECK, Role.HOST) or op.primitive is primitives.while_:
                self._pending.append(op)
            elif op.primitive.role is Role.WRITE:
                self._writes[self._aliases.group(op.operands[0])].append(op)
            for source, destination in flows(op):
                self._needs[destination].append(source)
            if is_loop(op):
                self._needs[op].append(op.blocks[0].yields[0])
                for param, result in zip(loop_state(op), op.results):
                    self._needs[param].append(result)
                    self._needs[result].append(param)
            for inner in op.blocks:
                self._survey(inner, op)


def _sweep(block: Block, live: set[Op | Value]) -> None:
    block.ops = [op for op in block.ops if op in live]
    for op in block.ops:
        if not op.blocks:
            continue
        kept = [result in live for result in op.results]
        op.results, op.operands = _select(op.results, kept), op.operands[:1] + _select(op.operands[1:], kept)
        for inner in op.blocks:
            _sweep(inner, live)
            inner.params, inner.yields = _select(inner.params, kept), _select(inner.yields, kept)


def _select(values: list[Value], kept: list[bool]) -> list[Value]:
    """`kept` speaks of the last values. Any before those, such as a loop's index, stay."""
    return list(itertools.compress(values, [True] * (len(values) - len(kept)) + kept))
