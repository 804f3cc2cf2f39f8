"""Whether an iteration of a `for` loop may touch memory that another one writes.

a[i, j] += a[k, j]    for i in range(k + 1, n): never, which is proved
out[i * m + j] = x    for i, j: not if `m` is at least as large as the range of `j`, which is tested at run time
out[k] = x            for k in range(s[i], s[i + 1]): not if `s` never falls, which is tested too
a[i] = a[i - 1]       a conflict
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from dy2static.ir import primitives
from dy2static.ir.analysis import memory
from dy2static.ir.analysis.aliases import Aliases, is_reference, references, written_operands
from dy2static.ir.analysis.lengths import Lengths
from dy2static.ir.analysis.polynomials import Forms, Polynomial, contradict, polynomial, variable
from dy2static.ir.analysis.queries import is_array
from dy2static.ir.analysis.tallies import Tally, find_tallies
from dy2static.ir.program import Constant, Op, Role, Value

_MOST_PAIRS = 4000


@dataclass(frozen=True)
class Access:
    base: Value  # an array or a list from outside the loop
    indices: tuple[Polynomial, ...]
    is_write: bool
    op: Op = field(compare=False)


class Sweep(NamedTuple):
    """The positions `start + step * k + ...`, for each `k` below its count."""

    start: Polynomial
    steps: tuple[tuple[Polynomial, Polynomial], ...]  # each with its count


class Band(NamedTuple):
    """A test: all that one iteration touches along an axis lies within less than the step to the next."""

    step: Polynomial
    sweeps: tuple[Sweep, ...]


class Differ(NamedTuple):
    """A test: two indices that do not change are not the same."""

    difference: Polynomial


class Misses(NamedTuple):
    """A test: the loop's index never has this value."""

    pivot: Polynomial


class Ascends(NamedTuple):
    """A test: no entry of a vector is less than the one before, up to the last that the loop reads at this offset."""

    table: Value
    offset: Polynomial


class Disjoint(NamedTuple):
    """A test: two arrays have no memory in common."""

    written: Value
    other: Value


