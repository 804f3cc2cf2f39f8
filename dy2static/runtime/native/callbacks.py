"""The Python functions that native code calls: they run an op, or raise its error at the user's line."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dy2static.ir import primitives
from dy2static.ir.host import HostCall, Operand, fill, to_python
from dy2static.ir.program import Constant, Op
from dy2static.ir.types import Dim, Kind, ListType, ObjectType, TensorType, Type
from dy2static.runtime import interpreter
from dy2static.runtime.failures import at_user_line


def as_interpreted(type: Type) -> Type:
    """The interpreter holds every number as a NumPy scalar."""
    if isinstance(type, ListType) and isinstance(type.item, TensorType) and type.item.kind is Kind.PYTHON:
        return ListType(TensorType(type.item.dtype))
    return TensorType(type.dtype) if isinstance(type, TensorType) and type.kind is Kind.PYTHON else type


def raising(op: Op, error: Callable[[], BaseException]) -> Callable[[], None]:
    def callback() -> None:
        raise at_user_line(op, error())

    return callback


def evaluating(op: Op) -> tuple[Callable[..., tuple[Any, ...]], list[Type]]:
    """A function of the operands that are not constants, and the types in which to pass those."""
    is_host = op.primitive is primitives.host
    run = _host_runner(op) if is_host else lambda operands: tuple(interpreter.evaluate(op, operands))
    constants = [
        (position, to_python(operand.data, operand.type) if is_host else operand.data)
        for position, operand in enumerate(op.operands)
        if isinstance(operand, Constant)
    ]

    @np.errstate(all="ignore")
    def callback(*passed: Any) -> tuple[Any, ...]:
        operands = list(passed)
        for position, data in constants:
            operands.insert(position, data)
        try:
            return run(operands)
        except Exception as error:
            failures = [error]
        raise at_user_line(op, failures.pop())  # held by no name here, or it and this frame would keep each other

    types = [operand.type for operand in op.operands if not isinstance(operand, Constant)]
    return callback, types if is_host else list(map(as_interpreted, types))


def _host_runner(op: Op) -> Callable[[Sequence[Any]], tuple[Any, ...]]:
    """What `HostCall.invoke` does, with the work that does not depend on the operands done once."""
    call: HostCall = op.attrs["call"]
    types = [result.type for result in op.results]
    templates = (*call.args, *call.kwargs.values())
    if len(types) > 1 or any(type(each) in (tuple, list, dict, slice) for each in templates):
        return lambda operands: call.invoke(operands, types)
    function, args, kwargs = call.function, call.args, dict(call.kwargs)
    places = [(position, each.index) for position, each in enumerate(args) if type(each) is Operand]
    has_keyword_operands = any(type(each) is Operand for each in kwargs.values())
    admit = dataclasses.replace(call, function=lambda result: result, args=(Operand(0),), kwargs={}).invoke
    is_ready = _ready_test(types[0]) if types else None

    def run(operands: Sequence[Any]) -> tuple[Any, ...]:
        arguments = list(args)
        for position, index in places:
            arguments[position] = operands[index]
        results = (function(*arguments, **(fill(kwargs, operands) if has_keyword_operands else kwargs)),)
        return () if is_ready is None else results if is_ready(results) else admit(results, types)

    return run


def _references(results: tuple[Any]) -> int:
    return sys.getrefcount(results[0])


def _ready_test(stated: Type) -> Callable[[tuple[Any]], bool]:
    """Whether a lone result is already as native code takes it. An array must be one that nothing else refers to."""
    if not isinstance(stated, TensorType):
        return lambda results: isinstance(stated, ObjectType)
    if not stated.is_array:
        return lambda results: type(results[0]) is stated.dtype.type
    lengths = [(axis, extent) for axis, extent in enumerate(stated.shape) if not isinstance(extent, Dim)]
    unshared = _references((object(),))

    def is_ready(results: tuple[Any]) -> bool:
        if type(results[0]) is not np.ndarray or _references(results) != unshared:
            return False
        (array,) = results
        is_own = array.base is None and array.flags.carray and array.flags.owndata
        fits = array.dtype is stated.dtype and array.ndim == stated.ndim
        return is_own and fits and all(array.shape[axis] == length for axis, length in lengths)

    return is_ready
