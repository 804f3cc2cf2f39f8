"""Comparisons of the user's objects, and of containers that hold them or staged values."""

from __future__ import annotations

import collections
import dataclasses
import functools
import operator
import types
from collections.abc import Callable
from typing import Any

from dy2static import ops
from dy2static.common.errors import ConversionError
from dy2static.ir.program import Constant
from dy2static.staging.attempt import objects
from dy2static.staging.attempt.session import current, run_prelude
from dy2static.staging.control.branches import branch
from dy2static.staging.control.iterators import known
from dy2static.staging.control.truth import identical, truth
from dy2static.staging.prelude import protocols
from dy2static.staging.python.attributes import detached, get_attribute
from dy2static.staging.python.reflection import Candidate, builtin_method, first_answer
from dy2static.staging.values.choices import COMPARISONS, is_number, resolve
from dy2static.staging.values.special_methods import any_overrides, class_name, class_of, find, is_custom
from dy2static.staging.values.text import is_known

_SWAPPED = dict(zip(COMPARISONS, ("gt", "ge", "eq", "ne", "lt", "le")))
_SIGNS = dict(zip(COMPARISONS, ("<", "<=", "==", "!=", ">", ">=")))
_CONTAINERS = (tuple, list, collections.deque, dict)


def compare(name: str, left: Any, right: Any) -> Any:
    """`left < right` for the name "lt", and so on."""
    return resolve(left, lambda a: resolve(right, lambda b: _compare(name, a, b)))


def holds(name: str, left: Any, right: Any) -> Any:
    """`bool(left < right)`, and so on. It is taken for each option, since their answers may differ in rank."""
    return resolve(left, lambda a: resolve(right, lambda b: truth(_compare(name, a, b))))


def same_item(item: Any, wanted: Any) -> Any:
    """How containers compare their items: an object is the same as itself, even a NaN."""

    def same(a: Any, b: Any) -> Any:
        if is_number(a) and is_number(b) and _may_be_one_nan(a, b):
            reason = "Two NaNs are compared as items, which Python takes for equal only if they are one object."
            is_clear = ops.logical_not(ops.truth(a != a) & ops.truth(b != b))
            ops.require(is_clear, ConversionError, reason, fix="test for NaN with `math.isnan`.")
        return truth(_compare("eq", a, b))

    return item is wanted or resolve(item, lambda a: resolve(wanted, lambda b: a is b or same(a, b)))


def _may_be_one_nan(*pair: Any) -> bool:
    """Not if either was computed just now, and has been put nowhere."""
    session = current()
    a, b = map(ops.to_value, pair)
    if a.type != b.type or a.dtype.kind not in "fc":
        return False
    # A loop around this line may yet store one that is older, and come back. The search itself stores nothing.
    loops = [snapshot for snapshot, position in session.loops.snapshots if position != session.locate()]
    is_new = (
        value.op and value not in session.objects.copies.numbers and not (loops and loops[-1].holds(number))
        for number, value in zip(pair, (a, b))
    )
    return not any(is_new) and not all(isinstance(value, Constant) for value in (a, b))


def compare_records(name: str, left: Any, right: Any) -> Any:
    """The comparison that `dataclass` writes."""
    if type(left) is not type(right):
        return NotImplemented
    names = [field.name for field in dataclasses.fields(left) if field.compare]
    return compare(name, *(tuple([get_attribute(side, each) for each in names]) for side in (left, right)))


def _compare(name: str, left: Any, right: Any) -> Any:
    current().objects.note_compared(left, right)
    if not (is_custom(left) or is_custom(right)):
        return _compare_builtins(name, left, right, getattr(operator, name))
    candidates = [Candidate(left, f"__{name}__", right), Candidate(right, f"__{_SWAPPED[name]}__", left)]
    if class_of(left) is not class_of(right) and issubclass(class_of(right), class_of(left)):
        candidates.reverse()

    def otherwise() -> Any:
        if name in ("eq", "ne"):
            return identical(left, right) if name == "eq" else ops.logical_not(identical(left, right))
        types = f"'{class_name(left)}' and '{class_name(right)}'"
        raise TypeError(f"'{_SIGNS[name]}' not supported between instances of {types}")

    return first_answer(candidates, _ask, otherwise)


def _ask(candidate: Candidate) -> Any:
    (owner, method, other), name = candidate, candidate.name.strip("_")
    if find(type(owner), method)[0] is not object:
        again = functools.partial(compare, name, right=other)
        return _compare_builtins(
            name, owner, other, lambda a, b: builtin_method(Candidate(a, candidate.name, b), again)
        )
    return inverse_of_equality(owner, other) if name == "ne" else NotImplemented


def inverse_of_equality(owner: Any, other: Any) -> Any:
    """`object.__ne__`."""
    equal = first_answer([Candidate(owner, "__eq__", other)], _ask, lambda: NotImplemented)
    return resolve(equal, lambda answer: answer if answer is NotImplemented else ops.logical_not(truth(answer)))


def _compare_builtins(name: str, left: Any, right: Any, as_python: Callable[[Any, Any], Any]) -> Any:
    if isinstance(left, types.SimpleNamespace) and isinstance(right, types.SimpleNamespace):
        left, right = detached(left), detached(right)
    if name == "eq" and all(objects.inherits_from_object(side, "__eq__") for side in (left, right)):
        return identical(left, right)
    base = next((cls for cls in _CONTAINERS if isinstance(left, cls) and isinstance(right, cls)), None)
    if base is dict and name in ("eq", "ne") and any_overrides((left, right), "__eq__"):
        equal = run_prelude(protocols.dicts_equal, left, right)
        return equal if name == "eq" else ops.logical_not(equal)
    if base in (None, dict) or is_known((left, right)):
        return as_python(left, right)
    left, right = (list((objects.parts(side) or {}).values()) for side in (left, right))
    if name not in ("eq", "ne"):
        return _from(0, name, left, right)
    equal = len(left) == len(right) and _from(0, "eq", left, right)
    return equal if name == "eq" else ops.logical_not(equal)


def _from(place: int, name: str, left: Any, right: Any) -> Any:
    """The first items that differ decide, and failing that the lengths."""
    if place == min(len(left), len(right)):
        return getattr(operator, name)(len(left), len(right))
    a, b = left[place], right[place]
    return branch(
        truth(same_item(a, b)),
        lambda: _from(place + 1, name, left, right),
        lambda: False if name == "eq" else compare(name, a, b),
    )


class Ranked:
    """A key that C code may sort or group by, since its comparisons are staged."""

    def __init__(self, key: Any) -> None:
        self.key = key

    def _holds(self, name: str, other: Ranked) -> bool:
        return bool(known(truth(compare(name, self.key, other.key)), "to put objects in order"))

    def __lt__(self, other: Ranked) -> bool:
        return self._holds("lt", other)

    def __eq__(self, other: Any) -> bool:
        return self.key is other.key or self._holds("eq", other)

    __hash__ = None  # type: ignore[assignment]


def sortable(keys: Any) -> Any:
    """Keys that do not depend on the data, as `sorted` may take them."""
    return keys if is_known(keys) else [Ranked(key) for key in keys]
