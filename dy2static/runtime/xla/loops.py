"""Lowers `for` and `while` to XLA's loop, whose state must keep its shapes.

    Before:  for i in range(8):         After:  rows, count = zeros((8, 3)), 0
                 out.append(x * i)              while_loop: rows[count] = x * i; count += 1

The body is traced again until the sizes that it starts with hold what it gives.
"""

from __future__ import annotations

import contextlib
import copy
import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from dy2static.common.errors import Unsupported
from dy2static.ir import primitives
from dy2static.ir.analysis.aliases import is_loop
from dy2static.ir.analysis.queries import assumed_size, is_array, number
from dy2static.ir.functional import updates
from dy2static.ir.program import Block, Op, Role
from dy2static.runtime.xla.batching import BATCHED
from dy2static.runtime.xla.context import FIRST_ROOM, Context, LowerBlock, Overflow, Status
from dy2static.runtime.xla.layouts import Axis, Packing, Unsettled, longest, pack_all, unpack_all
from dy2static.runtime.xla.values import HIGHEST, Padded, Traced, between, whole

_PLAUSIBLE_ELEMENTS = 2**23  # a loop that could store more, such as `range(10**9)`, mostly stops early
_LARGEST_IN_BATCH = 4096  # elements of one iteration's array; larger ones keep a device busy by themselves
_SMALLEST_TABLE, _CACHED_ELEMENTS = 1024, 2**15
_FIRST_LIST_ELEMENTS, _FIRST_LIST_ROWS = 2**15, 2048

Place = tuple[int, int]  # a value of the state, and one of its axes


@dataclass
class _Plan:
    """What tracing the body has shown. It is kept, so that nested loops settle quickly.

    A length that an iteration makes larger gets that size. If the next makes it larger again,
    it has a `growth` per iteration.
    """

    layouts: list[Packing]
    may_leave: bool
    widened: set[Place] = field(default_factory=set)
    growth: dict[Place, int] = field(default_factory=dict)


