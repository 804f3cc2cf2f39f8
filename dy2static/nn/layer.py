"""The base class of models."""

from __future__ import annotations

import math
import reprlib
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self

import numpy as np

from dy2static.eager import Tensor, no_grad, to_tensor
from dy2static.eager.core.holders import IN_SET, UnnamedPart, held_parts
from dy2static.ops.core.boxes import Model
from dy2static.ops.core.tracing import active


class Layer(Model):
    """A function with state. Subclasses write `forward`, and keep their parts in attributes.

    An attribute that is a Layer is a sublayer. One that is a Tensor with `stop_gradient=False` is a parameter, and
    stays one if it is frozen later. Both may also be kept in containers. Buffers are registered by name.
    """

    training = True
    _buffers: Mapping[str, bool] = {}  # whether each is part of the state_dict
    _added_parameters: tuple[str, ...] = ()
    _has_mixed_modes = False  # true of a loaded Layer that was saved so, until `train` or `eval`

    def __init__(self) -> None:
        self.training = True

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no `forward`")

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.forward(*args, **kwargs)

    def __setattr__(self, name: str, value: Any) -> None:
        old = None if active() else vars(self).get(name)
        is_replaced = isinstance(old, Tensor) and value is not None and value is not old
        if is_replaced and _is_parameter(self, name, old) and not (isinstance(value, Tensor) and value._is_parameter):
            raise TypeError(
                f"{name!r} is a parameter, and would no longer be trained. Change its values with `set_value`, "
                "or assign a Tensor that is made with stop_gradient=False."
            )
        is_plain_buffer = isinstance(value, (np.ndarray, np.generic)) and name in self._buffers
        super().__setattr__(name, to_tensor(value) if is_plain_buffer else value)

    # Adding parts

    def create_parameter(
        self,
        shape: Iterable[int],
        dtype: Any = "float32",
        *,
        is_bias: bool = False,
        default_initializer: Callable[[tuple[int, ...]], Any] | None = None,
    ) -> Tensor:
        """A parameter to assign to an attribute. `default_initializer(shape)` gives its values.

        Without one, a bias is zero and anything else is drawn from `np.random` by Glorot's uniform rule.
        """
        lengths = tuple(shape)
        if not all(isinstance(length, (int, np.integer)) and length > 0 for length in lengths):
            raise ValueError(f"the sizes of {type(self).__name__}'s parameters are positive ints, not {lengths}")
        initializer = default_initializer or (np.zeros if is_bias else _glorot_uniform)
        return to_tensor(np.broadcast_to(initializer(lengths), lengths), dtype, stop_gradient=False)

    def add_parameter(self, name: str, parameter: Tensor) -> Tensor:
        self._add(name, parameter, Tensor)
        self._added_parameters += (name,)
        return parameter

    def add_sublayer(self, name: str, sublayer: Layer) -> Layer:
        self._add(name, sublayer, Layer)
        return sublayer

    def register_buffer(self, name: str, tensor: Any, persistable: bool = True) -> None:
        """State that is not trained. Only a `persistable` buffer is in the state_dict."""
        self._add(name, to_tensor(tensor) if isinstance(tensor, np.ndarray) else tensor, Tensor)
        self._buffers = {**self._buffers, name: bool(persistable)}

    def _add(self, name: str, part: Any, cls: type) -> None:
        if not isinstance(part, cls):
            raise TypeError(f"{name!r} should be a {cls.__name__}, not {type(part).__name__}")
        if not name or hasattr(type(self), name):
            raise KeyError(f"{name!r} cannot be the name of a part of {type(self).__name__}")
        setattr(self, name, part)

    # Listing parts

    def _members(self) -> list[tuple[str, Any]]:
        return list(vars(self).items())

    def _held(self) -> dict[str, Any]:
        return held_parts(dict(self._members()))

    def named_children(self) -> list[tuple[str, Layer]]:
        return _once(list(_layers_in(dict(self._members()) | self._held()).items()))

    def children(self) -> list[Layer]:
        return _parts(self.named_children())

    def named_sublayers(self, prefix: str = "", include_self: bool = False) -> list[tuple[str, Layer]]:
        """Every Layer below this one, each before its own, and once however often it is used.

        Those in containers come last, so that a container never changes the name or the place of any other.
        """
        found: dict[Layer, str] = {}
        self._collect(prefix, found)
        _collect_held(found, 0)
        return [(name, layer) for layer, name in found.items() if include_self or layer is not self]

    def _collect(self, prefix: str, found: dict[Layer, str]) -> None:
        if self not in found:
            found[self] = prefix
            for name, child in _layers_in(dict(self._members())).items():
                child._collect(_dotted(prefix, name), found)

    def sublayers(self, include_self: bool = False) -> list[Layer]:
        return _parts(self.named_sublayers(include_self=include_self))

    def apply(self, fn: Callable[[Layer], object]) -> Self:
        """Call `fn` once on every sublayer, and then on this Layer."""
        self._apply_below(fn, {self: None})
        return self

    def _apply_below(self, fn: Callable[[Layer], object], met: dict[Layer, None]) -> None:
        for child in dict(self.named_children()).values():
            if child not in met:
                met[child] = None
                child._apply_below(fn, met)
        fn(self)

    def _named_tensors(
        self, prefix: str, include_sublayers: bool, wanted: Callable[[Layer, str, Tensor], bool]
    ) -> list[tuple[str, Tensor]]:
        layers = dict(self.named_sublayers(prefix, include_self=True) if include_sublayers else [(prefix, self)])

        def among(parts: Callable[[Layer], dict[str, Any]]) -> list[tuple[str, Tensor]]:
            return [
                (_dotted(path, name), part)
                for path, layer in layers.items()
                for name, part in parts(layer).items()
                if isinstance(part, Tensor) and wanted(layer, name, part)
            ]

        direct = among(lambda layer: dict(layer._members()))
        return direct + _once(direct + among(Layer._held))[len(_once(direct)) :]

    def named_parameters(self, prefix: str = "", include_sublayers: bool = True) -> list[tuple[str, Tensor]]:
        return _once(self._named_tensors(prefix, include_sublayers, _is_parameter))

    def parameters(self, include_sublayers: bool = True) -> list[Tensor]:
        return _parts(self.named_parameters(include_sublayers=include_sublayers))

    def named_buffers(self, prefix: str = "", include_sublayers: bool = True) -> list[tuple[str, Tensor]]:
        return _once(self._named_tensors(prefix, include_sublayers, _is_buffer))

    def buffers(self, include_sublayers: bool = True) -> list[Tensor]:
        return _parts(self.named_buffers(include_sublayers=include_sublayers))

    # State

    def state_dict(self, include_sublayers: bool = True) -> dict[str, Tensor]:
        """The parameters and persistable buffers themselves, not copies."""
        state = dict(self._named_tensors("", include_sublayers, _is_persistable))
        for name in state:
            if IN_SET in name.split("."):
                raise UnnamedPart(f"{name!r} is in a set, where it has no name to be saved by: use a list or a dict")
        return state

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> tuple[list[str], list[str]]:
        """Copy values in, so compiled functions and optimisers stay valid. Gives the missing and unexpected names."""
        own = self.state_dict()
        given = {name: np.array(values) for name, values in state_dict.items() if name in own}
        for name, values in given.items():
            if values.shape != own[name].shape or not np.can_cast(values.dtype, own[name].dtype, "same_kind"):
                raise ValueError(
                    f"{name!r} is {own[name].dtype} of shape {own[name].shape}, "
                    f"but the state_dict has {values.dtype} of shape {values.shape}"
                )
        with no_grad():
            for name, values in given.items():
                own[name][...] = values
        missing = [name for name in own if name not in given]
        if missing:
            warnings.warn(f"the state_dict has no values for {', '.join(missing)}", stacklevel=2)
        return missing, [name for name in state_dict if name not in own]

    def clear_gradients(self) -> None:
        for parameter in dict(self.named_parameters()).values():
            parameter.clear_grad()

    def train(self) -> Self:
        return self._set_training(True)

    def eval(self) -> Self:
        return self._set_training(False)

    def _set_training(self, training: bool) -> Self:
        for layer in dict(self.named_sublayers(include_self=True)).values():
            layer.training = training
            if layer._has_mixed_modes:
                layer._has_mixed_modes = False
        return self

    @reprlib.recursive_repr()
    def __repr__(self) -> str:
        shapes = ", ".join(f"{name}={list(part.shape)}" for name, part in self.named_parameters("", False))
        lines = "".join(f"\n({name}): {child!r}" for name, child in self.named_children()).replace("\n", "\n  ")
        return f"{type(self).__name__}({shapes}{lines}" + ("\n)" if lines else ")")


