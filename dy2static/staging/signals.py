"""The stager's own exceptions. They derive from `BaseException`, so that users' handlers let them pass."""

from __future__ import annotations

from dy2static.errors import ConversionError


class Signal(BaseException):
    pass


class Refusal(Signal):
    """This attempt cannot go on. Another plan may succeed, unless the refusal is `final`."""

    def __init__(self, error: ConversionError, *, final: bool = False) -> None:
        super().__init__(error)
        self.error, self.final = error, final


class Restart(Signal):
    """The plan has changed, so the function must be staged again from its start."""


class PathEnded(Signal):
    """Every way through the code staged so far raises at run time, so what follows is never reached."""
