"""Python's `random`. A few methods are host ops, and the others are staged from their own source, which calls those."""

from __future__ import annotations

import functools
import random
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from dy2static import ops
from dy2static.ir.types import OBJECT, PYTHON_INT, Type, type_of
from dy2static.ops.core.standins import Opaque
from dy2static.staging.attempt.session import current
from dy2static.staging.state.fields import is_unset, own_field, source_of
from dy2static.staging.values.choices import resolve_nested
from dy2static.staging.values.materializing import call_at_run_time
from dy2static.staging.values.registry import implements
from dy2static.staging.values.special_methods import find

_BELOW = ("_randbelow", "getrandbits")
# Each host op, and the methods that it runs.
_HOSTED = {
    "seed": ("seed",),
    "random": ("random",),
    "gauss": ("gauss", "random"),
    "getrandbits": ("getrandbits",),
    "_randbelow": _BELOW,
    "randrange": ("randrange", *_BELOW),
    "randint": ("randint", "randrange", *_BELOW),
}
_KEEPING_STATE = ("getstate", "setstate", "randbytes")


def method_of(owner: Opaque, name: str) -> Callable[..., Any] | None:
    _, method = find(owner.python_type, name)
    if name in _HOSTED:
        is_standard = owner.python_type is random.Random and all(_is_standard(owner, each) for each in _HOSTED[name])
        label = f"{'random.Random' if is_standard else 'a changed Random'}.{name}"  # back ends go by this
        return lambda *args, **kwargs: resolve_nested(
            (args, kwargs), lambda given: _emit(label, method, owner, *given[0], **given[1])
        )
    if isinstance(method, types.FunctionType) and name not in _KEEPING_STATE:
        return functools.partial(current().call(method), owner)
    return None


def _is_standard(owner: Opaque, name: str) -> bool:
    _, method = find(random.Random, name)
    is_written_there = isinstance(method, types.FunctionType) and method.__globals__ is vars(random)
    is_original = is_written_there or isinstance(method, types.MethodDescriptorType)
    is_named_so = is_original and method.__name__ in (name, f"{name}_with_getrandbits")
    return is_named_so and (not source_of(owner) or is_unset(own_field(owner, name)))


def _emit(label: str, method: Callable[..., Any], owner: Opaque, /, *args: Any, **kwargs: Any) -> Any:
    name, parameters = label.rpartition(".")[2], [*args, *kwargs.values()]
    results: list[Type] = [] if name == "seed" else [PYTHON_INT]
    if name in ("random", "gauss"):  # it has the type of the arithmetic that it does with its parameters
        classes = [part.python_type if isinstance(part, ops.Symbol) else type(part) for part in parameters]
        results = [type_of(sum((cls(1) for cls in classes if issubclass(cls, np.number)), 0.0))]
    if name == "getrandbits" and any(type(count) is int and count > 63 for count in parameters):
        current().refuse("These random bits do not fit in int64.", "draw at most 63 at a time.")
    values = call_at_run_time(label, method, (owner, *args), kwargs, results, effects=True)
    return ops.wrap(values[0]) if values else None


@implements(random.Random)
def _new_generator(*args: Any, **kwargs: Any) -> Opaque:
    (made,) = call_at_run_time("random.Random", random.Random, args, kwargs, [OBJECT], effects=True)
    return Opaque(made, random.Random)
