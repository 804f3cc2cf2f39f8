"""The stager's own exceptions. They derive from `BaseException`, so that users' handlers let them pass."""

from __future__ import annotations

import dis
import signal
import traceback
from collections.abc import Sequence
from types import FrameType

from dy2static.common.errors import ConversionError
from dy2static.staging.attempt.plan import Decision
from dy2static.transformers import code_role


class Signal(BaseException):
    pass


class Refusal(Signal):
    """This attempt cannot go on. With one of the `remedies` another may; with none the refusal is final."""

    def __init__(self, error: ConversionError, remedies: Sequence[Decision]) -> None:
        super().__init__(error)
        self.error, self.remedies = error, remedies


class Restart(Signal):
    """The plan has changed, so the function must be staged again from its start."""


class Raised(Signal):
    """`error` is for the caller as it is: Ctrl-C, or what the function raises before it has had any effect."""

    def __init__(self, error: BaseException) -> None:
        self.error = error


def is_interruption(error: BaseException) -> bool:
    if isinstance(error, (Signal, GeneratorExit)) or error.__traceback__ is None:
        return False
    frame, instruction = origin(error)
    if not isinstance(error, Exception):
        return not (code_role(frame.f_code) and instruction == "RAISE_VARARGS")
    handlers = {id(getattr(signal.getsignal(number), "__code__", None)) for number in signal.valid_signals()}
    return any(id(frame.f_code) in handlers for frame, _ in traceback.walk_tb(error.__traceback__))


def origin(error: BaseException) -> tuple[FrameType, str]:
    """The frame that a caught exception comes from, and the name of the instruction there."""
    last = error.__traceback__
    assert last is not None
    while last.tb_next:
        last = last.tb_next
    return last.tb_frame, dis.opname[last.tb_frame.f_code.co_code[last.tb_lasti]]


class PathEnded(Signal):
    """Every way through the code staged so far raises at run time, so what follows is never reached."""
