"""The gradients of elementwise functions."""

from __future__ import annotations

from typing import Any

import numpy as np

from dy2static.autodiff.annihilation import annihilated, through_idle
from dy2static.autodiff.emitting import conjugate, total
from dy2static.autodiff.formulas import (
    ANALYTIC,
    EXTREMES,
    FORMULAS,
    MAGNITUDES,
    POWERS,
    ROOTS,
    arguments_for,
    formula_name,
)
from dy2static.autodiff.markers import rough
from dy2static.autodiff.refusals import is_complex, refuse, require_real
from dy2static.autodiff.rules.step import RULES, BackwardStep, Gradients
from dy2static.autodiff.terms import Term, where
from dy2static.common.errors import ConversionError
from dy2static.ir import primitives
from dy2static.ir.analysis.queries import name_of
from dy2static.ir.naming import IDLE, ROUGH, is_marked
from dy2static.ir.program import Constant, Op
from dy2static.ops.core.casting import cast
from dy2static.ops.core.emission import require
from dy2static.ops.core.symbols import is_array


def _elementwise(step: BackwardStep) -> Gradients:
    op, name = step.op, formula_name(step.op)
    if op.primitive is primitives.host and op.operands[0].dtype != op.result.dtype:
        refuse(op)
    if name == "where" and (is_marked(op.operands[0], IDLE) or is_marked(op.operands[0], ROUGH)):
        yield 2, _through_mark(step)
        return
    if is_complex(op) and name in ("absolute", "conjugate"):
        yield 0, _modulus(step) if name == "absolute" else conjugate(step.cotangent)
        return
    if name not in ANALYTIC:
        require_real(op)
    g = Term(conjugate(step.cotangent))
    for index in [0] if name == "square" else step.wanted():
        formula = FORMULAS[name][index]
        if formula is None:
            continue
        arguments = arguments_for(formula, step.operand, step.result)
        gradient = formula(g, *arguments)
        if name in EXTREMES:
            gradient = _at_tie(step, index, gradient) if step.orders else gradient
        elif arguments and name not in ("where", "heaviside") and not has_finite_slope(op, index):
            gradient = _at_singularities(step, index, g, Term(annihilated(g.x, gradient.x)))
        is_spread = is_array(gradient.x) and not op.operands[index].tensor.is_array
        yield index, conjugate(total(gradient.x, range(gradient.x.ndim)) if is_spread else gradient.x)


def has_finite_slope(op: Op, index: int) -> bool:
    """Whether this scales by constants."""
    if name_of(op) != "multiply" and (name_of(op), index) != ("divide", 0):
        return False
    factor = op.operands[1 - index]
    while factor.op is not None and name_of(factor.op) in ("broadcast", "slice"):
        factor = factor.op.operands[0]
    return isinstance(factor, Constant) and bool(np.all(np.isfinite(factor.data) & (factor.data != 0)))


def _through_mark(step: BackwardStep) -> Any:
    """The rule for a `where` that an earlier gradient has made."""
    test, g = Term(step.operand(0)), Term(step.cotangent)
    if is_marked(step.op.operands[0], IDLE):
        return through_idle(test.x, step.operand(2), g.x)
    require(
        ~np.any((test & (g != 0)).x),
        ConversionError,
        "The higher derivative cannot be found at this point, where the function computed here is not smooth.",
        fix="write it without the root or `abs`, such as `(x * x).sum()` for a squared norm, or move off the point.",
    )
    return g.x


def _modulus(step: BackwardStep) -> Any:
    dtype = step.op.operands[0].dtype
    g, size = Term(step.cotangent), Term(step.result())
    direction = Term(step.operand(0)) / Term(cast(where(size == 0, 1, size).x, dtype))
    return _at_singularities(step, 0, g, Term(annihilated(g.x, (Term(cast(g.x, dtype)) * direction).x))).x


