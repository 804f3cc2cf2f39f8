"""Rules that use the known ranges of integers."""

from __future__ import annotations

from dy2static.ir import primitives
from dy2static.ir.analysis.queries import name_of, number
from dy2static.ir.analysis.ranges import OPPOSITE, is_index
from dy2static.ir.builder import constant
from dy2static.ir.functions import OVERFLOW_TESTS
from dy2static.ir.passes.simplifier import Outcome, Rules, Simplifier
from dy2static.ir.program import Op

rules = Rules()


@rules.on(*OPPOSITE)
def decided_comparison(s: Simplifier, op: Op) -> Outcome:
    if all(map(is_index, op.operands)):
        a, b = map(s.ranges.form, op.operands)
        for relation, answer in ((name_of(op), True), (OPPOSITE[name_of(op)], False)):
            if s.ranges.holds(relation, a, b):
                return constant(answer)
    return None


@rules.on("where")
def choice_of_extreme(s: Simplifier, op: Op) -> Outcome:
    """`a if a < b else b`, which is how Python's `min` and `max` are staged. Floats differ at NaN."""
    test, a, b = op.operands
    relation = name_of(test.op)
    if test.op is None or not relation.startswith(("less", "greater")) or not is_index(op.result):
        return None
    if not all(map(is_index, test.op.operands)):
        return None
    left, right, chosen, other = map(s.ranges.form, (*test.op.operands, a, b))
    for gap, takes_left in ((left - right, True), (right - left, False)):
        if gap == chosen - other:
            return s.recompute(op, "minimum" if relation.startswith("less") == takes_left else "maximum", a, b)
    return None


@rules.on("maximum", "minimum")
def decided_extreme(s: Simplifier, op: Op) -> Outcome:
    if is_index(op.result):
        for larger, smaller in (op.operands, op.operands[::-1]):
            if s.ranges.proves(s.ranges.form(larger) - s.ranges.form(smaller)):
                return larger if name_of(op) == "maximum" else smaller
    return None


@rules.on(*OVERFLOW_TESTS)
def no_overflow(s: Simplifier, op: Op) -> Outcome:
    exact = s.ranges.exact(name_of(op).removesuffix("_overflows"), *map(s.ranges.form, op.operands))
    return constant(False) if s.ranges.fits(exact) else None


@rules.on("check_index")
def index_in_bounds(s: Simplifier, op: Op) -> Outcome:
    index, length = op.operands
    span = s.ranges.span(index)
    if span is None:
        return None
    (low, high), size = span, s.ranges.form(length)
    if s.ranges.proves(low) and s.ranges.proves(size - high - 1):
        return s.forward(op, index)
    if s.ranges.proves(-high - 1) and s.ranges.proves(size + low):
        return s.recompute(op, "add", index, length)
    return None


@rules.on("check_index")
def check_packed_indices(s: Simplifier, op: Op) -> Outcome:
    """One at a time, each may be known to be in bounds."""
    indices, length = op.operands
    scalars = s.earlier_operands(indices, "pack")
    checked = [s.emit(primitives.check_index, index, length, **op.attrs) for index in scalars]
    return s.become(op, primitives.pack, *checked) if checked else None


@rules.on("floor_divide", "remainder")
def division_by_power_of_two(s: Simplifier, op: Op) -> Outcome:
    """Shifts and masks round down, as Python does, so the sign does not matter."""
    a, divisor = op.operands[0], number(op.operands[1])
    if a.dtype.kind not in "iu" or divisor is None or divisor <= 0 or divisor.bit_count() != 1:
        return None
    if name_of(op) == "remainder":
        return s.recompute(op, "bitwise_and", a, constant(a.dtype.type(divisor - 1)))
    return s.recompute(op, "right_shift", a, constant(a.dtype.type(divisor.bit_length() - 1)))


@rules.on("remainder")
def remainder_of_smaller(s: Simplifier, op: Op) -> Outcome:
    a, b = op.operands
    span = s.ranges.span(a) if is_index(b) else None
    if span is not None and s.ranges.proves(span[0]) and s.ranges.proves(s.ranges.form(b) - span[1] - 1):
        return s.forward(op, a)
    return None
