"""Reads tables of numbers as people save them.

Where a table can be read in several ways, the input's shape chooses. If it cannot, the message names the line, and the
option that does.
"""

from __future__ import annotations

import csv
import itertools
import math
import os
import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dy2static.debug import cells
from dy2static.export.format.files import PathLike
from dy2static.ir.program import Value
from dy2static.ir.types import Dim, TensorType, shapes_may_agree

_COMMENT = re.compile(r"\s*#(?![A-Z][^a-z,;\s]*([,;\s]|$))")  # not a spreadsheet's #N/A or #DIV/0!
_SEPARATOR_LINE = re.compile(r'"?sep=(.)"?\W*', re.IGNORECASE)
_SEPARATORS = {";": ";", "|": r"\|", "\t": r"(^|[^,\s]) *\t", ",": ","}  # each with its sign, the surest first
_WHOLE = re.compile(r"[+-]?[0-9]+")


@dataclass(frozen=True)
class Dialect:
    """What the user has said about a file, by the options of the same names. None leaves it to the file."""

    header: bool | None = None
    index: bool | None = None
    separator: str | None = None
    decimal: str | None = None
    columns: int | None = None
    empty_rows: str | None = None
    encoding: str | None = None


class _Row(NamedTuple):
    line: int
    text: str
    cells: list[str]

    def fault(self, complaint: str) -> ValueError:
        return ValueError(f"line {self.line}: {complaint}")

    @property
    def quoted(self) -> str:
        return repr(self.text.strip()[:40])

    @property
    def filled(self) -> int:
        """The number of cells, less the empty ones at the end."""
        return max((place for place, cell in enumerate(self.cells, 1) if cell), default=0)

    @property
    def is_blank(self) -> bool:
        return not any(self.cells) and self.text.strip() != '""'  # which is how a lone missing value is written


class _Reading(NamedTuple):
    """Which part of the rows of numbers is the data."""

    first_row: int
    first_column: int
    end_column: int
    keeps_blanks: bool


def read_number(text: str, param: Value) -> np.generic | None:
    """The number that `text` spells, for an input with no axes. None if it is no number, or not for such an input."""
    if not cells.is_plain_number(text) or not isinstance(param.type, TensorType) or param.type.shape:
        return None
    try:
        value: np.generic = param.dtype.type(cells.number(text, param.dtype))
    except ValueError as error:
        raise ValueError(f"`{param.name}`: {error}") from None
    return value


def read_rows(path: PathLike, wanted: TensorType, dialect: Dialect) -> NDArray[np.generic]:
    """An array of this type. Each row is one item along the first axis; a vector may also be a single row."""
    try:
        text = Path(path).read_text(encoding=dialect.encoding or "utf-8")
    except (UnicodeError, LookupError):
        complaint = f"it is not {dialect.encoding or 'UTF-8'} text, an .npy file or an .npz file"
        raise ValueError(f"{complaint}: name a text's encoding with --encoding, such as utf-16 or cp1252") from None
    separator, rows = _split(text.removeprefix("\ufeff").replace("\N{MINUS SIGN}", "-"), dialect)
    table = _Table(rows, separator, wanted, dialect)
    reading = table.reading()
    array = table.array(reading)
    for doubt in table.doubts(reading):
        warnings.warn(f"{os.fspath(path)}: {doubt}", stacklevel=2)
    return array


def _split(text: str, dialect: Dialect) -> tuple[str, list[_Row]]:
    """One separator serves the whole file, so that a missing cell or a decimal comma cannot shift a column."""
    lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if not _COMMENT.match(line)]
    while lines and not lines[-1][1].strip():
        lines.pop()
    separator = dialect.separator
    if lines and (stated := _SEPARATOR_LINE.fullmatch(lines[0][1])):
        separator, lines = separator or stated[1], lines[1:]
    separator = separator or _separator([line for _, line in lines], dialect.decimal)
    rows = []
    for number, line in lines:
        spaced = " ".join(line.split()) if separator == " " else line
        try:
            parts = next(csv.reader([spaced], delimiter=separator, skipinitialspace=True, strict=True))
        except csv.Error:
            parts = [line]  # a title may hold any quotes, and a row of numbers is refused later
        rows.append(_Row(number, line, [part.strip() for part in parts]))
    return separator, rows


