"""`sum` as it is from Python 3.12 on: it adds ints, then floats with a correction for rounding, and then anything."""

from __future__ import annotations

import sys

from dy2static.objects.ir import helpers, primitives
from dy2static.objects.ir.graph import Block, Operand, Variable
from dy2static.objects.lowering.builder import Builder

_CORRECTS_INTS = sys.version_info >= (3, 14)  # those among floats


class CorrectedSum:
    """From an item for which the versions differ, the rest are gathered for `sum` itself."""

    def __init__(self, builder: Builder, start: Operand) -> None:
        self._builder = builder
        self._total, self._error = builder.variable(start), builder.variable(0.0)
        self._is_plain, self._rest = builder.variable(False), builder.variable()

    def add(self, item: Operand) -> None:
        builder, total, emit = self._builder, self._total, self._builder.emit
        done, plain, real, gather = Block(), Block(), Block(), Block()
        builder.require(emit(primitives.not_, self._is_plain), plain)
        builder.require(emit(primitives.not_, emit(primitives.is_bound, self._rest)), gather)
        builder.require(emit(primitives.is_short_int, total), real)
        self._add_to(total, item)
        builder.require(emit(primitives.not_, emit(primitives.is_float, total)), done)
        with builder.when(emit(primitives.is_short_int, item)):
            builder.require(emit(primitives.not_, emit(primitives.is_short_int, total)), done)
        builder.move(self._is_plain, emit(primitives.not_, emit(primitives.is_, builder.call(type, total), complex)))
        builder.jump(done)

        builder.start(real)
        builder.require(emit(primitives.is_float, total), gather)
        if not _CORRECTS_INTS:
            builder.require(emit(primitives.not_, emit(primitives.is_short_int, item)), plain)
        for is_int in builder.sides(emit(primitives.is_short_int, item)) if _CORRECTS_INTS else [False]:
            if not is_int:
                builder.require(emit(primitives.is_float, item), gather)
            self._add_real(builder.call(float, item) if is_int else item)
        builder.jump(done)

        builder.start(gather)
        with builder.when(emit(primitives.not_, emit(primitives.is_bound, self._rest))):
            builder.move(self._rest, emit(primitives.new_list))
        emit(primitives.append, self._rest, item)
        builder.jump(done)

        builder.start(plain)
        self._add_to(total, item)
        builder.place(done)

    def _add_to(self, variable: Variable, more: Operand) -> None:
        self._builder.move(variable, self._builder.emit(primitives.BINARY["add"], variable, more))

    def _add_real(self, item: Operand) -> None:
        """Neumaier's method."""
        emit, total, add, sub = self._builder.emit, self._total, primitives.BINARY["add"], primitives.BINARY["sub"]
        rounded, sizes = emit(add, total, item), [emit(primitives.UNARY["abs"], each) for each in (total, item)]
        for is_larger in self._builder.sides(emit(primitives.TEST["ge"], *sizes)):
            large, small = (total, item) if is_larger else (item, total)
            self._add_to(self._error, emit(add, emit(sub, large, rounded), small))
        self._builder.move(total, rounded)

    def result(self) -> Operand:
        builder, error = self._builder, self._error
        for has_rest in builder.sides(builder.emit(primitives.is_bound, self._rest)):
            if has_rest:
                builder.move(self._total, builder.call(helpers.resumed_sum, self._total, error, self._rest))
                continue
            is_finite = builder.emit(primitives.TEST["lt"], builder.emit(primitives.UNARY["abs"], error), float("inf"))
            with builder.when(is_finite), builder.when(builder.emit(primitives.truth, error)):
                self._add_to(self._total, error)
        return self._total
