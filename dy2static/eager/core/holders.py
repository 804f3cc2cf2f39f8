"""Finds the Layers and Tensors that a Layer keeps in plain containers. While staging, this runs as it is."""

from __future__ import annotations

import collections
import dataclasses
import enum
import numbers
import types
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from dy2static.ops.core.boxes import Box, Model
from dy2static.ops.core.tracing import active, current

IN_SET = "{}"  # in a name, for the key that a set's member lacks
_HOLD_NOTHING = (int, float, str, types.NoneType)


class UnnamedPart(TypeError):
    pass


def held_parts(members: Mapping[str, Any]) -> dict[str, Any]:
    """What the containers among these attributes hold, at any depth, by dotted names."""
    found: dict[str, Any] = {}
    seen: set[int] = set()
    for attribute, value in members.items():
        if isinstance(value, (Model, Box, *_HOLD_NOTHING)):
            continue
        for name, part in _parts(attribute, value, seen):
            while name in found or name in members:  # the keys 1 and "1" are spelled alike
                name += "'"
            found[name] = part
    return found


def _parts(name: str, value: Any, seen: set[int]) -> Iterator[tuple[str, Any]]:
    if isinstance(value, (Model, Box)):
        yield name, value
    elif id(value) not in seen:
        for place, (key, item) in enumerate(_contents(value)):
            seen.add(id(value))
            if not isinstance(item, _HOLD_NOTHING):
                yield from _parts(f"{name}.{_spelled(key, place)}", item, seen)


def _contents(value: Any) -> Iterable[tuple[Any, Any]]:
    if isinstance(value, (dict, types.MappingProxyType)):
        return value.items()
    if isinstance(value, (list, tuple, collections.deque)):
        return zip(getattr(type(value), "_fields", range(len(value))), value)
    if isinstance(value, (set, frozenset)):
        return ((IN_SET, member) for member in value)
    read: Any = current().call(getattr) if active() else getattr
    if isinstance(value, (collections.UserDict, collections.UserList)):
        return _contents(read(value, "data"))
    if isinstance(value, types.SimpleNamespace):
        return _contents(read(value, "__dict__"))
    if dataclasses.is_dataclass(type(value)):
        return [(field.name, read(value, field.name, None)) for field in dataclasses.fields(value)]
    return ()


def _spelled(key: Any, place: int) -> str:
    """The same in every process, which the text of an object is not."""
    if isinstance(key, tuple):
        return "_".join(_spelled(part, place) for part in key)
    if isinstance(key, enum.Enum):
        return key.name
    return str(key if key is None or isinstance(key, (str, bytes, numbers.Number)) else place)
