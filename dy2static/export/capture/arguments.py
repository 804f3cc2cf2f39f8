"""Finds which parts of a call's arguments became inputs of its Program, and which were compiled in."""

from __future__ import annotations

import re
from collections.abc import Collection, Hashable, Iterator
from typing import Any

import numpy as np

from dy2static.common.errors import ConversionError
from dy2static.export.format.literals import is_literal
from dy2static.export.format.structure import KIND_OF_CLASS, Fixed, Nest, Slot, Structure, Unread, kind_of
from dy2static.ir.program import Program, Value
from dy2static.ir.sharding import is_device_array
from dy2static.ir.spec import InputSpec
from dy2static.ir.types import TensorType
from dy2static.ops.core.boxes import Box
from dy2static.staging.attempt import objects
from dy2static.staging.attempt.guards import Source, has_c_order
from dy2static.staging.attempt.plan import History
from dy2static.staging.stage import Staged
from dy2static.staging.state.variables import field_place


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
        return {name: field_place(source, name, is_slot=name not in in_dict).source for name in objects.fields(value)}
    if kind in (None, "exception", "deque") or (isinstance(value, dict) and not is_literal(tuple(value))):
        return None
    keys = list(objects.parts(value) or ())
    return dict(zip(getattr(value, "_fields", keys), map(source.item, keys)))


def _unboxed(source: Source) -> Source:
    return source.then(source.label, "{}._data") if isinstance(source.value, Box) else source


def leaves(source: Source) -> Iterator[Source]:
    parts = parts_of(source)
    if parts is None:
        yield _unboxed(source)
    for part in (parts or {}).values():
        yield from leaves(part)


class ArgumentSources:
    def __init__(self, values: dict[str, Any]) -> None:
        self.roots = [Source.parameter(name, value) for name, value in values.items()]
        every = [leaf for root in self.roots for leaf in leaves(root)]
        self.keys = {leaf.key for leaf in every}
        self.specs = {leaf.key: leaf.value for leaf in every if isinstance(leaf.value, InputSpec)}


class Matching:
    """The structure of each argument, and the inputs that its slots stand for."""

    def __init__(self, arguments: ArgumentSources, staged: Staged) -> None:
        self._guards, self._params = staged.guards, dict(zip(staged.keys, staged.program.body.params))
        self._tests = {step.expression: step.label for step in staged.guards.steps if not step.target}
        loaded = {key: spec for key, spec in arguments.specs.items() if key in self._params}
        self._named = {spec.name: self._params[key] for key, spec in loaded.items() if spec.name}
        self._places: dict[Value, int] = {}
        self._passed: dict[str, Structure] = {}  # by the guards' variable, whatever a caller may vary
        self._compiled_in: set[Hashable] = set()  # the objects that it may not pass again
        self.structures = {root.label: self._structure(root) for root in arguments.roots}
        self.inputs = list(self._places)
        self._refuse_identity_tests()
        self._refuse_other_uses(staged.program)

    def _structure(self, source: Source) -> Structure:
        found = self._find(_unboxed(source))
        if not isinstance(found, Fixed):
            self._passed[self._guards.name(source)] = found
        return found

    def _find(self, source: Source) -> Structure:
        value, parts = source.value, parts_of(source)
        stated_name = value.name if isinstance(value, InputSpec) else None
        param = self._params.get(source.key) or self._named.get(stated_name or "")
        if param is not None and (isinstance(param.type, TensorType) or type(value) is np.random.Generator):
            needs_order = f"{self._guards.name(has_c_order)}({self._guards.name(source)})" in self._tests
            return Slot(self._places.setdefault(param, len(self._places)), "c_ordered_slot" if needs_order else "slot")
        if parts is not None:
            name = "" if type(value) in KIND_OF_CLASS else type(value).__name__
            return Nest(str(kind_of(type(value))), {key: self._structure(part) for key, part in parts.items()}, name)
        if isinstance(value, (np.ndarray, InputSpec, np.random.Generator)) or is_device_array(value):
            return Unread()
        if is_literal(value):
            return Fixed(value)
        self._compiled_in.add(source.key)
        return Fixed(..., getattr(value, "__name__", None) or f"a {type(value).__name__}")

    def _refuse_identity_tests(self) -> None:
        for test, label in self._tests.items():
            if match := re.fullmatch(r"(\w+) is (?:not )?(\w+)", test):
                left, right = map(self._passed.get, match.groups())
                if (left or right) and left != right:
                    reason = f"The function depends on which object `{label}` is, which cannot be saved."
                    raise ConversionError(reason, "compare values rather than use `is`, and pass each object once.")

    def _refuse_other_uses(self, program: Program) -> None:
        """What is left is saved as it is now, so none of it may come from an argument that callers pass."""
        for key, value in self._params.items():
            root: Any = key
            while type(root) is tuple and root not in self._compiled_in:
                root = root[0]
            if root in self.structures and root not in self._compiled_in and value not in self._places:
                position = next((op.position for op in program.body.walk() if value in op.operands), None)
                reason = f"`{value.name}` is an argument that is changed or used as an object, which cannot be saved."
                raise ConversionError(reason, "return the new value, or write into an array.", position)
