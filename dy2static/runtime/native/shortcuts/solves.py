"""Solves, inverses, determinants and Cholesky factors of small matrices, where calling LAPACK costs more than the work.

They work in float64, as NumPy does. A matrix that is large or close to singular is left to NumPy, which also raises.
"""

from __future__ import annotations

import functools
from collections.abc import Callable

from dy2static.ir.program import Value
from dy2static.ir.types import FLOAT64
from dy2static.runtime.native import arithmetic
from dy2static.runtime.native.emitter import WORD, Emitter, Int, Val, Variable
from dy2static.runtime.native.kernels.expressions import array_of
from dy2static.runtime.native.shortcuts.calls import Call, Shortcut, require
from dy2static.runtime.native.values import Held

_LARGEST = 20  # rows
_SMALLEST_PIVOT = 1e-10  # relative to the largest element


class _Matrix:
    """Room on the stack for a square matrix and, beside it, the right-hand sides."""

    def __init__(self, code: Emitter, data: Val | None = None) -> None:
        self._code = code
        self.data = code.workspace(f"[{2 * _LARGEST**2} x double]") if data is None else data

    def _address(self, place: tuple[Int, Int]) -> Val:
        return self.data + place[0] * (2 * _LARGEST * WORD) + place[1] * WORD

    def __getitem__(self, place: tuple[Int, Int]) -> Val:
        return self._code.load("double", self._address(place))

    def __setitem__(self, place: tuple[Int, Int], number: Val) -> None:
        self._code.store(number, self._address(place))


def _minus_product(code: Emitter, total: Val, a: Val, b: Val) -> Val:
    return code.binary("fsub", total, code.binary("fmul", a, b))


def _size(code: Emitter, number: Val) -> Val:
    return code.intrinsic("double", "fabs.f64", number)


def _define_elimination(call: Call) -> None:
    """`eliminate(matrix, rows, columns, least)` solves in place and gives the determinant; NaN for a smaller pivot."""
    code = call.code
    with code.function("eliminate", "internal double", "ptr", "i64", "i64", "double") as (data, rows, columns, least):
        matrix, determinant = _Matrix(code, data), Variable(code, "double", call.real(1))
        for k in code.loop(0, rows):
            best, where = Variable(code, "double", matrix[k, k]), Variable(code, "i64", k)
            for row in code.loop(k + 1, rows):
                is_larger = code.compare("ogt", _size(code, matrix[row, k]), _size(code, best.value))
                best.value = code.select(is_larger, matrix[row, k], best.value)
                where.value = code.select(is_larger, row, where.value)
            pivot, other = best.value, where.value
            with code.when(code.compare("ule", _size(code, pivot), least), rarely=True):
                code.return_(call.real(float("nan")))
            sign = code.select(other.equals(k), call.real(1), call.real(-1))
            determinant.value = code.binary("fmul", determinant.value, code.binary("fmul", pivot, sign))
            with code.when(other.differs(k)):
                for column in code.loop(k, columns):
                    matrix[k, column], matrix[other, column] = matrix[other, column], matrix[k, column]
            for row in code.loop(k + 1, rows):
                factor = code.binary("fdiv", matrix[row, k], pivot)
                for column in code.loop(k + 1, columns):
                    matrix[row, column] = _minus_product(code, matrix[row, column], factor, matrix[k, column])
        for step in code.loop(1, rows + 1):
            k = rows - step
            for column in code.loop(rows, columns):
                matrix[k, column] = unknown = code.binary("fdiv", matrix[k, column], matrix[k, k])
                for row in code.loop(0, k):
                    matrix[row, column] = _minus_product(code, matrix[row, column], matrix[row, k], unknown)
        code.return_(determinant.value)


def _operand(call: Call, name: str, ranks: range) -> Value:
    value = call.tensor(call.arguments[name], "iuf", ranks)
    require(all(not isinstance(extent, int) or 0 < extent <= _LARGEST for extent in value.tensor.shape))
    return value


