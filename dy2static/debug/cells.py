"""Reads the text of one cell of a table: a number, a missing value or a word."""

from __future__ import annotations

import re
from decimal import Decimal

import numpy as np

from dy2static.ir.types import DType

_REAL = r"(?:(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[+-]?[0-9]{1,4})?|inf|infinity|nan)"
_NUMBER = re.compile(rf"[+-]?{_REAL}", re.IGNORECASE)
_COMPLEX = re.compile(rf"\(?(?:[+-]?{_REAL}(?:[+-]{_REAL}j)?|[+-]?{_REAL}j)\)?", re.IGNORECASE)
_QUANTITY = re.compile(r"\W*[0-9]+([.,][0-9]+)?(?![.0-9])|#[A-Z]")  # such as `5 kg`, or a spreadsheet's `#DIV/0!`
_GROUPED = {
    decimal: re.compile(rf"[+-]?[1-9][0-9]{{0,2}}([{marks}'\u2019\s])[0-9]{{3}}(?:\1[0-9]{{3}})*(?:[{decimal}][0-9]*)?")
    for decimal, marks in ((".", ","), (",", "."))
}
_TRUTH = {"true": True, "false": False}
MISSING = frozenset({"", "NA", "N/A", "n/a", "#N/A", "NULL", "null", "None"})


def is_plain_number(cell: str) -> bool:
    return bool(_COMPLEX.fullmatch(cell)) or cell.lower() in _TRUTH


def is_number(cell: str) -> bool:
    """With either decimal mark."""
    return is_plain_number(cell) or any(is_plain_number(plain(cell, decimal)) for decimal in ".,")


def is_word(cell: str) -> bool:
    """Whether it may be a name, rather than a value that is mistyped."""
    return any(map(str.isalpha, cell)) and not (cell in MISSING or _QUANTITY.match(cell) or is_number(cell))


def has_thousands(cell: str, decimal: str) -> bool:
    return bool(_GROUPED[decimal].fullmatch(cell))


def plain(cell: str, decimal: str) -> str:
    """As Python spells it. What is no number with this decimal mark is none afterwards."""
    if grouped := _GROUPED[decimal].fullmatch(cell):
        cell = cell.replace(grouped[1], "")
    return cell if decimal == "." else cell.translate({ord(","): ".", ord("."): ","})


def number(cell: str, dtype: DType, decimal: str = ".") -> complex | np.number:
    """The cell's value, which the dtype holds."""
    if cell in MISSING:
        if dtype.kind not in "fc":
            raise ValueError(f"a cell is {repr(cell) if cell else 'empty'}, and {dtype} has no NaN for a missing value")
        return float("nan")
    if dtype.kind == "b" and cell.lower() in _TRUTH:
        return _TRUTH[cell.lower()]
    text = plain(cell, decimal)
    if not (_COMPLEX if dtype.kind == "c" else _NUMBER).fullmatch(text):
        is_mispunctuated = re.fullmatch(r"[-+0-9.,\s]+", cell)
        fix = ": use one separator and one decimal mark throughout, or name them with --separator and --decimal"
        raise ValueError(f"{cell[:40]!r} is not a number{fix if is_mispunctuated else ''}")
    if dtype.kind in "fc":
        value = complex(text.strip("()"))
        with np.errstate(over="ignore"):
            rounded: np.number = dtype.type(value if dtype.kind == "c" else value.real)
        if np.isinf(rounded) and "inf" not in text.lower():
            raise ValueError(f"{cell[:40]} is too large for {dtype}")
        return rounded
    exact = Decimal(text)
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    if not exact.is_finite() or not low <= exact <= high or exact != int(exact):
        raise ValueError(f"{cell[:40]} is not a value of {dtype}")
    return int(exact)
