"""A saved Layer, once it is loaded. Staging reads this module as it does a user's code."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from dy2static.eager import Tensor
from dy2static.errors import ConversionError
from dy2static.export.binding import admit
from dy2static.export.loaded import LoadedFunction
from dy2static.export.snapshot import Loaded, SavedLayer, Snapshot, roles_in
from dy2static.ir.program import Program
from dy2static.nn.layer import Layer


class LoadedLayer(Layer, Loaded):
    """Its parameters and buffers have the names that they had, and it starts in the mode that it was saved in."""

    def __init__(self, saved: Snapshot, layer: SavedLayer, hardened: Mapping[Program, Program], backend: str) -> None:
        super().__init__()
        self.training, self._names = layer.training, tuple(layer.roles)
        present = LoadedFunction(replace(saved, layer=None), hardened[saved.program], backend)
        other, state = layer.other_mode, saved.state
        # For each mode: the function, or the reason why it was not saved.
        self._modes: dict[bool, LoadedFunction | str] = {True: present, False: present}
        if isinstance(other, Snapshot):
            self._modes[not layer.training] = LoadedFunction(other, hardened[other.program], backend)
            state = other.state | state
        elif other is not None:
            self._modes[not layer.training] = other
        for name, role in layer.roles.items():
            if not name or hasattr(self, name):
                raise ValueError(f"{name!r} cannot be the name of a loaded Layer's parameter")
            tensor = Tensor._of(state[name])  # no copy, so that `program.run` sees its training
            if role == "buffer":
                self.register_buffer(name, tensor)
            else:
                self.add_parameter(name, tensor).stop_gradient = role == "frozen"

    @property
    def program(self) -> Program:
        return self._function().program

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._function()._call_with({name: getattr(self, name) for name in self._names}, args, kwargs)

    def _function(self) -> LoadedFunction:
        function = self._modes[bool(self.training)]
        if isinstance(function, str):
            missing, saved = ("train", "eval") if self.training else ("eval", "train")
            reason = f"What this Layer does after `{missing}()` could not be saved: {function}"
            raise ConversionError(reason, f"call `{saved}()`. It can be trained in either mode.")
        return function

    def _snapshot(self) -> Snapshot:
        present, function = self._with_present_values(self._function()), self._modes[not self.training]
        other = function if isinstance(function, str) else self._with_present_values(function)
        parameters = [*present.program.parameters, *(() if isinstance(other, str) else other.program.parameters)]
        return replace(present, layer=SavedLayer(roles_in(self, parameters), bool(self.training), other))

    def _with_present_values(self, function: LoadedFunction) -> Snapshot:
        saved = function._snapshot()
        params = {str(value.name): value for value in saved.program.parameters if value.name in self._names}
        arrays = admit(list(params.values()), [getattr(self, name)._data for name in params])
        return replace(saved, state=saved.state | dict(zip(params, arrays)))
