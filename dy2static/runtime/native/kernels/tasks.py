"""Runs a kernel: in line, as a function of its own, or as tasks for threads.

How a kernel is cut into tasks depends on its sizes alone, so results do not depend on the number of threads.
"""

from __future__ import annotations

from collections.abc import Sequence

from dy2static.ir.program import Value
from dy2static.runtime.native.emitter import Emitter, Field, Int, Val, Variable
from dy2static.runtime.native.frame import Frame, out_of_memory
from dy2static.runtime.native.kernels.bodies import prepare
from dy2static.runtime.native.kernels.folds import Fold, Held, State, Total
from dy2static.runtime.native.kernels.loops import MOST_LANES, Loops, Part
from dy2static.runtime.native.kernels.points import Point
from dy2static.runtime.native.schedule import Kernel
from dy2static.runtime.native.support.memory import LARGEST
from dy2static.runtime.native.threads import MOST_TASKS

_TASK_CYCLES = 30_000  # the least work that pays for handing it to another thread
_STEADY_TASK_CYCLES = 5000  # the same where little has to move from one core's cache to another's
_MOST_POINTS = 1 << 36  # NumPy would have needed an array of this many elements, even where a kernel stores none
_TILE_BYTES = 24 << 10
_TINY_POINTS, _SHORT_CODE = 32, 24
_MOST_INLINE = 64  # loops in one function take LLVM more than linear time
_PARTIAL_BYTES = 16


def emit_kernel(frame: Frame, kernel: Kernel) -> None:
    code = frame.code
    shapes = [[frame.values.length(length) for length in nest.shape] for nest in kernel.nests]
    points = [code.product(shape, _MOST_POINTS) for shape in shapes]
    for nest, count in zip(kernel.nests, points):
        frame.fail_if(code.equal(count, _MOST_POINTS), nest.ops[0], out_of_memory)
    tile = _rows_per_tile(code, shapes, kernel) if len(shapes) > 1 else None
    scratch = {} if tile is None else _allocate_scratch(frame, kernel, tile + MOST_LANES)
    prepared = [prepare(frame, nest, kernel.stored) for nest in kernel.nests]
    nests = [each.loops for each in prepared]
    for loops in nests:
        if tile is not None and len(loops.axes) > 1 and loops.axis == loops.rows[0]:  # a tile must fill the lanes
            tile = (tile + (loops.lanes - 1)) & -loops.lanes
    cycles = sum(count * loops.cost for count, loops in zip(points, nests)) // 64
    frame.spend(cycles)

    moves_little = bool(frame.loops) and all(
        array in scratch or frame.is_steady(array) for loops in nests if len(loops.axes) > 1 for array in loops.swept
    )
    least = _STEADY_TASK_CYCLES if moves_little and any(len(loops.axes) > 1 for loops in nests) else _TASK_CYCLES
    is_serial = not nests[0].can_split or (isinstance(cycles, int) and cycles < 2 * least)
    if tile is None and _belongs_in_line(frame, nests[0], points[0], is_serial=is_serial):
        frame.inline_kernels += 1
        nests[0].emit()
    elif tile is None and is_serial:
        with code.outlined() as task:
            nests[0].emit()
        code.run(task.function, task.closure, 0, 0)
    else:
        _Tasks(frame, nests, cycles, 2 * least).emit(shapes[0][0], tile, scratch)
    for each in prepared:
        for finish in each.afterwards:
            finish()


def _belongs_in_line(frame: Frame, loops: Loops, points: Int, *, is_serial: bool) -> bool:
    """Tiny arrays stay in registers only there, and a call would cost a short kernel in a hot loop too much."""
    is_short = loops.code_size <= _SHORT_CODE and frame.inline_kernels < _MOST_INLINE
    if isinstance(points, int):
        return is_serial and (points <= _TINY_POINTS or (is_short and bool(frame.loops)))
    return is_short and len(loops.axes) == 1 and len(frame.loops) > (0 if is_serial else 1)


def _allocate_scratch(frame: Frame, kernel: Kernel, tile: Int) -> dict[Value, Int]:
    """Room for a tile of at most so many rows for each thread. Gives the row stride of each such array."""
    strides = {}
    for array in (result for nest in kernel.nests for result in nest.made if result in kernel.scratch):
        shape = frame.values.shape(array)
        rows = frame.code.minimum(shape[0] + frame.code.minimum(tile, shape[0]), tile * MOST_TASKS)
        frame.values.held[array] = room = frame.new_array(array, [rows, *shape[1:]])._replace(shape=shape)
        strides[array] = room.strides[0]
    return strides


def launch(frame: Frame, task: Val, closure: Val, count: Int) -> None:
    for is_alone in frame.code.branches(frame.code.equal(count, 1)):
        if is_alone:
            frame.code.run(task, closure, 0, 0)
        else:
            frame.release_gil()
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
    def __init__(self, frame: Frame, nests: Sequence[Loops], cycles: Int, least_split: int) -> None:
        self._frame, self._code, self._nests = frame, frame.code, nests
        self._cycles, self._least_split = cycles, least_split

    def emit(self, rows: Int, tile: Int | None, scratch: dict[Value, Int]) -> None:
        code, loops = self._code, self._nests[0]
        axis = (loops.kept or loops.axes or [0])[0]
        length = loops.extents[axis] if tile is None else rows
        quantum = tile if tile is not None else loops.lanes if axis == loops.axis else loops.rows_together
        share, count = self._cut(length, quantum)
        partials = {} if tile is not None or loops.kept else self._partials(loops.body.folds)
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
            wanted = code.maximum(code.minimum(self._cycles // _TASK_CYCLES, MOST_TASKS), 2)
            wanted &= -2  # even, which suits most machines
            share = code.maximum(divide_up(divide_up(length, wanted), quantum), 1) * quantum
            return share, code.maximum(divide_up(length, share), 1)

        if isinstance(self._cycles, int):
            return cut() if self._cycles >= self._least_split else (length, 1)
        share, count = Variable(code, "i64", length), Variable(code, "i64", 1)
        with code.when(self._cycles >= self._least_split):
            share.value, count.value = cut()
        return share.value, count.value

    def _partials(self, folds: Sequence[Fold]) -> dict[Fold, list[Val]]:
        """For each fold, room for each task's state."""
        room = f"[{MOST_TASKS * _PARTIAL_BYTES} x i8]"
        return {fold: [self._code.workspace(room, 2 * n + part) for part in range(2)] for n, fold in enumerate(folds)}

    def _merge_partials(self, fold: Fold, arrays: Sequence[Val], count: Int) -> None:
        code = self._code
        held, total = Held(code, fold.start(fold.neutral(1))), Total(fold, 1) if fold.is_inexact_sum else None
        for index in code.loop(0, count):
            state = held.state
            partial = tuple((array + index * _PARTIAL_BYTES)[Field(0, part.type)] for array, part in zip(arrays, state))
            if total:
                total.add(partial)
            else:
                held.state = fold.merge(state, partial)
        Point(code, {}).store(total.result() if total else fold.result(held.state), fold.place)
