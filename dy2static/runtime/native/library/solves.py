"""Solves, inverses, determinants and Cholesky factors of small matrices, where calling LAPACK costs more than the work.

They work in float64, as NumPy does. A matrix that is large or close to singular is left to NumPy, which also raises.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from dy2static.ir.program import Value
from dy2static.ir.types import FLOAT64, DType
from dy2static.runtime.native import arithmetic
from dy2static.runtime.native.arithmetic import Number
from dy2static.runtime.native.emitter import WORD, Emitter, Int, Val, Variable
from dy2static.runtime.native.expressions import array_of
from dy2static.runtime.native.library.calls import NativeCall, Shortcut, require
from dy2static.runtime.native.values import Array, Held

_LARGEST = 40  # rows
_LANES = 4  # of a row that are updated at a time, which may reach past its end
_ROW = 2 * _LARGEST + _LANES
_CYCLES = 16  # for each element, roughly
_SMALLEST_PIVOT = 1e-10  # relative to the largest element


class _Matrix:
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


def _minus_product(code: Emitter, total: Val, a: Val, b: Val) -> Val:
    return code.binary("fsub", total, code.binary("fmul", a, b))


def _size(code: Emitter, number: Val) -> Val:
    return code.intrinsic("double", "fabs.f64", number)


def _define_elimination(call: NativeCall) -> None:
    """`eliminate(matrix, rows, columns, least)` solves in place and gives the determinant; NaN for a smaller pivot."""
    code = call.code

    def spread(number: Val) -> Val:
        return arithmetic.splat(code, (number,), _LANES)[0]

    with code.function("eliminate", "internal double", "ptr", "i64", "i64", "double") as (data, rows, columns, least):
        matrix, determinant = _Matrix(code, data), Variable(code, "double", call.real(1))
        wide = _Matrix(code, data, _LANES)
        for row in code.loop(0, rows):
            wide[row, columns] = spread(call.real(0))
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
            first = code.lift(k) & -_LANES  # what this does to the columns before k is never read
            with code.when(other.differs(k)):
                for column in code.loop(first, columns, _LANES):
                    wide[k, column], wide[other, column] = wide[other, column], wide[k, column]
            for row in code.loop(k + 1, rows):
                factor = spread(code.binary("fdiv", matrix[row, k], pivot))
                for column in code.loop(first, columns, _LANES):
                    wide[row, column] = _minus_product(code, wide[row, column], factor, wide[k, column])
        for step in code.loop(1, rows + 1):
            k = rows - step
            for column in code.loop(rows, columns, _LANES):
                wide[k, column] = unknown = code.binary("fdiv", wide[k, column], spread(matrix[k, k]))
                for row in code.loop(0, k):
                    wide[row, column] = _minus_product(code, wide[row, column], spread(matrix[row, k]), unknown)
        code.return_(determinant.value)


def _operand(call: NativeCall, name: str, ranks: range) -> Value:
    value = call.tensor(call.arguments[name], "iuf", ranks)
    require(all(not isinstance(extent, int) or 0 < extent <= _LARGEST for extent in value.tensor.shape[-2:]))
    return value


def _result_dtype(*operands: Value) -> DType:
    return operands[0].dtype if all(each.dtype == np.float32 for each in operands) else FLOAT64


def _one(array: Array, index: Int) -> Array:
    """One matrix of a stack; anything else as it is."""
    return Array(None, array.address([index]), array.shape[1:], array.strides[1:]) if len(array.shape) == 3 else array


def _fill(
    call: NativeCall, matrix: _Matrix, source: Array, dtype: DType, rows: Int, first_column: Int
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
            in_row.value = code.binary("fadd", in_row.value, _size(code, number))
        total.value = code.binary("fadd", total.value, in_row.value)
    call.decline_if(code.compare("uge", total.value, call.real(1e100)))
    return columns, total.value


def _square(call: NativeCall, source: Array, dtype: DType) -> tuple[_Matrix, Int, Val]:
    """A copy of a square matrix, its number of rows, and the size that a pivot should be above."""
    matrix, rows = _Matrix(call.code), source.shape[1]
    _, total = _fill(call, matrix, source, dtype, rows, 0)
    return matrix, rows, call.code.binary("fmul", total, call.real(_SMALLEST_PIVOT))


def _copy_out(call: NativeCall, matrix: _Matrix, first_column: Int, target: Array) -> None:
    code = call.code
    for row in code.loop(0, target.shape[0]):
        for column in code.loop(0, target.shape[1] if len(target.shape) == 2 else 1):
            number = arithmetic.cast(code, (matrix[row, first_column + column],), FLOAT64, call.op.result.dtype)
            arithmetic.store(code, number, target.address([row, column]))


def _eliminate(call: NativeCall, matrix: _Matrix, rows: Int, columns: Int, least: Val) -> Val:
    """Gives the determinant."""
    if "eliminate" not in call.code.globals:
        _define_elimination(call)
    determinant = call.code.call("double", "eliminate", matrix.data, rows, rows + columns, least)
    call.decline_if(call.code.compare("uno", determinant, determinant))
    return determinant


def _solve(call: NativeCall, *, inverts: bool) -> Callable[[], Held]:
    code, values, a = call.code, call.frame.values, _operand(call, "a", range(2, 4))
    b = a if inverts else _operand(call, "b", range(1, 4))
    require((a.tensor.ndim == 3) == (b.tensor.ndim == 3))
    call.require_results((_result_dtype(a, b), b.tensor.ndim))

    def attempt() -> Held:
        left, right = array_of(values, a), array_of(values, b)
        call.decline_if(code.compare("ne", left.shape[0], right.shape[0]) | (left.shape[0] < 1))
        call.frame.spend(math.prod(left.shape) * _CYCLES)
        result = call.new_result(right.shape)
        for index in code.loop(0, left.shape[0] if len(left.shape) == 3 else 1):
            matrix, rows, least = _square(call, _one(left, index), a.dtype)
            columns = rows if inverts else _fill(call, matrix, _one(right, index), b.dtype, rows, rows)[0]
            for row in code.loop(0, rows if inverts else 0):
                for column in code.loop(0, rows):
                    matrix[row, rows + column] = code.select(code.equal(row, column), call.real(1), call.real(0))
            _eliminate(call, matrix, rows, columns, least)
            _copy_out(call, matrix, rows, _one(result, index))
        return result

    return attempt


def _determinant(call: NativeCall, *, as_logarithm: bool) -> Callable[[], Held | list[Held]]:
    code, a = call.code, _operand(call, "a", range(2, 3 if as_logarithm else 4))
    dtype = _result_dtype(a)
    call.require_results(*[(dtype, a.tensor.ndim - 2)] * (1 + as_logarithm))

    def of_matrix(source: Array) -> list[Number]:
        matrix, rows, least = _square(call, source, a.dtype)
        determinant = _eliminate(call, matrix, rows, 0, least)
        size = _size(code, determinant)
        call.decline_if(code.compare("olt", size, call.real(1e-200)) | code.compare("ogt", size, call.real(1e200)))
        parts = [determinant]
        if as_logarithm:
            parts = [code.binary("fdiv", determinant, size), code.call("double", "log", size)]
        return [arithmetic.cast(code, (part,), FLOAT64, dtype) for part in parts]

    def attempt() -> Held | list[Held]:
        source = array_of(call.frame.values, a)
        call.frame.spend(math.prod(source.shape) * _CYCLES)
        if len(source.shape) == 2:
            return [*of_matrix(source)]
        call.decline_if(source.shape[0] < 1)
        result = call.new_result(source.shape[:1])
        for index in code.loop(0, source.shape[0]):
            arithmetic.store(code, of_matrix(_one(source, index))[0], result.address([index]))
        return result

    return attempt


def _cholesky(call: NativeCall) -> Callable[[], Held]:
    code, a = call.code, _operand(call, "a", range(2, 3))
    call.require_default("upper", False)
    call.require_results((_result_dtype(a), 2))

    def attempt() -> Held:
        matrix, rows, least = _square(call, array_of(call.frame.values, a), a.dtype)
        call.frame.spend(rows * rows * _CYCLES)
        for column in code.loop(0, rows):
            for row in code.loop(column, rows):
                rest = Variable(code, "double", matrix[row, column])
                for k in code.loop(0, column):
                    rest.value = _minus_product(code, rest.value, matrix[row, k], matrix[column, k])
                matrix[row, column] = rest.value
            call.decline_if(code.compare("ule", matrix[column, column], least))
            matrix[column, column] = root = code.intrinsic("double", "sqrt.f64", matrix[column, column])
            for row in code.loop(column + 1, rows):
                matrix[row, column] = code.binary("fdiv", matrix[row, column], root)
                matrix[column, row] = call.real(0)
        _copy_out(call, matrix, 0, result := call.new_result((rows, rows)))
        return result

    return attempt


SHORTCUTS: dict[str, Shortcut] = {
    "numpy.linalg.solve": functools.partial(_solve, inverts=False),
    "numpy.linalg.inv": functools.partial(_solve, inverts=True),
    "numpy.linalg.det": functools.partial(_determinant, as_logarithm=False),
    "numpy.linalg.slogdet": functools.partial(_determinant, as_logarithm=True),
    "numpy.linalg.cholesky": _cholesky,
}
