"""Which values may share memory, and which memory is ever written or seen from outside."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from dy2static.common.errors import ConversionError
from dy2static.ir import primitives
from dy2static.ir.program import Block, Constant, Op, Program, Role, Value
from dy2static.ir.types import OBJECT, ListType, TensorType

LIST_WRITES = (primitives.list_insert, primitives.list_set, primitives.list_delete)


def is_reference(value: Value) -> bool:
    """Whether the value is an array or a list, whose contents can change."""
    return isinstance(value.type, ListType) or (isinstance(value.type, TensorType) and value.type.is_array)


def written_operands(op: Op) -> list[Value]:
    """The arrays and lists that the op itself changes, leaving its blocks aside."""
    if op.primitive.role is Role.HOST:
        return [op.operands[index] for index in op.attrs["call"].writes]
    return op.operands[:1] if op.primitive.role is Role.WRITE else []


def is_opaque_call(op: Op) -> bool:
    return op.primitive.role is Role.HOST and bool(op.attrs["call"].writes_all)


def written_in_sight(block: Block) -> Iterator[Value]:
    """What the block's ops change, other than the calls that may write anything."""
    return (value for op in block.walk() if not is_opaque_call(op) for value in written_operands(op))


def written_within(op: Op) -> Iterator[Value]:
    """The arrays and lists that the op or its blocks change."""
    return (value for each in op.walk() for value in written_operands(each))


def is_loop(op: Op) -> bool:
    return op.primitive in (primitives.for_, primitives.while_)


def loop_state(loop: Op) -> list[Value]:
    """The parameters of a loop's body, less a `for` loop's index."""
    return loop.blocks[0].params[loop.primitive is primitives.for_ :]


def flows(op: Op) -> Iterator[tuple[Value, Value]]:
    """Each (source, destination) pair between which a control op passes a value on."""
    if op.primitive is primitives.if_:
        for block in op.blocks:
            yield from zip(block.yields, op.results)
    elif is_loop(op):
        (body,) = op.blocks
        state = loop_state(op)
        for sources in (op.operands[1:], body.yields[1:]):
            yield from zip(sources, state)
            yield from zip(sources, op.results)


def references(op: Op) -> Iterable[tuple[Value, Value]]:
    """`flows`, and likewise from an array to a view of it, and into and out of a list."""
    if op.primitive in (primitives.list_insert, primitives.list_set):
        return [(op.operands[1], op.operands[0])]
    is_view = op.primitive.role is Role.VIEW and op.primitive is not primitives.dim
    return [(op.operands[0], op.result)] if is_view or op.primitive is primitives.list_get else flows(op)


def reachable(starts: Iterable[Value], edges: Mapping[Value, Sequence[Value]]) -> set[Value]:
    found = set(starts)
    pending = list(found)
    while pending:
        for value in edges.get(pending.pop(), ()):
            if value not in found:
                found.add(value)
                pending.append(value)
    return found


