"""Rules for elementwise ops and casts. Those on floats keep NaN, infinity and signed zero."""

from __future__ import annotations

import math
import operator

import numpy as np

from dy2static.ir import primitives
from dy2static.ir.analysis.queries import is_approximate, is_array, is_static, name_of, number, operands_if
from dy2static.ir.analysis.ranges import is_index
from dy2static.ir.builder import constant, identity, is_scalar
from dy2static.ir.passes.simplifier import Outcome, Rules, Simplifier
from dy2static.ir.program import Constant, Op, Value
from dy2static.ir.types import BOOL

rules = Rules()

_LARGEST_FOLDED = 4096  # elements; a constant is compiled into the machine code
_FOLDABLE = """elementwise cast check_index item slice transpose reshape complex_part reinterpret gather reduce
    arg_extreme matmul"""
_ON_BOOLS = {"bitwise_and": "logical_and", "bitwise_or": "logical_or", "invert": "logical_not"}
_ON_BOOLS |= {"bitwise_xor": "logical_xor", "not_equal": "logical_xor"}


def like(model: Value, data: float) -> Constant:
    return constant(model.dtype.type(data))


@rules.on(*_FOLDABLE.split())
def fold_constants(s: Simplifier, op: Op) -> Outcome:
    """An op that fails is left to fail at run time, and a math function to the back end, for its own bits."""
    data = [operand.data for operand in op.operands if isinstance(operand, Constant)]
    result = op.result.tensor
    if len(data) < len(op.operands) or not is_static(result.shape) or is_approximate(op):
        return None
    if result.is_array and (
        math.prod(np.array(result.shape).tolist()) > _LARGEST_FOLDED or not s.is_private(op.result)
    ):
        return None
    try:
        with np.errstate(all="ignore"):
            folded = op.primitive.evaluate(*data, **op.attrs)
    except (IndexError, ValueError):
        return None
    if result.is_array and folded.shape != result.shape:
        return None
    return Constant(result, folded.copy() if result.is_array else folded)


@rules.on("add", "multiply", "logical_and", "logical_or", "logical_xor", "add_overflows", "multiply_overflows")
def constant_goes_last(s: Simplifier, op: Op) -> Outcome:
    a, b = op.operands
    return s.recompute(op, name_of(op), b, a) if number(a) is not None and number(b) is None else None


@rules.on(*_ON_BOOLS)
def bitwise_on_bools(s: Simplifier, op: Op) -> Outcome:
    return s.recompute(op, _ON_BOOLS[name_of(op)], *op.operands) if op.operands[0].dtype == BOOL else None


@rules.on("logical_and", "logical_or")
def and_or_of_known(s: Simplifier, op: Op) -> Outcome:
    a, b = op.operands
    neutral = name_of(op) == "logical_and"
    if a.dtype != BOOL:
        return None
    if a is b or number(b) is neutral:
        return s.forward(op, a)
    if is_scalar(a) and is_scalar(b):
        are_opposite = a in operands_if(b, "logical_not") or b in operands_if(a, "logical_not")
        if are_opposite or number(b) is (not neutral):
            return constant(not neutral)
    return None


@rules.on("where")
def decided_choice(s: Simplifier, op: Op) -> Outcome:
    test, a, b = op.operands
    chosen = a if identity(a) == identity(b) else {True: a, False: b}.get(number(test))
    if chosen is not None and is_array(chosen) == is_array(op.result):
        return s.forward(op, chosen)
    negated = s.earlier_operands(test, "logical_not")
    return s.recompute(op, "where", negated[0], b, a) if negated and negated[0].dtype == BOOL else None


@rules.on("where")
def choice_of_flags(s: Simplifier, op: Op) -> Outcome:
    """As `and`, `or` and `not`, a choice between bools tells what holds where it is true."""
    test, a, b = op.operands
    if a.dtype != BOOL or is_array(op.result):
        return None
    if number(b) is False or b is test:
        return s.compute("logical_and", test, a)
    if number(a) is True or a is test:
        return s.compute("logical_or", test, b)
    if number(b) is True:
        return s.compute("logical_or", s.compute("logical_not", test), a)
    return s.compute("logical_and", s.compute("logical_not", test), b) if number(a) is False else None


@rules.on("add", "subtract", "multiply", "divide", "floor_divide", "power")
def neutral_operand(s: Simplifier, op: Op) -> Outcome:
    """For floats the neutral addend is -0.0, since -0.0 + 0.0 is 0.0. A complex infinity times 1 has a NaN."""
    a, b = op.operands
    name, kind, known = name_of(op), a.dtype.kind, number(b)
    if kind not in "iuf" or known != (0 if name in ("add", "subtract") else 1):
        return None
    if kind == "f" and (name == "floor_divide" or (math.copysign(1, known) < 0) != (name == "add")):
        return None
    return s.forward(op, a)


