"""Writes coverage.md from the compiler's own tables: `python docs/make_coverage.py`."""

from __future__ import annotations

import cmath
import importlib
import math
import sys
import textwrap
from pathlib import Path
from typing import Any

import numpy as np

from dy2static.ir.library import FUNCTIONS, record_of
from dy2static.ops import implementation, lookup
from dy2static.runtime.native import has_native_code

HOSTED = {name for name, record in FUNCTIONS.items() if record.shapes}
PAGE = Path(__file__).with_name("coverage.md")
CORE = ("numpy", "numpy.linalg", "numpy.fft")
STATUSES = ("native", "native call", "host", "while compiling", "missing")
DEFINED_AS_HOST = "array2string array_repr array_str delete frexp repeat set_printoptions seterr"
OUT_OF_SCOPE = {
    "Files and buffers": "from_dlpack fromfile fromregex genfromtxt load loadtxt save savetxt savez savez_compressed",
    "Strings": "fromstring",
    "Dates": "busday_count busday_offset datetime_as_string datetime_data is_busday isnat",
    "Settings and help": """get_include get_printoptions getbufsize geterrcall info printoptions
        setbufsize seterrcall show_config show_runtime test""",
    "Matrices and arrays of objects": "asmatrix bmat frompyfunc",
}

INTRODUCTION = """\
# NumPy coverage

`python docs/make_coverage.py` writes this list of what compiled code can call, for {versions}.

| Status | Meaning |
|---|---|
| native | Is fused and compiled with the code around it. An unusual option may make it a host op. |
| native call | A host op that has native code, which is not fused. It calls Python only for unusual arguments. |
| host | A host op, which calls the real function in Python. |
| while compiling | Runs once, so its arguments must not depend on the data. |
| missing | Raises `ConversionError` with the function's name. `host_op` can declare a wrapper for it. |

`.explain()` lists a function's host ops, and says which have native code. A native function may contain one:
`median` and `unique` call `sort`, and `nanmean` calls Python to give NumPy's warning.

A pure call whose arguments are all known, such as `np.prod((2, 3))`, also runs once. Arrays may have any bool,
integer, float or complex dtype up to `complex128`. Ufuncs take `out`, `where`, `dtype` and `casting`, and have
`outer`, `reduce`, `accumulate`, `reduceat` and `at`. Every ufunc of `scipy.special` is native.

## Errors and warnings

A request to raise on floating-point errors is honoured, and so are the modes `"call"` and `"log"`. It may come from
`np.errstate`, `np.seterr` or `scipy.special.errstate`, around the call or inside the function, where a `try` can catch
the error. Each state gets a Program of its own, whose ops test their results. When one looks suspect, NumPy repeats
that call and decides, so code that meets many infinities or NaNs is slower under such a request.

NumPy's other warnings, such as `ComplexWarning` and "Mean of empty slice", are given on every call.

## Limits

Each of these raises `ConversionError`:

- Whatever shows a memory layout that is not fixed: `base`, and for a strided view its contiguity in `flags`, or
  order `"K"` or `"A"` in `ravel` and `reshape`. Those work for an argument, its transpose and most new arrays.
  `shares_memory` of views of one array makes the function object code.
  `strides` can only be multiplied and passed to `as_strided`.
- A `reshape`, `ravel` or `ascontiguousarray` of a new array that NumPy may not keep in C order, such as `x.T * 2`, if
  a write could show whether it is a view: one in the function, or one by the caller when both arrays are returned.
- `np.seterr` under a test on the data, a handler that is defined inside the function, and saving or exporting a
  function that asks to raise. A caller's request is not saved.
- Writing to a `view` with another item size, returning one of an argument, or using one after its array changes.
- `out=` with a wider dtype than the result's, or of another kind, except for ufuncs, sums, products and extremes.
- A result whose rank or dtype the data changes, on the call where it does: `squeeze()` when a run-time length is 1,
  or `np.array` of an empty list that holds ints or arrays on other calls.

The results of `eig`, `eigvals`, `roots`, `real_if_close` and `np.emath` may be real on one call and complex on the
next, as in NumPy. The code that uses them is compiled for both.
"""