def _layers_in(parts: dict[str, Any]) -> dict[str, Layer]:
    return {name: part for name, part in parts.items() if isinstance(part, Layer)}


def _collect_held(found: dict[Layer, str], done: int) -> None:
    pending = dict(list(found.items())[done:])
    for layer, path in pending.items():
        for name, child in _layers_in(layer._held()).items():
            child._collect(_dotted(path, name), found)
    if pending:
        _collect_held(found, done + len(pending))


def _is_buffer(layer: Layer, name: str, tensor: Tensor) -> bool:
    return name in layer._buffers


def _is_parameter(layer: Layer, name: str, tensor: Any) -> bool:
    return name not in layer._buffers and (name in layer._added_parameters or tensor._is_parameter)


def _is_persistable(layer: Layer, name: str, tensor: Tensor) -> bool:
    return layer._buffers.get(name, False) or _is_parameter(layer, name, tensor)


def _dotted(prefix: str, name: str) -> str:
    return prefix + "." + name if prefix else name


def _once(named: list[tuple[str, Any]]) -> list[tuple[str, Any]]:
    """Each part under the first of its names."""
    names: dict[Any, str] = {}
    for name, part in dict(named).items():
        names.setdefault(part, name)
    return [(name, part) for part, name in names.items()]


def _parts(named: list[tuple[str, Any]]) -> list[Any]:
    return list(dict(named).values())


def _glorot_uniform(shape: tuple[int, ...]) -> Any:
    fans = sum(shape[:2]) * math.prod(shape[2:]) if len(shape) > 1 else 2 * math.prod(shape)
    limit = math.sqrt(6 / fans)
    return np.random.uniform(-limit, limit, shape)
