"""NumPy's assertions and its functions for text, which a Program calls in order on every run."""

from __future__ import annotations

import functools
from typing import Any

from dy2static.common.trees import leaves
from dy2static.ir.program import Value
from dy2static.ir.types import OBJECT, Type
from dy2static.ops.core.hosting import function_named, host_call, is_plain
from dy2static.ops.core.registry import implements
from dy2static.ops.core.standins import Opaque, StandIn
from dy2static.ops.core.symbols import refuse_operand

_ASSERTIONS = "allclose almost_equal array_almost_equal array_equal array_less equal"


def _call(name: str, result_types: list[Type], args: Any, kwargs: Any) -> list[Value]:
    for leaf in leaves((args, kwargs)):
        if not is_plain(leaf) and not isinstance(leaf, StandIn):
            refuse_operand(leaf)
    return host_call(f"numpy.{name}", function_named(f"numpy.{name}"), args, kwargs, result_types, effects=True)


def _for_effect(name: str, /, *args: Any, **kwargs: Any) -> None:
    _call(name, [], args, kwargs)


def _for_text(name: str, /, *args: Any, **kwargs: Any) -> Opaque:
    return Opaque(_call(name, [OBJECT], args, kwargs)[0], str)


for _name in ("set_printoptions", *(f"testing.assert_{each}" for each in _ASSERTIONS.split())):
    implements(_name, always_staged=True)(functools.partial(_for_effect, _name))
for _name in ("array2string", "array_repr", "array_str"):
    implements(_name, always_staged=True)(functools.partial(_for_text, _name))
