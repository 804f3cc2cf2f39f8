"""The forward rules of ops that compute: the tangent of the result, from those of the operands.

An elementwise formula multiplies by a slope, so it serves both directions. A linear op is applied to the tangents as it
is. Every other op has no rule here, and forward mode transposes its reverse rule.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import TypeAlias

import numpy as np

from dy2static.autodiff.annihilation import times_slope
from dy2static.autodiff.emitting import add, conjugate
from dy2static.autodiff.rules.formulas import ANALYTIC, FORMULAS
from dy2static.autodiff.rules.lists import JOINERS
from dy2static.autodiff.rules.step import is_complex
from dy2static.autodiff.rules.ufuncs import EXTREMES, ROOTS, arguments_for, formula_name, has_finite_slope
from dy2static.autodiff.terms import Term, where
from dy2static.ir import primitives
from dy2static.ir.naming import IDLE, is_marked, op_name
from dy2static.ir.program import Op, Role
from dy2static.ops.core.emission import emit
from dy2static.ops.core.symbols import Result, wrap

# From the tangents of some operands, by their places, to that of the result. It serves every direction.
Linear: TypeAlias = Callable[[Mapping[int, Result]], Result]

_LINEAR = {*str.split("cast copy full pack concatenate item gather list_get list_stack numpy.ndarray.tolist"), *JOINERS}
_WITHOUT_SLOPE = ("where", "heaviside", "ldexp", *EXTREMES)  # their formulas pick or shift, and multiply by no NaN


def is_linear(op: Op) -> bool:
    """In all of its floats at once."""
    is_sum = op.primitive in (primitives.reduce, primitives.scan) and op.attrs["function"] == "add"
    return is_sum or op.primitive.role is Role.VIEW or op_name(op) in _LINEAR


def linearized(op: Op, wanted: list[int]) -> Linear | None:
    """Emits what all directions share. None if the op has no forward rule of its own."""
    name = formula_name(op)
    if op.primitive is primitives.matmul:
        return functools.partial(_product, op)
    if name == "conjugate":
        return lambda tangents: conjugate(tangents[0])
    if name == "where" and is_marked(op.operands[0], IDLE):
        is_cut = Term(wrap(op.operands[0])) & np.isnan(Term(wrap(op.operands[2])))
        return lambda tangents: where(is_cut, 0, Term(tangents[2])).x
    is_cast = op.primitive is primitives.host and name in FORMULAS and op.operands[0].dtype != op.result.dtype
    if name not in FORMULAS or is_cast or (is_complex(op) and name not in ANALYTIC):
        return None
    if name == "where" and wanted == [1, 2]:
        return lambda tangents: where(Term(wrap(op.operands[0])), Term(tangents[1]), Term(tangents[2])).x
    terms = {index: _term(op, index) for index in ([0] if name == "square" else wanted)}
    return lambda tangents: functools.reduce(add, (term(tangents[index]) for index, term in terms.items()))


def _term(op: Op, index: int) -> Callable[[Result], Result]:
    name = formula_name(op)
    formula = FORMULAS[name][index]
    assert formula is not None
    arguments = arguments_for(formula, lambda place: wrap(op.operands[place]), lambda: wrap(op.result))
    if not arguments or name in _WITHOUT_SLOPE or has_finite_slope(op, index):
        return lambda tangent: formula(Term(tangent), *arguments).x
    slope = arguments[0] if name == "multiply" else formula(Term(op.result.dtype.type(1)), *arguments)
    return lambda tangent: times_slope(tangent, slope.x)


def _product(op: Op, tangents: Mapping[int, Result]) -> Result:
    a, b = map(wrap, op.operands)
    terms = (emit(primitives.matmul, *((a, tangent) if index else (tangent, b))) for index, tangent in tangents.items())
    return functools.reduce(add, terms)


def root_under(square: Op) -> Op | None:
    """The root that the op squares. Where it is zero, its infinite tangent and the square's zero slope cancel."""
    root = square.operands[0].op if formula_name(square) == "square" and not is_complex(square) else None
    return root if root is not None and formula_name(root) in ROOTS else None


def at_zero_root(root: Op, tangent: Result, of_radicand: Result) -> Result:
    limit = Term(of_radicand) * (2 * ROOTS[formula_name(root)])
    return where(Term(wrap(root.result)) == 0, limit, Term(tangent)).x
