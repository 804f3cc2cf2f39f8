"""The rules for Symbol's special methods: what each operator and subscript stages."""

from __future__ import annotations

import functools
import numbers
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from dy2static.common.errors import ConversionError
from dy2static.ir import primitives
from dy2static.ir.types import BOOL, PYTHON_DTYPES
from dy2static.ops import attributes, lookup
from dy2static.ops.core import float_errors, ufuncs
from dy2static.ops.core.arrays import SEQUENCES, as_operand, asarray, copy_of, length, row
from dy2static.ops.core.boxes import Box
from dy2static.ops.core.casting import cast, joint_dtype, to_python_number, truth
from dy2static.ops.core.emission import emit, require, shape_of
from dy2static.ops.core.integers import COMPARISONS, as_index, select
from dy2static.ops.core.standins import ArrayConvertible, RunTimeList
from dy2static.ops.core.symbols import (
    RULES,
    Result,
    Symbol,
    class_of,
    is_array,
    is_python_number,
    known_if_possible,
    refuse_operand,
    sample,
    tensor_of,
)
from dy2static.ops.core.tracing import current
from dy2static.ops.core.types import Operand, Out
from dy2static.ops.numpy import indexing, products
from dy2static.ops.python import arithmetic

_UNARY = {"neg": "negative", "pos": "positive", "abs": "absolute", "invert": "invert"}


def _binary(function: str, x: Symbol, other: Any, *, reflected: bool = False, out: Out = None) -> Result:
    if isinstance(other, Box):
        return NotImplemented if out is None else other._call(getattr(np, function), (x, other), {"out": out})
    if type(other) is not Symbol and type(other) not in PYTHON_DTYPES and not isinstance(other, np.generic):
        if function == "multiply" and isinstance(other, (list, tuple, str, bytes)) and not is_array(x):
            if x.value.dtype.kind not in "iu" and x.python_type is not bool:
                return operator.mul(other, sample(x))
            return current().repeat(other, as_index(x))
        if isinstance(other, (*SEQUENCES, RunTimeList)) and _is_operand(x, other):
            return _on_sequence(function, x, other, reflected=reflected, out=out)
        if is_python_number(x) and isinstance(other, (int, float, complex)):
            other = other + 0  # an enum or another subclass, as the plain number
        elif function in ("equal", "not_equal") and (other is None or isinstance(other, str)):
            answer = COMPARISONS[function](sample(x), other)
            return emit(primitives.full, function == "not_equal", *shape_of(x)) if np.ndim(answer) else answer
        elif not _is_operand(x, other):
            return NotImplemented
    pair: tuple[Result, Result] = (other, x) if reflected else (x, other)
    a, b = pair
    if class_of(a) is complex and class_of(b) is np.float64 and function not in COMPARISONS:
        b = to_python_number(b, float)  # it is a subclass of float, so `complex` answers first
    if is_python_number(a) and is_python_number(b):
        return arithmetic.binary(function, a, b)
    if function == "matmul":
        return products.matmul(a, b, out=out)
    if function == "power":
        return _power(a, b, out)
    result = ufuncs.call(getattr(np, function), a, b, out=out)
    if function.startswith(("less", "greater")) and not is_array(result) and (joint := joint_dtype(a, b)).kind == "c":
        strictly = COMPARISONS[function.removesuffix("_equal")]
        if _ignores_imaginary_nan(strictly, a, b):
            return result | strictly(cast(a, joint).real, cast(b, joint).real)
    return result


def _power(a: Any, b: Any, out: Out) -> Result:
    """`**` of NumPy's arrays and scalars, which is not quite `np.power`."""
    a, b = as_operand(a), as_operand(b)
    dtype = tensor_of(a).dtype
    if is_array(a) and dtype == BOOL and type(b) is Symbol and class_of(b) is int:
        b = known_if_possible(b, "as the exponent of an array of bools")
        reason = "An array of bools squared is int8, and to any other power int64, so the result has no fixed dtype."
        require(type(b) is int or b != 2, ConversionError, reason, fix="pass the exponent as a Python int.")
    if is_array(a) and type(b) in (int, float):
        if (type(b) is int and b == 2) or (dtype.kind in "fc" and b in (0.5, -1)):
            return ufuncs.call({2: np.square, 0.5: np.sqrt, -1: np.reciprocal}[b], a, out=out)
    elif not (is_array(a) or is_array(b)) and dtype.kind == tensor_of(b).dtype.kind == "f":
        a = _with_positive_root(a, b)
    return ufuncs.call(np.power, a, b, out=out)


