"""The user's functions that a host op calls. Each becomes a Program of its own.

    quad(lambda t: np.exp(-k * t), 0, 1)      program = (t: float, k: float64) -> exp(-k * t)
                                              host(quad, partial(program, k=k), 0, 1)

Trying the library's function on a `Spy` shows what it passes. Any other object of the user's reaches the library as a
`Callback` too, which can only be handed back, as `args=` are.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn, cast

import numpy as np

from dy2static import ops
from dy2static.common.errors import ConversionError
from dy2static.common.trees import CONTAINERS, leaves, map_leaves
from dy2static.ir import primitives
from dy2static.ir.analysis.aliases import Aliases
from dy2static.ir.builder import constant
from dy2static.ir.passes import remove_dead_code
from dy2static.ir.passes.cloning import Cloner, free_values
from dy2static.ir.program import Block, Program, Value
from dy2static.ir.types import OBJECT, Dim, ListType, TensorType, type_of
from dy2static.ops.core.standins import Opaque
from dy2static.runtime import interpreter, native
from dy2static.staging.attempt import objects
from dy2static.staging.attempt.remedies import refuse_data
from dy2static.staging.attempt.session import current
from dy2static.staging.control.paths import rehearse
from dy2static.staging.libraries.examples import as_type
from dy2static.staging.values import materializing
from dy2static.staging.values.abstract_values import AbstractTensor, AbstractValue, Compound
from dy2static.staging.values.materializing import Restorer
from dy2static.transformers import NO_VALUE

_MOST_VARIANTS, _MOST_TRIAL_CALLS = 6, 3000
_ABSENT = object()


class Unseen(BaseException):
    """A trial cannot go on until `learn` has staged something. No handler of the library's may catch it."""

    def __init__(self, learn: Callable[[], None]) -> None:
        self.learn = learn


def _form(leaf: Any) -> object:
    if isinstance(tensor := type_of(leaf), TensorType):
        return tensor.dtype, tensor.ndim, tensor.kind
    return leaf if objects.is_value(leaf) else getattr(leaf, "_dy2static_place", type(leaf))


def _form_of_call(args: Sequence[Any], kwargs: dict[str, Any]) -> str:
    return repr(map_leaves(_form, (args, kwargs), plain=True))


@dataclass
class Variant:
    """What is staged for one form of arguments. It takes their numbers and arrays."""

    open: Program  # it still uses the values of the function around it
    result: Restorer
    row: (
        list[tuple[object] | None] | None
    )  # if the arguments are in no container: the form of each other one, and else None

    def closed(self, captured: list[Value], *, takes_row: bool = False) -> Program:
        """With those values as its first parameters. If it `takes_row`, it ignores the arguments that are objects."""
        cloner, body, numbers = Cloner(), self.open.body, iter(self.open.body.params)
        own = [Value(OBJECT) if each else next(numbers) for each in self.row or ()] if takes_row else body.params
        program = replace(self.open, body=cloner.block(Block([*captured, *own], body.ops, body.yields)))
        for value in captured:  # an integer may be the length of an array
            if value.op is not None and value.op.primitive is primitives.dim and isinstance(value.extent, Dim):
                cloner.values[value]._extent = value.extent
        remove_dead_code(program)
        return program

    def made_up_result(self, given: list[Any], lengths: Callable[[Any], int], is_level: bool) -> Any:
        """Zeros end most searches at once. Otherwise it is the value or the slope of a bowl."""
        params = self.open.body.params
        seen = {e: n for param, data in zip(params, given) for e, n in zip(param.tensor.shape, np.shape(data))}
        first = np.real(given[0]) - 0.3 if given else np.zeros(())

        def made_up(value: Value) -> Any:
            if not isinstance(value.type, TensorType):
                return [] if isinstance(value.type, ListType) else ""
            guess = next((np.shape(each)[0] for each in given if np.ndim(each)), 1)
            shape = tuple(e if isinstance(e, int) else seen.get(e) or lengths(e) or guess for e in value.type.shape)
            if is_level or value.dtype.kind != "f":
                return as_type(np.zeros(shape), value.type)
            bowl = np.eye(*shape) * 2 if len(shape) == 2 else np.full(shape, np.sum(first**2))
            return as_type(2 * first if shape and shape == first.shape else bowl, value.type)

        return self.result(*map(made_up, self.open.body.yields))


