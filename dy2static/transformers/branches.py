"""Statements that are an `if` in another spelling."""

from __future__ import annotations

import sys

import gast

from dy2static.transformers.templates import Node, clone, constant, expression, place, statement
from dy2static.transformers.unit import Pass


class LowerAsserts(Pass):
    """Before:  assert test, message      After:  if not test: raise AssertionError(message)"""

    visits_expressions = False

    def visit_Assert(self, node: Node) -> Node:
        if sys.flags.optimize:
            return node  # it compiles to nothing
        error = self.unit.hook("AssertionError", node, *filter(None, [node.msg]))
        return statement("if not TEST: raise ERROR", node, TEST=node.test, ERROR=error)


class LowerMatches(Pass):
    """Turn a `match` that only compares and captures into an `if`, which can be staged.

    Before:  match x:                After:  subject = x
                 case 1 | 2: a()             if subject == 1 or subject == 2: a()
                 case n: b()                 else: n = subject; b()
    """

    visits_expressions = False

    def visit_Match(self, node: Node) -> Node:
        self.generic_visit(node)
        if isinstance(self.enclosing[-1], gast.ClassDef) or not all(_is_simple(case) for case in node.cases):
            names = [expression("lambda: NAME", name, NAME=clone(name)) for name in _names_in_patterns(node)]
            node.subject = self.unit.hook("subject", node.subject, node.subject, *names)
            return node
        subject = self.unit.fresh("subject")
        self.unit.labels[subject] = "the subject of `match`"
        ladder: list[Node] = []
        for case in reversed(node.cases):
            at = case.pattern
            pattern, name = _split_capture(at)
            capture = [statement("NAME = SUBJECT", at, NAME=name, SUBJECT=subject)] if name else []
            tests = [test for test in (pattern and _test(pattern, subject), case.guard) if test]
            before, body = ([], capture + case.body) if pattern else (capture, case.body)
            if tests:
                test = tests[0] if len(tests) == 1 else place(gast.BoolOp(gast.And(), tests), at)
                body = [place(gast.If(test, body, ladder), at)]
            ladder = before + body
        return [statement("SUBJECT = VALUE", node, SUBJECT=subject, VALUE=node.subject), *ladder]


def _names_in_patterns(match: Node) -> list[Node]:
    """The classes and dotted values that the patterns load. Syntax allows no hook around them."""
    named = []
    for node in (part for case in match.cases for part in gast.walk(case.pattern)):
        if isinstance(node, gast.MatchMapping):
            named += node.keys
        elif isinstance(node, (gast.MatchClass, gast.MatchValue)):
            named.append(node.cls if isinstance(node, gast.MatchClass) else node.value)
    return [name for name in named if isinstance(name, (gast.Name, gast.Attribute))]


def _split_capture(pattern: Node) -> tuple[Node | None, str | None]:
    return (pattern.pattern, pattern.name) if isinstance(pattern, gast.MatchAs) else (pattern, None)


def _is_simple(case: Node) -> bool:
    pattern, name = _split_capture(case.pattern)
    return pattern is None or (_only_compares(pattern) and not (name and case.guard))


def _only_compares(pattern: Node) -> bool:
    if isinstance(pattern, gast.MatchOr):
        return all(_only_compares(option) for option in pattern.patterns)
    return isinstance(pattern, (gast.MatchValue, gast.MatchSingleton))


def _test(pattern: Node, subject: str) -> Node:
    if isinstance(pattern, gast.MatchOr):
        return place(gast.BoolOp(gast.Or(), [_test(option, subject) for option in pattern.patterns]), pattern)
    if isinstance(pattern, gast.MatchValue):
        return expression("SUBJECT == VALUE", pattern, SUBJECT=subject, VALUE=pattern.value)
    return expression("SUBJECT is VALUE", pattern, SUBJECT=subject, VALUE=constant(pattern.value, pattern))
