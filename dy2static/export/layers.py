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
        self.training = layer.training
        present = LoadedFunction(replace(saved, layer=None), hardened[saved.program], backend)
        other = layer.other_mode
        # For each mode: the function, or the reason why it was not saved.
        self._modes: dict[bool, LoadedFunction | str] = {True: present, False: present}
        # For each mode: the attribute that each captured value of its Program is.
        self._attributes = dict.fromkeys(self._modes, _attributes_in(saved, layer))
        if isinstance(other, Snapshot):
            self._modes[not layer.training] = LoadedFunction(other, hardened[other.program], backend)
            self._attributes[not layer.training] = _attributes_in(other, layer)
        elif other is not None:
            self._modes[not layer.training] = other
        # No copies, so that `program.run` sees their training. Names for one array are names for one Tensor.
        tensors = {id(array): Tensor._of(array) for array in layer.state.values()}
        for name, role in layer.roles.items():
            if not name or hasattr(self, name):
                raise ValueError(f"{name!r} cannot be the name of a loaded Layer's parameter")
            tensor = tensors[id(layer.state[name])]
            if role == "buffer":
                self.register_buffer(name, tensor)
            else:
                self.add_parameter(name, tensor).stop_gradient = role == "frozen"

    @property
    def program(self) -> Program:
        return self._function().program

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._function()._call_with(self._tensors(self.training), args, kwargs)

    def _tensors(self, training: bool) -> dict[str, Any]:
        return {name: getattr(self, attribute) for name, attribute in self._attributes[bool(training)].items()}

    def _function(self) -> LoadedFunction:
        function = self._modes[bool(self.training)]
        if isinstance(function, str):
            missing, saved = ("train", "eval") if self.training else ("eval", "train")
            reason = f"What this Layer does after `{missing}()` could not be saved: {function}"
            raise ConversionError(reason, f"change that and save again, or call `{saved}()` if that mode will do.")
        return function

    def _snapshot(self) -> Snapshot:
        present, function = self._with_present_values(self._function(), self.training), self._modes[not self.training]
        other = function if isinstance(function, str) else self._with_present_values(function, not self.training)
        state = {name: tensor._data for name, tensor in self.state_dict().items()}
        return replace(present, layer=SavedLayer(roles_in(self), state, bool(self.training), other))

    def _with_present_values(self, function: LoadedFunction, training: bool) -> Snapshot:
        saved, tensors = function._snapshot(), self._tensors(training)
        params = {str(value.name): value for value in saved.program.captured if value.name in tensors}
        arrays = admit(list(params.values()), [tensors[name]._data for name in params])
        return replace(saved, state=saved.state | dict(zip(params, arrays)))


def _attributes_in(saved: Snapshot, layer: SavedLayer) -> dict[str, str]:
    """A parameter keeps its name in the Program, unless another value has taken that."""
    names = {id(array): name for name, array in layer.state.items()}
    found = {}
    for name in (str(value.name) for value in saved.program.parameters):
        held = saved.state[name]
        if name in layer.state and (layer.state[name] is held or id(held) not in names):
            found[name] = name
        elif id(held) in names:
            found[name] = names[id(held)]
    return found
