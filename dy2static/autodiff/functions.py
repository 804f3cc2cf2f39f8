"""`grad` and `value_and_grad`."""

from __future__ import annotations

import contextlib
import functools
import inspect
import operator
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from dy2static.autodiff.arguments import WatchedArgument
from dy2static.autodiff.markers import Boxed
from dy2static.autodiff.staged import Mark, backward, differentiating, is_cut_off
from dy2static.common import own_code
from dy2static.common.errors import ConversionError
from dy2static.ir.types import Kind, TensorType, type_of
from dy2static.ops import Symbol
from dy2static.ops.core import tracing
from dy2static.ops.core.broadcasting import unwrap_0d
from dy2static.staging.attempt import objects
from dy2static.staging.attempt.guards import Source
from dy2static.staging.attempt.session import Session, current
from dy2static.staging.values.choices import resolve
from dy2static.static_function.function import StaticFunction
from dy2static.static_function.function_spec import FunctionSpec
from dy2static.static_function.program_cache import ProgramCache
from dy2static.transformers import generated_source
from dy2static.transformers.source import position_of


def grad(fn: Callable[..., Any], argnums: int | Sequence[int] = 0, *, has_aux: bool = False) -> Any:
    """A compiled function that gives the gradient of `fn`, whose result is one real number.

    `argnums` is the position of the argument to differentiate by, or a sequence of positions, which gives a tuple of
    gradients. Such an argument is a float, a float array, or a nest of them, and its gradient has the same structure.
    With `has_aux`, `fn` gives `(number, anything)`, and this gives `(gradient, anything)`.
    """
    return _compiled(_Task(fn, argnums, has_aux, "grad"))


def value_and_grad(fn: Callable[..., Any], argnums: int | Sequence[int] = 0, *, has_aux: bool = False) -> Any:
    """Like `grad`, but the function gives `(what fn gives, gradient)`, for one run of `fn`."""
    return _compiled(_Task(fn, argnums, has_aux, "value_and_grad"))


class _Task(NamedTuple):
    fn: Any
    argnums: Any
    has_aux: bool
    kind: str

    @property
    def name(self) -> str:
        return getattr(self.fn, "__name__", type(self.fn).__name__)

    @property
    def is_single(self) -> bool:
        return not isinstance(self.argnums, (tuple, list))

    @property
    def undecorated(self) -> Any:
        return self.fn.dygraph_function if isinstance(self.fn, StaticFunction) else self.fn

    @property
    def python_function(self) -> Any:
        function = getattr(self.undecorated, "__func__", self.undecorated)
        return function if isinstance(function, types.FunctionType) else None


class _Gradient(StaticFunction):
    """It has the back end and the specs of a function that was decorated."""

    def __init__(self, task: _Task, function: types.FunctionType) -> None:
        is_decorated = isinstance(task.fn, StaticFunction)
        input_spec = task.fn.function_spec.input_spec if is_decorated else None
        super().__init__(function, input_spec, task.fn._options[0] if is_decorated else "native", full_graph=True)
        self._task = task

    @property
    def code(self) -> str:
        """The Python that the function which is differentiated is rewritten to."""
        if isinstance(self._task.fn, StaticFunction):
            return self._task.fn.code
        return generated_source(self._task.python_function or self._function)

    def __reduce__(self) -> Any:
        return _compiled, (self._task,)


def _compiled(task: _Task) -> Any:
    if not callable(task.fn):
        raise TypeError(f"{task.kind} takes a function, not {type(task.fn).__name__}")
    try:
        positions = list(map(operator.index, [task.argnums] if task.is_single else task.argnums))
    except TypeError:
        raise TypeError(f"argnums is an int or a tuple of ints, not {task.argnums!r}") from None
    described = task.undecorated if task.python_function else lambda *args, **kwargs: None
    signature = inspect.signature(described, follow_wrapped=False)
    is_staged = isinstance(tracing.active(), Session)

    def differentiated(*args: Any, **kwargs: Any) -> Any:
        if not isinstance(tracing.active(), Session):  # compiling is switched off, but there is no other way
            with tracing.tracing(None):
                return interpreted().call(args, kwargs)
        function = task.fn if is_staged else current().load(Source.constant(task.fn, task.name))
        with _refusing_at(task.python_function):
            result, gradients = _stage(task, function, signature.bind(*args, **kwargs), positions)
        gradient = gradients[0] if task.is_single else tuple(gradients)
        if task.kind == "value_and_grad":
            return result, gradient
        return (gradient, resolve(result, operator.itemgetter(1))) if task.has_aux else gradient

    @functools.cache
    def interpreted() -> ProgramCache:
        return ProgramCache(FunctionSpec(differentiated), "numpy", full_graph=True)

    assert isinstance(differentiated, types.FunctionType)
    differentiated.__name__ = differentiated.__qualname__ = f"{task.kind}({task.name})"
    _sign(differentiated, signature)
    return differentiated if is_staged else _Gradient(task, differentiated)


