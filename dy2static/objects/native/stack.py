"""How deep compiled calls may go on the running thread's stack, and further stacks for when that is not enough."""

from __future__ import annotations

import ctypes
import mmap
import sys
from typing import Any

from dy2static.common import system

_MARGIN = 256 * 1024  # for the C code that a compiled function calls, LLVM included
_ASSUMED_SIZE, _SPARE_SIZE = 128 * 1024, 16 * 1024 * 1024
_spares: set[int] = set()  # the lowest addresses of those in use
_KEPT_BY_PYTHON = 32 * 1024 if sys.version_info >= (3, 14) else 0
_TELL_PYTHON = "PyUnstable_ThreadState_SetStackProtection"  # from 3.14 on, Python watches the stack too


def _bounds(here: int) -> tuple[int, int]:
    """The lowest address of the stack, and its size."""
    for start in list(_spares):
        if start <= here < start + _SPARE_SIZE:
            return start, _SPARE_SIZE
    return system.thread_stack() or (here - _ASSUMED_SIZE, _ASSUMED_SIZE)


def floors(here: int) -> tuple[int, int]:
    """Below the first address, calls are left to Python, whose frames are elsewhere. Below the second, one that
    comes back from Python needs another stack.
    """
    low, size = _bounds(here)
    low, size = low + _KEPT_BY_PYTHON, size - _KEPT_BY_PYTHON
    margin = min(_MARGIN, size // 2)
    return low + margin, low + margin // 2


def _can_switch() -> bool:
    """Windows keeps a record of each thread's stack, and greenlets copy the one that they take to be running."""
    is_told = sys.version_info < (3, 14) or hasattr(ctypes.pythonapi, _TELL_PYTHON)
    return is_told and not system.IS_WINDOWS and "greenlet" not in sys.modules


def _tell_python(low: int, size: int) -> None:
    if sys.version_info >= (3, 14):
        state = ctypes.PYFUNCTYPE(ctypes.c_size_t)(("PyThreadState_Get", ctypes.pythonapi))()
        ctypes.PYFUNCTYPE(ctypes.c_int, *[ctypes.c_size_t] * 3)((_TELL_PYTHON, ctypes.pythonapi))(state, low, size)


def on_a_spare(here: int, switch: int, *words: int) -> Any:
    """`switch` is a native function that is given the top of a stack and the words, and makes a call on that stack."""
    if not _can_switch():
        raise RecursionError("maximum recursion depth exceeded")
    outer = _bounds(here)
    with mmap.mmap(-1, _SPARE_SIZE, mmap.MAP_PRIVATE) as memory:
        low = ctypes.addressof(ctypes.c_char.from_buffer(memory))
        ctypes.PyDLL(None).mprotect(ctypes.c_size_t(low), ctypes.c_size_t(mmap.PAGESIZE), 0)
        call = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_size_t] * (1 + len(words)))(switch)
        try:
            _spares.add(low)
            _tell_python(low, _SPARE_SIZE)
            return call(low + _SPARE_SIZE - mmap.PAGESIZE, *words)
        finally:
            _tell_python(*outer)
            _spares.discard(low)
