"""What the compiler shows of its work: log lines, code after a pass, and dump files."""

from __future__ import annotations

import itertools
import os
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

FINAL_CODE = 100


@dataclass
class _Channel:
    level: int = 0
    also_to_stdout: bool = False

    def set(self, level: int, also_to_stdout: bool) -> None:
        if not isinstance(level, int) or level < 0:
            raise ValueError(f"the level must be an int of 0 or more, not {level!r}")
        self.level, self.also_to_stdout = level, also_to_stdout

    def write(self, text: str) -> None:
        streams: list[TextIO] = [sys.stderr, sys.stdout] if self.also_to_stdout else [sys.stderr]
        for stream in streams:
            print(f"dy2static: {text}", file=stream)


_log, _code = _Channel(), _Channel()
is_debugging = False  # whether `enable_to_static` has switched compiling off
_dump_numbers = itertools.count()


def set_verbosity(level: int = 0, also_to_stdout: bool = False) -> None:
    """Log to standard error: at 1, why each Program is built; at 2, also staging decisions and timings."""
    _log.set(level, also_to_stdout)


def set_code_level(level: int = FINAL_CODE, also_to_stdout: bool = False) -> None:
    """Print each function's source as it stands after pass number `level`: 100 for the last, 0 for none."""
    _code.set(level, also_to_stdout)


def log(level: int, message: str) -> None:
    if _log.level >= level:
        _log.write(message)


def wants_code() -> bool:
    """Whether a rewrite has onlookers, and so should run again even if its result is cached."""
    return bool(_code.level or os.environ.get("DY2STATIC_DUMP"))


def show_code(function: str, number: int, pass_name: str, render: Callable[[], str], *, last: bool) -> None:
    """Offer the source of `function` after pass `number`, counted from 1."""
    if _code.level == number or (last and _code.level > number):
        _code.write(f"{function} after pass {number} ({pass_name}):\n{render()}")
    dump(function, f"{pass_name}.py", render)


def dump(function: str, suffix: str, render: Callable[[], str]) -> None:
    """Write one stage's text under `DY2STATIC_DUMP`, if that is set. File names sort in order of writing."""
    if folder := os.environ.get("DY2STATIC_DUMP"):
        stem = re.sub(r"\W", "_", function)[-60:]
        path = Path(folder) / f"{os.getpid()}.{next(_dump_numbers):04}.{stem}.{suffix}"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(render(), encoding="utf-8")
