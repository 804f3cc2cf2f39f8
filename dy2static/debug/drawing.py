"""Draws a Program's blocks."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterable, Sequence
from typing import Any

from dy2static.debug import graphs
from dy2static.debug.graphs import STYLES, label
from dy2static.debug.listing import name_of
from dy2static.debug.subjects import as_block, as_program, roles
from dy2static.debug.training import gradient_ops
from dy2static.export.files import PathLike
from dy2static.ir import primitives
from dy2static.ir.aliases import loop_state, written_operands
from dy2static.ir.naming import op_name
from dy2static.ir.passes.cloning import free_values
from dy2static.ir.printer import format_position, format_settings
from dy2static.ir.program import Block, Constant, Op, Program, Role, Value

_MOST_IN_NOTEBOOK = 300  # ops
_PASSED_ON = {"style": "dashed", "color": "#3b6fb6"}
_WRITTEN = {"color": "#d62728", "fontcolor": "#d62728", "constraint": "false"}


def draw_block_graphviz(block: Any, highlights: Iterable[str] | None = None, path: PathLike = "./temp.dot") -> None:
    """Draw a block, or a whole Program, as DOT, SVG, PDF or PNG, by the suffix of `path`.

    A value or an op is marked if one of the regular expressions in `highlights` matches the start of its name.
    """
    graphs.format_of(path)
    program, block = as_block(block)
    try:
        patterns = [re.compile(each) for each in ([highlights] if isinstance(highlights, str) else highlights or ())]
    except re.error as error:
        raise ValueError(f"the highlight {error.pattern!r} is not a regular expression: {error}") from None
    graphs.write(_Drawing(program, patterns).of(block), path, len(list(block.walk())))


def notebook_forms(program: Program) -> dict[str, str]:
    """Its text, and also its drawing if it is small and Graphviz is installed."""
    forms, count = {"text/plain": str(as_program(program))}, len(list(program.body.walk()))
    if count <= _MOST_IN_NOTEBOOK:
        with contextlib.suppress(graphs.GraphvizMissing):
            forms["image/svg+xml"] = graphs.render(_Drawing(program, []).of(program.body), "svg", count).decode()
    return forms


class _Drawing:
    def __init__(self, program: Program, patterns: Sequence[re.Pattern[str]]) -> None:
        self._patterns, self._roles, self._gradient_ops = patterns, roles(program), gradient_ops(program)
        self._indices = {block: index for index, block in enumerate(program.blocks)}
        self._graph = graphs.new_graph()
        self._ids: dict[Op | Value, str] = {}
        self._edges: list[tuple[Op | Value, Op | Value, dict[str, Any]]] = []

    def of(self, block: Block) -> Any:
        for value in free_values(block):
            self._value(self._graph, value)
        self._block(self._graph, block)
        for source, target, style in self._edges:  # outside the clusters, which would claim any node that they name
            if source in self._ids and target in self._ids:
                self._graph.edge(self._ids[source], self._ids[target], **style)
        return self._graph

    def _node(self, graph: Any, thing: Op | Value, style: str, name: str, *lines: str) -> None:
        is_marked = any(pattern.match(name) for pattern in self._patterns)
        self._ids[thing] = f"n{len(self._ids)}"
        graph.node(self._ids[thing], label(*lines), **STYLES[style] | (STYLES["highlight"] if is_marked else {}))

    def _value(self, graph: Any, value: Value) -> None:
        self._node(graph, value, self._roles.get(value, "var"), str(value.name), f"{name_of(value)}: {value.type}")

    def _block(self, graph: Any, block: Block) -> None:
        for param in block.params:
            self._value(graph, param)
        for op in block.ops:
            (self._control if op.blocks else self._op)(graph, op)
            for result in op.results:
                self._value(graph, result)

    def _op(self, graph: Any, op: Op) -> None:
        name, written = op_name(op), written_operands(op)
        if op.primitive is primitives.check:
            self._node(graph, op, "check", name, f"or {op.attrs['error'].__name__}")
        else:
            has_constants = any(isinstance(operand, Constant) for operand in op.operands)
            operands = ", ".join(name_of(each) if isinstance(each, Constant) else "_" for each in op.operands)
            settings = "" if op.primitive.role is Role.HOST else ", ".join(format_settings(op)).replace("'", "")
            style = "gradient op" if op in self._gradient_ops else "op"
            self._node(graph, op, style, name, f"{name}({operands})" if has_constants else name, settings)
        for operand in dict.fromkeys(op.operands):
            if operand in written:
                self._edges.append((op, operand, _WRITTEN | {"xlabel": "writes"}))
            else:
                self._edges.append((operand, op, {}))
        self._edges += [(op, result, {}) for result in op.results]

    def _control(self, graph: Any, op: Op) -> None:
        is_branch = op.primitive is primitives.if_
        start = name_of(op.operands[0]) if isinstance(op.operands[0], Constant) else ""
        self._node(graph, op, "control", op.primitive.name, f"{op.primitive.name} {start}".strip(), format_position(op))
        self._edges.append((op.operands[0], op, {}))
        for block, title in zip(op.blocks, ("then", "else") if is_branch else ("body",)):
            if block.ops or block.params:
                with graph.subgraph(name=f"cluster_{self._indices[block]}") as cluster:
                    heading = f"{op.primitive.name} {title}, block {self._indices[block]}"
                    cluster.attr(label=heading, labeljust="l", style="rounded", color="#3b6fb6", bgcolor="#3b6fb60d")
                    self._block(cluster, block)
                self._edges.append((op, (block.params or block.ops)[0], {"style": "dotted"}))
            for value, result in zip(block.yields[not is_branch :], op.results):
                self._pass_on(value, result, op, title if is_branch else "last")
        if not is_branch:
            (body,) = op.blocks
            self._edges.append((body.yields[0], op, _PASSED_ON | {"constraint": "false", "xlabel": "again?"}))
            for first, following, param in zip(op.operands[1:], body.yields[1:], loop_state(op)):
                self._pass_on(first, param, op, "first")
                if following is not param:
                    self._edges.append((following, param, _PASSED_ON | {"constraint": "false", "xlabel": "next"}))

    def _pass_on(self, source: Value, target: Value, op: Op, when: str) -> None:
        """A constant has no node, so it comes from the op, written on the edge."""
        is_constant = isinstance(source, Constant)
        text = f" {when}: {name_of(source)}" if is_constant else f" {when}"
        self._edges.append((op if is_constant else source, target, _PASSED_ON | {"label": label(text)}))
