"""The memory order that NumPy would give an array, and overlap, as far as staging can tell."""

from __future__ import annotations

import numpy as np

from dy2static.common.errors import ConversionError
from dy2static.ir import primitives
from dy2static.ir.analysis.aliases import written_operands
from dy2static.ir.analysis.memory import base_of, is_contiguous, is_new
from dy2static.ir.builder import identity
from dy2static.ir.program import Value
from dy2static.ops.core.emission import emit
from dy2static.ops.core.symbols import Result, Symbol, concrete, is_array
from dy2static.ops.core.tracing import current, refuse
from dy2static.ops.core.types import Array, Operand, Order

_LOOK_BACK = 200


def contiguity(x: Array) -> bool | None:
    """Whether NumPy's array is C-contiguous on every call that the Program serves. None if that is not known."""
    ask = current().builder.contiguity
    return ask(x.value) if ask else is_contiguous(x.value) or None


def may_overlap(a: Array, b: object) -> bool:
    return is_array(b) and _may_share(base_of(a.value), base_of(b.value))


def _may_share(a: Value, b: Value) -> bool:
    """Of two bases. What a loop, a branch or a list gives may be any array."""
    are_own = [is_new(x) or x in current().builder.program.body.params for x in (a, b)]
    return a is b or not (all(are_own) and (is_new(a) or is_new(b)))


def following(result: Result, *models: Operand) -> Result:
    """Note that NumPy gives this new array the memory order of `models`, or C order if there are none."""
    if is_array(result):
        current().builder.order_followed[result.value] = [x.value for x in models if is_array(x)]
    return result


def in_unknown_order(result: Result) -> Result:
    """Note that NumPy's array for this new one need not be C-contiguous, whatever the operands are."""
    if is_array(result):
        current().builder.order_followed[base_of(result.value)] = None
    return result


def require_c_order(x: Array, use: str) -> None:
    """Refuse, once the Program is whole, if `x` is a view of a new array that NumPy may lay out otherwise."""
    builder = current().builder
    reason = f"{use} depends on the memory order of an array that may not be in C order."
    error = ConversionError(reason, "do this step outside the compiled function.", builder.locate())
    builder.needing_c_order.append((x.value, error))


def order_letter(order: Order, default: str = "K") -> str:
    letter = default if order is None else order
    if not isinstance(letter, str) or letter.upper() not in ("C", "F", "A", "K"):
        np.empty(0).copy(concrete(order, "as a memory order"))  # NumPy raises its own error
    return str(letter).upper()


def resolved_order(order: Order, *models: Operand) -> str:
    """ "C", "F" or "K". Order "A" is Fortran's if all of `models` are in that order only."""
    letter, matrices = order_letter(order), [x for x in models if is_array(x) and x.ndim > 1]
    if letter != "A":
        return letter
    flags = [(contiguity(x), contiguity(x.T)) for x in matrices]
    if all(in_c for in_c, _ in flags) or any(in_fortran is False for _, in_fortran in flags):
        return "C"
    if not all(in_fortran for _, in_fortran in flags):
        refuse("Order 'A' depends on a memory layout that is not fixed.", "name the order that the array is in.")
    return "F"


def copy_in(order: str, x: Array) -> Array:
    """An order that is asked for is kept, since it decides which reshapes are views."""
    if order == "F" and x.ndim > 1:
        return copy_in("C", x.T).T
    copied = emit(primitives.copy, x)
    return copied if order == "K" else following(copied)


def in_order(order: str, result: Result) -> Result:
    """A result that nothing else refers to, in the order that was asked for."""
    if order == "K" or not is_array(result) or result.ndim < 2:
        return result
    return following(result) if order == "C" and is_new(result.value) else copy_in(order, result)


def is_same_view(a: Value, b: Value) -> bool:
    """Whether two arrays are certain to be the same elements in the same order."""
    if a.op is None or b.op is None or not a.op.primitive is b.op.primitive is primitives.slice_:
        return a is b
    return a.op.attrs == b.op.attrs and list(map(identity, a.op.operands)) == list(map(identity, b.op.operands))


def true_positions(mask: Array) -> list[Array]:
    """`nonzero`, for reading only. An unchanged mask gives the same arrays, so what it picks has one length."""
    builder = current().builder
    base = base_of(mask.value)
    written: set[Value] = set()
    for op in reversed(builder.open_blocks[-1].ops[-_LOOK_BACK:]):
        if op.blocks:
            break
        if op.primitive is primitives.nonzero and op.operands[0] is mask.value and not _may_change(base, written):
            return list(map(Symbol, op.results))
        written.update(map(base_of, written_operands(op)))
        written.difference_update(result for result in op.results if is_new(result))
    return list(map(Symbol, builder.emit_all(primitives.nonzero, mask.value)))


def _may_change(base: Value, written: set[Value]) -> bool:
    return any(other is base or not (is_new(other) and is_new(base)) for other in written)
