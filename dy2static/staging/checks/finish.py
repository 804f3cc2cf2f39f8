"""Runs the checks on a whole Program, and guards which inputs are writeable and which are distinct."""

from __future__ import annotations

import collections

import numpy as np

from dy2static.ir.analysis.aliases import Aliases
from dy2static.ir.program import Role
from dy2static.ir.types import TensorType
from dy2static.ops.numpy.resized_views import stale_view
from dy2static.staging.attempt import remedies
from dy2static.staging.attempt.objects import is_record
from dy2static.staging.attempt.session import Session
from dy2static.staging.checks import generalized_numbers, memory_order, overlaps


def finish(session: Session) -> None:
    generalized_numbers.guard_or_specialise(session)
    aliases = Aliases(session.program)
    for array, error in session.assumed_constant:
        if not aliases.is_immutable(array):
            remedies.refuse_program(error)
    if stale := stale_view(session.program):
        remedies.refuse_program(stale)
    _guard_writeable(session, aliases)
    _guard_distinct(session)
    overlaps.check(session, aliases)
    memory_order.check(session, aliases)


def _guard_writeable(session: Session, aliases: Aliases) -> None:
    built = [op for op in session.program.body.walk() if op.primitive.role is Role.HOST and op.attrs["call"].retains]
    # What is read-only while staging is handed out read-only.
    handed_out = aliases.roots_of([*session.program.body.yields, *(value for op in built for value in op.operands)])
    for value, source in session.inputs.sources.items():
        if isinstance(value.type, TensorType) and value.type.is_array:
            is_read_only = isinstance(source.value, np.ndarray) and not source.value.flags.writeable
            if is_read_only and (session.inputs.wrote_read_only or value in handed_out):
                session.guards.require("not {}.flags.writeable", source)
            elif value in aliases.written and not is_read_only:
                session.guards.require("getattr({}, {}, {}).writeable", source, "flags", np.empty(0).flags)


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
