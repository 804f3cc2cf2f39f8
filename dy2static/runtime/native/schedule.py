"""Puts a block's ops in steps: single ops, and kernels of loop nests that run several array ops at once."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from dy2static.common.optimizations import is_on
from dy2static.ir import primitives
from dy2static.ir.analysis.aliases import is_reference, written_operands
from dy2static.ir.analysis.lengths import Length
from dy2static.ir.analysis.memory import record_of
from dy2static.ir.analysis.queries import is_array, values_used
from dy2static.ir.program import Block, Op, Role, Value
from dy2static.runtime.native import fusion, stencils
from dy2static.runtime.native.facts import Facts, reduced_axes
from dy2static.runtime.native.fusion import Access, Reach
from dy2static.runtime.native.lowering import snapshot

_MOST_OPS = 48  # in one nest or kernel, which keeps registers enough and compile time linear
_ONLY_INDEXING = (primitives.item, primitives.set_item, primitives.dim, primitives.matmul)
_NESTS_TRIED = 8
_FITS_CACHE = 8192  # points, up to which nothing is gained by going through nests a few rows at a time


@dataclass(eq=False)
class Nest:
    """Ops that run together at each point of a shape."""

    shape: tuple[Length, ...]
    reduced: tuple[int, ...] = ()
    ops: list[Op] = field(default_factory=list)
    reads: list[Access] = field(default_factory=list)
    writes: list[Access] = field(default_factory=list)  # to arrays that exist already
    made: dict[Value, Reach] = field(default_factory=dict)  # results, and where each can be read meanwhile
    is_closed: bool = False
    may_overlap: bool = False  # whether its one op is a write that may change what it has yet to read

    def absorb(self, other: Nest) -> None:
        self.reduced = self.reduced or other.reduced
        self.ops += other.ops
        self.reads += other.reads
        self.writes += other.writes
        self.made |= other.made


@dataclass(eq=False)
class Kernel:
    """Nests that share their first axis and run over a few rows at a time, or just one nest."""

    nests: list[Nest]
    lag: int = 0  # the rows by which the second of two nests keeps behind, since it writes what the first reads
    are_apart: bool = False  # whether the nests share nothing but one call to the threads
    stored: set[Value] = field(default_factory=set)  # the results that are kept whole
    scratch: set[Value] = field(default_factory=set)  # those kept only for the rows at hand


@dataclass
class Step:
    work: Op | Kernel
    needs: set[Value]  # the values it uses, less views, which stand for their bases and bounds


@dataclass
class Schedule:
    steps: list[Step]
    inlined: set[Value]
    escaping: set[Value]  # the arrays that something other than a kernel or an item refers to


def schedule(block: Block, facts: Facts) -> Schedule:
    inlined = fusion.inlined_arrays(block, facts)
    placer = _Placer(facts, inlined)
    for op in block.ops:
        if not facts.is_view(op) and not (op.results and op.results[0] in inlined):
            placer.place(op)
    works = _in_pairs(_in_kernels(placer.in_order(), facts), facts)
    steps = [Step(work, _needs(work, facts)) for work in works]
    needed_later = set(sources(block.yields, facts))
    escaping = set(needed_later)
    for step in reversed(steps):
        if isinstance(step.work, Kernel):
            _choose_storage(step.work, needed_later)
        elif step.work.primitive not in _ONLY_INDEXING:
            given = (value for inner in step.work.blocks for value in _given_away(inner, facts))
            escaping.update(sources([*step.work.operands, *given], facts))
        needed_later |= step.needs
    return Schedule(steps, inlined, escaping)


def _given_away(block: Block, facts: Facts) -> Iterator[Value]:
    yield from block.yields
    for op in block.ops:
        yield from (value for inner in op.blocks for value in _given_away(inner, facts))
        is_plain_view = op.primitive.role is Role.VIEW and op.primitive is not primitives.reshape
        if not (is_plain_view or op.primitive in _ONLY_INDEXING or fusion.runs_in_nest(op, facts)):
            yield from op.operands


def sources(values: Iterable[Value], facts: Facts) -> Iterator[Value]:
    """The values themselves, but for each view its base and bounds."""
    for value in values:
        yield from (bound for view in facts.views(value) for bound in view.operands[1:])
        yield facts.base(value)


def _needs(work: Op | Kernel, facts: Facts) -> set[Value]:
    if isinstance(work, Op):
        return set(sources(values_used(work), facts))
    return {access.base for nest in work.nests for access in (*nest.reads, *nest.writes)}


def _choose_storage(kernel: Kernel, needed_later: set[Value]) -> None:
    for nest in kernel.nests:
        read_by_others = {a.base for other in kernel.nests if other is not nest for a in (*other.reads, *other.writes)}
        written = {access.base for access in nest.writes}
        for result, reach in nest.made.items():
            if result in needed_later:
                kernel.stored.add(result)
            elif result in read_by_others:
                kernel.scratch.add(result)
            elif reach is not Reach.POINT or result in written:
                kernel.stored.add(result)


def _clashes(first: Nest, second: Nest, facts: Facts, reach: Reach) -> bool:
    """Whether two nests must not take turns, point by point or row by row as `reach` says."""
    for access in (*second.reads, *second.writes):
        if access.base in first.made and min(first.made[access.base], access.base_reach) < reach:
            return True
    pairs = [(write, access) for write in first.writes for access in (*second.reads, *second.writes)]
    pairs += [(write, access) for write in second.writes for access in first.reads]
    return any(_may_cross(write, access, facts, reach) for write, access in pairs)


def _may_cross(write: Access, access: Access, facts: Facts, reach: Reach) -> bool:
    if write.array is access.array and min(write.reach, access.reach) >= reach:
        return False
    if reach is Reach.ROW and write.base is access.base and min(write.base_reach, access.base_reach) >= reach:
        return False
    return facts.may_share(write.array, access.array)


def _nest_of(op: Op, facts: Facts, inlined: set[Value]) -> Nest:
    nest = Nest(fusion.nest_shape(op, facts), ops=[op], reads=list(fusion.accesses(op, facts, inlined)))
    name, rank = op.primitive.name, len(nest.shape)
    if op.primitive.role is Role.WRITE:
        target = next(access for access in nest.reads if access.array is op.operands[0])
        nest.reads.remove(target)
        nest.writes.append(target)
        crosses = any(_may_cross(target, access, facts, Reach.POINT) for access in nest.reads)
        nest.may_overlap = name == "write" and (crosses or repeats_elements(target.array, facts))
        nest.is_closed = name == "scatter" or nest.may_overlap
    elif fusion.is_pointwise(op, facts):
        nest.made[op.result] = Reach.POINT
    else:
        nest.reduced = tuple(range(rank)) if name == "nonzero" else reduced_axes(op)
        nest.made = dict.fromkeys(op.results, Reach.ANY if 0 in nest.reduced else Reach.ROW)
        is_apart = name == "nonzero" and (source := op.operands[0].op) is not None and source.primitive is snapshot
        nest.is_closed = name == "scan" or is_apart
    return nest


def repeats_elements(array: Value, facts: Facts) -> bool:
    return any(record_of(view).repeats_elements for view in facts.views(array))


class _Placer:
    """Puts each op as early as what it depends on allows.

    Odd positions hold a nest or a large op, and the even ones between them hold the small ops.
    """

    def __init__(self, facts: Facts, inlined: set[Value]) -> None:
        self._facts, self._inlined = facts, inlined
        self._places: list[list[Op | Nest]] = [[]]
        self._defined: dict[Value, int] = {}
        self._last_read: dict[Value, int] = {}
        self._last_write: dict[Value, int] = {}
        self._last_check = self._last_visible_write = 0

    def in_order(self) -> Iterator[Op | Nest]:
        return (work for place in self._places for work in place)

    def place(self, op: Op) -> None:
        facts, aliases, role = self._facts, self._facts.aliases, op.primitive.role
        nest = _nest_of(op, facts, self._inlined) if fusion.runs_in_nest(op, facts) else None
        needs = _needs(Kernel([nest]) if nest else op, facts)
        read: set[Value] = set()
        if role not in (Role.CONTROL, Role.HOST) and op.primitive is not primitives.dim:
            read = read.union(*map(aliases.read_roots, filter(is_reference, needs))) & aliases.written
        written = aliases.roots_of(written_operands(op))
        earliest = max(
            self._last_check,
            self._last_visible_write if role is Role.CHECK else 0,
            *(self._defined.get(value, 0) for value in needs),
            *(self._last_write.get(root, 0) for root in read | written),
            *(self._last_read.get(root, 0) for root in written),
        )
        if nest:
            position = (not nest.is_closed and self._join(nest, earliest)) or self._append(nest)
        elif role in (Role.CONTROL, Role.HOST) or any(map(is_array, op.results)):
            position = self._append(op)
        else:
            position = earliest + earliest % 2
            self._places[position].append(op)

        self._defined.update(dict.fromkeys(op.results, position))
        self._last_write.update(dict.fromkeys(written, position))
        self._last_read.update({root: max(position, self._last_read.get(root, 0)) for root in read})
        if role in (Role.CHECK, Role.CONTROL, Role.HOST):
            self._last_check = position + position % 2
        if not aliases.escaping.isdisjoint(written):
            self._last_visible_write = max(position, self._last_visible_write)

    def _append(self, work: Op | Nest) -> int:
        self._places += [[work], []]
        return len(self._places) - 2

    def _join(self, new: Nest, earliest: int) -> int | None:
        """Add to the nest that `new` depends on, or else to a recent one of its shape."""
        recent = range(len(self._places) - 2, earliest, -2)[:_NESTS_TRIED]
        for position in [earliest, *recent][1 - earliest % 2 :]:
            (nest,) = self._places[position]
            if not isinstance(nest, Nest) or nest.is_closed or len(nest.ops) >= _MOST_OPS:
                continue
            reads_its_result = any(a.base in nest.made and a.base_reach is Reach.POINT for a in new.reads)
            folds_alike = nest.reduced == new.reduced or not nest.reduced or not new.reduced
            fits = (nest.shape == new.shape or reads_its_result) and folds_alike
            if fits and not _clashes(nest, new, self._facts, Reach.POINT) and is_on("join_nests"):
                nest.absorb(new)
                return position
        return None


def _in_kernels(works: Iterable[Op | Nest], facts: Facts) -> list[Op | Kernel]:
    grouped: list[Op | Kernel] = []
    for work in works:
        last = grouped[-1] if grouped else None
        if isinstance(work, Op):
            grouped.append(work)
        elif isinstance(last, Kernel) and _shares_rows(last, work, facts):
            last.nests.append(work)
        else:
            grouped.append(Kernel([work]))
    return grouped


def _shares_rows(kernel: Kernel, new: Nest, facts: Facts) -> bool:
    nests = [*kernel.nests, new]
    if any(nest.is_closed or 0 in nest.reduced or nest.shape[:1] != new.shape[:1] for nest in nests):
        return False
    points = max(math.prod(n if isinstance(n, int) else _FITS_CACHE for n in nest.shape) for nest in nests)
    return (
        new.shape[:1] not in ((), (1,))
        and points > _FITS_CACHE
        and is_on("tile_rows")
        and len(nests) < _MOST_OPS // 4
        and any(access.base in nest.made for nest in kernel.nests for access in new.reads)
        and not any(_clashes(nest, new, facts, Reach.ROW) for nest in kernel.nests)
    )


def _in_pairs(works: Iterable[Op | Kernel], facts: Facts) -> list[Op | Kernel]:
    """Joins a lone nest to the kernel before it, past arithmetic on numbers that it does not need."""
    grouped: list[Op | Kernel] = []
    last: Kernel | None = None
    numbers: set[Value] = set()
    for work in works:
        if isinstance(work, Op):
            is_arithmetic = work.primitive in (primitives.elementwise, primitives.cast) and not is_array(work.result)
            last = last if is_arithmetic and fusion.has_code(work) else None
            numbers.update(work.results)
        elif last and len(work.nests) == 1 and numbers.isdisjoint(_needs(work, facts)) and _take(last, work, facts):
            continue
        else:
            last, numbers = work, set()
        grouped.append(work)
    return grouped


def _take(kernel: Kernel, following: Kernel, facts: Facts) -> bool:
    first, (new,) = kernel.nests[0], following.nests
    if len(kernel.nests) == 1 and (lag := _lag(first, new, facts)):
        kernel.lag = lag
    elif (kernel.are_apart or len(kernel.nests) == 1) and _are_apart([*kernel.nests, new]):
        kernel.are_apart = True
    else:
        return False
    kernel.nests.append(new)
    return True


def _lag(first: Nest, second: Nest, facts: Facts) -> int:
    is_plain = not first.writes and first.reduced in ((), tuple(range(len(first.shape))))
    has_positions = any(op.primitive.name == "nonzero" for op in first.ops)
    if not is_plain or has_positions or first.is_closed or second.is_closed or first.shape != second.shape:
        return 0
    passed = [access for access in second.reads if access.base in first.made]
    if len(second.ops) > 1 or not second.writes or not passed:
        return 0
    (write,) = second.writes
    if write.base in first.made or any(min(a.base_reach, first.made[a.base]) < Reach.POINT for a in passed):
        return 0
    shared = [access for access in first.reads if is_array(access.array) and facts.may_share(write.array, access.array)]
    if any(access.reach is not Reach.POINT for access in shared) or any(map(_keeps_order, first.ops)):
        return 0
    return stencils.lag_behind(write.array, [access.array for access in shared], facts)


def _keeps_order(op: Op) -> bool:
    return op.primitive is primitives.reduce and op.attrs["function"] == "multiply"


def _are_apart(nests: list[Nest]) -> bool:
    """For folds of a matrix, such as its product with a vector, of which one alone is hardly worth the threads."""
    *earlier, new = nests
    for nest in (earlier[0], new):
        points = math.prod(length if isinstance(length, int) else 0 for length in nest.shape)
        kept = [length for axis, length in enumerate(nest.shape) if axis not in nest.reduced and length != 1]
        if not (nest.reduced and kept and points > _FITS_CACHE) or nest.writes or nest.is_closed:
            return False
    is_needed = any(access.base in nest.made for nest in earlier for access in new.reads)
    return not is_needed and len(nests) <= _NESTS_TRIED and is_on("shared_launches")
