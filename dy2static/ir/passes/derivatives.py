"""Puts plain views and copies in the place of the ops that matter only to differentiation.

Before:  y = stop_gradient(x)                       After:  y = x[...]
         z = custom_vjp(w, x, results=1, ...)               z = copy(w)
"""

from __future__ import annotations

from dy2static.ir import primitives
from dy2static.ir.passes.cloning import replace_ops
from dy2static.ir.program import Op, Primitive, Program, Role, Value

_ALL = (primitives.stop_gradient, primitives.custom_vjp, primitives.checkpoint)


def forget_derivatives(program: Program, kinds: tuple[Primitive, ...] = _ALL) -> bool:
    """The new ops give the very values that the old ones gave."""
    return replace_ops(
        program,
        lambda op: plain_ops(op, copies=op.primitive.role is Role.PURE) if op.primitive in kinds else None,
    )


def plain_ops(op: Op, *, copies: bool) -> list[Op]:
    return [_passing_on(op, operand, result, copies=copies) for operand, result in zip(op.operands, op.results)]


def _passing_on(op: Op, operand: Value, result: Value, *, copies: bool) -> Op:
    tensor = result.tensor
    if not tensor.is_array:
        new = Op(primitives.cast, [operand], {"dtype": tensor.dtype, "kind": tensor.kind}, ())
    elif not copies:
        new = Op(primitives.slice_, [operand], {"axes": ("all",) * tensor.ndim}, ())
    else:
        new = Op(primitives.copy, [operand], {}, ())
    new.results, new.position, result.op = [result], op.position, new
    return new
