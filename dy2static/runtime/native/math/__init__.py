"""Elementwise functions and casts as LLVM instructions, with NumPy's meaning.

Operands are all scalars or all vectors of one length. A bool is an i1, and a complex number is a pair of values.
Nothing traps, whatever a lane holds, and no lane's result depends on another's. Emitting a function may add basic
blocks. A user's multiply and add are never fused, so plain arithmetic has the very bits that NumPy gives.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir

from dy2static.ir.types import BOOL, DType
from dy2static.runtime.native.math import integers, powers, rounded
from dy2static.runtime.native.math.casts import astype
from dy2static.runtime.native.math.complexes import ON_COMPLEXES, Complex, in_arrays
from dy2static.runtime.native.math.floats import ON_FLOATS
from dy2static.runtime.native.math.lanes import Lanes, has_fma, where
from dy2static.runtime.native.math.outlined import libm

__all__ = [
    "apply",
    "as_in_python",
    "convert",
    "cost",
    "in_arrays",
    "in_vectors",
    "known_power",
    "multiply_add",
    "supports",
]

_Formula = Callable[..., Lanes | Complex]


def _truth(x: Lanes | Complex) -> Lanes:
    return x.is_nonzero() if isinstance(x, Complex) else astype(x, BOOL)


_LOGIC: dict[str, _Formula] = {
    "logical_and": lambda a, b: _truth(a) & _truth(b),
    "logical_or": lambda a, b: _truth(a) | _truth(b),
    "logical_xor": lambda a, b: _truth(a) ^ _truth(b),
    "logical_not": lambda a: ~_truth(a),
}
_RELATIONS: dict[str, Callable[..., Lanes]] = {
    "equal": Lanes.equals,
    "not_equal": Lanes.differs,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
}
_ON_REALS: dict[str, _Formula] = {**_LOGIC, **_RELATIONS, "where": where}
_ARITHMETIC: dict[str, _Formula] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negative": operator.neg,
    "square": lambda x: x * x,
    **dict.fromkeys(("positive", "conjugate"), lambda x: x),
}
_BY_KIND: dict[str, dict[str, _Formula]] = {
    "b": {**_ON_REALS, **integers.ON_BOOLS_TOO, "add": operator.or_, "multiply": operator.and_},
    **{kind: {**_ON_REALS, **_ARITHMETIC, **integers.ON_BOOLS_TOO, **integers.ON_INTEGERS} for kind in "iu"},
    "f": {**_ON_REALS, **_ARITHMETIC, **ON_FLOATS},
    "c": {**_LOGIC, **ON_COMPLEXES},
}

_KNOWN_POWER, _LARGEST_WHOLE, _ROOTS = "power.", 32, (0.5, 1.5, -1.5, -0.5)
_LIBM, _ROUNDED = "libm.", "rounded."
_COSTS = {
    name: price
    for price, names in {
        4: "divide reciprocal sqrt",
        8: "floor_divide remainder fmod hypot",
        20: "exp exp2 expm1 log log2 log10 log1p tanh sinh cosh sin cos tan arctan scipy.special.expit",
        40: "arctan2 arcsin arccos logaddexp cbrt scipy.special.erf scipy.special.erfc scipy.special.ndtr",
        50: "arcsinh arccosh arctanh",
        80: "power float_power gcd lcm",
        200: "nextafter",
    }.items()
    for name in names.split()
}


def _formula(function: str, dtypes: Sequence[DType]) -> _Formula | None:
    if any(dtype == np.float16 for dtype in dtypes):
        return None
    if function.startswith(_LIBM):
        return functools.partial(libm, function.removeprefix(_LIBM))
    if function.startswith(_ROUNDED):
        return rounded.FORMULAS[function.removeprefix(_ROUNDED)]
    if function.startswith(_KNOWN_POWER):
        exponent = float(function.removeprefix(_KNOWN_POWER))
        if exponent in _ROOTS:
            return functools.partial(powers.of_root, exponent)
        return functools.partial(powers.of_complex if dtypes[0].kind == "c" else powers.of_float, int(exponent))
    if function in _RELATIONS and dtypes[0] != dtypes[1]:
        return functools.partial(integers.compare, _RELATIONS[function])
    return _BY_KIND[dtypes[-1].kind].get(function)


def _wrap(builder: ir.IRBuilder, value: Any, dtype: DType) -> Lanes | Complex:
    if dtype.kind == "c":
        return Complex(*(Lanes(builder, part, np.finfo(dtype).dtype) for part in value))
    return Lanes(builder, value, dtype)


def _unwrap(x: Lanes | Complex) -> Any:
    return (x.real.value, x.imag.value) if isinstance(x, Complex) else x.value


def known_power(dtype: DType, exponent: complex | None) -> str | None:
    """The name of a function that raises its one operand to this power, if there is one."""
    is_float = dtype.kind == "f" and dtype != np.float16 and has_fma()
    is_whole = exponent in (*range(-_LARGEST_WHOLE, -1), *range(3, _LARGEST_WHOLE + 1))
    is_served = (is_float or dtype.kind == "c") if is_whole else (is_float and exponent in _ROOTS)
    return f"{_KNOWN_POWER}{exponent.real}" if exponent is not None and is_served else None


def as_in_python(function: str) -> str:
    """The name of the C library's version of a function of floats, which gives the bits that `math` and `**` do."""
    return _LIBM + {"power": "pow"}.get(function, function.replace("arc", "a"))


