"""One walk through a Program that applies rules, shares equal results and carries lengths forward.

Before:  check(len(x) == len(y)); a = exp(x) * 1; b = exp(x) + y; check(len(y) == len(x))
After:   check(len(x) == len(y)); a = exp(x);     b = a + y
"""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from dy2static.ir import primitives
from dy2static.ir.analysis import induction
from dy2static.ir.analysis.aliases import Aliases, loop_state, written_operands, written_within
from dy2static.ir.analysis.inequalities import Linear
from dy2static.ir.analysis.knowledge import Knowledge
from dy2static.ir.analysis.queries import always_fails, count_uses, is_array, is_static, name_of
from dy2static.ir.analysis.ranges import HIGHEST, LOWEST, is_index
from dy2static.ir.builder import as_tuple, constant, is_scalar
from dy2static.ir.host import Operand
from dy2static.ir.program import Block, Constant, Op, Primitive, Program, Role, Value
from dy2static.ir.types import INT64, Dim, Extent, ListType, TensorType, Type, accepts

Outcome: TypeAlias = "Value | Sequence[Value] | None"
Rule: TypeAlias = "Callable[[Simplifier, Op], Outcome]"


class Rules(list[tuple[str, Rule]]):
    """Rules in order. One gives the values that replace an op's results, or None if it does not apply.

    A rule may only add ops that make arrays which nothing writes. To keep an op's own array, it uses `become`.
    """

    def on(self, *names: str) -> Callable[[Rule], Rule]:
        """Add a rule for the primitives or elementwise functions with these names."""

        def add(rule: Rule) -> Rule:
            self.extend((name, rule) for name in names)
            return rule

        return add


