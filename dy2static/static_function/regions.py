"""A loop or a callee of a function that runs as object code, staged by itself for as long as that is the faster way."""

from __future__ import annotations

import contextvars
import time
from collections.abc import Callable
from types import FunctionType
from typing import Any

import numpy as np

from dy2static.common import diagnostics
from dy2static.common.errors import ConversionError
from dy2static.ir.analysis.queries import is_array_work
from dy2static.ir.program import Constant
from dy2static.runtime.native.marks import uncounted
from dy2static.runtime.native.sampling import Sampler
from dy2static.staging.opaque import warning_filters
from dy2static.staging.stage import Staged
from dy2static.static_function import routing
from dy2static.static_function.dispatch import MISS
from dy2static.static_function.function_spec import FunctionSpec
from dy2static.static_function.program_cache import CacheEntry, ProgramCache
from dy2static.static_function.restarts import Restarts
from dy2static.static_function.trials import Trial

# Set during a profile, with the caches that regions then use in place of their own.
PROFILED = contextvars.ContextVar[tuple[Sampler, dict[ProgramCache, ProgramCache]] | None]("profiled", default=None)

_INTO_ARRAYS = ("set_item", "full")
_REALS = frozenset({float, np.float16, np.float32, np.float64})
_MOST_BUILDS = 4
_ARRAY_OPS_PER_CALL, _GUARDS_PER_ARRAY_OP = 3, 20  # what takes as long as what, when NumPy does the array ops
_FREE_SECONDS, _SECONDS_TO_STAGE, _MOST_WAITS = 3.0, 2.0, 1000


def _has_nan(values: tuple[Any, ...]) -> bool:
    """A Program would hand back another object for it, and Python's containers go by identity first."""
    for value in values:  # noqa: SIM110 - a generator would take as long as the call itself
        if type(value) in _REALS and value != value:
            return True
    return False


def _names_a_nan(staged: Staged) -> bool:
    """Unless it only goes into arrays, which keep no objects."""
    ops = list(staged.program.body.walk())
    handed = [each for op in ops for block in op.blocks for each in block.yields] + staged.program.body.yields
    handed += [
        each for op in ops if op.primitive.name not in _INTO_ARRAYS and not is_array_work(op) for each in op.operands
    ]
    return _has_nan(tuple(each.data for each in handed if isinstance(each, Constant)))


def _repays_its_call(staged: Staged) -> bool:
    """Whether it does so by its array work alone, however few times its loops go round."""
    cost = _ARRAY_OPS_PER_CALL + len(staged.guards.steps) // _GUARDS_PER_ARRAY_OP
    return sum(map(is_array_work, staged.program.body.walk())) >= cost


class Allowance:
    """The CPU time that one decorated function may spend on compiling regions: a few seconds, and half of the rest."""

    def __init__(self) -> None:
        self._start, self.spent = 0.0, 0.0

    def left(self) -> float:
        self._start = self._start or time.process_time()
        return _FREE_SECONDS + (time.process_time() - self._start - self.spent) / 2 - self.spent


class StagedRegion:
    def __init__(self, backend: str, allowance: Allowance, function: FunctionType, place: str) -> None:
        self._allowance, self.function, self._place = allowance, function, place
        self._own_cache = ProgramCache(FunctionSpec(function, None, is_method=False), backend, True)
        self._is_native = backend == "native"
        self.is_retired, self._why = False, "it has not run."
        self._trial, self._waits = Trial(may_be_short=False, surely_gains=True), 0

    @property
    def _cache(self) -> ProgramCache:
        if not ((profiled := PROFILED.get()) and self._is_native):
            return self._own_cache
        sampler, caches = profiled
        if self._own_cache not in caches:
            caches[self._own_cache] = self._own_cache.compiled_by(sampler.compile_program)
        return caches[self._own_cache]

    def __call__(self, *values: object) -> Any:
        if self.is_retired or _has_nan(values) or warning_filters.are_errors():
            return None
        trial = self._trial
        start = trial.verdict is None and not PROFILED.get() and time.perf_counter()
        if start and trial.is_pythons_turn:
            outcome = self.function(*values)
            trial.note_python(time.perf_counter() - start)
            return self._judged(outcome)
        outcome = self._run(self._cache.fast, values)
        for dispatch in self._cache.earlier if outcome is MISS else ():
            if outcome is MISS and not self.is_retired:
                outcome = self._run(dispatch, values)
        if outcome is MISS:
            entry = None if self.is_retired else self._entry_for(values)
            return None if not entry or (outcome := self._run(entry.dispatch, values)) is MISS else outcome
        if not start:
            return outcome
        trial.note_staged(time.perf_counter() - start)
        return self._judged(outcome)

    def _judged(self, outcome: Any) -> Any:
        if self._trial.verdict:
            self._retire(self._trial.verdict)
        return outcome

    def _run(self, dispatch: Callable[..., Any], values: tuple[object, ...]) -> Any:
        try:
            return dispatch(*values)
        except ConversionError as refusal:
            if not self._cache.left_no_trace(dispatch, refusal):
                raise
            self._retire(refusal.reason)
            return MISS

    def _entry_for(self, values: tuple[object, ...]) -> CacheEntry | None:
        is_waiting = self._allowance.left() < 0
        if not (is_waiting and self._waits) and not self._has_arrays(values):
            self._retire("it uses no arrays.")
            return None
        if is_waiting:
            self._waits, self._why = self._waits + 1, "other regions have used up the time for compiling."
            if self._waits == _MOST_WAITS:
                self._retire(self._why)
            return None
        start, profiled = time.process_time(), PROFILED.get()
        try:
            with uncounted(profiled[0].marks if profiled else None):
                entry = self._cache.entry_for_region(values, _SECONDS_TO_STAGE, self._drawback)
        except Exception as error:  # if it is the user's, object code meets it again, at the right moment
            entry = f"staging it raised {type(error).__name__}."
        self._allowance.spent += time.process_time() - start
        if isinstance(entry, str):
            self._retire(entry)
            return None
        staged, self._why = entry.staged, ""
        surely_gains = not self._is_native or (_repays_its_call(staged) and not routing.calls_python(staged))
        self._trial = Trial(may_be_short=not _repays_its_call(staged), surely_gains=surely_gains)
        return entry

    def _has_arrays(self, values: tuple[object, ...]) -> bool:
        return routing.suits_object_code(values) and routing.uses_arrays(self.function, values)

    def _drawback(self, staged: Staged) -> str | None:
        if staged.taped or self._cache.info().misses > _MOST_BUILDS:
            return "it would be staged again and again."
        if not routing.has_loops(staged) and not _repays_its_call(staged):
            return "it is too short to repay the call."
        if _names_a_nan(staged):
            return "it makes a NaN that Python could tell by identity."
        why = routing.drawback(staged, is_plain=False, is_native=self._is_native) or routing.drawback_in_part(staged)
        return why or Restarts(staged.program).may_be_refused_too_late(in_part=True)

    def _retire(self, why: str) -> None:
        diagnostics.log(1, f"the {self._place} is not staged: {why}")
        self.is_retired, self._why = True, why
        self._own_cache.clear()

    def explain(self) -> str:
        why = self._why
        return f"{self._place}: object code, since {why[0].lower()}{why[1:]}" if why else f"{self._place}: staged"
