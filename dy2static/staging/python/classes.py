"""The special methods that a `class` statement calls, which C is given stand-ins for."""

from __future__ import annotations

from collections.abc import MutableMapping
from typing import Any

from dy2static.staging.attempt.session import current
from dy2static.staging.python.attributes import get_attribute
from dy2static.staging.values.special_methods import find, is_users_class, overrides, special_method


def watched_bases(*bases: Any) -> tuple[Any, ...]:
    """If a base has an `__init_subclass__` of the user's, put one first that stages it and then steps out."""
    holders = [find(base, "__init_subclass__")[0] for base in bases if isinstance(base, type)]
    if not any(holder and is_users_class(holder) for holder in holders):
        return bases

    def step_out(cls: type, **options: Any) -> None:
        try:
            cls.__bases__ = cls.__bases__[1:]
        except TypeError:
            current().refuse("The slots of this class's bases are not supported here.", "define the class outside.")
        current().call(get_attribute(super(cls, cls), "__init_subclass__"))(**options)

    layout = {} if getattr(bases[0], "__dictoffset__", 0) else {"__slots__": ()}  # which must stay the same
    return (type("First", (), {"__init_subclass__": step_out, **layout}), *bases)


class _Unnamed:
    """Holds the place of an attribute with a `__set_name__` of the user's."""

    def __init__(self, attribute: Any) -> None:
        self._attribute = attribute

    def __set_name__(self, owner: type, name: str) -> None:
        type.__setattr__(owner, name, self._attribute)
        set_name: Any = special_method(self._attribute, "__set_name__")
        set_name(owner, name)


def watch_namespace(namespace: MutableMapping[str, Any]) -> None:
    namespace.update({name: _Unnamed(each) for name, each in namespace.items() if overrides(each, "__set_name__")})
