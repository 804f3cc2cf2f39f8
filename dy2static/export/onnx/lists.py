"""Lists. One of numbers is a vector, and one of arrays is a sequence."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from onnx import helper

from dy2static.export.onnx.graph import Graph, Wire
from dy2static.ir import primitives
from dy2static.ir.functional import updates
from dy2static.ir.program import Op, Primitive
from dy2static.ir.types import INT64, DType


def empty(graph: Graph, dtype: DType, *, of_arrays: bool) -> Wire:
    if not of_arrays:
        return graph.constant(np.empty(0, dtype))
    element = helper.np_dtype_to_tensor_dtype(dtype)
    return graph.nodes("SequenceEmpty", [], [Wire(graph, "", dtype, is_sequence=True)], dtype=element)[0]


def length(items: Wire) -> Wire:
    return items.then("SequenceLength", dtype=INT64) if items.is_sequence else items.length(0)


def _spliced(items: Wire, index: Wire, removed: int, added: Wire | None) -> Wire:
    graph = items.graph
    if not items.is_sequence:
        middle = [] if added is None else [added.then("Unsqueeze", [0])]
        return graph.joined([items.sliced(0, index, 0), *middle, items.sliced(index + removed, length(items), 0)], 0)
    if removed:
        items = items.then("SequenceErase", index, is_sequence=True)
    return items if added is None else items.then("SequenceInsert", added, index, is_sequence=True)


def _get(op: Op, items: Wire, index: Wire) -> Wire:
    if items.data is not None and not items.data.size:  # no run gets here, but ONNX Runtime 1.23 folds it, and fails
        return items.like(0)
    return items.then("SequenceAt" if items.is_sequence else "Gather", index)


def _stack(op: Op, items: Wire, count: Wire, *shape: Wire) -> Wire:
    if not items.is_sequence:
        return items
    padded = _spliced(items, count, 0, items.like(0).expanded(shape))  # an empty sequence cannot be joined
    return padded.then("ConcatFromSequence", axis=0, new_axis=1).sliced(0, count, 0)


MOVES: dict[Primitive, Callable[..., Wire]] = {
    primitives.list_length: lambda op, items: length(items),
    primitives.list_get: _get,
    primitives.list_stack: _stack,
    updates.list_with_set: lambda op, items, item, index: _spliced(items, index, 1, item),
    updates.list_with_inserted: lambda op, items, item, index: _spliced(items, index, 0, item),
    updates.list_without: lambda op, items, index: _spliced(items, index, 1, None),
}
