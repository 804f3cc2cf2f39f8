"""The gradient of a function that has a rule of the user's."""

from __future__ import annotations

from dy2static.autodiff.emitting import in_memory, inline, zero_gradient
from dy2static.autodiff.refusals import refuse
from dy2static.autodiff.rules.step import BackwardStep, Gradients, rule
from dy2static.common.errors import ConversionError
from dy2static.ir import primitives
from dy2static.ir.analysis.queries import is_array
from dy2static.ops.core.arrays import copy_of
from dy2static.ops.core.broadcasting import shapes_equal
from dy2static.ops.core.emission import emit, require, shape_of
from dy2static.ops.core.symbols import Result, to_value, wrap


@rule(primitives.custom_vjp.name)
def _custom_vjp(step: BackwardStep) -> Gradients:
    first, inputs, name, program = (step.op.attrs[key] for key in ("results", "inputs", "name", "rule"))
    if program is None:
        refuse(step.op, name=name)
    if any(map(step.wants, range(first + len(program.outputs), first + inputs))):
        raise ConversionError(
            f"`{name}` has a `custom_vjp`, which gives no gradient for what it closes over or has in "
            "`nondiff_argnums`, and here that is differentiated.",
            "pass it as an ordinary argument, and return its gradient from the backward function.",
            step.op.position,
        )
    cotangents = [_cotangent(step, at, given) for at, given in enumerate(step.cotangents)]
    arguments = list(map(to_value, [*step.operands(first + inputs), *cotangents]))
    for at, gradient in enumerate(map(wrap, inline(program, arguments).use(program.outputs)), first):
        if step.wants(at):
            shape = step.shape(at)
            complaint = f"the backward function of `{name}` gave a gradient whose shape is not that of its argument"
            require(shapes_equal(shape_of(gradient), shape), ValueError, complaint)
            yield at, emit(primitives.broadcast, gradient, *shape) if shape else gradient


def _cotangent(step: BackwardStep, place: int, given: Result | None) -> Result:
    """Of its result's own type, and new, since the rule may write to it."""
    result = step.op.results[place]
    g = zero_gradient(step.shape(place), result.dtype) if given is None else given
    return copy_of(in_memory(g)) if is_array(result) else g