def status(function: Any) -> str:
    name = lookup.qualified_name(function)
    if name is None or implementation(function) is None:
        return "missing"
    if record_of(name).is_known_only:
        return "while compiling"
    if record_of(name).is_method and f"numpy.{function.__name__}" in HOSTED:
        return status(getattr(np, function.__name__))
    is_composed = lookup.composition(name) is not None or name not in HOSTED
    calls_numpy = record_of(name).is_random or function.__name__ in DEFINED_AS_HOST.split()
    if is_composed and not calls_numpy:
        return "native"
    return "native call" if has_native_code(name) else "host"


def statuses(owner: Any) -> dict[str, list[str]]:
    """The public functions of a module or class, by status. Classes count only when they can be called."""
    skipped = " ".join(OUT_OF_SCOPE.values()).split()
    found: dict[str, list[str]] = {each: [] for each in STATUSES}
    for name, function in sorted(vars(owner).items()):
        if not name.startswith("_") and name not in skipped and callable(function) and not isinstance(function, type):
            found[status(function)].append(name)
    return found


def covered_share() -> float:
    found = [statuses(importlib.import_module(module)) for module in CORE]
    return 1 - sum(len(each["missing"]) for each in found) / sum(
        len(names) for each in found for names in each.values()
    )


def _listed(label: str, names: list[str]) -> str:
    return textwrap.fill(f"- **{label}:** " + ", ".join(f"`{name}`" for name in names), 120, subsequent_indent="  ")


def page() -> str:
    owners = {name: importlib.import_module(name) for name in (*CORE, "numpy.random")}
    found = {
        name: statuses(owner) for name, owner in {**owners, "ndarray": np.ndarray, "math": math, "cmath": cmath}.items()
    }
    versions = f"NumPy {np.__version__}, Python 3.{sys.version_info.minor}"
    lines = [INTRODUCTION.format(versions=versions), "## Summary", ""]
    lines += [f"{covered_share():.1%} of the functions in `numpy`, `numpy.linalg` and `numpy.fft` are covered.", ""]
    lines += [f"| | {' | '.join(STATUSES)} |", "|---" * (len(STATUSES) + 1) + "|"]
    lines += [f"| `{name}` | {' | '.join(str(len(each)) for each in by.values())} |" for name, by in found.items()]
    for name, by_status in found.items():
        lines += ["", f"## `{name}`", "", *(_listed(label, names) for label, names in by_status.items() if names)]
    lines += ["", "`Generator` and `RandomState` objects have the same draws as `numpy.random`, as host ops."]
    lines += ["", "## Host ops in other modules", ""]
    others: dict[str, list[str]] = {}
    for module, _, name in sorted(each.rpartition(".") for each in HOSTED):
        if module not in found:
            others.setdefault(f"`{module}`", []).append(name)
    lines += [_listed(module, names) for module, names in others.items()]
    lines += [
        "",
        "`sliding_window_view`, `as_strided` and SciPy's `softmax`, `log_softmax` and `logsumexp` are native, and so",
        "are the `cdf`, `sf`, `pdf`, `logpdf` and `ppf` of `scipy.stats.norm`.",
        "",
        "`np.poly1d` and the classes of `np.polynomial` are host objects: compiled code can make, fit, call, add,",
        "multiply, differentiate and integrate them, and read their coefficients and roots.",
        "The common assertions of `np.testing` are host ops.",
    ]
    lines += ["", "## Out of scope", "", "These compute no numeric array, and are not counted. Nor are classes.", ""]
    lines += [_listed(topic, names.split()) for topic, names in OUT_OF_SCOPE.items()]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
