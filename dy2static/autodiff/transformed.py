"""Makes compiled functions of transformations, which exist only as something that staging does to a call."""

from __future__ import annotations

import contextlib
import functools
import inspect
import operator
import types
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from dy2static.autodiff.arguments import WatchedArgument
from dy2static.autodiff.refusals import NoRule
from dy2static.autodiff.staged import Mark, is_staging, mark_here
from dy2static.common import own_code
from dy2static.common.errors import ConversionError, Position
from dy2static.common.signatures import true_signature
from dy2static.ops.core import tracing
from dy2static.ops.core.symbols import Symbol
from dy2static.ops.core.tracing import open_gradients, setting
from dy2static.staging.attempt import objects, remedies
from dy2static.staging.attempt.guards import Source
from dy2static.staging.attempt.session import current
from dy2static.staging.values.choices import resolve
from dy2static.static_function.function import StaticFunction
from dy2static.static_function.function_spec import FunctionSpec
from dy2static.static_function.program_cache import ProgramCache
from dy2static.transformers import generated_source
from dy2static.transformers.source import position_of

Function: TypeAlias = Callable[..., Any]  # a user's, or one that is given to a user
Recipe: TypeAlias = tuple[Function, tuple[object, ...]]  # for pickle: a call that makes the function again

_ANY_ARGUMENTS = inspect.signature(lambda *args, **kwargs: None)
_MOST_FUNCTIONS = 256


@dataclass(frozen=True)
class Subject:
    """The function that a transformation, which `kind` names, is applied to."""

    kind: str
    fn: Function

    def __post_init__(self) -> None:
        if not callable(self.fn) and not is_staging():
            raise TypeError(f"{self.kind} takes a function, not {type(self.fn).__name__}")

    @property
    def name(self) -> str:
        return getattr(self._undecorated, "__name__", type(self.fn).__name__)

    @property
    def _undecorated(self) -> Function:
        return self.fn.dygraph_function if isinstance(self.fn, StaticFunction) else self.fn

    @property
    def python_function(self) -> types.FunctionType | None:
        function: object = getattr(self._undecorated, "__func__", self._undecorated)
        return function if isinstance(function, types.FunctionType) else None

    @property
    def signature(self) -> inspect.Signature:
        return true_signature(self._undecorated) if self.python_function else _ANY_ARGUMENTS

    @property
    def backend(self) -> str:
        return self.fn._options[0] if isinstance(self.fn, StaticFunction) else "native"

    @property
    def heading(self) -> Position | None:
        function = self.python_function
        if function is None or own_code.is_own_module(objects.module_of(function)):
            return None
        return position_of(function.__code__)

    @contextlib.contextmanager
    def placing_refusals(self) -> Iterator[None]:
        """Where no line of the user's is running, a refusal points at the function's heading."""
        try:
            yield
        except ConversionError as error:
            error.position = error.position or current().locate() or self.heading
            if isinstance(error, NoRule):
                remedies.refuse_misuse(ConversionError(error.reason, error.fix, error.position))
            raise

    @contextlib.contextmanager
    def checking_use(self) -> Iterator[None]:
        """A refusal from within is of a mistake in the call, which unrolling loops would not mend."""
        try:
            with self.placing_refusals():
                yield
        except ConversionError as error:
            remedies.refuse_misuse(error)


@dataclass(frozen=True)
class Call:
    """A call of the subject that is being staged. `function` is what staged code holds for it."""

    subject: Subject
    function: Function
    args: tuple[object, ...]
    kwargs: dict[str, object]

    def with_arguments(self, args: Sequence[object]) -> object:
        return current().call(self.function)(*args, **self.kwargs)

    def label(self, position: int) -> str:
        named = [p.name for p in self.subject.signature.parameters.values() if p.kind < p.VAR_POSITIONAL]
        return named[position] if position < len(named) else f"args[{position - len(named)}]"

    def watching(self, positions: Sequence[int]) -> WatchedCall:
        """Stage it, with these arguments as the ones to differentiate by."""
        count = len(self.args)
        if not all(-count <= position < count for position in positions):
            raise TypeError(
                f"argnums is {list(positions)}, but `{self.subject.name}` is called with {count} positional arguments"
            )
        positions = [position % count for position in positions]
        watched = {at: WatchedArgument(self.args[at], self.label(at)) for at in dict.fromkeys(positions)}
        start = mark_here()
        with setting(open_gradients, open_gradients.get() + 1):
            result = self.with_arguments([watched[at].nest if at in watched else x for at, x in enumerate(self.args)])
        for each in watched.values():
            each.pass_on_changes()
        return WatchedCall(result, start, watched, positions)