class Simplifier(Knowledge):
    def __init__(self, program: Program, aliases: Aliases, rules: Sequence[tuple[str, Rule]]) -> None:
        super().__init__(program, aliases)
        self.program, self.uses = program, count_uses(program)
        self._rules: dict[str, list[Rule]] = defaultdict(list)
        for name, rule in rules:
            self._rules[name].append(rule)
        self._kept: list[Op] = []
        self._homes: dict[Op, list[Op]] = {}
        self._origin: Op | None = None
        self._has_changed = False
        values = (*program.body.params, *(result for op in program.body.walk() for result in op.results))
        self.has_dims = not all(is_static(value.tensor.shape) for value in values if is_array(value))

    def run(self) -> bool:
        body = self.program.body
        results = body.yields
        with self._inside(body):
            self._define_all(body.params)
            self._add_all(body)
            body.yields = list(map(self._as_python_sees, results))
        return self._has_changed

    # What rules build with

    def is_in_this_block(self, op: Op) -> bool:
        return self._homes.get(op) is self._kept

    def earlier_operands(self, value: Value, name: str) -> Sequence[Value]:
        """The operands of the op with this name that made `value`, if they still hold what they did."""
        return value.op.operands if value.op and name_of(value.op) == name and self.is_current(value.op) else ()

    def emit(self, primitive: Primitive, *operands: Value, **attrs: Any) -> Value:
        """Add a simplified op before the one in hand, and give its result."""
        (result,) = self.add(self._make(primitive, operands, attrs))
        return result

    def compute(self, function: str, *operands: Value) -> Value:
        return self.emit(primitives.elementwise, *operands, function=function)

    def become(self, op: Op, primitive: Primitive, *operands: Value, **attrs: Any) -> Sequence[Value]:
        """Make the op's results in another way."""
        op.primitive, op.operands, op.attrs = primitive, list(operands), attrs
        return self.add(op)

    def recompute(self, op: Op, function: str, *operands: Value) -> Sequence[Value]:
        return self.become(op, primitives.elementwise, *operands, function=function)

    def forward(self, op: Op, value: Value) -> Outcome:
        """For an op whose new array, or scalar, has the same contents as `value`."""
        return self.become(op, primitives.copy, value) if is_array(value) else value

    def splice(self, block: Block) -> Sequence[Value]:
        """Add a block's ops here, and give what it yields."""
        self._add_all(block)
        return block.yields

    def add(self, op: Op) -> Sequence[Value]:
        outer, self._origin = self._origin, op
        originals = op.results
        results = self._add_control(op) if op.blocks else self._add_simple(op)
        for old, new in zip(originals, results):
            if old is not new:
                self.replaced[old] = self._conform(new, old.type)
                self.rename_dims(old, self.replaced[old].type)
        self._origin = outer
        return [self.resolve(result) for result in originals]

    # The walk

    @contextlib.contextmanager
    def _inside(self, block: Block) -> Iterator[None]:
        outer, self._kept = self._kept, []
        with self.scopes.nested():
            yield
        block.ops, self._kept = self._kept, outer

    def _add_all(self, block: Block) -> None:
        for op in block.ops:
            self.add(op)
        block.yields = [self.resolve(value) for value in block.yields]

    def _apply_rules(self, op: Op) -> Sequence[Value] | None:
        names = (name_of(op), "elementwise") if op.primitive is primitives.elementwise else (op.primitive.name,)
        for name in names:
            for rule in self._rules.get(name, ()):
                outcome = rule(self, op)
                if outcome is not None:
                    self._has_changed |= name not in ("dim", "cast")  # the walk itself adds these
                    return [outcome] if isinstance(outcome, Value) else outcome
        return None

    def _add_simple(self, op: Op) -> Sequence[Value]:
        op.operands = list(map(self._as_python_sees if op.primitive is primitives.host else self.resolve, op.operands))
        if op.primitive in (primitives.list_insert, primitives.list_set):
            items = op.operands[0].type
            assert isinstance(items, ListType)
            op.operands[1] = self._conform(op.operands[1], items.item)
        if self.has_dims and not self._retype(op):
            return [self._placeholder(result.type) for result in op.results]
        outcome = self._apply_rules(op)
        if outcome is not None:
            return outcome
        key = self.key(op)
        if key in self.available:
            self._has_changed = True
            return self.available[key]
        if len(op.results) == 1 and is_index(op.result) and (same := self._equal_index(op)) is not None:
            self._has_changed = True
            return [same]
        if key is not None:
            self.scopes.put(self.available, key, op.results)
        self._kept.append(op)
        self._homes[op] = self._kept
        self.note_reads(op)
        self.note_writes(written_operands(op))
        self._learn_from(op)
        self._define_all(op.results, op.operands)
        return op.results

    def _retype(self, op: Op) -> bool:
        """Bring the results' shapes up to date. False if they show that a check before this op must have failed."""
        if op.primitive is primitives.host:
            for result in op.results:
                self.update_dims(result)
        if op.primitive.infer is None or op.primitive is primitives.nonzero:
            return True
        if op.primitive is primitives.undefined or not any(map(is_array, (*op.operands, *op.results))):
            return True
        try:
            types = as_tuple(op.primitive.infer(*op.operands, **op.attrs))
        except TypeError:
            return False
        for result, inferred in zip(op.results, types):
            if is_array(result) and op.primitive is not primitives.list_get and inferred != result.type:
                if any(isinstance(extent, int) and extent < 0 for extent in inferred.shape):
                    return False
                self.rename_dims(result, inferred)
                result.type = inferred
        return True

    def _equal_index(self, op: Op) -> Value | None:
        """Note an int64 result as a linear form, and find an earlier value that has the same."""
        name = name_of(op)
        if name in ("check_index", "arg_extreme"):
            is_check = name == "check_index"
            length = op.operands[1] if is_check else self.length(op.operands[0].tensor.shape[0])
            high = Linear(offset=HIGHEST) if length is None else self.ranges.form(length) - 1
            self.ranges.forms[op.result] = self.ranges.between(Linear(), high)
            return None
        form = self.ranges.describe(op, cannot_wrap=self.is_false(f"{name}_overflows", op.operands))
        self.ranges.forms[op.result] = form
        if not form.terms and LOWEST <= form.offset <= HIGHEST:
            return constant(form.offset)
        return self.available[form][0] if form in self.available else None

    def _learn_from(self, op: Op) -> None:
        if op.primitive is primitives.check:
            self.assume(op.operands[0], True)
        elif op.primitive is primitives.set_item:
            array, value, *indices = op.operands
            self.scopes.put(self.available, self.key(self._make(primitives.item, [array, *indices], {})), [value])
        elif op.primitive is primitives.check_index and is_index(op.result):
            index, length = map(self.ranges.form, op.operands)
            if self.ranges.proves(index):
                self.scopes.put(self.equals, op.result, op.operands[0])
            self.ranges.assume(length - index - 1)
            self.ranges.assume(length + index)
        for position, result in enumerate(op.results):
            if is_array(result) and result.dtype == INT64 and self.aliases.is_immutable(result):
                span = self._span_of(op, position)
                if span is not None:
                    self.ranges.spans[result] = span

    def _span_of(self, op: Op, position: int) -> tuple[Linear, Linear] | None:
        if op.primitive is primitives.check_index:
            return Linear(), self.ranges.form(op.operands[1]) - 1
        if op.primitive in (primitives.nonzero, primitives.arg_extreme):
            length = self.length_form(op.operands[0].tensor.shape[op.attrs.get("axis", position)])
            return None if length is None else (Linear(), length - 1)
        if (
            op.primitive is primitives.host
            and op.attrs["call"].function in (np.argsort, np.argpartition)
            and op.results[position].tensor.ndim == 1
        ):
            first = next(iter(op.attrs["call"].args), None)
            keys = op.operands[first.index] if isinstance(first, Operand) else op.result
            length = self.length_form((keys if is_array(keys) and keys.tensor.ndim == 1 else op.result).tensor.shape[0])
            return None if length is None else (Linear(), length - 1)
        return self.ranges.describe_elements(op)

    def _define_all(self, values: Sequence[Value], lengths: Sequence[Value] = ()) -> None:
        """Give each new integer its linear form, and each new dimension the value that is its length."""
        for value in values:
            if is_index(value):
                form = self.ranges.form(value)
                if form not in self.available:
                    self.scopes.put(self.available, form, [value])
            elif is_array(value) and value not in self.undefined:
                for axis, extent in enumerate(value.tensor.shape):
                    if isinstance(extent, Dim) and extent not in self.lengths:
                        self._define_length(value, axis, lengths)

    def _define_length(self, array: Value, axis: int, candidates: Sequence[Value]) -> None:
        extent = array.tensor.shape[axis]
        assert isinstance(extent, Dim)
        length = next((value for value in candidates if is_index(value) and value.extent is extent), None)
        if length is None:
            length = self.emit(primitives.dim, array, axis=axis)
        self.scopes.put(self.lengths, extent, length)
        self.ranges.assume(self.ranges.form(length))

    def _add_control(self, op: Op) -> Sequence[Value]:
        op.operands = list(map(self.resolve, op.operands))
        outcome = self._apply_rules(op)
        if outcome is not None:
            return outcome
        if op.primitive is primitives.if_:
            self._add_branches(op)
        else:
            self._add_loop(op)
        self._define_all(op.results)
        return op.results

    def _add_branches(self, op: Op) -> None:
        test, start = op.operands[0], self.ranges.mark()
        cases: dict[Value, list[Linear | tuple[int, int]]] = defaultdict(list)
        for result in op.results:
            self.update_dims(result)
        for block, truth in zip(op.blocks, (True, False)):
            with self._inside(block):
                self.assume(test, truth)
                self._add_all(block)
                block.yields = [self._conform(value, result.type) for value, result in zip(block.yields, op.results)]
                for value, result in zip(block.yields, op.results):
                    if is_index(result) and result not in self.undefined:
                        form = self.ranges.form(value)
                        cases[result].append(form if form.is_older_than(start) else self.ranges.interval(form))
        self._kept.append(op)
        for result, found in cases.items():
            self.ranges.forms[result] = self.ranges.one_of(
                [case if isinstance(case, Linear) else self.ranges.unknown(*case) for case in found]
            )
        for result, a, b in zip(op.results, *(block.yields for block in op.blocks)):
            if is_array(result) and a.type == b.type != result.type and result not in self.undefined:
                self.rename_dims(result, a.type)
                result.type = a.type
        for block, truth in zip(op.blocks, (True, False)):
            if any(map(always_fails, block.ops)):
                self.assume(test, not truth)

    def _add_loop(self, loop: Op) -> None:
        (body,), state = loop.blocks, loop_state(loop)
        for param, initial, following, result in zip(state, loop.operands[1:], body.yields[1:], loop.results):
            if is_array(param):
                self._settle_dims(param, initial, following, result)
        for param, result in zip(state, loop.results):
            self.update_dims(param)
            self.update_dims(result)
            if not (accepts(param.type, result.type) and accepts(result.type, param.type)):
                result.type = param.type
        loop.operands[1:] = [self._conform(value, param.type) for value, param in zip(loop.operands[1:], state)]
        self.note_writes(written_within(loop))
        counters = induction.find_counters(loop, self)
        with self._inside(body):
            induction.enter_body(loop, counters, self)
            self._define_all(body.params)
            self._add_all(body)
            body.yields[1:] = [self._conform(value, param.type) for value, param in zip(body.yields[1:], state)]
        self._kept.append(loop)
        induction.leave_loop(loop, counters, self)

    def _settle_dims(self, param: Value, initial: Value, following: Value, result: Value) -> None:
        """A length that each iteration hands on is the one that the loop started with."""
        if result not in self.undefined:
            for own, first, then, last in zip(*(value.tensor.shape for value in (param, initial, following, result))):
                if then == own or (self.renamed.get(then, then) if isinstance(then, Dim) else then) == first:
                    self.rename(own, first)
                    self.rename(last, first)

    def _conform(self, value: Value, slot: Type) -> Value:
        """The value with the static lengths that a slot asks for, and that it is known to have."""
        if not isinstance(slot, TensorType) or not slot.shape or accepts(slot, value.type):
            return value
        pairs = list(zip(slot.shape, value.tensor.shape))
        if name_of(value.op) == "undefined" or any(
            isinstance(a, int) and isinstance(b, int) and a != b for a, b in pairs
        ):
            return self._placeholder(slot)
        lengths = [self._length_of(value, axis, wanted) for axis, (wanted, _) in enumerate(pairs)]
        return self._keep(primitives.broadcast, value, *lengths)

    def _length_of(self, array: Value, axis: int, wanted: Extent) -> Value:
        return constant(wanted) if isinstance(wanted, int) else self.emit(primitives.dim, array, axis=axis)

    def _placeholder(self, slot: Type) -> Value:
        value = self._keep(primitives.undefined, type=slot)
        self.undefined.add(value)
        return value

    def _as_python_sees(self, original: Value) -> Value:
        """Rules take Python numbers and NumPy scalars for the same, but results and host ops tell them apart."""
        value = self.resolve(original)
        if not is_scalar(value) or value.type == original.type:
            return value
        if isinstance(value, Constant):
            return Constant(original.type, value.data)
        return self._keep(primitives.cast, value, dtype=value.dtype, kind=original.tensor.kind)

    def _make(self, primitive: Primitive, operands: Sequence[Value], attrs: dict[str, Any]) -> Op:
        assert primitive.infer is not None
        op = Op(primitive, operands, attrs, as_tuple(primitive.infer(*operands, **attrs)))
        if primitive.role is Role.VIEW and is_array(op.result):
            self.aliases.add_view(op.result, operands[0])
        if self._origin is not None:
            op.position, op.intercepts = self._origin.position, self._origin.intercepts
        return op

    def _keep(self, primitive: Primitive, *operands: Value, **attrs: Any) -> Value:
        """Add an op that no rule may touch."""
        self._kept.append(self._make(primitive, operands, attrs))
        return self._kept[-1].result
