"""Statements that are an `if` in another spelling."""

from __future__ import annotations

import sys

import gast

from dy2static.transformers.templates import Node, clone, constant, expression, load, place, statement, store, tuple_of
from dy2static.transformers.unit import Pass

_NAMES = (gast.Name, gast.Attribute)


class LowerAsserts(Pass):
    """Before:  assert test, message      After:  if not test: raise AssertionError(message)"""

    visits_expressions = False

    def visit_Assert(self, node: Node) -> Node:
        if sys.flags.optimize:
            return node  # it compiles to nothing
        error = self.unit.hook("AssertionError", node, *filter(None, [node.msg]))
        return statement("if not TEST: raise ERROR", node, TEST=node.test, ERROR=error)


class LowerMatches(Pass):
    """Turn a `match` that only compares and captures, a value or each of `(a, b)`, into an `if`, which can be staged.

    Before:  match x:                After:  subject = x
                 case 1 | 2: a()             if subject == 1 or subject == 2: a()
                 case n: b()                 elif ((n := subject),): b()
    """

    visits_expressions = False

    def visit_Match(self, node: Node) -> Node:
        self.generic_visit(node)
        parts = node.subject.elts if isinstance(node.subject, gast.Tuple) else []
        width = 0 if any(isinstance(part, gast.Starred) for part in parts) else len(parts)
        if isinstance(self.enclosing[-1], gast.ClassDef) or not all(_is_simple(c.pattern, width) for c in node.cases):
            values = clone(_values_in_patterns(node))
            names = [expression("lambda: NAME", each, NAME=each) for each in values if isinstance(each, _NAMES)]
            literals = tuple_of([each for each in values if not isinstance(each, _NAMES)], node.subject)
            node.subject = self.unit.hook("subject", node.subject, node.subject, literals, *names)
            return node
        subject = self.unit.fresh("subject")
        self.unit.labels[subject] = "the subject of `match`"
        ladder: list[Node] = []
        for case in reversed(node.cases):
            tests = [test for test in (_test(case.pattern, load(subject, case.pattern)), case.guard) if test]
            ladder = (
                [place(gast.If(_all_of(tests, case.pattern), case.body, ladder), case.pattern)] if tests else case.body
            )
        return [statement("SUBJECT = VALUE", node, SUBJECT=subject, VALUE=node.subject), *ladder]


def _values_in_patterns(match: Node) -> list[Node]:
    """The classes and values in the patterns. Syntax allows no hook around them."""
    named = []
    for node in (part for case in match.cases for part in gast.walk(case.pattern)):
        if isinstance(node, gast.MatchMapping):
            named += node.keys
        elif isinstance(node, (gast.MatchClass, gast.MatchValue)):
            named.append(node.cls if isinstance(node, gast.MatchClass) else node.value)
    return named


def _is_simple(pattern: Node, width: int) -> bool:
    """`width` is the length of the subject, if it is written as a tuple."""
    if isinstance(pattern, gast.MatchAs):
        return pattern.pattern is None or _is_simple(pattern.pattern, width)
    if isinstance(pattern, gast.MatchOr):
        return all(_is_simple(option, width) for option in pattern.patterns)
    if isinstance(pattern, gast.MatchSequence):
        return len(pattern.patterns) == width > 0 and all(_is_simple(part, 0) for part in pattern.patterns)
    return isinstance(pattern, (gast.MatchValue, gast.MatchSingleton))


def _all_of(tests: list[Node], at: Node) -> Node:
    return place(gast.BoolOp(gast.And(), tests), at) if len(tests) > 1 else tests[0] if tests else constant(True, at)


def _test(pattern: Node, subject: Node) -> Node | None:
    """An expression that says whether the pattern matches, and if so binds its names. None for `_`."""
    comparisons, captures = _split(pattern, subject)
    tests = comparisons + ([tuple_of(captures, pattern)] if captures else [])  # a tuple of anything is true
    return _all_of(tests, pattern) if tests else None


def _split(pattern: Node, subject: Node) -> tuple[list[Node], list[Node]]:
    """The comparisons that a pattern makes, and the assignments that follow when they all hold."""
    if isinstance(pattern, gast.MatchAs):
        comparisons, captures = _split(pattern.pattern, subject) if pattern.pattern else ([], [])
        if pattern.name:
            captures.append(place(gast.NamedExpr(store(pattern.name, pattern), clone(subject)), pattern))
        return comparisons, captures
    if isinstance(pattern, gast.MatchSequence):
        parts = [
            _split(part, expression("SUBJECT[INDEX]", part, SUBJECT=clone(subject), INDEX=constant(index, part)))
            for index, part in enumerate(pattern.patterns)
        ]
        return [test for tests, _ in parts for test in tests], [each for _, captures in parts for each in captures]
    if isinstance(pattern, gast.MatchOr):
        options = [_test(option, subject) or constant(True, option) for option in pattern.patterns]
        return [place(gast.BoolOp(gast.Or(), options), pattern)], []
    if isinstance(pattern, gast.MatchValue):
        return [expression("SUBJECT == VALUE", pattern, SUBJECT=clone(subject), VALUE=pattern.value)], []
    return [expression("SUBJECT is VALUE", pattern, SUBJECT=clone(subject), VALUE=constant(pattern.value, pattern))], []
