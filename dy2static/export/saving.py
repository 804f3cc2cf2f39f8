"""`save` and `load`."""

from __future__ import annotations

import os
from types import FunctionType
from typing import Any, cast

from dy2static.common.errors import ConversionError, SpecMismatch
from dy2static.export import documents
from dy2static.export.capture.examples import UnknownArgument, example_call
from dy2static.export.capture.saved_function import Loaded, SavedFunction, take_in_both_modes, take_snapshot
from dy2static.export.format.files import PathLike, blaming
from dy2static.export.format.literals import ArrayTable
from dy2static.export.format.structure import Fixed, Nest
from dy2static.export.layers import LoadedLayer
from dy2static.export.loaded import LoadedFunction
from dy2static.export.loaded_source import LoadedSource
from dy2static.export.sources.writing import Writer
from dy2static.ops.core.boxes import Model
from dy2static.programs.program import Program
from dy2static.static_function import routing
from dy2static.static_function.function import StaticFunction
from dy2static.static_function.program_cache import compiler_for


def save(fn: Any, path: PathLike, input_spec: Any = None) -> None:
    """Write a function or Layer to one file: its Program, and the present values of the arrays that it reads.

    `input_spec` has an entry for each leading argument: an `InputSpec`, an example value, or lists, tuples and dicts
    of them. Without it, the function's own specs or its latest call say what the arguments are.

    A function that runs as object code is saved as checked source, with copies of the objects that it reads.

    Given a dict, such as a Layer's or an optimiser's `state_dict()`, it writes that, with an array for each Tensor.
    """
    if isinstance(fn, dict):
        if input_spec is not None:
            raise TypeError("a state dict is saved without an input_spec")
        documents.write_state(os.fspath(path), fn)
    elif isinstance(fn, LoadedSource) and input_spec is None:
        source = Writer(arrays := ArrayTable()).source(fn._function)
        documents.write_source(os.fspath(path), source, arrays, fn._snapshot() if fn._staged else None)
    elif isinstance(fn, (Loaded, Program, Model)) or isinstance(getattr(fn, "__self__", None), Model):
        documents.write(os.fspath(path), take_in_both_modes(fn, input_spec))
    else:
        _save_function(fn, os.fspath(path), input_spec)


def _save_function(fn: Any, path: str, input_spec: Any) -> None:
    """The Program of a recursion, or of a call that ran as object code, may fit that call alone, so source joins it."""
    is_objects = isinstance(fn, StaticFunction) and fn._cache.latest_objects is not None
    is_as_called = is_objects and input_spec is None
    writer, snapshot, refusal = Writer(arrays := ArrayTable()), None, None
    try:
        documents.encode(staged := take_snapshot(fn, input_spec, has_object_code=is_as_called))
        snapshot = staged
    except (ConversionError, UnknownArgument) as error:
        if isinstance(error, SpecMismatch) or (isinstance(error, UnknownArgument) and not is_objects):
            raise
        refusal, is_objects = error, is_objects or getattr(error, "is_about_data", False)
    if refusal or is_as_called or (snapshot and _is_narrow(snapshot)):
        try:
            source = writer.source(fn)
            if is_as_called or writer.is_recursive or (refusal and (is_objects or _is_plain(fn, input_spec))):
                return documents.write_source(path, source, arrays, snapshot)
        except ConversionError:
            if refusal and is_objects:
                raise
    if refusal:
        raise refusal
    assert snapshot
    return documents.write(path, snapshot)


def _is_plain(fn: Any, input_spec: Any) -> bool:
    """A call without arrays runs as object code, whatever staging refuses it for."""
    example = example_call(fn, input_spec)
    function = cast(FunctionType, example.spec.dygraph_function)
    return not routing.uses_arrays(function, (*example.args, *example.kwargs.values()))


def _is_narrow(snapshot: SavedFunction) -> bool:
    """Whether Python's data is compiled in, with no work on arrays to gain by that."""
    is_fixed = any(isinstance(each, (Fixed, Nest)) for each in snapshot.arguments.values())
    return is_fixed and not routing.has_array_work(snapshot.program.body)


def load(path: PathLike, *, backend: str = "native") -> Any:
    """What `save` wrote, to be called like the original. A Layer comes back as a Layer that can be trained further.

    It needs none of your modules, and can call only a fixed table of functions.
    A fault in the file is a `ValueError` that names it.
    With `backend="xla"` the saved mesh and placements apply; the other back ends run it whole.
    """
    compiler_for(backend)  # what it lacks is not the file's fault
    contents = documents.read_anything(path)
    if isinstance(contents, dict):
        return contents
    if isinstance(contents, documents.SourceContents):
        with blaming(path):
            staged = _loaded(contents.staged, backend) if contents.staged else None
            return LoadedSource(contents.function, staged, backend)
    with blaming(path):
        return _loaded(contents, backend)


def _loaded(contents: documents.Contents, backend: str) -> Any:
    saved = contents.snapshot
    if saved is None:
        raise ValueError("it holds a Program alone, not a saved function: read it with `debug.load_program`")
    if saved.layer is None:
        return LoadedFunction(saved, contents.hardened[saved.program], backend)
    return LoadedLayer(saved, saved.layer, contents.hardened, backend)
