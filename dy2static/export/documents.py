"""Reads and writes whole files: a Program alone, a snapshot of a function, or a state dict."""

from __future__ import annotations

import inspect
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dy2static.common.errors import ConversionError
from dy2static.common.trees import map_leaves
from dy2static.export.capture.saved_function import ROLES, SavedFunction, SavedLayer
from dy2static.export.format import archive, generators, literals
from dy2static.export.format.files import PathLike, blaming
from dy2static.export.format.literals import ArrayTable, Unsavable, expect, fields, pick
from dy2static.export.format.program_codec import Decoder, Encoder
from dy2static.export.format.structure import OneOf, Rows, Slot, Structure, decode_structure, encode_structure, nodes
from dy2static.export.sources import reading
from dy2static.ir.host import fits
from dy2static.ir.program import Value
from dy2static.ir.types import OBJECT, type_of
from dy2static.ir.verification.hardening import harden
from dy2static.ir.verification.verifier import InvalidProgram
from dy2static.ops.core.boxes import unboxed
from dy2static.programs.program import Program

NO_PROGRAM = "was saved as source, since it runs as object code, so it has no Program"
_Parameter = inspect.Parameter
_PARAMETER_KINDS = {kind.name.lower(): kind for kind in inspect._ParameterKind}


@dataclass(frozen=True)
class Contents:
    """What a file holds. `hardened` has, for each of its Programs, the only form of it that may be run."""

    program: Program
    snapshot: SavedFunction | None
    hardened: Mapping[Program, Program]


@dataclass(frozen=True)
class SourceContents:
    """What a file with source holds. It has a Program too if the call that it was saved for could be staged."""

    function: Callable[..., Any]
    staged: Contents | None


def write(path: PathLike, saved: Program | SavedFunction, *, as_text: bool = False) -> None:
    document, arrays = encode(saved)
    try:
        decode(json.loads(json.dumps(document)), arrays)
    except (ValueError, TypeError, RecursionError, InvalidProgram) as fault:  # what could not be loaded is not saved
        raise ConversionError(f"`{document['program']['name']}` cannot be saved: {fault}.") from fault
    with blaming(path):
        archive.write(path, document, arrays, as_text=as_text)


def write_source(path: PathLike, source: dict[str, Any], arrays: ArrayTable, staged: SavedFunction | None) -> None:
    """`arrays` has those of the source."""
    document = _with_generators({"source": source} | (_encode(staged, arrays) if staged else {}), arrays)
    try:
        _Reader(dict(enumerate(arrays.arrays))).source(json.loads(json.dumps(document)))
    except (ValueError, TypeError, RecursionError, InvalidProgram) as fault:
        raise ConversionError(f"The function cannot be saved: {fault}.") from fault
    with blaming(path):
        archive.write(path, document, arrays.arrays, as_text=False)


def read(path: PathLike) -> Contents:
    with blaming(path):
        document, arrays = archive.read(path)
        if "source" not in document:
            return decode(document, arrays)
        if staged := _Reader(dict(enumerate(arrays))).source(document).staged:
            return staged
        raise ValueError(f"its function {NO_PROGRAM}: call what `load` gives")


def convert(source: PathLike, target: PathLike, *, as_text: bool) -> None:
    read_anything(source)  # a faulty file is not passed on
    with blaming(target):
        archive.write(target, *archive.read(source), as_text=as_text)


def write_state(path: PathLike, state: dict[str, object]) -> None:
    arrays = ArrayTable()
    try:
        document = _with_generators({"state": literals.encode(map_leaves(unboxed, state, plain=True), arrays)}, arrays)
    except Unsavable as error:
        raise TypeError(f"a saved state dict cannot hold {error}") from None
    with blaming(path):
        archive.write(path, document, arrays.arrays, as_text=False)


def read_anything(path: PathLike) -> Contents | SourceContents | dict[str, object]:
    """As `read`, but the file may hold source or a state dict."""
    with blaming(path):
        document, arrays = archive.read(path)
        if type(document) is dict and "state" in document:
            return _Reader(dict(enumerate(arrays))).state(document)
        if "source" in document:
            return _Reader(dict(enumerate(arrays))).source(document)
        return decode(document, arrays)


def encode(saved: Program | SavedFunction) -> tuple[dict[str, Any], list[Any]]:
    arrays = ArrayTable()
    return _with_generators(_encode(saved, arrays), arrays), arrays.arrays


