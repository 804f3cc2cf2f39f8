"""Turns the ops of a Program without writes into nodes.

ONNX has no exceptions. A check is a Squeeze, named after the error, of a vector that is too long if it fails. A runtime
need not test an index, but cannot go on without a shape. Each check takes the result of the one before, always 0, and
branches, loops and the outputs wait for the latest.
"""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from pathlib import PurePath

import numpy as np

from dy2static.common.errors import ConversionError, Position, Unsupported
from dy2static.export.onnx import arrays, complexes, elementwise, folds, hosted, lists, reals
from dy2static.export.onnx.complexes import Parts
from dy2static.export.onnx.elementwise import part_dtypes
from dy2static.export.onnx.graph import Graph, Wire, WireLike, any_of, select
from dy2static.ir import primitives
from dy2static.ir.analysis.queries import always_fails, is_array, operands_if
from dy2static.ir.functional import updates
from dy2static.ir.program import Block, Constant, Op, Primitive, Role, Value
from dy2static.ir.types import INT64, Dim, ListType, TensorType, Type, element_of

_MOVES = arrays.MOVES | lists.MOVES
_BROADCASTING = {"add", "subtract", "multiply", "divide", "where", *elementwise.COMPARISONS}


def _with_complex_part(op: Op, z: Parts, source: Parts) -> Parts:
    part = source[0].expanded(z[0].shape())
    return (part, z[1]) if op.attrs["part"] == "real" else (z[0], part)


_COMPUTATIONS: dict[Primitive, Callable[..., Parts]] = {
    primitives.cast: lambda op, x: elementwise.cast(x, op.result.dtype),
    primitives.complex_part: lambda op, z: (z[op.attrs["part"] == "imag"],),
    primitives.reinterpret: arrays.reinterpret,
    primitives.reduce: lambda op, x: folds.reduce(x, op.operands[0].tensor, **op.attrs),
    primitives.arg_extreme: lambda op, x: (folds.arg_extreme(x, **op.attrs),),
    primitives.scan: lambda op, x: folds.scan(x, op.result.dtype, op.result.tensor.ndim, **op.attrs),
    primitives.matmul: lambda op, a, b: folds.matmul(a, b, op.operands[0].tensor.shape[-1]),
    updates.with_scattered: arrays.with_scattered,
    updates.with_complex_part: _with_complex_part,
}


def element_type(type: Type) -> TensorType:
    if not isinstance(element := element_of(type), TensorType):
        raise Unsupported("a Python object, such as a string or a random generator", "use arrays and numbers.")
    return element


@contextlib.contextmanager
def refusing_at(position: Position | None) -> Iterator[None]:
    try:
        yield
    except Unsupported as error:
        what, fix = (*error.args, "compute it outside the exported function, and pass the result in.")[:2]
        raise ConversionError(f"ONNX cannot express {what}.", fix, position) from None


def _flat(values: Sequence[Parts]) -> list[Wire]:
    return [wire for parts in values for wire in parts]


def _grouped(wires: Sequence[Wire], values: Sequence[Value]) -> list[Parts]:
    rest = iter(wires)
    return [tuple(next(rest) for _ in part_dtypes(element_type(value.type).dtype)) for value in values]


