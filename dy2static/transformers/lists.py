"""The places where a function makes a list, dict or set of its own, which a staged loop may then grow."""

from __future__ import annotations

import gast

from dy2static.transformers.templates import Node, expression, load, statement, tuple_of
from dy2static.transformers.unit import Pass, Unit

MAX_EXTENSIONS = 8  # each nests the display one call deeper
_LIST_METHODS = ("append", "extend", "insert", "pop", "remove")


class MarkNewLists(Pass):
    """Pass each new list, dict or set through a hook.

    Before:  [0] * n           After:  _jst.new_list(_jst.new_list([0]) * n)
             [0, *xs]                  _jst.extended(_jst.new_list([0]), xs)
             {key: 0}                  _jst.new_table({}, (key, 0))
             a, *rest = xs             a, *rest = xs; rest = _jst.new_list(rest)
    """

    def __init__(self, unit: Unit) -> None:
        super().__init__(unit)
        self._list_names: set[str] = set()
        for node in gast.walk(unit.root):
            if isinstance(node, gast.Attribute) and node.attr in _LIST_METHODS and isinstance(node.value, gast.Name):
                self._list_names.add(node.value.id)
            elif isinstance(node, gast.Assign) and self._may_be_list(node.value):
                self._list_names.update(target.id for target in node.targets if isinstance(target, gast.Name))
        self._list_names.discard("np")

    def _may_be_list(self, node: Node) -> bool:
        """A guess, which saves hooking every sum. A list that it misses is refused if it has to grow."""
        if isinstance(node, gast.BinOp):
            return isinstance(node.op, gast.Add | gast.Mult) and any(map(self._may_be_list, (node.left, node.right)))
        if isinstance(node, gast.Subscript):
            return isinstance(node.slice, gast.Slice) and self._may_be_list(node.value)
        if isinstance(node, gast.Call):
            return getattr(node.func, "id", getattr(node.func, "attr", "")) in ("list", "sorted", "tolist")
        return isinstance(node, (gast.List, gast.ListComp)) or getattr(node, "id", None) in self._list_names

    def visit_List(self, node: Node) -> Node:
        self.generic_visit(node)
        if not isinstance(node.ctx, gast.Load):
            return node
        first = next((place for place, part in enumerate(node.elts) if isinstance(part, gast.Starred)), len(node.elts))
        first = first if len(node.elts) - first <= MAX_EXTENSIONS else len(node.elts)
        rest, node.elts = node.elts[first:], node.elts[:first]
        made = self.unit.hook("new_list", node, node)
        for part in rest:
            more = part.value if isinstance(part, gast.Starred) else tuple_of([part], part)
            made = self.unit.hook("extended", part, made, more)
        return made

    def visit_Dict(self, node: Node) -> Node:
        self.generic_visit(node)
        if None in node.keys or all(isinstance(key, gast.Constant) for key in node.keys):
            return self.unit.hook("new_table", node, node)
        pairs = [tuple_of([key, value], key) for key, value in zip(node.keys, node.values)]
        return self.unit.hook("new_table", node, expression("{}", node), *pairs)

    def visit_Set(self, node: Node) -> Node:
        self.generic_visit(node)
        if not any(isinstance(part, (gast.Name, gast.Call, gast.Subscript)) for part in gast.walk(node)):
            return self.unit.hook("new_table", node, node)  # Python orders constant members its own way
        is_starred = any(isinstance(part, gast.Starred) for part in node.elts)
        return self.unit.hook("new_table", node, *([node] if is_starred else [expression("{*()}", node), *node.elts]))

    def visit_BinOp(self, node: Node) -> Node:
        may_be_list = self._may_be_list(node)
        self.generic_visit(node)
        return self.unit.hook("new_list", node, node) if may_be_list else node

    def visit_Call(self, node: Node) -> Node:
        self.generic_visit(node)
        match node:
            case gast.Call(func=gast.Name(id="zip"), args=[gast.Starred() as rows], keywords=[]):
                rows.value = self.unit.hook("spread", rows, rows.value, load("zip", node))
        return node

    def visit_Assign(self, node: Node) -> list[Node]:
        is_missed = isinstance(node.value, gast.BinOp) and not self._may_be_list(node.value)
        self.generic_visit(node)
        if is_missed and any(map(self._may_be_list, node.targets)) and isinstance(node.targets[0], gast.Name):
            node.value = self.unit.hook("new_list", node.value, node.value)
        return [node, *self._mark(node.targets)]

    def visit_For(self, node: Node) -> Node:
        self.generic_visit(node)
        node.body[:0] = self._mark([node.target])
        return node

    def visit_With(self, node: Node) -> Node:
        self.generic_visit(node)
        node.body[:0] = self._mark([item.optional_vars for item in node.items])
        return node

    def _mark(self, targets: list[Node]) -> list[Node]:
        return [] if isinstance(self.enclosing[-1], gast.ClassDef) else mark_starred(self.unit, targets)


def mark_starred(unit: Unit, targets: list[Node]) -> list[Node]:
    """A statement for each starred name among assignment targets, which marks the list that it has just received."""
    marks = []
    for target in targets:
        if isinstance(target, (gast.Tuple, gast.List)):
            marks += mark_starred(unit, target.elts)
        elif isinstance(target, gast.Starred) and isinstance(target.value, gast.Name):
            marks.append(statement("NAME = JST.new_list(NAME)", target, NAME=target.value.id, JST=unit.operators))
    return marks