def _with_generators(document: dict[str, Any], arrays: ArrayTable) -> dict[str, Any]:
    states = {key: literals.encode(generators.state_of(each), arrays) for key, each in arrays.generators.items()}
    return document | {"generators": states} if states else document


def decode(document: Any, arrays: Sequence[Any]) -> Contents:
    return _Reader(dict(enumerate(arrays))).contents(document)


def take_apart(saved: SavedFunction) -> tuple[str, dict[Any, Any]]:
    """The document, and the very arrays and generators that it refers to, which `copy` and `pickle` keep shared."""
    arrays = ArrayTable()
    return json.dumps(_encode(saved, arrays)), {**dict(enumerate(arrays.arrays)), **arrays.generators}


def put_together(text: str, parts: dict[Any, Any]) -> Contents:
    return _Reader(parts).contents(json.loads(text))


def _encode(saved: Program | SavedFunction, arrays: ArrayTable) -> dict[str, Any]:
    if isinstance(saved, Program):
        return {"program": Encoder(arrays).program(saved)}
    document = {"program": Encoder(arrays).program(saved.program), "function": _encode_function(saved, arrays)}
    if saved.layer is not None:
        document["layer"] = _encode_layer(saved.layer, replace(saved, layer=None), arrays)
    return document


def _encode_layer(layer: SavedLayer, present: SavedFunction, arrays: ArrayTable) -> dict[str, Any]:
    node: dict[str, Any] = {"roles": layer.roles, "training": layer.training}
    used = _parameters_of(present)
    if not all(isinstance(held, np.ndarray) and used.get(name) is held for name, held in layer.state.items()):
        node["state"] = {name: literals.encode(held, arrays) for name, held in layer.state.items()}
    for member, mode in (("other_mode", layer.other_mode), ("own_mode", layer.own_mode)):
        try:
            if isinstance(mode, str):
                node[member] = mode
            elif mode is not None and not _are_alike(present, mode):
                node[member] = _encode(mode, arrays)
        except ConversionError as error:
            node[member] = error.reason
    return node


def _parameters_of(saved: SavedFunction) -> dict[str, Any]:
    return {str(value.name): saved.state[str(value.name)] for value in saved.program.parameters}


def _are_alike(first: SavedFunction, second: SavedFunction) -> bool:
    (ours, our_arrays), (theirs, their_arrays) = encode(first), encode(second)
    return json.dumps(ours) == json.dumps(theirs) and all(
        a is b or (a.dtype, a.shape, a.tobytes()) == (b.dtype, b.shape, b.tobytes())
        for a, b in zip(our_arrays, their_arrays)
    )


class _Reader:
    def __init__(self, arrays: Mapping[Any, Any]) -> None:
        self._arrays = dict(arrays)
        self._hardened: dict[Program, Program] = {}

    def contents(self, document: Any) -> Contents:
        program_node, function, layer, states = fields(
            document, "the document", "program", function=None, layer=None, generators={}
        )
        self._read_generators(states)
        if function is None and layer is None:
            return Contents(self._program(program_node), None, self._hardened)
        snapshot = self._snapshot(program_node, function)
        if layer is not None:
            snapshot = replace(snapshot, layer=self._layer(layer, snapshot))
        return Contents(snapshot.program, snapshot, self._hardened)

    def source(self, document: Any) -> SourceContents:
        source, program, function, states = fields(
            document, "the document", "source", program=None, function=None, generators={}
        )
        self._read_generators(states)
        snapshot = None if program is None and function is None else self._snapshot(program, function)
        staged = Contents(snapshot.program, snapshot, self._hardened) if snapshot else None
        return SourceContents(reading.read(source, self._arrays), staged)

    def state(self, document: Any) -> dict[str, object]:
        state, states = fields(document, "the document", "state", generators={})
        self._read_generators(states)
        return expect(literals.decode(state, self._arrays), dict, "a state dict")

    def _read_generators(self, states: Any) -> None:
        for key, state in expect(states, dict, "the generators").items():
            self._arrays[key] = generators.generator_at(*literals.decode(expect(state, list, "a state"), self._arrays))

    def _program(self, node: Any) -> Program:
        program = Decoder(self._arrays).program(node)
        self._hardened[program] = harden(program)
        return program

    def _snapshot(self, program_node: Any, function: Any) -> SavedFunction:
        program = self._program(program_node)
        snapshot = _decode_function(function, program, self._arrays)
        program.read_captured = snapshot.state.copy
        return snapshot

    def _layer(self, node: Any, present: SavedFunction) -> SavedLayer:
        roles, training, stored, *listed = fields(
            node, "the Layer", "roles training", state=None, other_mode=None, own_mode=None
        )
        other, own = map(self._mode, listed)
        state: dict[str, Any] = {}
        if stored is not None:
            state = {name: literals.decode(held, self._arrays) for name, held in expect(stored, dict, "state").items()}
        else:
            for mode in (each for each in (present, other) if isinstance(each, SavedFunction)):
                for name, array in _parameters_of(mode).items():
                    if state.setdefault(name, array) is not array:
                        raise ValueError(f"`{name}` is not the same array in both modes")
        for name, role in expect(roles, dict, "the roles").items():
            pick(dict.fromkeys(ROLES), role, "role")
            if not isinstance(pick(state, name, "parameter"), (np.ndarray, np.generic)):
                raise ValueError(f"`{name}` is not an array")
        return SavedLayer(
            roles, {name: state[name] for name in roles}, expect(training, bool, "`training`"), other, own
        )

    def _mode(self, node: Any) -> SavedFunction | str | None:
        return (
            node if node is None or type(node) is str else self._snapshot(*fields(node, "a mode", "program function"))
        )


