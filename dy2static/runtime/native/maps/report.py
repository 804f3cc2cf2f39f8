"""Says for each of the user's loops whether it runs over threads and in lanes, and if not, what prevents it."""

from __future__ import annotations

from collections import defaultdict
from pathlib import PurePath

from dy2static.common.errors import Position
from dy2static.ir.program import Op
from dy2static.runtime.native.maps.planning import Obstacle, Plan


def describe(plan: Plan) -> list[str]:
    """The optimiser may have made several loops of one. The copy that gains most speaks for them."""
    copies: dict[Position | None, list[Op]] = defaultdict(list)
    for op in plan.loops:
        if op.attrs.get("part", "work") == "work":
            copies[op.position].append(op)
    lines = []
    for position, ops in copies.items():
        op = max(ops, key=lambda op: plan.obstacles[op].count(None))
        (no_threads, no_lanes), found = plan.obstacles[op], plan.maps.get(op)
        lanes = f"{found.lanes.count} lanes" if found and found.lanes else "as many lanes as LLVM chooses"
        lanes = _denial("no lanes", no_lanes) if no_lanes else lanes
        parts = [_denial("no threads", no_threads) if no_threads else "threads", lanes]
        around = no_lanes and no_lanes.op
        if around in plan.maps and around is not None and op in plan.loops[around].ops:
            parts = [f"within the lanes of the loop at {_place(around.position)}"]
        elif no_threads is not None and no_threads == no_lanes:
            parts = [_denial("serial", no_threads)]
        if found and found.dependences.tests:
            parts.append("if a test at run time finds that the iterations write apart")
        if found and "part" in op.attrs:
            parts.append("what depends on earlier iterations follows in order")
        lines.append(f"loop at {_place(position)}: {'; '.join(parts)}")
    return lines


def _denial(heading: str, obstacle: Obstacle | None) -> str:
    assert obstacle is not None
    position = obstacle.op and obstacle.op.position
    return f"{heading}, since {obstacle.reason}{f' ({_place(position)})' if position else ''}"


def _place(position: Position | None) -> str:
    return f"{PurePath(position.file).name}:{position.line}" if position else "an unknown line"
