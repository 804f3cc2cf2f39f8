"""What the rules need to know of the ops around a kink: a tie, or the zero of `abs`, `hypot` or a root.

The slope there is infinite or jumps, though the whole may be smooth, as a squared norm is.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from dy2static.autodiff.activity import Activity
from dy2static.autodiff.formulas import EXTREMES, FORMULAS, formula_name, is_flat_in, slope_of
from dy2static.autodiff.markers import is_stop
from dy2static.autodiff.memory import MemoryUse
from dy2static.autodiff.refusals import is_complex
from dy2static.autodiff.tape import ForwardValues
from dy2static.autodiff.terms import Term, where
from dy2static.ir import primitives
from dy2static.ir.analysis.queries import name_of, number, operands_if
from dy2static.ir.naming import ROUGH, is_marked
from dy2static.ir.program import Op, Value
from dy2static.ops.core.broadcasting import unwrap_0d
from dy2static.ops.core.casting import cast
from dy2static.ops.core.symbols import to_value, wrap

_PIECEWISE_LINEAR = frozenset(
    str.split("add subtract negative positive conjugate where maximum minimum fmax fmin absolute fabs")
)
_SPELLED = ("elementwise", "cast", "reduce", "item", "slice", "broadcast")
_DEEPEST, _DEEPEST_SPELLING = 100, 6


def steep_values(active: Activity, *, is_open: bool) -> Callable[[Value], bool]:
    """The values that may be zero under a root, which makes their cotangents infinite.

    If the region `is_open`, roots may yet be taken of its outputs.
    """
    radicands = [op.operands[0] for op in active.region.ops if _is_root(op)]
    return active.upstream([*radicands, *(active.region.top.yields if is_open else ())], _passes_infinity)


def is_norm(root: Op, active: Activity) -> bool:
    is_under = active.upstream(root.operands[:1], _passes_infinity)
    return _gives_squares(root) or any(_gives_squares(op) and is_under(op.result) for op in active.region.ops)


def _gives_squares(op: Op) -> bool:
    if op.primitive is primitives.matmul:
        return op.result.tensor.shape[-2:] == (1, 1)
    return formula_name(op) in ("square", "scipy.spatial.distance.cdist")


def _is_root(op: Op) -> bool:
    name = formula_name(op)
    return name == "sqrt" or (name in ("power", "float_power") and (number(op.operands[1]) or 0).real < 1)


def _passes_infinity(op: Op) -> bool:
    """Whether the op can give zero by a slope that is not zero."""
    if op.primitive is not primitives.elementwise:
        return op.primitive is not primitives.matmul
    if name_of(op) == "add":
        return not any((number(operand) or 0).real > 0 for operand in op.operands)
    return formula_name(op) in _PIECEWISE_LINEAR | {"multiply", "divide"}


def rates(op: Op, active: Activity) -> dict[Value, float]:
    """The results that have their kink where this op has, and how each grows with the distance from it."""
    sides = _sides(op, active.memory)
    kin = (
        {*EXTREMES, "absolute", "fabs"} if name_of(op) in (*EXTREMES, "absolute", "fabs") else {name_of(op)} - {"host"}
    )
    others = (other for other in active.region.home(op).ops if name_of(other) in kin and other.result in active)
    found = [op, *(other for other in others if _sides(other, active.memory) == sides)]
    return {other.result: EXTREMES.get(name_of(other), 1) for other in found}


def _sides(op: Op, memory: MemoryUse) -> set[Hashable]:
    """The two numbers that are equal at the kink."""
    spell = functools.partial(_spelling, memory)
    if name_of(op) in EXTREMES:
        return set(map(spell, op.operands))
    if name_of(op) not in ("absolute", "fabs") or is_complex(op):
        return {spell(op.result)}
    return set(map(spell, operands_if(op.operands[0], "subtract"))) or {spell(op.operands[0]), 0}


def _spelling(memory: MemoryUse, value: Value, depth: int = _DEEPEST_SPELLING) -> Hashable:
    """The same for an expression that is written twice."""
    op = value.op
    if op is not None and depth and op.primitive.name in _SPELLED and not any(map(memory.is_written, op.operands)):
        return op.primitive.name, *op.attrs.values(), *(_spelling(memory, each, depth - 1) for each in op.operands)
    known: Hashable = number(value)
    return value if known is None else known


class Curvature:
    """The derivative of an op's cotangent by the distance from its kink, element by element.

    It is followed through elementwise ops. It is NaN where other ops may add to it, and no zero slope prevents that.
    """

    def __init__(self, kink: Op, active: Activity, values: ForwardValues) -> None:
        region, memory = active.region, active.memory
        self._rank, self._region, self._values = kink.result.tensor.ndim, region, values
        seeds = rates(kink, active)
        self._tangents: dict[Value, Any] = {value: value.dtype.type(rate) for value, rate in seeds.items()}
        self._is_reached = is_reached = active.downstream(list(seeds))
        self._near = set(seeds)  # what is computed from them by elementwise ops alone
        self._is_curved = self._is_curved_afar = False
        for op in region.ops:
            reached = list(filter(is_reached, op.operands))
            if not reached or op.blocks or not any(result in active for result in op.results):
                continue
            is_near = self._is_pointwise(op) and region.home(op) is region.home(kink)
            if is_near := is_near and not self._near.isdisjoint(reached) and not any(map(memory.is_written, reached)):
                self._near.add(op.result)
            if _is_nonlinear(op, is_reached):
                self._is_curved = True
                self._is_curved_afar |= not (is_near and self._near.issuperset(reached))
        self._originals = values.originals()

    def of(self, cotangent: Any) -> Any:
        """None stands for zero."""
        return self._tangent(to_value(cotangent), _DEEPEST) if self._is_curved else None

    def _is_pointwise(self, op: Op) -> bool:
        is_simple = op.primitive in (primitives.elementwise, primitives.cast) and not is_complex(op)
        return is_simple and op.result.tensor.ndim == self._rank

    def _tangent(self, value: Value, depth: int) -> Any:
        value = self._originals.get(value, value)
        if value not in self._tangents:
            self._tangents[value] = self._find_tangent(value, depth)
        return self._tangents[value]

    def _find_tangent(self, value: Value, depth: int) -> Any:
        op, unknown = value.op, value.dtype.type(np.nan) if value.dtype.kind in "fc" else None
        if unknown is None or is_stop(value) or number(value) is not None:
            return None
        if value in self._near:
            assert op is not None
            return self._chained(op, functools.partial(self._values.seen_by, op), depth) if depth else unknown
        if self._region.holds(value):
            return unknown if self._is_reached(value) else None
        if op is not None and self._is_pointwise(op):
            return self._chained(op, wrap, depth) if depth else unknown
        is_buffer = name_of(op) in ("copy", "item")  # terms may have been added into it
        return unknown if self._is_curved_afar or is_buffer else None

    def _chained(self, op: Op, seen: Callable[[Value], Any], depth: int) -> Any:
        if op.primitive is primitives.cast or is_marked(op.operands[0], ROUGH):
            tangent = self._tangent(op.operands[-1], depth - 1)
            return None if tangent is None else cast(tangent, op.result.dtype)
        terms = []
        for index, operand in enumerate(op.operands[: 1 if formula_name(op) == "square" else None]):
            tangent = None if is_flat_in(op, index) else self._tangent(operand, depth - 1)
            if tangent is None:
                continue
            is_known = name_of(op) in FORMULAS and operand.tensor.ndim == op.result.tensor.ndim
            if not is_known and name_of(op) not in ("multiply", "divide"):
                return op.result.dtype.type(np.nan)
            if is_known:
                slope = Term(unwrap_0d(slope_of(op, index, seen).x))
            else:  # a scalar factor, whose gradient would be summed
                slope = Term(seen(op.operands[1 - index]))
                tangent = op.result.dtype.type(np.nan)
            terms.append(where((slope == 0) | (Term(tangent) == 0), 0, slope * Term(tangent)))
        return functools.reduce(np.add, terms).x if terms else None


def _is_nonlinear(op: Op, is_reached: Callable[[Value], bool]) -> bool:
    name = name_of(op)
    if name in ("multiply", "matmul"):
        return all(map(is_reached, op.operands))
    if name == "divide":
        return is_reached(op.operands[1])
    if op.primitive is primitives.elementwise:
        return name not in _PIECEWISE_LINEAR
    is_opaque = op.primitive in (primitives.host, primitives.custom_vjp)
    return is_opaque or op.attrs.get("function") == "multiply"
