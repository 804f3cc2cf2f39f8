"""Makes parallel maps of the smallest loops, at any vector width, and lets a test choose the threads for each call."""

import contextlib
import ctypes
import functools

import pytest

from dy2static.runtime.native import compiling, frame, machine, threads
from dy2static.runtime.native.maps import counting, fission, jamming, lanes, launching, pipeline, planning, workers

THREAD_COUNTS = (1, 2, 5)
_FORWARD = """
@chosen = external global ptr
define void @forward(ptr %task, ptr %closure, i64 %count) {
  %pool = load ptr, ptr @chosen
  call void %pool(ptr %task, ptr %closure, i64 %count)
  ret void
}
"""
_chosen = ctypes.c_int64()


@functools.cache
def _pool(count):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DY2STATIC_NUM_THREADS", str(count))
        return compiling.exclusively(_new_pool)["parallel_map"]


def _new_pool(make=threads.functions.__wrapped__):
    return make()


@functools.cache
def _forwarder():
    return compiling.exclusively(machine.load, _FORWARD, ["forward"], {"chosen": ctypes.addressof(_chosen)})


def use_threads(count):
    _chosen.value = _pool(count)


@contextlib.contextmanager
def forced(vector_bytes=32, least_gain=0):
    """With a `least_gain` of 0, the outermost loop that can have lanes has them."""
    functions = compiling.exclusively(threads.functions) | {"parallel_map": _forwarder()["forward"]}
    use_threads(2)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DY2STATIC_PATCHED_BY", f"forced {least_gain}")  # which keys the disk cache
        patch.setattr(threads, "functions", lambda: functions)
        patch.setattr(machine, "vector_bytes", lambda: vector_bytes)
        patch.setattr(planning, "LEAST_GAIN", least_gain)
        patch.setattr(planning, "TASK_CYCLES", 1)
        patch.setattr(launching, "SAVED_BYTES_PER_CYCLE", 1 << 16)
        patch.setattr(pipeline, "LEAST_FREE_CYCLES", 0)
        patch.setattr(counting, "CYCLES_PER_BIN", 0)
        patch.setattr(fission, "BLOCK", 32)
        patch.setattr(jamming, "LEAST_WAIT", 0)
        patch.setattr(lanes, "PATIENCE", 64)
        for module in (frame, workers):  # so that short loops pause for a poll too
            patch.setattr(module, "FUEL", 512)
        yield
