"""What holds at one point of a walk through a Program, given the checks and branches that lead there."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from dy2static.ir import primitives
from dy2static.ir.analysis.aliases import Aliases, is_reference
from dy2static.ir.analysis.inequalities import Linear
from dy2static.ir.analysis.memory import is_contiguous
from dy2static.ir.analysis.queries import is_approximate, is_array, maybe_undefined, name_of, number
from dy2static.ir.analysis.ranges import OPPOSITE, Ranges, is_index
from dy2static.ir.analysis.scopes import Scopes
from dy2static.ir.builder import constant, identity
from dy2static.ir.program import Constant, Op, Program, Role, Value
from dy2static.ir.types import Dim, Extent, TensorType, Type

_DEEPEST_CONDITION = 8


def consequences(test: Value, truth: bool, depth: int = _DEEPEST_CONDITION) -> Iterator[tuple[Value, bool]]:
    """The bools whose values follow from that of `test`, which is the first of them."""
    yield test, truth
    name = name_of(test.op)
    if test.op is not None and depth and name == "if" and test in test.op.results:  # as `and` and `or` are staged
        choices = [block.yields[test.op.results.index(test)] for block in test.op.blocks]
        for excluded, choice in zip((True, False), choices):
            if number(choice) is (not truth):
                yield from consequences(test.op.operands[0], not excluded, depth - 1)
    if test.op is None or not depth or not name.startswith("logical_") or test.op.operands[0].dtype.kind != "b":
        return
    if name == "logical_not" or name == ("logical_and" if truth else "logical_or"):
        for operand in test.op.operands:
            yield from consequences(operand, truth != (name == "logical_not"), depth - 1)


def reads_memory(op: Op) -> bool:
    if op.primitive is primitives.reshape:
        return not is_contiguous(op.operands[0])
    return op.primitive.role is not Role.VIEW


class Whole(NamedTuple):
    """An array computed at every element, of which some value holds those that a mask picks."""

    array: Value
    positions: Op  # the `nonzero` of the mask
    price: int


class Knowledge:
    def __init__(self, program: Program, aliases: Aliases) -> None:
        self.aliases, self.undefined, self.scopes = aliases, maybe_undefined(program), Scopes()
        self.ranges = Ranges(self.scopes)
        self.replaced: dict[Value, Value] = {}
        self.equals: dict[Value, Value] = {}
        self.available: dict[Hashable, list[Value]] = {}  # results by what they compute
        self.lengths: dict[Dim, Value] = {}
        self.renamed: dict[Dim, Extent] = {}
        self.carried: set[Value] = set()  # loops' state, less their counters
        self.wholes: dict[Value, Whole] = {}
        self._writes: Counter[Value] = Counter()  # by group of memory
        self._writes_seen: dict[Op, tuple[int, ...]] = {}

    def resolve(self, value: Value) -> Value:
        """The simplest value that is equal to this one here."""
        while value in self.replaced:
            value = self.replaced[value]
        return self.equals.get(value, value)

    def assume(self, test: Value, truth: bool) -> None:
        for flag, holds in consequences(test, truth):
            if isinstance(flag, Constant):
                continue
            self.scopes.put(self.equals, flag, constant(holds))
            relation = name_of(flag.op)
            if flag.op is not None and relation in OPPOSITE and all(map(is_index, flag.op.operands)):
                self._assume_relation(relation if holds else OPPOSITE[relation], *map(self.resolve, flag.op.operands))

    def _assume_relation(self, relation: str, a: Value, b: Value) -> None:
        self.ranges.assume_relation(relation, self.ranges.form(a), self.ranges.form(b))
        older, newer = sorted((a, b), key=lambda value: self.ranges.form(value).terms[::-1])
        if relation == "equal" and older is not newer and not isinstance(newer, Constant):
            self.scopes.put(self.equals, newer, older)

    def is_false(self, function: str, operands: Iterable[Value]) -> bool:
        """Whether this test has been made, and is known to have failed."""
        earlier = self.available.get((function, *map(identity, operands)))
        return earlier is not None and number(self.resolve(earlier[0])) is False

    def length(self, extent: Extent) -> Value | None:
        if isinstance(extent, int):
            return constant(extent)
        return self.resolve(self.lengths[extent]) if extent in self.lengths else None

    def length_form(self, extent: Extent) -> Linear | None:
        length = self.length(extent)
        return None if length is None else self.ranges.form(length)

    def are_equal(self, a: Extent, b: Extent) -> bool:
        if a == b:
            return True
        left, right = self.length_form(a), self.length_form(b)
        return left is not None and right is not None and self.ranges.holds("equal", left, right)

    def rename(self, old: Extent, new: Extent) -> None:
        if isinstance(old, Dim) and old is not new and old not in self.renamed:
            self.scopes.put(self.renamed, old, new)

    def rename_dims(self, old: Value, new: Type) -> None:
        """Note that a value has another type's lengths."""
        if isinstance(old.type, TensorType) and isinstance(new, TensorType) and old not in self.undefined:
            for before, after in zip(old.type.shape, new.shape):
                self.rename(before, after)

    def update_dims(self, value: Value) -> None:
        """For a value whose type is stated rather than inferred. One that may be undefined gains no static length."""
        if is_array(value):
            stated = value.tensor.shape
            shape = [self.renamed.get(extent, extent) if isinstance(extent, Dim) else extent for extent in stated]
            if value in self.undefined:
                shape = [new if isinstance(new, Dim) else old for old, new in zip(stated, shape)]
            value.type = replace(value.tensor, shape=tuple(shape))

    def is_private(self, value: Value) -> bool:
        """Whether it is a mere value: nothing writes it, and nobody outside sees which memory it is."""
        return self.aliases.is_immutable(value) and not self.aliases.escapes(value)

    def note_writes(self, targets: Iterable[Value]) -> None:
        self._writes.update(map(self.aliases.group, targets))

    def note_reads(self, op: Op) -> None:
        self._writes_seen[op] = self.versions(op.operands)

    def is_current(self, op: Op) -> bool:
        """Whether an earlier op's results, and the memory that it read, are still as they were."""
        unwritten = all(map(self.aliases.is_immutable, op.results))
        return unwritten and self._writes_seen.get(op) == self.versions(op.operands)

    def versions(self, values: Iterable[Value]) -> tuple[int, ...]:
        aliases = self.aliases
        return tuple(self._writes[aliases.group(v)] for v in values if is_reference(v) and not aliases.is_immutable(v))

    def key(self, op: Op) -> Hashable | None:
        """Equal for ops that can share their results. Arrays that are written or escape must stay distinct."""
        name = name_of(op)
        if not op.results or name in ("host", "undefined", "empty", "list_new"):
            return None
        operands = [*map(identity, op.operands)]
        versions: tuple[int, ...] = ()
        if reads_memory(op):
            if name != "list_get" and not all(self.is_private(value) for value in op.results if is_array(value)):
                return None
            versions = self.versions(op.operands)
        attrs = (attr for key, attr in op.attrs.items() if key != "kind" and op.primitive is not primitives.elementwise)
        kinds = [op.result.tensor.kind] if is_approximate(op) else []  # `math.exp` is not `np.exp`
        return (name, *operands, *attrs, *versions, *kinds)
