"""A whole Program as one node on the tape."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

from dy2static import ops
from dy2static.autodiff.vjp import Pair, split
from dy2static.common.errors import ConversionError
from dy2static.common.threads import lazy
from dy2static.eager import history
from dy2static.eager.history import Tracked, edge_of, memory_of, needs_gradient
from dy2static.eager.mode import mode
from dy2static.eager.pullbacks import cotangents_for
from dy2static.eager.staged import tensors
from dy2static.eager.staged.state import WORD_BITS, no_marks
from dy2static.eager.staged.tracking import Tracking, with_tracking
from dy2static.ir import primitives
from dy2static.ir.analysis.aliases import Aliases, is_reference
from dy2static.ir.passes.cloning import Repeater
from dy2static.ir.program import Program, Value
from dy2static.ir.types import OBJECT, Kind, ListType, TensorType, accepts
from dy2static.ops.core.boxes import unboxed
from dy2static.ops.core.tracing import active, current

Compiler = Callable[[Program], Callable[..., Any]]


class Place(NamedTuple):
    """Where a Tensor's array is among the yields, and if that yield is a list, in it."""

    at: int
    item: int | None = None


Results = dict[Tracked, Place]  # the Tensors that a run has made


def is_inexact(value: Value) -> bool:
    held = value.type.item if isinstance(value.type, ListType) else value.type
    return isinstance(held, TensorType) and held.dtype.kind in "fc" and held.kind is not Kind.PYTHON


class Differentiated:
    """A Program, with the gradient of the yields at `outputs` for the parameters at `sources`.

    As in eager code, a result whose gradient is refused raises only if a gradient reaches it.
    """

    def __init__(self, program: Program, sources: Sequence[int], outputs: Sequence[int], compiler: Compiler) -> None:
        body = program.body

        def split_for(places: Sequence[int]) -> Pair:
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
        for tensor, (at, _) in tensors.items() if self._refusals else ():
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
                    owed, at = (given, place) if item is None else (given[place], item)
                    owed[at] = gradient if owed[at] is None else owed[at] + gradient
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
        for result in group if len(group) > 1 and any(each._history for each in group) else ():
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


class TapedProgram:
    """Runs a Program on a value or Tensor for each parameter of its body, and gives a tuple of its yields.

    They are Tensors if any argument is. It gives `NotImplemented` for arguments of other types than the Program's.
    """

    def __init__(self, program: Program, compile_program: Compiler) -> None:
        self._program, self._compiler = program, compile_program
        self._differentiated: dict[tuple[int, ...], tuple[Tracking, Differentiated]] = {}
        self._count = len(program.body.yields)
        self._outputs = [at for at, value in enumerate(program.body.yields) if is_inexact(value)]

    @lazy
    def _run(self) -> Callable[..., Any]:
        return self._compiler(self._program)

    def __call__(self, *args: Any) -> Any:
        tensors = [arg for arg in args if isinstance(arg, Tracked)]
        if active():
            return self._stage(args) if tensors else _inline(self._program, *args)
        for tensor in tensors:
            memory_of(tensor)
        wanted = tuple(at for at, arg in enumerate(args) if isinstance(arg, Tracked) and needs_gradient(arg))
        tracking, pair = self._pair(wanted) if wanted and mode.is_recording and self._outputs else (None, None)
        results = (pair.forward if pair else self._run)(*map(unboxed, args))
        if not tensors or results is NotImplemented:
            return results
        made: Results = {}

        def boxed(data: Any, at: int, item: int | None = None) -> Any:
            if type(data) is list and at in self._outputs:
                return [boxed(each, at, index) for index, each in enumerate(data)]
            if not isinstance(data, (np.ndarray, np.generic)):
                return data
            tensor = tensors[0]._of(data, tracking.bits(results, at, item) if tracking else 0)
            made[tensor] = Place(at, item)
            return tensor

        given = tuple(map(boxed, results, range(self._count)))
        own = settle_views(made, tensors)
        if pair:
            pair.link(results, [args[at] for at in wanted], own, [1 << place for place in range(len(wanted))])
        history.note_step(self._program.name, tensors, made)
        return given

    def _tracking(self, sources: Sequence[int]) -> Tracking:
        return with_tracking(self._program, {at: 1 << place for place, at in enumerate(sources)}, self._outputs)

    def _pair(self, wanted: tuple[int, ...]) -> tuple[Tracking, Differentiated]:
        if wanted not in self._differentiated:
            tracking = self._tracking(wanted)
            pair = Differentiated(tracking.program, wanted, self._outputs, self._compiler)
            self._differentiated[wanted] = tracking, pair
        return self._differentiated[wanted]

    def _stage(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        """Each result has the history of those arguments that the run computed it from."""
        sources = [at for at, arg in enumerate(args) if isinstance(arg, Tracked)]
        tracking = self._tracking(sources)

        def run(*arrays: Any) -> Any:
            given = _inline(tracking.program, *arrays)
            return *given[: self._count], *map(current().call(int), given[self._count :])

        results = list(args[sources[0]]._call(run, args, {}))
        for at, places in tracking.words.items():
            if type(results[at]._history) is not int or results[at]._history:
                marks = no_marks()
                for place, source in enumerate(sources):
                    word, shift = divmod(place, WORD_BITS)
                    is_used = results[places[word]] >> shift & 1
                    own = tensors.with_history_of(no_marks(), args[source])
                    marks = tuple(tensors.either(bits, _masked(each, is_used)) for bits, each in zip(marks, own))
                results[at] = tensors.made(type(results[at]), results[at]._data, marks)
        return tuple(results[: self._count])


def _masked(bits: Any, is_kept: Any) -> Any:
    return 0 if any(type(each) is int and not each for each in (bits, is_kept)) else bits * is_kept


def _inline(program: Program, *args: Any) -> Any:
    body, lengths = program.body, dict[Any, Any]()
    values = [ops.to_value(a) if p.type != OBJECT else a.as_operand() for a, p in zip(args, body.params)]
    for arg, value, param in zip(args, values, body.params):
        if not accepts(param.type, value.type):
            current().refuse(
                f"`{param.name}` of `{program.name}` should be {param.type}, but it is {value.type}.",
                "pass an argument of that type.",
            )
        for extent, length in zip(getattr(param.type, "shape", ()), getattr(arg, "shape", ())):
            message = f"`{param.name}` of `{program.name}` is {{}} long where it should be {{}}"
            first = lengths.setdefault(extent, length)
            ops.require(first == length, ValueError, message, length, first)
    copier = Repeater(body, values)
    current().builder.open_blocks[-1].ops += map(copier.op, body.ops)
    if not all(isinstance(value.type, TensorType) for value in body.yields):
        current().refuse(f"`{program.name}` returns a list or an object.", "call it outside compiled code.")
    return tuple(map(ops.wrap, copier.use(body.yields)))
