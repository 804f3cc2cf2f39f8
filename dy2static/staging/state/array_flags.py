"""`array.flags`. An input's are read under guards, and another array's follow from how it was made."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from dy2static import ops
from dy2static.ir.analysis.memory import base_of, is_new
from dy2static.ir.program import Value
from dy2static.ops.core.layout import contiguity
from dy2static.ops.core.standins import StandIn
from dy2static.staging.attempt.session import current

_SHORT_NAMES = {"C": "contiguous", "F": "fortran", "W": "writeable", "A": "aligned", "O": "owndata"}
_SHORT_NAMES |= {"B": "behaved", "CA": "carray", "FA": "farray", "X": "writebackifcopy"}
_SYNONYMS = {"contiguous": "c_contiguous", "fortran": "f_contiguous"}


class Flags(StandIn):
    __slots__ = ("_array",)
    python_type = type(np.empty(0).flags)

    def __init__(self, array: ops.Symbol) -> None:
        self._array = array

    def describe(self) -> str:
        return "the flags of an array"

    def __getitem__(self, key: str) -> Any:
        np.empty(0).flags[key]  # type: ignore[index]  # NumPy checks it
        return self.attribute(_SHORT_NAMES.get(key, key.lower()))

    def attribute(self, name: str) -> Any:
        if type(getattr(np.empty(0).flags, name)) is not bool:
            self.refuse_use(f"`{name}`")
        holds = self._find(_SYNONYMS.get(name, name))
        if holds is None:
            current().refuse(
                f"The flag `{name}` of this array depends on a memory layout that is not fixed.",
                "ask it of an argument.",
            )
        return holds

    def _find(self, name: str) -> bool | None:
        array = self._array
        if (holds := _of_input(array.value, name)) is not None:
            return holds
        if name in ("c_contiguous", "f_contiguous"):
            own, other = (array, array.T) if name == "c_contiguous" else (array.T, array)
            lengths = array.value.tensor.shape
            if (holds := contiguity(own)) is None and contiguity(other) and all(isinstance(n, int) for n in lengths):
                return 0 in lengths or sum(length != 1 for length in lengths) < 2
            return holds
        if name in ("forc", "fnc"):
            in_c, in_fortran = self._find("c_contiguous"), self._find("f_contiguous")
            if name == "forc":
                return in_c or in_fortran or (None if None in (in_c, in_fortran) else False)
            return False if in_c or in_fortran is False else None if None in (in_c, in_fortran) else True
        if name == "aligned":
            return is_new(array.value) or None
        if name == "writeable" and _is_writeable_as_staged(array.value):
            return array.writeable
        return None


def _is_writeable_as_staged(array: Value) -> bool:
    base = base_of(array)
    if base.op and base.op.primitive.name == "if":
        return all(_is_writeable_as_staged(side.yields[base.op.results.index(base)]) for side in base.op.blocks)
    return is_new(base) or _of_input(base, "writeable") is not None


def _of_input(array: Value, name: str) -> bool | None:
    return current().ask_of_inputs(_flag(name), array)


@functools.cache
def _flag(name: str) -> Callable[[Any], bool]:
    return operator.attrgetter(f"flags.{name}")
