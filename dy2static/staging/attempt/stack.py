"""Where in the user's code staging is, read from Python's own stack."""

from __future__ import annotations

import contextlib
import dis
import inspect
import linecache
import re
import sys
import traceback
from collections.abc import Hashable, Iterator
from types import CodeType, FrameType
from typing import Any

from dy2static.common import own_code
from dy2static.common.errors import Position
from dy2static.staging import prelude
from dy2static.staging.attempt.plan import Site
from dy2static.transformers import code_role

_CACHE = dis.opmap["CACHE"]


class Stack:
    """The frames of rewritten code above `root`. `lines` keeps the line of each instruction, by the code's id."""

    def __init__(self, root: FrameType, lines: dict[int, tuple[CodeType, list[int]]]) -> None:
        self._root, self._lines = root, lines
        self.depth = sum(1 for _ in traceback.walk_stack(root))
        self.python_flow_depth = 0
        self.steps = 0  # calls and unrolled iterations so far
        self._located: tuple[Hashable, Position | None] = (None, None)
        self._callers: dict[FrameType, list[tuple[str, int, str]]] = {}  # they stay where they are while a call runs
        self._raising_frames: list[tuple[FrameType, int]] = []

    def _frames(self) -> Iterator[tuple[FrameType, int]]:
        """The frames of the staged function and its callees, with their lines, innermost first."""
        yield from self._raising_frames
        frame: FrameType | None = sys._getframe(2)
        while frame is not None and frame is not self._root:
            if code_role(frame.f_code):
                yield frame, self._line_of(frame)
            frame = frame.f_back

    def is_recursing(self) -> bool:
        """Whether the user's innermost line is also one of those that lead to it."""
        places = ((frame.f_code, line) for frame, line in self._frames())
        users = (place for place in places if not place[0].co_filename.startswith(own_code.FOLDER))
        return (innermost := next(users, None)) is not None and innermost in users

    def namespace(self) -> dict[str, Any]:
        """The globals of the innermost line which is not the prelude's."""
        return next((frame.f_globals for frame, _ in self._frames() if not prelude.owns(frame.f_globals)), {})

    def module(self) -> str:
        return str(self.namespace().get("__name__", ""))

    def variable_of(self, value: object) -> str | None:
        """A name on the user's innermost line that holds this very object."""
        for frame, line in self._frames():
            if not prelude.owns(frame.f_globals):
                held = frame.f_locals
                names = names_on(frame.f_code.co_filename, line)
                return next((name for name in names if name in held and held[name] is value), None)
        return None

    def _line_of(self, frame: FrameType) -> int:
        """`f_lineno` scans the code's table from its start, which is slow in a long function."""
        code = frame.f_code
        if id(code) not in self._lines:
            lines = [line or 0 for start, end, line in code.co_lines() for _ in range(start, end, 2)]
            self._lines[id(code)] = code, lines
        return self._lines[id(code)][1][frame.f_lasti // 2]

    def site(self) -> Site:
        return tuple((id(frame.f_code), _instruction(frame)) for frame, _ in self._frames())

    def locate(self) -> Position | None:
        """One instruction often makes many ops, and the stack is long, so the last answer is kept."""
        frame, line = next(self._frames(), (None, 0))
        moment = frame and (id(frame), id(frame.f_code), frame.f_lasti, line, self.steps, len(self._raising_frames))
        if moment != self._located[0]:
            self._located = moment, self._position()
        return self._located[1]

    def _position(self) -> Position | None:
        calls, in_function = list[tuple[str, int, str]](), False
        lasting: list[tuple[FrameType, int]] = []
        for frame, line in self._frames():
            code = frame.f_code
            if not prelude.owns(frame.f_globals):
                if not in_function:
                    calls.append((code.co_filename, line, code.co_name))
                in_function = code_role(code) == "block"
                if not (in_function or code.co_flags & inspect.CO_GENERATOR or self._raising_frames):
                    if frame in self._callers:
                        calls += self._callers[frame]
                        break
                    lasting.append((frame, len(calls)))
        self._callers.update((frame, calls[count:]) for frame, count in lasting)
        position = None
        users_calls = [call for call in calls if not call[0].startswith(own_code.FOLDER)]  # nor a Layer's lines
        for file, line, function in reversed(users_calls or calls):
            position = Position(file, line, function, position)
        return position

    def globals_of(self, file: str) -> dict[str, Any]:
        """The module of a file that `locate` has just named."""
        return next(frame.f_globals for frame, _ in self._frames() if frame.f_code.co_filename == file)

    @contextlib.contextmanager
    def at_origin_of(self, error: BaseException) -> Iterator[None]:
        """Locate at the line that raised `error`, whose frames have ended."""
        frames = [entry for entry in traceback.walk_tb(error.__traceback__) if code_role(entry[0].f_code)]
        self._raising_frames = frames[::-1]
        try:
            yield
        finally:
            self._raising_frames = []


def names_on(file: str, line: int) -> list[str]:
    return re.findall(r"\w+", linecache.getline(file, line))


def _instruction(frame: FrameType) -> int:
    """`f_lasti` is past the instruction's cache while it calls Python code, but not while it calls C."""
    place, code = frame.f_lasti, frame.f_code.co_code
    while code[place] == _CACHE:
        place -= 2
    return place
