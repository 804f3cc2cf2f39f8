"""Stages a call only to see what it would do. Its ops are left out of the Program."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from dy2static.ir.program import Role
from dy2static.staging.attempt.session import current
from dy2static.staging.control.paths import Path, stage_path
from dy2static.staging.state.snapshots import Snapshot


def rehearse(call: Callable[[], Any], *reached: Any) -> Path:
    """`reached` holds the staged code's own objects that the call can change."""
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
