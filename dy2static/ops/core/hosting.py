"""Emits calls from a Program back into Python."""

from __future__ import annotations

import enum
import functools
import importlib
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import numpy as np

from dy2static.common.trees import map_leaves
from dy2static.ir import primitives
from dy2static.ir.host import HostCall, Operand
from dy2static.ir.program import Value
from dy2static.ir.types import TensorType, Type
from dy2static.ops.core.emission import observer, require_writeable
from dy2static.ops.core.standins import StandIn
from dy2static.ops.core.symbols import Result, Symbol, to_value
from dy2static.ops.core.tracing import current

_IMMUTABLE = (numbers.Number, np.generic, str, bytes, range, type, np.dtype, np.ufunc, enum.Enum, np.finfo, np.iinfo)


def is_plain(leaf: Any) -> bool:
    """Whether a value is data that cannot change or run the user's code."""
    if isinstance(leaf, StandIn):
        return False
    return leaf is None or leaf is ... or isinstance(leaf, _IMMUTABLE) or type(leaf) is np.ndarray


def function_named(name: str) -> Callable[..., Any]:
    """The function of a host call with a qualified name, such as "numpy.random.Generator.normal"."""
    package, *path = name.split(".")
    function: Any = functools.reduce(getattr, path, importlib.import_module(package))
    return cast("Callable[..., Any]", function)


def host_call(
    name: str,
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    result_types: Sequence[Type],
    *,
    writes: Sequence[Symbol] = (),
    **traits: Any,
) -> list[Value]:
    """Emit `function(*args, **kwargs)`, in which every stand-in becomes an operand. `traits` are a `HostCall`'s."""
    watching = observer.get()
    for written in writes:
        require_writeable(written)
        if watching:
            watching.writing(written, computes=True)
    if watching:
        watching.hosted(name)
    places: dict[Value, int] = {}

    def template(leaf: Any) -> Any:
        if isinstance(leaf, StandIn):
            return Operand(places.setdefault(leaf.as_operand(), len(places)))
        return leaf

    args, kwargs = map_leaves(template, (tuple(args), dict(kwargs)), plain=True)
    written_places = tuple(places[to_value(written)] for written in writes)
    call = HostCall(name, function, args, kwargs, writes=written_places, **traits)
    return current().builder.append(primitives.host, list(places), result_types, call=call)


def call_named(name: str, args: Sequence[Any], kwargs: Mapping[str, Any], *result_types: TensorType) -> Result:
    """The result of a pure host call, or a tuple of several."""
    results = tuple(map(Symbol, host_call(name, function_named(name), args, kwargs, result_types)))
    return results[0] if len(results) == 1 else results
