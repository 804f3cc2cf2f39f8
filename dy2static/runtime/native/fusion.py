"""Which ops can be part of a loop nest, and which arrays are computed where they are read instead of being stored."""

from __future__ import annotations

import bisect
import enum
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from dy2static.common.optimizations import is_on
from dy2static.ir import primitives
from dy2static.ir.analysis.aliases import written_operands
from dy2static.ir.analysis.lengths import Length
from dy2static.ir.analysis.memory import record_of
from dy2static.ir.analysis.queries import is_array, values_used
from dy2static.ir.program import Block, Op, Role, Value
from dy2static.runtime.native import arithmetic
from dy2static.runtime.native import math as formulas
from dy2static.runtime.native.facts import Facts, reduced_axes
from dy2static.runtime.native.lowering import snapshot

LONGEST_UNROLLED_FOLD = 8
_CHEAP = 2  # the cost up to which a chain of ops is better repeated than stored
_MOST_COPIES, _MOST_COPIED_COST = 64, 256  # of one op, in unrolled folds
_DEEPEST = 32  # of a chain of inlined ops, which bounds recursion

_FOLDING = (primitives.reduce, primitives.arg_extreme)
_POINTWISE = frozenset({"elementwise", "cast", "copy", "full", "iota", "gather", "pack"})
_SWEEPING = frozenset({"reduce", "arg_extreme", "scan", "nonzero", "write", "scatter"})
IN_NESTS = _POINTWISE | _SWEEPING
_SPECIAL = "scipy.special."
# Common functions that are silent unless asked, and so may run on any thread.
_QUIET = """expit logit log_expit xlogy xlog1py entr rel_entr kl_div huber gammaln gamma loggamma rgamma psi beta betaln
    binom gammainc gammaincc expm1 log1p exprel cbrt erf erfc erfcx ndtr ndtri log_ndtr i0 i0e i1 i1e j0 j1 y0 y1 k0 k0e
    k1 k1e ellipk ellipe"""


class Reach(enum.IntEnum):
    """Which elements of an array a loop nest touches at one of its points."""

    ANY = 0
    ROW = 1  # only those with the point's first index
    POINT = 2


class Access(NamedTuple):
    array: Value  # perhaps a view
    base: Value
    reach: Reach  # within `array`
    base_reach: Reach


def may_report(function: str) -> bool:
    """Whether an elementwise function's loop may set an exception, which it does on the thread that runs it.

    Under an `errstate` that asks for more, staging makes all of `scipy.special` host ops.
    """
    return function.startswith(_SPECIAL) and function.removeprefix(_SPECIAL) not in _QUIET.split()


def has_code(op: Op) -> bool:
    """False for the rare dtypes and functions that are left to NumPy."""
    primitive = op.primitive
    if primitive is primitives.elementwise:
        function, dtypes = op.attrs["function"], tuple(operand.dtype for operand in op.operands)
        return arithmetic.can_apply(function, dtypes) and not (may_report(function) and is_array(op.result))
    if primitive is primitives.cast:
        return arithmetic.can_cast(op.operands[0].dtype, op.result.dtype)
    if primitive is primitives.scatter and op.attrs["function"]:
        function = op.attrs["function"]
        return arithmetic.can_apply(function, (op.operands[0].dtype,) * 2) and not may_report(function)
    if primitive in (*_FOLDING, primitives.scan):
        dtype = op.operands[0].dtype
        return dtype != arithmetic.HALF and (dtype.kind != "c" or op.attrs.get("function") in ("add", "multiply"))
    return True


def unrolled_length(op: Op, facts: Facts) -> int:
    """For a fold so short that it is written out for each element of its result, its length; otherwise 0."""
    if op.primitive not in _FOLDING or not is_array(op.result):
        return 0
    lengths = [facts.shape(op.operands[0])[axis] for axis in reduced_axes(op)]
    count = math.prod(length if isinstance(length, int) else 0 for length in lengths)
    return count if count <= LONGEST_UNROLLED_FOLD else 0


def is_pointwise(op: Op, facts: Facts) -> bool:
    """Whether each element of the op's result can be computed alone."""
    is_simple = op.primitive.name in _POINTWISE
    return (is_array(op.result) if is_simple else unrolled_length(op, facts) > 0) and has_code(op)


def runs_in_nest(op: Op, facts: Facts) -> bool:
    return has_code(op) if op.primitive.name in _SWEEPING else is_pointwise(op, facts)


def nest_shape(op: Op, facts: Facts) -> tuple[Length, ...]:
    """The points that an op's loop nest visits."""
    if is_pointwise(op, facts):
        return facts.shape(op.result)
    if op.primitive is primitives.scatter:
        return facts.picked_shape(op.operands[0], op.operands[2:])
    return facts.common_shape(op.operands)


def cost(op: Op, facts: Facts) -> int:
    """Of one element of a pointwise op, in additions."""
    if op.primitive is primitives.elementwise:
        return formulas.cost(op.attrs["function"], tuple(operand.dtype for operand in op.operands))
    return {"cast": 1, "gather": 3, "pack": len(op.operands) - 1}.get(op.primitive.name, unrolled_length(op, facts))


def _operand_reach(op: Op, position: int, facts: Facts) -> Reach:
    primitive, operand = op.primitive, op.operands[position]
    if primitive in (primitives.gather, primitives.scatter):
        if position == 0:
            return Reach.ANY
        return Reach.POINT if operand.tensor.ndim == len(nest_shape(op, facts)) else Reach.ROW
    if unrolled_length(op, facts):
        return Reach.ANY if 0 in reduced_axes(op) else Reach.ROW
    return Reach.POINT


