"""Turns a function into a `SavedFunction`: a Program with all that it takes to call it without the source."""

from __future__ import annotations

import contextlib
import copy
import functools
import inspect
import itertools
import keyword
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dy2static.autodiff.staged import is_saving
from dy2static.common.errors import ConversionError
from dy2static.common.signatures import true_signature
from dy2static.eager.core.mode import mode
from dy2static.export.capture.arguments import ArgumentSources, Matching, PresentValues
from dy2static.export.capture.examples import Example, example_call
from dy2static.export.format.literals import Unsavable, is_literal
from dy2static.export.format.structure import Fixed, Nest, Slot, Structure, named_parts, nodes, structure_of
from dy2static.ir import primitives
from dy2static.ir.analysis.aliases import Aliases
from dy2static.ir.naming import assign_names, results_of
from dy2static.ir.passes import remove_dead_code
from dy2static.ir.passes.cloning import free_values
from dy2static.ir.program import Value
from dy2static.ir.sharding import is_device_array
from dy2static.ops.core.boxes import unboxed
from dy2static.ops.core.tracing import setting
from dy2static.programs.fetching import with_outputs
from dy2static.programs.program import Program
from dy2static.staging.attempt.session import Request
from dy2static.staging.stage import Staged, stage
from dy2static.staging.values.materializing import Restorer
from dy2static.static_function import dispatch, function_spec
from dy2static.static_function.past_call import introduce, load_variables
from dy2static.transformers.source import position_of

ROLES = ("trainable", "frozen", "buffer")


@dataclass(frozen=True, eq=False)
class SavedFunction:
    """The Program's parameters are its inputs, then its captured values, and each value has a name of its own.

    `state` has a copy of what each captured value holds, by name. `arguments` has the structure of each parameter
    of `signature`, whose slots index `program.inputs`; those of `result` index `program.outputs`.
    """

    program: Program
    state: dict[str, Any]
    signature: inspect.Signature
    arguments: dict[str, Structure]
    result: Structure
    layer: SavedLayer | None = None


@dataclass(frozen=True, eq=False)
class SavedLayer:
    """`roles` says which of `ROLES` each name of the state_dict has, and `state` what it holds.

    An array there that a Program uses is also in that snapshot's state. `training` is the mode that the snapshot is
    of. `other_mode` is what the Layer does in the other one: None for the same, or the reason why that was not saved.
    If some sublayers were in the other mode, `own_mode` is likewise what it does once all are in its own.
    """

    roles: dict[str, str]
    state: dict[str, Any]
    training: bool
    other_mode: SavedFunction | str | None = None
    own_mode: SavedFunction | str | None = None


class Loaded:
    """What `load` gives. It has no source to stage, so it is its own snapshot."""

    def _snapshot(self) -> SavedFunction:
        raise NotImplementedError


def take_snapshot(
    fn: Any, input_spec: Any = None, *, numbers_as_inputs: bool = True, has_object_code: bool = False
) -> SavedFunction:
    """Stage a function or Layer afresh, for `input_spec`, or else for its own specs or its latest call.

    With `numbers_as_inputs`, Python numbers among the arguments are inputs wherever staging can do without their
    values. Otherwise they are compiled in. With `has_object_code`, staging gives up early on Python's own data.
    """
    if isinstance(fn, Loaded):
        if input_spec is not None:
            raise ValueError("a loaded function keeps the inputs that it was saved with, so it takes no input_spec")
        return fn._snapshot()
    if isinstance(fn, Program):
        if input_spec is not None:
            raise ValueError("a Program has its inputs already, so it takes no input_spec")
        return _of_program(fn)
    return _stage(example_call(fn, input_spec), numbers_as_inputs, {}, (), has_object_code)


