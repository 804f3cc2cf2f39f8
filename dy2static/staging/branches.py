"""Stages `if`, conditional expressions, `and` and `or`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from dy2static import ops
from dy2static.ir import primitives
from dy2static.ir.program import Block, Constant, Value
from dy2static.ir.types import PYTHON_BOOL
from dy2static.staging.describing import Describer
from dy2static.staging.forms import ABSENT, Form
from dy2static.staging.heap import Contents, Holder, Slot, Snapshot, check_unseen_changes
from dy2static.staging.joins import Join
from dy2static.staging.raising import run_path
from dy2static.staging.session import current
from dy2static.transformers import State

Thunk = Callable[[], Any]
SIDES = ("when the test is true", "when it is false")


@dataclass
class _Path:
    block: Block
    reached_end: bool
    result: Any
    changes: dict[Holder, Contents]
    result_form: Form
    slot_forms: dict[Slot, Form]
    describe: Describer


def branch(test: Any, if_true: Thunk, if_false: Thunk, state: State | None = None, join: Join | None = None) -> Any:
    """Run the side that `test`, a bool or a symbolic one, selects; if that is not known, stage both."""
    session = current()
    outcome = session.outcome(test.value) if isinstance(test, ops.Symbol) else test
    if outcome is not None:
        return if_true() if outcome else if_false()
    condition = test.value
    session.conditions.append(condition)
    check_unseen_changes()
    with Snapshot([if_true, if_false], state).opened() as snapshot:
        first = _stage_path(snapshot, condition, True, if_true)
        second = _stage_path(snapshot, condition, False, if_false) if first.reached_end else None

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
    return _join(snapshot, condition, (first, second), join or Join(SIDES))


def _stage_path(snapshot: Snapshot, condition: Value, outcome: bool, function: Thunk) -> _Path:
    session, block, describe = current(), Block(), Describer(snapshot.outlives)
    with session.inside(block):
        session.assume(condition, outcome)
        reached_end, result = run_path(function)
        check_unseen_changes()
        changes = snapshot.changes()
        slots = snapshot.changed_slots(changes) if reached_end else {}
        forms = {slot: describe(value) for slot, value in slots.items()}
        result_form = describe(result) if reached_end else ABSENT
    snapshot.roll_back(changes)
    return _Path(block, reached_end, result, changes, result_form, forms, describe)


def _raise_if(condition: Value, outcome: bool, raising: Block) -> None:
    session = current()
    only = raising.ops[0] if len(raising.ops) == 1 else None
    if only and only.primitive is primitives.check and isinstance(only.operands[0], Constant):
        only.operands[0] = ops.to_value(ops.logical_not(ops.wrap(condition))) if outcome else condition
        session.builder.open_blocks[-1].ops.append(only)
    else:
        session.builder.append(primitives.if_, [condition], [], [raising, Block()] if outcome else [Block(), raising])
    session.assume(condition, not outcome)


def _join(snapshot: Snapshot, condition: Value, paths: tuple[_Path, _Path], join: Join) -> Any:
    session = current()
    # A variable that one path gives up and the other leaves alone simply keeps its value.
    slots = list(dict.fromkeys(s for path in paths for s, form in path.slot_forms.items() if form is not ABSENT))
    given = []
    for path, outcome in zip(paths, (True, False)):
        snapshot.check_joinable(path.changes)
        with session.inside(path.block):
            session.assume(condition, outcome)
            forms = [path.slot_forms.get(slot) or path.describe(snapshot.entry_value(slot)) for slot in slots]
            given.append([*forms, path.result_form])
    labels = [*(slot.label for slot in slots), "the result"]
    joined = [join(a, b, label) for a, b, label in zip(*given, labels)]
    for path, forms in zip(paths, given):
        with session.inside(path.block):
            path.block.yields = [value for form, own in zip(joined, forms) for value in form.flatten(own)]

    *values, result = _rebuild(joined, _append_if(condition, paths[0].block, paths[1].block, joined))
    snapshot.assign(dict(zip(slots, values)))
    for dim in join.dims.values():
        session.causes[dim] = [condition]
    return result


def _rebuild(forms: list[Form], results: list[Value]) -> list[Any]:
    values = iter(results)
    return [form.rebuild(values) for form in forms]


def _append_if(condition: Value, if_true: Block, if_false: Block, forms: list[Form]) -> list[Value]:
    session = current()
    types = [carried for form in forms for carried in form.types()]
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
