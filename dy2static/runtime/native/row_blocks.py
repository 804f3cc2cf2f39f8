"""Computes `u @ a` a few rows of a large matrix at a time, which reads it in order, and any `a @ x` in the same pass.

`u` may be made from `a @ x`, element by element.

Before:  t = a @ x           After:  for share in range(shares):         # a parallel map
         y = f(t) @ a                    for rows in the share's blocks:
                                             t[rows] = a[rows] @ x
                                             parts[share] += f(t[rows]) @ a[rows]
                                     y = parts.sum(axis=0)
"""

from __future__ import annotations

import itertools
import math
from typing import NamedTuple

from dy2static.ir import primitives
from dy2static.ir.analysis.queries import is_array, is_static, operands_if
from dy2static.ir.builder import Builder, constant
from dy2static.ir.passes.cloning import substitute
from dy2static.ir.program import Block, Op, Program, Role, Value
from dy2static.runtime.native.facts import Facts

_LEAST_BYTES, _BLOCK_BYTES = 1 << 20, 128 << 10  # of a matrix that leaves a core's cache, and of rows that stay there
_LEAST_BYTES_ALONE = 8 << 20  # of one that threads cannot keep in their caches between them
_ROWS_TOGETHER, _MOST_SHARES, _FEWEST_BLOCKS = 4, 16, 8
_FARTHEST = 40  # ops between the two products


class _Product(NamedTuple):
    op: Op
    matrix: Value
    place: int  # of the vector among the operands
    folds_rows: bool  # as `u @ a` does

    @property
    def vector(self) -> Value:
        return self.op.operands[self.place]


def take_rows_in_blocks(program: Program, facts: Facts) -> bool:
    has_changed = False
    for block in program.blocks:
        products = [product for op in block.ops if (product := _as_product(op, facts))]
        for first, second in itertools.pairwise(products):
            if first.matrix is second.matrix and first.folds_rows != second.folds_rows and first.op in block.ops:
                has_changed |= _Sweep(program, first, second).fuse(block)
        for product in products:
            is_huge = math.prod(_lengths(product.matrix)) * product.matrix.dtype.itemsize >= _LEAST_BYTES_ALONE
            if product.folds_rows and is_huge and product.op in block.ops:
                has_changed |= _Sweep(program, product, None).fuse(block)
    return has_changed


