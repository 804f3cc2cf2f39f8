"""The element of an array at a loop nest's point, as an expression. Fusion is composition of these."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from dy2static.ir import functions, primitives
from dy2static.ir.analysis.memory import source_index
from dy2static.ir.analysis.queries import is_array
from dy2static.ir.program import Constant, Op, Value
from dy2static.ir.types import INT64, DType
from dy2static.runtime.native import arithmetic
from dy2static.runtime.native.arithmetic import Number
from dy2static.runtime.native.emitter import Int, Val
from dy2static.runtime.native.facts import reduced_axes, split_axes
from dy2static.runtime.native.values import Array, Held, Values, c_strides

_BASIC = ("add", "subtract", "multiply", "divide")
_OF_OTHER_DTYPE = (primitives.complex_part, primitives.reinterpret)


class Index(NamedTuple):
    """`offset`, plus each of the point's coordinates times its step, plus computed integers times their factors."""

    offset: Int
    steps: tuple[Int, ...]
    picks: tuple[tuple[Node, Int], ...] = ()

    def __add__(self, other: Index | Int) -> Index:  # type: ignore[override]
        if not isinstance(other, Index):
            return self._replace(offset=self.offset + other)
        steps = tuple(map(operator.add, self.steps, other.steps))
        return Index(self.offset + other.offset, steps, self.picks + other.picks)

    def __mul__(self, factor: Int) -> Index:  # type: ignore[override]
        picks = tuple((node, own * factor) for node, own in self.picks if factor != 0)
        return Index(self.offset * factor, tuple(step * factor for step in self.steps), picks)

    @property
    def axes(self) -> frozenset[int]:
        own = frozenset(axis for axis, step in enumerate(self.steps) if step != 0)
        return own.union(*(node.axes for node, _ in self.picks))


@dataclass(eq=False)
class Node:
    dtype: DType
    axes: frozenset[int]  # those along which it varies


@dataclass(eq=False)
class Scalar(Node):
    number: Number


@dataclass(eq=False)
class Ramp(Node):
    index: Index


@dataclass(eq=False)
class Load(Node):
    """An element in memory; also the place of a store."""

    data: Val
    index: Index  # in bytes
    spaced: frozenset[int] = frozenset()  # axes along which it skips whole rows, however long those turn out
    base: Value | None = None
    indices: Sequence[Index] = ()  # into `base`, unless a reshape hides them

    def may_be_unit(self, axis: int) -> bool:
        """Whether the step along an axis is known only at run time, and may well be one item."""
        return isinstance(self.index.steps[axis], Val) and axis not in self.spaced


@dataclass(eq=False)
class Apply(Node):
    function: str  # elementwise, or "cast", "reinterpret", "real", "imag" or "multiply_add"
    operands: Sequence[Node]


@dataclass(eq=False)
class Term(Apply):
    """A product within a product of matrices. Unlike the user's own, it need not be rounded before it is added."""


def held(values: Values, value: Value) -> Held:
    """What stands for any value but an inlined array."""
    return array_of(values, value) if is_array(value) else values[value]


def array_of(values: Values, value: Value) -> Array:
    """An array that is in memory, be it a view."""
    facts, op = values.facts, value.op
    if op is None or not facts.is_view(op):
        return values.stored(value)
    shape = values.shape(value)
    if op.primitive is primitives.reshape:
        source = array_of(values, op.operands[0])
        if facts.is_contiguous(op.operands[0]):
            return source._replace(shape=shape, strides=c_strides(shape, value.dtype.itemsize))
        origins = split_axes(op.operands[0].tensor.shape, value.tensor.shape) or []
        finest, strides = dict(enumerate(source.strides)), []
        for origin, length in zip(reversed(origins), reversed(shape)):
            strides.append(finest.get(origin, 0))
            finest[origin] = strides[-1] * length
        return source._replace(shape=shape, strides=tuple(reversed(strides)))
    place = Expressions(values, shape).place(value)
    owner = values.stored(facts.base(value)).owner
    return Array(owner, place.data + place.index.offset, shape, place.index.steps)


