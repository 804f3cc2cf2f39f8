"""While a Layer is saved, a view of a parameter that it keeps, as in `self.tied = weight.T`, is taken anew.

A copy of the view would neither follow the loaded parameter nor pass gradients to it.
"""

from __future__ import annotations

from typing import Any

from dy2static import ops
from dy2static.autodiff.markers import stop_gradient
from dy2static.eager.core.history import Tracked
from dy2static.eager.core.mode import mode
from dy2static.eager.core.tape import Storage
from dy2static.staging.attempt.session import current


def is_view_of_state(tensor: Tracked) -> bool:
    if type(tensor._history) is not Storage or id(tensor._data) in mode.saved_arrays:
        return False
    return id(tensor._history.block) in mode.saved_arrays and tensor._data.dtype == tensor._history.block.dtype


def retaken(view: Tracked, base: ops.Symbol) -> Any:
    """The same part of `base`, which stands for the block of memory that `view` lies in."""
    session, block = current(), view._history.block
    session.program.parameters.append(base.value)
    places = view._history.edge(view._data).region
    with session.builder.outermost():
        whole: Any = stop_gradient(base) if view._detached else base
        axes, own = list(zip(places.shape, places.strides)), list(zip(block.shape, block.strides))
        if sorted(axes) == sorted(own) and len(set(own)) == len(own):
            return whole.transpose(*map(own.index, axes))
        return ops.Symbol(whole.reshape(-1)[places.flat_indices()].value, False)
