"""The gradients of elementwise functions."""

from __future__ import annotations

import math
from collections.abc import Callable, Container
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from dy2static.autodiff.emitting import conjugate, total
from dy2static.autodiff.rules.step import RULES, Gradients, Step, is_complex, refuse, require_real
from dy2static.ir import primitives
from dy2static.ir.naming import op_name
from dy2static.ir.passes.queries import name_of, number, operands_if
from dy2static.ir.program import Op, Role, Value
from dy2static.ops.casting import cast
from dy2static.ops.symbols import elementwise, is_array, tensor_of


class Term(NDArrayOperatorsMixin):
    """A number or array in a formula, where all arrays have one shape and all floats one dtype."""

    def __init__(self, x: Any) -> None:
        self.x = x

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any) -> Any:
        return _apply(ufunc.__name__, *operands)


def _apply(function: str, *operands: Any) -> Any:
    dtypes = [tensor_of(operand.x).dtype for operand in operands if isinstance(operand, Term)]
    literal = next((dtype for dtype in dtypes if dtype.kind in "fc"), dtypes[0]).type
    return Term(elementwise(function, *(each.x if isinstance(each, Term) else literal(each) for each in operands)))


def where(test: Any, a: Any, b: Any) -> Any:
    return _apply("where", test, a, b)


def _special(name: str, *operands: Any) -> Any:
    return _apply(f"scipy.special.{name}", *operands)


def _share(g: Any, loses: Any, ties: Any) -> Any:
    return where(loses, 0, where(ties, g * 0.5, g))


def _squared(g: Any, x: Any) -> Any:
    """The root of a sum of squares has an infinite slope where they are all zero, and they have none."""
    return where(np.isinf(g) & (x == 0), 0, g) * (x * 2)


def _bell(x: Any) -> Any:
    return np.exp(-np.square(x)) * (2 / math.sqrt(math.pi))


def _normal_log_density(x: Any) -> Any:
    return np.square(x) * -0.5 - math.log(2 * math.pi) / 2


def _logistic(x: Any) -> Any:
    return 1 / (1 + np.exp(-x))


_LN2, _LN10 = math.log(2), math.log(10)

# A formula for each operand, or None where it has no gradient. Its parameters name what it needs: the cotangent
# `g`, the operands `x` and `y`, and the result `out`.
Formulas = dict[str, tuple[Callable[..., Any] | None, ...]]

_REGULAR: Formulas = {
    "add": (lambda g: g, lambda g: g),
    "subtract": (lambda g: g, lambda g: -g),
    "multiply": (lambda g, y: g * y, lambda g, x: g * x),
    "negative": (lambda g: -g,),
    "positive conjugate": (lambda g: g,),
    "nextafter": (lambda g: g, None),
    "square": (lambda g, x: _squared(g, x),),
    "absolute fabs": (lambda g, x: g * np.sign(x),),
    "copysign": (lambda g, x, out: g * (np.sign(x) * np.sign(out)), None),
    "ldexp": (lambda g, y: np.ldexp(g, y), None),
    "where": (None, lambda g, x: where(x, g, 0), lambda g, x: where(x, 0, g)),
    "maximum": (lambda g, x, y: _share(g, x < y, x == y), lambda g, x, y: _share(g, y < x, x == y)),
    "minimum": (lambda g, x, y: _share(g, x > y, x == y), lambda g, x, y: _share(g, y > x, x == y)),
    "fmax fmin": (lambda g, x, y, out: _share(g, x != out, x == y), lambda g, x, y, out: _share(g, y != out, x == y)),
    "remainder fmod": (lambda g: g, lambda g, x, y, out: g * np.rint((out - x) / y)),
    "heaviside": (None, lambda g, x: where(x == 0, g, 0)),
    "deg2rad radians": (lambda g: np.deg2rad(g),),
    "rad2deg degrees": (lambda g: np.rad2deg(g),),
    "sin": (lambda g, x: g * np.cos(x),),
    "cos": (lambda g, x: -g * np.sin(x),),
    "tan": (lambda g, out: g * (1 + np.square(out)),),
    "tanh": (lambda g, out: g * (1 - np.square(out)),),
    "arctan": (lambda g, x: g / (1 + np.square(x)),),
    "arcsinh": (lambda g, x: g / np.hypot(x, 1),),
    "scipy.special.expit": (lambda g, out: g * (out * (1 - out)),),
    "scipy.special.log_expit": (lambda g, x: g * _logistic(-x),),
    "scipy.special.erf math.erf": (lambda g, x: g * _bell(x),),
    "scipy.special.erfc math.erfc": (lambda g, x: -g * _bell(x),),
    "scipy.special.ndtr": (lambda g, x: g * np.exp(_normal_log_density(x)),),
    "scipy.special.log_ndtr": (lambda g, x, out: g * np.exp(_normal_log_density(x) - out),),
    "scipy.special.i0": (lambda g, x: g * _special("i1", x),),
    "scipy.special.j0": (lambda g, x: -g * _special("j1", x),),
}

