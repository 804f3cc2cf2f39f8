"""The usual solves and factors of `scipy.linalg`, whose checks of their arguments take longer than a small matrix does.

Only float64 is served, since SciPy computes in the precision that it is given.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from dy2static.ir.program import Value
from dy2static.ir.types import BOOL, FLOAT64
from dy2static.runtime.native.emitter import WORD, Flag, Int, Val, Variable
from dy2static.runtime.native.expressions import array_of
from dy2static.runtime.native.kernels.loops import copy_array
from dy2static.runtime.native.library import solves
from dy2static.runtime.native.library.calls import NativeCall, Shortcut, require
from dy2static.runtime.native.library.lapack import decline_odd_size, decline_unless_finite
from dy2static.runtime.native.library.small_matrices import (
    CYCLES,
    Matrix,
    copy_out,
    eliminate,
    factor,
    fill,
    magnitude,
    minus_product,
    set_identity,
    small_operand,
    square_copy,
)
from dy2static.runtime.native.values import Array, Held

_WORST_CONDITION = 1e14  # an estimate from above. SciPy warns from 4.5e15 on
_MOST_PRODUCTS = 1 << 15  # from which BLAS is faster, even by way of Python


def _matrix(call: NativeCall, name: str, ranks: range = range(2, 3)) -> Value:
    for option in call.arguments:
        if option.startswith("overwrite_") or option == "transposed":
            call.option(option, False)
    require((value := small_operand(call, name, ranks)).dtype == FLOAT64)
    return value


def _right_side(call: NativeCall) -> Value:
    require((b := call.tensor(call.arguments["b"], "f", range(1, 3))).dtype == FLOAT64)
    call.require_results((FLOAT64, b.tensor.ndim))
    return b


def _transposed(array: Array) -> Array:
    return Array(None, array.data, array.shape[::-1], array.strides[::-1])


def _places(call: NativeCall, rows: Int, *, above: bool = False) -> Any:
    """Loops over all places of a square matrix, or over those above its diagonal."""
    code = call.code
    return ((row, column) for row in code.loop(0, rows) for column in code.loop(row + 1 if above else 0, rows))


def _size_of(call: NativeCall, matrix: Matrix, rows: Int, first_column: Int) -> Val:
    code, total = call.code, Variable(call.code, "double", call.real(0))
    for row, column in _places(call, rows):
        total.value = code.binary("fadd", total.value, magnitude(code, matrix[row, first_column + column]))
    return total.value


def _solve(call: NativeCall, *, inverts: bool) -> Callable[[], Held]:
    code, values, a = call.code, call.frame.values, _matrix(call, "a")
    b = a if inverts else _matrix(call, "b", range(1, 3))
    is_definite = call.option("assume_a", None, "gen", "general", "pos", "positive definite") not in (
        None,
        "gen",
        "general",
    )
    is_lower = is_definite and call.option("lower", False, True)
    call.require_results((FLOAT64, b.tensor.ndim))

    def loaded() -> tuple[Matrix, Int, Val]:
        """Of a positive definite matrix, only one triangle counts."""
        source = array_of(values, a)
        matrix, rows, least = square_copy(call, source if is_lower or not is_definite else _transposed(source), FLOAT64)
        for row, column in _places(call, rows, above=True) if is_definite else ():
            matrix[row, column] = matrix[column, row]
        return matrix, rows, least

    def attempt() -> Held:
        if is_definite:
            factor(call, *loaded())
        matrix, rows, least = loaded()
        call.frame.spend(rows * rows * 3 * CYCLES)
        size = _size_of(call, matrix, rows, 0)
        set_identity(call, matrix, rows)
        eliminate(call, matrix, rows, rows, least)
        condition = code.binary("fmul", size, _size_of(call, matrix, rows, rows))
        call.decline_if(code.compare("ugt", condition, call.real(_WORST_CONDITION)))
        right = array_of(values, b)
        if not inverts:
            matrix, rows, least = loaded()
            columns, _ = fill(call, matrix, right, FLOAT64, rows, rows)
            call.decline_if(columns < 1)
            eliminate(call, matrix, rows, columns, least)
        copy_out(call, matrix, rows, result := call.new_result(right.shape))
        return result

    return attempt


def _determinant(call: NativeCall) -> Callable[[], Held | list[Held]]:
    _matrix(call, "a")
    return solves.determinant(call, as_logarithm=False)


def _cholesky(call: NativeCall, *, gives_side: bool) -> Callable[[], list[Held]]:
    code, a, is_lower = call.code, _matrix(call, "a"), call.option("lower", False, True)
    call.require_results((FLOAT64, 2), *[(BOOL, 0)] * gives_side)
    keeps_the_rest = gives_side and call.host.function(np.eye(2) + 1)[0][1, 0] != 0  # which differs between releases

    def attempt() -> list[Held]:
        given = array_of(call.frame.values, a)
        source = given if is_lower else _transposed(given)
        matrix, rows, least = square_copy(call, source, FLOAT64)
        factor(call, matrix, rows, least)
        for row, column in _places(call, rows, above=True) if keeps_the_rest else ():
            matrix[row, column] = code.load("double", source.address([row, column]))
        result = call.new_result((rows, rows))
        copy_out(call, matrix, 0, result if is_lower else _transposed(result))
        return [result, *[(code.lift(is_lower),)] * gives_side]

    return attempt


def _substituted(
    call: NativeCall, triangle: Value, b: Value, *passes: tuple[Flag, Flag], is_unit: bool = False
) -> Array:
    """Each pass solves with the triangle or its transpose, and is told that and whether it is then a lower one."""
    code, values = call.code, call.frame.values
    source, right = array_of(values, triangle), array_of(values, b)
    matrix, rows, _ = square_copy(call, source, FLOAT64)
    decline_odd_size(call, right.shape)
    columns = math.prod(right.shape[1:])
    call.decline_if(code.compare("ne", right.shape[0], rows) | (rows * rows * columns > 2 * _MOST_PRODUCTS))
    call.frame.spend(rows * rows * columns)
    copy_array(values, FLOAT64, right, result := call.new_result(right.shape))

    def place(row: Int, column: Int) -> Val:
        return result.data + (row * columns + column) * WORD

    for is_transposed, is_lower in passes:
        for step in code.loop(0, rows):
            row = code.select(is_lower, step, rows - 1 - step)
            for earlier in code.loop(0, step):
                k = code.select(is_lower, earlier, rows - 1 - earlier)
                entry = code.select(is_transposed, matrix[k, row], matrix[row, k])
                for column in code.loop(0, columns):
                    known, rest = (code.load("double", place(each, column)) for each in (k, row))
                    code.store(minus_product(code, rest, entry, known), place(row, column))
            for column in code.loop(0, 0 if is_unit else columns):
                code.store(
                    code.binary("fdiv", code.load("double", place(row, column)), matrix[row, row]), place(row, column)
                )
    decline_unless_finite(call, result, FLOAT64)  # as after a zero on the diagonal
    return result


def _solve_triangular(call: NativeCall) -> Callable[[], Held]:
    a, b = _matrix(call, "a"), _right_side(call)
    is_transposed = call.option("trans", 0, 1, 2, "N", "T", "C") not in (0, "N")
    is_lower, is_unit = (call.option(name, False, True) for name in ("lower", "unit_diagonal"))
    return lambda: _substituted(call, a, b, (is_transposed, is_lower != is_transposed), is_unit=is_unit)


def _solve_by_factor(call: NativeCall) -> Callable[[], Held]:
    require(type(pair := call.arguments["c_and_lower"]) in (tuple, list) and len(pair) == 2)
    call.arguments["c"], side = pair
    triangle, b = _matrix(call, "c"), _right_side(call)
    side = side if type(side) is bool else call.tensor(side, "b")

    def attempt() -> Held:
        is_lower = side if type(side) is bool else call.scalar(side, BOOL)
        is_upper = not is_lower if type(is_lower) is bool else ~is_lower
        return _substituted(call, triangle, b, (is_upper, True), (is_lower, False))

    return attempt


SHORTCUTS: dict[str, Shortcut] = {
    "scipy.linalg.solve": functools.partial(_solve, inverts=False),
    "scipy.linalg.inv": functools.partial(_solve, inverts=True),
    "scipy.linalg.det": _determinant,
    "scipy.linalg.cholesky": functools.partial(_cholesky, gives_side=False),
    "scipy.linalg.cho_factor": functools.partial(_cholesky, gives_side=True),
    "scipy.linalg.cho_solve": _solve_by_factor,
    "scipy.linalg.solve_triangular": _solve_triangular,
}
