"""Optimisers and learning-rate schedules.

All their state is in arrays that are updated in place, so a compiled training step serves every iteration.
"""

from dy2static.common import own_code
from dy2static.optim import lr
from dy2static.optim.lr import (
    CosineAnnealingDecay,
    ExponentialDecay,
    InverseTimeDecay,
    LinearWarmup,
    LRScheduler,
    NaturalExpDecay,
    NoamDecay,
    PiecewiseDecay,
    PolynomialDecay,
)
from dy2static.optim.optimizers import SGD, Adam, AdamW, Momentum

own_code.stage_from_source(__name__)

__all__ = [
    "SGD",
    "Adam",
    "AdamW",
    "CosineAnnealingDecay",
    "ExponentialDecay",
    "InverseTimeDecay",
    "LRScheduler",
    "LinearWarmup",
    "Momentum",
    "NaturalExpDecay",
    "NoamDecay",
    "PiecewiseDecay",
    "PolynomialDecay",
    "lr",
]
