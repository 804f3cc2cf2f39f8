"""Activations and losses as functions, of Tensors or of plain arrays."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from dy2static.eager import Tensor

__all__ = [
    "binary_cross_entropy_with_logits",
    "cross_entropy",
    "dropout",
    "gelu",
    "l1_loss",
    "leaky_relu",
    "log_softmax",
    "mse_loss",
    "nll_loss",
    "relu",
    "scaled_dot_product_attention",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
    "tanh",
]


def relu(x: Any) -> Any:
    return np.where(x <= 0, 0, x)


def leaky_relu(x: Any, negative_slope: float = 0.01) -> Any:
    return np.where(x <= 0, negative_slope * x, x)


def gelu(x: Any, approximate: bool = False) -> Any:
    """The exact form needs SciPy, for `erf`."""
    if approximate:
        return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    from scipy import special

    return 0.5 * x * (1 + special.erf(x * math.sqrt(0.5)))


def sigmoid(x: Any) -> Any:
    return 0.5 * np.tanh(0.5 * x) + 0.5  # neither it nor its gradient can overflow


def silu(x: Any) -> Any:
    return x * sigmoid(x)


def softplus(x: Any) -> Any:
    return np.logaddexp(0, x)


def tanh(x: Any) -> Any:
    return np.tanh(x)


def _shifted(x: Any, axis: int) -> Any:
    """Softmax ignores a shift, so none of its gradient goes through the maximum."""
    return x - np.max(x.detach() if isinstance(x, Tensor) else x, axis, keepdims=True)


def softmax(x: Any, axis: int = -1) -> Any:
    weights = np.exp(_shifted(x, axis))
    return weights / weights.sum(axis, keepdims=True)


def log_softmax(x: Any, axis: int = -1) -> Any:
    shifted = _shifted(x, axis)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def dropout(x: Any, p: float = 0.5, *, training: bool = True) -> Any:
    """Zero each element with probability `p`, drawing from `np.random`, and scale the rest to keep the mean."""
    if not 0 <= p <= 1:
        raise ValueError(f"the probability of dropout is between 0 and 1, not {p}")
    if not training or p == 0:
        return x
    return np.where(np.random.random(x.shape) < p, 0, x * (1 / (1 - p) if p < 1 else 0.0))


def scaled_dot_product_attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    training: bool = True,
) -> Any:
    """Of `[batch, length, heads, size]` arrays.

    The mask broadcasts to `[batch, heads, queries, keys]`. Floats are added to the scores, and of bools or ints, zero
    hides a key. A query that may see no key gives zeros.
    """
    scores = query.transpose(0, 2, 1, 3) @ key.transpose(0, 2, 3, 1) * query.shape[-1] ** -0.5
    if is_causal:
        scores = np.where(np.arange(scores.shape[-2])[:, None] < np.arange(scores.shape[-1]), -np.inf, scores)
    if attn_mask is None:
        weights = softmax(scores)
    else:
        is_added = attn_mask.dtype.kind == "f"
        scores = scores + attn_mask.astype(scores.dtype) if is_added else np.where(attn_mask != 0, scores, -np.inf)
        is_blind = np.all(scores == -np.inf, -1, keepdims=True)
        weights = np.where(is_blind, 0, softmax(np.where(is_blind, 0, scores)))
    return (dropout(weights, dropout_p, training=training) @ value.transpose(0, 2, 1, 3)).transpose(0, 2, 1, 3)


def _reduced(losses: Any, reduction: str) -> Any:
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"the reduction is 'mean', 'sum' or 'none', not {reduction!r}")
    return losses.mean() if reduction == "mean" else losses.sum() if reduction == "sum" else losses


def _require_shape(label: Any, shape: tuple[int, ...]) -> None:
    """Broadcasting a column against a vector would give a loss, but a wrong one."""
    if label.shape != shape:
        raise ValueError(f"the label should have shape {shape}, not {label.shape}")


def mse_loss(input: Any, label: Any, reduction: str = "mean") -> Any:
    _require_shape(label, input.shape)
    return _reduced(np.square(input - label), reduction)


def l1_loss(input: Any, label: Any, reduction: str = "mean") -> Any:
    _require_shape(label, input.shape)
    return _reduced(np.abs(input - label), reduction)


def binary_cross_entropy_with_logits(logit: Any, label: Any, *, reduction: str = "mean") -> Any:
    _require_shape(label, logit.shape)
    return _reduced(softplus(logit) - logit * label, reduction)


def nll_loss(input: Any, label: Any, weight: Any = None, ignore_index: int = -100, reduction: str = "mean") -> Any:
    """`input` has the logarithm of each class's probability along axis 1."""
    return _picked_loss(np.moveaxis(input, 1, -1), label, weight, ignore_index, reduction)


def cross_entropy(
    input: Any,
    label: Any,
    weight: Any = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    soft_label: bool = False,
) -> Any:
    """`input` has a logit for each class along its last axis. A label is a class, or with `soft_label` weights."""
    logs = log_softmax(input)
    if not soft_label:
        return _picked_loss(logs, label, weight, ignore_index, reduction)
    if weight is not None:
        raise ValueError("`weight` cannot be used with soft labels: scale the labels instead")
    _require_shape(label, input.shape)
    is_ruled_out = (label == 0) & (logs == -np.inf)
    return _reduced(-(np.where(is_ruled_out, 0, logs) * label).sum(-1), reduction)


def _picked_loss(logs: Any, label: Any, weight: Any, ignore_index: int, reduction: str) -> Any:
    """The mean is over the labels that are not ignored, each counted by its class's weight."""
    if label.dtype.kind not in "iu":
        raise TypeError(f"labels are integers unless soft_label is True, not {label.dtype}")
    if label.ndim == logs.ndim and label.shape[-1] == 1:
        label = label[..., 0]
    _require_shape(label, logs.shape[:-1])
    is_kept = label != ignore_index
    if np.any(is_kept & ((label < 0) | (label >= logs.shape[-1]))):
        raise ValueError("a label is negative, or not less than the number of classes")
    shares = is_kept.astype(logs.dtype)
    if weight is not None:
        if weight.shape != logs.shape[-1:]:
            raise ValueError(f"`weight` should have shape {logs.shape[-1:]}, not {weight.shape}")
        shares = shares * np.take(weight, label * is_kept).astype(logs.dtype)
    is_label = (label[..., None] == np.arange(logs.shape[-1])) & is_kept[..., None]
    losses = -np.where(is_label, logs, 0).sum(-1) * shares
    if reduction != "mean":
        return _reduced(losses, reduction)
    total = shares.sum()
    return losses.sum() / (total + (total == 0))
