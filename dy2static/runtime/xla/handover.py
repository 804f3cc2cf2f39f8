"""Runs the user's code on the thread that called the Program, whose locks, thread-locals and context it expects.

XLA calls back on any of its threads, and may keep the one that starts it busy. So another thread starts it.
"""

from __future__ import annotations

import queue
from collections.abc import Callable
from concurrent import futures
from typing import Any

import jax

_SECONDS_BETWEEN_LOOKS = 0.05


class Caller:
    def __init__(self) -> None:
        self._requests: queue.SimpleQueue[tuple[Callable[[], Any], futures.Future[Any]] | None] = queue.SimpleQueue()
        self._is_serving = True

    def serve_during(self, launch: Callable[[], Any]) -> Any:
        device = jax.default_device.value

        def launch_as_here() -> Any:
            with jax.default_device(device):
                return launch()

        starter = futures.ThreadPoolExecutor(1)
        try:
            outcome = starter.submit(launch_as_here)
            outcome.add_done_callback(lambda _: self._requests.put(None))
            for function, answer in iter(self._requests.get, None):
                try:
                    answer.set_result(function())
                except BaseException as error:
                    answer.set_exception(error)
            return outcome.result()
        finally:
            self._is_serving = False
            starter.shutdown(wait=False)

    def run(self, function: Callable[[], Any]) -> Any:
        """From one of XLA's threads. After Ctrl-C nobody answers, and the error stops the computation."""
        answer: futures.Future[Any] = futures.Future()
        self._requests.put((function, answer))
        while not futures.wait([answer], _SECONDS_BETWEEN_LOOKS).done:
            if not self._is_serving:
                raise futures.CancelledError
        return answer.result()