def _of_program(original: Program) -> SavedFunction:
    """A function of the Program's inputs, which gives its output, or a tuple of several."""
    program, held = with_outputs(original, results_of(original)), original.read_captured()
    if lacking := [f"`{value.name}`" for value in program.captured if value.name not in held]:
        raise ValueError(f"the Program `{program.name}` does not have the values of {', '.join(lacking)}")
    state = _copy_state(program, {value: unboxed(held[str(value.name)]) for value in program.captured}, {})
    program.body.params, program.read_captured = [*program.inputs, *program.captured], state.copy
    names = [str(value.name) for value in program.inputs]
    if not all(name.isidentifier() and not keyword.iskeyword(name) for name in names):
        names = [f"input_{place}" for place in range(len(names))]
    signature = inspect.Signature([inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in names])
    arguments: dict[str, Structure] = {name: Slot(place) for place, name in enumerate(names)}
    outputs = {place: Slot(place) for place in range(len(program.outputs))}
    result: Structure = Slot(0) if len(outputs) == 1 else Nest("tuple", outputs)
    return SavedFunction(program, state, signature, arguments, result)


def take_in_both_modes(fn: Any, input_spec: Any) -> SavedFunction:
    """`take_snapshot`, and for a Layer also what it does after `train()` and after `eval()`."""
    if isinstance(fn, (Loaded, Program)):
        return take_snapshot(fn, input_spec)
    example, copies = example_call(fn, input_spec), dict[int, Any]()
    layer: Any = example.layer
    if layer is None:
        return _stage(example, True, copies)
    arrays = {name: tensor._data for name, tensor in layer.state_dict().items()}
    state = {name: _copied(array, copies) for name, array in arrays.items()}
    present = _stage(example, True, copies, arrays.values())

    def in_mode(training: bool) -> SavedFunction | str:
        try:
            with _switched(layer, training):
                return _stage(example, True, copies, arrays.values())
        except Exception as error:  # the present mode is what was asked for, and the loaded Layer reports this
            return error.reason if isinstance(error, ConversionError) else f"{type(error).__name__}: {error}"

    training = bool(layer.training)
    is_mixed = any(each.training != training or each._has_mixed_modes for each in layer.sublayers(include_self=True))
    other, own = in_mode(not training), in_mode(training) if is_mixed else None
    return replace(present, layer=SavedLayer(roles_in(layer), state, training, other, own))


@contextlib.contextmanager
def _switched(layer: Any, training: bool) -> Iterator[None]:
    modes = [(each, each.training, each._has_mixed_modes) for each in layer.sublayers(include_self=True)]
    back = layer.train if layer.training else layer.eval
    try:
        (layer.train if training else layer.eval)()
        yield
    finally:
        back()
        for each, was_training, was_mixed in modes:
            each.training = was_training
            if was_mixed:
                each._has_mixed_modes = True


def _stage(
    example: Example,
    numbers_as_inputs: bool,
    copies: dict[int, Any],
    state: Iterable[Any] = (),
    has_object_code: bool = False,
) -> SavedFunction:
    """`copies` is the memo for copying the state, so that snapshots which share it share their arrays too."""
    function, spec = example.spec.dygraph_function, example.spec
    given = dispatch.bind(function, example.args, example.kwargs)
    arguments = ArgumentSources({name: value for name, value in given.items() if name != example.own_self})
    history = PresentValues(arguments.keys if numbers_as_inputs else ())
    invoke = functools.partial(function_spec.invoke, spec)
    request = Request(function, example.name, given, invoke, arguments.specs, history, True, has_object_code)
    paused, mode.running = mode.running, 0  # a `no_grad` around this call is no part of the function
    mode.saved_arrays = set(map(id, state))
    try:
        with setting(is_saving, True), np.errstate(all="ignore"):  # and neither is a request to raise
            staged = stage(request)
    finally:
        mode.running, mode.saved_arrays = paused, ()
    try:
        if staged.refusal is not None:
            raise staged.refusal
        introduce(staged, {})
        return _detach(example, staged, arguments, load_variables(staged.guards, given), copies)
    except ConversionError as error:
        error.position = error.position or position_of(function.__code__)
        raise


def _detach(
    example: Example, staged: Staged, arguments: ArgumentSources, variables: dict[str, Any], copies: dict[int, Any]
) -> SavedFunction:
    program = staged.program
    data = {param: variables[variable] for param, variable in zip(program.body.params, staged.inputs)}
    matching = Matching(arguments, staged)
    try:
        result = _trim_outputs(staged)
    except Unsavable as error:
        reason = f"The result of `{program.name}` holds {error}, which cannot be saved."
        raise ConversionError(reason, "return arrays, numbers, strings, and tuples, lists or dicts of them.") from None
    used = {*free_values(replace(program.body, params=[])), *program.parameters}.difference(matching.inputs)
    captured = [value for value in program.body.params if value in used]
    state = _copy_state(program, {value: data[value] for value in captured}, copies)
    program.body.params, program.captured, program.read_captured = [*matching.inputs, *captured], captured, state.copy
    program.shardings = {x: sharding for x, sharding in program.shardings.items() if x in program.body.params}
    _name_outputs(program, result)
    signature = _signature(example, matching.structures, variables, copies)
    return SavedFunction(program, state, signature, matching.structures, result)


