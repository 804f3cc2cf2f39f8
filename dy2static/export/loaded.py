"""A saved function, once it is loaded: it takes a call's arguments apart into its Program's inputs, and checks them."""

from __future__ import annotations

import inspect
import reprlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from dy2static.common.errors import SpecMismatch
from dy2static.common.trees import map_leaves, path_text
from dy2static.eager.core.history import Tracked
from dy2static.eager.staged.taped_program import TapedProgram
from dy2static.export import documents
from dy2static.export.capture.saved_function import Loaded, SavedFunction
from dy2static.export.format.literals import are_same
from dy2static.export.format.structure import Fixed, Nest, Slot, Structure, build, kind_of, nodes
from dy2static.ir.sharding import is_device_array
from dy2static.ops.core import tracing
from dy2static.ops.core.boxes import Box, unboxed
from dy2static.programs.inputs import admit, admit_on_devices, describe, mismatch
from dy2static.programs.program import Program
from dy2static.staging.attempt import objects
from dy2static.staging.attempt.guards import Source, has_c_order
from dy2static.staging.attempt.session import current
from dy2static.static_function.program_cache import compiler_for

_UNSET: Any = object()


class LoadedFunction(Loaded):
    """It is called like the function that was saved. What that captured, it holds itself."""

    def __init__(self, saved: SavedFunction, hardened: Program, backend: str) -> None:
        compile_program = compiler_for(backend)
        self.__name__, self.__signature__ = saved.program.name, saved.signature
        self._saved, self._binder, self._backend = saved, _Binder(saved), backend
        self._state = tuple(saved.state[str(value.name)] for value in saved.program.captured)
        self._run = compile_program(hardened)
        self._run_taped = TapedProgram(hardened, compile_program)
        slots = [node for node in nodes(saved.result) if isinstance(node, Slot)]
        self._boxed = {slot.index for slot in slots if slot.form == "tensor"}

    @property
    def program(self) -> Program:
        return self._saved.program

    def _snapshot(self) -> SavedFunction:
        return self._saved

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        inputs = self._binder.inputs(args, kwargs)
        results = NotImplemented if tracing.active() else self._run(*inputs, *self._state)
        return self._call(inputs, {}) if results is NotImplemented else build(self._saved.result, results)

    def _call_with(self, tensors: dict[str, Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """A call in which these Tensors take the place of the captured values of their names."""
        inputs = self._binder.inputs(args, kwargs)
        if self._backend == "xla":  # the tape holds NumPy arrays only
            inputs = [np.asarray(each) if is_device_array(each) else each for each in inputs]
        return self._call(inputs, tensors)

    def _call(self, inputs: Sequence[Any], tensors: dict[str, Any]) -> Any:
        given = [*inputs]
        for value, held in zip(self.program.captured, self._state):
            if value.name in tensors:
                given.append(tensors[value.name])
            else:
                given.append(current().load(Source.constant(held, str(value.name))) if tracing.active() else held)
        results = self._run_taped(*given)
        if results is NotImplemented:
            program, data = self.program, list(map(unboxed, given))
            admitted = admit_on_devices(program, data) if self._backend == "xla" else admit(program.body.params, data)
            results = self._run_taped(*map(_reboxed, given, admitted))
        if tensors and not any(isinstance(each, Box) for each in inputs):
            results = [x if at in self._boxed else map_leaves(_plain, x, (list,)) for at, x in enumerate(results)]
        return build(self._saved.result, results)

    def __reduce__(self) -> tuple[Any, ...]:
        """For `copy` and for worker processes, which need the Program rather than the machine code."""
        return _restored, (*documents.take_apart(self._saved), self._backend)

    def __repr__(self) -> str:
        return f"<loaded function {self.__name__}{self.__signature__}>"


def _restored(text: str, parts: dict[Any, Any] | list[Any], backend: str) -> LoadedFunction:
    contents = documents.put_together(text, parts if isinstance(parts, dict) else dict(enumerate(parts)))
    assert contents.snapshot is not None
    return LoadedFunction(contents.snapshot, contents.hardened[contents.program], backend)


def _plain(result: Any) -> Any:
    """What the Layer computed without its parameters is not a Tensor."""
    is_constant = isinstance(result, Tracked) and type(result._history) is int and not result._history
    return result._data if is_constant else result


def _reboxed(given: Any, data: Any) -> Any:
    """A Tensor with no axes may hold an array or a scalar, and so may the Program's input."""
    if not isinstance(given, Box):
        return data
    tensor: Any = given
    return tensor if data is given._data else tensor[... if type(data) is np.ndarray else ()]


class _Binder:
    def __init__(self, snapshot: SavedFunction) -> None:
        self._signature, self._arguments = snapshot.signature, snapshot.arguments
        self._inputs = snapshot.program.inputs
        kinds = {parameter.kind for parameter in self._signature.parameters.values()}
        self._plain_count = len(self._arguments) if kinds <= {inspect.Parameter.POSITIONAL_OR_KEYWORD} else None

    def inputs(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        """A value for each input. Whatever was compiled in has to be the same as it was."""
        if kwargs or len(args) != self._plain_count:
            bound = self._signature.bind(*args, **kwargs)
            bound.apply_defaults()
            args = tuple(bound.arguments.values())
        found = [_UNSET] * len(self._inputs)
        for (name, structure), given in zip(self._arguments.items(), args):
            self._match(structure, given, (name,), found)
        return found

    def _match(self, structure: Structure, given: Any, path: tuple[Any, ...], found: list[Any]) -> None:
        if type(structure) is Slot:
            if found[structure.index] is not _UNSET and found[structure.index] is not given:
                same = f"the same array as the other input named {self._inputs[structure.index].name!r}"
                raise mismatch(path_text(path), same, "it is not")
            if structure.form == "c_ordered_slot" and isinstance(given, np.ndarray) and not has_c_order(given):
                fix = (
                    "if its order is not meant to matter, pass `np.ascontiguousarray` of it, and copy any writes back."
                )
                raise mismatch(path_text(path), "in C order", "it is not", fix)
            found[structure.index] = given
        elif type(structure) is Nest:
            for (key, part), inner in zip(structure.parts.items(), _parts(structure, given, path)):
                self._match(part, inner, (*path, key), found)
        elif type(structure) is Fixed and not are_same(structure.value, given):
            if structure.about:
                reason = f"`{path_text(path)}` was compiled in as {structure.about}, so it cannot be given again."
                raise SpecMismatch(reason, "pass `...` in its place.")
            expected = f"{reprlib.repr(structure.value)}, which was compiled in"
            raise mismatch(path_text(path), expected, f"it is {reprlib.repr(given)}")


def _parts(nest: Nest, given: Any, path: tuple[Any, ...]) -> list[Any]:
    """The class and the order of the keys count too, since the function may have looked at either."""
    cls = type(given)
    if kind_of(cls) != nest.kind or nest.name not in ("", cls.__name__):
        raise mismatch(path_text(path), f"a {nest.name or nest.kind}", f"it is {describe(given)}")
    parts = objects.parts(given) or {}
    keys = list(getattr(given, "_fields", parts))
    if nest.kind in ("tuple", "list"):
        if len(keys) != len(nest.parts):
            raise mismatch(path_text(path), f"a {nest.kind} of {len(nest.parts)} items", f"it has {len(keys)}")
    elif len(keys) != len(nest.parts) or not all(map(are_same, nest.parts, keys)):
        expected = f"a {nest.name or nest.kind} with the keys {list(nest.parts)} in this order"
        raise mismatch(path_text(path), expected, f"it has {keys}")
    return list(parts.values())
