"""The methods of `Program` that need the layers above the IR. Each loads its part when it is first used."""

from __future__ import annotations

from typing import Any

from dy2static.ir.naming import find_values
from dy2static.ir.program import Program


class LazyTools:
    def run(self, program: Program, feed: Any, fetch: Any) -> list[Any]:
        from dy2static.export.running import run

        return run(program, feed, fetch)

    def prune(self, program: Program, fetch: Any) -> Program:
        from dy2static.export.fetching import prune

        return prune(program, find_values(program, fetch))

    def display(self, program: Program) -> dict[str, str]:
        from dy2static.debug.drawing import notebook_forms

        return notebook_forms(program)
