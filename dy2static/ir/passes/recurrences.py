"""Carries an element as loop state when each pass reads what the pass before it stored.

Before:  for j: t[j + 1] = f(t[j])      After:  last = t[0]
                                                for j: t[j + 1] = last = f(last)
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator

from dy2static.ir import primitives
from dy2static.ir.aliases import Aliases, written_within
from dy2static.ir.builder import constant
from dy2static.ir.passes.cloning import Cloner, substitute
from dy2static.ir.passes.hoisting import if_it_runs
from dy2static.ir.passes.queries import defined_within, may_stop, name_of, number
from dy2static.ir.program import Op, Program, Value

_DEEPEST_INDEX = 4


def carry_stored_elements(program: Program, aliases: Aliases) -> bool:
    has_changed = False
    for block in reversed(program.blocks):
        kept: list[Op] = []
        for op in block.ops:
            first_loads = _Recurrences(op, aliases).carry() if op.primitive is primitives.for_ else []
            kept += if_it_runs(first_loads, op) if first_loads else [op]
            has_changed |= bool(first_loads)
        block.ops = kept
    return has_changed


class _Recurrences:
    def __init__(self, loop: Op, aliases: Aliases) -> None:
        self._loop, self._aliases, (self._body,) = loop, aliases, loop.blocks
        self._index, self._inner = self._body.params[0], defined_within(self._body)

    def carry(self) -> list[Op]:
        """Change the loop, and give the ops that must come before it."""
        loop, body = self._loop, self._body
        before: list[Op] = []
        for load, store in list(self._pairs()):
            at_first = Cloner({self._index: constant(0)})
            before += map(at_first.op, self._with_inputs(load))
            param = Value(load.result.type)
            loop.operands.append(before[-1].result)
            loop.results.append(Value(param.type, loop))
            body.params.append(param)
            body.yields.append(store.operands[1])
            body.ops.remove(load)
            substitute(body, {load.result: param})
        return before

    def _pairs(self) -> Iterator[tuple[Op, Op]]:
        """The store is the loop's only write to that memory, and no check that the load relies on comes first."""
        writes = Counter(map(self._aliases.group, written_within(self._loop)))
        stores = {
            op.operands[0]: op
            for op in self._body.ops
            if op.primitive is primitives.set_item and writes[self._aliases.group(op.operands[0])] == 1
        }
        for op in self._body.ops:
            if may_stop(op):
                return
            if op.primitive is primitives.set_item:
                stores.pop(op.operands[0], None)
            elif op.primitive is primitives.item and op.operands[0] in stores and op.operands[0] not in self._inner:
                store = stores[op.operands[0]]
                if all(map(self._is_next, op.operands[1:], store.operands[2:])):
                    yield op, store

    def _is_next(self, loaded: Value, stored: Value) -> bool:
        """Whether one pass's `stored` is the next pass's `loaded`."""
        now, then = self._terms(stored), self._terms(loaded)
        if now is None or then is None:
            return False
        then[1] += then[self._index]
        return now == then

    def _terms(self, value: Value, depth: int = _DEEPEST_INDEX) -> Counter[Hashable] | None:
        """An index as a sum of multiples of the loop's index, of values from outside, and of 1."""
        if number(value) is not None:
            return Counter({1: number(value)})
        if value is self._index or value not in self._inner:
            return Counter({value: 1})
        if value.op is None or name_of(value.op) not in ("add", "subtract") or not depth:
            return None
        total, other = (self._terms(operand, depth - 1) for operand in value.op.operands)
        if total is None or other is None:
            return None
        (total.update if name_of(value.op) == "add" else total.subtract)(other)
        return total

    def _with_inputs(self, op: Op) -> list[Op]:
        inputs = [value.op for value in op.operands if value in self._inner and value.op is not None]
        return [*(earlier for each in inputs for earlier in self._with_inputs(each)), op]
