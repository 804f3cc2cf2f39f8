"""What is known about integers: each int64 scalar as a linear form, and the span of each index array."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from dy2static.ir import primitives
from dy2static.ir.analysis.inequalities import Inequalities, Linear
from dy2static.ir.analysis.memory import is_view
from dy2static.ir.analysis.queries import is_array, name_of, number
from dy2static.ir.analysis.scopes import Scopes
from dy2static.ir.program import Constant, Op, Value
from dy2static.ir.types import INT64, DType, TensorType

Span = tuple[Linear, Linear]

LOWEST, HIGHEST = -(2**63), 2**63 - 1
LONGEST_AXIS = 2**53
_MOST_TERMS = 4

OPPOSITE = {"less": "greater_equal", "less_equal": "greater", "equal": "not_equal"}
OPPOSITE |= {opposite: relation for relation, opposite in OPPOSITE.items()}


def is_index(value: Value) -> bool:
    """Whether it is an int64 scalar."""
    return isinstance(value.type, TensorType) and not value.type.is_array and value.type.dtype == INT64


def rearranges(op: Op) -> bool:
    """Whether each element of the result is one of the first operand's."""
    is_move = is_view(op) or op.primitive in (primitives.gather, primitives.copy)
    return is_move and op.result.dtype == op.operands[0].dtype


@functools.cache
def limits_of(dtype: DType) -> tuple[int, int]:
    """The range of an int64 that was cast from `dtype`."""
    if dtype.kind == "b":
        return 0, 1
    is_narrow = dtype.kind in "iu" and dtype.itemsize < 8
    return (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)) if is_narrow else (LOWEST, HIGHEST)


def slacks(relation: str, a: Linear, b: Linear) -> list[Linear]:
    """Forms that are all at least 0 exactly when a relation, other than "not_equal", holds."""
    if relation == "equal":
        return [a - b, b - a]
    gap = b - a if relation.startswith("less") else a - b
    return [gap if relation.endswith("equal") else gap - 1]


