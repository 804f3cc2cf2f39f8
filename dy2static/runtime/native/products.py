"""Products of matrices: a kernel of our own for middling sizes, and NumPy's BLAS for the rest.

The kernel shares the threads of the loops around it, where BLAS's threads would compete with those.
"""

from __future__ import annotations

import functools
import math
import operator
import platform
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dy2static.ir import primitives
from dy2static.ir.program import Op, Program, Value
from dy2static.ir.types import DType
from dy2static.runtime.native import arithmetic, machine
from dy2static.runtime.native.emitter import WORD, Emitter, Field, Int, Val, Variable
from dy2static.runtime.native.expressions import array_of
from dy2static.runtime.native.frame import Frame
from dy2static.runtime.native.kernels.loops import copy_array
from dy2static.runtime.native.kernels.tasks import divide_up, launch
from dy2static.runtime.native.relocation import relocatable
from dy2static.runtime.native.support.layouts import Buffer, Order
from dy2static.runtime.native.surroundings import cached_text
from dy2static.runtime.native.threads import MOST_TASKS
from dy2static.runtime.native.values import Array, c_strides

_LARGEST_OWN, _LARGEST_BESIDE_BLAS = 1 << 26, 1 << 21  # multiplications
_TASK_PRODUCTS = 1 << 18
_ROWS = 6  # of the tile that registers hold
_LONGEST_UNCOPIED_ROW = 256  # bytes; longer rows of the right matrix would crowd into a few sets of the cache
_PREFETCHED = 2  # rows of the right matrix for each of the left
_SQUARE = 4  # the side of the blocks that are transposed in registers
_ROW_BLOCK, _DEPTH_BLOCK = 32 * _ROWS, 256  # of the part of the left matrix that stays in the second cache


class _Job(NamedTuple):
    """`c = a @ b` for a stack of matrices. Each `c` is contiguous, and is cut into blocks that tasks share out."""

    a: Val
    b: Val
    c: Val
    a_next: Int
    b_next: Int
    c_next: Int
    a_down: Int
    a_across: Int
    b_down: Int
    b_across: Int
    rows: Int
    depth: Int
    columns: Int
    row_share: Int
    column_share: Int
    blocks: Int
    block_share: Int


def mark_products_beside_blas(program: Program) -> None:
    """After a large product BLAS's threads keep their cores for a while, so they take the middling ones too."""
    products = [op for op in program.body.walk() if op.primitive is primitives.matmul]
    sizes = ((*op.result.tensor.shape[-2:], op.operands[0].tensor.shape[-1]) for op in products)
    if any(1 not in size and math.prod(n if isinstance(n, int) else 0 for n in size) > _LARGEST_OWN for size in sizes):
        for op in products:
            op.attrs = op.attrs | {"largest_own": _LARGEST_BESIDE_BLAS}