class Expressions:
    """The nodes of one loop nest, each listed after those it uses."""

    def __init__(self, values: Values, extents: Sequence[Int]) -> None:
        self._values, self._facts = values, values.facts
        self.nodes: list[Node] = []
        self._zero = Index(0, (0,) * len(extents))
        self.point = tuple(
            Index(0, tuple(int(other == axis and extent != 1) for other in range(len(extents))))
            for axis, extent in enumerate(extents)
        )
        self._known: dict[tuple[Value, tuple[Index, ...]], Node] = {}

    def define(self, array: Value, node: Node) -> None:
        """From here on, this is the array's element at the point."""
        self._known[array, self.point] = node

    def element(self, value: Value, indices: Sequence[Index]) -> Node:
        key = value, tuple(indices) if is_array(value) else ()
        if key not in self._known:
            self._known[key] = self._element(*key)
        return self._known[key]

    def place(self, array: Value, indices: Sequence[Index] | None = None) -> Load:
        """Where an element of an array in memory is."""
        indices, dtype, skipped = self.point if indices is None else indices, array.dtype, 0
        for view in self._facts.views(array):
            if view.primitive is primitives.reshape:
                break
            skipped += view.result.dtype.itemsize if view.attrs.get("part") == "imag" else 0
            array, indices = view.operands[0], self._source_indices(view, indices)
        source = array_of(self._values, array)
        place = self.place_in(source._replace(data=source.data + skipped), dtype, indices)
        place.base = self._facts.base(array)
        place.indices = indices if place.base is array else ()
        return place

    def place_in(self, array: Array, dtype: DType, indices: Sequence[Index]) -> Load:
        index = sum(map(operator.mul, indices, array.strides), self._zero)
        within_rows = [each.axes for each, stride in zip(indices, array.strides) if stride == dtype.itemsize]
        spaced = index.axes.difference(*within_rows) if within_rows else frozenset()
        return Load(dtype, index.axes, array.data, index, spaced)

    def picked(self, array: Value, index_values: Sequence[Value], point: Sequence[Index]) -> list[Index]:
        """The indices into `array` that a gather or scatter uses at a point."""
        rank = len(point) - array.tensor.ndim + len(index_values)
        picked = []
        for value in index_values:
            node = self.element(value, point[:rank])
            if isinstance(node, Scalar):
                picked.append(self._constant(node.number[0].folded))
            else:
                picked.append(node.index if isinstance(node, Ramp) else self._zero._replace(picks=((node, 1),)))
        return [*picked, *point[rank:]]

    def compute(self, op: Op, indices: Sequence[Index]) -> Node:
        """An element of a pointwise op's result."""
        name, operands = op.primitive.name, op.operands
        if name == "elementwise":
            return self._elementwise(op, indices)
        if name == "iota":
            return self._ramp(indices[0])
        if name == "gather":
            return self.element(operands[0], self.picked(operands[0], operands[1:], indices))
        if name == "pack":
            return self._choice(indices[0], [functools.partial(self.element, each, ()) for each in operands])
        if name in ("reduce", "arg_extreme"):
            return self._unrolled_fold(op, indices)
        return self.cast(self.element(operands[0], indices), op.result.dtype)

    def cast(self, node: Node, dtype: DType) -> Node:
        return node if node.dtype == dtype else self._convert("cast", node, dtype)

    def add(self, node: Node) -> Node:
        self.nodes.append(node)
        return node

    def _element(self, value: Value, indices: tuple[Index, ...]) -> Node:
        op, inlined = value.op, self._values.inlined
        if not is_array(value):
            return self.add(Scalar(value.dtype, frozenset(), self._values.number(value)))
        if op is None or self._facts.base(value) not in inlined:
            return self.add(self.place(value, indices))
        if value in inlined:
            return self.compute(op, indices)
        node = self.element(op.operands[0], self._source_indices(op, indices))
        if op.primitive in _OF_OTHER_DTYPE:
            return self._convert(op.attrs.get("part", "reinterpret"), node, value.dtype)
        return node

    def _source_indices(self, view: Op, indices: Sequence[Index]) -> list[Index]:
        values, source = self._values, list(indices)
        if view.primitive is primitives.broadcast:
            for axis, (before, after) in enumerate(zip(values.shape(view.operands[0]), values.shape(view.result))):
                if isinstance(before, int):
                    source[axis] *= int(before != 1)
                elif before is not after:
                    source[axis] *= values.code.convert("zext", before.differs(1), "i64")
        elif view.primitive not in _OF_OTHER_DTYPE:
            mapped = source_index(view, indices, list(map(values.integer, view.operands[1:])))
            return [each if isinstance(each, Index) else self._constant(each) for each in mapped]
        return source

    def _constant(self, offset: Int) -> Index:
        return self._zero._replace(offset=offset)

    def _scalar(self, data: Any, dtype: DType = INT64) -> Node:
        return self.add(Scalar(dtype, frozenset(), arithmetic.constant(self._values.code, data, dtype)))

    def _ramp(self, index: Index) -> Node:
        return self.add(Ramp(INT64, index.axes, index))

    def apply(self, function: str, *operands: Node) -> Node:
        dtype = functions.result_dtype(function, tuple(operand.dtype for operand in operands))
        return self.add(Apply(dtype, frozenset().union(*(operand.axes for operand in operands)), function, operands))

    def _convert(self, function: str, node: Node, dtype: DType) -> Node:
        return self.add(Apply(dtype, node.axes, function, [node]))

    def _choice(self, index: Index, options: Sequence[Callable[[], Node]]) -> Node:
        if not index.axes and not index.picks and isinstance(index.offset, int):
            return options[index.offset % len(options)]()  # an index into an empty slice may be anything
        position, chosen = self._ramp(index), options[0]()
        for number, option in enumerate(options[1:], 1):
            chosen = self.apply("where", self.apply("equal", position, self._scalar(number)), option(), chosen)
        return chosen

    def _elementwise(self, op: Op, indices: Sequence[Index]) -> Node:
        """Coefficients are handed to a kernel like any other scalar, so kernels that differ only in them are one."""
        code, function, nodes = self._values.code, op.attrs["function"], []
        for operand in op.operands:
            if (
                function in _BASIC
                and isinstance(operand, Constant)
                and operand.dtype.kind == "f"
                and not is_array(operand)
            ):
                (number,) = self._values.number(operand)
                nodes.append(
                    self.add(Scalar(operand.dtype, frozenset(), (code.pure(number.type, f"freeze {number}"),)))
                )
            else:
                nodes.append(self.element(operand, indices))
        kind = Term if op.attrs.get("is_term") else Apply
        return self.add(kind(op.result.dtype, frozenset().union(*(node.axes for node in nodes)), function, nodes))

    def _unrolled_fold(self, op: Op, indices: Sequence[Index]) -> Node:
        source, own = op.operands[0], iter(indices)
        choices = [
            map(self._constant, range(length)) if axis in reduced_axes(op) and isinstance(length, int) else [next(own)]
            for axis, length in enumerate(self._facts.shape(source))
        ]
        best, *others = (self.element(source, each) for each in itertools.product(*choices))
        if op.primitive is primitives.reduce:
            function = op.attrs["function"]
            if function == "add" and best.dtype.kind in "fc":  # as in NumPy, a sum is never -0
                others.insert(0, best)
                best = self._scalar(0, best.dtype)
            for node in others:
                if isinstance(node, Term):
                    best = self.add(Apply(best.dtype, best.axes | node.axes, "multiply_add", [*node.operands, best]))
                else:
                    best = self.apply(function, best, node)
            return best
        position = self._scalar(0)
        for number, node in enumerate(others, 1):
            stays = self.apply("less_equal" if op.attrs["largest"] else "greater_equal", node, best)
            if best.dtype.kind == "f":
                stays = self.apply("logical_or", stays, self.apply("isnan", best))
            best = self.apply("where", stays, best, node)
            position = self.apply("where", stays, position, self._scalar(number))
        return position
