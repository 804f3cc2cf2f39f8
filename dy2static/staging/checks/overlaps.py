"""Staging reads outside objects when a call begins. These checks find changes that reach them by another way."""

from __future__ import annotations

import decimal
import gc
import types
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np

from dy2static.ir.analysis.aliases import Aliases
from dy2static.staging.attempt import objects
from dy2static.staging.attempt.guards import Source
from dy2static.staging.attempt.session import Session
from dy2static.staging.state.library_objects import LibraryObject
from dy2static.staging.state.loading import decimal_settings
from dy2static.staging.state.variables import Place
from dy2static.staging.values import watching


def check(session: Session, aliases: Aliases) -> None:
    stored = [place for place in session.objects.places.values() if isinstance(place, Place)]
    _guard_namespaces(session, stored)
    _check_library_objects(session, stored, aliases)
    watching.list_reads(session)
    if session.objects.decimal_settings not in (None, decimal_settings(decimal.getcontext)):
        session.refuse_finally(
            "This function leaves the `decimal` context changed.",
            "change the context before the call, or only within `with decimal.localcontext()`.",
        )


def _guard_namespaces(session: Session, stored: list[Place]) -> None:
    """A dict that is changed must not turn out to be the `vars` of an object that is read, nor the other way round."""
    twins = [twin for twin in session.objects.twins.values() if twin.source and isinstance(twin.source.value, dict)]
    tables = {id(twin.source.value): twin.source for twin in twins if twin.source}
    places = [*stored, *session.objects.read_places.values()] if any(twin.changed for twin in twins) else stored
    namespaces = {id(found.value): found for place in places if (found := place.namespace)}
    if tables and (others := [source for key, source in namespaces.items() if key not in tables]):
        sources = [*tables.values(), *others]
        session.guards.require(f"distinct({'{}, ' * len(sources)})", *sources)


def _within(obj: Any) -> Iterator[Any]:
    if type(obj) in weakref.ProxyTypes:
        obj = getattr(obj.__repr__, "__self__", None)
    for part in objects.reachable(gc.get_referents(obj) if type(obj) is types.MappingProxyType else obj):
        yield part
        if objects.is_record(part) and objects.has_namespace(type(part)):
            yield objects.namespace(part)


def _are_apart(obj: Any, *arrays: Any) -> bool:
    held = [part for part in objects.fields(obj).values() if isinstance(part, np.ndarray)]
    return not any(np.may_share_memory(part, array) for part in held for array in arrays if type(array) is np.ndarray)


def _check_library_objects(session: Session, stored: list[Place], aliases: Aliases) -> None:
    asked: dict[Any, Source] = {source.key: source for source in session.objects.asked}
    if not asked:
        return
    twins = [twin for twin in session.objects.twins.values() if twin.source and twin.changed]
    changed = {id(twin.source.value) for twin in twins if twin.source} | {id(place.owner) for place in stored}
    for place in stored:
        changed.update(map(id, gc.get_referents(vars(place.owner)) if isinstance(place.owner, type) else ()))
    written = [source for value, source in session.inputs.sources.items() if value in aliases.written]
    for source in asked.values():
        arrays = written if objects.package_of(type(source.value)) in ("numpy", "scipy") else []
        is_shared = any(isinstance(twin.staged, LibraryObject) for twin in twins)  # as a parser's sections are
        is_shared = is_shared or not changed.isdisjoint(map(id, _within(source.value)))
        if is_shared or not _are_apart(source.value, *(array.value for array in arrays)):
            session.refuse_finally(
                f"This function both reads `{source.label}` and changes what that may hold.",
                "read what it needs outside and pass that in, or make the change outside the compiled function.",
            )
        if arrays:
            session.guards.require("{}", source.through(source.label, _are_apart, *arrays))
