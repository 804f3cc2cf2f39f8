"""Makes sure that a Program never writes a new gradient over one that somebody has kept.

old = w.grad; loss.backward(); use(old)     staged again, with a new array for each gradient of `w`
return w.grad                               the array is marked as lent, so the next run works on a copy
"""

from __future__ import annotations

import collections
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from dy2static.autodiff.markers import is_stop
from dy2static.autodiff.staged import is_saving
from dy2static.eager.core.tape import IS_NEW
from dy2static.eager.staged.leaves import StagedLeaf
from dy2static.ir import primitives
from dy2static.ir.analysis.aliases import is_loop, reachable, references, written_operands
from dy2static.ir.program import Block, Op, Program, Value
from dy2static.ir.types import ListType
from dy2static.ops.core.arrays import copy_of
from dy2static.ops.core.symbols import Symbol
from dy2static.staging.attempt.session import current
from dy2static.staging.stage import Staged


@dataclass(frozen=True)
class _Moment:
    """A place in the order of the text, and the loops around it."""

    time: float
    loops: frozenset[Op] = frozenset()


class _Uses:
    """Where each value is used, and which values may then refer to its memory."""

    def __init__(self, program: Program) -> None:
        self.moments: dict[Op, _Moment] = {}
        self.users: dict[Value, list[Op]] = collections.defaultdict(list)
        self.handed_out = set(program.body.yields)
        self._carried: set[Value] = set()
        self._referrers: dict[Value, list[Value]] = collections.defaultdict(list)
        self._visit(program.body, frozenset())

    def _visit(self, block: Block, loops: frozenset[Op]) -> None:
        for op in block.ops:
            self.moments[op] = _Moment(len(self.moments), loops)
            if op.primitive is not primitives.dim:
                for operand in op.operands:
                    self.users[operand].append(op)
            for source, referrer in references(op):
                self._referrers[source].append(referrer)
            if op.primitive is primitives.host and op.attrs["call"].retains:
                self.handed_out.update(op.operands)
            for inner in op.blocks:
                self._visit(inner, loops | {op} if is_loop(op) else loops)
            if is_loop(op):
                self._carried.update(op.blocks[0].yields)
            elif op.primitive in (primitives.list_insert, primitives.list_set):
                self._carried.add(op.operands[1])

    def referrers(self, values: Iterable[Value]) -> set[Value]:
        return reachable(values, self._referrers)

    def is_read_after(self, view: Value, write: _Moment, repeats: frozenset[Op]) -> bool:
        """Whether the view may be used after a write that follows its making, or that one of `repeats` repeats."""
        assert view.op is not None
        made, referrers = self.moments[view.op], self.referrers([view])
        if not (referrers.isdisjoint(self._carried) and referrers.isdisjoint(self.handed_out)):
            return _may_follow(write, made, repeats)
        uses = (self.moments[op] for value in referrers for op in self.users[value])
        return write.time > made.time and any(_may_follow(use, write, repeats - made.loops) for use in uses)


def _may_follow(later: _Moment, earlier: _Moment, loops: frozenset[Op]) -> bool:
    return later.time > earlier.time or not loops.isdisjoint(later.loops & earlier.loops)


@dataclass(frozen=True)
class Loans:
    """The guards' variables for the leaves that a run `overwrites`, by the place of the input, and that it `lends`."""

    overwrites: dict[int, str] = field(default_factory=dict)
    lends: list[str] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.overwrites or self.lends)

    def around(self, staged: Staged, run: Callable[..., Any]) -> tuple[Staged, Callable[..., Any]]:
        """The run takes the leaves after its other inputs."""
        places, start = list(self.overwrites), len(staged.inputs)
        end = start + len(places)

        def lending(*inputs: Any) -> Any:
            for leaf in inputs[start:end]:
                if leaf.is_lent:
                    return on_copies(list(inputs))
            try:
                return run(*inputs[:start])
            finally:
                for leaf in inputs[end:]:
                    leaf.is_lent = True

        def on_copies(inputs: list[Any]) -> Any:
            lent = [(at, leaf, leaf.values) for at, leaf in zip(places, inputs[start:end]) if leaf.is_lent]
            for at, leaf, kept in lent:
                inputs[at] = leaf.values = kept.copy()
                leaf.is_lent = leaf.flags[IS_NEW] = False
            try:
                return lending(*inputs)
            finally:
                for _, leaf, kept in lent:
                    if not leaf.flags[IS_NEW]:  # it is still the gradient, and may have been changed in place
                        kept[...] = leaf.values
                        leaf.values, leaf.is_lent = kept, True

        return replace(staged, inputs=[*staged.inputs, *self.overwrites.values(), *self.lends]), lending


def find_loans(leaves: Sequence[StagedLeaf], program: Program) -> Loans:
    """Stages again if writing over a gradient could be noticed."""
    session, uses, loans, noticed = current(), _Uses(program), Loans(), set()
    every_loop = frozenset().union(*(moment.loops for moment in uses.moments.values()))
    for leaf in leaves:
        source, memory = leaf.source, leaf.values.value
        if leaf.makes_new_arrays:
            loans.lends.extend([session.guards.name(source)] if source else [])
            continue
        repeats = every_loop - uses.moments.get(memory.op, _Moment(math.inf)).loops
        writes = [uses.moments[op] for op in uses.users[memory] if memory in written_operands(op)]
        views = [result for op in uses.users[memory] for result in op.results if is_stop(result)]
        if any(uses.is_read_after(view, write, repeats) for view in views for write in writes):
            noticed.add(leaf.key)
        if source is None:
            continue
        referrers = uses.referrers(views)
        if is_saving.get():
            _yield_copies(program, referrers)
            continue
        changes = [uses.moments[op] for each in referrers for op in uses.users[each] if each in written_operands(op)]
        lends = not referrers.isdisjoint(uses.handed_out)
        may_lend_again = lends and writes and not leaf.is_always_replaced
        if may_lend_again or any(_may_follow(write, change, repeats) for write in writes for change in changes):
            session.guards.require("not {}.is_lent", source)  # a copy could not stand in for the one that is kept
            noticed.update([leaf.key] if source.value.is_lent else [])
        if writes:
            loans.overwrites[program.body.params.index(memory)] = session.guards.name(source)
        if lends:
            loans.lends.append(session.guards.name(source))
    session.decide(session.plan.specialised.at(*noticed))
    return loans


def _yield_copies(program: Program, views: set[Value]) -> None:
    """A loaded function has no Tensors to tell that their gradients are lent."""
    arrays = (each for each in dict.fromkeys(program.body.yields) if each in views and type(each.type) is not ListType)
    copies = {array: copy_of(Symbol(array)).value for array in arrays}
    program.body.yields = [copies.get(value, value) for value in program.body.yields]