def _fill(call: Call, matrix: _Matrix, value: Value, rows: Int, first_column: Int) -> tuple[Int, Val]:
    """Copy a matrix, or a vector as one column. Gives the number of columns, and the sum of the elements' sizes."""
    code, source = call.code, array_of(call.frame.values, value)
    columns = source.shape[1] if value.tensor.ndim == 2 else 1
    call.decline_if(code.compare("ne", source.shape[0], rows) | (rows > _LARGEST) | (columns > _LARGEST) | (rows < 1))
    total = Variable(code, "double", call.real(0))
    for row in code.loop(0, rows):
        for column in code.loop(0, columns):
            element = arithmetic.load(code, value.dtype, source.address([row, column]))
            matrix[row, first_column + column] = number = arithmetic.cast(code, element, value.dtype, FLOAT64)[0]
            total.value = code.binary("fadd", total.value, _size(code, number))
    call.decline_if(code.compare("uge", total.value, call.real(1e100)))
    return columns, total.value


def _square(call: Call, value: Value) -> tuple[_Matrix, Int, Val]:
    """A copy of a square matrix, its number of rows, and the size that a pivot should be above."""
    matrix, rows = _Matrix(call.code), call.frame.values.shape(value)[1]
    _, total = _fill(call, matrix, value, rows, 0)
    return matrix, rows, call.code.binary("fmul", total, call.real(_SMALLEST_PIVOT))


def _result(call: Call, shape: tuple[Int, ...], element: Callable[[Int, Int], Val]) -> Held:
    code, dtype = call.code, call.op.result.dtype
    result = call.frame.new_array(call.op.result, shape)
    call.frame.spend(256)
    for row in code.loop(0, shape[0]):
        for column in code.loop(0, shape[1] if len(shape) == 2 else 1):
            number = arithmetic.cast(code, (element(row, column),), FLOAT64, dtype)
            arithmetic.store(code, number, result.address([row, column]))
    return result


def _eliminated(call: Call, *, function: str) -> Callable[[], Held | list[Held]]:
    code, a = call.code, _operand(call, "a", range(2, 3))
    b = _operand(call, "b", range(1, 3)) if function == "solve" else None

    def attempt() -> Held | list[Held]:
        matrix, rows, least = _square(call, a)
        columns = _fill(call, matrix, b, rows, rows)[0] if b else rows if function == "inv" else 0
        for row in code.loop(0, rows if function == "inv" else 0):
            for column in code.loop(0, rows):
                matrix[row, rows + column] = code.select(code.equal(row, column), call.real(1), call.real(0))
        if "eliminate" not in code.globals:
            _define_elimination(call)
        determinant = code.call("double", "eliminate", matrix.data, rows, rows + columns, least)
        is_usual = code.compare("ogt", _size(code, determinant), call.real(1e-200))
        call.decline_if(~(is_usual & code.compare("olt", _size(code, determinant), call.real(1e200))))
        if function == "det":
            return arithmetic.cast(code, (determinant,), FLOAT64, call.op.result.dtype)
        if function == "slogdet":
            sign = code.intrinsic("double", "copysign.f64", call.real(1), determinant)
            parts = sign, code.call("double", "log", _size(code, determinant))
            return [arithmetic.cast(code, (part,), FLOAT64, each.dtype) for part, each in zip(parts, call.op.results)]
        return _result(call, call.frame.values.shape(b or a), lambda row, column: matrix[row, rows + column])

    return attempt


def _cholesky(call: Call) -> Callable[[], Held]:
    code, a = call.code, _operand(call, "a", range(2, 3))
    call.require_default("upper", False)

    def attempt() -> Held:
        matrix, rows, least = _square(call, a)
        for column in code.loop(0, rows):
            for row in code.loop(column, rows):
                for k in code.loop(0, column):
                    matrix[row, column] = _minus_product(code, matrix[row, column], matrix[row, k], matrix[column, k])
            call.decline_if(code.compare("ule", matrix[column, column], least))
            matrix[column, column] = root = code.intrinsic("double", "sqrt.f64", matrix[column, column])
            for row in code.loop(column + 1, rows):
                matrix[row, column] = code.binary("fdiv", matrix[row, column], root)
                matrix[column, row] = call.real(0)
        return _result(call, (rows, rows), lambda row, column: matrix[row, column])

    return attempt


SHORTCUTS: dict[str, Shortcut] = {
    **{
        f"numpy.linalg.{name}": functools.partial(_eliminated, function=name)
        for name in ("solve", "inv", "det", "slogdet")
    },
    "numpy.linalg.cholesky": _cholesky,
}
