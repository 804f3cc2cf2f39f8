"""The parameters of the Program, and where each comes from."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any

from dy2static.ir.program import Constant, Program, Value
from dy2static.ir.spec import InputSpec
from dy2static.ir.types import OBJECT, Dim, Type
from dy2static.staging.attempt.guards import Guards, Source


@dataclass
class Inputs:
    program: Program
    guards: Guards
    specs: Mapping[Hashable, InputSpec]
    sources: dict[Value, Source] = field(default_factory=dict)
    named: dict[str, Source] = field(default_factory=dict)
    named_dims: dict[str, Dim] = field(default_factory=dict)
    shared_dims: dict[Hashable, Dim] = field(default_factory=dict)
    loaded_by_key: dict[Hashable, Any] = field(default_factory=dict)
    mapped: dict[Value, Source] = field(default_factory=dict)  # each `np.memmap`, by the input that stands for it
    uncopied: dict[Hashable, bool] = field(default_factory=dict)  # large containers, and whether each could be copied
    has_array_holders: bool = False
    wrote_read_only: bool = False
    _objects: dict[Hashable, Value] = field(default_factory=dict)

    def add(self, source: Source, input_type: Type, name: str | None = None) -> Value:
        value = Value(input_type, name=name or source.label)
        self.program.body.params.append(value)
        if not source.is_argument or input_type is OBJECT:
            self.program.captured.append(value)
        self.sources[value] = source
        self.guards.name(source)
        return value

    def of_object(self, source: Source) -> Value:
        """An outside object as an operand."""
        if source.is_constant:
            return Constant(OBJECT, source.value)
        if source.key not in self._objects:
            self._objects[source.key] = self.add(source, OBJECT)
        return self._objects[source.key]
