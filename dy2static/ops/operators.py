"""Gives `Symbol` its operators, and its part in Python's and NumPy's protocols."""

from __future__ import annotations

import functools
import numbers
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from dy2static.ir import primitives
from dy2static.ir.types import PYTHON_DTYPES
from dy2static.ops import attributes, lookup
from dy2static.ops.core import float_errors, ufuncs
from dy2static.ops.core.arrays import SEQUENCES, asarray, copy_of, length, row
from dy2static.ops.core.boxes import Box
from dy2static.ops.core.casting import to_python_number, truth
from dy2static.ops.core.integers import COMPARISONS, as_index
from dy2static.ops.core.standins import ArrayConvertible, RunTimeList
from dy2static.ops.core.symbols import (
    Symbol,
    class_of,
    concrete,
    emit,
    is_array,
    is_python_number,
    refuse_operand,
    sample,
    shape_of,
)
from dy2static.ops.core.tracing import current
from dy2static.ops.numpy import indexing, powers, products
from dy2static.ops.python import arithmetic

_ARITHMETIC = {
    "add": "add",
    "sub": "subtract",
    "mul": "multiply",
    "truediv": "divide",
    "floordiv": "floor_divide",
    "mod": "remainder",
    "pow": "power",
    "lshift": "left_shift",
    "rshift": "right_shift",
    "and": "bitwise_and",
    "or": "bitwise_or",
    "xor": "bitwise_xor",
    "matmul": "matmul",
    "divmod": "divmod",
}
_UNARY = {"neg": "negative", "pos": "positive", "abs": "absolute", "invert": "invert"}


def _binary(function: str, x: Symbol, other: Any, *, reflected: bool = False, out: Symbol | None = None) -> Any:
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
    pair: tuple[Any, Any] = (other, x) if reflected else (x, other)
    a, b = pair
    if class_of(a) is complex and class_of(b) is np.float64 and function not in COMPARISONS:
        b = to_python_number(b, float)  # it is a subclass of float, so `complex` answers first
    if is_python_number(a) and is_python_number(b):
        return arithmetic.binary(function, a, b)
    if function == "matmul":
        return products.matmul(a, b, out=out)
    if function == "power":
        return powers.power(a, b, out)
    return ufuncs.call(getattr(np, function), a, b, out=out)


def _on_sequence(function: str, x: Symbol, items: Any, **options: Any) -> Any:
    """The dtype of a sequence's array may depend on the path taken."""
    return current().call(np.asarray)(items).apply(lambda array: _binary(function, x, array, **options))


def _is_operand(x: Symbol, other: Any) -> bool:
    """Whether `x` takes something that is not a plain number, or else leaves the operator to it."""
    if isinstance(other, (RunTimeList, ArrayConvertible)):
        return is_array(x)
    if isinstance(other, (*SEQUENCES, int, float, complex)):
        return not is_python_number(x)
    if type(other) is np.ndarray:
        return True
    is_numeric = isinstance(other, numbers.Number) or hasattr(other, "__array__")
    if is_numeric and getattr(other, "__array_ufunc__", ...) is not None:
        refuse_operand(other)
    return False


def _install_binary(method: str, function: str) -> None:
    checked = functools.partial(float_errors.checked, function, arithmetic.OPERATORS[function])

    def forward(x: Symbol, other: Any) -> Any:
        return checked(functools.partial(_binary, function), x, other)

    def reflected(x: Symbol, other: Any) -> Any:
        return checked(lambda *_: _binary(function, x, other, reflected=True), other, x)

    def in_place(x: Symbol, other: Any) -> Any:
        staged = functools.partial(_binary, function, out=x if is_array(x) else None)
        return float_errors.checked(function, getattr(operator, f"i{method}"), staged, x, other)

    setattr(Symbol, f"__{method}__", forward)
    if function not in COMPARISONS:
        setattr(Symbol, f"__r{method}__", reflected)
        if function != "divmod":
            setattr(Symbol, f"__i{method}__", in_place)


def _install_unary(method: str, function: str) -> None:
    def unary(x: Symbol) -> Any:
        if is_python_number(x):
            return arithmetic.unary(function, x)
        staged = functools.partial(ufuncs.call, getattr(np, function))
        return float_errors.checked(function, getattr(operator, method), staged, x)

    setattr(Symbol, f"__{method}__", unary)


def _special(method: Callable[..., Any]) -> Callable[..., Any]:
    setattr(Symbol, f"_{method.__name__}__", method)
    return method


@_special
def _getitem(x: Symbol, key: Any) -> Any:
    if is_python_number(x):
        operator.getitem(sample(x), 0)
    if is_array(x):
        return indexing.get_item(x, key)
    try:
        return indexing.get_item(asarray(x), key)
    except IndexError:
        raise IndexError("invalid index to scalar variable.") from None


@_special
def _setitem(x: Symbol, key: Any, values: Any) -> None:
    if not is_array(x):
        operator.setitem(sample(x), 0, 0)
    float_errors.checked("setitem", operator.setitem, indexing.set_item, x, key, values)


@_special
def _delitem(x: Symbol, key: Any) -> None:
    operator.delitem(sample(x), 0)


@_special
def _contains(x: Symbol, element: Any) -> bool:
    iter(sample(x))
    return bool(np.any(x == element))


@_special
def _len(x: Symbol) -> int:
    return int(concrete(length(x), "as a length"))


@_special
def _iter(x: Symbol) -> Iterator[Any]:
    iter(sample(x))
    count = current().count_to_iterate(length(x))
    return (row(x, index) for index in range(count))


@_special
def _index(x: Symbol) -> int:
    return int(concrete(as_index(x), "as a Python int"))


@_special
def _int(x: Symbol) -> int:
    return int(concrete(x, "as a Python int"))


@_special
def _float(x: Symbol) -> float:
    return float(concrete(x, "as a Python float"))


@_special
def _complex(x: Symbol) -> complex:
    return complex(concrete(x, "as a Python complex"))


@_special
def _bool(x: Symbol) -> bool:
    return bool(concrete(truth(x), "as a Python bool"))


@_special
def _hash(x: Symbol) -> int:
    return hash(sample(x) if is_array(x) else concrete(x, "as a key"))


@_special
def _format(x: Symbol, specification: str) -> str:
    x.refuse_use("turning it into text here")


@_special
def _copy(x: Symbol) -> Any:
    return copy_of(x) if is_array(x) else x


@_special
def _deepcopy(x: Symbol, memo: Any) -> Any:
    return _copy(x)


@_special
def _array(x: Symbol, dtype: Any = None, copy: Any = None) -> Any:
    x.refuse_use("turning it into a real ndarray")


@_special
def _array_ufunc(x: Symbol, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
    return lookup.required(ufunc if method == "__call__" else getattr(ufunc, method))(*args, **kwargs)


@_special
def _array_function(x: Symbol, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
    return lookup.required(function)(*args, **kwargs)


@_special
def _getattr(x: Symbol, name: str) -> Any:
    if name.startswith("_") or name in Symbol.__slots__:
        raise AttributeError(name)
    return attributes.get_attribute(x, name)


for _method, _function in _ARITHMETIC.items():
    _install_binary(_method, _function)
for _function, _test in COMPARISONS.items():
    _install_binary(_test.__name__, _function)
for _method, _function in _UNARY.items():
    _install_unary(_method, _function)
