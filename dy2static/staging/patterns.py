"""The subject of a `match` with class or sequence patterns, which test and read it where no hook can see."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from dy2static import ops
from dy2static.ops.standins import StandIn
from dy2static.staging import attributes, containers, walks
from dy2static.staging.containers import Layout
from dy2static.staging.session import current

_PURPOSE = "by a `match` with class or sequence patterns"


def matchable(subject: Any, names: Sequence[Callable[[], Any]]) -> Any:
    """The subject in a state that Python's own matching gets right. `names` load what the patterns name."""
    named = [walks.known(load(), _PURPOSE) for load in names]
    if named and current().ledger.overlay:
        current().refuse(
            "These patterns name outside values, after the function has assigned to outside names or attributes.",
            "test with `if` and `isinstance` instead.",
        )
    return _prepare(subject, tuple(each for each in named if isinstance(each, type)))


def _prepare(value: Any, classes: tuple[type, ...]) -> Any:
    if isinstance(value, ops.Symbol):
        is_tested = value.python_type is bool or issubclass(value.python_type, classes)
        if is_tested and value.value.tensor.is_array:
            value.refuse_use("matching it against a class pattern")
        return walks.known(value, _PURPOSE) if is_tested else value
    if isinstance(value, StandIn):
        value.refuse_use("matching it against class or sequence patterns")
    if containers.is_record(value) and not isinstance(value, classes):
        return value
    value = attributes.detached(value)
    contents = containers.parts(value) or {}
    prepared = {key: _prepare(part, classes) for key, part in contents.items()}
    if containers.same_parts(contents, prepared):
        return value
    copy = Layout.of(value, contents).make(list(prepared.values()))
    current().ledger.freeze(copy)
    return copy