def _with_positive_root(a: Operand, b: Operand) -> Result:
    """Scalars go to C's `pow`, which unlike a square root drops the sign of zero and of minus infinity."""
    is_root = b == 0.5
    if type(is_root) is not Symbol and not is_root:
        return a
    return select(is_root & ((a == 0) | (a == -np.inf)), abs(a), a)


def _ignores_imaginary_nan(strictly: Callable[[Any, Any], Any], *pair: Result) -> bool:
    """Unlike its ufuncs, NumPy's complex scalars do, when the real parts differ and neither needs promoting."""
    if any(map(is_array, pair)):
        return False
    reals = (0, 1) if strictly(0, 1) else (1, 0)
    classes = map(class_of, pair)
    examples = [cls(complex(x, np.nan) if np.dtype(cls).kind == "c" else x) for cls, x in zip(classes, reals)]
    with np.errstate(all="ignore"):
        return bool(strictly(*examples))


def _on_sequence(function: str, x: Symbol, items: Any, **options: Any) -> Any:
    """The dtype of a sequence's array may depend on the path taken."""
    return current().call(np.asarray)(items).apply(lambda array: _binary(function, x, array, **options))


def _is_operand(x: Symbol, other: object) -> bool:
    """Whether `x` takes something that is not a plain number, or else leaves the operator to it."""
    if isinstance(other, RunTimeList):
        return is_array(x)
    if isinstance(other, (*SEQUENCES, ArrayConvertible, int, float, complex)):
        return not is_python_number(x)
    if type(other) is np.ndarray:
        return True
    is_numeric = isinstance(other, numbers.Number) or hasattr(other, "__array__")
    if is_numeric and getattr(other, "__array_ufunc__", ...) is not None:
        refuse_operand(other)
    return False


def _enter_binary(method: str, function: str) -> None:
    checked = functools.partial(float_errors.checked, function, arithmetic.OPERATORS[function])

    def forward(x: Symbol, other: object) -> Result:
        return checked(functools.partial(_binary, function), x, other)

    def reflected(x: Symbol, other: object) -> Result:
        return checked(lambda *_: _binary(function, x, other, reflected=True), other, x)

    def in_place(x: Symbol, other: object) -> Result:
        staged = functools.partial(_binary, function, out=x if is_array(x) else None)
        return float_errors.checked(function, getattr(operator, f"i{method}"), staged, x, other)

    RULES.update({method: forward, f"r{method}": reflected, f"i{method}": in_place})


def _enter_unary(method: str, function: str) -> None:
    def unary(x: Symbol) -> Result:
        if is_python_number(x):
            return arithmetic.unary(function, x)
        staged = functools.partial(ufuncs.call, getattr(np, function))
        return float_errors.checked(function, getattr(operator, method), staged, x)

    RULES[method] = unary


def _getitem(x: Symbol, key: object) -> Result:
    if is_python_number(x):
        operator.getitem(sample(x), 0)
    if is_array(x):
        return indexing.get_item(x, key)
    try:
        return indexing.get_item(asarray(x), key)
    except IndexError:
        raise IndexError("invalid index to scalar variable.") from None


def _setitem(x: Symbol, key: object, values: object) -> None:
    if not is_array(x):
        operator.setitem(sample(x), 0, 0)
    float_errors.checked("setitem", operator.setitem, indexing.set_item, x, key, values)


RULES.update(
    getitem=_getitem,
    setitem=_setitem,
    getattr=attributes.get_attribute,
    len=length,
    row=row,
    index=as_index,
    bool=truth,
    copy=lambda x: copy_of(x) if is_array(x) else x,
    call=lambda function, args, kwargs: lookup.required(function)(*args, **kwargs),
)
for _function, _operator in arithmetic.OPERATORS.items():
    _enter_binary(_operator.__name__.rstrip("_"), _function)
for _method, _function in _UNARY.items():
    _enter_unary(_method, _function)
