"""The activations as Layers."""

from __future__ import annotations

from typing import Any

from dy2static.nn import functional
from dy2static.nn.layer import Layer


class ReLU(Layer):
    def forward(self, x: Any) -> Any:
        return functional.relu(x)


class Sigmoid(Layer):
    def forward(self, x: Any) -> Any:
        return functional.sigmoid(x)


class Silu(Layer):
    def forward(self, x: Any) -> Any:
        return functional.silu(x)


class Softplus(Layer):
    def forward(self, x: Any) -> Any:
        return functional.softplus(x)


class Tanh(Layer):
    def forward(self, x: Any) -> Any:
        return functional.tanh(x)


class LeakyReLU(Layer):
    def __init__(self, negative_slope: float = 0.01) -> None:
        super().__init__()
        self._negative_slope = negative_slope

    def forward(self, x: Any) -> Any:
        return functional.leaky_relu(x, self._negative_slope)


class GELU(Layer):
    def __init__(self, approximate: bool = False) -> None:
        super().__init__()
        self._approximate = approximate

    def forward(self, x: Any) -> Any:
        return functional.gelu(x, self._approximate)


class _AlongAxis(Layer):
    def __init__(self, axis: int = -1) -> None:
        super().__init__()
        self._axis = axis


class Softmax(_AlongAxis):
    def forward(self, x: Any) -> Any:
        return functional.softmax(x, self._axis)


class LogSoftmax(_AlongAxis):
    def forward(self, x: Any) -> Any:
        return functional.log_softmax(x, self._axis)
