"""Which values of nested blocks the backward run computes again, so that they need no tape."""

from __future__ import annotations

from dy2static.autodiff.memory import Memory, handed_on
from dy2static.autodiff.region import Region
from dy2static.ir import primitives
from dy2static.ir.passes.queries import CHEAP, is_array, name_of
from dy2static.ir.program import Op, Role, Value
from dy2static.ir.types import TensorType

_CHEAP = CHEAP | {"divide", "floor_divide", "remainder", "check_index", "item", "full", "iota", "pack", "copy"}
_LONGEST_CHEAP_CHAIN, _LONGEST_CHAIN = 6, 100


class Remaking:
    """Views and loop invariants are made again, and so is what is cheap and needs one taped value at most."""

    def __init__(self, region: Region, memory: Memory) -> None:
        self._region, self._memory = region, memory
        self._handed_on = {value for op in region.ops for value in handed_on(op)}
        self._taped: dict[Value, frozenset[Value]] = {}  # for a value that is made again, what that needs
        self._chains: dict[Value, int] = {}
        self._invariant_in: dict[Value, Op] = {}  # the innermost loop around the value, if it is the same on each pass
        for op in region.ops:
            if region.home(op) is not region.top and self._is_repeatable(op):
                self._consider(op)

    def applies_to(self, value: Value) -> bool:
        return value in self._taped

    def has_other_names(self, items: Value) -> bool:
        return items.op is None or bool(items.op.blocks) or items in self._handed_on

    def is_fixed_view(self, array: Value, loop: Op) -> bool:
        """Whether the array is the same memory on every pass."""
        while self._region.is_inside(array, loop):
            view = self._memory.view_op(array)
            if view is None or not all(self._is_invariant(bound, loop) for bound in view.operands[1:]):
                return False
            array = view.operands[0]
        return True

    def _is_invariant(self, value: Value, loop: Op) -> bool:
        return not self._region.is_inside(value, loop) or self._invariant_in.get(value) is loop

    def _is_repeatable(self, op: Op) -> bool:
        if not op.results or not all(isinstance(value.type, TensorType) for value in (*op.operands, *op.results)):
            return False
        if op.primitive is primitives.host:
            return not op.attrs["call"].effects and not op.attrs["call"].writes
        is_unset = op.primitive in (primitives.undefined, primitives.empty)
        return not op.blocks and not is_unset

    def _consider(self, op: Op) -> None:
        region, memory = self._region, self._memory
        is_view = op.primitive.role is Role.VIEW
        if not is_view and any(map(memory.is_written, op.results)):
            return
        loop = next(iter(region.loops_around(op, region.top)), None)
        is_invariant = loop is not None and all(
            (self._is_invariant(value, loop) and (is_view or not memory.is_written_in(value, loop)))
            or (op.primitive is primitives.dim and self._has_invariant_length(op, loop))
            for value in op.operands
        )
        chain = 1 + max((self._chains.get(value, 0) for value in op.operands), default=0)
        taped = frozenset().union(*(self._needs(value, op) for value in op.operands))
        if op.primitive is primitives.dim:
            taped = frozenset() if is_invariant else frozenset(op.results)
        elif not (is_view or is_invariant):
            is_element_of_taped = name_of(op) == "item" and any(map(is_array, taped))
            is_cheap = name_of(op) in _CHEAP and chain <= _LONGEST_CHEAP_CHAIN and len(taped) <= 1
            if not is_cheap or is_element_of_taped or any(memory.changes_after(value, op) for value in op.operands):
                return
        if chain <= _LONGEST_CHAIN:
            for result in op.results:
                self._taped[result], self._chains[result] = taped, chain
                if is_invariant and loop is not None:
                    self._invariant_in[result] = loop

    def _has_invariant_length(self, dim: Op, loop: Op) -> bool:
        lengths = self._region.lengths.get(dim.operands[0])
        length = lengths[dim.attrs["axis"]] if lengths else 0
        return isinstance(length, int) or self._is_invariant(length[0] if isinstance(length, tuple) else length, loop)

    def _needs(self, value: Value, user: Op) -> frozenset[Value]:
        """The values of the user's own block that have to be taped for this one."""
        home = self._region.home(user)
        owner = self._region.owner(home)
        is_index = owner is not None and owner.primitive is primitives.for_ and value is home.params[0]
        if self._region.home(value) is not home or is_index:
            return frozenset()
        return self._taped.get(value, frozenset([value]))
