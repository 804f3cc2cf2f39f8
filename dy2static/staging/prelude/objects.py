"""What Python does for classes by itself, spelled out."""

from __future__ import annotations

from typing import Any


def member_or_missing(cls: Any, value: Any) -> Any:
    """`cls(value)`, for an enum with its own `_missing_`."""
    for member in cls:
        if value is member or member.value == value:
            return member
    found = cls._missing_(value)
    if found is None:
        raise ValueError(f"{value!r} is not a valid {cls.__qualname__}")
    if not isinstance(found, cls):
        raise TypeError(f"error in {cls.__name__}._missing_: returned {found!r} instead of None or a valid member")
    return found
