"""Gives each task of a map its own zeros for the arrays that it only counts into, and adds them up at the end."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

from dy2static.ir.program import Value
from dy2static.runtime.native import arithmetic
from dy2static.runtime.native.emitter import Flag, Int, Val, Variable
from dy2static.runtime.native.expressions import array_of
from dy2static.runtime.native.frame import Frame
from dy2static.runtime.native.support.layouts import Buffer
from dy2static.runtime.native.support.memory import LARGEST
from dy2static.runtime.native.threads import MOST_TASKS

CYCLES_PER_BIN = 16  # of a task's work, so that clearing and adding up its copy is little beside it
_LINE = 128  # bytes that keep one task's copy clear of the next in the cache


class Counts:
    """The arrays are contiguous."""

    def __init__(self, frame: Frame, arrays: Sequence[Value], work: Int) -> None:
        self._frame, self._code, values = frame, frame.code, frame.values
        self._sizes = {array: self._code.product(values.shape(array), LARGEST >> 10) for array in arrays}
        self._offsets: dict[Value, Int] = {}
        self._bytes: Int = 0
        for array, size in self._sizes.items():
            self._offsets[array] = self._bytes
            self._bytes += (size * array.dtype.itemsize + 2 * _LINE - 1) & -_LINE
        least_work = self._code.maximum(sum(self._sizes.values()) * CYCLES_PER_BIN, 1)
        self.most_tasks = self._code.minimum(work // least_work, MOST_TASKS) if arrays else MOST_TASKS

    def allocate(self, declined: str) -> None:
        """Jumps to `declined` if there is no room, or if floats do not start as whole numbers."""
        code = self._code
        self._owner: Val | None = None
        if self._sizes:
            for array in (array for array in self._sizes if array.dtype.kind == "f"):
                code.jump_if(~self._is_whole(array), declined)
            self._owner = code.call("ptr", "allocate_zeros", self._frame.context, self._bytes * (self.most_tasks + 1))
            code.jump_if(self._owner.equals(0), declined, rarely=True)

    def _is_whole(self, array: Value) -> Val:
        code, data = self._code, array_of(self._frame.values, array).data
        holds = Variable(code, "i1", True)
        for index in code.loop(0, self._sizes[array]):
            bits = code.load("i64", data + index * array.dtype.itemsize)
            whole = code.convert("fptosi", code.convert("bitcast", bits, "double"), "i48")
            rounded = code.convert("sitofp", code.pure("i48", f"freeze {whole}", whole), "double")
            holds.value &= code.convert("bitcast", rounded, "i64").equals(bits)
        return holds.value

    def _copy(self, array: Value, task: Int) -> Val:
        assert self._owner is not None
        return self._owner + Buffer.SIZE + task * self._bytes + self._offsets[array]

    @contextlib.contextmanager
    def of_task(self, task: Int) -> Iterator[None]:
        values = self._frame.values
        shared = {array: values.stored(array) for array in self._sizes}
        values.held.update({array: each._replace(data=self._copy(array, task)) for array, each in shared.items()})
        yield
        values.held.update(shared)

    def add_up(self, is_done: Flag) -> None:
        code = self._code
        for array, size in self._sizes.items():
            data, dtype = array_of(self._frame.values, array).data, array.dtype
            with code.when(is_done):
                for task in code.loop(0, self.most_tasks + 1):
                    for offset in code.loop(0, size * dtype.itemsize, dtype.itemsize):
                        terms = [arithmetic.load(code, dtype, at + offset) for at in (data, self._copy(array, task))]
                        arithmetic.store(code, arithmetic.apply(code, "add", (dtype, dtype), terms), data + offset)
        self._frame.release(self._owner)
