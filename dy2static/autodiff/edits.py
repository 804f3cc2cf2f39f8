"""Ops that the gradient adds to the forward pass. They are held apart until the walk over it is done."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager

from dy2static.autodiff.emitting import into
from dy2static.autodiff.region import Region, Stretch
from dy2static.ir.program import Block, Op


class Edits:
    def __init__(self, region: Region) -> None:
        self._region = region
        self._before: dict[Op | Block, Block] = defaultdict(Block)
        self._after: dict[Op | Block, Block] = defaultdict(Block)

    def before(self, op: Op) -> AbstractContextManager[None]:
        return self._adding(self._before[op], self._region.home(op), op)

    def after(self, op: Op) -> AbstractContextManager[None]:
        return self._adding(self._after[op], self._region.home(op), op)

    def at_start(self) -> AbstractContextManager[None]:
        """Ahead of the whole region."""
        return self._adding(self._before[self._region.top], self._region.top, None)

    def at_end(self, block: Block) -> AbstractContextManager[None]:
        """At the end of a nested block."""
        return self._adding(self._after[block], block, self._region.owner(block))

    @contextlib.contextmanager
    def _adding(self, added: Block, home: Block, near: Op | None) -> Iterator[None]:
        count = len(added.ops)
        with into(added, near.position if near else None):
            yield
        for op in added.ops[count:]:
            for result in op.results:
                self._region.define(result, home)

    def apply(self, stretches: Sequence[Stretch]) -> None:
        for block, start in stretches:
            block.ops[start:] = self._applied(block.ops[start:])
        first, start = stretches[0]
        first.ops[start:start] = self._before[self._region.top].ops

    def _applied(self, ops: list[Op]) -> list[Op]:
        """Ops of one block, with what was added around and within them."""
        edited = []
        for op in ops:
            for block in op.blocks:
                block.ops = self._applied(block.ops) + self._after[block].ops
            edited += [*self._before[op].ops, op, *self._after[op].ops]
        return edited
