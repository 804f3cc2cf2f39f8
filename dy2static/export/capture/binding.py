"""Takes the arguments of a call to a saved function apart into its Program's inputs, and checks them."""

from __future__ import annotations

import inspect
import reprlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from dy2static.export.capture.saved_function import Snapshot
from dy2static.export.format.literals import are_same
from dy2static.export.format.results import kind_of
from dy2static.export.format.structure import Fixed, Nest, Slot, Structure
from dy2static.ir.host import fits
from dy2static.ir.program import Program, Value
from dy2static.ir.sharding import is_device_array, sharding_of
from dy2static.ir.types import PYTHON_DTYPES, Dim, Kind, TensorType, type_of
from dy2static.staging.attempt import objects
from dy2static.staging.attempt.guards import has_c_order
from dy2static.static_function.function_spec import SpecMismatch

_UNSET: Any = object()
_SAVE_AGAIN = "pass that, or save the function again for this argument."


def _mismatch(label: str, expected: str, came: str, fix: str = _SAVE_AGAIN) -> SpecMismatch:
    return SpecMismatch(f"`{label}` should be {expected}, but {came}.", fix)


def _describe(given: Any) -> str:
    found = type_of(given)
    return str(found) if isinstance(found, TensorType) else f"a {type(given).__name__}"


def admit(params: Sequence[Value], given: Sequence[Any]) -> list[Any]:
    """The data as a Program takes it, or a `SpecMismatch` that names the first input that does not fit."""
    admitted, lengths = [], dict[Any, int]()
    for param, data in zip(params, given):
        stated, known = param.type, dict(lengths)
        if isinstance(stated, TensorType) and not stated.shape and stated.kind is not Kind.PYTHON:
            data = _without_axes(data, stated)
        if not fits(data, stated, lengths):
            shape = param.tensor.shape
            tied = [f"{e.name or '?'} = {known[e]}" for e in dict.fromkeys(shape) if isinstance(e, Dim) and e in known]
            expected = f"{stated} with {', '.join(tied)}" if tied else str(stated)
            came = "it is too large for int64" if type(data) is int and type_of(data) == stated else ""
            fix = "pass a value of that type and shape, or give the function an `input_spec` that allows this one."
            if param.tensor.kind is Kind.PYTHON and np.isscalar(data) and not came:
                fix = f"save the function again for this class of number, or pass the same value as a Python {stated}."
            if is_device_array(data):
                came, fix = "it is a JAX array", 'pass `np.asarray` of it, or load with `backend="xla"`.'
            raise _mismatch(str(param.name), expected, came or f"it is {_describe(data)}", fix)
        admitted.append(data)
    return admitted


def admit_on_devices(program: Program, given: Sequence[Any]) -> list[Any]:
    """`admit` for the XLA back end, which also takes JAX arrays and heeds the Program's shardings."""
    params = program.body.params
    hollow = [np.broadcast_to(x.dtype.type(0), x.shape) if is_device_array(x) else x for x in given]
    admitted = [x if is_device_array(x) else new for x, new in zip(given, admit(params, hollow))]
    for param, data in zip(params, admitted):
        if sharding := program.shardings.get(param):
            actual = sharding_of(data) or sharding
            if fault := sharding.misfit(data.shape) or (actual != sharding and f"it is placed as {actual}"):
                raise _mismatch(str(param.name), f"placed as {sharding}", fault)
    return admitted


def _without_axes(data: Any, stated: TensorType) -> Any:
    """A spec with no axes takes a Python number, a NumPy scalar and an array alike."""
    if type(data) in PYTHON_DTYPES and np.result_type(stated.dtype, data) == stated.dtype:
        data = stated.dtype.type(data)
    if stated.is_array:
        return np.asarray(data) if isinstance(data, np.generic) else data
    return data[()] if type(data) is np.ndarray and not data.ndim else data


class Binder:
    def __init__(self, snapshot: Snapshot) -> None:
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
                raise _mismatch(_label(path), same, "it is not")
            if structure.form == "c_ordered_slot" and isinstance(given, np.ndarray) and not has_c_order(given):
                fix = (
                    "if its order is not meant to matter, pass `np.ascontiguousarray` of it, and copy any writes back."
                )
                raise _mismatch(_label(path), "in C order", "it is not", fix)
            found[structure.index] = given
        elif type(structure) is Nest:
            for (key, part), inner in zip(structure.parts.items(), _parts(structure, given, path)):
                self._match(part, inner, (*path, key), found)
        elif type(structure) is Fixed and not are_same(structure.value, given):
            if structure.about:
                reason = f"`{_label(path)}` was compiled in as {structure.about}, so it cannot be given again."
                raise SpecMismatch(reason, "pass `...` in its place.")
            expected = f"{reprlib.repr(structure.value)}, which was compiled in"
            raise _mismatch(_label(path), expected, f"it is {reprlib.repr(given)}")


def _label(path: tuple[Any, ...]) -> str:
    return "".join([path[0], *(f"[{key!r}]" for key in path[1:])])


def _parts(nest: Nest, given: Any, path: tuple[Any, ...]) -> list[Any]:
    """The class and the order of the keys count too, since the function may have looked at either."""
    cls = type(given)
    if kind_of(cls) != nest.kind or nest.name not in ("", cls.__name__):
        raise _mismatch(_label(path), f"a {nest.name or nest.kind}", f"it is {_describe(given)}")
    parts = objects.parts(given) or {}
    keys = list(getattr(given, "_fields", parts))
    if nest.kind in ("tuple", "list"):
        if len(keys) != len(nest.parts):
            raise _mismatch(_label(path), f"a {nest.kind} of {len(nest.parts)} items", f"it has {len(keys)}")
    elif len(keys) != len(nest.parts) or not all(map(are_same, nest.parts, keys)):
        expected = f"a {nest.name or nest.kind} with the keys {list(nest.parts)} in this order"
        raise _mismatch(_label(path), expected, f"it has {keys}")
    return list(parts.values())