def _separator(lines: Sequence[str], decimal: str | None) -> str:
    """A title has punctuation of its own, so the lines with no word decide, or else the last."""
    numeric = [line for line in lines if not any(map(cells.is_word, re.split(r'[\s,;|"]+', line)))]
    unquoted = [re.sub(r'"[^"]*"', "0", line) for line in [*numeric, *lines[-1:]]]
    signs = {mark: sign for mark, sign in _SEPARATORS.items() if mark != decimal}
    found = next((mark for mark, sign in signs.items() if any(re.search(sign, line) for line in unquoted)), " ")
    is_indented = found == "\t" and not any(re.search(r"[^,\s] *\t", line) for line in unquoted)
    return _separator([line.strip() for line in lines], decimal) if is_indented else found


class _Table:
    """The rows of numbers, and the heading above them if there is one."""

    def __init__(self, rows: Sequence[_Row], separator: str, wanted: TensorType, dialect: Dialect) -> None:
        self._separator, self._wanted, self._dialect = separator, wanted, dialect
        start = _first_numbers(rows, dialect.index)
        self._width = len(rows[start].cells)
        self._heading = self._heading_among([row for row in rows[:start] if not row.is_blank], rows[start].filled)
        if dialect.header and self._heading is None:
            self._heading, start = rows[start], start + 1
        self._rows = list(itertools.dropwhile(lambda row: not row.text.strip(), rows[start:]))
        above = itertools.takewhile(lambda row: row.is_blank and bool(row.text.strip()), reversed(rows[:start]))
        self._rows[:0] = reversed(list(above))
        self._full = [row for row in self._rows if not row.is_blank]
        if not self._full:
            raise ValueError("it holds no numbers below its heading")
        if self._heading is not None and dialect.header is False:
            raise self._heading.fault(f"{self._heading.quoted} is not a row of numbers, but --no-header was given")
        self._width = len(self._full[0].cells)
        for row in self._full:
            if len(row.cells) != self._width:
                complaint = f"it has {len(row.cells)} cells, but line {self._full[0].line} has {self._width}"
                raise row.fault(
                    complaint + self._comma_hint()
                    if any(map(cells.is_number, row.cells))
                    else f"{row.quoted} is not a row of numbers"
                )

    def _heading_among(self, rows: Sequence[_Row], width: int) -> _Row | None:
        """Of the rows above the numbers. None of them may be a row of numbers with a mistake in it."""
        wide = [row for row in rows if row.filled >= max(width - 1, min(width, 2))]
        named = [row for row in wide if any(map(cells.is_word, row.cells)) and not any(map(cells.is_number, row.cells))]
        for row in reversed(rows):
            if row in (named or (wide if self._dialect.header else ())):
                return row
            has_numbers, is_narrow = any(map(cells.is_number, row.cells)), row not in wide
            is_title = cells.is_word(row.cells[0]) and (not has_numbers or len(row.cells) != self._width)
            if not is_title and not (is_narrow and not has_numbers):
                wrong = next((cell for cell in row.cells if not _is_value(cell)), row.text)
                raise row.fault(f"{wrong[:40]!r} is not a number{'' if named else ': for a heading, pass --header'}")
        return None

    def _comma_hint(self) -> str:
        may_be_decimal = self._separator == "," and all(cells.is_number(row.text.strip()) for row in self._full)
        return ": if each line is one number, pass --decimal , or --separator ';'" if may_be_decimal else ""

    # The ways to read it

    def reading(self) -> _Reading:
        blanks = {"nan": [True], "skip": [False], None: [False, True] if self._wanted.dtype.kind in "fc" else [False]}
        choices = self._first_rows(), self._first_columns(), self._end_columns(), blanks[self._dialect.empty_rows]
        readings = list(itertools.starmap(_Reading, itertools.product(*choices)))
        if self._dialect.columns is not None:
            readings = [each for each in readings if each.end_column - each.first_column == self._dialect.columns]
            if not readings:
                raise self._full[0].fault(f"its {self._width} cells do not make --columns {self._dialect.columns}")
        fitting = [each for each in readings if _shape(*self._size(each), self._wanted) is not None]
        if not fitting:
            rows, columns = self._size(readings[0])
            raise ValueError(f"its {rows} rows of {columns} numbers do not make {self._wanted}{self._comma_hint()}")
        self._refuse_to_choose(fitting)
        return fitting[0]

    def _size(self, reading: _Reading) -> tuple[int, int]:
        return len(self._data(reading)), reading.end_column - reading.first_column

    def _data(self, reading: _Reading) -> list[_Row]:
        rows = self._rows[self._rows.index(self._full[0]) + 1 :] if reading.first_row else self._rows
        is_column = self._width == 1  # in which an empty cell is an empty line
        return [row for row in rows if not row.is_blank or (reading.keeps_blanks and (is_column or row.cells[1:]))]

    def _first_rows(self) -> list[int]:
        """pandas heads columns that have no names with 0, 1, 2, after an empty cell if it writes its index."""
        first = self._full[0].cells[: self._full[0].filled]
        if self._heading or self._dialect.header is False or len(self._full) == 1:
            return [0]
        if first[1:] and first[0] == "" and _counts(first[1:], 0):
            return [1] if _counts([row.cells[0] for row in self._full[1:]], 0) else [0, 1]
        return [0, 1] if _counts(first, 0) else [0]

    def _first_columns(self) -> list[int]:
        """pandas and R write the rows' labels first, under an empty heading or none."""
        if self._dialect.index is not None:
            return [int(self._dialect.index)]
        is_numbered = 1 in self._first_rows()
        heading, labels = self._full[0] if is_numbered else self._heading, [row.cells[0] for row in self._full]
        if heading is None or self._width == 1:
            return [0]
        lacks_one = len(heading.cells) == self._width - 1 and self._full[0].filled == self._width
        if heading.cells[0] not in ("", "Unnamed: 0"):
            return [0, 1] if lacks_one and (_counts(labels, 0) or _counts(labels, 1)) else [0]
        labels = labels[is_numbered:]
        return [1] if _counts(labels, 0) or _counts(labels, 1) or not any(map(_is_value, labels)) else [0, 1]

    def _end_columns(self) -> list[int]:
        """An empty last column holds missing values, or only shows that a separator ends each row."""
        filled = max(1, *(row.filled for row in self._full))
        if self._heading and self._dialect.columns is None and filled <= self._heading.filled <= self._width:
            return [self._heading.filled]
        has_nan = self._wanted.dtype.kind in "fc"
        return list(range(filled, self._width + 1)) if has_nan else [filled]

    def _refuse_to_choose(self, fitting: Sequence[_Reading]) -> None:
        first = self._full[0]
        first_rows, first_columns, end_columns, _ = map(set, zip(*fitting))
        if len(first_rows) > 1 and not self._is_column_of_integers():
            raise first.fault(f"{first.quoted} may be pandas' heading or data: pass --header or --no-header")
        if len(first_columns) > 1:
            complaint = "the first column has no name, so it may be row labels or data"
            raise (self._heading or first).fault(f"{complaint}: pass --index or --no-index")
        if len(end_columns) > 1:
            fewest, most = (extreme(end_columns) - fitting[0].first_column for extreme in (min, max))
            fix = f"pass --columns {most} to read it as NaN, or --columns {fewest} to leave it out"
            raise first.fault(f"the last column is empty in every row: {fix}")
        if self._may_be_one_column():
            fix = "pass --separator , for several, --decimal , for a decimal comma, or --separator ';' --decimal ."
            raise first.fault(f"{first.quoted} may be one number or several: {fix} for thousands")

    def _may_be_one_column(self) -> bool:
        """Whether the commas that split the rows may all be within numbers."""
        is_named = self._heading and len(self._heading.cells) == self._width
        if self._separator != "," or self._width == 1 or is_named or self._dialect.separator or self._dialect.decimal:
            return False
        is_one = cells.is_number if self._wanted.dtype.kind in "fc" else lambda text: cells.has_thousands(text, ".")
        fits = _shape(len(self._full), 1, self._wanted) is not None
        return fits and all(is_one(row.text.strip()) and row.cells[-1] for row in self._full)

    def _is_column_of_integers(self) -> bool:
        """Such a column starts with 0 too often for that to be refused."""
        return self._width == 1 and any(_WHOLE.fullmatch(row.cells[0]) for row in self._full[1:])

    def doubts(self, reading: _Reading) -> list[str]:
        """What was read in the likelier of two ways that fit."""

        def differs(other: _Reading) -> bool:
            return self._size(other) != self._size(reading) and _shape(*self._size(other), self._wanted) is not None

        doubts = []
        if 1 in self._first_rows() and differs(reading._replace(first_row=1)):
            fix = "pass --header if it is pandas' heading, or else --no-header"
            doubts.append(f"line {self._full[0].line}: the 0 was read as data: {fix}")
        with_blanks = reading._replace(keeps_blanks=True)
        if self._wanted.dtype.kind in "fc" and not self._dialect.empty_rows and differs(with_blanks):
            line = next(row.line for row in self._data(with_blanks) if row.is_blank)
            doubts.append(f"line {line}: an empty row was skipped: pass --empty-rows nan or --empty-rows skip")
        return doubts

    # The numbers

    def array(self, reading: _Reading) -> NDArray[np.generic]:
        part, dtype = slice(reading.first_column, reading.end_column), self._wanted.dtype
        rows = [
            row._replace(cells=([""] * self._width if row.is_blank else row.cells)[part]) for row in self._data(reading)
        ]
        decimal, numbers = self._dialect.decimal or self._decimal(rows), []
        for row in rows:
            try:
                numbers += [cells.number(cell, dtype, decimal) for cell in row.cells]
            except ValueError as error:
                is_label = not reading.first_column and row.cells[1:] and not _is_value(row.cells[0])
                raise row.fault(f"{error}{' (--index leaves out a column of labels)' if is_label else ''}") from None
        return np.array(numbers, dtype).reshape(_shape(*self._size(reading), self._wanted))

    def _decimal(self, rows: Sequence[_Row]) -> str:
        """The decimal mark, by the first number that has only one reading."""
        marked = [(row, cell) for row in rows for cell in row.cells if "," in cell or "." in cell]
        if self._separator != ";" and not any("," in cell for _, cell in marked):
            return "."
        for _, cell in marked:
            marks = [mark for mark in ".," if cells.is_plain_number(cells.plain(cell, mark))]
            if len(marks) == 1:
                return marks[0]
        unclear = [(row, cell) for row, cell in marked if cells.is_number(cell)]
        used = {mark for _, cell in unclear for mark in ".," if mark in cell}
        has_three_places = len(marked) == sum(cell not in cells.MISSING for row in rows for cell in row.cells)
        if not unclear or (
            self._separator == ";" and self._wanted.dtype.kind == "f" and has_three_places and len(used) == 1
        ):
            return min(used, default=".")
        row, cell = unclear[0]
        raise row.fault(f"the mark in {cell!r} may be for decimals or thousands: pass --decimal . or --decimal ,")


def _is_value(cell: str) -> bool:
    return cell in cells.MISSING or cells.is_number(cell)


def _counts(texts: Sequence[str], start: int) -> bool:
    return bool(texts) and all(text == str(number) for number, text in enumerate(texts, start))


def _first_numbers(rows: Sequence[_Row], index: bool | None) -> int:
    """The place of the first row that holds only values, after a label if rows may have one."""
    for start in [1] if index else [0, 1]:
        for place, row in enumerate(rows):
            is_filled = any(row.cells[1:]) if start else not row.is_blank
            if is_filled and all(map(_is_value, row.cells[start:])):
                return place
    for row in rows:
        if not row.is_blank and not all(cells.is_word(cell) or not cell for cell in row.cells):
            wrong = next(cell for cell in [*row.cells, row.text] if not _is_value(cell) or cell is row.text)
            fix = "remove any column of text, and use one separator throughout or name it with --separator"
            raise row.fault(f"{wrong[:40]!r} is not a number, and no row holds only numbers: {fix}")
    raise ValueError("it holds no numbers")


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