@rules.on("divide")
def divide_by_power_of_two(s: Simplifier, op: Op) -> Outcome:
    """Exact. By any other reciprocal, 3 / 10 would stop being 0.3."""
    a, b = op.operands
    divisor = number(b)
    if a.dtype.kind != "f" or divisor is None or abs(math.frexp(divisor)[0]) != 0.5:
        return None
    if not float(np.finfo(a.dtype).smallest_normal) <= abs(divisor):
        return None
    return s.recompute(op, "multiply", a, like(a, 1 / divisor))


@rules.on("power")
def small_whole_power(s: Simplifier, op: Op) -> Outcome:
    """For floats only a square, since `pow` rounds once. NumPy squares complex numbers this way too."""
    base, exponent = op.operands[0], number(op.operands[1])
    if exponent not in range(2, 9 if base.dtype.kind in "iu" else 3) or base.dtype == np.float16:
        return None
    half, is_odd = divmod(int(exponent.real), 2)
    root = s.compute("power", base, like(base, half)) if half > 1 else base
    return s.recompute(op, "multiply", s.compute("square", root), base) if is_odd else s.recompute(op, "square", root)


@rules.on("power")
def reciprocal_power(s: Simplifier, op: Op) -> Outcome:
    base, exponent = op.operands[0], number(op.operands[1])
    return s.recompute(op, "divide", like(base, 1), base) if base.dtype.kind == "f" and exponent == -1 else None


@rules.on("less", "less_equal", "greater", "greater_equal")
def modulus_against_constant(s: Simplifier, op: Op) -> Outcome:
    """`abs(z) < c` needs no root. The bound is where the rounded root of the square would cross c."""
    modulus, limit, name = op.operands[0], number(op.operands[1]), name_of(op)
    inner = s.earlier_operands(modulus, "absolute")
    if not inner or inner[0].dtype.kind != "c" or limit is None or not 1e-15 < limit < 1e15 or s.uses[modulus] != 1:
        return None
    (z,), bound = inner, modulus.dtype.type(limit) ** 2
    is_below = operator.lt if name in ("less", "greater_equal") else operator.le
    while is_below(np.sqrt(bound), limit):
        bound = np.nextafter(bound, np.inf)
    while not is_below(np.sqrt(bound), limit):
        bound = np.nextafter(bound, 0)
    square = s.emit(primitives.cast, s.compute("multiply", z, s.compute("conjugate", z)), dtype=modulus.dtype)
    if name.startswith("less"):
        return s.recompute(op, "less_equal", square, constant(bound))
    # An infinite part makes the modulus infinite, even beside a NaN.
    return s.recompute(op, "logical_or", s.compute("greater", square, constant(bound)), s.compute("isinf", z))


@rules.on("maximum", "minimum")
def carried_operand_goes_last(s: Simplifier, op: Op) -> Outcome:
    """Each iteration of a loop then waits for one comparison, not two. On integers the order does not matter."""
    if not is_index(op.result):
        return None
    name = name_of(op)
    for nested, outer in (op.operands, op.operands[::-1]):
        inner = operands_if(nested, name)
        early = [value for value in inner if not _is_carried(s, value)]
        if len(early) == 1 and s.uses[nested] == 1 and not _is_carried(s, outer):
            return s.recompute(op, name, s.compute(name, *early, outer), *(v for v in inner if v not in early))
    return None


def _is_carried(s: Simplifier, value: Value, depth: int = 3) -> bool:
    operands = value.op.operands if value.op is not None and depth else ()
    return value in s.carried or any(_is_carried(s, operand, depth - 1) for operand in operands)


@rules.on("cast")
def needless_cast(s: Simplifier, op: Op) -> Outcome:
    """A cast to the same dtype, or back from one that holds every value."""
    (x,) = op.operands
    if x.dtype == op.result.dtype:
        return s.forward(op, x)
    source = s.earlier_operands(x, "cast")
    if source and source[0].dtype == op.result.dtype:
        is_lossless = source[0].dtype.kind in ("b", x.dtype.kind) and np.can_cast(source[0].dtype, x.dtype)
        return s.forward(op, source[0]) if is_lossless else None
    return None


@rules.on("check")
def passing_check(s: Simplifier, op: Op) -> Outcome:
    return () if number(op.operands[0]) else None
