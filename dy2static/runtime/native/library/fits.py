"""`lstsq`, `polyfit` and `pinv`. A small problem of full rank is solved in line, and any other by LAPACK."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from dy2static.ir import primitives
from dy2static.ir.analysis.queries import count_uses
from dy2static.ir.program import Program, Value
from dy2static.ir.types import FLOAT64, INT64, DType
from dy2static.runtime.native import arithmetic
from dy2static.runtime.native.emitter import WORD, Field, Flag, Int, Val, Variable
from dy2static.runtime.native.kernels.loops import copy_array
from dy2static.runtime.native.library import householder
from dy2static.runtime.native.library.calls import NativeCall, Shortcut, require
from dy2static.runtime.native.library.householder import Columns, total
from dy2static.runtime.native.library.lapack import Routine, decline_odd_size, decline_unless_finite, finite_copy
from dy2static.runtime.native.values import Array, Held

_MOST_OWN_WORK = 1 << 14  # multiplications
_MOST_OWN_ROWS = 512  # a longer sum, taken in order, would lose digits
_DOUBLE, _RANK = Field(0, "double"), np.dtype(np.int32)
_NOT_GIVEN = vars(np)["_NoValue"]


def mark_unread_singular_values(program: Program) -> None:
    """`lstsq` can do without LAPACK only if nothing reads them."""
    fits = [op for op in program.body.walk() if op.primitive is primitives.host]
    if fits := [op for op in fits if op.attrs["call"].function is np.linalg.lstsq and op.results]:
        uses = count_uses(program)
        for op in fits:
            op.attrs["needs_singular_values"] = uses[op.results[-1]] > 0


def _at(array: Array, *indices: Int) -> Val:
    return array.address(indices)[_DOUBLE]


def _as_matrix(array: Array) -> Array:
    """A vector as one column."""
    return array if len(array.shape) == 2 else array._replace(shape=(*array.shape, 1), strides=(*array.strides, WORD))


def _places(call: NativeCall, shape: tuple[Int, ...]) -> Iterator[tuple[Int, Int]]:
    for column in call.code.loop(0, shape[1]):
        for row in call.code.loop(0, shape[0]):
            yield row, column


def _cut_off(call: NativeCall, given: Any) -> Value | None:
    return None if given is None else call.tensor(given, "iuf")


@contextlib.contextmanager
def _in_line(call: NativeCall, a: Array, sides: Int, side: Callable[[Int, Int], Val], rcond: Val) -> Iterator[Columns]:
    """The block runs if the problem has been solved without LAPACK, and gets the sides as `householder` leaves them."""
    code, (rows, unknowns) = call.code, a.shape
    is_small = (rows * unknowns * (unknowns + sides) <= _MOST_OWN_WORK) & (rows <= _MOST_OWN_ROWS)
    is_tried = is_small & (rows >= unknowns)
    room = call.scratch(FLOAT64, [code.select(is_tried, rows * (unknowns + sides + 1), 0).folded])
    call.frame.spend(_MOST_OWN_WORK // 16)
    with code.when(is_tried):
        matrix = Columns(code, room.data, rows)
        solutions = Columns(code, room.data + rows * unknowns * WORD, rows)
        for place in _places(call, a.shape):
            matrix[place] = _at(a, *place)
        for place in _places(call, (rows, sides)):
            solutions[place] = side(*place)
        with code.when(householder.solve(call, matrix, unknowns, sides, rcond)):
            yield solutions


def _least_squares(
    call: NativeCall, routine: Routine, a: Array, b: Array, rcond: Val, *, needs_singular_values: bool
) -> tuple[Array, Array, Val, Array]:
    """The solutions as columns, their residuals, the rank and the singular values."""
    code, (rows, unknowns), sides = call.code, a.shape, b.shape[1]
    decline_odd_size(call, [unknowns, sides])
    x, residuals = call.scratch(FLOAT64, [unknowns, sides]), call.scratch(FLOAT64, [sides])
    singular = call.scratch(FLOAT64, [code.minimum(rows, unknowns)])
    cut_off, rank, done = code.reserve("double"), code.reserve("i32"), code.name()
    if not needs_singular_values:
        with _in_line(call, a, sides, lambda *place: _at(b, *place), rcond) as solved:
            for place in _places(call, x.shape):
                x.address(place)[_DOUBLE] = solved[place]
            for side in code.loop(0, sides):
                rest = ((solved[row, side], solved[row, side]) for row in code.loop(unknowns, rows))
                residuals.address([side])[_DOUBLE] = total(call, rest)
            code.store(code.convert("trunc", code.lift(unknowns), "i32"), rank)
            code.leave(f"br label {done}")
    with code.when(True):
        cut_off[_DOUBLE] = rcond
        routine.run(call, [a, b, Array(None, cut_off, (), ()), x, residuals, Array(None, rank, (), ()), singular])
    code.place(done)
    decline_unless_finite(call, x, FLOAT64)
    return x, residuals, code.convert("sext", code.load("i32", rank), "i64"), singular


def _result(call: NativeCall, source: Array, place: int = 0) -> Array:
    result = call.new_result(source.shape, place)
    copy_array(call.frame.values, FLOAT64, source, result, call.op.results[place].dtype)
    return result


def _first_axes(array: Array, count: int) -> Array:
    return array._replace(shape=array.shape[:count], strides=array.strides[:count])


def _times(call: NativeCall, count: Int, dtype: DType) -> Val:
    """So many of a dtype's epsilon."""
    whole = arithmetic.cast(call.code, (call.code.lift(count),), INT64, FLOAT64)[0]
    return call.code.binary("fmul", whole, call.real(float(np.finfo(dtype).eps)))


