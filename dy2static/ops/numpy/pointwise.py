"""Element-by-element functions that are not ufuncs."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from dy2static.ops.core import ufuncs
from dy2static.ops.core.arrays import as_numpy, as_operand, asarray, copy_of, row
from dy2static.ops.core.broadcasting import shapes_equal, unwrap_0d
from dy2static.ops.core.casting import cast, joint_dtype, to_python_number, truth
from dy2static.ops.core.control import in_turn
from dy2static.ops.core.emission import shape_of
from dy2static.ops.core.integers import all_of, any_of, as_index, larger, limits, smaller
from dy2static.ops.core.registry import Unsupported, implements, numpy_is_at_least, prefer_numpy_if
from dy2static.ops.core.symbols import Result, Symbol, class_of, concrete, flag, is_python_number, tensor_of
from dy2static.ops.core.types import ArrayLike, Flag, Integer, Operand, Out, Real, xp
from dy2static.ops.core.ufuncs import choose, into
from dy2static.ops.host.real_or_complex import either
from dy2static.ops.numpy import creation, selecting, views

_CLIP_KEEPS_SIGNS = bool(np.signbit(np.clip([-0.0] * 2, 0, 1)).all())  # NumPy 2.0 takes the bound


@implements("clip")
def clip(
    a: ArrayLike, a_min: Any = None, a_max: Any = None, out: Out = None, *, min: Any = None, max: Any = None
) -> Result:
    x = as_numpy(a)
    ends: list[Any] = [min if a_min is None else a_min, max if a_max is None else a_max]
    if x.dtype.kind in "iu" and numpy_is_at_least("2.1"):  # a Python int beyond the dtype's range clips nothing
        for at, (tighten, limit) in enumerate(zip((larger, smaller), limits(x.dtype))):
            ends[at] = tighten(ends[at], limit) if class_of(ends[at]) is int else ends[at]
    steps = [(ufunc, as_operand(end)) for ufunc, end in zip((np.maximum, np.minimum), ends) if end is not None]
    if not steps:
        return ufuncs.call(np.positive, x, out=out)
    x = cast(x, joint_dtype(x, *(end for _, end in steps)))
    if _CLIP_KEEPS_SIGNS and x.dtype.kind == "f" and len(steps) == 2 and all(_is_one_number(end) for _, end in steps):
        clipped = _between_numbers(x, *(end for _, end in steps))
        return clipped if out is None else ufuncs.call(np.positive, clipped, out=out)
    for ufunc, end in steps[:-1]:
        x = ufuncs.call(ufunc, x, end)
    return ufuncs.call(steps[-1][0], x, steps[-1][1], out=out)


def _is_one_number(x: Operand) -> bool:
    return all(extent == 1 for extent in tensor_of(x).shape)


def _between_numbers(x: Operand, low: Operand, high: Operand) -> Result:
    """NumPy then leaves alone what equals a bound, so a zero keeps its sign."""
    clipped = ufuncs.call(np.minimum, ufuncs.call(np.maximum, x, low), high)
    if all(type(end) is not Symbol and end != 0 for end in (low, high)):
        return clipped
    return choose((clipped == x) & (xp.signbit(clipped) != xp.signbit(x)), x, clipped)


@implements("round around ndarray.round")
def round_(a: ArrayLike, decimals: Integer = 0, out: Out = None) -> Result:
    x, decimals = as_numpy(a), as_index(concrete(decimals, "as the number of decimals"))
    if x.dtype.kind in "bc" or abs(decimals) > 22:
        raise Unsupported
    if x.dtype.kind in "iu" and decimals >= 0:
        return into(out, copy_of(x) if x.ndim and numpy_is_at_least("2.4") else unwrap_0d(x))
    scale = 10.0 ** abs(decimals)
    rounded = xp.rint(x) if not decimals else xp.rint(x * scale) / scale if decimals > 0 else xp.rint(x / scale) * scale
    return into(out, cast(rounded, x.dtype))


@implements("fix")
def fix(x: ArrayLike, out: Out = None) -> Result:
    return ufuncs.call(np.trunc, x, out=out)


@implements("isclose")
def isclose(
    a: ArrayLike, b: ArrayLike, rtol: Operand = 1e-05, atol: Operand = 1e-08, equal_nan: Flag = False
) -> Result:
    x, y = as_operand(a), as_operand(b)
    if class_of(y) in (bool, int):
        y = to_python_number(y, float)
    elif not is_python_number(y):
        y = cast(y, joint_dtype(y, 1.0))
    close = xp.less_equal(abs(xp.subtract(x, y)), atol + rtol * abs(y)) & xp.isfinite(y) | xp.equal(x, y)
    return close | xp.isnan(x) & xp.isnan(y) if flag(equal_nan) else close


@implements("allclose")
def allclose(
    a: ArrayLike, b: ArrayLike, rtol: Operand = 1e-05, atol: Operand = 1e-08, equal_nan: Flag = False
) -> Result:
    return truth(xp.all(isclose(a, b, rtol, atol, equal_nan)))


@implements("array_equal")
def array_equal(a1: ArrayLike, a2: ArrayLike, equal_nan: Flag = False) -> Result:
    if a1 is None or a2 is None:
        return False
    a, b = as_numpy(a1), as_numpy(a2)
    agree = shapes_equal(shape_of(a), shape_of(b))
    if agree is False:
        return False
    if agree is not True:  # compare what overlaps, which cannot fail
        overlap = tuple(slice(smaller(*pair)) for pair in zip(shape_of(a), shape_of(b)))
        a, b = a[overlap], b[overlap]
    equal = (a == b) | xp.isnan(a) & xp.isnan(b) if flag(equal_nan) else a == b
    return all_of([agree, truth(xp.all(equal))])


@implements("array_equiv")
def array_equiv(a1: ArrayLike, a2: ArrayLike) -> Result:
    a, b = as_numpy(a1), as_numpy(a2)
    pairs = zip(shape_of(a)[::-1], shape_of(b)[::-1])
    if all_of(any_of([left == right, left == 1, right == 1]) for left, right in pairs) is not True:
        raise Unsupported
    return truth(xp.all(a == b))


@implements("nan_to_num")
def nan_to_num(
    x: ArrayLike, copy: Flag = True, nan: Real = 0.0, posinf: Real | None = None, neginf: Real | None = None
) -> Result:
    x = as_operand(x)
    result = creation.array(x, copy=flag(copy)) if np.iscomplexobj(x) or not flag(copy) else None
    source = as_numpy(x) if result is None else result
    if source.dtype.kind not in "fc":
        return unwrap_0d(creation.array(source, copy=flag(copy) or None))

    def cleaned(part: Result) -> Result:
        largest = np.finfo(part.dtype).max
        high, low = largest if posinf is None else posinf, -largest if neginf is None else neginf
        for test, value in ((xp.isnan(part), nan), (part == np.inf, high), (part == -np.inf, low)):
            part = choose(test, cast(as_operand(value), part.dtype), part)
        return part

    if result is None:
        return cleaned(source)
    for part in (result.real, result.imag) if result.dtype.kind == "c" else (result,):
        part[...] = cleaned(part)
    return unwrap_0d(result)


def _real_operand(x: ArrayLike) -> Result:
    x = as_numpy(x)
    if x.dtype.kind == "c":
        raise Unsupported
    return x


@implements("isposinf")
def isposinf(x: ArrayLike, out: Out = None) -> Result:
    return ufuncs.call(np.equal, _real_operand(x), np.inf, out=out)


@implements("isneginf")
def isneginf(x: ArrayLike, out: Out = None) -> Result:
    return ufuncs.call(np.equal, _real_operand(x), -np.inf, out=out)


@implements("isreal")
def isreal(x: ArrayLike) -> Result:
    return xp.imag(as_operand(x)) == 0


@implements("iscomplex")
def iscomplex(x: ArrayLike) -> Result:
    return xp.imag(as_numpy(x)) != 0


@implements("real_if_close")
def real_if_close(a: ArrayLike, tol: Real = 100) -> Result:
    x = asarray(a)
    if x.dtype.kind != "c":
        return x
    limit = choose(tol > 1, np.finfo(x.dtype).eps * tol, tol)
    return either(truth(xp.all(abs(x.imag) < limit)), x, views.real)


@implements("angle")
def angle(z: ArrayLike, deg: Flag = False) -> Result:
    x = as_numpy(z)
    radians = xp.arctan2(x.imag if x.dtype.kind == "c" else 0, x.real)
    return radians * (180 / np.pi) if flag(deg) else radians


@implements("sinc")
def sinc(x: ArrayLike) -> Result:
    scaled = np.pi * as_numpy(x)
    square = scaled * scaled  # near zero the quotient's derivatives cancel, and the series' do not
    series = 1 + square * (-1 / 6 + square * (1 / 120 + square * (-1 / 5040 + square / 362880)))
    return choose(abs(scaled) < 0.1, series, xp.sin(scaled) / scaled)


@implements("polyval")
def polyval(p: ArrayLike, x: ArrayLike) -> Result:
    coefficients, points = asarray(p), as_numpy(x)
    count = coefficients.value.tensor.shape[:1]
    if not count:
        raise Unsupported
    is_short = isinstance(count[0], int) and 0 < count[0] <= 32
    prefer_numpy_if(not is_short)
    result = unwrap_0d(creation.zeros_like(points))
    if is_short:
        return functools.reduce(lambda total, coefficient: total * points + coefficient, coefficients, result)
    total = asarray(result + creation.zeros(coefficients.shape[1:], coefficients.dtype))
    in_turn(total, coefficients.shape[0], lambda at: selecting.copyto(total, total * points + row(coefficients, at)))
    return total
