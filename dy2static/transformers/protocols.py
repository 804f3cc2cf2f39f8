"""Hooks for the syntax that makes Python call special methods: operators, unpacking, `raise` and `class`."""

from __future__ import annotations

from typing import Any

import gast

from dy2static.transformers.templates import Node, constant, load, place, statement, store, tuple_of
from dy2static.transformers.unit import Pass, Unit

_OPERATORS = {
    **{gast.Add: "add", gast.Sub: "sub", gast.Mult: "mul", gast.MatMult: "matmul", gast.Div: "truediv"},
    **{gast.FloorDiv: "floordiv", gast.Mod: "mod", gast.Pow: "pow", gast.LShift: "lshift", gast.RShift: "rshift"},
    **{gast.BitAnd: "and", gast.BitOr: "or", gast.BitXor: "xor"},
}
_SEQUENCES = (gast.Tuple, gast.List)


def _is_constant(node: Node) -> bool:
    while isinstance(node, (gast.BinOp, gast.UnaryOp)):
        if isinstance(node, gast.BinOp) and not _is_constant(node.right):
            return False
        node = node.left if isinstance(node, gast.BinOp) else node.operand
    return isinstance(node, gast.Constant)


class _HookOperands(Pass):
    """Pass the first operand of a run of operators through a hook, with the length of the run.

    Before:  a * b + c < d      After:  _jst.operand(a, 3) * b + c < d
             n += 1                     n = _jst.in_place("add", n, 1)
             a[i] += 1                  _jst.updating(a)[i] += 1

    A hook for each operator would nest a long sum too deeply for the parser.
    """

    def visit_BinOp(self, node: Node) -> Node:
        if _is_constant(node):
            return node
        run = [node]
        while True:
            field = "operand" if isinstance(run[-1], gast.UnaryOp) else "left"
            first = getattr(run[-1], field)
            if not isinstance(first, (gast.BinOp, gast.UnaryOp)) or _is_not(first) or _is_constant(first):
                break
            run.append(first)
        setattr(run[-1], field, self.unit.hook("operand", first, self.visit(first), len(run)))
        self.visit_slots([(each, name) for each in run for name in ("right", "comparators")])
        return node

    def visit_UnaryOp(self, node: Node) -> Node:
        return self.generic_visit(node) if _is_not(node) else self.visit_BinOp(node)

    def visit_Compare(self, node: Node) -> Node:
        is_rich = len(node.ops) == 1 and not isinstance(node.ops[0], (gast.Is, gast.IsNot, gast.In, gast.NotIn))
        return self.visit_BinOp(node) if is_rich else self.generic_visit(node)

    def visit_AugAssign(self, node: Node) -> Node:
        self.generic_visit(node)
        target = node.target
        if not isinstance(target, gast.Name):
            target.value = self.unit.hook("updating", target, target.value)
            return node
        result = self.unit.hook("in_place", node, _OPERATORS[type(node.op)], load(target.id, target), node.value)
        return place(gast.Assign([target], result, None), node)


def _is_not(node: Node) -> bool:
    return isinstance(node, gast.UnaryOp) and isinstance(node.op, gast.Not)


def _nesting(target: Node) -> list[Any]:
    """The place of each part of a target that is unpacked in turn, with that part's own nesting."""
    star = next((at for at, part in enumerate(target.elts) if isinstance(part, gast.Starred)), len(target.elts))
    places = [(at - len(target.elts) * (at > star), part) for at, part in enumerate(target.elts)]
    return [
        tuple_of([constant(at, part), *_nesting(part)], part) for at, part in places if isinstance(part, _SEQUENCES)
    ]


def unpacked(unit: Unit, target: Node, value: Node) -> Node:
    """`value`, as it is to be assigned to `target`."""
    if not isinstance(target, _SEQUENCES):
        return value
    nesting = _nesting(target)
    return unit.hook("iterable", value, value, *nesting) if nesting or not isinstance(value, gast.Tuple) else value