class Lowering:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._parts: dict[Value, Parts] = {}
        self._checked = graph.constant(0)
        self._expanding = ""  # the function whose definition is being lowered

    def block(self, block: Block, arguments: Sequence[Parts]) -> list[Parts]:
        self._parts.update(zip(block.params, arguments))
        for op in block.ops:
            with refusing_at(op.position):
                self._parts.update(zip(op.results, self._op(op)))
            if always_fails(op):
                return [self._placeholder(value.type) for value in block.yields]
        return list(map(self._read, block.yields))

    def require(self, holds: Wire, label: str) -> None:
        zeros = self.graph.iota(self._checked + select(holds, 1, 2))
        (self._checked,) = self.graph.nodes("Squeeze", [zeros, [0]], [self._checked], label=label)

    def after_checks(self, wires: Sequence[Wire]) -> list[Wire]:
        """The same values, which no runtime can give without running the checks."""
        if self._checked.data is not None:
            return list(wires)
        return self.graph.branch(self._checked.equals(0), lambda: wires, lambda: wires)

    def constant(self, data: np.ndarray | np.generic) -> Parts:
        return tuple(map(self.graph.constant, (data.real, data.imag) if data.dtype.kind == "c" else (data,)))

    def _read(self, value: Value) -> Parts:
        if isinstance(value, Constant) and value not in self._parts:
            element_type(value.type)
            self._parts[value] = self.constant(value.data)
        return self._parts[value]

    def _placeholder(self, type: Type, shape: Sequence[WireLike] = ()) -> Parts:
        element = element_type(type)
        dtypes = part_dtypes(element.dtype)
        if isinstance(type, ListType):
            return tuple(lists.empty(self.graph, dtype, of_arrays=element.is_array) for dtype in dtypes)
        lengths = shape or [0 if isinstance(extent, Dim) else extent for extent in element.shape]
        zero = self.graph.constant(np.zeros((), dtypes[0]))
        return (zero.expanded(lengths) if lengths else zero,) * len(dtypes)

    def _op(self, op: Op) -> Sequence[Parts]:
        if op.blocks:
            return self._control(op)
        if op.primitive is primitives.host:
            return self._host(op)
        if op.primitive is primitives.elementwise:
            return [self._elementwise(op, op.attrs["function"], self._unstretched(op))]
        if op.primitive is primitives.check:
            message = (op.attrs["message"] or "").replace("{}", "...")
            self._check(op, self._read(op.operands[0])[0], op.attrs["error"], message)
            return []
        operands = list(map(self._read, op.operands))
        if op.primitive in _COMPUTATIONS:
            return [_COMPUTATIONS[op.primitive](op, *operands)]
        if op.primitive in _MOVES:
            parts = range(len(part_dtypes(element_type(op.result.type).dtype)))
            return [tuple(_MOVES[op.primitive](op, *(x[part % len(x)] for x in operands)) for part in parts)]
        if op.primitive is primitives.check_index:
            return [(self._checked_index(op, *_flat(operands)),)]
        if op.primitive is primitives.nonzero:
            return [(index,) for index in arrays.nonzero(op, *operands[0])]
        if op.primitive in (primitives.undefined, primitives.empty, primitives.list_new):
            return [self._placeholder(op.result.type, _flat(operands))]
        raise Unsupported(f"`{op.primitive.name}`")

    def _elementwise(self, op: Op, function: str, operands: list[Parts]) -> Parts:
        if op.result.dtype.kind == "c" and function in complexes.OF_FINITE_NUMBERS:
            is_infinite = functools.reduce(operator.or_, map(reals.isinf, _flat(operands)))
            self._check(
                op, ~any_of(is_infinite), ConversionError, f"the model lacks `{function}` of a complex infinity"
            )
        return elementwise.apply(function, operands, op.result.dtype)

    def _unstretched(self, op: Op) -> list[Parts]:
        """The operands, less the stretching that the node does by itself as long as one has the full shape."""
        whole = sorted(filter(is_array, op.operands), key=lambda value: bool(operands_if(value, "broadcast")))[:1]
        if op.attrs["function"] not in _BROADCASTING:
            whole = op.operands
        return [self._read(x if x in whole else (operands_if(x, "broadcast") or [x])[0]) for x in op.operands]

    def _check(self, op: Op, holds: Wire, error: type[Exception], message: str) -> None:
        label = f"{error.__name__}: {message}"
        if any(issubclass(error, caught) or issubclass(caught, error) for caught in op.intercepts):
            label = f"ConversionError: the model cannot run the handler around this {label}"
        if op.position:
            label += f" ({PurePath(op.position.file).name}, line {op.position.line})"
        self.require(holds, label)

    def _checked_index(self, op: Op, index: Wire, length: Wire) -> Wire:
        counted = select(index < 0, index + length, index)
        is_outside = (counted < 0) | (counted >= length)
        holds = ~(any_of(is_outside) if is_array(op.result) else is_outside)
        self._check(op, holds, IndexError, f"an index is out of bounds for axis {op.attrs['axis']}")
        return counted + self._checked

    def _host(self, op: Op) -> Sequence[Parts]:
        lowered = hosted.lower(op, self._read, is_in_definition=self._expanding == op.attrs["call"].name)
        if isinstance(lowered, hosted.Provided):
            self._check(op, lowered.holds, ConversionError, lowered.otherwise)
            return [lowered.result]
        if not isinstance(lowered, Block):
            return lowered
        outer, self._expanding = self._expanding, op.attrs["call"].name
        results = self.block(lowered, list(map(self._read, op.operands)))
        self._expanding = outer
        return results

    def _control(self, op: Op) -> list[Parts]:
        """The result of the latest check is one more result of the op, if it holds any."""
        checks = any(inner.primitive.role in (Role.CHECK, Role.HOST) for block in op.blocks for inner in block.walk())
        before, (first, *state) = self._checked, _flat(list(map(self._read, op.operands)))
        allowed = self.graph.constant(True) if before.data is not None else before.equals(0)

        def run(block: Block, checked: Wire, arguments: Sequence[Wire] = ()) -> list[Wire]:
            self._checked = checked
            return [*_flat(self.block(block, _grouped(arguments, block.params))), *[self._checked] * checks]

        def run_body(index: Wire, *params: Wire) -> list[Wire]:
            arguments = [index, *params] if op.primitive is primitives.for_ else params
            return run(op.blocks[0], params[-1] if checks else self.graph.constant(0), arguments)

        if op.primitive is primitives.for_:
            results = self.graph.loop(first, allowed, [*state, *[before] * checks], run_body)
        elif op.primitive is primitives.while_:
            results = self.graph.loop(None, first & allowed, [*state, *[before] * checks], run_body)
        else:
            if_true, if_false = op.blocks
            test = first & allowed

            def side(block: Block, is_other: Wire) -> list[Wire]:
                """A check that is certain to fail must not do so when a runtime folds constants."""
                return run(block, is_other.to(INT64) if checks and before.data is not None else before)

            results = self.graph.branch(test, lambda: side(if_true, ~test), lambda: side(if_false, test))
        self._checked = results[-1] if checks else before
        return _grouped(results, op.results)
