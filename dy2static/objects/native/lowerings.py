"""The native code of each primitive, written once: its attempts go both in line and into the library."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import CodeType, FunctionType
from typing import NamedTuple, TypeVar

from dy2static.objects.ir.graph import Primitive
from dy2static.objects.ir.profile import Callee
from dy2static.objects.ir.types import Type
from dy2static.objects.native.emitter import ANYTHING, ObjectEmitter, Value
from dy2static.runtime.native.emitter import Int, Val


class Found(NamedTuple):
    """The words of a site's entry after its key."""

    how: int
    number: int = 0
    pointer: int = 0
    value: object = None


class Target(NamedTuple):
    """The one callee that a call has had."""

    callee: Callee
    code: CodeType | None = None  # what it runs, if that is compiled
    unit: int = 0
    initializer: FunctionType | None = None  # of a class, in this version
    version: int = 0
    keywords: tuple[str, ...] = ()
    is_trusted: bool = False  # whether a shortcut has been enough so far


@dataclass(frozen=True)
class Place:
    """What an op has besides its first operands."""

    thread: Val
    site: Val  # its own caches
    operands: Val  # all of them, in the library
    count: Int
    # In line:
    values: Sequence[Value] = ()
    result: Type = ANYTHING
    attribute: tuple[type, int, Found] | None = (
        None  # the one class that it has met, its version, and where that has it
    )
    target: Target | None = None
    word: Callable[[int], Val] = NotImplemented  # a number of this process's, which the code must not contain
    own_site: Callable[[], Val] = NotImplemented  # for an op that has none otherwise
    constant: Callable[[object], Val] = NotImplemented


Write = TypeVar("Write", bound=Callable[..., None])


class Lowering(NamedTuple):
    """Each part is called with the emitter, the `Place` and the first `arity` operands, which it borrows."""

    arity: int
    quick: Callable[..., None] | None = None  # attempts
    rest: Callable[..., None] | None = None  # never runs off its end. With none, the attempts cover every case
    has_site: bool = False
    needs_library: bool = False  # since the rest counts on every attempt, and not only on those that go in line


LOWERINGS: dict[Primitive, Lowering] = {}
SHARED: list[Callable[[ObjectEmitter], None]] = []  # each defines functions of the library that are not primitives


def lowers(
    primitive: Primitive,
    arity: int,
    quick: Callable[..., None] | None = None,
    *,
    has_site: bool = False,
    needs_library: bool = False,
) -> Callable[[Write], Write]:
    def register(rest: Write) -> Write:
        LOWERINGS[primitive] = Lowering(arity, quick, rest, has_site, needs_library or has_site)
        return rest

    return register


def lowers_in_line(primitive: Primitive, arity: int) -> Callable[[Write], Write]:
    def register(quick: Write) -> Write:
        LOWERINGS[primitive] = Lowering(arity, quick)
        return quick

    return register


def by_cpython(primitive: Primitive, arity: int, function: str) -> None:
    """For an op that is just one of CPython's functions, which gives a new reference or a status."""

    @lowers(primitive, arity)
    def call(code: ObjectEmitter, place: Place, *operands: Value) -> None:
        result = code.checked(code.on_objects("ptr" if primitive.result else "i32", function, operands))
        code.give(code.object(result) if primitive.result else None)


def shared(define: Callable[[ObjectEmitter], None]) -> Callable[[ObjectEmitter], None]:
    SHARED.append(define)
    return define
