"""Rough counts of cycles, which decide the loop whose iterations go in the lanes, and whether threads pay."""

from __future__ import annotations

import math
from collections.abc import Callable

from dy2static.ir import primitives
from dy2static.ir.analysis import memory
from dy2static.ir.analysis.aliases import is_loop, loop_state
from dy2static.ir.analysis.queries import CHEAP, ends_in_raise, is_array, is_unpredictable, name_of, number
from dy2static.ir.builder import is_scalar
from dy2static.ir.functions import OVERFLOW_TESTS
from dy2static.ir.program import Block, Op, Role, Value
from dy2static.ir.types import FLOAT64
from dy2static.runtime.native import fusion
from dy2static.runtime.native import math as formulas
from dy2static.runtime.native.facts import Facts
from dy2static.runtime.native.maps.divergence import ALLOCATING, ELEMENT_OPS, Divergence, indices_of, is_piecewise

UNKNOWN_TRIPS, _UNKNOWN_LENGTH = 16, 256  # of a loop that the data ends, and of one over an open axis
_CHEAP, _FLOAT_LATENCY, _BRANCH, _MISPREDICTION, _KERNEL = 0.35, 3.5, 2.0, 12.0, 8.0
_DIVIDING = {"divide": 4.5, "reciprocal": 4.5, "sqrt": 8.0}  # of a scalar and of a vector alike
_WHOLE_DIVISIONS = ("floor_divide", "remainder", "fmod")
LONG_FORMULA = 12  # additions
_PLAIN = (CHEAP | _DIVIDING.keys()) - set(OVERFLOW_TESTS)
_UNIT_ACCESS, _LOAD_LATENCY, _C_LIBRARY = 0.7, 5.0, 25.0
_IDLE_LANES = 1.4  # what a loop takes longer when its lanes wait for the slowest


def trips(loop: Op) -> float:
    if loop.primitive is primitives.while_:
        return UNKNOWN_TRIPS
    count: int | None = number(loop.operands[0])
    if number(loop.blocks[0].yields[0]) is not True:
        return min(UNKNOWN_TRIPS, count or UNKNOWN_TRIPS)
    return max(count, 1) if count is not None else UNKNOWN_TRIPS if _is_data(loop.operands[0]) else _UNKNOWN_LENGTH


def _is_data(value: Value, depth: int = 4) -> bool:
    op = value.op
    if op is None or not depth:
        return False
    return op.primitive is primitives.item or any(_is_data(operand, depth - 1) for operand in op.operands)


def op_cost(op: Op, facts: Facts) -> float:
    """Of a scalar op, or of one element of an array op."""
    name = name_of(op)
    if op.primitive is not primitives.elementwise:
        return 0.0 if op.primitive.role is Role.VIEW else 1.0 if op.primitive.role is Role.WRITE else 0.5
    if name in _WHOLE_DIVISIONS and op.result.dtype.kind in "iu":
        return 8.0 if number(op.operands[1]) is None else 3.0
    if name in _DIVIDING and op.result.dtype.kind == "f":
        return _DIVIDING[name]
    additions = fusion.cost(op, facts)
    return _C_LIBRARY if name.startswith("libm.") else _CHEAP if additions == 1 else additions / 2


def scalar_cost(block: Block, facts: Facts, of_loop: Callable[[Op], float] | None = None) -> float:
    total = 0.0
    for op in block.ops:
        if is_loop(op):
            total += of_loop(op) if of_loop else serial_cost(op, facts)
        elif op.blocks:
            total += _BRANCH + sum(scalar_cost(inner, facts, of_loop) for inner in op.blocks) * 0.6
        elif fusion.runs_in_nest(op, facts):
            total += _KERNEL + _points(op, facts) * op_cost(op, facts) / 4
        else:
            total += op_cost(op, facts)
    return total


def _points(op: Op, facts: Facts) -> float:
    return math.prod(length if isinstance(length, int) else UNKNOWN_TRIPS for length in fusion.nest_shape(op, facts))


def serial_cost(loop: Op, facts: Facts, of_loop: Callable[[Op], float] | None = None) -> float:
    """`of_loop` may give the cost of the loops inside."""
    each = max(scalar_cost(loop.blocks[0], facts, of_loop) + 0.5, latency(loop, facts))
    return trips(loop) * each + (_MISPREDICTION if trips(loop) == UNKNOWN_TRIPS else 0)


