"""The forward rules of ops that compute: the tangent of the result, from those of the operands.

An elementwise formula multiplies by a slope, so it serves both directions. A linear op is applied to the tangents as it
is. Every other op has no rule here, and forward mode transposes its reverse rule.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import TypeAlias

from dy2static.autodiff.annihilation import through_idle, times_slope
from dy2static.autodiff.emitting import add, conjugate
from dy2static.autodiff.formulas import ANALYTIC, EXTREMES, FORMULAS, ROOTS, arguments_for, formula_name
from dy2static.autodiff.refusals import is_complex
from dy2static.autodiff.rules.lists import JOINERS
from dy2static.autodiff.rules.ufuncs import has_finite_slope
from dy2static.autodiff.terms import Term, where
from dy2static.ir import primitives
from dy2static.ir.host import Operand
from dy2static.ir.naming import IDLE, ROUGH, is_marked, op_name
from dy2static.ir.program import Op, Role
from dy2static.ops.core.symbols import Result, Symbol, to_value, wrap
from dy2static.ops.core.tracing import current

# From the tangents of some operands, by their places, to that of the result. It serves every direction.
Linear: TypeAlias = Callable[[Mapping[int, Result]], Result]

_LINEAR = {*str.split("cast copy full pack concatenate item gather list_get list_stack numpy.ndarray.tolist"), *JOINERS}
_CONVOLUTIONS = ("numpy.convolve", "numpy.correlate")
_WITHOUT_SLOPE = ("where", "heaviside", "ldexp", *EXTREMES)  # their formulas pick or shift, and multiply by no NaN


def is_linear(op: Op) -> bool:
    """In all of its floats at once."""
    is_sum = op.primitive in (primitives.reduce, primitives.scan) and op.attrs["function"] == "add"
    return is_sum or op.primitive.role is Role.VIEW or op_name(op) in _LINEAR


def is_choosy(op: Op) -> bool:
    """Whether its reverse rule raises at some points, unless the part of the result that is affected goes unused."""
    name = op_name(op)
    if name == "numpy.linalg.slogdet":
        return op.operands[0].tensor.ndim > 2
    has_vectors = name in ("numpy.linalg.eigh", "numpy.linalg.svd", "scipy.linalg.svd") and len(op.results) > 1
    return has_vectors or (name == "where" and is_marked(op.operands[0], ROUGH))


def linearized(op: Op, wanted: list[int]) -> Linear | None:
    """Emits what all directions share. None if the op has no forward rule of its own."""
    name = formula_name(op)
    if op.primitive is primitives.matmul or (name in _CONVOLUTIONS and _is_plain_product(op)):
        return functools.partial(_product, op)
    if name == "conjugate":
        return lambda tangents: conjugate(tangents[0])
    if name == "where" and is_marked(op.operands[0], IDLE):
        return lambda tangents: through_idle(wrap(op.operands[0]), wrap(op.operands[2]), tangents[2])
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


def _is_plain_product(op: Op) -> bool:
    """Whether each factor is an operand of its own, and no argument has more in it."""
    call = op.attrs["call"]
    factors = list(call.bind(call.function).arguments.values())[:2]
    return all(type(factor) is Operand for factor in factors) and factors[0] != factors[1] and not is_complex(op)


def _product(op: Op, tangents: Mapping[int, Result]) -> Result:
    def term(index: int) -> Result:
        operands = [to_value(tangents[at]) if at == index else value for at, value in enumerate(op.operands)]
        return Symbol(current().builder.append(op.primitive, operands, [op.result.type], **op.attrs)[0])

    return functools.reduce(add, map(term, tangents))


def root_under(square: Op) -> Op | None:
    """The root that the op squares. Where it is zero, its infinite tangent and the square's zero slope cancel."""
    root = square.operands[0].op if formula_name(square) == "square" and not is_complex(square) else None
    return root if root is not None and formula_name(root) in ROOTS else None


def at_zero_root(root: Op, tangent: Result, of_radicand: Result) -> Result:
    limit = Term(of_radicand) * (2 * ROOTS[formula_name(root)])
    return where(Term(wrap(root.result)) == 0, limit, Term(tangent)).x
