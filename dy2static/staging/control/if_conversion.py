"""If-conversion for the use of a number whose type depends on the path taken: one run of ops serves both types.

For `y = x * h`, where `h` is the int 1 or a float64, and `p` is its payload:

    Before:  if tag == 0: y = multiply(x, 1.0)      After:  y = multiply(x, p)
             else:        y = multiply(x, p)

Cheap ops on numbers run whichever side is taken, and a check that one side makes passes on the other. Every other
op must be on both sides, in the same order. Only its numbers may differ, and those are selected by the test.
"""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from dy2static import ops
from dy2static.ir import primitives
from dy2static.ir.analysis.queries import CHEAP, name_of
from dy2static.ir.builder import is_scalar
from dy2static.ir.program import Block, Constant, Op, Role, Value
from dy2static.ir.types import DType, TensorType, Type
from dy2static.ops.core.integers import any_of
from dy2static.staging.attempt.session import current
from dy2static.staging.values import numbers
from dy2static.staging.values.numbers import Chosen

_SPECULATED = CHEAP | {"dim", "divide", "sqrt", "complex_part"}
_MIRRORED = {"less": "greater", "greater": "less", "less_equal": "greater_equal", "greater_equal": "less_equal"}
_MIRRORED |= {name: name for name in ("add", "multiply", "equal", "not_equal")}


class _Unlike(Exception):
    """The sides differ in more than numbers."""


def convert(
    test: Value, blocks: Sequence[Block], chosen: Sequence[Chosen | None], types: list[Type]
) -> list[Value] | None:
    """Append ops that do what an `if` with these blocks would, and give its results. None if there are no such ops."""
    builder = current().builder
    try:
        with builder.inside(merged := Block()):
            results = _Converter(test, *map(_Side, blocks, chosen)).run(types)
    except _Unlike:
        return None
    builder.open_blocks[-1].ops += merged.ops
    return results


class _Side:
    """One block, and what its values have become."""

    def __init__(self, block: Block, chosen: Chosen | None) -> None:
        self.block, self._pending = block, iter(block.ops)
        self.renamed: dict[Value, Value] = {}
        self._exact: Value | None = None
        self._payloads: dict[DType, Value] = {}
        self.constants: dict[Value, Value] = {}  # what the payloads are known to hold on this side
        if chosen is not None:
            number = chosen.number
            self._payloads = {to: each for to, each in chosen.payloads.items() if numbers.fills(number.dtype, to)}
            if isinstance(number, Constant):
                self.constants = {each: numbers.as_type(number, each.tensor) for each in self._payloads.values()}
            else:
                self._exact = self.renamed[number] = chosen.payloads[number.dtype]

    def until_anchor(self) -> tuple[list[Op], Op | None]:
        """The next ops that need no partner on the other side, and the one after them, which does."""
        loose: list[Op] = []
        for op in self._pending:
            if op.blocks or op.primitive.role is Role.HOST or _is_marked(op):
                raise _Unlike
            if not (op.primitive is primitives.check or _is_speculated(op)):
                return loose, op
            loose.append(op)
        return loose, None

    def new(self, value: Value) -> Value:
        return self.renamed.get(value, value)

    def spellings(self, value: Value) -> list[Value]:
        """The values that equal this one here: itself, then any payload that holds the same constant."""
        value = self.new(value)
        return [value, *(each for each, known in self.constants.items() if _are_same(known, value))]

    def without_cast(self, cast: Op) -> Value | None:
        operand, dtype = self.new(cast.operands[0]), cast.result.dtype
        if operand.dtype == dtype:
            return operand
        return self._payloads.get(dtype) if operand is self._exact else None

    def folded(self, value: Value, depth: int = 4) -> Any:
        """The value's data on this side, if it follows from constants."""
        known, op = self.constants.get(value, value), value.op
        if isinstance(known, Constant):
            return known.data
        if not (depth and op and _is_speculated(op) and all(map(is_scalar, op.operands))):
            return None
        operands = [self.folded(operand, depth - 1) for operand in op.operands]
        with np.errstate(all="ignore"):
            return None if any(each is None for each in operands) else op.primitive.evaluate(*operands, **op.attrs)


