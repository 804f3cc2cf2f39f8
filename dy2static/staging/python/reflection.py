"""Asks the operands of a binary operator or a comparison in turn, until one gives other than `NotImplemented`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from dy2static import ops
from dy2static.ops.core.symbols import is_python_number
from dy2static.staging.attempt import objects
from dy2static.staging.attempt.session import current
from dy2static.staging.values.choices import Choice
from dy2static.staging.values.special_methods import class_of, defines, find, is_custom, special_method


class Candidate(NamedTuple):
    owner: Any
    name: str
    other: Any


def first_answer(candidates: Sequence[Candidate], ask: Callable[[Candidate], Any], otherwise: Callable[[], Any]) -> Any:
    """`ask` stands in for the methods that are not the user's."""
    if not candidates:
        return otherwise()

    def go_on(result: Any) -> Any:
        return first_answer(candidates[1:], ask, otherwise) if result is NotImplemented else result

    owner, name, other = candidates[0]
    method = special_method(owner, name)
    result = method(other) if method else ask(candidates[0])
    is_undecided = isinstance(result, Choice) and any(option is NotImplemented for option in result.all_options())
    return result.apply(go_on) if is_undecided else go_on(result)


def builtin_method(candidate: Candidate, again: Callable[[Any], Any]) -> Any:
    """Run a method that is not the user's. `again(number)` repeats the operator with a number in place of the owner."""
    owner, name, other = candidate
    base = objects.builtin_base(type(other))
    if is_custom(other) and isinstance(owner, ops.Symbol) and is_python_number(owner):
        if base in objects.NUMBERS:
            (other,) = base.__getnewargs__(other)  # type: ignore[union-attr]
        elif not issubclass(base, (list, tuple, str, bytes)):
            return NotImplemented
    elif is_custom(other) and base is object and issubclass(class_of(owner), (np.ndarray, np.generic)):
        return _numpy_method(candidate, again)
    method = getattr(type(owner), name, None) if find(type(owner), name)[0] else None
    return method(owner, other) if method else NotImplemented


def _numpy_method(candidate: Candidate, again: Callable[[Any], Any]) -> Any:
    """NumPy leaves the operator to an object that asks for that. Else it applies it to each element, as a number."""
    session, (owner, name, other) = current(), candidate
    cls, is_array, is_in_place = type(other), class_of(owner) is np.ndarray, name.startswith("__i")
    if is_in_place and not is_array:
        return NotImplemented
    has_protocol, protocol = find(cls, "__array_ufunc__")
    priority = None if has_protocol else session.call(getattr)(other, "__array_priority__", None)
    if has_protocol and protocol is None and not is_in_place:
        return NotImplemented
    if priority is not None and priority > (0 if is_array else np.float64().__array_priority__):
        return NotImplemented
    is_sequence = defines(cls, "__len__") and defines(cls, "__getitem__")
    if is_array or has_protocol or is_sequence or defines(cls, "__array__"):
        session.refuse(
            f"NumPy would make an array of this `{cls.__name__}`, or of what the operator gives for each element.",
            "write out which arrays are to be combined, or call the object's own method.",
        )
    return again(session.call(session.call(getattr)(owner, "item"))())
