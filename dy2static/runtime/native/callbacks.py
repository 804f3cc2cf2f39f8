"""The Python functions that native code calls: they run an op, or raise its error at the user's line."""

from __future__ import annotations

import contextvars
import dataclasses
import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from dy2static.ir import primitives
from dy2static.ir.analysis.queries import is_array
from dy2static.ir.calling import CallWriter
from dy2static.ir.host import HostCall, Operand, to_python
from dy2static.ir.program import Constant, Op
from dy2static.ir.types import PYTHON_DTYPES, Dim, Kind, ListType, ObjectType, TensorType, Type
from dy2static.runtime import interpreter
from dy2static.runtime.failures import at_user_line
from dy2static.runtime.native import tried
from dy2static.runtime.native.relocation import relocatable

_MISFIT = object()

# NumPy keeps its error state in one context variable, and setting that takes a tenth as long as `np.errstate`.
_context = contextvars.Context()
_context.run(np.seterr, all="ignore")
((_ERROR_STATE, _SILENT),) = _context.items()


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
    run = _host_runner(op) if is_host else _evaluator(op)
    may_warn = not is_host or op.attrs["call"].record.follows_errstate

    def callback(*passed: Any) -> tuple[Any, ...]:
        before = _ERROR_STATE.set(_SILENT) if may_warn else None
        try:
            return run(*passed)
        except Exception as error:
            failures = [error]
        finally:
            if before:
                _ERROR_STATE.reset(before)
        raise at_user_line(op, failures.pop())  # held by no name here, or it and this frame would keep each other

    types = [operand.type for operand in op.operands if not isinstance(operand, Constant)]
    return callback, types if is_host else list(map(as_interpreted, types))


def _writer(op: Op, data: Callable[[Constant], Any]) -> CallWriter:
    """For a function of the op's operands that are not constants."""
    code = CallWriter([f"a{place}" for place, each in enumerate(op.operands) if not isinstance(each, Constant)])
    names = [code.name(data(each)) if isinstance(each, Constant) else f"a{at}" for at, each in enumerate(op.operands)]
    code.operand = names.__getitem__
    return code


def _evaluator(op: Op) -> Callable[..., tuple[Any, ...]]:
    code = _writer(op, lambda constant: constant.data)
    operands = code.tree(list(map(Operand, range(len(op.operands)))))
    return code.giving(f"tuple({code.name(interpreter.evaluate)}({code.name(op)}, {operands}))")


def _host_runner(op: Op) -> Callable[..., tuple[Any, ...]]:
    """What `HostCall.invoke` does, with the work that does not depend on the operands done once."""
    call: HostCall = op.attrs["call"]
    code = _writer(op, lambda constant: to_python(constant.data, constant.type))
    returned = code.call(tried.function_of(call), call.args, call.kwargs)
    return code.giving(f"{code.name(_admitter(op))}(({returned},))" if op.results else f"({returned}, ())[1]")


def _admitter(op: Op) -> Callable[[tuple[Any]], tuple[Any, ...]]:
    """It is given the function's result in a tuple, by which it tells whether anything else refers to that."""
    call: HostCall = op.attrs["call"]
    types = [result.type for result in op.results]
    admit = dataclasses.replace(call, function=lambda result: result, args=(Operand(0),), kwargs={}).invoke
    tests = list(map(_fit_test, types))
    takers, misfits = list(map(_taker, types)), [_MISFIT] * len(types)
    are_arrays = list(map(is_array, op.results))
    python_class: Any = _python_class(types[0]) if len(types) == 1 else None
    scalar: Any = python_class and op.result.dtype.type
    is_int = python_class is int
    unshared = _references((object(),))

    def admitted(returned: tuple[Any]) -> tuple[Any, ...]:
        if type(returned[0]) is python_class and (not is_int or -(2**63) <= returned[0] < 2**63):
            return (scalar(returned[0]),)
        if len(tests) == 1 and tests[0](returned[0]):
            is_free = not are_arrays[0] or (_references(returned) == unshared and _owns_plain_memory(returned[0]))
            return returned if is_free else (returned[0].copy(),)
        (results,) = returned
        if isinstance(results, (tuple, list)) and len(results) == len(tests) > 1:
            taken = tuple(map(operator.call, takers, results))
            if not any(map(operator.is_, taken, misfits)):
                return taken
        return admit(returned, types)

    return admitted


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


def _references(results: tuple[Any]) -> int:
    return sys.getrefcount(results[0])


def _owns_plain_memory(array: np.ndarray[Any, Any]) -> bool:
    return array.base is None and (flags := array.flags).carray and flags.owndata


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
        return is_like and (not lengths or array.shape == shape or all(array.shape[at] == n for at, n in lengths))

    return fits
