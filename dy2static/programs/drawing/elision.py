"""Decides what a drawing can leave out, or put in one box, without hiding what is computed from what."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable

from dy2static.ir import primitives
from dy2static.ir.analysis.aliases import is_reference
from dy2static.ir.program import Constant, Op, Program, Value


def _only_passes_on(op: Op) -> bool:
    """Whether its result is its operand again, up to axes of length 1 and to a number's class."""
    if op.primitive is primitives.slice_:
        entries = [entry for entry in op.attrs["axes"] if entry != "new"]
        extents = op.operands[0].tensor.shape
        return all(entry == "all" or (entry == "index" and n == 1) for entry, n in zip(entries, extents))
    if op.primitive is primitives.cast:
        return not is_reference(op.result) and op.result.dtype == op.operands[0].dtype
    return op.primitive is primitives.broadcast


class Plumbing:
    """`is_wanted` says which ops and values have to be seen in any case."""

    def __init__(self, program: Program, is_wanted: Callable[[Op | Value], bool]) -> None:
        def is_plain(op: Op) -> bool:
            return len(op.results) == 1 and not op.blocks and not is_wanted(op) and not is_wanted(op.result)

        self.skipped: set[Op] = set()
        self.stacked: dict[Op, Op] = {}  # for an op, the next one in its box
        for op in filter(is_plain, program.body.walk()):
            if op.primitive is primitives.undefined or (_only_passes_on(op) and type(op.operands[0]) is not Constant):
                self.skipped.add(op)
        self._uses = Counter(value for op in program.body.walk() for value in op.operands)
        self._uses.update(value for block in program.blocks for value in block.yields)
        self._skip_lengths_for_skipped(program, is_plain)
        for block in program.blocks:
            own = set(block.ops)
            for op in own - self.skipped:
                operands = [each for each in op.operands if not isinstance(each, Constant)]
                if len(operands) == 1 and not op.blocks and not is_wanted(op) and self._is_single_use(operands[0]):
                    before = self.source(operands[0]).op
                    if before is not None and before in own and before not in self.skipped and is_plain(before):
                        self.stacked[before] = op

    def source(self, value: Value) -> Value:
        """The value that stands for this one."""
        while value.op in self.skipped and value.op.operands:
            value = value.op.operands[0]
        return value

    def is_unused(self, value: Value) -> bool:
        return not self._uses[value]

    def _skip_lengths_for_skipped(self, program: Program, is_plain: Callable[[Op], bool]) -> None:
        for op in reversed(list(program.body.walk())):
            if op.primitive is primitives.dim and is_plain(op) and self.is_unused(op.result):
                self.skipped.add(op)
            if op in self.skipped:
                self._uses.subtract(op.operands[1:])

    def _is_single_use(self, value: Value) -> bool:
        """Whether it is a number that is used once, and so is each that it is passed on from."""
        if is_reference(value) or self._uses[value] != 1:
            return False
        return value is self.source(value) or (value.op is not None and self._is_single_use(value.op.operands[0]))
