"""The layers that models are built of."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import DTypeLike

from dy2static.eager import no_grad
from dy2static.nn import functional
from dy2static.nn.layer import Layer

Size: TypeAlias = int | Sequence[int]  # for all the spatial axes, or for each


class Linear(Layer):
    """`x @ weight + bias`. With `bias_attr=False` there is no bias."""

    def __init__(self, in_features: int, out_features: int, *, bias_attr: bool = True, dtype: Any = "float32") -> None:
        super().__init__()
        self.weight = self.create_parameter([in_features, out_features], dtype)
        self.bias = None if bias_attr is False else self.create_parameter([out_features], dtype, is_bias=True)

    def forward(self, x: Any) -> Any:
        product = x @ self.weight
        return product if self.bias is None else product + self.bias


class Embedding(Layer):
    """A row of `weight` for each integer. The row for `padding_idx` is zero, and is not trained."""

    def __init__(
        self, num_embeddings: int, embedding_dim: int, padding_idx: int | None = None, *, dtype: Any = "float32"
    ) -> None:
        super().__init__()
        self.weight = self.create_parameter([num_embeddings, embedding_dim], dtype)
        self._padding = None
        if padding_idx is not None:
            if not -num_embeddings <= padding_idx < num_embeddings:
                raise ValueError(f"padding_idx is {padding_idx}, but there are {num_embeddings} embeddings")
            self._padding = padding_idx % num_embeddings
            with no_grad():
                self.weight[padding_idx] = 0

    def forward(self, x: Any) -> Any:
        if np.any(x < 0):
            raise IndexError("an Embedding's indices cannot be negative")
        rows = np.take(self.weight, x, axis=0)
        return rows if self._padding is None else np.where(np.expand_dims(x == self._padding, -1), 0, rows)


def per_axis(size: Size, rank: int, name: str, least: int) -> tuple[int, ...]:
    sizes: tuple[Any, ...] = tuple(size) if isinstance(size, (tuple, list)) else (size,) * rank
    if len(sizes) != rank or not all(isinstance(each, (int, np.integer)) and each >= least for each in sizes):
        raise ValueError(f"{name} is {'one or two ints' if rank == 2 else 'an int'} of at least {least}, not {size!r}")
    return tuple(map(int, sizes))


class _Convolution(Layer):
    _rank: int

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        stride: Size = 1,
        padding: Size = 0,
        dilation: Size = 1,
        groups: int = 1,
        *,
        bias_attr: bool = True,
        dtype: DTypeLike = "float32",
    ) -> None:
        super().__init__()
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise ValueError(f"{groups} groups do not divide {in_channels} and {out_channels} channels")
        rank = self._rank
        self._stride, self._padding = per_axis(stride, rank, "stride", 1), per_axis(padding, rank, "padding", 0)
        self._dilation, self._groups = per_axis(dilation, rank, "dilation", 1), groups
        shape = (out_channels, in_channels // groups, *per_axis(kernel_size, rank, "kernel_size", 1))
        self.weight = self.create_parameter(shape, dtype, default_initializer=_he_normal)
        self.bias = None if bias_attr is False else self.create_parameter([out_channels], dtype, is_bias=True)

    def forward(self, x: Any) -> Any:
        (filters, depth, *kernel), rank, groups = self.weight.shape, self._rank, self._groups
        if x.ndim != 2 + rank or x.shape[1] != depth * groups:
            axes = "height, width" if rank == 2 else "length"
            raise ValueError(f"Conv{rank}D takes [batch, {depth * groups}, {axes}], not {x.shape}")
        if any(self._padding):
            x = np.pad(x, [(0, 0), (0, 0), *[(each, each) for each in self._padding]])
        spans = [(size - 1) * gap + 1 for size, gap in zip(kernel, self._dilation)]
        places, within = tuple(range(2, 2 + rank)), tuple(range(2 + rank, 2 + 2 * rank))
        steps = [slice(None, None, step) for step in (1, 1, *self._stride, *self._dilation)]
        patches = sliding_window_view(x, spans, axis=places)[tuple(steps)].transpose(0, 1, *within, *places)
        batch, lengths = patches.shape[0], patches.shape[-rank:]
        columns = patches.reshape(batch, groups, depth * math.prod(kernel), math.prod(lengths))
        images = (np.reshape(self.weight, (groups, filters // groups, -1)) @ columns).reshape(batch, filters, *lengths)
        return images if self.bias is None else images + self.bias[(slice(None), *[None] * rank)]


class Conv1D(_Convolution):
    """Cross-correlation of `[batch, channels, length]` signals, padded with zeros."""

    _rank = 1


class Conv2D(_Convolution):
    """Cross-correlation of `[batch, channels, height, width]` images, padded with zeros."""

    _rank = 2


def _he_normal(shape: tuple[int, ...]) -> Any:
    return np.random.normal(0, math.sqrt(2 / math.prod(shape[1:])), shape)


class Dropout(Layer):
    """`functional.dropout` in training, and nothing in evaluation."""

    def __init__(self, p: float = 0.5) -> None:
        super().__init__()
        functional.dropout(None, p, training=False)  # checks `p`
        self.p = p

    def forward(self, x: Any) -> Any:
        return functional.dropout(x, self.p, training=self.training)


class Flatten(Layer):
    """Merges the axes from `start_axis` to `stop_axis`, both included."""

    def __init__(self, start_axis: int = 1, stop_axis: int = -1) -> None:
        super().__init__()
        self.start_axis, self.stop_axis = start_axis, stop_axis

    def forward(self, x: Any) -> Any:
        start, stop = self.start_axis, self.stop_axis
        if not (-x.ndim <= min(start, stop) and max(start, stop) < x.ndim and start % x.ndim <= stop % x.ndim):
            raise ValueError(f"Flatten cannot merge axes {start} to {stop} of shape {x.shape}")
        end = stop % x.ndim + 1
        return x.reshape(*x.shape[:start], math.prod(x.shape[start:end]), *x.shape[end:])


class LSTMCell(Layer):
    """One step of an LSTM. The gates are in the order input, forget, cell, output."""

    def __init__(self, input_size: int, hidden_size: int, *, dtype: Any = "float32") -> None:
        super().__init__()
        self.input_size, self.hidden_size = input_size, hidden_size
        limit = max(hidden_size, 1) ** -0.5
        uniform = functools.partial(np.random.uniform, -limit, limit)
        create = functools.partial(self.create_parameter, dtype=dtype, default_initializer=uniform)
        self.weight_ih, self.weight_hh = create([4 * hidden_size, input_size]), create([4 * hidden_size, hidden_size])
        self.bias_ih, self.bias_hh = create([4 * hidden_size]), create([4 * hidden_size])

    def forward(self, inputs: Any, states: Any = None) -> tuple[Any, tuple[Any, Any]]:
        """From `[batch, input_size]` and `(h, c)`, which start as zeros, to `h, (h, c)`."""
        size = self.hidden_size
        if states is None:
            states = (np.zeros((*inputs.shape[:-1], size), self.weight_hh.dtype),) * 2
        h, c = states
        gates = inputs @ np.transpose(self.weight_ih) + h @ np.transpose(self.weight_hh) + self.bias_ih + self.bias_hh
        admit, keep = functional.sigmoid(gates[..., :size]), functional.sigmoid(gates[..., size : 2 * size])
        c = keep * c + admit * np.tanh(gates[..., 2 * size : 3 * size])
        h = functional.sigmoid(gates[..., 3 * size :]) * np.tanh(c)
        return h, (h, c)
