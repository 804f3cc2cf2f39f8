"""Hooks for calls, attributes, items and text."""

from __future__ import annotations

import gast

from dy2static.transformers import syntax
from dy2static.transformers.templates import Node, constant
from dy2static.transformers.unit import Pass


class HookAccesses(Pass):
    """Pass whatever is called, dotted or indexed through a hook, and spell out formatting.

    Before:  a.f(b[i])      After:  _jst.call(_jst.attrs(a).f)(_jst.items(b)[i])
             f"n={n:3}"             _jst.join_text("n=", _jst.format_value(n, None, "3"))
    """

    def visit_Call(self, call: Node) -> Node:
        callee = call.func
        is_hook = self.unit.is_operator(callee) and callee.attr != "AssertionError"
        self.generic_visit(call)
        if isinstance(callee, gast.Attribute) and callee.end_lineno > call.lineno:
            call.lineno, call.col_offset = callee.end_lineno, 0  # Python reports a method call at the method's name
        if not is_hook and getattr(callee, "id", None) not in self.unit.generated:
            call.func = self.unit.hook("call", call, call.func)
        return call

    def visit_Attribute(self, node: Node) -> Node:
        if not self.unit.is_operator(node):
            node.value = self.unit.hook("attrs", node, self.visit(node.value))
        return node

    def visit_Subscript(self, node: Node) -> Node:
        self.generic_visit(node)
        node.value = self.unit.hook("items", node, node.value)
        return node

    def visit_FunctionDef(self, node: Node) -> Node:
        self.generic_visit(node)
        node.decorator_list = [self.unit.hook("call", decorator, decorator) for decorator in node.decorator_list]
        return node

    visit_AsyncFunctionDef = visit_ClassDef = visit_FunctionDef

    def visit_Lambda(self, node: Node) -> Node:
        self.generic_visit(node)
        if not syntax.parameters(node):
            node.body = self.unit.hook("lambda_result", node.body, node.body)
        return node

    def visit_JoinedStr(self, node: Node) -> Node:
        return self._text(node, node)

    def _text(self, text: Node, at: Node) -> Node:
        if all(isinstance(part, gast.Constant) for part in text.values) and text is not at:
            return constant("".join(part.value for part in text.values), at)
        return self.unit.hook("join_text", at, *[self._part(part, at) for part in text.values])

    def _part(self, part: Node, at: Node) -> Node:
        if isinstance(part, gast.Constant):
            return constant(part.value, at)
        conversion = chr(part.conversion) if part.conversion > 0 else None
        spec = self._text(part.format_spec, at) if part.format_spec else ""
        return self.unit.hook("format_value", at, self.visit(part.value), conversion, spec)