def _at_singularities(step: BackwardStep, index: int, g: Any, gradient: Any) -> Any:
    name = formula_name(step.op)
    if name in ("square", "multiply", "divide", *POWERS, *MAGNITUDES) and step.is_steep():
        gradient = under_root(g, gradient, is_square=name in ("square", *POWERS) and index == 0 and step.orders > 0)
    if name in ROOTS and not is_complex(step.op):
        return _at_zero_root(step, g, gradient, ROOTS[name])
    if name in MAGNITUDES and step.orders:
        return _at_zero_magnitude(step, index, g, gradient)
    if name in POWERS and step.orders and step.wanted() == [0, 1] and index == 1 and not is_complex(step.op):
        return _rough((Term(step.operand(0)) == 0) & (Term(step.operand(1)) <= 1), gradient)
    return gradient


def _rough(test: Any, gradient: Any) -> Any:
    return Term(rough(test.x, gradient.x))


def under_root(g: Any, gradient: Any, *, is_square: bool) -> Any:
    """A slope of zero annihilates the infinite one of a root above it. With a square, that is the tip of a cone."""
    is_tip = np.isinf(g) & np.isnan(gradient)
    gradient = where(is_tip, 0, gradient)
    return _rough(is_tip, gradient) if is_square else gradient


def _at_zero_magnitude(step: BackwardStep, index: int, g: Any, gradient: Any) -> Any:
    """Near zero, `f(abs(x))` has the second derivative of `f`, which the slope of zero at the kink would hide."""
    is_kink, curvature = Term(step.result()) == 0, step.curvature()
    is_cone = is_kink & (g != 0) if name_of(step.op) == "hypot" or is_complex(step.op) else Term(np.False_)
    if curvature is None:
        return _rough(is_cone, gradient)
    is_known = np.isfinite(Term(curvature))
    bend = cast(where(is_kink & is_known, Term(curvature), 0).x, step.op.operands[index].dtype)
    gradient = gradient + Term(bend) * where(is_kink, Term(step.operand(index)), 0)
    return _rough(is_cone | (is_kink & ~is_known), gradient)


def _at_tie(step: BackwardStep, index: int, gradient: Any) -> Any:
    """The same for an extreme. An unknown curvature counts as zero, as that of a shift or a rectifier is."""
    if (curvature := step.curvature()) is None:
        return gradient
    lead = Term(step.operand(index)) - Term(step.operand(1 - index))
    is_tie, is_known = lead == 0, np.isfinite(Term(curvature))
    bend = where(is_tie & is_known, Term(curvature) * EXTREMES[name_of(step.op)], 0)
    gradient = gradient + bend * where(is_tie, lead, 0)
    return _rough(is_tie & ~is_known, gradient) if step.shares_kink() else gradient


def _at_zero_root(step: BackwardStep, g: Any, gradient: Any, factor: float) -> Any:
    """L'Hôpital's rule gives the gradient where the root and its cotangent are both zero."""
    is_needed = step.orders or ("square" in map(formula_name, step.readers()) and not step.is_norm())
    if not is_needed or (curvature := step.curvature()) is None:
        return gradient
    is_kink, limit = (Term(step.result()) == 0) & (g == 0), Term(curvature) * factor
    # Where the limit is not known, the squares take it for the tip of a cone.
    gradient = where(is_kink, where(np.isfinite(limit), limit, np.inf if step.is_norm() else 0), gradient)
    return _rough(is_kink & np.isfinite(limit) & (limit != 0), gradient) if step.orders else gradient


def for_radicand(step: BackwardStep) -> Any:
    """For an op that ends in a square root, the cotangent of what is under it."""
    g = Term(step.cotangent)
    return _at_zero_root(step, g, Term(annihilated(g.x, (g * 0.5 / Term(step.result())).x)), ROOTS["sqrt"]).x


RULES.update(dict.fromkeys(FORMULAS, _elementwise))