def _sign(function: types.FunctionType, signature: inspect.Signature) -> None:
    """Calls are bound, and inputs are named, as they would be for the original."""
    defaulted = [each for each in signature.parameters.values() if each.default is not each.empty]
    function.__defaults__ = tuple(each.default for each in defaulted if each.kind is not each.KEYWORD_ONLY) or None
    function.__kwdefaults__ = {each.name: each.default for each in defaulted if each.kind is each.KEYWORD_ONLY} or None
    vars(function)["__signature__"] = signature


@contextlib.contextmanager
def _refusing_at(function: types.FunctionType | None) -> Iterator[None]:
    """Where no line of the user's is running, a refusal points at the function's heading."""
    try:
        yield
    except ConversionError as error:
        if function is not None and not own_code.is_own_module(function.__globals__.get("__name__", "")):
            error.position = error.position or current().locate() or position_of(function.__code__)
        raise


def _stage(task: _Task, function: Any, call: inspect.BoundArguments, positions: list[int]) -> tuple[Any, list[Any]]:
    args = list(call.args)
    if not all(-len(args) <= position < len(args) for position in positions):
        raise TypeError(f"argnums is {positions}, but `{task.name}` is called with {len(args)} positional arguments")
    positions = [position % len(args) for position in positions]
    labels = dict(enumerate(call.signature.parameters))
    watched = {at: WatchedArgument(args[at], labels.get(at, "args")) for at in dict.fromkeys(positions)}
    with differentiating() as start:
        result = current().call(function)(
            *(watched[at].nest if at in watched else x for at, x in enumerate(args)), **call.kwargs
        )
    for each in watched.values():
        each.pass_on_changes()
    value = resolve(result, functools.partial(_first_of_pair, name=task.name)) if task.has_aux else result
    output = resolve(value, functools.partial(_as_number, name=task.name))
    if current().tensors:
        for each in watched.values():
            _require_a_way(output, each, start)
    sources = [source for each in watched.values() for source in each.sources]
    found = backward([output], sources, since=start, is_recorded=bool(current().tensors))
    # A gradient is a Tensor if the value is, and depends on all that the value does.
    gradients = map(functools.partial(_kind_of_value, value), found)
    nests = {at: each.like(gradients) for at, each in watched.items()}
    return _as_recorded(result), [nests[at] for at in positions]


def _first_of_pair(result: Any, name: str) -> Any:
    if not isinstance(result, (tuple, list)) or len(result) != 2:
        raise ConversionError(f"With `has_aux`, `{name}` has to return a pair.", "return `(loss, anything)`.")
    return result[0]


def _as_number(value: Any, name: str) -> Any:
    if isinstance(value, Boxed):
        return resolve(value._data, functools.partial(_as_number, name=name))
    tensor = value.value.type if type(value) is Symbol else type_of(value)
    if not isinstance(tensor, TensorType) or tensor.ndim or tensor.dtype.kind == "c":
        what = tensor if isinstance(tensor, TensorType) else f"a {getattr(value, 'python_type', type(value)).__name__}"
        fix = "pass `has_aux=True`." if isinstance(value, tuple) else "return its `sum()` or `mean()`."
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


def _as_recorded(nest: Any) -> Any:
    """The results as code around the gradient should see them, which may be under `no_grad`."""
    if isinstance(nest, Boxed):
        return nest._as_recorded()
    return objects.map_parts(_as_recorded, nest) if isinstance(nest, (tuple, list, dict)) else nest
