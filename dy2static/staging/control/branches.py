"""Stages `if`, conditional expressions, `and` and `or`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from dy2static import ops
from dy2static.ir import primitives
from dy2static.ir.program import Block, Constant, Value
from dy2static.ir.types import PYTHON_BOOL, Type
from dy2static.ops.core.boxes import Box
from dy2static.staging.attempt import objects
from dy2static.staging.attempt.session import current
from dy2static.staging.control import if_conversion
from dy2static.staging.control.paths import Merge, Path, stage_path
from dy2static.staging.state.snapshots import Snapshot, check_unseen_changes
from dy2static.staging.values.joins import Join
from dy2static.staging.values.numbers import Chosen
from dy2static.transformers import State

Thunk = Callable[[], Any]
SIDES = ("when the test is true", "when it is false")


def split(test: ops.Boolean, if_true: Thunk, if_false: Thunk, chosen: Sequence[Chosen | None] = ()) -> Any:
    """Stage a test of which option a choice holds. For a choice of numbers, `chosen` has that of each side."""
    keeps_apart = (bool(chosen) or current().keeps_dtypes_apart) and not current().plan.one_dtype
    return branch(test, if_true, if_false, join=Join(SIDES, lenient=True, keeps_apart=keeps_apart), chosen=chosen)


def branch(
    test: ops.Boolean,
    if_true: Thunk,
    if_false: Thunk,
    state: State | None = None,
    join: Join | None = None,
    chosen: Sequence[Chosen | None] = (),
) -> Any:
    """Run the side that `test`, a bool or a symbolic one, selects; if that is not known, stage both."""
    session = current()
    outcome = session.outcome(test.value) if isinstance(test, ops.Symbol) else test
    if outcome is not None:
        return if_true() if outcome else if_false()
    condition = ops.to_value(test)
    session.conditions.append(condition)
    check_unseen_changes()
    with Snapshot([if_true, if_false], state).opened() as snapshot:
        first = stage_path(snapshot, if_true, (condition, True))
        second = stage_path(snapshot, if_false, (condition, False)) if first.reached_end else None

    # After a side that raises, the other needs no block of its own, and nothing has to be joined.
    if second is None:
        _raise_if(condition, True, first.block)
        return if_false()
    if not second.reached_end:
        _raise_if(condition, False, second.block)
        session.builder.open_blocks[-1].ops += first.block.ops
        for holder, contents in first.changes.items():
            holder.write(contents)
        return first.result
    join = join or Join(SIDES)
    merge = Merge(snapshot, (first, second), join)
    session.causes.update((dim, [condition]) for dim in join.dims.values())
    results = None
    if chosen and all(map(_only_computes, (first, second))):
        results = if_conversion.convert(condition, (first.block, second.block), chosen, merge.types)
    return merge.resume(_append_if(condition, first.block, second.block, merge.types) if results is None else results)


def _only_computes(path: Path) -> bool:
    """Whether nothing but the path's result refers to its values. A Tensor's history does."""
    return not path.changes and not any(isinstance(part, Box) for part in objects.reachable(path.result))


def _raise_if(condition: Value, outcome: bool, raising: Block) -> None:
    session = current()
    only = raising.ops[0] if len(raising.ops) == 1 else None
    if only and only.primitive is primitives.check and isinstance(only.operands[0], Constant):
        only.operands[0] = ops.to_value(ops.logical_not(ops.wrap(condition))) if outcome else condition
        session.builder.open_blocks[-1].ops.append(only)
    else:
        session.builder.append(primitives.if_, [condition], [], [raising, Block()] if outcome else [Block(), raising])
    session.assume(condition, not outcome)


def _append_if(condition: Value, if_true: Block, if_false: Block, types: list[Type]) -> list[Value]:
    session = current()
    if not (types or if_true.ops or if_false.ops):
        return []
    results = session.builder.append(primitives.if_, [condition], types, [if_true, if_false])
    session.causes.update((result, [condition]) for result in results)
    # A flag that only repeats the test is the test, so that what is known of one is known of the other.
    for place, outcomes in enumerate(zip(if_true.yields, if_false.yields)):
        flags = [v.data.item() for v in outcomes if isinstance(v, Constant) and v.type == PYTHON_BOOL]
        if flags in ([True, False], [False, True]) and condition.type == results[place].type:
            results[place] = condition if flags[0] else ops.to_value(ops.logical_not(ops.wrap(condition)))
    return results
