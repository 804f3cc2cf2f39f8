#!/usr/bin/env python3
"""Run every benchmark, and write the figures and the plot of docs/performance.md.

python benchmarks/report.py [SECTION ...]
"""

from __future__ import annotations

import statistics
import sys
from typing import Any

import bench
import containers
import overheads
import pages
import python_data
import scaling
from matplotlib.figure import Figure

NAMES = {"numpy": "NumPy", "dy2static": "dy2static", "numba": "Numba", "jax": "JAX"}
COLOURS = {"dy2static": "#0072b2", "numba": "#e69f00", "jax": "#999999"}


def milliseconds(result: dict[str, Any]) -> str:
    return result.get("error") or overheads.digits(1e3 * result["warm"])


def workload_rows(table: bench.Table) -> list[str]:
    speeds = bench.ratios(table, ["numpy"]), bench.ratios(table, bench.PEERS)
    headings = [*(f"{name}, ms" for name in NAMES.values()), "× NumPy", "× faster rewrite"]  # noqa: RUF001
    headings += ["First call, s", "With disk cache, s", "JAX's first call, s"]
    lines = [f"| Workload | {' | '.join(headings)} |", "|---|" + "--:|" * len(headings)]
    for name, row in table.items():
        cells = [milliseconds(row[tool]) for tool in NAMES]
        cells += [f"{each[name]:.1f}" if name in each else "" for each in speeds]
        firsts = (row["dy2static"].get("first"), row["dy2static"].get("first_cached"), row["jax"].get("first"))
        lines.append(f"| `{name}` | {' | '.join([*cells, *(f'{first:.2f}' if first else '' for first in firsts)])} |")
    return lines


def program_rows(table: bench.Table) -> list[str]:
    speeds = bench.ratios(table, ["numpy"])
    lines = ["| Program | NumPy, ms | dy2static, ms | × NumPy | First call, s |", "|---|--:|--:|--:|--:|"]  # noqa: RUF001
    for name, row in table.items():
        cells = [milliseconds(row["numpy"]), milliseconds(row["dy2static"])]
        cells += [f"{speeds[name]:.1f}", f"{row['dy2static']['first']:.2f}"] if name in speeds else ["", ""]
        lines.append(f"| `{name}` | {' | '.join(cells)} |")
    return lines


def loop_section() -> list[str]:
    lines = [pages.hardware("numba")]
    for folder in ("loops", "more_loops", "field_loops"):
        table = bench.measure_all(bench.WORKLOADS.with_name(folder), ["dy2static", "numba"])
        speeds, first = (
            bench.ratios(table, ["numba"]),
            statistics.median(r["dy2static"]["first"] for r in table.values()),
        )
        lines += ["", f"| `{folder}` | dy2static, ms | Numba, ms | × Numba | First call, s |", "|---|--:|--:|--:|--:|"]  # noqa: RUF001
        for name, row in table.items():
            times = " | ".join(map(milliseconds, row.values()))
            lines.append(f"| `{name}` | {times} | {speeds[name]:.1f} | {row['dy2static']['first']:.2f} |")
        mean = statistics.geometric_mean(speeds.values())
        lines.append(f"| **Geometric mean; median** | | | **{mean:.1f}** | **{first:.2f}** |")
    return lines


def array_section() -> list[str]:
    table = bench.measure_all(bench.WORKLOADS.with_name("array_code"), ["numpy", "dy2static", "numba"])
    rewrites = (f"`{name}` runs at {speed:.1f} times" for name, speed in bench.ratios(table, ["numba"]).items())
    return [*program_rows(table), "", *(f"{words} the speed of its rewrite for Numba." for words in rewrites)]


def workload_section() -> list[str]:
    table = bench.measure_all(bench.WORKLOADS, bench.TOOLS)
    plot(table)
    return [pages.hardware("numba", "jax"), "", *bullets(table), "", *workload_rows(table)]


def bullets(table: bench.Table) -> list[str]:
    return [f"- {line}" for line in bench.summary(table)]


def plot(table: bench.Table) -> None:
    speeds = bench.ratios(table, ["numpy"])
    names = sorted(speeds, key=speeds.get)
    figure = Figure(figsize=(8, 0.42 * len(names) + 1.2), layout="constrained")
    axes = figure.subplots()
    for offset, (tool, colour) in zip((0.27, 0, -0.27), COLOURS.items()):
        ratios = [table[name]["numpy"]["warm"] / table[name][tool].get("warm", float("nan")) for name in names]
        label = NAMES[tool] + (", unchanged code" if tool == "dy2static" else ", rewritten")
        places = [place + offset for place in range(len(names))]
        axes.barh(places, [ratio - 1 for ratio in ratios], 0.25, left=1, color=colour, label=label)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", xlabel="Times NumPy's speed (longer is faster)", yticks=range(len(names)), yticklabels=names)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right", frameon=False)
    figure.savefig(pages.DOCS / "performance.png", dpi=110)


def program_section() -> list[str]:
    programs = bench.measure_all(bench.WORKLOADS.with_name("programs"), ["numpy", "dy2static"])
    return [*bullets(programs), "", *program_rows(programs)]


SECTIONS = {
    "workloads": workload_section,
    "loops": loop_section,
    "arrays": array_section,
    "programs": program_section,
    "overheads": overheads.report,
    "python data": python_data.report,
    "containers": containers.report,
    "scaling": scaling.report,
}


def main() -> None:
    for name in sys.argv[1:] or SECTIONS:
        pages.rewrite("performance.md", {name: SECTIONS[name]()})


if __name__ == "__main__":
    main()
