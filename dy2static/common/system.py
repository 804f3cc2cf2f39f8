"""All that differs between Linux, macOS and Windows. The rest of the package is written for POSIX."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import stat
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

IS_WINDOWS = sys.platform == "win32"


def at_fork(**handlers: Callable[[], object]) -> None:
    """As `os.register_at_fork`, where there is a fork."""
    if not IS_WINDOWS:
        os.register_at_fork(**handlers)


# Files


class Folder(NamedTuple):
    """Pass `path / name` with `dir_fd=handle`. With a handle, nobody can swap the folder any more."""

    path: Path
    handle: int | None


def cache_home() -> Path:
    usual = os.environ.get("LOCALAPPDATA") if IS_WINDOWS else None
    return Path(os.path.expanduser(os.environ.get("XDG_CACHE_HOME") or usual or "~/.cache"))


@contextlib.contextmanager
def private_folder(parent: Path, name: str) -> Iterator[Folder]:
    """Makes and opens a folder. On POSIX, no other user can write to it or to its parent."""
    parent.mkdir(0o700, parents=True, exist_ok=True)
    if IS_WINDOWS:
        (parent / name).mkdir(exist_ok=True)
        yield Folder(parent / name, None)
        return
    with _trusted(parent, os.O_DIRECTORY, None) as outer:
        with contextlib.suppress(FileExistsError):
            os.mkdir(name, 0o700, dir_fd=outer)
        with _trusted(Path(name), os.O_DIRECTORY | os.O_NOFOLLOW, outer) as inner:
            yield Folder(Path(), inner)


def read_private(folder: Folder, name: str) -> bytes:
    """A regular file's content. On POSIX, no other user can have written it."""
    if IS_WINDOWS:
        return (folder.path / name).read_bytes()
    with _trusted(Path(name), os.O_NOFOLLOW | os.O_NONBLOCK, folder.handle) as handle:
        if not stat.S_ISREG(os.fstat(handle).st_mode):
            raise OSError(f"{name} is not a regular file")
        with open(handle, "rb", closefd=False) as file:
            return file.read()


@contextlib.contextmanager
def _trusted(path: Path, flags: int, folder: int | None) -> Iterator[int]:
    handle = os.open(path, os.O_RDONLY | flags, dir_fd=folder)
    try:
        status = os.fstat(handle)
        if status.st_uid not in (0, os.geteuid()) or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
            raise PermissionError(f"others can write to {path}")
        yield handle
    finally:
        os.close(handle)


@functools.cache
def user_secret() -> bytes:
    """Windows does not show who may write to a file, so there this goes into checksums, from the user's own profile."""
    if not IS_WINDOWS:
        return b""
    path = Path(os.environ.get("LOCALAPPDATA") or os.path.expanduser("~")) / "dy2static" / "secret"
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    if not path.exists() or path.stat().st_size < 32:
        path.write_bytes(os.urandom(32))  # processes that race here only miss each other's entries
    secret = path.read_bytes()
    return secret if len(secret) >= 32 else os.urandom(32)


# Machine code

# LLVM's newer linker does not run on Windows. The older one takes ELF there, and may put sections far apart.
USES_JITLINK = not IS_WINDOWS
TRIPLE_SUFFIX, RELOCATION, CODE_MODEL = ("-elf", "static", "large") if IS_WINDOWS else ("", "pic", "small")
CLOCK_MONOTONIC: int = getattr(time, "CLOCK_MONOTONIC", 0)

