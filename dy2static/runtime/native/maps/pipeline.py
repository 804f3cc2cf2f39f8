"""Rewrites a lowered Program so that more of its loops are parallel maps, and plans those."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator

from dy2static.common.optimizations import is_on
from dy2static.ir import primitives
from dy2static.ir.analysis.aliases import is_loop
from dy2static.ir.analysis.queries import is_array, number, used_within
from dy2static.ir.passes.cloning import replace_ops
from dy2static.ir.passes.dead_code import remove_dead_code
from dy2static.ir.program import Block, Op, Program
from dy2static.runtime.native import fusion
from dy2static.runtime.native.facts import Facts
from dy2static.runtime.native.maps import costs, planning
from dy2static.runtime.native.maps.fission import Fission, add_unconditionally
from dy2static.runtime.native.maps.jamming import gains_by_jamming, jam
from dy2static.runtime.native.maps.pivots import split_at_pivot
from dy2static.runtime.native.maps.planning import Lanes, Loop, Plan
from dy2static.runtime.native.maps.privatizing import compute_counters, forget_unread_state, privatize_scratch
from dy2static.runtime.native.maps.tiny_arrays import TinyArrays, can_write_out

_ARRAY_MARGIN = 8  # since the two parts may each have to fetch the same arrays from memory
LEAST_FREE_CYCLES = 8  # of an iteration, from which the loop is split
_FEWEST_ITERATIONS, _FEWEST_AROUND_PIVOT = 4, 32


def plan_maps(program: Program, facts: Facts, find_facts: Callable[[], Facts]) -> Plan:
    plan = Plan(program, facts)
    for rewrite in _PASSES:
        if plan.loops and is_on(rewrite.__name__) and rewrite(program, plan):
            remove_dead_code(program)
            plan = Plan(program, find_facts())
    return plan


def needless_state(program: Program, plan: Plan) -> bool:
    """Inner loops go first, so that a count over a whole nest is found."""

    def rewritten(op: Op) -> list[Op] | None:
        loop = Loop(op, plan.facts) if is_loop(op) else None
        return compute_counters(loop, plan.facts) if loop and not loop.order else None

    has_forgotten = [forget_unread_state(op) for op in plan.loops]
    if any(has_forgotten):
        remove_dead_code(program)
    return replace_ops(program, rewritten) or any(has_forgotten)


def private_scratch(program: Program, plan: Plan) -> bool:
    uses = Counter(used_within(program.body))
    loops = _outermost(program.body, plan, lambda loop: not loop.order and privatize_scratch(loop, plan.facts, uses))
    return bool(list(loops))


def tiny_arrays(program: Program, plan: Plan) -> bool:
    def gains(loop: Loop) -> bool:
        if loop.order or costs.trips(loop.op) < _FEWEST_ITERATIONS or not can_write_out(loop.op, plan.facts):
            return False
        return not any(map(is_array, loop.dependences.conflicts))

    loops = list(_outermost(program.body, plan, gains))
    for loop in loops:
        TinyArrays(plan.facts).rewrite(loop.body)
    return bool(loops)


def pivots(program: Program, plan: Plan) -> bool:
    def gains(loop: Loop) -> bool:
        if loop.order or loop.state[1] or loop.foreign or costs.trips(loop.op) < _FEWEST_AROUND_PIVOT:
            return False
        return bool(loop.dependences.conflicts) and loop.is_free_around_pivot()

    chosen = {op for op, loop in plan.loops.items() if gains(loop)}
    return replace_ops(program, lambda op: split_at_pivot(plan.loops[op]) if op in chosen else None)


def fission(program: Program, plan: Plan) -> bool:
    chosen: dict[Op, Fission] = {}

    def visit(block: Block, *, in_threads: bool) -> None:
        for op in block.ops:
            found = plan.maps.get(op)
            if op.primitive is primitives.for_ and (parts := _worth_splitting(plan, op, in_threads=in_threads)):
                chosen[op] = parts
            elif not (found and found.lanes):
                for inner in op.blocks:
                    visit(inner, in_threads=in_threads or bool(found and found.uses_threads))

    visit(program.body, in_threads=False)
    return replace_ops(program, lambda op: chosen[op].split() if op in chosen else None)


def jamming(program: Program, plan: Plan) -> bool:
    """Lanes around the nest overlap the waits already."""
    in_lanes = {inner for op, found in plan.maps.items() if found.lanes for inner in op.walk()}
    chosen = {op for op, loop in plan.loops.items() if op not in in_lanes and gains_by_jamming(loop, plan.facts)}
    return replace_ops(program, lambda op: jam(plan.loops[op]) if op in chosen else None)


def _worth_splitting(plan: Plan, op: Op, *, in_threads: bool) -> Fission | None:
    loop = plan.loops[op]
    if loop.order or not (loop.dependence or loop.ordered_sums):
        return None
    each = plan.cycles(op) / costs.trips(op)
    least = 2 * planning.TASK_CYCLES if number(op.operands[0]) is not None else planning.TASK_CYCLES // 8
    has_kernels = any(fusion.runs_in_nest(inner, plan.facts) for inner in loop.ops)
    may_gain_lanes = not (isinstance(loop.lanes, Lanes) or has_kernels or any(map(is_loop, loop.ops)))
    if (
        each < LEAST_FREE_CYCLES * (1 + isinstance(loop.lanes, Lanes))
        or plan.cycles(op) < least
        or (in_threads and not may_gain_lanes)
    ):
        return None
    parts = Fission(loop, plan.facts)
    if has_kernels and parts.free_cycles() < _ARRAY_MARGIN * parts.serial_cycles():
        return None
    if parts.free_cycles() < max(LEAST_FREE_CYCLES, parts.serial_cycles()) or not parts.keeps_errors():
        return None
    add_unconditionally(loop.body)
    return Fission(Loop(op, plan.facts), plan.facts)


def _outermost(block: Block, plan: Plan, takes: Callable[[Loop], bool]) -> Iterator[Loop]:
    for op in block.ops:
        if is_loop(op) and takes(plan.loops[op]):
            yield plan.loops[op]
        else:
            yield from (loop for inner in op.blocks for loop in _outermost(inner, plan, takes))


_PASSES = (needless_state, private_scratch, tiny_arrays, pivots, fission, jamming)
