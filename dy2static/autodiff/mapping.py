"""`vmap`: a counted loop that writes the results of item i to row i of its outputs.

    outputs = empty(len(xs), ...)
    for i in range(len(xs)):
        outputs[i] = fn(xs[i])

The loop is staged as a user's is, so effects mean what they do in Python. It carries nothing unless `fn` does.
"""

from __future__ import annotations

import functools
import operator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from dy2static.autodiff.batching import batch, is_map, lengths_outside
from dy2static.autodiff.emitting import in_memory, into, new_list, push, store_row
from dy2static.autodiff.markers import Boxed, alias
from dy2static.autodiff.nests import Structure, as_tensor, flatten, tensors_of
from dy2static.autodiff.staged import Mark, mark_here, stretches
from dy2static.autodiff.transformed import Call, Function, Subject, transformed
from dy2static.common.errors import ConversionError
from dy2static.ir import primitives
from dy2static.ir.analysis.aliases import is_loop
from dy2static.ir.analysis.queries import may_stop
from dy2static.ir.builder import constant
from dy2static.ir.passes.cloning import Repeater
from dy2static.ir.program import Block, Op, Program, Value
from dy2static.ir.types import Dim, ListType, TensorType, computed_type
from dy2static.ops.core.arrays import copy_of, item_type, row, stack_columns
from dy2static.ops.core.boxes import unboxed
from dy2static.ops.core.broadcasting import shapes_equal, unwrap_0d
from dy2static.ops.core.casting import cast
from dy2static.ops.core.emission import axis_length, emit, require, shape_of
from dy2static.ops.core.symbols import Result, Symbol, is_array, wrap
from dy2static.ops.core.types import Array, Integer, Shape, xp
from dy2static.staging import prelude
from dy2static.staging.attempt.session import current, run_prelude


def vmap(fn: Function, in_axes: object = 0, out_axes: object = 0) -> Any:
    """A compiled function that calls `fn` on each item along an axis of its arguments, and stacks the results.

    `in_axes` is the axis of every argument, or a tuple with an entry for each: an axis, None for an argument that all
    the items share, or a nest of those. `out_axes` likewise says where the new axis goes in the results. Keyword
    arguments are mapped along their first axis.
    """
    for name, axes in (("in_axes", in_axes), ("out_axes", out_axes)):
        if not all(map(_is_axis, flatten(axes, name)[0])):
            raise TypeError(f"{name} is an int, None or a nest of them, not {axes!r}")
    stage = functools.partial(_stage, in_axes, out_axes)
    return transformed(Subject("vmap", fn), stage, (vmap, (fn, in_axes, out_axes)), has_signature=False)


def _is_axis(axes: object) -> bool:
    return axes is None or isinstance(axes, (int, np.integer, Symbol))


class _Mapped(NamedTuple):
    """An argument that differs from item to item. Each leaf has an axis, or None."""

    structure: Structure
    leaves: list[object]
    axes: list[int | None]

    def item(self, index: Integer) -> object:
        pairs = zip(self.leaves, self.axes)
        return self.structure.holding(x if axis is None else _item(x, axis, index) for x, axis in pairs)


def _item(array: object, axis: int, index: Integer) -> object:
    if is_array(array) and not axis:
        return row(array, index)  # with no check
    return current().call(operator.getitem)(array, (*[slice(None)] * axis, index))


class _Ending(NamedTuple):
    """The end of one staging of the body. Only some of them become part of the Program."""

    anchor: Op
    structure: Structure
    values: list[Value | None]  # None for a Tensor, which has a history to keep


@dataclass
class _Endings:
    """Of a class of ours, so that staging does not take it for state that the loop changes."""

    staged: list[_Ending] = field(default_factory=list)


