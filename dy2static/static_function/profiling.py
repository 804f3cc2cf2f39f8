"""`StaticFunction.profile`: the time of a native run, by source line."""

from __future__ import annotations

import collections
import contextlib
import html
import linecache
import math
import os
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from dy2static.ir.printer import printable
from dy2static.runtime.native.marks import Line, Step
from dy2static.runtime.native.sampling import Sampler
from dy2static.static_function.object_entries import ObjectEntries
from dy2static.static_function.program_cache import ProgramCache
from dy2static.static_function.regions import PROFILED

_LONG_ENOUGH = 0.5  # seconds, until which a function without effects is run again
_FEW_SAMPLES = 30
_MOST_ROUNDS = 4  # of that length, for enough samples on a busy machine
_SMALLEST_SHOWN = 0.005  # of the total
_SMALLEST_FUSED = 0.1  # of a line's time
_HEADINGS = ("ms", "share", "in Python", "line", "source", "fused with")


@dataclass(frozen=True)
class LineTime:
    """`seconds` includes `python_seconds`, and the time of the lines that are `fused` with this one."""

    file: str
    line: int
    function: str
    text: str
    seconds: float
    python_seconds: float
    fused: tuple[tuple[str, int], ...]  # files and lines


@dataclass(frozen=True, repr=False)
class Profile:
    """The times are for one call, and `lines` starts with the slowest."""

    name: str
    seconds: float
    lines: list[LineTime]
    runs: int
    samples: int
    result: object = field(compare=False)

    @property
    def python_seconds(self) -> float:
        return sum(line.python_seconds for line in self.lines)

    def _summary(self) -> str:
        runs = f"{self.runs} runs" if self.runs > 1 else "one run"
        text = f"{self.name}: {_ms(self.seconds)} ms, of which {_ms(self.python_seconds)} ms in calls to Python"
        advice = ", too few to rely on: give it more work" if self.samples < _FEW_SAMPLES else ""
        return f"{text} ({self.samples} samples in {runs}{advice})"

    def _rows(self) -> Iterator[tuple[str, ...]]:
        shown = [line for line in self.lines if line.seconds >= _SMALLEST_SHOWN * self.seconds]
        for line in shown:
            place = f"{os.path.basename(line.file)}:{line.line} in {line.function}"
            fused = (f"{'' if file == line.file else f'{os.path.basename(file)}:'}{n}" for file, n in line.fused)
            python = _ms(line.python_seconds) if line.python_seconds else ""
            yield _ms(line.seconds), f"{line.seconds / self.seconds:.0%}", python, place, line.text, ", ".join(fused)
        if rest := [line.seconds for line in self.lines[len(shown) :]]:
            yield _ms(sum(rest)), f"{sum(rest) / self.seconds:.0%}", "", f"{len(rest)} more", "", ""

    def __repr__(self) -> str:
        rows = [(*_HEADINGS[:-1], ""), *(tuple(map(printable, row)) for row in self._rows())]
        widths = [max(len(row[column]) for row in rows) for column in range(4)]
        lines = [printable(self._summary())]
        for *numbers, place, text, fused in rows:
            start = "  ".join([*map(str.rjust, numbers, widths), place.ljust(widths[3])])
            lines.append(f"{start}  {text}".rstrip())
            lines += [f"{' ' * len(start)}    fused with {fused}"] if fused else []
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        styles = [""] * 3 + ["text-align: left", "text-align: left; font-family: monospace", "text-align: left"]

        def row(tag: str, texts: tuple[str, ...]) -> str:
            cells = (f'<{tag} style="{style}">{html.escape(text)}</{tag}>' for style, text in zip(styles, texts))
            return f"<tr>{''.join(cells)}</tr>"

        body = "".join(row("td", texts) for texts in self._rows())
        return f"<p>{html.escape(self._summary())}</p><table>{row('th', _HEADINGS)}{body}</table>"


def _ms(seconds: float) -> str:
    """To three figures, with no exponent."""
    return f"{1e3 * seconds:.{max(0, -1 - math.floor(math.log10(seconds))) if seconds > 0 else 0}f}"


def profile(
    cache: ProgramCache, objects: ObjectEntries | None, args: tuple[object, ...], kwargs: dict[str, object]
) -> Profile:
    """No later call pays for the marks: Programs with them go in caches of their own, and object code is put back."""
    sampler = Sampler()
    marked = cache.compiled_by(sampler.compile_program)
    with contextlib.ExitStack() as undo:
        undo.callback(PROFILED.reset, PROFILED.set((sampler, {})))
        if objects:
            undo.callback(objects.set_marks, None)
            objects.set_marks(sampler.marks)
        return _measure(sampler, marked, args, kwargs)


def _measure(sampler: Sampler, marked: ProgramCache, args: tuple[object, ...], kwargs: dict[str, object]) -> Profile:
    """Object code may have effects that nothing shows, so it runs once."""
    name, runs = marked.spec.dygraph_function.__name__, 1
    result = sampler.watch(lambda: marked.call(args, kwargs))
    entry = None if marked.latest_objects else marked.latest_entry
    if not marked.latest_objects and (entry is None or not sampler.calls):
        raise ValueError(f"`{name}` ran as plain Python, so it has no compiled code to profile: use `cProfile`")

    def repeat() -> int:
        count = 0
        for _ in range(_MOST_ROUNDS):
            deadline = time.perf_counter() + _LONG_ENOUGH
            while not count or time.perf_counter() < deadline:
                marked.call(args, kwargs)
                count += 1
            if sampler.samples() >= _FEW_SAMPLES:
                break
        return count

    if entry and sampler.seconds < _LONG_ENOUGH and not entry.has_effects:
        runs = sampler.watch(repeat)
    seconds = (sampler.seconds_in_steps if marked.latest_objects else sampler.seconds) / runs
    return Profile(name, seconds, _by_line(sampler.cycles(), seconds), runs, sampler.samples(), result)


def _by_line(cycles: Mapping[Step, int], seconds: float) -> list[LineTime]:
    steps: dict[tuple[str, int], dict[Step, float]] = collections.defaultdict(dict)
    for step, count in cycles.items():
        steps[step.lines[0][:2]][step] = seconds * count / sum(cycles.values())
    return sorted(map(_line_time, steps.values()), key=lambda line: -line.seconds)


def _line_time(steps: Mapping[Step, float]) -> LineTime:
    line: Line = next(iter(steps)).lines[0]
    total, python = sum(steps.values()), sum(seconds for step, seconds in steps.items() if step.calls_python)
    fused = {other[:2] for step, share in steps.items() if share >= _SMALLEST_FUSED * total for other in step.lines}
    text = linecache.getline(line.file, line.number).strip()
    return LineTime(*line, text, total, python, tuple(sorted(fused - {line[:2]})))
