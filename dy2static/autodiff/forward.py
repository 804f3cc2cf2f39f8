"""Forward mode: puts beside each op the ops that give its tangents. There is no tape.

    Before:  for i in range(n):        After:  for i in range(n):
                 s = s * x[i]                      ds = ds * x[i] + s * dx[i]
                                                   s = s * x[i]

The tangent of an array or list is memory of its own, which is viewed, handed on and written just as the original is.
A value has a tangent for each direction, and the directions share the slopes.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from dy2static.autodiff.activity import Activity
from dy2static.autodiff.assumptions import check_inputs
from dy2static.autodiff.edits import Edits
from dy2static.autodiff.emitting import in_memory, inline, into, mapped_list, zeros_like
from dy2static.autodiff.formulas import is_flat_in
from dy2static.autodiff.markers import alias
from dy2static.autodiff.refusals import refuse
from dy2static.autodiff.region import Stretch, ops_of
from dy2static.autodiff.rules import RULES
from dy2static.autodiff.rules.tangents import at_zero_root, is_choosy, is_linear, linearized, root_under
from dy2static.autodiff.terms import Term
from dy2static.autodiff.transform import analyse, append_gradients, definition_for, forget_checkpoints, may_have_kink
from dy2static.common.errors import ConversionError
from dy2static.ir import primitives
from dy2static.ir.analysis.aliases import LIST_WRITES, is_loop, loop_state, written_operands
from dy2static.ir.analysis.memory import is_new
from dy2static.ir.analysis.queries import holds_floats, is_array
from dy2static.ir.naming import op_name
from dy2static.ir.program import Block, Op, Value
from dy2static.ir.types import FLOAT64, ListType, accepts
from dy2static.ops.core.arrays import copy_of, reshaped
from dy2static.ops.core.broadcasting import unwrap_0d
from dy2static.ops.core.casting import cast
from dy2static.ops.core.emission import emit, require, shape_of
from dy2static.ops.core.integers import size_of
from dy2static.ops.core.symbols import Result, Symbol, tensor_of, to_value, wrap
from dy2static.ops.core.tracing import current
from dy2static.ops.core.types import xp

_ROUGHLY = 0.01  # a rule may solve for its gradient, to a tolerance

Directions = Sequence[Sequence[Result]]  # for each direction, a tangent for each of some values


@np.errstate(all="ignore")  # a request to raise is about the user's own arithmetic
def append_tangents(
    stretches: Sequence[Stretch],
    outputs: Sequence[Value],
    sources: Sequence[Value],
    seeds: Callable[[], Directions],
    *,
    orders: int = 0,
) -> list[list[Value]]:
    """For each direction, the tangents of the outputs, as new values of their types.

    The sources are from before the ops, and `seeds` emits their tangents there. The results may be differentiated
    `orders` more times.
    """
    forget_checkpoints(stretches)
    active = Activity(analyse(stretches, outputs, sources), sources)
    edits, ending = Edits(active.region), Block()
    if needs_transposing(active.ops(), orders):
        with into(stretches[-1][0]):
            return _transposed(stretches, outputs, sources, seeds, orders)
    with edits.at_start():
        check_inputs(active)
        given = [list(map(_own, direction, sources)) for direction in seeds()]
    tangents = _Tangents(active, edits, len(given), orders)
    tangents.start(sources, given)
    tangents.follow(active.region.top.ops)
    with into(ending):
        claimed: set[Value] = set()
        found = [[_as_result(tangent, output, claimed) for tangent in tangents.read(output)] for output in outputs]
    edits.apply(stretches)
    stretches[-1][0].ops += ending.ops
    return [[each[direction] for each in found] for direction in range(len(given))]


def needs_transposing(ops: Iterable[Op], orders: int) -> bool:
    """Whether a rule needs to know what is made of its result, which only a backward pass can tell it.

    That is so for the curvature at a kink, and at the points where a derivative exists only if it is not used.
    """
    return any((orders and may_have_kink(op)) or is_choosy(op) for op in ops)


def _as_result(tangent: Value, output: Value, claimed: set[Value]) -> Value:
    is_free = is_array(tangent) and is_new(tangent) and tangent not in claimed and tangent.type == output.type
    claimed.add(tangent)
    return tangent if is_free else _own(tangent, output)


def _own(tangent: Result | Value, original: Value) -> Value:
    """A new value of the original's type."""
    tensor, tangent = original.tensor, wrap(tangent) if isinstance(tangent, Value) else tangent
    if tensor.is_array:
        return to_value(copy_of(_shaped_like(tangent, original)))
    return alias(emit(primitives.cast, unwrap_0d(tangent), dtype=tensor.dtype, kind=tensor.kind)).value


