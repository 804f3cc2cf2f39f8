"""Puts on a Program the marks that gradients need, which `ir.naming` lists."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from dy2static.ir import primitives
from dy2static.ir.naming import GRAD, ROUGH
from dy2static.ir.program import Program, Value
from dy2static.ops.core.boxes import Box
from dy2static.ops.core.emission import elementwise
from dy2static.ops.core.symbols import Symbol, tensor_of, to_value
from dy2static.ops.core.tracing import current


class Boxed(Box):
    """What `grad` knows of a Tensor, while staging."""

    def _holding(self, data: Symbol) -> Boxed:
        """A new one with this one's history."""
        raise NotImplementedError

    def detach(self) -> Boxed:
        raise NotImplementedError

    @staticmethod
    def _taped(program: Program, compile_program: Callable[[Program], Callable[..., Any]]) -> Callable[..., Any]:
        """What runs a Program on Tensors, outside compiled code, so that gradients pass through it."""
        raise NotImplementedError

    def _as_recorded(self) -> Boxed:
        """Itself, or under `no_grad` one that has no history."""
        raise NotImplementedError


def alias(x: Any, name: str | None = None) -> Symbol:
    """A value of its own for the same number or the same memory. It is never folded or shared."""
    tensor, append = tensor_of(x), current().builder.append
    if tensor.is_array:
        (same,) = append(primitives.slice_, [to_value(x)], [tensor], axes=("all",) * tensor.ndim)
    else:
        (same,) = append(primitives.cast, [to_value(x)], [tensor], dtype=tensor.dtype, kind=tensor.kind)
    same.name = name
    return Symbol(same, x.writeable if type(x) is Symbol else True)


def stop_gradient(x: Any) -> Any:
    """`x`, as a constant to differentiation. For an array, this is a view."""
    if type(x) is not Symbol:
        return x
    (stopped,) = current().builder.append(primitives.stop_gradient, [x.value], [x.value.type])
    return Symbol(stopped, x.writeable)


def rough(test: Any, gradient: Any) -> Any:
    """`gradient`. To differentiate it where `test` holds raises."""
    if type(test) is not Symbol and not test:
        return gradient
    return elementwise("where", alias(test, ROUGH), gradient, gradient)


def name_as_gradient(gradient: Value, original: Value) -> Value:
    gradient.name = f"{original.name or ''}{GRAD}"
    return gradient


def is_stop(value: Value) -> bool:
    return value.op is not None and value.op.primitive is primitives.stop_gradient
