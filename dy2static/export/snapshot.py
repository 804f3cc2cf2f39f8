"""Turns a function into a `Snapshot`: a Program with all that it takes to call it without the source."""

from __future__ import annotations

import copy
import inspect
import itertools
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from dy2static import dispatch, function_spec
from dy2static.errors import ConversionError
from dy2static.export.arguments import Arguments, PresentValues, is_from_argument
from dy2static.export.examples import Example, example_call
from dy2static.export.literals import Unsavable, is_literal
from dy2static.export.results import structure_of
from dy2static.export.structure import Fixed, Structure
from dy2static.ir.aliases import Aliases
from dy2static.ir.program import Program, Value
from dy2static.past_call import introduce, load_variables
from dy2static.staging.stage import Request, Staged, stage
from dy2static.transformers.source import position_of


@dataclass(frozen=True, eq=False)
class Snapshot:
    """The Program's parameters are its inputs, then its captured values, and each value has a name of its own.

    `state` has a copy of what each captured value holds, by name. `arguments` has the structure of each parameter
    of `signature`, whose slots index `program.inputs`; those of `result` index `program.outputs`. `trainable`
    names the parameters that want gradients, and is None unless the function is a Layer's.
    """

    program: Program
    state: dict[str, Any]
    signature: inspect.Signature
    arguments: dict[str, Structure]
    result: Structure
    trainable: frozenset[str] | None = None


def take_snapshot(fn: Any, input_spec: Any = None, *, numbers_as_inputs: bool = True) -> Snapshot:
    """Stage a function or Layer afresh, for `input_spec`, or else for its own specs or its latest call.

    With `numbers_as_inputs`, Python numbers among the arguments are inputs wherever staging can do without their
    values. Otherwise they are compiled in.
    """
    example = example_call(fn, input_spec)
    function, spec = example.spec.dygraph_function, example.spec
    given = dispatch.bind(function, example.args, example.kwargs)
    arguments = Arguments({name: value for name, value in given.items() if name != example.own_self})
    staged = stage(
        Request(
            function,
            example.name,
            given,
            lambda converted, values: function_spec.invoke(spec, converted, values),
            arguments.specs,
            PresentValues(arguments.keys if numbers_as_inputs else ()),
        )
    )
    try:
        if staged.refusal is not None:
            raise staged.refusal
        introduce(staged, {})
        return _detach(example, staged, arguments, load_variables(staged.guards, given))
    except ConversionError as error:
        error.position = error.position or position_of(function.__code__)
        raise


def _detach(example: Example, staged: Staged, arguments: Arguments, variables: dict[str, Any]) -> Snapshot:
    program = staged.program
    by_key: dict[Hashable, Value] = dict(zip(staged.keys, program.body.params))
    data = {param: variables[variable] for param, variable in zip(program.body.params, staged.inputs)}
    structures, inputs = arguments.match(staged)
    for key, value in by_key.items():
        if value not in inputs and is_from_argument(key, arguments.opaque_keys, arguments.names):
            reason = f"`{value.name}` is read from an argument in a way that cannot be saved."
            raise ConversionError(reason, "pass it as an argument of its own.")
    captured = [value for value in program.body.params if value not in inputs]
    state = _copy_state(program, {value: data[value] for value in captured})
    program.body.params, program.captured, program.read_captured = [*inputs, *captured], captured, state.copy
    try:
        assert staged.result is not None
        result = structure_of(staged.result)
    except Unsavable as error:
        reason = f"The result of `{program.name}` holds {error}, which cannot be saved."
        raise ConversionError(reason, "return arrays, numbers, strings, and tuples, lists or dicts of them.") from None
    signature = _signature(example, structures, arguments)
    return Snapshot(program, state, signature, structures, result, example.trainable(program))


def _copy_state(program: Program, data: dict[Value, Any]) -> dict[str, Any]:
    """Values that are one object stay one. Other ways of sharing memory do not survive copying."""
    arrays = {value: array for value, array in data.items() if isinstance(array, np.ndarray)}
    for written, other in itertools.product(Aliases(program).written.intersection(arrays), arrays):
        if arrays[written] is not arrays[other] and np.may_share_memory(arrays[written], arrays[other]):
            reason = f"`{written.name}` is written to and shares memory with `{other.name}`, which cannot be saved."
            raise ConversionError(reason, "take the view inside the function.")
    copies: dict[int, Any] = {}
    return {
        str(value.name): copy.deepcopy(held, copies) if isinstance(held, (np.ndarray, np.random.Generator)) else held
        for value, held in data.items()
    }


def _signature(example: Example, structures: dict[str, Structure], arguments: Arguments) -> inspect.Signature:
    """A default that is not plain data stays only if it is what was compiled in, and is then `...`."""
    kept = []
    for name, parameter in inspect.signature(example.spec.dygraph_function, follow_wrapped=False).parameters.items():
        if name in structures:
            default = parameter.default
            if default is not parameter.empty and not is_literal(default):
                is_compiled_in = default is arguments.values[name] and isinstance(structures[name], Fixed)
                default = ... if is_compiled_in else None
            kept.append(parameter.replace(default=copy.deepcopy(default), annotation=parameter.empty))
    return inspect.Signature(kept)
