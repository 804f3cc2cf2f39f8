"""What the rules for stacks of matrices share."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from dy2static.autodiff.emitting import in_memory, staged
from dy2static.autodiff.refusals import refuse
from dy2static.autodiff.rules.calls import HostStep, hosted
from dy2static.common.errors import ConversionError
from dy2static.ir.naming import op_name
from dy2static.ops import require
from dy2static.ops.core.broadcasting import insert_axes
from dy2static.ops.core.symbols import Result, tensor_of
from dy2static.ops.core.types import Array, Boolean, xp


def on_matrices(*names: str, **formulas: Callable[[HostStep], Result]) -> None:
    """Enter formulas that give zeros, and not NaN, for a matrix of the stack that the result does not depend on."""
    guarded = {name: functools.partial(_unless_unused, formula, name) for name, formula in formulas.items()}
    hosted(*names, takes_complex=False, **guarded)


def _unless_unused(formula: Callable[[HostStep], Result], parameter: str, call: HostStep) -> Array | None:
    gradient = formula(call)
    if gradient is None:
        return None
    rank = gradient.ndim - (1 if parameter == "b" and call.array("b").ndim == 1 else 2)
    is_unused = insert_axes(in_memory(~is_used(call, rank)), range(rank, gradient.ndim))
    return xp.where(is_unused & xp.isnan(gradient), 0, gradient)


def is_used(call: HostStep, rank: int) -> Result:
    """For each matrix of a stack with `rank` axes, whether any of its cotangents is not zero."""
    given = [in_memory(g) for g in call.step.cotangents if g is not None]
    return functools.reduce(np.logical_or, (xp.any(g != 0, tuple(range(rank, tensor_of(g).ndim))) for g in given))


def per_matrix(x: Result) -> Array:
    return in_memory(x)[..., None, None]


def identity_for(x: Array) -> Array:
    """A mask of the diagonal of a square matrix whose side is the last length of `x`."""
    return staged("numpy.eye")(x.shape[-1], dtype=bool)


def in_triangle(gradient: Array, *, lower: bool) -> Array:
    """Factorisations of symmetric matrices read one triangle, so that is where the gradient goes."""
    folded = xp.tril(gradient) + xp.tril(gradient.mT, -1)
    return folded if lower else folded.mT


def require_for(case: str, condition: Boolean, call: HostStep, fix: str = "") -> None:
    if condition is False:
        refuse(call.step.op, f"has a gradient rule only {case}")
    require(condition, ConversionError, f"`{op_name(call.step.op)}` has a gradient rule only {case}.", fix=fix)
