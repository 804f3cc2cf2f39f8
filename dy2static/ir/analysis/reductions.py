"""The state of a `for` loop that only gathers what the iterations find, through any branches and inner loops.

count += x > 0                        a fold, which is exact in any order
if d < best: best, at = d, i          a selection: the least key, the first of equals, and what goes with it
total += x                            of floats: a sum that must be added in order
"""

from __future__ import annotations

import enum
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from dy2static.ir import primitives
from dy2static.ir.analysis.aliases import flows, is_loop, loop_state, reachable
from dy2static.ir.analysis.queries import name_of, number
from dy2static.ir.builder import identity, is_scalar
from dy2static.ir.program import Op, Value

_FOLDS = {"add", "maximum", "minimum", *(f"{a}_{b}" for a in ("bitwise", "logical") for b in ("and", "or", "xor"))}
_MIRRORED = {"less": "greater", "greater": "less"}
_EXTREMES = {"less": "minimum", "greater": "maximum"}
_MOST_STEPS = 200


class Gathers(enum.Enum):
    FOLD = "integers or flags, with `function`"
    LATCH = "whether the state was ever set to `constant`"
    SELECTION = "the first key that is `function` (less or greater) than all others, and its companions"
    ORDERED_SUM = "floats, at most one from each iteration"


@dataclass(eq=False)
class Reduction:
    positions: list[int]  # in the loop's state; a selection's key is first
    kind: Gathers = Gathers.FOLD
    function: str = ""
    constant: Value | None = None
    overflow_tests: list[Op] = field(default_factory=list)


def find_reductions(loop: Op) -> tuple[list[Reduction], list[int]]:
    """And the positions of the state that is none."""
    graph, state, following = _Graph(loop), loop_state(loop), loop.blocks[0].yields[1:]
    found: list[Reduction] = []
    left = list(range(len(state)))
    groups = []
    for position, param in enumerate(state):
        derived = reachable([param], graph.feeds)
        groups.append([position, *(other for other in left if other != position and following[other] in derived)])
    for group in sorted(groups, key=len, reverse=True):  # by itself, a companion could pass for a latch
        derived = reachable([state[each] for each in group], graph.feeds)
        if all(each in left and is_scalar(state[each]) for each in group):
            reduction = _Chain(graph, derived, [state[each] for each in group], Reduction(group)).follow(following)
            if reduction is not None:
                found.append(reduction)
                left = [each for each in left if each not in group]
    return found, left


class _Graph:
    def __init__(self, loop: Op) -> None:
        (body,) = loop.blocks
        self.yields = body.yields
        self.feeds: dict[Value, list[Value]] = defaultdict(list)
        self.users: dict[Value, list[Op]] = defaultdict(list)  # but for passing a value on
        self.passed: dict[Value, list[Value]] = defaultdict(list)
        self.origins: dict[Value, tuple[Op, int]] = {}  # of the results and the state of control flow
        for op in body.walk():
            for source, destination in flows(op):
                self.feeds[source].append(destination)
                self.passed[source].append(destination)
            used = op.operands[:1] if op.blocks else op.operands
            for value in [*used, *(op.blocks[0].yields[:1] if is_loop(op) else [])]:
                self.users[value].append(op)
                self.feeds[value] += op.results
            for values in ([op.results] if op.blocks else []) + ([loop_state(op)] if is_loop(op) else []):
                self.origins.update({value: (op, position) for position, value in enumerate(values)})


