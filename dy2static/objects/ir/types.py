"""What a variable may hold at some point. Native code leaves out the tests that this settles."""

from __future__ import annotations

import array
import collections
import enum
import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np


class Type(enum.IntFlag):
    NOTHING = 0
    # Machine numbers
    INT = enum.auto()
    FLOAT = enum.auto()
    BOOL = enum.auto()
    NUMPY_INT = enum.auto()
    NUMPY_FLOAT = enum.auto()
    NUMPY_BOOL = enum.auto()
    BOXED = enum.auto()  # such a number may keep the object that it was read from
    # Objects of exactly these classes
    LIST = enum.auto()
    TUPLE = enum.auto()
    TEXT = enum.auto()
    BYTES = enum.auto()
    BYTEARRAY = enum.auto()
    DICT = enum.auto()
    DEFAULT_DICT = enum.auto()
    SET = enum.auto()
    ARRAY = enum.auto()
    TYPED_ARRAY = enum.auto()
    OBJECT = enum.auto()  # any object. Beside it, the others say only what is likely
    METHOD = enum.auto()
    UNBOUND = enum.auto()

    INTEGER = INT | BOOL | NUMPY_INT
    REAL = FLOAT | NUMPY_FLOAT
    NUMPY = NUMPY_INT | NUMPY_FLOAT | NUMPY_BOOL
    NUMBER = INTEGER | REAL | NUMPY_BOOL
    HEAP = LIST | TUPLE | TEXT | BYTES | BYTEARRAY | DICT | DEFAULT_DICT | SET | ARRAY | TYPED_ARRAY | OBJECT
    ANY = NUMBER | OBJECT
    OWNER = HEAP | METHOD | BOXED

    if not TYPE_CHECKING:  # `enum` takes a microsecond for each of these
        __and__, __or__ = functools.cache(enum.IntFlag.__and__), functools.cache(enum.IntFlag.__or__)
        __contains__ = functools.cache(enum.IntFlag.__contains__)

    def within(self, other: Type) -> bool:
        return self | other == other


class Unbound:
    """The class of what a variable holds before it is assigned, and of what an exhausted iterator gives."""

    __name__ = "unbound"


@dataclass(frozen=True)
class Method:
    """A method that was found in a class, and is still to be given its instance."""

    function: object


UNBOUND = Unbound()
OF_CLASS: dict[type, Type] = {int: Type.INT, float: Type.FLOAT, bool: Type.BOOL, np.int64: Type.NUMPY_INT}
OF_CLASS |= {
    np.float64: Type.NUMPY_FLOAT,
    np.bool_: Type.NUMPY_BOOL,
    list: Type.LIST,
    tuple: Type.TUPLE,
    str: Type.TEXT,
}
OF_CLASS |= {bytes: Type.BYTES, bytearray: Type.BYTEARRAY, dict: Type.DICT, collections.defaultdict: Type.DEFAULT_DICT}
OF_CLASS |= {set: Type.SET, np.ndarray: Type.ARRAY, Method: Type.METHOD, Unbound: Type.UNBOUND}
OF_CLASS |= {array.array: Type.TYPED_ARRAY}
_OF_CLASS_ID = {id(cls): found for cls, found in OF_CLASS.items()}  # a metaclass could define `__hash__`


def type_of(value: object) -> Type:
    """A long int is only an object. So is a NaN, since containers tell NaNs apart by identity."""
    found = _OF_CLASS_ID.get(id(type(value)), Type.OBJECT)
    if type(value) is int:
        return found if -(2**63) <= value < 2**63 else Type.OBJECT
    return Type.OBJECT if (found is Type.FLOAT or found is Type.NUMPY_FLOAT) and value != value else found
