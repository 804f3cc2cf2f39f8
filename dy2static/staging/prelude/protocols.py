"""What Python does with an object that has only some special methods, and the functions that only call those."""

from __future__ import annotations

from typing import Any

from dy2static.staging.prelude import same


def indexed(sequence: Any) -> Any:
    """The items of an object with `__getitem__` and no `__iter__`."""
    place = 0
    while True:
        try:
            item = sequence[place]
        except (IndexError, StopIteration):
            return
        yield item
        place += 1


def backwards(sequence: Any, length: int) -> Any:
    for place in range(length - 1, -1, -1):
        yield sequence[place]


def to_dict(mapping: Any) -> Any:
    return {key: mapping[key] for key in mapping.keys()}  # noqa: SIM118


def dicts_equal(left: Any, right: Any) -> Any:
    for key, value in left.items():
        if key not in right or not same(value, right[key]):
            return False
    return len(left) == len(right)


def member(cls: Any, missing: Any, value: Any) -> Any:
    """`cls(value)`, for an enum. `missing` is its own `_missing_`, or None."""
    for each in tuple(cls):
        if value is each or each.value == value:
            return each
    found = None if missing is None else missing(value)
    if found is None:
        raise ValueError(f"{value!r} is not a valid {cls.__qualname__}")
    if not isinstance(found, cls):
        raise TypeError(f"error in {cls.__name__}._missing_: returned {found!r} instead of None or a valid member")
    return found
