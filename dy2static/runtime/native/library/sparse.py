"""Products of sparse matrices by dense ones, with SciPy's very bits. Threads share out the result's rows."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator

from dy2static.ir.program import Value
from dy2static.ir.sparse import SPARSE_PRODUCT
from dy2static.ir.types import INT64
from dy2static.runtime.native import arithmetic, machine
from dy2static.runtime.native.arithmetic import Number
from dy2static.runtime.native.emitter import Emitter, Flag, Int, Val, Variable
from dy2static.runtime.native.expressions import array_of
from dy2static.runtime.native.kernels.tasks import divide_up, launch
from dy2static.runtime.native.library.calls import NativeCall, Shortcut, require
from dy2static.runtime.native.threads import MOST_TASKS
from dy2static.runtime.native.values import Array, Held

_TASK_TERMS = 8000  # the fewest that pay for handing them to another thread
_TASK_COLUMNS = 8  # of the dense matrix. Unless rows are compressed, each task looks through all of the entries
_UNROLLED = 8
_CYCLES = 3  # for each term
_VECTOR = range(1, 2)


class _Product:
    """An index out of bounds ends a task, and the whole product is then left to Python, which raises."""

    def __init__(self, call: NativeCall) -> None:
        self._call, self._code, given = call, call.code, call.arguments
        self._data, self._dense = (
            call.tensor(given["data"], "biufc", _VECTOR),
            call.tensor(given["dense"], "biufc", range(1, 3)),
        )
        self._rows, self._columns = (call.tensor(given[name], "i", _VECTOR) for name in ("rows", "columns"))
        self._height, self._format = call.tensor(given["height"], "i"), call.option("format", "csr", "csc", "coo")
        self._dtype = self._dense.dtype
        require(self._data.dtype.kind != "c" or self._dtype.kind == "c")
        call.require_results((self._dtype, self._dense.tensor.ndim))

    def emit(self) -> Held:
        call, code = self._call, self._code
        operands = (self._data, self._rows, self._columns, self._dense)
        self._arrays = {value: array_of(call.frame.values, value) for value in operands}
        entries, rows, columns, width = (self._arrays[value].shape[0] for value in operands)
        height, beside = call.scalar(self._height, INT64).folded, self._arrays[self._dense].shape[1:]
        for count, wanted, format in ((rows, height + 1, "csr"), (columns, width + 1, "csc")):
            call.decline_if(code.compare("ne", count, wanted if self._format == format else entries))
        call.decline_if(height < 0)
        self._result, self._is_bad = call.new_result([height, *beside]), Variable(code, "i8", 0)
        terms = (entries + height) * math.prod(beside)
        call.frame.spend(terms * _CYCLES)
        most = MOST_TASKS if self._format == "csr" else code.minimum(math.prod(beside) // _TASK_COLUMNS, MOST_TASKS)
        tasks = code.maximum(code.minimum(terms // _TASK_TERMS, most) & -2, 1)
        share = divide_up(height, tasks)
        with code.outlined() as task:
            begin = task.arguments[0] * share
            end = code.minimum(begin + share, height)
            if self._format == "csr" and not beside:
                self._sum_rows(begin, end)
            else:
                self._scatter(begin, end)
        launch(call.frame, task.function, task.closure, tasks)
        call.decline_if(self._is_bad.value.differs(0))
        return self._result

    def _give_up_if(self, test: Flag) -> None:
        with self._code.when(test, rarely=True):
            self._is_bad.value = 1
            self._code.return_()

    def _index(self, indices: Value, place: Int, limit: Int) -> Val:
        stored = arithmetic.load(self._code, indices.dtype, self._arrays[indices].address([place]))
        (index,) = arithmetic.cast(self._code, stored, indices.dtype, INT64)
        self._give_up_if(self._code.compare("uge", index, limit))
        return index

    def _run(self, starts: Value, number: Int) -> Iterator[Int]:
        """A loop over the entries of one row or column."""
        return self._code.loop(*self._bounds(starts, number))

    def _bounds(self, starts: Value, number: Int) -> tuple[Val, Val]:
        limit = self._arrays[self._data].shape[0] + 1
        return self._index(starts, number, limit), self._index(starts, number + 1, limit)

    def _factor(self, entry: Int) -> Number:
        stored = arithmetic.load(self._code, self._data.dtype, self._arrays[self._data].address([entry]))
        return arithmetic.cast(self._code, stored, self._data.dtype, self._dtype)

    def _plus_product(self, total: Number, factor: Number, address: Val, lanes: int = 1) -> Number:
        code, dtypes = self._code, (self._dtype, self._dtype)
        pair = [arithmetic.splat(code, factor, lanes), arithmetic.load(code, self._dtype, address, lanes, lanes)]
        return arithmetic.apply(code, "add", dtypes, [total, arithmetic.apply(code, "multiply", dtypes, pair)])

    def _sum_rows(self, begin: Int, end: Int) -> None:
        code, dense = self._code, self._arrays[self._dense]
        for row in code.loop(begin, end):
            total = [Variable(code, zero.type, zero) for zero in arithmetic.constant(code, 0, self._dtype)]
            for entry in _unrolled(code, *self._bounds(self._rows, row)):
                address = dense.address([self._index(self._columns, entry, dense.shape[0])])
                so_far = tuple(part.value for part in total)
                for part, value in zip(total, self._plus_product(so_far, self._factor(entry), address)):
                    part.value = value
            arithmetic.store(code, tuple(part.value for part in total), self._result.address([row]))

    def _entries(self, begin: Int, end: Int) -> Iterator[tuple[Int, Int, Int]]:
        """A loop that gives the place of each entry, its row and its column."""
        code, height, width = self._code, self._result.shape[0], self._arrays[self._dense].shape[0]
        if self._format == "csr":
            for row in code.loop(begin, end):
                for entry in self._run(self._rows, row):
                    yield entry, row, self._index(self._columns, entry, width)
            return
        for entry, column in self._entries_by_column(width):
            row = self._index(self._rows, entry, height)
            with code.when(len(self._result.shape) == 1 or (row >= begin) & (row < end)):
                yield entry, row, column

    def _entries_by_column(self, width: Int) -> Iterator[tuple[Int, Int]]:
        if self._format == "csc":
            for column in self._code.loop(0, width):
                for entry in self._run(self._columns, column):
                    yield entry, column
        else:
            for entry in self._code.loop(0, self._arrays[self._data].shape[0]):
                yield entry, self._index(self._columns, entry, width)

    def _scatter(self, begin: Int, end: Int) -> None:
        code, dense, result, size = (
            self._code,
            _as_matrix(self._arrays[self._dense]),
            _as_matrix(self._result),
            self._dtype.itemsize,
        )
        count, lanes = dense.shape[1], machine.vector_bytes() // size
        cleared = code.maximum(end - begin, 0) * count * size
        code.call("ptr", "memset", result.address([begin]), code.lift(0, "i32"), cleared)
        in_vectors = 0 if count == 1 else code.select(code.equal(dense.strides[1], size), count & -lanes, 0).folded
        for entry, row, column in self._entries(begin, end):
            factor = self._factor(entry)
            for first, last, step in ((0, in_vectors, lanes), (in_vectors, count, 1)):
                for place in code.loop(first, last, step):
                    target = result.address([row, place])
                    total = arithmetic.load(code, self._dtype, target, step, step)
                    arithmetic.store(
                        code, self._plus_product(total, factor, dense.address([column, place]), step), target, step
                    )


def _unrolled(code: Emitter, begin: Val, end: Val) -> Iterator[Int]:
    """Like `code.loop`, with fewer jumps taken, which are what limits a product with short rows."""
    for first in code.loop(begin, end, _UNROLLED):
        yield first
        with contextlib.ExitStack() as nest:
            for step in range(1, _UNROLLED):
                nest.enter_context(code.when(first + step < end))
                yield first + step


def _as_matrix(array: Array) -> Array:
    return array if len(array.shape) == 2 else array._replace(shape=(*array.shape, 1), strides=(*array.strides, 0))


def _product(call: NativeCall) -> Callable[[], Held]:
    return _Product(call).emit


SHORTCUTS: dict[str, Shortcut] = {SPARSE_PRODUCT: _product}
