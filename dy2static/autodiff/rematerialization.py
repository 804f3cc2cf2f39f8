"""Rematerialisation: the values that the backward pass computes again, so that no iteration has to tape them.

for i in range(n):
    t = 2 * x[i]        # rematerialised from x and i
    s = np.tanh(s + t)  # taped, since it depends on the iteration before
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from dy2static.autodiff.memory import MemoryUse
from dy2static.ir import primitives
from dy2static.ir.analysis.aliases import is_loop, loop_state
from dy2static.ir.analysis.queries import CHEAP, assumed_size, is_array, name_of, number, operands_if
from dy2static.ir.builder import constant
from dy2static.ir.program import Op, Role, Value
from dy2static.ir.types import INT64, TensorType

_CHEAP = CHEAP | {"divide", "floor_divide", "remainder", "check_index", "item", "full", "iota", "pack", "copy"}
_LONGEST_CHEAP_CHAIN, _LONGEST_CHAIN = 6, 100


class Induction(NamedTuple):
    """An integer that a loop adds the same to on every iteration."""

    start: Value
    step: int


def _counters(loop: Op) -> Iterator[tuple[Value, Induction]]:
    (body,) = loop.blocks
    if loop.primitive is primitives.for_:
        yield body.params[0], Induction(constant(0), 1)
    for param, start, following in zip(loop_state(loop), loop.operands[1:], body.yields[1:]):
        for name, sign in (("add", 1), ("subtract", -1)):
            terms = operands_if(following, name)
            is_counted = terms and terms[0] is param and param.dtype == INT64 and not is_array(param)
            if is_counted and (step := number(terms[1])) is not None:
                yield param, Induction(start, sign * step)


def _is_cheap(op: Op) -> bool:
    return name_of(op) in _CHEAP or (name_of(op) == "power" and number(op.operands[1]) in (2, 3))


class Rematerializer:
    """Counters, views and loop invariants are rematerialised, and so is what is cheap and needs no more tape."""

    def __init__(self, memory: MemoryUse) -> None:
        self._region, self._memory = (region := memory.region), memory
        self.counters = dict(counter for op in region.ops if is_loop(op) for counter in _counters(op))
        self._taped: dict[Value, frozenset[Value]] = {}  # for each such value, the taped ones that it needs
        self._chains: dict[Value, int] = {}
        self._invariant_in: dict[Value, Op] = {}  # the innermost loop around the value, if that does not vary it
        for op in region.ops:
            if region.home(op) is not region.top and self._is_repeatable(op):
                self._consider(op)

    def applies_to(self, value: Value) -> bool:
        return value in self._taped

    def is_fixed_view(self, array: Value, loop: Op) -> bool:
        """Whether the array is the same memory on every iteration."""
        while self._region.is_inside(array, loop):
            view = self._memory.view_op(array)
            if view is None or not all(self._is_invariant(bound, loop) for bound in view.operands[1:]):
                return False
            array = view.operands[0]
        return True

    def _is_invariant(self, value: Value, loop: Op) -> bool:
        return not self._region.is_inside(value, loop) or self._invariant_in.get(value) is loop

    def _is_repeatable(self, op: Op) -> bool:
        if not op.results or not all(isinstance(value.type, TensorType) for value in (*op.operands, *op.results)):
            return False
        if op.primitive is primitives.host:
            return not op.attrs["call"].effects and not op.attrs["call"].writes
        is_unset = op.primitive in (primitives.undefined, primitives.empty)
        return not op.blocks and not is_unset

    def _consider(self, op: Op) -> None:
        region, memory = self._region, self._memory
        is_view = op.primitive.role is Role.VIEW
        if not is_view and any(map(memory.is_written, op.results)):
            return
        loop = next(iter(region.loops_around(op, region.top)), None)
        is_invariant = loop is not None and all(
            (self._is_invariant(value, loop) and (is_view or not memory.is_written_in(value, loop)))
            or (op.primitive is primitives.dim and self._has_invariant_length(op, loop))
            for value in op.operands
        )
        chain = (not is_view) + max((self._chains.get(value, 0) for value in op.operands), default=0)
        taped = frozenset().union(*(self._needs(value, op, is_invariant=is_invariant) for value in op.operands))
        if op.primitive is primitives.dim:
            taped = frozenset() if is_invariant else frozenset(op.results)
        elif not (is_view or is_invariant):
            is_element_of_taped = name_of(op) == "item" and any(map(is_array, taped))
            is_smaller = len(taped) <= 1 or sum(map(assumed_size, taped)) <= assumed_size(op.results[0])
            if not (_is_cheap(op) and chain <= _LONGEST_CHEAP_CHAIN and is_smaller) or is_element_of_taped:
                return
        if chain <= _LONGEST_CHAIN:
            for result in op.results:
                self._taped[result], self._chains[result] = taped, chain
                if is_invariant and loop is not None:
                    self._invariant_in[result] = loop

    def _has_invariant_length(self, dim: Op, loop: Op) -> bool:
        lengths = self._region.lengths.get(dim.operands[0])
        length = lengths[dim.attrs["axis"]] if lengths else 0
        return isinstance(length, int) or self._is_invariant(length[0] if isinstance(length, tuple) else length, loop)

    def _needs(self, value: Value, user: Op, *, is_invariant: bool) -> frozenset[Value]:
        """What the user's own block has to tape for this value. An array that changes stands for its copy."""
        if not is_invariant and user.primitive.role is not Role.VIEW and self._memory.changes_after(value, user):
            return frozenset([value])
        if self._region.home(value) is not self._region.home(user) or value in self.counters:
            return frozenset()
        return self._taped.get(value, frozenset([value]))
