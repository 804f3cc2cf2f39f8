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
        *("post_init", "setattr", "init_subclass", "class_getitem", "set_name"),
    )
)
_originals: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()


def unwrapped(attribute: Any) -> Any:
    function = attribute.__func__ if isinstance(attribute, classmethod) else attribute
    return _originals.get(function, attribute) if isinstance(function, types.FunctionType) else attribute


def original_method(function: types.FunctionType) -> types.FunctionType:
    attribute = unwrapped(function)
    return cast(types.FunctionType, attribute.__func__ if isinstance(attribute, classmethod) else attribute)


def is_users_class(cls: type) -> bool:
    package = cls.__module__.partition(".")[0]
    is_library = package in sys.stdlib_module_names or package in ("numpy", "scipy") or containers.is_own(cls)
    return containers.is_python_class(cls) and not is_library


def _is_library_record(cls: type) -> bool:
    """Such as `UserDict`, whose methods read an outside instance's attributes where no guard would see it."""
    is_plain = containers.is_python_class(cls) and containers.builtin_base(cls) is object
    return is_plain and cls.__module__.partition(".")[0] in ("collections", "argparse")


class SpecialMethods:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._classes: set[type] = set()
        self._replaced: list[tuple[type, str, Any]] = []

    def route(self, cls: type) -> None:
        names = _NAMES | {"__init__"} if issubclass(cls, BaseException) else _NAMES  # `raise Error` calls it
        for base in cls.__mro__ if cls not in self._classes else ():
            if base not in self._classes and (is_users_class(base) or _is_library_record(base)):
                for name in names.intersection(vars(base)):
                    self._replace(base, name, vars(base)[name])
            self._classes.add(base)

    def _replace(self, cls: type, name: str, attribute: Any) -> None:
        original = attribute.__func__ if isinstance(attribute, classmethod) else attribute
        if not isinstance(original, types.FunctionType):
            return
        session, is_users = self._session, is_users_class(cls)

        @functools.wraps(original)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if cast(object, tracing.active()) is not session or not (is_users or session.ledger.is_outside(args[0])):
                return original(*args, **kwargs)
            session.guard_class_attribute(cls, name, attribute, type(args[0]) if args else None)
            return session.call(original)(*args, **kwargs)

        replacement = wrapper if attribute is original else classmethod(wrapper)
        _originals[wrapper] = attribute
        self._replaced.append((cls, name, attribute))
        type.__setattr__(cls, name, replacement)

    def restore(self) -> None:
        for cls, name, original in self._replaced:
            type.__setattr__(cls, name, original)
