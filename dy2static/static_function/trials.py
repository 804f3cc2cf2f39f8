"""Times a region's first runs, to find whether its Program is worth the way in and out."""

from __future__ import annotations

import statistics

_WORTH_A_CALL, _SURELY_WORTH_IT = 10e-6, 500e-6  # seconds
_RUNS, _PAIRS = 20, 7
_CLEAR_GAIN = 3


class Trial:
    """After some runs of the Program alone, Python takes turns with it, unless that `surely_gains`.

    `verdict` is None while the trial goes on, and then says why the Program is to go, or is empty.
    """

    def __init__(self, *, may_be_short: bool, surely_gains: bool) -> None:
        self._may_be_short, self._surely_gains = may_be_short, surely_gains
        self._staged, self._python, self._short_runs = list[float](), list[float](), 0
        self.verdict = "" if surely_gains and not may_be_short else None

    @property
    def is_pythons_turn(self) -> bool:
        return not self._surely_gains and len(self._staged) - _RUNS > len(self._python)

    def note_staged(self, seconds: float) -> None:
        self._short_runs = self._short_runs + 1 if self._may_be_short and seconds < _WORTH_A_CALL else 0
        if not self._surely_gains:
            self._staged.append(seconds)
        if self._short_runs == _RUNS:
            self.verdict = "it is too short to repay the call."
        elif len(self._staged) == _RUNS and statistics.median(self._staged) > _SURELY_WORTH_IT:
            self._end()

    def note_python(self, seconds: float) -> None:
        self._python.append(seconds)
        staged, python = statistics.median(self._staged[_RUNS:]), statistics.median(self._python)
        if len(self._python) == _PAIRS and python < staged:
            self.verdict = "its Program has proved slower than Python."
        elif len(self._python) == _PAIRS or python > _CLEAR_GAIN * staged:
            self._end()

    def _end(self) -> None:
        """Runs may still become short."""
        self._surely_gains, self.verdict = True, None if self._may_be_short else ""
        self._staged.clear()
