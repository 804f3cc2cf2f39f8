"""Gaussian elimination and Cholesky's method, on a small matrix of float64 that lies on the stack."""

from __future__ import annotations

from dy2static.ir.program import Value
from dy2static.ir.types import FLOAT64, DType
from dy2static.runtime.native import arithmetic
from dy2static.runtime.native.emitter import WORD, Emitter, Int, Val, Variable
from dy2static.runtime.native.library.calls import NativeCall, require
from dy2static.runtime.native.values import Array

_LARGEST = 40  # rows
_LANES = 4  # of a row that are updated at a time, which may reach past its end
_ROW = 2 * _LARGEST + _LANES
CYCLES = 16  # for each element, roughly
_SMALLEST_PIVOT = 1e-10  # relative to the largest element


class Matrix:
    """Room on the stack for a square matrix and, beside it, the right-hand sides. An item is `lanes` neighbours."""

    def __init__(self, code: Emitter, data: Val | None = None, lanes: int = 1) -> None:
        self._code, self._type = code, arithmetic.vector("double", lanes)
        self.data = code.workspace(f"[{_LARGEST * _ROW} x double]") if data is None else data

    def _address(self, place: tuple[Int, Int]) -> Val:
        return self.data + place[0] * (_ROW * WORD) + place[1] * WORD

    def __getitem__(self, place: tuple[Int, Int]) -> Val:
        return self._code.load(self._type, self._address(place))

    def __setitem__(self, place: tuple[Int, Int], number: Val) -> None:
        self._code.store(number, self._address(place))


def minus_product(code: Emitter, total: Val, a: Val, b: Val) -> Val:
    return code.binary("fsub", total, code.binary("fmul", a, b))


def magnitude(code: Emitter, number: Val) -> Val:
    return code.intrinsic("double", "fabs.f64", number)


def _define_elimination(call: NativeCall) -> None:
    """`eliminate(matrix, rows, columns, least)` solves in place and gives the determinant; NaN for a smaller pivot."""
    code = call.code

    def spread(number: Val) -> Val:
        return arithmetic.splat(code, (number,), _LANES)[0]

    with code.function("eliminate", "internal double", "ptr", "i64", "i64", "double") as (data, rows, columns, least):
        matrix, determinant = Matrix(code, data), Variable(code, "double", call.real(1))
        wide = Matrix(code, data, _LANES)
        for row in code.loop(0, rows):
            wide[row, columns] = spread(call.real(0))
        for k in code.loop(0, rows):
            best, where = Variable(code, "double", matrix[k, k]), Variable(code, "i64", k)
            for row in code.loop(k + 1, rows):
                is_larger = code.compare("ogt", magnitude(code, matrix[row, k]), magnitude(code, best.value))
                best.value = code.select(is_larger, matrix[row, k], best.value)
                where.value = code.select(is_larger, row, where.value)
            pivot, other = best.value, where.value
            with code.when(code.compare("ule", magnitude(code, pivot), least), rarely=True):
                code.return_(call.real(float("nan")))
            sign = code.select(other.equals(k), call.real(1), call.real(-1))
            determinant.value = code.binary("fmul", determinant.value, code.binary("fmul", pivot, sign))
            first = code.lift(k) & -_LANES  # what this does to the columns before k is never read
            with code.when(other.differs(k)):
                for column in code.loop(first, columns, _LANES):
                    wide[k, column], wide[other, column] = wide[other, column], wide[k, column]
            for row in code.loop(k + 1, rows):
                multiple = spread(code.binary("fdiv", matrix[row, k], pivot))
                for column in code.loop(first, columns, _LANES):
                    wide[row, column] = minus_product(code, wide[row, column], multiple, wide[k, column])
        for step in code.loop(1, rows + 1):
            k = rows - step
            for column in code.loop(rows, columns, _LANES):
                wide[k, column] = unknown = code.binary("fdiv", wide[k, column], spread(matrix[k, k]))
                for row in code.loop(0, k):
                    wide[row, column] = minus_product(code, wide[row, column], spread(matrix[row, k]), unknown)
        code.return_(determinant.value)