def _lstsq(call: NativeCall) -> Callable[[], list[Held]]:
    code, routine, rcond = call.code, Routine("lstsq", FLOAT64), _cut_off(call, call.arguments["rcond"])
    a, b = call.tensor(call.arguments["a"], "iuf", range(2, 3)), call.tensor(call.arguments["b"], "iuf", range(1, 3))
    dtype = a.dtype if a.dtype == b.dtype == np.float32 else FLOAT64
    call.require_results((dtype, b.tensor.ndim), (dtype, 1), (_RANK, 0), (dtype, 1))
    needs_values = call.op.attrs.get("needs_singular_values", True)

    def attempt() -> list[Held]:
        matrix, sides = finite_copy(call, a), _as_matrix(finite_copy(call, b))
        rows, unknowns = matrix.shape
        call.decline_if(code.compare("ne", rows, sides.shape[0]))
        cut_off = call.scalar(rcond, FLOAT64) if rcond else _times(call, code.maximum(rows, unknowns), FLOAT64)
        x, residuals, rank, values = _least_squares(
            call, routine, matrix, sides, cut_off, needs_singular_values=needs_values
        )
        residuals = residuals._replace(shape=(code.select(rank.equals(unknowns) & (rows > unknowns), x.shape[1], 0),))
        solutions, residuals = _result(call, _first_axes(x, b.tensor.ndim)), _result(call, residuals, 1)
        return [solutions, residuals, (code.convert("trunc", rank, "i32"),), _result(call, values, 3)]

    return attempt


def _polyfit(call: NativeCall) -> Callable[[], Held]:
    code, arguments, routine = call.code, call.arguments, Routine("lstsq", FLOAT64)
    x, y = call.tensor(arguments["x"], "iuf", range(1, 2)), call.tensor(arguments["y"], "iuf", range(1, 3))
    degree, rcond = call.tensor(arguments["deg"], "i"), _cut_off(call, arguments["rcond"])
    weights = None if arguments["w"] is None else call.tensor(arguments["w"], "iuf", range(1, 2))
    require(not weights or y.dtype != np.float32)  # NumPy would round their products
    call.option("full", False)
    call.option("cov", False)
    call.require_results((FLOAT64, y.tensor.ndim))

    def attempt() -> Held:
        points, sides = finite_copy(call, x), _as_matrix(finite_copy(call, y))
        factors = finite_copy(call, weights) if weights else points
        (rows,), order = points.shape, call.scalar(degree, INT64).folded
        call.decline_if(code.compare("ne", rows, sides.shape[0]) | code.compare("ne", rows, factors.shape[0]))
        call.decline_if(code.compare("uge", order, rows))
        order += 1
        decline_odd_size(call, [rows, order])
        powers, scales = call.scratch(FLOAT64, [rows, order]), call.scratch(FLOAT64, [order])
        for row in code.loop(0, rows):
            power, weight = Variable(code, "double", call.real(1)), _at(factors, row) if weights else call.real(1)
            for exponent in code.loop(0, order):
                powers.address([row, order - 1 - exponent])[_DOUBLE] = code.binary("fmul", power.value, weight)
                power.value = code.binary("fmul", power.value, _at(points, row))
            for side in code.loop(0, sides.shape[1] if weights else 0):
                sides.address([row, side])[_DOUBLE] = code.binary("fmul", _at(sides, row, side), weight)
        for column in code.loop(0, order):
            squares = total(call, ((_at(powers, row, column),) * 2 for row in code.loop(0, rows)))
            scales.address([column])[_DOUBLE] = code.intrinsic("double", "sqrt.f64", squares)
        for row, column in _places(call, powers.shape):
            powers.address([row, column])[_DOUBLE] = code.binary("fdiv", _at(powers, row, column), _at(scales, column))
        for scaled in (powers, scales, sides) if weights else (powers, scales):
            decline_unless_finite(call, scaled, FLOAT64)
        cut_off = (
            call.scalar(rcond, FLOAT64) if rcond else _times(call, rows, x.dtype if x.dtype.kind == "f" else FLOAT64)
        )
        fitted, _, rank, _ = _least_squares(call, routine, powers, sides, cut_off, needs_singular_values=False)
        call.decline_if(rank.differs(order))  # NumPy warns
        for row, side in _places(call, fitted.shape):
            fitted.address([row, side])[_DOUBLE] = code.binary("fdiv", _at(fitted, row, side), _at(scales, row))
        return _result(call, _first_axes(fitted, y.tensor.ndim))

    return attempt