class Dependences:
    """With no `conflicts`, the iterations are independent if all `tests` hold and no check in `forward` wraps.

    With `misses_pivots`, a test may ask that the loop leaves out a certain iteration.
    """

    def __init__(
        self,
        loop: Op,
        lengths: Lengths,
        aliases: Aliases,
        may_share: Callable[[Value, Value], bool],
        *,
        misses_pivots: bool = False,
    ) -> None:
        self.forms, self._lengths = Forms(loop, lengths, aliases), lengths
        self.conflicts: dict[Value, Op] = {}
        self.tests: dict[Ascends | Band | Differ | Misses | Disjoint, None] = {}
        self.tallies: dict[Value, list[Tally]] = {}  # by the array, in which iterations may meet
        self.pivots: list[Polynomial] = []  # single iterations, to which a conflict may be due
        self._misses_pivots = misses_pivots
        self.forward: set[Op] = set()
        self.rereads: set[Value] = set()  # the arrays in which an iteration may read a place that it writes
        self._sources: dict[Value, list[Value]] = defaultdict(list)
        ops = list(loop.blocks[0].walk())
        for source, destination in itertools.chain.from_iterable(map(references, ops)):
            self._sources[destination].append(source)
        self.accesses = by_base = defaultdict[Value, list[Access]](list)  # in the order of the text
        for access in itertools.chain.from_iterable(map(self._accesses, ops)):
            by_base[access.base].append(access)
        self.writes = {base: found for base, each in by_base.items() if (found := [a for a in each if a.is_write])}
        for base, writes in self.writes.items():
            self._compare(writes, by_base[base])
            may_count = base in self.conflicts and is_array(base) and memory.base_of(base) is base
            if may_count and (tallies := find_tallies(loop.blocks[0], base, [access.op for access in by_base[base]])):
                self.tallies[base] = tallies
                self.rereads.add(base)
                del self.conflicts[base]
            for other in by_base:
                if other is not base and is_array(base) and is_array(other) and may_share(base, other):
                    self.tests[Disjoint(base, other)] = None
                elif not is_array(other) and not aliases.roots(base).isdisjoint(aliases.read_roots(other)):
                    self.conflicts[base] = writes[0].op  # it may be an item of that list

    def _accesses(self, op: Op) -> Iterator[Access]:
        role = op.primitive.role
        if role is Role.CONTROL or (role is Role.VIEW and op.primitive is not primitives.reshape):
            return
        if op.primitive in (primitives.item, primitives.set_item):
            indices = op.operands[2 if role is Role.WRITE else 1 :]
            places = self._places(op.operands[0], list(map(self.forms.of, indices)), set())
            yield from (Access(base, at, role is Role.WRITE, op) for base, at in places)
            return
        for position, operand in reversed(list(enumerate(op.operands))):  # what is written comes last
            if is_reference(operand):
                is_written = operand in written_operands(op)
                is_read = not is_written or position or op.primitive is not primitives.write
                for base, at in self._places(operand, None, set()):
                    yield from (Access(base, at, flag, op) for flag in [False] * bool(is_read) + [True] * is_written)

    def _places(
        self, value: Value, indices: Sequence[Polynomial] | None, seen: set[Value]
    ) -> Iterator[tuple[Value, tuple[Polynomial, ...]]]:
        """Where in memory from outside the loop an element of `value` may be. No indices stand for any."""
        if isinstance(value, Constant) or value in seen:
            return
        seen.add(value)
        if indices is None:
            indices = list(map(self.forms.below, self._lengths.shape(value))) if is_array(value) else []
        op = value.op
        if op is not None and memory.is_view(op) and memory.record_of(op).source_index is not None:
            mapped = memory.source_index(op, indices, list(map(self.forms.of, op.operands[1:])))
            yield from self._places(op.operands[0], list(map(polynomial, mapped)), set(seen))
        elif value not in self.forms.inner:
            yield value, tuple(indices)
        else:
            for source in filter(is_reference, self._sources[value]):
                yield from self._places(source, None, seen)

    def _compare(self, writes: Sequence[Access], accesses: Sequence[Access]) -> None:
        base = writes[0].base
        if not is_array(base) or len(writes) * len(accesses) > _MOST_PAIRS:
            if not any(self._are_apart([(index, index)]) for index in _common_indices(accesses)):
                self.conflicts[base] = writes[0].op
            self.rereads.add(base)
            return
        verdicts: dict[object, bool] = {}
        for write, other in itertools.product(writes, accesses):
            pairs = tuple(zip(write.indices, other.indices))
            key = pairs, *(index.assumes for pair in pairs for index in pair)
            if key not in verdicts:
                verdicts[key] = self._are_apart(pairs)
            if not verdicts[key]:
                self.conflicts[base] = write.op
                return
            if not other.is_write and not any(self._always_differ(a, b) for a, b in pairs):
                self.rereads.add(base)

    def _always_differ(self, a: Polynomial, b: Polynomial) -> bool:
        gap = a - b
        is_fixed = (a.symbols | b.symbols) <= self.forms.invariant | {0}
        return is_fixed and bool(gap.terms) and not gap.symbols and not gap.assumes

    def _are_apart(self, pairs: Sequence[tuple[Polynomial, Polynomial]]) -> bool:
        """One axis is tried before all, so that the indices along the others may count from the end."""
        alone = sorted(pairs, key=lambda pair: len(pair[0].assumes | pair[1].assumes))
        if any(self._is_proved([pair]) for pair in alone) or (len(pairs) > 1 and self._is_proved(pairs)):
            return True
        for a, b in alone:
            if (test := self._test(a, b)) is not None:
                self.tests[test] = None
                self.forward |= a.assumes | b.assumes
                return True
        return any(self._is_proved([pair], by_segments=True) for pair in alone if len(self.forms.entries) > 1)

    def _is_proved(self, pairs: Sequence[tuple[Polynomial, Polynomial]], *, by_segments: bool = False) -> bool:
        forms, other = self.forms, self.forms.in_another_iteration
        gaps = [a - other(b) for a, b in pairs]
        facts = [*gaps, *(gap * -1 for gap in gaps)]
        is_own = len(pairs) == 1 and pairs[0][0] == pairs[0][1] and gaps[0].symbols == {0, ~0}
        if not (is_own and not pairs[0][0].split(0)[0].symbols):
            facts += [*forms.facts(a for a, _ in pairs), *map(other, forms.facts(b for _, b in pairs))]
            distance, tests = variable(0) - variable(~0), list[Ascends]()
            for sign in (1, -1):
                order = dict(self._segment_order(facts, sign)) if by_segments else {}
                if not contradict([*facts, *order, distance * sign - 1]):
                    return False
                tests += order.values()
                self.forward.update(*(fact.assumes for fact in order))
            self.tests |= dict.fromkeys(tests)
        self.forward.update(*(fact.assumes for fact in facts))
        return True

    def _segment_order(self, facts: Sequence[Polynomial], sign: int) -> Iterator[tuple[Polynomial, Ascends]]:
        """The later iteration's `s[i]` is at least the earlier one's `s[i + 1]`. A sign of 1 makes ours the later."""
        symbols, entries = set().union(*(fact.symbols for fact in facts)), self.forms.entries
        for (start, (table, first)), (end, (other, second)) in itertools.permutations(entries.items(), 2):
            later, earlier = (start, ~end) if sign == 1 else (~start, end)
            if table is other and second == first + 1 and symbols >= {later, earlier}:
                gap = variable(later) - variable(earlier) + Polynomial(assumes=first.assumes | second.assumes)
                yield gap, Ascends(table, second)

    def _test(self, a: Polynomial, b: Polynomial) -> Band | Differ | Misses | None:
        """Only one that is likely to hold."""
        outer = self.forms.outer.keys()
        if (a.symbols | b.symbols) <= outer:
            return Differ(a - b) if (a - b).symbols else None
        (step, first), (other_step, second) = a.split(0), b.split(0)
        slope = dict((step - other_step).terms)
        if (
            not (step.terms and other_step.terms)
            and slope in ({(): 1}, {(): -1})
            and (a.symbols | b.symbols) <= {0, *outer}
        ):
            pivot = (second - first) * slope[()]
            self.pivots.append(pivot)
            return Misses(pivot) if self._misses_pivots else None
        sweeps = [sweep for sweep in map(self._sweep, (first, second)) if sweep is not None]
        if step != other_step or not step.symbols or not step.symbols <= outer or len(sweeps) < 2:
            return None
        return Band(step, tuple(dict.fromkeys(sweeps)))

    def _sweep(self, form: Polynomial) -> Sweep | None:
        outer, steps = self.forms.outer.keys(), []
        for symbol in sorted(form.symbols - outer):
            step, form = form.split(symbol)
            count = self.forms.counts.get(symbol)
            if count is None or not (step.symbols | count.symbols) <= outer:
                return None
            self.forward |= count.assumes
            steps.append((step, count))
        return Sweep(form, tuple(steps))


def _common_indices(accesses: Sequence[Access]) -> Iterator[Polynomial]:
    """Along the axes where all have the same."""
    for indices in zip(*(access.indices for access in accesses)):
        if len(set(indices)) == 1:
            yield Polynomial(indices[0].terms, frozenset().union(*(index.assumes for index in indices)))
