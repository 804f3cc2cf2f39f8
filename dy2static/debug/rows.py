"""Reads rows of numbers as people save them. What could be read in two ways is refused, with its line."""

from __future__ import annotations

import csv
import math
import re
from collections.abc import Callable
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dy2static.export.format.files import PathLike
from dy2static.ir.program import Value
from dy2static.ir.types import Dim, DType, TensorType, shapes_may_agree

_REAL = r"(?:(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[+-]?[0-9]{1,4})?|inf|infinity|nan)"
_NUMBER = re.compile(rf"[+-]?{_REAL}", re.IGNORECASE)
_COMPLEX = re.compile(rf"\(?(?:[+-]?{_REAL}(?:[+-]{_REAL}j)?|[+-]?{_REAL}j)\)?", re.IGNORECASE)
_DECIMAL_COMMA = re.compile(r"[+-]?[0-9]+,[0-9]+")
_THOUSANDS = re.compile(r"[+-]?[1-9][0-9]{0,2}(?:,[0-9]{3})+(?:\.[0-9]*)?")
_COMMENT = re.compile(r"\s*#(?![A-Z][^a-z,;\s]*([,;\s]|$))")  # not a spreadsheet's #N/A or #DIV/0!
_TRUTH = {"true": True, "false": False}


class _Line(NamedTuple):
    place: str
    text: str

    def fault(self, complaint: str) -> ValueError:
        return ValueError(f"{self.place}: {complaint}")


def read_number(text: str, param: Value) -> Any:
    """The number that `text` spells, for an input with no axes. None if it is no number, or not for such an input."""
    is_number = _COMPLEX.fullmatch(text) or text.lower() in _TRUTH
    if not is_number or not isinstance(param.type, TensorType) or param.type.shape:
        return None
    return param.dtype.type(_number(text, param.dtype, _Line(f"`{param.name}`", text)))


def read_rows(path: PathLike, wanted: TensorType) -> Any:
    """An array of this type. Each row is one item along the first axis; a vector may also be a single row."""
    try:
        text = Path(path).read_text(encoding="utf-8-sig").replace("\N{MINUS SIGN}", "-")
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8 text, an .npy file or an .npz file") from None
    every = (_Line(f"line {number}", line) for number, line in enumerate(text.split("\n"), 1))
    lines = [line for line in every if re.search(r"[^\s,;]", line.text) and not _COMMENT.match(line.text)]
    if not lines:
        raise ValueError("it holds no numbers")
    rows = list(map(_splitter(lines), lines))
    while all(row[1:] and not row[-1] for row in rows):  # spreadsheets may end every row with a separator
        rows = [row[:-1] for row in rows]
    numbers = []
    for line, row in zip(lines, rows):
        numbers += [_number(cell, wanted.dtype, line) for cell in row]
        if len(row) != len(rows[0]):
            raise line.fault(f"it has {len(row)} numbers, but {lines[0].place} has {len(rows[0])}")
    shape = _shape(len(rows), len(rows[0]), wanted)
    if shape is None:
        raise ValueError(f"its {len(rows)} rows of {len(rows[0])} numbers do not make {wanted}")
    _refuse_commas_within_numbers(lines, wanted)
    return np.array(numbers, wanted.dtype).reshape(shape)


def _splitter(lines: list[_Line]) -> Callable[[_Line], list[str]]:
    """One separator serves the whole file, so that a missing cell or a decimal comma cannot shift a column."""
    marks = {";": ";", "\t": r"[^,\s] *\t\s*[^,\s]", ",": ","}
    separator = next((mark for mark, sign in marks.items() if any(re.search(sign, line.text) for line in lines)), None)

    def split(line: _Line) -> list[str]:
        text = line.text if separator else " ".join(line.text.split())
        try:
            cells = next(csv.reader([text], delimiter=separator or " ", skipinitialspace=True, strict=True))
        except csv.Error as error:
            raise line.fault(f"it cannot be split into cells: {error}") from None
        return [cell.strip() for cell in cells]

    return split


def _number(cell: str, dtype: DType, line: _Line) -> Any:
    if dtype.kind == "b" and cell.lower() in _TRUTH:
        return _TRUTH[cell.lower()]
    if not (_COMPLEX if dtype.kind == "c" else _NUMBER).fullmatch(cell):
        if not cell:
            raise line.fault("a cell is empty: write a number, or `nan`")
        if re.fullmatch(r"[-+0-9.,\s]+", cell):
            fix = "use one separator throughout, a point for decimals, and no mark between thousands"
        else:
            fix = "write `nan` for a missing value, and start a heading with `# `"
        raise line.fault(f"{cell[:40]!r} is not a number: {fix}")
    if dtype.kind in "fc":
        number = complex(cell.strip("()"))
        with np.errstate(over="ignore"):
            rounded = dtype.type(number if dtype.kind == "c" else number.real)
        if np.isinf(rounded) and "inf" not in cell.lower():
            raise line.fault(f"{cell[:40]} is too large for {dtype}")
        return rounded
    exact = Decimal(cell)
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    if not exact.is_finite() or not low <= exact <= high or exact != int(exact):
        raise line.fault(f"{cell[:40]} is not a value of {dtype}")
    return int(exact)


def _shape(rows: int, columns: int, wanted: TensorType) -> tuple[int, ...] | None:
    if wanted.ndim == 0:
        return () if rows == columns == 1 else None
    if wanted.ndim == 1:
        shape: tuple[int, ...] = (rows * columns,) if 1 in (rows, columns) else (rows, columns)
    else:
        item = wanted.shape[1:]
        known = math.prod(extent for extent in item if isinstance(extent, int))
        if sum(isinstance(extent, Dim) for extent in item) > 1:
            raise ValueError(f"rows of numbers cannot say how long the axes of {wanted} are: use an .npy file")
        shape = (rows, *(columns // max(known, 1) if isinstance(extent, Dim) else extent for extent in item))
    lengths = dict(zip(wanted.shape, shape))  # axes with one name have one length
    does_fit = shapes_may_agree(shape, wanted.shape) and shape == tuple(map(lengths.get, wanted.shape))
    return shape if does_fit and math.prod(shape) == rows * columns else None


def _refuse_commas_within_numbers(lines: list[_Line], wanted: TensorType) -> None:
    """`1,5` is two numbers or one. It is two only if one column would not fit the input."""
    patterns = [_THOUSANDS, _DECIMAL_COMMA] if wanted.dtype.kind in "fc" else [_THOUSANDS]
    is_ambiguous = any(all(pattern.fullmatch(line.text.strip()) for line in lines) for pattern in patterns)
    if is_ambiguous and _shape(len(lines), 1, wanted) is not None:
        fix = "separate numbers with spaces, or write each with a decimal point and no comma"
        raise lines[0].fault(f"{lines[0].text.strip()!r} may be one number or several: {fix}")
