"""Learning-rate schedules. Each is a function of how many times `step` has been called."""

from __future__ import annotations

import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

__all__ = [
    "CosineAnnealingDecay",
    "ExponentialDecay",
    "InverseTimeDecay",
    "LRScheduler",
    "LinearWarmup",
    "NaturalExpDecay",
    "NoamDecay",
    "PiecewiseDecay",
    "PolynomialDecay",
]


def checked(name: str, value: Any, *, positive: bool = False, below: float = math.inf) -> float:
    """A setting that is a real number from zero up."""
    if not isinstance(value, numbers.Real):
        raise TypeError(f"{name} is a number, not {type(value).__name__}")
    if not 0 <= float(value) < below or (positive and not value):
        limit = "finite" if below == math.inf else f"less than {below}"
        raise ValueError(f"{name} is {'more than' if positive else 'at least'} 0 and {limit}, not {value}")
    return float(value)


class LRScheduler:
    """A subclass writes `get_lr`, from `base_lr` and `last_epoch`."""

    def __init__(self, learning_rate: float = 0.1) -> None:
        self.base_lr = checked("learning_rate", learning_rate)
        self._epoch = np.zeros((), np.int64)

    @property
    def last_epoch(self) -> int:
        return self._epoch.item()

    def get_lr(self) -> float:
        raise NotImplementedError(f"{type(self).__name__} has no `get_lr`")

    def __call__(self) -> float:
        return self.get_lr()

    def step(self, epoch: int | None = None) -> None:
        """Go to the next epoch, or to the one given."""
        self._epoch[()] = self.last_epoch + 1 if epoch is None else epoch

    def state_dict(self) -> dict[str, Any]:
        return {"last_epoch": self.last_epoch}

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        self.step(state_dict["last_epoch"])


class _WithGamma(LRScheduler):
    def __init__(self, learning_rate: float, gamma: float) -> None:
        super().__init__(learning_rate)
        self.gamma = checked("gamma", gamma)


class ExponentialDecay(_WithGamma):
    def get_lr(self) -> float:
        return self.base_lr * self.gamma**self.last_epoch


class InverseTimeDecay(_WithGamma):
    def get_lr(self) -> float:
        return self.base_lr / (1 + self.gamma * self.last_epoch)


class NaturalExpDecay(_WithGamma):
    def get_lr(self) -> float:
        return self.base_lr * math.exp(-self.gamma * self.last_epoch)


class CosineAnnealingDecay(LRScheduler):
    """Half a cosine down to `eta_min` in `T_max` epochs, and then up again."""

    def __init__(self, learning_rate: float, T_max: int, eta_min: float = 0) -> None:
        super().__init__(learning_rate)
        self.T_max, self.eta_min = checked("T_max", T_max, positive=True), checked("eta_min", eta_min)

    def get_lr(self) -> float:
        return self.eta_min + (self.base_lr - self.eta_min) * (1 + math.cos(math.pi * self.last_epoch / self.T_max)) / 2


class NoamDecay(LRScheduler):
    """Rises in a line from zero for `warmup_steps`, then falls as the inverse square root."""

    def __init__(self, d_model: int, warmup_steps: int, learning_rate: float = 1.0) -> None:
        super().__init__(learning_rate)
        self.d_model = checked("d_model", d_model, positive=True)
        self.warmup_steps = checked("warmup_steps", warmup_steps, positive=True)

    def get_lr(self) -> float:
        epoch = self.last_epoch
        span = max(float(epoch), self.warmup_steps)
        return self.base_lr * epoch / (span * math.sqrt(span * self.d_model))


class PiecewiseDecay(LRScheduler):
    """`values[i]` until epoch `boundaries[i]`, and the last value from the last boundary on."""

    def __init__(self, boundaries: Sequence[int], values: Sequence[float]) -> None:
        if len(values) != len(boundaries) + 1 or list(boundaries) != sorted(boundaries):
            raise ValueError("PiecewiseDecay takes boundaries in increasing order, and one more value than boundaries")
        super().__init__(values[0])
        self.boundaries = np.array(boundaries)
        self.values = np.array([checked("a learning rate", value) for value in values])

    def get_lr(self) -> float:
        return float(self.values[np.count_nonzero(self.boundaries <= self.last_epoch)])


class PolynomialDecay(LRScheduler):
    """Falls to `end_lr` in `decay_steps`, and stays. With `cycle`, it aims for the next multiple of them instead."""

    def __init__(
        self, learning_rate: float, decay_steps: int, end_lr: float = 0.0001, power: float = 1.0, cycle: bool = False
    ) -> None:
        super().__init__(learning_rate)
        self.decay_steps = checked("decay_steps", decay_steps, positive=True)
        self.end_lr, self.power, self.cycle = checked("end_lr", end_lr), checked("power", power, positive=True), cycle

    def get_lr(self) -> float:
        done = self.last_epoch / self.decay_steps
        fraction = done / max(math.ceil(done), 1) if self.cycle else min(done, 1.0)
        return (self.base_lr - self.end_lr) * math.pow(1 - fraction, self.power) + self.end_lr


class LinearWarmup(LRScheduler):
    """A line from `start_lr` towards `end_lr` for `warmup_steps`. Then `learning_rate`, which may be a schedule.

    That starts at its own epoch 0, and is stepped by this one.
    """

    def __init__(self, learning_rate: float | LRScheduler, warmup_steps: int, start_lr: float, end_lr: float) -> None:
        super().__init__(learning_rate.base_lr if isinstance(learning_rate, LRScheduler) else learning_rate)
        self._after = learning_rate if isinstance(learning_rate, LRScheduler) else None
        self.warmup_steps = math.ceil(checked("warmup_steps", warmup_steps, positive=True))
        self.start_lr, self.end_lr = checked("start_lr", start_lr), checked("end_lr", end_lr)

    def get_lr(self) -> float:
        epoch = self.last_epoch
        if epoch < self.warmup_steps:
            return self.start_lr + (self.end_lr - self.start_lr) * epoch / self.warmup_steps
        if self._after is None:
            return self.base_lr
        self._after.step(epoch - self.warmup_steps)  # here, since a state dict restores only this one's epoch
        return self._after.get_lr()
