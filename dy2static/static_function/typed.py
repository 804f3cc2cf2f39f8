"""What type checkers take a decorated function for. Nothing here exists at run time."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, Protocol, Self, TypeVar, overload

if TYPE_CHECKING:
    from collections.abc import Callable

    from dy2static.ops.core.boxes import Model
    from dy2static.static_function.function import StaticFunction

    P = ParamSpec("P")
    Rest = ParamSpec("Rest")
    R = TypeVar("R")
    First = TypeVar("First")
    M = TypeVar("M", bound=Model)

    class TypedFunction(StaticFunction, Generic[P, R]):
        """A `StaticFunction` with the parameters and the result of its function."""

        def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R: ...

        @overload
        def __get__(  # type: ignore[misc]  # under `classmethod`
            self: Callable[Concatenate[type[First], Rest], R], instance: object, owner: type | None = None, /
        ) -> TypedFunction[Rest, R]: ...
        @overload
        def __get__(self, instance: None, owner: type | None = None, /) -> Self: ...
        @overload
        def __get__(  # a method
            self: Callable[Concatenate[First, Rest], R], instance: First, owner: type | None = None, /
        ) -> TypedFunction[Rest, R]: ...
        @overload
        def __get__(self, instance: object, owner: type | None = None, /) -> Self: ...
        def __get__(self, instance: object, owner: type | None = None, /) -> Any: ...

    class Decorator(Protocol):
        """What `to_static` gives when it has only options."""

        @overload
        def __call__(self, fn: M, /) -> M: ...
        @overload
        def __call__(self, fn: Callable[P, R], /) -> TypedFunction[P, R]: ...
