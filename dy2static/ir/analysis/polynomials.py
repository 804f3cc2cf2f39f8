"""A loop's integers as polynomials in its index, the indices of the loops inside it, and what does not change.

for i in range(n):
    for j in range(m):
        out[i * m + j] = ...      # i·m + j, with the facts 0 <= i < n and 0 <= j < m
"""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from dy2static.ir import primitives
from dy2static.ir.analysis.aliases import Aliases, is_reference, written_within
from dy2static.ir.analysis.lengths import Length, Lengths
from dy2static.ir.analysis.queries import defined_within, name_of, number, operands_if
from dy2static.ir.analysis.ranges import is_index
from dy2static.ir.program import Op, Value

Monomial: TypeAlias = tuple[int, ...]  # symbols, in order

_DEEPEST, _MOST_TERMS, _LARGEST_FACTOR = 24, 12, 2**40
_MOST_ROWS = 120
_REPEATABLE = (primitives.elementwise, primitives.cast, primitives.item)


@dataclass(frozen=True)
class Polynomial:
    terms: tuple[tuple[Monomial, int], ...] = ()
    # It is right only if no index that these ops check counts from the end.
    assumes: frozenset[Op] = field(default=frozenset(), compare=False)

    @staticmethod
    def of(factors: Mapping[Monomial, int], assumes: frozenset[Op] = frozenset()) -> Polynomial:
        return Polynomial(tuple(sorted(term for term in factors.items() if term[1])), assumes)

    def __add__(self, other: Polynomial | int) -> Polynomial:
        other, total = polynomial(other), Counter(dict(self.terms))
        total.update(dict(other.terms))
        return Polynomial.of(total, self.assumes | other.assumes)

    def __mul__(self, other: Polynomial | int) -> Polynomial:
        other, total = polynomial(other), Counter[Monomial]()
        for (left, a), (right, b) in itertools.product(self.terms, other.terms):
            total[tuple(sorted(left + right))] += a * b
        return Polynomial.of(total, self.assumes | other.assumes)

    def __sub__(self, other: Polynomial | int) -> Polynomial:
        return self + other * -1

    @property
    def symbols(self) -> set[int]:
        return {symbol for monomial, _ in self.terms for symbol in monomial}

    def split(self, symbol: int) -> tuple[Polynomial, Polynomial]:
        """The factor of a symbol, and the terms without it."""
        factor = {m[: m.index(symbol)] + m[m.index(symbol) + 1 :]: c for m, c in self.terms if symbol in m}
        rest = {monomial: c for monomial, c in self.terms if symbol not in monomial}
        return Polynomial.of(factor, self.assumes), Polynomial.of(rest, self.assumes)


def polynomial(value: Polynomial | int) -> Polynomial:
    return value if isinstance(value, Polynomial) else Polynomial.of({(): value})


def variable(symbol: int) -> Polynomial:
    return Polynomial((((symbol,), 1),))


