"""Times native code by step: a thread looks at the `marks` of the running code, at short intervals."""

from __future__ import annotations

import collections
import contextvars
import ctypes
import functools
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from dy2static.ir.program import Program
from dy2static.runtime.native import machine
from dy2static.runtime.native.compiling import exclusively
from dy2static.runtime.native.marks import MARKS, STEP, Marks, Step, uncounted
from dy2static.runtime.native.variants import compile_program

T = TypeVar("T")

_MOST_STEPS = 1 << 18
# It is native code, since Python could look only when the code under study lets go of the GIL. Each look
# takes a core from that code for a moment, so the pause grows from 50 to 1,500 microseconds. A look therefore counts
# for the cycles since the one before.
_SAMPLER = f"""
declare i32 @usleep(i32)

define void @sample(ptr %step, ptr %counts, ptr %stop) nounwind {{
entry:
  %start = call i64 @llvm.readcyclecounter()
  br label %wait
wait:
  %pause = phi i32 [50, %entry], [%next_pause, %look]
  %before = phi i64 [%start, %entry], [%now, %look]
  call i32 @usleep(i32 %pause)
  %stops = load atomic i64, ptr %stop monotonic, align 8
  %goes_on = icmp eq i64 %stops, 0
  br i1 %goes_on, label %look, label %done
look:
  %longer = add i32 %pause, 20
  %next_pause = call i32 @llvm.umin.i32(i32 %longer, i32 1500)
  %number = load atomic i64, ptr %step monotonic, align 8
  %place = call i64 @llvm.umin.i64(i64 %number, i64 {_MOST_STEPS - 1})
  %count = getelementptr [2 x i64], ptr %counts, i64 %place, i64 0
  atomicrmw add ptr %count, i64 1 monotonic
  %now = call i64 @llvm.readcyclecounter()
  %passed = sub i64 %now, %before
  %cycles = getelementptr [2 x i64], ptr %counts, i64 %place, i64 1
  atomicrmw add ptr %cycles, i64 %passed monotonic
  br label %wait
done:
  ret void
}}
"""


@functools.cache
def _sample() -> Callable[[int, int, int], None]:
    library = machine.keep_forever(exclusively(machine.load, _SAMPLER, ["sample"], {}))
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3)(library["sample"])


class Sampler:
    """`seconds` is the time spent in the Programs that it compiled, less that of compiling them.

    `seconds_in_steps` also covers object code, which compiles as it goes, and is estimated from the samples.
    """

    def __init__(self) -> None:
        self.marks, self._counts = Marks(), np.zeros((_MOST_STEPS, 2), np.int64)  # samples and cycles
        self.seconds, self.seconds_in_steps, self.calls = 0.0, 0.0, 0

    def compile_program(self, program: Program) -> Callable[..., Any]:
        with uncounted(self.marks):
            run, running = compile_program(program, self._compile), self.marks.running

        def timed(*arguments: Any) -> Any:
            self.calls += 1
            step, start = running[0], time.perf_counter()
            try:
                return run(*arguments)
            finally:
                running[0] = step
                self.seconds += time.perf_counter() - start

        return timed

    def _compile(self, job: Callable[..., None], *arguments: object) -> None:
        start, context = time.perf_counter(), contextvars.copy_context()
        context.run(MARKS.set, self.marks)
        with uncounted(self.marks):
            context.run(exclusively, job, *arguments)
        self.seconds -= time.perf_counter() - start

    def watch(self, work: Callable[[], T]) -> T:
        """Sample while the work runs, in place of all earlier samples."""
        self._counts[:], self.seconds, self.calls = 0, 0.0, 0
        stop, sample = np.zeros(1, np.int64), _sample()
        step = self.marks.words.ctypes.data + STEP.offset
        thread = threading.Thread(target=lambda: sample(step, self._counts.ctypes.data, stop.ctypes.data), daemon=True)
        try:
            thread.start()
            start, result = time.perf_counter(), work()
            seconds, cycles = time.perf_counter() - start, self._counts[: len(self.marks.steps), 1].tolist()
            self.seconds_in_steps = seconds * (1 - cycles[0] / (sum(cycles) or 1))
            return result
        finally:
            stop[0] = 1
            if thread.is_alive():
                thread.join()

    def samples(self) -> int:
        return int(self._counts[1 : len(self.marks.steps), 0].sum())

    def cycles(self) -> collections.Counter[Step]:
        steps = self.marks.steps.items()
        return +collections.Counter({step: int(self._counts[n, 1]) for step, n in steps if 0 < n < _MOST_STEPS - 1})
