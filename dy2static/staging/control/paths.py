"""The ways through a staged statement, and how the state at their ends becomes one."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from dy2static.ir.program import Block, Role, Value
from dy2static.staging.attempt.guards import exact_keys
from dy2static.staging.attempt.session import current
from dy2static.staging.control.raise_ import run_path
from dy2static.staging.state.snapshots import Contents, Holder, Slot, Snapshot, check_unseen_changes
from dy2static.staging.values.abstract_values import ABSENT, AbstractValue
from dy2static.staging.values.describing import Describer, loosen
from dy2static.staging.values.joins import Join

Fact = tuple[Value, bool]  # a test, and its outcome on the path


@dataclass
class Path:
    block: Block
    fact: Fact | None
    describe: Describer
    changes: dict[Holder, Contents]
    slot_avals: dict[Slot, AbstractValue]
    reached_end: bool = True
    result: Any = None
    result_aval: AbstractValue = ABSENT


@contextlib.contextmanager
def _inside(block: Block, fact: Fact | None) -> Iterator[None]:
    with current().inside(block):
        if fact:
            current().assume(*fact)
        yield


def stage_path(snapshot: Snapshot, function: Callable[[], Any], fact: Fact | None = None) -> Path:
    """Stage `function` in a block of its own, and roll back what it changed."""
    with _inside(block := Block(), fact):
        reached_end, result = run_path(function)
        path = note_path(snapshot, block, fact, reached_end=reached_end)
        path.result, path.result_aval = result, path.describe(result) if reached_end else ABSENT
    snapshot.roll_back(path.changes)
    return path


def note_path(snapshot: Snapshot, block: Block, fact: Fact | None = None, *, reached_end: bool = True) -> Path:
    """A path that ends here, in `block`, which is the current one."""
    check_unseen_changes()
    changes, describe = snapshot.changes(), Describer(snapshot.outlives)
    slots = snapshot.changed_slots(changes) if reached_end else {}
    return Path(block, fact, describe, changes, {slot: describe(value) for slot, value in slots.items()}, reached_end)


def rehearse(call: Callable[[], Any], *reached: Any) -> Path:
    """Stage a call only to see what it would do. `reached` holds the staged code's own objects that it can change."""
    object_table = current().objects
    outer, object_table.is_rehearsing = object_table.is_rehearsing, True
    try:
        with Snapshot(reached, None).opened() as snapshot:
            return stage_path(snapshot, call)
    finally:
        object_table.is_rehearsing = outer


def has_effects(rehearsal: Path) -> bool:
    calls = (op.attrs["call"] for op in rehearsal.block.walk() if op.primitive.role is Role.HOST)
    return bool(rehearsal.changes) or any(call.effects for call in calls)


class Merge:
    """Has each path's block yield values of `types`, from which `resume` restores the state at that path's end."""

    def __init__(self, snapshot: Snapshot, paths: Sequence[Path], join: Join) -> None:
        self._snapshot, self._reshaped = snapshot, _reshaped_alike(paths)
        # A variable that one path gives up and the others leave alone simply keeps its value.
        changed = dict.fromkeys(slot for path in paths for slot, aval in path.slot_avals.items() if aval is not ABSENT)
        self._slots = [slot for slot in changed if slot.key in self._reshaped.get(slot.holder, [slot.key])]
        given = [self._avals_on(path) for path in paths]
        labels = [*(slot.label for slot in self._slots), "the result"]
        self._avals = [
            functools.reduce(functools.partial(join, label=label), avals or [ABSENT])
            for label, *avals in zip(labels, *given)
        ]
        if not all(path.fact for path in paths):  # unlike a branch's sides, they may agree on a value made within
            self._avals = list(map(loosen, self._avals))
        self.types = [carried for aval in self._avals for carried in aval.types()]
        for path, avals in zip(paths, given):
            with current().inside(path.block):
                path.block.yields = [value for aval, own in zip(self._avals, avals) for value in aval.flatten(own)]

    def _avals_on(self, path: Path) -> list[AbstractValue]:
        snapshot = self._snapshot
        snapshot.check_joinable({holder: now for holder, now in path.changes.items() if holder not in self._reshaped})
        with _inside(path.block, path.fact):
            avals = [path.slot_avals.get(slot) or path.describe(snapshot.entry_value(slot)) for slot in self._slots]
        return [*avals, path.result_aval]

    def resume(self, carried: Sequence[Value]) -> Any:
        """Go on from the merged state. Gives the paths' result."""
        remaining = iter(carried)
        *values, result = [aval.rebuild(remaining) for aval in self._avals]
        for holder, contents in self._reshaped.items():
            holder.write(contents)
        self._snapshot.assign(dict(zip(self._slots, values)))
        return result


def _reshaped_alike(paths: Sequence[Path]) -> dict[Holder, Contents]:
    """The containers that every path leaves with the same keys or length, whatever they had before."""
    first, *others = [path.changes for path in paths] or [{}]
    return {
        holder: contents
        for holder, contents in first.items()
        if isinstance(holder.subject, (dict, list, set))
        and all(holder in other and exact_keys(other[holder]) == exact_keys(contents) for other in others)
    }
