"""The eager runtime: arrays that record what is computed from them, so that it can be differentiated."""

from dy2static.eager.core.mode import no_grad
from dy2static.eager.tensor import Tensor, to_tensor

__all__ = ["Tensor", "no_grad", "to_tensor"]
