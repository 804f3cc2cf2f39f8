"""A zero cotangent annihilates: what the result does not depend on has no gradient, even if it is NaN or infinite.

A cotangent may also just happen to be zero, as at a minimum. It then still has a derivative, so the second derivative
is cut only where zero met a slope that is not finite.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from dy2static.autodiff.emitting import store
from dy2static.autodiff.terms import Term, where
from dy2static.ir import primitives
from dy2static.ir.analysis.queries import number, operands_if
from dy2static.ir.naming import IDLE
from dy2static.ir.primitives.record import common_shape
from dy2static.ir.types import BOOL, computed_type
from dy2static.ops.core.broadcasting import insert_axes
from dy2static.ops.core.control import branch
from dy2static.ops.core.emission import axis_length, elementwise, emit, shape_of
from dy2static.ops.core.integers import smaller
from dy2static.ops.core.symbols import Result, Symbol, to_value
from dy2static.ops.core.tracing import current
from dy2static.ops.core.types import Array
from dy2static.ops.numpy.views import span


def annihilated(g: Any, gradient: Any) -> Any:
    """`gradient`, which is the cotangent `g` times a slope, with zero wherever `g` is."""
    value = to_value(g)
    if number((operands_if(value, "full") or [value])[0]):
        return gradient
    return _unless_idle(gradient, "equal", g, value.dtype.type(0))


def times_slope(tangent: Result, slope: Result) -> Result:
    """Going forward, the slope that the result has vanished by comes last. So either zero annihilates."""
    tests = ((Term(factor) == 0).x for factor in (tangent, slope))
    return _unless_idle(elementwise("multiply", tangent, slope), "logical_or", *tests)


def _unless_idle(product: Result, test: str, *operands: Result) -> Result:
    values = list(map(to_value, operands))
    stated = computed_type(BOOL, common_shape(values))
    (is_idle,) = current().builder.append(primitives.elementwise, values, [stated], function=test)
    is_idle.name = IDLE
    return where(Term(Symbol(is_idle)), 0, Term(product)).x


def scaled(g: Any, slope: Any) -> Any:
    return annihilated(g, elementwise("multiply", g, slope))


def contracted(a: Array, b: Array, cotangent: int) -> Result:
    """`a @ b`, where the factor at the place `cotangent` is one.

    A number that is not finite spoils a whole line of the forward product, so a finite result has left that line out.
    It spoils a whole line of this product too, which is therefore cheap to notice, and to mend by a second product.
    """
    if a.value.tensor.shape[-1] == 1:  # elementwise, so that it fuses with the sum that it goes into
        shape = (*shape_of(a)[:-1], axis_length(b, b.ndim - 1))
        factors = [emit(primitives.broadcast, factor, *shape) for factor in (a, b)]
        return scaled(factors[cotangent], factors[1 - cotangent])
    product, factors, axis = emit(primitives.matmul, a, b), [a, b], a.ndim - 2 + cotangent

    def mend() -> None:
        factors[1 - cotangent] = _without_unused(factors[1 - cotangent], factors[cotangent], axis)
        store(product, emit(primitives.matmul, *factors))

    edge = span(product, axis, 0, smaller(axis_length(product, axis), 1))
    branch(emit(primitives.reduce, elementwise("isnan", edge), function="logical_or", axes=tuple(range(a.ndim))), mend)
    return product


def _without_unused(values: Array, g: Array, axis: int) -> Result:
    """With zero for each number that is not finite and meets only zeros of `g`, whose `axis` is not summed."""
    is_used = emit(primitives.reduce, (Term(g) != 0).x, function="logical_or", axes=(axis,))
    other = 2 * g.ndim - 3 - axis
    is_used = emit(primitives.broadcast, insert_axes(is_used, [other]), *shape_of(values))
    return where(Term(is_used) | Term(elementwise("isfinite", values)), Term(values), 0).x


def through_idle(is_idle: Result, product: Result, g: Result) -> Result:
    """A tangent or cotangent, past the `where` that annihilated this product."""
    return where(Term(is_idle) & np.isnan(Term(product)), 0, Term(g)).x
