"""Notices what the user's code changes when a run calls it: a `__str__`, a host op or a handler."""

from __future__ import annotations

import collections
import dis
import functools
import types
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from dy2static.common.errors import ConversionError
from dy2static.ops.core.standins import Opaque, RunTimeList
from dy2static.staging.attempt import objects
from dy2static.staging.attempt.guards import GuardLine, Source, evaluator
from dy2static.staging.attempt.object_table import ObjectTable
from dy2static.staging.attempt.session import Session, current
from dy2static.staging.values.choices import Choice

_TEXT_METHODS = ("__str__", "__repr__", "__format__")
# An outside value that the Program relies on: what reads it, and from what.
Read = tuple[Any, ...]
Lister = Callable[[ObjectTable], list[Read]]


def may_run_users_code(arguments: Any) -> bool:
    """Whether turning these into text could."""
    for part in objects.reachable(arguments):
        if isinstance(part, Choice) and may_run_users_code(part.all_options()):
            return True
        cls = part.stated_type if isinstance(part, Opaque) else type(part)
        if cls is object and isinstance(part, Opaque) and part.can_change:
            return True
        methods = (getattr(cls, name) for name in _TEXT_METHODS)
        if objects.can_change(cls) and any(map(_is_users, methods)):
            return True
    return False


def _is_users(method: Any) -> bool:
    """`dataclass` wraps the `__repr__` that it writes in a function of the library's."""
    return isinstance(method, types.FunctionType) and not objects.is_library_module(objects.module_of(method))


def changes_state(obj: Any) -> bool:
    """Whether a text method of the object's evidently does. It is then better staged than watched."""
    methods = [getattr(type(obj), name) for name in _TEXT_METHODS] if objects.can_change(type(obj)) else []
    steps = (step for method in filter(_is_users, methods) for step in dis.get_instructions(method))
    return any(step.opname in ("STORE_ATTR", "STORE_GLOBAL", "STORE_SUBSCR", "STORE_DEREF") for step in steps)


def reads(lister: Lister | None = None) -> Opaque:
    """An input that holds a `Read` for each outside value. `list_reads` fills it in once they are all known."""
    session, lister = current(), lister or _all_used
    source = Source((), "what the function reads", lister, _variable(session, lister))
    return Opaque(session.inputs.of_object(source), object)


def _variable(session: Session, lister: Lister) -> str:
    return f"{session.guards.prefix}{lister.__name__}"


def _of_places(places: Iterable[Any]) -> list[Read]:
    # A class gives a new view of its `__dict__` each time.
    named = [place for place in places if hasattr(place, "holder") and place.name != "__dict__"]
    return [(evaluator(place.template), place.holder, place.name, None) for place in named]


def _variables_read(object_table: ObjectTable) -> list[Read]:
    return [(place.label, *read) for place in object_table.read_places.values() for read in _of_places([place])]


def _all_used(object_table: ObjectTable) -> list[Read]:
    twins = object_table.twins.values()
    held = [(objects.parts if is_mirror(twin.staged) else type, twin.source) for twin in twins if twin.source]
    return [*_of_places((object_table.read_places | object_table.places).values()), *held]


def list_reads(session: Session) -> None:
    for lister in (_variables_read, _all_used):
        if any(source.key is lister for source in session.inputs.sources.values()):
            listed = "".join(f"({', '.join(map(session.guards.name, read))}), " for read in lister(session.objects))
            session.guards.steps.append(GuardLine(_variable(session, lister), f"({listed})", "what the function reads"))


def watched(name: str, function: Callable[..., Any], args: Any) -> tuple[Callable[..., Any], Any]:
    if current().takes_device_arrays:  # such a Program holds no objects
        return function, args
    return functools.partial(_call_watched, name, function), (reads(_variables_read), *args)


def _call_watched(name: str, function: Any, outside: tuple[Read, ...], /, *args: Any, **kwargs: Any) -> Any:
    before = [read(holder, key, missing) for _, read, holder, key, missing in outside]
    result = function(*args, **kwargs)
    for (label, read, holder, key, missing), old in zip(outside, before):
        if read(holder, key, missing) is not old:
            reason = f"{name} has assigned `{label}`, which the compiled function reads."
            raise ConversionError(reason, "read it outside the compiled function, or in a `host_op` that returns it.")
    return result


def is_mirror(staged: Any) -> bool:
    """For the twin of an outside object, whether it is a copy of a container."""
    return isinstance(staged, (list, dict, set, collections.deque, RunTimeList))


@dataclass(frozen=True)
class Watched:
    """`function`, with a check that it has changed nothing that the Program relies on.

    It takes the reads, then the arguments that are copies of the function's own objects, then its own arguments.
    """

    function: Callable[..., Any]

    def __call__(self, outside: tuple[Read, ...], copies: tuple[Any, ...], /, *args: Any, **kwargs: Any) -> Any:
        own = objects.reachable(copies, skipped=[id(read[1]) for read in outside])
        watched = [*outside, *((objects.parts, part) for part in own if objects.parts(part) is not None)]
        before = [read(*operands) for read, *operands in watched]
        result = self.function(*args, **kwargs)
        for (read, *operands), old in zip(watched, before):
            new = read(*operands)
            if old is not new and not (read is objects.parts and _has_kept(operands[0], old, new)):
                raise ConversionError(
                    "A `__str__`, `__repr__` or `__format__` that this calls has changed what the function uses.",
                    "call that method by name, as in `print(obj.__str__())`, so that it is compiled too.",
                )
        return result


def _has_kept(obj: Any, old: dict[Any, Any], new: dict[Any, Any]) -> bool:
    """A record may gain an attribute, as for a `cached_property`."""
    return objects.same_parts(old, {name: new.get(name) for name in old} if objects.is_record(obj) else new)
