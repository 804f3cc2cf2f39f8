"""Routes Python's implicit calls of users' special methods, such as `__add__`, through staging.

Operators and C code look these up on the class, where no rewrite of the caller can intercept them. So while a
function is staged, the classes it meets hold wrappers, which act as the originals on every other thread.
"""

from __future__ import annotations

import functools
import sys
import types
import weakref
from typing import Any, cast

from dy2static.ops import tracing
from dy2static.staging import containers
from dy2static.staging.choices import BINARY_OPERATORS, COMPARISONS, UNARY_OPERATORS
from dy2static.staging.session import Session

_NAMES = frozenset(
    f"__{name}__"
    for name in (
        *(f"{prefix}{name}" for name in (*BINARY_OPERATORS, "divmod") for prefix in ("", "r", "i")),
        *COMPARISONS,
        *UNARY_OPERATORS,
        *("iter", "next", "reversed", "len", "bool", "contains", "getitem", "setitem", "delitem", "missing", "call"),
        *("repr", "str", "format", "hash", "index", "int", "float", "complex", "round", "array"),
        *("post_init", "setattr"),
    )
)
_originals: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()


def unwrapped(attribute: Any) -> Any:
    return _originals.get(attribute, attribute) if isinstance(attribute, types.FunctionType) else attribute


def is_users_class(cls: type) -> bool:
    package = cls.__module__.partition(".")[0]
    is_library = package in sys.stdlib_module_names or package in ("numpy", "scipy") or containers.is_own(cls)
    return containers.is_python_class(cls) and not is_library


class SpecialMethods:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._classes: set[type] = set()
        self._replaced: list[tuple[type, str, Any]] = []

    def route(self, cls: type) -> None:
        for base in cls.__mro__ if cls not in self._classes else ():
            if base not in self._classes and is_users_class(base):
                for name in _NAMES.intersection(vars(base)):
                    if isinstance(vars(base)[name], types.FunctionType):
                        self._replace(base, name, vars(base)[name])
            self._classes.add(base)

    def _replace(self, cls: type, name: str, original: types.FunctionType) -> None:
        @functools.wraps(original)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if cast(object, tracing.active()) is not self._session:
                return original(*args, **kwargs)
            self._session.guard_class_attribute(cls, name, original)
            return self._session.call(original)(*args, **kwargs)

        _originals[wrapper] = original
        self._replaced.append((cls, name, original))
        type.__setattr__(cls, name, wrapper)

    def restore(self) -> None:
        for cls, name, original in self._replaced:
            type.__setattr__(cls, name, original)