def _stage(in_axes: object, out_axes: object, call: Call) -> object:
    with call.subject.checking_use():
        mapped, count = _mapped_arguments(call, in_axes)
    endings, subject, boxes = _Endings(), call.subject, current().call(list)()
    function, args, kwargs = call.function, call.args, call.kwargs  # staging finds state by way of the closure

    def step(index: Integer) -> None:
        given = [mapped[at].item(index) if at in mapped else x for at, x in enumerate(args)]
        result = current().call(function)(*given, **{name: mapped[name].item(index) for name in kwargs})
        with subject.checking_use():
            parts, structure = flatten(result, f"{subject.name}(...)")
            tensors = tensors_of(parts, structure, "leave it out of the results, or stack it yourself in a loop.")
        values = [None if isinstance(part, Boxed) else x.value for part, x in zip(parts, tensors)]
        anchor = alias(index).value.op
        assert anchor is not None
        endings.staged.append(_Ending(anchor, structure, values))
        if None in values:
            current().call(list.append)(boxes, tuple(part for part in parts if isinstance(part, Boxed)))

    # A count that is not known keeps a short or empty loop a loop, whose body says what the results are.
    indices, start = current().call(range)(unwrap_0d(in_memory(count))), mark_here()
    run_prelude(prelude.call_on_each, step, indices)
    structure, tables = _collected(endings.staged, start, count, subject)
    remaining = iter(range(len(tables)))
    stacks = [_stacked(boxes, next(remaining)) if table is None else table for table in tables]
    axes = structure.leaves_of(out_axes, "out_axes", _is_axis)
    return structure.holding(map(_placed, stacks, axes, structure.labels))


def _mapped_arguments(call: Call, in_axes: object) -> tuple[dict[int | str, _Mapped], Integer]:
    if _is_axis(in_axes):
        in_axes = [in_axes] * len(call.args)
    if not isinstance(in_axes, (tuple, list)) or len(in_axes) != len(call.args):
        raise ValueError(f"in_axes must have an entry for each of the {len(call.args)} positional arguments")
    given: dict[int | str, tuple[object, object]] = {name: (x, 0) for name, x in call.kwargs.items()}
    given = {at: pair for at, pair in enumerate(zip(call.args, in_axes)) if pair[1] is not None} | given
    mapped, lengths = {}, {}
    for key, (argument, stated) in given.items():
        parts, structure = flatten(argument, key if isinstance(key, str) else call.label(key))
        axes: list[int | None] = []
        for part, axis, label in zip(parts, structure.leaves_of(stated, "in_axes", _is_axis), structure.labels):
            if axis is not None:
                array = as_tensor(part)
                if not is_array(array) or not array.ndim:
                    reason = f"`vmap` maps `{label}` along an axis, but it is not an array that has one."
                    raise ConversionError(reason, "pass an array, or give it None in `in_axes`.")
                axis = _as_axis(axis, array.ndim, label)
                lengths[label] = axis_length(array, axis)
            axes.append(axis)
        mapped[key] = _Mapped(structure, parts, axes)
    if not lengths:
        raise ValueError("vmap needs an array to map, but in_axes is None for every argument")
    (first, count), *others = lengths.items()
    for label, length in others:
        complaint = f"vmap needs axes of one length, but `{first}` has {{}} items and `{label}` has {{}}"
        require(length == count, ValueError, complaint, count, length)
    return mapped, count


def _as_axis(axis: object, rank: int, label: str) -> int:
    if not _is_axis(axis):
        raise TypeError(f"`{label}` is an array, so its axis is an int or None")
    assert isinstance(axis, (int, np.integer, Symbol))
    return normalize_axis_index(operator.index(axis), rank, label)


