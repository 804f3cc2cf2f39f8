#!/usr/bin/env python3
"""Time a program for each optimisation with it switched off and on, in CPU time on one thread.

    python benchmarks/optimizations.py [NAME ...]

Prints the gains in docs/optimizations.md: the best warm call with an optimisation off, over the best with it on.
"""

from __future__ import annotations

import copy
import functools
import os
import sys
import time
import timeit
from collections.abc import Callable
from typing import Any
from unittest import mock

os.environ |= {"DY2STATIC_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}

from optimization_cases import CASES, Case, after_other_work

from dy2static import to_static

ROUNDS, SECONDS_PER_ROUND = 11, 0.001


def warm_call(case: Case, disabled: str) -> Callable[[], Any]:
    call = functools.partial(to_static(case.function, input_spec=case.input_spec), *copy.deepcopy(case.arguments))
    with mock.patch.dict(os.environ, DY2STATIC_DISABLE=disabled):
        call()
    return call


def ratio(*calls: Callable[[], Any]) -> float:
    """Of the best times of two calls, which take turns so that both meet the same noise."""
    timers = [timeit.Timer(call, timer=time.thread_time) for call in calls]
    number = int(SECONDS_PER_ROUND / timers[0].timeit(1)) + 1
    first, second = map(min, zip(*([timer.timeit(number) for timer in timers] for _ in range(ROUNDS))))
    return first / second


def main() -> None:
    for name in sys.argv[1:] or CASES:
        case = CASES[name]
        gain = ratio(warm_call(case, name), warm_call(case, ""))
        print(f"{name:28}{case.function.__name__:20}{gain:.2f}", flush=True)
    short = warm_call(after_other_work(1), "")
    for disabled in ("", "scalar_pipeline"):
        slowdown = ratio(warm_call(after_other_work(200), disabled), short)
        print(f"A loop in a long function over that in a short one, with {disabled or 'nothing'} off: {slowdown:.2f}")


if __name__ == "__main__":
    main()
