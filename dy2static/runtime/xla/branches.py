"""Lowers `if`: as XLA's conditional or, where both sides are cheap, by computing both and selecting."""

from __future__ import annotations

import math
from typing import Any

import jax.numpy as jnp
from jax import lax

from dy2static.ir import primitives
from dy2static.ir.analysis.queries import assumed_size
from dy2static.ir.functional import updates
from dy2static.ir.program import Block, Op, Role, Value
from dy2static.runtime.xla import intervals, ufuncs
from dy2static.runtime.xla.context import Context, LowerBlock, Status
from dy2static.runtime.xla.layouts import Packing, Unsettled, pack_all, unpack_all
from dy2static.runtime.xla.values import Padded, Traced

_CHEAP = 2000  # elements computed in vain, for about the cost of a conditional


class BranchLowering:
    def __init__(self, context: Context, lower_block: LowerBlock) -> None:
        self._context, self._lower_block = context, lower_block
        self._layouts: dict[Op, list[Packing]] = {}

    def lower(self, op: Op, test: Padded) -> list[Traced]:
        if self._context.is_dead or test.is_known:
            return self._lower_block(op.blocks[int(self._context.is_dead or not test.data)])
        if self._context.batch > 1 or sum(map(self._cost, op.blocks)) <= _CHEAP:
            return self._selected(op, test)
        return self._conditional(op, test)

    def _cost(self, block: Block) -> float:
        cost, longest = 0.0, self._context.largest_axis
        for op in block.walk():
            is_hosted = op.primitive is primitives.elementwise and not ufuncs.function_for(
                op.attrs["function"], [value.dtype for value in op.operands]
            )
            if is_hosted or op.primitive in (primitives.host, primitives.for_, primitives.while_):
                return math.inf
            if op.primitive in updates.UPDATE_FOR.values() or op.primitive.role is Role.VIEW or op.blocks:
                continue
            is_pick = op.primitive in (primitives.item, primitives.gather)
            cost += max((assumed_size(v, longest) for v in op.results + op.operands[is_pick:]), default=0)
        return cost

    def _selected(self, op: Op, test: Padded) -> list[Traced]:
        """Selecting from a whole array for one element's sake would be slow, so updates are guarded instead."""
        c, outer = self._context, self._context.active
        roots: dict[Value, int] = {}
        guarded_before = set(c.guarded)
        for place in range(len(op.results)):
            root, chain = _updates_behind(op, place)
            if root is not None and root in c.values and root not in roots:
                roots[root] = place
                c.guarded.update(chain)
        before = {root: c.values[root] for root in roots}
        c.active = jnp.logical_and(outer, test.data)
        if_true = self._lower_block(op.blocks[0])
        c.values.update({root: if_true[place] for root, place in roots.items()})
        c.active = jnp.logical_and(outer, ~test.data)
        if_false = self._lower_block(op.blocks[1])
        c.values.update(before)
        c.active, c.guarded = outer, guarded_before
        updated = set(roots.values())
        return [b if at in updated else _select(test, a, b) for at, (a, b) in enumerate(zip(if_true, if_false))]

    def _conditional(self, op: Op, test: Padded) -> list[Traced]:
        c = self._context
        entry = c.status
        statuses: list[Status] = []

        def side(block: Block) -> Any:
            c.status = entry
            results = self._lower_block(block)
            settled = self._layouts.setdefault(op, list(map(Packing.of, results)))
            self._layouts[op] = [layout.join(Packing.of(result)) for layout, result in zip(settled, results)]
            if statuses and self._layouts[op] != settled:
                raise Unsettled
            statuses.append(c.status)
            return c.status.ok, c.record, pack_all(self._layouts[op], results)

        while True:
            try:
                ok, record, leaves = lax.cond(test.data, lambda: side(op.blocks[0]), lambda: side(op.blocks[1]))
                break
            except Unsettled:
                statuses.clear()
        c.status = entry if all(status is entry for status in statuses) else Status(ok, record)
        return unpack_all(self._layouts[op], leaves)


def _updates_behind(branch: Op, place: int) -> tuple[Value | None, list[Op]]:
    """The array or list from before the branch of which both sides give an update as this result, and those updates."""
    roots, chain = set(), []
    for block in branch.blocks:
        value: Value | None = block.yields[place]
        own = set(block.ops)
        while value is not None and (op := value.op) is not None and op in own:
            if op.primitive is primitives.if_:
                value, inner = _updates_behind(op, op.results.index(value))
                chain += inner
            else:
                value = op.operands[0] if op.primitive in updates.UPDATE_FOR.values() else None
                chain.append(op)
        roots.add(value)
    root = roots.pop()
    return (None, []) if roots or root is None or not chain else (root, chain)


def _select(test: Padded, a: Traced, b: Traced) -> Traced:
    if a is b or (isinstance(b, Padded) and b.is_unset):
        return a
    if isinstance(a, Padded) and a.is_unset:
        return b
    if isinstance(a, Padded) and isinstance(b, Padded) and not a.lengths:
        return intervals.bounded(jnp.where(test.data, a.data, b.data), "where", test, a, b)
    layout = Packing.of(a).join(Packing.of(b))
    return layout.unpack(x if x is y else jnp.where(test.data, x, y) for x, y in zip(layout.pack(a), layout.pack(b)))
