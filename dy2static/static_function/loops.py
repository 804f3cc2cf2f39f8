"""A loop of a function that runs as object code, staged by itself for as long as that is the faster way."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator
from types import FunctionType
from typing import Any

import numpy as np

from dy2static.common import diagnostics
from dy2static.common.errors import ConversionError
from dy2static.ir.analysis.queries import is_array_work
from dy2static.ir.program import Constant
from dy2static.staging.stage import Staged
from dy2static.static_function import routing
from dy2static.static_function.dispatch import MISS
from dy2static.static_function.function_spec import FunctionSpec
from dy2static.static_function.program_cache import CacheEntry, ProgramCache

_INTO_ARRAYS = ("set_item", "full")
_MOST_BUILDS, _MOST_LOOPS = 4, 24
_TRIAL_RUNS, _WORTH_A_CALL = 20, 10e-6  # seconds


def _is_nan(value: object) -> bool:
    """A Program would hand back another object for it, and Python's containers go by identity first."""
    return isinstance(value, (float, np.floating)) and math.isnan(value)


def _names_a_nan(staged: Staged) -> bool:
    """Unless it only goes into arrays, which keep no objects."""
    ops = list(staged.program.body.walk())
    handed = [each for op in ops for block in op.blocks for each in block.yields] + staged.program.body.yields
    handed += [
        each for op in ops if op.primitive.name not in _INTO_ARRAYS and not is_array_work(op) for each in op.operands
    ]
    return any(isinstance(each, Constant) and _is_nan(each.data) for each in handed)


class StagedLoop:
    """`turns` counts the loops of one decorated function, which bounds the time to compile it."""

    def __init__(self, backend: str, turns: Iterator[int], function: FunctionType) -> None:
        self._turns = turns
        self._function, self._line = function, function.__code__.co_firstlineno
        self._cache = ProgramCache(FunctionSpec(function, None, is_method=False), backend, True)
        self.is_retired, self._why = False, "it has not run."
        self._short_runs = 0

    def __call__(self, *values: object) -> Any:
        start = time.perf_counter()
        if any(map(_is_nan, values)):
            return None
        outcome = MISS if self.is_retired else self._run(self._cache.fast, values)
        if outcome is MISS and not self.is_retired and (entry := self._entry_for(values)):
            return None if (outcome := self._run(entry.dispatch, values)) is MISS else outcome
        self._short_runs = self._short_runs + 1 if time.perf_counter() - start < _WORTH_A_CALL else 0
        if self._short_runs == _TRIAL_RUNS:
            self._retire("it is too short to repay the call.")
        return None if outcome is MISS else outcome

    def _run(self, dispatch: Callable[..., Any], values: tuple[object, ...]) -> Any:
        try:
            return dispatch(*values)
        except ConversionError as refusal:
            if self._cache.has_effects_in(dispatch):
                raise
            self._retire(refusal.reason)
            return MISS

    def _entry_for(self, values: tuple[object, ...]) -> CacheEntry | None:
        why: str | None = "it uses no arrays."
        has_arrays = routing.suits_object_code(values) and routing.uses_arrays(self._function, values)
        if has_arrays and not self._cache.info().misses and next(self._turns) >= _MOST_LOOPS:
            why = f"{_MOST_LOOPS} other loops have been staged or tried."
        elif has_arrays:
            try:
                staged = (entry := self._cache.entry_for_loop(values)).staged
                why = staged.refusal.reason if staged.refusal else routing.drawback(staged, is_plain=False)
                why = why or ("it makes a NaN that Python could tell by identity." if _names_a_nan(staged) else None)
                is_costly = staged.taped or self._cache.info().misses > _MOST_BUILDS
                why = why or ("it would be staged again and again." if is_costly else None)
            except Exception as error:  # if it is the user's, object code meets it again, at the right moment
                why = f"staging it raised {type(error).__name__}."
        if why:
            self._retire(why)
            return None
        self._why = ""
        return entry

    def _retire(self, why: str) -> None:
        diagnostics.log(1, f"the loop at line {self._line} of {self._function.__name__} is not staged: {why}")
        self.is_retired, self._why = True, why
        self._cache.clear()

    def explain(self) -> str:
        place = f"loop at line {self._line} of {self._function.__qualname__}"
        return f"{place}: object code, since {self._why[0].lower()}{self._why[1:]}" if self._why else f"{place}: staged"
