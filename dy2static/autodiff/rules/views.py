"""The gradients of views, and of ops that only move elements."""

from __future__ import annotations

import math
import operator
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from dy2static.autodiff.emitting import add, add_into, in_memory, repeat, store, total, zeros
from dy2static.autodiff.rules.step import BackwardStep, Gradients, Sparse, Tile, rule
from dy2static.ir import primitives
from dy2static.ir.analysis.queries import number
from dy2static.ir.program import Value
from dy2static.ops.core.arrays import permuted, reshaped, row
from dy2static.ops.core.broadcasting import insert_axes
from dy2static.ops.core.casting import cast
from dy2static.ops.core.emission import axis_length, elementwise, emit, emit_write, shape_of
from dy2static.ops.core.integers import plus, same
from dy2static.ops.core.symbols import Symbol, is_array
from dy2static.ops.core.types import Array, Integer, Number
from dy2static.ops.numpy.views import span


def at_index(x: Array, axis: int, index: Integer) -> Array:
    return emit(primitives.slice_, x, index, axes=tuple("index" if each == axis else "all" for each in range(x.ndim)))


def spread(x: Any, axes: tuple[int, ...], shape: tuple[Number, ...]) -> Array:
    """Undo the removal of `axes` from `shape`, by repeating."""
    if not is_array(x):
        return emit(primitives.full, x, *shape)
    return emit(primitives.broadcast, insert_axes(x, axes), *shape)


def positions_along(axis: int, shape: tuple[Number, ...]) -> Array:
    others = tuple(each for each in range(len(shape)) if each != axis)
    return spread(emit(primitives.iota, shape[axis]), others, shape)


def added_along(axis: int, places: Array, gradient: Array) -> Sparse:
    """The gradient of `take_along_axis`."""
    shape = shape_of(gradient)
    indices = [places if each == axis else positions_along(each, shape) for each in range(len(shape))]
    return Sparse(lambda buffer: emit_write(primitives.scatter, buffer, gradient, *indices, function="add"))


@rule("copy", "cast", "reinterpret")
def _copy(step: BackwardStep) -> Gradients:
    yield 0, cast(step.cotangent, step.op.operands[0].dtype)


@rule("complex_part")
def _complex_part(step: BackwardStep) -> Gradients:
    dtype = step.op.operands[0].dtype
    g = cast(step.cotangent, dtype)
    yield 0, g if step.op.attrs["part"] == "real" else elementwise("multiply", g, dtype.type(1j))


@rule("full")
def _full(step: BackwardStep) -> Gradients:
    yield 0, total(step.cotangent, range(step.op.result.tensor.ndim))


@rule("pack")
def _pack(step: BackwardStep) -> Gradients:
    return ((index, row(step.cotangent, index)) for index in step.wanted())


@rule("concatenate")
def _concatenate(step: BackwardStep) -> Gradients:
    axis = step.op.attrs["axis"]
    start: Integer = 0
    for index in range(1, max(step.wanted()) + 1):
        length = step.shape(index)[axis]
        if step.wants(index):
            yield index, span(step.cotangent, axis, start, length)
        start = plus(start, length)


@rule("slice")
def _slice(step: BackwardStep) -> Gradients:
    """A slice that takes every element is undone by another."""
    op, g = step.op, step.cotangent
    parts = primitives.slice_parts(op.attrs["axes"], op.operands[1:])
    old = [part for part in parts if part[0] != "new"]
    partial = [
        (axis, bounds)
        for axis, ((entry, bounds), extent) in enumerate(zip(old, op.operands[0].tensor.shape))
        if entry == "range" or (entry == "index" and extent != 1)
    ]
    if not partial:
        axes = tuple({"all": "all", "new": "index", "index": "new"}[entry] for entry, _ in parts)
        is_whole = set(axes) <= {"all"}
        yield 0, g if is_whole else emit(primitives.slice_, in_memory(g), *[0] * axes.count("index"), axes=axes)
        return
    known = {axis: (*map(number, bounds), 1, 1)[:3] for axis, bounds in partial}
    is_plain = op.attrs["axes"].count("all") == len(parts) - len(partial)
    tile = None
    if is_plain and all(None not in each and each[1] == 1 for each in known.values()):
        tile = Tile({axis: (start, start + length) for axis, (start, _, length) in known.items()}, g)
    bounds = step.operands(1)
    yield 0, Sparse(lambda buffer: add_into(emit(primitives.slice_, buffer, *bounds, **op.attrs), g), tile)


@rule("transpose")
def _transpose(step: BackwardStep) -> Gradients:
    axes = step.op.attrs["axes"]
    yield 0, permuted(step.cotangent, [axes.index(axis) for axis in range(len(axes))])


@rule("reshape")
def _reshape(step: BackwardStep) -> Gradients:
    yield 0, reshaped(in_memory(step.cotangent), step.shape(0))


@rule("broadcast")
def _broadcast(step: BackwardStep) -> Gradients:
    before, after = step.op.operands[0].tensor.shape, step.op.result.tensor.shape
    changed = [axis for axis, extent in enumerate(before) if extent != after[axis]]
    yield 0, unstretched(step.cotangent, {axis: 1 if before[axis] == 1 else step.shape(0)[axis] for axis in changed})


