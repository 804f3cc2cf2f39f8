"""Takes apart the tuples, lists, dicts and records that a transformation is given, and makes others like them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from dy2static.autodiff.markers import Boxed
from dy2static.autodiff.staged import is_staging
from dy2static.common.errors import ConversionError
from dy2static.ir.types import TensorType, type_of
from dy2static.ops.core.boxes import Box, Model, unboxed
from dy2static.ops.core.casting import cast
from dy2static.ops.core.standins import RunTimeList
from dy2static.ops.core.symbols import Result, Symbol, to_value
from dy2static.staging.attempt import objects
from dy2static.staging.attempt.objects import Layout
from dy2static.staging.attempt.session import current
from dy2static.staging.python import attributes, items
from dy2static.staging.values.choices import Choice, is_number, readable, resolve

_CONTAINERS = (tuple, list, dict)


def parts_of(nest: object) -> dict[Any, object] | None:
    """By index, key or name. None for a leaf."""
    if isinstance(nest, _CONTAINERS):
        return objects.parts(nest) or {}
    if isinstance(nest, (Box, Model)) or not objects.is_record(nest):
        return None
    return attributes.fields_of(nest) if is_staging() else objects.fields(nest)


def store_part(nest: object, key: Any, part: object) -> None:
    (items.set_item if isinstance(nest, _CONTAINERS) else attributes.set_plainly)(nest, key, part)


def label_of(nest: object, label: str, key: object) -> str:
    return f"{label}[{key!r}]" if isinstance(nest, _CONTAINERS) else f"{label}.{key}"


class Structure(NamedTuple):
    """A nest without its leaves. As in JAX, None is a nest that has none."""

    label: str
    layout: Layout | None = None
    parts: tuple[Structure, ...] = ()
    is_leaf: bool = False

    @property
    def labels(self) -> list[str]:
        return [self.label] if self.is_leaf else [label for part in self.parts for label in part.labels]

    def holding(self, leaves: Iterable[object]) -> object:
        return self._filled(iter(leaves))

    def _filled(self, leaves: Iterator[object]) -> object:
        if self.layout is None:
            return next(leaves) if self.is_leaf else None
        return self.layout.make([part._filled(leaves) for part in self.parts])

    def leaves_of(self, other: object, role: str, covers: Callable[[object], bool] = lambda _: False) -> list[object]:
        """What another nest of this structure has for each leaf. A part that `covers` stands for all under it."""
        if self.is_leaf or covers(other) or (self.layout is None and other is None):
            return [other] * len(self.labels)
        parts = parts_of(other)
        if self.layout is None or parts is None or set(parts) != set(self.layout.keys):
            raise TypeError(f"{role} must have the structure of `{self.label}`")
        pairs = zip(self.layout.keys, self.parts)
        return [leaf for key, part in pairs for leaf in part.leaves_of(parts[key], role, covers)]


def flatten(nest: object, label: str) -> tuple[list[object], Structure]:
    nest = readable(nest)
    parts = parts_of(nest)
    if parts is None:
        return ([], Structure(label)) if nest is None else ([nest], Structure(label, is_leaf=True))
    flat = [flatten(part, label_of(nest, label, key)) for key, part in parts.items()]
    structure = Structure(label, Layout.of(nest, parts), tuple(inner for _, inner in flat))
    return [leaf for leaves, _ in flat for leaf in leaves], structure


def as_tensor(leaf: object) -> Symbol | None:
    """A leaf as a number or array of one type, if it can be that. A list of varying length is an array."""
    leaf = readable(unboxed(leaf))
    if isinstance(leaf, RunTimeList):
        leaf = current().call(np.array)(leaf)
    if isinstance(leaf, Choice) and is_number(leaf):
        dtype = np.result_type(*(each.dtype for each in leaf.number_types()))
        leaf = resolve(leaf, functools.partial(cast, dtype=dtype))
    leaf = resolve(leaf, lambda option: option)
    if type(leaf) is Symbol:
        return leaf
    return Symbol(to_value(leaf)) if isinstance(type_of(leaf), TensorType) else None


def tensors_of(leaves: Sequence[object], structure: Structure, fix: str) -> list[Symbol]:
    tensors = []
    for leaf, label in zip(leaves, structure.labels):
        if (tensor := as_tensor(leaf)) is None:
            reason = f"`{label}` has to be a number or an array, but it "
            if isinstance(leaf, Choice):
                current().refuse(f"{reason}differs in type from path to path.", fix)
            raise ConversionError(f"{reason}is a {_class_name(leaf)}.", fix)
        tensors.append(tensor)
    return tensors


def _class_name(leaf: object) -> str:
    return getattr(leaf, "python_type", type(leaf)).__name__


def boxed_like(data: Result, kin: Iterable[object]) -> object:
    """A Tensor with the history of those among `kin`, if there are any."""
    boxes = [each for each in kin if isinstance(each, Boxed)]
    return boxes[0]._call(_first, (data, *boxes), {}) if boxes else data


def _first(data: Result, /, *others: Result) -> Result:
    return data
