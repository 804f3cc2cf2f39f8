"""Calls of ufuncs: NumPy chooses the loop, and the casts, broadcasts and output are spelled out.

    Before:  np.add(m, v, out=o)    After:  t = add(m, broadcast(cast(v, float64)))
                                            write(o, t)

Here `m` is a float64 matrix and `v` a vector of ints. Lengths that only a run can compare get a check.
"""

from __future__ import annotations

import functools
from typing import Any, NoReturn

import numpy as np

from dy2static.ir import functions, primitives
from dy2static.ir.types import BOOL, INT64, PYTHON_DTYPES, DType, computed_type
from dy2static.ops.core.arrays import as_operand, asarray
from dy2static.ops.core.broadcasting import (
    broadcast_together,
    common_shape,
    fit,
    shape_text,
    shapes_equal,
    stretches_to,
    unwrap_0d,
)
from dy2static.ops.core.casting import as_dtype, cast, convert, joint_dtype
from dy2static.ops.core.emission import elementwise, emit_write, require, require_writeable, shape_of
from dy2static.ops.core.hosting import call_named
from dy2static.ops.core.integers import COMPARISONS, bounds, limits, within
from dy2static.ops.core.layout import in_order, resolved_order
from dy2static.ops.core.symbols import Result, Symbol, class_of, is_array, is_python_number, tensor_of
from dy2static.ops.core.tracing import refuse
from dy2static.ops.core.types import Array, ArrayLike, DTypeLike, Operand, Order, Out, xp

with np.errstate(invalid="ignore"):
    _TAKES_ROOTS = bool(np.isnan(np.power([-np.inf] * 2, 0.5)).all())  # older releases leave it to C's `pow`


def name_of(ufunc: np.ufunc) -> str:
    name = functions.name_of(ufunc)
    if name is None:
        refuse(
            f"The ufunc `{ufunc.__name__}` is neither NumPy's nor SciPy's, so it cannot be compiled.",
            "wrap it in a function declared with `host_op`.",
        )
    return name


def qualified_name(ufunc: np.ufunc) -> str:
    name = name_of(ufunc)
    return name if "." in name else f"numpy.{name}"


def call(
    ufunc: np.ufunc,
    /,
    *args: Any,
    out: Any = None,
    where: ArrayLike = True,
    dtype: DTypeLike = None,
    casting: str = "same_kind",
    signature: Any = None,
    order: Order = "K",
    subok: object = True,
) -> Result:
    """`ufunc(*args)`."""
    if not ufunc.nin <= len(args) <= ufunc.nargs:
        ufunc(*[0] * len(args))  # raises NumPy's own error
    outs = args[ufunc.nin :] or (() if out is None or out is ... else out if isinstance(out, tuple) else (out,))
    outs = (*outs, *[None] * (ufunc.nout - len(outs)))
    for target in outs:
        if target is not None:
            require_output(target)
    if dtype is not None:
        signature = (None,) * ufunc.nin + (as_dtype(dtype),) * ufunc.nout

    inputs = [as_operand(x) for x in args[: ufunc.nin]]
    if ufunc.__name__ in COMPARISONS:
        inputs = _comparable(*inputs)
    given = (*_promotion_types(inputs), *(None if target is None else target.dtype for target in outs))
    loop = _resolve(ufunc, tuple(map(_hashable, given)), signature, casting)
    converted = [cast(x, to) if to == BOOL and type(x) is Symbol else convert(x, to) for x, to in zip(inputs, loop)]
    results = _compute(ufunc, broadcast_together(converted), loop[ufunc.nin :], where)
    results = [_deliver(result, target, where) for result, target in zip(results, outs)]
    order = resolved_order(order, *inputs)
    results = [in_order(order, result) if target is None else result for result, target in zip(results, outs)]
    if out is ...:
        results = list(map(asarray, results))
    return results[0] if ufunc.nout == 1 else tuple(results)


def require_output(target: object) -> None:
    if not is_array(target) and not isinstance(target, np.ndarray):
        raise TypeError("return arrays must be of ArrayType")
    require_writeable(target, "output array")


def _hashable(given: Any) -> Any:
    """A dtype equals the Python class that it is made from, so a cache must not see either bare."""
    return given.str if isinstance(given, np.dtype) else given


def _promotion_types(inputs: list[Result]) -> list[Any]:
    if all(map(is_python_number, inputs)):
        return [np.asarray(x).dtype if type(x) is int else PYTHON_DTYPES[class_of(x)] for x in inputs]
    return [class_of(x) if is_python_number(x) and class_of(x) is not bool else tensor_of(x).dtype for x in inputs]


@functools.cache
def _resolve(ufunc: np.ufunc, given: tuple[Any, ...], signature: Any, casting: Any) -> tuple[DType, ...]:
    options = {} if signature is None else {"signature": signature}
    dtypes = tuple(np.dtype(each) if isinstance(each, str) else each for each in given)
    return tuple(map(as_dtype, ufunc.resolve_dtypes(dtypes, casting=casting, **options)))


