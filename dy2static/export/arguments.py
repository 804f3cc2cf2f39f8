"""Finds which parts of a call's arguments became inputs of its Program, and which were compiled in."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterator
from typing import Any

import numpy as np

from dy2static.export.literals import is_literal
from dy2static.export.results import kind_of
from dy2static.export.structure import KIND_OF_CLASS, Fixed, Nest, Slot, Structure, Unread
from dy2static.ir.program import Value
from dy2static.ir.spec import InputSpec
from dy2static.ir.types import TensorType
from dy2static.ops.boxes import Box
from dy2static.staging import containers
from dy2static.staging.places import field_place
from dy2static.staging.plan import History
from dy2static.staging.sources import Source, has_c_order
from dy2static.staging.stage import Staged


class PresentValues(History):
    """Has staging compile in every number and shape as it is now, except the numbers at these sources."""

    def __init__(self, variable: Collection[Hashable]) -> None:
        super().__init__()
        self._variable = variable

    def varies(self, key: Any, value: Hashable) -> bool:
        return key[1:] in (("int",), ("float",), ("complex",)) and key[0] in self._variable


def parts_of(source: Source) -> dict[Any, Source] | None:
    """The sources of what a container or record holds, as staging loads them. None for a leaf."""
    value = source.value
    kind = None if isinstance(value, InputSpec) else kind_of(type(value))
    if kind == "record":
        in_dict = getattr(value, "__dict__", {})
        return {
            name: field_place(source, name, is_slot=name not in in_dict).source for name in containers.fields(value)
        }
    if kind in (None, "exception", "deque") or (isinstance(value, dict) and not is_literal(tuple(value))):
        return None
    keys = list(containers.parts(value) or ())
    return dict(zip(getattr(value, "_fields", keys), map(source.item, keys)))


def _unboxed(source: Source) -> Source:
    return source.then(source.label, "{}._data") if isinstance(source.value, Box) else source


def leaves(source: Source) -> Iterator[Source]:
    parts = parts_of(source)
    if parts is None:
        yield _unboxed(source)
    for part in (parts or {}).values():
        yield from leaves(part)


def is_from_argument(key: Any, opaque_keys: Collection[Hashable], names: Collection[str]) -> bool:
    """Whether a source leads back to an argument that the caller of a saved function passes."""
    while type(key) is tuple and key not in opaque_keys:
        key = key[0]
    return key not in opaque_keys and key in names


class Arguments:
    def __init__(self, values: dict[str, Any]) -> None:
        self.values, self.names = values, set(values)
        self._roots = [Source.parameter(name, value) for name, value in values.items()]
        self._leaves = [leaf for root in self._roots for leaf in leaves(root)]
        self.keys = {leaf.key for leaf in self._leaves}
        self.specs = {leaf.key: leaf.value for leaf in self._leaves if isinstance(leaf.value, InputSpec)}
        self.opaque_keys: set[Hashable] = set()  # the objects that `match` found to be compiled in whole

    def match(self, staged: Staged) -> tuple[dict[str, Structure], list[Value]]:
        """The structure of each argument, and the inputs that its slots stand for."""
        params = dict(zip(staged.keys, staged.program.body.params))
        named = {spec.name: params[key] for key, spec in self.specs.items() if spec.name and key in params}
        tests = {step.expression for step in staged.guards.steps}
        c_ordered = {
            param
            for param, variable in zip(params.values(), staged.inputs)
            if f"{staged.guards.name(has_c_order)}({variable})" in tests
        }
        places: dict[Value, int] = {}

        def structure(source: Source) -> Structure:
            source = _unboxed(source)
            value, parts = source.value, parts_of(source)
            param = params.get(source.key) or (named.get(value.name or "") if isinstance(value, InputSpec) else None)
            if param is not None and (isinstance(param.type, TensorType) or type(value) is np.random.Generator):
                return Slot(places.setdefault(param, len(places)), param in c_ordered)
            if parts is not None:
                found = {key: structure(part) for key, part in parts.items()}
                name = "" if type(value) in KIND_OF_CLASS else type(value).__name__
                return Nest(str(kind_of(type(value))), found, name)
            if isinstance(value, (np.ndarray, InputSpec, np.random.Generator)):
                return Unread()
            if is_literal(value):
                return Fixed(value)
            self.opaque_keys.add(source.key)
            return Fixed(..., getattr(value, "__qualname__", None) or f"a {type(value).__name__}")

        return {root.label: structure(root) for root in self._roots}, list(places)
