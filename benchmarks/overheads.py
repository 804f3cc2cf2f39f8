#!/usr/bin/env python3
"""Measure what is not a workload's speed: importing, a small call, Ctrl-C, and growth with the data and the source.

    python benchmarks/overheads.py

Each figure comes from a new process.
"""

from __future__ import annotations

import collections
import contextlib
import gc
import json
import operator
import os
import re
import runpy
import signal
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from bench import WORKLOADS, in_child, load, seconds

LARGE_WORKLOADS = ("black_scholes", "layernorm_gelu_softmax")
SECONDS = operator.itemgetter("seconds")
SOURCE_BLOCK = """
    x = np.tanh(x * {n}.5) + y
    if x.sum() > {n}:
        x = x - x.mean()
    for _ in range(count):
        x[1:] += y[:-1] * 0.{n}"""
IMPORTS = """
import json, time
times = [time.perf_counter()]
import numpy
times.append(time.perf_counter())
import dy2static
times.append(time.perf_counter())
from dy2static import to_static
times.append(time.perf_counter())
to_static(lambda: 0)
times.append(time.perf_counter())
print(json.dumps([times[1] - times[0], *(end - times[1] for end in times[2:])]))
"""
IMPORT_LABELS = ("`import dy2static`", "`from dy2static import to_static`", "That, and the first decoration")


def compiler(tool: str) -> Callable[[Any], Any]:
    if tool == "numpy":
        return lambda function: function
    return __import__("numba").njit if tool == "numba" else __import__("dy2static").to_static


def add_one(x: Any) -> Any:
    return x + 1


def small_call(tool: str) -> dict[str, float]:
    names = {"function": compiler(tool)(add_one), "x": np.zeros(4)}
    return {"seconds": min(timeit.repeat("function(x)", number=20_000, repeat=25, globals=names)) / 20_000}


def megabytes(field: str) -> float:
    """Linux only."""
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 2**10


def peak_megabytes() -> float:
    """`getrusage` would count the peak of the process that started this one."""
    return megabytes("VmHWM")


def first_call(tool: str, function: Callable[..., Any], args: tuple[Any, ...]) -> tuple[Any, float, float]:
    """The compiled function, the seconds of its first call, and the peak memory before it, past the fixed cost."""
    compiler(tool)(add_one)(np.zeros(4))
    Path("/proc/self/clear_refs").write_text("5")  # the peak starts again from what is resident now
    compiled, before = compiler(tool)(function), peak_megabytes()
    return compiled, seconds(compiled, args), before


def with_data(tool: str, name: str, factor: str) -> dict[str, float]:
    workload = load(WORKLOADS / f"{name}.py")
    sample = workload.make_args()
    args = tuple(np.concatenate([a] * int(factor)) if np.shape(a) == sample[0].shape else a for a in sample)
    compiled, _, before = first_call(tool, workload.run, args)
    warm = min(seconds(compiled, args) for _ in range(15))
    return {"seconds": warm, "megabytes": peak_megabytes() - before}


def with_source(blocks: str) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        body = "".join(SOURCE_BLOCK.format(n=n) for n in range(int(blocks)))
        os.environ["DY2STATIC_CACHE_DIR"], path = folder, Path(folder) / "long.py"
        path.write_text(f"import numpy as np\ndef run(x, y, count):{body}\n    return x\n")
        args = np.ones(1000), np.ones(1000), np.int64(3)
        _, first, before = first_call("dy2static", runpy.run_path(str(path))["run"], args)
    return {"seconds": first, "megabytes": peak_megabytes() - before}


def products(count: Any) -> Any:
    a = np.ones((1000, 1000)) / 1000
    for _ in range(count):
        a = a @ a
    return a[0, 0]


def long_queue(count: Any) -> Any:
    items = collections.deque(np.arange(200_000).tolist())
    for _ in range(count):
        items.append(items.popleft())
    return items[0]


def interrupted(tool: str, name: str) -> dict[str, float]:
    """The time to stop an endless loop that is interrupted after half a second."""
    function = compiler(tool)(globals()[name])
    function(np.int64(1))
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    start = time.perf_counter()
    signal.setitimer(signal.ITIMER_REAL, 0.5)
    with contextlib.suppress(KeyboardInterrupt):
        function(np.int64(2**50))
    return {"seconds": time.perf_counter() - start}