@dataclass(frozen=True)
class WatchedCall:
    result: object
    start: Mark
    arguments: dict[int, WatchedArgument]
    positions: list[int]

    @property
    def sources(self) -> list[Symbol]:
        return [source for each in self.arguments.values() for source in each.sources]

    def like_arguments(self, leaves: Sequence[object], *, keeps_types: bool = True) -> tuple[object, ...]:
        """For each of the positions, a nest with one of the leaves in the place of each source."""
        remaining = iter(leaves)
        nests = {at: each.like(remaining, keeps_types=keeps_types) for at, each in self.arguments.items()}
        return tuple(nests[at] for at in self.positions)


def positions_in(argnums: int | Sequence[int], name: str = "argnums") -> list[int]:
    try:
        return list(map(operator.index, argnums if isinstance(argnums, Sequence) else [argnums]))
    except TypeError:
        raise TypeError(f"{name} is an int or a tuple of ints, not {argnums!r}") from None


def without_aux(result: object, subject: Subject) -> tuple[object, object]:
    def part(place: int, pair: object) -> object:
        if not isinstance(pair, (tuple, list)) or len(pair) != 2:
            reason = f"With `has_aux`, `{subject.name}` has to return a pair."
            raise ConversionError(reason, "return `(result, anything)`.")
        return pair[place]

    with subject.checking_use():
        return resolve(result, functools.partial(part, 0)), resolve(result, functools.partial(part, 1))


class _OnlyStaged(StaticFunction):
    _is_only_staged = True


class _Transformed(_OnlyStaged):
    """It has the back end of a function that was decorated, and its specs if it takes the same arguments."""

    def __init__(self, function: types.FunctionType, subject: Subject, recipe: Recipe, *, has_signature: bool) -> None:
        fn = subject.fn
        input_spec = fn.function_spec.input_spec if has_signature and isinstance(fn, StaticFunction) else None
        super().__init__(function, input_spec, subject.backend, full_graph=True)
        self._subject, self._recipe = subject, recipe

    @property
    def code(self) -> str:
        """The Python that the function which is transformed is rewritten to."""
        if isinstance(self._subject.fn, StaticFunction):
            return self._subject.fn.code
        return generated_source(self._subject.python_function or self._function)

    def __reduce__(self) -> Recipe:
        return self._recipe


def transformed(
    subject: Subject, stage: Callable[[Call], object], recipe: Recipe, *, has_signature: bool = True
) -> Function:
    """A function whose calls `stage` stages. With `has_signature` they are bound as the subject's would be."""
    signature, load = subject.signature if has_signature else _ANY_ARGUMENTS, loader()

    def stage_call(*args: object, **kwargs: object) -> object:
        bound = signature.bind(*args, **kwargs)
        with subject.placing_refusals():
            return stage(Call(subject, load(subject.fn, subject.name), bound.args, bound.kwargs))

    function = _always_staged(stage_call, f"{subject.kind}({subject.name})")
    _sign(function, signature)
    return function if is_staging() else _Transformed(function, subject, recipe, has_signature=has_signature)


def loader() -> Callable[[object, str], Function]:
    """What turns an object that is at hand now into what staged code holds for it, whenever that is staged."""
    if is_staging():
        return lambda held, label: held  # type: ignore[return-value]
    return lambda held, label: current().load(Source.constant(held, label))


def staged_on(stage: Function, subject: Subject, *args: object) -> object:
    """`stage(fn, *args)`, compiled. Functions with the same code share Programs, so a new lambda costs nothing."""
    function = subject.python_function
    code: Hashable = function.__code__ if function else id(type(subject.fn))
    return _compiled_for(stage, code, f"{subject.kind}({subject.name})", subject.backend)(subject.fn, *args)


@functools.lru_cache(_MOST_FUNCTIONS)
def _compiled_for(stage: Function, code: Hashable, name: str, backend: str) -> StaticFunction:
    function = _always_staged(stage, name)
    _sign(function, inspect.signature(stage))
    return _OnlyStaged(function, None, backend, full_graph=True)


def _always_staged(stage: Function, name: str) -> types.FunctionType:
    def function(*args: object, **kwargs: object) -> object:
        if is_staging():
            return stage(*args, **kwargs)
        with tracing.tracing(None):  # compiling is switched off, but there is no other way
            return interpreted().call(args, kwargs)

    @functools.cache
    def interpreted() -> ProgramCache:
        return ProgramCache(FunctionSpec(function), "numpy", full_graph=True)

    assert isinstance(function, types.FunctionType)
    function.__name__ = function.__qualname__ = name
    return function


def _sign(function: types.FunctionType, signature: inspect.Signature) -> None:
    """Calls are bound, and inputs are named, by this signature."""
    defaulted = [each for each in signature.parameters.values() if each.default is not each.empty]
    function.__defaults__ = tuple(each.default for each in defaulted if each.kind is not each.KEYWORD_ONLY) or None
    function.__kwdefaults__ = {each.name: each.default for each in defaulted if each.kind is each.KEYWORD_ONLY} or None
    vars(function)["__signature__"] = signature
