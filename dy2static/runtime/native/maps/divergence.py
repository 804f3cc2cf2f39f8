"""With one iteration of a loop in each lane: which values differ between the lanes, and where their paths part."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from dy2static.ir import primitives
from dy2static.ir.analysis import memory
from dy2static.ir.analysis.aliases import flows, is_loop, loop_state, written_within
from dy2static.ir.analysis.queries import (
    defined_within,
    is_array,
    name_of,
    number,
    used_within,
    usual_ops,
)
from dy2static.ir.analysis.ranges import is_index
from dy2static.ir.analysis.tallies import Tally
from dy2static.ir.builder import identity, is_scalar
from dy2static.ir.functions import OVERFLOW_TESTS
from dy2static.ir.program import Op, Role, Value
from dy2static.runtime.native import arithmetic, fusion, library
from dy2static.runtime.native.facts import Facts
from dy2static.runtime.native.lowering import zeros

ALLOCATING = (primitives.empty, primitives.full, zeros)
ELEMENT_OPS = (primitives.item, primitives.set_item)
_SHORTEST_PERIOD = 32
_ON_SCALARS = ("elementwise", "cast", "reinterpret", "complex_part", "check", "check_index", "undefined", "dim")
_MOST_CELLS, _LARGEST_PRIVATE = 16, 1 << 14


@dataclass(eq=False)
class Cell:
    """An element that an inner loop keeps in registers."""

    array: Value
    indices: Sequence[Value]
    is_written: bool


def is_piecewise(op: Op) -> bool:
    """Whether it leaves evenly spaced integers evenly spaced, unless an end of its range falls between the lanes."""
    if name_of(op) == "bitwise_and":
        mask = number(op.operands[1]) or 0
        return mask >= _SHORTEST_PERIOD - 1 and mask.bit_count() == mask.bit_length() < 63
    is_short = name_of(op) == "remainder" and (number(op.operands[1]) or _SHORTEST_PERIOD) < _SHORTEST_PERIOD
    return name_of(op) in ("check_index", "remainder", "maximum", "minimum") and not is_short


def is_fallback(op: Op) -> bool:
    """Whether a host op only computes a number. In a branch it is taken for a rare case, at which a map gives up."""
    if op.primitive.role is not Role.HOST or op.attrs["call"].effects or library.has_shortcut(op):
        return False
    return all(map(is_scalar, (*op.operands, *op.results)))


def indices_of(op: Op) -> Sequence[Value]:
    return op.operands[1 + (op.primitive is primitives.set_item) :]


class Divergence:
    def __init__(self, loop: Op, facts: Facts, tallies: Iterable[Tally]) -> None:
        self._facts, (body,) = facts, loop.blocks
        self.inner, ops = defined_within(body), list(usual_ops(body))
        self.tallies = {op: tally for tally in tallies for op in (tally.load, tally.addition, tally.store)}
        self.used = set(used_within(body))
        self.varying = set(body.params)  # and the views that are other memory in each lane
        self.divergent: set[Op] = set()
        self.steps: dict[Value, int | None] = {body.params[0]: 1}  # from lane to lane; None if known at run time
        self.cells: dict[Op, list[Cell]] = defaultdict(list)  # by loop
        self.cell_of: dict[Op, Cell] = {}
        known = -1
        while known != len(self.varying):
            known = len(self.varying)
            for op in ops:
                self._spread(op)
        self.obstacle = next((op for op in ops if not self._has_code(op)), None)
        if self.obstacle is None:
            for op in ops:
                self._find_step(op)
            for op in filter(is_loop, ops):
                self._find_cells(op)

    def varies(self, op: Op) -> bool:
        return not self.varying.isdisjoint([*op.operands, *op.results])

    def is_private(self, array: Value) -> bool:
        return memory.base_of(array) in self.inner

    def _spread(self, op: Op) -> None:
        varying = self.varying
        if op.blocks:
            if not varying.isdisjoint([op.operands[0], *(op.blocks[0].yields[:1] if is_loop(op) else [])]):
                self.divergent.add(op)
                varying.update(op.results)
            varying.update(destination for source, destination in flows(op) if source in varying)
        elif op.primitive in ALLOCATING or (self.varies(op) and name_of(op) not in ("dim", *OVERFLOW_TESTS)):
            varying.update(op.results)  # a lane that overflows ends the attempt, so that test is false in all

    def _has_code(self, op: Op) -> bool:
        if any(is_scalar(value) and value.dtype == arithmetic.HALF for value in (*op.operands, *op.results)):
            return False
        if op.blocks:
            return all(is_scalar(result) or self._takes_turns(op, result) for result in op.results)
        if op.primitive in ALLOCATING:
            size = math.prod(extent for extent in op.result.tensor.shape if isinstance(extent, int))
            lengths = op.operands[op.primitive is not primitives.empty :]
            return self.varying.isdisjoint(lengths) and size <= _LARGEST_PRIVATE and op.result.dtype != arithmetic.HALF
        if memory.is_view(op):
            is_mapped = memory.record_of(op).source_index is not None or op.primitive is primitives.complex_part
            return is_mapped or (self._facts.is_view(op) and not self.varies(op))
        if op.primitive in (primitives.list_get, primitives.list_length):
            return not self.varies(op) and is_scalar(op.result)
        if op.primitive is primitives.dim:
            return not (self.varies(op) and op.operands[0].op and memory.is_view(op.operands[0].op))
        is_known = op.primitive.name in _ON_SCALARS and all(map(is_scalar, (*op.operands, *op.results)))
        return op.primitive in ELEMENT_OPS or is_fallback(op) or (is_known and fusion.has_code(op))

    def _takes_turns(self, op: Op, result: Value) -> bool:
        """As `previous, current = current, previous` does with whole private arrays, in step in all lanes."""
        if not is_loop(op) or op in self.divergent or not is_array(result):
            return False
        state, position = loop_state(op), op.results.index(result)
        first = op.operands[1 + position]
        is_made = first.op is not None and (first.op.primitive in ALLOCATING or is_loop(first.op))
        return first in self.inner and is_made and op.blocks[0].yields[1 + position] in state

    def _find_step(self, op: Op) -> None:
        name, own = name_of(op), [value for value in op.operands if value in self.varying]
        if op.blocks or not own or not all(map(is_index, (*op.operands, *op.results))):
            return
        if not all(value in self.steps for value in own):
            return
        a, b, *_ = (*(self.steps.get(value, 0) for value in op.operands), 0)
        if name in ("add", "subtract"):
            self.steps[op.result] = None if a is None or b is None else a + b if name == "add" else a - b
        elif name in ("cast", "negative"):
            self.steps[op.result] = a and (a if name == "cast" else -a)
        elif name == "multiply" and len(own) == 1:
            factor = number(op.operands[1])
            self.steps[op.result] = None if a is None or factor is None else a * factor
        elif is_piecewise(op) and own == op.operands[:1] and not self._tries_divisors(op):
            self.steps[op.result] = a

    def _tries_divisors(self, op: Op) -> bool:
        """A divisor that an inner loop carries or counts is no array's length, and is often less than the lanes."""
        divisor = op.operands[1]
        is_computed = divisor.op is None or name_of(divisor.op) in ("add", "multiply")
        return name_of(op) == "remainder" and divisor in self.inner and is_computed

    def _find_cells(self, loop: Op) -> None:
        group, inside = self._facts.aliases.group, defined_within(loop.blocks[0])
        written = set(map(group, written_within(loop)))
        by_group: dict[Value, list[Op]] = defaultdict(list)
        for op in usual_ops(loop.blocks[0]):
            if op.primitive in ELEMENT_OPS and op not in self.cell_of and not self.is_private(op.operands[0]):
                by_group[group(op.operands[0])].append(op)
        for leader, ops in by_group.items():
            steady = [op for op in ops if self._has_varying_place(op) and inside.isdisjoint(_place(op))]
            if leader not in written or (
                steady == ops and all(map(_are_same_or_apart, itertools.combinations(ops, 2)))
            ):
                self._add_cells(loop, steady)

    def _has_varying_place(self, op: Op) -> bool:
        return not self.varying.isdisjoint(_place(op)) and op not in self.tallies

    def _add_cells(self, loop: Op, ops: Iterable[Op]) -> None:
        cells: dict[object, Cell] = {}
        found: dict[Op, Cell] = {}
        for op in ops:
            new = Cell(op.operands[0], indices_of(op), is_written=False)
            found[op] = cell = cells.setdefault(tuple(map(identity, _place(op))), new)
            cell.is_written |= op.primitive.role is Role.WRITE
        if len(self.cells[loop]) + len(cells) <= _MOST_CELLS:
            self.cells[loop] += cells.values()
            self.cell_of |= found


def _place(op: Op) -> list[Value]:
    return [op.operands[0], *indices_of(op)]


def _are_same_or_apart(ops: tuple[Op, Op]) -> bool:
    pairs = list(zip(*map(_place, ops)))
    if pairs[0][0] is not pairs[0][1] or any(
        memory.record_of(v).repeats_elements for v in memory.views_of(pairs[0][0])
    ):
        return False
    differing = [(number(a), number(b)) for a, b in pairs if identity(a) != identity(b)]
    return not differing or any(None not in pair and pair[0] != pair[1] for pair in differing)


def widest_item(loop: Op, divergence: Divergence) -> int:
    """The bytes of the widest number that is held lane by lane."""
    values = [value for value in divergence.varying if not is_array(value) and value not in divergence.steps]
    values += [op.operands[0] for op in loop.blocks[0].walk() if op.primitive is primitives.set_item]
    return max((value.dtype.itemsize // arithmetic.part_count(value.dtype) for value in values), default=8)
