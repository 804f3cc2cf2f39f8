"""Differentiates what has been staged so far, in the midst of staging."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from dy2static.autodiff.transform import Stretch, append_gradients, depends_on
from dy2static.ir import primitives
from dy2static.ir.program import Block, Op
from dy2static.ops.symbols import Symbol, emit, shape_of, tensor_of, to_value
from dy2static.staging.session import current


@dataclass(frozen=True)
class Mark:
    """A point in the staging: the open block, its last op then, and the number of loops around it."""

    block: Block
    last: Op | None
    loops: int


def mark() -> Mark:
    session = current()
    block = session.builder.open_blocks[-1]
    return Mark(block, block.ops[-1] if block.ops else None, len(session.open_loops))


def _stretches(since: Mark | None) -> list[Stretch]:
    session = current()
    since, blocks = since or Mark(session.program.body, None, 0), session.builder.open_blocks
    if since.block not in blocks or since.loops != len(session.open_loops):
        session.refuse(
            "A gradient is taken under a loop of what was computed before the loop, or after a branch or loop of "
            "what was begun within it.",
            "compute the loss and its gradient in the same loop body or branch.",
        )
    start = 0 if since.last is None else since.block.ops.index(since.last) + 1
    return [(since.block, start), *((block, 0) for block in blocks[blocks.index(since.block) + 1 :])]


def _ones_like(x: Any) -> Any:
    one = tensor_of(x).dtype.type(1)
    return emit(primitives.full, one, *shape_of(x)) if tensor_of(x).ndim else one


def backward(
    outputs: Sequence[Any],
    sources: Sequence[Symbol],
    *,
    since: Mark | None = None,
    cotangents: Sequence[Any] | None = None,
) -> list[Symbol]:
    """The gradients of the outputs, as they are now, by the sources, as they were at the mark.

    With no mark, that is the start of the Program. The cotangents, which are ones by default, have the outputs'
    dtypes and shapes. A scalar source is to be made after the mark, or just before it by `markers.alias`.
    """
    if cotangents is None:
        cotangents = list(map(_ones_like, outputs))
    values = [list(map(to_value, each)) for each in (outputs, sources)]
    return list(map(Symbol, append_gradients(_stretches(since), values[0], cotangents, values[1])))


def reached(outputs: Sequence[Any], sources: Sequence[Symbol], *, since: Mark | None = None) -> list[bool]:
    """For each source, whether an output may depend on it."""
    return depends_on(_stretches(since), list(map(to_value, outputs)), list(map(to_value, sources)))
