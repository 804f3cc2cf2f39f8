"""Reads and writes whole files: a Program alone, or a snapshot of a function."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from dy2static.errors import ConversionError
from dy2static.export import archive, literals, structure_codec
from dy2static.export.files import PathLike, blaming
from dy2static.export.hardening import harden
from dy2static.export.literals import ArrayTable, Unsavable, expect, fields, pick
from dy2static.export.program_codec import Decoder, Encoder
from dy2static.export.snapshot import ROLES, Snapshot
from dy2static.export.structure import OneOf, Rows, Slot, Structure, nodes
from dy2static.ir.host import fits
from dy2static.ir.program import Program, Value
from dy2static.ir.types import OBJECT, type_of

_Parameter = inspect.Parameter
_PARAMETER_KINDS = {
    "positional_only": _Parameter.POSITIONAL_ONLY,
    "positional_or_keyword": _Parameter.POSITIONAL_OR_KEYWORD,
    "var_positional": _Parameter.VAR_POSITIONAL,
    "keyword_only": _Parameter.KEYWORD_ONLY,
    "var_keyword": _Parameter.VAR_KEYWORD,
}


@dataclass(frozen=True)
class Contents:
    """What a file holds. `hardened` is the only form of its Program that may be run."""

    program: Program
    hardened: Program
    snapshot: Snapshot | None


def write(path: PathLike, saved: Program | Snapshot, *, as_text: bool = False) -> None:
    program, arrays = saved.program if isinstance(saved, Snapshot) else saved, ArrayTable()
    document = {"program": Encoder(arrays).program(program)}
    if isinstance(saved, Snapshot):
        document["function"] = _encode_function(saved, arrays)
    harden(program)  # what could not be loaded is not saved
    archive.write(path, document, arrays.arrays, as_text=as_text)


def read(path: PathLike) -> Contents:
    with blaming(path):
        document, listed = archive.read(path)
        arrays = dict(enumerate(listed))
        program_node, function_node = fields(document, "the document", "program", function=None)
        program = Decoder(arrays).program(program_node)
        hardened = harden(program)
        if function_node is None:
            return Contents(program, hardened, None)
        snapshot = _decode_function(function_node, program, arrays)
        program.read_captured = hardened.read_captured = snapshot.state.copy
        return Contents(program, hardened, snapshot)


def read_function(path: PathLike) -> tuple[Snapshot, Program]:
    """The snapshot as it was saved, and the form of its Program that is safe to run."""
    contents = read(path)
    with blaming(path):
        if contents.snapshot is None:
            raise ValueError("it holds a Program alone, not a saved function: read it with `debug.load_program`")
    return contents.snapshot, contents.hardened


def _encode_function(snapshot: Snapshot, arrays: ArrayTable) -> dict[str, Any]:
    def parameter(each: inspect.Parameter) -> dict[str, Any]:
        default = {} if each.default is each.empty else {"default": literals.encode(each.default, arrays)}
        structure = structure_codec.encode(snapshot.arguments[each.name], arrays)
        return {"name": each.name, "kind": each.kind.name.lower(), **default, "structure": structure}

    node = {
        "parameters": list(map(parameter, snapshot.signature.parameters.values())),
        "result": structure_codec.encode(snapshot.result, arrays),
        "state": {value.name: _encode_captured(snapshot, value, arrays) for value in snapshot.program.captured},
    }
    return node if snapshot.roles is None else node | {"layer": snapshot.roles}


def _encode_captured(snapshot: Snapshot, value: Value, arrays: ArrayTable) -> Any:
    try:
        return literals.encode(snapshot.state[str(value.name)], arrays)
    except Unsavable as error:
        position = next((op.position for op in snapshot.program.body.walk() if value in op.operands), None)
        fix = "pass it as an argument, or use a generator from `np.random.default_rng`."
        raise ConversionError(f"`{value.name}` is {error}, which cannot be saved.", fix, position) from None


def _decode_function(node: Any, program: Program, arrays: Mapping[int, Any]) -> Snapshot:
    listed, result, stored, roles = fields(node, "the function", "parameters result state", layer=None)
    inputs, parameters, arguments = program.inputs, [], {}
    if program.body.params != [*inputs, *program.captured]:
        raise ValueError("its inputs do not come before its captured values")
    for entry in expect(listed, list, "the parameters"):
        name, kind, structure, default = fields(entry, "a parameter", "name kind structure", default=_Parameter.empty)
        default = literals.decode(default, arrays)
        parameters.append(_Parameter(name or "?", pick(_PARAMETER_KINDS, kind, "kind of parameter"), default=default))
        arguments[name] = structure_codec.decode(structure, [value.type for value in inputs], arrays)
    _check_arguments(arguments, inputs)
    state = {name: literals.decode(held, arrays) for name, held in expect(stored, dict, "the state").items()}
    _check_state(state, program.captured)
    for name, role in () if roles is None else expect(roles, dict, "the Layer").items():
        pick({value.name: value for value in program.parameters}, name, "parameter")
        pick(dict.fromkeys(ROLES), role, "role")
    result = structure_codec.decode(result, [value.type for value in program.outputs], arrays)
    return Snapshot(program, state, inspect.Signature(parameters), arguments, result, roles)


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
