"""Loads and stores of one element for each lane. An array that an iteration makes has the lanes as a last axis."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from dy2static.ir.types import BOOL, DType
from dy2static.runtime.native import arithmetic
from dy2static.runtime.native.arithmetic import Number
from dy2static.runtime.native.emitter import Flag, Int, Val
from dy2static.runtime.native.maps.vectors import Mask, Ramp, Register, Row, Shape, Spread, Uniform, Vectors
from dy2static.runtime.native.values import Array


@dataclass(frozen=True)
class Index:
    """An integer for each lane, with the operators that a view's index map uses."""

    shape: Shape
    spread: Spread

    def __add__(self, other: Index) -> Index:
        return Index(self.shape, self.shape.combine("add", self.spread, other.spread))

    def __mul__(self, other: Index) -> Index:
        return Index(self.shape, self.shape.combine("multiply", self.spread, other.spread))


class Place:
    def __init__(
        self, shape: Shape, array: Array, dtype: DType, indices: Sequence[Spread], *, is_private: bool
    ) -> None:
        self._shape, self._code, self._array, self._dtype = shape, shape.code, array, dtype
        self._indices, self.is_uniform = indices, is_private and all(isinstance(index, Uniform) for index in indices)
        offset: Spread = shape.integer(0)
        for index, stride in zip([*indices, *[Ramp(shape.code.lift(0), 1)] * is_private], array.strides, strict=True):
            offset = shape.combine("add", offset, shape.combine("multiply", index, shape.integer(stride)))
        self._offset = Ramp(offset.number[0], 0) if isinstance(offset, Uniform) else offset

    def load(self, mask: Mask, *, may_miss: bool = False) -> Vectors:
        """With `may_miss`, running lanes may be out of bounds too, and get anything."""
        shape, offset = self._shape, self._offset
        if not isinstance(offset, Ramp):
            return self._gather(mask, may_miss=may_miss)
        if (is_regular := self._is_regular(mask, may_miss=may_miss)) is True:
            return self._load_evenly(offset)
        result = Register(shape, self._dtype)
        for side in self._code.branches(is_regular, usually=True):
            if side:
                result.set(self._load_evenly(offset))
                continue
            row = Row(shape, self._dtype)
            for lane, address in self._addresses(mask, may_miss=may_miss):
                row[lane] = arithmetic.load(self._code, self._dtype, address)
            result.set(row.vectors())
        return shape.vectors(result.get())

    def store(self, spread: Spread, mask: Mask | None, *, may_miss: bool = False) -> None:
        """With no mask, every lane is stored, which only a private array allows."""
        shape, offset = self._shape, self._offset
        if self.is_uniform:
            assert isinstance(offset, Ramp)
            self._store_evenly(
                offset, spread if mask is None else shape.select(mask, spread, self._load_evenly(offset))
            )
            return
        assert mask is not None
        if not isinstance(offset, Ramp):
            addresses = self._lane_addresses(self._running(mask, may_miss=may_miss))
            for address, number in zip(addresses, self._scalars(spread)):
                arithmetic.store(self._code, number, address)
            return
        is_regular = self._is_regular(Mask(mask.groups, is_whole=True), may_miss=may_miss)
        for side in self._code.branches(shape.all(mask) & is_regular, usually=True):
            if side:
                self._store_evenly(offset, spread)
            elif is_regular is True and self._has_masked_store(offset):
                self._store_masked(offset, spread, mask)
            else:
                row = Row(shape, self._dtype, spread)
                for lane, address in self._addresses(mask, may_miss=may_miss):
                    arithmetic.store(self._code, row[lane], address)

    def add(self, spread: Spread, mask: Mask) -> None:
        """Lane by lane, since several may have the same place."""
        code, dtype = self._code, self._dtype

        def add_to(address: Val, term: Number) -> None:
            terms = [arithmetic.load(code, dtype, address), term]
            arithmetic.store(code, arithmetic.apply(code, "add", (dtype, dtype), terms), address)

        for side in code.branches(self._shape.all(mask), usually=mask.is_whole):
            if side:
                for (offset,), term in zip(self._scalars(self._offset), self._scalars(spread)):
                    add_to(self._array.data + offset, term)
            else:
                row = Row(self._shape, dtype, spread)
                for lane, address in self._addresses(mask, may_miss=False):
                    add_to(address, row[lane])

    def _is_regular(self, mask: Mask, *, may_miss: bool) -> Flag:
        """Whether the places of all lanes, running or not, are evenly spaced and in bounds."""
        tests: list[Flag] = [index.holds for index in self._indices if isinstance(index, Ramp)]
        for index, length in zip(self._indices, self._array.shape):
            if isinstance(index, Ramp) and (may_miss or not mask.is_whole):
                tests.append(self._shape.lies_below(index, length))
            elif isinstance(index, Uniform) and may_miss:
                position = index.number[0].folded
                is_known = isinstance(position, int) and isinstance(length, int)
                tests.append(position in range(length) if is_known else self._code.compare("ult", position, length))  # type: ignore[arg-type]
        regular: Flag = functools.reduce(operator.and_, tests, True)
        return regular

    def _running(self, mask: Mask, *, may_miss: bool) -> Mask:
        shape = self._shape
        for index, length in zip(self._indices, self._array.shape if may_miss else ()):
            inside = shape.each(lambda a, b: (self._code.compare("ult", a[0], b[0]),), index, shape.integer(length))
            mask = shape.where(mask, inside)
        return mask

    def _addresses(self, mask: Mask, *, may_miss: bool) -> Iterator[tuple[Val, Val]]:
        """Opens a loop over the running lanes: short code for what is rare."""
        offsets = Row(self._shape, initial=self._offset)
        for lane in self._shape.lanes_of(self._running(mask, may_miss=may_miss)):
            yield lane, self._array.data + offsets[lane][0]

    def _lane_addresses(self, mask: Mask) -> list[Val]:
        """The lanes that are not running get a place on the stack."""
        code, data = self._code, self._array.data
        start, spare = (code.convert("ptrtoint", each, "i64") for each in (data, code.workspace("[2 x i64]")))
        integers = self._shape.combine("add", self._shape.vectors(self._offset), self._shape.integer(start))
        chosen = self._shape.select(mask, integers, self._shape.integer(spare))
        return [code.convert("inttoptr", address, "ptr") for (address,) in self._scalars(chosen)]

    def _gather(self, mask: Mask, *, may_miss: bool) -> Vectors:
        if may_miss:
            return self._assemble(self._lane_addresses(self._running(mask, may_miss=True)))
        offsets = self._shape.select(mask, self._offset, self._shape.integer(0))  # a lane runs, so there is an element
        return self._assemble([self._array.data + offset for (offset,) in self._scalars(offsets)])

    def _scalars(self, spread: Spread) -> list[Number]:
        lanes = range(self._shape.width)
        return [arithmetic.take(self._code, each, [lane]) for each in self._shape.vectors(spread) for lane in lanes]

    def _assemble(self, addresses: Sequence[Val]) -> Vectors:
        code, width = self._code, self._shape.width
        loaded = [arithmetic.load(code, self._dtype, address) for address in addresses]
        return [arithmetic.assemble(code, loaded[first : first + width], width) for first in self._firsts()]

    def _firsts(self) -> range:
        return range(0, self._shape.count, self._shape.width)

    def _address(self, offset: Ramp, lane: int) -> Val:
        return self._array.data + offset.base.folded + offset.step * lane

    def _direction(self, offset: Ramp) -> int:
        """1 or -1 if the lanes are neighbours in memory, and otherwise 0."""
        step: Int = offset.step
        return step // self._dtype.itemsize if isinstance(step, int) and abs(step) == self._dtype.itemsize else 0

    def _load_evenly(self, offset: Ramp) -> Vectors:
        code, width, direction = self._code, self._shape.width, self._direction(offset)
        if not direction:
            return self._assemble([self._address(offset, lane) for lane in range(self._shape.count)])
        order = range(width)[::direction]
        starts = [self._address(offset, first + order[0]) for first in self._firsts()]
        return [arithmetic.take(code, arithmetic.load(code, self._dtype, at, width, width), order) for at in starts]

    def _store_evenly(self, offset: Ramp, spread: Spread) -> None:
        code, width, direction = self._code, self._shape.width, self._direction(offset)
        if not direction:
            for lane, number in enumerate(self._scalars(spread)):
                arithmetic.store(code, number, self._address(offset, lane))
            return
        order = range(width)[::direction]
        for first, number in zip(self._firsts(), self._shape.vectors(spread)):
            arithmetic.store(code, arithmetic.take(code, number, order), self._address(offset, first + order[0]), width)

    def _has_masked_store(self, offset: Ramp) -> bool:
        dtype = self._dtype
        return self._direction(offset) == 1 and dtype.kind != "c" and dtype != BOOL and dtype.itemsize >= 4

    def _store_masked(self, offset: Ramp, spread: Spread, mask: Mask) -> None:
        kind = f"{'f' if self._dtype.kind == 'f' else 'i'}{8 * self._dtype.itemsize}"
        name, alignment = f"llvm.masked.store.v{self._shape.width}{kind}.p0", self._code.lift(1, "i32")
        for first, (vector,), (group,) in zip(self._firsts(), self._shape.vectors(spread), self._shape.flags(mask)):
            self._code.run(name, vector, self._address(offset, first), alignment, group)
