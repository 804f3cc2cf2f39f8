"""Which memory a region writes, and when.

Most written arrays are private: they have one name, their base, until the last write is done. The others reach a
write through a branch, a loop's state or a list, so only a run can tell which array that is. Those are `shared`,
and all that may be one another count as one memory.
"""

from __future__ import annotations

import bisect
from collections import defaultdict
from collections.abc import Iterator

from dy2static.autodiff.region import Region
from dy2static.ir import primitives
from dy2static.ir.analysis.aliases import Aliases, flows, written_operands
from dy2static.ir.analysis.memory import is_contiguous, is_new
from dy2static.ir.analysis.queries import is_array
from dy2static.ir.program import Op, Role, Value


def may_copy(op: Op) -> bool:
    """Whether this is a reshape that only a run can tell to be a view or a copy."""
    return op.primitive is primitives.reshape and not is_contiguous(op.operands[0])


def handed_on(op: Op) -> Iterator[Value]:
    """The values that the op passes to a branch's results, a loop's state or a list."""
    yield from (source for source, _ in flows(op))
    if op.primitive in (primitives.list_insert, primitives.list_set):
        yield op.operands[1]


class MemoryUse:
    def __init__(self, region: Region) -> None:
        self.region, self.group = region, Aliases(region.program).group
        self._bases: dict[Value, Value] = {}
        for op in region.ops:
            if op.primitive.role is Role.VIEW and is_array(op.result):
                self._bases[op.result] = self.base(op.operands[0])
        self._shared: set[Value] = set()
        self._last_use, self._escaping = self._survey_uses()
        self._writes = self._find_writes()
        self._shared = {self.group(array) for array in self._not_private()}
        self._writes = self._find_writes()

    def base(self, array: Value) -> Value:
        return self._bases.get(array, array)

    def view_op(self, value: Value) -> Op | None:
        return value.op if value in self._bases else None

    def is_shared(self, value: Value) -> bool:
        """For a list, whether its items are."""
        return self.group(value) in self._shared

    def key(self, array: Value) -> Value:
        """One value that stands for all the memory that the array may be part of."""
        return self.group(array) if self.is_shared(array) else self.base(array)

    def is_written(self, value: Value) -> bool:
        return is_array(value) and self.key(value) in self._writes

    def is_written_in(self, value: Value, op: Op) -> bool:
        return self._is_written_between(value, self.region.start[op], self.region.end[op])

    def changes_after(self, value: Value, op: Op) -> bool:
        """Whether what `op` sees of an array may be overwritten before the region ends."""
        if not self.is_written(value):
            return False
        within = self.region.top if self.is_shared(value) else self.region.home(self.base(value))
        return self._writes[self.key(value)][-1] >= self.region.since(op, within)

    def writes_before(self, value: Value, op: Op) -> int:
        """Two ops of one block that have the same count see the same contents."""
        return bisect.bisect_left(self._writes[self.key(value)], self.region.start[op])

    def is_live_view(self, value: Value) -> bool:
        """Whether this is a view that may see a write. Any other view can be treated as a copy."""
        op = self.view_op(value)
        if op is None:
            return False
        is_lost_sight_of = value in self._escaping and self.is_shared(value)
        return is_lost_sight_of or self._is_written_between(value, self.region.start[op], self._last_use[value])

    def _is_written_between(self, value: Value, first: int, last: int) -> bool:
        writes = self._writes.get(self.key(value), []) if is_array(value) else []
        return bisect.bisect_left(writes, first) < bisect.bisect_right(writes, last)

    def _find_writes(self) -> dict[Value, list[int]]:
        writes = defaultdict(list)
        for number, op in enumerate(self.region.ops):
            for target in filter(is_array, written_operands(op)):
                writes[self.key(target)].append(number)
        return dict(writes)

    def _survey_uses(self) -> tuple[dict[Value, int], set[Value]]:
        """For each view, the last op that may use it or a view of it; and those that are handed on."""
        region = self.region
        last_use = dict.fromkeys(self._bases, -1) | dict.fromkeys(region.top.yields, len(region.ops))
        escaping = {value for op in region.ops for value in handed_on(op)}
        for op in reversed(region.ops):
            if op.primitive is primitives.dim:
                continue
            for value in filter(self.view_op, op.operands):
                outermost = [op, *region.enclosing(op, region.home(value))][-1]
                last_use[value] = max(last_use[value], region.end[outermost])
                if op.results and self.view_op(op.results[0]):
                    last_use[value] = max(last_use[value], last_use[op.result])
                    escaping.update([value] if op.result in escaping else [])
        return last_use, escaping

    def _not_private(self) -> Iterator[Value]:
        region = self.region
        for base in self._writes:
            is_made_here = region.maker(base) is not None and is_new(base)
            is_undefined = base in region.undefined
            if is_undefined or not (is_made_here or base in region.top.params):
                yield base
        for op in region.ops:
            if may_copy(op) and self.is_live_view(op.result):
                yield op.result
            for value in filter(self.is_written, handed_on(op)):
                is_made_inside = region.is_inside(self.base(value), op)
                if not is_made_inside and self.changes_after(value, op):
                    yield value
