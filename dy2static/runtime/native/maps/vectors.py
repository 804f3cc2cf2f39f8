"""A number in each lane: the same in all, evenly spaced, or anything. Several vectors are in flight at once."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from dy2static.ir.types import INT64, DType
from dy2static.runtime.native import arithmetic, machine
from dy2static.runtime.native.arithmetic import Number
from dy2static.runtime.native.emitter import Emitter, Flag, Int, Val, Variable

Vectors: TypeAlias = list[Number]  # one for each group of lanes
_LARGEST_STEP, _LONGEST_VECTOR = 2**40, 32


@dataclass(frozen=True)
class Uniform:
    number: Number


@dataclass(frozen=True)
class Ramp:
    """The integers `base + lane * step` if `holds`, and in any case what `exact` emits."""

    base: Val
    step: Int
    holds: Flag = True
    exact: Callable[[], Vectors] | None = None


Spread: TypeAlias = "Uniform | Ramp | Vectors"


@dataclass(frozen=True)
class Mask:
    """The lanes that are running. Code that may touch memory or fail is reached only if one is."""

    groups: Sequence[Val]
    is_whole: bool = False  # whether the others are iterations that have come this very way before
    is_full: Flag | None = None  # whether all are running, where a scalar tells that


class Shape:
    """`groups` vectors of `width` lanes."""

    def __init__(self, code: Emitter, width: int, groups: int) -> None:
        self.code, self.width, self.groups, self.count = code, width, groups, width * groups
        # As wide as the data: without registers for flags, LLVM would pack a mask and unpack it at each jump.
        bits = 1 if machine.vector_bytes() == 64 else min(8 * machine.vector_bytes() // width, 64)
        self._mask_type = arithmetic.vector(f"i{bits}", width)

    def vectors(self, spread: Spread) -> Vectors:
        code = self.code
        if isinstance(spread, Uniform):
            return [arithmetic.splat(code, spread.number, self.width)] * self.groups
        if not isinstance(spread, Ramp):
            return spread
        if spread.exact is not None:
            return spread.exact()
        (base,), found = arithmetic.splat(code, (spread.base,), self.width), []
        for first in range(0, self.count, self.width):
            lanes = arithmetic.integers(code, "i64", range(first, first + self.width))
            step = arithmetic.splat(code, (code.lift(spread.step),), self.width)[0]
            found.append((code.binary("add", base, code.binary("mul", lanes, step)),))
        return list(found)

    def each(self, function: Callable[..., Number], *operands: Spread) -> Vectors:
        return [function(*numbers) for numbers in zip(*map(self.vectors, operands))]

    def together(self, function: Callable[..., Number], *operands: Spread) -> Vectors:
        """Like `each`, in one long vector. A long formula then takes its steps in turns, which hides their latency."""
        if self.count > _LONGEST_VECTOR:
            return self.each(function, *operands)
        whole = function(*(self._joined(self.vectors(operand)) for operand in operands))
        firsts = range(0, self.count, self.width)
        return [arithmetic.take(self.code, whole, range(first, first + self.width)) for first in firsts]

    def _joined(self, vectors: Vectors) -> Number:
        if len(vectors) == 1:
            return vectors[0]
        halves = self._joined(vectors[: len(vectors) // 2]), self._joined(vectors[len(vectors) // 2 :])
        return tuple(arithmetic.shuffle(self.code, a, b, range(len(vectors) * self.width)) for a, b in zip(*halves))

    def select(self, mask: Mask, a: Spread, b: Spread) -> Vectors:
        return self.each(lambda test, x, y: arithmetic.select(self.code, test[0], x, y), self.flags(mask), a, b)

    def choose(self, test: Spread, a: Spread, b: Spread) -> Spread:
        if not isinstance(test, Uniform):
            return self.each(lambda flag, x, y: arithmetic.select(self.code, flag[0], x, y), test, a, b)
        select = functools.partial(arithmetic.select, self.code, test.number[0])
        if isinstance(a, Uniform) and isinstance(b, Uniform):
            return Uniform(select(a.number, b.number))
        return self.each(select, a, b)

    # Integers

    def integer(self, value: Int) -> Uniform:
        return Uniform((self.code.lift(value),))

    def combine(self, function: str, a: Spread, b: Spread) -> Spread:
        """Add, subtract or multiply, which keeps integers evenly spaced where it can."""
        code = self.code

        def exact() -> Vectors:
            return self.each(lambda x, y: (code.binary(function[:3], x[0], y[0]),), a, b)

        if isinstance(a, list) or isinstance(b, list):
            return exact()
        x, y = (each if isinstance(each, Ramp) else Ramp(each.number[0], 0) for each in (a, b))
        apply = getattr(operator, function[:3])
        base = code.lift(apply(x.base.folded, y.base.folded))
        if isinstance(a, Uniform) and isinstance(b, Uniform):
            return Uniform((base,))
        step: Int = apply(x.step, y.step)
        if function == "multiply":
            step = x.step * y.base.folded if isinstance(b, Uniform) else y.step * x.base.folded
        is_product_of_ramps = function == "multiply" and isinstance(a, Ramp) and isinstance(b, Ramp)
        if is_product_of_ramps or (isinstance(step, int) and abs(step) > _LARGEST_STEP):
            return exact()
        holds = x.holds & y.holds
        return Ramp(base, step, holds, None if holds is True else exact)

    def ends(self, ramp: Ramp) -> tuple[Val, Val]:
        return ramp.base, ramp.base + ramp.step * (self.count - 1)

    def lies_below(self, ramp: Ramp, length: Int) -> Flag:
        """Whether the ramp holds, and every lane is at least 0 and less than a length."""
        first, last = (self.code.compare("ult", end, length) for end in self.ends(ramp))
        is_gentle = isinstance(ramp.step, int) or self.is_within(ramp.step, _LARGEST_STEP)
        return first & last & is_gentle & ramp.holds

    def is_within(self, value: Int, bound: int) -> Flag:
        """Whether the magnitude of an integer, or of each of a vector, is less than a bound."""
        return abs(value) < bound if isinstance(value, int) else self.code.compare("ult", value + bound, 2 * bound)

    def are_within(self, vectors: Vectors, bound: int, mask: Mask) -> Val:
        """Likewise for all running lanes, and a bound that is a power of two."""
        code = self.code
        shifted = [(part + bound) & code.convert("sext", own, part.type) for (part,), own in zip(vectors, mask.groups)]
        excess = functools.reduce(operator.or_, shifted) & (-2 * bound)
        return code.convert("bitcast", excess, f"i{64 * self.width}").equals(0)

    # Masks

    def where(self, mask: Mask, test: Spread, *, truth: bool = True) -> Mask:
        tests = [self._widened(flag) for (flag,) in self.vectors(test)]
        return Mask([group & (own if truth else ~own) for group, own in zip(mask.groups, tests)])

    def flags(self, mask: Mask) -> Vectors:
        return [(group < 0,) for group in mask.groups]

    def _widened(self, flags: Val) -> Val:
        return self.code.convert("sext", flags, self._mask_type)

    def lanes_from(self, first: Int) -> list[Val]:
        code, firsts = self.code, range(0, self.count, self.width)
        (bound,) = arithmetic.splat(code, (code.convert("trunc", code.lift(first), "i32"),), self.width)
        return [self._widened(arithmetic.integers(code, "i32", range(at, at + self.width)) >= bound) for at in firsts]

    def any(self, mask: Mask) -> Val:
        return self._bits(functools.reduce(operator.or_, mask.groups)).differs(0)

    def all(self, mask: Mask) -> Flag:
        if mask.is_full is not None:
            return mask.is_full
        return self._bits(functools.reduce(operator.and_, mask.groups)).equals(-1)

    def _bits(self, group: Val) -> Val:
        return self.code.convert("bitcast", group < 0, f"i{self.width}")

    def lanes_of(self, mask: Mask) -> Iterator[Val]:
        """Opens a loop over the lanes that are running."""
        code, bits = self.code, self.code.lift(0)
        for number, group in enumerate(mask.groups):
            bits |= code.binary("shl", code.convert("zext", self._bits(group), "i64"), number * self.width)
        left = Variable(code, "i64", bits)
        with code.repeat() as done:
            code.jump_if((now := left.value).equals(0), done)
            left.value = now & (now - 1)
            yield code.intrinsic("i64", "cttz.i64", now, code.lift(True))


class Row:
    """A number for each lane on the stack, where a loop over the lanes can reach it."""

    def __init__(self, shape: Shape, dtype: DType = INT64, initial: Spread | None = None) -> None:
        self._shape, self._dtype = shape, dtype
        self._start = shape.code.reserve(f"[{shape.count * dtype.itemsize} x i8]", 32)
        for group, number in enumerate([] if initial is None else shape.vectors(initial)):
            arithmetic.store(shape.code, number, self._at(group * shape.width), shape.width)

    def _at(self, lane: Int) -> Val:
        return self._start + lane * self._dtype.itemsize

    def __getitem__(self, lane: Int) -> Number:
        return arithmetic.load(self._shape.code, self._dtype, self._at(lane))

    def __setitem__(self, lane: Int, number: Number) -> None:
        arithmetic.store(self._shape.code, number, self._at(lane))

    def vectors(self) -> Vectors:
        code, width = self._shape.code, self._shape.width
        firsts = range(0, self._shape.count, width)
        loaded = [arithmetic.load(code, self._dtype, self._at(first), width, width) for first in firsts]
        return [tuple(code.pure(part.type, f"freeze {part}", part) for part in number) for number in loaded]


class Register:
    """Variables that take a value out of a branch, or from one iteration of a loop to the next."""

    def __init__(self, shape: Shape, dtype: DType, initial: Spread | None = None, *, is_uniform: bool = False) -> None:
        self._shape, self._is_uniform = shape, is_uniform
        self._type = arithmetic.vector(arithmetic.part_type(dtype), 1 if is_uniform else shape.width)
        parts, groups = range(arithmetic.part_count(dtype)), range(1 if is_uniform else shape.groups)
        self._variables = [[Variable(shape.code, self._type) for _ in parts] for _ in groups]
        self.set(Uniform(arithmetic.constant(shape.code, 0, dtype)) if initial is None else initial)

    def get(self) -> Spread:
        numbers = [tuple(variable.value for variable in group) for group in self._variables]
        return Uniform(numbers[0]) if self._is_uniform else numbers

    def set(self, spread: Spread, mask: Mask | None = None) -> None:
        """Only in the lanes of a mask, if there is one."""
        spread = spread if mask is None else self._shape.select(mask, spread, self.get())
        numbers = [spread.number] if isinstance(spread, Uniform) and self._is_uniform else self._shape.vectors(spread)
        for group, number in zip(self._variables, numbers, strict=True):
            for variable, part in zip(group, number):
                variable.value = part


class MaskRegister:
    def __init__(self, shape: Shape, initial: Mask) -> None:
        self._variables = [Variable(shape.code, group.type, group) for group in initial.groups]

    def mask(self) -> Mask:
        return Mask([variable.value for variable in self._variables])

    def set(self, mask: Mask) -> None:
        for variable, group in zip(self._variables, mask.groups):
            variable.value = group