def sparse_positions(tool: str) -> dict[str, float]:
    x = np.zeros(200_000_000, np.int8)
    x[::20] = 1
    function, _, _ = first_call(tool, lambda x: np.nonzero(x), (x[:9],))
    before, positions = megabytes("VmSize"), function(x)
    return {"megabytes": megabytes("VmSize") - before, "count": len(positions[0])}


def dropped_functions() -> dict[str, float]:
    """Resident memory after some functions, each with code of its own, and after ten times as many."""
    resident = {}
    for label, lengths in (("few", range(100, 200)), ("many", range(200, 1100))):
        for length in lengths:
            compiler("dy2static")(add_one)(np.zeros(length))
        gc.collect()
        resident[label] = megabytes("VmRSS")
    return resident


def digits(number: float) -> str:
    return np.format_float_positional(number, 3, fractional=False, trim="-")


def report() -> list[str]:
    """The rows of a Markdown table."""
    with tempfile.TemporaryDirectory() as folder:

        def measure(function: Callable[..., Any], *arguments: str) -> dict[str, float]:
            return in_child(__file__, [function.__name__, *arguments], Path(folder))

        def row(label: str, ours: float, other: float, unit: str, against: str) -> str:
            return f"| {label} | {digits(ours)} {unit} | {against}: {digits(other)} {unit} | {ours / other:.2f} |"

        numpy_import, *imports = 1e3 * np.min([in_child("-c", [IMPORTS], Path(folder)) for _ in range(7)], axis=0)
        calls = [1e6 * measure(small_call, tool)["seconds"] for tool in ("dy2static", "numba")]
        lines = ["| Measure | dy2static | Against | Ratio |", "|---|--:|---|--:|"]
        lines += [row(label, ours, numpy_import, "ms", "`import numpy`") for label, ours in zip(IMPORT_LABELS, imports)]
        lines.append(row("A warm call of `x + 1` on four elements", *calls, "µs", "Numba"))
        for name in LARGE_WORKLOADS:
            small, large = (measure(with_data, "dy2static", name, factor) for factor in ("1", "10"))
            numpy = measure(with_data, "numpy", name, "10")
            label = f"`{name}` on ten times the data"
            lines.append(row(f"{label}: time", 1e3 * large["seconds"], 1e3 * small["seconds"], "ms", "as it is"))
            lines.append(row(f"{label}: peak memory", large["megabytes"], small["megabytes"], "MB", "as it is"))
            lines.append(row(f"{label}: peak memory", large["megabytes"], numpy["megabytes"], "MB", "NumPy"))
        short, long = (min((measure(with_source, blocks) for _ in range(3)), key=SECONDS) for blocks in ("20", "200"))
        for label, key, unit in (("first call", "seconds", "s"), ("peak memory", "megabytes", "MB")):
            lines.append(row(f"A function of 1000 lines: {label}", long[key], short[key], unit, "100 lines"))
        for name, label in (("products", "large products"), ("long_queue", "a long queue")):
            stops = [measure(interrupted, tool, name)["seconds"] for tool in ("dy2static", "numpy")]
            lines.append(row(f"A loop over {label}, with Ctrl-C at 0.5 s: end", *stops, "s", "NumPy"))
        spaces = [measure(sparse_positions, tool)["megabytes"] for tool in ("dy2static", "numpy")]
        lines.append(row("`np.nonzero` of a sparse mask: address space", *spaces, "MB", "NumPy"))
        resident = measure(dropped_functions)
        lines.append(row("1000 functions compiled and dropped: memory", resident["many"], resident["few"], "MB", "100"))
    return lines


if __name__ == "__main__":
    if sys.argv[1:]:
        functions = small_call, with_data, with_source, interrupted, sparse_positions, dropped_functions
        measures = {function.__name__: function for function in functions}
        print(json.dumps(measures[sys.argv[1]](*sys.argv[2:])))
    else:
        print(*report(), sep="\n")
