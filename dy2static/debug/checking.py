"""Checks that a model is fit to deploy."""

from __future__ import annotations

import os
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from dy2static.common.errors import SpecMismatch
from dy2static.debug.feeds import default_feed, random_feed, read_feed
from dy2static.debug.subjects import as_program
from dy2static.export import documents
from dy2static.export.format.files import PathLike
from dy2static.ir.naming import find_values, op_name
from dy2static.ir.printer import format_position
from dy2static.ir.program import Op, Value
from dy2static.ir.types import TensorType, type_of
from dy2static.programs.training import gradient_ops, updates

_MOST_NAMED = 8


def check_pruned_program_vars(train_prog: Any, pruned_prog: Any) -> bool:
    """Whether the training Program has all that the pruned one stores. Each difference is reported as a warning."""
    trained = {value.name: value for value in as_program(train_prog).captured}
    faults = []
    for value in as_program(pruned_prog).captured:
        if value.name not in trained:
            faults.append(f"`{value.name}` is in the pruned Program, but is missing from the training Program")
        elif _outline(other := trained[value.name]) != _outline(value):
            faults.append(f"`{value.name}` is {value.type} in the pruned Program, but {other.type} in training")
    for fault in faults:
        warnings.warn(fault, stacklevel=2)
    return not faults


def _outline(value: Value) -> Any:
    return (value.dtype, value.shape) if isinstance(value.type, TensorType) else None


def training_complaints(contents: documents.Contents) -> list[str]:
    """What the model does that does not belong in inference."""
    program, layer = contents.program, contents.snapshot and contents.snapshot.layer

    def place(op: Op) -> str:
        return f"`{op_name(op)}` at {format_position(op)}" if op.position else f"`{op_name(op)}`"

    gradients = gradient_ops(program)
    first = next((op for op in program.body.walk() if op in gradients), None)
    complaints = [f"{len(gradients)} ops compute or use gradients, starting with {place(first)}"] if first else []
    writes = sorted(updates(program), key=lambda write: write[1] not in program.parameters)
    if names := [f"`{name}`" for name in dict.fromkeys(value.name for _, value in writes)]:
        rest = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
        complaints.append(f"it updates {', '.join(names[:_MOST_NAMED])}{rest}, starting with {place(writes[0][0])}")
    if layer and layer.training and layer.other_mode is not None:
        complaints.append("the Layer is in training mode and differs from its `eval()` form")
    return [f"{complaint}, which does not belong in inference" for complaint in complaints]


@dataclass(frozen=True)
class Trial:
    """One run of a saved model. `made_up` names the inputs that no feed gave."""

    feed: dict[str, Any]
    made_up: list[str]
    fetched: list[tuple[str, Any]]


def result_complaints(trial: Trial) -> list[str]:
    arrays = {name: np.asarray(data) for name, data in trial.fetched if isinstance(type_of(data), TensorType)}
    cause = "; some inputs were random, so try a feed" if trial.made_up else ""
    return [f"`{name}` is all NaN{cause}" for name, array in arrays.items() if array.size and np.isnan(array).all()]


def try_model(contents: documents.Contents, feed: Any, fetch: Any, batch_size: int | None) -> Trial:
    """With no `batch_size`, nothing is made up."""
    program = contents.program
    if batch_size is not None and (not isinstance(batch_size, (int, np.integer)) or batch_size < 1):
        raise ValueError(f"the batch size is an int of 1 or more, not {batch_size!r}")
    wanted = find_values(program, fetch) if fetch else program.outputs
    given = default_feed(contents.snapshot) if contents.snapshot else {}
    given |= read_feed(program, {} if feed is None else feed)
    made = random_feed(program, given, batch_size) if batch_size else {}
    try:
        results = program.run(given | made, fetch or None)
    except Exception as error:
        if made and not isinstance(error, SpecMismatch):
            error.add_note(f"The data for {', '.join(f'`{name}`' for name in made)} was random: try a feed.")
        raise
    return Trial(given | made, list(made), [(str(value.name), result) for value, result in zip(wanted, results)])


def check_saved_vars_try_dump(path: PathLike, feed: Any = None, fetch: Any = None, batch_size: int = 1) -> list[Any]:
    """Load a saved model, check what it stores against its Program, warn of training ops, and run one batch.

    `feed` maps the names of inputs to arrays or files, or is an `.npz` file. An input that it leaves out is random,
    with `batch_size` for each open length. Gives the values named in `fetch`; by default, the outputs.
    """
    contents = documents.read(path)
    for complaint in training_complaints(contents):
        warnings.warn(f"{os.fspath(path)}: {complaint}", stacklevel=2)
    trial = try_model(contents, feed, fetch, batch_size)
    for complaint in result_complaints(trial):
        warnings.warn(f"{os.fspath(path)}: {complaint}", stacklevel=2)
    return [result for _, result in trial.fetched]
