"""Where things are inside CPython's objects, for the versions that object code knows."""

from __future__ import annotations

import ctypes
import functools
import sys
import types

from dy2static.runtime.native.emitter import WORD, Field

VERSION = sys.version_info[:2]
HAS_IMMORTALS = HAS_TAGGED_INTS = VERSION >= (3, 12)
HAS_INLINE_VALUES = VERSION >= (3, 13)
HAS_WIDE_LONG = ctypes.sizeof(ctypes.c_long) == WORD

REFERENCES = Field(0, "i32" if HAS_IMMORTALS else "i64")
TYPE, SIZE = Field(8, "ptr"), Field(16)
NUMBER = Field(16)  # the bits of a float or of a NumPy scalar
DIGIT = Field(24, "i32")
CACHED_INTS, DIGIT_LIMIT = range(-5, 257), 2**30
ONE_POSITIVE_DIGIT = 8 if HAS_TAGGED_INTS else 1
CELL_CONTENTS = Field(16, "ptr")
LIST_ITEMS, LIST_ROOM = Field(24, "ptr"), Field(32)
TUPLE_ITEMS = tuple.__basicsize__
BYTES_DATA, BYTEARRAY_DATA = bytes.__basicsize__ - 1, Field(40, "ptr")
MODULE_NAMES = Field(16, "ptr")


class Class:
    FLAGS, NEW, VERSION = Field(168, "i32"), Field(312, "ptr"), Field(384, "i32")
    BIND = Field(272, "ptr")
    ITERATE, NEXT = Field(216, "ptr"), Field(224, "ptr")
    GET_ATTRIBUTE, SET_ATTRIBUTE = Field(144, "ptr"), Field(152, "ptr")
    INLINE_VALUES, MANAGED_DICT, HEAP_TYPE, METHOD_DESCRIPTOR = 1 << 2, 1 << 4, 1 << 9, 1 << 17


class Text:
    HASH, STATE = Field(24), Field(32, "i32")
    COMPACT_ASCII = 0b1100000
    ASCII_DATA = sys.getsizeof("a".center(7)) - 8  # a new string, since an older one may hold a wide copy of itself


class Dict:
    TAG, KEYS, VALUES = Field(24), Field(32, "ptr"), Field(40, "ptr")
    FIRST_VALUE = WORD if HAS_INLINE_VALUES else 0  # in `VALUES`, which only a dict that shares its keys has
    WATCHERS = 0xFF if VERSION >= (3, 12) else 0


class Keys:
    LOG_SIZE, LOG_INDEX_BYTES, KIND = Field(8, "i8"), Field(9, "i8"), Field(10, "i8")
    USABLE, COUNT = Field(16), Field(24)
    INDICES = 32
    GENERAL, TEXT, SPLIT = 0, 1, 2


class Set:
    MASK, TABLE = Field(32), Field(40, "ptr")
    LINEAR_PROBES = 9


class Function:
    GLOBALS, CODE, DEFAULTS = Field(16, "ptr"), Field(48, "ptr"), Field(56, "ptr")
    KEYWORD_DEFAULTS, CLOSURE = Field(64, "ptr"), Field(72, "ptr")


class RangeIterator:
    DONE = Field(16) if VERSION < (3, 12) else None
    START, STEP, LENGTH = (Field(16 + WORD * (place + (VERSION < (3, 12)))) for place in range(3))


class TypedArray:
    """An `array.array`. Its description starts with its type code."""

    DATA, DESCRIPTION = Field(24, "ptr"), Field(40, "ptr")


class Method:
    FUNCTION, SELF = Field(16, "ptr"), Field(24, "ptr")


class Traceback:
    NEXT, FRAME = Field(16, "ptr"), Field(24, "ptr")


class CFunction:
    DEFINITION, SELF = Field(16, "ptr"), Field(24, "ptr")
    OWNER, DESCRIBED = Field(16, "ptr"), Field(40, "ptr")  # the class and the definition of a method descriptor
    CODE, FLAGS = Field(8, "ptr"), Field(16, "i32")
    KEYWORDS, NO_ARGUMENTS, ONE_ARGUMENT, COEXISTS, FAST = 0x2, 0x4, 0x8, 0x40, 0x80


def read(address: int, field: Field) -> int:
    cls = {"i8": ctypes.c_uint8, "i32": ctypes.c_uint32}.get(field.type, ctypes.c_size_t)
    return int(cls.from_address(address + field.offset).value)


def call_without_binding(cls: type) -> None:
    """Have `a.method(b)` call an instance of this class as `method(a, b)`, as it does a function, with no `__get__`."""
    ctypes.c_uint32.from_address(id(cls) + Class.FLAGS.offset).value |= Class.METHOD_DESCRIPTOR


@functools.cache
def _shared_keys_field() -> Field:
    """It follows a class's qualified name."""
    probe = type("Probe", (), {"__qualname__": "Probe.qualified"})
    offsets = range(0, type.__basicsize__, WORD)
    return Field(next(at for at in offsets if read(id(probe), Field(at)) == id(probe.__qualname__)) + WORD)


def shared_keys(cls: type) -> tuple[int, list[str]]:
    """The address of the table of names that a class's instances share, and its names, interned or not."""
    keys = read(id(cls), _shared_keys_field())
    entries = keys and keys + Keys.INDICES + (1 << read(keys, Keys.LOG_INDEX_BYTES))
    places = range(keys and read(keys, Keys.COUNT))
    return keys, [str(ctypes.py_object.from_address(entries + 2 * WORD * place).value) for place in places]


def slot_offset(member: types.MemberDescriptorType) -> int | None:
    """Where an entry of `__slots__` is in an instance, or None for another kind of member."""
    definition, object_or_error = read(id(member), CFunction.DESCRIBED), 16
    is_slot = read(definition, Field(8, "i32")) == object_or_error and not read(definition, Field(24, "i32"))
    return read(definition, Field(16)) if is_slot else None
