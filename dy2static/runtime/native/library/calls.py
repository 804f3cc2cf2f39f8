"""The arguments of a host call, for a shortcut to look at."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeGuard

import numpy as np

from dy2static.common.errors import Unsupported
from dy2static.ir.builder import constant
from dy2static.ir.host import HostCall
from dy2static.ir.program import Op, Value
from dy2static.ir.types import DType, ListType, ObjectType, TensorType, Type
from dy2static.runtime.native import arithmetic
from dy2static.runtime.native.emitter import Flag, Int, Val
from dy2static.runtime.native.frame import Frame
from dy2static.runtime.native.support.layouts import Buffer, Context
from dy2static.runtime.native.values import Array, Held, c_strides

_LARGEST_SCRATCH_ON_STACK = 1024  # bytes

# Looks at a call without emitting anything. Gives the function that emits its results, or raises `Unsupported`.
Shortcut: TypeAlias = "Callable[[NativeCall], Callable[[], Held | list[Held]]]"


def require(condition: object) -> None:
    if not condition:
        raise Unsupported


class NativeCall:
    def __init__(self, frame: Frame, op: Op) -> None:
        self.frame, self.code, self.op = frame, frame.code, op
        self.declined, self.may_decline = frame.code.name(), False
        self.knows_results = False
        self._owners: list[Val | None] = []
        self.scratch_owners: list[Val | None] = []
        self._on_stack = 0
        self.host: HostCall = op.attrs["call"]
        self.arguments: dict[str, Any] = self.host.bind(self.host.function, op.operands).arguments

    def option(self, name: str, *allowed: Any) -> Any:
        """An argument that is one of these literals."""
        argument = self.arguments.get(name)
        require(any(type(argument) is type(each) and repr(argument) == repr(each) for each in allowed))
        return argument

    def require_default(self, name: str, *allowed: Any) -> None:
        self.option(name, None, *allowed)

    def require_results(self, *made: tuple[DType, int] | ListType | ObjectType) -> None:
        """Each result's dtype and rank. A Program from a file may state others, which Python then reports."""
        stated = [result.type for result in self.op.results]
        require([(t.dtype, t.ndim) if _is_plain(t) else t for t in stated] == list(made))
        self.knows_results = True

    def new_result(self, shape: Sequence[Int], place: int = 0) -> Array:
        result = self.op.results[place]
        for stated, length in zip(result.tensor.shape, shape):
            if isinstance(stated, int) and (fits := self.code.equal(stated, length)) is not True:
                self.decline_if(fits is False or ~fits)
        array = self.frame.new_array(result, shape)
        self._owners.append(array.owner)
        return array

    def scratch(self, dtype: DType, shape: Sequence[Int]) -> Array:
        """An array that lasts until the call is done or declined. Ask for it outside any branch or loop."""
        size = math.prod([dtype.itemsize, *shape]) if all(isinstance(length, int) for length in shape) else None
        if isinstance(size, int) and 0 <= size <= _LARGEST_SCRATCH_ON_STACK:
            self._on_stack += 1
            data = self.code.workspace(f"[{_LARGEST_SCRATCH_ON_STACK} x i8]", self._on_stack)
            return Array(None, data, tuple(shape), c_strides(shape, dtype.itemsize))
        array = self.temporary(dtype, shape)
        self._owners.append(array.owner)
        self.scratch_owners.append(array.owner)
        return array

    def temporary(self, dtype: DType, shape: Sequence[Int]) -> Array:
        """An array for the caller to release."""
        owner = self.frame.allocate([dtype.itemsize, *shape], self.op)
        return Array(owner, owner + Buffer.SIZE, tuple(shape), c_strides(shape, dtype.itemsize))

    def tensor(self, argument: Any, kinds: str, ranks: range = range(1)) -> Value:
        """An argument of one of these kinds of dtype and these ranks; a rank of 0 means a scalar."""
        if isinstance(argument, (float, np.ndarray, np.generic)) or (type(argument) is int and abs(argument) < 2**63):
            argument = constant(argument)
        if not isinstance(argument, Value) or not _is_plain(type_ := argument.type):
            raise Unsupported
        require(type_.dtype.kind in kinds and type_.dtype != arithmetic.HALF and type_.ndim in ranks)
        return argument

    def scalar(self, value: Value, dtype: DType) -> Val:
        return arithmetic.cast(self.code, self.frame.values.number(value), value.dtype, dtype)[0]

    def real(self, number: float) -> Val:
        return arithmetic.constant(self.code, number, np.dtype(float))[0]

    def hold_gil(self) -> None:
        with self.code.when(self.frame.context[Context.THREAD_STATE].differs(0), rarely=True):
            self.code.run("hold_gil", self.frame.context)

    def decline_if(self, test: Flag) -> None:
        """Leave the call to Python after all. Nothing must have been changed yet, or made but by `new_result`
        and `scratch`.
        """
        if test is not False:
            self.may_decline = True
            with self.code.when(test, rarely=True):
                for owner in self._owners:
                    self.frame.release(owner)
                self.code.leave(f"br label {self.declined}")


def _is_plain(type_: Type) -> TypeGuard[TensorType]:
    return isinstance(type_, TensorType) and type_.is_array == bool(type_.ndim)
