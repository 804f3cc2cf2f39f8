"""`grad` and `value_and_grad`."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from dy2static.autodiff.arguments import WatchedArgument
from dy2static.autodiff.markers import Boxed
from dy2static.autodiff.staged import Mark, backward, is_cut_off
from dy2static.autodiff.transformed import Call, Function, Subject, positions_in, transformed, without_aux
from dy2static.common.errors import ConversionError
from dy2static.ir.types import Kind, TensorType, type_of
from dy2static.ops import Symbol
from dy2static.ops.core.broadcasting import unwrap_0d
from dy2static.staging.attempt import objects
from dy2static.staging.attempt.session import current
from dy2static.staging.values.choices import resolve


def grad(fn: Function, argnums: int | Sequence[int] = 0, *, has_aux: bool = False) -> Any:
    """A compiled function that gives the gradient of `fn`, whose result is one real number.

    `argnums` is the position of the argument to differentiate by, or a sequence of positions, which gives a tuple of
    gradients. Such an argument is a float, a float array, or a nest of them, and its gradient has the same structure.
    With `has_aux`, `fn` gives `(number, anything)`, and this gives `(gradient, anything)`.
    """
    return _compiled(_Task(fn, argnums, has_aux, "grad"))


def value_and_grad(fn: Function, argnums: int | Sequence[int] = 0, *, has_aux: bool = False) -> Any:
    """Like `grad`, but the function gives `(what fn gives, gradient)`, for one run of `fn`."""
    return _compiled(_Task(fn, argnums, has_aux, "value_and_grad"))


class _Task(NamedTuple):
    fn: Function
    argnums: int | Sequence[int]
    has_aux: bool
    kind: str


def _compiled(task: _Task) -> Function:
    subject = Subject(task.kind, task.fn)
    return transformed(subject, functools.partial(_stage, task, positions_in(task.argnums)), (_compiled, (task,)))


def _stage(task: _Task, positions: list[int], call: Call) -> object:
    watched = call.watching(positions)
    value, aux = without_aux(watched.result, call.subject) if task.has_aux else (watched.result, None)
    with call.subject.checking_use():
        output = resolve(value, functools.partial(_as_number, name=call.subject.name))
    if current().tensors:
        for each in watched.arguments.values():
            _require_a_way(output, each, watched.start)
    found = backward([output], watched.sources, since=watched.start, is_recorded=bool(current().tensors))
    # A gradient is a Tensor if the value is, and depends on all that the value does.
    gradients = watched.like_arguments([_kind_of_value(value, gradient) for gradient in found])
    gradient = gradients if isinstance(task.argnums, Sequence) else gradients[0]
    if task.kind == "value_and_grad":
        return as_recorded(watched.result), gradient
    return (gradient, as_recorded(aux)) if task.has_aux else gradient


def _as_number(value: Any, name: str) -> Any:
    if isinstance(value, Boxed):
        return resolve(value._data, functools.partial(_as_number, name=name))
    tensor = value.value.type if type(value) is Symbol else type_of(value)
    if not isinstance(tensor, TensorType) or tensor.ndim or tensor.dtype.kind == "c":
        what = tensor if isinstance(tensor, TensorType) else f"a {getattr(value, 'python_type', type(value)).__name__}"
        fix = "pass `has_aux=True`" if isinstance(value, tuple) else "return its `sum()` or `mean()`"
        fix += ", or use `jacobian` for the derivatives of several numbers."
        raise ConversionError(f"A gradient is taken of one real number, but `{name}` returns {what}.", fix)
    return current().call(float)(unwrap_0d(value))  # one type, should there be several options


def _require_a_way(output: Any, argument: WatchedArgument, start: Mark) -> None:
    if is_cut_off(output, argument.sources, since=start):
        raise ConversionError(
            f"The gradient by `{argument.label}` would be zero, because every way from it to the result is through "
            "`to_tensor`, `float`, `.item()`, `.numpy()`, `.detach()` or `no_grad`.",
            "pass arrays to a Layer as they are, and return the Tensor itself.",
        )


def _kind_of_value(value: Any, gradient: Symbol) -> Any:
    def like(option: Any) -> Any:
        if not isinstance(option, Boxed) or gradient.value.tensor.kind is Kind.PYTHON:
            return gradient
        return option._holding(gradient)._as_recorded()

    return resolve(value, like)


def as_recorded(nest: Any) -> Any:
    """The results as code around the gradient should see them, which may be under `no_grad`."""
    if isinstance(nest, Boxed):
        return nest._as_recorded()
    return objects.map_parts(as_recorded, nest) if isinstance(nest, (tuple, list, dict)) else nest