class Forms:
    """Symbol 0 is the loop's index."""

    def __init__(self, loop: Op, lengths: Lengths, aliases: Aliases) -> None:
        (body,) = loop.blocks
        self.inner = defined_within(body)
        self.outer: dict[int, Length] = {}  # the symbols that can be evaluated before the loop
        self.invariant: set[int] = set()
        self.counts: dict[int, Polynomial] = {}  # the symbols that take each value from 0 up to a count
        self.entries: dict[int, tuple[Value, Polynomial]] = {}  # those read from a vector, at the index plus an offset
        self._facts: dict[int, list[Polynomial]] = {}  # each is at least 0 wherever its symbol is defined
        self._lengths, self._aliases, self._written = lengths, aliases, set(map(aliases.group, written_within(loop)))
        self._symbols = itertools.count(1)
        self._loops = {op.blocks[0].params[0]: op for op in body.walk() if op.primitive is primitives.for_}
        self._varying = self._varying_values(loop)
        self._known: dict[Length, Polynomial] = {body.params[0]: variable(0)}
        self._count(0, loop.operands[0])

    def of(self, length: Length, depth: int = _DEEPEST) -> Polynomial:
        if isinstance(length, int):
            return polynomial(length)
        if length not in self._known:
            form = self._derived(length, depth - 1) if depth else None
            is_tame = form is not None and all(abs(factor) <= _LARGEST_FACTOR for _, factor in form.terms)
            if form is None or not is_tame or len(form.terms) > _MOST_TERMS:
                form = self._opaque(length, depth - 1)
            self._known[length] = form
        return self._known[length]

    def of_count(self, count: Length, depth: int = _DEEPEST) -> Polynomial:
        """Right where the count is positive."""
        op = count.op if isinstance(count, Value) else None
        is_clamped = op is not None and name_of(op) == "maximum" and number(op.operands[1]) == 0
        return self.of(op.operands[0] if op and is_clamped else count, depth)

    def below(self, count: Length) -> Polynomial:
        """A new symbol for any of so many positions."""
        self._count(symbol := next(self._symbols), count)
        return variable(symbol)

    def facts(self, forms: Iterable[Polynomial]) -> list[Polynomial]:
        """What is known of the symbols in some forms and of the index, and of the symbols in that."""
        found: list[Polynomial] = []
        pending, seen = {0}.union(*(form.symbols for form in forms)), set[int]()
        while pending:
            seen.add(symbol := pending.pop())
            found += (facts := self._facts.get(symbol, []))
            pending |= set().union(*(fact.symbols for fact in facts)) - seen
        return found

    def in_another_iteration(self, form: Polynomial) -> Polynomial:
        renamed = {tuple(sorted(s if s in self.invariant else ~s for s in m)): c for m, c in form.terms}
        return Polynomial.of(renamed, form.assumes)

    def _varying_values(self, loop: Op) -> set[Value]:
        varying = set(loop.blocks[0].params)
        for op in loop.blocks[0].walk():
            reads_writes = any(is_reference(v) and self._aliases.group(v) in self._written for v in op.operands)
            if op.primitive not in _REPEATABLE or reads_writes or not varying.isdisjoint(op.operands):
                varying.update(op.results, *(block.params for block in op.blocks))
        return varying

    def _count(self, symbol: int, count: Length, depth: int = _DEEPEST) -> None:
        self.counts[symbol] = form = self.of_count(count, depth)
        self._facts[symbol] = [variable(symbol), form - variable(symbol) - 1]

    def _derived(self, value: Value | tuple[Value, int], depth: int) -> Polynomial | None:
        if isinstance(value, tuple):
            return None
        if number(value) is not None:
            return polynomial(int(number(value)))
        op, name = value.op, name_of(value.op)
        if op is not None and op.primitive is primitives.dim:
            return self.of(self._lengths.shape(op.operands[0])[op.attrs["axis"]], depth)
        if op is None or op.blocks or not all(map(is_index, op.operands)):
            return None
        if name in ("add", "subtract", "multiply"):
            a, b = (self.of(operand, depth) for operand in op.operands)
            return a + b if name == "add" else a - b if name == "subtract" else a * b
        if name in ("cast", "negative"):
            return self.of(op.operands[0], depth) * (1 if name == "cast" else -1)
        if name == "check_index" and value in self.inner:
            return self.of(op.operands[0], depth) + Polynomial(assumes=frozenset([op]))
        return None

    def _opaque(self, length: Value | tuple[Value, int], depth: int) -> Polynomial:
        form, value = variable(symbol := next(self._symbols)), length[0] if isinstance(length, tuple) else length
        if value not in self.inner:
            self.outer[symbol] = length
        if value not in self._varying:
            self.invariant.add(symbol)
        if isinstance(length, tuple) or depth <= 0:
            return form
        op, name = value.op, name_of(value.op)
        if value in self._loops:
            self._count(symbol, self._loops[value].operands[0], depth)
        elif op is not None and name in ("minimum", "maximum") and all(map(is_index, op.operands)):
            sign = 1 if name == "maximum" else -1
            self._facts[symbol] = [(form - self.of(operand, depth)) * sign for operand in op.operands]
        elif op is not None and name in ("floor_divide", "right_shift") and 0 < (number(op.operands[1]) or 0) < 32:
            divisor = number(op.operands[1]) if name == "floor_divide" else 2 ** number(op.operands[1])
            rest = self.of(op.operands[0], depth) - form * divisor
            self._facts[symbol] = [rest, rest * -1 + (divisor - 1)]
        elif len(read := operands_if((operands_if(value, "cast") or [value])[0], "item")) == 2:
            table, offset = read[0], self.of(read[1], depth) - variable(0)
            is_fixed = table not in self.inner and self._aliases.group(table) not in self._written
            is_exact = is_index(value) and table.dtype.kind in "iu" and np.can_cast(table.dtype, value.dtype)
            if is_fixed and is_exact and offset.symbols <= self.outer.keys():
                self.entries[symbol] = table, offset
        return form


def contradict(facts: Iterable[Polynomial]) -> bool:
    """Whether no integers make all of these at least 0, by Fourier-Motzkin elimination. A product is an unknown."""
    rows = {_tightened(dict(fact.terms)) for fact in facts}
    while len(rows) <= _MOST_ROWS:
        if any(len(row) == 1 and row[0][0] == () and row[0][1] < 0 for row in rows):
            return True
        largest: dict[Monomial, int] = {}
        for unknown, factor in itertools.chain.from_iterable(rows):
            largest[unknown] = max(largest.get(unknown, 0), abs(factor))
        largest.pop((), None)
        if not largest:
            return False
        unknown = min(largest, key=lambda each: (largest[each], each))  # with a factor of 1, nothing is lost
        below, above = ([dict(row) for row in rows if dict(row).get(unknown, 0) * sign > 0] for sign in (1, -1))
        rows = {row for row in rows if unknown not in dict(row)}
        for low, high in itertools.product(below, above):
            total = {m: high.get(m, 0) * low[unknown] - low.get(m, 0) * high[unknown] for m in low | high}
            rows.add(_tightened(total))
    return False


def _tightened(row: Mapping[Monomial, int]) -> tuple[tuple[Monomial, int], ...]:
    divisor = math.gcd(*(factor for monomial, factor in row.items() if monomial)) or 1
    return Polynomial.of({monomial: factor // divisor for monomial, factor in row.items()}).terms
