"""The structures that compiled Programs, the support functions and Python share."""

from __future__ import annotations

import enum

from dy2static.runtime.native.emitter import WORD, Field


def _word(number: int) -> Field:
    return Field(number * WORD)


def _pointer(number: int) -> Field:
    return Field(number * WORD, "ptr")


class Buffer:
    """Counted memory, whose data follows this header. It owns an array's elements, a list or a Python object."""

    NEXT, PREVIOUS = _pointer(0), _pointer(1)  # the ring of all of a context's buffers, which a failure clears
    REFERENCES = _word(2)
    BIN, CAPACITY = _word(3), _word(4)
    NEXT_IDLE = _pointer(5)
    BLOCK = _pointer(6)  # what malloc gave
    OBJECT = _pointer(7)  # the Python object that this holds a reference to
    IS_LENT = _word(8)  # whether that object is an array that has taken this memory over
    ITEMS = _pointer(9)  # for a list: the buffer of its items' records
    LENGTH, ITEM_BYTES, OWNS_ITEMS = _word(10), _word(11), _word(12)
    FIRST, END = _pointer(13), _pointer(14)  # within that buffer: the first record, and the end of the room
    SIZE = 16 * WORD


class Context:
    """What one running call owns. It starts like a `Buffer`, as the head of the ring."""

    THREAD_STATE = _pointer(2)  # set while the GIL is released
    IDLE_BYTES = _word(3)
    NEXT_CHECK = _word(4)  # the time from which a poll takes the GIL, to look for signals
    GENERATOR, GENERATOR_STATE, GENERATOR_PARTS = _pointer(5), _pointer(6), _pointer(7)  # of the one that is locked
    BINS_OFFSET, BIN_COUNT = 8 * WORD, 192
    SIZE = BINS_OFFSET + BIN_COUNT * WORD


class Record:
    """A value in memory. A number is its bytes; any other starts with its owner, and an array goes on."""

    OWNER, DATA = _pointer(0), _pointer(1)
    SHAPE_OFFSET = 2 * WORD  # then the strides


class Category(enum.IntEnum):
    BOOL, INT, FLOAT, COMPLEX, SCALAR, ARRAY, OBJECT, LIST = range(8)


class Description:
    """A type, for checking and converting values."""

    CATEGORY, RECORD_BYTES = _word(0), _word(1)
    CLASS, OTHER_CLASS = _pointer(2), _pointer(3)  # NumPy has two classes of 64-bit integers
    DTYPE, ITEM_SIZE, RANK = _pointer(4), _word(5), _word(6)
    ITEM = _pointer(7)  # of a list
    IS_WRITTEN, IS_VIEW = _word(8), _word(9)
    SHAPE_OFFSET = 10 * WORD  # a length, or ~n to equal the length n words earlier among the records


class Descriptions:
    """The types of records that lie one after another."""

    COUNT, RECORD_BYTES = _word(0), _word(1)
    EACH_OFFSET = 2 * WORD


class Site:
    """A place where a Program calls Python."""

    FUNCTION, OPERANDS, RESULTS = _pointer(0), _pointer(1), _pointer(2)


class Entry:
    """A compiled Program as Python calls it."""

    PARAMS, VARIANTS, SPECIALIZE, INTERPRET = _pointer(0), _pointer(1), _pointer(2), _pointer(3)
    OTHERWISE, FINISH = _pointer(4), _pointer(5)  # null, or as `compile_callback` takes them


class Variant:
    """Code for the calls whose signature, under `MASK`, is `SIGNATURE`."""

    NEXT, MASK, SIGNATURE = _pointer(0), _word(1), _word(2)
    CODE, TABLE, RESULTS = _pointer(3), _pointer(4), _pointer(5)


class Order(enum.IntEnum):
    """What is known of an input's strides. Only one with `ANY` may be misaligned."""

    C, F, UNIT_LAST, ANY = range(4)


# A signature starts with two bits of `Order` for each array input; those past the last place share it.
LAST_PLACE = 20
# If a large input has a short last axis that is open, its length follows, and a bit for each open axis that is as long.
SHORT_LENGTH_SHIFT, SHORT_AXES_SHIFT, MOST_SHORT_AXES = 42, 46, 16
OVERLAP_BIT = 1 << 62
