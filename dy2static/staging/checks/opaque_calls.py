"""Tells each opaque call what the Program relies on after it, once that is all known."""

from __future__ import annotations

import dis
import gc
import types
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from dy2static.common.errors import Position, data_refusal
from dy2static.ir.program import Op, Role
from dy2static.staging.attempt import objects
from dy2static.staging.attempt.guards import MISSING, GuardLine, Reliance, Source, evaluator
from dy2static.staging.attempt.plan import EVERYWHERE
from dy2static.staging.attempt.session import Session
from dy2static.staging.opaque import boundaries, calls, runs
from dy2static.staging.opaque.runs import Call
from dy2static.staging.state.library_objects import Question
from dy2static.staging.state.variables import Place
from dy2static.staging.values.watching import is_mirror
from dy2static.transformers.source import nested_codes

_MOST_SEARCHED = 5000
_STORES = ("STORE_GLOBAL", "STORE_DEREF", "STORE_ATTR", "DELETE_GLOBAL", "DELETE_ATTR")
_CHANGES = frozenset(
    {"STORE_SUBSCR", "DELETE_SUBSCR", "STORE_ATTR", "append", "extend", "insert", "pop", "remove", "clear", "update"}
    | {"sort", "reverse", "add", "setdefault"}
)
_STORING_BY_NAME = frozenset({"setattr", "delattr", "globals", "vars", "exec", "__dict__"})


def check(session: Session) -> None:
    hosted = (op for op in session.program.body.walk() if op.primitive.role is Role.HOST)
    found = [op for op in hosted if isinstance(op.attrs["call"].function, Call)]
    if session.tensors and session.opaque.memory:
        session.decide(session.plan.lends_read_only.at(EVERYWHERE))
    unknown = [op for op in found if not runs.is_filter(op)]
    if session.history.is_in_part and session.has_object_code:
        for op in (op for op in unknown if op.intercepts):
            _refuse(session, op, "is a call into Python, inside a `try` or `with` that reacts to what it may raise")
    if unknown:
        _refuse_foreseen_changes(session, unknown[0])
    if session.opaque.since:
        _keep_what_flows_on(session, found)
        _define_run(session, found[0].position if found else None)


def _refuse(session: Session, op: Op, why: str) -> None:
    session.reject(data_refusal(f"`{op.attrs['call'].function.name}` {why}.", calls.OUTSIDE, op.position))


def _keep_what_flows_on(session: Session, found: list[Op]) -> None:
    """After a join another stand-in has the object, so the end of the first says nothing."""
    joined = {value for block in session.program.blocks for value in block.yields}
    kept = {op.attrs["call"].function for op in found if not joined.isdisjoint(op.results)}
    for call in session.opaque.since:
        call.releases = [each for each in call.releases if each not in kept]


def _mirrored(session: Session) -> list[tuple[Source, bool]]:
    """The outside containers of which the Program has a copy, and whether it changes each."""
    twins = session.objects.twins.values()
    return [(twin.source, twin.changed) for twin in twins if twin.source and is_mirror(twin.staged)]


def _define_run(session: Session, position: Position | None) -> None:
    guards, mirrored = session.guards, _mirrored(session)
    stored = [place for place in session.objects.places.values() if isinstance(place, Place)]
    containers = [guards.name(source) for source, _ in mirrored]
    containers += [guards.reading(place.source) for place in stored if _is_container(session, place)]
    unpacked = "".join(f"*{guards.name(runs.contents)}({each}), " for each in containers)
    readers = ["lambda: (), "]

    def watches(relied_on: list[Reliance], ending: str) -> Iterator[runs.Watch]:
        """One for each call. Those that come before the same reads share one."""
        relied_on.sort(key=lambda each: -each.moment)
        texts = [each.test or guards.reading(each.source, _is_made_anew) for each in relied_on]
        made_anew = frozenset(at for at, each in enumerate(relied_on) if not each.test and _is_made_anew(each.source))
        made: dict[int, runs.Watch] = {}
        for since in session.opaque.since.values():
            if (count := sum(each.moment > since for each in relied_on)) not in made:
                made[count] = runs.Watch(len(readers), [each.source.label for each in relied_on[:count]], made_anew)
                readers.append(f"lambda: ({''.join(f'{text}, ' for text in texts[:count])}{ending}), ")
            yield made[count]

    values = watches([each for each in guards.relied_on.values() if not _is_an_answer(each)], unpacked)
    questions = watches(list(filter(_is_an_answer, guards.relied_on.values())), "")
    for call, *found in zip(session.opaque.since, values, questions):
        is_harmless = call.is_filter and id(warnings.filters) not in session.objects.loaded
        call.values, call.questions = [runs.Watch()] * 2 if is_harmless else found
    unchanged = "".join(f"{guards.name(source)}, " for source, is_changed in mirrored if not is_changed)
    making = f"{guards.name(runs.Run)}(({''.join(readers)}), ({unchanged}), {guards.name(position)})"
    guards.steps.append(GuardLine(calls.run_variable(), making, "the state of this call"))
    guards.context = calls.run_variable()


