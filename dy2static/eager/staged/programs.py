"""A whole Program as one node on the tape."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

from dy2static.autodiff.vjp import Vjp, split
from dy2static.common.errors import ConversionError
from dy2static.common.threads import lazy
from dy2static.eager.core import history
from dy2static.eager.core.history import Tracked, edge_of, memory_of, needs_gradient
from dy2static.eager.core.pullbacks import cotangents_for
from dy2static.ir import primitives
from dy2static.ir.analysis.aliases import Aliases, is_reference
from dy2static.ir.analysis.queries import holds_floats
from dy2static.ir.program import Program, Value
from dy2static.ir.types import Kind, element_of

Compiler = Callable[[Program], Callable[..., Any]]


class YieldPlace(NamedTuple):
    """Where a Tensor's array is among the yields, and if that yield is a list, in it."""

    at: int
    item: int | None = None


Results = dict[Tracked, YieldPlace]  # the Tensors that a run has made


def is_inexact(value: Value) -> bool:
    return holds_floats(value) and getattr(element_of(value.type), "kind", None) is not Kind.PYTHON


class Differentiated:
    """A Program, with the gradient of the yields at `outputs` for the parameters at `sources`.

    As in eager code, a result whose gradient is refused raises only if a gradient reaches it.
    """

    def __init__(self, program: Program, sources: Sequence[int], outputs: Sequence[int], compiler: Compiler) -> None:
        body = program.body

        def split_for(places: Sequence[int]) -> Vjp:
            return split(program, [body.params[at] for at in sources], [body.yields[at] for at in places])

        self._refusals: dict[int, ConversionError] = {}
        try:
            self._pair = split_for(outputs)
        except ConversionError:
            for at in outputs:
                try:
                    split_for([at])
                except ConversionError as refusal:
                    self._refusals[at] = refusal
            outputs = [at for at in outputs if at not in self._refusals]
            self._pair = split_for(outputs)
        self._outputs = {at: place for place, at in enumerate(outputs)}
        self._yields, self._count, self._compiler = body.yields, len(body.yields), compiler
        self.forward = compiler(self._pair.forward)
        whole, aliases = self._pair.forward.body, Aliases(self._pair.forward)
        visible = set().union(*map(aliases.read_roots, (*whole.params, *whole.yields[: self._count])))
        self._is_exposed = [
            is_reference(value) and not visible.isdisjoint(aliases.read_roots(value))
            for value in whole.yields[self._count :]
        ]

    @lazy
    def _backward(self) -> Callable[..., Any]:
        return self._compiler(self._pair.backward)

    def link(self, results: Sequence[Any], sources: Sequence[Tracked], tensors: Results, bits: Sequence[int]) -> None:
        """Put a run of `forward` on the tape, as the node that made `tensors` of its `results`.

        `bits` are the sources'. A source gets no gradient from a Tensor whose history lacks its bit.
        """
        if self._refusals:
            for tensor, (at, _) in tensors.items():
                if tensor._history and at in self._refusals:
                    tensor._history = 0
                    history.link([], [tensor], functools.partial(_refuse, self._refusals[at]))
        linked = [tensor for tensor, (at, _) in tensors.items() if tensor._history and at in self._outputs]
        found = [(self._outputs[tensors[tensor].at], tensors[tensor].item, tensor._history) for tensor in linked]
        # The caller may write to its arguments and results before the backward pass.
        kept = [_copied(each) if exposed else each for each, exposed in zip(results[self._count :], self._is_exposed)]
        outputs = [self._unset(at) if results[at] is None else results[at] for at in self._outputs]

        def pullback(gradients: list[Any]) -> Sequence[Any]:
            given: list[Any] = [[None] * len(output) if type(output) is list else None for output in outputs]
            reached = 0
            for (place, item, histories), gradient in zip(found, gradients):
                if gradient is not None:
                    cotangents, at = (given, place) if item is None else (given[place], item)
                    cotangents[at] = gradient if cotangents[at] is None else cotangents[at] + gradient
                    reached |= histories
            computed = self._backward(*kept, *cotangents_for(given, outputs))
            return [each if bit & reached else None for each, bit in zip(computed, bits)]

        for tensor in linked:
            tensor._history = 0
        history.link(list(map(edge_of, sources)), linked, pullback)

    def _unset(self, at: int) -> Any:
        """What stands for an optional result that this run did not give."""
        return primitives.undefined.evaluate(type=self._yields[at].type)


def _refuse(refusal: ConversionError, gradients: list[Any]) -> Sequence[Any]:
    raise ConversionError(refusal.reason, refusal.fix, refusal.position)


def _copied(residual: Any) -> Any:
    return list(map(_copied, residual)) if type(residual) is list else np.copy(residual) if residual.ndim else residual


def settle_views(results: Results, inputs: Sequence[Tracked]) -> Results:
    """Make a result that is a view of an input a view on the tape too. Gives the other results.

    Two results with a gradient in one block of memory become read-only, since neither would learn of a write.
    """
    own: Results = {}
    for result, place in results.items():
        is_array = type(result._data) is np.ndarray
        if base := [each for each in inputs if is_array and np.may_share_memory(result._data, each._data)]:
            result._detached = base[0]._detached or (not result._history and needs_gradient(base[0]))
            result._history = memory_of(base[0])
        else:
            own[result] = place
    for group in _overlapping([result for result in own if type(result._data) is np.ndarray]):
        if len(group) > 1 and any(each._history for each in group):
            for result in group:
                result._data.flags.writeable = False
    return own


def _overlapping(tensors: Sequence[Tracked]) -> list[list[Tracked]]:
    """The Tensors, in groups whose ranges of addresses touch no other group's."""
    groups: list[list[Tracked]] = []
    reach = 0
    for (start, end), tensor in sorted(((byte_bounds(t._data), t) for t in tensors), key=operator.itemgetter(0)):
        if not groups or start >= reach:
            groups.append([])
        groups[-1].append(tensor)
        reach = max(reach, end)
    return groups