# These have poles, overflow, or are undefined for some numbers that are in common use.
_SINGULAR: Formulas = {
    "divide": (lambda g, y: g / y, lambda g, y, out: -(g / y) * out),
    "reciprocal": (lambda g, out: -g * np.square(out),),
    "power float_power": (
        lambda g, x, y: g * (y * x ** where(y == 0, 1, y - 1)),
        lambda g, x, out: g * (out * np.log(where(x == 0, 1, x))),
    ),
    "sqrt": (lambda g, out: g * 0.5 / out,),
    "cbrt": (lambda g, out: g / (np.square(out) * 3),),
    "hypot": (lambda g, x, out: g * _ratio(x, out), lambda g, y, out: g * _ratio(y, out)),
    "exp": (lambda g, out: g * out,),
    "exp2": (lambda g, out: g * (out * _LN2),),
    "expm1 scipy.special.expm1": (lambda g, x: g * np.exp(x),),
    "log": (lambda g, x: g / x,),
    "log2": (lambda g, x: g / (x * _LN2),),
    "log10": (lambda g, x: g / (x * _LN10),),
    "log1p scipy.special.log1p": (lambda g, x: g / (x + 1),),
    "logaddexp": (lambda g, x, out: g * np.exp(x - out), lambda g, y, out: g * np.exp(y - out)),
    "logaddexp2": (lambda g, x, out: g * np.exp2(x - out), lambda g, y, out: g * np.exp2(y - out)),
    "sinh": (lambda g, x: g * np.cosh(x),),
    "cosh": (lambda g, x: g * np.sinh(x),),
    "arcsin": (lambda g, x: g / np.sqrt((1 - x) * (1 + x)),),
    "arccos": (lambda g, x: -g / np.sqrt((1 - x) * (1 + x)),),
    "arccosh": (lambda g, x: g / np.sqrt((x - 1) * (x + 1)),),
    "arctanh": (lambda g, x: g / ((1 - x) * (1 + x)),),
    "arctan2": (lambda g, x, y: g * (y / (x * x + y * y)), lambda g, x, y: -g * (x / (x * x + y * y))),
    "scipy.special.logit": (lambda g, x: g / (x * (1 - x)),),
    "scipy.special.erfinv": (lambda g, out: g / _bell(out),),
    "scipy.special.ndtri": (lambda g, out: g * np.exp(-_normal_log_density(out)),),
    "scipy.special.gammaln math.lgamma": (lambda g, x: g * _special("psi", x),),
    "scipy.special.gamma math.gamma": (lambda g, x, out: g * (out * _special("psi", x)),),
    "scipy.special.betaln": (
        lambda g, x, y: g * (_special("psi", x) - _special("psi", x + y)),
        lambda g, x, y: g * (_special("psi", y) - _special("psi", x + y)),
    ),
    "scipy.special.entr": (lambda g, x: -g * (np.log(x) + 1),),
    "scipy.special.rel_entr": (lambda g, x, y: g * (np.log(x / y) + 1), lambda g, x, y: -g * (x / y)),
    "scipy.special.xlogy": (lambda g, y: g * np.log(y), lambda g, x, y: g * _ratio(x, y)),
    "scipy.special.xlog1py": (lambda g, y: g * np.log1p(y), lambda g, x, y: g * _ratio(x, y + 1)),
}
_STEPWISE: Formulas = {"ceil floor rint sign spacing trunc": (None,), "floor_divide": (None, None)}

