"""Operators in staged code. Where an operand is the user's own object, Python's search for a method is spelled out."""

from __future__ import annotations

import collections
import functools
import operator
import pathlib
from collections.abc import Callable
from typing import Any

from dy2static.ops import Symbol
from dy2static.ops.core.boxes import Box
from dy2static.ops.core.standins import StandIn
from dy2static.staging.attempt import objects
from dy2static.staging.attempt.session import MAX_STEPS, current
from dy2static.staging.attempt.unpacking import augmented
from dy2static.staging.opaque import stand_ins
from dy2static.staging.python import keys
from dy2static.staging.python.comparing import compare
from dy2static.staging.python.reflection import Candidate, builtin_method, first_answer
from dy2static.staging.values import text
from dy2static.staging.values.choices import BINARY_OPERATORS, COMPARISONS, Choice, alternatives, resolve
from dy2static.staging.values.special_methods import (
    as_index,
    class_name,
    class_of,
    find,
    is_custom,
    is_staged,
    may_be_custom,
    special_method,
)

_SIGNS = dict(zip(BINARY_OPERATORS, ("+", "-", "*", "@", "/", "//", "%", "**", "<<", ">>", "&", "|", "^")))
_SEQUENCES = (list, tuple, str, bytes, collections.deque)
_PLAIN = (Symbol, int, float, bool)
_LONGEST_REPEAT = 1024
_FUNCTIONS: dict[tuple[str, bool], Callable[[Any, Any], Any]] = {
    ("divmod", False): divmod,
    **{(name, False): getattr(operator, f"__{name}__") for name in BINARY_OPERATORS},
    **{(name, True): getattr(operator, f"__i{name}__") for name in BINARY_OPERATORS},
}


def binary(name: str, left: Any, right: Any) -> Any:
    """`left + right` for the name "add", and so on."""
    if type(left) in _PLAIN and type(right) in _PLAIN:
        return _FUNCTIONS[name, False](left, right)
    return _binary(name, left, right, is_in_place=False)


def in_place(name: str, left: Any, right: Any) -> Any:
    if type(left) in _PLAIN and type(right) in _PLAIN:
        return _FUNCTIONS[name, True](left, right)
    return augmented(functools.partial(_binary, name, is_in_place=True), left, right)


def _binary(name: str, left: Any, right: Any, *, is_in_place: bool) -> Any:
    if name == "mod" and any(type(each) is str for each in alternatives(left)):
        rest = functools.partial(_binary, name, right=right, is_in_place=is_in_place)
        return resolve(left, lambda a: text.build_text(operator.mod, a, right) if type(a) is str else rest(a))
    if name == "mul" and (_is_long_repeat(left, right) or (not is_in_place and _is_long_repeat(right, left))):
        return current().repeat(*((left, right) if type(left) is list else (right, left)))
    if isinstance(left, pathlib.PurePath) and isinstance(right, text.Text):
        return stand_ins.call(type(left).__name__, _FUNCTIONS[name, False], (left, right), {})
    keys.admit_among(left, right)
    if may_be_custom(left) or may_be_custom(right):
        return resolve(left, lambda a: resolve(right, lambda b: _dispatch(name, a, b, is_in_place=is_in_place)))
    return _FUNCTIONS[name, is_in_place](left, right)


def _is_long_repeat(items: Any, count: Any) -> bool:
    """Whether `items * count` is left to a loop of the Program, so that compiling takes no longer for a longer list."""
    if type(items) is not list or type(count) is not int or not _LONGEST_REPEAT < len(items) * count < 2**63:
        return False
    session = current()
    if count < len(items) or not all(item is None or type(item) in _PLAIN for item in items):
        return False
    if len(items) * count <= MAX_STEPS:
        session.loops.has_long_repeat = True
        return not session.plan.repeats_while_staging
    return True