def latency(loop: Op, facts: Facts) -> float:
    """Of the longest chain of ops from one iteration's state to the next one's."""
    (body,) = loop.blocks
    ready = dict.fromkeys(loop_state(loop), 0.0)
    for op in body.walk():
        times = [ready[value] for value in op.operands if value in ready]
        if times and op.primitive is primitives.if_ and is_unpredictable(op.operands[0]):
            ready.update(dict.fromkeys(op.results, max(times) + _MISPREDICTION))
        elif times and not op.blocks:
            is_float = any(is_scalar(result) and result.dtype.kind in "fc" for result in op.results)
            least = _LOAD_LATENCY if op.primitive is primitives.item else _FLOAT_LATENCY if is_float else 1.0
            ready.update(dict.fromkeys(op.results, max(times) + max(least, 2 * op_cost(op, facts))))
    return max((ready.get(value, 0.0) for value in body.yields[1:]), default=0.0)


class VectorCost:
    """Of `groups` vectors of `width` iterations each."""

    def __init__(self, divergence: Divergence, facts: Facts, width: int, groups: int) -> None:
        self._divergence, self._facts, self._width, self._groups = divergence, facts, width, groups

    def of(self, block: Block, *, is_masked: bool = False) -> float:
        divergence, total = self._divergence, 0.0
        for op in () if ends_in_raise(block) else block.ops:
            parts = op in divergence.divergent
            inside = [self.of(inner, is_masked=is_masked or parts) for inner in op.blocks]
            joining = self._groups * (1 + len(op.results) / 2) if parts else 0.5
            if is_loop(op):
                total += trips(op) * max(inside[0] + joining, latency(op, self._facts)) * (_IDLE_LANES if parts else 1)
                for cell in divergence.cells[op]:
                    total += self._groups * self._access(cell.array, list(cell.indices)) * (1 + cell.is_written)
            elif op.blocks:
                total += joining + sum(inside) * (0.9 if parts else 0.6)
            elif divergence.varies(op):
                total += self._groups * self._vector(op, is_masked=is_masked)
            else:
                total += op_cost(op, self._facts)
        return total

    def is_plain(self, body: Block) -> bool:
        """Whether it is simple arithmetic on neighbouring elements, which LLVM vectorises with no call around it."""
        for op in body.ops:
            is_arithmetic = op.primitive in (primitives.elementwise, primitives.cast)
            if op.primitive in ELEMENT_OPS and self._divergence.varies(op):
                if op in self._divergence.tallies or self._access(op.operands[0], list(indices_of(op))) > _UNIT_ACCESS:
                    return False
            elif op.primitive is not primitives.item and not (is_arithmetic and name_of(op) in _PLAIN):
                return False
        return not any(is_piecewise(op) and op.result in self._divergence.steps for op in body.ops)

    def _vector(self, op: Op, *, is_masked: bool) -> float:
        name, scalar, steps = name_of(op), op_cost(op, self._facts), self._divergence.steps
        if op in self._divergence.tallies:
            return self._width * 1.3
        if op in self._divergence.cell_of:
            return _CHEAP
        if op.primitive in ELEMENT_OPS:
            return self._access(op.operands[0], list(indices_of(op))) + 2 * is_masked * (name == "set_item")
        if op.primitive in ALLOCATING:
            return 0.0 if op.primitive is primitives.empty else _points(op, self._facts)
        own = [value for value in op.operands if value in self._divergence.varying]
        if op.primitive.role is Role.VIEW or (op.results and op.result in steps):
            return scalar / self._groups
        if name in OVERFLOW_TESTS or op.primitive.role is Role.CHECK:
            return 1 / self._groups if all(value in steps for value in own) else 1.5
        dtypes = {value.dtype for value in (*op.operands, *op.results)}
        is_long = any(dtype.kind in "iu" and dtype.itemsize == 8 for dtype in dtypes)
        if formulas.in_vectors(name):
            return 12 + self._width * 4
        if name.startswith("libm.") or (name in _WHOLE_DIVISIONS and is_long) or scalar >= 100:
            return self._width * (scalar + 1.5)
        if name == "cast" and is_long and any(dtype.kind in "fc" for dtype in dtypes):
            return self._width * 1.2 if op.result.dtype != FLOAT64 else 2.0
        return 2.0 if name == "multiply" and is_long else scalar

    def _access(self, array: Value, indices: list[Value]) -> float:
        divergence = self._divergence
        last = indices[-1:]
        for view in memory.views_of(array):
            indices += view.operands[1:]
            is_row = view.primitive is primitives.slice_ and view.attrs["axes"][-1:] != ("index",)
            last = last if is_row else view.operands[1:][-1:] if view.primitive is primitives.slice_ else []
            array = view.operands[0]
        own = [index for index in indices if index in divergence.varying and not is_array(index)]
        if not own:
            return _UNIT_ACCESS
        if divergence.is_private(array) or not all(index in divergence.steps for index in own):
            return self._width * 1.8
        is_unit = own == last and divergence.steps[own[0]] in (1, -1) and self._facts.has_unit_rows(array)
        return _UNIT_ACCESS if is_unit else self._width * 0.9