def emit_matmul(frame: Frame, op: Op) -> None:
    code, dtype = frame.code, op.result.dtype
    operands = [_aligned(frame, op, operand) for operand in op.operands]
    arrays = [*operands, frame.new_array(op.result)]
    *leading, rows, columns = arrays[-1].shape
    sizes = [rows, arrays[0].shape[-1], columns]
    work = code.product(sizes, 1 << 62)
    frame.spend(code.product([work, *leading], 1 << 62) // 16)
    is_own: bool | Val = False
    if dtype in (np.float32, np.float64):
        is_own = (rows > 1) & (columns > 3) & (work > 0) & (work <= op.attrs.get("largest_own", _LARGEST_OWN))

    # The longest leading axis goes with each call, so that threads can share it.
    stacked = max(range(len(leading)), key=lambda axis: _known_or_long(leading[axis]), default=None)

    def multiply(indices: list[Int]) -> None:
        if len(indices) < len(leading):
            for index in code.loop(0, 1 if len(indices) == stacked else leading[len(indices)]):
                multiply([*indices, index])
            return
        count = 1 if stacked is None else leading[stacked]
        stacks = [
            Array(None, a.address(indices), (count, *a.shape[-2:]), (a.strides[stacked or 0], *a.strides[-2:]))
            for a in arrays
        ]
        for side in code.branches(is_own):
            (_own_product if side else _numpy_product)(frame, dtype, stacks, [count, *sizes], work)

    multiply([])
    for operand in operands:
        frame.release(operand.owner)


def _aligned(frame: Frame, op: Op, operand: Value) -> Array:
    """The operand, or a copy if it is misaligned, which BLAS does not allow. Any owner is the caller's to release."""
    code, facts, array = frame.code, frame.values.facts, array_of(frame.values, operand)
    if all(facts.orders.get(root) is not Order.ANY for root in facts.aliases.roots(operand)):
        return array._replace(owner=None)
    offsets = functools.reduce(operator.or_, array.strides, code.convert("ptrtoint", array.data, "i64"))
    is_misaligned, size = (offsets & (operand.dtype.alignment - 1)).differs(0), operand.dtype.itemsize
    owner = frame.allocate([code.select(is_misaligned, size, 0), *array.shape], op)
    copy = Array(owner, owner + Buffer.SIZE, array.shape, c_strides(array.shape, size))
    with code.when(is_misaligned, rarely=True):
        copy_array(frame.values, operand.dtype, array, copy)
    strides = tuple(code.select(is_misaligned, *pair) for pair in zip(copy.strides, array.strides))
    return Array(owner, code.select(is_misaligned, copy.data, array.data), array.shape, strides)


def _known_or_long(length: Int) -> float:
    return length if isinstance(length, int) else math.inf


def _numpy_product(frame: Frame, dtype: DType, stacks: Sequence[Array], sizes: Sequence[Int], work: Int) -> None:
    with frame.code.when(work * sizes[0] >= _TASK_PRODUCTS):
        frame.code.run("release_gil", frame.context)
    steps = [*(stack.strides[0] for stack in stacks), *(stride for stack in stacks for stride in stack.strides[1:])]
    arithmetic.call_inner_loop(frame.code, np.matmul, (dtype, dtype), [stack.data for stack in stacks], sizes, steps)


def _own_product(frame: Frame, dtype: DType, stacks: Sequence[Array], sizes: Sequence[Int], work: Int) -> None:
    code, (a, b, _), (count, rows, _, columns) = frame.code, stacks, sizes
    lanes, task = _tile_for(code, dtype, columns)
    tasks = code.maximum(code.minimum(work * count // _TASK_PRODUCTS, MOST_TASKS), 1)
    wanted = divide_up(tasks, code.maximum(count, 1))  # blocks of each matrix
    column_share = divide_up(divide_up(columns, wanted), lanes) * lanes
    across = divide_up(columns, column_share)
    row_share = code.maximum(divide_up(divide_up(rows, wanted // across), _ROWS) * _ROWS, _ROW_BLOCK // 2)
    blocks = count * across * divide_up(rows, row_share)
    block_share = code.maximum(divide_up(blocks, tasks), 1)
    words = [*(stack.data for stack in stacks), *(stack.strides[0] for stack in stacks), *a.strides[1:], *b.strides[1:]]
    job = code.reserve(f"[{len(_Job._fields)} x i64]")
    for position, word in enumerate((*words, *sizes[1:], row_share, column_share, blocks, block_share)):
        job[Field(position * WORD)] = word
    launch(frame, task, job, divide_up(blocks, block_share))


def _tile_for(code: Emitter, dtype: DType, columns: Int) -> tuple[Int, Val]:
    """The columns of the tile that registers hold, and the task that uses it. A narrow one has fewer idle lanes."""

    def task(lanes: int) -> Val:
        return code.symbol(f"product.{dtype}.{lanes}", _task_address(dtype, lanes))

    has_32_registers = machine.vector_bytes() == 64 or platform.machine().lower() in ("aarch64", "arm64")
    register = machine.vector_bytes() // dtype.itemsize
    widest, narrow = (4 if has_32_registers else 2) * register, max(register, _SQUARE)
    if isinstance(columns, Val):
        is_narrow = columns <= widest - narrow
        return code.select(is_narrow, narrow, widest), code.select(is_narrow, task(narrow), task(widest))
    widths = [width for width in (widest, widest // 2, widest // 4, widest // 8) if width >= _SQUARE]
    lanes = min(widths, key=lambda width: -(-columns // width) * (width + register // 2))
    return lanes, task(lanes)


@relocatable
@functools.cache
def _task_address(dtype: DType, lanes: int) -> int:
    text, _ = cached_text(f"product {dtype} {lanes}", functools.partial(_define_task, dtype, lanes))
    return int(machine.keep_forever(machine.load(text, ["task"], {}))["task"])


def _define_task(dtype: DType, lanes: int, code: Emitter) -> None:
    with code.function("task", "void", "ptr", "i64", "i64") as (words, index, _):
        job = _Job(*(words[Field(n * WORD, "ptr" if n < 3 else "i64")] for n in range(len(_Job._fields))))
        per_matrix = divide_up(job.columns, job.column_share) * divide_up(job.rows, job.row_share)
        for block in code.loop(index * job.block_share, code.minimum((index + 1) * job.block_share, job.blocks)):
            matrix = block // per_matrix
            a, b, c = job.a + matrix * job.a_next, job.b + matrix * job.b_next, job.c + matrix * job.c_next
            _Block(code, dtype, lanes, job._replace(a=a, b=b, c=c)).emit(block - matrix * per_matrix)


class _Block:
    """Copies a strip of `b` to the stack, and runs down the rows of `a` with it."""

    def __init__(self, code: Emitter, dtype: DType, lanes: int, job: _Job) -> None:
        self._code, self._dtype, self._job, self._lanes = code, dtype, job, lanes
        self._element = arithmetic.part_type(dtype)
        self._vector = arithmetic.vector(self._element, self._lanes)
        self._strip, self._strip_row = (
            code.reserve(f"[{_DEPTH_BLOCK} x {self._vector}]", 64),
            self._lanes * dtype.itemsize,
        )

    def emit(self, index: Int) -> None:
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
                    source = job.b + start * job.b_down + column * job.b_across
                    strip = self._strip_at(source, depth, width)
                    for row in code.loop(top, bottom, _ROWS):
                        rows = [code.minimum(row + n, bottom - 1) for n in range(_ROWS)]  # the last may repeat
                        self._prefetch(source + self._lanes * job.b_across, (row - top) * _PREFETCHED, depth)
                        self._tile(rows, strip, start, depth, column, width)

    def _strip_at(self, source: Val, depth: Int, width: Val) -> tuple[Val, Val]:
        """The address and the row stride of the strip, which is a copy unless that would not pay."""
        code, job, size = self._code, self._job, self._dtype.itemsize
        is_whole = width.equals(self._lanes)
        is_plain = code.equal(job.b_across, size)
        stays = is_whole & is_plain & (code.compare("ule", job.b_down, _LONGEST_UNCOPIED_ROW) | (job.rows <= _ROWS))
        with code.when(~stays):
            for side in code.branches(is_plain):
                if side:
                    for row in code.loop(0, depth):
                        code.store(self._load_first(width, source + row * job.b_down), self._in_strip(row, 0))
                    continue
                squares = code.select(is_whole & code.equal(job.b_down, size), depth & -_SQUARE, 0)
                for row in code.loop(0, squares, _SQUARE):
                    for column in code.loop(0, self._lanes, _SQUARE):
                        self._transpose_square(source + row * size + column * job.b_across, row, column)
                for row in code.loop(squares, depth):
                    code.store(arithmetic.constant(code, 0, self._dtype, self._lanes)[0], self._in_strip(row, 0))
                    for column in code.loop(0, width):
                        element = code.load(self._element, source + row * job.b_down + column * job.b_across)
                        code.store(element, self._in_strip(row, column))
        return code.select(stays, source, self._strip), code.select(stays, job.b_down, self._strip_row)

    def _prefetch(self, strip: Val, first: Int, depth: Int) -> None:
        """Ask for some rows of the next strip, whose strides the CPU does not foresee."""
        code, job = self._code, self._job
        is_wanted = code.compare("ugt", job.b_down, _LONGEST_UNCOPIED_ROW)
        for row in code.loop(first, code.select(is_wanted, code.minimum(first + _PREFETCHED * _ROWS, depth), 0)):
            for offset in range(63, self._strip_row, 64):
                code.run(
                    "llvm.prefetch.p0", strip + row * job.b_down + offset, *(code.lift(n, "i32") for n in (0, 2, 1))
                )

    def _in_strip(self, row: Int, column: Int) -> Val:
        return self._strip + row * self._strip_row + column * self._dtype.itemsize

    def _transpose_square(self, source: Val, row: Int, column: Int) -> None:
        code, vector = self._code, arithmetic.vector(self._element, _SQUARE)
        lines = [code.load(vector, source + n * self._job.b_across) for n in range(_SQUARE)]
        for picks in (((0, 4, 2, 6), (1, 5, 3, 7)), ((0, 1, 4, 5), (2, 3, 6, 7))):
            lines = [arithmetic.shuffle(code, lines[at], lines[at + 1], each) for each in picks for at in (0, 2)]
        for offset, line in enumerate(lines):
            code.store(line, self._in_strip(row + offset, column))

    def _tile(
        self, rows: Sequence[Int], strip: tuple[Val, Val], start: Int, depth: Int, column: Int, width: Val
    ) -> None:
        code, job, dtype, lanes = self._code, self._job, self._dtype, self._lanes
        places = [job.c + (row * job.columns + column) * dtype.itemsize for row in rows]
        (zeros,) = arithmetic.constant(code, 0, dtype, lanes)
        sums = [Variable(code, self._vector, zeros) for _ in rows]
        for step in code.loop(0, depth):
            strip_row = code.load(self._vector, strip[0] + step * strip[1])
            for total, row in zip(sums, rows):
                element = code.load(
                    self._element, job.a + start * job.a_across + row * job.a_down + step * job.a_across
                )
                factor = arithmetic.splat(code, (element,), lanes)
                (total.value,) = arithmetic.multiply_add(code, dtype, factor, (strip_row,), (total.value,))
        with code.when(start > 0):  # last, since adding each term to a large sum would lose its digits
            for total, place in zip(sums, places):
                total.value = code.binary("fadd", total.value, self._load_first(width, place))
        for is_whole in code.branches(width.equals(lanes)):
            for total, place in zip(sums, places):
                if is_whole:
                    code.store(total.value, place)
                else:
                    code.run(self._masked("store"), total.value, place, *self._first_lanes(width))

    def _masked(self, access: str) -> str:
        return f"llvm.masked.{access}.v{self._lanes}f{8 * self._dtype.itemsize}.p0"

    def _first_lanes(self, count: Val) -> tuple[Val, Val]:
        """The alignment and the mask that a masked access takes."""
        code = self._code
        (limit,) = arithmetic.splat(code, (code.convert("trunc", count, "i32"),), self._lanes)
        return code.lift(1, "i32"), arithmetic.integers(code, "i32", range(self._lanes)) < limit

    def _load_first(self, count: Val, place: Val) -> Val:
        (zeros,) = arithmetic.constant(self._code, 0, self._dtype, self._lanes)
        return self._code.call(self._vector, self._masked("load"), place, *self._first_lanes(count), zeros)
