"""Generators, which a loop that consumes them whole can stage as part of itself."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from dy2static.staging.attempt.session import current


class StagedGenerator:
    """`real` is the generator, not yet started. `push(emit)` is the same as loops that call `emit` with each item."""

    def __init__(self, real: Any, push: Callable[[Callable[[Any], Any]], None]) -> None:
        session = current()
        self._real, self._push = real, push
        self._block, self._loops, self._site = (
            session.builder.open_blocks[-1],
            len(session.loops.open),
            session.stack.site(),
        )
        self._is_used_up = False
        self.drawn = 0

    @property
    def can_push(self) -> bool:
        """A generator is used up once, so a block that may run many times cannot do that."""
        session = current()
        is_here = self._block in session.builder.open_blocks and self._loops == len(session.loops.open)
        return is_here and not (self.drawn or self._is_used_up) and self._site not in session.plan.drawn_one_by_one

    def push(self, emit: Callable[[Any], Any]) -> None:
        self._is_used_up = True
        self._push(emit)

    def refers_to(self) -> Sequence[Any]:
        return [self._real, self._push]

    def advance(self) -> Any:
        """The real generator, about to be advanced."""
        session = current()
        if self._is_used_up:
            session.decide(session.plan.drawn_one_by_one.at(self._site))
        self.drawn += 1
        session.count_step()
        return self._real

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        return next(self.advance())
