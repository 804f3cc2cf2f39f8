"""Remembers the call that a Program was built for, without keeping its arrays and objects alive."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from dy2static.ir.naming import name_after_variables
from dy2static.ir.sharding import DistributedInputSpec, is_device_array, sharding_of
from dy2static.ir.spec import InputSpec
from dy2static.ir.types import DTYPES
from dy2static.ops.core.boxes import Box
from dy2static.staging.attempt import objects
from dy2static.staging.attempt.guards import Guards
from dy2static.staging.attempt.objects import Layout
from dy2static.staging.stage import Staged
from dy2static.staging.values.abstract_values import Compound
from dy2static.staging.values.materializing import Restorer

GONE: Any = object()  # stands for an argument that no longer exists


@dataclass(frozen=True)
class _Weak:
    reference: Callable[[], Any]


def map_nest(change: Callable[[Any], Any], nest: Any, within: tuple[int, ...] = ()) -> Any:
    """A copy of nested tuples, lists, dicts and Tensors, with each leaf changed."""
    if isinstance(nest, Box):
        return type(nest)._of(change(nest._data))  # type: ignore[attr-defined]
    if not isinstance(nest, (tuple, list, dict)) or objects.is_value(nest) or id(nest) in within:
        return change(nest)
    contents = objects.parts(nest) or {}
    return Layout.of(nest, contents).make([map_nest(change, part, (*within, id(nest))) for part in contents.values()])


def _outline(leaf: Any) -> Any:
    if objects.is_value(leaf) or objects.is_definition(leaf) or isinstance(leaf, InputSpec):
        return leaf
    if type(leaf) is np.ndarray and leaf.dtype in DTYPES:
        return InputSpec.from_numpy(leaf) if leaf.ndim else leaf.copy()
    if is_device_array(leaf) and leaf.dtype in DTYPES:
        return (DistributedInputSpec if sharding_of(leaf) else InputSpec).from_tensor(leaf)
    if type(leaf) is np.random.Generator:
        return np.random.default_rng(0)
    with contextlib.suppress(TypeError):
        return _Weak(weakref.ref(leaf))
    return GONE


def _recall(leaf: Any) -> Any:
    if not isinstance(leaf, _Weak):
        return leaf
    return GONE if (found := leaf.reference()) is None else found


class PastCall:
    """The arguments of a call, with a spec in place of each array."""

    def __init__(self, arguments: dict[str, Any]) -> None:
        self._outline = map_nest(_outline, arguments)

    def arguments(self) -> dict[str, Any]:
        recalled: dict[str, Any] = map_nest(_recall, self._outline)
        return recalled


def load_variables(guards: Guards, arguments: dict[str, Any]) -> dict[str, Any]:
    """Repeat staging's loads. One that fails now is left out."""
    variables = guards.constants | {name: value for name, value in arguments.items() if value is not GONE}
    for step in guards.steps:
        if step.target:
            with contextlib.suppress(Exception):
                variables[step.target] = eval(step.expression, variables)
    return variables


def introduce(staged: Staged, arguments: dict[str, Any]) -> PastCall:
    """Ready a new Program to be handed to users: name its values, and let it read those that it captures."""
    program, guards, call = staged.program, staged.guards, PastCall(arguments)
    name_after_variables(program, _output_names(staged.result))
    captured = set(program.captured)
    wanted = {str(p.name): variable for p, variable in zip(program.body.params, staged.inputs) if p in captured}

    def read_captured() -> dict[str, Any]:
        variables = load_variables(guards, call.arguments())
        return {name: variables[variable] for name, variable in wanted.items() if variable in variables}

    program.read_captured = read_captured
    return call


def _output_names(result: Restorer | None) -> list[str]:
    """The keys or fields of a result that has a name for each of its values."""
    if result is None or not isinstance(aval := result.aval, Compound) or issubclass(aval.layout.cls, Box):
        return []
    keys = getattr(aval.layout.cls, "_fields", aval.layout.keys)
    carrying = [(key, len(part.types())) for key, part in zip(keys, aval.parts) if part.types()]
    if not all(isinstance(key, str) and key and count == 1 for key, count in carrying):
        return []
    by_place = {place: key for place, (key, _) in reversed(list(zip(result.order, carrying)))}
    return [by_place[place] for place in range(len(by_place))]
