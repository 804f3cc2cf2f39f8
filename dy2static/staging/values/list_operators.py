"""Operators between a list that grows and a NumPy value. NumPy is asked first, and makes an array of the list."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from dy2static import ops
from dy2static.ir.types import Kind
from dy2static.staging.attempt.session import current
from dy2static.staging.values.choices import BINARY_OPERATORS, COMPARISONS, alternatives, resolve


def numpy_goes_first(cls: type[Any]) -> None:
    """Wrap each of the class's operators."""
    cls.__array_ufunc__ = None  # a known scalar then leaves the operator to this class
    for name in (*BINARY_OPERATORS, *COMPARISONS):
        for prefix in ("",) if name in COMPARISONS else ("", "r", "i"):
            method = f"__{prefix}{name}__"
            setattr(cls, method, _wrapped(getattr(cls, method, None), name, is_reflected=prefix == "r"))


def _wrapped(own: Callable[[Any, Any], Any] | None, name: str, *, is_reflected: bool) -> Callable[[Any, Any], Any]:
    def takes_list(other: Any) -> bool:
        """A scalar leaves `*` to the list, which it repeats."""
        kind = other.value.tensor.kind if isinstance(other, ops.Symbol) else None
        return kind is Kind.ARRAY or (
            name != "mul" and (kind is Kind.SCALAR or isinstance(other, (np.number, np.bool_)))
        )

    def method(items: Any, other: Any) -> Any:
        if not any(map(takes_list, alternatives(other))):
            return own(items, other) if own else NotImplemented
        return resolve(other, lambda option: apply(items, option))

    def apply(items: Any, other: Any) -> Any:
        if not takes_list(other) and own and (answer := own(items, other)) is not NotImplemented:
            return answer
        function, order = getattr(operator, f"__{name}__"), -1 if is_reflected else 1
        left = current().call(np.asarray)(items) if takes_list(other) else items
        return resolve(left, lambda option: function(*(option, other)[::order]))

    return method
