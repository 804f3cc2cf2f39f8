"""Runs a kernel: in line, as a function of its own, or as tasks for threads.

How a kernel is cut into tasks depends on its sizes alone, so results do not depend on the number of threads.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Sequence

from dy2static.ir.program import Value
from dy2static.ir.sparse import SPARSE_PRODUCT
from dy2static.runtime.native.emitter import Emitter, Field, Int, Outlined, Val, Variable
from dy2static.runtime.native.frame import Frame, out_of_memory
from dy2static.runtime.native.kernels.bodies import prepare
from dy2static.runtime.native.kernels.folds import Fold, Merged, State
from dy2static.runtime.native.kernels.loops import MOST_LANES, Deliver, Loops, Part
from dy2static.runtime.native.kernels.points import Point
from dy2static.runtime.native.schedule import Kernel
from dy2static.runtime.native.support.memory import LARGEST
from dy2static.runtime.native.threads import MOST_TASKS

_TASK_CYCLES = 30_000  # the least work that pays for handing it to another thread
_STEADY_TASK_CYCLES = 4000  # the same where little has to move from one core's cache to another's
_SPREAD_TASK_CYCLES = 4000  # and where a serial kernel would have to gather its vectors from all of them
_MOST_POINTS = 1 << 36  # NumPy would have needed an array of this many elements, even where a kernel stores none
_TILE_BYTES, _LAGGING_TILE_BYTES = 24 << 10, 2 << 10
_LAGGING_TILES = 3  # a task's first, and two that take turns
_TINY_POINTS, _SHORT_CODE = 32, 24
_MOST_INLINE = 64  # loops in one function take LLVM more than linear time
_PARTIAL_BYTES = 16


def emit_kernel(frame: Frame, kernel: Kernel) -> None:
    code = frame.code
    shapes = [[frame.values.length(length) for length in nest.shape] for nest in kernel.nests]
    points = [code.product(shape, _MOST_POINTS) for shape in shapes]
    for nest, count in zip(kernel.nests, points):
        frame.fail_if(code.equal(count, _MOST_POINTS), nest.ops[0], out_of_memory)
    tile = _rows_per_tile(code, shapes, kernel) if len(shapes) > 1 and not kernel.are_apart else None
    scratch = {} if tile is None else _allocate_scratch(frame, kernel, tile)
    prepared = [prepare(frame, nest, kernel.stored) for nest in kernel.nests]
    nests = [each.loops for each in prepared]
    cycles = [count * loops.cost // 64 for count, loops in zip(points, nests)]
    frame.spend(sum(cycles))
    tasks = _Tasks(frame, nests, sum(cycles), scratch)
    if tile is not None:
        (tasks.with_lag if kernel.lag else tasks.by_tiles)(shapes[0][0], tile)
    elif len(nests) > 1 and not tasks.is_serial:
        tasks.by_shares()
    else:
        for loops, count, work in zip(nests, points, cycles):
            _Tasks(frame, [loops], work, {}).alone(count)
    for each in prepared:
        for finish in each.afterwards:
            finish()


def _belongs_in_line(frame: Frame, loops: Loops, points: Int, *, is_serial: bool) -> bool:
    """Tiny arrays stay in registers only there, and a call would cost a short kernel in a hot loop too much."""
    is_short = loops.code_size <= _SHORT_CODE and frame.inline_kernels < _MOST_INLINE
    if isinstance(points, int):
        return is_serial and (points <= _TINY_POINTS or (is_short and bool(frame.loops)))
    return is_short and len(loops.axes) == 1 and len(frame.loops) > (0 if is_serial else 1)


def _is_shared_by_rows(value: Value) -> bool:
    """Whether it is a sparse product of which each thread makes a part."""
    call = value.op.attrs.get("call") if value.op else None
    return call is not None and call.name == SPARSE_PRODUCT and "csr" in call.args


def _allocate_scratch(frame: Frame, kernel: Kernel, tile: Int) -> dict[Value, Int]:
    """Room for the tiles that each thread has at hand. Gives the row stride of each such array."""
    tile = _LAGGING_TILES * tile if kernel.lag else tile + MOST_LANES
    strides = {}
    for array in (result for nest in kernel.nests for result in nest.made if result in kernel.scratch):
        shape = frame.values.shape(array)
        most = _LAGGING_TILES * shape[0] + tile if kernel.lag else shape[0] + frame.code.minimum(tile, shape[0])
        rows = frame.code.minimum(most, tile * MOST_TASKS)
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
    is_read_once = sum(any(length != 1 for length in shape[1:]) for shape in shapes) == 1
    item_size = max(result.dtype.itemsize for nest in kernel.nests for result in nest.made)
    if kernel.lag:
        return code.maximum(_LAGGING_TILE_BYTES // item_size // row, kernel.lag)
    rows = _TILE_BYTES // item_size // 2 // row
    return code.select(rows >= 16, rows & -16, code.maximum(rows, 16 if is_read_once else 1)).folded


class _Tasks:
    def __init__(self, frame: Frame, nests: Sequence[Loops], cycles: Int, scratch: dict[Value, Int]) -> None:
        self._frame, self._code, self._nests, self._cycles, self._scratch = frame, frame.code, nests, cycles, scratch
        matrices = [loops for loops in nests if len(loops.axes) > 1]
        swept = [array for loops in matrices for array in loops.swept if array not in scratch]
        moves_little = bool(frame.loops and matrices) and all(map(frame.is_steady, swept))
        self._least_split = 2 * (_STEADY_TASK_CYCLES if moves_little else _TASK_CYCLES)
        if frame.loops and not matrices and any(map(_is_shared_by_rows, frame.loops[-1])):
            self._least_split = 2 * _SPREAD_TASK_CYCLES
        is_small = isinstance(cycles, int) and cycles < self._least_split
        self.is_serial = is_small or not all(loops.can_split for loops in nests)

    def alone(self, points: Int) -> None:
        frame, (loops,) = self._frame, self._nests
        is_window = isinstance(points, Val) and len(frame.loops) > 1 and frame.inline_kernels < _MOST_INLINE
        for is_short in self._code.branches(is_window and loops.is_short_fold(points)):
            if is_short or _belongs_in_line(frame, loops, points, is_serial=self.is_serial):
                frame.inline_kernels += 1
                (loops.in_scalars() if is_short else loops).emit()
            else:
                self._outlined(loops)

    def _outlined(self, loops: Loops) -> None:
        if self.is_serial:
            with self._code.outlined() as task:
                loops.emit()
            self._code.run(task.function, task.closure, 0, 0)
        else:
            self.by_shares()

    def by_shares(self) -> None:
        """Each task takes a share of each nest."""
        code, axes = self._code, [(loops.kept or loops.axes or [0])[0] for loops in self._nests]
        cuts = [
            self._cut(loops.extents[axis], loops.lanes if axis == loops.axis else loops.rows_together)
            for loops, axis in zip(self._nests, axes)
        ]
        tasks = functools.reduce(code.maximum, (count for _, count in cuts))
        partials = self._partials()
        with code.outlined() as task:
            index = task.arguments[0]
            for loops, axis, (share, count) in zip(self._nests, axes, cuts):
                with contextlib.nullcontext() if count == tasks else code.when(index < count):
                    part = Part(axis, index * share, code.minimum(index * share + share, loops.extents[axis]), True)
                    loops.emit(part, deliver=functools.partial(_deliver, partials, index) if partials else None)
        self._launch(task, tasks, partials)

    def by_tiles(self, rows: Int, tile: Int) -> None:
        code = self._code
        for loops in self._nests:
            at_once = loops.lanes if len(loops.axes) > 1 and loops.axis == loops.rows[0] else loops.rows_together
            tile = (tile + (at_once - 1)) & -at_once
        share, count = self._cut(rows, tile)
        with code.outlined() as task:
            index, worker = task.arguments
            end = code.minimum(index * share + share, rows)
            for row in code.loop(index * share, end, tile):
                for loops in self._nests:
                    self._tile(loops, row, code.minimum(row + tile, end), worker * tile)
        self._launch(task, count, {})

    def with_lag(self, rows: Int, tile: Int) -> None:
        """A tile is written once the next has been read. Other tasks read a task's first and last, so those wait."""
        code, (reading, writing), partials = self._code, self._nests, self._partials()
        share, count = self._cut(rows, tile)

        def run(loops: Loops, index: Int, number: Int, deliver: Deliver | None = None) -> None:
            row, slot = index * share + number * tile, code.select(code.equal(number, 0), 0, 1 + (number & 1))
            self._tile(loops, row, code.minimum(row + tile, rows), (index * _LAGGING_TILES + slot) * tile, deliver)

        def tiles_of(index: Int) -> Int:
            return divide_up(code.minimum(rows - index * share, share), tile)

        with code.outlined() as task:
            index, merged = task.arguments[0], {fold: Merged(fold) for fold in partials}
            for number in code.loop(0, tiles_of(index)):
                run(reading, index, number, lambda fold, state: merged[fold].add(state))
                with code.when(number > 1):
                    run(writing, index, number - 1)
            for fold, whole in merged.items():
                _deliver(partials, index, fold, whole.state)
        self._launch(task, count, partials)
        with code.outlined() as task:
            tiles = tiles_of(task.arguments[0])
            for number in code.loop(0, tiles, code.maximum(tiles - 1, 1)):
                run(writing, task.arguments[0], number)
        self._launch(task, count, {})

    def _tile(self, loops: Loops, begin: Int, end: Int, scratch_row: Int, deliver: Deliver | None = None) -> None:
        shifts: dict[Value | None, Int] = {a: (scratch_row - begin) * step for a, step in self._scratch.items()}
        axis, scale = loops.rows
        loops.emit(Part(axis, begin * scale, end * scale, False), shifts, deliver)

    def _launch(self, task: Outlined, count: Int, partials: dict[Fold, list[Val]]) -> None:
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

    def _partials(self) -> dict[Fold, list[Val]]:
        """For each fold over all axes, room for each task's state."""
        folds = [] if self._nests[0].kept else self._nests[0].body.folds
        room = f"[{MOST_TASKS * _PARTIAL_BYTES} x i8]"
        return {fold: [self._code.workspace(room, 2 * n + part) for part in range(2)] for n, fold in enumerate(folds)}

    def _merge_partials(self, fold: Fold, arrays: Sequence[Val], count: Int) -> None:
        code = self._code
        merged, types = Merged(fold), [part.type for part in fold.start(fold.neutral(1))]
        for index in code.loop(0, count):
            merged.add(tuple((array + index * _PARTIAL_BYTES)[Field(0, type)] for array, type in zip(arrays, types)))
        fold.store(Point(code, {}), merged.state)


def _deliver(partials: dict[Fold, list[Val]], task: Val, fold: Fold, state: State) -> None:
    for array, part in zip(partials[fold], state):
        (array + task * _PARTIAL_BYTES)[Field(0, part.type)] = part