@dataclass(eq=False)
class Callback:
    staged: Any
    place: int
    variants: dict[str, Variant] = field(default_factory=dict)
    attributes: dict[str, Any] = field(default_factory=dict)  # those that the library asks for, as an event's
    is_handed_back: bool = False

    def __post_init__(self) -> None:
        self.attributes["_dy2static_place"] = self.place
        if not callable(self.staged):
            return
        with contextlib.suppress(TypeError, ValueError):  # some routines count or name the parameters
            signature = inspect.signature(self.staged)
            self.attributes["__signature__"] = signature.replace(
                parameters=[
                    each.replace(annotation=each.empty, default=each.empty if each.default is each.empty else None)
                    for each in signature.parameters.values()
                ]
            )

    @property
    def captured(self) -> list[Value]:
        return list(dict.fromkeys(value for each in self.variants.values() for value in free_values(each.open.body)))

    def written(self) -> list[Value]:
        found, captured = [], self.captured
        for program in (variant.closed(captured) for variant in self.variants.values()):
            written = Aliases(program).written
            found += [value for value, param in zip(captured, program.body.params) if param in written]
        return found

    def learn_attribute(self, name: str) -> None:
        value = current().call(getattr)(self.staged, name, _ABSENT)
        if value is not _ABSENT and not objects.is_value(value):
            reason = f"The library reads `{name}` of this {type(self.staged).__name__}, which cannot be compiled."
            current().refuse(reason, "pass a plain function, or make this call outside the compiled function.")
        self.attributes[name] = value

    def learn_call(self, args: Sequence[Any], kwargs: dict[str, Any], others: Sequence[Callback]) -> None:
        """A solver's Python floats often turn into NumPy's as it goes on, so both are staged."""
        may_drift = not current().is_in_library  # else C code makes the calls
        drifted = [np.float64(each) if type(each) is float else each for each in args]
        for given in (args, drifted)[: 1 + may_drift]:
            if (form := _form_of_call(given, kwargs)) not in self.variants:
                if len(self.variants) == _MOST_VARIANTS:
                    current().refuse("The library calls this function in too many ways.", "call it outside.")
                self.variants[form] = self._stage(given, kwargs, others)

    def _stage(self, args: Sequence[Any], kwargs: dict[str, Any], others: Sequence[Callback]) -> Variant:
        session, ends = current(), list[Any]()
        numbers = [tensor for leaf in leaves((args, kwargs)) if isinstance(tensor := type_of(leaf), TensorType)]
        types = [TensorType(each.dtype, tuple(Dim() for _ in each.shape), each.kind) for each in numbers]

        def run() -> None:
            params = ops.host_call("the arguments of a callback", tuple, (), {}, types, effects=True)
            ends.append(params)
            remaining = iter(params)

            def staged(leaf: Any) -> Any:
                if isinstance(leaf, Spy):
                    (other := others[leaf._dy2static_place]).is_handed_back = True
                    return other.staged
                if isinstance(type_of(leaf), TensorType):
                    return ops.Symbol(next(remaining))
                if not objects.is_value(leaf):
                    refuse_data(f"The library passes a {type(leaf).__name__} to this function.", "call it outside.")
                return leaf

            if any(isinstance(each, dict) and type(each) is not dict for each in (*args, *kwargs.values())):
                refuse_data("The library passes an object of its own to this function.", "call it outside.")
            given, named = map_leaves(staged, (args, kwargs))
            result = session.call(self.staged)(*given, **named)
            ends.append(materializing.export(None if result is NO_VALUE else result))
            used = [Opaque(value, object) for value in ends[1][1]]
            ops.host_call("the result of a callback", tuple, used, {}, [], effects=True, retains=True)

        opaque_calls = len(session.opaque.since)
        path = rehearse(run, self.staged, [other.staged for other in others])
        restorer, yields = ends[1] if path.reached_end else materializing.export(None)
        body = Block(ends[0], path.block.ops[1 : -1 if path.reached_end else None], yields)
        captured = free_values(body)
        if path.changes or any(isinstance(value.type, ListType) for value in captured):
            refuse_data(
                "A function that the library calls back assigns outside itself, or uses a list that grows.",
                "keep what it records in an array.",
            )
        if len(session.opaque.since) > opaque_calls:
            refuse_data("A function that the library calls back makes a call into Python.", "call it outside.")
        session.builder.append(primitives.if_, [constant(False)], [], [path.block, Block()])
        session.libraries.callbacks.append(session.builder.open_blocks[-1].ops[-1])
        name = getattr(self.staged, "__name__", "callback")
        is_flat = not kwargs and not any(isinstance(each, CONTAINERS) for each in args)
        row = [None if type_of(each) != OBJECT else (_form(each),) for each in args] if is_flat else None
        return Variant(Program(name, body, folded=session.program.folded), restorer, row)


