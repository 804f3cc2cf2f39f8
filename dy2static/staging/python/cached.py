"""Calls of functions under `functools.cache` and `lru_cache`.

A result that the cache has is an outside value like any other. One that it lacks is computed while staging only if
nothing could tell that from computing it in its turn. Otherwise the Program makes the call.
"""

from __future__ import annotations

import functools
import gc
import types
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from dy2static import ops
from dy2static.common.errors import ConversionError
from dy2static.common.trees import TUPLES, leaves, map_leaves
from dy2static.ir.program import Block, Role
from dy2static.ir.types import TensorType
from dy2static.ops.core.tracing import tracing
from dy2static.staging.attempt import objects
from dy2static.staging.attempt.guards import Source, exact_keys
from dy2static.staging.attempt.plan import History
from dy2static.staging.attempt.remedies import refuse
from dy2static.staging.attempt.session import current
from dy2static.staging.attempt.signals import PathEnded
from dy2static.staging.control.paths import Path, has_effects, rehearse
from dy2static.staging.values.choices import Unusable, resolve_nested
from dy2static.staging.values.text import Text

CachedFunction = functools._lru_cache_wrapper
_BY_IDENTITY: tuple[object, ...] = (object.__hash__, types.BuiltinFunctionType.__hash__)


def _entries(function: Any) -> dict[Any, Any]:
    """The dict in which the function keeps its results. No public interface can look there without calling it."""
    return [held for held in gc.get_referents(function) if type(held) is dict and held is not vars(function)][-1]


@dataclass(frozen=True)
class _Arguments:
    text: str
    args: tuple[Any, ...] = field(compare=False)
    kwargs: dict[str, Any] = field(compare=False)

    def __call__(self, function: Any) -> Any:
        return function(*self.args, **self.kwargs)

    def key_in(self, function: Any) -> Any:
        """The key under which `function` keeps the result."""
        alike = functools.lru_cache(None, function.cache_parameters()["typed"])(lambda *args, **kwargs: None)
        self(alike)
        return next(iter(_entries(alike)))


def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if function.cache_parameters()["maxsize"] == 0:
        return _uncached(function)(*args, **kwargs)
    return resolve_nested((args, kwargs), lambda given: _call(function, *given))


def _uncached(function: Any) -> Callable[..., Any]:
    session = current()
    wrapped: Callable[..., Any] = session.call(session.load(Source.constant(function, "").attribute("__wrapped__")))
    return wrapped


def _known(function: Any, part: Any) -> Any:
    if isinstance(part, Text):
        return part.known()
    known = current().concrete(part.value, "for a cached function") if isinstance(part, ops.Symbol) else part
    if not all(map(_can_be_key, objects.reachable(known))):
        reason = _refusal(function, "takes only numbers, strings and classes").reason
        current().refuse(reason, "call it outside the compiled function, and pass in its result.")
    return known


def _can_be_key(part: Any) -> bool:
    is_lasting = objects.is_definition(part) and not (isinstance(part, type) and objects.is_own(part))
    return objects.is_value(part) or isinstance(part, tuple) or (is_lasting and type(part).__hash__ in _BY_IDENTITY)