def _encode_function(snapshot: SavedFunction, arrays: ArrayTable) -> dict[str, Any]:
    def parameter(each: inspect.Parameter) -> dict[str, Any]:
        default = {} if each.default is each.empty else {"default": literals.encode(each.default, arrays)}
        structure = encode_structure(snapshot.arguments[each.name], arrays)
        return {"name": each.name, "kind": each.kind.name.lower(), **default, "structure": structure}

    return {
        "parameters": list(map(parameter, snapshot.signature.parameters.values())),
        "result": encode_structure(snapshot.result, arrays),
        "state": {value.name: _encode_captured(snapshot, value, arrays) for value in snapshot.program.captured},
    }


def _encode_captured(snapshot: SavedFunction, value: Value, arrays: ArrayTable) -> Any:
    try:
        return literals.encode(snapshot.state[str(value.name)], arrays)
    except Unsavable as error:
        position = next((op.position for op in snapshot.program.body.walk() if value in op.operands), None)
        fix = "use it outside the function that is saved, and pass in the arrays that it gives."
        raise ConversionError(f"`{value.name}` is {error}, which cannot be saved.", fix, position) from None


def _decode_function(node: Any, program: Program, arrays: Mapping[int, Any]) -> SavedFunction:
    listed, result, stored = fields(node, "the function", "parameters result state")
    inputs, parameters, arguments = program.inputs, [], {}
    if program.body.params != [*inputs, *program.captured]:
        raise ValueError("its inputs do not come before its captured values")
    for entry in expect(listed, list, "the parameters"):
        name, kind, structure, default = fields(entry, "a parameter", "name kind structure", default=_Parameter.empty)
        default = literals.decode(default, arrays)
        parameters.append(_Parameter(name or "?", pick(_PARAMETER_KINDS, kind, "kind of parameter"), default=default))
        arguments[name] = decode_structure(structure, [value.type for value in inputs], arrays)
    _check_arguments(arguments, inputs)
    state = {name: literals.decode(held, arrays) for name, held in expect(stored, dict, "the state").items()}
    _check_state(state, program.captured)
    result = decode_structure(result, [value.type for value in program.outputs], arrays)
    return SavedFunction(program, state, inspect.Signature(parameters), arguments, result)


def _check_arguments(arguments: Mapping[str, Structure], inputs: list[Value]) -> None:
    every = [node for structure in arguments.values() for node in nodes(structure)]
    if any(isinstance(node, (Rows, OneOf)) for node in every):
        raise ValueError("the structure of an argument cannot depend on the data")
    given = {node.index for node in every if isinstance(node, Slot)}
    if unfed := [value for index, value in enumerate(inputs) if index not in given]:
        raise ValueError(f"no argument gives the input `{unfed[0].name}`")


def _check_state(state: Mapping[str, Any], captured: list[Value]) -> None:
    if extra := state.keys() - {value.name for value in captured}:
        raise ValueError(f"it stores `{min(extra)}`, which its Program does not use")
    lengths: dict[Any, int] = {}
    for value in captured:
        if value.name not in state:
            raise ValueError(f"its Program needs `{value.name}`, which is not stored")
        held = state[str(value.name)]
        if not fits(held, value.type, lengths) or (value.type == OBJECT and isinstance(held, np.ndarray)):
            raise ValueError(f"`{value.name}` is stored as {type_of(held)}, but its Program needs {value.type}")