def _view_reach(op: Op, facts: Facts) -> Reach:
    name, shape = op.primitive.name, facts.shape(op.operands[0])
    keeps_rows = (
        (name == "slice" and op.attrs["axes"][:1] == ("all",))
        or (name == "transpose" and op.attrs["axes"][:1] == (0,))
        or (name == "broadcast" and shape[:1] == facts.shape(op.result)[:1])
        or name in ("complex_part", "reinterpret")
    )
    return Reach.ROW if keeps_rows else Reach.ANY


def accesses(op: Op, facts: Facts, inlined: set[Value], reach: Reach = Reach.POINT) -> Iterator[Access]:
    """What a nest needs in order to run `op`, looking through views and inlined arrays. Scalars are included."""
    for position, operand in enumerate(op.operands):
        own = min(reach, _operand_reach(op, position, facts)) if is_array(operand) else Reach.ANY
        base, base_reach = operand, own
        for view in facts.views(operand):
            yield from (Access(bound, bound, Reach.ANY, Reach.ANY) for bound in view.operands[1:])
            base, base_reach = view.operands[0], min(base_reach, _view_reach(view, facts))
        if base in inlined:
            assert base.op is not None
            yield from accesses(base.op, facts, inlined, base_reach)
        else:
            yield Access(operand, base, own, base_reach)


@dataclass
class _Demand:
    """How the elements of an array would be computed, were it inlined in what reads it."""

    until: int  # the position of the last op that would compute them
    times: int = 1  # 2 stands for any more
    repeated_cost: int = 0  # of the ops that read it and are repeated themselves
    copies: int = 1
    depth: int = 0


def inlined_arrays(block: Block, facts: Facts) -> set[Value]:
    """The block's arrays that have no loop nest of their own: each is read once, or is cheap to compute again."""
    return _Inliner(block, facts).inlined if is_on("inline_arrays") else set()


class _Inliner:
    def __init__(self, block: Block, facts: Facts) -> None:
        self._facts, self._ops = facts, block.ops
        self.inlined: set[Value] = set()
        self._demands: dict[Value, _Demand] = {}
        self._stored = set(block.yields)
        self._barriers: list[int] = []
        self._writes: dict[Value, list[int]] = {}
        for position, op in enumerate(block.ops):
            if op.primitive.role in (Role.CONTROL, Role.HOST):
                self._barriers.append(position)
            for root in facts.aliases.roots_of(written_operands(op)):
                self._writes.setdefault(root, []).append(position)
        for position, op in reversed(list(enumerate(block.ops))):
            self._visit(position, op)

    def _visit(self, position: int, op: Op) -> None:
        facts = self._facts
        if facts.is_view(op):
            demand = self._demands.get(op.result)
            if op.result in self._stored or op.primitive is primitives.reshape:
                self._stored.add(op.operands[0])
            elif demand:
                self._ask(op.operands[0], replace(demand, depth=demand.depth + 1), repeats=self._stretches(op))
            return
        if not runs_in_nest(op, facts):
            self._stored.update(values_used(op))
            return
        self._stored.update(written_operands(op))
        # A scatter has no test for overlap, so what it reads must not be changed by it.
        demand = _Demand(position + (op.primitive is primitives.scatter))
        if op.primitive is not snapshot and is_pointwise(op, facts) and op.result not in self._stored:
            wanted = self._demands.get(op.result)
            if wanted is None:
                self.inlined.add(op.result)
                return
            if self._may_inline(position, op, wanted):
                self.inlined.add(op.result)
                repeated = wanted.repeated_cost + cost(op, facts) if wanted.times > 1 else 0
                demand = _Demand(wanted.until, wanted.times, repeated, wanted.copies, wanted.depth + 1)
        demand.copies *= unrolled_length(op, facts) or 1
        for operand in dict.fromkeys(filter(is_array, op.operands)):
            self._ask(operand, demand, repeats=op.primitive is primitives.gather and operand is op.operands[0])

    def _stretches(self, view: Op) -> bool:
        shapes = zip(self._facts.shape(view.operands[0]), self._facts.shape(view.result))
        is_unstretched = view.primitive is primitives.broadcast and not any(a == 1 != b for a, b in shapes)
        return record_of(view).repeats_elements and not is_unstretched

    def _ask(self, array: Value, demand: _Demand, *, repeats: bool) -> None:
        earlier = self._demands.get(array, _Demand(0, 0))
        self._demands[array] = _Demand(
            max(earlier.until, demand.until),
            min(2, earlier.times + demand.times + repeats),
            max(earlier.repeated_cost, demand.repeated_cost),
            max(earlier.copies, demand.copies),
            max(earlier.depth, demand.depth),
        )

    def _may_inline(self, position: int, op: Op, demand: _Demand) -> bool:
        price, arrays = cost(op, self._facts), set(filter(is_array, op.operands))
        swept = [array for array in arrays if not any(map(self._stretches, self._facts.views(array)))]
        if demand.times > 1 and (len(swept) > 1 or demand.repeated_cost + price > _CHEAP):
            return False
        copies = demand.copies * (unrolled_length(op, self._facts) or 1)
        if demand.depth >= _DEEPEST or copies > _MOST_COPIES or (demand.copies - 1) * price > _MOST_COPIED_COST:
            return False
        return not arrays or not (
            _between(self._barriers, position, demand.until)
            or any(self._is_written(array, position, demand.until) for array in arrays)
        )

    def _is_written(self, array: Value, after: int, before: int) -> bool:
        return any(
            self._facts.may_share(self._ops[position].operands[0], array)
            for root in self._facts.aliases.roots(array)
            for position in _between(self._writes.get(root, []), after, before)
        )


def _between(positions: list[int], after: int, before: int) -> list[int]:
    return positions[bisect.bisect_right(positions, after) : bisect.bisect_left(positions, before)]