def _shaped_like(tangent: Result, original: Value) -> Result:
    """A rule may give one number for every element, or know less of the lengths than the original's type does."""
    wanted, given = original.tensor, tensor_of(tangent)
    if not wanted.is_array:
        return unwrap_0d(reshaped(tangent, ()) if given.ndim else tangent)
    if not given.is_array:
        return emit(primitives.full, tangent, *shape_of(Symbol(original)))
    return tangent if accepts(wanted, given) else reshaped(tangent, shape_of(Symbol(original)))


def _transposed(
    stretches: Sequence[Stretch],
    outputs: Sequence[Value],
    sources: Sequence[Value],
    seeds: Callable[[], Directions],
    orders: int,
) -> list[list[Value]]:
    """A gradient is linear in the cotangents, and its own gradient by them is the tangent. Any cotangents will do."""
    (first, start), early, gradient = stretches[0], Block(), Block()
    with into(early):
        given = [list(map(_own, direction, sources)) for direction in seeds()]
    dummies = [_irregular(output, place) for place, output in enumerate(outputs)]
    both = [*stretches, (gradient, 0)]
    found = append_gradients(both, outputs, list(map(Symbol, dummies)), sources, orders=orders)
    checks = _linearity_checks(both, outputs, dummies, sources, found)
    endings = [Block() for _ in given]
    tangents = [
        append_gradients([*both, (ending, 0)], found, list(map(wrap, direction)), dummies, orders=orders)
        for direction, ending in zip(given, endings)
    ]
    first.ops[start:start] = early.ops
    current().builder.open_blocks[-1].ops += (op for block in (gradient, checks, *endings) for op in block.ops)
    return [list(map(_own, direction, outputs)) for direction in tangents]


def _linearity_checks(
    both: list[Stretch], outputs: Sequence[Value], cotangents: list[Value], sources: Sequence[Value], found: list[Value]
) -> Block:
    """A user's rule may clip or normalise its cotangent, and then has no transpose. Scaling them shows that."""
    custom = next((op for op in ops_of(both[:-1]) if op.primitive is primitives.custom_vjp and op.attrs["rule"]), None)
    checks = Block()
    if custom is None:
        return checks
    with into(checks, custom.position):
        scaled = [(Term(unwrap_0d(Symbol(each))) * -2).x for each in cotangents]
    again = append_gradients([*both, (checks, 0)], outputs, scaled, sources)
    with into(checks, custom.position):
        for first, second in zip(map(Symbol, found), map(Symbol, again)):
            size = xp.max(xp.abs(in_memory(first)), initial=0)
            require(
                ~xp.any(xp.abs(in_memory(first) * 2 + second) > size * _ROUGHLY),
                ConversionError,
                "Forward mode needs the backward function of a `custom_vjp` to be linear in its cotangent.",
                fix="use `grad`, `vjp` or `jacobian`, which run it as it is.",
            )
    return checks


