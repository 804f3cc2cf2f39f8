"""`jacobian` and `hessian`.

A few columns ride along with the function's own run. Otherwise a loop replays the function: forward for several
columns at a time, or backward for a row.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dy2static.autodiff.activity import Activity
from dy2static.autodiff.batching import batch
from dy2static.autodiff.emitting import in_memory, into, ones_like, repeat, store_row
from dy2static.autodiff.forward import append_tangents, needs_transposing
from dy2static.autodiff.linearization import Outputs
from dy2static.autodiff.nests import boxed_like
from dy2static.autodiff.region import Stretch, ops_of
from dy2static.autodiff.replay import Replay, Run
from dy2static.autodiff.staged import orders_of_derivative, stretches
from dy2static.autodiff.transform import analyse, append_gradients
from dy2static.autodiff.transformed import Call, Function, Subject, positions_in, transformed
from dy2static.common.errors import ConversionError
from dy2static.ir import primitives
from dy2static.ir.analysis.aliases import is_loop
from dy2static.ir.program import Value
from dy2static.ops.core.arrays import copy_of, permuted, reshaped
from dy2static.ops.core.broadcasting import same_shape, unwrap_0d
from dy2static.ops.core.casting import cast
from dy2static.ops.core.emission import elementwise, emit, shape_of
from dy2static.ops.core.integers import minus, plus, quotient, size_of, times
from dy2static.ops.core.symbols import Result, Symbol, to_value, wrap
from dy2static.ops.core.tracing import current
from dy2static.ops.core.types import Array, Integer
from dy2static.ops.numpy.views import span

_WIDEST, _WIDTH_OF_LOOPS = 8, 4  # directions in one run
_MOST_OPS = 4000  # the function's, times the directions

Blocks = list[list[Result]]  # by output, then by source


def jacobian(fn: Function, argnums: int | Sequence[int] = 0, *, has_aux: bool = False) -> Any:
    """A compiled function that gives the derivative of each of `fn`'s results by each element of an argument.

    For an array of each, its shape is the result's and then the argument's. A nest of results gives a nest that holds,
    for each, a nest like the argument. `argnums` and `has_aux` are as for `grad`.
    """
    return _transformed("jacobian", fn, argnums, has_aux)


def hessian(fn: Function, argnums: int | Sequence[int] = 0, *, has_aux: bool = False) -> Any:
    """The `jacobian` of the `jacobian`."""
    return _transformed("hessian", fn, argnums, has_aux)


def _transformed(kind: str, fn: Function, argnums: int | Sequence[int], has_aux: bool) -> Function:
    stage = functools.partial(_stage, positions_in(argnums), isinstance(argnums, Sequence), has_aux)

    def stage_twice(call: Call) -> object:
        def first(*args: object, **kwargs: object) -> object:
            return stage(Call(call.subject, call.function, args, kwargs))

        return stage(Call(call.subject, first, call.args, call.kwargs))

    recipe = _transformed, (kind, fn, argnums, has_aux)
    return transformed(Subject(kind, fn), stage_twice if kind == "hessian" else stage, recipe)


def _stage(positions: list[int], is_tuple: bool, has_aux: bool, call: Call) -> object:
    watched = call.watching(positions)
    outputs = Outputs.of(watched, call.subject, has_aux)
    with call.subject.checking_use():
        for value, label in zip(outputs.values, outputs.structure.labels):
            if value.dtype.kind == "c":
                reason = f"A Jacobian is taken of real numbers, but `{label}` is of type {value.type}."
                raise ConversionError(reason, "return its `.real` and `.imag`, or use `jvp`.")
    sources, staged, orders = list(map(to_value, watched.sources)), stretches(watched.start), orders_of_derivative()
    with np.errstate(all="ignore"), into(staged[-1][0], current().builder.locate() or call.subject.heading):
        blocks = _Jacobian(staged, outputs.values, sources, orders).blocks()
    rows = []
    for leaf, row in zip(outputs.leaves, blocks):
        nests = watched.like_arguments([boxed_like(block, [leaf]) for block in row], keeps_types=False)
        rows.append(nests if is_tuple else nests[0])
    return (outputs.structure.holding(rows), *outputs.aux) if has_aux else outputs.structure.holding(rows)


class _Jacobian:
    def __init__(self, staged: list[Stretch], outputs: list[Value], sources: list[Value], orders: int) -> None:
        self._staged, self._outputs, self._sources, self._orders = staged, outputs, sources, orders
        ops = Activity(analyse(staged, outputs, sources), sources).ops()
        self._widest = max(1, min(_WIDEST, _MOST_OPS // max(len(ops), 1)))
        # Directions share a loop's work only within one run. What is outside loops, all the runs share.
        self._width = min(self._widest, _WIDTH_OF_LOOPS) if any(map(is_loop, ops_of(staged))) else 1
        self._is_reverse_only = any(op.primitive is primitives.custom_vjp and op.attrs["rule"] for op in ops)
        self._column_cost = 3 if needs_transposing(ops, orders) else 1  # in rows

    def blocks(self) -> Blocks:
        rows, columns = _offsets(self._outputs)[-1], _offsets(self._sources)[-1]
        if not (self._outputs and self._sources):
            return [[] for _ in self._outputs]
        if type(rows) is int and rows == 1 == len(self._outputs):
            ones = [ones_like(Symbol(self._outputs[0]))]
            found = append_gradients(self._staged, self._outputs, ones, self._sources, orders=self._orders)
            return [[_block(wrap(gradient), self._outputs[0], x) for gradient, x in zip(found, self._sources)]]
        is_forward = False if self._is_reverse_only else times(columns, self._column_cost) <= rows
        if type(columns) is int and 0 < columns <= self._widest and is_forward is not False:
            return self._in_one_run(columns)
        replay = Replay(self._staged, self._outputs, self._sources)
        kept = replay.record()
        run = functools.partial(replay.run, kept)
        forward, reverse = functools.partial(self._forward, run, columns), functools.partial(self._reverse, run, rows)
        if type(is_forward) is Symbol:
            return _either(is_forward, forward, reverse, len(self._sources))
        return forward() if is_forward else reverse()

    def _in_one_run(self, columns: int) -> Blocks:
        seeds = functools.partial(_units, self._sources, range(columns))
        found = append_tangents(self._staged, self._outputs, self._sources, seeds, orders=self._orders)
        tables = _tables(self._outputs, columns)
        _store_rows(tables, range(columns), found)
        return self._from_columns(tables)

    def _forward(self, replay: Callable[[], Run], columns: Integer) -> Blocks:
        width = self._width
        count = quotient(plus(columns, width - 1), width)
        tables = _tables(self._outputs, times(count, width))

        def step(index: Integer) -> None:
            places, run = [plus(times(index, width), lane) for lane in range(width)], replay()
            seeds = functools.partial(_units, self._sources, places)
            found = append_tangents([run.stretch], run.outputs, run.sources, seeds, orders=self._orders)
            run.reuse_first_run()
            _store_rows(tables, places, found)

        _fill(tables, count, step)
        return self._from_columns(tables)

    def _reverse(self, replay: Callable[[], Run], rows: Integer) -> Blocks:
        tables = _tables(self._sources, rows)

        def step(index: Integer) -> None:
            (cotangents,), run = _units(self._outputs, [index]), replay()
            found = append_gradients([run.stretch], run.outputs, cotangents, run.sources, orders=self._orders)
            run.reuse_first_run()
            _store_rows(tables, [index], [found])

        _fill(tables, rows, step)
        return self._from_rows(tables)

    def _from_rows(self, tables: list[Array]) -> Blocks:
        """From a table for each source, whose rows go through the elements of the outputs."""
        parts = [(y, start, size_of(Symbol(y))) for y, start in zip(self._outputs, _offsets(self._outputs))]
        return [
            [_block(span(table, 0, start, size), output, x) for table, x in zip(tables, self._sources)]
            for output, start, size in parts
        ]

    def _from_columns(self, tables: list[Array]) -> Blocks:
        """From a table for each output, whose rows go through the elements of the sources."""
        parts = [(x, start, size_of(Symbol(x))) for x, start in zip(self._sources, _offsets(self._sources))]
        turned = [permuted(table, [*range(1, table.ndim), 0]) for table in tables]
        return [
            [_block(copy_of(span(table, table.ndim - 1, start, size)), output, x) for x, start, size in parts]
            for output, table in zip(self._outputs, turned)
        ]


def _offsets(values: Sequence[Value]) -> list[Integer]:
    """Where the elements of each begin among those of all, and then their number."""
    sizes: list[Integer] = [0, *(size_of(Symbol(value)) for value in values)]
    return list(itertools.accumulate(sizes, plus))


def _units(values: Sequence[Value], places: Sequence[Integer]) -> list[list[Result]]:
    """For each place, arrays like these with a one there, and zeros elsewhere."""
    return [[_unit(value, minus(place, start)) for value, start in zip(values, _offsets(values))] for place in places]


def _unit(like: Value, place: Integer) -> Result:
    x = Symbol(like)
    size = size_of(x)
    if type(size) is int and type(place) is int:  # a constant, whose zeros the passes can see
        unit = (np.arange(size) == place).astype(like.dtype).reshape(shape_of(x))
        return Symbol(to_value(unit)) if unit.ndim else unit[()]
    is_one = elementwise("equal", emit(primitives.iota, size), place)
    return unwrap_0d(reshaped(cast(is_one, like.dtype), shape_of(x)))


def _tables(values: Sequence[Value], rows: Integer) -> list[Array]:
    return [emit(primitives.empty, rows, *shape_of(Symbol(value)), dtype=value.dtype) for value in values]


def _store_rows(tables: Sequence[Array], places: Sequence[Integer], rows: Sequence[Sequence[Value]]) -> None:
    for place, row in zip(places, rows):
        for table, value in zip(tables, row):
            store_row(table, place, wrap(value))


def _fill(tables: Sequence[Array], count: Integer, step: Callable[[Integer], None]) -> None:
    repeat(count, step)
    block = current().builder.open_blocks[-1]
    batch(block, block.ops[-1], list(map(to_value, tables)))


def _block(elements: Result, output: Value, source: Value) -> Result:
    shape = (*shape_of(Symbol(output)), *shape_of(Symbol(source)))
    shaped = elements if same_shape(shape_of(elements), shape) else reshaped(in_memory(elements), shape)
    return cast(unwrap_0d(shaped), np.promote_types(output.dtype, source.dtype))


def _either(test: Symbol, if_true: Callable[[], Blocks], if_false: Callable[[], Blocks], width: int) -> Blocks:
    sides = (lambda side=side: [to_value(block) for row in side() for block in row] for side in (if_true, if_false))
    results = list(map(Symbol, current().builder.branch(test.value, *sides)))
    return [results[at : at + width] for at in range(0, len(results), width)]
