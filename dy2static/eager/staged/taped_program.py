"""Calls a Program that has no source, such as a loaded one, on Tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dy2static import ops
from dy2static.common.threads import lazy
from dy2static.eager.core import history
from dy2static.eager.core.history import Tracked, memory_of, needs_gradient
from dy2static.eager.core.mode import mode
from dy2static.eager.staged import tensors
from dy2static.eager.staged.programs import Compiler, Differentiated, Results, YieldPlace, is_inexact, settle_views
from dy2static.eager.staged.state import WORD_BITS, no_marks
from dy2static.eager.staged.tracking import Tracking, with_tracking
from dy2static.ir.passes.cloning import Repeater
from dy2static.ir.program import Program
from dy2static.ir.types import OBJECT, TensorType, accepts
from dy2static.ops.core.boxes import unboxed
from dy2static.ops.core.tracing import active, current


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
            made[tensor] = YieldPlace(at, item)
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
