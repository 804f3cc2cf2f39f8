"""One loop nest: its axes, the choice of which to put in vector lanes, and the loops themselves."""

from __future__ import annotations

import contextlib
import copy
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from dy2static.common.optimizations import is_on
from dy2static.ir.program import Value
from dy2static.ir.types import DType
from dy2static.runtime.native import arithmetic, machine
from dy2static.runtime.native import math as formulas
from dy2static.runtime.native.emitter import Emitter, Flag, Int, Val
from dy2static.runtime.native.expressions import Apply, Expressions, Index, Load, Node, Ramp, Term
from dy2static.runtime.native.kernels.folds import (
    AcrossLanes,
    Fold,
    Held,
    InOrder,
    Search,
    State,
    WithinLanes,
    by_neighbours,
)
from dy2static.runtime.native.kernels.points import Point
from dy2static.runtime.native.kernels.positions import Compress
from dy2static.runtime.native.kernels.skipping import deciding_mask
from dy2static.runtime.native.values import Array, Values

MOST_LANES = 64
_ASSUMED_LENGTH = 64  # of an axis that is known only at run time
# The floats that one lane adds in a row. Ending a block costs more where each lane has a result of its own.
_SUM_BLOCK, _SUM_BLOCK_WITHIN_LANES = 32, 128
_ROW_BLOCK = 16  # the rows of a large matrix that are folded into its columns' results at a time
_LONG_ROW, _CACHE_LINE = 256, 64
_LARGE_MATRIX = 512 << 10  # bytes
_UNROLLED_COST = 64  # up to which a small nest has no loops
_WORTH_SKIPPING = 10  # the cost from which a branch round the masked lanes pays
_WORTH_MASKING = 16  # the cost from which a mask on every vector is better than another loop for the last
_HIDES_LATENCY = 10  # the work on a point from which it matters little that one vector waits for another
_TINY = 4  # points, which get through sooner as scalars than by way of the shuffles into and out of a vector
_MANY = 1024  # points, which are worth longer code
_LONGEST_REPEATED = 40  # the code size up to which a nest gets a second copy
_NUMPYS_LANES, _NUMPYS_BLOCK = 8, 128  # up to so many floats, NumPy adds them in so many running sums
_SHORT = 8  # an axis that may stay inside the vector loop

Deliver: TypeAlias = Callable[[Fold, State], None]


class Store(NamedTuple):
    node: Node
    place: Load
    function: str | None = None  # that combines it with what is there


class Part(NamedTuple):
    """A range of one axis."""

    axis: int
    begin: Int
    end: Int
    is_aligned: bool  # whether it starts and, unless the axis does, ends at a multiple of the widest vector


class _Run(NamedTuple):
    """A stretch of the vector axis."""

    begin: Int
    end: Int
    lanes: int
    active: int
    overlaps: bool = False  # whether its last vector moves back to end where it ends, and so repeats some points


class _Blocks(NamedTuple):
    """How a long fold is cut up: so many steps along an axis, and all that the loops inside those do."""

    axis: int
    steps: int
    under_way: Sequence[AcrossLanes | Compress | InOrder | Search | WithinLanes]

    def end(self, lanes: int | None = None) -> None:
        for each in self.under_way:
            each.flush(lanes)


@dataclass
class Body:
    """What a nest does at each point."""

    nodes: list[Node]
    stores: list[Store] = field(default_factory=list)
    folds: list[Fold] = field(default_factory=list)
    compressions: list[Compress] = field(default_factory=list)
    is_update: bool = False  # whether it may read what it stores
    is_scan: bool = False  # whether the fold's result is stored at every point
    is_ordered: bool = False  # whether the points must be visited in C order, by one thread


def _node_cost(node: Node) -> int:
    if not isinstance(node, Apply):
        return 0
    if node.function in ("cast", "reinterpret", "real", "imag", "multiply_add"):
        return 1
    return formulas.cost(node.function, tuple(operand.dtype for operand in node.operands))