class Spy:
    """What the library is given in a trial."""

    def __init__(self, callback: Callback, trial: Trial) -> None:
        vars(self).update({name: value for name, value in callback.attributes.items() if value is not _ABSENT})
        self._dy2static = callback, trial

    def __getattr__(self, name: str) -> Any:
        callback, trial = self._dy2static
        if name in callback.attributes or (name.startswith("__") and name != "__name__"):
            raise AttributeError(name)
        trial.stop(lambda: callback.learn_attribute(name))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        trial: Trial
        callback, trial = self._dy2static
        variant = callback.variants.get(_form_of_call(args, kwargs))
        if variant is None:
            trial.stop(lambda: callback.learn_call(args, kwargs, trial.callbacks))
        trial.calls += 1
        if trial.calls > _MOST_TRIAL_CALLS and not trial.is_level:
            raise RuntimeError("The trial does not end.")
        return variant.made_up_result(_numbers(args, kwargs), trial.lengths, trial.is_level)


@dataclass
class Trial:
    callbacks: list[Callback]
    lengths: Callable[[Any], int]  # of an extent, or 0
    is_level: bool
    calls: int = 0
    unseen: Unseen | None = None  # kept, since C code may swallow it

    def stop(self, learn: Callable[[], None]) -> NoReturn:
        self.unseen = self.unseen or Unseen(learn)
        raise self.unseen


def _numbers(args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
    return [leaf for leaf in leaves((args, kwargs)) if isinstance(type_of(leaf), TensorType)]


def maker(callback: Callback) -> Callable[..., Callable[..., Any]]:
    """What gives the real callback, from the data of its `captured` values."""
    compile_callback = (native if current().is_native else interpreter).compile_callback
    captured, table = callback.captured, dict[str, Callable[..., Any]]()
    attributes = {name: value for name, value in callback.attributes.items() if value is not _ABSENT}

    def by_form(*given: Any, **kwargs: Any) -> Any:
        args = given[len(captured) :]
        return table.get(_form_of_call(args, kwargs), _unforeseen)(*given[: len(captured)], *_numbers(args, kwargs))

    # Where only the types of numbers and arrays differ, each Program tests them, and hands on what does not fit.
    rows = [variant.row for variant in callback.variants.values()]
    is_flat = all(row is not None and row == rows[0] for row in rows)
    first: Callable[..., Any] = _unforeseen
    for form, variant in reversed(callback.variants.items()):
        first = table[form] = compile_callback(
            variant.closed(captured, takes_row=is_flat), _finisher(variant.result), first
        )
        first = first if is_flat else _unforeseen

    def make(*data: Any) -> Callable[..., Any]:
        call = functools.partial(first if is_flat else by_form, *data)
        call.__dict__ = attributes.copy()
        return call

    return make


def _unforeseen(*args: Any, **kwargs: Any) -> NoReturn:
    reason = "The library calls this function with other types of arguments than it did while compiling."
    raise ConversionError(reason, "make this call outside the compiled function.")


def _finisher(result: Restorer) -> Callable[[tuple[Any, ...]], Any]:
    def is_bare(aval: AbstractValue) -> bool:
        return isinstance(aval, AbstractTensor) and aval.writeable is not False

    aval = result.aval
    if is_bare(aval):
        return operator.itemgetter(0)
    is_row = isinstance(aval, Compound) and aval.layout.cls in (list, tuple) and all(map(is_bare, aval.parts))
    if is_row and result.order == tuple(range(len(result.order))):
        return cast(Any, aval).layout.cls  # type: ignore[no-any-return]
    return lambda yields: result(*yields)
