"""Decides which loops are parallel maps: threads take the outermost, and lanes the one that gains most by them."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass

from dy2static.common.optimizations import is_on
from dy2static.ir import primitives
from dy2static.ir.analysis.aliases import is_loop, loop_state
from dy2static.ir.analysis.dependences import Dependences
from dy2static.ir.analysis.queries import defined_within, is_array, name_of, number, usual_ops
from dy2static.ir.analysis.reductions import Gathers, Reduction, find_reductions
from dy2static.ir.analysis.tallies import Tally
from dy2static.ir.builder import is_scalar
from dy2static.ir.program import Block, Op, Program, Role, Value
from dy2static.ir.types import ListType, ObjectType
from dy2static.runtime.native import arithmetic, fusion, library, machine
from dy2static.runtime.native.facts import Facts
from dy2static.runtime.native.maps import costs
from dy2static.runtime.native.maps.divergence import Divergence, is_fallback, widest_item

AROUND_PIVOT = "around_pivot"  # an attr of a loop that runs on one side of its pivot, or only that
TASK_CYCLES = 15_000  # the least work that pays for handing it to another thread
FEWEST_ARRAY_ITERATIONS = 8  # fewer are better left to the threads of their kernels
LEAST_GAIN = 1.25  # that lanes must promise
_ENTRY_CYCLES = 40
_MOST_OPS, _MOST_LANES = 3000, 32
_MOST_VECTOR_OPS = {4: 100, 2: 250, 1: 1400}  # by the vectors in flight, each of which makes the code longer


@dataclass(frozen=True)
class Obstacle:
    reason: str
    op: Op | None = None


@dataclass
class Lanes:
    divergence: Divergence
    width: int
    groups: int  # vectors in flight
    cycles: float  # for the whole loop
    is_left_to_llvm: bool

    @property
    def count(self) -> int:
        return self.width * self.groups


@dataclass
class ParallelMap:
    dependences: Dependences
    reductions: list[Reduction]
    uses_threads: bool
    lanes: Lanes | None
    speed: float  # that lanes give it, in this loop or in one inside


class Loop:
    """What is known of one loop. Each question is answered when it is first asked."""

    def __init__(self, op: Op, facts: Facts) -> None:
        self.op, self._facts, (self.body,) = op, facts, op.blocks
        self.ops = list(self.body.walk())

    @functools.cached_property
    def dependences(self) -> Dependences:
        return self._dependences(misses_pivots=AROUND_PIVOT in self.op.attrs)

    def _dependences(self, *, misses_pivots: bool) -> Dependences:
        facts = self._facts
        return Dependences(self.op, facts, facts.aliases, facts.may_share, misses_pivots=misses_pivots)

    def is_free_around_pivot(self) -> bool:
        if not self.dependences.pivots:
            return False
        found = self._dependences(misses_pivots=True)
        return not found.conflicts and len(set(found.pivots)) == 1

    @functools.cached_property
    def tallies(self) -> list[Tally]:
        return [tally for tallies in self.dependences.tallies.values() for tally in tallies]

    @functools.cached_property
    def state(self) -> tuple[list[Reduction], list[int]]:
        return find_reductions(self.op)

    @functools.cached_property
    def ordered_sums(self) -> list[Reduction]:
        return [reduction for reduction in self.state[0] if reduction.kind is Gathers.ORDERED_SUM]

    @functools.cached_property
    def order(self) -> Obstacle | None:
        """What makes the iterations take turns, whatever they read and write."""
        if self.op.primitive is primitives.while_ or number(self.body.yields[0]) is not True:
            return Obstacle("whether it goes on depends on the iteration before", self.body.yields[0].op)
        if not is_on("parallel_maps"):
            return Obstacle("parallel maps are switched off")
        if len(self.ops) > _MOST_OPS:
            return Obstacle("its body is too long")
        branches = [op for op in self.ops if op.primitive is primitives.if_]
        conditional = {op for branch in branches for block in branch.blocks for op in block.ops}
        hosts = (op for op in usual_ops(self.body) if op.primitive.role is Role.HOST and not library.runs_anywhere(op))
        if host := next((op for op in hosts if op not in conditional or not is_fallback(op)), None):
            return Obstacle(f"it calls {host.attrs['call'].name}", host)
        if carried := [position for position, result in enumerate(self.op.results) if not is_scalar(result)]:
            return self.carrying(carried[0])
        return None

    @functools.cached_property
    def dependence(self) -> Obstacle | None:
        if self.order:
            return self.order
        if self.state[1]:
            return self.carrying(self.state[1][0])
        strided = {a: each[0].store for a, each in self.dependences.tallies.items() if not self._facts.is_contiguous(a)}
        for base, op in (self.dependences.conflicts | strided).items():
            what = "an element that another may use" if is_array(base) else "to a list"
            return Obstacle(f"an iteration writes {what}", op)
        return None

    def carrying(self, position: int) -> Obstacle:
        return Obstacle("an iteration needs a value from the one before", _maker(self.body.yields[1 + position]))

    @functools.cached_property
    def foreign(self) -> Obstacle | None:
        """What only the calling thread can do."""
        inner = defined_within(self.body)
        for op in usual_ops(self.body):
            if op.primitive is primitives.matmul:
                return Obstacle("its product of matrices has threads of its own", op)
            values = [*op.operands, *op.results, *(value for block in op.blocks for value in block.yields)]
            only_reads = op.primitive in (primitives.list_get, primitives.list_length)
            shares_list = any(isinstance(v.type, ListType) and v not in inner for v in values) and not only_reads
            is_python = not fusion.has_code(op) or fusion.may_report(name_of(op))
            if is_python or shares_list or any(isinstance(value.type, ObjectType) for value in values):
                return Obstacle("it uses Python's objects", op)
        return None

    @functools.cached_property
    def lanes(self) -> Lanes | Obstacle:
        if obstacle := self.dependence or self.foreign:
            return obstacle
        if any(param.dtype == arithmetic.HALF for param in loop_state(self.op)) or not is_on("lanes"):
            return Obstacle("there is no vector code for it")
        divergence = Divergence(self.op, self._facts, self.tallies)
        if divergence.obstacle:
            op = divergence.obstacle
            is_call = op.primitive.role is Role.HOST
            return Obstacle(f"it calls {op.attrs['call'].name}" if is_call else "it works on whole arrays or lists", op)
        width, groups = self._shape(divergence)
        count = costs.trips(self.op)
        if count < width or width < 2 or not groups:
            return Obstacle("its body is too long" if not groups else "it is too short")
        cost = costs.VectorCost(divergence, self._facts, width, groups)
        each, is_plain = (
            cost.of(self.body) + 1,
            not self.op.results and is_on("scalar_pipeline") and cost.is_plain(self.body),
        )
        each = max(each + width * groups * len(self.ordered_sums), 3.5 * width * groups * bool(self.ordered_sums))
        return Lanes(divergence, width, groups, _ENTRY_CYCLES + each * -(-count // (width * groups)), is_plain)

    def _shape(self, divergence: Divergence) -> tuple[int, int]:
        """Several vectors in flight hide latency."""
        width, count = machine.vector_bytes() // max(widest_item(self.op, divergence), 2), costs.trips(self.op)
        while width > max(count, 4):
            width //= 2
        sizes = [min(fusion.cost(op, self._facts), 20) or 1 for op in self.ops if divergence.varies(op)]
        size, has_formula = sum(sizes), max(sizes, default=0) >= costs.LONG_FORMULA
        groups = next((groups for groups, most in _MOST_VECTOR_OPS.items() if size <= most), 0)
        may_be_short = number(self.op.operands[0]) is None and not has_formula and not any(map(is_loop, self.ops))
        groups = min(groups, 2 if may_be_short else 4, _MOST_LANES // width)
        while groups > 1 and count < 2 * width * groups:
            groups //= 2
        return width, groups


def _maker(value: Value) -> Op | None:
    """The op that computes a value, rather than the control flow that passes it on."""
    while value.op is not None and value.op.blocks:
        position = value.op.results.index(value) + is_loop(value.op)
        made = [block.yields[position] for block in value.op.blocks if block.yields[position] in defined_within(block)]
        if not made:
            break
        value = made[0]
    return value.op


class Plan:
    """`maps` has the loops that use threads or lanes, and `obstacles` says for each loop why not threads, and lanes."""

    def __init__(self, program: Program, facts: Facts) -> None:
        self.facts = facts
        self.loops = {op: Loop(op, facts) for op in program.body.walk() if is_loop(op)}
        self.maps: dict[Op, ParallelMap] = {}
        self.obstacles: dict[Op, tuple[Obstacle | None, Obstacle | None]] = {}
        self._cycles: dict[Op, float] = {}
        self._in_lanes: set[Op] = set()
        self._visit(program.body, None, None)

    def cycles(self, op: Op) -> float:
        """On one thread, with the best choice of lanes."""
        if op not in self._cycles:
            lanes, serial = self.loops[op].lanes, costs.serial_cost(op, self.facts, self.cycles)
            # The additions of an inner sum in order wait for each other, which the estimates make too little of.
            is_close = any(inner in self._in_lanes and self.loops[inner].ordered_sums for inner in self.loops[op].ops)
            if isinstance(lanes, Lanes) and lanes.cycles * min(LEAST_GAIN, 1 if is_close else math.inf) < serial:
                self._in_lanes.add(op)
                serial = lanes.cycles
            self._cycles[op] = serial
        return self._cycles[op]

    def _visit(self, block: Block, around_threads: Op | None, around_lanes: Op | None) -> None:
        for op in block.ops:
            if is_loop(op):
                self._decide(self.loops[op], around_threads, around_lanes)
            found = self.maps.get(op)
            for inner in op.blocks:
                threads, lanes = found and found.uses_threads, found and found.lanes
                self._visit(inner, op if threads else around_threads, op if lanes else around_lanes)

    def _decide(self, loop: Loop, around_threads: Op | None, around_lanes: Op | None) -> None:
        op = loop.op
        no_lanes: Obstacle | None = Obstacle("a loop around it has the lanes", around_lanes)
        no_threads: Obstacle | None = Obstacle("a loop around it has the threads", around_threads)
        if not around_threads:
            no_threads = Obstacle("a loop around it has the lanes", around_lanes) if around_lanes else self._alone(loop)
        if not around_lanes:
            self.cycles(op)
            no_lanes = None if op in self._in_lanes else self._one_lane(loop)
        self.obstacles[op] = no_threads, no_lanes
        lanes = loop.lanes if no_lanes is None and isinstance(loop.lanes, Lanes) else None
        lanes = None if lanes and lanes.is_left_to_llvm else lanes
        if no_threads is None or lanes:
            speed = costs.serial_cost(op, self.facts) / self.cycles(op)
            self.maps[op] = ParallelMap(loop.dependences, loop.state[0], no_threads is None, lanes, speed)

    def _one_lane(self, loop: Loop) -> Obstacle:
        if isinstance(loop.lanes, Obstacle):
            return loop.lanes
        inner = next((op for op in loop.ops if op in self._in_lanes), None)
        return Obstacle("a loop inside it gains more by them", inner) if inner else Obstacle("they would gain nothing")

    def _alone(self, loop: Loop) -> Obstacle | None:
        if obstacle := loop.dependence or loop.foreign:
            return obstacle
        if loop.ordered_sums:
            return Obstacle("its sum is added in order", loop.carrying(loop.ordered_sums[0].positions[0]).op)
        count, inner = costs.trips(loop.op), [self.loops[op] for op in loop.ops if is_loop(op)]
        has_kernels = any(fusion.runs_in_nest(op, self.facts) for op in loop.ops)
        if count < 2 or (count < FEWEST_ARRAY_ITERATIONS and (has_kernels or any(not e.dependence for e in inner))):
            return Obstacle("it is too short")
        is_sized = all(number(each.op.operands[0]) is not None and not each.order for each in (loop, *inner))
        if is_sized and not has_kernels and self.cycles(loop.op) < 2 * TASK_CYCLES:
            return Obstacle("it has too little work")
        return None