def _transposed_if(call: NativeCall, test: Flag, array: Array) -> Array:
    shape, strides = (tuple(call.code.select(test, *pair).folded for pair in (axes[::-1], axes)) for axes in array[2:])
    return array._replace(shape=shape, strides=strides)


def _pinv(call: NativeCall) -> Callable[[], Held]:
    code, arguments, routine = call.code, call.arguments, Routine("svd_s", FLOAT64)
    a = call.tensor(arguments["a"], "iuf", range(2, 3))
    call.option("hermitian", False)
    given = [each for each in (arguments["rcond"], arguments["rtol"]) if each is not None and each is not _NOT_GIVEN]
    require(arguments["rtol"] is _NOT_GIVEN or (arguments["rcond"] is None and given))
    rcond = call.tensor(given[0] if given else 1e-15, "iuf")
    call.require_results((a.dtype if a.dtype.kind == "f" else FLOAT64, 2))

    def unit(row: Int, column: Int) -> Val:
        return code.select(code.equal(row, column), call.real(1), call.real(0))

    def attempt() -> Held:
        matrix, cut_off, done = finite_copy(call, a), call.scalar(rcond, FLOAT64), code.name()
        call.decline_if(code.compare("ult", cut_off, call.real(0)))
        rows, columns = matrix.shape
        inverse, count = call.scratch(FLOAT64, [columns, rows]), code.minimum(rows, columns)
        u, values, v = (call.scratch(FLOAT64, shape) for shape in ([rows, count], [count], [count, columns]))
        tall, wide = (_transposed_if(call, rows < columns, each) for each in (matrix, inverse))
        with _in_line(call, tall, tall.shape[0], unit, cut_off) as solved:
            for place in _places(call, wide.shape):
                wide.address(place)[_DOUBLE] = solved[place]
            code.leave(f"br label {done}")
        with code.when(True):
            call.decline_if(rows * columns * count > 16 * _MOST_OWN_WORK)  # BLAS is quicker at the product
            routine.run(call, [matrix, u, values, v])
            decline_unless_finite(call, values, FLOAT64)
            least = code.binary("fmul", cut_off, _at(values, 0))
            for k in code.loop(0, count):
                reciprocal = code.binary("fdiv", call.real(1), _at(values, k))
                kept = code.select(code.compare("ogt", _at(values, k), least), reciprocal, call.real(0))
                for row in code.loop(0, rows):
                    u.address([row, k])[_DOUBLE] = code.binary("fmul", _at(u, row, k), kept)
            for column, row in _places(call, inverse.shape):
                terms = ((_at(v, k, column), _at(u, row, k)) for k in code.loop(0, count))
                inverse.address([column, row])[_DOUBLE] = total(call, terms)
        code.place(done)
        return _result(call, inverse)

    return attempt


SHORTCUTS: dict[str, Shortcut] = {"numpy.linalg.lstsq": _lstsq, "numpy.polyfit": _polyfit, "numpy.linalg.pinv": _pinv}
