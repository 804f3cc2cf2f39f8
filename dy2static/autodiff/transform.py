"""Appends to a run of ops the ops that give its gradients."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dy2static import definitions
from dy2static.autodiff.activity import Activity
from dy2static.autodiff.assumptions import check_copies, check_inputs
from dy2static.autodiff.edits import Edits
from dy2static.autodiff.emitting import in_memory, inline, into
from dy2static.autodiff.fixed_state import bypass_fixed_state
from dy2static.autodiff.formulas import is_kink
from dy2static.autodiff.markers import alias, name_as_gradient
from dy2static.autodiff.memory import MemoryUse
from dy2static.autodiff.refusals import refuse
from dy2static.autodiff.region import Region, Stretch, ops_of
from dy2static.autodiff.reversal import Reversal
from dy2static.autodiff.rules import RULES
from dy2static.autodiff.rules.step import BackwardStep, Gradients
from dy2static.autodiff.rules.ufuncs import for_radicand
from dy2static.common.errors import Unsupported
from dy2static.ir import primitives
from dy2static.ir.analysis.memory import is_new
from dy2static.ir.analysis.queries import is_array, operands_if
from dy2static.ir.naming import GRAD, op_name
from dy2static.ir.passes.cloning import replace_ops
from dy2static.ir.passes.derivatives import plain_ops
from dy2static.ir.passes.raising import without_warnings
from dy2static.ir.program import Block, Op, Program, Role, Value
from dy2static.ir.types import TensorType
from dy2static.ops.core.arrays import as_numpy, asarray, copy_of, reshaped
from dy2static.ops.core.broadcasting import unwrap_0d
from dy2static.ops.core.emission import emit, shape_of
from dy2static.ops.core.symbols import Result, Symbol, tensor_of, to_value, wrap
from dy2static.ops.core.tracing import current


def analyse(stretches: Sequence[Stretch], outputs: Sequence[Value], sources: Sequence[Value]) -> MemoryUse:
    for block, start in stretches:
        block.ops[start:] = bypass_fixed_state(block.ops[start:])
    region = Region([op for block, start in stretches for op in block.ops[start:]], outputs, sources)
    for source in sources:
        if source.dtype.kind not in "fc":
            raise TypeError(f"a gradient is taken with respect to floats, not {source.type}")
        if (op := region.maker(source)) and is_array(source) and not is_new(source):
            raise ValueError(f"a gradient cannot be taken with respect to the result of `{op.primitive.name}`")
    return MemoryUse(region)


def may_have_kink(op: Op) -> bool:
    is_library = op.primitive is primitives.host and op_name(op) not in RULES
    return is_kink(op) or (is_library and definitions.definition_of(op.attrs["call"], for_gradient=True) is not None)


def forget_checkpoints(stretches: Sequence[Stretch]) -> None:
    """Their results become the very numbers and memory that they were copies of."""

    def aliases_for(op: Op) -> list[Op] | None:
        return plain_ops(op, copies=False) if op.primitive is primitives.checkpoint else None

    for block, start in stretches:
        program = Program("stretch", Block(ops=block.ops[start:]))
        replace_ops(program, aliases_for)
        block.ops[start:] = program.body.ops


def depends_on(
    stretches: Sequence[Stretch], outputs: Sequence[Value], sources: Sequence[Value], *, through_stops: bool = False
) -> list[bool]:
    active = Activity(analyse(stretches, outputs, sources), sources, through_stops=through_stops)
    return [source in active for source in sources]


@np.errstate(all="ignore")  # a request to raise is about the user's own arithmetic
def append_gradients(
    stretches: Sequence[Stretch],
    outputs: Sequence[Value],
    cotangents: Sequence[Any],
    sources: Sequence[Value],
    *,
    orders: int = 0,
    is_open: bool = False,
) -> list[Value]:
    """Differentiate ops that run in this order, and append the backward pass to the last of their blocks.

    The ops keep their results and gain what the backward pass needs. Each gradient is a new value of its source's type.
    It may be differentiated `orders` more times. `is_open` says that the outputs go on to ops that are not in sight.
    """
    if orders and any(map(may_have_kink, ops_of(stretches))):  # its curvature is found from the ops around it
        forget_checkpoints(stretches)
    active = Activity(analyse(stretches, outputs, sources), sources)
    edits, backward = Edits(active.region), Block()
    with edits.at_start():
        check_inputs(active)
    for op in (op for op in active.region.ops if op.primitive is primitives.checkpoint):
        with edits.before(op):
            check_copies(op, active.memory)
    with into(backward):
        reversal = Reversal(active, edits, backward, _gradients, orders, is_open=is_open)
        found = reversal.gradients(cotangents, sources)
        unclaimed = {result for op in backward.ops if _is_allocation(op) for result in op.results}
        gradients = [_as_result(gradient, source, unclaimed) for gradient, source in zip(found, sources)]
    for op in backward.walk():
        for result in op.results:
            result.name = result.name or f"{op_name(op).rpartition('.')[2]}{GRAD}"
    edits.apply(stretches)
    stretches[-1][0].ops += backward.ops
    return gradients


def _gradients(step: BackwardStep) -> Gradients:
    """The gradient of each wanted operand that has one, with a scalar for an array that has no axes."""
    rule = _recomputed if step.op.primitive is primitives.checkpoint else RULES.get(op_name(step.op), _by_definition)
    return ((index, unwrap_0d(gradient)) for index, gradient in rule(step))


def _recomputed(step: BackwardStep) -> Gradients:
    first, inputs, program = (step.op.attrs[key] for key in ("results", "inputs", "program"))
    operands = [to_value(alias(x) if at < inputs else x) for at, x in enumerate(step.operands(first))]
    sources = {first + at: operands[at] for at in range(inputs) if step.wants(first + at)}
    block = current().builder.open_blocks[-1]
    stretch, results = (block, len(block.ops)), inline(program, operands).use(program.outputs)
    outputs, cotangents = zip(*((result, g) for result, g in zip(results, step.cotangents) if g is not None))
    found = append_gradients(
        [stretch], outputs, cotangents, list(sources.values()), orders=step.orders, is_open=step.is_steep()
    )
    return zip(sources, map(Symbol, found))


def definition_for(op: Op, operand: Callable[[int], Result]) -> tuple[Program, list[Value]]:
    """What computes a library function that has no rule, and a value of its own for each operand to give that."""
    if op.primitive is not primitives.host or not definitions.definition_of(op.attrs["call"], for_gradient=True):
        refuse(op)
    if not all(isinstance(value.type, TensorType) for value in op.operands):
        refuse(op, "has no gradient rule for a list whose length depends on the data")
    operands = [to_value(alias(as_numpy(unwrap_0d(operand(at))))) for at in range(len(op.operands))]
    try:
        program = definitions.expand(op, [value.type for value in operands], for_gradient=True)
    except Unsupported:
        refuse(op, "has no gradient rule with these arguments")
    return without_warnings(program), operands


def _by_definition(step: BackwardStep) -> Gradients:
    """Compute a library function again, by its definition, and differentiate that."""
    op, wanted = step.op, step.wanted()
    program, operands = definition_for(op, step.operand)
    if any(g is not None for g in step.cotangents[len(program.outputs) :]):
        refuse(op, "has no gradient rule for this one of its results")
    block = current().builder.open_blocks[-1]
    start, results = len(block.ops), inline(program, operands).use(program.outputs)
    pairs = [(result, g) for result, g in zip(results, step.cotangents) if g is not None]
    is_open = step.is_steep()
    if len(op.results) == 1 and (
        radicand := _radicand(results[0])
    ):  # what a root gives at zero depends on the ops that read it
        pairs, is_open = [(radicand, for_radicand(step))], True
    # A definition for gradients alone need not add or drop axes of length 1.
    outputs = [
        to_value(reshaped(asarray(wrap(result)), shape_of(g) if tensor_of(g).ndim else ())) for result, g in pairs
    ]
    sources, cotangents = [operands[at] for at in wanted], [g for _, g in pairs]
    found = append_gradients([(block, start)], outputs, cotangents, sources, orders=step.orders, is_open=is_open)
    return zip(wanted, map(Symbol, found))


def _radicand(result: Value) -> Value | None:
    (root,) = operands_if(result, "copy") or [result]
    return next(iter(operands_if(root, "sqrt") or []), None)


def _is_allocation(op: Op) -> bool:
    return op.primitive.role in (Role.PURE, Role.HOST) and op.primitive is not primitives.list_get


def _as_result(gradient: Any, source: Value, unclaimed: set[Value]) -> Value:
    tensor = source.tensor
    if not tensor.is_array:
        gradient = alias(emit(primitives.cast, gradient, dtype=tensor.dtype, kind=tensor.kind))
    elif not tensor.ndim:
        gradient = in_memory(gradient)
    elif gradient.value not in unclaimed:
        gradient = copy_of(gradient)
    result = to_value(gradient)
    unclaimed.discard(result)
    return name_as_gradient(result, source)
