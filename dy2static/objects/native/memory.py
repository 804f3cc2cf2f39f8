"""Memory that native code reads, and the objects whose addresses are in it."""

from __future__ import annotations

import ctypes

from dy2static.runtime.native.emitter import WORD, Field


class Memory:
    """The references are Python's own, so that the collector can free a function together with its code."""

    def __init__(self) -> None:
        self._kept: list[object] = []

    def keep(self, thing: object) -> int:
        self._kept.append(thing)
        return id(thing)

    def allocate(self, size: int) -> int:
        self.keep(words := (ctypes.c_int64 * (size // WORD))())
        return ctypes.addressof(words)


def write(address: int, values: dict[Field, int]) -> None:
    for field, value in values.items():
        ctypes.c_int64.from_address(address + field.offset).value = value
