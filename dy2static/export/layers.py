"""A saved Layer, once it is loaded. Staging reads this module as it does a user's code."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from dy2static.eager import Tensor
from dy2static.export.loaded import LoadedFunction
from dy2static.export.snapshot import Loaded, Snapshot
from dy2static.ir.program import Program
from dy2static.nn.layer import Layer


class LoadedLayer(Layer, Loaded):
    """Its parameters and buffers have the names that they had. `train()` and `eval()` do not change its Program."""

    def __init__(self, function: LoadedFunction, roles: Mapping[str, str]) -> None:
        super().__init__()
        self._function, self._names = function, tuple(roles)
        for name, role in roles.items():
            if hasattr(self, name):
                raise ValueError(f"{name!r} cannot be the name of a loaded Layer's parameter")
            tensor = Tensor._of(function.snapshot().state[name])  # no copy, so that `program.run` sees its training
            if role == "buffer":
                self.register_buffer(name, tensor)
            else:
                self.add_parameter(name, tensor).stop_gradient = role == "frozen"

    @property
    def program(self) -> Program:
        return self._function.program

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._function.call_with({name: getattr(self, name) for name in self._names}, args, kwargs)

    def snapshot(self) -> Snapshot:
        return self._function.snapshot_of(self)
