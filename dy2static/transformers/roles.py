"""What is known about each code object that the rewrite has made."""

from __future__ import annotations

import functools
import weakref
from dataclasses import dataclass
from types import CodeType
from typing import Generic, Literal, TypeVar

T = TypeVar("T")
Role = Literal["function", "block"]


class CodeMap(Generic[T]):
    """A weak mapping by identity. Code objects from different files can be equal, so equality will not do."""

    def __init__(self) -> None:
        self._entries: dict[int, tuple[T, weakref.ref[CodeType]]] = {}

    def get(self, code: CodeType) -> T | None:
        entry = self._entries.get(id(code))
        return entry[0] if entry else None

    def __setitem__(self, code: CodeType, value: T) -> None:
        key, entries = id(code), self._entries
        # A callback written in Python would swallow a Ctrl-C that arrived in it.
        entries[key] = value, weakref.ref(code, functools.partial(entries.pop, key))


@dataclass(frozen=True)
class Generated:
    role: Role
    operators: str  # the name of the free variable that holds the operators
    module_text: str
    original: CodeType | None = None  # for a generator function within the rewritten one


generated: CodeMap[Generated] = CodeMap()


def code_role(code: CodeType) -> Role | None:
    """Whether `code` is a user's rewritten function, lambda or class body, a block made from one, or neither."""
    entry = generated.get(code)
    return entry.role if entry else None