class HookProtocols(_HookOperands):
    """In the same walk, pass through a hook whatever else Python would call a special method of.

    Before:  a, (b, c) = xs      After:  a, (b, c) = _jst.iterable(xs, (1,))
             f(*xs, **m)                 f(*_jst.iterable(xs), **_jst.mapping(m))
             raise Error                 raise _jst.raised(Error)
             class A(B): ...             class A(*_jst.bases(B)): ...; _jst.end_of_class()
    """

    def _wrap(self, node: Node, field: str, hook: str) -> None:
        if value := getattr(node, field):
            setattr(node, field, self.unit.hook(hook, value, value))

    def visit_Assign(self, node: Node) -> list[Node]:
        self.generic_visit(node)
        if len(node.targets) == 1:
            node.value = unpacked(self.unit, node.targets[0], node.value)
        elif any(isinstance(target, _SEQUENCES) for target in node.targets) and not self.scope.is_class:
            targets, node.targets = node.targets, [self._temporary(node)]
            return [node, *[self._assignment(target, node.targets[0]) for target in targets]]
        return [node]

    def visit_With(self, node: Node) -> Node:
        unpacks = [isinstance(item.optional_vars, _SEQUENCES) for item in node.items]
        if any(unpacks[:-1]):  # the later items may use the names
            end = unpacks.index(True) + 1
            node.items, node.body = node.items[:end], [place(gast.With(node.items[end:], node.body, None), node)]
        self.generic_visit(node)
        last = node.items[-1]
        if isinstance(last.optional_vars, _SEQUENCES) and not self.scope.is_class:
            target, last.optional_vars = last.optional_vars, self._temporary(node)
            node.body.insert(0, self._assignment(target, last.optional_vars))
        return node

    def _temporary(self, at: Node) -> Node:
        return store(self.unit.fresh("whole"), at)

    def _assignment(self, target: Node, name: Node) -> Node:
        value = unpacked(self.unit, target, load(name.id, target))
        return statement("TARGET = VALUE", target, TARGET=target, VALUE=value)

    def visit_For(self, node: Node) -> Node:
        self.generic_visit(node)
        if not self.unit.is_outlined(node):
            self._hook_items(node)
        return node

    def _hook_items(self, loop: Node) -> None:
        if isinstance(loop.target, _SEQUENCES) and not getattr(loop, "is_async", False):
            loop.iter = self.unit.hook("iterables", loop.iter, loop.iter, *_nesting(loop.target))

    def visit_scope(self, node: Node) -> None:
        super().visit_scope(node)
        for clause in getattr(node, "generators", ()):
            self._hook_items(clause)

    def visit_Starred(self, node: Node) -> Node:
        self.generic_visit(node)
        if isinstance(node.ctx, gast.Load):
            self._wrap(node, "value", "iterable")
        return node

    def visit_Set(self, node: Node) -> Node:
        self.generic_visit(node)
        for part in node.elts:
            if isinstance(part, gast.Starred):
                self._wrap(part, "value", "members")
        return node

    def visit_YieldFrom(self, node: Node) -> Node:
        self._wrap(self.generic_visit(node), "value", "iterable")
        return node

    def visit_keyword(self, node: Node) -> Node:
        self.generic_visit(node)
        if node.arg is None:
            self._wrap(node, "value", "mapping")
        return node

    def visit_Dict(self, node: Node) -> Node:
        self.generic_visit(node)
        pairs = zip(node.keys, node.values)
        node.values = [value if key else self.unit.hook("mapping", value, value) for key, value in pairs]
        return node

    def visit_Raise(self, node: Node) -> Node:
        self.generic_visit(node)
        for field in ("exc", "cause"):
            self._wrap(node, field, "raised")
        return node

    def visit_ClassDef(self, node: Node) -> Node:
        self.generic_visit(node)
        if node.bases and not node.type_params:
            node.bases = [place(gast.Starred(self.unit.hook("bases", node, *node.bases), gast.Load()), node)]
        node.body.append(self.unit.hook_statement("end_of_class", node))
        return node
