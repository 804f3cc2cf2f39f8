"""Whether gradients are being recorded."""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection
from typing import Any

from dy2static.eager.core.decorating import within
from dy2static.ops.core import tracing
from dy2static.ops.core.tracing import open_gradients


class _Mode(threading.local):
    """The `no_grad` blocks that are open in this thread."""

    running = 0
    saved_arrays: Collection[int] = ()  # the ids of those in the state_dict of a Layer that is being saved
    staged: tuple[int, ...] = ()  # for each one being staged, how many calls of `grad` are open around it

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
        if tracing.active():
            mode.staged += (open_gradients.get(),)
        else:
            mode.running += 1

    def __exit__(self, *exception: object) -> None:
        if tracing.active():
            mode.staged = mode.staged[:-1]
        else:
            mode.running -= 1

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return within(no_grad, function)
