"""The `math` module, which raises where NumPy gives NaN or infinity."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

from dy2static.ops.core import compensated
from dy2static.ops.core.casting import float_to_int, to_python_number
from dy2static.ops.core.emission import python_op, require, require_as
from dy2static.ops.core.integers import all_of, any_of, as_index, logical_not
from dy2static.ops.core.registry import implements
from dy2static.ops.core.standins import StandIn
from dy2static.ops.core.symbols import Symbol, class_of, sample
from dy2static.ops.core.tracing import current
from dy2static.ops.core.types import Boolean, Integer, Real
from dy2static.ops.python.arithmetic import power_domain, real_power, require_no_overflow

in_math = functools.partial(implements, module="math")

_UFUNC_NAMES = {f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "tan2")}
_TOTAL = "atan asinh cbrt degrees fabs isfinite isinf isnan radians tanh"
_MAY_OVERFLOW = "cosh exp exp2 expm1 sinh"
# For each function, a test for what lies outside its domain, and an example of that.
_DOMAINS: dict[str, tuple[Callable[[Real], Boolean], float]] = {
    "sqrt": (lambda x: x < 0, -1.0),
    **dict.fromkeys(("log", "log2", "log10"), (lambda x: x <= 0, -1.0)),
    "log1p": (lambda x: x <= -1, -2.0),
    **dict.fromkeys(("sin", "cos", "tan"), (lambda x: python_op("isinf", x), math.inf)),
    **dict.fromkeys(("asin", "acos"), (lambda x: abs(x) > 1, 2.0)),
    "acosh": (lambda x: x < 1, -1.0),
    "atanh": (lambda x: abs(x) >= 1, 2.0),
}


def _as_float(x: Real) -> Real:
    if type(x) is not Symbol and isinstance(x, StandIn):
        x.refuse_use("passing it to a function of `math`")
    if not isinstance(x, Symbol) or x.python_type is complex:
        math.isnan(sample(x))
    return to_python_number(x, float)


def _of_one_float(name: str, x: Real, /) -> Real:
    is_int, x = class_of(x) is int, _as_float(x)
    if name in _DOMAINS:
        is_outside, example = _DOMAINS[name]
        try:
            getattr(math, name)(int(example) if is_int and math.isfinite(example) else example)
        except ValueError as error:  # later versions of Python quote the number
            message = str(error).replace(f"got {example}", "got {}")
        require(logical_not(is_outside(x)), ValueError, message, *[x] * message.count("{}"))
    result = python_op(_UFUNC_NAMES.get(name, name), x)
    if name in _MAY_OVERFLOW.split():
        require_no_overflow(result, [x], math.exp, 1e9)
    return result


for _name in (*_TOTAL.split(), *_MAY_OVERFLOW.split(), *_DOMAINS):
    in_math(_name)(functools.partial(_of_one_float, _name))


@in_math("log")
def log(x: Real, base: Real | None = None, /) -> Real:
    return _of_one_float("log", x) if base is None else log(x) / log(base)


def _to_whole(name: str, x: Real, /) -> Integer:
    getattr(math, name)(sample(x))
    return to_python_number(x, int) if class_of(x) in (bool, int) else float_to_int(python_op(name, _as_float(x)))


for _name in ("floor", "ceil", "trunc"):
    in_math(_name)(functools.partial(_to_whole, _name))


@in_math("atan2")
def atan2(y: Real, x: Real, /) -> Real:
    return python_op("arctan2", _as_float(y), _as_float(x))


@in_math("copysign")
def copysign(x: Real, y: Real, /) -> Real:
    return python_op("copysign", _as_float(x), _as_float(y))


@in_math("hypot")
def hypot(first: Real, /, *others: Real) -> Real:
    return compensated.length([abs(_as_float(side)) for side in (first, *others)])


@in_math("fmod")
def fmod(x: Real, y: Real, /) -> Real:
    x, y = _as_float(x), _as_float(y)
    result = python_op("fmod", x, y)
    require_as(any_of([result == result, x != x, y != y]), math.fmod, 1.0, 0.0)
    return result


@in_math("pow")
def power(x: Real, y: Real, /) -> Real:
    x, y = _as_float(x), _as_float(y)
    require_as(all_of(power_domain(x, y)), math.pow, 0.0, -1.0)
    return real_power(x, y, math.pow)


@in_math("isqrt")
def isqrt(n: Integer, /) -> Integer:
    n = as_index(n)
    require_as(n >= 0, math.isqrt, -1)
    root = float_to_int(python_op("sqrt", to_python_number(n, float)))  # rounding can make it one too large
    return root - (root * root > n)


@in_math("isclose")
def isclose(a: Real, b: Real, *, rel_tol: Real = 1e-09, abs_tol: Real = 0.0) -> Boolean:
    a, b, rel_tol, abs_tol = map(_as_float, (a, b, rel_tol, abs_tol))
    require(logical_not(any_of([rel_tol < 0, abs_tol < 0])), ValueError, "tolerances must be non-negative")
    gap = abs(a - b)
    near = any_of(gap <= limit for limit in (abs(rel_tol * a), abs(rel_tol * b), abs_tol))
    return any_of([a == b, all_of([near, python_op("isfinite", a), python_op("isfinite", b)])])


@in_math("gcd")
def gcd(*integers: Integer) -> Integer:
    return functools.reduce(functools.partial(python_op, "gcd"), [0, *(abs(as_index(x)) for x in integers)])


@in_math("prod")
def prod(iterable: Any, /, *, start: Any = 1) -> Any:
    return current().call(functools.reduce)(operator.mul, iterable, start)
