"""The primitives that only move elements, which treat each part of a complex array alike."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from dy2static.common.errors import Unsupported
from dy2static.export.onnx import elementwise
from dy2static.export.onnx.complexes import Parts
from dy2static.export.onnx.graph import Wire
from dy2static.ir import primitives
from dy2static.ir.functional import updates
from dy2static.ir.program import Op, Primitive, Value
from dy2static.ir.types import INT64


def lengths(x: Wire, value: Value) -> list[Wire]:
    return [x.graph.constant(e) if isinstance(e, int) else x.length(axis) for axis, e in enumerate(value.tensor.shape)]


def _product(factors: Sequence[Wire]) -> Wire:
    return math.prod(factors[1:], start=factors[0])


def _range(start: Wire, step: Wire, length: Wire) -> Wire:
    return start.graph.iota(length) * step + start


def _slice(op: Op, x: Wire, *bounds: Wire) -> Wire:
    parts = primitives.slice_parts(op.attrs["axes"], bounds)
    of_source = [part for part in parts if part[0] != "new"]
    taken = 0
    for axis, (entry, numbers) in enumerate(of_source):
        if entry == "index":  # these first, since they leave least to copy
            x, taken = x.then("Gather", numbers[0], axis=axis - taken), taken + 1
    for axis, (entry, numbers) in enumerate(part for part in of_source if part[0] != "index"):
        if entry == "range" and numbers[1].is_always(1):
            x = x.sliced(numbers[0], numbers[0] + numbers[2], axis)
        elif entry == "range":
            x = x.then("Gather", _range(*numbers), axis=axis)
    new = [axis for axis, (entry, _) in enumerate(part for part in parts if part[0] != "index") if entry == "new"]
    return x.then("Unsqueeze", new) if new else x


def _places(indices: Sequence[Wire], shape: Sequence[Wire]) -> Wire:
    """Indices into the leading axes, as indices into those axes made one."""
    place = indices[0]
    for index, length in zip(indices[1:], shape[1:]):
        place = place * length + index
    return place


def _as_rows(x: Wire, shape: Sequence[Wire], leading: int) -> Wire:
    return x.reshaped([_product(shape[:leading]), *shape[leading:]]) if leading > 1 else x


def _gather(op: Op, x: Wire, *indices: Wire) -> Wire:
    shape = lengths(x, op.operands[0])
    return _as_rows(x, shape, len(indices)).then("Gather", _places(indices, shape))


def _with_rows(x: Wire, shape: Sequence[Wire], leading: int, places: Wire, rows: Wire) -> Wire:
    changed = _as_rows(x, shape, leading).then("ScatterND", places.then("Unsqueeze", [-1]), rows)
    return changed.reshaped(shape) if leading > 1 else changed


def _with_slice(op: Op, x: Wire, source: Wire, *bounds: Wire) -> Wire:
    graph, shape = x.graph, lengths(x, op.operands[0])
    parts = [part for part in primitives.slice_parts(op.attrs["axes"], bounds) if part[0] != "new"]
    while parts and parts[-1][0] == "all":
        parts.pop()
    indices: list[Wire] = []
    region: list[Wire] = []
    for length, (entry, numbers) in zip(shape, parts):
        if entry == "index":
            indices.append(numbers[0])
        else:
            indices = [index.then("Unsqueeze", [-1]) for index in indices]
            indices.append(_range(*numbers) if numbers else graph.iota(length))
            region.append(numbers[2] if numbers else length)
    region += shape[len(parts) :]
    if not op.operands[1].tensor.is_array:
        source = source.expanded(region)
    elif "new" in op.attrs["axes"]:
        source = source.reshaped(region)
    if not parts:
        return source
    places = _places(indices, shape)
    if len(parts) > 1:
        places = places.reshaped(region[: len(region) - len(shape) + len(parts)])
    return _with_rows(x, shape, len(parts), places, source)


def with_scattered(op: Op, x: Parts, values: Parts, *index_parts: Parts) -> Parts:
    graph, shape, leading = x[0].graph, lengths(x[0], op.operands[0]), len(index_parts)
    places = _places([index for (index,) in index_parts], shape).reshaped([-1])
    count, function = places.length(0), op.attrs["function"]
    fit = Wire.reshaped if op.operands[1].tensor.is_array else Wire.expanded
    rows = [fit(part, [count, *shape[leading:]]) for part in values]
    if function is None:
        # ScatterND leaves open which of several writes to one place wins, so they all write the last one's value.
        nowhere = graph.constant(0).expanded([_product(shape[:leading])])
        last = nowhere.then("ScatterElements", places, graph.iota(count), reduction="max").then("Gather", places)
        return tuple(_with_rows(p, shape, leading, places, new.then("Gather", last)) for p, new in zip(x, rows))
    tables = [_as_rows(part, shape, leading) for part in x]
    if function == "add":
        spread = places.reshaped([count, *[1] * (len(shape) - leading)]).expanded(rows[0].shape())
        wide = [map(elementwise.widened, pair) for pair in zip(tables, rows)]
        tables = [table.then("ScatterElements", spread, new, reduction="add") for table, new in wide]
    else:

        def combine_one(number: Wire, *tables: Wire) -> list[Wire | bool]:
            place = places.then("Gather", number)
            pair = [tuple(t.then("Gather", place) for t in tables), tuple(r.then("Gather", number) for r in rows)]
            combined = elementwise.apply(function, pair, op.result.dtype)
            return [True, *(t.then("ScatterND", graph.vector([place]), row) for t, row in zip(tables, combined))]

        tables = graph.loop(count, True, tables, combine_one)
    return tuple(table.to(x[0].dtype).reshaped(shape) for table in tables)


def _item(op: Op, x: Wire, *indices: Wire) -> Wire:
    if len(indices) > 1:
        return x.then("GatherND", x.graph.vector(indices))
    return x.then("Gather", *indices) if indices else x


def _with_item(op: Op, x: Wire, value: Wire, *indices: Wire) -> Wire:
    return x.then("ScatterND", x.graph.vector(indices), value) if indices else value


def _diagonal(op: Op, x: Wire) -> Wire:
    *leading, side, _ = lengths(x, op.operands[0])
    return x.reshaped([*leading, side * side]).then("Gather", x.graph.iota(side) * (side + 1), axis=-1)


def _windows(op: Op, x: Wire, count: Wire, width: Wire) -> Wire:
    axis = op.attrs["axis"]
    picked = x.then("Gather", x.graph.iota(count).then("Unsqueeze", [1]) + x.graph.iota(width), axis=axis)
    others = [each for each in range(op.result.tensor.ndim) if each != axis + 1]
    return picked.then("Transpose", perm=[*others, axis + 1])


def reinterpret(op: Op, x: Parts) -> Parts:
    before, after = op.operands[0].dtype, op.result.dtype
    if before == after:
        return x
    if before.kind not in "biu" or after.kind not in "biu":
        raise Unsupported(f"the bits of {before} seen as {after}")
    return (x[0].to(after),)


def nonzero(op: Op, mask: Wire) -> list[Wire]:
    indices = mask.then("NonZero", dtype=INT64)
    return [indices.then("Gather", np.int64(axis)) for axis in range(len(op.results))]


MOVES: dict[Primitive, Callable[..., Wire]] = {
    primitives.full: lambda op, fill, *shape: fill.expanded(shape),
    primitives.iota: lambda op, length: length.graph.iota(length),
    primitives.copy: lambda op, x: x,
    primitives.pack: lambda op, *scalars: scalars[0].graph.joined([x.then("Unsqueeze", [0]) for x in scalars], 0),
    primitives.concatenate: lambda op, total, *parts: total.graph.joined(parts, op.attrs["axis"]),
    primitives.dim: lambda op, x: lengths(x, op.operands[0])[op.attrs["axis"]],
    primitives.slice_: _slice,
    primitives.transpose: lambda op, x: x.then("Transpose", perm=op.attrs["axes"]) if op.attrs["axes"] else x,
    primitives.broadcast: lambda op, x, *shape: x.expanded(shape),
    primitives.reshape: lambda op, x, *shape: x.reshaped(shape),
    primitives.diagonal: _diagonal,
    primitives.windows: _windows,
    primitives.item: _item,
    primitives.gather: _gather,
    updates.with_item: _with_item,
    updates.with_slice: _with_slice,
}
