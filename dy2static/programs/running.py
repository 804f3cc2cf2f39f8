"""Runs a Program by itself, on a feed."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from dy2static.ir.naming import assign_names, find_values, results_of, suggestion
from dy2static.ir.program import Program, Value
from dy2static.ir.types import Kind, TensorType
from dy2static.ir.verification.hardening import harden
from dy2static.ops.core.boxes import Box
from dy2static.programs.fetching import with_outputs
from dy2static.programs.inputs import admit
from dy2static.runtime.native import compile_program

_MOST_FETCH_LISTS = 16
_compiled: weakref.WeakKeyDictionary[Program, dict[Any, Callable[..., Any]]] = weakref.WeakKeyDictionary()


def run(program: Program, feed: Mapping[str, Any] | Sequence[Any], fetch: Any) -> list[Any]:
    listed = [fetch] if isinstance(fetch, (str, Value)) else None if fetch is None else list(fetch)
    variants, key = _compiled.setdefault(program, {}), listed and tuple(listed)
    if (compiled := variants.get(key or None)) is None:
        assign_names(program)
        wanted = find_values(program, listed) if listed else results_of(program)
        if len(variants) >= _MOST_FETCH_LISTS:
            variants.clear()
        compiled = variants[key or None] = compile_program(harden(with_outputs(program, wanted)))
    results = compiled(*_arguments(program, feed))
    return [] if listed == [] else list(results)


def by_name(program: Program, feed: Mapping[str, Any] | Sequence[Any]) -> dict[str, Any]:
    """The feed with a name for each entry, all of which the Program takes."""
    names = [str(value.name) for value in program.inputs]
    if isinstance(feed, (list, tuple)):
        if len(feed) != len(names):
            raise ValueError(f"`{program.name}` takes {len(names)} inputs, {names}, but the feed has {len(feed)}")
        return dict(zip(names, feed))
    if not isinstance(feed, Mapping):
        raise TypeError(f"a feed is a dict by name or a list in order, not {type(feed).__name__}")
    params = {str(value.name): value for value in program.body.params}
    for name in feed:
        if name not in params:
            hint = suggestion(str(name), params) or f"; its inputs are {names}"
            raise ValueError(f"`{program.name}` has no input {name!r}{hint}")
    return dict(feed)


def _arguments(program: Program, feed: Mapping[str, Any] | Sequence[Any]) -> list[Any]:
    data, params = {**program.read_captured(), **by_name(program, feed)}, program.body.params
    if missing := [param for param in params if param.name not in data]:
        raise ValueError(f"the feed of `{program.name}` lacks {', '.join(f'`{param!r}`' for param in missing)}")
    return admit(params, [_plain(data[str(param.name)], param) for param in params])


def _plain(data: Any, param: Value) -> Any:
    """A Program's types are settled, so any way of writing a number will do."""
    if not isinstance(param.type, TensorType):
        return data
    data = data._data if isinstance(data, Box) else data
    if param.type.kind is not Kind.PYTHON:
        return data
    data = data.item() if isinstance(data, (np.ndarray, np.generic)) and not data.ndim else data
    return float(data) if type(data) is int and param.dtype.kind == "f" else data
