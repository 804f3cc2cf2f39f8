"""How a function's arguments and result are made of a Program's flat inputs and outputs."""

from __future__ import annotations

import collections
import functools
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from dy2static.eager import Tensor
from dy2static.export.format.allowlist import exception_named
from dy2static.staging.values.abstract_values import read_only

Structure: TypeAlias = "Slot | Fixed | Unread | Nest | Rows | OneOf"

_PLAIN: dict[str, Any] = {"tuple": tuple, "list": list, "deque": collections.deque}
_MAPPINGS: dict[str, Any] = {"dict": dict, "ordered_dict": collections.OrderedDict}
KIND_OF_CLASS: dict[type, str] = {cls: kind for kind, cls in (_PLAIN | _MAPPINGS).items()}
# For an input, "c_ordered_slot" says that the Program is right only for an array in C order.
SLOT_FORMS: dict[str, Callable[[Any], Any]] = {
    "slot": lambda data: data,
    "c_ordered_slot": lambda data: data,
    "tensor": lambda data: data if isinstance(data, Tensor) else Tensor._of(data),
    "read_only": read_only,
    "number": lambda scalar: scalar.item(),
    "list_of_numbers": lambda vector: vector.tolist(),
    "list_of_scalars": list,
}
ROW_KINDS: dict[str, Any] = {
    **_PLAIN,
    "set": set,
    "dict": dict,
    "counter": lambda pairs: collections.Counter(dict(pairs)),
}
KINDS = (*_PLAIN, *_MAPPINGS, "named_tuple", "record", "exception")


@dataclass(frozen=True)
class Slot:
    """The input or output with this index, in one of the `SLOT_FORMS`."""

    index: int
    form: str = "slot"


@dataclass(frozen=True, eq=False)
class Fixed:
    """A value that was compiled in. For an object that is not plain data, it is `...`, and `about` describes it."""

    value: Any
    about: str = ""


@dataclass(frozen=True)
class Unread:
    """An array or generator among the arguments that the function never looks at."""


@dataclass(frozen=True, eq=False)
class Nest:
    """A container of one of the `KINDS`. `name` is the class of a named tuple, record or exception.

    An exception's parts are its arguments by index, then its attributes. One of the user's own has a known `base`.
    """

    kind: str
    parts: Mapping[Any, Structure]
    name: str = ""
    base: str = ""


@dataclass(frozen=True, eq=False)
class Rows:
    """One of the `ROW_KINDS`, whose length depends on the data. The slots of `item` have an entry a row."""

    kind: str
    length_from: Slot
    item: Structure


@dataclass(frozen=True, eq=False)
class OneOf:
    """A result whose structure depends on the data. `tag` holds the index of the option."""

    tag: Slot
    options: Sequence[Structure]


def nodes(structure: Structure) -> Iterator[Structure]:
    """The structure and everything in it."""
    yield structure
    if isinstance(structure, Nest):
        children: Sequence[Structure] = list(structure.parts.values())
    elif isinstance(structure, Rows):
        children = [structure.length_from, structure.item]
    else:
        children = [structure.tag, *structure.options] if isinstance(structure, OneOf) else []
    for child in children:
        yield from nodes(child)


def name_at(path: Sequence[object]) -> str:
    """The name of the part of a result that these keys lead to, if any of them is a string."""
    return ".".join(map(str, path)) if any(isinstance(key, str) for key in path) else ""


def slot_paths(structure: Structure, path: tuple[object, ...] = ()) -> Iterator[tuple[int, tuple[object, ...]]]:
    """Each slot that holds a part of the value, with the keys that lead to it."""
    if isinstance(structure, Slot):
        yield structure.index, path
    elif isinstance(structure, Nest):
        for key, part in structure.parts.items():
            yield from slot_paths(part, (*path, key))
    elif isinstance(structure, (Rows, OneOf)):
        for part in structure.options if isinstance(structure, OneOf) else [structure.item]:
            yield from slot_paths(part, path)


def build(structure: Structure, data: Sequence[Any] | Mapping[int, Any]) -> Any:
    """The Python value, given what each slot holds."""
    if isinstance(structure, Slot):
        return SLOT_FORMS[structure.form](data[structure.index])
    if isinstance(structure, Fixed):
        return structure.value
    if isinstance(structure, Unread):
        return None
    if isinstance(structure, Nest):
        return _make(structure, [build(part, data) for part in structure.parts.values()])
    if isinstance(structure, OneOf):
        return build(structure.options[data[structure.tag.index]], data)
    if isinstance(structure.item, Slot) and structure.item.form == "slot":
        return ROW_KINDS[structure.kind](data[structure.item.index])
    columns = [node.index for node in nodes(structure) if isinstance(node, Slot)]
    rows = zip(*(data[column] for column in columns))
    return ROW_KINDS[structure.kind](build(structure.item, dict(zip(columns, row))) for row in rows)


@dataclass(frozen=True, eq=False)
class Assembler:
    """`build` as the function of a host op."""

    structure: Structure

    def __call__(self, *data: Any) -> Any:
        return build(self.structure, data)


def _make(nest: Nest, parts: list[Any]) -> Any:
    if nest.kind in _PLAIN:
        return _PLAIN[nest.kind](parts)
    if nest.kind in _MAPPINGS:
        return _MAPPINGS[nest.kind](zip(nest.parts, parts))
    if nest.kind == "exception":
        cls = exception_class(nest.name, nest.base)
        error = cls(*(part for key, part in zip(nest.parts, parts) if type(key) is not str))
        vars(error).update((key, part) for key, part in zip(nest.parts, parts) if type(key) is str)
        return error
    cls = class_of(nest.kind, nest.name, tuple(nest.parts))
    return cls(*parts) if nest.kind == "named_tuple" else cls(**dict(zip(nest.parts, parts)))


@functools.lru_cache(maxsize=1024)
def exception_class(name: str, base: str) -> Any:
    """A known class, or a stand-in for one of the user's."""
    return type(name, (exception_named(base),), {}) if base else exception_named(name)


@functools.lru_cache(maxsize=1024)
def class_of(kind: str, name: str, fields: tuple[str, ...]) -> Any:
    """A stand-in for one of the user's classes: it has the name and the fields, but none of the methods."""
    if kind == "named_tuple":
        return collections.namedtuple(name, fields, rename=True)
    return type(name, (types.SimpleNamespace,), {})
