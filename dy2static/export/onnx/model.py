"""The model around the lowered Program: its inputs, outputs and stored arrays."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
import onnx
from onnx import helper

from dy2static.common.errors import ConversionError, Unsupported
from dy2static.export.capture.saved_function import SavedFunction
from dy2static.export.format.structure import Fixed, OneOf, Rows, Slot, Structure, named_parts
from dy2static.export.onnx.complexes import Parts
from dy2static.export.onnx.elementwise import part_dtypes
from dy2static.export.onnx.graph import Graph, Wire, describe
from dy2static.export.onnx.hosted import settle_unseen_ties, without_python
from dy2static.export.onnx.lowering import Lowering, element_type, refusing_at
from dy2static.export.onnx.promotion import with_one_dtype_each
from dy2static.ir.builder import constant
from dy2static.ir.functional import Functional
from dy2static.ir.program import Program, Value
from dy2static.ir.types import Dim, ListType, TensorType, Type

OPSET, IR_VERSION = 18, 8


def build_model(snapshot: SavedFunction) -> onnx.ModelProto:
    snapshot = with_one_dtype_each(snapshot)
    functional = without_python(snapshot.program)
    program = functional.program
    settle_unseen_ties(program)
    last_line = next((op.position for op in reversed(snapshot.program.body.ops) if op.position), None)
    while last_line and last_line.caller:
        last_line = last_line.caller
    with refusing_at(last_line):
        outputs = _outputs(snapshot, functional)
        graph = Graph({*outputs, *(str(value.name) for value in program.inputs)})
        lowering = Lowering(graph)
        inputs = [Wire(graph, str(x.name), part_dtypes(x.dtype)[0]) for x in program.inputs if _is_tensor(x)]
        arguments = _arguments(lowering, program.inputs, inputs) + _stored(lowering, snapshot, program.captured)
        program.body.yields = list(outputs.values())
        results = lowering.after_checks(list(map(_packed, lowering.block(program.body, arguments), outputs.values())))
        named = list(map(graph.rename, results, outputs))
        main = graph.finish(
            program.name,
            [describe(wire, _shape(x.type)) for wire, x in zip(inputs, filter(_is_tensor, program.inputs))],
            [describe(wire, _shape(value.type)) for wire, value in zip(named, outputs.values())],
        )
    opsets = [helper.make_opsetid("", OPSET)]
    return helper.make_model(main, opset_imports=opsets, ir_version=IR_VERSION, producer_name="dy2static")


def _is_tensor(value: Value) -> bool:
    """Any other parameter is for a host op, which is refused at its own line."""
    return isinstance(value.type, TensorType)


def _shape(type: Type) -> list[int | str | None]:
    element = element_type(type)
    rows = [None] if isinstance(type, ListType) and not element.is_array else []
    names = [(None if isinstance(type, ListType) else e.name) if isinstance(e, Dim) else e for e in element.shape]
    return [*rows, *names, *[2] * (element.dtype.kind == "c")]


def _arguments(lowering: Lowering, params: Sequence[Value], inputs: Sequence[Wire]) -> list[Parts]:
    """Runtimes do not check that axes with one name have one length, so the model does."""
    wires = dict(zip(filter(_is_tensor, params), inputs))
    lengths: dict[Dim, Wire] = {}
    for param, wire in wires.items():
        for axis, extent in enumerate(param.tensor.shape):
            if isinstance(extent, Dim) and extent in lengths:
                message = f"ValueError: axis {axis} of `{param.name}` differs from an earlier `{extent}` axis"
                lowering.require(wire.length(axis).equals(lengths[extent]), message)
            elif isinstance(extent, Dim):
                lengths[extent] = wire.length(axis)
    return [_unpacked(wires[param], param) if param in wires else () for param in params]


def _unpacked(wire: Wire, param: Value) -> Parts:
    return tuple(wire.then("Gather", part, axis=-1) for part in (0, 1)) if param.dtype.kind == "c" else (wire,)


def _packed(parts: Parts, value: Value) -> Wire:
    if not parts[1:]:
        return parts[0]
    if parts[0].is_sequence:
        raise Unsupported("a list of complex arrays as a result", "return `np.stack` of it.")
    return parts[0].graph.joined([part.then("Unsqueeze", [-1]) for part in parts], -1)


def _stored(lowering: Lowering, snapshot: SavedFunction, captured: Sequence[Value]) -> list[Parts]:
    held = {x: np.asarray(snapshot.state[str(x.name)], x.dtype) for x in filter(_is_tensor, captured)}
    return [lowering.constant(held[value]) if value in held else () for value in captured]


def _outputs(snapshot: SavedFunction, functional: Functional) -> dict[str, Value]:
    """The leaves of the result in order, then what each written argument holds afterwards."""
    body = functional.program.body
    leaves = list(_leaves(snapshot.result, functional.program))
    for (place, position), final in zip(functional.written.items(), body.yields[len(snapshot.program.outputs) :]):
        param = body.params[place]
        if param in functional.program.captured:
            reason = f"ONNX cannot express this write to `{param.name}`, since a model keeps nothing between runs."
            raise ConversionError(reason, "pass it in, and give its `_after` output to the next run.", position)
        leaves.append((f"{param.name}_after", final))
    if not leaves:
        raise Unsupported("a function that never gives an array or a number", "return what it computes.")
    taken, outputs = {value.name for value in functional.program.inputs}, {}
    for place, (name, value) in enumerate(leaves):
        name = name or f"output_{place}"
        while name in taken:
            name += "_out"
        taken.add(name)
        outputs[name] = value
    return outputs


def _leaves(result: Structure, program: Program) -> Iterator[tuple[str, Value]]:
    for name, part in named_parts(result):
        if isinstance(part, Slot):
            yield name, program.outputs[part.index]
        elif isinstance(part, Rows) and part.kind not in ("list", "tuple", "deque"):
            raise Unsupported(f"a {part.kind} whose keys depend on the data", "return its contents as lists.")
        elif isinstance(part, OneOf):
            fix = "return the same kinds of arrays and numbers on every path, with a flag if need be."
            raise Unsupported("a result whose structure or type depends on the data", fix)
        elif isinstance(part, Fixed) and part.value is not None:
            if type(part.value) is int and not -(2**63) <= part.value < 2**63:
                raise Unsupported("an integer that does not fit in 64 bits", "return it as a float.")
            yield name, constant(part.value)
