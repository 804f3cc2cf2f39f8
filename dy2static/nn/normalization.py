"""Layers that standardise their input."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from dy2static.eager import Tensor, no_grad
from dy2static.nn.layer import Layer


class _Normalization(Layer):
    def __init__(self, shape: Sequence[int], epsilon: float, dtype: Any) -> None:
        super().__init__()
        self._epsilon = epsilon
        self.weight = self.create_parameter(shape, dtype, default_initializer=np.ones)
        self.bias = self.create_parameter(shape, dtype, is_bias=True)


def _moments(x: Any, axes: tuple[int, ...]) -> tuple[Any, Any]:
    mean = x.mean(axes, keepdims=True)
    return mean, np.square(x - mean).mean(axes, keepdims=True)


class LayerNorm(_Normalization):
    """Standardises each sample over its last axes, whose shape is `normalized_shape`."""

    def __init__(self, normalized_shape: int | Sequence[int], epsilon: float = 1e-5, *, dtype: Any = "float32") -> None:
        shape = normalized_shape if isinstance(normalized_shape, Sequence) else [normalized_shape]
        super().__init__(shape, epsilon, dtype)

    def forward(self, x: Any) -> Any:
        shape = self.weight.shape
        if x.shape[-len(shape) :] != shape:
            raise ValueError(f"LayerNorm takes a shape that ends in {shape}, not {x.shape}")
        mean, variance = _moments(x, tuple(range(-len(shape), 0)))
        return (x - mean) / np.sqrt(variance + self._epsilon) * self.weight + self.bias


class BatchNorm(_Normalization):
    """Standardises each channel of `[batch, channels, ...]`.

    Training uses the batch's mean and biased variance, and moves the buffers `_mean` and `_variance` towards them,
    keeping `momentum` of the old. Evaluation uses the buffers.
    """

    _mean: Tensor
    _variance: Tensor

    def __init__(
        self, num_channels: int, *, momentum: float = 0.9, epsilon: float = 1e-5, dtype: Any = "float32"
    ) -> None:
        super().__init__([num_channels], epsilon, dtype)
        self._momentum = momentum
        self.register_buffer("_mean", np.zeros(num_channels, dtype))
        self.register_buffer("_variance", np.ones(num_channels, dtype))

    def forward(self, x: Any) -> Any:
        if x.shape[1:2] != self.weight.shape:
            raise ValueError(f"BatchNorm takes [batch, {len(self.weight)}, ...], not {x.shape}")
        per_channel = (slice(None),) + (None,) * (x.ndim - 2)
        if self.training:
            mean, variance = _moments(x, (0, *range(2, x.ndim)))
            self._follow(self._mean, mean)
            self._follow(self._variance, variance)
        else:
            mean, variance = self._mean[per_channel], self._variance[per_channel]
        return (x - mean) / np.sqrt(variance + self._epsilon) * self.weight[per_channel] + self.bias[per_channel]

    def _follow(self, running: Any, latest: Any) -> None:
        with no_grad():
            running[...] = running * self._momentum + latest.reshape(-1) * (1 - self._momentum)
