"""What is owed to each value so far, on the way back.

Gradients of a whole value are kept as terms and summed when they are needed, so that they fuse. A value gets a
buffer only when a part of it is owed something, or when a loop that it is outside of owes it.
"""

from __future__ import annotations

import contextlib
import functools
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from dy2static.autodiff.emitting import add, add_into, in_memory, into, zero_gradient, zeros
from dy2static.autodiff.memory import Memory, may_copy
from dy2static.autodiff.products import Factors, Product
from dy2static.autodiff.region import Region
from dy2static.autodiff.rules.step import Sparse
from dy2static.autodiff.rules.views import shifted, tiled
from dy2static.autodiff.shadows import ONE_TO_ONE, Shadows
from dy2static.autodiff.tape import Recall
from dy2static.ir import primitives
from dy2static.ir.analysis.aliases import is_loop
from dy2static.ir.program import Block, Op, Value
from dy2static.ir.types import ListType
from dy2static.ops.core.arrays import copy_of
from dy2static.ops.core.broadcasting import unwrap_0d
from dy2static.ops.core.emission import emit
from dy2static.ops.core.symbols import Array, is_array


@dataclass
class _Ledger:
    """What one block of the backward run owes. All but terms are only for its forward block's own values."""

    block: Block
    terms: dict[Value, list[Any]] = field(default_factory=lambda: defaultdict(list))
    parts: dict[Value, list[Sparse]] = field(default_factory=lambda: defaultdict(list))
    factors: dict[Value, list[Factors]] = field(default_factory=lambda: defaultdict(list))
    buffers: dict[Value, Array] = field(default_factory=dict)


class Cotangents:
    """`pass_through(view, gradient)` hands the gradient of a view to the array that it shows."""

    def __init__(
        self,
        region: Region,
        memory: Memory,
        shadows: Shadows,
        recall: Recall,
        top: Block,
        pass_through: Callable[[Op, list[Any]], None],
    ) -> None:
        self._region, self._memory, self._shadows, self._recall = region, memory, shadows, recall
        self._pass_through = pass_through
        self._ledgers = {region.top: _Ledger(top)}

    @contextlib.contextmanager
    def undoing(self, forward: Block, backward: Block) -> Iterator[None]:
        self._ledgers[forward] = _Ledger(backward)
        yield
        del self._ledgers[forward]

    @property
    def _innermost(self) -> _Ledger:
        return next(reversed(self._ledgers.values()))

    def is_at_home(self, value: Value) -> bool:
        return self._ledgers[self._region.home(value)] is self._innermost

    def has_shadow(self, value: Value) -> bool:
        """Whether the value's cotangent is a shadow of its own, rather than a view of another's."""
        view = self._memory.view_op(value)
        is_own = view is None or (may_copy(view) and self._memory.is_live_view(value))
        return is_own and self._shadows.is_needed_for(value)

    def _is_transparent(self, value: Value) -> bool:
        """Whether what is owed to a view goes to its base at once, since a write may come between."""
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

    def _add_product(self, value: Value, owed: Product) -> None:
        is_constant = not self._memory.is_written(value) and not self._shadows.is_needed_for(value)
        view, home = self._memory.view_op(value), self._region.home(value)
        if is_constant and view and view.primitive is primitives.transpose and view.attrs["axes"] == (1, 0):
            self._add_product(view.operands[0], owed.transposed())
        elif is_constant and self._is_loop_between(home):
            gathered = self._ledgers[home].factors[value]
            if not any(factors.can_hold(owed) for factors in gathered):
                with into(self._ledgers[home].block):
                    gathered.append(Factors(owed))
            next(factors for factors in gathered if factors.can_hold(owed)).add(owed)
        else:
            self.add(value, owed.compute())

    def _is_loop_between(self, home: Block) -> bool:
        blocks = list(self._ledgers)
        owners = map(self._region.owner, blocks[blocks.index(home) + 1 :])
        return any(owner is not None and is_loop(owner) for owner in owners)

    def _add_part(self, value: Value, part: Sparse) -> None:
        if part.box and self.is_at_home(value) and not self._memory.is_written(value):
            self._innermost.parts[value].append(part)
        elif self.has_buffer(value):
            part.add_to(self.buffer(value))
        else:
            whole = zeros(self._recall.shape(value), value.dtype)
            part.add_to(whole)
            self.add(value, unwrap_0d(whole))

    def take(self, value: Value) -> Any:
        """All that this block owes to the value, which is then owed nothing. None stands for zero."""
        if self.has_shadow(value):
            shadow = self.buffer(value)
            return shadow if isinstance(value.type, ListType) else unwrap_0d(shadow)
        object_table = self._innermost
        terms, parts = object_table.terms.pop(value, []), object_table.parts.pop(value, [])
        if parts and (whole := tiled(parts, value.tensor.shape)) is not None:
            terms.append(whole)
        else:
            views, parts = shifted(parts, value.tensor.shape)
            terms += views
            for part in parts:
                part.add_to(self._own_buffer(value))
        terms += (factors.total(self._recall.shape(value)) for factors in object_table.factors.pop(value, []))
        if value in object_table.buffers:
            terms.append(unwrap_0d(object_table.buffers.pop(value)))
        return functools.reduce(add, terms) if terms else None

    def take_or_zero(self, value: Value) -> Any:
        taken = self.take(value)
        return self.zero(value) if taken is None else taken

    def zero(self, value: Value) -> Any:
        return zero_gradient(self._recall.shape(value), value.dtype)

    def owed_outside(self) -> list[Value]:
        """The values of enclosing blocks that this block has terms for."""
        return [value for value in self._innermost.terms if not self.is_at_home(value)]

    def settle(self, array: Value) -> None:
        """Add this block's terms for an array to its buffer."""
        owed = self.take(array)
        if owed is not None:
            add_into(self.buffer(array), owed)

    def has_buffer(self, value: Value) -> bool:
        while self._is_transparent(value):
            assert value.op is not None
            if value.op.primitive not in ONE_TO_ONE:
                return False
            value = value.op.operands[0]
        return True

    def buffer(self, value: Value) -> Array:
        """The memory that holds the value's cotangent. For a base that is written, it holds all that is owed."""
        if self.has_shadow(value):
            return self._recall.value(self._shadows[value])
        view = self._memory.view_op(value)
        if view and view.primitive in ONE_TO_ONE and not may_copy(view) and self.has_buffer(view.operands[0]):
            base, *bounds = view.operands
            return emit(view.primitive, self.buffer(base), *map(self._recall.value, bounds), **view.attrs)
        return self._own_buffer(value)

    def _own_buffer(self, value: Value) -> Array:
        home = self._ledgers[self._region.home(value)]
        if value not in home.buffers:
            with into(home.block):
                terms = home.terms.pop(value, None) or [self.zero(value)]
                first = functools.reduce(add, terms)
                home.buffers[value] = copy_of(first) if is_array(first) else in_memory(first)
        if self._memory.is_written(value):
            for object_table in self._ledgers.values():
                if terms := object_table.terms.pop(value, []):
                    with into(object_table.block):
                        add_into(home.buffers[value], functools.reduce(add, terms))
        return home.buffers[value]
