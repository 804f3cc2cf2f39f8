"""Runs the checks on a whole Program. Those here find changes that reach an outside object by a second way."""

from __future__ import annotations

import collections
import decimal
import gc
import types
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np

from dy2static.common.errors import data_refusal
from dy2static.ir.analysis.aliases import Aliases, written_in_sight
from dy2static.ir.program import Role
from dy2static.ir.types import TensorType
from dy2static.ops.numpy.resized_views import stale_view
from dy2static.staging.attempt import objects, remedies
from dy2static.staging.attempt.guards import Source
from dy2static.staging.attempt.objects import is_record
from dy2static.staging.attempt.session import Session
from dy2static.staging.checks import generalized_numbers, library_objects, memory_order, opaque_calls
from dy2static.staging.state import memory_maps
from dy2static.staging.state.library_objects import LibraryObject
from dy2static.staging.state.loading import decimal_settings
from dy2static.staging.state.variables import Place
from dy2static.staging.values import watching

_COMPUTED = ("elementwise", "reduce", "matmul")


def finish(session: Session) -> None:
    opaque_calls.check(session)
    generalized_numbers.guard_or_specialise(session)
    aliases = Aliases(session.program)
    for array, error in session.assumed_constant:
        if not aliases.is_immutable(array):
            remedies.refuse_program(error)
    if stale := stale_view(session.program):
        remedies.refuse_program(stale)
    _guard_writeable(session, aliases)
    _guard_one_map_for_each_file(session, aliases)
    _guard_distinct(session)
    library_objects.check(session, aliases)
    library_objects.check_overwritten(session)
    stored = [place for place in session.objects.places.values() if isinstance(place, Place)]
    _guard_namespaces(session, stored)
    _check_library_objects(session, stored, aliases)
    watching.list_reads(session)
    if session.objects.decimal_settings not in (None, decimal_settings(decimal.getcontext)):
        session.refuse_finally(
            "This function leaves the `decimal` context changed.",
            "change the context before the call, or only within `with decimal.localcontext()`.",
        )
    memory_order.check(session, aliases)


def _guard_writeable(session: Session, aliases: Aliases) -> None:
    built = [op for op in session.program.body.walk() if op.primitive.role is Role.HOST and op.attrs["call"].retains]
    # What is read-only while staging is handed out read-only.
    handed_out = aliases.roots_of([*session.program.body.yields, *(value for op in built for value in op.operands)])
    # A view or a copy of a memory map has its class, and so may an array that is made like it.
    unsure = [each for each in handed_out if isinstance(each.type, TensorType) and each.type.is_array]
    unsure = [
        each
        for each in unsure
        if each in session.inputs.mapped or (each.op and each.op.primitive.name not in _COMPUTED)
    ]
    for source in session.inputs.mapped.values() if unsure else ():
        reason = f"`{source.label}` is memory-mapped, and an array that may have its class leaves the function."
        session.reject(data_refusal(reason, "pass `np.asarray` of it, which shares its memory."))
    for value, source in session.inputs.sources.items():
        if isinstance(value.type, TensorType) and value.type.is_array:
            is_read_only = isinstance(source.value, np.ndarray) and not source.value.flags.writeable
            if is_read_only and (session.inputs.wrote_read_only or value in handed_out):
                session.guards.require("not {}.flags.writeable", source)
            elif value in aliases.written and not is_read_only:
                session.guards.require("getattr({}, {}, {}).writeable", source, "flags", np.empty(0).flags)


def _guard_one_map_for_each_file(session: Session, aliases: Aliases) -> None:
    """Two maps of one file share their memory at different addresses, so no test for overlap would find it."""
    mapped = session.inputs.mapped
    if len(mapped) > 1 and not aliases.written.isdisjoint(mapped):
        first, *others = mapped.values()
        are_apart = first.through(f"the file of {first.label}", memory_maps.have_own_files, *others)
        session.guards.require("{} == {}", are_apart, are_apart.value)
        if not are_apart.value:
            reason = "The function writes to a memory-mapped array, and takes two maps of one file."
            session.reject(data_refusal(reason, "pass views of one map."))


def _guard_distinct(session: Session) -> None:
    """Staging took the objects that it met separately to be separate. A change or a comparison could show it."""
    groups = collections.defaultdict(list)
    for twin in session.objects.twins.values():
        if twin.source:
            matters = twin.changed or twin.compared or is_record(twin.source.value)
            groups[type(twin.source.value)].append((twin.source, matters))
    for group in groups.values():
        if len(group) > 1 and any(matters for _, matters in group):
            session.guards.require(f"distinct({'{}, ' * len(group)})", *(source for source, _ in group))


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


def _are_apart(obj: Any, *arrays: np.ndarray[Any, Any]) -> bool:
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
    roots = aliases.roots_of(written_in_sight(session.program.body))  # an opaque call asks again
    written = [source for value, source in session.inputs.sources.items() if value in roots]
    for label, position in session.objects.copied_late if written else ():
        reason = f"`{label}` is read after a write to `{written[0].label}`, which may share its memory."
        session.reject(data_refusal(reason, "read it into a variable first.", position))
    for source in asked.values():
        arrays = written if objects.package_of(type(source.value)) in ("numpy", "scipy") else []
        is_shared = any(isinstance(twin.staged, LibraryObject) for twin in twins)  # as a parser's sections are
        is_shared = is_shared or not changed.isdisjoint(map(id, _within(source.value)))
        if is_shared or not _are_apart(source.value, *(array.value for array in arrays)):
            reason = f"This function both reads `{source.label}` and changes what that may hold."
            fix = "read what it needs outside and pass that in, or make the change outside the compiled function."
            session.reject(data_refusal(reason, fix))
        if arrays:
            session.guards.require("{}", source.through(source.label, _are_apart, *arrays))
