"""Chooses the call that a function is saved for."""

from __future__ import annotations

import inspect
import reprlib
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

from dy2static.common import trees
from dy2static.common.errors import ConversionError
from dy2static.common.signatures import true_signature
from dy2static.eager import Tensor
from dy2static.export.capture.arguments import leaves
from dy2static.ir.program import Value
from dy2static.ir.sharding import DistributedInputSpec, Sharding
from dy2static.ir.spec import InputSpec, type_spec
from dy2static.ops.core.boxes import Box, Model
from dy2static.staging.attempt.guards import Source
from dy2static.static_function.decorator import to_static
from dy2static.static_function.function import StaticFunction
from dy2static.static_function.function_spec import FunctionSpec
from dy2static.static_function.past_call import GONE, map_nest
from dy2static.transformers.source import position_of

_Kind = inspect.Parameter


class UnknownArgument(ValueError):
    def __str__(self) -> str:
        return f"{self.args[0]}: give it a spec or an example in `input_spec`, or call the compiled function first"


@dataclass(frozen=True)
class Example:
    """A call, with specs for some of its arrays. `own_self` is the parameter that holds a method's instance."""

    name: str
    spec: FunctionSpec
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    own_self: str | None
    layer: Model | None


def example_call(fn: Any, input_spec: Any) -> Example:
    """What `input_spec` leaves open comes from the defaults and the latest call; without it, the latest call leads."""
    if not callable(fn) or isinstance(fn, type):
        raise TypeError(f"expected a function or a Layer, not {reprlib.repr(fn)}")
    called = fn.forward if isinstance(fn, Model) else fn
    static = called if isinstance(called, StaticFunction) else to_static(called)
    function, bound = static.function_spec.dygraph_function, static._bound
    stated = static.function_spec.input_spec if input_spec is None else input_spec
    spec = FunctionSpec(function, stated, is_method=bool(bound))
    layer = next((each for each in (fn, *bound) if isinstance(each, Model)), None)
    listed_specs, latest = spec.input_spec or [], _latest_call(static)
    if any(isinstance(leaf, Box) for leaf in trees.leaves(latest)) if latest else layer is not None:
        listed_specs = map_nest(_as_tensor, listed_specs)
    leading = [*bound, *listed_specs]
    args: list[Any] = []
    kwargs: dict[str, Any] = {}
    for place, (name, parameter) in enumerate(true_signature(function).parameters.items()):
        if parameter.kind is _Kind.VAR_POSITIONAL:
            args += leading[place:] or (latest.get(name, ()) if input_spec is None else ())
        elif parameter.kind is _Kind.VAR_KEYWORD:
            kwargs |= latest.get(name, {}) if input_spec is None else {}
        else:
            is_positional = parameter.kind is not _Kind.KEYWORD_ONLY
            listed = leading[place : place + is_positional]
            fallbacks = [parameter.default, latest.get(name, _Kind.empty)][:: -1 if input_spec is None else 1]
            choices = [*(each for each in listed if each is not None), *fallbacks, *listed]
            value = next((each for each in choices if each is not _Kind.empty), _Kind.empty)
            if value is _Kind.empty and input_spec is None and static._cache.latest_objects:
                reason = f"`{function.__name__}` ran as object code, on more data than a Program can be made for."
                raise ConversionError(reason, "give an `input_spec`.", position_of(function.__code__))
            if value is _Kind.empty:
                raise UnknownArgument(f"nothing says what the argument `{name}` of `{function.__name__}` is")
            if is_positional:
                args.append(value)
            else:
                kwargs[name] = value
    # A copy, so that a container that is given twice is not taken to be one on every call.
    copied, kwargs = map_nest(_require_present, (tuple(args[len(bound) :]), kwargs))
    own_self = spec.args_name[0] if bound and spec.args_name else None
    name = type(fn).__name__ if fn is layer else function.__name__
    return Example(name, spec, (*bound, *copied), kwargs, own_self, layer)


def _as_tensor(leaf: Any) -> Any:
    return Tensor._of(leaf) if isinstance(leaf, InputSpec) else leaf


def _require_present(leaf: Any) -> Any:
    if leaf is GONE:
        raise UnknownArgument("an object that the latest call was given is gone")
    return leaf


def _latest_call(static: StaticFunction) -> dict[str, Any]:
    if objects := static._cache.latest_objects:
        return objects.call.arguments() if objects.call else {}
    entry = static._cache.latest_entry
    if entry is None:
        return {}
    program, given = entry.staged.program, entry.call.arguments()
    params = dict(zip(entry.staged.keys, program.body.params))
    return {name: _opened(Source.parameter(name, value), params, program.shardings) for name, value in given.items()}


def _placed(spec: InputSpec, sharding: Sharding | None) -> InputSpec:
    if sharding is None:
        return spec
    return DistributedInputSpec(spec.shape, spec.dtype, spec.name, mesh=sharding.mesh, placements=sharding.placements)


def _opened(argument: Source, params: Mapping[Hashable, Value], shardings: Mapping[Value, Sharding]) -> Any:
    """The argument, with the lengths left open that the Program leaves open."""
    specs = {
        id(leaf.value): _placed(type_spec(params[leaf.key].tensor, leaf.value.name), shardings.get(params[leaf.key]))
        for leaf in leaves(argument)
        if isinstance(leaf.value, InputSpec) and leaf.key in params
    }
    return map_nest(lambda leaf: specs.get(id(leaf), leaf), argument.value)
