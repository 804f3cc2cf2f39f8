"""Accumulates each value's cotangent during the backward pass.

    y = f(x) + g(x)     two terms, summed when the cotangent of `x` is read, so that they fuse
    y = x[i]            a buffer of zeros like `x`, and `buffer[i] += cotangent of y`

A value gets a buffer only when a part of it gets a gradient, or when it gets one within a loop that it is outside of.

"""

from __future__ import annotations

import contextlib
import functools
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from dy2static.autodiff.emitting import add, add_into, in_memory, into, zero_gradient, zeros
from dy2static.autodiff.memory import MemoryUse, may_copy
from dy2static.autodiff.products import Factors, Product
from dy2static.autodiff.rules.step import Sparse
from dy2static.autodiff.rules.views import shifted, tiled
from dy2static.autodiff.shadows import ONE_TO_ONE, Shadows
from dy2static.autodiff.tape import ForwardValues
from dy2static.ir import primitives
from dy2static.ir.analysis.aliases import is_loop
from dy2static.ir.program import Block, Op, Value
from dy2static.ir.types import ListType
from dy2static.ops.core.arrays import copy_of
from dy2static.ops.core.broadcasting import unwrap_0d
from dy2static.ops.core.emission import emit
from dy2static.ops.core.symbols import is_array
from dy2static.ops.core.types import Array

Undo: TypeAlias = Callable[[Op, list[Any]], None]


@dataclass
class _BlockGradients:
    """The gradients found in one backward block. Only `terms` may be for values of enclosing blocks."""

    block: Block
    terms: dict[Value, list[Any]] = field(default_factory=lambda: defaultdict(list))
    parts: dict[Value, list[Sparse]] = field(default_factory=lambda: defaultdict(list))
    factors: dict[Value, list[Factors]] = field(default_factory=lambda: defaultdict(list))
    buffers: dict[Value, Array] = field(default_factory=dict)


