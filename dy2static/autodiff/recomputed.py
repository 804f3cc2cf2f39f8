"""Finds the ops that the backward pass may leave out, because a checkpoint computes again all that they give.

    kept = copy(u)
    for ...: u += step(u)                      # left out
    u[...] = checkpoint(u, kept, program=...)  # stores what is there already, and so takes all of u's cotangent

Ops that write to nothing from before them need no such search: they are not active.
"""

from __future__ import annotations

from dy2static.autodiff.activity import Activity
from dy2static.ir import primitives
from dy2static.ir.analysis.aliases import Aliases
from dy2static.ir.analysis.queries import defined_within, operands_if
from dy2static.ir.passes.cloning import free_values
from dy2static.ir.program import Block, Op, Program


def recomputed_ops(active: Activity) -> set[Op]:
    checkpoints = (op for op in active.region.ops if op.primitive is primitives.checkpoint)
    return {op for checkpoint in checkpoints for op in _covered_by(checkpoint, active)}


def _covered_by(checkpoint: Op, active: Activity) -> list[Op]:
    region, memory = active.region, active.memory
    first, block = checkpoint.attrs["results"], region.home(checkpoint)
    outputs = checkpoint.operands[:first]
    kept = (each.op for each in checkpoint.operands[first:] if set(operands_if(each, "copy")) & set(outputs))
    copies = [op for op in kept if op is not None and op in region.start and region.home(op) is block]
    if not copies:
        return []
    start = max(map(block.ops.index, copies)) + 1
    ops = block.ops[start : block.ops.index(checkpoint)]
    made = defined_within(Block(ops=ops))
    # A view of older memory hands its gradient straight on, which costs nothing.
    ops = [op for op in ops if not (op.results and memory.base(op.results[0]) not in made)]
    within = {checkpoint, *Block(ops=ops).walk()}
    results = (result for op in ops for result in op.results if result in active)
    if any(result in block.yields or not within.issuperset(region.users[result]) for result in results):
        return []
    local = Block(ops=block.ops[start : block.ops.index(checkpoint)])
    local.params = free_values(local)
    written = Aliases(Program("checkpointed", local)).written.intersection(local.params)
    return ops if set(filter(active.has_active_memory, written)) <= {op.operands[0] for op in copies} else []
