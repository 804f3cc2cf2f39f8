"""Carries an element as loop state when each iteration reads what the one before it stored.

Before:  for j: t[j + 1] = f(t[j])      After:  last = t[0]
                                                for j: t[j + 1] = last = f(last)
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from dy2static.ir import primitives
from dy2static.ir.analysis.affine import Affine, combined
from dy2static.ir.analysis.aliases import Aliases, written_within
from dy2static.ir.analysis.queries import may_stop
from dy2static.ir.builder import constant
from dy2static.ir.passes.cloning import Cloner, replace_ops, substitute
from dy2static.ir.passes.hoisting import if_it_runs
from dy2static.ir.program import Op, Program, Value


def carry_stored_elements(program: Program, aliases: Aliases) -> bool:
    def carrying(op: Op) -> list[Op] | None:
        stores = op.primitive is primitives.for_ and any(x.primitive is primitives.set_item for x in op.blocks[0].ops)
        first_loads = _Recurrences(op, aliases).carry() if stores else []
        return if_it_runs(first_loads, op) if first_loads else None

    return replace_ops(program, carrying)


class _Recurrences:
    def __init__(self, loop: Op, aliases: Aliases) -> None:
        self._loop, self._aliases, (self._body,) = loop, aliases, loop.blocks
        self._affine = Affine(loop)
        self._index, self._inner = self._affine.index, self._affine.inner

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
        """Whether one iteration's `stored` is the next one's `loaded`."""
        now, then = self._affine.of(stored), self._affine.of(loaded)
        return now is not None and then is not None and now == combined(then, {None: 1}, then.get(self._index, 0))

    def _with_inputs(self, op: Op) -> list[Op]:
        inputs = [value.op for value in op.operands if value in self._inner and value.op is not None]
        return [*(earlier for each in inputs for earlier in self._with_inputs(each)), op]
