"""Draws a Program's blocks."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Sequence
from typing import Any

from dy2static.ir import primitives
from dy2static.ir.analysis.aliases import loop_state, written_operands
from dy2static.ir.analysis.memory import base_of
from dy2static.ir.naming import assign_names, op_name, roles
from dy2static.ir.passes.cloning import free_values
from dy2static.ir.printer import format_position, format_program, format_settings, format_value
from dy2static.ir.program import Block, Constant, Op, Program, Role, Value
from dy2static.programs.drawing import graphs
from dy2static.programs.drawing.elision import Plumbing
from dy2static.programs.drawing.graphs import STYLES, label
from dy2static.programs.training import gradient_ops

_MOST_IN_NOTEBOOK = 300  # ops
_FARTHEST = 100  # nodes; long edges are hard to follow, and take Graphviz most of its time
_PASSED_ON = {"style": "dashed", "color": "#3b6fb6", "fontcolor": "#3b6fb6"}
_OPENS = {"color": "#3b6fb6", "penwidth": "1.6"}


def notebook_forms(program: Program) -> dict[str, str]:
    """Its text, and also its drawing if it is small and Graphviz is installed."""
    assign_names(program)
    forms, count = {"text/plain": format_program(program)}, len(list(program.body.walk()))
    if count <= _MOST_IN_NOTEBOOK:
        with contextlib.suppress(graphs.GraphvizMissing):
            forms["image/svg+xml"] = graphs.render(Drawing(program, []).of(program.body), "svg", count).decode()
    return forms


def names_of(thing: Op | Value) -> list[str]:
    """What a highlight may match."""
    return [op_name(thing)] if isinstance(thing, Op) else [name for name in (thing.name, thing.alias) if name]


class Drawing:
    """Data flows downwards only: a write leads to a new node for its array, which later ops read.

    A `brief` drawing has no node for a value that the user has no variable for.
    """

    def __init__(self, program: Program, patterns: Sequence[re.Pattern[str]], *, brief: bool = False) -> None:
        self._is_brief = brief
        self._patterns, self._roles, self._gradient_ops = patterns, roles(program), gradient_ops(program)
        self._indices = {block: index for index, block in enumerate(program.blocks)}
        self._captured, self._outputs = set(program.captured), set(program.outputs)
        self._written = {base_of(value) for op in program.body.walk() for value in written_operands(op)}
        self._plumbing = Plumbing(program, lambda thing: thing in self._outputs or self._is_marked(thing))
        self._in_earlier_box = set(self._plumbing.stacked.values())
        self._graph = graphs.new_graph()
        self._nodes: list[str] = []
        self._latest: dict[Value, str] = {}
        self._copies: dict[Value, str] = {}  # in the current block, of captured values and of those from far above
        self._edges: list[tuple[str, str, dict[str, Any]]] = []

    def of(self, block: Block) -> Any:
        graph = self._graph
        for value in map(self._plumbing.source, free_values(block)):
            if value not in self._latest and value not in self._captured:
                self._latest[value] = self._value(graph, value)
        self._block(graph, block)
        if self._indices[block] == 0:
            for value in dict.fromkeys(block.yields):
                if self._style(value) != "output" or isinstance(value, Constant):
                    self._edge(self._read(graph, value), self._value(graph, value, "output"))
        for source, target, style in self._edges:  # outside the clusters, which would claim any node that they name
            graph.edge(source, target, **style)
        return graph

    def _is_marked(self, thing: Op | Value) -> bool:
        return any(pattern.match(name) for pattern in self._patterns for name in names_of(thing))

    def _node(self, graph: Any, style: str, lines: Sequence[str], thing: Op | Value | None = None) -> str:
        marking = STYLES["highlight"] if thing is not None and self._is_marked(thing) else {}
        self._nodes.append(node := f"n{len(self._nodes)}")
        graph.node(node, label(*lines), **STYLES[style] | marking)
        return node

    def _is_near(self, node: str, other: str = "") -> bool:
        """To the other node, or else to the latest."""
        return abs(int((other or self._nodes[-1])[1:]) - int(node[1:])) <= _FARTHEST

    def _edge(self, source: str | None, target: str | None, **style: Any) -> None:
        if source and target:
            self._edges.append((source, target, style))

    def _style(self, value: Value) -> str:
        role = self._roles.get(value, "var")
        return "var" if role == "output" and base_of(value) in self._written else role

    def _value(self, graph: Any, value: Value, style: str = "") -> str:
        is_variable = value in self._outputs and value.alias and value.alias != value.name
        name = f"{value.alias} ({format_value(value)})" if is_variable else format_value(value)
        return self._node(graph, style or self._style(value), [f"{name}: {value.type}"], value)

    def _read(self, graph: Any, value: Value) -> str | None:
        """The node that has the value as it is now. A constant, or a value that is not set yet, has none."""
        value = self._plumbing.source(value)
        if value not in self._latest and value not in self._captured:
            return None
        for node in (self._latest.get(value), self._copies.get(value)):
            if node and self._is_near(node):
                return node
        self._copies[value] = self._value(graph, value, "" if value in self._captured else "repeated")
        return self._copies[value]

    def _block(self, graph: Any, block: Block) -> None:
        for param in block.params:
            if param not in self._captured:
                self._latest[param] = self._value(graph, param)
            elif self._plumbing.is_unused(param):
                self._read(graph, param)
        for op in block.ops:
            if op.blocks:
                self._control(graph, op)
            elif op not in self._plumbing.skipped and op not in self._in_earlier_box:
                self._op(graph, op)

    def _op(self, graph: Any, op: Op) -> None:
        box = [op]
        while op in self._plumbing.stacked:
            box.append(op := self._plumbing.stacked[op])
        style = "check" if op.primitive is primitives.check else "gradient op" if op in self._gradient_ops else "op"
        sources = [self._read(graph, operand) for operand in box[0].operands]
        node = self._node(graph, style, list(map(_caption, box)), op)
        for source in dict.fromkeys(sources):
            self._edge(source, node)
        for result in op.results:
            if self._is_brief and not (result.alias or result in self._outputs or self._is_marked(result)):
                self._latest[result] = node
                continue
            self._latest[result] = self._value(graph, result)
            self._edge(node, self._latest[result], weight="4")
        for target in written_operands(op):
            base = base_of(target)
            written = self._node(graph, self._style(base), [f"{format_value(base)}, updated"], base)
            for value in (base, self._plumbing.source(target)):
                self._latest[value] = written
                self._copies.pop(value, None)
            self._edge(node, written, color="#d62728", weight="4")

    def _control(self, graph: Any, op: Op) -> None:
        name, (first, *initial) = op.primitive.name, op.operands
        known = f" {format_value(first)}" if isinstance(first, Constant) else ""
        node = self._node(graph, "control", [name + known, format_position(op)], op)
        self._edge(self._read(graph, first), node)
        starts = [self._read(graph, value) for value in initial]
        shown = [each for each in op.results if not self._plumbing.is_unused(each) or self._is_marked(each)]
        results = {result: self._value(graph, result) for result in shown}
        before, after = self._latest, dict(self._latest)
        for block, title in zip(op.blocks, ("then", "else") if op.primitive is primitives.if_ else ("body",)):
            self._latest = dict(before)
            ends, last = self._cluster(graph, block, node, title)
            for value, end, result in zip(block.yields[title == "body" :], ends[title == "body" :], op.results):
                self._pass_on(value, end or node, results.get(result), "last" if title == "body" else title, end)
            if last != node:
                for result_node in results.values():
                    self._edge(last, result_node, style="invis", weight="0")
            for value, start, param in zip(initial, starts, loop_state(op)):
                self._pass_on(value, start or node, self._latest[param], "first", start)
            changed = (each for each in before if self._latest[each] != before[each] and each not in self._captured)
            after |= {value: self._latest[value] for value in changed}
        if op.primitive is primitives.if_ and self._is_near(node):
            for result_node in results.values():
                self._edge(node, result_node, style="dotted", color="#3b6fb6", arrowhead="none", weight="0")
        self._latest = after | results

    def _cluster(self, graph: Any, block: Block, opener: str, title: str) -> tuple[list[str | None], str]:
        """Draw a block below the node of its op. Gives the nodes of what it yields, and its last node."""
        if not block.params and self._plumbing.skipped.issuperset(block.ops):
            return [self._read(graph, value) for value in block.yields], opener
        name, first_node, first_edge = f"cluster_{self._indices[block]}", len(self._nodes), len(self._edges)
        outer_copies, self._copies = self._copies, {}
        with graph.subgraph(name=name) as cluster:
            cluster.attr(label=f"{title}: block {self._indices[block]}", **STYLES["block"])
            self._block(cluster, block)
            params = {param: self._nodes[first_node + place] for place, param in enumerate(block.params)}
            ends = [self._read(cluster, value) for value in block.yields]
            if title == "body":
                self._close_loop(cluster, ends, params)
        self._copies, inside = outer_copies, set(self._nodes[first_node:])
        fed = {target for source, target, _ in self._edges[first_edge:] if source in inside}
        tops = [node for node in self._nodes[first_node:] if node not in fed]
        self._edge(opener, tops[0], lhead=name, minlen="2", **_OPENS)
        for top in (each for each in tops[1:] if self._is_near(each, opener)):
            self._edge(opener, top, style="invis", weight="0", minlen="2")
        self._latest |= params
        return ends, self._nodes[-1]

    def _close_loop(self, graph: Any, ends: Sequence[str | None], params: dict[Value, str]) -> None:
        for end, (param, node) in zip(reversed(ends[1:]), reversed(params.items())):
            if end and not self._is_near(end, node):
                self._edge(end, self._value(graph, param, "repeated"), label=" next", **_PASSED_ON)
            elif end != node:  # drawn from the top, since Graphviz routes upward edges badly
                self._edge(node, end, dir="back", label=" next", **_PASSED_ON)
        if ends[0]:
            self._edge(ends[0], self._node(graph, "control", ["again?"]))

    def _pass_on(self, value: Value, source: str, target: str | None, when: str, own_node: str | None) -> None:
        """A constant has no node of its own, so it comes from the op, written on the edge."""
        if own_node or isinstance(value, Constant):
            text = f" {when}" if own_node else f" {when}: {format_value(value)}"
            self._edge(source, target, label=label(text), **_PASSED_ON)


def _caption(op: Op) -> str:
    if op.primitive is primitives.check:
        return f"check, or {op.attrs['error'].__name__}"
    operands = [format_value(each) if isinstance(each, Constant) else "_" for each in op.operands]
    if op.primitive is primitives.slice_:
        parts = primitives.slice_parts(op.attrs["axes"], operands[1:])
        spelled = {"all": ":", "new": "None", "index": "{}", "range": "from {0} by {1} for {2}"}
        return f"slice[{', '.join(spelled[entry].format(*bounds) for entry, bounds in parts)}]"
    settings = [] if op.primitive.role is Role.HOST else [each.replace("'", "") for each in format_settings(op)]
    shown = [*(operands if set(operands) - {"_"} else ()), *(each.removeprefix("function=") for each in settings)]
    return f"{op_name(op)}({', '.join(shown)})" if shown else op_name(op)
