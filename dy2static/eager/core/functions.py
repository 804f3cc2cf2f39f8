"""What Tensors need to know of NumPy's functions, both eagerly and while staging."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from dy2static.common.trees import leaves
from dy2static.ops.host.probing import parameter_names

ARITHMETIC = str.split("add sub mul truediv floordiv mod pow matmul and or xor lshift rshift")

NO_HISTORY = "backward() needs a Tensor that was computed from one whose stop_gradient is False, outside no_grad()"
LEAF_WRITE = "A Tensor that is a leaf of the gradient, such as a parameter, can be changed only under `no_grad()`."
DETACHED_WRITE = "A value that needs a gradient is written to a detached Tensor, whose memory keeps no history of it."
WRITE_FIX = "make a new Tensor instead, as in `x = x + y`, and use or return that wherever the change should show."
PLAIN_WRITE = "A Tensor that needs a gradient is written to a plain array, which would lose the gradient."
PLAIN_WRITE_FIX = "make the target with `to_tensor` or `np.zeros(shape, like=t)`, or write `.numpy()` to drop it."
PLAIN_RESULT = "gives a plain value for a Tensor, which would lose its gradient."
PLAIN_RESULT_FIX = "use a NumPy function that takes arrays, such as `np.stack`, or write `.numpy()` to drop it."


@functools.cache
def method(name: str) -> Callable[..., Any]:
    def call(array: Any, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(array, name)(*args, **kwargs)

    call.__name__ = name
    return functools.update_wrapper(call, getattr(np.ndarray, name), ("__doc__",), ())


@functools.cache
def attribute(name: str) -> Callable[[Any], Any]:
    def read(array: Any) -> Any:
        return getattr(array, name)

    read.__name__ = name
    return read


_WRITE_PARTS = frozenset(
    {operator.setitem, np.copyto, np.put, np.putmask, np.place, np.put_along_axis, np.fill_diagonal, method("put")}
)
_WRITE_TO_FIRST = _WRITE_PARTS.union(
    (getattr(operator, f"i{name}") for name in ARITHMETIC), map(method, ("fill", "sort", "partition"))
)
_parameters = functools.cache(parameter_names)


def may_keep_some(function: Callable[..., Any], kwargs: dict[str, Any]) -> bool:
    """Whether a call that stores may leave some of its target's elements as they are."""
    return function in _WRITE_PARTS or function.__name__ == "at" or "where" in kwargs


def written(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
    """The arguments that a call stores into."""
    targets: Any = kwargs.get("out")
    if isinstance(function, np.ufunc):
        targets = args[function.nin :] or targets
    elif (
        function in _WRITE_TO_FIRST
        or function.__name__ == "at"
        or (function is np.nan_to_num and not (args[1] if len(args) > 1 else kwargs.get("copy", True)))
    ):
        targets = args[0] if args else kwargs.get(_parameters(function)[0])
    elif len(args) > 2 and "out" in (names := _parameters(function)[: len(args)]):
        targets = args[names.index("out")]
    return [target for target in leaves(targets) if target is not None and target is not ...]