FORMULAS = {name: row for names, row in (_REGULAR | _SINGULAR | _STEPWISE).items() for name in names.split()}
_SINGULAR_NAMES = frozenset(name for names in _SINGULAR for name in names.split())
_SEARCH_DEPTH = 4
# Their formulas are the complex derivatives too.
_ANALYTIC = frozenset(
    str.split(
        """add subtract multiply negative positive where square divide reciprocal power sqrt exp exp2 expm1 log log2
        log10 log1p sin cos tan sinh cosh tanh arcsin arccos arctan arctanh"""
    )
)


def _ratio(x: Any, y: Any) -> Any:
    return x / where((x == 0) & (y == 0), 1, y)


def is_flat_in(op: Op, index: int) -> bool:
    """Whether the op's derivative by an operand is zero wherever there is one."""
    formulas = FORMULAS.get(name_of(op))
    return formulas is not None and formulas[index] is None and not (name_of(op) == "sign" and is_complex(op))


def _is_singular(op: Op) -> bool:
    name = name_of(op)
    if name == "divide":
        return not _is_nonzero(op.operands[1])
    if name == "power" and (exponent := number(op.operands[1])) is not None:
        return not (exponent >= 0 and exponent % 1 == 0)
    return name in _SINGULAR_NAMES


def _is_nonzero(value: Value) -> bool:
    """A constant, or the denominator of a logistic function."""
    terms = operands_if(value, "add")
    is_logistic = any((number(a) or 0) > 0 and name_of(b.op) == "exp" for a, b in zip(terms, terms[::-1]))
    return is_logistic or bool(number(value))


def comes_from_singularity(value: Value, unknown: Container[Value], depth: int = _SEARCH_DEPTH) -> bool:
    """The values in `unknown` come from outside the Program, and so may."""
    op = value.op
    if value in unknown:
        return True
    if op is None or not depth or not (op.primitive is primitives.elementwise or op.primitive.role is Role.VIEW):
        return False
    sources = op.operands[:1] if name_of(op) == "divide" else op.operands
    return _is_singular(op) or any(comes_from_singularity(source, unknown, depth - 1) for source in sources)


def _needs(formula: Callable[..., Any]) -> tuple[str, ...]:
    return formula.__code__.co_varnames[1 : formula.__code__.co_argcount]


def _is_square(op: Op) -> bool:
    name, (x, *others) = name_of(op), op.operands
    return (name == "multiply" and others[0] is x) or (name == "power" and number(others[0]) == 2)


def _elementwise(step: Step) -> Gradients:
    op, name = step.op, "square" if _is_square(step.op) else op_name(step.op)
    if op.primitive is primitives.host and op.operands[0].dtype != op.result.dtype:
        refuse(op)
    if is_complex(op) and name in ("absolute", "conjugate"):
        yield 0, _not_analytic(step, name)
        return
    if name not in _ANALYTIC:
        require_real(op)
    g = Term(conjugate(step.cotangent))
    for index in [0] if name == "square" else step.wanted():
        formula = FORMULAS[name][index]
        if formula is None:
            continue
        places = ["xy".find(needed) for needed in _needs(formula)]
        gradient = formula(g, *(Term(step.result() if place < 0 else step.operand(place)) for place in places))
        is_selection = name_of(op) in ("where", "maximum", "minimum")
        may_be_nan = _is_singular(op) or any(map(step.may_be_infinite, range(len(op.operands))))
        if places and may_be_nan and not is_selection:
            # What the result does not depend on has no gradient, as on the side that `where` leaves out.
            gradient = where(np.isnan(gradient) & (g == 0), 0, gradient)
        is_spread = is_array(gradient.x) and not op.operands[index].tensor.is_array
        yield index, conjugate(total(gradient.x, range(gradient.x.ndim)) if is_spread else gradient.x)


def _not_analytic(step: Step, name: str) -> Any:
    if name == "conjugate":
        return conjugate(step.cotangent)
    size = Term(step.result())
    scale = where(size == 0, 0, Term(step.cotangent) / size)
    return elementwise("multiply", cast(scale.x, step.op.operands[0].dtype), step.operand(0))


RULES.update(dict.fromkeys(FORMULAS, _elementwise))
