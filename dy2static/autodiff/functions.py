"""`grad` and `value_and_grad`."""

from __future__ import annotations

import functools
import inspect
import operator
import types
from collections.abc import Callable, Sequence
from typing import Any

from dy2static.autodiff.arguments import Arguments
from dy2static.autodiff.staged import backward, mark
from dy2static.errors import ConversionError
from dy2static.function_spec import FunctionSpec
from dy2static.ir.types import TensorType, type_of
from dy2static.ops import Symbol, tracing
from dy2static.ops.broadcasting import unwrap_0d
from dy2static.program_cache import ProgramCache
from dy2static.staging.choices import resolve
from dy2static.staging.session import Session, current
from dy2static.staging.sources import Source
from dy2static.static_function import StaticFunction


def grad(fn: Callable[..., Any], argnums: int | Sequence[int] = 0) -> Any:
    """A compiled function that gives the gradient of `fn`, whose result is one real number.

    `argnums` is the position of the argument to differentiate by, or a sequence of positions, which gives a tuple of
    gradients. Such an argument is a float, a float array, or a nest of them, and its gradient has the same form.
    """
    return _differentiated(fn, argnums, "grad")


def value_and_grad(fn: Callable[..., Any], argnums: int | Sequence[int] = 0) -> Any:
    """Like `grad`, but the function gives `(value, gradient)`, for one run of `fn`."""
    return _differentiated(fn, argnums, "value_and_grad")


def _differentiated(fn: Any, argnums: Any, kind: str) -> Any:
    if not callable(fn):
        raise TypeError(f"{kind} takes a function, not {type(fn).__name__}")
    is_single = not isinstance(argnums, (tuple, list))
    try:
        positions = list(map(operator.index, [argnums] if is_single else argnums))
    except TypeError:
        raise TypeError(f"argnums is an int or a tuple of ints, not {argnums!r}") from None
    name, signature = getattr(fn, "__name__", type(fn).__name__), _signature_of(fn)
    is_staged = isinstance(tracing.active(), Session)

    def differentiated(*args: Any, **kwargs: Any) -> Any:
        if not isinstance(tracing.active(), Session):  # compiling is switched off, but there is no other way
            with tracing.tracing(None):
                return interpreted().call(args, kwargs)
        function = fn if is_staged else current().load(Source.constant(fn, name))
        value, gradients = _stage(function, signature.bind(*args, **kwargs), positions, name)
        gradient = gradients[0] if is_single else tuple(gradients)
        return gradient if kind == "grad" else (value, gradient)

    @functools.cache
    def interpreted() -> ProgramCache:
        return ProgramCache(FunctionSpec(differentiated), "numpy", full_graph=True)

    assert isinstance(differentiated, types.FunctionType)
    differentiated.__name__ = differentiated.__qualname__ = f"{kind}({name})"
    _sign(differentiated, signature)
    return differentiated if is_staged else StaticFunction(differentiated, None, "native", full_graph=True)


def _signature_of(fn: Any) -> inspect.Signature:
    fn = fn.dygraph_function if isinstance(fn, StaticFunction) else fn
    is_python = isinstance(getattr(fn, "__func__", fn), types.FunctionType)
    return inspect.signature(fn if is_python else lambda *args, **kwargs: None, follow_wrapped=False)


def _sign(function: types.FunctionType, signature: inspect.Signature) -> None:
    """Calls are bound, and inputs are named, as they would be for the original."""
    defaulted = [each for each in signature.parameters.values() if each.default is not each.empty]
    function.__defaults__ = tuple(each.default for each in defaulted if each.kind is not each.KEYWORD_ONLY) or None
    function.__kwdefaults__ = {each.name: each.default for each in defaulted if each.kind is each.KEYWORD_ONLY} or None
    vars(function)["__signature__"] = signature


def _stage(function: Any, call: inspect.BoundArguments, positions: list[int], name: str) -> tuple[Any, list[Any]]:
    args = list(call.args)
    if not all(-len(args) <= position < len(args) for position in positions):
        raise TypeError(f"argnums is {positions}, but `{name}` is called with {len(args)} positional arguments")
    positions = [position % len(args) for position in positions]
    labels = dict(enumerate(call.signature.parameters))
    watched = {at: Arguments(args[at], labels.get(at, "args")) for at in dict.fromkeys(positions)}
    start = mark()
    value = current().call(function)(
        *(watched[at].nest if at in watched else x for at, x in enumerate(args)), **call.kwargs
    )
    for each in watched.values():
        each.pass_on_changes()
    output = resolve(value, functools.partial(_as_number, name=name))
    sources = [source for each in watched.values() for source in each.sources]
    found = iter(backward([output], sources, since=start))
    gradients = {at: each.like(found) for at, each in watched.items()}
    return value, [gradients[at] for at in positions]


def _as_number(value: Any, name: str) -> Any:
    tensor = value.value.type if type(value) is Symbol else type_of(value)
    if not isinstance(tensor, TensorType) or tensor.ndim or tensor.dtype.kind == "c":
        what = tensor if isinstance(tensor, TensorType) else f"a {getattr(value, 'python_type', type(value)).__name__}"
        raise ConversionError(
            f"A gradient is taken of one real number, but `{name}` returns {what}.", "return its `sum()` or `mean()`."
        )
    return current().call(float)(unwrap_0d(value))  # one type, should there be several options
