"""Native code for the host calls that are hot in loops. What is unusual at run time still goes to Python."""

from __future__ import annotations

from dy2static.ir.program import Op
from dy2static.runtime.native.frame import Frame
from dy2static.runtime.native.shortcuts import draws, scalars, solves, sorts
from dy2static.runtime.native.shortcuts.calls import Call, NoShortcut
from dy2static.runtime.native.values import Carried

_SHORTCUTS = draws.SHORTCUTS | scalars.SHORTCUTS | solves.SHORTCUTS | sorts.SHORTCUTS


def emit_host(frame: Frame, op: Op) -> None:
    code, shortcut = frame.code, _SHORTCUTS.get(op.attrs["call"].name)
    try:
        if shortcut is None:
            raise NoShortcut
        call = Call(frame, op)
        attempt = shortcut(call)
    except NoShortcut:
        frame.evaluate_in_python(op)
        return
    frame.shown.add(op.result)  # it may have to stand in for an array from Python
    result, done = Carried(frame.values, op.result), code.name()
    with code.when(True):
        result.set(attempt())
        code.leave(f"br label {done}")
    if call.may_decline:
        code.place(call.declined)
        with code.when(True):
            frame.evaluate_in_python(op)
            result.set(frame.values[op.result])
    code.place(done)
    result.bind(op.result)