def unstretched(g: Array, lengths: dict[int, Integer]) -> Array:
    """Undo the broadcasting of axes that had these lengths."""
    stretched = [axis for axis, length in lengths.items() if type(length) is int and length == 1]
    g = insert_axes(in_memory(total(g, stretched)), stretched) if stretched else g
    for axis, length in lengths.items():
        if type(length) is not int and not same(length, axis_length(g, axis)):  # only a run can tell
            sums = spread(total(g, [axis]), (axis,), shape_of(g))
            g = span(_padded(elementwise("where", length == 1, sums, g), axis), axis, 0, length)
    return g


def _padded(g: Array, axis: int) -> Array:
    """With one more place along the axis, for a length of 1 that was stretched to 0."""
    shape = shape_of(g)
    extra = zeros((*shape[:axis], 1, *shape[axis + 1 :]), g.dtype)
    return emit(primitives.concatenate, plus(shape[axis], 1), g, extra, axis=axis)


@rule("diagonal")
def _diagonal(step: BackwardStep) -> Gradients:
    yield 0, Sparse(lambda buffer: add_into(emit(primitives.diagonal, buffer), step.cotangent))


@rule("windows")
def _windows(step: BackwardStep) -> Gradients:
    g, axis, (count, width) = step.cotangent, step.op.attrs["axis"], step.operands(1)

    def add_to(buffer: Symbol) -> None:
        repeat(width, lambda offset: add_into(span(buffer, axis, offset, count), at_index(g, g.ndim - 1, offset)))

    yield 0, Sparse(add_to)


@rule("item")
def _item(step: BackwardStep) -> Gradients:
    g, indices = step.cotangent, step.operands(1)

    def add_to(buffer: Symbol) -> None:
        emit_write(primitives.set_item, buffer, add(emit(primitives.item, buffer, *indices), g), *indices)

    shape = step.op.operands[0].tensor.shape
    is_only = all(extent == 1 for extent in shape)
    yield 0, emit(primitives.full, g, *[1] * len(shape)) if is_only else Sparse(add_to)


@rule("gather")
def _gather(step: BackwardStep) -> Gradients:
    indices = step.operands(1)
    yield 0, Sparse(lambda buffer: emit_write(primitives.scatter, buffer, step.cotangent, *indices, function="add"))


def tiled(parts: list[Sparse], extents: tuple[Any, ...]) -> Array | None:
    """Gradients of ranges that cover one axis exactly, as one array."""
    tiles = [part.tile for part in parts if part.tile]
    spans = [(axis, *cut, tile.gradient) for tile in tiles for axis, cut in tile.ranges.items()]
    spans.sort(key=lambda each: each[1])
    if len(spans) != len(parts) or len({axis for axis, *_ in spans}) != 1:
        return None
    axis = spans[0][0]
    edges = [0, *(edge for _, start, stop, _ in spans for edge in (start, stop)), extents[axis]]
    if edges[::2] != edges[1::2]:
        return None
    pieces = [g for *_, g in spans]
    if not any(map(is_array, pieces)):
        return emit(primitives.pack, *pieces)
    pieces = [g if is_array(g) and g.ndim == len(extents) else insert_axes(in_memory(g), [axis]) for g in pieces]
    return emit(primitives.concatenate, extents[axis], *pieces, axis=axis)


def shifted(parts: list[Sparse], extents: tuple[Any, ...]) -> tuple[list[Array], list[Sparse]]:
    """Gives one gradient that goes to many large tiles, as in a stencil, as views of a padded copy; and the rest."""
    if not all(isinstance(extent, int) for extent in extents):
        return [], parts
    groups: dict[Value, list[Sparse]] = defaultdict(list)
    for part in parts:
        shape = part.tile.gradient.value.tensor.shape if part.tile and is_array(part.tile.gradient) else ()
        known = [extent for extent in shape if isinstance(extent, int)]
        if part.tile and len(known) == len(shape) == len(extents) and 2 * math.prod(known) > math.prod(extents):
            groups[part.tile.gradient.value].append(part)
    groups = {gradient: group for gradient, group in groups.items() if len(group) > 1}
    views = [view for gradient, group in groups.items() for view in _shifts(Symbol(gradient), group, extents)]
    return views, [part for part in parts if not any(part in group for group in groups.values())]


def _shifts(gradient: Array, parts: list[Sparse], extents: tuple[int, ...]) -> list[Array]:
    def window(x: Array, starts: Iterable[int], lengths: Iterable[Integer]) -> Array:
        bounds = (bound for start, length in zip(starts, lengths) for bound in (start, 1, length))
        return emit(primitives.slice_, x, *bounds, axes=("range",) * x.ndim)

    starts = [[part.tile.ranges.get(axis, (0,))[0] for axis in range(len(extents))] for part in parts if part.tile]
    latest = list(map(max, *starts))
    padded = zeros(tuple(map(operator.add, extents, latest)), gradient.dtype)
    store(window(padded, latest, shape_of(gradient)), gradient)
    return [window(padded, map(operator.sub, latest, each), extents) for each in starts]
