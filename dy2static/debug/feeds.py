"""Data for a Program's inputs: from files, or made up."""

from __future__ import annotations

import contextlib
import os
import tokenize
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from dy2static.debug.rows import Dialect, read_rows
from dy2static.export.capture.saved_function import SavedFunction
from dy2static.export.format.files import PathLike, blaming
from dy2static.export.format.structure import Slot
from dy2static.ir.host import fits
from dy2static.ir.program import Program, Value
from dy2static.ir.types import DTYPES, PYTHON_CLASSES, Dim, Kind, TensorType, array_type
from dy2static.programs.running import by_name

_NUMPY_STARTS = (b"\x93NUMPY", b"PK\x03\x04", b"PK\x05\x06")


def _is_numpy_file(path: PathLike) -> bool:
    with open(path, "rb") as file:
        return file.read(6).startswith(_NUMPY_STARTS)


@contextlib.contextmanager
def _opened(path: PathLike) -> Iterator[Any]:
    """An array, or a mapping of names to arrays."""
    with blaming(path), open(path, "rb") as file:
        if not _is_numpy_file(path):
            raise ValueError("it is not an .npy or .npz file")
        try:
            yield np.load(file, allow_pickle=False)
        except (zipfile.BadZipFile, zlib.error, tokenize.TokenError, EOFError, OSError, RuntimeError, MemoryError) as e:
            raise ValueError(f"it is damaged or truncated: {e}") from None


def read_array(path: PathLike, name: str, *, or_only: bool = False) -> Any:
    """The array of an `.npy` file, or the one with this name in an `.npz` file."""
    with _opened(path) as loaded:
        if isinstance(loaded, np.ndarray):
            return loaded
        if name not in loaded.files and not (or_only and len(loaded.files) == 1):
            raise ValueError(f"it holds no array named {name!r}, only {loaded.files}")
        return np.asarray(loaded[name if name in loaded.files else loaded.files[0]])


def read_feed(program: Program, feed: Any, dialect: Dialect | None = None) -> dict[str, Any]:
    """`feed` is as for `Program.run`, but any entry may be a file, and so may the whole, as an `.npz` by name."""
    if isinstance(feed, (str, os.PathLike)):
        feed = dict.fromkeys(_names_in(program, feed), feed)
    params = {value.name: value for value in program.body.params}
    return {
        name: _read_input(entry, params[name], dialect or Dialect()) if isinstance(entry, (str, os.PathLike)) else entry
        for name, entry in by_name(program, feed).items()
    }


def _names_in(program: Program, path: PathLike) -> list[str]:
    """The inputs that a file is for. One that holds a single array with no name is for the first."""
    if _is_numpy_file(path):
        with _opened(path) as loaded:
            if not isinstance(loaded, np.ndarray):
                return list(by_name(program, dict.fromkeys(loaded.files)))
    arrays = [str(value.name) for value in program.inputs if isinstance(value.type, TensorType) and value.type.is_array]
    if len(arrays) != 1:
        raise ValueError(f"{os.fspath(path)}: it holds one array, so say which of the inputs {arrays} it is for")
    return arrays


def _read_input(path: PathLike, param: Value, dialect: Dialect) -> Any:
    with blaming(path):
        if not isinstance(param.type, TensorType):
            raise ValueError(f"`{param.name}` is not an array, so no file can give it")
        stated = array_type(param.dtype, param.type.shape)
        if not _is_numpy_file(path):
            return read_rows(path, stated, dialect)
        array = read_array(path, str(param.name), or_only=True)
        converted = _converted(array, stated)
        if not fits(converted, stated, {}):
            fix = "" if converted.dtype == param.dtype else f": to round it, save its `.astype('{param.dtype}')`"
            found = f"{array.dtype}{list(array.shape)}"
            raise ValueError(f"`{param.name}` should be {param.type}, but this is {found}{fix}")
        return converted


def _converted(array: Any, stated: TensorType) -> Any:
    """The array in the stated dtype, if that changes no value."""
    if array.dtype.newbyteorder("=") not in DTYPES or (array.dtype.kind == "c" and stated.dtype.kind != "c"):
        return array
    with np.errstate(all="ignore"):
        converted = array.astype(stated.dtype)
        back = (converted if array.dtype.kind == "c" else converted.real).astype(array.dtype)
    is_exact = np.array_equal(array, back, equal_nan=True) and np.array_equal(array, converted, equal_nan=True)
    return converted if is_exact else array


def default_feed(saved: SavedFunction) -> dict[str, Any]:
    """The inputs that the function has default values for."""
    inputs, parameters = saved.program.inputs, saved.signature.parameters
    return {
        str(inputs[slot.index].name): parameters[name].default
        for name, slot in saved.arguments.items()
        if isinstance(slot, Slot) and parameters[name].default is not parameters[name].empty
        if fits(parameters[name].default, inputs[slot.index].type, {})
    }


def random_feed(program: Program, given: Mapping[str, Any], batch_size: int) -> dict[str, Any]:
    """Data for the inputs that are not given. An open length is `batch_size`, unless a given input settles it."""
    rng, lengths, made = np.random.default_rng(0), dict[Any, int](), dict[str, Any]()
    for value in program.inputs:
        if value.name in given and isinstance(value.type, TensorType):
            lengths.update(zip(value.type.shape, np.shape(given[str(value.name)])))
    for value in (value for value in program.inputs if value.name not in given):
        if not isinstance(value.type, TensorType):
            data: Any = rng
        elif value.type.kind is Kind.PYTHON:
            data = PYTHON_CLASSES[value.dtype](1)
        else:
            shape = [lengths.get(e, batch_size) if isinstance(e, Dim) else e for e in value.type.shape]
            drawn = rng.random(shape) if value.dtype.kind in "fc" else rng.integers(0, 2, shape)
            data = np.asarray(drawn).astype(value.dtype)
        made[str(value.name)] = data
    return made
