"""Rules that compute on every element and select, where staging picks a mask's elements out first."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from dy2static.ir import primitives
from dy2static.ir.aliases import Aliases
from dy2static.ir.builder import constant
from dy2static.ir.passes.queries import CHEAP, count_uses, is_array, is_total, name_of
from dy2static.ir.passes.simplifier import Outcome, Rules, Simplifier
from dy2static.ir.program import Op, Program, Value
from dy2static.ir.types import INT64, DType, array_type

rules = Rules()

# The mask may be nearly empty, so the work on all elements must stay near that of finding the true ones.
_BUDGET = 64
_PRICES = dict.fromkeys(CHEAP | {"complex_part"}, 1) | {"divide": 3, "sqrt": 3, "reciprocal": 3}
_PRICES |= dict.fromkeys(("exp", "expm1", "log", "log1p", "log2", "log10", "tanh", "sin", "cos"), 16)


class _Dense:
    """The whole arrays behind values that have one element for each true one of a mask."""

    def __init__(self, s: Simplifier) -> None:
        self._s, self._budget = s, _BUDGET
        self._steps: dict[Value, Op] = {}  # operands before their users
        self.positions: Op | None = None

    def is_picked_by(self, array: Value, indices: Sequence[Value]) -> bool:
        """Whether `array[indices]` is `array[mask]`, with the same mask as the others.

        Positions found before a loop are cheaper to use in it than their mask is.
        """
        op = indices[0].op
        if op is None or op.primitive is not primitives.nonzero or list(indices) != op.results:
            return False
        shape, mask_shape = array.tensor.shape, op.operands[0].tensor.shape
        self.positions = self.positions or op
        is_whole = len(shape) == len(mask_shape) and all(map(self._s.are_equal, shape, mask_shape))
        return op is self.positions and is_whole and self._s.is_current(op) and self._s.is_in_this_block(op)

    def covers(self, value: Value) -> bool:
        op = value.op
        if not is_array(value) or value in self._steps:
            return True
        if op is None or not self._s.is_current(op):
            return False
        if op.primitive is primitives.gather:
            is_covered = self.is_picked_by(op.operands[0], op.operands[1:])
        else:
            self._budget -= _PRICES.get(name_of(op), _BUDGET + 1)
            is_covered = self._budget >= 0 and is_total(op) and all(map(self.covers, op.operands))
        self._steps[value] = op
        return is_covered

    def select(self, value: Value, otherwise: Value) -> Value:
        """Once `value` is covered: it where the mask is true, and `otherwise` elsewhere."""
        whole: dict[Value, Value] = {}
        for picked, op in self._steps.items():
            operands = [whole.get(operand, operand) for operand in op.operands]
            is_source = op.primitive is primitives.gather
            whole[picked] = operands[0] if is_source else self._s.emit(op.primitive, *operands, **op.attrs)
        assert self.positions is not None
        return self._s.compute("where", self.positions.operands[0], whole.get(value, value), otherwise)


@rules.on("scatter")
def masked_update(s: Simplifier, op: Op) -> Outcome:
    """`z[m] = f(z[m], c[m])` is `z[...] = where(m, f(z, c), z)`, for an elementwise f that cannot fail."""
    target, values, *indices = op.operands
    dense = _Dense(s)
    if op.attrs["function"] is None and dense.is_picked_by(target, indices) and dense.covers(values):
        return s.become(op, primitives.write, target, dense.select(values, target))
    return None


def _identity(function: str, dtype: DType) -> float | None:
    if function in ("add", "logical_or", "multiply", "logical_and"):
        return float(function in ("multiply", "logical_and"))
    if function not in ("maximum", "minimum") or dtype.kind not in "iuf":
        return None
    low, high = (-np.inf, np.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return low if function == "maximum" else high


@rules.on("reduce")
def masked_reduction(s: Simplifier, op: Op) -> Outcome:
    """`x[m].sum()` is `where(m, x, 0).sum()`. Not for complex products, where infinity times 1 has a NaN."""
    (x,), function = op.operands, op.attrs["function"]
    neutral, dense = _identity(function, x.dtype), _Dense(s)
    if neutral is None or x.tensor.ndim != 1 or (function, x.dtype.kind) == ("multiply", "c") or not dense.covers(x):
        return None
    filled = dense.select(x, constant(x.dtype.type(neutral)))
    return s.become(op, primitives.reduce, filled, function=function, axes=tuple(range(filled.tensor.ndim)))


def count_without_positions(program: Program, aliases: Aliases) -> bool:
    """Where only the number of a mask's true elements is wanted, sum the mask."""
    searches = {op for op in program.body.walk() if op.primitive is primitives.nonzero}
    uses = count_uses(program) if searches else defaultdict(int)
    unread = {op for op in searches if not any(uses[result] for result in op.results)}
    if not unread:
        return False
    counts: dict[Op | None, Value] = {}
    for block in program.blocks:
        kept: list[Op] = []
        for op in block.ops:
            if op in unread:
                kept += _count(op)
                counts[op] = kept[-1].result
                continue
            if op.primitive is primitives.dim and op.operands[0].op in counts:
                op.primitive, op.operands = primitives.cast, [counts[op.operands[0].op]]
                op.attrs = {"dtype": INT64, "kind": op.result.tensor.kind}
            kept.append(op)
        block.ops = kept
    return True


def _count(search: Op) -> list[Op]:
    mask = search.operands[0].tensor
    ones = Op(primitives.cast, search.operands, {"dtype": INT64}, [array_type(INT64, mask.shape)], (), search.position)
    attrs = {"function": "add", "axes": tuple(range(mask.ndim))}
    return [ones, Op(primitives.reduce, ones.results, attrs, [constant(np.int64(0)).type], (), search.position)]