class Loops:
    def __init__(self, code: Emitter, extents: Sequence[Int], reduced: Sequence[int], body: Body) -> None:
        self.code, self.extents, self.reduced, self.body = code, list(extents), reduced, body
        self._places = [node for node in body.nodes if isinstance(node, Load)] + [s.place for s in body.stores]
        self._compute = sum(map(_node_cost, body.nodes)) + sum(2 * fold.registers - 1 for fold in body.folds)
        self._work = self._compute + len(self._places)
        dtypes = [node.dtype for node in (*body.nodes, *self._places) if node.axes or node.dtype.kind != "i"]
        floats = [dtype.itemsize // arithmetic.part_count(dtype) for dtype in dtypes if dtype.kind in "fc"]
        self._item_size = max(floats or [dtype.itemsize for dtype in dtypes] or [8])
        self._register = machine.vector_bytes() // self._item_size
        self.rows: tuple[int, Int] = (0, 1)  # the axis that holds the first one, and its points for each row
        self.axes = [axis for axis, extent in enumerate(extents) if extent != 1]
        self._merge_axes()
        self._is_light = all(_node_cost(node) < arithmetic.HEAVY for node in body.nodes)
        self._is_tiny = self._is_light and math.prod(map(self._length, self.axes)) <= _TINY
        self.kept = [axis for axis in self.axes if axis not in reduced]
        self._keeps_order = any(fold.keeps_order for fold in body.folds)
        self._folded = [axis for axis in self.axes if axis in reduced]
        if self._keeps_order and not body.is_ordered:  # NumPy follows the order of memory
            self._folded.sort(key=lambda axis: all(self._access_cost(place, axis) <= 1 for place in self._places))
        choices = [axis for axis in self.axes[::-1] if not self._keeps_order or axis not in self._folded[:-1]]
        self.axis = min(choices[: 1 if body.is_ordered else None], key=self._cost_along, default=-1)
        self._is_unit = self._test_strides()
        self._is_exact = self._is_unit is None and (not self.axes or isinstance(self.extents[self.axis], int))
        self._mask, self._is_short = None, False
        if self._compute >= _WORTH_SKIPPING and not (body.compressions or body.is_scan or body.is_ordered):
            self._mask = deciding_mask(body.nodes, [(store.node, store.place) for store in body.stores], body.folds)
        only_folds = len(body.folds) == 1 and not (body.stores or body.compressions or body.is_scan)
        is_long = self.axis in reduced and math.prod(map(self._length, reduced)) >= _ASSUMED_LENGTH
        self._is_search = only_folds and is_long and body.folds[0].is_search
        self.rows_together = 1 if self._is_search else self._choose_rows_together()
        repeats_freely = not (body.is_update or body.is_ordered) and all(fold.ignores_repeats for fold in body.folds)
        self._masks_repeats = not repeats_freely
        self.lanes = self._choose_lanes()
        needs_two_widths = self.lanes > 2 * self._register or (self._masks_repeats and self._compute < _WORTH_MASKING)
        self._last_lanes = min(self.lanes, self._register) if needs_two_widths else self.lanes

    @property
    def cost(self) -> int:
        """Of one point, in 64ths of a cycle, roughly."""
        lanes = self._register if self.lanes > 1 else 1
        return max(1, 32 * (self._compute + sum(self._access_cost(p, self.axis) for p in self._places)) // lanes)

    @property
    def can_split(self) -> bool:
        return not self.body.is_ordered and bool(self.kept if self.body.is_scan or self._keeps_order else self.axes)

    @property
    def swept(self) -> list[Value | None]:
        """The arrays of which each point touches another element."""
        return [place.base for place in self._places if place.axes.issuperset(self.axes)]

    @property
    def code_size(self) -> int:
        return self._work * (1 if self._is_exact else 2)

    @property
    def sums_to_resume(self) -> list[Fold]:
        """The long sums that are stored and taken up again, if they are given room for their `remainders`."""
        is_long = self._sweeps_rows() and self._block_size(self._folded, _SUM_BLOCK_WITHIN_LANES)
        return [fold for fold in self.body.folds if is_long and fold.is_inexact_sum]

    def is_short_fold(self, points: Int) -> Flag:
        """Whether it folds so few points, as of a window, that starting and merging vectors would take longer."""
        body = self.body
        if self.kept or not self.axes or body.is_ordered or body.is_scan or not self._is_light or not body.folds:
            return False
        if self._is_search or self._mask is not None or self.code_size > _LONGEST_REPEATED or not is_on("short_folds"):
            return False
        return (points <= _SUM_BLOCK) & (self.extents[self.axis] < _SHORT)

    def in_scalars(self) -> Loops:
        """The same nest, for a short fold."""
        scalars = copy.copy(self)
        scalars.lanes = scalars._last_lanes = 1
        scalars._is_unit, scalars._is_short = None, True
        return scalars

    def _merge_axes(self) -> None:
        """Where every index goes through two axes as through one, let the inner run on past its length."""
        indices: list[Index] = [node.index for node in self.body.nodes if isinstance(node, Ramp)]
        indices += [place.index for place in (*self._places, *(fold.place for fold in self.body.folds))]
        for outer, inner in itertools.pairwise(list(self.axes)):
            length = self.extents[inner]
            runs_on = all(index.steps[outer] == index.steps[inner] * length for index in indices)
            if runs_on and (outer in self.reduced) == (inner in self.reduced) and not self.body.compressions:
                self.extents[outer], self.extents[inner] = 1, self.extents[outer] * length
                self.axes.remove(outer)
                if self.rows[0] == outer:
                    self.rows = inner, self.rows[1] * length

    def _length(self, axis: int) -> int:
        extent = self.extents[axis]
        return max(extent, 1) if isinstance(extent, int) else _ASSUMED_LENGTH

    def _is_gathered(self, place: Load, axis: int) -> bool:
        return any(axis in node.axes for node, _ in place.index.picks)

    def _access_cost(self, place: Load, axis: int) -> int:
        if axis not in place.axes:
            return 0
        step = place.index.steps[axis]
        is_innermost = place.may_be_unit(axis) and not any(map(place.may_be_unit, range(axis + 1, len(self.extents))))
        is_unit = (step == place.dtype.itemsize or is_innermost) and not self._is_gathered(place, axis)
        return 1 if is_unit else self._register + 1

    def _cost_along(self, axis: int) -> float:
        """Of a point, with the lanes along this axis."""
        if self.body.is_scan and axis in self.reduced:
            return self._work
        step = 1 + self._compute + sum(self._access_cost(place, axis) for place in self._places)
        merging = 8 * len(self.body.folds) / math.prod(map(self._length, self.reduced)) if axis in self.reduced else 0
        merging += 4 * (self._keeps_order and axis in self.reduced)
        return step * -(-self._length(axis) // self._register) / self._length(axis) + merging

    def _test_strides(self) -> Flag | None:
        """Whether the strides along the lanes that are not constants are one item; None if that is not asked.

        If not, the scalar loop does it all. Long computations are worth loading lane by lane instead.
        """
        places = [*self._places, *(fold.place for fold in self.body.folds)]
        unsure = [place for place in places if self.axes and place.may_be_unit(self.axis)]
        tests = [self.code.compare("eq", place.index.steps[self.axis], place.dtype.itemsize) for place in unsure]
        if not tests or self._compute >= 4 * self._register * len(tests):
            return None
        return _all(tests)

    def _choose_rows_together(self) -> int:
        """How many neighbours along the last other kept axis to fold at once, so that they share loads."""
        others = [axis for axis in self.kept if axis != self.axis]
        if not others or self.body.stores or self.body.is_scan or self._compute > 3 or self._length(others[-1]) < 4:
            return 1
        is_shared = any(self.axis in place.axes and others[-1] not in place.axes for place in self._places)
        is_plain = len(self.body.folds) == 1 and all(self._access_cost(p, self.axis) <= 1 for p in self._places)
        return 4 if is_shared and is_plain and self._compute > 1 else 1

    def _choose_lanes(self) -> int:
        body, axis = self.body, self.axis
        scatters = any(self._is_gathered(store.place, axis) for store in body.stores)
        if not self.axes or scatters or (body.is_scan and axis in self.reduced) or self._is_tiny:
            return 1
        accumulators = sum(fold.registers * arithmetic.part_count(fold.dtype) for fold in body.folds)
        is_strided = any(self._access_cost(place, axis) > 1 for place in self._places)
        may_be_short = isinstance(self.extents[axis], Val) and len(self.axes) > 1  # too short for two registers
        is_in_order = self._keeps_order and axis in self.reduced
        if is_strided or is_in_order or self._compute > 400 or (may_be_short and self._compute >= arithmetic.HEAVY):
            registers = 1
        elif accumulators and self._compute < arithmetic.HEAVY and self.rows_together == 1:
            is_light = self._work < _HIDES_LATENCY
            registers = min(max(1, 8 // accumulators), 8 if axis not in self.reduced else 4 if is_light else 2)
        else:  # the steps of a long formula wait for each other, so more vectors are kept in flight
            is_long = self._length(axis) >= 4 * self._register and math.prod(map(self._length, self.axes)) >= _MANY
            registers = 4 if is_long and not (self._is_light or may_be_short) else 2
        lanes = min(MOST_LANES, max(self._register * _floor_power(registers), Compress.LANES * bool(body.compressions)))
        extent = self.extents[axis]
        if isinstance(extent, Val) or self._is_unit is not None:
            return lanes
        if extent % lanes and extent < 4 * lanes and lanes > 2 * self._register and extent % (lanes // 2) == 0:
            lanes //= 2
        return min(lanes, _ceiling_power(extent))

    def emit(
        self,
        part: Part | None = None,
        shifts: Mapping[Value | None, Int] | None = None,
        deliver: Deliver | None = None,
    ) -> None:
        """The loops over all points, or over a part. `deliver` takes the state of a fold over all axes."""
        self._ranges: dict[int, tuple[Int, Int]] = {axis: (0, self.extents[axis]) for axis in self.axes}
        self._part = part
        if part and part.axis in self.axes:
            self._ranges[part.axis] = part.begin, part.end
        if 0 in self.extents and not self.body.folds:
            return
        origin = Point(self.code, shifts or {}, assumes_unit=self._is_unit is not None)
        kept, reduced = self._ordered(self.kept), self._folded if self._keeps_order else self._ordered(self._folded)
        with self.code.fence():
            for is_short_sum in self.code.branches(self._is_short_sum()):
                if is_short_sum:
                    self._sum_as_numpy_does(origin, deliver)
                elif self._aligns_stores():
                    for outer in self._points(kept[:-1], origin):
                        self._aligned_row(outer)
                elif self.body.compressions or self.axis in reduced or not self.body.folds:
                    for order in self._row_blocks(kept):
                        for points in self._neighbours(order, origin):
                            self._fold_across_lanes(points, reduced, deliver)
                else:
                    self._fold_within_lanes(origin, kept, reduced)

    def _is_short_sum(self) -> Flag:
        """Of a few floats. A search that compares such sums often meets ties, which rounding then decides."""
        body = self.body
        is_sum = [
            fold.is_inexact_sum and fold.dtype.kind == "f" and not isinstance(fold.node, Term) for fold in body.folds
        ]
        is_plain = self._is_light and not (body.compressions or body.is_scan or body.is_ordered or self._is_short)
        if self.kept or len(self.axes) != 1 or not (is_sum and all(is_sum) and is_plain) or self._mask is not None:
            return False
        return self.code_size <= 2 * _LONGEST_REPEATED and self.extents[self.axis] <= _NUMPYS_BLOCK

    def _sum_as_numpy_does(self, origin: Point, deliver: Deliver | None) -> None:
        code, folds, (begin, end) = self.code, self.body.folds, self._ranges[self.axis]
        rest = begin + ((end - begin) & -_NUMPYS_LANES)
        rest = rest if self._is_unit is None else code.select(self._is_unit, rest, begin)
        sums = [fold.neutral(_NUMPYS_LANES) for fold in folds]
        for first, last, lanes in ((begin, rest, _NUMPYS_LANES), (rest, end, 1)):
            held = [Held(code, each) for each in sums]
            for coordinate in code.loop(first, last, lanes):
                self._run(point := origin.along(self.axis, coordinate, lanes, lanes))
                for fold, each in zip(folds, held):
                    each.state = fold.absorb(each.state, point, pads=False)
            sums = [by_neighbours(fold, each.state) for fold, each in zip(folds, held)]
        for fold, total in zip(folds, sums):
            deliver(fold, total) if deliver else fold.store(origin, total)

    def _aligns_stores(self) -> bool:
        """Whether it does little but store, at addresses that may be off a vector's boundary."""
        body, axis, lanes = self.body, self.axis, self._register
        if body.folds or body.compressions or body.is_ordered or not body.stores or self.lanes < max(lanes, 2):
            return False
        target, extent = body.stores[0].place, self.extents[axis]
        is_plain = all(self._access_cost(place, axis) <= 1 for place in self._places) and axis == self.axes[-1]
        is_unit = self._is_unit is not None or all(
            s.place.index.steps[axis] == s.place.dtype.itemsize for s in body.stores
        )
        may_be_off = body.is_update or len(self.axes) > 1 or target.index.offset != 0
        is_long = isinstance(extent, Val) or extent >= _SHORT * lanes
        is_light = self._work < _HIDES_LATENCY and target.dtype.itemsize == self._item_size
        return is_plain and is_unit and may_be_off and is_long and is_light and is_on("aligned_stores")

    def _aligned_row(self, outer: Point) -> None:
        """The first and the last vector are computed first and stored last, so they may overlap the others."""
        code, (begin, end), axis, lanes = self.code, self._ranges[self.axis], self.axis, 2 * self._register
        for fits in code.branches((end - begin >= lanes) & (True if self._is_unit is None else self._is_unit)):
            if not fits:
                for coordinate in code.loop(begin, end):
                    self._run(outer.along(axis, coordinate))
                continue
            ends = [outer.along(axis, first, n, n) for first, n in ((begin, self._register), (end - lanes, lanes))]
            for point in ends:
                point.evaluate(self.body.nodes)
            address = code.convert("ptrtoint", ends[0].address(self.body.stores[0].place), "i64")
            past = (address // self._item_size) & (self._register - 1)
            for coordinate in code.loop(begin + self._register - past, end - lanes, lanes):
                self._run(outer.along(axis, coordinate, lanes, lanes))
            for point in ends:
                for node, place, _ in self.body.stores:
                    point.store(point[node], place)

    def _row_blocks(self, kept: list[int]) -> Iterator[list[int]]:
        """The order of the axes. A large transposed array is taken a few rows at a time, to use each line at once."""
        strided = [place for place in self._places if self._access_cost(place, self.axis) > 1 and not place.index.picks]
        rows = [a for a in kept if self._length(a) > _ROW_BLOCK and any(self._access_cost(p, a) == 1 for p in strided)]
        is_long = bool(rows) and (isinstance(self.extents[self.axis], Val) or self._length(self.axis) >= _LONG_ROW)
        if not is_long or self.reduced or self.body.is_ordered:
            yield kept
            return
        axis, (begin, end) = rows[0], self._ranges[rows[0]]
        count = _CACHE_LINE // max(self._item_size, 4)
        for first in self.code.loop(begin, end, count):
            self._ranges[axis] = first, self.code.minimum(first + count, end)
            yield [*(other for other in kept if other != axis), axis]

    def _ordered(self, axes: list[int]) -> list[int]:
        """The vector loop is innermost, but for short axes after it."""
        if self.axis not in axes or all(self._length(axis) <= _SHORT for axis in axes if axis > self.axis):
            return axes
        return [*(axis for axis in axes if axis != self.axis), self.axis]

    def _run(self, point: Point) -> None:
        point.evaluate(self.body.nodes)
        for node, place, function in self.body.stores:
            number = point[node]
            if function:
                operands = arithmetic.splat(self.code, point.load(place), point.lanes), number
                number = arithmetic.apply(self.code, function, (place.dtype, place.dtype), operands, in_array=True)
            point.store(number, place)
        for compression in self.body.compressions:
            compression.absorb(point)

    def _neighbours(self, kept: list[int], origin: Point) -> Iterator[list[Point]]:
        """Open loops over the kept axes, and give the points to fold together. Past the end, the last repeats."""
        if self.rows_together == 1:
            yield from ([point] for point in self._points(kept, origin))
            return
        code, count, axis = self.code, self.rows_together, [axis for axis in kept if axis != self.axis][-1]
        (begin, end), place = self._ranges[axis], kept.index(axis)
        is_whole = isinstance(begin, int) and isinstance(end, int) and (end - begin) % count == 0
        for outer in self._points(kept[:place], origin):
            for row in code.loop(begin, end, count):
                rows = [row + n if is_whole or not n else code.minimum(row + n, end - 1) for n in range(count)]
                for point in self._points(kept[place + 1 :], outer):
                    yield [point.along(axis, each) for each in rows]

    def _inner_points(
        self, outers: list[Point], reduced: list[int], blocks: _Blocks | None
    ) -> Iterator[tuple[int, Point]]:
        """Open loops over the reduced axes, and run the body for each of `outers`, whose number comes with it."""
        for inner in self._points(reduced, outers[0], blocks):
            for number, outer in enumerate(outers):
                point = inner.at(outer.coordinates)
                with self._unless_masked(point):
                    self._run(point)
                    yield number, point

    def _unless_masked(self, point: Point) -> contextlib.AbstractContextManager[None]:
        if self._mask is None:
            return contextlib.nullcontext()
        (mask,) = point.load(self._mask)
        bits = self.code.convert("bitcast", mask, f"i{arithmetic.lane_count((mask,))}")
        return self.code.when(bits.differs(0), speculate=True)

    def _block_size(self, reduced: list[int], most: int) -> tuple[int, int] | None:
        """If a lane may add more than `most` floats in a row: the axis to cut, and the steps of a block along it."""
        if self._is_short or self.body.is_scan or not any(fold.is_inexact_sum for fold in self.body.folds):
            if not any(compression.may_grow for compression in self.body.compressions):
                return None
            most = Compress.BLOCK
        inside = 1
        for axis in reversed(reduced):
            lanes = self.lanes if axis == self.axis and self._is_unit is None else 1
            steps = -(-self._length(axis) // lanes)
            if isinstance(self.extents[axis], Val) or inside * steps > most:
                return axis, most // inside
            inside *= steps
        return None

    def _fold_across_lanes(self, outers: list[Point], reduced: list[int], deliver: Deliver | None) -> None:
        folds, is_scan, size = self.body.folds, self.body.is_scan, self._block_size(reduced, _SUM_BLOCK)
        widths = [run.lanes for run in self._runs()] if reduced else [1]

        def begin(fold: Fold) -> AcrossLanes | InOrder | Search:
            if fold.keeps_order:
                return InOrder(fold)
            return Search(fold) if self._is_search else AcrossLanes(fold, widths or [1], is_long=bool(size))

        under_way = [list(map(begin, folds)) for _ in outers]
        blocks = _Blocks(*size, [*itertools.chain(*under_way), *self.body.compressions]) if size else None
        for number, point in self._inner_points(outers, reduced, blocks):
            for fold, each in zip(folds, under_way[number]):
                each.absorb(point)
                if is_scan:
                    fold.store(point, each.finish())
        for outer, own in zip(outers, under_way):
            for fold, each in zip(folds, own):
                if deliver:
                    deliver(fold, each.finish())
                elif not is_scan:
                    fold.store(outer, each.finish())

    def _sweeps_rows(self) -> bool:
        """Whether a large matrix is taken a few rows at a time, to read it in order, with a result in each lane."""
        body = self.body
        if body.compressions or body.is_scan or not self._folded or self.axis in self.reduced or self.rows_together > 1:
            return False
        size = math.prod(_LARGE_MATRIX if isinstance(e, Val) else e for e in self.extents) * self._item_size
        is_wide = isinstance(self.extents[self.axis], Val) or self._length(self.axis) > 2 * self.lanes
        return size > _LARGE_MATRIX and is_wide and all(fold.resumes for fold in body.folds)

    def _fold_within_lanes(self, origin: Point, kept: list[int], reduced: list[int]) -> None:
        code, folds, is_scan = self.code, self.body.folds, self.body.is_scan
        sweeps = self._sweeps_rows() and all(fold.remainders for fold in self.sums_to_resume)
        if sweeps and self.sums_to_resume:
            size = self._block_size(reduced[1:], _SUM_BLOCK_WITHIN_LANES // 4)
        else:
            size = self._block_size(reduced, _SUM_BLOCK_WITHIN_LANES)
        rows = self.extents[reduced[0]] if sweeps else 1
        for first in code.loop(0, code.maximum(rows, 1), _ROW_BLOCK):
            if sweeps:
                self._ranges[reduced[0]] = first, code.minimum(first + _ROW_BLOCK, rows)
            for outers in self._neighbours(kept, origin):
                under_way = [[WithinLanes(fold, outer, is_long=bool(size)) for fold in folds] for outer in outers]
                if isinstance(first, Val):
                    with code.when(first > 0):
                        for each in under_way[0]:
                            each.resume()
                blocks = _Blocks(*size, list(itertools.chain(*under_way))) if size else None
                for number, point in self._inner_points(outers, reduced, blocks):
                    for each in under_way[number]:
                        each.absorb(point)
                        if is_scan:
                            each.store(point)
                if is_scan:
                    continue
                for outer, own in zip(outers, under_way):
                    for each in own:
                        each.store(outer, first > 0)

    def _runs(self) -> Iterator[_Run]:
        """The vector axis as consecutive runs. The last, of single points, also serves any strides."""
        code, (begin, end), lanes, last_lanes = self.code, self._ranges[self.axis], self.lanes, self._last_lanes
        if isinstance(begin, int) and isinstance(end, int) and self._is_exact:
            left = (end - begin) % lanes
            if left and self._compute >= _WORTH_MASKING and end - begin > 8 * lanes:
                yield _Run(begin, end, lanes, lanes, overlaps=True)  # which is half the code
                return
            if end - begin >= lanes:
                yield _Run(begin, end - left, lanes, lanes)
            if left:
                yield _Run(end - left, end, _ceiling_power(left), left)
            return
        is_aligned = not self._part or self._part.is_aligned or self._part.axis != self.axis
        if lanes == 1 or (is_aligned and self._is_exact and self._length(self.axis) % lanes == 0):
            yield _Run(begin, end, lanes, lanes)
            return
        # Masking a vector, which may have to wait for one just stored, takes longer than a few cheap points do.
        overlaps = not (self._masks_repeats and self._work < _HIDES_LATENCY and last_lanes <= 8)
        fits = (end - begin >= last_lanes) & (True if self._is_unit is None else self._is_unit)
        stop, rest = code.select(fits, end, begin), begin
        if last_lanes < lanes:
            rest = begin + ((stop - begin) & -lanes)
            yield _Run(begin, rest, lanes, lanes)
        if not overlaps:
            stop = begin + ((stop - begin) & -last_lanes)
        yield _Run(rest, stop, last_lanes, last_lanes, overlaps)
        yield _Run(stop, end, 1, 1)

    def _vector_at(self, outer: Point, coordinate: Int, run: _Run) -> Point:
        code = self.code
        if not run.overlaps:
            return outer.along(self.axis, coordinate, run.lanes, run.active)
        start = code.minimum(coordinate, run.end - run.lanes)
        point = outer.along(self.axis, start, run.lanes, run.active)
        if self._masks_repeats:
            element = f"i{8 * self._item_size}"
            repeats = code.convert("trunc", code.lift(coordinate - start), element)
            (threshold,) = arithmetic.splat(code, (repeats,), run.lanes)
            point.fresh = arithmetic.integers(code, element, range(run.lanes)) >= threshold
        return point

    def _points(self, axes: Sequence[int], outer: Point, blocks: _Blocks | None = None) -> Iterator[Point]:
        """Open loops over the axes."""
        if not axes:
            yield outer
            return
        code, axis, inner = self.code, axes[0], axes[1:]
        steps = math.prod(-(-self._length(a) // (self.lanes if a == self.axis else 1)) for a in self.axes)
        unroll = steps if self._is_tiny or (steps * self._work <= _UNROLLED_COST and steps <= 8) else 1
        cut = blocks if blocks and blocks.axis == axis else None
        for run in self._runs() if axis == self.axis else [_Run(*self._ranges[axis], 1, 1)]:
            begin, end, lanes = run[:3]
            may_be_long = axis != self.axis or lanes == self.lanes or (lanes == 1 and self._is_unit is not None)
            length = cut.steps * lanes if cut and may_be_long else 0
            for first in code.loop(begin, end, length) if length else [begin]:
                last = code.minimum(first + length, end) if length else end
                for coordinate in code.loop(first, last, lanes, unroll=unroll):
                    is_across = axis == self.axis
                    point = self._vector_at(outer, coordinate, run) if is_across else outer.along(axis, coordinate)
                    yield from self._points(inner, point, blocks)
                if cut:
                    cut.end(lanes if axis == self.axis else None)


def copy_array(values: Values, dtype: DType, source: Array, target: Array, to: DType | None = None) -> None:
    """The target's dtype is `to`, if that is another."""
    expressions, to = Expressions(values, target.shape), dtype if to is None else to
    node = expressions.cast(expressions.add(expressions.place_in(source, dtype, expressions.point)), to)
    store = Store(node, expressions.place_in(target, to, expressions.point))
    Loops(values.code, target.shape, (), Body(expressions.nodes, [store])).emit()


def _all(tests: Sequence[Val]) -> Val:
    return tests[0] if len(tests) == 1 else tests[0] & _all(tests[1:])


def _floor_power(number: int) -> int:
    return 1 << number.bit_length() - 1


def _ceiling_power(number: int) -> int:
    return 1 << max(number - 1, 0).bit_length()
