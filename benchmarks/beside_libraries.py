"""Loops that work beside a library: under a progress bar, and on a sparse matrix.

python -m benchmarks.beside_libraries [--write]
"""

from __future__ import annotations

import argparse
import functools
import io
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from tqdm import tqdm

from benchmarks import bench, pages
from benchmarks.programs import sparse_solver
from dy2static import to_static

STEPS, STEP_SECONDS, ROUNDS = 2000, 100e-6, 7


def best_times(*calls: Callable[[], Any]) -> list[float]:
    """The calls take turns, so that a busy moment falls on all alike. Each runs twice, to wake its threads."""
    best = [float("inf")] * len(calls)
    for _ in range(ROUNDS):
        for place, call in enumerate(calls):
            call()
            start = time.perf_counter()
            call()
            best[place] = min(best[place], time.perf_counter() - start)
    return best


def bare(u, sink):
    for _ in range(STEPS):
        u = u + 0.01 * np.sin(u)
    return u


def under_a_bar(u, sink):
    for _ in tqdm(range(STEPS), file=sink):
        u = u + 0.01 * np.sin(u)
    return u


def with_updates(u, sink):
    with tqdm(total=STEPS, file=sink) as bar:
        for step in range(STEPS):
            u = u + 0.01 * np.sin(u)
            bar.update()
            if step % 100 == 0:
                bar.set_postfix(peak=u.max())
    return u


def progress_bars() -> list[str]:
    compiled, u = list(map(to_static, (bare, under_a_bar, with_updates))), np.linspace(0, 1, 100_000)
    (seconds,) = best_times(lambda: compiled[0](u, None))
    u = np.linspace(0, 1, int(len(u) * STEP_SECONDS * STEPS / seconds))
    times = best_times(*(lambda f=f: f(u, io.StringIO()) for f in compiled))
    assert not any("object code" in f.explain() for f in compiled)
    names = ("`range`", "`tqdm(range(n))`", "`range`, with `update`, and `set_postfix` on every 100th step")
    rows = [f"| {name} | {t / STEPS * 1e6:.1f} | {t / times[0] - 1:.1%} |" for name, t in zip(names, times)]
    return ["| A compiled loop over | µs a step | Loss |", "|---|---:|---:|", *rows]


def sparse_solvers() -> list[str]:
    lines = ["| Unknowns | With SciPy, ms | Compiled, ms | Speed-up |", "|---:|---:|---:|---:|"]
    for side in (32, 128, 256):
        arguments, compiled = sparse_solver.make_args(side), to_static(sparse_solver.run)
        assert bench.agree(sparse_solver.run(*arguments), compiled(*arguments))
        plain, fast = best_times(*(functools.partial(f, *arguments) for f in (sparse_solver.run, compiled)))
        lines.append(f"| {side**2:,} | {plain * 1e3:.3g} | {fast * 1e3:.3g} | {plain / fast:.1f} |")
    return lines


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--write", action="store_true", help="put the tables in docs/libraries.md")
    writes = parser.parse_args().write
    sections = {
        "progress bars": [*progress_bars(), "", pages.hardware("tqdm")],
        "sparse solver": [*sparse_solvers(), "", pages.hardware("scipy")],
    }
    print("\n\n".join("\n".join(lines) for lines in sections.values()))
    if writes:
        pages.rewrite("libraries.md", sections)


if __name__ == "__main__":
    main()
