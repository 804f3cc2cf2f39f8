"""What the commands say about a saved model, as JSON and as text."""

from __future__ import annotations

import collections
import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from dy2static.debug.checking import Trial
from dy2static.debug.listing import variable_rows
from dy2static.export.documents import Contents
from dy2static.export.format.literals import encode_number
from dy2static.export.format.structure import Fixed, Nest, OneOf, Rows, Slot, Structure, nodes
from dy2static.ir.analysis.aliases import Aliases
from dy2static.ir.naming import assign_names, op_name
from dy2static.ir.printer import printable
from dy2static.ir.program import Role, Value
from dy2static.ir.types import TensorType, type_of


def _described(values: Iterable[Value]) -> list[dict[str, Any]]:
    return [
        {"name": value.name, "type": str(value.type)}
        | ({"dtype": value.dtype.name, "shape": list(value.shape)} if isinstance(value.type, TensorType) else {})
        for value in values
    ]


def summary(contents: Contents, *, with_values: bool) -> dict[str, Any]:
    program, saved = contents.program, contents.snapshot
    assign_names(program)
    ops = list(program.body.walk())
    report: dict[str, Any] = {
        "name": program.name,
        "kind": "program" if saved is None else "function" if saved.layer is None else "layer",
    }
    if saved is not None:
        report["signature"] = str(saved.signature)
        report["compiled_in"] = {
            name: ", ".join(fixed)
            for name, structure in saved.arguments.items()
            if (fixed := [node.about or repr(node.value) for node in nodes(structure) if isinstance(node, Fixed)])
        }
        if saved.layer is not None:
            report["mode"] = "train" if saved.layer.training else "eval"
        stored = {
            id(held): held for held in (*saved.state.values(), *(saved.layer.state.values() if saved.layer else ()))
        }
        report["stored_bytes"] = sum(getattr(held, "nbytes", 0) for held in stored.values())
    report |= {
        "inputs": _described(program.inputs),
        "outputs": _described(program.outputs),
        "parameters": _described(program.parameters),
        "captured": _described(value for value in program.captured if value not in program.parameters),
        "shardings": {value.name: str(sharding) for value, sharding in program.shardings.items()},
        "blocks": len(program.blocks),
        "ops": dict(collections.Counter(map(op_name, ops)).most_common()),
        "host_ops": sorted({op_name(op) for op in ops if op.primitive.role is Role.HOST}),
    }
    return report | {"values": list(variable_rows(program))} if with_values else report


def show_summary(report: dict[str, Any]) -> None:
    for key, entry in report.items():
        title = key.replace("_", " ")
        if isinstance(entry, list) and entry and isinstance(entry[0], dict):
            print(f"{title}:", *(printable(f"  {row['name']}: {row['type']}") for row in entry), sep="\n")
        elif isinstance(entry, (list, dict)):
            parts = [f"{name}={part}" for name, part in entry.items()] if isinstance(entry, dict) else entry
            print(printable(f"{title}: {', '.join(parts) or 'none'}"))
        else:
            print(printable(f"{title}: {entry}"))


def function_results(contents: Contents, trial: Trial) -> list[tuple[str, Any]]:
    """What the function returned, which may be only some of its Program's outputs, then the inputs that it wrote to."""
    program, saved = contents.program, contents.snapshot
    returned = trial.fetched if saved is None else list(_leaves(saved.result, trial.fetched, "result"))
    written = Aliases(program).written
    return returned + [(f"{x.name}_after", trial.feed[str(x.name)]) for x in program.inputs if x in written]


def _leaves(result: Structure, outputs: Sequence[tuple[str, Any]], path: str) -> Iterator[tuple[str, Any]]:
    match result:
        case Slot(index):
            yield outputs[index]
        case Fixed(value):
            yield path, value
        case OneOf(tag, options):
            yield from _leaves(options[outputs[tag.index][1]], outputs, path)
        case Nest(_, parts):
            for key, part in parts.items():
                yield from _leaves(part, outputs, f"{path}[{key!r}]")
        case Rows():
            columns = (node.index for node in nodes(result) if isinstance(node, Slot))
            yield from (outputs[index] for index in dict.fromkeys(columns))


def type_name(data: Any) -> str:
    if isinstance(data, list):
        return f"list of {len(data)}"
    return str(found) if isinstance(found := type_of(data), TensorType) else type(data).__name__


def results_as_json(fetched: Sequence[tuple[str, Any]], *, with_values: bool) -> list[dict[str, Any]]:
    return [
        {"name": name, "type": type_name(data)} | ({"value": _plain(data)} if with_values else {})
        for name, data in fetched
    ]


def _plain(data: Any) -> Any:
    data = data.tolist() if isinstance(data, (np.ndarray, np.generic)) else data
    return list(map(_plain, data)) if isinstance(data, list) else encode_number(data)


def show_json(report: Any) -> None:
    print(json.dumps(report, indent=2, default=repr))
