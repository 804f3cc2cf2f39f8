"""Products of matrices: a kernel of our own for middling sizes, and NumPy's BLAS for the rest.

The kernel shares the threads of the loops around it, where BLAS's threads would compete with those.
"""

from __future__ import annotations

import functools
import platform
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dy2static.ir.program import Op
from dy2static.ir.types import DType
from dy2static.runtime.native import arithmetic, machine
from dy2static.runtime.native.emitter import WORD, Emitter, Field, Int, Val, Variable
from dy2static.runtime.native.frame import Frame
from dy2static.runtime.native.kernels.expressions import array_of
from dy2static.runtime.native.kernels.tasks import divide_up, launch
from dy2static.runtime.native.threads import MOST_TASKS
from dy2static.runtime.native.values import Array

_LARGEST_OWN = 1 << 26  # multiplications
_TASK_PRODUCTS = 1 << 18
_ROWS = 6  # of the tile that registers hold
_ROW_BLOCK, _DEPTH_BLOCK = 32 * _ROWS, 256  # of the part of the left matrix that stays in the second cache


class _Job(NamedTuple):
    """`c = a @ b` for a contiguous `c`, and the rows and columns of one task's share."""

    a: Val
    b: Val
    c: Val
    a_down: Int
    a_across: Int
    b_down: Int
    b_across: Int
    rows: Int
    depth: Int
    columns: Int
    row_share: Int
    column_share: Int


