"""Which values may share memory, and which memory is ever written or seen from outside."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from dy2static.ir import primitives
from dy2static.ir.program import Constant, Op, Program, Role, Value
from dy2static.ir.types import ListType, TensorType


def is_reference(value: Value) -> bool:
    """Whether the value is an array or a list, whose contents can change."""
    return isinstance(value.type, ListType) or (isinstance(value.type, TensorType) and value.type.is_array)


def written_operands(op: Op) -> list[Value]:
    """The arrays and lists that the op itself changes, leaving its blocks aside."""
    if op.primitive.role is Role.HOST:
        return [op.operands[index] for index in op.attrs["call"].writes]
    return op.operands[:1] if op.primitive.role is Role.WRITE else []


def flows(op: Op) -> Iterator[tuple[Value, Value]]:
    """Each (source, destination) pair between which a control op passes a value on."""
    if op.primitive is primitives.if_:
        for block in op.blocks:
            yield from zip(block.yields, op.results)
    elif op.blocks:
        (body,) = op.blocks
        state = body.params[len(body.params) - len(op.results) :]
        for sources in (op.operands[1:], body.yields[1:]):
            yield from zip(sources, state)
            yield from zip(sources, op.results)


class Aliases:
    """The roots of every array and list: the inputs and the allocating ops whose memory it may refer to.

    All arrays that one op makes, on any pass of a loop, have the same root, so sharing a root means only
    "may". With `inputs_overlap`, every input array may be any other.
    """

    def __init__(self, program: Program, *, inputs_overlap: bool = False) -> None:
        self._roots: dict[Value, set[Value]] = {}
        self._contents: dict[Value, set[Value]] = {}  # for each list root, the roots of its items
        inputs = [value for value in program.body.params if is_reference(value)]
        for value in inputs:
            self._roots[value] = set(inputs) if inputs_overlap else {value}
        ops = list(program.body.walk())
        while sum(self._propagate(op) for op in ops):
            pass

        self.written = self.roots_of(value for op in ops for value in written_operands(op))
        retained = [v for op in ops if op.primitive.role is Role.HOST and op.attrs["call"].retains for v in op.operands]
        visible = self.roots_of([*inputs, *program.body.yields, *retained])
        self.escaping = visible.union(*(self._contents.get(root, ()) for root in visible))

    def roots(self, value: Value) -> set[Value]:
        return {value} if isinstance(value, Constant) and is_reference(value) else self._roots.get(value, set())

    def roots_of(self, values: Iterable[Value]) -> set[Value]:
        return set().union(*map(self.roots, values))

    def read_roots(self, value: Value) -> set[Value]:
        """The memory that reading `value` whole may touch: for a list, that of its items too."""
        return self.roots(value) | self._item_roots(value)

    def may_share(self, a: Value, b: Value) -> bool:
        return not self.roots(a).isdisjoint(self.roots(b))

    def is_immutable(self, value: Value) -> bool:
        """Whether nothing in the Program writes to the value's memory."""
        return self.written.isdisjoint(self.read_roots(value))

    def written_by(self, op: Op) -> set[Value]:
        """The roots that the op or its blocks may write."""
        nested = (inner for block in op.blocks for inner in block.walk())
        return self.roots_of(value for each in (op, *nested) for value in written_operands(each))

    def _item_roots(self, items: Value) -> set[Value]:
        return set().union(*(self._contents.get(root, ()) for root in self.roots(items)))

    def _propagate(self, op: Op) -> int:
        """Pass roots through one op, and count the sets that grew."""
        if op.blocks:
            return sum(_grow(self._roots, to, self.roots(source)) for source, to in flows(op))
        if op.primitive in (primitives.list_insert, primitives.list_set):
            return sum(_grow(self._contents, root, self.roots(op.operands[1])) for root in self.roots(op.operands[0]))
        grown = 0
        for result in filter(is_reference, op.results):
            if op.primitive is primitives.list_get:
                roots = self._item_roots(op.operands[0])
            elif op.primitive.role is Role.VIEW:
                roots = self.roots(op.operands[0])
            else:
                roots = set() if op.primitive is primitives.undefined else {result}
                if op.primitive.role is Role.HOST and isinstance(result.type, ListType):
                    grown += _grow(self._contents, result, roots)
            grown += _grow(self._roots, result, roots)
        return grown


def _grow(sets: dict[Value, set[Value]], key: Value, more: set[Value]) -> bool:
    if more <= sets.get(key, set()):
        return False
    sets.setdefault(key, set()).update(more)
    return True
