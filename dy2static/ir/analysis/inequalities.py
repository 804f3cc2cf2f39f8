"""Proves linear inequalities between integers, by eliminating the newest unknown first."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import NamedTuple

from dy2static.ir.analysis.scopes import Scopes

_STEPS = 24  # a proof that needs more is given up: most goals that fail are false
_FACTS_KEPT = 5


@dataclass(frozen=True, slots=True)
class Linear:
    """An exact sum: `offset`, plus (unknown, coefficient) terms, oldest unknown first."""

    terms: tuple[tuple[int, int], ...] = ()
    offset: int = 0

    def __add__(self, other: Linear | int) -> Linear:
        if isinstance(other, int):
            return Linear(self.terms, self.offset + other)
        if not (self.terms and other.terms):
            return Linear(self.terms or other.terms, self.offset + other.offset)
        merged = dict(self.terms)
        for unknown, coefficient in other.terms:
            merged[unknown] = merged.get(unknown, 0) + coefficient
        return Linear(tuple(sorted(term for term in merged.items() if term[1])), self.offset + other.offset)

    def __mul__(self, factor: int) -> Linear:
        if factor == 1:
            return self
        return Linear(tuple((unknown, c * factor) for unknown, c in self.terms if factor), self.offset * factor)

    def __neg__(self) -> Linear:
        return self * -1

    def __sub__(self, other: Linear | int) -> Linear:
        return self + -other

    def is_older_than(self, unknown: int) -> bool:
        return not self.terms or self.terms[-1][0] < unknown


class _Unknown(NamedTuple):
    low: int
    high: int
    facts: tuple[Linear, ...] = ()  # each is at least 0, and has this unknown as its newest
    cases: tuple[Linear, ...] = ()  # if there are any, it equals one of them


class Inequalities:
    def __init__(self, scopes: Scopes) -> None:
        self._scopes = scopes
        self._unknowns: dict[int, _Unknown] = {}
        self._numbers = itertools.count()
        self._steps_left = 0

    def mark(self) -> int:
        """Newer than every unknown so far, and older than all that follow."""
        return next(self._numbers)

    def unknown(self, low: int, high: int, cases: tuple[Linear, ...] = ()) -> Linear:
        name = self.mark()
        self._unknowns[name] = _Unknown(low, high, cases=cases)
        return Linear(((name, 1),))

    def bound(self, unknown: Linear, low: Linear | None = None, high: Linear | None = None) -> None:
        """Note what lies below and above a new unknown."""
        for fact in ([] if low is None else [unknown - low]) + ([] if high is None else [high - unknown]):
            self._tighten(fact, *fact.terms[-1])
            self._note(fact)

    def assume(self, fact: Linear) -> None:
        """`fact >= 0`, for the rest of the scope."""
        if fact.terms and self.interval(fact)[0] < 0:
            self._note(fact)
            for name, coefficient in fact.terms:
                self._tighten(fact, name, coefficient)
                self._rule_out_cases(name)

    def interval(self, form: Linear) -> tuple[int, int]:
        low = high = form.offset
        for name, coefficient in form.terms:
            known = self._unknowns[name]
            low += coefficient * (known.low if coefficient > 0 else known.high)
            high += coefficient * (known.high if coefficient > 0 else known.low)
        return low, high

    def proves(self, goal: Linear) -> bool:
        """Whether `goal >= 0` surely holds."""
        self._steps_left = _STEPS
        return self._search(goal)

    def _search(self, goal: Linear) -> bool:
        low, high = self.interval(goal)
        if low >= 0 or high < 0 or self._steps_left <= 0:
            return low >= 0
        self._steps_left -= 1
        name, coefficient = goal.terms[-1]
        known, rest = self._unknowns[name], Linear(goal.terms[:-1], goal.offset)
        for fact in reversed(known.facts):
            weight = fact.terms[-1][1]
            if weight * coefficient > 0 and self._search((goal + 1) * abs(weight) - 1 - fact * abs(coefficient)):
                return True
        if known.cases and all(self._search(rest + case * coefficient) for case in known.cases):
            return True
        return self._search(rest + coefficient * (known.low if coefficient > 0 else known.high))

    def _note(self, fact: Linear) -> None:
        if len(fact.terms) > 1:
            name = fact.terms[-1][0]
            known = self._unknowns[name]
            self._scopes.put(self._unknowns, name, known._replace(facts=(*known.facts, fact)[-_FACTS_KEPT:]))

    def _tighten(self, fact: Linear, name: int, coefficient: int) -> None:
        known = self._unknowns[name]
        others = self.interval(fact)[1] - coefficient * (known.high if coefficient > 0 else known.low)
        if coefficient > 0:
            tighter = known._replace(low=max(known.low, -(others // coefficient)))
        else:
            tighter = known._replace(high=min(known.high, others // -coefficient))
        if tighter.low <= tighter.high:  # or else this code never runs
            self._scopes.put(self._unknowns, name, tighter)

    def _rule_out_cases(self, name: int) -> None:
        """As when `max(n, 0)` turns out to be positive, and so to be n."""
        known = self._unknowns[name]
        possible = [c for c in known.cases if (span := self.interval(c))[0] <= known.high and span[1] >= known.low]
        if len(possible) == 1 < len(known.cases):
            self._scopes.put(self._unknowns, name, known._replace(cases=(*possible,)))
            self.assume(possible[0] - known.low)
            self.assume(-possible[0] + known.high)
