"""Runs a flow graph op by op. This defines what it means, and is all of `backend="numpy"`.

The native back end starts a function here, to see what it does, and comes back whenever it does something new.
"""

from __future__ import annotations

import functools
import types
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np

from dy2static.common import own_code
from dy2static.objects import callers
from dy2static.objects.ir import helpers, primitives
from dy2static.objects.ir.graph import Block, Constant, Graph, Op, Variable
from dy2static.objects.ir.liveness import Liveness
from dy2static.objects.ir.profile import Profile
from dy2static.objects.ir.types import UNBOUND, Method
from dy2static.runtime.failures import traceback_through

OWN_FRAMES = 6  # that a call takes here, beyond the one that it takes in Python


@dataclass
class Activation:
    """One call of a function, about to run op number `step` of a block."""

    values: dict[Variable, Any]
    block: Block
    step: int = 0
    caught: BaseException | None = None

    def divert(self, error: BaseException) -> bool:
        """Whether the function has a handler for an exception that came between its ops. It then goes on there."""
        if handler := self.block.handler:
            self.caught = error.with_traceback(_at_users_line(self.block.ops[0], error.__traceback__))
            self.block, self.step = handler, 0
        return handler is not None


@dataclass(frozen=True)
class Returned:
    value: object


@dataclass(eq=False)
class Interpreter:
    """`call(op, callee, arguments, keywords)` makes the function's calls.

    While lines are being timed, `mark` is told of each op just before its own work, and then of None.
    """

    graph: Graph
    call: Callable[[Op, Any, list[Any], dict[str, Any]], Any]
    pauses_at_loops: bool = True
    profile: Profile = field(default_factory=Profile)
    mark: Callable[[Op | None, list[Any]], None] | None = None

    def __post_init__(self) -> None:
        self.liveness = Liveness(self.graph)
        self._at_line = functools.cache(functools.partial(callers.at_line, names=self.graph.globals))
        self._order = {block: number for number, block in enumerate(self.graph.blocks)}
        self._dying = {op: self.liveness.dying(op) for op in self.graph.ops()}
        for op, dying in self._dying.items():
            dying[:] = [each for each in dying if each is not op.result]
            dying += (
                [op.result] if op.result and not op.result.name and op.result not in self.liveness.after[op] else []
            )

    def start(self, callee: object, arguments: tuple[object, ...]) -> Activation:
        for parameter, argument in zip(self.graph.parameters, arguments):
            self.profile.see(parameter, argument)
        return Activation(
            dict(zip(self.graph.parameters, arguments)) | {self.graph.callee: callee}, self.graph.blocks[0]
        )

    def run(self, activation: Activation) -> Returned | None:
        """Go on until the function returns, or until a loop is about to begin another iteration."""
        try:
            return self._run(activation)
        except BaseException as error:  # the function's own, which has no handler, or one from a signal
            if not activation.divert(error):
                raise
        return None

    def _run(self, activation: Activation) -> Returned | None:
        values, profile = activation.values, self.profile
        while True:
            block, error = activation.block, None
            profile.reached.add(block)
            profile.work += len(block.ops)
            for op in block.ops[activation.step :]:
                operands: list[Any] = [
                    each.value if isinstance(each, Constant) else values.get(each, UNBOUND) for each in op.operands
                ]
                if op.primitive is primitives.return_:
                    for variable in self.graph.locals:
                        values.pop(variable, None)
                    return Returned(operands[0])
                if op.primitive is primitives.raise_again:
                    error = operands[0]
                elif block.targets and op is block.ops[-1]:
                    target = block.targets[bool(operands) and not operands[0]]
                elif (error := self._step(op, operands, activation)) is not None:
                    break
                for variable in self._dying[op]:
                    values.pop(variable, None)
            del operands
            if error is not None:
                activation.caught, error = error, None
                if not block.handler:
                    _raise_caught(activation)
                target = block.handler
            activation.block, activation.step = target, 0
            for variable in [each for each in values if not each.name and each not in self.liveness.at_start[target]]:
                del values[variable]
            if self.pauses_at_loops and self._order[target] <= self._order[block]:
                return None

    def _step(self, op: Op, operands: list[Any], activation: Activation) -> BaseException | None:
        try:
            if op.primitive in primitives.ATTRIBUTES or op.primitive in primitives.SPECIAL_METHODS:
                self.profile.see_owner(op, operands[0])
            if evaluate := op.primitive.evaluate:
                at_line = op.primitive.numeric and op.position and self._at_line(op.position)  # for NumPy's warnings
                if self.mark:
                    self.mark(op, operands)
                result = at_line(evaluate, *operands) if at_line else evaluate(*operands)
            elif op.primitive is primitives.catch:
                result, activation.caught = activation.caught, None
            else:
                result = self._call(op, *self._arguments(op, *operands))
        except BaseException as error:
            self.profile.missed.add(op)
            return error.with_traceback(_at_users_line(op, error.__traceback__))
        finally:
            if self.mark:
                self.mark(None, operands)
        if op.result:
            activation.values[op.result] = result
            if op.primitive is not primitives.move:
                self.profile.see(op, result)
        return None

    def _call(self, op: Op, callee: Any, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        needs_stand_in = callers.looks_at_its_caller(callee)
        if self.mark:
            self.mark(op, arguments)
        if op.position and needs_stand_in:
            self.profile.callees[op] = None  # so that native code has no call in line
            result = callers.stand_in(callee, op.position, self.graph.globals)(callee, *arguments, **keywords)
        elif op.position and type(callee) is np.ufunc:
            result = self._at_line(op.position)(callee, *arguments, **keywords)
        else:
            result = self.call(op, callee, arguments, keywords)
        if not self.graph.has_its_builtins():
            raise helpers.changed_builtin()
        return result

    def _arguments(self, op: Op, callee: Any, *rest: Any) -> tuple[Any, list[Any], dict[str, Any]]:
        if op.primitive is primitives.call_spread:
            rest = helpers.spread(callee, *rest)
            rest = (rest[1], *rest[0])
        self.profile.see_callee(op, callee)
        keywords, *given = rest
        if op.primitive is primitives.call_method:
            callee, given = (callee.function, given) if type(callee) is Method else (callee, given[1:])
        positional = len(given) - len(keywords)
        return callee, given[:positional], dict(zip(keywords, given[positional:]))


def _raise_caught(activation: Activation) -> NoReturn:
    """Leaves the exception's context as it is, and keeps no reference to it, which would be a cycle."""
    error, activation.caught = activation.caught, None
    assert error is not None
    activation.values.clear()
    context = error.__context__
    try:
        raise error
    finally:
        BaseException.__setattr__(error, "__context__", context)
        del error


def _is_own(code: types.CodeType) -> bool:
    return code.co_filename.startswith(own_code.FOLDER) or code.co_qualname == callers.STAND_IN


def without_own_frames(traceback: types.TracebackType | None) -> types.TracebackType | None:
    while traceback and _is_own(traceback.tb_frame.f_code):
        traceback = traceback.tb_next
    return traceback


def _at_users_line(op: Op, traceback: types.TracebackType | None) -> types.TracebackType | None:
    last = outermost = traceback_through(op.position)
    while last and last.tb_next:
        last = last.tb_next
    if last:
        last.tb_next = without_own_frames(traceback)
    return outermost
