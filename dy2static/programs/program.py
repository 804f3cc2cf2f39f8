"""The public `Program`. Each method loads its part when it is first used, so compiling does not pay for them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Self

from dy2static.ir import program as ir
from dy2static.ir.naming import find_values
from dy2static.ir.printer import format_program


class Program(ir.Program):
    """A staged function: typed ops in nested blocks."""

    def run(self, feed: Mapping[str, Any] | Sequence[Any], fetch: Any = None) -> list[Any]:
        """Run every op, and give the values in `fetch`, which are `Value`s or names; by default, the outputs.

        `feed` holds the inputs, by name or in order. By name it may also replace captured values. For a value of a
        nested block, the result is a list with an item for each time that the block ran.
        """
        from dy2static.programs.running import run

        return run(self, feed, fetch)

    def prune(self, fetch: Any) -> Self:
        """A new Program whose outputs are `fetch`, with only the inputs and ops that they need."""
        from dy2static.programs.fetching import prune

        return prune(self, find_values(self, fetch))

    def _repr_mimebundle_(self, include: Any = None, exclude: Any = None) -> dict[str, str]:
        from dy2static.programs.drawing.blocks import notebook_forms

        return notebook_forms(self)

    __str__ = format_program
