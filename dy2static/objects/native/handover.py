"""Moves a call that is under way between the interpreter's variables and a native frame."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dy2static.objects.ir.graph import Block, Op, Variable
from dy2static.objects.ir.inference import Types
from dy2static.objects.ir.types import UNBOUND, Method, Type, type_of
from dy2static.objects.native import abi, emitter
from dy2static.runtime.native.emitter import WORD, Field


def _real(bits: int) -> float:
    return float(struct.unpack("d", struct.pack("q", bits))[0])


_MAKERS: dict[Type, Callable[[int], object]] = {Type.INT: int, Type.FLOAT: _real, Type.BOOL: bool}
_MAKERS |= {Type.NUMPY_INT: np.int64, Type.NUMPY_FLOAT: lambda bits: np.float64(_real(bits)), Type.NUMPY_BOOL: np.bool_}
_MAKERS |= {Type.UNBOUND: lambda bits: UNBOUND}


class Spilled(NamedTuple):
    """Where a variable is. Each of its words that its type leaves open is among those that the code has written out."""

    variable: Variable
    held: Type
    slot: int | None  # in which case its object is not written out


@dataclass(eq=False)
class Departure:
    """A way out of native code, to op number `step` of a block."""

    block: Block
    step: int
    variables: list[Spilled]
    missed: Op | None = None  # which its quick cases did not cover
    surprised: Op | None = None  # by the type of its result

    def read(self, slots: int, words: int) -> dict[Variable, Any]:
        values = {}
        for place, (variable, held, slot) in enumerate(self.variables):
            kind, bits, box = (ctypes.c_int64 * 3).from_address(words + place * emitter.VALUE_SIZE)
            certain = emitter.certain_kind(held)
            kind = kind if certain is None else certain
            box = 0 if not held & Type.OWNER else box if slot is None else abi.read(slots, Field(slot * WORD))
            value = ctypes.cast(box, ctypes.py_object).value if box else _MAKERS[emitter.TYPES[kind]](bits)
            values[variable] = Method(value) if kind == emitter.METHOD else value
        return values


@dataclass(frozen=True)
class Arrival:
    """A way into native code, at the head of a loop. The code takes a reference for each of the `owners`."""

    number: int
    types: Types
    owners: frozenset[Variable]

    def words(self, values: dict[Variable, Any]) -> list[int] | None:
        """None if the code was not compiled for such values."""
        words = []
        for variable, held in self.types.items():
            value = values.get(variable, UNBOUND)
            found = type_of(value)
            if found & Type.HEAP if found in held else found & Type.ANY | found & Type.HEAP and Type.OBJECT in held:
                words += [emitter.OBJECT, 0, id(value)]
            elif found not in held:
                return None
            elif found is Type.METHOD:
                words += [emitter.METHOD, 0, id(value.function)]
            else:
                bits = (
                    struct.unpack("q", struct.pack("d", value))[0]
                    if found in Type.REAL
                    else found in Type.NUMBER and int(value)
                )
                words += [emitter.KINDS[found], bits, id(value) if Type.BOXED in held and found in Type.NUMBER else 0]
        return words if self.types.keys() >= {each for each, value in values.items() if value is not UNBOUND} else None
