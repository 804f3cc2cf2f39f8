"""Dictionaries that forget what was learnt inside a block."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any, TypeVar

Key = TypeVar("Key")
Entry = TypeVar("Entry")
_ABSENT = object()


class Scopes:
    def __init__(self) -> None:
        self._undo: list[tuple[dict[Any, Any], Any, Any]] = []

    def put(self, table: dict[Key, Entry], key: Key, entry: Entry) -> None:
        """Set an entry until the innermost scope ends."""
        self._undo.append((table, key, table.get(key, _ABSENT)))
        table[key] = entry

    @contextlib.contextmanager
    def nested(self) -> Iterator[None]:
        depth = len(self._undo)
        yield
        while len(self._undo) > depth:
            table, key, before = self._undo.pop()
            if before is _ABSENT:
                del table[key]
            else:
                table[key] = before
