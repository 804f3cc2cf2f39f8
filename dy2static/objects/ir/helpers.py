"""What object code calls for the rarer parts of Python. Most leave the work, and the messages, to the same syntax."""

from __future__ import annotations

import functools
import sys
import types
from collections.abc import Callable, Mapping
from typing import Any

from dy2static.common.errors import ConversionError

_NAMED = (types.FunctionType, types.BuiltinFunctionType, type)


@functools.cache
def _unpacker(count: int, star: int) -> Callable[[object], tuple[object, ...]]:
    names = [f"item{place}, " for place in range(count)]
    targets = "".join("*" * (place == star) + name for place, name in enumerate(names))
    source = f"def unpack(items):\n ({targets}) = items\n return ({''.join(names)})"
    exec(compile(source, __file__, "exec"), defined := {})  # type: ignore[var-annotated]
    return defined["unpack"]  # type: ignore[no-any-return]


def unpack(items: object, count: int, star: int = -1) -> tuple[object, ...]:
    return _unpacker(count, star)(items)


def merged(table: dict[object, object], more: Mapping[object, object]) -> dict[object, object]:
    return {**table, **more}


def merged_keywords(keywords: dict[str, object], more: Mapping[str, object]) -> dict[str, object]:
    return dict(**keywords, **more)


def resumed_sum(total: Any, error: float, rest: list[Any]) -> Any:
    """The first items bring `sum` to this total, with this error still to be corrected."""
    vast = 2.0**1023
    return sum([vast, -vast, total, *rest], error) if 0 < abs(error) < vast else sum(rest, total)


def unbound_error(name: str, is_free: bool) -> NameError:
    if is_free:
        where = "where it is not associated with a value in enclosing scope"
        return NameError(f"cannot access free variable {name!r} {where}", name=name)
    return UnboundLocalError(f"cannot access local variable {name!r} where it is not associated with a value")


def undefined_error(name: str) -> NameError:
    return NameError(f"name {name!r} is not defined", name=name)


def changed_builtin() -> ConversionError:
    reason = "A builtin that a compiled function uses was replaced while the function was running."
    return ConversionError(reason, "replace it before the call.")


def delete_global(names: dict[str, object], name: str) -> None:
    if name not in names:
        raise undefined_error(name)
    del names[name]


def with_cause(error: Any, cause: Any) -> Any:
    """The exception that `raise error from cause` raises."""
    error, cause = (each() if _is_exception_class(each) else each for each in (error, cause))
    if isinstance(error, BaseException):
        if not (cause is None or isinstance(cause, BaseException)):
            raise TypeError("exception causes must derive from BaseException")
        BaseException.__setattr__(error, "__cause__", cause)
    return error


def to_raise(value: Any) -> BaseException:
    error = value() if _is_exception_class(value) else value
    return error if isinstance(error, BaseException) else TypeError("exceptions must derive from BaseException")


def _is_exception_class(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, BaseException)


def being_handled() -> BaseException:
    error = sys.exception()
    return RuntimeError("No active exception to reraise") if error is None else error


def matches(error: BaseException, wanted: Any) -> bool:
    classes = wanted if isinstance(wanted, tuple) else (wanted,)
    if not all(map(_is_exception_class, classes)):
        raise TypeError("catching classes that do not inherit from BaseException is not allowed")
    return any(cls in type(error).__mro__ for cls in classes)


def leaving_generator(error: BaseException) -> BaseException:
    """A `StopIteration` must not end the loop that draws from a generator."""
    if not isinstance(error, StopIteration):
        return error
    replacement = RuntimeError("generator raised StopIteration")
    replacement.__context__ = error
    raise replacement from error


def special_method(manager: object, name: str) -> Any:
    """As `with` finds `__enter__` or `__exit__`."""
    for cls in type(manager).__mro__:
        if name in vars(cls):
            found = vars(cls)[name]
            return found.__get__(manager, type(manager)) if hasattr(type(found), "__get__") else found
    with manager:  # type: ignore[attr-defined]
        raise AssertionError("Python has raised its own error")


def spread(callee: object, arguments: object, keywords: object) -> tuple[tuple[object, ...], tuple[str, ...]]:
    """The values of a call with stars, and the names of the last ones. A fault gives Python's own message."""

    def collect(*values: object, **named: object) -> tuple[tuple[object, ...], tuple[str, ...]]:
        return (*values, *named.values()), tuple(named)

    callee = callee.__func__ if type(callee) is types.MethodType else callee
    named: Any = callee if issubclass(type(callee), _NAMED) else type(callee)  # another's `__getattr__` must not run
    collect.__qualname__, collect.__module__ = named.__qualname__, named.__module__ or "builtins"
    return collect(*arguments, **keywords)  # type: ignore[misc,arg-type]
