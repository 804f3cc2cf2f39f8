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
    def __init__(self, *, reduction: str = "mean") -> None:
        super().__init__(reduction)

    def forward(self, logit: Any, label: Any) -> Any:
        return functional.binary_cross_entropy_with_logits(logit, label, reduction=self.reduction)


class _ClassLoss(_Loss):
    def __init__(self, weight: Any = None, ignore_index: int = -100, reduction: str = "mean") -> None:
        super().__init__(reduction)
        self.weight, self.ignore_index = weight, ignore_index


class NLLLoss(_ClassLoss):
    def forward(self, input: Any, label: Any) -> Any:
        return functional.nll_loss(input, label, self.weight, self.ignore_index, self.reduction)


class CrossEntropyLoss(_ClassLoss):
    def __init__(
        self, weight: Any = None, ignore_index: int = -100, reduction: str = "mean", soft_label: bool = False
    ) -> None:
        super().__init__(weight, ignore_index, reduction)
        self.soft_label = soft_label

    def forward(self, input: Any, label: Any) -> Any:
        return functional.cross_entropy(input, label, self.weight, self.ignore_index, self.reduction, self.soft_label)
