"""`backward` within a compiled function: differentiates what has been staged, and adds to the leaves' `grad`.

A leaf is the same leaf after an optimiser has written to it, so its gradient is the sum of those for each of the
contents that it has had.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

from dy2static import ops
from dy2static.autodiff import staged as differentiation
from dy2static.autodiff.staged import Mark
from dy2static.eager.core import functions, tape
from dy2static.eager.core.history import Tracked
from dy2static.eager.staged.programs import is_inexact
from dy2static.eager.staged.results import notes
from dy2static.eager.staged.state import STORED, Marks, Origin, marks_of
from dy2static.eager.staged.tensors import either, new_array
from dy2static.eager.staged.tracking import track
from dy2static.ir.analysis.aliases import Aliases
from dy2static.ir.passes.cloning import free_values
from dy2static.ir.program import Block, Op, Program, Role, Value
from dy2static.ir.types import TensorType
from dy2static.ops.core.broadcasting import shapes_equal
from dy2static.staging.attempt.session import current
from dy2static.staging.values.choices import resolve


def backward(tensor: Tracked, seed: Any, retain_graph: bool) -> None:
    notes().ran_backward = True
    resolve(tensor._data, lambda output: _backward(output, marks_of(tensor), seed, retain_graph))


def _backward(output: Any, marks: Marks, seed: Any, retain_graph: bool) -> None:
    marks = _with_stores(output, marks) if notes().stores else marks
    ops.require(functools.reduce(either, marks[1:] or marks) != 0, RuntimeError, functions.NO_HISTORY)
    open_blocks = current().builder.open_blocks
    if any((output.value, block) in notes().freed for block in open_blocks):
        tape.spent([])
    if not retain_graph and output.value.op is not None:
        notes().freed.add((output.value, open_blocks[-1]))
    cotangents = None
    if seed is not None:
        seed = new_array(seed, output.dtype)
        ops.require(shapes_equal(seed.shape, output.shape), ValueError, "grad_tensor has not the Tensor's shape")
        cotangents = [seed]

    found: list[tuple[Origin, Any]] = []
    leaves_seen: dict[Origin, None] = {}
    for mark, origins in _periods(output):
        leaves_seen.update((origin, None) for origin in origins if origin.role == "leaf")
        reached = differentiation.reached([output], [ops.Symbol(origin.value) for origin in origins], since=mark)
        leaves = [origin for origin, is_reached in zip(origins, reached) if is_reached]
        for origin in leaves:
            if origin.role != "leaf":
                current().refuse(
                    f"`backward` would have to go on past `{origin.value.name}`, which was computed outside.",
                    "call `backward` on the function's result instead, or detach that Tensor to stop there.",
                )
        if leaves:
            sources = [ops.Symbol(leaf.value) for leaf in leaves]
            found += zip(leaves, differentiation.backward([output], sources, since=mark, cotangents=cotangents))
    # A leaf that the output was computed from, though only by way of steps such as `floor`, has a gradient of zero.
    flat = (leaf for leaf in leaves_seen if all(leaf is not other for other, _ in found))
    found += [(leaf, leaf.value.dtype.type(0)) for leaf in flat if leaf.is_in(marks) is not False]
    if not found:
        raise RuntimeError(functions.NO_HISTORY)
    for leaf, gradient in found:
        leaf.leaf.add(gradient, leaf.is_in(marks))


def _with_stores(output: ops.Symbol, marks: Marks) -> Marks:
    """The marks, with the bits that came by way of stores."""
    (found,) = track(_since_loop_began(), {origin.value: origin.bit for origin in notes().sources}, [output.value])
    words = list(marks[1:] or marks)
    words[0] &= ~STORED
    words[: len(found)] = (either(word, current().call(int)(ops.wrap(more))) for word, more in zip(words, found))
    return (*marks[: len(marks) - len(words)], *words)


def _periods(output: ops.Symbol) -> Iterator[tuple[Mark, list[Origin]]]:
    """Points to differentiate from, latest first, each with the origins whose contents date from it."""
    session = current()
    blocks = _since_loop_began()
    steps = [(block, op) for block in blocks for op in block.ops]
    visible = [op for block in session.builder.open_blocks for op in block.ops]
    origins = [origin for origin in notes().sources if origin.value.op is None or origin.value.op in visible]
    by_value = {origin.value: origin for origin in origins}
    aliases = Aliases(Program("", Block(session.program.body.params, visible)))

    end, written = len(steps), dict[Origin, None]()  # a run of updates with nothing computed in between
    for place in reversed(range(-1, len(steps))):
        op = steps[place][1] if place >= 0 else None
        changed = [by_value[root] for root in aliases.written_by(op) if root in by_value] if op else []
        if written and (op is None or (not changed and _computes_history(op))):
            yield Mark(*steps[end], len(session.loops.open)), list(written)
            written = {}
        if op is None or not changed:
            continue
        mark = Mark(*steps[place], len(session.loops.open))
        earlier = _earlier_history(output, mark, [op for _, op in steps[place + 1 :]], by_value)
        if not earlier and not written:
            yield mark, origins
            return
        if op.blocks and any(value.op is op for value in earlier):
            _refuse_earlier("a loop or branch that also updates parameters")
        end = end if written else place
        written.update(dict.fromkeys(changed))
    start = Mark(blocks[0], None, len(session.loops.open))
    if session.loops.open and _earlier_history(output, start, [op for _, op in steps], by_value):
        _refuse_earlier("an earlier iteration of this loop, or before it")
    yield start, origins


def _since_loop_began() -> list[Block]:
    """The open blocks from the innermost loop's body on. A loop with no state looks like a branch."""
    session = current()
    blocks = session.builder.open_blocks
    bodies = [place for place, block in enumerate(blocks) if block.params or not place]
    return blocks[bodies[-1] :] if len(bodies) > len(session.loops.open) else blocks[-1:]


def _computes_history(op: Op) -> bool:
    return any(not notes().with_history.isdisjoint(each.results) for each in op.walk())


def _earlier_history(output: ops.Symbol, mark: Mark, later: list[Op], origins: dict[Value, Origin]) -> list[Value]:
    """The values from before the mark, other than origins, that may pass on a gradient from the output."""
    # Staging makes Tensors of the state of a loop unseen, and may hand them to an inner loop unseen too.
    carried = {
        value
        for op in Block(ops=later).walk()
        for value in (*op.operands, *(value for block in op.blocks for value in block.yields))
        if op.blocks and (value.op is None or value.op.primitive.role is Role.CONTROL)
    }.difference(current().program.body.params)
    candidates = [
        value
        for value in free_values(Block(ops=later, yields=[output.value]))
        if value not in origins and is_inexact(value) and isinstance(value.type, TensorType)
        if value in notes().with_history or value in carried
    ]
    reached = differentiation.reached([output], list(map(ops.Symbol, candidates)), since=mark) if candidates else []
    return [value for value, is_reached in zip(candidates, reached) if is_reached]


def _refuse_earlier(where: str) -> None:
    current().refuse(
        f"`backward` would have to go back into what was computed in {where}.",
        "call `backward` on the sum of the losses after the loop. If the gradient should stop at each iteration, "
        "compute the loss in that iteration, and begin it by detaching what is carried over.",
    )