def small_operand(call: NativeCall, name: str, ranks: range) -> Value:
    value = call.tensor(call.arguments[name], "iuf", ranks)
    require(all(not isinstance(extent, int) or 0 < extent <= _LARGEST for extent in value.tensor.shape[-2:]))
    return value


def fill(
    call: NativeCall, matrix: Matrix, source: Array, dtype: DType, rows: Int, first_column: Int
) -> tuple[Int, Val]:
    """Copy a matrix, or a vector as one column. Gives the number of columns, and the sum of the elements' sizes."""
    code, columns = call.code, source.shape[1] if len(source.shape) == 2 else 1
    call.decline_if(code.compare("ne", source.shape[0], rows) | (rows > _LARGEST) | (columns > _LARGEST) | (rows < 1))
    total = Variable(code, "double", call.real(0))
    for row in code.loop(0, rows):
        in_row = Variable(code, "double", call.real(0))
        for column in code.loop(0, columns):
            element = arithmetic.load(code, dtype, source.address([row, column]))
            matrix[row, first_column + column] = number = arithmetic.cast(code, element, dtype, FLOAT64)[0]
            in_row.value = code.binary("fadd", in_row.value, magnitude(code, number))
        total.value = code.binary("fadd", total.value, in_row.value)
    call.decline_if(code.compare("uge", total.value, call.real(1e100)))
    return columns, total.value


def square_copy(call: NativeCall, source: Array, dtype: DType) -> tuple[Matrix, Int, Val]:
    """A copy of a square matrix, its number of rows, and the size that a pivot should be above."""
    matrix, rows = Matrix(call.code), source.shape[1]
    _, total = fill(call, matrix, source, dtype, rows, 0)
    return matrix, rows, call.code.binary("fmul", total, call.real(_SMALLEST_PIVOT))


def copy_out(call: NativeCall, matrix: Matrix, first_column: Int, target: Array) -> None:
    code = call.code
    for row in code.loop(0, target.shape[0]):
        for column in code.loop(0, target.shape[1] if len(target.shape) == 2 else 1):
            number = arithmetic.cast(code, (matrix[row, first_column + column],), FLOAT64, call.op.results[0].dtype)
            arithmetic.store(code, number, target.address([row, column]))


def eliminate(call: NativeCall, matrix: Matrix, rows: Int, columns: Int, least: Val) -> Val:
    """Gives the determinant."""
    if "eliminate" not in call.code.globals:
        _define_elimination(call)
    determinant = call.code.call("double", "eliminate", matrix.data, rows, rows + columns, least)
    call.decline_if(call.code.compare("uno", determinant, determinant))
    return determinant


def factor(call: NativeCall, matrix: Matrix, rows: Int, least: Val) -> None:
    """Replace the matrix by the Cholesky factor of its lower triangle."""
    code = call.code
    call.frame.spend(rows * rows * CYCLES)
    for column in code.loop(0, rows):
        for row in code.loop(column, rows):
            rest = Variable(code, "double", matrix[row, column])
            for k in code.loop(0, column):
                rest.value = minus_product(code, rest.value, matrix[row, k], matrix[column, k])
            matrix[row, column] = rest.value
        call.decline_if(code.compare("ule", matrix[column, column], least))
        matrix[column, column] = root = code.intrinsic("double", "sqrt.f64", matrix[column, column])
        for row in code.loop(column + 1, rows):
            matrix[row, column] = code.binary("fdiv", matrix[row, column], root)
            matrix[column, row] = call.real(0)


def set_identity(call: NativeCall, matrix: Matrix, rows: Int) -> None:
    """As the right-hand sides."""
    for row in call.code.loop(0, rows):
        for column in call.code.loop(0, rows):
            matrix[row, rows + column] = call.code.select(call.code.equal(row, column), call.real(1), call.real(0))
