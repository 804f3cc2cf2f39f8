"""Stages a loop's body until the abstract values that it carries stop changing, then emits the loop.

y = np.zeros(0)                     First staging:  y is float64[0] before, and float64[1] after
for v in x:                         Second:         y is float64[?] before and after: a fixed point
    y = np.append(y, v)
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

from dy2static import ops
from dy2static.ir import primitives
from dy2static.ir.program import Block, Value
from dy2static.ir.types import PYTHON_INT, Dim
from dy2static.staging.attempt import objects
from dy2static.staging.attempt.plan import SHORT_LOOP, Loop
from dy2static.staging.attempt.remedies import refuse_data
from dy2static.staging.attempt.session import current
from dy2static.staging.attempt.specialization import unrolling
from dy2static.staging.control.overflow_prediction import certain_refusal
from dy2static.staging.control.raise_ import run_path
from dy2static.staging.control.truth import truth
from dy2static.staging.state.snapshots import Slot, Snapshot, check_unseen_changes
from dy2static.staging.values.abstract_values import (
    ABSENT,
    AbstractTensor,
    AbstractValue,
    Compound,
    Either,
    Exact,
    number_options,
)
from dy2static.staging.values.choices import Choice
from dy2static.staging.values.describing import Describer, loosen
from dy2static.staging.values.joins import Join, find_broken
from dy2static.staging.values.pooling import DEEPEST_COPY, depth, pool_nested
from dy2static.transformers import State

MAX_ROUNDS = 12
SIDES = ("before an iteration of the loop", "after it")

Avals = dict[Slot, AbstractValue]


@dataclass(frozen=True)
class LoopBody:
    """`step(index)` runs one iteration and gives whether to go on. `stop` reads the flags of `break` and `return`."""

    step: Callable[[Any], Any]
    state: State | None
    stop: Callable[[], Any] | None

    def refers_to(self) -> list[Any]:
        """For the snapshots of the functions that hold it."""
        return [self.step, self.stop]

    def goes_on(self) -> ops.Boolean:
        return True if self.stop is None else ops.logical_not(truth(self.stop()))

    def clear_flags(self) -> None:
        """An iteration runs only while every flag is false, which the joined values do not show."""
        for cell in getattr(self.stop, "__closure__", None) or ():
            if isinstance(cell.cell_contents, ops.Symbol):
                cell.cell_contents = False


@dataclass
class _Iteration:
    block: Block
    go_on: Any
    ends: Avals
    passed_through: set[Slot]


def stage_loop(loop: Loop, start: ops.Integer | ops.Boolean, body: LoopBody, *, may_peel: bool) -> bool:
    """Emit the loop. False to peel the first iteration, which changes a dtype, a rank or a dict's keys."""
    session = current()
    session.conditions.append(ops.to_value(start))
    session.loops.staged.append(loop)
    session.loops.began_at = session.loops.began_at if session.loops.open else session.guards.clock
    check_unseen_changes()
    enclosing = session.loops.visits[-1]
    visit = (enclosing[0], loop.site, len(enclosing)) if session.loops.open else object()
    enclosing.append(visit)
    with Snapshot([body.step], body.state).opened() as snapshot:
        solver = _Solver(loop, body, snapshot, visit)
        session.loops.snapshots.append((snapshot, session.locate()))
        last = solver.solve(may_peel)
        session.loops.snapshots.pop()
    if last is not None:
        solver.emit(start, last)
    return last is not None


