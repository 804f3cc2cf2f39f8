"""`breakpoint()` in staged code."""

from __future__ import annotations

import sys
import traceback

from dy2static.common import diagnostics
from dy2static.common.errors import ConversionError, Position
from dy2static.common.trees import CONTAINERS, leaves, map_leaves
from dy2static.ops.core.boxes import unboxed
from dy2static.ops.core.hosting import host_call, is_plain
from dy2static.ops.core.symbols import Symbol
from dy2static.staging.attempt import remedies
from dy2static.staging.attempt.session import current
from dy2static.transformers import code_role


def stage_breakpoint(*args: object, **kwargs: object) -> None:
    """With compiling switched off, a gradient is staged all the same. Its Program then stops with real values."""
    if not diagnostics.is_debugging:
        fix = "call `dy2static.enable_to_static(False)` first, so that the debugger sees real arrays, or remove it."
        remedies.refuse_line(ConversionError("A debugger cannot stop in compiled code.", fix))
    position = current().locate()
    assert position is not None
    module = current().stack.globals_of(position.file)

    def stop(variables: dict[str, object]) -> None:
        _stop_at(position, module, variables, args, kwargs)

    host_call("breakpoint", stop, (_variables(),), {}, [], effects=True, retains=True)


def _variables() -> dict[str, object]:
    """The arrays, numbers and containers of them in the running function, whose blocks each have a frame."""
    variables: dict[str, object] = {}
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if role := code_role(frame.f_code):
            variables = dict(frame.f_locals) | variables
        if role == "function":
            break
    opened = {name: map_leaves(unboxed, value, CONTAINERS) for name, value in variables.items()}
    return {
        name: value
        for name, value in opened.items()
        if all(type(leaf) is Symbol or is_plain(leaf) for leaf in leaves(value, CONTAINERS))
    }


def _stop_at(
    position: Position,
    module: dict[str, object],
    variables: dict[str, object],
    args: tuple[object, ...],
    kwargs: dict[str, object],
) -> None:
    """A debugger stops in the frame that called it, so this makes one at the user's line."""
    code = compile("\n" * (position.line - 1) + "breakpoint(*_args, **_kwargs)", position.file, "exec")
    names = {"breakpoint": breakpoint, "_args": args, "_kwargs": kwargs}
    exec(code.replace(co_name=position.function), module | names, variables)