def _block_rows(matrix: Value) -> int:
    row_bytes = _lengths(matrix)[1] * matrix.dtype.itemsize
    return max(_BLOCK_BYTES // row_bytes // _ROWS_TOGETHER, 1) * _ROWS_TOGETHER


def _lengths(array: Value) -> list[int]:
    return [extent for extent in array.tensor.shape if isinstance(extent, int)]


def _as_product(op: Op, facts: Facts) -> _Product | None:
    if op.primitive is not primitives.matmul or op.result.tensor.ndim != 2 or op.result.dtype.char not in "fd":
        return None
    if not all(is_static(value.tensor.shape) for value in op.operands) or _lengths(op.result).count(1) != 1:
        return None
    folds_rows = _lengths(op.result)[0] == 1
    matrix, place = op.operands[folds_rows], int(not folds_rows)
    if (source := operands_if(matrix, "transpose")) and matrix.op and matrix.op.attrs["axes"] == (1, 0):
        matrix, folds_rows = source[0], not folds_rows
    rows, columns = _lengths(matrix)
    is_large = rows * columns * matrix.dtype.itemsize >= _LEAST_BYTES and rows >= _FEWEST_BLOCKS * _block_rows(matrix)
    return _Product(op, matrix, place, folds_rows) if is_large and columns > 1 and facts.is_contiguous(matrix) else None


class _Sweep:
    def __init__(self, program: Program, first: _Product, second: _Product | None) -> None:
        self._first, self._second, self._matrix = first, second or first, first.matrix
        self._down, self._across = (first, second) if first.folds_rows else (self._second, first)
        self._builder = Builder(program, lambda: self._second.op.position)
        self._emit, self._derived = self._builder.emit, {first.op.result}

    def fuse(self, block: Block) -> bool:
        start, end = block.ops.index(self._first.op), block.ops.index(self._second.op)
        between, later = block.ops[start + 1 : end], []
        if len(between) > _FARTHEST or any(op.primitive.role not in (Role.PURE, Role.VIEW) for op in between):
            return False
        for op in between:
            if not self._derived.isdisjoint(op.operands):
                self._derived.update(op.results)
                later.append(op)
        if (self._across and self._across.vector in self._derived) or not self._is_by_element(self._down.vector):
            return False
        with self._builder.inside(Block()) as fused:
            results = self._both()
        block.ops[start : end + 1] = [*(op for op in between if op not in later), *fused.ops, *later]
        substitute(block, results)
        return True

    def _is_by_element(self, value: Value) -> bool:
        if value not in self._derived or value is self._first.op.result:
            return True
        op, shape = value.op, value.tensor.shape if is_array(value) else ()
        if op is None or [extent for extent in shape if extent != 1] != _lengths(self._matrix)[:1]:
            return False
        only_adds_axes = op.primitive is primitives.slice_ and "range" not in op.attrs["axes"]
        is_plain = only_adds_axes or op.primitive.name in ("elementwise", "cast", "transpose")
        return is_plain and all(map(self._is_by_element, op.operands))

    def _apply(self, function: str, a: Value, b: int | Value) -> Value:
        return self._emit(primitives.elementwise, a, constant(b) if isinstance(b, int) else b, function=function)

    def _flat(self, vector: Value) -> Value:
        axes = tuple("index" if extent == 1 else "all" for extent in vector.tensor.shape)
        return self._emit(primitives.slice_, vector, *[constant(0)] * axes.count("index"), axes=axes)

    def _shaped(self, vector: Value, model: Value) -> Value:
        axes = tuple("new" if extent == 1 else "all" for extent in model.tensor.shape)
        return self._emit(primitives.slice_, vector, axes=axes)

    def _both(self) -> dict[Value, Value]:
        builder, emit, dtype = self._builder, self._emit, self._matrix.dtype
        (rows, columns), step = _lengths(self._matrix), _block_rows(self._matrix)
        blocks = rows // step
        each = -(-blocks // _MOST_SHARES)
        shares = -(-blocks // each)
        across = emit(primitives.empty, constant(rows), dtype=dtype)
        parts = emit(primitives.full, constant(dtype.type(0)), constant(shares), constant(columns))

        def one_share(share: Value) -> None:
            first = self._apply("multiply", share, each)

            def one_block(index: Value) -> None:
                self._rows(across, parts, share, self._apply("multiply", self._apply("add", first, index), step), step)

            builder.repeat(self._apply("minimum", self._apply("subtract", constant(blocks), first), each), one_block)

        builder.repeat(constant(shares), one_share)
        for op in builder.open_blocks[-1].ops[-1].walk():
            op.attrs |= {"part": "array"} if op.blocks else {}  # which is no loop of the user's
        if rows % step:
            self._rows(across, parts, constant(0), constant(blocks * step), rows % step)
        down = emit(primitives.reduce, parts, function="add", axes=(0,))
        pairs = [(product.op.result, made) for product, made in ((self._across, across), (self._down, down)) if product]
        return {result: emit(primitives.copy, self._shaped(made, result)) for result, made in pairs}

    def _rows(self, across: Value, parts: Value, share: Value, start: Value, count: int) -> None:
        emit, bounds = self._emit, (start, constant(1), constant(count))
        known: dict[Value, Value] = {}

        def picked(value: Value) -> Value:
            if not is_array(value):
                return value
            if value not in self._derived:
                return emit(primitives.slice_, self._flat(value), *bounds, axes=("range",))
            if value not in known:
                op = value.op
                assert op is not None
                is_view = op.primitive.role is Role.VIEW
                known[value] = (
                    picked(op.operands[0]) if is_view else emit(op.primitive, *map(picked, op.operands), **op.attrs)
                )
            return known[value]

        rows = emit(primitives.slice_, self._matrix, *bounds, axes=("range", "all"))
        if self._across:
            column = emit(primitives.slice_, self._flat(self._across.vector), axes=("all", "new"))
            products = emit(
                primitives.slice_, emit(primitives.matmul, rows, column), constant(0), axes=("all", "index")
            )
            self._builder.emit_all(
                primitives.write, emit(primitives.slice_, across, *bounds, axes=("range",)), products
            )
            known[self._across.op.result] = products
        weights = emit(primitives.slice_, picked(self._down.vector), axes=("new", "all"))
        part = emit(primitives.slice_, parts, share, axes=("index", "all"))
        self._builder.emit_all(
            primitives.write, part, self._apply("add", part, self._flat(emit(primitives.matmul, weights, rows)))
        )