class LoopLowering:
    def __init__(self, context: Context, lower_block: LowerBlock) -> None:
        self._context, self._lower_block = context, lower_block
        self._plans: dict[Op, _Plan] = {}

    def lower(self, op: Op, first: Padded, state: list[Traced]) -> Sequence[Traced]:
        is_counted = op.primitive is primitives.for_
        if first.high <= 0 if is_counted else first.is_known and not first.data:
            return state
        if op.attrs.get(BATCHED):
            with contextlib.suppress(Unsupported):
                return self._batched(op, int(first.data), state)
        (body,), starts, entry = op.blocks, list(map(Packing.of, state)), self._context.status
        may_leave = (
            not is_counted or number(body.yields[0]) is not True or any(map(_must_not_follow_failure, body.walk()))
        )
        plan = self._plans.setdefault(op, _Plan(starts, may_leave))
        while True:
            try:
                return self._emit(op, plan, first, state)
            except Unsettled:
                self._context.status = entry

    def _batched(self, op: Op, count: int, state: list[Traced]) -> Sequence[Traced]:
        """The state is the arrays that gather a row from each iteration."""
        c, (body,), before = self._context, op.blocks, copy.copy(self._context)
        stores = [value.op for value in body.yields[1:] if value.op is not None]
        made = (value for inner in body.walk() if inner not in stores for value in inner.results if is_array(value))
        largest = max((assumed_size(value, c.largest_axis) for value in made), default=1)
        is_whole = [store.primitive is updates.with_slice for store in stores] == [True] * len(state)
        if not is_whole or largest > _LARGEST_IN_BATCH or c.batch * count * largest > _PLAUSIBLE_ELEMENTS:
            raise Unsupported
        kept = [inner for inner in body.ops if inner not in stores]
        rows = Block(body.params[:1], kept, [store.operands[1] for store in stores])
        may_fail = False

        def run_iteration(index: Any) -> Any:
            nonlocal may_fail
            results = self._lower_block(rows, [between(index, 0, count - 1)])
            if not all(row.has_known_shape and not any(n.is_spread for n in row.lengths) for row in results):
                raise Unsupported
            may_fail = c.status is not before.status
            return [row.data for row in results], c.record

        c.batch, c.guarded = c.batch * count, set(c.guarded)
        try:
            arrays, records = _mapped(run_iteration, count, self._at_once(body, count))
        finally:
            c.batch, c.status, c.active, c.guarded = before.batch, before.status, before.active, before.guarded
            c.is_dead = before.is_dead
        if may_fail:
            record = records[jnp.argmax(records[:, 0] != 0)]
            c.status = Status(record[0] == 0, record)
        return list(map(whole, arrays))

    def _at_once(self, body: Block, count: int) -> int:
        """On a CPU, the tables that inner loops fill should stay in the cache."""
        serial = (op for op in body.walk() if is_loop(op) and not op.attrs.get(BATCHED))
        shapes = (result.tensor.shape for op in serial for result in op.results if is_array(result))
        table = max((math.prod(e if isinstance(e, int) else 1 for e in shape) for shape in shapes), default=0)
        is_whole = table < _SMALLEST_TABLE or self._context.is_sharded or jax.default_backend() != "cpu"
        return count if is_whole else max(_CACHED_ELEMENTS // table, 1)

    def _emit(self, op: Op, plan: _Plan, first: Padded, state: list[Traced]) -> Sequence[Traced]:
        c, entry, is_counted = self._context, self._context.status, op.primitive is primitives.for_
        bases = [layout.join(Packing.of(value)) for layout, value in zip(plan.layouts, state)]
        inside, carried = self._with_growth(op, plan, bases, first.high if is_counted else HIGHEST)
        can_fail = False

        def run_iteration(current: Any) -> Any:
            nonlocal can_fail
            index, _, _, leaves = current
            c.status = clean = Status()
            values = unpack_all(inside, pack_all(inside, unpack_all(carried, leaves)))
            counter = [between(index, 0, first.high - 1)] if is_counted else []
            go_on, *results = self._lower_block(op.blocks[0], counter + values)
            self._settle(plan, inside, results)
            has_next = go_on.data & (index + 1 < first.data) if is_counted else go_on.data
            for place in plan.growth:
                self._require_room(op, place, results, has_next, inside, carried)
            can_fail = c.status is not clean
            if can_fail and not plan.may_leave:
                plan.may_leave = True
                raise Unsettled
            return index + 1, go_on.data & c.status.ok, c.record, pack_all(carried, results)

        def has_iteration(current: Any) -> Any:
            index, flag, *_ = current
            return flag if not is_counted else (index < count) & flag if plan.may_leave else index < count

        # After a failure a count may be anything, and an iteration may never end.
        runs = entry.ok & c.active  # in a batch, a loop may be in a branch that is not taken
        count = first.data if first.is_known or not is_counted else jnp.where(runs, first.data, 0)
        initial = (np.int64(0), runs if is_counted else runs & first.data, c.record, pack_all(carried, state))
        _, _, record, leaves = lax.while_loop(has_iteration, run_iteration, initial)
        c.status = Status(record[0] == 0, record) if can_fail else entry
        return unpack_all(carried, leaves)

    def _with_growth(
        self, op: Op, plan: _Plan, bases: list[Packing], iterations: int
    ) -> tuple[list[Packing], list[Packing]]:
        """The layouts at the start of an iteration, and those that also hold what it adds."""
        inside, carried = list(bases), list(bases)
        for (at, axis), growth in plan.growth.items():
            base, weight = bases[at], _weight(bases[at], axis)
            extra = (iterations - 1) * growth
            is_rows = base.rows is not None and axis == 0
            if extra * weight > _PLAUSIBLE_ELEMENTS:
                guess = min(max(_FIRST_LIST_ELEMENTS // weight, 16), _FIRST_LIST_ROWS) if is_rows else FIRST_ROOM
                extra = max(guess * self._context.room_factor, growth)
            size = max(base.axes[axis].capacity + extra, self._context.rooms.get((op, at, axis), 0))
            inside[at], carried[at] = _sized(inside[at], axis, size), _sized(carried[at], axis, size + growth)
            if is_rows:
                inside[at] = replace(inside[at], rows=carried[at].shape[0])
        return inside, carried

    def _settle(self, plan: _Plan, inside: Sequence[Packing], results: Sequence[Traced]) -> None:
        is_settled = True
        # Two masks that are one inside an iteration would not be known as such in the next.
        may_keep_mask = sum(isinstance(x, Padded) and not x.has_known_shape for x in results) == 1
        for at, (assumed, given) in enumerate(zip(inside, map(Packing.of, results))):
            axes = list(plan.layouts[at].axes)
            if may_keep_mask and _is_thinned(results[at], assumed) and (at, 0) not in plan.widened:
                given = replace(given, axes=(replace(given.axes[0], keeps_mask=True), *given.axes[1:]))
            for axis, (before, after) in enumerate(zip(assumed.axes, given.axes)):
                if (at, axis) in plan.growth or before.join(after) == before:
                    continue
                is_settled = False
                is_rows = assumed.rows is not None and axis == 0
                reach = given.shape[0] if is_rows and given.shape[0] > assumed.shape[0] else after.capacity
                if (at, axis) in plan.widened and reach > before.capacity:
                    plan.growth[at, axis] = reach - before.capacity
                    continue
                if after.capacity > before.capacity and not before.is_free:
                    plan.widened.add((at, axis))
                axes[axis] = axes[axis].join(before.join(after))
            plan.layouts[at] = replace(plan.layouts[at], axes=tuple(axes))
        if not is_settled:
            raise Unsettled

    def _require_room(
        self, op: Op, place: Place, results: Sequence[Traced], goes_on: Any, *layouts: Sequence[Packing]
    ) -> None:
        at, axis = place
        inside, carried = (each[at] for each in layouts)
        length = longest(results[at], axis)
        limit = jnp.where(goes_on, inside.axes[axis].capacity, carried.axes[axis].capacity)
        self._context.require(length <= limit, functools.partial(Overflow, (op, *place), _weight(inside, axis)), length)


def _mapped(function: Callable[[Any], Any], count: int, at_once: int) -> Any:
    """The last batch repeats the last iteration, so that all have one size and are traced once."""
    if at_once >= count:
        return jax.vmap(function)(jnp.arange(count))
    batches = -(-count // at_once)
    indices = jnp.minimum(jnp.arange(batches * at_once), count - 1).reshape(batches, at_once)
    results = lax.map(jax.vmap(function), indices)
    return jax.tree.map(lambda x: x.reshape(batches * at_once, *x.shape[2:])[:count], results)


def _must_not_follow_failure(op: Op) -> bool:
    return (
        op.primitive.role in (Role.HOST, Role.CHECK)
        or op.primitive is primitives.while_
        or (op.primitive is primitives.for_ and number(op.operands[0]) is None)
    )


def _is_thinned(result: Traced, assumed: Packing) -> bool:
    first = result.lengths[0] if isinstance(result, Padded) and result.lengths else None
    return first is not None and first.mask is not None and first.high <= assumed.axes[0].capacity


def _weight(layout: Packing, axis: int) -> int:
    return math.prod(max(each.capacity, 1) for at, each in enumerate(layout.axes) if at != axis)


def _sized(layout: Packing, axis: int, capacity: int) -> Packing:
    return replace(layout, axes=(*layout.axes[:axis], Axis(capacity, is_exact=False), *layout.axes[axis + 1 :]))
