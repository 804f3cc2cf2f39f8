"""Generator expressions, which a loop that consumes them whole can stage as part of itself."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from dy2static.staging.heap import refuse_iterator
from dy2static.staging.session import current


class StagedGenerator:
    """`lazy(iterable)` is the real generator. `push(iterable, emit)` is the same as loops that call `emit`."""

    def __init__(self, iterable: Any, lazy: Callable[[Any], Iterable[Any]], push: Callable[..., None]) -> None:
        self._iterable, self._lazy, self._push = iterable, lazy, push
        self._started: Iterator[Any] | None = None
        self._block = current().builder.open_blocks[-1]
        self.drawn = 0

    @property
    def can_push(self) -> bool:
        """A generator is used up once, so a block that may run many times or never cannot do that."""
        return not self.drawn and self._block is current().builder.open_blocks[-1]

    def push(self, emit: Callable[[Any], Any]) -> None:
        self.drawn = -1
        self._push(self._iterable, emit)

    def refers_to(self) -> Sequence[Any]:
        return [self._iterable, self._push, self._started]

    def __iter__(self) -> StagedGenerator:
        return self

    def __next__(self) -> Any:
        if self.drawn < 0:
            refuse_iterator()
        self.drawn += 1
        current().count_step()
        self._started = self._started or iter(self._lazy(self._iterable))
        return next(self._started)
