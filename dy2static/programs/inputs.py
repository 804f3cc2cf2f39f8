"""Checks that data fits a Program's inputs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from dy2static.common.errors import SpecMismatch
from dy2static.ir.host import fits
from dy2static.ir.program import Program, Value
from dy2static.ir.sharding import is_device_array, sharding_of
from dy2static.ir.types import PYTHON_DTYPES, Dim, Kind, TensorType, type_of

_SAVE_AGAIN = "pass that, or save the function again for this argument."


def mismatch(label: str, expected: str, came: str, fix: str = _SAVE_AGAIN) -> SpecMismatch:
    return SpecMismatch(f"`{label}` should be {expected}, but {came}.", fix)


def describe(given: Any) -> str:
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
            raise mismatch(str(param.name), expected, came or f"it is {describe(data)}", fix)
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
                raise mismatch(str(param.name), f"placed as {sharding}", fault)
    return admitted


def _without_axes(data: Any, stated: TensorType) -> Any:
    """A spec with no axes takes a Python number, a NumPy scalar and an array alike."""
    if type(data) in PYTHON_DTYPES and np.result_type(stated.dtype, data) == stated.dtype:
        data = stated.dtype.type(data)
    if stated.is_array:
        return np.asarray(data) if isinstance(data, np.generic) else data
    return data[()] if type(data) is np.ndarray and not data.ndim else data
