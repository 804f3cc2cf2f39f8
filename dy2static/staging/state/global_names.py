"""What `globals()` gives: a way to one variable at a time, so that the Program depends on no other."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from dy2static import ops
from dy2static.ops.core.standins import StandIn
from dy2static.staging.attempt.session import current
from dy2static.staging.state.fields import lacks_value
from dy2static.staging.state.variables import Place, global_place
from dy2static.staging.values.choices import readable
from dy2static.staging.values.registry import implements


class GlobalNames(StandIn):
    __slots__ = ("_namespace",)
    is_pythons_data = True
    python_type = dict

    def __init__(self, namespace: dict[str, Any]) -> None:
        self._namespace = namespace

    def describe(self) -> str:
        return "the dict of a module's globals"

    def _place(self, name: Any) -> Place:
        if type(name) is not str:
            self.refuse_use("a key that is not a known string")
        return global_place(self._namespace, name, name)

    def _look_up(self, name: Any, if_missing: Callable[[], Any]) -> Any:
        value = self._place(name).get()
        return current().split(lacks_value(value), if_missing, lambda: readable(value))

    def __contains__(self, name: Any) -> Any:
        return ops.logical_not(lacks_value(self._place(name).get()))

    def __getitem__(self, name: Any) -> Any:
        return self._look_up(name, lambda: {}[name])

    def __setitem__(self, name: Any, value: Any) -> None:
        self._place(name).store(value)

    def attribute(self, name: str) -> Any:
        if name != "get":
            return super().attribute(name)
        return lambda key, default=None, /: self._look_up(key, lambda: default)


@implements(globals)
def _globals() -> GlobalNames:
    return GlobalNames(current().stack.namespace())