def _collected(
    endings: list[_Ending], start: Mark, count: Integer, subject: Subject
) -> tuple[Structure, list[Array | None]]:
    """Make the outputs ahead of the loop, and store the results in them."""
    block, first = stretches(start)[0]
    staged = Block(ops=block.ops[first:])
    homes = {op: home for home in (*Program("mapped", staged).blocks[1:], block) for op in home.ops}
    endings = [ending for ending in endings if ending.anchor in homes]
    with subject.checking_use():
        columns = _columns(endings, subject)
    opening, loops = Block(), list(filter(is_loop, staged.ops))
    # A `try` around this holds the very ops that may fail, so they must stay where they are.
    is_movable = not (current().exceptions.watchers and any(map(may_stop, loops)))
    is_pure = is_movable and len(loops) == len(endings) == 1 and is_map(loops[0])
    with into(opening, current().locate() or subject.heading):
        shapes = _shapes(columns, staged, loops[0] if is_pure else None, count)
        tables = [_table(values, shape, count) if values else None for values, shape in zip(columns, shapes)]
    for place, ending in enumerate(endings):
        with into(stores := Block(), ending.anchor.position):
            for table, values in zip(tables, columns):
                if table is not None:
                    _store(table, Symbol(ending.anchor.operands[0]), Symbol(values[place]))
        ops = homes[ending.anchor].ops
        ops[ops.index(ending.anchor) : ops.index(ending.anchor)] = stores.ops
    block.ops[first:first] = opening.ops
    arrays = [table.value for table in tables if table is not None and isinstance(table.value.type, TensorType)]
    for loop in loops:
        loop.position = loop.position or subject.heading
        if is_movable:
            batch(block, loop, arrays, count)
    return endings[0].structure, [t if t is None or t.value in arrays else _from_list(t, count) for t in tables]


def _columns(endings: list[_Ending], subject: Subject) -> list[list[Value]]:
    """For each result, what each ending gives. A Tensor has none."""
    forms = {(*each.structure.labels, *(value and value.tensor.ndim for value in each.values)) for each in endings}
    if len(forms) != 1:
        reason = f"`vmap` needs `{subject.name}` to return results of one structure and rank for every item."
        raise ConversionError(reason, "collect them in a list instead.")
    return [[value for value in column if value is not None] for column in zip(*(each.values for each in endings))]


def _shapes(columns: list[list[Value]], staged: Block, pure: Op | None, count: Integer) -> list[Shape | None]:
    """Those of the results. If the data decides one, the first item is run once more to tell, if that is `pure`."""
    outside = lengths_outside(staged)
    shapes = [outside(values[0]) if len({each.tensor.shape for each in values}) == 1 else None for values in columns]
    unknown = [place for place, values in enumerate(columns) if values and shapes[place] is None]
    if unknown:
        reason = "`vmap` has no item to tell the shape of a result by, which depends on the data."
        require(count > 0, ConversionError, reason, fix="test for the empty array with `if`.")
    if unknown and pure:
        first = Repeater(pure.blocks[0], [constant(0)])
        current().builder.open_blocks[-1].ops += map(first.op, pure.blocks[0].ops)
        for place in unknown:
            shapes[place] = tuple(map(wrap, current().builder.dims(*first.use(columns[place]))))
    return shapes


def _table(values: list[Value], shape: Shape | None, count: Integer) -> Symbol:
    """An array with a row for each item, or a list if their shape is not known."""
    dtype = np.result_type(*(value.dtype for value in values))
    if shape is None:
        return new_list(computed_type(dtype, tuple(Dim() for _ in values[0].tensor.shape)))
    table: Symbol = emit(primitives.empty, count, *shape, dtype=dtype)
    return table


def _store(table: Symbol, index: Integer, result: Symbol) -> None:
    if isinstance(table.value.type, ListType):
        push(table, copy_of(cast(result, item_type(table.value).dtype)))
    else:
        require(shapes_equal(shape_of(result), shape_of(table)[1:]), ValueError, "all results must have the same shape")
        store_row(table, index, cast(unwrap_0d(result), table.dtype))


def _from_list(items: Symbol, count: Integer) -> Array:
    return stack_columns(items.value, count, None, "numpy.stack")


def _stacked(boxes: object, place: int) -> object:
    return current().call(np.stack)(run_prelude(prelude.mapped, lambda each: each[place], boxes))


def _placed(stack: Result, axis: object, label: str) -> object:
    if axis is not None:
        place = _as_axis(axis, stack.ndim, label)
        return xp.moveaxis(stack, 0, place).copy() if place else stack
    is_same = xp.all((stack == stack[:1]) | (stack != stack))
    require(unboxed(is_same), ValueError, f"out_axes is None for `{label}`, but it differs from item to item")
    return stack[0]
