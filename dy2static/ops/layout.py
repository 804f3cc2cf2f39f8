"""What the ops that made an array say about its memory."""

from __future__ import annotations

from dy2static.ir import primitives
from dy2static.ir.aliases import written_operands
from dy2static.ir.builder import identity
from dy2static.ir.program import Role, Value
from dy2static.ops.symbols import Array, Symbol
from dy2static.ops.tracing import current

_LOOK_BACK = 200


def base_of(value: Value) -> Value:
    while value.op is not None and value.op.primitive.role is Role.VIEW:
        value = value.op.operands[0]
    return value


def is_new(value: Value) -> bool:
    """Whether the op that gave the array allocated it."""
    op = value.op
    return (
        op is not None
        and op.primitive.role not in (Role.VIEW, Role.CONTROL)
        and op.primitive is not primitives.list_get
    )


def is_contiguous(value: Value) -> bool:
    """Whether the array is certain to be C-contiguous."""
    op = value.op
    if op is None or op.primitive.role is not Role.VIEW:
        return is_new(value) or not value.tensor.shape
    if op.primitive is primitives.reshape:
        return op.attrs.get("contiguous", False) or is_contiguous(op.operands[0])
    if op.primitive is primitives.slice_:
        axes = [entry for entry in op.attrs["axes"] if entry != "new"]
        return axes == ["index"] * axes.count("index") + ["all"] * axes.count("all") and is_contiguous(op.operands[0])
    return False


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