class Aliases:
    """The roots of every array and list: the inputs and the allocating ops whose memory it may refer to.

    All arrays that one op makes, on any iteration of a loop, have the same root, so sharing a root means only
    "may". With `inputs_overlap`, every input array may be any other. Making this takes linear time, and the
    roots of a value, which may be many, are only listed when asked for.
    """

    def __init__(self, program: Program, *, inputs_overlap: bool = False) -> None:
        self._sources: dict[Value, list[Value]] = defaultdict(list)
        self._destinations: dict[Value, list[Value]] = defaultdict(list)
        self._leaders: dict[Value, Value] = {}
        self._contents: dict[Value, Value] = {}  # for each group of lists, a stand-in for all their items
        self._roots: dict[Value, set[Value]] = {}
        inputs = [value for value in program.body.params if is_reference(value)]
        self._origins = set(inputs)
        if inputs_overlap:
            any_input = Value(OBJECT)
            for value in inputs:
                self._link(value, any_input)
                self._link(any_input, value)
        ops = list(program.body.walk())
        for op in ops:
            self._follow(op)
        self._follow_items(ops)

        hosted = [op for op in ops if op.primitive.role is Role.HOST]
        retained = [value for op in hosted if op.attrs["call"].retains for value in op.operands]
        for everything in {written_operands(op)[0] for op in hosted if op.attrs["call"].writes_all}:
            for value in filter(is_reference, dict.fromkeys([*inputs, *retained])):
                self._link(self._with_items(value)[-1], everything)
        self.written = self.roots_of(value for op in ops for value in written_operands(op))
        visible = [*inputs, *program.body.yields, *retained]
        self._leaving = {part for value in visible for part in self._with_items(value)}
        self.escaping = self.roots_of(self._leaving)
        self.seen_on_failure = self.roots_of(part for value in (*inputs, *retained) for part in self._with_items(value))
        self._mutable = reachable(self.written, self._destinations)
        self._visible = reachable(self.escaping, self._destinations)

    def roots(self, value: Value) -> set[Value]:
        if value not in self._roots:
            self._roots[value] = self.roots_of([value])
        return self._roots[value]

    def roots_of(self, values: Iterable[Value]) -> set[Value]:
        return {
            value
            for value in reachable(values, self._sources)
            if value in self._origins or (isinstance(value, Constant) and is_reference(value))
        }

    def read_roots(self, value: Value) -> set[Value]:
        """The memory that reading `value` whole may touch: for a list, that of its items too."""
        return self.roots_of(self._with_items(value))

    def may_share(self, a: Value, b: Value) -> bool:
        return self.group(a) is self.group(b) and not self.roots(a).isdisjoint(self.roots(b))

    def is_immutable(self, value: Value) -> bool:
        """Whether nothing in the Program writes to the value's memory."""
        return self._mutable.isdisjoint(self._with_items(value))

    def escapes(self, value: Value) -> bool:
        """Whether the value's memory may be seen from outside the Program."""
        return value in self._visible

    def escapes_both_ways(self, view: Op) -> bool:
        """Whether memory may be seen from outside both through this view and by a way that does not pass it."""
        if not self.escapes(view.result) or self._leaving.isdisjoint(reachable([view.result], self._destinations)):
            return False
        around = reachable(self.roots(view.result), {**self._destinations, view.result: []})
        return not self._leaving.isdisjoint(around - {view.result})

    def written_by(self, op: Op) -> set[Value]:
        """The roots that the op or its blocks may write."""
        return self.roots_of(written_within(op))

    def group(self, value: Value) -> Value:
        """A quick and coarse answer: values that may share memory, and lists and their items, have one group."""
        leaders = self._leaders
        while value in leaders:
            leaders[value] = leaders.get(leaders[value], leaders[value])
            value = leaders[value]
        return value

    def add_view(self, view: Value, base: Value) -> None:
        """Take in a view that a pass has just made."""
        self._link(base, view)
        for marked in (self._mutable, self._visible):
            if base in marked:
                marked.add(view)

    def _with_items(self, value: Value) -> list[Value]:
        return [value, self._contents[value]] if value in self._contents else [value]

    def _link(self, source: Value, destination: Value) -> None:
        self._sources[destination].append(source)
        self._destinations[source].append(destination)
        self._unite(source, destination)

    def _unite(self, a: Value, b: Value) -> None:
        a, b = self.group(a), self.group(b)
        if a is not b:
            self._leaders[b] = a

    def _follow(self, op: Op) -> None:
        if op.blocks:
            for source, destination in flows(op):
                if is_reference(source):
                    self._link(source, destination)
        elif op.primitive.role is Role.VIEW:
            if is_reference(op.result):
                self._link(op.operands[0], op.result)
        elif op.primitive not in (primitives.undefined, primitives.list_get):
            self._origins.update(filter(is_reference, op.results))

    def _follow_items(self, ops: Sequence[Op]) -> None:
        """Lists hold no lists, so their own groups are complete by now."""
        by_group: dict[Value, Value] = defaultdict(lambda: Value(OBJECT))
        for value in {*self._sources, *self._destinations, *self._origins}:
            if isinstance(value.type, ListType):
                self._contents[value] = by_group[self.group(value)]
        for items, contents in self._contents.items():
            self._unite(items, contents)
            if items in self._origins and items.op is not None and items.op.primitive is not primitives.list_new:
                self._link(items, contents)
        for op in ops:
            if op.operands and op.operands[0] in self._contents:
                contents = self._contents[op.operands[0]]
                if op.primitive in (primitives.list_insert, primitives.list_set) and is_reference(op.operands[1]):
                    self._link(op.operands[1], contents)
                elif op.primitive is primitives.list_get and is_reference(op.result):
                    self._link(contents, op.result)
                elif op.primitive.role is Role.WRITE and op.primitive not in LIST_WRITES:
                    reason = f"`{op.primitive.name}` changes a list, and what that then holds is not known."
                    raise ConversionError(reason, "compose it of the primitives on lists.", op.position)


def ops_after(op: Op, block: Block, makers: set[Op | None]) -> list[Op]:
    """The ops of the block that can run after `op` on the same memory, which `makers` allocate."""
    place = next(place for place, each in enumerate(block.ops) if op in each.walk())
    around, later = block.ops[place], list(Block(ops=block.ops[place + 1 :]).walk())
    for inner in around.blocks:
        inside = list(inner.walk())
        is_fresh = makers <= set(inside) and not any(map(is_reference, inner.params))
        if op in inside:
            later += ops_after(op, inner, makers) if around.primitive is primitives.if_ or is_fresh else inside
    return later