class _Converter:
    def __init__(self, test: Value, *sides: _Side) -> None:
        self._test, self._sides = test, sides
        self._computed: dict[Hashable, Value] = {}

    def run(self, types: list[Type]) -> list[Value]:
        while True:
            runs, anchors = zip(*(side.until_anchor() for side in self._sides))
            for side, run in zip(self._sides, runs):
                for op in filter(_is_speculated, run):
                    side.renamed[op.result] = self._speculate(side, op)
            self._check(*([op for op in run if op.primitive is primitives.check] for run in runs))
            if not any(anchors):
                break
            self._pair(*anchors)
        results = list(map(self._select, *(side.block.yields for side in self._sides)))
        return [
            numbers.as_type(result, wanted) if isinstance(wanted, TensorType) and is_scalar(result) else result
            for result, wanted in zip(results, types)
        ]

    def _speculate(self, side: _Side, op: Op) -> Value:
        if op.primitive is primitives.cast and (known := side.without_cast(op)):
            return known
        keys = [_key(op, operands) for operands in itertools.product(*map(side.spellings, op.operands))]
        if shared := next((self._computed[key] for key in keys if key in self._computed), None):
            return shared
        (self._computed[keys[0]],) = _emit(op, list(map(side.new, op.operands)))
        return self._computed[keys[0]]

    def _check(self, *checks: list[Op]) -> None:
        first, second = checks
        if len(first) == len(second) and all(map(self._are_alike, first, second)):
            for op in first:
                _emit(op, list(map(self._sides[0].new, op.operands)))
            return
        test = ops.wrap(self._test)
        for side, own, is_other_side in zip(self._sides, checks, (ops.logical_not(test), test)):
            for op in own:
                holds, *details = map(side.new, op.operands)
                _emit(op, [ops.to_value(any_of([is_other_side, ops.wrap(holds)])), *details])

    def _are_alike(self, first: Op, second: Op) -> bool:
        return _signature(first) == _signature(second) and all(map(self._common, first.operands, second.operands))

    def _pair(self, first: Op | None, second: Op | None) -> None:
        if first is None or second is None or _signature(first) != _signature(second):
            raise _Unlike
        results = _emit(first, list(map(self._select, first.operands, second.operands)))
        for side, op in zip(self._sides, (first, second)):
            side.renamed.update(zip(op.results, results))
        followed = current().builder.order_followed
        for result, a, b in zip(results, first.results, second.results):
            if a in followed or b in followed:
                models = [followed.get(a), followed.get(b)]
                is_known = None not in models and len(models[0] or ()) == len(models[1] or ())
                followed[result] = list(map(self._select, models[0] or (), models[1] or ())) if is_known else None

    def _common(self, first: Value, second: Value) -> Value | None:
        """One value that equals each of these on its own side."""
        pairs = itertools.product(*map(_Side.spellings, self._sides, (first, second)))
        return next((a for a, b in pairs if _are_same(a, b)), None)

    def _select(self, first: Value, second: Value) -> Value:
        if common := self._common(first, second):
            return common
        a, b = map(_Side.new, self._sides, (first, second))
        if not (is_scalar(a) and is_scalar(b) and a.dtype == b.dtype):
            raise _Unlike
        for side, own, other in zip(self._sides, (a, b), (b, a)):
            data = side.folded(other) if isinstance(own, Constant) and side.constants else None
            if data is not None and _are_same(own, Constant(other.type, data)):
                return other
        return current().builder.emit(primitives.elementwise, self._test, a, b, function="where", kind=a.tensor.kind)


def _is_marked(op: Op) -> bool:
    """Whether staging has noted something about the op that a copy of it would lose."""
    session = current()
    awaited = {value for value, _ in (*session.assumed_constant, *session.builder.needing_c_order)}
    return (
        bool(op.intercepts)
        or op in session.exceptions.protected
        or any(each.name or each in awaited for each in op.results)
    )


def _is_speculated(op: Op) -> bool:
    return name_of(op) in _SPECULATED and all(map(is_scalar, op.results))


def _signature(op: Op) -> Hashable:
    """What an op does, whether its result counts as Python's number or as NumPy's."""
    return op.primitive, len(op.operands), *((name, each) for name, each in op.attrs.items() if name != "kind")


def _key(op: Op, operands: Sequence[Value]) -> Hashable:
    """Equal for ops on numbers that give the same, which Python may have reached by a reflected method."""
    name, bits = name_of(op), tuple(map(_bits, operands))
    if op.primitive is not primitives.elementwise:
        return _signature(op), bits
    return frozenset([(name, bits), (_MIRRORED[name], bits[::-1])]) if name in _MIRRORED else (name, bits)


def _bits(value: Value) -> Hashable:
    return (value.dtype, value.data.tobytes()) if isinstance(value, Constant) and is_scalar(value) else value


def _are_same(a: Value, b: Value) -> bool:
    return _bits(a) == _bits(b)


def _emit(op: Op, operands: list[Value]) -> list[Value]:
    with current().located_at(op.position):
        return current().builder.emit_all(op.primitive, *operands, **op.attrs)