def _comparable(*pair: Result) -> list[Result]:
    """Integers compare exactly, even with a Python int that their dtype cannot hold."""
    operands = list(pair)
    for place, (x, other) in enumerate((pair, pair[::-1])):
        if class_of(x) is int and not is_python_number(other) and tensor_of(other).dtype.kind in "iu":
            dtype = tensor_of(other).dtype
            if within(bounds(x), limits(dtype)):
                operands[place] = convert(x, dtype)
            elif within(bounds(x), limits(INT64)):
                operands[place] = cast(x, INT64)
            else:
                operands[place] = np.float64(np.inf if x > 0 else -np.inf)
    return operands


def _compute(ufunc: np.ufunc, operands: list[Result], dtypes: tuple[DType, ...], where: ArrayLike) -> list[Result]:
    name = name_of(ufunc)
    if name == "divmod":
        return [elementwise(part, *operands) for part in ("floor_divide", "remainder")]
    if name == "modf":
        (x,), whole = operands, elementwise("trunc", *operands)
        return [elementwise("copysign", choose(xp.isinf(x), 0, x - whole), x), whole]
    if ufunc.nout > 1:
        shape = next((x.value.tensor.shape for x in operands if is_array(x)), ())
        return list(call_named(qualified_name(ufunc), operands, {}, *(computed_type(each, shape) for each in dtypes)))
    if name == "power":
        return [_power(operands[0], operands[1], where)]
    return [elementwise(name, *operands)]


def _power(base: Result, exponent: Result, where: ArrayLike) -> Result:
    if type(exponent) is not Symbol and exponent == 2:
        return elementwise("square", base)
    if type(exponent) is not Symbol and exponent == 0.5 and tensor_of(base).dtype.kind == "f" and _TAKES_ROOTS:
        return elementwise("sqrt", base)
    if type(exponent) is Symbol and is_array(base) and not is_array(exponent) and base.dtype.kind in "fc":
        # NumPy has a shortcut for each of these. Raising its result to the power 1 keeps the exponent's gradient.
        shortcuts = {0.5: "sqrt", 2: "square", -1: "reciprocal"}
        x, scale = base, base.dtype.type(1)
        for number, function in shortcuts.items():
            base = choose(exponent == number, elementwise(function, x), base)
            scale = choose(exponent == number, x.dtype.type(1 / number), scale)
        exponent = elementwise("multiply", exponent, scale)
    if tensor_of(exponent).dtype.kind == "i" and bounds(exponent)[0] < 0:
        negative = exponent < 0 if where is True else (exponent < 0) & where
        require(~xp.any(negative), ValueError, "Integers to negative integer powers are not allowed.")
        if where is not True:
            exponent = elementwise("maximum", exponent, tensor_of(exponent).dtype.type(0))
    return elementwise("power", base, exponent)


def _deliver(result: Operand, target: Out, where: ArrayLike) -> Result:
    if where is not True:
        mask = as_operand(where)
        np.empty(0, tensor_of(mask).dtype).astype(BOOL, casting="safe")
        rest = result if target is None else target
        result = elementwise("where", *broadcast_together([mask, cast(result, tensor_of(rest).dtype), rest]))
    if target is None:
        return result
    given, shape = shape_of(result), shape_of(target)
    fits = stretches_to(given, shape)
    if fits is not True:
        joint = common_shape([shape, given])
        message = f"non-broadcastable output operand with shape {shape_text(shape)} doesn't match the broadcast shape "
        require(fits, ValueError, message + shape_text(joint), *shape, *joint)
    assign(target, result)
    return target


def assign(target: Array, source: Operand) -> None:
    """Cast and broadcast `source` into `target`, which is known to be writeable."""
    source = fit(cast(unwrap_0d(source), target.dtype), shape_of(target))
    emit_write(primitives.write if target.ndim else primitives.set_item, target, source)


def choose(test: ArrayLike, a: ArrayLike, b: ArrayLike) -> Result:
    """`np.where`, except that scalars give a scalar."""
    a, b = as_operand(a), as_operand(b)
    dtype = joint_dtype(a, b)
    return elementwise("where", *broadcast_together([cast(as_operand(test), BOOL), cast(a, dtype), cast(b, dtype)]))


def refuse_out(out: Array, result: Operand) -> NoReturn:
    have = tensor_of(result).dtype
    refuse(
        f"`out` has dtype {out.dtype} and the result {have}, which can change how NumPy computes it.",
        "do this step outside the compiled function, or in a function declared with `host_op`.",
    )


def into(out: Out, result: Operand) -> Result:
    """The `out=` of a function that is not a ufunc, which takes exactly the result's shape."""
    if out is None:
        return result
    require_fit(out, result)
    assign(out, result)
    return out


def require_fit(out: Array, result: Operand) -> None:
    require_output(out)
    have, want = tensor_of(result).dtype, out.dtype
    is_same_sort = have.kind == want.kind or have.kind + want.kind in ("iu", "ui")
    if not (is_same_sort and want.itemsize <= have.itemsize):
        refuse_out(out, result)
    require(shapes_equal(shape_of(result), shape_of(out)), ValueError, "output array has the wrong shape")
