"""What an optimiser takes as `grad_clip`."""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np

from dy2static.eager import Tensor


class ClipGradByGlobalNorm:
    """Scales all the gradients alike, so that their joint norm is at most `clip_norm`. Each `grad` stays as it is."""

    def __init__(self, clip_norm: float) -> None:
        if not clip_norm > 0:
            raise ValueError(f"clip_norm is more than 0, not {clip_norm}")
        self.clip_norm = float(clip_norm)

    def scale_for(self, parameters: Iterable[Tensor]) -> float:
        total = 0.0
        for parameter in parameters:
            gradient = None if parameter.stop_gradient else parameter.grad
            if gradient is not None:
                total += float(np.sum(np.square(gradient, dtype=np.float64)))  # float32 squares overflow early
        norm = math.sqrt(total)
        return 1.0 if norm <= self.clip_norm else self.clip_norm / norm
