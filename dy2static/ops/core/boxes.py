"""What staging and the NumPy API know of Tensors and Layers, which are defined above them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


class Box:
    """An object that holds an array in `_data`, and decides for itself what NumPy's functions mean for it.

    Staged code holds one as a record of stand-ins, so that it passes through branches, loops and lists.
    """

    _data: Any

    @staticmethod
    def _load(source: Any) -> Any:
        """What staged code holds in place of an outside box."""
        raise NotImplementedError

    @staticmethod
    def _call(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """`function(*args, **kwargs)`, where some of the arguments are boxes."""
        raise NotImplementedError


class Model:
    """An object whose `forward` is what `to_static` converts, and which names the boxes that it keeps."""

    forward: Callable[..., Any]

    def state_dict(self) -> dict[str, Any]:
        raise NotImplementedError


def unboxed(value: Any) -> Any:
    return value._data if isinstance(value, Box) else value
