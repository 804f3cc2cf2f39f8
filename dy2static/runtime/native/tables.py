"""The words that tell native code about this process: types, Python objects and constant arrays.

Machine code holds only offsets into its table, and each address in the table is relocatable, so both can be cached.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from dy2static.ir.types import PYTHON_CLASSES, Dim, Kind, ListType, TensorType, Type
from dy2static.runtime.native.emitter import WORD
from dy2static.runtime.native.relocation import object_address
from dy2static.runtime.native.support.layouts import Buffer, Category, Record

_PYTHON_CATEGORIES = {bool: Category.BOOL, int: Category.INT, float: Category.FLOAT, complex: Category.COMPLEX}
# On each system, two of these have the same size and sign, and are still different classes.
_C_INTEGERS = [np.dtype(code).type for code in "ilqILQ"]
_IMMORTAL = 1 << 62


class Offset(int):
    """A place in a table, in bytes. Stored in the table, it becomes an address."""


def record_bytes(type: Type) -> int:
    if not isinstance(type, TensorType):
        return WORD
    return Record.SHAPE_OFFSET + 2 * WORD * type.ndim if type.is_array else max(WORD, type.dtype.itemsize)


class Table:
    def __init__(self) -> None:
        self.objects: list[object] = []  # what the words point to
        self._words: list[int] = []
        self._known: dict[tuple[object, ...], Offset] = {}

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_known": {}}

    def add(self, *words: int) -> Offset:
        offset = Offset(WORD * len(self._words))
        self._words += words
        return offset

    def _shared(self, *words: int) -> Offset:
        key = tuple((type(word), word) for word in words)
        if key not in self._known:
            self._known[key] = self.add(*words)
        return self._known[key]

    def pointer_to(self, thing: object) -> int:
        self.objects.append(thing)
        return object_address(thing)

    def owner_of(self, thing: object) -> Offset:
        """A `Buffer` that holds a constant for ever."""
        words = [0] * (Buffer.SIZE // WORD)
        words[Buffer.REFERENCES.offset // WORD] = _IMMORTAL
        words[Buffer.OBJECT.offset // WORD] = self.pointer_to(thing)
        return self._shared(*words)

    def site(self, function: Callable[..., Any], operands: Sequence[Type], results: Sequence[Type]) -> Offset:
        return self.add(self.pointer_to(function), self.descriptions(operands), self.descriptions(results))

    def descriptions(
        self,
        types: Sequence[Type],
        *,
        written: Collection[int] = (),
        views: Collection[int] = (),
        ties_dims: bool = False,
    ) -> Offset:
        """`written` and `views` hold positions. With `ties_dims`, axes that have the same `Dim` must be equal."""
        offset, each = 0, []
        first_places: dict[Dim, int] = {}
        for position, type in enumerate(types):
            shape = []
            for axis, extent in enumerate(type.shape if isinstance(type, TensorType) else ()):
                place = (offset + Record.SHAPE_OFFSET) // WORD + axis
                if isinstance(extent, Dim):
                    extent = ~(place - first_places.setdefault(extent, place) if ties_dims else 0)
                shape.append(extent)
            each.append(self._description(type, shape, position in written, position in views))
            offset += record_bytes(type)
        return self._shared(len(types), offset, *each)

    def _description(self, type: Type, shape: Sequence[int], is_written: bool = False, is_view: bool = False) -> Offset:
        if not isinstance(type, TensorType):
            category, item = Category.OBJECT, 0
            if isinstance(type, ListType):
                rank = type.item.ndim if isinstance(type.item, TensorType) else 0
                category, item = Category.LIST, self._description(type.item, [~0] * rank)
            return self._shared(category, WORD, 0, 0, 0, 0, 0, item, 0, 0)
        dtype = np.dtype(type.dtype.name)
        classes: list[Any] = [np.ndarray]
        category = Category.ARRAY
        if type.kind is Kind.PYTHON:
            classes = [PYTHON_CLASSES[dtype]]
            category = _PYTHON_CATEGORIES[classes[0]]
        elif type.kind is Kind.SCALAR:
            category, classes = (
                Category.SCALAR,
                [dtype.type, *(cls for cls in _C_INTEGERS if dtype == cls and dtype.type is not cls)],
            )
        pointers = map(self.pointer_to, (classes[0], classes[-1], dtype))
        return self._shared(
            category, record_bytes(type), *pointers, dtype.itemsize, type.ndim, 0, is_written, is_view, *shape
        )

    def finish(self) -> np.ndarray[Any, Any]:
        words = np.array(self._words, np.int64)
        words[[isinstance(word, Offset) for word in self._words]] += words.ctypes.data
        return words
