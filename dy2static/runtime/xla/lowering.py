"""Traces a Program without writes, op by op, into JAX."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from dy2static.common.errors import Unsupported
from dy2static.ir import primitives
from dy2static.ir.analysis.aliases import is_loop, is_reference
from dy2static.ir.functional import functionalize, updates
from dy2static.ir.passes import optimize
from dy2static.ir.passes.raising import with_raises_as_checks
from dy2static.ir.program import Block, Constant, Op, Role, Value
from dy2static.ir.types import OBJECT, TensorType, Type, accepts
from dy2static.runtime.interpreter import evaluate
from dy2static.runtime.xla import arrays, callbacks, folds, identities, indexing, library, lists  # noqa: F401  (they fill RULES)
from dy2static.runtime.xla.branches import BranchLowering
from dy2static.runtime.xla.context import RULES, Context, Expander, Status, record_size
from dy2static.runtime.xla.loops import LoopLowering
from dy2static.runtime.xla.opaque import already_opaque, is_opaque
from dy2static.runtime.xla.values import HANDLE, Padded, Traced, placeholder, whole

_MOST_EXPANDED_ON_CPU = 2048  # elements; for more, NumPy's own sorts and loops outweigh the cost of calling back
_PICKS = (primitives.slice_, primitives.transpose, primitives.broadcast, primitives.reshape, primitives.item)


class BlockLowering:
    def __init__(self, context: Context, expand: Expander) -> None:
        self.context, self._expand = context, expand
        self._branches, self._loops = BranchLowering(context, self.block), LoopLowering(context, self.block)

    def block(self, block: Block, arguments: Sequence[Traced] = ()) -> list[Any]:
        c, was_dead, outer = self.context, self.context.is_dead, self.context.op
        results = self._run(block, arguments)
        c.is_dead, c.op = was_dead, outer
        return results

    def _run(self, block: Block, arguments: Sequence[Traced]) -> list[Any]:
        c = self.context
        self._bind(block.params, arguments)
        for op in block.ops:
            c.op, c.when = op, c.active if op in c.guarded else None
            self._bind(op.results, self._op(op, self.read(op.operands)))
        return self.read(block.yields)

    def read(self, values: Sequence[Value]) -> list[Any]:
        return [
            self._constant(value) if isinstance(value, Constant) else self.context.values[value] for value in values
        ]

    def _constant(self, constant: Constant) -> Padded:
        if constant.type != OBJECT:
            return whole(constant.data)
        self.context.objects.append(constant.data)
        return Padded(HANDLE.type(-len(self.context.objects)))

    def _bind(self, values: Sequence[Value], traced: Sequence[Traced]) -> None:
        c = self.context
        c.values.update(zip(values, traced))
        for each in traced:
            c.largest_axis = max([c.largest_axis, *each.data.shape])
            c.largest_array = max(c.largest_array, each.data.size)

    def _op(self, op: Op, operands: list[Any]) -> Sequence[Traced]:
        c = self.context
        if op.primitive is primitives.if_:
            return self._branches.lower(op, operands[0])
        if is_loop(op):
            return operands[1:] if c.is_dead else self._loops.lower(op, operands[0], operands[1:])
        if c.is_dead:  # the shapes may no longer fit, and only the arrays that the caller sees still matter
            return operands[:1] if op.primitive in updates.UPDATE_FOR.values() else _placeholders(op)
        if _can_fold(op, operands):
            return self._folded(op, operands)
        if op.primitive is primitives.host:
            return self._host(op, operands)
        rule = RULES.get(op.primitive.name)
        lowered = rule(c, *operands, **op.attrs) if rule else NotImplemented
        if lowered is NotImplemented:
            return callbacks.on_host(c, operands)
        if op.primitive in _PICKS and is_opaque(operands[0].data):
            already_opaque(lowered.data)
        return lowered if isinstance(lowered, list) else [lowered] * len(op.results)

    def _host(self, op: Op, operands: list[Any]) -> Sequence[Traced]:
        """By XLA's own rule for the function, or else by its definition, or else in Python."""
        c, has_rule = self.context, op.attrs["call"].name in library.RULED
        try:
            results, is_right = library.by_rule(c, operands) if has_rule else self._by_definition(op, operands)
        except Unsupported:
            return callbacks.on_host(c, operands)
        return library.confirmed(c, operands, results, is_right)

    def _by_definition(self, op: Op, operands: list[Any]) -> tuple[list[Padded], Any]:
        """Its errors, and its ways with infinities and NaN, need not be NumPy's, so such results do not count."""
        _require_worth_expanding(operands)
        types = [_with_shape(value.type, x.data.shape) for value, x in zip(op.operands, operands)]
        program = optimize(with_raises_as_checks(self._expand(op, types)), inputs_overlap=False)
        body = functionalize(program).program.body
        c = replace(self.context, record_size=record_size(body), status=Status(), sites=[], is_tentative=True)
        results = BlockLowering(c, self._expand)._run(body, operands)
        _require_worth_expanding(results)
        stated = [result.type for result in op.results]
        if c.is_dead or not all(accepts(t, _with_shape(t, x.data.shape)) for t, x in zip(stated, results)):
            raise Unsupported
        return results, c.status.ok & library.is_finite(*(x.data for x in results))

    def _folded(self, op: Op, operands: list[Padded]) -> Sequence[Traced]:
        data = [x.data for x in operands]
        try:
            with np.errstate(all="ignore"):
                return list(map(whole, evaluate(op, data)))
        except Exception:
            # Any other op is invalid only in a branch that no run takes.
            if op.primitive.role in (Role.CHECK, Role.HOST):
                self.context.require(np.False_, lambda: evaluate(op, data))
            return _placeholders(op)


def _require_worth_expanding(values: Sequence[Any]) -> None:
    library.require_fixed_shapes(values)
    if jax.default_backend() == "cpu" and sum(x.data.size for x in values) > _MOST_EXPANDED_ON_CPU:
        raise Unsupported


def _with_shape(stated: Type, shape: tuple[int, ...]) -> Type:
    return replace(stated, shape=shape) if isinstance(stated, TensorType) else stated


def _placeholders(op: Op) -> list[Traced]:
    return [placeholder(result.type) for result in op.results]


def _can_fold(op: Op, operands: Sequence[Traced]) -> bool:
    """Known scalars stay known, since lengths are made of them. Arrays would only swell the executable."""
    if not operands or not all(isinstance(x, Padded) and x.is_known and x.has_known_shape for x in operands):
        return False
    if op.primitive is primitives.host:
        types = [value.type for value in (*op.operands, *op.results)]
        return not op.attrs["call"].effects and all(isinstance(each, TensorType) for each in types)
    return not any(map(is_reference, op.results))
