"""What NumPy calls on symbolic values record into, and how they refuse."""

from __future__ import annotations

import abc
import contextlib
import operator
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any, NoReturn, Protocol, SupportsIndex, TypeVar

from dy2static.common.errors import ConversionError
from dy2static.ir.builder import Builder
from dy2static.ir.program import Value

USE_OTHERS = "compute it with other functions, or `.detach()` its arguments if they need no gradient from it."
T = TypeVar("T")


class Tracer(Protocol):
    """The staging in progress, as much of it as the NumPy API needs.

    The defaults serve a subclass that runs none of the user's code, as when a gradient is built.
    """

    builder: Builder

    def concrete(self, value: Value, purpose: str, *, or_missing: bool = False) -> Any:
        """The value itself, which is needed now `purpose` ("as an axis").

        If only a run can tell, this refuses, or with `or_missing` gives a marker.
        """
        self.refuse(f"It needs a value {purpose}.", USE_OTHERS)

    @abc.abstractmethod
    def refuse(self, reason: str, fix: str, *, is_about_data: bool = False) -> NoReturn:
        """End with a `ConversionError` at the user's line, which the user's own handlers never see."""

    def subject(self, stand_in: object) -> str:
        """How a refusal starts to speak of it: by the user's name for it, if it has one."""
        return "This"

    def ask_of_inputs(self, question: Callable[..., bool], *arrays: Value) -> bool | None:
        """The answer for the real arrays, on every call that the Program serves. None unless they are its inputs."""
        return None

    def note_read_only_write(self) -> None:
        """The Program being built is right only while its read-only inputs are read-only."""
        return  # by default there are no guards to add it to

    def real_or_complex(self, test: object, if_real: Callable[[], Any], if_complex: Callable[[], Any]) -> Any:
        """A value that is one or the other as `test` says. Each use of it is staged for both."""
        return if_real() if test else if_complex()

    def repeat(self, sequence: Any, count: SupportsIndex) -> Any:
        """`sequence * count`, for a symbolic integer."""
        return sequence * operator.index(count)

    def call(self, function: Any) -> Callable[..., Any]:
        """What to call in place of a user's function so that it is staged."""
        self.refuse("It calls back into Python.", "write a loop, and `np.stack` its results.")

    def count_to_iterate(self, length: SupportsIndex) -> int:
        """How many items an `__iter__` gives. It calls this directly, so that unpacking can be told from its frame."""
        return operator.index(length)

    def collect(self, count: SupportsIndex, function: Callable[[Any], Any]) -> Any:
        """`[function(index) for index in range(count)]`, as a list or a `RunTimeList`."""
        return [function(index) for index in range(count)]

    def materialize(self, value: Any) -> Value:
        """The real object, at run time, for a container or an instance."""
        self.refuse("It takes an object.", USE_OTHERS)

    def watched(self, name: str, function: Callable[..., Any], args: Any) -> tuple[Callable[..., Any], Any]:
        """The function and arguments of a host call that fails if it assigns something that the Program reads."""
        return function, args

    def list_of(self, items: Value) -> Any:
        """What user code holds for a new IR list."""
        self.refuse("It makes a list.", USE_OTHERS)


_current: ContextVar[Tracer | None] = ContextVar("tracer", default=None)
open_gradients = ContextVar("open_gradients", default=0)  # how many functions that `grad` takes are being staged


@contextlib.contextmanager
def setting(variable: ContextVar[T], value: T) -> Iterator[None]:
    """Give a context variable this value within the block."""
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def tracing(tracer: Tracer | None) -> AbstractContextManager[None]:
    return setting(_current, tracer)


def active() -> Tracer | None:
    return _current.get()


def current() -> Tracer:
    tracer = _current.get()
    if tracer is None:
        raise ConversionError(
            "A symbolic value was used after its function had been compiled.",
            "return the value from the compiled function instead of keeping it elsewhere.",
        )
    return tracer


def refuse(reason: str, fix: str, *, is_about_data: bool = False) -> NoReturn:
    current().refuse(reason, fix, is_about_data=is_about_data)
