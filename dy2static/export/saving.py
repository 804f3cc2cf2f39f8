"""`save` and `load`."""

from __future__ import annotations

import os
from typing import Any

from dy2static.export import documents
from dy2static.export.capture.saved_function import take_in_both_modes
from dy2static.export.format.files import PathLike, blaming
from dy2static.export.layers import LoadedLayer
from dy2static.export.loaded import LoadedFunction
from dy2static.static_function.program_cache import compiler_for


def save(fn: Any, path: PathLike, input_spec: Any = None) -> None:
    """Write a function or Layer to one file: its Program, and the present values of the arrays that it reads.

    `input_spec` has an entry for each leading argument: an `InputSpec`, an example value, or lists, tuples and dicts
    of them. Without it, the function's own specs or its latest call say what the arguments are.

    Given a dict, such as a Layer's or an optimiser's `state_dict()`, it writes that, with an array for each Tensor.
    """
    if isinstance(fn, dict):
        if input_spec is not None:
            raise TypeError("a state dict is saved without an input_spec")
        documents.write_state(os.fspath(path), fn)
        return
    documents.write(os.fspath(path), take_in_both_modes(fn, input_spec))


def load(path: PathLike, *, backend: str = "native") -> Any:
    """What `save` wrote, to be called like the original. A Layer comes back as a Layer that can be trained further.

    It needs none of the source and runs no code from the file. A fault in the file is a `ValueError` that names it.
    With `backend="xla"` the saved mesh and placements apply; the other back ends run it whole.
    """
    compiler_for(backend)  # what it lacks is not the file's fault
    contents = documents.read_anything(path)
    if isinstance(contents, dict):
        return contents
    saved = contents.snapshot
    with blaming(path):
        if saved is None:
            raise ValueError("it holds a Program alone, not a saved function: read it with `debug.load_program`")
        if saved.layer is None:
            return LoadedFunction(saved, contents.hardened[saved.program], backend)
        return LoadedLayer(saved, saved.layer, contents.hardened, backend)
