"""New code, written as Python with holes, and placed at a position in the user's source."""

from __future__ import annotations

import functools
from typing import Any, TypeAlias

import gast

Node: TypeAlias = Any  # gast makes its classes at run time, so they have no static types


def place(node: Node, at: Node) -> Node:
    """Put `node` on the first line of `at`: a call that spans lines would be reported at its last."""
    node.lineno = node.end_lineno = at.lineno
    node.col_offset = at.col_offset
    node.end_col_offset = at.end_col_offset if at.end_lineno == at.lineno else at.col_offset
    return node


def load(name: str, at: Node) -> Node:
    return place(gast.Name(name, gast.Load(), None, None), at)


def store(name: str, at: Node) -> Node:
    return place(gast.Name(name, gast.Store(), None, None), at)


def constant(value: object, at: Node) -> Node:
    return place(gast.Constant(value, None), at)


def tuple_of(items: list[Node], at: Node) -> Node:
    return place(gast.Tuple(items, gast.Load()), at)


def clone(node: Node) -> Node:
    if isinstance(node, list):
        return [clone(item) for item in node]
    if not isinstance(node, gast.AST):
        return node
    copy = type(node)()
    vars(copy).update({field: clone(value) for field, value in vars(node).items()})
    return copy


def statements(text: str, at: Node, **holes: Node) -> list[Node]:
    """Parse `text` and fill its holes: a string renames an identifier, a node or list of nodes replaces it.

    Nodes are put in as they are, so a hole that takes one appears once.
    """
    filled: list[Node] = _fill(_parse(text), at, holes)
    return filled


def statement(text: str, at: Node, **holes: Node) -> Node:
    [only] = statements(text, at, **holes)
    return only


def expression(text: str, at: Node, **holes: Node) -> Node:
    return statement(f"({text})", at, **holes).value


@functools.cache
def _parse(text: str) -> list[Node]:
    return list(gast.parse(text).body)


def _fill(pattern: Node, at: Node, holes: dict[str, Node]) -> Node:
    if isinstance(pattern, list):
        parts = [_fill(item, at, holes) for item in pattern]
        return [node for part in parts for node in (part if isinstance(part, list) else [part])]
    if isinstance(pattern, str):
        return holes.get(pattern, pattern)
    if not isinstance(pattern, gast.AST):
        return pattern
    hole = pattern.value if isinstance(pattern, gast.Expr) else pattern
    if isinstance(hole, gast.Name) and not isinstance(holes.get(hole.id, ""), str):
        return holes[hole.id]
    node = type(pattern)(*[_fill(getattr(pattern, field, None), at, holes) for field in pattern._fields])
    return place(node, at) if pattern._attributes else node
