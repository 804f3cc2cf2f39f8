"""Which values carry a gradient: those that depend on a source and that an output depends on."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from dy2static.autodiff.formulas import is_flat_in
from dy2static.autodiff.markers import is_stop
from dy2static.autodiff.memory import MemoryUse
from dy2static.autodiff.refusals import refuse
from dy2static.ir import primitives
from dy2static.ir.analysis.aliases import flows, is_loop, loop_state, reachable, written_operands
from dy2static.ir.analysis.queries import holds_floats, is_array
from dy2static.ir.program import Constant, Op, Value
from dy2static.ir.types import OBJECT, ListType, element_of


def is_continuous(value: Value) -> bool:
    """Whether a derivative can pass through the value. One that passes through an object is refused later."""
    return holds_floats(value) or element_of(value.type) == OBJECT


class Activity:
    """All of one memory, at all times, is active or not."""

    def __init__(self, memory: MemoryUse, sources: Sequence[Value], *, through_stops: bool = False) -> None:
        self.memory, self.region = memory, (region := memory.region)
        self._items: dict[Value, Value] = defaultdict(lambda: Value(OBJECT))
        self._stopped: set[Value] = set()
        forward: dict[Value, list[Value]] = defaultdict(list)
        backward: dict[Value, list[Value]] = defaultdict(list)
        for op in () if through_stops else region.ops:
            for result in op.results:
                if is_stop(result) or (memory.view_op(result) and op.operands[0] in self._stopped):
                    self._stopped.add(result)
        for op in region.ops:
            for source, destination in self._edges(op):
                forward[source].append(destination)
                backward[destination].append(source)
        self._forward = forward
        varied = reachable(map(self._node, sources), forward)
        outputs = (self._node(value) for value in region.top.yields if self._counts(value))
        self._active = varied & reachable(outputs, backward)
        for op in region.ops:
            is_recast = op.primitive is primitives.reinterpret and op.result.dtype != op.operands[0].dtype
            if is_recast and self._counts(op.operands[0]) and self._node(op.operands[0]) in varied:
                refuse(op, "(a view as another dtype) has no gradient rule")

    def __contains__(self, value: Value) -> bool:
        return self._counts(value) and self._node(value) in self._active

    def ops(self) -> list[Op]:
        """Those that give an active value."""
        return [op for op in self.region.ops if any(result in self for result in op.results)]

    def has_active_memory(self, value: Value) -> bool:
        """Also true of a view that stops the gradient."""
        return is_continuous(value) and self._node(value) in self._active

    def downstream(self, values: Sequence[Value]) -> Callable[[Value], bool]:
        """A test for what depends on these values."""
        return self._among(values, self._forward)

    def upstream(self, values: Sequence[Value], passes: Callable[[Op], bool]) -> Callable[[Value], bool]:
        """A test for what these values depend on, by way of some ops alone."""
        backward: dict[Value, list[Value]] = defaultdict(list)
        for op in filter(passes, self.region.ops if values else ()):
            for source, destination in self._edges(op):
                backward[destination].append(source)
        return self._among(values, backward)

    def _among(self, starts: Sequence[Value], edges: dict[Value, list[Value]]) -> Callable[[Value], bool]:
        found = reachable(map(self._node, filter(self._counts, starts)), edges)
        return lambda value: self._counts(value) and self._node(value) in found

    def _counts(self, value: Value) -> bool:
        return is_continuous(value) and not isinstance(value, Constant) and value not in self._stopped

    def _node(self, value: Value) -> Value:
        if isinstance(value.type, ListType):
            group = self.memory.group(value)
            return group if self.memory.is_shared(value) else self._items[group]
        return self.memory.key(value) if is_array(value) else value

    def _edges(self, op: Op) -> Iterator[tuple[Value, Value]]:
        if op.blocks:
            pairs = [*flows(op), *(zip(loop_state(op), op.results) if is_loop(op) else ())]
        elif op.primitive in (primitives.dim, primitives.list_length):
            pairs = []
        else:
            sources = [value for index, value in enumerate(op.operands) if not is_flat_in(op, index)]
            targets = [*(result for result in op.results if result not in self._stopped), *written_operands(op)]
            pairs = [(source, target) for source in sources for target in targets]
        return ((self._node(a), self._node(b)) for a, b in pairs if self._counts(a) and is_continuous(b))
