"""A saved Layer, once it is loaded. Staging reads this module as it does a user's code."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from dy2static.common import own_code
from dy2static.common.errors import ConversionError
from dy2static.eager import Tensor
from dy2static.export.capture.saved_function import Loaded, SavedFunction, SavedLayer, roles_in
from dy2static.export.loaded import LoadedFunction
from dy2static.nn.layer import Layer
from dy2static.programs.inputs import admit
from dy2static.programs.program import Program

own_code.stage_from_source(__name__)


class LoadedLayer(Layer, Loaded):
    """Its parameters and buffers have the names that they had, and it starts in the mode that it was saved in."""

    def __init__(
        self, saved: SavedFunction, layer: SavedLayer, hardened: Mapping[Program, Program], backend: str
    ) -> None:
        super().__init__()
        self.training = self._saved_mode = layer.training
        self._has_mixed_modes = layer.own_mode is not None
        # For each mode, and under None for how it was saved: the function, or the reason why that was not saved,
        # and the attribute that each of its captured values is.
        self._modes: dict[bool | None, LoadedFunction | str] = {}
        self._attributes: dict[bool | None, dict[str, str]] = {}
        present = replace(saved, layer=None)
        for key, mode in {None: present, layer.training: layer.own_mode, not layer.training: layer.other_mode}.items():
            if mode is None:
                self._modes[key], self._attributes[key] = self._modes[None], self._attributes[None]
            elif isinstance(mode, str):
                self._modes[key] = mode
            else:
                self._modes[key] = LoadedFunction(mode, hardened[mode.program], backend)
                self._attributes[key] = _attributes_in(mode, layer)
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

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_names" in state:  # as pickled with format version 1
            attributes = {name: name for name in state.pop("_names")}
            state |= {"_attributes": dict.fromkeys((False, True), attributes), "_has_mixed_modes": False}
        vars(self).update(state)

    @property
    def program(self) -> Program:
        return self._function().program

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._function()._call_with(self._tensors(self._mode()), args, kwargs)

    def _mode(self) -> bool | None:
        return None if self._has_mixed_modes and self.training == self._saved_mode else bool(self.training)

    def _tensors(self, mode: bool | None) -> dict[str, Any]:
        return {name: getattr(self, attribute) for name, attribute in self._attributes[mode].items()}

    def _function(self) -> LoadedFunction:
        function = self._modes[self._mode()]
        if isinstance(function, str):
            missing, saved = ("train", "eval") if self.training else ("eval", "train")
            reason = f"What this Layer does after `{missing}()` could not be saved: {function}"
            raise ConversionError(reason, f"change that and save again, or call `{saved}()` if that mode will do.")
        return function

    def _snapshot(self) -> SavedFunction:
        def in_mode(mode: bool) -> SavedFunction | str:
            function = self._modes[mode]
            return function if isinstance(function, str) else self._with_present_values(function, mode)

        present, training = self._with_present_values(self._function(), self._mode()), bool(self.training)
        state = {name: tensor._data for name, tensor in self.state_dict().items()}
        own = in_mode(training) if self._mode() is None else None
        return replace(present, layer=SavedLayer(roles_in(self), state, training, in_mode(not training), own))

    def _with_present_values(self, function: LoadedFunction, mode: bool | None) -> SavedFunction:
        saved, tensors = function._snapshot(), self._tensors(mode)
        params = {str(value.name): value for value in saved.program.captured if value.name in tensors}
        arrays = admit(list(params.values()), [tensors[name]._data for name in params])
        return replace(saved, state=saved.state | dict(zip(params, arrays)))


def _attributes_in(saved: SavedFunction, layer: SavedLayer) -> dict[str, str]:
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
