#!/usr/bin/env python3
"""Time each workload on the XLA back end against its rewrite for JAX, and rewrite the figures in docs/xla.md.

Both get arrays that are already on the device, and take turns, so that they meet the same noise.
"""

from __future__ import annotations

import statistics
from pathlib import Path

import bench
import jax
import numpy as np
import pages

from dy2static import to_static

SECONDS = 2.0


def measure(path: Path) -> tuple[float, float]:
    """The median seconds of a warm call, ours and the rewrite's."""
    workload = bench.load(path)
    rewrite, compiled = (
        bench.prepare("jax", path, workload.run, workload.make_args()),
        to_static(workload.run, backend="xla"),
    )
    arguments = jax.tree.map(lambda x: jax.device_put(x) if isinstance(x, np.ndarray) else x, workload.make_args())
    calls = (lambda: jax.block_until_ready(compiled(*arguments)), rewrite)
    expected = workload.run(*workload.make_args())
    if not all(bench.agree(expected, call()) for call in calls):
        raise SystemExit(f"{path.stem} differs from NumPy")
    rounds = []
    while sum(map(sum, rounds)) < SECONDS:
        rounds.append([bench.seconds(call) for call in calls])
    ours, theirs = map(statistics.median, zip(*rounds))
    return ours, theirs


def main() -> None:
    lines, speeds = ["| Workload | dy2static, ms | JAX rewrite, ms | Speed |", "|---|--:|--:|--:|"], []
    for path in sorted(bench.WORKLOADS.glob("*.py")):
        ours, theirs = measure(path)
        speeds.append(theirs / ours)
        lines.append(f"| {path.stem} | {ours * 1e3:.2f} | {theirs * 1e3:.2f} | {speeds[-1]:.2f} |")
        print(lines[-1], flush=True)
    lines.append(f"| **Geometric mean** | | | **{statistics.geometric_mean(speeds):.2f}** |")
    print(lines[-1])
    pages.rewrite("xla.md", {"speed": [*lines, "", f"{pages.hardware('jax')} Device: {jax.devices()[0].device_kind}."]})


if __name__ == "__main__":
    main()
