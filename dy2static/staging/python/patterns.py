"""The subject of a `match` with class or sequence patterns, which test and read it where no hook can see."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from dy2static import ops
from dy2static.ops.core.standins import StandIn
from dy2static.staging.attempt import objects
from dy2static.staging.attempt.session import current
from dy2static.staging.control import iterators
from dy2static.staging.python import attributes, keys
from dy2static.staging.values.special_methods import is_custom, overrides

_PURPOSE = "by a `match` with class or sequence patterns"


def matchable(value: Any, literals: Sequence[Any], *names: Callable[[], Any]) -> Any:
    """The subject in a state that Python's own matching gets right. `names` load what the patterns name."""
    named = [iterators.known(load(), _PURPOSE) for load in names]
    if named and current().objects.overlay:
        current().refuse(
            "These patterns name outside values, after the function has assigned to outside names or attributes.",
            "test with `if` and `isinstance` instead.",
        )
    prepared = _prepare(value, tuple(each for each in named if isinstance(each, type)))
    compared = [part for part in objects.reachable(prepared) if overrides(part, "__eq__")]
    for part, value in itertools.product(
        compared, [*literals, *(each for each in named if not isinstance(each, type))]
    ):
        with contextlib.suppress(AttributeError, TypeError):  # then so would Python's own, if it came to that
            keys.are_equal(part, value)
    return prepared


def _prepare(value: Any, classes: tuple[type, ...]) -> Any:
    if isinstance(value, ops.Symbol):
        is_tested = value.python_type is bool or issubclass(value.python_type, classes)
        if is_tested and value.value.tensor.is_array:
            value.refuse_use("matching it against a class pattern")
        return iterators.known(value, _PURPOSE) if is_tested else value
    if isinstance(value, StandIn):
        value.refuse_use("matching it against class or sequence patterns")
    for cls in classes:
        current().call(isinstance)(value, cls)  # for its guards
    if is_custom(value) and not isinstance(value, classes):
        if isinstance(value, Mapping) and not isinstance(value, dict):
            value = iterators.own_mapping(value)
        elif isinstance(value, Sequence) and overrides(value, "__getitem__", "__iter__", "__len__"):
            value = tuple(iterators.unpackable(value))
    if objects.is_record(value) and not isinstance(value, classes):
        return value
    value = attributes.detached(value)
    prepared = objects.map_parts(lambda part: _prepare(part, classes), value)
    if prepared is not value:
        current().objects.freeze(prepared)
    return prepared
