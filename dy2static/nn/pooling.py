"""Layers that shrink the spatial axes of `[batch, channels, length]` or `[batch, channels, height, width]`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from dy2static.nn.layer import Layer
from dy2static.nn.layers import Size, per_axis


class _Spatial(Layer):
    _rank: int

    def _check(self, x: Any) -> None:
        if x.ndim != 2 + self._rank:
            raise ValueError(f"{type(self).__name__} takes {2 + self._rank} axes, not the shape {x.shape}")


class _Pool(_Spatial):
    """The stride is the kernel's size unless it is given. What is left over at the end of an axis is dropped."""

    def __init__(self, kernel_size: Size, stride: Size | None = None, padding: Size = 0) -> None:
        super().__init__()
        self._kernel = per_axis(kernel_size, self._rank, "kernel_size", 1)
        self._stride = self._kernel if stride is None else per_axis(stride, self._rank, "stride", 1)
        self._padding = per_axis(padding, self._rank, "padding", 0)
        if any(padding >= size for padding, size in zip(self._padding, self._kernel)):
            raise ValueError(f"a padding of {padding} would fill whole windows of {kernel_size}")

    def _windows(self, x: Any, fill: float) -> Any:
        """With an axis at the end for each axis of the kernel."""
        self._check(x)
        if any(self._padding):
            x = np.pad(x, [(0, 0), (0, 0), *[(each, each) for each in self._padding]], constant_values=fill)
        steps = [slice(None, None, step) for step in (1, 1, *self._stride)]
        return sliding_window_view(x, self._kernel, axis=tuple(range(2, x.ndim)))[tuple(steps)]


class _MaxPool(_Pool):
    def forward(self, x: Any) -> Any:
        lowest = -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min
        return self._windows(x, lowest).max(tuple(range(-self._rank, 0)))


class _AvgPool(_Pool):
    """The padding does not count towards a mean, unless `exclusive` is False."""

    def __init__(
        self, kernel_size: Size, stride: Size | None = None, padding: Size = 0, *, exclusive: bool = True
    ) -> None:
        super().__init__(kernel_size, stride, padding)
        self._exclusive = exclusive

    def forward(self, x: Any) -> Any:
        axes = tuple(range(-self._rank, 0))
        sums = self._windows(x, 0).sum(axes)
        if self._exclusive and any(self._padding):
            return sums / self._windows(np.ones((1, 1, *x.shape[2:]), sums.dtype), 0).sum(axes)
        return sums / math.prod(self._kernel)


class _AdaptiveAvgPool(_Spatial):
    """Means over `output_size` stretches of each axis, which overlap where that does not divide its length."""

    def __init__(self, output_size: Size) -> None:
        super().__init__()
        self._sizes = per_axis(output_size, self._rank, "output_size", 1)

    def forward(self, x: Any) -> Any:
        self._check(x)
        for axis, size in enumerate(self._sizes, 2):
            length, before = x.shape[axis], (slice(None),) * axis
            stretches = [slice(at * length // size, -(-(at + 1) * length // size)) for at in range(size)]
            x = np.stack([x[(*before, stretch)].mean(axis) for stretch in stretches], axis)
        return x


class MaxPool1D(_MaxPool):
    _rank = 1


class MaxPool2D(_MaxPool):
    _rank = 2


class AvgPool1D(_AvgPool):
    _rank = 1


class AvgPool2D(_AvgPool):
    _rank = 2


class AdaptiveAvgPool1D(_AdaptiveAvgPool):
    _rank = 1


class AdaptiveAvgPool2D(_AdaptiveAvgPool):
    _rank = 2
