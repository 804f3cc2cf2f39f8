"""Keeps subnormal floats on a CPU, where XLA sets its threads to take them for zero and has no option against that.

The thread that starts a computation is set anew each time, so the computation's first op sets it back. The worker
threads are set once, when they start, so they are set back once. Both go through XLA's foreign function interface,
which `xla/ffi/api/c_api.h` defines.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from dy2static.runtime.native import machine
from dy2static.runtime.native.compiling import exclusively

_OF_THIS_THREAD, _OF_WORKERS = "dy2static_keep_subnormals", "dy2static_keep_subnormals_in_workers"
_SECONDS_FOR_WORKERS = 60

# XLA calls a handler once with an extension, of type 1, to ask which version of the interface it expects.
_HANDLER = """
%Frame = type {i64, ptr}
%Extension = type {i64, i32, ptr, ptr}
%Metadata = type {i64, {i64, ptr, i32, i32}}

@environment = internal global [128 x i64] zeroinitializer
declare i32 @fegetenv(ptr)
declare i32 @fesetenv(ptr)

define void @remember() {
  call i32 @fegetenv(ptr @environment)
  ret void
}

define void @restore() {
  call i32 @fesetenv(ptr @environment)
  ret void
}

define ptr @handle(ptr %frame) {
  %extension_at = getelementptr %Frame, ptr %frame, i32 0, i32 1
  %extension = load ptr, ptr %extension_at
  %is_plain = icmp eq ptr %extension, null
  br i1 %is_plain, label %run, label %extended
extended:
  %type_at = getelementptr %Extension, ptr %extension, i32 0, i32 1
  %type = load i32, ptr %type_at
  %is_question = icmp eq i32 %type, 1
  br i1 %is_question, label %answer, label %run
answer:
  %metadata_at = getelementptr %Extension, ptr %extension, i32 0, i32 3
  %metadata = load ptr, ptr %metadata_at
  %version_at = getelementptr %Metadata, ptr %metadata, i32 0, i32 1
  store {i64, ptr, i32, i32} {i64 24, ptr null, i32 0, i32 3}, ptr %version_at
  ret ptr null
run:
  call void @restore()
  ret ptr null
}
"""

# The interface's structs, as far as they are used here, are rows of words: their size, an extension, and the fields.
_Words = ctypes.POINTER(ctypes.c_size_t)
_Handler = ctypes.CFUNCTYPE(ctypes.c_void_p, _Words)
_Task = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_SCHEDULE, _NUM_THREADS = 17, 18  # places in `XLA_FFI_Api`


def _ask(frame: Any, place: int, *fields: Any) -> None:
    api, context = ctypes.cast(frame[2], _Words), frame[3]
    words = [0, context, *(ctypes.cast(field, ctypes.c_void_p).value or 0 for field in fields)]
    _Handler(api[place])(
        (ctypes.c_size_t * (1 + len(words)))(ctypes.sizeof(ctypes.c_size_t) * (1 + len(words)), *words)
    )


class _Threads:
    """Registers both handlers. The floating-point mode that they restore is that of the thread which makes this."""

    def __init__(self) -> None:
        code = machine.keep_forever(exclusively(machine.load, _HANDLER, ["remember", "restore", "handle"], {}))
        ctypes.CFUNCTYPE(None)(code["remember"])()
        self._restore, self._handle = ctypes.CFUNCTYPE(None)(code["restore"]), _Handler(code["handle"])
        self._task, self._meeting = machine.keep_forever(_Task(self._visit)), threading.Barrier(1)
        for name, handler in [(_OF_THIS_THREAD, self._handle), (_OF_WORKERS, _Handler(self._visit_all))]:
            jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(machine.keep_forever(handler)), platform="cpu")

    def _visit(self, _: Any) -> None:
        self._restore()
        with contextlib.suppress(threading.BrokenBarrierError):
            self._meeting.wait()  # so that no worker takes two visits

    def _visit_all(self, frame: Any) -> None:
        self._handle(frame)
        if not frame[1]:
            count = ctypes.c_int64()
            _ask(frame, _NUM_THREADS, ctypes.pointer(count))
            self._meeting = threading.Barrier(count.value + 1, timeout=_SECONDS_FOR_WORKERS)
            for _ in range(count.value):
                _ask(frame, _SCHEDULE, self._task, None)

    def restore_workers(self, device: Any) -> None:
        _through(_OF_WORKERS, jax.device_put(np.int32(0), device)).block_until_ready()
        self._meeting.wait()


def _through(handler: str, token: Any) -> Any:
    return jax.ffi.ffi_call(handler, jax.ShapeDtypeStruct((), token.dtype), input_output_aliases={0: 0})(token)


_threads = functools.cache(_Threads)
_preparing = threading.Lock()


@functools.cache
def _prepare(device: Any) -> None:
    with ThreadPoolExecutor(1) as apart:  # from JAX's tracing, and from Ctrl-C, which a ctypes callback would swallow
        apart.submit(_threads().restore_workers, device).result()


def keeping_subnormals(compute: Callable[[], Any], token: Any) -> Any:
    """Trace `compute()`, which runs only once the mode is restored. `token` is a run-time int that is not negative."""
    if "cpu" not in (jax.config.values["jax_platforms"] or "cpu"):  # JAX may have been told to do without it
        return compute()
    with _preparing:
        _prepare(jax.local_devices(backend="cpu")[0])

    def restored() -> Any:
        """Elsewhere it is a constant, so that the conditional goes."""
        return lax.platform_dependent(token, cpu=functools.partial(_through, _OF_THIS_THREAD), default=jnp.zeros_like)

    types: list[Any] = []

    def computed() -> Any:
        results = compute()
        types.append(jax.tree.map(jax.typeof, results))
        return results, token

    def never() -> Any:
        """With a call in it, XLA does not turn the conditional into a select, which would wait for nothing."""
        return jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), types[-1]), restored()

    return lax.cond(restored() >= 0, computed, never)[0]
