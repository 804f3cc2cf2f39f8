"""Layers that hold other Layers in order."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from typing import Any, Self

from dy2static.nn.layer import Layer


def _checked(layer: Any) -> Layer:
    if not isinstance(layer, Layer):
        raise TypeError(f"expected a Layer, not {type(layer).__name__}")
    return layer


class _Ordered(Layer):
    """Its Layers are named by their places, unless `_names` has names for the first of them."""

    _names: tuple[str, ...] = ()

    def __init__(self, layers: Iterable[Layer]) -> None:
        super().__init__()
        self._layers = list(map(_checked, layers))

    def _members(self) -> list[tuple[str, Any]]:
        names = itertools.chain(self._names, map(str, range(len(self._names), len(self))))
        return [*zip(names, self), *super()._members()]

    def __len__(self) -> int:
        return len(self._layers)

    def __iter__(self) -> Iterator[Layer]:
        return itertools.chain(self._layers)  # unlike a list's iterator, it makes a staged loop unroll at once

    def __setitem__(self, index: int, layer: Layer) -> None:
        self._layers[index] = _checked(layer)

    def append(self, sublayer: Layer) -> Self:
        self._layers.append(_checked(sublayer))
        return self


class LayerList(_Ordered):
    """A list whose items are sublayers."""

    def __init__(self, sublayers: Iterable[Layer] | None = None) -> None:
        super().__init__(() if sublayers is None else sublayers)

    def __getitem__(self, index: Any) -> Any:
        return LayerList(self._layers[index]) if isinstance(index, slice) else self._layers[index]

    def extend(self, sublayers: Iterable[Layer]) -> Self:
        self._layers += list(map(_checked, sublayers))
        return self

    def insert(self, index: int, sublayer: Layer) -> None:
        self._layers.insert(index, _checked(sublayer))


class Sequential(_Ordered):
    """Applies Layers in turn. It takes Layers, or pairs of a name and a Layer."""

    def __init__(self, *layers: Any) -> None:
        is_named = bool(layers) and all(isinstance(each, tuple) for each in layers)
        super().__init__([layer for _, layer in layers] if is_named else layers)
        if is_named:
            self._names = tuple(name for name, _ in layers)
            if len(set(self._names)) < len(layers):
                raise ValueError(f"the names of a Sequential's Layers repeat: {self._names}")

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return Sequential(*self._layers[index])
        if isinstance(index, str):
            return dict(self._members())[index]
        return self._layers[index]

    def add_sublayer(self, name: str, sublayer: Layer) -> Layer:
        """Append a Layer under a name."""
        names = [each for each, _ in self._members()[: len(self)]]
        if name in names:
            raise KeyError(f"this Sequential already has a Layer named {name!r}")
        self.append(sublayer)._names = (*names, name)
        return sublayer

    def forward(self, input: Any) -> Any:
        for layer in self:
            input = layer(input)
        return input
