"""Writes drawings to files: of a block, or of the eager Tensor ops that a piece of code runs."""

from __future__ import annotations

import contextlib
import itertools
import os
import re
import sys
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path, PurePath
from types import FrameType
from typing import Any

from dy2static.debug.subjects import as_block
from dy2static.eager.core.tape import TapeStep, recording
from dy2static.export.format.files import PathLike, write_atomically
from dy2static.ir.naming import suggestion
from dy2static.ir.program import Op, Value
from dy2static.ops.core.boxes import Box, Model
from dy2static.programs.drawing import graphs
from dy2static.programs.drawing.blocks import Drawing, names_of
from dy2static.programs.drawing.graphs import STYLES, label
from dy2static.programs.fetching import forward_part

FORMATS = {".dot": "dot", ".gv": "dot", ".svg": "svg", ".pdf": "pdf", ".png": "png"}


def draw_block_graphviz(
    block: Any, highlights: Iterable[str] | None = None, path: PathLike = "./temp.dot", show_backward: bool = True
) -> None:
    """Draw a block, or a whole Program, as DOT, SVG, PDF or PNG, by the suffix of `path`.

    A value or an op is marked if one of the regular expressions in `highlights` matches the start of its name.
    Without `show_backward`, a whole Program is drawn with only the ops that its results need, less any gradients.
    """
    _format_of(path)
    program, block = as_block(block)
    try:
        patterns = [re.compile(each) for each in ([highlights] if isinstance(highlights, str) else highlights or ())]
    except re.error as error:
        raise ValueError(f"the highlight {error.pattern!r} is not a regular expression: {error}") from None
    if not show_backward:
        if block is not program.body:
            raise ValueError("the backward ops can be left out of a whole Program, but not of one block")
        program = forward_part(program)
        block = program.body
    things: list[Op | Value] = [*block.walk(), *block.params, *block.yields]
    things += [v for op in block.walk() for v in (*op.operands, *op.results, *(p for b in op.blocks for p in b.params))]
    names = dict.fromkeys(name for thing in things for name in names_of(thing))
    for pattern in patterns:
        if not any(map(pattern.match, names)):
            hint = suggestion(pattern.pattern, names)
            warnings.warn(f"the highlight {pattern.pattern!r} matches no value or op{hint}", stacklevel=2)
    _write(Drawing(program, patterns, brief=not show_backward).of(block), path, len(list(block.walk())))


def _format_of(path: PathLike) -> str:
    suffix = Path(path).suffix.lower()
    if suffix not in FORMATS:
        raise ValueError(f"{os.fspath(path)}: the suffix of a drawing is one of {', '.join(FORMATS)}")
    return FORMATS[suffix]


def _write(graph: Any, path: PathLike, op_count: int) -> None:
    write_atomically(path, [graphs.render(graph, _format_of(path), op_count)])


@contextlib.contextmanager
def capture_forward_subgraph_guard(path: PathLike) -> Iterator[None]:
    """Record the ops on Tensors inside the `with` block, in this thread, and draw them, also if the block raises.

    The drawing is SVG unless `path` has another of the suffixes that `draw_block_graphviz` knows.
    """
    target = Path(path) if Path(path).suffix.lower() in FORMATS else Path(f"{Path(path)}.svg")
    graphs.render(graphs.new_graph(), _format_of(target), 0)  # if Graphviz is missing, say so before the work
    caller = sys._getframe(2)  # past `contextlib`, to the `with` statement
    with recording() as steps:
        try:
            yield
        except BaseException as error:
            try:
                _write(_draw(steps, _names_in(caller)), target, len(steps))
            except (OSError, ValueError) as failure:  # the user's own exception matters more
                error.add_note(f"The ops could not be drawn either: {failure}")
            raise
    _write(_draw(steps, _names_in(caller)), target, len(steps))


def _names_in(frame: FrameType) -> dict[int, str]:
    """What the user's variables call each Tensor, by its id. A Layer's parameters go by their paths."""
    names: dict[int, str] = {}
    for variable, value in (*frame.f_locals.items(), *frame.f_globals.items()):
        if issubclass(type(value), Box):
            names.setdefault(id(value), variable)
        elif issubclass(type(value), Model):
            for path, tensor in value.state_dict().items():
                names.setdefault(id(tensor), f"{variable}.{path}")
    return names


def _draw(steps: Sequence[TapeStep], variables: dict[int, str]) -> Any:
    graph = graphs.new_graph()
    numbers: dict[str, Iterator[int]] = defaultdict(itertools.count)
    names: dict[int, str] = {}
    makers: dict[int, str] = {}  # for each Tensor, the node that made it or last wrote to it
    unread: dict[int, Any] = {}

    def name(tensor: Any, stem: str) -> str:
        if id(tensor) not in names:
            names[id(tensor)] = tensor.name or variables.get(id(tensor)) or f"{stem}_{next(numbers[stem])}"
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
                role = "input" if tensor.stop_gradient else "parameter"
                graph.node(makers[id(tensor)], label(name(tensor, role)), **STYLES[role])
            connect(tensor, node)
            unread.pop(id(tensor), None)
        for tensor in step.outputs:
            name(tensor, op)
            makers[id(tensor)], unread[id(tensor)] = node, tensor
    for place, tensor in enumerate(unread.values()):
        graph.node(f"result{place}", label(names[id(tensor)]), **STYLES["output"])
        connect(tensor, f"result{place}")
    return graph