def _irregular(like: Value, place: int) -> Value:
    """Cotangents that do not cancel one another, since a rule takes a zero to mean that a value is not used."""
    x, start = Symbol(like), 2 + math.cos(place + 1)
    if not like.tensor.ndim:
        return alias(like.dtype.type(start)).value
    wave = np.cos(Term(cast(emit(primitives.iota, size_of(x)), FLOAT64))) * 0.5 + start
    return to_value(copy_of(reshaped(cast(wave.x, like.dtype), shape_of(x))))


class _Tangents:
    def __init__(self, active: Activity, edits: Edits, count: int, orders: int) -> None:
        self._region, self._memory, self._active, self._edits = active.region, active.memory, active, edits
        self._directions, self._orders = range(count), orders
        self._mirrors: dict[Value, list[Value]] = {}

    def start(self, sources: Sequence[Value], given: Sequence[Sequence[Value]]) -> None:
        self._mirrors.update((source, [each[at] for each in given]) for at, source in enumerate(sources))

    def read(self, value: Value) -> list[Value]:
        """What an op that reads the value takes for its tangents."""
        return self._mirror(value) if value in self._active else self._zeros(value)

    def _mirror(self, value: Value) -> list[Value]:
        if value not in self._mirrors:
            assert value in self._region.top.params
            with self._edits.at_start():
                self._mirrors[value] = self._zeros(value)
        return self._mirrors[value]

    def _zeros(self, value: Value) -> list[Value]:
        if value.op is not None and value.op.primitive is primitives.undefined:
            return [current().builder.emit(primitives.undefined, type=value.type) for _ in self._directions]
        if isinstance(value.type, ListType):
            return [mapped_list(Symbol(value), zeros_like).value for _ in self._directions]
        return [to_value(zeros_like(Symbol(value))) for _ in self._directions]

    def _handed_on(self, value: Value) -> list[Value]:
        if value not in self._active and self._active.has_active_memory(value) and self._memory.is_shared(value):
            assert value.op is not None
            refuse(value.op, "gives a detached view that takes turns with an array that is written to")
        return self.read(value)

    def _is_followed(self, value: Value) -> bool:
        return holds_floats(value) and self._active.has_active_memory(value)

    def follow(self, ops: Sequence[Op]) -> None:
        for op in ops:
            if op.blocks:
                self._follow_control(op)
            elif any(map(self._active.has_active_memory, written_operands(op))):
                with self._edits.after(op):
                    self._follow_write(op)
            elif any(map(self._active.has_active_memory, op.results)):
                with self._edits.after(op):
                    self._follow_op(op)

    def _follow_control(self, op: Op) -> None:
        slots = loop_state(op) if is_loop(op) else op.results
        places = [place for place, slot in enumerate(slots) if self._is_followed(slot)]
        for place in places if is_loop(op) else ():
            with self._edits.before(op):
                op.operands += self._handed_on(op.operands[1 + place])
            self._mirrors[slots[place]] = [Value(slots[place].type) for _ in self._directions]
            op.blocks[0].params += self._mirrors[slots[place]]
        for block in op.blocks:
            self.follow(block.ops)
            with self._edits.at_end(block):
                block.yields += [each for at in places for each in self._handed_on(block.yields[is_loop(op) + at])]
        for result in [op.results[place] for place in places]:
            self._mirrors[result] = [Value(result.type, op) for _ in self._directions]
            op.results += self._mirrors[result]

    def _follow_write(self, op: Op) -> None:
        is_plain = op.primitive in (primitives.write, primitives.set_item, primitives.scatter, *LIST_WRITES)
        if not is_plain or not self._is_followed(op.operands[0]):
            refuse(op, "writes to an array and has no gradient rule")
        if op.attrs.get("function") not in (None, "add", "subtract"):
            refuse(op, f"with `{op.attrs['function']}` has no gradient rule")
        changed = [self._mirror(op.operands[0])]
        if op.primitive is not primitives.list_delete:
            changed.append((self._handed_on if op.primitive in LIST_WRITES else self.read)(op.operands[1]))
        for operands in zip(*changed):
            current().builder.append(op.primitive, [*operands, *op.operands[len(changed) :]], [], **op.attrs)

    def _follow_op(self, op: Op) -> None:
        wanted = [at for at, value in enumerate(op.operands) if value in self._active and not is_flat_in(op, at)]
        results = list(filter(self._active.has_active_memory, op.results))
        if self._memory.view_op(results[0]):
            views = self._mirror(op.operands[0])
            is_stop = op.primitive is primitives.stop_gradient
            self._mirrors[op.result] = views if is_stop else [_repeated(op, [view, *op.operands[1:]]) for view in views]
        elif not all(map(self._is_followed, results)):
            if wanted:
                refuse(op)
        elif not wanted:
            self._mirrors.update((result, self._zeros(result)) for result in results)
        elif is_linear(op):
            columns = [self.read(v) if holds_floats(v) else [v] * len(self._directions) for v in op.operands]
            self._mirrors[op.result] = [_repeated(op, operands) for operands in zip(*columns)]
        else:
            for result, tangents in zip(results, zip(*self._computed(op, results, wanted))):
                self._mirrors[result] = [self._as_mirror(tangent, op, result) for tangent in tangents]

    def _as_mirror(self, tangent: Result, op: Op, result: Value) -> Value:
        """The result is new memory. Its tangent may be an operand's, as after `x + 1`, unless either is written."""
        value = to_value(_shaped_like(tangent, result))
        is_older = any(value in self._mirrors.get(operand, ()) for operand in op.operands) or not is_new(value)
        is_written = any(map(self._memory.is_written, (result, *op.operands)))
        return to_value(copy_of(Symbol(value))) if is_array(value) and is_older and is_written else value

    def _computed(self, op: Op, results: list[Value], wanted: list[int]) -> Directions:
        given = [{at: wrap(self._mirror(op.operands[at])[each]) for at in wanted} for each in self._directions]
        if linear := linearized(op, wanted):
            return [[tangent] for tangent in self._mended(op, list(map(linear, given)))]
        if op_name(op) not in RULES:
            return self._by_definition(op, results, wanted, given)
        once = {op.operands[at]: at for at in wanted}
        seeds = [[tangents[at] for at in once.values()] for tangents in given]
        alone, block = Block(ops=[op]), current().builder.open_blocks[-1]
        start, found = len(block.ops), _transposed([(alone, 0)], results, list(once), lambda: seeds, self._orders)
        block.ops[start:start] = (each for each in alone.ops if each is not op)
        return [list(map(wrap, direction)) for direction in found]

    def _by_definition(
        self, op: Op, results: list[Value], wanted: list[int], given: list[dict[int, Result]]
    ) -> Directions:
        program, operands = definition_for(op, lambda at: wrap(op.operands[at]))
        places = list(map(op.results.index, results))
        if max(places) >= len(program.outputs):
            refuse(op, "has no gradient rule for this one of its results")
        block = current().builder.open_blocks[-1]
        start, outputs = len(block.ops), inline(program, operands).use(program.outputs)
        seeds, sources = [list(tangents.values()) for tangents in given], [operands[at] for at in wanted]
        outputs = [outputs[place] for place in places]
        found = append_tangents([(block, start)], outputs, sources, lambda: seeds, orders=self._orders)
        return [list(map(wrap, direction)) for direction in found]

    def _mended(self, op: Op, tangents: list[Result]) -> list[Result]:
        root = root_under(op)
        if root is None or root not in self._region.start or self._memory.is_written(root.result):
            return tangents
        if root.operands[0] not in self._active or self._memory.is_written(root.operands[0]):
            return tangents
        return [at_zero_root(root, *pair) for pair in zip(tangents, map(wrap, self._mirror(root.operands[0])))]


def _repeated(op: Op, operands: Sequence[Value]) -> Value:
    (result,) = current().builder.append(op.primitive, operands, [op.result.type], **op.attrs)
    return result
