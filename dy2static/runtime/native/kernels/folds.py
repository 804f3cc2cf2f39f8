"""How reductions start, take in elements, and merge. A state is a tuple of values that have the same lanes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from dy2static.ir.primitives.folds import neutral_element
from dy2static.runtime.native import arithmetic
from dy2static.runtime.native.arithmetic import Number
from dy2static.runtime.native.emitter import Emitter, Flag, Val, Variable
from dy2static.runtime.native.expressions import Load, Node, Term
from dy2static.runtime.native.kernels.points import Point

State: TypeAlias = tuple[Val, ...]


class Fold:
    """A reduction of `node`, whose result goes to `place`."""

    registers = 1  # that a state takes, for each register of elements
    resumes = True  # whether a stored result is enough to go on from

    def __init__(self, code: Emitter, function: str, node: Node, place: Load) -> None:
        self.code, self.function, self.node, self.place, self.dtype = code, function, node, place, node.dtype
        self.identity = neutral_element(function, node.dtype)
        self.ignores_zeros = function in ("add", "logical_or", "bitwise_or")
        self.is_search = node.dtype.kind == "b" and not function.endswith("xor")
        self.ignores_repeats = function.endswith(("imum", "max", "min", "_and", "_or"))
        self.is_inexact_sum = function == "add" and node.dtype.kind in "fc"
        # In any order but NumPy's, a product may overflow in one part and vanish in another.
        self.keeps_order = function == "multiply" and node.dtype.kind in "fc"
        self.remainders: Load | None = None  # like `place`, for what rounding has kept out of the sums stored there

    def neutral(self, lanes: int) -> Number:
        return arithmetic.constant(self.code, self.identity, self.dtype, lanes)

    def start(self, number: Number) -> State:
        return number

    def element(self, point: Point, *, pads: bool) -> Number:
        number = point[self.node]
        return arithmetic.select(self.code, point.inside(), number, self.neutral(point.lanes)) if pads else number

    def absorb(self, state: State, point: Point, *, pads: bool) -> State:
        """Take in the elements at a point. With `pads`, its lanes outside the nest must not count."""
        if isinstance(self.node, Term) and not pads:
            a, b = self.node.operands
            return arithmetic.multiply_add(self.code, self.dtype, point[a], point[b], state)
        return self.merge(state, self.element(point, pads=pads))

    def spread(self, state: State) -> State:
        """Make a state whose lanes lie along the reduced axis ready for merging them."""
        return state

    def merge(self, a: State, b: State) -> State:
        return arithmetic.apply(self.code, self.function, (self.dtype, self.dtype), (a, b))

    def result(self, state: State) -> Number:
        return state

    def store(self, point: Point, state: State) -> None:
        point.store(self.result(state), self.place)


class FloatExtreme(Fold):
    """A plain maximum or minimum, which takes one instruction, and beside it a mask of the NaNs seen."""

    registers = 2

    def start(self, number: Number) -> State:
        return number[0], self._mask(self.code.compare("uno", *number, *number))

    def _mask(self, flags: Val) -> Val:
        type = arithmetic.vector(f"i{8 * self.dtype.itemsize}", arithmetic.lane_count((flags,)))
        return self.code.convert("sext", flags, type)

    def absorb(self, state: State, point: Point, *, pads: bool) -> State:
        """A mask of all ones is a NaN itself, so one comparison keeps it up to date."""
        code, (new,) = self.code, self.element(point, pads=pads)
        nans = self._mask(code.compare("uno", code.convert("bitcast", state[1], new.type), new))
        return _better(code, self.function, state[0], new), nans

    def spread(self, state: State) -> State:
        lanes = arithmetic.lane_count(state)
        has_nan = self.code.convert("bitcast", state[1] < 0, f"i{lanes}").differs(0)
        return state[0], *arithmetic.splat(self.code, (self._mask(has_nan),), lanes)

    def merge(self, a: State, b: State) -> State:
        return _better(self.code, self.function, a[0], b[0]), a[1] | b[1]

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
        self.best_place: Load | None = None  # for the value too, if the nest asks for both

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
        if self.dtype.kind != "f":
            return arithmetic.select(code, self._beats(value, state[0]), new, state)
        best = _better(code, self.function, state[0], value)
        # With one comparison for both, LLVM would blend the value too, and the next step would wait longer.
        stays = code.compare("ueq", best, state[0])
        following = Held(code, (best, code.select(stays, state[1], new[1])))
        with code.when(_has_nan(code, value), rarely=True):
            following.state = arithmetic.select(code, self._beats(value, state[0]), new, state)
        return following.state

    def spread(self, state: State) -> State:
        lanes = range(arithmetic.lane_count(state))
        return state[0], state[1] + arithmetic.integers(self.code, self._position_type, lanes)

    def merge(self, a: State, b: State) -> State:
        takes_b = self._beats(b[0], a[0]) | ~self._beats(a[0], b[0]) & (b[1] < a[1])
        return arithmetic.select(self.code, takes_b, b, a)

    def result(self, state: State) -> Number:
        return (self.code.convert("zext", state[1], arithmetic.vector("i64", arithmetic.lane_count(state))),)

    def store(self, point: Point, state: State) -> None:
        super().store(point, state)
        if self.best_place:
            point.store(state[:1], self.best_place)


def _better(code: Emitter, function: str, best: Val, new: Val) -> Val:
    """One instruction, which keeps `best` if either is NaN."""
    return code.select(code.compare("ogt" if function == "maximum" else "olt", new, best), new, best)


def _has_nan(code: Emitter, floats: Val) -> Val:
    half = max(arithmetic.lane_count((floats,)) // 2, 1)
    halves = [arithmetic.shuffle(code, floats, None, range(first, first + half)) for first in (0, half)]
    return code.convert("bitcast", code.compare("uno", *halves), f"i{half}").differs(0)


def reduction(code: Emitter, function: str, node: Node, place: Load) -> Fold:
    is_extreme = function in ("maximum", "minimum") and node.dtype.kind == "f"
    return (FloatExtreme if is_extreme else Fold)(code, function, node, place)


class Held:
    """A state that changes from one iteration to the next."""

    def __init__(self, code: Emitter, initial: State) -> None:
        self._variables = [Variable(code, part.type, part) for part in initial]

    @property
    def state(self) -> State:
        return tuple(variable.value for variable in self._variables)

    @state.setter
    def state(self, state: State) -> None:
        for variable, part in zip(self._variables, state):
            variable.value = part


def _rounded_off(code: Emitter, before: Val, addend: Val, total: Val) -> Val:
    """What `total` lacks of `before + addend`. It is not a number if the total is not finite."""
    return code.binary("fsub", addend, code.binary("fsub", total, before))


def _zero_unless_finite(code: Emitter, part: Val) -> Val:
    zero = Val(code, part.type, "zeroinitializer")
    return code.select(code.compare("oeq", code.binary("fsub", part, part), zero), part, zero)


class Total:
    """The sum of the blocks of a long sum of floats, in twice their precision: as accurate as a pairwise sum.

    That is a float64 for float32, and for float64 a second number that collects the rounding errors.
    """

    def __init__(self, fold: Fold, lanes: int) -> None:
        self._code, self._dtype, self._wide = fold.code, fold.dtype, np.promote_types(fold.dtype, np.float64)
        zero = arithmetic.constant(fold.code, 0, self._wide, lanes)
        self._sum, self._errors = Held(fold.code, zero), Held(fold.code, zero if self._wide == fold.dtype else ())

    def add(self, block: Number) -> None:
        code, before = self._code, self._sum.state
        block = arithmetic.cast(code, block, self._dtype, self._wide)
        self._sum.state = after = tuple(code.binary("fadd", *parts) for parts in zip(before, block))
        self._errors.state = tuple(
            code.binary("fadd", errors, _rounded_off(code, *parts))
            for errors, *parts in zip(self._errors.state, before, block, after)
        )

    def result(self) -> Number:
        code, total = self._code, self._sum.state
        if self._wide != self._dtype:
            return arithmetic.cast(code, total, self._wide, self._dtype)
        return tuple(code.binary("fadd", a, _zero_unless_finite(code, b)) for a, b in zip(total, self._errors.state))


class Merged:
    """The states of the parts of a fold, taken in one after another."""

    def __init__(self, fold: Fold) -> None:
        self._fold, self._held = fold, Held(fold.code, fold.start(fold.neutral(1)))
        self._total = Total(fold, 1) if fold.is_inexact_sum else None

    def add(self, part: State) -> None:
        if self._total:
            self._total.add(part)
        else:
            self._held.state = self._fold.merge(self._held.state, part)

    @property
    def state(self) -> State:
        return self._total.result() if self._total else self._held.state


class WithinLanes:
    """A fold under way in which each lane has a result of its own. It may go on from what an earlier one stored."""

    def __init__(self, fold: Fold, point: Point, *, is_long: bool) -> None:
        self._fold, self._point = fold, point
        self._held = Held(fold.code, fold.start(fold.neutral(point.lanes)))
        self._total = Total(fold, point.lanes) if is_long and fold.is_inexact_sum else None

    def resume(self) -> None:
        fold = self._fold
        self._held.state = fold.start(self._point.load(fold.remainders or fold.place))

    def absorb(self, point: Point) -> None:
        self._held.state = self._fold.absorb(self._held.state, point, pads=False)

    def flush(self, lanes: int | None) -> None:
        if self._total:
            self._total.add(self._held.state)
            self._held.state = self._fold.neutral(self._point.lanes)

    def store(self, point: Point, has_resumed: Flag = False) -> None:
        fold, code = self._fold, self._fold.code
        result = self._total.result() if self._total else self._held.state
        if fold.remainders:
            stored = Held(code, fold.neutral(point.lanes))
            with code.when(has_resumed):
                stored.state = point.load(fold.place)
            before, block = stored.state, result
            result = fold.merge(before, block)
            remainders = (_rounded_off(code, *parts) for parts in zip(before, block, result))
            point.store(tuple(_zero_unless_finite(code, part) for part in remainders), fold.remainders)
        fold.store(point, result)


class AcrossLanes:
    """A fold under way whose lanes lie along a reduced axis, with a state for each width of vector in use."""

    def __init__(self, fold: Fold, widths: Sequence[int], *, is_long: bool) -> None:
        self._fold, code = fold, fold.code
        self._states = {lanes: Held(code, fold.start(fold.neutral(lanes))) for lanes in dict.fromkeys(widths)}
        self._total = Total(fold, 1) if is_long and fold.is_inexact_sum else None

    def absorb(self, point: Point) -> None:
        held = self._states[point.lanes]
        held.state = self._fold.absorb(held.state, point, pads=point.has_idle_lanes)

    def flush(self, lanes: int | None) -> None:
        """End a block of a long sum, in the vectors of this width or of all."""
        if self._total:
            widths = [lanes] if lanes else list(self._states)
            self._total.add(self._merged(widths))
            for width in widths:
                self._states[width].state = self._fold.neutral(width)

    def finish(self) -> State:
        return self._total.result() if self._total else self._merged(list(self._states))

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


def by_neighbours(fold: Fold, state: State) -> State:
    """Merge the lanes as `(a + b) + (c + d)`."""
    while (lanes := arithmetic.lane_count(state)) > 1:
        state = fold.merge(*(arithmetic.take(fold.code, state, range(first, lanes, 2)) for first in (0, 1)))
    return state


class InOrder:
    """Like `AcrossLanes`, for a fold that takes in one lane after another."""

    def __init__(self, fold: Fold) -> None:
        self._fold, self._held = fold, Held(fold.code, fold.neutral(1))

    def absorb(self, point: Point) -> None:
        fold, code, state = self._fold, self._fold.code, self._held.state
        for lane in range(point.active):
            merged = fold.merge(state, arithmetic.take(code, point[fold.node], [lane]))
            if point.fresh is not None:
                merged = arithmetic.select(code, arithmetic.shuffle(code, point.fresh, None, [lane]), merged, state)
            state = merged
        self._held.state = state

    def flush(self, lanes: int | None) -> None:
        pass

    def finish(self) -> State:
        return self._held.state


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

    def flush(self, lanes: int | None) -> None:
        pass

    def finish(self) -> State:
        self._fold.code.place(self._found)
        return self._held.state
