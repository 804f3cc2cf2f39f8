"""Attention."""

from __future__ import annotations

from typing import TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from dy2static.eager import Tensor
from dy2static.nn import functional
from dy2static.nn.layer import Layer
from dy2static.nn.layers import Linear

Values: TypeAlias = "Tensor | NDArray[np.generic]"


class MultiHeadAttention(Layer):
    """Of `[batch, length, features]` sequences. `kdim` and `vdim` are those of keys and values, if they differ."""

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        kdim: int | None = None,
        vdim: int | None = None,
        *,
        bias_attr: bool = True,
        dtype: DTypeLike = "float32",
    ) -> None:
        super().__init__()
        if num_heads < 1 or embed_dim < 1 or embed_dim % num_heads:
            raise ValueError(f"{num_heads} heads do not divide {embed_dim} features")
        functional.dropout(None, dropout, training=False)  # checks it
        self.embed_dim, self.num_heads, self.dropout = embed_dim, num_heads, dropout
        self.q_proj, self.k_proj, self.v_proj, self.out_proj = (
            Linear(features or embed_dim, embed_dim, bias_attr=bias_attr, dtype=dtype)
            for features in (None, kdim, vdim, None)
        )

    def forward(
        self,
        query: Values,
        key: Values | None = None,
        value: Values | None = None,
        attn_mask: Values | None = None,
        *,
        is_causal: bool = False,
    ) -> Tensor:
        """Keys and values are the queries unless they are given. `scaled_dot_product_attention` explains the mask."""
        queries = self._heads(self.q_proj, query)
        keys = self._heads(self.k_proj, query if key is None else key)
        values = self._heads(self.v_proj, query if value is None else value)
        heads = functional.scaled_dot_product_attention(
            queries, keys, values, attn_mask, self.dropout, is_causal, self.training
        )
        mixed: Tensor = self.out_proj(heads.reshape(*heads.shape[:2], self.embed_dim))
        return mixed

    def _heads(self, projection: Linear, x: Values) -> Tensor:
        if x.ndim != 3:
            raise ValueError(f"MultiHeadAttention takes [batch, length, features], not {x.shape}")
        heads: Tensor = projection(x).reshape(*x.shape[:2], self.num_heads, self.embed_dim // self.num_heads)
        return heads
