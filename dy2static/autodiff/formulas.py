"""The derivatives of elementwise functions. Each avoids overflow on the way to a slope that fits."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from dy2static.autodiff.annihilation import through_idle
from dy2static.autodiff.emitting import staged
from dy2static.autodiff.refusals import is_complex
from dy2static.autodiff.terms import Term, apply, where
from dy2static.ir import primitives
from dy2static.ir.analysis.queries import name_of, number
from dy2static.ir.naming import IDLE, is_marked, op_name
from dy2static.ir.program import Op, Value
from dy2static.ops.core.broadcasting import unwrap_0d
from dy2static.ops.core.casting import cast
from dy2static.ops.core.symbols import Result, Symbol, tensor_of


def _special(name: str, *operands: Any) -> Any:
    return apply(f"scipy.special.{name}", *operands)


def _trigamma(x: Term) -> Term:
    return Term(cast(unwrap_0d(staged("scipy.special.polygamma")(1, x.x)), tensor_of(x.x).dtype))


def _first_order_slope(first: Term, zeroth: Term, x: Term) -> Term:
    """That of a Bessel function of order 1."""
    slope: Term = where(x == 0, 0.5, zeroth - first / x)
    return slope


def _share(g: Any, loses: Any, ties: Any) -> Any:
    return where(loses, 0, where(ties, g * 0.5, g))


def _ratio(x: Any, y: Any) -> Any:
    return x / where((x == 0) & (y == 0), 1, y)


def _bell(x: Any) -> Any:
    return np.exp(-np.square(x)) * (2 / math.sqrt(math.pi))


def _normal_log_density(x: Any) -> Any:
    return np.square(x) * -0.5 - math.log(2 * math.pi) / 2


def _log_ndtr_slope(x: Any, out: Any) -> Any:
    """Far to the left the two logarithms cancel, and the asymptotic series takes over."""
    small = np.square(1 / x)
    series = -x * (1 + small * (1 + small * (-2 + small * (10 + small * -74))))
    return where(x < -25, series, np.exp(_normal_log_density(x) - out))


def _logistic(x: Any) -> Any:
    return 1 / (1 + np.exp(-x))


def _arctan(g: Any, x: Any) -> Any:
    is_large = (abs(x) > 1e4) & np.isfinite(x)
    scale = where(is_large, x, 1)
    return g / scale / (1 / scale + x * where(is_large, 1, x))


def _over_squares(g: Any, x: Any, y: Any) -> Any:
    """`g * x / (x**2 + y**2)`."""
    radius = np.hypot(x, y)
    return g * where(np.isinf(radius), 0, x / radius) / radius


def _power_by_base(g: Any, x: Any, y: Term) -> Any:
    if type(y.x) is not Symbol and np.isfinite(y.x):
        return g * (y * x ** (y - 1) if y.x else 0)
    # At `y == 0` the slope is zero, but its own slope by `y` is `1 / x`.
    lower = where((y == 0) & ~(abs(x) >= np.finfo(tensor_of(x.x).dtype).tiny.item()), 1, x) ** (y - 1)
    return g * (where(np.isinf(y) & (lower == 0), 0, y) * lower)


def _power_by_exponent(g: Any, x: Any, out: Any) -> Any:
    return g * (out * np.log(where((x == 0) | (np.isinf(x) & (out == 0)), 1, x)))


_LN2, _LN10 = math.log(2), math.log(10)

# A formula for each operand, or None where it has no gradient. Its parameters name what it needs: the cotangent
# `g`, the operands `x` and `y`, and the result `out`.
_ROWS: dict[str, tuple[Callable[..., Any] | None, ...]] = {
    "add": (lambda g: g, lambda g: g),
    "subtract": (lambda g: g, lambda g: -g),
    "multiply": (lambda g, y: g * y, lambda g, x: g * x),
    "negative": (lambda g: -g,),
    "positive conjugate": (lambda g: g,),
    "nextafter": (lambda g: g, None),
    "square": (lambda g, x: g * (x * 2),),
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
    "arctan": (_arctan,),
    "arcsinh": (lambda g, x: g / np.hypot(x, 1),),
    "scipy.special.expit": (lambda g, out: g * (out * (1 - out)),),
    "scipy.special.log_expit": (lambda g, x: g * _logistic(-x),),
    "scipy.special.erf math.erf": (lambda g, x: g * _bell(x),),
    "scipy.special.erfc math.erfc": (lambda g, x: -g * _bell(x),),
    "scipy.special.ndtr": (lambda g, x: g * np.exp(_normal_log_density(x)),),
    "scipy.special.log_ndtr": (lambda g, x, out: g * _log_ndtr_slope(x, out),),
    "scipy.special.i0": (lambda g, x: g * _special("i1", x),),
    "scipy.special.j0": (lambda g, x: -g * _special("j1", x),),
    "scipy.special.i1": (lambda g, x, out: g * _first_order_slope(out, _special("i0", x), x),),
    "scipy.special.j1": (lambda g, x, out: g * _first_order_slope(out, _special("j0", x), x),),
    "scipy.special.psi": (lambda g, x: g * _trigamma(x),),
    "divide": (lambda g, y: g / y, lambda g, y, out: -(g * out) / y),
    "reciprocal": (lambda g, out: -(g * out) * out,),
    "power float_power": (_power_by_base, _power_by_exponent),
    "sqrt": (lambda g, out: g * 0.5 / out,),
    "cbrt": (lambda g, out: g / (np.square(out) * 3),),
    "hypot": (lambda g, x, out: g * _ratio(x, out), lambda g, y, out: g * _ratio(y, out)),
    "exp": (lambda g, out: g * out,),
    "exp2": (lambda g, out: g * (out * _LN2),),
    "expm1 scipy.special.expm1": (lambda g, x: g * np.exp(x),),
    "log": (lambda g, x: g / x,),
    "log2": (lambda g, x: g / _LN2 / x,),
    "log10": (lambda g, x: g / _LN10 / x,),
    "log1p scipy.special.log1p": (lambda g, x: g / (x + 1),),
    "logaddexp": (lambda g, x, y: g * _logistic(x - y), lambda g, x, y: g * _logistic(y - x)),
    "logaddexp2": (lambda g, x, y: g / (1 + np.exp2(y - x)), lambda g, x, y: g / (1 + np.exp2(x - y))),
    "sinh": (lambda g, x: g * np.cosh(x),),
    "cosh": (lambda g, x: g * np.sinh(x),),
    "arcsin": (lambda g, x: g / np.sqrt((1 - x) * (1 + x)),),
    "arccos": (lambda g, x: -g / np.sqrt((1 - x) * (1 + x)),),
    "arccosh": (lambda g, x: g / (np.sqrt(x - 1) * np.sqrt(x + 1)),),
    "arctanh": (lambda g, x: g / ((1 - x) * (1 + x)),),
    "arctan2": (lambda g, x, y: _over_squares(g, y, x), lambda g, x, y: _over_squares(-g, x, y)),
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
    "scipy.special.rel_entr": (lambda g, x, y: g * (np.log(x) - np.log(y) + 1), lambda g, x, y: -g * _ratio(x, y)),
    "scipy.special.xlogy": (lambda g, y: g * np.log(y), lambda g, x, y: g * _ratio(x, y)),
    "scipy.special.xlog1py": (lambda g, y: g * np.log1p(y), lambda g, x, y: g * _ratio(x, y + 1)),
    "ceil floor rint sign spacing trunc": (None,),
    "floor_divide": (None, None),
}
FORMULAS = {name: row for names, row in _ROWS.items() for name in names.split()}

# Their formulas are the complex derivatives too.
ANALYTIC = frozenset(
    str.split(
        """add subtract multiply negative positive where square divide reciprocal power sqrt exp exp2 expm1 log log2
        log10 log1p sin cos tan sinh cosh tanh arcsin arccos arctan arctanh"""
    )
)


# The slope of each, times its value, tends to this as the value tends to zero.
ROOTS = {"sqrt": 0.5, "arccos": -1.0, "arccosh": 1.0}
# Each is a linear function plus this multiple of `abs(x - y)`.
EXTREMES = {"maximum": 0.5, "fmax": 0.5, "minimum": -0.5, "fmin": -0.5}
MAGNITUDES = ("absolute", "fabs", "copysign", "hypot")
POWERS = ("power", "float_power")


def is_flat_in(op: Op, index: int) -> bool:
    """Whether the op's derivative by an operand is zero wherever there is one."""
    if op.primitive in (primitives.custom_vjp, primitives.checkpoint):
        return not 0 <= index - op.attrs["results"] < op.attrs["inputs"]
    formulas = FORMULAS.get(name_of(op))
    return formulas is not None and formulas[index] is None and not (name_of(op) == "sign" and is_complex(op))


