"""The gradients of reductions, scans and matrix products."""

from __future__ import annotations

import functools
from typing import Any

from dy2static.autodiff.annihilation import contracted, scaled
from dy2static.autodiff.emitting import add_into, compact, conjugate, repeat, total
from dy2static.autodiff.products import Product, is_worth_keeping
from dy2static.autodiff.refusals import require_real
from dy2static.autodiff.rules.step import BackwardStep, Gradients, rule
from dy2static.autodiff.rules.ufuncs import under_root
from dy2static.autodiff.rules.views import added_along, at_index, positions_along, spread
from dy2static.autodiff.terms import Term
from dy2static.ir import primitives
from dy2static.ir.analysis.queries import name_of
from dy2static.ir.program import Value
from dy2static.ops.core.arrays import copy_of, permuted, reshaped
from dy2static.ops.core.broadcasting import unwrap_0d
from dy2static.ops.core.casting import cast
from dy2static.ops.core.emission import axis_length, elementwise, emit, shape_of
from dy2static.ops.core.integers import minus, plus, product
from dy2static.ops.core.types import Array, Integer, Shape
from dy2static.ops.numpy.views import span


def _flipped(x: Array, axis: int) -> Array:
    length = axis_length(x, axis)
    return span(x, axis, minus(length, 1), length, step=-1)


def _products_before(x: Array, axis: int) -> Array:
    """For each element, the product of those before it."""
    shape = shape_of(x)
    ones = emit(primitives.full, x.dtype.type(1), *shape[:axis], 1, *shape[axis + 1 :])
    shifted = span(emit(primitives.concatenate, plus(shape[axis], 1), ones, x, axis=axis), axis, 0, shape[axis])
    return emit(primitives.scan, shifted, function="multiply", axis=axis)


def products_of_others(x: Array, axes: tuple[int, ...], shape: Shape) -> Array:
    """With no division, so zeros are no special case."""
    kept = [axis for axis in range(len(shape)) if axis not in axes]
    order, last = [*kept, *axes], len(kept)
    rows = reshaped(permuted(x, order), [*(shape[axis] for axis in kept), product(shape[axis] for axis in axes)])
    after = _flipped(_products_before(_flipped(rows, last), last), last)
    others = elementwise("multiply", _products_before(rows, last), after)
    return permuted(reshaped(others, [shape[axis] for axis in order]), [order.index(a) for a in range(len(order))])


def _is_extreme(x: Array, extreme: Array, function: str) -> Array:
    is_equal = elementwise("equal", x, extreme)
    return is_equal if function.startswith("f") else elementwise("logical_or", is_equal, elementwise("isnan", x))


@rule("reduce")
def _reduce(step: BackwardStep) -> Gradients:
    function, axes, shape, g = step.op.attrs["function"], step.op.attrs["axes"], step.shape(0), step.cotangent
    if function == "add":
        yield 0, spread(g, axes, shape)
    elif function == "multiply":
        yield 0, scaled(spread(g, axes, shape), products_of_others(conjugate(step.operand(0)), axes, shape))
    else:
        require_real(step.op)
        x = step.operand(0)
        wins = _is_extreme(x, spread(step.result(), axes, shape), function)
        share = elementwise("divide", g, total(cast(wins, x.dtype), axes))
        yield 0, elementwise("where", wins, spread(share, axes, shape), x.dtype.type(0))


@rule("scan")
def _scan(step: BackwardStep) -> Gradients:
    function, axis, g = step.op.attrs["function"], step.op.attrs["axis"], step.cotangent
    if function == "add":
        yield 0, _flipped(emit(primitives.scan, _flipped(g, axis), function="add", axis=axis), axis)
    elif function == "multiply":
        x, totals, last = conjugate(step.operand(0)), copy_of(g), minus(axis_length(g, axis), 1)

        def pass_back(iteration: Integer) -> None:
            place = minus(last, iteration)
            carried = scaled(*(unwrap_0d(at_index(each, axis, place)) for each in (totals, x)))
            add_into(at_index(totals, axis, minus(place, 1)), carried)

        repeat(last, pass_back)
        yield 0, scaled(totals, _products_before(x, axis))
    else:
        require_real(step.op)
        is_record = _is_extreme(step.operand(0), step.result(), function)
        records = elementwise("where", is_record, positions_along(axis, step.shape(0)), 0)
        yield 0, added_along(axis, emit(primitives.scan, records, function="maximum", axis=axis), g)


def _swapped(x: Array) -> Array:
    return permuted(x, [*range(x.ndim - 2), x.ndim - 1, x.ndim - 2])


def _gradient_of(step: BackwardStep, index: int, a: Array, b: Array) -> Any:
    """`a @ b`, in which the cotangent stands where the operand stood."""
    operand = step.op.operands[index]
    if step.is_steep() and step.op.result.tensor.shape[-2:] == (1, 1):  # a dot product under a root
        gradient = contracted(a, b, index)
        g = emit(primitives.broadcast, step.cotangent, *shape_of(gradient))
        return under_root(Term(g), Term(gradient), is_square=step.orders > 0 and len(step.wanted()) == 2).x
    compute = functools.partial(_product_for, operand, a, b, index)
    is_kept = is_worth_keeping(operand, a.value.tensor.shape[-1])
    return Product(_swapped(a), b, index, compute) if is_kept else compute()


def _product_for(operand: Value, a: Array, b: Array, cotangent: int) -> Array:
    """`a @ b`, laid out in memory as the operand is."""
    rank = operand.tensor.ndim
    is_swapped = operand.op and name_of(operand.op) == "transpose" and operand.op.attrs["axes"][-1] != rank - 1
    return _swapped(contracted(_swapped(b), _swapped(a), 1 - cotangent)) if is_swapped else contracted(a, b, cotangent)


@rule("matmul")
def _matmul(step: BackwardStep) -> Gradients:
    g = step.cotangent
    g = g if 1 in g.value.tensor.shape[-2:] else compact(g)  # BLAS takes no other strides
    if step.wants(0):
        yield 0, _gradient_of(step, 0, g, _swapped(conjugate(step.operand(1))))
    if step.wants(1):
        yield 1, _gradient_of(step, 1, _swapped(conjugate(step.operand(0))), g)
