"""Evaluates expressions at one point of a loop nest, or at several neighbours as the lanes of vectors."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from dy2static.ir.program import Value
from dy2static.runtime.native import arithmetic
from dy2static.runtime.native.arithmetic import Number
from dy2static.runtime.native.emitter import Emitter, Int, Val
from dy2static.runtime.native.expressions import Apply, Index, Load, Node, Ramp, Scalar
from dy2static.runtime.native.kernels.records import find_records, load_fields


@dataclass
class Point:
    code: Emitter
    shifts: Mapping[Value | None, Int]  # bytes to add to the addresses within some arrays
    coordinates: dict[int, Int] = field(default_factory=dict)  # by axis, outermost first
    axis: int = -1  # along which the lanes lie
    lanes: int = 1  # a power of two
    active: int = 1  # how many of the lanes are inside the nest
    fresh: Val | None = None  # the lanes that count, if the point before has done the others
    assumes_unit: bool = False  # whether strides along `axis` that are not constants have been found to be one item
    _numbers: dict[Node, Number] = field(default_factory=dict)

    def at(self, coordinates: Mapping[int, Int]) -> Point:
        return replace(self, coordinates={**self.coordinates, **coordinates}, _numbers={})

    def along(self, axis: int, coordinate: Int, lanes: int = 1, active: int = 1) -> Point:
        point = self.at({axis: coordinate})
        return point if lanes == 1 else replace(point, axis=axis, lanes=lanes, active=active)

    @property
    def has_idle_lanes(self) -> bool:
        return self.active < self.lanes or self.fresh is not None

    def evaluate(self, nodes: Sequence[Node]) -> None:
        apart = [node for node in nodes if isinstance(node, Load) and self._is_lane_by_lane(node)]
        records = {field: record for record in find_records(apart, self.lanes) for field in record}
        self._numbers.clear()
        for node in nodes:
            if node in self._numbers:
                continue
            if isinstance(node, Load) and node in records:
                starts = [self.address(next(iter(records[node])), lane) for lane in range(self.lanes)]
                self._numbers.update(load_fields(self.code, records[node], starts))
            else:
                self._numbers[node] = self._compute(node)

    def __getitem__(self, node: Node) -> Number:
        return arithmetic.splat(self.code, self._numbers[node], self.lanes)

    def load(self, place: Load, *, movable: bool = False) -> Number:
        """One lane only, if the place is the same for all."""
        code = self.code
        if self.axis not in place.axes:
            return arithmetic.load(code, place.dtype, self.address(place), movable=movable)
        if self._is_contiguous(place):
            return arithmetic.load(code, place.dtype, self.address(place), self.active, self.lanes, movable=movable)
        step = self._small_step(place)
        if step and self.active == self.lanes:
            return self._load_spaced(place, step, movable=movable)
        each = [arithmetic.load(code, place.dtype, self.address(place, n), movable=movable) for n in range(self.active)]
        return arithmetic.assemble(code, each, self.lanes)

    def store(self, number: Number, place: Load) -> None:
        if self.fresh is not None:
            before = arithmetic.splat(self.code, self.load(place), self.lanes)
            number = arithmetic.select(self.code, self.fresh, number, before)
        if self._is_contiguous(place):
            arithmetic.store(self.code, number, self.address(place), self.active)
        elif self._small_step(place) == -1 and self.active == self.lanes:
            backwards = arithmetic.take(self.code, number, range(self.lanes)[::-1])
            arithmetic.store(self.code, backwards, self.address(place, self.lanes - 1), self.lanes)
        else:
            for lane in range(self.active):
                arithmetic.store(self.code, arithmetic.take(self.code, number, [lane]), self.address(place, lane))

    def inside(self) -> Val:
        """The mask of the lanes that count."""
        if self.fresh is not None:
            return self.fresh
        return arithmetic.integers(self.code, "i1", [lane < self.active for lane in range(self.lanes)])

    def _is_lane_by_lane(self, place: Load) -> bool:
        is_whole = self.active == self.lanes > 1 and self.axis in place.axes
        return is_whole and not self._is_contiguous(place) and not self._small_step(place)

    def _is_contiguous(self, place: Load) -> bool:
        if self.lanes == 1 or any(self.axis in node.axes for node, _ in place.index.picks):
            return False
        step = place.index.steps[self.axis]
        return step == place.dtype.itemsize or (self.assumes_unit and place.may_be_unit(self.axis))

    def _small_step(self, place: Load) -> int:
        """The elements from one lane to the next, if they are so few that whole vectors are worth moving; or 0."""
        if self.lanes < 4 or any(self.axis in node.axes for node, _ in place.index.picks):
            return 0
        step, size = place.index.steps[self.axis], place.dtype.itemsize
        return step // size if step == -size or (size <= 4 and step in (2 * size, 3 * size, 4 * size)) else 0

    def _load_spaced(self, place: Load, step: int, *, movable: bool) -> Number:
        """Reads all that lies between the first lane's element and the last's, as two vectors that may overlap."""
        code, dtype, lanes = self.code, place.dtype, self.lanes
        if step == -1:
            number = arithmetic.load(code, dtype, self.address(place, lanes - 1), lanes, lanes, movable=movable)
            return arithmetic.take(code, number, range(lanes)[::-1])
        half = lanes * step // 2
        second = (lanes - 1) * step + 1 - half
        low, high = (
            arithmetic.load(code, dtype, self.address(place) + start * dtype.itemsize, half, half, movable=movable)
            for start in (0, second)
        )
        picks = [at if at < half else half + at - second for at in range(0, lanes * step, step)]
        return tuple(arithmetic.shuffle(code, a, b, picks) for a, b in zip(low, high))

    def _terms(self, index: Index, lane: int) -> list[Int]:
        """What an index sums for one lane, with those that change least often first."""
        steps = list(index.steps)
        terms = [index.offset, *(coordinate * steps[axis] for axis, coordinate in self.coordinates.items())]
        for node, factor in index.picks:
            (picked,) = self._numbers[node]
            terms.append(arithmetic.shuffle(self.code, picked, None, [lane * (self.axis in node.axes)]) * factor)
        terms.append(lane and lane * steps[self.axis])
        variable = sorted((term for term in terms if isinstance(term, Val)), key=lambda term: term.depth)
        return [*variable, sum(term for term in terms if isinstance(term, int))]

    def address(self, place: Load, lane: int = 0) -> Val:
        address = place.data + self.shifts.get(place.base, 0)
        if lane == 0 and self.assumes_unit and self._is_contiguous(place):
            steps = [place.dtype.itemsize if axis == self.axis else s for axis, s in enumerate(place.index.steps)]
            terms = self._terms(place.index._replace(steps=tuple(steps)), 0)
        else:
            terms = self._terms(place.index, lane)
        for term in terms:
            address += term
        return address

    def _compute(self, node: Node) -> Number:
        if isinstance(node, Scalar):
            return node.number
        if isinstance(node, Load):
            return self.load(node, movable=True)
        if isinstance(node, Ramp):
            return (self._ramp(node),)
        assert isinstance(node, Apply)
        code, function = self.code, node.function
        operands = [self[each] if self.axis in node.axes else self._numbers[each] for each in node.operands]
        dtypes = tuple(each.dtype for each in node.operands)
        if function in ("real", "imag"):
            return (operands[0][function == "imag"],)
        if function in ("cast", "reinterpret"):
            convert = arithmetic.cast if function == "cast" else arithmetic.reinterpret
            return convert(code, operands[0], dtypes[0], node.dtype)
        if function == "multiply_add":
            return arithmetic.multiply_add(code, node.dtype, *operands)
        return arithmetic.apply(code, function, dtypes, operands, in_array=True)

    def _ramp(self, node: Ramp) -> Val:
        code, index = self.code, node.index
        if self.axis not in node.axes:
            return code.lift(sum(self._terms(index, 0)))

        def spread(scalar: Int) -> Val:
            return arithmetic.splat(code, (code.lift(scalar),), self.lanes)[0]

        offsets = arithmetic.integers(code, "i64", range(self.lanes)) * spread(index.steps[self.axis])
        total = spread(sum(self._terms(index._replace(picks=()), 0))) + offsets
        for picked, factor in index.picks:
            total += self[picked][0] * spread(factor)
        return total