# What native code calls and Windows lacks. A slim lock and a condition variable are each one word that starts as 0.
_POSIX_ON_WINDOWS = """
declare ptr @CreateThread(ptr, i64, ptr, ptr, i32, ptr)
declare i32 @CloseHandle(ptr)
declare void @AcquireSRWLockExclusive(ptr)
declare void @ReleaseSRWLockExclusive(ptr)
declare i32 @SleepConditionVariableSRW(ptr, ptr, i32, i32)
declare void @WakeAllConditionVariable(ptr)
declare i32 @SwitchToThread()
declare void @Sleep(i32)
declare i32 @QueryPerformanceCounter(ptr)
declare i32 @QueryPerformanceFrequency(ptr)
declare float @_hypotf(float, float)

define i32 @pthread_create(ptr %handle, ptr %attributes, ptr %start, ptr %argument) nounwind {
  %thread = call ptr @CreateThread(ptr null, i64 0, ptr %start, ptr %argument, i32 0, ptr null)
  %closed = call i32 @CloseHandle(ptr %thread)
  %failed = icmp eq i32 %closed, 0
  %status = zext i1 %failed to i32
  ret i32 %status
}
define i32 @pthread_mutex_init(ptr %mutex, ptr %attributes) nounwind {
  store i64 0, ptr %mutex
  ret i32 0
}
define i32 @pthread_mutex_lock(ptr %mutex) nounwind {
  call void @AcquireSRWLockExclusive(ptr %mutex)
  ret i32 0
}
define i32 @pthread_mutex_unlock(ptr %mutex) nounwind {
  call void @ReleaseSRWLockExclusive(ptr %mutex)
  ret i32 0
}
define i32 @pthread_cond_init(ptr %condition, ptr %attributes) nounwind {
  store i64 0, ptr %condition
  ret i32 0
}
define i32 @pthread_cond_wait(ptr %condition, ptr %mutex) nounwind {
  call i32 @SleepConditionVariableSRW(ptr %condition, ptr %mutex, i32 -1, i32 0)
  ret i32 0
}
define i32 @pthread_cond_broadcast(ptr %condition) nounwind {
  call void @WakeAllConditionVariable(ptr %condition)
  ret i32 0
}
define i32 @sched_yield() nounwind {
  call i32 @SwitchToThread()
  ret i32 0
}
define i32 @usleep(i32 %microseconds) nounwind {
  %more = add i32 %microseconds, 999
  %milliseconds = udiv i32 %more, 1000
  call void @Sleep(i32 %milliseconds)
  ret i32 0
}
define i32 @clock_gettime(i32 %clock, ptr %parts) nounwind {
  %second = getelementptr i64, ptr %parts, i64 1
  call i32 @QueryPerformanceCounter(ptr %parts)
  call i32 @QueryPerformanceFrequency(ptr %second)
  %ticks = load i64, ptr %parts
  %rate = load i64, ptr %second
  %seconds = udiv i64 %ticks, %rate
  %rest = urem i64 %ticks, %rate
  %scaled = mul i64 %rest, 1000000000
  %nanoseconds = udiv i64 %scaled, %rate
  store i64 %seconds, ptr %parts
  store i64 %nanoseconds, ptr %second
  ret i32 0
}
define float @hypotf(float %a, float %b) nounwind {
  %length = call float @_hypotf(float %a, float %b)
  ret float %length
}
"""
MISSING_FUNCTIONS = _POSIX_ON_WINDOWS if IS_WINDOWS else ""  # as LLVM text


@functools.cache
def c_function(name: str) -> int | None:
    """Its address, where the linker's own search may go wrong: a Windows process holds several C libraries."""
    for library in _windows_libraries() if IS_WINDOWS else ():
        if function := getattr(library, name, None):
            return ctypes.cast(function, ctypes.c_void_p).value
    return None


@functools.cache
def _windows_libraries() -> list[ctypes.CDLL]:
    """Python's and NumPy's C library comes first."""
    return [ctypes.CDLL(name) for name in ("ucrtbase", "kernel32", "ntdll")]


def thread_stack() -> tuple[int, int] | None:
    """The lowest address of the running thread's stack, and its size."""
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
        return None
    libc.pthread_attr_getstack(attributes, ctypes.byref(low), ctypes.byref(other))
    libc.pthread_attr_destroy(attributes)
    return low.value, other.value
