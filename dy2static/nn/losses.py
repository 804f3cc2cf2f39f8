"""The losses as Layers."""

from __future__ import annotations

from typing import Any

from dy2static.nn import functional
from dy2static.nn.layer import Layer


class _Loss(Layer):
    def __init__(self, reduction: str = "mean") -> None:
        super().__init__()
        self.reduction = reduction


class MSELoss(_Loss):
    def forward(self, input: Any, label: Any) -> Any:
        return functional.mse_loss(input, label, self.reduction)


class L1Loss(_Loss):
    def forward(self, input: Any, label: Any) -> Any:
        return functional.l1_loss(input, label, self.reduction)


class BCEWithLogitsLoss(_Loss):
    def forward(self, logit: Any, label: Any) -> Any:
        return functional.binary_cross_entropy_with_logits(logit, label, reduction=self.reduction)


class CrossEntropyLoss(_Loss):
    def __init__(self, *, reduction: str = "mean", soft_label: bool = False) -> None:
        super().__init__(reduction)
        self.soft_label = soft_label

    def forward(self, input: Any, label: Any) -> Any:
        return functional.cross_entropy(input, label, reduction=self.reduction, soft_label=self.soft_label)