def roles_in(layer: Any) -> dict[str, str]:
    """In the Layer's own order, which is the one that an optimiser's state goes by."""
    parameters = set(layer.parameters())
    return {
        name: "buffer" if tensor not in parameters else "frozen" if tensor.stop_gradient else "trainable"
        for name, tensor in layer.state_dict().items()
    }


def _trim_outputs(staged: Staged) -> Structure:
    """Leave out the outputs that only the tape needs, and give the structure of the result."""
    restorer, body = staged.result, staged.program.body
    assert restorer is not None
    used = sorted({node.index for node in nodes(structure_of(restorer)) if isinstance(node, Slot)})
    if len(used) < len(body.yields):
        body.yields = [body.yields[place] for place in used]
        remove_dead_code(staged.program)
    places = {old: new for new, old in enumerate(used)}
    return structure_of(Restorer(restorer.aval, tuple(places.get(place, -1) for place in restorer.order)))


def _name_outputs(program: Program, result: Structure) -> None:
    """After the result's keys or by their places, so that their names outlast a change to the function's body."""
    named, settled = assign_names(program), set(program.body.params)
    for key, index in ((key, part.index) for key, part in named_parts(result) if isinstance(part, Slot)):
        value, name = program.outputs[index], key or f"output_{index}"
        if value not in settled and named.get(name) not in settled and "@" not in str(value.name):
            if (holder := named.get(name)) is not None:
                holder.name = None
            named.pop(str(value.name), None)
            value.name, value.alias, named[name] = name, value.alias or value.name, value
        settled.add(value)
    assign_names(program)


def _copy_state(program: Program, data: dict[Value, Any], copies: dict[int, Any]) -> dict[str, Any]:
    """Values that are one object stay one. Other ways of sharing memory do not survive copying."""
    arrays = {value: array for value, array in data.items() if isinstance(array, np.ndarray)}
    aliases = Aliases(program)
    reshaped = aliases.roots_of(op.operands[0] for op in program.body.walk() if op.primitive is primitives.reshape)
    for value in aliases.written.intersection(arrays, reshaped):
        if not arrays[value].flags.forc:  # a reshape of the saved copy might be a view where this one's is not
            reason = f"`{value.name}` is written to and reshaped, and its memory layout cannot be saved."
            raise ConversionError(reason, "pass it as an argument.")
    for written, other in itertools.product(aliases.written.intersection(arrays), arrays):
        if arrays[written] is not arrays[other] and np.may_share_memory(arrays[written], arrays[other]):
            reason = f"`{written.name}` is written to and shares memory with `{other.name}`, which cannot be saved."
            raise ConversionError(reason, "take the view inside the function.")
    return {str(value.name): _copied(held, copies) for value, held in data.items()}


def _copied(held: Any, copies: dict[int, Any]) -> Any:
    if is_device_array(held):
        return np.array(held) if held.ndim else np.array(held)[()]
    return copy.deepcopy(held, copies) if isinstance(held, (np.ndarray, np.random.Generator)) else held


def _signature(
    example: Example, structures: dict[str, Structure], given: dict[str, Any], copies: dict[int, Any]
) -> inspect.Signature:
    """A default that is not plain data stays only if it is what was compiled in, and is then `...`."""
    kept = []
    for name, parameter in true_signature(example.spec.dygraph_function).parameters.items():
        if name in structures:
            default = parameter.default
            if default is not parameter.empty and not is_literal(default):
                is_compiled_in = default is given[name] and isinstance(structures[name], Fixed)
                default = ... if is_compiled_in else None
            kept.append(parameter.replace(default=copy.deepcopy(default, copies), annotation=parameter.empty))
    return inspect.Signature(kept)
