"""Rules that compute on every element and select, where staging picks a mask's elements out first."""

from __future__ import annotations

from collections.abc import Sequence

from dy2static.ir import primitives
from dy2static.ir.analysis.knowledge import Whole
from dy2static.ir.analysis.queries import CHEAP, is_array, name_of
from dy2static.ir.builder import constant
from dy2static.ir.passes.simplifier import Outcome, Rules, Simplifier
from dy2static.ir.primitives.folds import neutral_element
from dy2static.ir.program import Op, Value
from dy2static.ir.types import INT64, Dim

rules = Rules()

# The mask may be nearly empty, so the work on all elements must stay near that of finding the true ones.
_BUDGET = 64
_PRICES = dict.fromkeys(CHEAP, 1) | {"divide": 3, "sqrt": 3, "reciprocal": 3}
_PRICES |= dict.fromkeys(("exp", "expm1", "log", "log1p", "log2", "log10", "tanh", "sin", "cos"), 16)
_FILLED_KINDS = dict.fromkeys(("add", "logical_or", "logical_and"), "biufc")
_FILLED_KINDS |= {"multiply": "biuf", "maximum": "iuf", "minimum": "iuf"}


def _positions(s: Simplifier, array: Value, indices: Sequence[Value]) -> Op | None:
    """The `nonzero` op, if `array[indices]` is `array[mask]`."""
    op = indices[0].op
    if op is None or op.primitive is not primitives.nonzero or list(indices) != op.results:
        return None
    shape, mask_shape = array.tensor.shape, op.operands[0].tensor.shape
    return op if len(shape) == len(mask_shape) and all(map(s.are_equal, shape, mask_shape)) else None


def _whole(s: Simplifier, value: Value) -> Whole | None:
    op = value.op
    if op is None or not s.aliases.is_immutable(value):
        return None
    if op.primitive is primitives.complex_part and (whole := _whole(s, op.operands[0])) is not None:
        return whole._replace(array=s.emit(op.primitive, whole.array, **op.attrs))
    if op.primitive is primitives.gather and s.is_current(op):
        positions = _positions(s, op.operands[0], op.operands[1:])
        return None if positions is None else Whole(op.operands[0], positions, 0)
    return s.wholes.get(value)


def _can_select(s: Simplifier, positions: Op) -> bool:
    """Positions found before a loop are cheaper to use in it than their mask is."""
    return s.is_current(positions) and s.is_in_this_block(positions)


@rules.on("elementwise", "cast")
def compute_whole_too(s: Simplifier, op: Op) -> Outcome:
    """Replaces nothing. The whole array is made now, before its sources change, and is dead unless a rule wants it."""
    if not s.has_dims or not is_array(op.result) or name_of(op) not in _PRICES:
        return None
    wholes = {value: whole for value in op.operands if is_array(value) and (whole := _whole(s, value)) is not None}
    positions = {whole.positions for whole in wholes.values()}
    price = _PRICES[name_of(op)] + sum(whole.price for whole in wholes.values())
    if len(positions) == 1 and price <= _BUDGET and all(value in wholes for value in filter(is_array, op.operands)):
        operands = [wholes[value].array if value in wholes else value for value in op.operands]
        s.wholes[op.result] = Whole(s.emit(op.primitive, *operands, **op.attrs), positions.pop(), price)
    return None


@rules.on("scatter")
def masked_update(s: Simplifier, op: Op) -> Outcome:
    """`z[m] = f(z[m], c[m])` is `z[...] = where(m, f(z, c), z)`, for an elementwise f that cannot fail."""
    target, values, *indices = op.operands
    positions = _positions(s, target, indices)
    if op.attrs["function"] is not None or positions is None or not _can_select(s, positions):
        return None
    if is_array(values):
        whole = _whole(s, values)
        if whole is None or whole.positions is not positions:
            return None
        values = whole.array
    return s.become(op, primitives.write, target, s.compute("where", positions.operands[0], values, target))


@rules.on("reduce")
def masked_reduction(s: Simplifier, op: Op) -> Outcome:
    """`x[m].sum()` is `where(m, x, 0).sum()`. Not for complex products, where infinity times 1 has a NaN."""
    (x,), function = op.operands, op.attrs["function"]
    whole = _whole(s, x)
    if x.dtype.kind not in _FILLED_KINDS.get(function, "") or whole is None or not _can_select(s, whole.positions):
        return None
    neutral = neutral_element(function, x.dtype)
    filled = s.compute("where", whole.positions.operands[0], whole.array, constant(x.dtype.type(neutral)))
    return s.become(op, primitives.reduce, filled, function=function, axes=tuple(range(filled.tensor.ndim)))


@rules.on("nonzero")
def count_without_positions(s: Simplifier, op: Op) -> Outcome:
    """Where only the number of a mask's true elements is wanted, the mask's sum is that length. The op then dies."""
    (mask,), extent = op.operands, op.results[0].tensor.shape[0]
    if isinstance(extent, Dim) and not any(s.uses[result] for result in op.results):
        ones = s.emit(primitives.cast, mask, dtype=INT64)
        count = s.emit(primitives.reduce, ones, function="add", axes=tuple(range(mask.tensor.ndim)))
        s.scopes.put(s.lengths, extent, count)
    return None
