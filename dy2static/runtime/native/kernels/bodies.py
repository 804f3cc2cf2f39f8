"""Turns the ops of a nest into what its loops do at each point."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from dy2static.ir.analysis.queries import is_array
from dy2static.ir.program import Op, Value
from dy2static.ir.types import Dim
from dy2static.runtime.native import arithmetic, fusion
from dy2static.runtime.native.expressions import Expressions, Load
from dy2static.runtime.native.frame import Frame
from dy2static.runtime.native.kernels import overlap
from dy2static.runtime.native.kernels.folds import ArgExtreme, reduction
from dy2static.runtime.native.kernels.loops import Body, Loops, Store
from dy2static.runtime.native.kernels.positions import Compress
from dy2static.runtime.native.schedule import Nest
from dy2static.runtime.native.support.layouts import Buffer
from dy2static.runtime.native.support.memory import LARGEST
from dy2static.runtime.native.values import Array


@dataclass
class Prepared:
    loops: Loops
    afterwards: list[Callable[[], None]] = field(default_factory=list)  # what to emit once the loops have run


def prepare(frame: Frame, nest: Nest, stored: set[Value]) -> Prepared:
    """Allocate the results in `stored`. Any others that need memory have it already."""
    builder = _BodyBuilder(frame, nest, stored)
    for op in nest.ops:
        builder.add(op)
    _share_extremes(builder.body)
    loops = Loops(frame.code, builder.extents, nest.reduced, builder.body)
    kept = [length for axis, length in enumerate(builder.extents) if axis not in nest.reduced]
    for fold in loops.sums_to_resume:
        owner = frame.allocate([fold.dtype.itemsize, *kept], nest.ops[0])
        fold.remainders = replace(fold.place, data=owner + Buffer.SIZE, base=None)
        builder.afterwards.append(functools.partial(frame.release, owner))
    return Prepared(loops, builder.afterwards)


def _share_extremes(body: Body) -> None:
    """An `argmax` has the `max` at hand."""
    for search in [fold for fold in body.folds if isinstance(fold, ArgExtreme) and not fold.is_search]:
        plain = (fold for fold in body.folds if not isinstance(fold, ArgExtreme))
        if twin := next((f for f in plain if f.node is search.node and f.function == search.function), None):
            search.best_place = twin.place
            body.folds.remove(twin)


class _BodyBuilder:
    def __init__(self, frame: Frame, nest: Nest, stored: set[Value]) -> None:
        self._frame, self._values, self._nest, self._stored = frame, frame.values, nest, stored
        self.extents = [frame.values.length(length) for length in nest.shape]
        self._expressions = Expressions(frame.values, self.extents)
        self._point = self._expressions.point
        facts = frame.values.facts
        is_update = any(facts.may_share(write.array, read.array) for write in nest.writes for read in nest.reads)
        self.body = Body(self._expressions.nodes, is_update=is_update)
        self.afterwards: list[Callable[[], None]] = []
        self._stores: dict[Value, Store] = {}

    def add(self, op: Op) -> None:
        if fusion.is_pointwise(op, self._values.facts):
            self._pointwise(op)
        else:
            getattr(self, f"_{op.primitive.name}")(op)

    def _pointwise(self, op: Op) -> None:
        node = self._expressions.compute(op, self._point)
        self._expressions.define(op.result, node)
        if op.result in self._stored:
            self._frame.new_array(op.result)
        if op.result in self._values.held:
            self._store(op.result, Store(node, self._expressions.place(op.result)))

    def _store(self, target: Value, store: Store) -> None:
        self._stores[target] = store  # in place of an earlier one to the same elements
        self.body.stores = list(self._stores.values())

    def _write(self, op: Op) -> None:
        target, source = op.operands
        node, place = self._expressions.element(source, self._point), self._expressions.place(target)
        if self._nest.may_overlap:
            place, finish = overlap.protect(self._frame, op, place, self.body.nodes, self.extents)
            self.afterwards.append(finish)
        self._expressions.define(target, node)
        self._store(target, Store(node, place))

    def _scatter(self, op: Op) -> None:
        target, source, *indices = op.operands
        place = self._expressions.place(target, self._expressions.picked(target, indices, self._point))
        self._store(target, Store(self._expressions.element(source, self._point), place, op.attrs["function"]))
        self.body.is_ordered = True

    def _result_place(self, result: Value, *, keeps_axes: bool = False) -> Load:
        code = self._frame.code
        if is_array(result):
            if result in self._stored:
                self._frame.new_array(result)
            kept = [index for axis, index in enumerate(self._point) if keeps_axes or axis not in self._nest.reduced]
            return self._expressions.place(result, kept)
        room = code.reserve(f"[{result.dtype.itemsize} x i8]", 8)
        self.afterwards.append(lambda: self._values.held.update({result: arithmetic.load(code, result.dtype, room)}))
        return self._expressions.place_in(Array(None, room, (), ()), result.dtype, ())

    def _reduce(self, op: Op) -> None:
        node = self._expressions.element(op.operands[0], self._point)
        self.body.folds.append(reduction(self._frame.code, op.attrs["function"], node, self._result_place(op.result)))

    def _scan(self, op: Op) -> None:
        node = self._expressions.element(op.operands[0], self._point)
        fold = reduction(self._frame.code, op.attrs["function"], node, self._result_place(op.result, keeps_axes=True))
        if fold.is_inexact_sum:
            fold.identity = -node.dtype.type(0)  # the first element stays as it is, be it -0
        self.body.folds.append(fold)
        self.body.is_scan = True

    def _arg_extreme(self, op: Op) -> None:
        node, axis = self._expressions.element(op.operands[0], self._point), op.attrs["axis"]
        function, extent = "maximum" if op.attrs["largest"] else "minimum", op.operands[0].tensor.shape[axis]
        is_short = not isinstance(extent, Dim) and extent < 2**30
        place = self._result_place(op.result)
        self.body.folds.append(ArgExtreme(self._frame.code, function, node, place, axis, is_short=is_short))

    def _nonzero(self, op: Op) -> None:
        mask, *elements = (self._expressions.element(operand, self._point) for operand in op.operands)
        compress = Compress(self._frame, op, mask, elements, self._frame.code.product(self.extents, LARGEST))
        self.body.compressions.append(compress)
        self.body.is_ordered = True
        self.afterwards.append(compress.finish)
