"""Where compiling takes place: one job at a time, on a thread of its own, since the caller's stack may be small.

Signal handlers run only on the main thread. One that raised inside llvmlite would be swallowed by a finalizer, or
leave its lock taken. A main thread that only waits is stopped at once, and the job runs on to its end.
"""

from __future__ import annotations

import _thread
import atexit
import contextvars
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from dy2static.common import system

T = TypeVar("T")

_STACK_SIZE = 2**23 + 2**16  # a size that no user would choose
_lock, _this_thread = threading.RLock(), threading.local()
# Neither a child nor the end of the process may find LLVM in the middle of a job.
system.at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


@atexit.register
def _wait() -> None:
    with _lock:
        pass


def exclusively(job: Callable[..., T], *arguments: Any) -> T:
    """What the job gives or raises."""
    results: list[T] = []
    errors: list[BaseException] = []
    done = _thread.allocate_lock()
    done.acquire()

    def run() -> None:
        try:
            with _lock:
                results.append(job(*arguments))
        except BaseException as error:
            errors.append(error)
        finally:
            done.release()

    if getattr(_this_thread, "has_a_job", False) or not _started(run):
        run()
    done.acquire()
    if errors:
        raise errors.pop()
    return results.pop()


def _started(run: Callable[[], None]) -> bool:
    def begin() -> None:
        _this_thread.has_a_job = True
        run()

    usual = _thread.stack_size(_STACK_SIZE)
    try:
        _thread.start_new_thread(contextvars.copy_context().run, (begin,))  # a `Thread` has finalizers too
    except RuntimeError:  # the process is ending, or may have no more threads
        return False
    finally:
        if usual != _STACK_SIZE:  # or else another thread is here too, and puts the user's back
            _thread.stack_size(usual)
    return True
