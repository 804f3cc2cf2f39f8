"""Differentiates what has been staged so far, in the midst of staging."""

from __future__ import annotations

from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from dy2static.autodiff.emitting import ones_like
from dy2static.autodiff.region import Stretch
from dy2static.autodiff.transform import append_gradients, depends_on
from dy2static.ir.program import Block, Op
from dy2static.ops.core import tracing
from dy2static.ops.core.symbols import Symbol, to_value
from dy2static.ops.core.tracing import open_gradients
from dy2static.staging.attempt.session import Session, current


@dataclass(frozen=True)
class Mark:
    """A point in the staging: the open block, its last op then, and the number of loops around it."""

    block: Block
    last: Op | None
    loops: int


is_saving = ContextVar("is_saving", default=False)  # whether the Program will outlive the Tensors that it reads


def is_staging() -> bool:
    return isinstance(tracing.active(), Session)


def orders_to_come() -> int:
    """How many times what is being staged may be differentiated."""
    return open_gradients.get() + bool(current().tensors or is_saving.get())


def orders_of_derivative() -> int:
    """How many times a derivative that is taken now is made ready to be differentiated, which has a cost."""
    return open_gradients.get() + bool(current().tensors)


def mark_here() -> Mark:
    session = current()
    block = session.builder.open_blocks[-1]
    return Mark(block, block.ops[-1] if block.ops else None, len(session.loops.open))


def stretches(since: Mark | None) -> list[Stretch]:
    """The ops that have been staged since the mark."""
    session = current()
    since, blocks = since or Mark(session.program.body, None, 0), session.builder.open_blocks
    if since.block not in blocks or since.loops != len(session.loops.open):
        session.refuse(
            "A gradient is taken under a loop of what was computed before the loop, or after a branch or loop of "
            "what was begun within it.",
            "compute the loss and its gradient in the same loop body or branch.",
        )
    start = 0 if since.last is None else since.block.ops.index(since.last) + 1
    return [(since.block, start), *((block, 0) for block in blocks[blocks.index(since.block) + 1 :])]


def backward(
    outputs: Sequence[Any],
    sources: Sequence[Symbol],
    *,
    since: Mark | None = None,
    cotangents: Sequence[Any] | None = None,
    is_recorded: bool = False,
) -> list[Symbol]:
    """The gradients of the outputs, as they are now, by the sources, as they were at the mark.

    With no mark, that is the start of the Program. The cotangents, which are ones by default, have the outputs'
    dtypes and shapes. A scalar source is to be made after the mark, or just before it by `markers.alias`.
    `is_recorded` says that the gradients may become Tensors with a history.
    """
    if cotangents is None:
        cotangents = list(map(ones_like, outputs))
    values = [list(map(to_value, each)) for each in (outputs, sources)]
    orders = open_gradients.get() + is_recorded
    return list(map(Symbol, append_gradients(stretches(since), values[0], cotangents, values[1], orders=orders)))


def reached(outputs: Sequence[Any], sources: Sequence[Symbol], *, since: Mark | None = None) -> list[bool]:
    """For each source, whether an output may depend on it."""
    return depends_on(stretches(since), list(map(to_value, outputs)), list(map(to_value, sources)))


def is_cut_off(output: Any, sources: Sequence[Symbol], *, since: Mark) -> bool:
    """Whether the output depends on the sources, but only by way of values that stop gradients."""
    question = stretches(since), [to_value(output)], list(map(to_value, sources))
    return not any(depends_on(*question)) and any(depends_on(*question, through_stops=True))