class Cotangents:
    """`pass_through(view, gradient)` hands the gradient of a view to its base."""

    def __init__(
        self, memory: MemoryUse, shadows: Shadows, values: ForwardValues, top: Block, pass_through: Undo
    ) -> None:
        self._region, self._memory, self._shadows, self._values = memory.region, memory, shadows, values
        self._pass_through = pass_through
        self._blocks = {self._region.top: _BlockGradients(top)}

    @contextlib.contextmanager
    def undoing(self, forward: Block, backward: Block) -> Iterator[None]:
        self._blocks[forward] = _BlockGradients(backward)
        yield
        del self._blocks[forward]

    @property
    def _innermost(self) -> _BlockGradients:
        return next(reversed(self._blocks.values()))

    def is_at_home(self, value: Value) -> bool:
        return self._blocks[self._region.home(value)] is self._innermost

    def has_shadow(self, value: Value) -> bool:
        """Whether the value's cotangent is a shadow of its own, rather than a view of another's."""
        view = self._memory.view_op(value)
        is_own = view is None or (may_copy(view) and self._memory.is_live_view(value))
        return is_own and self._shadows.is_needed_for(value)

    def _is_transparent(self, value: Value) -> bool:
        """Whether a view's gradient goes to its base at once, since a write may come between."""
        return self._memory.is_live_view(value) and not self.has_shadow(value)

    def add(self, value: Value, gradient: Any) -> None:
        if isinstance(gradient, Sparse):
            self._add_part(value, gradient)
        elif isinstance(gradient, Product):
            self._add_product(value, gradient)
        elif self._is_transparent(value):
            assert value.op is not None
            self._pass_through(value.op, [gradient])
        elif self.has_shadow(value):
            add_into(self.buffer(value), gradient)
        else:
            self._innermost.terms[value].append(gradient)

    def _add_product(self, value: Value, product: Product) -> None:
        is_constant = not self._memory.is_written(value) and not self._shadows.is_needed_for(value)
        view, home = self._memory.view_op(value), self._region.home(value)
        if is_constant and view and view.primitive is primitives.transpose and view.attrs["axes"] == (1, 0):
            self._add_product(view.operands[0], product.transposed())
        elif is_constant and self._is_loop_between(home):
            gathered = self._blocks[home].factors[value]
            if not any(factors.can_hold(product) for factors in gathered):
                with into(self._blocks[home].block):
                    gathered.append(Factors(product))
            next(factors for factors in gathered if factors.can_hold(product)).add(product)
        else:
            self.add(value, product.compute())

    def _is_loop_between(self, home: Block) -> bool:
        blocks = list(self._blocks)
        owners = map(self._region.owner, blocks[blocks.index(home) + 1 :])
        return any(owner is not None and is_loop(owner) for owner in owners)

    def _add_part(self, value: Value, part: Sparse) -> None:
        if part.tile and self.is_at_home(value) and not self._memory.is_written(value):
            self._innermost.parts[value].append(part)
        elif self.has_buffer(value):
            part.add_to(self.buffer(value))
        else:
            whole = zeros(self._values.shape(value), value.dtype)
            part.add_to(whole)
            self.add(value, unwrap_0d(whole))

    def take(self, value: Value) -> Any:
        """The value's cotangent from this block, which is then reset. None stands for zero."""
        if self.has_shadow(value):
            shadow = self.buffer(value)
            return shadow if isinstance(value.type, ListType) else unwrap_0d(shadow)
        found = self._innermost
        terms, parts = found.terms.pop(value, []), found.parts.pop(value, [])
        if parts and (whole := tiled(parts, value.tensor.shape)) is not None:
            terms.append(whole)
        else:
            views, parts = shifted(parts, value.tensor.shape)
            terms += views
            for part in parts:
                part.add_to(self._own_buffer(value))
        terms += (factors.total(self._values.shape(value)) for factors in found.factors.pop(value, []))
        if value in found.buffers:
            terms.append(unwrap_0d(found.buffers.pop(value)))
        return functools.reduce(add, terms) if terms else None

    def take_or_zero(self, value: Value) -> Any:
        taken = self.take(value)
        return self.zero(value) if taken is None else taken

    def zero(self, value: Value) -> Any:
        return zero_gradient(self._values.shape(value), value.dtype)

    def pending_outside(self) -> list[Value]:
        """The values of enclosing blocks that this block has terms for."""
        return [value for value in self._innermost.terms if not self.is_at_home(value)]

    def settle(self, array: Value) -> None:
        """Add this block's terms for an array to its buffer."""
        if (cotangent := self.take(array)) is not None:
            add_into(self.buffer(array), cotangent)

    def has_buffer(self, value: Value) -> bool:
        while self._is_transparent(value):
            assert value.op is not None
            if value.op.primitive not in (*ONE_TO_ONE, primitives.stop_gradient):
                return False
            value = value.op.operands[0]
        return True

    def buffer(self, value: Value) -> Array:
        """The memory that holds the value's cotangent. For a base that is written, it holds all of it."""
        if self.has_shadow(value):
            return self._values.value(self._shadows[value])
        view = self._memory.view_op(value)
        if view and view.primitive is primitives.stop_gradient:  # which is written to
            return self.buffer(view.operands[0])
        if view and view.primitive in ONE_TO_ONE and not may_copy(view) and self.has_buffer(view.operands[0]):
            base, *bounds = view.operands
            return emit(view.primitive, self.buffer(base), *map(self._values.value, bounds), **view.attrs)
        return self._own_buffer(value)

    def _own_buffer(self, value: Value) -> Array:
        home = self._blocks[self._region.home(value)]
        if value not in home.buffers:
            with into(home.block):
                terms = home.terms.pop(value, None) or [self.zero(value)]
                first = functools.reduce(add, terms)
                home.buffers[value] = copy_of(first) if is_array(first) else in_memory(first)
        if self._memory.is_written(value):
            for found in self._blocks.values():
                if terms := found.terms.pop(value, []):
                    with into(found.block):
                        add_into(home.buffers[value], functools.reduce(add, terms))
        return home.buffers[value]
