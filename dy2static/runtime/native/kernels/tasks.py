"""Runs a kernel: in line, as a function of its own, or as tasks for threads.

How a kernel is cut into tasks depends on its sizes alone, so results do not depend on the number of threads.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from dy2static.ir.program import Value
from dy2static.runtime.native.emitter import Emitter, Field, Int, Val, Variable
from dy2static.runtime.native.frame import Frame, out_of_memory
from dy2static.runtime.native.kernels.bodies import prepare
from dy2static.runtime.native.kernels.folds import Fold, Held, State
from dy2static.runtime.native.kernels.loops import Loops, Part
from dy2static.runtime.native.kernels.points import Point
from dy2static.runtime.native.schedule import Kernel
from dy2static.runtime.native.support.memory import LARGEST
from dy2static.runtime.native.threads import MOST_TASKS

_TASK_CYCLES = 30_000  # the least work that pays for handing it to another thread
_MOST_POINTS = 1 << 36  # NumPy would have needed an array of this many elements, even where a kernel stores none
_TILE_BYTES = 24 << 10
_TINY_POINTS, _SHORT_CODE = 32, 24
_PARTIAL_BYTES = 16


def emit_kernel(frame: Frame, kernel: Kernel) -> None:
    code, first = frame.code, kernel.nests[0]
    shapes = [[frame.values.length(length) for length in nest.shape] for nest in kernel.nests]
    points = [code.product(shape, _MOST_POINTS) for shape in shapes]
    for nest, count in zip(kernel.nests, points):
        frame.fail_if(code.equal(count, _MOST_POINTS), nest.ops[0], out_of_memory)
    tile = _rows_per_tile(code, shapes, kernel) if len(shapes) > 1 else None
    for array in sorted(kernel.scratch, key=[result for nest in kernel.nests for result in nest.made].index):
        assert tile is not None
        shape = frame.values.shape(array)
        tiles = code.minimum(divide_up(shape[0], tile), MOST_TASKS)
        frame.values.held[array] = frame.new_array(array, [tiles * tile, *shape[1:]])._replace(shape=shape)
    prepared = [prepare(frame, nest, kernel.stored) for nest in kernel.nests]
    nests = [each.loops for each in prepared]
    cycles = sum(count * loops.cost for count, loops in zip(points, nests)) // 64
    frame.spend(cycles)

    is_short = nests[0].code_size <= _SHORT_CODE
    is_serial = nests[0].body.is_ordered or not (nests[0].kept or (nests[0].axes and not nests[0].body.is_scan))
    if isinstance(cycles, int):
        is_serial = is_serial or cycles < 2 * _TASK_CYCLES
        is_inline = is_serial and ((is_short and frame.loop_depth > 0) or math.prod(points) <= _TINY_POINTS)  # type: ignore[operator]
    else:
        is_inline = is_short and frame.loop_depth > 1 - is_serial and len(first.shape) - first.shape.count(1) == 1
    if tile is None and is_inline:
        nests[0].emit()
    elif tile is None and is_serial:
        with code.outlined() as task:
            nests[0].emit()
        code.run(task.function, task.closure, 0, 0)
    else:
        scratch = {array: frame.values.stored(array).strides[0] for array in kernel.scratch}
        _Tasks(frame, nests, cycles).emit(shapes[0][0], tile, scratch)
    for each in prepared:
        for finish in each.afterwards:
            finish()


def launch(frame: Frame, task: Val, closure: Val, count: Int) -> None:
    for is_alone in frame.code.branches(frame.code.equal(count, 1)):
        if is_alone:
            frame.code.run(task, closure, 0, 0)
        else:
            frame.code.run("release_gil", frame.context)
            frame.code.run("parallel_for", task, closure, count)


def divide_up(a: Int, b: Int) -> Int:
    return (a + b - 1) // b


def _rows_per_tile(code: Emitter, shapes: Sequence[Sequence[Int]], kernel: Kernel) -> Int:
    """As many rows as stay in the fastest cache from one nest to the next."""
    row: Int = 1
    for shape in shapes:
        row = code.maximum(row, code.product(shape[1:], LARGEST))
    item_size = max(result.dtype.itemsize for nest in kernel.nests for result in nest.made)
    rows = _TILE_BYTES // item_size // 2 // row
    return code.select(rows >= 16, rows & -16, code.maximum(rows, 1)).folded


class _Tasks:
    def __init__(self, frame: Frame, nests: Sequence[Loops], cycles: Int) -> None:
        self._frame, self._code, self._nests, self._cycles = frame, frame.code, nests, cycles

    def emit(self, rows: Int, tile: Int | None, scratch: dict[Value, Int]) -> None:
        """`scratch` gives the row stride of each array that holds only a tile of rows for each thread."""
        code, loops = self._code, self._nests[0]
        axis = (loops.kept or loops.axes or [0])[0]
        length = loops.extents[axis] if tile is None else rows
        quantum = tile if tile is not None else loops.widths[0] if axis == loops.axis else loops.rows_together
        share, count = self._cut(length, quantum)
        partials = {} if tile is not None or loops.kept else {fold: self._partials(fold) for fold in loops.body.folds}
        with code.outlined() as task:
            index, worker = task.arguments
            begin = index * share
            end = code.minimum(begin + share, length)

            def deliver(fold: Fold, state: State) -> None:
                for array, part in zip(partials[fold], state):
                    (array + index * _PARTIAL_BYTES)[Field(0, part.type)] = part

            if tile is None:
                loops.emit(Part(axis, begin, end, is_aligned=True), deliver=deliver if partials else None)
            else:
                for row in code.loop(begin, end, tile):
                    shifts: dict[Value | None, Int] = {a: (worker * tile - row) * step for a, step in scratch.items()}
                    for nest in self._nests:
                        own_axis, scale = nest.rows
                        nest.emit(Part(own_axis, row * scale, code.minimum(row + tile, end) * scale, False), shifts)
        launch(self._frame, task.function, task.closure, count)
        for fold, arrays in partials.items():
            self._merge_partials(fold, arrays, count)

    def _cut(self, length: Int, quantum: Int) -> tuple[Int, Int]:
        """The length of a task's share of an axis, and the number of tasks."""
        code = self._code

        def cut() -> tuple[Int, Int]:
            wanted = code.maximum(code.minimum(self._cycles // _TASK_CYCLES, MOST_TASKS), 1)
            wanted = code.select(wanted > 1, wanted & -2, 1).folded  # even, which suits most machines
            share = code.maximum(divide_up(divide_up(length, wanted), quantum), 1) * quantum
            return share, code.maximum(divide_up(length, share), 1)

        if isinstance(self._cycles, int):
            return cut()
        share, count = Variable(code, "i64", length), Variable(code, "i64", 1)
        with code.when(self._cycles >= 2 * _TASK_CYCLES):
            share.value, count.value = cut()
        return share.value, count.value

    def _partials(self, fold: Fold) -> list[Val]:
        return [self._code.reserve(f"[{MOST_TASKS * _PARTIAL_BYTES} x i8]", 16) for _ in range(2)]

    def _merge_partials(self, fold: Fold, arrays: Sequence[Val], count: Int) -> None:
        code = self._code
        total = Held(code, fold.start(fold.neutral(1)))
        for index in code.loop(0, count):
            state = total.state
            partial = tuple((array + index * _PARTIAL_BYTES)[Field(0, part.type)] for array, part in zip(arrays, state))
            total.state = fold.merge(state, partial)
        Point(code, {}).store(fold.result(total.state), fold.place)
