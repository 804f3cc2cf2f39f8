"""The Python functions that native code calls: they run an op, or raise its error at the user's line."""

from __future__ import annotations

import dataclasses
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dy2static.common.trees import TUPLES, leaves
from dy2static.ir import primitives
from dy2static.ir.analysis.queries import is_array
from dy2static.ir.host import HostCall, Operand, fill, to_python
from dy2static.ir.program import Constant, Op
from dy2static.ir.types import PYTHON_DTYPES, Dim, Kind, ListType, ObjectType, TensorType, Type
from dy2static.runtime import interpreter
from dy2static.runtime.failures import at_user_line
from dy2static.runtime.native.relocation import relocatable

_MISFIT = object()


def as_interpreted(type: Type) -> Type:
    """The interpreter holds every number as a NumPy scalar."""
    if isinstance(type, ListType) and isinstance(type.item, TensorType) and type.item.kind is Kind.PYTHON:
        return ListType(TensorType(type.item.dtype))
    return TensorType(type.dtype) if isinstance(type, TensorType) and type.kind is Kind.PYTHON else type


@relocatable
def raising(op: Op, error: Callable[[], BaseException]) -> Callable[[], None]:
    def callback() -> None:
        raise at_user_line(op, error())

    return callback


@relocatable
def evaluating(op: Op) -> tuple[Callable[..., tuple[Any, ...]], list[Type]]:
    """A function of the operands that are not constants, and the types in which to pass those."""
    is_host = op.primitive is primitives.host
    run = _host_runner(op) if is_host else lambda operands: tuple(interpreter.evaluate(op, operands))
    constants = [
        (position, to_python(operand.data, operand.type) if is_host else operand.data)
        for position, operand in enumerate(op.operands)
        if isinstance(operand, Constant)
    ]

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
    may_warn = not is_host or op.attrs["call"].record.follows_errstate
    quiet = np.errstate(all="ignore")(callback) if may_warn else callback
    return quiet, types if is_host else list(map(as_interpreted, types))


def _host_runner(op: Op) -> Callable[[Sequence[Any]], tuple[Any, ...]]:
    """What `HostCall.invoke` does, with the work that does not depend on the operands done once."""
    call: HostCall = op.attrs["call"]
    types = [result.type for result in op.results]
    function, args, kwargs = call.function, call.args, dict(call.kwargs)
    places = [(position, each.index) for position, each in enumerate(args) if type(each) is Operand]
    nested = [(position, each) for position, each in enumerate(args) if type(each) is not Operand and _varies(each)]
    keywords_vary = any(map(_varies, kwargs.values()))
    admit = dataclasses.replace(call, function=lambda result: result, args=(Operand(0),), kwargs={}).invoke
    tests = list(map(_fit_test, types))
    takers, misfits = list(map(_taker, types)), [_MISFIT] * len(types)
    are_arrays = list(map(is_array, op.results))
    python_class = _python_class(types[0]) if len(types) == 1 else None
    unshared = _references((object(),))

    def run(operands: Sequence[Any]) -> tuple[Any, ...]:
        arguments = list(args)
        for position, index in places:
            arguments[position] = operands[index]
        for position, template in nested:
            arguments[position] = fill(template, operands)
        returned = (function(*arguments, **(fill(kwargs, operands) if keywords_vary else kwargs)),)
        if len(tests) == 1 and tests[0](returned[0]):
            is_free = not are_arrays[0] or (_references(returned) == unshared and _owns_plain_memory(returned[0]))
            return returned if is_free else (returned[0].copy(),)
        (results,) = returned
        if type(results) is python_class and not (isinstance(results, int) and results.bit_length() > 63):
            return (op.result.dtype.type(results),)
        if isinstance(results, (tuple, list)) and len(results) == len(tests) > 1:
            taken = tuple(map(operator.call, takers, results))
            if not any(map(operator.is_, taken, misfits)):
                return taken
        return admit(returned, types) if types else ()

    return run


def _taker(stated: Type) -> Callable[[Any], Any]:
    """Gives one of several results as native code takes it, or `_MISFIT`."""
    fits, cls = _fit_test(stated), _python_class(stated)
    if not isinstance(stated, TensorType):
        return lambda result: result if fits(result) else _MISFIT
    if stated.is_array:
        return lambda result: result.copy() if fits(result) else _MISFIT
    scalar = stated.dtype.type

    def take(result: Any) -> Any:
        if type(result) is cls and not (isinstance(result, int) and result.bit_length() > 63):
            return scalar(result)
        return result if type(result) is scalar else _MISFIT

    return take


def _python_class(stated: Type) -> type | None:
    """The kind of Python number that has a scalar's dtype."""
    if not isinstance(stated, TensorType) or stated.is_array:
        return None
    return next((cls for cls, dtype in PYTHON_DTYPES.items() if dtype == stated.dtype), None)


def _varies(template: Any) -> bool:
    """Whether an argument holds an operand, or is a container that the function might change."""
    return any(type(leaf) in (Operand, list, dict, slice) for leaf in leaves(template, TUPLES))


def _references(results: tuple[Any]) -> int:
    return sys.getrefcount(results[0])


def _owns_plain_memory(array: np.ndarray[Any, Any]) -> bool:
    return array.base is None and array.flags.carray and array.flags.owndata


def _fit_test(stated: Type) -> Callable[[Any], bool]:
    """A quick test that a result has the very type that native code takes. If it fails, `invoke` decides."""
    if not isinstance(stated, TensorType):
        return lambda result: isinstance(stated, ObjectType)
    dtype, rank, shape = stated.dtype, stated.ndim, stated.shape
    if not stated.is_array:
        return lambda result: type(result) is dtype.type
    lengths = [(axis, extent) for axis, extent in enumerate(shape) if not isinstance(extent, Dim)]

    def fits(array: Any) -> bool:
        is_like = type(array) is np.ndarray and array.dtype is dtype and array.ndim == rank
        return is_like and (array.shape == shape or all(array.shape[axis] == length for axis, length in lengths))

    return fits