def in_vectors(function: str) -> str | None:
    """For a function of the C library: the name of one that gives the same bits in most lanes, and NaN in the rest."""
    name = function.removeprefix(_LIBM)
    return _ROUNDED + name if name != function and name in rounded.FORMULAS and rounded.is_available() else None


def supports(function: str, dtypes: Sequence[DType]) -> bool:
    """Whether `apply` can emit a function, given the dtypes of one of its NumPy loops."""
    return _formula(function, dtypes) is not None


def apply(builder: ir.IRBuilder, function: str, dtypes: Sequence[DType], operands: Sequence[Any]) -> Any:
    formula = _formula(function, dtypes)
    if formula is None:
        raise NotImplementedError(f"{function} has no inline code for {', '.join(map(str, dtypes))}")
    return _unwrap(formula(*(_wrap(builder, value, dtype) for value, dtype in zip(operands, dtypes))))


def convert(builder: ir.IRBuilder, value: Any, from_dtype: DType, to_dtype: DType) -> Any:
    """NumPy's `astype`."""
    x = _wrap(builder, value, from_dtype)
    if to_dtype == BOOL:
        return _truth(x).value
    real, imag = x if isinstance(x, Complex) else (x, x.like(0))
    if to_dtype.kind == "c":
        return tuple(astype(part, np.finfo(to_dtype).dtype).value for part in (real, imag))
    return astype(real, to_dtype).value


def multiply_add(builder: ir.IRBuilder, dtype: DType, a: Any, b: Any, total: Any) -> Any:
    """`a * b + total`, fused where that is quicker: for products of matrices, as BLAS does."""
    if dtype.kind == "f":
        return Lanes(builder, a, dtype).mul_add(Lanes(builder, b, dtype), Lanes(builder, total, dtype)).value
    return apply(builder, "add", (dtype, dtype), (apply(builder, "multiply", (dtype, dtype), (a, b)), total))


def cost(function: str, dtypes: Sequence[DType]) -> int:
    """Roughly how many additions a function is worth."""
    if not supports(function, dtypes):
        return max(_COSTS.values())
    if function.startswith((_KNOWN_POWER, _LIBM)):
        return 12 if function.startswith(_KNOWN_POWER) else 40
    if dtypes[-1].kind == "c":
        return _COSTS["hypot"] if function == "absolute" else 4 * _COSTS.get(function, 1)
    return _COSTS.get(function, 1)
