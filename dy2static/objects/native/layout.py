"""The tables that native code shares with Python: one for each compiled function, and one for each op that caches."""

from __future__ import annotations

import enum

from dy2static.runtime.native.emitter import WORD, Field


def _fields(*types: str) -> list[Field]:
    return [Field(place * WORD, type) for place, type in enumerate(types)]


class Process:
    """Shared by every thread, under the GIL. `EPOCH` changes whenever Python may have replaced a builtin."""

    EPOCH, TICKS, MEASURED_THREAD, SOFT_FLOOR, HARD_FLOOR = _fields("i64", "i64", "i64", "ptr", "ptr")
    SIZE = 5 * WORD


class Thread:
    """Lives on the stack of the call from Python."""

    FRAMES_LEFT, STACK_FLOOR = _fields("ptr", "ptr")
    SIZE = 2 * WORD


class Unit:
    """A function. `CODE` is its latest native code, with its constants and sites in `TABLE`, or calls `INTERPRET`."""

    CODE, TABLE, INTERPRET, GLOBALS, BUILTINS, NAMES, ASSUMED, KEYS, *_COUNTS = _fields(*["ptr"] * 8, *["i64"] * 9)
    # POSITIONAL is the number of parameters if all can be given by position, and else -1.
    EPOCH, USABLE, ASSUMED_COUNT, PARAMETERS, POSITIONAL, BY_POSITION, ONLY_BY_POSITION, NAMED, FLAGS = _COUNTS
    SIZE = 17 * WORD


class Assumed:
    """A builtin that a unit takes for granted."""

    NAME, VALUE, HINT = _fields("ptr", "ptr", "i64")
    SIZE = 3 * WORD


class Entry:
    """What a site has learnt of one class or callee. `KEY` is the class's version, or stands for the callee."""

    KEY, HOW, NUMBER, POINTER, VALUE, INNER_SITE = _fields("i64", "i64", "i64", "ptr", "ptr", "ptr")
    SIZE = 6 * WORD
    EMPTY = -1


class Site:
    """`LEARN` is a Python callable that fills an entry. It is called while `PATIENCE` lasts."""

    UNIT, LEARN, PATIENCE, HINT = _fields("ptr", "ptr", "i64", "i64")
    # Of the site that Python calls through: what to call first, if anything, and a count for `cache_info`.
    REFRESH, DIRECT_CALLS = Field(HINT.offset, "ptr"), Field(UNIT.offset)
    ENTRIES, ENTRY_COUNT = 4 * WORD, 6
    SIZE = ENTRIES + ENTRY_COUNT * Entry.SIZE


class Attribute(enum.IntEnum):
    """The `HOW` of an attribute."""

    GENERIC = 0
    FIELD = 1  # number `NUMBER` of the instance's values
    SLOT = 2  # at offset `NUMBER`
    OF_CLASS = 3  # `VALUE`, unless the instance has its own. `POINTER` is the shared names, with `NUMBER` of them
    METHOD = 4  # likewise
    OF_MODULE = 5
    PROPERTY = 6  # `VALUE` is its getter
    IN_DICT = 8  # in the instance's dict, if it has one
    OF_TYPE = 9  # the owner is a class
    OF_TUPLE = 7  # item `NUMBER`
