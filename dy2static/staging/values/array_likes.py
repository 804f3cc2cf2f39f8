"""Stand-ins for arrays that the Program holds as other arrays, or only reads from."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

from dy2static.common.errors import data_refusal
from dy2static.common.trees import leaves
from dy2static.ir.program import Value
from dy2static.ops.core.standins import StandIn
from dy2static.staging.attempt import remedies
from dy2static.staging.attempt.objects import Layout


class ArrayLike(StandIn):
    """NumPy's functions ask it what to do. Whatever it has no answer for is left to object code."""

    __slots__ = ()
    __array_ufunc__ = None

    def call_numpy(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self.refuse_use(f"giving it to `{function.__name__}`")

    def as_operand(self) -> Value:
        self.refuse_use("computing with it")

    def way_round(self) -> str:
        raise NotImplementedError

    def refuse_use(self, use: str) -> NoReturn:
        remedies.refuse_misuse(data_refusal(self.why_not(use), self.way_round()))


class Indexable(ArrayLike):
    """One whose items may be chosen by the data."""

    __slots__ = ()

    def length(self) -> Any:
        raise NotImplementedError

    def __getitem__(self, key: Any) -> Any:
        raise NotImplementedError

    def packed(self) -> tuple[Layout, Any] | None:
        """If it can pass a join or leave the function: what makes it anew from one part, and that part."""
        return None


def call_numpy(function: Any, staged: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    found = next((each for each in leaves((args, kwargs)) if isinstance(each, ArrayLike)), None)
    return staged(*args, **kwargs) if found is None else found.call_numpy(function, args, kwargs)