class Ranges(Inequalities):
    def __init__(self, scopes: Scopes) -> None:
        super().__init__(scopes)
        self.forms: dict[Value, Linear] = {}
        self.spans: dict[Value, Span] = {}  # bounds on every element of an array that is never written

    def form(self, value: Value) -> Linear:
        if isinstance(value, Constant):
            return Linear(offset=int(value.data))
        if value not in self.forms:
            self.forms[value] = self.unknown(LOWEST, HIGHEST)
        return self.forms[value]

    def span(self, value: Value) -> Span | None:
        if not is_array(value):
            return self.form(value), self.form(value)
        if isinstance(value, Constant) and value.data.size:
            return Linear(offset=int(value.data.min())), Linear(offset=int(value.data.max()))
        return self.spans.get(value)

    def fits(self, form: Linear) -> bool:
        return self.proves(form - LOWEST) and self.proves(-form + HIGHEST)

    def holds(self, relation: str, a: Linear, b: Linear) -> bool:
        if relation == "not_equal":
            return self.holds("less", a, b) or self.holds("greater", a, b)
        return all(map(self.proves, slacks(relation, a, b)))

    def assume_relation(self, relation: str, a: Linear, b: Linear) -> None:
        if relation != "not_equal":
            for slack in slacks(relation, a, b):
                self.assume(slack)
        elif self.proves(a - b):
            self.assume(a - b - 1)
        elif self.proves(b - a):
            self.assume(b - a - 1)

    def between(self, low: Linear, high: Linear) -> Linear:
        unknown = self.unknown(LOWEST, HIGHEST)
        self.bound(unknown, low, high)
        return unknown

    def one_of(self, cases: Sequence[Linear]) -> Linear:
        if len(set(cases)) == 1:
            return cases[0]
        lows, highs = zip(*map(self.interval, cases))
        return self.unknown(max(min(lows), LOWEST), min(max(highs), HIGHEST), tuple(cases))

    def exact(self, function: str, a: Linear, b: Linear) -> Linear:
        """The sum, difference or product as it would be without wrapping."""
        if function != "multiply":
            return a + b if function == "add" else a - b
        if not (a.terms and b.terms):
            return a * b.offset if a.terms else b * a.offset
        corners = [left * right for left in self.interval(a) for right in self.interval(b)]
        return self.unknown(min(corners), max(corners))

    def describe(self, op: Op, *, cannot_wrap: bool) -> Linear:
        """The form of an op's int64 scalar result."""
        name = name_of(op)
        if name in ("dim", "list_length"):
            return self.unknown(0, LONGEST_AXIS)
        if name == "cast":
            return self.unknown(*limits_of(op.operands[0].dtype))
        if name == "item" or (name == "reduce" and op.attrs["function"] in ("maximum", "minimum")):
            span = self.span(op.operands[0])
            return self.between(*span) if span else self.unknown(LOWEST, HIGHEST)
        if name == "where":
            return self.one_of([self.form(value) for value in op.operands[1:]])
        found = None
        if op.primitive is primitives.elementwise and all(map(is_index, op.operands)):
            found = self._arithmetic(name, *map(self.form, op.operands), cannot_wrap=cannot_wrap)
        return self.unknown(LOWEST, HIGHEST) if found is None else found

    def _arithmetic(self, function: str, a: Linear, b: Linear | None = None, *, cannot_wrap: bool) -> Linear | None:
        if b is None:
            if function == "square":
                return self._arithmetic("multiply", a, a, cannot_wrap=False)
            if function == "absolute" and self.fits(-a):
                return self._extreme("maximum", a, -a)
            return -a if function == "negative" and self.fits(-a) else None
        if function in ("add", "subtract", "multiply"):
            exact = self.exact(function, a, b)
            if not (cannot_wrap or self.fits(exact)):
                return None
            low, high = self.interval(exact)
            return exact if len(exact.terms) <= _MOST_TERMS else self.unknown(max(low, LOWEST), min(high, HIGHEST))
        if function in ("maximum", "minimum"):
            return self._extreme(function, a, b)
        if function == "bitwise_and":
            return next((self.between(Linear(), mask) for mask in (b, a) if self.proves(mask)), None)
        if function == "right_shift" and not b.terms and 0 <= b.offset < 63:
            return self._quotient(a, 2**b.offset)
        if function == "floor_divide" and not b.terms and b.offset > 0:
            return self._quotient(a, b.offset)
        if function in ("floor_divide", "remainder") and self.proves(b - 1):
            if function == "remainder":
                return self.between(Linear(), b - 1)
            return self.between(Linear(), a) if self.proves(a) else None
        return None

    def _extreme(self, function: str, a: Linear, b: Linear) -> Linear:
        if a == b:
            return a
        extreme = self.one_of([a, b])
        for operand in (a, b):
            self.bound(extreme, **{"low" if function == "maximum" else "high": operand})
        return extreme

    def _quotient(self, a: Linear, divisor: int) -> Linear:
        quotient = self.unknown(LOWEST, HIGHEST)
        self.bound(quotient * divisor, a - (divisor - 1), a)
        return quotient

    def describe_elements(self, op: Op) -> Span | None:
        """The span of an op's int64 array result, where it follows from its operands'."""
        name = name_of(op)
        if rearranges(op) or name == "full":
            return self.span(op.operands[0])
        if name == "iota":
            return Linear(), self.form(op.operands[0]) - 1
        if name == "cast":
            least, most = limits_of(op.operands[0].dtype)
            return Linear(offset=least), Linear(offset=most)
        if name == "remainder" and not is_array(op.operands[1]) and self.proves(self.form(op.operands[1]) - 1):
            return Linear(), self.form(op.operands[1]) - 1
        if name not in ("add", "subtract", "multiply", "maximum", "minimum"):
            return None
        widest = Linear(offset=LOWEST), Linear(offset=HIGHEST)
        (a_low, a_high), (b_low, b_high) = (self.span(value) or widest for value in op.operands)
        if name in ("maximum", "minimum"):
            return self._extreme(name, a_low, b_low), self._extreme(name, a_high, b_high)
        if name == "multiply":
            factor = number(op.operands[1])
            if factor is None:
                return None
            low, high = (a_low * factor, a_high * factor)[:: 1 if factor >= 0 else -1]
        else:
            low, high = (a_low + b_low, a_high + b_high) if name == "add" else (a_low - b_high, a_high - b_low)
        return (low, high) if self.proves(low - LOWEST) and self.proves(-high + HIGHEST) else None
