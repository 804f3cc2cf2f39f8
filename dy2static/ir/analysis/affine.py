"""Integers that change by the same amount on every iteration of a `for` loop."""

from __future__ import annotations

from typing import TypeAlias

from dy2static.ir.analysis.queries import defined_within, name_of, number
from dy2static.ir.analysis.ranges import is_index
from dy2static.ir.program import Op, Value

# The factors of the loop's index, of values from outside the loop and, under None, of 1. No factor is 0.
Terms: TypeAlias = "dict[Value | None, int]"


def combined(a: Terms, b: Terms, factor: int) -> Terms:
    """`a + factor * b`."""
    sums = {key: a.get(key, 0) + factor * b.get(key, 0) for key in (*a, *b)}
    return {key: total for key, total in sums.items() if total}


class Affine:
    """Each sum equals its value but for wrapping around."""

    def __init__(self, loop: Op) -> None:
        (body,) = loop.blocks
        self.index, self.inner = body.params[0], defined_within(body)
        self._terms: dict[Value, Terms] = {self.index: {self.index: 1}}
        for op in body.walk():
            if len(op.results) == 1 and is_index(op.result) and (terms := self.of_op(name_of(op), op)) is not None:
                self._terms[op.result] = terms

    def of(self, value: Value) -> Terms | None:
        if not is_index(value):
            return None
        if number(value) is not None:
            return combined({}, {None: 1}, number(value))
        return self._terms.get(value) if value in self.inner else {value: 1}

    def of_op(self, function: str, op: Op) -> Terms | None:
        """For a function of an op's operands."""
        if function not in ("add", "subtract", "multiply"):
            return None
        a, b = map(self.of, op.operands)
        if a is None or b is None:
            return None
        if function == "multiply":
            return None if number(op.operands[1]) is None else combined({}, a, number(op.operands[1]))
        return combined(a, b, 1 if function == "add" else -1)
