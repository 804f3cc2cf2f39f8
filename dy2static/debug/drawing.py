"""Writes drawings to files."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from dy2static.debug.subjects import as_block
from dy2static.export.format.files import PathLike, write_atomically
from dy2static.programs.drawing import graphs
from dy2static.programs.drawing.blocks import Drawing

FORMATS = {".dot": "dot", ".gv": "dot", ".svg": "svg", ".pdf": "pdf", ".png": "png"}


def draw_block_graphviz(block: Any, highlights: Iterable[str] | None = None, path: PathLike = "./temp.dot") -> None:
    """Draw a block, or a whole Program, as DOT, SVG, PDF or PNG, by the suffix of `path`.

    A value or an op is marked if one of the regular expressions in `highlights` matches the start of its name.
    """
    format_of(path)
    program, block = as_block(block)
    try:
        patterns = [re.compile(each) for each in ([highlights] if isinstance(highlights, str) else highlights or ())]
    except re.error as error:
        raise ValueError(f"the highlight {error.pattern!r} is not a regular expression: {error}") from None
    write(Drawing(program, patterns).of(block), path, len(list(block.walk())))


def format_of(path: PathLike) -> str:
    suffix = Path(path).suffix.lower()
    if suffix not in FORMATS:
        raise ValueError(f"{os.fspath(path)}: the suffix of a drawing is one of {', '.join(FORMATS)}")
    return FORMATS[suffix]


def write(graph: Any, path: PathLike, op_count: int) -> None:
    write_atomically(path, [graphs.render(graph, format_of(path), op_count)])
