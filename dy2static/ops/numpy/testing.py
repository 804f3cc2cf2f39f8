"""NumPy's assertions and its functions for text, which a Program calls in order on every run."""

from __future__ import annotations

import functools
from typing import Any

from dy2static.common.trees import leaves
from dy2static.ir.types import OBJECT
from dy2static.ops.core.hosting import function_named, host_call, is_plain
from dy2static.ops.core.registry import implements
from dy2static.ops.core.standins import Opaque, StandIn
from dy2static.ops.core.symbols import refuse_operand

_ASSERTIONS = "allclose almost_equal array_almost_equal array_equal array_less equal"


def _call(name: str, gives_text: bool, /, *args: Any, **kwargs: Any) -> Opaque | None:
    for leaf in leaves((args, kwargs)):
        if not is_plain(leaf) and not isinstance(leaf, StandIn):
            refuse_operand(leaf)
    results = host_call(name, function_named(name), args, kwargs, [OBJECT] if gives_text else [], effects=True)
    return Opaque(results[0], str) if gives_text else None


for _name in ("set_printoptions", *(f"testing.assert_{each}" for each in _ASSERTIONS.split())):
    implements(_name, always_staged=True)(functools.partial(_call, f"numpy.{_name}", False))
for _name in ("array2string", "array_repr", "array_str"):
    implements(_name, always_staged=True)(functools.partial(_call, f"numpy.{_name}", True))
