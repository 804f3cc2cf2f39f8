#!/usr/bin/env python3
"""For each program, the profile's total over the time of an unprofiled call, and the line that it puts first.

python benchmarks/profiles.py [FOLDER] [-k TEXT]
"""

import argparse
import statistics
import time
from pathlib import Path

from bench import WORKLOADS, load, seconds

from dy2static import to_static


def mean_seconds(function, workload) -> float:
    times, deadline, args = [], time.perf_counter() + 0.5, workload.make_args()
    while time.perf_counter() < deadline:
        times.append(seconds(function, args))
    return statistics.mean(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=WORKLOADS)
    parser.add_argument("-k", default="", help="only programs whose name holds this text")
    options = parser.parse_args()
    for path in sorted(path for path in options.folder.glob("*.py") if options.k in path.stem):
        workload = load(path)
        function = to_static(workload.run)
        function(*workload.make_args())
        pairs = [(function.profile(*workload.make_args()), mean_seconds(function, workload)) for _ in range(3)]
        ratio, report = statistics.median(report.seconds / plain for report, plain in pairs), pairs[-1][0]
        first = f"{report.lines[0].seconds / report.seconds:4.0%}  {report.lines[0].text[:70]}" if report.lines else ""
        print(f"{path.stem:24}{ratio:5.2f}  {first}", flush=True)


if __name__ == "__main__":
    main()
