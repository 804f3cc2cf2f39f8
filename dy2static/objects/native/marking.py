"""For `StaticFunction.profile`: the step that an op of a flow graph counts as."""

from __future__ import annotations

import numpy as np

from dy2static.objects.ir import primitives
from dy2static.objects.ir.graph import Op
from dy2static.objects.ir.profile import Profile
from dy2static.objects.ir.types import Type
from dy2static.objects.native import shortcuts
from dy2static.runtime.native.marks import Line, Marks, Step

_CALLS = (primitives.call, primitives.call_method, primitives.call_spread)


def step_of(op: Op, profile: Profile, *, has_compiled_callee: bool = False) -> Step:
    if not op.position:
        return Step(())
    if op.primitive in _CALLS:
        callee = profile.callees.get(op)
        calls_python = not (has_compiled_callee or (callee and shortcuts.has_shortcut(callee.function)))
    else:
        calls_python = bool(op.primitive.numeric) and Type.ARRAY in profile.types.get(op, Type.NOTHING)
    return Step((Line(op.position.file, op.position.line, op.position.function),), calls_python)


def mark_interpreted(marks: Marks, profile: Profile, op: Op | None, operands: list[object]) -> None:
    """An op that runs for the first time shows only by its operands that NumPy will do it."""
    if op is None:
        marks.running[0] = 0
        return
    step = step_of(op, profile)
    if op.primitive.numeric and op.position and np.ndarray in map(type, operands):
        step = step._replace(calls_python=True)
    marks.running[0] = marks.number(step)
