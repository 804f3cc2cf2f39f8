"""Facts about Python's syntax that several passes need: which parts of a node run where, and what it binds."""

from __future__ import annotations

from collections.abc import Iterator

import gast

from dy2static.transformers.templates import Node

FUNCTIONS = (gast.FunctionDef, gast.AsyncFunctionDef)
DEFINITIONS = (*FUNCTIONS, gast.ClassDef)
COMPREHENSIONS = (gast.ListComp, gast.SetComp, gast.DictComp, gast.GeneratorExp)
SCOPES = (*DEFINITIONS, gast.Lambda, *COMPREHENSIONS)
LOOPS = (gast.While, gast.For, gast.AsyncFor)
TRIES = (gast.Try, gast.TryStar)
WITHS = (gast.With, gast.AsyncWith)
DECLARATIONS = (gast.Global, gast.Nonlocal)

Slot = tuple[Node, str]  # a node and the name of one of its fields


def mangle(name: str, class_name: str | None) -> str:
    """The name that `name` stands for within the class `class_name`."""
    stem = (class_name or "").lstrip("_")
    return f"_{stem}{name}" if stem and name.startswith("__") and not name.endswith("__") else name


def parameters(function: Node) -> list[Node]:
    given = function.args
    return [p for p in (*given.posonlyargs, *given.args, given.vararg, *given.kwonlyargs, given.kwarg) if p]


def outer_slots(scope: Node) -> list[Slot]:
    """The parts of a definition, lambda or comprehension that the enclosing scope evaluates, in order."""
    if isinstance(scope, COMPREHENSIONS):
        return [(scope.generators[0], "iter")]
    slots = [] if isinstance(scope, gast.Lambda) else [(scope, "decorator_list")]
    if isinstance(scope, gast.ClassDef):
        return slots if scope.type_params else [*slots, (scope, "bases"), (scope, "keywords")]
    return [*slots, (scope.args, "defaults"), (scope.args, "kw_defaults")]


def inner_slots(scope: Node) -> list[Slot]:
    """The parts of a definition, lambda or comprehension that run in its own scope."""
    if not isinstance(scope, COMPREHENSIONS):
        return [(scope, "body")]
    clauses = [(clause, field) for clause in scope.generators for field in ("iter", "target", "ifs")]
    results = ("key", "value") if isinstance(scope, gast.DictComp) else ("elt",)
    return clauses[1:] + [(scope, field) for field in results]


def nodes_in(slots: list[Slot]) -> list[Node]:
    values = [getattr(node, field) for node, field in slots]
    return [node for value in values for node in (value if isinstance(value, list) else [value]) if node]


def typing_parts(node: Node) -> list[Node]:
    """The annotations and type parameters of a node. They stay as written, and Python may evaluate them late."""
    if isinstance(node, gast.AnnAssign):
        return [node.annotation]
    if isinstance(node, gast.TypeAlias):
        return [*node.type_params, node.value]
    if isinstance(node, gast.ClassDef) and node.type_params:
        return [*node.type_params, *node.bases, *node.keywords]
    if isinstance(node, FUNCTIONS):
        return [part for part in (*node.type_params, *(p.annotation for p in parameters(node)), node.returns) if part]
    return []


def children_in_scope(node: Node) -> list[Node]:
    """The children of `node` that run in the same function. A comprehension's parts count as such."""
    if isinstance(node, (*DEFINITIONS, gast.Lambda)):
        return nodes_in(outer_slots(node))
    return list(gast.iter_child_nodes(node))


def walk_scope(node: Node) -> Iterator[Node]:
    """Like `gast.walk`, but in source order, and without entering the bodies of functions and classes."""
    pending = [node]
    while pending:
        yield (node := pending.pop())
        pending.extend(reversed(children_in_scope(node)))


def suspends(node: Node) -> bool:
    """Whether the node itself yields or awaits."""
    kinds = (gast.Yield, gast.YieldFrom, gast.Await, gast.AsyncFor, gast.AsyncWith)
    return isinstance(node, kinds) or (isinstance(node, gast.comprehension) and bool(node.is_async))


def blocks(statement: Node) -> list[list[Node]]:
    """The lists of statements that a statement holds in its own scope."""
    if isinstance(statement, (gast.If, *LOOPS)):
        return [statement.body, statement.orelse]
    if isinstance(statement, TRIES):
        return [statement.body, *(h.body for h in statement.handlers), statement.orelse, statement.finalbody]
    if isinstance(statement, gast.Match):
        return [case.body for case in statement.cases]
    return [statement.body] if isinstance(statement, WITHS) else []


def inner_statements(statement: Node) -> list[Node]:
    return [inner for block in blocks(statement) for inner in block]


def header(statement: Node) -> list[Node]:
    """The parts of a statement other than its blocks. For a simple statement that is all of it."""
    if isinstance(statement, (gast.If, gast.While)):
        return [statement.test]
    if isinstance(statement, LOOPS):
        return [statement.iter, statement.target]
    if isinstance(statement, TRIES):
        return [part for handler in statement.handlers for part in (handler.type, handler.name) if part]
    if isinstance(statement, gast.Match):
        return [statement.subject, *(part for case in statement.cases for part in (case.pattern, case.guard) if part)]
    return list(statement.items) if isinstance(statement, WITHS) else [statement]


def spelled_binding(node: Node) -> str | None:
    """The name that a definition, an import or a pattern binds. These hold a string where others hold a `Name`."""
    name: str | None = None
    if isinstance(node, (*DEFINITIONS, gast.MatchAs, gast.MatchStar)):
        name = node.name
    elif isinstance(node, gast.MatchMapping):
        name = node.rest
    elif isinstance(node, gast.alias):
        name = node.asname or node.name.partition(".")[0]
    return name


def is_endless(loop: Node) -> bool:
    return isinstance(loop, gast.While) and isinstance(loop.test, gast.Constant) and bool(loop.test.value)


def is_irrefutable(case: Node) -> bool:
    return isinstance(case.pattern, gast.MatchAs) and not case.pattern.pattern and not case.guard


def prepend(scope: Node, new: list[Node]) -> None:
    """Insert statements at the start of a function or class, after its docstring and its declarations."""
    first = scope.body[0] if scope.body else None
    start = int(isinstance(first, gast.Expr) and isinstance(first.value, gast.Constant))
    while start < len(scope.body) and isinstance(scope.body[start], DECLARATIONS):
        start += 1
    scope.body[start:start] = new