class _Solver:
    def __init__(self, loop: Loop, body: LoopBody, snapshot: Snapshot, visit: Hashable) -> None:
        self._loop, self._body, self._snapshot, self._visit = loop, body, snapshot, visit
        self._describe_entry = Describer(snapshot.outlives)
        self._entry: Avals = {}
        self._rounds, self._list_changes = 0, current().loops.list_changes
        self._own_dims: set[Dim] = set()
        self._avals = {slot: _expect_to_vary(self._entry_aval(slot)) for slot in snapshot.live_variables()}

    def solve(self, may_peel: bool) -> _Iteration | None:
        session = current()
        least = dict(self._avals)
        # Start from this loop's fixed point when the enclosing body was last staged, or a nest would cost 2^depth.
        earlier = session.loops.guesses.get(self._visit, {})
        guess = {slot: aval for old, aval in earlier.items() if (slot := self._snapshot.slot_like(old))}
        least |= {slot: self._entry_aval(slot) for slot, aval in guess.items() if self._new_numbers(slot, aval)}
        self._avals = self._joined(least, guess, may_peel)
        for _ in range(MAX_ROUNDS):
            self._rounds += 1
            latest = self._stage_iteration(may_peel)
            if latest is None:
                return None
            avals, ends = dict(least if guess else self._avals), dict(latest.ends)
            if self._rounds == 1 and not guess:
                for slot, end in latest.ends.items():
                    if others := self._new_numbers(slot, end):
                        avals[slot], ends[slot] = self._entry_aval(slot), Either(list(others))
            joined = self._joined(avals, ends, may_peel)
            wrong = any(
                self._signature({0: joined.get(s, ABSENT)}) != self._signature({0: self._avals[s]}) for s in guess
            )
            guess = {}
            if wrong:
                self._avals = least
            elif may_peel and any(self._is_new_mismatch(slot, aval, latest) for slot, aval in joined.items()):
                return None
            elif self._signature(joined) == self._signature(self._avals):
                session.loops.guesses[self._visit] = {s: aval for s, aval in joined.items() if _is_portable(aval)}
                return latest
            else:
                self._avals = joined
        pool_nested(aval for aval in self._avals.values() if depth(aval) > DEEPEST_COPY)
        refuse_data(
            "The variables of this loop change their types or structure on every iteration.",
            "keep each variable's structure the same; a list can grow, but a tuple cannot.",
        )

    def _new_numbers(self, slot: Slot, end: AbstractValue) -> list[AbstractTensor]:
        """The other types that a constant gives way to, as in `total = 0`. It may then not vary in its own."""
        entry = self._entry_aval(slot)
        if not (isinstance(entry, Exact) and entry.lasting and isinstance(entry.inside, AbstractTensor)):
            return []
        own, options = entry.inside.type, number_options(end)
        if all(option.type.dtype == own.dtype for option in options):
            return []
        return [option for option in options if option.type != own]

    def _is_new_mismatch(self, slot: Slot, aval: AbstractValue, latest: _Iteration) -> bool:
        broken = find_broken(aval)
        inherited = find_broken(latest.ends.get(slot, ABSENT)) or find_broken(self._entry_aval(slot))
        return broken is not None and broken.mismatch and not inherited

    def _entry_aval(self, slot: Slot) -> AbstractValue:
        if slot not in self._entry:
            self._entry[slot] = self._describe_entry(self._snapshot.entry_value(slot))
        return self._entry[slot]

    def _joined(self, avals: Avals, ends: Avals, may_peel: bool) -> Avals:
        join = Join(SIDES, mismatch=True)
        join.may_peel = may_peel
        if self._rounds > MAX_ROUNDS * 2 // 3:  # a string that is still new on every iteration is being built up
            join.max_texts = 1
        joined = avals | {s: join(avals.get(s) or self._entry_aval(s), end, s.label) for s, end in ends.items()}
        self._own_dims.update(join.dims.values())
        current().causes.update((dim, [self._loop]) for dim in join.dims.values())
        return joined

    def _signature(self, avals: dict[Any, AbstractValue]) -> Hashable:
        numbers: dict[Dim, int] = {}

        def dim_key(dim: Dim) -> Hashable:
            return numbers.setdefault(dim, len(numbers)) if dim in self._own_dims else dim

        ordered = sorted(avals.items(), key=lambda entry: hash(entry[0]))
        return tuple((slot, aval.signature(dim_key)) for slot, aval in ordered)

    def _stage_iteration(self, may_peel: bool) -> _Iteration | None:
        """None if the iteration gives a dict a new name as a key, which only the first is likely to do."""
        session, snapshot = current(), self._snapshot
        index = [Value(PYTHON_INT)] if self._loop.counted else []
        state = [Value(carried) for aval in self._avals.values() for carried in aval.types()]
        block = Block(index + state)
        session.causes.update((param, [self._loop]) for param in block.params)
        session.loops.open.append(self._loop)
        session.loops.visits.append([self._visit])
        with session.inside(block):
            snapshot.assign(starts := self._rebuilt(state))
            self._body.clear_flags()
            reached_end, go_on = run_path(lambda: self._body.step(ops.Symbol(index[0]) if index else None))
            check_unseen_changes()
            changes = snapshot.changes()
            values: dict[Slot, Any] = {}
            peels = may_peel and self._loop.can_unroll and snapshot.adds_names(changes)
            if reached_end and not peels:
                snapshot.check_joinable(changes)
                values = snapshot.changed_slots(changes) | {slot: snapshot.value(slot) for slot in self._avals}
            describe = Describer(snapshot.outlives)
            ends = {slot: describe(value) for slot, value in values.items()}
        session.loops.visits.pop()
        session.loops.open.pop()
        snapshot.roll_back(changes)
        kept = [slot for slot, value in values.items() if value is starts.get(slot)]
        same = {slot for slot in kept if isinstance(values[slot], (ops.Symbol, Choice))}
        return None if peels else _Iteration(block, go_on if reached_end else False, ends, same)

    def _is_plain(self, aval: AbstractValue) -> bool:
        """Whether only its data would be better known if the loop were unrolled."""
        if isinstance(aval, AbstractTensor):
            return self._own_dims.isdisjoint(aval.type.shape)
        return aval is ABSENT or isinstance(aval, Exact) or bool(number_options(aval))

    def _rebuilt(self, carried: list[Value]) -> dict[Slot, Any]:
        remaining = iter(carried)
        return {slot: aval.rebuild(remaining) for slot, aval in self._avals.items()}

    def emit(self, start: ops.Integer | ops.Boolean, last: _Iteration) -> None:
        session, avals = current(), self._avals.items()
        with session.inside(last.block):
            ends = [value for slot, aval in avals for value in aval.flatten(last.ends.get(slot, ABSENT))]
            last.block.yields = [ops.to_value(last.go_on), *ends]
        initial = [value for slot, aval in avals for value in aval.flatten(self._entry_aval(slot))]
        primitive = primitives.for_ if self._loop.counted else primitives.while_
        types = [carried for _, aval in avals for carried in aval.types()]
        results = session.builder.append(primitive, [ops.to_value(start), *initial], types, [last.block])
        is_short = self._loop.is_within(SHORT_LOOP)
        if is_short and (error := certain_refusal(session.builder.open_blocks[-1].ops[-1])):
            session.decide(unrolling([self._loop], error))
        session.causes.update((result, [self._loop]) for result in results)
        values, runs = self._rebuilt(results), not isinstance(start, ops.Symbol)
        for slot, aval in avals:
            if slot in last.passed_through:
                values[slot] = self._snapshot.entry_value(slot)
            elif isinstance(aval, Either) and runs:
                values[slot] = aval.narrowed(values[slot], last.ends.get(slot, ABSENT))
        if self._list_changes == session.loops.list_changes and all(map(self._is_plain, self._avals.values())):
            held = [each.value for each in values.values() if isinstance(each, ops.Symbol)]
            held += [each.tag for each in values.values() if isinstance(each, Choice)]
            session.loops.plain[self._loop] = [result for result in results if result in held]
        self._snapshot.assign(values)


def _expect_to_vary(aval: AbstractValue) -> AbstractValue:
    """A number that the loop assigns is carried from the start, which usually saves staging the body twice."""
    if isinstance(aval, Exact) and isinstance(aval.inside, AbstractTensor):
        return aval.inside
    return loosen(aval)


def _is_portable(aval: AbstractValue) -> bool:
    """Whether it names nothing of the iteration that made it."""
    if isinstance(aval, AbstractTensor):
        return not any(isinstance(extent, Dim) for extent in aval.type.shape)
    if isinstance(aval, Compound):
        return not aval.shared and all(map(_is_portable, aval.parts))
    if isinstance(aval, Either):
        return all(map(_is_portable, aval.options))
    return isinstance(aval, Exact) and aval.lasting and objects.parts(aval.value) is None and not callable(aval.value)
