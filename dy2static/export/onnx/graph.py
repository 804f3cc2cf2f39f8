"""A thin layer over ONNX's protobuf messages, so that lowerings read as arithmetic."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
import onnx
from onnx import helper, numpy_helper

from dy2static.common.errors import Unsupported
from dy2static.ir.types import BOOL, INT64, DType

WireLike: TypeAlias = "Wire | float"

_LARGEST_LOCAL_CONSTANT = 64  # elements; larger ones are stored once, in the outermost graph
_MOST_STORED_BYTES = 2**31 - 2**26  # protobuf's limit, less room for the nodes
_DEEPEST_NESTING = 30  # protobuf reads messages 100 deep, and each graph in a graph takes three
_FOLDED = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply}


def _is_small(x: Wire) -> bool:
    """Whether it is a constant that may be stored again, in another form."""
    return x.data is not None and x.data.size <= _LARGEST_LOCAL_CONSTANT


def _beyond_rewriting(op_type: str, a: Wire, b: Wire) -> Wire | None:
    """ONNX Runtime drops `x + 0`, which keeps a -0.0, and turns `1 / x * y` into `y / x`."""
    if op_type == "Div" and a.is_always(1):
        return a.like(-1).then("Div", -b)
    for x, zero in {"Add": [(a, b), (b, a)], "Sub": [(a, b)]}.get(op_type, []):
        if zero.is_always(0) and np.signbit(zero.data) == (op_type == "Sub"):
            return x.like(0).then("Sub", -x)
    return None


def _operator(op_type: str, *, result: DType | None = None, swap: bool = False) -> Callable[[Wire, WireLike], Wire]:
    def apply(wire: Wire, other: WireLike) -> Wire:
        left, right = (wire.like(other), wire) if swap else (wire, wire.like(other))
        if op_type in _FOLDED and wire.dtype == INT64 and _is_small(left) and _is_small(right):
            return wire.graph.constant(_FOLDED[op_type](left.data, right.data))
        if wire.dtype.kind == "f" and (exact := _beyond_rewriting(op_type, left, right)):
            return exact
        name = f"Bitwise{op_type}" if op_type in ("And", "Or", "Xor") and wire.dtype != BOOL else op_type
        return left.then(name, right, dtype=result)

    return apply


@dataclass(frozen=True, eq=False)
class Wire:
    """A tensor, or a sequence of them, in a graph. A constant has `data`, and gets its name where it is used."""

    graph: Graph
    name: str
    dtype: DType
    is_sequence: bool = False
    data: Any = None

    __add__, __radd__ = _operator("Add"), _operator("Add", swap=True)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", swap=True)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul", swap=True)
    __truediv__, __rtruediv__ = _operator("Div"), _operator("Div", swap=True)
    __and__, __or__, __xor__ = _operator("And"), _operator("Or"), _operator("Xor")
    __lt__, __le__ = _operator("Less", result=BOOL), _operator("LessOrEqual", result=BOOL)
    __gt__, __ge__ = _operator("Greater", result=BOOL), _operator("GreaterOrEqual", result=BOOL)
    equals = _operator("Equal", result=BOOL)

    def __invert__(self) -> Wire:
        # ONNX Runtime folds a Not into the Where after it, which swaps the operands that `select` has ordered.
        return self ^ True if self.dtype == BOOL else self.then("BitwiseNot")

    def __neg__(self) -> Wire:
        return self.then("Neg") if self.dtype.kind == "f" else 0 - self

    def __abs__(self) -> Wire:
        return self.then("Abs")

    def like(self, other: WireLike) -> Wire:
        return other if isinstance(other, Wire) else self.graph.constant(np.array(other, self.dtype))

    def then(self, op_type: str, *others: Any, dtype: DType | None = None, **attrs: Any) -> Wire:
        """A node with this as its first input, and with a tensor of the same dtype as its result unless told."""
        return self.graph.node(op_type, [self, *others], self.dtype if dtype is None else dtype, **attrs)

    def to(self, dtype: Any) -> Wire:
        dtype = np.dtype(dtype)
        if dtype == self.dtype:
            return self
        if _is_small(self) and np.can_cast(self.dtype, dtype):
            return self.graph.constant(self.data.astype(dtype))
        return self.then("Cast", dtype=dtype, to=helper.np_dtype_to_tensor_dtype(dtype))

    def is_always(self, number: float) -> bool:
        return self.data is not None and self.data.ndim == 0 and bool(self.data == number)

    def shape(self) -> Wire:
        return self.then("Shape", dtype=INT64)

    def length(self, axis: int) -> Wire:
        return self.shape().then("Gather", axis)

    def reshaped(self, shape: Wire | Sequence[WireLike]) -> Wire:
        return self.then("Reshape", self.graph.vector(shape), allowzero=1)

    def expanded(self, shape: Wire | Sequence[WireLike]) -> Wire:
        return self.then("Expand", self.graph.vector(shape))

    def sliced(self, start: WireLike, stop: WireLike, axis: int) -> Wire:
        return self.then("Slice", self.graph.vector([start]), self.graph.vector([stop]), [axis])


def over(op_type: str, x: Wire, axes: Sequence[int] | None = None) -> Wire:
    """Axes that are named but left out crash ONNX Runtime 1.23 on an empty array."""
    return x.then(op_type, *([] if axes is None else [list(axes)]), keepdims=0)


def any_of(mask: Wire, axes: Sequence[int] | None = None) -> Wire:
    """A sum, unlike a maximum, is defined for no elements."""
    return over("ReduceSum", mask.to(np.float32), axes) > 0


def select(test: Wire, if_true: WireLike, if_false: WireLike) -> Wire:
    """`np.where`, for any dtype. With two numbers, the result is int64."""
    sample = next((x for x in (if_true, if_false) if isinstance(x, Wire)), test.graph.constant(0))
    a, b = sample.like(if_true), sample.like(if_false)
    if sample.dtype == BOOL:
        return (test & a) | (~test & b)
    if sample.dtype not in (np.float32, np.float64, INT64):
        wide = np.float32 if sample.dtype.kind == "f" else INT64
        return select(test, a.to(wide), b.to(wide)).to(sample.dtype)
    # ONNX Runtime's Where turns a -0.0 of its first choice into 0.0.
    if sample.dtype == INT64 or _lacks_negative_zero(a):
        return test.then("Where", a, b, dtype=sample.dtype)
    return select(~test, b, a) if _lacks_negative_zero(b) else select(test, 1, b) * select(test, a, 1)


def _lacks_negative_zero(x: Wire) -> bool:
    return x.data is not None and not np.any(np.signbit(x.data) & (x.data == 0))


def describe(wire: Wire, shape: Sequence[int | str | None] | None = None) -> onnx.ValueInfoProto:
    make = helper.make_tensor_sequence_value_info if wire.is_sequence else helper.make_tensor_value_info
    return make(wire.name, helper.np_dtype_to_tensor_dtype(wire.dtype), shape)


@dataclass
class _Scope:
    nodes: list[onnx.NodeProto] = field(default_factory=list)
    constants: dict[str, Any] = field(default_factory=dict)
    known: dict[Hashable, Any] = field(default_factory=dict)


class Graph:
    """Appends nodes to the innermost open graph. Equal nodes are shared, and unused ones are dropped."""

    def __init__(self, reserved_names: Collection[str]) -> None:
        self._scopes = [_Scope()]
        self._stored_bytes = 0
        self._names = (name for number in itertools.count() if (name := f"v{number}") not in reserved_names)
        self._outer_needs: dict[str, set[str]] = {}  # for each nested graph, the names that it takes from outside

    def constant(self, data: Any) -> Wire:
        data = np.asarray(data)
        return Wire(self, "", data.dtype, data=data)

    def vector(self, numbers: Wire | Sequence[WireLike]) -> Wire:
        """Integers as one int64 vector."""
        if isinstance(numbers, Wire):
            return numbers
        wires = [self.constant(0).like(number) for number in numbers]
        if all(wire.data is not None for wire in wires):
            return self.constant(np.array([wire.data for wire in wires], INT64))
        return self.joined([w.then("Unsqueeze", [0]) if w.data is None else self.vector([w]) for w in wires], 0)

    def joined(self, parts: Sequence[Wire], axis: int) -> Wire:
        return parts[0].then("Concat", *parts[1:], axis=axis) if parts[1:] else parts[0]

    def iota(self, length: Wire) -> Wire:
        return self.node("Range", [0, length, 1], INT64)

    def node(
        self, op_type: str, inputs: Sequence[Any], dtype: DType, *, is_sequence: bool = False, **attrs: Any
    ) -> Wire:
        return self.nodes(op_type, inputs, [Wire(self, "", dtype, is_sequence)], **attrs)[0]

    def nodes(
        self, op_type: str, inputs: Sequence[Any], like: Sequence[Wire], *, label: str = "", **attrs: Any
    ) -> list[Wire]:
        """A node with a result of the type of each of `like`. Inputs are wires, data, or None where left out."""
        names = [self._name_of(each) for each in inputs]
        has_graphs = op_type in ("If", "Loop")
        key = object() if has_graphs else (op_type, *names, repr(attrs))
        for scope in self._scopes:
            if key in scope.known:
                return list(scope.known[key])
        results = self._scopes[-1].known[key] = list(map(self._fresh, like))
        if results:
            name = f"{label} [{results[0].name}]" if label else None
            self._scopes[-1].nodes.append(helper.make_node(op_type, names, [r.name for r in results], name, **attrs))
        return list(results)

    def branch(
        self, test: Wire, if_true: Callable[[], Sequence[Wire]], if_false: Callable[[], Sequence[Wire]]
    ) -> list[Wire]:
        (then_branch, results), (else_branch, _) = self._nested([], if_true), self._nested([], if_false)
        return self.nodes("If", [test], results, then_branch=then_branch, else_branch=else_branch)

    def loop(
        self, count: WireLike | None, start: Wire | bool, state: Sequence[Wire], body: Callable[..., Sequence[Any]]
    ) -> list[Wire]:
        """`body(index, *state)` gives whether to go on, the next state, and any values to stack as further results."""
        index, going, *params = map(self._fresh, [self.constant(0), self.constant(True), *state])
        inputs = [describe(index, ()), describe(going, ()), *map(describe, params)]

        def run() -> list[Wire]:
            go_on, *following = body(index, *params)
            return [going.like(go_on), *following]

        nested, results = self._nested(inputs, run)
        return self.nodes("Loop", [count, start, *state], [*state, *results[1 + len(state) :]], body=nested)

    def rename(self, wire: Wire, name: str) -> Wire:
        self._scopes[-1].nodes.append(helper.make_node("Identity", [self._name_of(wire)], [name]))
        return Wire(self, name, wire.dtype, wire.is_sequence)

    def finish(
        self, name: str, inputs: Sequence[onnx.ValueInfoProto], outputs: Sequence[onnx.ValueInfoProto]
    ) -> onnx.GraphProto:
        """Close the innermost graph."""
        scope, needed, kept = self._scopes.pop(), {output.name for output in outputs}, []
        for node in reversed(scope.nodes):
            if not needed.isdisjoint(node.output):
                kept.append(node)
                needed.update(node.input, *(self._outer_needs[a.g.name] for a in node.attribute if a.HasField("g")))
        self._outer_needs[name] = needed
        constants = [numpy_helper.from_array(data, key) for key, data in scope.constants.items() if key in needed]
        return helper.make_graph(kept[::-1], name, inputs, outputs, constants)

    def _nested(
        self, inputs: Sequence[onnx.ValueInfoProto], build: Callable[[], Sequence[Wire]]
    ) -> tuple[onnx.GraphProto, list[Wire]]:
        if len(self._scopes) > _DEEPEST_NESTING:
            raise Unsupported(f"branches and loops nested more than {_DEEPEST_NESTING} deep")
        self._scopes.append(_Scope())
        wires = build()
        unused = {name for node in self._scopes[-1].nodes for name in node.output}
        results = []
        for wire in wires:  # each output is to be made by a node of this graph, and named once
            results.append(wire if wire.name in unused else self.rename(wire, next(self._names)))
            unused.discard(wire.name)
        return self.finish(next(self._names), inputs, list(map(describe, results))), results

    def _fresh(self, like: Wire) -> Wire:
        return Wire(self, next(self._names), like.dtype, like.is_sequence)

    def _name_of(self, given: Any) -> str:
        if given is None:
            return ""
        wire = given if isinstance(given, Wire) else self.constant(given)
        if wire.data is None:
            return wire.name
        is_small = _is_small(wire)
        scope = self._scopes[-1 if is_small else 0]
        key = (wire.dtype, wire.data.shape, wire.data.tobytes()) if is_small else wire
        if key not in scope.known:
            self._stored_bytes += wire.data.nbytes
            if self._stored_bytes > _MOST_STORED_BYTES:
                raise Unsupported("2 GB or more of arrays in one file", "pass the largest as arguments.")
            scope.known[key] = next(self._names)
            scope.constants[scope.known[key]] = wire.data
        return str(scope.known[key])
