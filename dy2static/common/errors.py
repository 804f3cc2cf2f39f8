"""The error that users see when a function cannot be compiled, and where in their source it points."""

from __future__ import annotations

import linecache
from dataclasses import dataclass

from dy2static.common.installed import library_of


@dataclass(frozen=True, slots=True)
class Position:
    """A line of the user's source, and the chain of calls that led to it."""

    file: str
    line: int
    function: str
    caller: Position | None = None

    def __str__(self) -> str:
        heading = f'  File "{self.file}", line {self.line}, in {self.function}'
        text = linecache.getline(self.file, self.line).strip()
        return f"{heading}\n    {text}" if text else heading

    def with_callers(self) -> str:
        """Outermost first. It shows where each library was entered and left, and a line that recurs once."""
        chain = [self]
        while chain[0].caller:
            chain.insert(0, chain[0].caller)
        homes = [None, *(library_of(each.file) for each in chain), None]
        shown = (str(each) for each, *around in zip(chain, homes, homes[1:], homes[2:]) if None in around)
        return "\n".join(reversed(dict.fromkeys(reversed([*shown]))))


class ConversionError(Exception):
    """The function cannot be compiled so that it does what Python does.

    It derives from `Exception` alone, so that a user's `except ValueError` never hides it.
    """

    is_about_data = False  # whether Python's own data is the cause, which object code takes
    is_undone = False  # whether the refused run's writes and draws have been taken back

    def __init__(self, reason: str, fix: str = "", position: Position | None = None) -> None:
        super().__init__(reason, fix, position)
        self.reason, self.fix, self.position = reason, fix, position

    def __str__(self) -> str:
        parts = (self.reason, self.position and self.position.with_callers(), self.fix and f"Fix: {self.fix}")
        return "\n".join(str(part) for part in parts if part)


def data_refusal(reason: str, fix: str, position: Position | None = None) -> ConversionError:
    error = ConversionError(reason, fix, position)
    error.is_about_data = True
    return error


class SpecMismatch(ConversionError, ValueError, TypeError):
    """An argument does not fit its `InputSpec`. Unlike other refusals, it is the caller's own mistake."""


class Unsupported(Exception):
    """A composition, definition or target's rule does not cover these arguments, so the next way is tried.

    It is raised before anything is written. It may say what is lacking and what to do instead, for when no way is left.
    """
