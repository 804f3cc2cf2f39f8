"""Whether a call that a Program refuses midway, as for an int that outgrows 64 bits, can start again as object code.

It can if nothing that it has done shows. So a Program's first run keeps a copy of the arrays that it writes, and of the
state of its random generators.
"""

from __future__ import annotations

import collections
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from dy2static.common.errors import ConversionError, Position
from dy2static.ir import primitives
from dy2static.ir.analysis.aliases import Aliases, flows, is_loop, reachable, written_operands
from dy2static.ir.analysis.queries import ends_in_raise, has_effects, is_array_work, name_of, number
from dy2static.ir.library import record_of
from dy2static.ir.program import Block, Constant, Op, Program, Role, Value
from dy2static.ir.types import PYTHON_INT
from dy2static.ops.core.symbols import TOO_BIG
from dy2static.staging.opaque.runs import is_filter
from dy2static.static_function.rewinding import Draws

_MOST_COPIED_BYTES = 2**25
_SMALL = 2**31  # the product of two such ints fits
# How many operands must come from an op's own earlier results, for those to grow exponentially.
_GROWING = {"multiply": 1, "left_shift": 1, "power": 1, "add": 2, "subtract": 2}
_REDUCING = ("remainder", "bitwise_and")
_ORDERING = ("less", "less_equal", "greater", "greater_equal")


class Restarts:
    def __init__(self, program: Program) -> None:
        self._body, self._aliases, self._draws = program.body, Aliases(program), Draws(program.body)
        self.written = self._aliases.written.intersection(program.body.params)
        self._has_loops = any(map(is_loop, program.body.walk()))  # beside which a generator's state is quick to keep

    def undoing(
        self, run: Callable[..., Any], from_now_on: Callable[[Callable[..., Any]], object]
    ) -> Callable[..., Any]:
        """Like `run`, but a refusal takes back its draws and writes. It tells `from_now_on` what later runs call."""
        if not (self.written or self._draws.ops):
            return run
        keeps_rewinding = self._has_loops and _expected_refusal(self._body, self._draws.ops.__contains__)
        later_run = functools.partial(self._run, run, []) if keeps_rewinding else run

        def first_run(*inputs: Any) -> Any:
            from_now_on(later_run)
            written = [data for param, data in zip(self._body.params, inputs) if param in self.written]
            can_copy = all(map(_is_private, written)) and sum(data.nbytes for data in written) <= _MOST_COPIED_BYTES
            return self._run(run, written if can_copy else [], *inputs)

        return first_run

    def _run(self, run: Callable[..., Any], written: list[Any], *inputs: Any) -> Any:
        if threading.current_thread() is not threading.main_thread():  # going back would undo other threads' work
            return run(*inputs)
        bookmarks, copies = self._draws.bookmarks(inputs), [data.copy() for data in written]
        try:
            return run(*inputs)
        except ConversionError as refusal:
            is_writable = all(data.flags.writeable for data in written)  # still, after any call into Python
            if is_writable and self._precedes(refusal, self._is_lasting if written else self._outlasts_rewinding):
                for data, copy in zip(written, copies):
                    data[...] = copy
                for go_back in bookmarks:
                    go_back()
                refusal.is_undone = True
            raise

    def left_no_trace(self, refusal: ConversionError) -> bool:
        return refusal.is_undone or self._precedes(refusal, self._shows)

    def _precedes(self, refusal: ConversionError, is_mark: Callable[[Op], bool]) -> bool:
        late = {op.position for op in _after(self._body, is_mark)}
        return not late or (self._has_op_at(refusal.position) and refusal.position not in late)

    def _is_lasting(self, op: Op) -> bool:
        return has_effects(op) and op not in self._draws.ops

    def _writes_outside(self, op: Op) -> bool:
        return not self._aliases.seen_on_failure.isdisjoint(self._aliases.roots_of(written_operands(op)))

    def _outlasts_rewinding(self, op: Op) -> bool:
        return self._is_lasting(op) or self._writes_outside(op)

    def _shows(self, op: Op) -> bool:
        return has_effects(op) or self._writes_outside(op)

    def may_be_refused_too_late(self, *, in_part: bool) -> str | None:
        """Why a refusal is to be expected when the run cannot be undone. In part, no exception may become one."""
        stays = self._outlasts_rewinding if self._has_loops else self._shows
        if in_part and (why := _expected_refusal(self._body, stays)):
            return why
        late = list(_after(self._body, self._shows if in_part else has_effects))
        return (
            "after an effect, an int may outgrow 64 bits." if late and _grows_without_bound(self._body, late) else None
        )

    def is_about_ints_alone(self, refusal: ConversionError) -> bool:
        """Whether an int has overflowed in a loop without array work, which object code runs well."""
        around = [op for op in self._body.walk() if is_loop(op) and self._has_op_at(refusal.position, op.blocks[0])]
        return refusal.reason == TOO_BIG and any(not any(map(is_array_work, loop.walk())) for loop in around)

    def _has_op_at(self, position: Position | None, block: Block | None = None) -> bool:
        return any(op.position == position for op in (block or self._body).walk())


def _is_private(data: object) -> bool:
    """Whether no other process is likely to write to it meanwhile, which putting it back would undo."""
    base = data.base if type(data) is np.ndarray and data.flags.writeable else data
    return base is None or (base is not data and type(base) is np.ndarray and base.base is None)


def _after(block: Block, is_mark: Callable[[Op], bool]) -> Iterator[Op]:
    """The ops that may run when a marked one has begun."""
    for index, op in enumerate(block.ops):
        if op.primitive is primitives.if_:
            yield from (each for branch in op.blocks for each in _after(branch, is_mark))
            going_on = (each for branch in op.blocks if not ends_in_raise(branch) for each in branch.walk())
            start = index + 1 if any(map(is_mark, going_on)) else None
        else:
            start = index if any(map(is_mark, op.walk())) else None
        if start is not None:
            yield from (each for later in block.ops[start:] for each in later.walk())
            return


def _expected_refusal(body: Block, is_mark: Callable[[Op], bool]) -> str | None:
    late = list(_after(body, is_mark))
    if any(map(_may_miss_a_handler, late)):
        return "after an effect, it calls Python inside a `try` or `with` that reacts to what that may raise."
    if check := next(_possible_refusals(body, late), None):
        return f"after an effect, a run might be refused: {check.attrs['message']}"
    return None


def _may_miss_a_handler(op: Op) -> bool:
    """The handler of a `LinAlgError` is compiled."""
    if not op.intercepts or op.primitive.role is not Role.HOST or is_filter(op):
        return False
    is_linalg = record_of(op.attrs["call"].name.removeprefix("try ")).raises_linalg_error and not has_effects(op)
    return not (is_linalg and set(op.intercepts) == {np.linalg.LinAlgError})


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