def _dispatch(name: str, left: Any, right: Any, *, is_in_place: bool) -> Any:
    if not (is_custom(left) or is_custom(right)):
        return _FUNCTIONS[name, is_in_place](left, right)
    forward, reflected, a, b = f"__{name}__", f"__r{name}__", class_of(left), class_of(right)
    candidates = [Candidate(left, forward, right)]
    if a is not b:
        goes_first = issubclass(b, a) and find(b, reflected)[1] is not find(a, reflected)[1]
        candidates.insert(0 if goes_first else 1, Candidate(right, reflected, left))
    if is_in_place:
        candidates.insert(0, Candidate(left, f"__i{name}__", right))

    def joins_or_repeats(candidate: Candidate) -> bool:
        is_sequence = name in ("add", "mul") and issubclass(class_of(candidate.owner), _SEQUENCES)
        return is_sequence and not is_staged(candidate.owner, candidate.name)

    def ask(candidate: Candidate) -> Any:
        if joins_or_repeats(candidate):  # Python tries these last
            return NotImplemented
        if candidate.name == reflected:
            return builtin_method(candidate, lambda number: binary(name, left, number))
        return builtin_method(candidate, lambda number: binary(name, number, right))

    def otherwise() -> Any:
        for candidate in filter(joins_or_repeats, candidates):
            if hasattr(class_of(candidate.owner), candidate.name):
                return _on_sequence(name, candidate)
        for side in (left, right):
            if isinstance(side, StandIn) and not isinstance(side, Symbol):
                side.refuse_use("this operator")
        sign = f"{_SIGNS[name]}=" if is_in_place else {"divmod": "divmod()", "pow": "** or pow()"}.get(name)
        types = f"'{class_name(left)}' and '{class_name(right)}'"
        raise TypeError(f"unsupported operand type(s) for {sign or _SIGNS[name]}: {types}")

    return first_answer(candidates, ask, otherwise)


def _on_sequence(name: str, candidate: Candidate) -> Any:
    sequence, method, other = candidate
    if name == "mul" and is_custom(other):
        other = as_index(other)
    elif method == "__iadd__" and is_custom(other):
        other = current().call(list)(other)
    if is_custom(sequence) or is_custom(other):
        return getattr(type(sequence), method)(sequence, other)
    return _binary(name, sequence, other, is_in_place=method.startswith("__i"))


def unary(name: str, operand: Any) -> Any:
    """`-operand` for the name "neg", and so on."""
    if isinstance(operand, Choice) and may_be_custom(operand):
        return operand.apply(functools.partial(unary, name))
    method = special_method(operand, f"__{name}__")
    return method() if method else getattr(operator, name)(operand)


def _compare(name: str, left: Any, right: Any) -> Any:
    if type(left) in _PLAIN and type(right) in _PLAIN:
        return getattr(operator, name)(left, right)
    is_plain = all(isinstance(each, (StandIn, Box)) or objects.is_value(each) for each in alternatives(left))
    if is_plain and not (may_be_custom(left) or may_be_custom(right)):
        return getattr(operator, name)(left, right)
    keys.admit_among(left, right)
    return compare(name, left, right)


class LeftOperand:
    """What `_jst.operand(value, count)` gives. It stands for the left operand of the next `count` operators."""

    __slots__ = ("count", "value")

    def __init__(self, value: Any, count: int = 1) -> None:
        self.value, self.count = value, count


def _install(method: str, function: Callable[..., Any], name: str) -> None:
    def apply(self: LeftOperand, *others: Any) -> Any:
        result = function(name, self.value, *others)
        return LeftOperand(result, self.count - 1) if self.count > 1 else result

    setattr(LeftOperand, f"__{method}__", apply)


for _name in BINARY_OPERATORS:
    _install(_name, binary, _name)
    _install(f"i{_name}", in_place, _name)
for _name in COMPARISONS:
    _install(_name, _compare, _name)
for _name in ("neg", "pos", "invert"):
    _install(_name, unary, _name)


class Updating:
    """What `_jst.updating(holder)` gives. Its attributes and items are those of `holder`, as operands."""

    __slots__ = ("holder",)

    def __init__(self, holder: Any) -> None:
        object.__setattr__(self, "holder", holder)

    def __getattribute__(self, name: str) -> LeftOperand:
        return LeftOperand(getattr(object.__getattribute__(self, "holder"), name))

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(object.__getattribute__(self, "holder"), name, value)

    def __getitem__(self, key: Any) -> LeftOperand:
        return LeftOperand(object.__getattribute__(self, "holder")[key])

    def __setitem__(self, key: Any, value: Any) -> None:
        object.__getattribute__(self, "holder")[key] = value
