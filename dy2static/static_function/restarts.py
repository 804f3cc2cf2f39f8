"""Whether a call that a Program refuses midway, as for an int that outgrows 64 bits, can start again as object code.

It can if nothing that it has done shows. So a Program's first run keeps a copy of the arrays that it writes.
"""

from __future__ import annotations

import collections
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from dy2static.common.errors import ConversionError, Position
from dy2static.ir import primitives
from dy2static.ir.analysis.aliases import Aliases, flows, is_loop, reachable, written_operands
from dy2static.ir.analysis.queries import has_effects, is_array_work, name_of, number
from dy2static.ir.program import Block, Constant, Op, Program, Role, Value
from dy2static.ir.types import PYTHON_INT
from dy2static.ops.core.symbols import TOO_BIG
from dy2static.staging.opaque.runs import is_filter

_MOST_COPIED_BYTES = 2**25
_SMALL = 2**31  # the product of two such ints fits
# How many operands must come from an op's own earlier results, for those to grow exponentially.
_GROWING = {"multiply": 1, "left_shift": 1, "power": 1, "add": 2, "subtract": 2}
_REDUCING = ("remainder", "bitwise_and")
_ORDERING = ("less", "less_equal", "greater", "greater_equal")


class Restarts:
    def __init__(self, program: Program) -> None:
        self._body, self.written = program.body, Aliases(program).written.intersection(program.body.params)

    def undoing(self, run: Callable[..., Any], after_one_run: Callable[[], object]) -> Callable[..., Any]:
        """Like `run`, but a refusal puts the inputs back as they were."""

        def first_run(*inputs: Any) -> Any:
            after_one_run()
            written = [data for param, data in zip(self._body.params, inputs) if param in self.written]
            if not all(map(_is_ours, written)) or sum(data.nbytes for data in written) > _MOST_COPIED_BYTES:
                return run(*inputs)
            copies = [(data, data.copy()) for data in written]
            try:
                return run(*inputs)
            except ConversionError as refusal:
                if not all(data.flags.writeable for data in written):  # any more, since a call into Python
                    raise
                for data, copy in copies:
                    data[...] = copy
                refusal.is_undone = True
                raise

        return first_run

    def left_no_trace(self, refusal: ConversionError) -> bool:
        late = {op.position for op in _after(self._body, has_effects)}
        if (late and not self._has_op_at(refusal.position)) or refusal.position in late:
            return False
        return refusal.is_undone or not self.written

    def is_about_ints_alone(self, refusal: ConversionError) -> bool:
        """Whether an int has overflowed in a loop without array work, which object code runs well."""
        around = [op for op in self._body.walk() if is_loop(op) and self._has_op_at(refusal.position, op.blocks[0])]
        return refusal.reason == TOO_BIG and any(not any(map(is_array_work, loop.walk())) for loop in around)

    def _has_op_at(self, position: Position | None, block: Block | None = None) -> bool:
        return any(op.position == position for op in (block or self._body).walk())


def _is_ours(data: object) -> bool:
    """Whether no other thread or process is likely to write to it meanwhile, which putting it back would undo."""
    base = data.base if type(data) is np.ndarray and data.flags.writeable else data
    is_private = base is None or (base is not data and type(base) is np.ndarray and base.base is None)
    return is_private and threading.current_thread() is threading.main_thread()


def _after(block: Block, is_mark: Callable[[Op], bool]) -> Iterator[Op]:
    """The ops that may run when a marked one has begun."""
    for index, op in enumerate(block.ops):
        if any(map(is_mark, op.walk())):
            return (each for later in block.ops[index:] for each in later.walk())
    return iter(())


def may_be_refused_too_late(program: Program, *, in_part: bool) -> str | None:
    """Why a refusal is to be expected when the run cannot be undone. In part, no exception may be turned into one."""
    aliases = Aliases(program)

    def shows(op: Op) -> bool:
        written = written_operands(op) if in_part else []
        return has_effects(op) or not aliases.seen_on_failure.isdisjoint(aliases.roots_of(written))

    late = list(_after(program.body, shows))
    if in_part and any(op.intercepts and op.primitive.role is Role.HOST and not is_filter(op) for op in late):
        return "after an effect, it calls Python inside a `try` or `with` that reacts to what that may raise."
    if in_part and (check := next(_possible_refusals(program.body, late), None)):
        return f"after an effect, a run might be refused: {check.attrs['message']}"
    if late and _grows_without_bound(program.body, late):
        return "after an effect, an int may outgrow 64 bits."
    return None


def _possible_refusals(body: Block, suspects: list[Op]) -> Iterator[Op]:
    """Nearly every sum of ints might overflow, so that is judged apart."""
    checks = [op for op in suspects if op.attrs.get("error") is ConversionError and op.attrs["message"] != TOO_BIG]
    can_shrink = any(op.primitive is primitives.list_delete for op in body.walk())
    certain = set() if can_shrink or not checks else set(_tests_of_filled_lists(body, set()))
    return (op for op in checks if op.operands[0].op not in certain)


def _tests_of_filled_lists(block: Block, filled: set[Value]) -> Iterator[Op]:
    """The ops `len(items) > 0` that follow an insertion on every path. `filled` gains the lists that are filled."""
    for op in block.ops:
        if op.primitive is primitives.list_insert:
            filled.add(op.operands[0])
        elif op.primitive is primitives.list_length and op.operands[0] in filled:
            filled.add(op.result)
        elif name_of(op) == "greater" and op.operands[0] in filled and number(op.operands[1]) == 0:
            yield op
        surely_runs = op.primitive is primitives.for_ and (number(op.operands[0]) or 0) > 0
        for inner in op.blocks:
            yield from _tests_of_filled_lists(inner, filled if surely_runs else set(filled))


def _grows_without_bound(body: Block, suspects: list[Op]) -> bool:
    """Whether a loop feeds one of these products its own results, which nothing reduces, compares or indexes with."""
    feeds: dict[Value, list[Value]] = collections.defaultdict(list)
    bounded: set[Value] = set()
    for op in body.walk():
        name, large = name_of(op), [each for each in op.operands if _is_large(each)]
        if (name in _ORDERING and not large) or name == "check_index":
            bounded.update(op.operands)
        computed = [] if op.blocks or (name in _REDUCING and not large) else op.results
        for source, result in [*flows(op), *((each, result) for each in op.operands for result in computed)]:
            if source.type == result.type == PYTHON_INT:
                feeds[source].append(result)
    for op in suspects:
        if name_of(op) in _GROWING and op.result.type == PYTHON_INT:
            fed = reachable([op.result], feeds)
            is_growing = sum(each in fed for each in op.operands) >= _GROWING[name_of(op)]
            if is_growing and not any(op.result in reachable([each], feeds) for each in fed & bounded):
                return True
    return False


def _is_large(value: Value) -> bool:
    return isinstance(value, Constant) and value.type == PYTHON_INT and abs(int(value.data)) > _SMALL