def formula_name(op: Op) -> str:
    """Squares and square roots go by one name, however they are spelled."""
    name = op_name(op)
    if name == "multiply" and op.operands[0] is op.operands[1]:
        return "square"
    return {2: "square", 0.5: "sqrt"}.get(number(op.operands[1]), name) if name in POWERS else name


def is_kink(op: Op) -> bool:
    """Whether the op has a point at which its slope jumps or is infinite, though what is made of it may be smooth."""
    return formula_name(op) in (*MAGNITUDES, *ROOTS, *EXTREMES)


def arguments_for(
    formula: Callable[..., Term], operand: Callable[[int], Result], result: Callable[[], Result]
) -> list[Term]:
    """Those after the first, which the names of its parameters ask for."""
    places = ["xy".find(needed) for needed in formula.__code__.co_varnames[1 : formula.__code__.co_argcount]]
    return [Term(result() if place < 0 else operand(place)) for place in places]


def slope_of(op: Op, index: int, seen: Callable[[Value], Result]) -> Term:
    """By one operand. `seen` gives what one of the op's values held."""
    formula, one = FORMULAS[formula_name(op)][index], Term(op.result.dtype.type(1))
    assert formula is not None
    if is_marked(op.operands[0], IDLE):
        return Term(through_idle(seen(op.operands[0]), seen(op.operands[2]), one.x))
    slope: Term = formula(one, *arguments_for(formula, lambda at: seen(op.operands[at]), lambda: seen(op.result)))
    return slope
