"""Whether gradients are being recorded."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

from dy2static.eager.decorating import within
from dy2static.ops import tracing


class _Mode(threading.local):
    """How many `no_grad` blocks are open in this thread: those that really run, and those being staged."""

    running = 0
    staged = 0

    @property
    def is_recording(self) -> bool:
        return not self.running


mode = _Mode()


class no_grad:
    """Within it, results need no gradient and parameters may be changed in place. It is also a decorator."""

    def __new__(cls, function: Callable[..., Any] | None = None) -> Any:
        manager = super().__new__(cls)
        return manager if function is None else manager(function)

    def __enter__(self) -> None:
        self._count(1)

    def __exit__(self, *exception: object) -> None:
        self._count(-1)

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return within(no_grad, function)

    def _count(self, step: int) -> None:
        if tracing.active():
            mode.staged += step
        else:
            mode.running += step