def emit_matmul(frame: Frame, op: Op) -> None:
    code, dtype = frame.code, op.result.dtype
    arrays = [*(array_of(frame.values, operand) for operand in op.operands), frame.new_array(op.result)]
    *leading, rows, columns = arrays[-1].shape
    sizes = [rows, arrays[0].shape[-1], columns]
    work = code.product(sizes, 1 << 62)
    frame.spend(code.product([work, *leading], 1 << 62) // 16)
    is_own: bool | Val = False
    if dtype in (np.float32, np.float64):
        is_own = (rows > 3) & (columns > 3) & (work > 0) & (work <= _LARGEST_OWN)

    def multiply(indices: list[Int]) -> None:
        if len(indices) < len(leading):
            for index in code.loop(0, leading[len(indices)]):
                multiply([*indices, index])
            return
        matrices = [Array(None, array.address(indices), array.shape[-2:], array.strides[-2:]) for array in arrays]
        for side in code.branches(is_own):
            (_own_product if side else _numpy_product)(frame, dtype, matrices, sizes, work)

    multiply([])


def _numpy_product(frame: Frame, dtype: DType, matrices: Sequence[Array], sizes: Sequence[Int], work: Int) -> None:
    with frame.code.when(work >= _TASK_PRODUCTS):
        frame.code.run("release_gil", frame.context)
    steps = [0, 0, 0, *(stride for matrix in matrices for stride in matrix.strides)]
    arithmetic.call_inner_loop(frame.code, np.matmul, (dtype, dtype), [m.data for m in matrices], [1, *sizes], steps)


def _own_product(frame: Frame, dtype: DType, matrices: Sequence[Array], sizes: Sequence[Int], work: Int) -> None:
    code, (a, b, c), (rows, _, columns), lanes = frame.code, matrices, sizes, _lanes(dtype)
    wanted = code.maximum(code.minimum(work // _TASK_PRODUCTS, MOST_TASKS), 1)
    column_share = divide_up(divide_up(columns, wanted), lanes) * lanes
    across = divide_up(columns, column_share)
    row_share = code.maximum(divide_up(divide_up(rows, wanted // across), _ROWS) * _ROWS, _ROW_BLOCK // 2)
    job = code.reserve(f"[{len(_Job._fields)} x i64]")
    for position, word in enumerate((a.data, b.data, c.data, *a.strides, *b.strides, *sizes, row_share, column_share)):
        job[Field(position * WORD)] = word
    launch(frame, code.symbol(f"product.{dtype}", _task_address(dtype)), job, across * divide_up(rows, row_share))


def _lanes(dtype: DType) -> int:
    """The columns of the tile that registers hold."""
    has_32_registers = machine.vector_bytes() == 64 or platform.machine().lower() in ("aarch64", "arm64")
    return (4 if has_32_registers else 2) * machine.vector_bytes() // dtype.itemsize


@functools.cache
def _task_address(dtype: DType) -> int:
    code = Emitter()
    with code.function("task", "void", "ptr", "i64", "i64") as (words, index, _):
        job = _Job(*(words[Field(n * WORD, "ptr" if n < 3 else "i64")] for n in range(len(_Job._fields))))
        _Task(code, dtype, job).emit(index)
    return int(machine.keep_forever(machine.load(code.text(), ["task"], {}))["task"])


class _Task:
    """Copies a strip of `b` to the stack, and runs down the rows of `a` with it."""

    def __init__(self, code: Emitter, dtype: DType, job: _Job) -> None:
        self._code, self._dtype, self._job, self._lanes = code, dtype, job, _lanes(dtype)
        self._element = arithmetic.part_type(dtype)
        self._vector = arithmetic.vector(self._element, self._lanes)
        self._strip, self._strip_row = (
            code.reserve(f"[{_DEPTH_BLOCK} x {self._vector}]", 64),
            self._lanes * dtype.itemsize,
        )

    def emit(self, index: Val) -> None:
        code, job = self._code, self._job
        across = divide_up(job.columns, job.column_share)
        first_row, first_column = index // across * job.row_share, (index - index // across * across) * job.column_share
        end_row = code.minimum(first_row + job.row_share, job.rows)
        end_column = code.minimum(first_column + job.column_share, job.columns)
        for top in code.loop(first_row, end_row, _ROW_BLOCK):
            bottom = code.minimum(top + _ROW_BLOCK, end_row)
            for start in code.loop(0, job.depth, _DEPTH_BLOCK):
                depth = code.minimum(job.depth - start, _DEPTH_BLOCK)
                for column in code.loop(first_column, end_column, self._lanes):
                    width = code.lift(code.minimum(end_column - column, self._lanes))
                    self._copy_strip(job.b + start * job.b_down + column * job.b_across, depth, width)
                    for row in code.loop(top, bottom, _ROWS):
                        rows = [code.minimum(row + n, bottom - 1) for n in range(_ROWS)]  # the last may repeat
                        self._tile(rows, start, depth, column, width)

    def _copy_strip(self, source: Val, depth: Int, width: Val) -> None:
        code, job, size = self._code, self._job, self._dtype.itemsize
        for is_whole in code.branches(width.equals(self._lanes) & code.equal(job.b_across, size)):
            for row in code.loop(0, depth):
                target, start = self._strip + row * self._strip_row, source + row * job.b_down
                if is_whole:
                    code.store(code.load(self._vector, start), target)
                    continue
                code.store(arithmetic.constant(code, 0, self._dtype, self._lanes)[0], target)
                for column in code.loop(0, width):
                    code.store(code.load(self._element, start + column * job.b_across), target + column * size)

    def _tile(self, rows: Sequence[Int], start: Int, depth: Int, column: Int, width: Val) -> None:
        code, job, dtype, lanes = self._code, self._job, self._dtype, self._lanes
        places = [job.c + (row * job.columns + column) * dtype.itemsize for row in rows]
        (zeros,) = arithmetic.constant(code, 0, dtype, lanes)
        sums = [Variable(code, self._vector, zeros) for _ in rows]
        narrow_width = arithmetic.splat(code, (code.convert("trunc", width, "i32"),), lanes)[0]
        inside, alignment = arithmetic.integers(code, "i32", range(lanes)) < narrow_width, code.lift(1, "i32")
        suffix = f"v{lanes}f{8 * dtype.itemsize}.p0"
        with code.when(start > 0):
            for total, place in zip(sums, places):
                total.value = code.call(self._vector, f"llvm.masked.load.{suffix}", place, alignment, inside, zeros)
        for step in code.loop(0, depth):
            strip_row = code.load(self._vector, self._strip + step * self._strip_row)
            for total, row in zip(sums, rows):
                element = code.load(
                    self._element, job.a + start * job.a_across + row * job.a_down + step * job.a_across
                )
                factor = arithmetic.splat(code, (element,), lanes)
                (total.value,) = arithmetic.multiply_add(code, dtype, factor, (strip_row,), (total.value,))
        for is_whole in code.branches(width.equals(lanes)):
            for total, place in zip(sums, places):
                if is_whole:
                    code.store(total.value, place)
                else:
                    code.run(f"llvm.masked.store.{suffix}", total.value, place, alignment, inside)
