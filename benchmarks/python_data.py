#!/usr/bin/env python3
"""The programs of everyday.py at two sizes: speed, the time to compile, and the growth of time and memory.

python benchmarks/python_data.py [NAME ...]
"""

from __future__ import annotations

import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import everyday
import overheads

import dy2static

_CALLS = 5


class Measure(NamedTuple):
    warm: float
    compiling: float  # what the first two calls take beyond warm ones
    megabytes: float  # the process's peak


def _seconds(function: Callable[..., Any], name: str) -> float:
    arguments = everyday.CASES[name]()[1]
    start = time.process_time()
    function(*arguments)
    return time.process_time() - start


def _measure(name: str, scale: int, is_compiled: bool, cache: str) -> Measure:
    os.environ["DY2STATIC_CACHE_DIR"] = cache
    function = everyday.CASES[name]()[0]
    function, everyday.SCALE = dy2static.to_static(function) if is_compiled else function, scale
    first, warm = [_seconds(function, name) for _ in range(2)], min(_seconds(function, name) for _ in range(_CALLS))
    return Measure(warm, sum(first) - 2 * warm, overheads.megabytes("VmHWM"))


def measure(name: str, scale: int, is_compiled: bool) -> Measure:
    """In a process of its own, with an empty disk cache."""
    with tempfile.TemporaryDirectory() as cache, multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(_measure, (name, scale, is_compiled, cache))


def report(names: list[str] | None = None) -> list[str]:
    """The rows of a Markdown table."""
    os.environ.update({f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "DY2STATIC")})
    headings = ["Speed", "Compiling, s", "At ten times, s", "Growth", "Python's", "More memory, MB", "Python's, MB"]
    lines, speeds = [f"| Program | {' | '.join(headings)} |", "|---|" + "--:|" * len(headings)], []
    for name in names or everyday.CASES:
        plain, large_plain, ours, large = (measure(name, scale, each) for each in (False, True) for scale in (1, 10))
        speeds.append(plain.warm / ours.warm)
        cells = [f"{speeds[-1]:.1f}", f"{ours.compiling:.1f}", f"{large.compiling:.1f}"]
        cells += [f"{large.warm / ours.warm:.0f}", f"{large_plain.warm / plain.warm:.0f}"]
        cells += [
            f"{max(large.megabytes - ours.megabytes, 0):.0f}",
            f"{max(large_plain.megabytes - plain.megabytes, 0):.0f}",
        ]
        lines.append(f"| {name.replace('_', ' ')} | {' | '.join(cells)} |")
    return [*lines, f"| **Geometric mean** | **{statistics.geometric_mean(speeds):.1f}** |{' |' * 6}"]


if __name__ == "__main__":
    print("\n".join(report(sys.argv[1:])))
