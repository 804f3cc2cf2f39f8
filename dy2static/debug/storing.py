"""Files that hold a Program alone, or one variable."""

from __future__ import annotations

import csv
import io
import math
import os
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dy2static.debug.feeds import read_array
from dy2static.debug.subjects import as_program
from dy2static.export import documents
from dy2static.export.format import archive
from dy2static.export.format.files import PathLike, write_atomically
from dy2static.ir.host import fits
from dy2static.ir.spec import InputSpec, spec_type
from dy2static.ir.types import array_type
from dy2static.ops.core.boxes import unboxed
from dy2static.programs.program import Program


def save_program(program: Any, model_filename: PathLike = "__model__", is_text: bool = False) -> None:
    """Write a Program without the values that it captures, in binary or as readable text."""
    documents.write(model_filename, as_program(program), as_text=is_text)


def load_program(model_filename: PathLike, is_text: bool | None = None) -> Program:
    """The Program of a file from `save_program` or `save`. The file says which form it has; `is_text` checks that."""
    _check_form(model_filename, is_text)
    return documents.read(model_filename).program


def program_type_trans(prog_dir: PathLike, prog_fn: str, is_text: bool | None = None) -> str:
    """Write a binary file again as text, or the reverse, beside it. Gives its name with `.txt` or `.bin` added."""
    source = Path(prog_dir) / prog_fn
    _check_form(source, is_text)
    to_text = not archive.is_text(source)
    name = os.fspath(prog_fn) + (".txt" if to_text else ".bin")
    documents.convert(source, Path(prog_dir) / name, as_text=to_text)
    return name


def _check_form(path: PathLike, is_text: bool | None) -> None:
    if is_text is not None and archive.is_text(path) != is_text:
        raise ValueError(f"{os.fspath(path)}: it is not in the {'text' if is_text else 'binary'} form")


def save_var(np_array: Any, var_name: str, shape_list: Sequence[Any], dtype: Any, save_path: PathLike) -> None:
    """Write one variable as an `.npz` file, if it has this shape and dtype. `None` or -1 stands for any length."""
    array = np.asarray(unboxed(np_array))
    _check_variable(array, f"`{var_name}`", shape_list, dtype)
    write_arrays(save_path, {var_name: array})


def write_arrays(path: PathLike, arrays: Mapping[str, Any]) -> None:
    """As `np.savez`, which would take an array named `file` for its own argument, and would pickle objects."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as bundle:
        for name, data in arrays.items():
            with bundle.open(f"{name}.npy", "w", force_zip64=True) as member:
                try:
                    np.save(member, data, allow_pickle=False)
                except ValueError:
                    raise ValueError(f"`{name}` is not one array, so an .npz file cannot hold it") from None
    write_atomically(path, [buffer.getbuffer()])


def write_table(path: PathLike, arrays: Mapping[str, Any]) -> None:
    """Write arrays side by side as CSV, with a row for each item along their first axis. A number is repeated."""
    tables = {}
    for name, data in arrays.items():
        try:
            tables[name] = np.asarray(data)
        except ValueError:
            raise ValueError(f"`{name}` is not one array, so a CSV file cannot hold it") from None
    counts = {name: len(array) for name, array in tables.items() if array.ndim}
    if len(set(counts.values())) > 1:
        found = ", ".join(f"`{name}` has {count}" for name, count in counts.items())
        raise ValueError(f"the results differ in their number of rows ({found}): choose with --fetch, or write .npz")
    count = max(counts.values(), default=1)
    heading, columns = [], []
    for name, array in tables.items():
        item = array.shape[1:]
        heading += [name + "".join(f"[{place}]" for place in index) for index in np.ndindex(item)]
        columns += list(np.broadcast_to(array, (count, *item)).reshape(count, math.prod(item)).T)
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_cell, heading))
    writer.writerows(map(_cell, row) for row in zip(*columns))
    write_atomically(path, [text.getvalue().encode()])


def _cell(value: object) -> str:
    """A spreadsheet would run text that starts like a formula."""
    is_formula = not isinstance(value, np.number) and str(value).startswith(tuple("=+-@\t\r"))
    return f"'{value}" if is_formula else str(value)


def load_var(var_name: str, shape_list: Sequence[Any], dtype: Any, save_path: PathLike) -> Any:
    """Read what `save_var` wrote, if it has this name, shape and dtype."""
    array = read_array(save_path, var_name)
    _check_variable(array, f"{os.fspath(save_path)}: `{var_name}`", shape_list, dtype)
    return array


def _check_variable(array: Any, subject: str, shape: Sequence[Any], dtype: Any) -> None:
    spec = spec_type(InputSpec(shape, dtype), {})
    if not fits(array, stated := array_type(spec.dtype, spec.shape), {}):
        raise ValueError(f"{subject} should be {stated}, but it is {array.dtype}{list(array.shape)}")