class _Chain:
    """Walks back from the next state to the state, with all the values of a reduction in step."""

    def __init__(self, graph: _Graph, derived: set[Value], params: Sequence[Value], reduction: Reduction) -> None:
        self._graph, self._derived, self._params, self._reduction = graph, derived, tuple(params), reduction
        self._seen = {self._params}
        self._steps: set[Op] = set()
        self._tests: set[Value] = set()  # comparisons with the key
        self._updates: list[tuple[Gathers, str]] = []
        self._crosses_loop = False

    def follow(self, following: Sequence[Value]) -> Reduction | None:
        reduction = self._reduction
        if not self._walk(tuple(following[each] for each in reduction.positions)) or len(set(self._updates)) != 1:
            return None
        reduction.kind, reduction.function = self._updates[0]
        if reduction.kind is Gathers.ORDERED_SUM and (self._crosses_loop or len(self._updates) > 1):
            return None
        members = self._tests.union(*self._seen)
        leaving = [position - 1 for position, value in enumerate(self._graph.yields) if value in members]
        is_closed = all(self._stays_within(value, members) for value in members)
        return reduction if is_closed and set(leaving) <= set(reduction.positions) else None

    def _stays_within(self, value: Value, members: set[Value]) -> bool:
        for op in self._graph.users[value]:
            if self._is_overflow_check(op) and self._reduction.function == "add":
                self._reduction.overflow_tests.append(op)
            elif op not in self._steps:
                return False
        return members.issuperset(self._graph.passed[value])

    def _is_overflow_check(self, op: Op) -> bool:
        if name_of(op) not in ("add_overflows", "subtract_overflows"):
            return False
        graph, value = self._graph, op.result
        for name in ("logical_not", "check"):
            users = graph.users[value]
            if [name_of(user) for user in users] != [name] or graph.passed[value] or value in graph.yields:
                return False
            value = (users[0].results or [value])[0]
        return True

    def _walk(self, values: tuple[Value, ...]) -> bool:
        if values in self._seen:
            return True
        key = values[0]
        if key not in self._derived:
            return len(values) == 1 and self._latches(key)
        self._seen.add(values)
        if len(self._seen) > _MOST_STEPS:
            return False
        if key in self._graph.origins:
            return self._through_control(values)
        if key.op is None or key.op.primitive not in (primitives.elementwise, primitives.cast):
            return False
        ops = [value.op for value in values if value.op is not None]
        self._steps.update(ops)
        if len(ops) < len(values):
            return False
        if len(ops) == 1 and name_of(key.op) != "where":
            return self._folds(key.op)
        return self._chooses(ops)

    def _latches(self, value: Value) -> bool:
        earlier, self._reduction.constant = self._reduction.constant, value
        self._updates.append((Gathers.LATCH, ""))
        is_whole = number(value) is not None and value.dtype.kind in "biu"
        return is_whole and (earlier is None or identity(earlier) == identity(value))

    def _through_control(self, values: Sequence[Value]) -> bool:
        op, origins = self._graph.origins[values[0]][0], self._graph.origins
        if not all(v in origins and origins[v][0] is op and v.op is values[0].op for v in values):
            return False
        sources = [block.yields for block in op.blocks]
        if is_loop(op):
            self._crosses_loop, sources = True, [op.operands[1:], op.blocks[0].yields[1:]]
            self._seen.update(tuple(each[origins[v][1]] for v in values) for each in (op.results, loop_state(op)))
        return all(self._walk(tuple(source[origins[value][1]] for value in values)) for source in sources)

    def _folds(self, op: Op) -> bool:
        name, own = name_of(op), [value for value in op.operands if value in self._derived]
        if len(own) != 1 or own[0].dtype != op.result.dtype:
            return False
        if name == "subtract" and own[0] is op.operands[0]:
            name = "add"
        if name in _FOLDS and op.result.dtype.kind in "biu":
            self._updates.append((Gathers.FOLD, name))
        elif name == "add":
            self._updates.append((Gathers.ORDERED_SUM, name))
        elif name != "cast":
            return False
        return self._walk((own[0],))

    def _chooses(self, ops: Sequence[Op]) -> bool:
        key, test = ops[0], ops[-1].operands[0]
        if any(name_of(op) != "where" or op.operands[0] is not test for op in ops[len(ops) > 1 :]):
            return False
        is_where = name_of(key) == "where" and key.operands[0] is test
        if test not in self._derived:
            return is_where and all(self._walk(tuple(op.operands[side] for op in ops)) for side in (1, 2))
        comparison = self._comparison(test)
        if comparison is None or not self._derived.isdisjoint(op.operands[1] for op in ops[1:]):
            return False
        relation, new, old = comparison
        is_extreme = name_of(key) == _EXTREMES[relation] and name_of(test.op) in _MIRRORED and new.dtype.kind in "iu"
        if not (key.operands[1:] == [new, old] if is_where else is_extreme and set(key.operands) == {new, old}):
            return False
        self._updates.append((Gathers.SELECTION, relation))
        return self._walk((old, *(op.operands[2] for op in ops[1:])))

    def _comparison(self, test: Value) -> tuple[str, Value, Value] | None:
        """For `new < old` or `new > old`, perhaps with another condition."""
        op, name = test.op, name_of(test.op)
        if op is None or len(own := [value for value in op.operands if value in self._derived]) != 1:
            return None
        self._tests.add(test)
        self._steps.add(op)
        if name == "logical_and":
            return self._comparison(own[0])
        if name not in _MIRRORED or op.operands[0].dtype != op.operands[1].dtype or own[0].dtype.kind == "c":
            return None
        a, b = op.operands
        return (name, a, b) if b is own[0] else (_MIRRORED[name], b, a)
