"""How reductions start, take in elements, and merge. A state is a tuple of values that have the same lanes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from dy2static.ir.types import DType
from dy2static.runtime.native import arithmetic
from dy2static.runtime.native.arithmetic import Number
from dy2static.runtime.native.emitter import Emitter, Val, Variable
from dy2static.runtime.native.kernels.expressions import Load, Node, factors_of
from dy2static.runtime.native.kernels.points import Point

State: TypeAlias = tuple[Val, ...]


def _identity(function: str, dtype: DType) -> Any:
    if function in ("fmax", "fmin") and dtype.kind == "f":
        return np.nan
    if function in ("maximum", "minimum", "fmax", "fmin"):
        if dtype.kind in "iu":
            return np.iinfo(dtype).min if "max" in function else np.iinfo(dtype).max
        return "min" in function if dtype.kind == "b" else -np.inf if "max" in function else np.inf
    return ~dtype.type(0) if function.endswith("_and") else int(function == "multiply")


class Fold:
    """A reduction of `node`, whose result goes to `place`."""

    registers = 1  # that a state takes, for each register of elements
    resumes = True  # whether a stored result is enough to go on from

    def __init__(self, code: Emitter, function: str, node: Node, place: Load) -> None:
        self.code, self.function, self.node, self.place, self.dtype = code, function, node, place, node.dtype
        self.identity = _identity(function, node.dtype)
        self.ignores_zeros = function in ("add", "logical_or", "bitwise_or")
        self.is_search = node.dtype.kind == "b" and not function.endswith("xor")
        self.ignores_repeats = function.endswith(("imum", "max", "min", "_and", "_or"))
        self.is_inexact_sum = function == "add" and node.dtype.kind in "fc"

    def neutral(self, lanes: int) -> Number:
        return arithmetic.constant(self.code, self.identity, self.dtype, lanes)

    def start(self, number: Number) -> State:
        return number

    def element(self, point: Point, *, pads: bool) -> Number:
        number = point[self.node]
        return arithmetic.select(self.code, point.inside(), number, self.neutral(point.lanes)) if pads else number

    def absorb(self, state: State, point: Point, *, pads: bool) -> State:
        """Take in the elements at a point. With `pads`, its lanes outside the nest must not count."""
        factors = factors_of(self.node) if self.function == "add" and not pads else None
        if factors:
            return arithmetic.multiply_add(self.code, self.dtype, point[factors[0]], point[factors[1]], state)
        return self.merge(state, self.element(point, pads=pads))

    def spread(self, state: State) -> State:
        """Make a state whose lanes lie along the reduced axis ready for merging them."""
        return state

    def merge(self, a: State, b: State) -> State:
        return arithmetic.apply(self.code, self.function, (self.dtype, self.dtype), (a, b))

    def result(self, state: State) -> Number:
        return state


class FloatExtreme(Fold):
    """A plain maximum or minimum, which takes one instruction, and beside it a mask of the NaNs seen."""

    registers = 2

    def start(self, number: Number) -> State:
        return number[0], self._mask(self.code.compare("uno", *number, *number))

    def _mask(self, flags: Val) -> Val:
        type = arithmetic.vector(f"i{8 * self.dtype.itemsize}", arithmetic.lane_count((flags,)))
        return self.code.convert("sext", flags, type)

    def _better(self, best: Val, new: Val) -> Val:
        return self.code.select(self.code.compare("ogt" if self.function == "maximum" else "olt", new, best), new, best)

    def absorb(self, state: State, point: Point, *, pads: bool) -> State:
        """A mask of all ones is a NaN itself, so one comparison keeps it up to date."""
        code, (new,) = self.code, self.element(point, pads=pads)
        nans = self._mask(code.compare("uno", code.convert("bitcast", state[1], new.type), new))
        return self._better(state[0], new), nans

    def spread(self, state: State) -> State:
        lanes = arithmetic.lane_count(state)
        has_nan = self.code.convert("bitcast", state[1] < 0, f"i{lanes}").differs(0)
        return state[0], *arithmetic.splat(self.code, (self._mask(has_nan),), lanes)

    def merge(self, a: State, b: State) -> State:
        return self._better(a[0], b[0]), a[1] | b[1]

    def result(self, state: State) -> Number:
        value, nans = state
        not_a_number = arithmetic.constant(self.code, np.nan, self.dtype, arithmetic.lane_count(state))
        return (self.code.select(nans < 0, not_a_number[0], value),)


class ArgExtreme(Fold):
    """The best value of each lane, and the coordinate at which it came."""

    registers, resumes = 2, False

    def __init__(self, code: Emitter, function: str, node: Node, place: Load, axis: int, *, is_short: bool) -> None:
        super().__init__(code, function, node, place)
        self.axis, self._position_type = axis, "i32" if is_short and self.dtype.itemsize <= 4 else "i64"

    def start(self, number: Number) -> State:
        return number[0], self.code.lift(0, arithmetic.vector(self._position_type, arithmetic.lane_count(number)))

    def _beats(self, new: Val, best: Val) -> Val:
        is_maximum = self.function == "maximum"
        if self.dtype.kind == "f":
            return self.code.compare("ugt" if is_maximum else "ult", new, best) & self.code.compare("ord", best, best)
        return self.code.compare(("s" if self.dtype.kind == "i" else "u") + ("gt" if is_maximum else "lt"), new, best)

    def absorb(self, state: State, point: Point, *, pads: bool) -> State:
        code, (value,) = self.code, self.element(point, pads=pads)
        position = code.convert("trunc", code.lift(point.coordinates.get(self.axis, 0)), self._position_type)
        new = value, *arithmetic.splat(code, (position,), point.lanes)
        return arithmetic.select(code, self._beats(value, state[0]), new, state)

    def spread(self, state: State) -> State:
        lanes = range(arithmetic.lane_count(state))
        return state[0], state[1] + arithmetic.integers(self.code, self._position_type, lanes)

    def merge(self, a: State, b: State) -> State:
        takes_b = self._beats(b[0], a[0]) | ~self._beats(a[0], b[0]) & (b[1] < a[1])
        return arithmetic.select(self.code, takes_b, b, a)

    def result(self, state: State) -> Number:
        return (self.code.convert("zext", state[1], arithmetic.vector("i64", arithmetic.lane_count(state))),)


def reduction(code: Emitter, function: str, node: Node, place: Load) -> Fold:
    is_extreme = function in ("maximum", "minimum") and node.dtype.kind == "f"
    return (FloatExtreme if is_extreme else Fold)(code, function, node, place)


class Held:
    """A state that changes from pass to pass."""

    def __init__(self, code: Emitter, initial: State) -> None:
        self._variables = [Variable(code, part.type, part) for part in initial]

    @property
    def state(self) -> State:
        return tuple(variable.value for variable in self._variables)

    @state.setter
    def state(self, state: State) -> None:
        for variable, part in zip(self._variables, state):
            variable.value = part


class AcrossLanes:
    """A fold under way whose lanes lie along a reduced axis, with a state for each width of vector in use.

    A long sum of floats is emptied into a float64 now and then, which makes it as accurate as a pairwise sum.
    """

    def __init__(self, fold: Fold, widths: Sequence[int], *, is_long: bool) -> None:
        self._fold, code = fold, fold.code
        self._states = {lanes: Held(code, fold.start(fold.neutral(lanes))) for lanes in dict.fromkeys(widths)}
        self._wide = np.promote_types(fold.dtype, np.float64)
        self._total = Held(code, arithmetic.constant(code, 0, self._wide)) if is_long and fold.is_inexact_sum else None

    def absorb(self, point: Point) -> None:
        held = self._states[point.lanes]
        held.state = self._fold.absorb(held.state, point, pads=point.has_idle_lanes)

    def flush(self, lanes: int) -> None:
        if self._total:
            self._total.state = self._plus_total([lanes])
            self._states[lanes].state = self._fold.neutral(lanes)

    def finish(self) -> State:
        if self._total is None:
            return self._merged(list(self._states))
        return arithmetic.cast(self._fold.code, self._total.state, self._wide, self._fold.dtype)

    def _plus_total(self, widths: Sequence[int]) -> State:
        assert self._total is not None
        part = arithmetic.cast(self._fold.code, self._merged(widths), self._fold.dtype, self._wide)
        return arithmetic.apply(self._fold.code, "add", (self._wide, self._wide), (self._total.state, part))

    def _merged(self, widths: Sequence[int]) -> State:
        fold, lanes = self._fold, max(widths)
        state = fold.spread(self._states[lanes].state)
        while lanes > 1:
            lanes //= 2
            low, high = (arithmetic.take(fold.code, state, range(start, start + lanes)) for start in (0, lanes))
            state = fold.merge(low, high)
            if lanes in widths:
                state = fold.merge(state, fold.spread(self._states[lanes].state))
        return state


class Search:
    """Like `AcrossLanes`, for a fold of bools that the first true or false one decides. It stops there."""

    def __init__(self, fold: Fold) -> None:
        self._fold, self._found = fold, fold.code.name()
        self._held = Held(fold.code, fold.start(fold.neutral(1)))

    def absorb(self, point: Point) -> None:
        fold, code = self._fold, self._fold.code
        (flags,) = fold.element(point, pads=point.has_idle_lanes)
        bits = code.convert("bitcast", ~flags if fold.identity else flags, f"i{point.lanes}")
        with code.when(bits.differs(0), rarely=True):
            state = fold.start((code.lift(not fold.identity),))
            if isinstance(fold, ArgExtreme):
                lane = code.intrinsic("i64", "cttz.i64", code.convert("zext", bits, "i64"), code.lift(True))
                state = state[0], code.convert("trunc", lane + point.coordinates[fold.axis], state[1].type)
            self._held.state = state
            code.leave(f"br label {self._found}")

    def flush(self, lanes: int) -> None:
        pass

    def finish(self) -> State:
        self._fold.code.place(self._found)
        return self._held.state


class Compress:
    """Appends the coordinates of the points where `node` holds. Each output has room for `LANES` spare items."""

    LANES = 8

    def __init__(self, code: Emitter, node: Node, outputs: Sequence[Val]) -> None:
        self.code, self.node, self.outputs, self.count = code, node, outputs, Variable(code, "i64", 0)

    def absorb(self, point: Point) -> None:
        code, (mask,), count = self.code, point[self.node], self.count.value
        lanes = min(point.lanes, self.LANES)
        if point.has_idle_lanes:
            mask &= point.inside()
        for first in range(0, point.active, lanes):
            part = arithmetic.shuffle(code, mask, None, range(first, first + lanes))
            bits = code.convert("zext", code.convert("bitcast", part, f"i{lanes}"), "i64")
            for axis, output in enumerate(self.outputs):
                start = point.coordinates.get(axis, 0) + first * (axis == point.axis)
                (coordinates,) = arithmetic.splat(code, (code.lift(start),), lanes)
                if axis == point.axis:
                    row = code.load(f"<{lanes} x i8>", code.constant_bytes(_SET_BITS) + bits * self.LANES)
                    coordinates += code.convert("zext", row, coordinates.type)
                code.store(coordinates, output + count * 8)
            count += code.intrinsic("i64", "ctpop.i64", bits)
        self.count.value = count


# For each byte, the positions of its set bits.
_SET_BITS = b"".join(bytes(bit for bit in range(8) if byte >> bit & 1).ljust(8, b"\0") for byte in range(256))
