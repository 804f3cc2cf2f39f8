"""Turns a failure inside a running Program into an exception at the user's line."""

from __future__ import annotations

import sys
from types import FrameType, TracebackType

from dy2static.common.errors import ConversionError, Position
from dy2static.ir.program import Op

_FRAME_MAKER = compile("frame = current_frame()", "<frame>", "exec")


def at_user_line(op: Op, error: BaseException) -> BaseException:
    """What to raise when `op` fails with `error`: its traceback holds the user's frames, as Python's would."""
    if isinstance(error, op.intercepts) and not isinstance(error, ConversionError):
        cause = error
        error = ConversionError(
            f"{type(cause).__name__} ({cause}) was raised at run time inside a `try` or `with` statement that "
            "reacts to it, and compiled code cannot run that handler.",
            "test for the condition with `if`, or move the `try` outside the compiled function.",
        )
        error.__cause__ = cause
    if isinstance(error, ConversionError) and error.position is None:
        error.position = op.position
    return error.with_traceback(traceback_through(op.position))


def traceback_through(position: Position | None) -> TracebackType | None:
    """A traceback of the calls that lead to `position`."""
    traceback = None
    while position is not None:
        traceback = TracebackType(traceback, _frame_at(position), -1, position.line)
        position = position.caller
    return traceback


def _frame_at(position: Position) -> FrameType:
    code = _FRAME_MAKER.replace(co_filename=position.file, co_name=position.function, co_firstlineno=position.line)
    names = {"current_frame": sys._getframe}
    exec(code, names)
    frame = names.pop("frame")
    assert isinstance(frame, FrameType)
    return frame
