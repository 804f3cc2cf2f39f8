"""The look that all drawings share, and their way through Graphviz."""

from __future__ import annotations

from typing import Any

from dy2static.ir.printer import printable

MOST_LAID_OUT = 2000  # ops; Graphviz takes minutes over more
_LONGEST_LINE = 48

STYLES: dict[str, dict[str, str]] = {
    "op": {"shape": "box", "style": "filled,rounded", "fillcolor": "#cfe2ff", "color": "#3b6fb6"},
    "gradient op": {"shape": "box", "style": "filled,rounded", "fillcolor": "#e4d4f7", "color": "#7a4fb5"},
    "check": {"shape": "box", "style": "dashed,rounded", "color": "#999999", "fontcolor": "#666666"},
    "control": {"shape": "hexagon", "margin": "0", "style": "filled", "fillcolor": "#cfe2ff", "color": "#3b6fb6"},
    "var": {"shape": "box", "style": "filled", "fillcolor": "#ffffff", "color": "#bbbbbb"},
    "repeated": {"shape": "box", "style": "dotted", "color": "#777777"},
    "input": {"shape": "ellipse", "style": "filled", "fillcolor": "#d3f0d3", "color": "#3c8d3c"},
    "output": {"shape": "ellipse", "style": "filled", "fillcolor": "#d3f0d3", "color": "#3c8d3c", "peripheries": "2"},
    "parameter": {"shape": "cylinder", "style": "filled", "fillcolor": "#ffe0b3", "color": "#c77700"},
    "captured": {"shape": "cylinder", "style": "filled", "fillcolor": "#eeeeee", "color": "#777777"},
    "block": {"labeljust": "l", "style": "rounded", "color": "#3b6fb6", "bgcolor": "#3b6fb60d"},
    "highlight": {"style": "filled", "fillcolor": "#fff25c", "color": "#d62728", "penwidth": "2.5"},
}


class GraphvizMissing(ImportError):
    """The message gives the command that installs what is missing."""


def _package() -> Any:
    try:
        import graphviz
    except ImportError:
        raise GraphvizMissing("drawing needs the graphviz package: pip install graphviz") from None
    return graphviz


def new_graph() -> Any:
    font = {"fontname": "Helvetica", "fontsize": "10"}
    return _package().Digraph(
        graph_attr=font | {"ranksep": "0.22", "nodesep": "0.25", "newrank": "true", "compound": "true"},
        node_attr=font | {"height": "0.25", "margin": "0.08,0.03"},
        edge_attr=font | {"fontsize": "9", "arrowsize": "0.6", "color": "#555555"},
    )


def label(*lines: str) -> Any:
    """Lines of text that DOT shows as they are, whatever marks they hold."""
    shown = [printable(line) for line in lines if line]
    short = [line if len(line) <= _LONGEST_LINE else f"{line[: _LONGEST_LINE - 3]}..." for line in shown]
    return _package().nohtml("\\n".join(line.replace("\\", "\\\\").replace("&", "&amp;") for line in short))


def render(graph: Any, form: str, op_count: int) -> bytes:
    if form == "dot":
        return str(graph.source).encode()
    if op_count > MOST_LAID_OUT:
        raise ValueError(
            f"{op_count:,} ops are over the limit of {MOST_LAID_OUT:,} for a picture: draw fewer, or to .dot"
        )
    try:
        return bytes(graph.pipe(format=form, quiet=True))
    except _package().ExecutableNotFound:
        raise GraphvizMissing(
            f"drawing as {form.upper()} needs Graphviz's `dot` program: `apt install graphviz` or "
            "`brew install graphviz`. A .dot file needs none."
        ) from None
