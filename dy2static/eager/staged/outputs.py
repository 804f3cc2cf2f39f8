"""Finds the Tensors in a value that leaves a compiled function, and has each run list those that it makes.

    Before:  return loss, [h0, h1, ...]     After:  the same result, and where each Tensor's array is among the yields:
                                                    {loss: (0, None), h0: (2, 0), h1: (2, 1), ...}

The tape needs those places to hand each Tensor's gradient to the backward Program.
"""

from __future__ import annotations

import collections
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from dy2static import ops
from dy2static.autodiff.staged import reached
from dy2static.eager.core.history import Tracked
from dy2static.eager.staged.programs import Results, YieldPlace, is_inexact
from dy2static.eager.staged.state import STORED, Notes, as_bits, refuse_at
from dy2static.ir.program import Value
from dy2static.staging.values.abstract_values import AbstractValue, Compound, Either, Exact
from dy2static.staging.values.lists import Growing
from dy2static.staging.values.materializing import Restorer
from dy2static.staging.values.pools import WithPools

# `made` is keyed by objects' ids, which are never 0 or 1. Under these two keys it also holds the Tensors restored
# so far, and the index of the list item that is being restored.
_RESTORED, _INDEX = 0, 1


@dataclass(eq=False)
class _Result(Compound):
    """A Tensor.

    `places` are those among the values that carry its array. If a store through another view may have left bits out
    of its history, `stored` is the bit that says so.
    """

    places: Sequence[int] = ()
    stored: int = 0

    def restore(self, data: Iterator[Any], made: dict[int, Any]) -> Any:
        array, *marks = self.parts
        options = [next(data) for _ in self.places]
        chosen = array.restore(iter(options), made)
        bits, *words = (part.restore(data, made) for part in marks)
        tensor = self.layout.cls._of(chosen, (as_bits(*words) if words else bits) | self.stored)
        if self.identity is not None and made.setdefault(self.identity, tensor) is not tensor:
            return made[self.identity]
        at = next(at for at, each in zip(self.places, options) if each is chosen)
        made.setdefault(_RESTORED, {})[tensor] = YieldPlace(at, made.get(_INDEX))
        return tensor


@dataclass(eq=False)
class _Results(Growing):
    """A list of any length, whose items hold Tensors."""

    def restore(self, data: Iterator[Any], made: dict[int, Any]) -> Any:
        rows = zip(*[next(data) for _ in self.types()])
        made.setdefault(_RESTORED, {})
        items = [self.item.restore(iter(row), made | {_INDEX: at}) for at, row in enumerate(rows)]
        return collections.deque(items, self.limit) if self.cls is collections.deque else self.cls(items)


def restore(restorer: Restorer, data: Sequence[Any]) -> tuple[Any, Results]:
    """What a survey's restorer gives, and the Tensors in it."""
    made: dict[int, Any] = {_RESTORED: {}}
    return restorer.aval.restore(map(data.__getitem__, restorer.order), made), made[_RESTORED]


class Survey:
    """`arrays` has the place of each value that carries a Tensor's array, and whether that may need a gradient."""

    def __init__(self, notes: Notes, values: Sequence[Value], restorer: Restorer) -> None:
        self._notes, self._values, self._places = notes, values, iter(restorer.order)
        self.arrays: dict[int, bool] = {}
        self._found = 0
        self.restorer = Restorer(self._visit(restorer.aval), restorer.order)

    def _visit(self, aval: AbstractValue) -> AbstractValue:
        if isinstance(aval, WithPools):
            for _ in aval.types()[len(aval.value.types()) :]:
                next(self._places)
            return replace(aval, value=self._visit(aval.value))
        if isinstance(aval, Either):
            next(self._places)
            return replace(aval, options=list(map(self._visit, aval.options)))
        if type(aval) is Growing and aval.item.types() and not isinstance(aval.item, Growing):
            before, item = self._found, self._visit(aval.item)
            return aval if self._found == before else _Results(**vars(replace(aval, item=item)))
        if isinstance(aval, Compound) and not issubclass(aval.layout.cls, Tracked):
            return replace(aval, parts=list(map(self._visit, aval.parts)))
        places = [next(self._places) for _ in aval.types()]
        return self._tensor(aval, places) if isinstance(aval, Compound) else aval

    def _tensor(self, aval: Compound, places: list[int]) -> AbstractValue:
        if aval.identity in self._notes.origins:
            reason = "A leaf that the compiled function made cannot leave it, since its `grad` would stay behind."
            refuse_at(None, reason, "return its `.grad` or `.detach()`, or make the leaf outside.")
        self._found += 1
        array, bits, *_ = aval.parts
        places = places[: len(array.types())]
        inexact = [place for place in places if is_inexact(self._values[place])]
        stored = STORED if self._notes.stores and inexact and self._is_active(inexact) else 0
        has_history = bool(stored) or not isinstance(bits, Exact) or bool(bits.value)
        for place in places:
            self.arrays[place] = self.arrays.get(place, False) or (has_history and place in inexact)
        return _Result(aval.layout, aval.parts, identity=aval.identity, places=places, stored=stored)

    def _is_active(self, places: list[int]) -> bool:
        sources = [ops.Symbol(origin.value) for origin in self._notes.sources if origin.source]
        return any(reached([ops.Symbol(self._values[place]) for place in places], sources))
