"""Functions of Python's `math` that are the C library's own, and never raise."""

from __future__ import annotations

import functools
from collections.abc import Callable

from dy2static.ir.types import FLOAT64
from dy2static.runtime.native.shortcuts.calls import Call, Shortcut
from dy2static.runtime.native.values import Held


def _from_libm(name: str, call: Call) -> Callable[[], Held]:
    x = call.tensor(call.arguments["x"], "iuf")
    return lambda: (call.code.call("double", name, call.scalar(x, FLOAT64)),)


SHORTCUTS: dict[str, Shortcut] = {f"math.{name}": functools.partial(_from_libm, name) for name in ("erf", "erfc")}
