"""Numbers whose type depends on the path taken, such as `total` after `total = 0; for v in x: total += v`.

Such a number is a choice with an option for each type. Each option that is not a constant has a payload, and
every payload holds the chosen number, cast to its own dtype:

    Path          tag   float64 payload
    no iteration   0    0.0
    some           1    the sum

So a use that converts the number anyway, as `total + v` does, reads one payload and no tag. `if_conversion` finds
those uses, and dead-code removal then drops the tags and payloads that nothing reads.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from dy2static import ops
from dy2static.ir import primitives
from dy2static.ir.program import Value
from dy2static.ir.types import DType, Kind, TensorType, type_of
from dy2static.ops.core.symbols import INT64_MAX, INT64_MIN
from dy2static.staging.attempt.session import current

_TOWER = {"b": 0, "i": 1, "u": 1, "f": 2, "c": 3}


@dataclass(frozen=True)
class Chosen:
    """The number that a choice holds on one side of a test of its tag, and all of that choice's payloads."""

    number: Value
    payloads: Mapping[DType, Value]


def number_type(value: Any) -> TensorType | None:
    """The type of a Python number or NumPy scalar that an IR value can hold. None for anything else."""
    found = value.value.type if type(value) is ops.Symbol else type_of(value)
    if not isinstance(found, TensorType) or found.is_array:
        return None
    return None if type(value) is int and not INT64_MIN <= value <= INT64_MAX else found


def fills(number: DType, payload: DType) -> bool:
    """Whether a payload holds a number of this dtype. One of a lower kind holds zero instead."""
    return _TOWER[number.kind] <= _TOWER[payload.kind]


def holds_exactly(payload: DType, number: Any) -> bool:
    value = ops.to_value(number)
    return fills(value.dtype, payload) and bool(as_type(value, TensorType(payload)).data.item() == number)  # type: ignore[attr-defined]


def breadth(dtype: DType) -> tuple[int, int]:
    """A key that orders dtypes from the narrowest to the widest."""
    return _TOWER[dtype.kind], dtype.itemsize


def widest(types: Iterable[TensorType]) -> TensorType:
    return max(types, key=lambda each: (breadth(each.dtype), each.kind is Kind.SCALAR))


def payloads(options: Iterable[Any]) -> dict[DType, Value]:
    """One payload for each dtype among the options of a choice."""
    found: dict[DType, Value] = {}
    for option in options:
        if type(option) is ops.Symbol and number_type(option):
            found.setdefault(option.value.dtype, option.value)
    return found


def as_type(number: Value, wanted: TensorType) -> Value:
    if number.type == wanted:
        return number
    return current().builder.emit(primitives.cast, number, dtype=wanted.dtype, kind=wanted.kind)
