"""Makes sure that a Program never writes a new gradient over one that somebody has kept.

old = w.grad; loss.backward(); use(old)     staged again, with a new array for each gradient of `w`
return w.grad                               the array is marked as lent, so the next run works on a copy
"""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from dy2static.autodiff.markers import is_stop
from dy2static.autodiff.region import Region
from dy2static.autodiff.staged import is_saving
from dy2static.eager.core.tape import IS_NEW
from dy2static.eager.staged.leaves import StagedLeaf
from dy2static.ir import primitives
from dy2static.ir.analysis.aliases import is_loop, reachable, references, written_operands
from dy2static.ir.program import Op, Program, Value
from dy2static.ir.types import ListType
from dy2static.ops.core.arrays import copy_of
from dy2static.ops.core.symbols import Symbol
from dy2static.staging.attempt.session import current
from dy2static.staging.stage import Staged


class _Uses:
    """Where each value is used, and which values may then refer to its memory."""

    def __init__(self, program: Program) -> None:
        self._region = Region(program.body.ops, [], [])
        self.handed_out, self._carried = set(program.body.yields), set[Value]()
        self._referrers: dict[Value, list[Value]] = collections.defaultdict(list)
        for op in self._region.ops:
            for source, referrer in references(op):
                self._referrers[source].append(referrer)
            if op.primitive is primitives.host and op.attrs["call"].retains:
                self.handed_out.update(op.operands)
            elif is_loop(op):
                self._carried.update(op.blocks[0].yields)
            elif op.primitive in (primitives.list_insert, primitives.list_set):
                self._carried.add(op.operands[1])

    def of(self, values: Iterable[Value]) -> list[Op]:
        return [op for value in values for op in self._region.users[value] if op.primitive is not primitives.dim]

    def writes_to(self, values: Iterable[Value]) -> list[Op]:
        return [op for value in values for op in self.of([value]) if value in written_operands(op)]

    def referrers(self, values: Iterable[Value]) -> set[Value]:
        return reachable(values, self._referrers)

    def may_follow(self, later: Op, earlier: Op, *made: Value) -> bool:
        """In the text, or in a later iteration of a loop that does not make these values anew."""
        region = self._region
        loops = set(region.loops_around(later, region.top)).intersection(region.loops_around(earlier, region.top))
        is_repeated = any(not any(region.is_inside(value, loop) for value in made) for loop in loops)
        return region.start[later] > region.start[earlier] or is_repeated

    def is_read_after(self, view: Value, write: Op, memory: Value) -> bool:
        """Whether the view of this memory may be used after a write that follows its making."""
        assert view.op is not None
        referrers = self.referrers([view])
        if not (referrers.isdisjoint(self._carried) and referrers.isdisjoint(self.handed_out)):
            return self.may_follow(write, view.op, memory)
        is_later = self._region.start[write] > self._region.start[view.op]
        return is_later and any(self.may_follow(use, write, memory, view) for use in self.of(referrers))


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
    for leaf in leaves:
        source, memory = leaf.source, leaf.values.value
        if leaf.makes_new_arrays:
            loans.lends.extend([session.guards.name(source)] if source else [])
            continue
        writes = uses.writes_to([memory])
        views = [result for op in uses.of([memory]) for result in op.results if is_stop(result)]
        if any(uses.is_read_after(view, write, memory) for view in views for write in writes):
            noticed.add(leaf.key)
        if source is None:
            continue
        referrers = uses.referrers(views)
        if is_saving.get():
            _yield_copies(program, referrers)
            continue
        changes, lends = uses.writes_to(referrers), not referrers.isdisjoint(uses.handed_out)
        may_lend_again = lends and writes and not leaf.is_always_replaced
        if may_lend_again or any(uses.may_follow(write, change, memory) for write in writes for change in changes):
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
