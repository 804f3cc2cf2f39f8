"""How deep compiled calls may go on the running thread's own stack."""

from __future__ import annotations

import ctypes
import sys

_MARGIN = 256 * 1024  # for the C code that a compiled function calls, LLVM included
_ASSUMED_SIZE = 128 * 1024


def _bounds(here: int) -> tuple[int, int]:
    """The lowest address of the stack, and its size."""
    low, other = ctypes.c_size_t(), ctypes.c_size_t()
    if sys.platform == "win32":
        ctypes.windll.kernel32.GetCurrentThreadStackLimits(ctypes.byref(low), ctypes.byref(other))
        return low.value, other.value - low.value
    libc = ctypes.PyDLL(None)

    def word(function: str, *arguments: object) -> int:
        return int(
            ctypes.PYFUNCTYPE(ctypes.c_size_t, *[ctypes.c_size_t] * len(arguments))((function, libc))(*arguments)
        )

    thread = word("pthread_self")
    if sys.platform == "darwin":
        size = word("pthread_get_stacksize_np", thread)
        return word("pthread_get_stackaddr_np", thread) - size, size
    attributes = ctypes.create_string_buffer(256)
    if libc.pthread_getattr_np(ctypes.c_size_t(thread), attributes):
        return here - _ASSUMED_SIZE, _ASSUMED_SIZE
    libc.pthread_attr_getstack(attributes, ctypes.byref(low), ctypes.byref(other))
    libc.pthread_attr_destroy(attributes)
    return low.value, other.value


def floors(here: int) -> tuple[int, int]:
    """Below the first address, calls are left to Python, whose frames are elsewhere. Below the second they raise."""
    low, size = _bounds(here)
    margin = min(_MARGIN, size // 2)
    return low + margin, low + margin // 2


def too_deep() -> RecursionError:
    return RecursionError("maximum recursion depth exceeded")
