#!/usr/bin/env python3
"""Measure how the first call grows with the source, and what a refusal costs.

    python benchmarks/scaling.py

Each figure is the CPU time of a whole first call, in a new process, with whatever the second call still compiles.
"""

from __future__ import annotations

import contextlib
import json
import runpy
import sys
import tempfile
import textwrap
import time
from pathlib import Path

import numpy as np
from bench import in_child

FEW, MANY = 10, 100
BLOCKS = {
    "branches": """
if x[{n} % 50] > 0.5:
    total += x.sum() * {n}""",
    "`try` blocks": """
try:
    total += x[keys[{n} % 50] + {n}]
except IndexError:
    total -= 1.0""",
    "growing lists": """
out{suffix} = []
for v in x:
    if v > {n} / 100:
        out{suffix}.append(v)
total += len(out{suffix})""",
    "growing dicts": """
counts{suffix} = dict()
for key in keys:
    counts{suffix}[key + {n}] = counts{suffix}.get(key, 0) + 1
total += len(counts{suffix})""",
}
NEST = """
for i in range(200):
    for j in range(200):
        total += x[(i + j) % 50]"""
REFUSED = {
    "An unknown C function": "total += zlib.crc32(x)",
    "A rank that depends on the data": "total += (x if total > 0 else x[None]).sum()",
}


def function(header: str, body: str) -> str:
    return f"def {header}:\n    total = np.float64(0)\n{textwrap.indent(body, '    ')}\n    return total\n"


def written_out(block: str, count: int) -> str:
    return function("run(x, keys)", "".join(block.format(n=n, suffix=n) for n in range(count)))


def called(block: str, count: int) -> str:
    calls = "\n".join(f"total += helper(x, keys, {n})" for n in range(count))
    return function("helper(x, keys, n)", block.format(n="n", suffix="")) + function("run(x, keys)", calls)


def first_call(path: str) -> float:
    from dy2static import ConversionError, to_static

    x, keys = np.linspace(0, 1, 50), np.arange(50) % 7
    to_static(lambda x: x + 1)(x)  # past the fixed cost
    run, start = to_static(runpy.run_path(path)["run"]), time.process_time()
    with contextlib.suppress(ConversionError) if Path(path).stem == "refused" else contextlib.nullcontext():
        (run(x, keys), run(x, keys)) if Path(path).stem == "called" else run.get_program(x, keys)
    return time.process_time() - start


def measure(source: str, name: str = "called") -> float:
    """With another `name` than "called" the function is only staged."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / f"{name}.py"
        path.write_text(f"import zlib\nimport numpy as np\n{source}")
        return in_child(__file__, [str(path)], Path(folder))["seconds"]


def report() -> list[str]:
    """The rows of a Markdown table."""

    def row(label: str, ours: float, other: float, against: str) -> str:
        return f"| {label} | {ours:.3f} s | {against}: {other:.3f} s | {ours / other:.1f} |"

    lines = ["| Measure | Time | Against | Ratio |", "|---|--:|---|--:|"]
    for name, block in BLOCKS.items():
        for way, write in (("written out", written_out), ("in calls of one helper", called)):
            many, few = (measure(write(block, count)) for count in (MANY, FEW))
            lines.append(row(f"First call with {MANY} {name}, {way}", many, few, f"with {FEW}"))
    staging = measure(function("run(x, keys)", NEST), "staged")
    for name, line in REFUSED.items():
        refusal = measure(function("run(x, keys)", f"{NEST}\n{line}"), "refused")
        lines.append(row(f"{name}, refused after two nested loops", refusal, staging, "staging the loops"))
    return lines


if __name__ == "__main__":
    print(json.dumps({"seconds": first_call(sys.argv[1])}) if sys.argv[1:] else "\n".join(report()))