def _is_container(session: Session, place: Place) -> bool:
    value = session.objects.overlay.get(place.key)
    return is_mirror(value) or (objects.is_record(value) and not session.objects.is_outside(value))


def _is_made_anew(source: Source) -> bool:
    """Whether reading it again, from the first copy on the way to it, gives another object."""

    def read(part: Any) -> Any:
        if not isinstance(part, Source):
            return part
        return evaluator(part.template)(*map(read, part.arguments)) if part.arguments else part.value

    return bool(source.arguments) and read(source) is not source.value


def _is_an_answer(reliance: Reliance) -> bool:
    def is_asked(part: Any) -> bool:
        return isinstance(part, Question) or (isinstance(part, Source) and any(map(is_asked, part.arguments)))

    return not reliance.test and is_asked(reliance.source)


def _refuse_foreseen_changes(session: Session, first: Op) -> None:
    """Object code is the better way if the calls can reach code of the user's that is likely to fail the run's test.

    In part no run may fail it, so any such code counts.
    """
    start = min(session.opaque.since.values())
    relied_on = {each.source.key for each in session.guards.relied_on.values() if each.moment > start}
    places = (session.objects.read_places | session.objects.places).values()
    live = [place for place in places if isinstance(place, Place) and place.source.key in relied_on]
    live = [place for place in live if place.source.value is not MISSING or place.key in session.objects.places]
    names = {place.label if isinstance(place.owner, types.CellType) else place.name: place.label for place in live}
    watched = {id(source.value): source.label for source, _ in _mirrored(session)}
    answers = [each for each in session.guards.relied_on.values() if each.moment > start and _is_an_answer(each)]
    watched |= {id(place.owner): place.label for place in live if isinstance(place.owner, dict)}
    if not session.opaque.memory:
        inputs = session.inputs.sources.values()
        watched |= {id(source.value): source.label for source in inputs if isinstance(source.value, np.ndarray)}
    for function in _users_functions(session.opaque.reached):
        steps = [step for code in nested_codes(function.__code__) for step in dis.get_instructions(code)]
        own = {name for code in nested_codes(function.__code__) for name in code.co_cellvars}
        stored = {step.argval for step in steps if step.opname in _STORES} - own
        stores_any = not _STORING_BY_NAME.isdisjoint(function.__code__.co_names)
        changed = [f"`{label}`" for name, label in names.items() if name in stored or stores_any]
        changed += [f"`{watched[id(each)]}`" for each in _named_by(function) if id(each) in watched]
        changed += [f"`{each.source.label}`" for each in answers]  # which a run compares only now and then
        if any(call.containers or call.copied for call in session.opaque.since):
            doings = {*function.__code__.co_names, *(step.opname for step in steps)}
            changed += [] if _CHANGES.isdisjoint(doings) else ["a container or object that it is given"]
        changed += [f"an array's {name}" for name in ("shape", "dtype", "writeable") if name in stored]
        changed += ["what the function reads"] if session.history.is_in_part and session.has_object_code else []
        if changed:
            _refuse(session, first, f"may call `{function.__qualname__}`, and that may change {changed[0]}")


def _named_by(function: types.FunctionType) -> list[Any]:
    names = {name for code in nested_codes(function.__code__) for name in code.co_names}
    found = [function.__globals__[name] for name in names if name in function.__globals__]
    found += [*gc.get_referents(*function.__closure__ or ()), *(function.__defaults__ or ())]
    holders = [each for each in found if objects.is_record(each)]
    return found + [value for each in holders for name, value in objects.fields(each).items() if name in names]


def _is_of_the_interpreter(obj: Any) -> bool:
    """A module's namespace, or what leads to one."""
    return type(obj) in (types.FrameType, types.CodeType) or (type(obj) is dict and "__builtins__" in obj)


def _users_functions(roots: Iterable[Any]) -> Iterator[types.FunctionType]:
    pending, seen = list(roots), set[int]()
    for obj in pending:
        if id(obj) in seen or len(seen) > _MOST_SEARCHED or issubclass(type(obj), types.ModuleType):
            continue
        seen.add(id(obj))
        if type(obj) is types.FunctionType:
            is_users = not boundaries.home_of(obj) and not objects.is_own(obj)
            yield from [obj] if is_users else []
            pending += _named_by(obj) if is_users else gc.get_referents(*obj.__closure__ or ())
        elif issubclass(type(obj), type):
            own = (base for base in obj.__mro__ if objects.is_python_class(base) and not boundaries.home_of(base))
            pending += [each for base in own for name, each in vars(base).items() if name != "__init__"]
        elif not objects.is_own(type(obj)) and not _is_of_the_interpreter(obj):
            pending += [type(obj), *gc.get_referents(obj)[:_MOST_SEARCHED]]
