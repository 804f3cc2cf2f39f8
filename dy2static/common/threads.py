"""Ways to compile that other threads cannot notice, and that neither Ctrl-C nor a fork can leave half done.

These take a function rather than give a context manager, since Ctrl-C can arrive before `__exit__` has done anything.
"""

from __future__ import annotations

import collections
import ctypes
import functools
import os
import re
import sys
import threading
import time
import warnings
from collections.abc import Callable
from typing import Any, Generic, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

PATIENCE = 1.0  # seconds between a waiting thread's looks at whether the work goes on
MAX_WORK = 3.0  # seconds of the process's CPU time, after which it stops waiting in any case


class _ThisThread(threading.local):
    """Stands in a warning filter for the pattern of the text. It matches only on a thread that has set `match`."""

    pattern = "(?!)"
    match: Callable[[str], object] = re.compile(pattern).match

    def __reduce__(self) -> Any:
        return re.compile, (self.pattern,)


def quietly(function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Call the function and ignore its warnings."""
    return overheard(functools.partial(function, *args, **kwargs))[0]


def overheard(function: Callable[[], T]) -> tuple[T, bool]:
    """The same, and whether it gave any. `catch_warnings` would take every thread's, and undo their filters."""
    if getattr(sys.flags, "context_aware_warnings", False):  # then it is safe, and the filters are elsewhere
        with warnings.catch_warnings(action="always", record=True) as recorded:
            return function(), bool(recorded)
    filters: Any = warnings.filters
    here = _ThisThread()
    ignore = ("ignore", here, Warning, None, 0)
    heard: dict[str, bool] = collections.defaultdict(lambda: True)
    here.match = heard.__getitem__  # it matches any text, and notes it
    try:
        filters.insert(0, ignore)
        return function(), bool(heard)
    finally:
        del here.match  # another thread may have copied the filters
        try:  # noqa: SIM105 - `suppress` could be interrupted
            filters.remove(ignore)
        except ValueError:
            pass


_thread_state = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThreadState_Get", ctypes.pythonapi))
_Counters = ctypes.c_int * 3  # the frames left, their limit, and in Python 3.12 the calls through C left
_COUNTS_C_CALLS = sys.version_info[:2] == (3, 12)  # whose first releases allow only 1,500


@functools.cache
def offset_of_frames_left() -> int:
    """Where `PyThreadState` counts the calls that its thread may still nest: the field that a call lowers by one."""
    fields = (ctypes.c_int * 24).from_address(_thread_state())
    outer, inner = fields[:], (lambda: fields[:])()
    return ctypes.sizeof(ctypes.c_int) * [a - b for a, b in zip(outer, inner)].index(1)


def with_more_frames(count: int, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Call the function with room to nest `count` more calls. `setrecursionlimit` would act on every thread."""
    left = _Counters.from_address(_thread_state() + offset_of_frames_left())
    left[0] += count
    if _COUNTS_C_CALLS:
        left[2] += count
    try:
        return function(*args, **kwargs)
    finally:
        left[0] -= count
        if _COUNTS_C_CALLS:
            left[2] -= count


def given_more_frames(count: int, function: Callable[..., T], /, *first: object) -> Callable[..., T]:
    """The function with its first arguments, to be called as by `with_more_frames`."""
    return lambda *rest: with_more_frames(count, function, *first, *rest)


def _acquire_while_busy(lock: threading.RLock) -> bool:
    """It goes by CPU time, so that a loaded machine does not look like a deadlock."""
    start = last = time.process_time()
    while not lock.acquire(timeout=PATIENCE):
        now = time.process_time()
        if now - last < PATIENCE / 50 or now - start > MAX_WORK:
            return False
        last = now
    return True


class Turns:
    """Spares threads from all doing the same work at once. The work must be safe without it.

    Nobody waits for long, since the one at work may be running users' code or an import that waits for them.
    """

    def __init__(self) -> None:
        self._locks: dict[int, threading.RLock] = {}  # by process: a child has none of its parent's threads

    def take(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        lock = self._locks.setdefault(os.getpid(), threading.RLock())
        try:
            if not _acquire_while_busy(lock):
                self._locks.clear()
            return function(*args, **kwargs)
        finally:
            try:  # noqa: SIM105 - `suppress` could be interrupted
                lock.release()
            except RuntimeError:  # it was not acquired
                pass


class lazy(Generic[T]):
    """`functools.cached_property`, less the lock for all instances that it holds in Python 3.11."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute = compute

    def __get__(self, instance: Any, owner: type | None = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        value: T = vars(instance).setdefault(self._compute.__name__, self._compute(instance))
        return value
