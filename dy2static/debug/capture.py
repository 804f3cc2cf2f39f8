"""Draws the eager Tensor ops that a piece of code runs."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePath
from typing import Any

from dy2static.debug import graphs
from dy2static.debug.graphs import STYLES, label
from dy2static.eager.tape import Step, recording
from dy2static.export.files import PathLike


@contextlib.contextmanager
def capture_forward_subgraph_guard(path: PathLike) -> Iterator[None]:
    """Record the ops on Tensors inside the `with` block, in this thread, and draw them, also if the block raises.

    The drawing is SVG unless `path` has another of the suffixes that `draw_block_graphviz` knows.
    """
    target = Path(path) if Path(path).suffix.lower() in graphs.FORMATS else Path(f"{Path(path)}.svg")
    graphs.render(graphs.new_graph(), graphs.format_of(target), 0)  # if Graphviz is missing, say so before the work
    with recording() as steps:
        try:
            yield
        except BaseException as error:
            try:
                graphs.write(_draw(steps), target, len(steps))
            except (OSError, ValueError) as failure:  # the user's own exception matters more
                error.add_note(f"The ops could not be drawn either: {failure}")
            raise
    graphs.write(_draw(steps), target, len(steps))


def _draw(steps: Sequence[Step]) -> Any:
    graph, numbers = graphs.new_graph(), itertools.count()
    names: dict[int, str] = {}
    makers: dict[int, str] = {}  # for each Tensor, the node that made it or last wrote to it
    unread: dict[int, Any] = {}

    def name(tensor: Any, stem: str) -> str:
        if id(tensor) not in names:
            names[id(tensor)] = tensor.name or f"{stem}_{next(numbers)}"
        return names[id(tensor)]

    def connect(tensor: Any, target: str) -> None:
        text = label(f" {names[id(tensor)]}", f" {tensor.dtype}{list(tensor.shape)}")
        graph.edge(makers[id(tensor)], target, label=text)

    for place, step in enumerate(steps):
        node, op = f"op{place}", step.name.strip("_")
        where = f"{PurePath(step.position.file).name}:{step.position.line}" if step.position else ""
        graph.node(node, label(op, where), **STYLES["op"])
        for tensor in step.inputs:
            if id(tensor) not in makers:
                makers[id(tensor)] = f"source{len(makers)}"
                style = STYLES["input" if tensor.stop_gradient else "parameter"]
                graph.node(makers[id(tensor)], label(name(tensor, "input")), **style)
            connect(tensor, node)
            unread.pop(id(tensor), None)
        for tensor in step.outputs:
            name(tensor, op)
            makers[id(tensor)], unread[id(tensor)] = node, tensor
    for place, tensor in enumerate(unread.values()):
        graph.node(f"result{place}", label(names[id(tensor)]), **STYLES["output"])
        connect(tensor, f"result{place}")
    return graph