def _call(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    session = current()
    known = functools.partial(map_leaves, functools.partial(_known, function), only=TUPLES)
    args, kwargs = known(args), {name: known(part) for name, part in kwargs.items()}
    made = _Arguments(repr(exact_keys([args, tuple(kwargs.items())])), args, kwargs)
    name = f"{getattr(function, '__name__', 'function')}(...)"
    entries, key = Source.constant(_entries(function), name), made.key_in(function)
    if key not in entries.value:
        session.end_scouting()  # a scout's arguments may be wrong, and the cache would keep them
    if key not in entries.value and not _is_first_effect():
        before = session.objects.data_loads
        rehearsal = rehearse(lambda: _uncached(function)(*args, **kwargs))
        if not _can_run_early(rehearsal, reads_data=session.objects.data_loads != before):
            session.guards.require("{1} not in {0}", entries, key)
            return _call_in_turn(function, made, rehearsal)
    session.guards.require("{1} in {0}", entries, key)  # so the guards themselves never run the function
    with tracing(None):
        result = Source.constant(function, name).through(name, made)
    loads = session.objects.data_loads
    loaded = session.load(result)
    session.objects.data_loads = loads  # a cached function may call others, or itself, and still run early
    return loaded


def _is_first_effect() -> bool:
    """Whether every run gets here, and has done nothing yet that could be seen."""
    session = current()
    return not session.is_nested and not _has(session.program.body, Role.WRITE, Role.HOST, Role.CHECK)


def _has(block: Block, *roles: Role) -> bool:
    return any(op.primitive.role in roles for op in block.walk())


def _reads_arrays(block: Block) -> bool:
    inputs = current().inputs.sources
    used = [*block.yields, *(operand for op in block.walk() for operand in op.operands)]
    return any(value in inputs and isinstance(value.type, TensorType) and value.type.is_array for value in used)


def _can_run_early(rehearsal: Path, *, reads_data: bool) -> bool:
    session = current()
    if not rehearsal.reached_end or has_effects(rehearsal):
        return False
    object_table = session.objects
    # Only `cache_info` could tell from here on. A saved Program cannot make the call, nor any Program give a dict.
    is_in_branch = len(session.builder.open_blocks) - 1 > len(session.loops.open)
    is_for_saving = type(session.history) is not History  # which is that of a function's calls
    if is_in_branch and not (object_table.is_rehearsing or is_for_saving) and _can_be_given(rehearsal.result):
        return False
    # What it reads could change before its turn, either in this call or, if this one skips it, in a later one.
    has_stored = object_table.overlay or any(twin.changed for twin in object_table.twins.values())
    return not reads_data or not (session.is_nested or has_stored or _reads_arrays(rehearsal.block))


def _can_be_given(result: Any) -> bool:
    """Whether a host op can give it."""
    return all(isinstance(part, ops.Symbol) or objects.is_value(part) for part in leaves(result, TUPLES))


def _call_in_turn(function: Any, made: _Arguments, rehearsal: Path) -> Any:
    """The rehearsal gives the types of the results. The next call finds them in the cache, and is staged again."""
    changes_objects = any(holder.subject is not None for holder in rehearsal.changes)
    if changes_objects or (_has(rehearsal.block, Role.WRITE) and _reads_arrays(rehearsal.block)):
        refuse(_refusal(function, "changes a container or an array outside it when it first runs"))
    if not _can_be_given(rehearsal.result):
        refuse(_refusal(function, "gives more than arrays, numbers, strings and tuples of them when it first runs"))
    overlay = current().objects.overlay
    for stores in rehearsal.changes.values():
        for key in [key for key, value in stores.items() if key not in overlay or overlay[key] is not value]:
            overlay[key] = Unusable(_refusal(function, "assigns to this when it first runs"))
    parts = list(leaves(rehearsal.result))
    symbols = [part for part in parts if isinstance(part, ops.Symbol)]

    def given(part: Any) -> Any:
        return ops.Symbol(next(results), None) if isinstance(part, ops.Symbol) else part  # a copy, so not for writing

    def run() -> Any:
        found = [real for real, part in zip(leaves(made(function)), parts) if isinstance(part, ops.Symbol)]
        return found[0] if len(found) == 1 else found

    stated = [symbol.value.tensor.with_new_dims() for symbol in symbols]
    name = f"{objects.module_of(function)}.{getattr(function, '__qualname__', 'function')}"
    results = iter(ops.host_call(name, run, (), {}, stated, effects=True, retains=True))
    if not rehearsal.reached_end:
        raise PathEnded
    return map_leaves(given, rehearsal.result)


def _refusal(function: Any, why: str) -> ConversionError:
    return ConversionError(
        f"`{getattr(function, '__qualname__', 'A function')}` is cached, and {why}.",
        "call it first of all in the compiled function, or outside it, if it does not matter when it runs.",
    )
