"""The arguments of a host call, for a shortcut to look at."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from dy2static.ir.builder import constant
from dy2static.ir.host import HostCall, fill
from dy2static.ir.program import Op, Value
from dy2static.ir.types import DType, TensorType
from dy2static.runtime.native import arithmetic
from dy2static.runtime.native.emitter import Flag, Val
from dy2static.runtime.native.frame import Frame
from dy2static.runtime.native.values import Held

# Looks at a call without emitting anything. Gives the function that emits its results, or raises `NoShortcut`.
Shortcut: TypeAlias = "Callable[[Call], Callable[[], Held | list[Held]]]"


class NoShortcut(Exception):
    """This form of a call is left to Python."""


def require(condition: object) -> None:
    if not condition:
        raise NoShortcut


class Call:
    def __init__(self, frame: Frame, op: Op) -> None:
        self.frame, self.code, self.op = frame, frame.code, op
        self.declined, self.may_decline = frame.code.name(), False
        self.host: HostCall = op.attrs["call"]
        try:
            signature = inspect.signature(self.host.function)
            bound = signature.bind(*fill(self.host.args, op.operands), **fill(dict(self.host.kwargs), op.operands))
        except (TypeError, ValueError):
            raise NoShortcut from None
        bound.apply_defaults()
        self.arguments: dict[str, Any] = bound.arguments

    def require_default(self, name: str, *allowed: Any) -> None:
        argument = self.arguments.get(name)
        require(any(type(argument) is type(each) and argument == each for each in (None, *allowed)))

    def tensor(self, argument: Any, kinds: str, ranks: range = range(1)) -> Value:
        """An argument of one of these kinds of dtype and these ranks; a rank of 0 means a scalar."""
        if isinstance(argument, (float, np.ndarray, np.generic)) or (type(argument) is int and abs(argument) < 2**63):
            argument = constant(argument)
        require(isinstance(argument, Value) and isinstance(argument.type, TensorType))
        type_: TensorType = argument.type
        require(type_.dtype.kind in kinds and type_.dtype != arithmetic.HALF)
        require(type_.ndim in ranks and type_.is_array == bool(type_.ndim))
        assert isinstance(argument, Value)
        return argument

    def scalar(self, value: Value, dtype: DType) -> Val:
        return arithmetic.cast(self.code, self.frame.values.number(value), value.dtype, dtype)[0]

    def real(self, number: float) -> Val:
        return arithmetic.constant(self.code, number, np.dtype(float))[0]

    def decline_if(self, test: Flag) -> None:
        """Leave the call to Python after all. Nothing must have been allocated or changed yet."""
        if test is not False:
            self.may_decline = True
            self.code.jump_if(test, self.declined, rarely=True)
