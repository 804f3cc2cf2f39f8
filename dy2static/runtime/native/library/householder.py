"""Least squares by Householder reflections, for small problems, where LAPACK spends most of its time setting up."""

from __future__ import annotations

from collections.abc import Iterator

from dy2static.runtime.native.emitter import WORD, Emitter, Int, Val, Variable
from dy2static.runtime.native.library.calls import NativeCall

_WORST_CONDITION = 1e4  # up to which any stable method gives nearly the same digits
_LEAST_SQUARE = 1e-30  # of a matrix or its inverse; LAPACK rescales one whose products could underflow


class Columns:
    """A matrix of doubles that lies column by column."""

    def __init__(self, code: Emitter, data: Val, rows: Int) -> None:
        self._code, self.data, self.rows = code, data, rows

    def _address(self, place: tuple[Int, Int]) -> Val:
        return self.data + place[1] * self.rows * WORD + place[0] * WORD

    def __getitem__(self, place: tuple[Int, Int]) -> Val:
        return self._code.load("double", self._address(place))

    def __setitem__(self, place: tuple[Int, Int], number: Val) -> None:
        self._code.store(number, self._address(place))


def total(call: NativeCall, products: Iterator[tuple[Val, Val]]) -> Val:
    """The sum of the products that a loop gives."""
    code, result = call.code, Variable(call.code, "double", call.real(0))
    for pair in products:
        result.value = code.binary("fadd", result.value, code.binary("fmul", *pair))
    return result.value


def solve(call: NativeCall, matrix: Columns, unknowns: Int, sides: Int, rcond: Val) -> Val:
    """`matrix` has a column for each unknown, then the right-hand sides, and then a spare one.

    Each side then starts with its solution, and the squares of its other elements add up to its residual. The result is
    false, and the matrix spoilt, unless its singular values are sure to be close together and above the cut-off.
    """
    if "householder" not in call.code.globals:
        _define(call)
    return call.code.call("i1", "householder", matrix.data, matrix.rows, unknowns, sides, rcond)


def _define(call: NativeCall) -> None:
    code = call.code

    def dot(left: Int, right: Int, begin: Int, end: Int) -> Val:
        return total(call, ((matrix[row, left], matrix[row, right]) for row in code.loop(begin, end)))

    def subtract(column: Int, factor: Val, other: Int, begin: Int, end: Int) -> None:
        for row in code.loop(begin, end):
            matrix[row, column] = code.binary(
                "fsub", matrix[row, column], code.binary("fmul", factor, matrix[row, other])
            )

    def substitute(column: Int, count: Int) -> None:
        for step in code.loop(1, count + 1):
            k = count - step
            matrix[k, column] = unknown = code.binary("fdiv", matrix[k, column], matrix[k, k])
            subtract(column, unknown, k, 0, k)

    with code.function("householder", "internal i1", "ptr", "i64", "i64", "i64", "double") as arguments:
        data, rows, unknowns, sides, rcond = arguments
        matrix, spare = Columns(code, data, rows), unknowns + sides
        for k in code.loop(0, unknowns):
            head, below = matrix[k, k], dot(k, k, k + 1, rows)
            with code.when(code.compare("une", below, call.real(0))):
                norm = code.intrinsic("double", "sqrt.f64", code.binary("fadd", below, code.binary("fmul", head, head)))
                signed = code.intrinsic("double", "copysign.f64", norm, head)
                matrix[k, k] = tip = code.binary("fadd", head, signed)
                for column in code.loop(k + 1, spare):
                    factor = code.binary("fdiv", dot(k, column, k, rows), code.binary("fmul", tip, signed))
                    subtract(column, factor, k, k, rows)
                matrix[k, k] = code.pure("double", f"fneg {signed}", signed)

        # The Frobenius norms of the triangle and of its inverse bound the condition number.
        squares, inverse_squares = (Variable(code, "double", call.real(0)) for _ in range(2))
        for k in code.loop(0, unknowns):
            for row in code.loop(0, k):
                matrix[row, spare] = call.real(0)
            matrix[k, spare] = call.real(1)
            substitute(spare, k + 1)
            squares.value = code.binary("fadd", squares.value, dot(k, k, 0, k + 1))
            inverse_squares.value = code.binary("fadd", inverse_squares.value, dot(spare, spare, 0, k + 1))
        for column in code.loop(unknowns, spare):
            substitute(column, unknowns)
        condition = code.intrinsic("double", "sqrt.f64", code.binary("fmul", squares.value, inverse_squares.value))
        is_tame = code.compare("olt", condition, call.real(_WORST_CONDITION))
        for size in (squares.value, inverse_squares.value):
            is_tame &= code.compare("ogt", size, call.real(_LEAST_SQUARE))
        code.return_(is_tame & code.compare("olt", code.binary("fmul", condition, rcond), call.real(0.5)))
