"""The frame of code that runs some iterations of a parallel map, perhaps on another thread.

It never raises and never calls Python. It gives up instead, and so do the other workers at their next poll.
"""

from __future__ import annotations

import contextlib
import enum
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from dy2static.ir.program import Op, Value
from dy2static.runtime.native.emitter import Emitter, Flag, Val
from dy2static.runtime.native.frame import FUEL, Frame
from dy2static.runtime.native.tables import record_bytes


class Status(enum.IntEnum):
    RUNNING, GIVEN_UP, INTERRUPTED = range(3)


@dataclass
class Team:
    """What the workers of a map share with each other, and with those of the maps inside it."""

    code: Emitter
    context: Val  # the caller's
    word: Val
    private: set[Value] = field(default_factory=set)  # what each iteration of the outermost map makes for itself
    forward: set[Op] = field(default_factory=set)  # the index checks that must not count from the end
    may_give_up: bool = False

    @property
    def status(self) -> Val:
        return self.code.effect("i64", f"load atomic i64, {self.word} monotonic, align 8")

    def report(self, status: Status) -> None:
        self.code.effect("i64", f"atomicrmw umax {self.word}, i64 {int(status)} monotonic")

    def poll(self, is_caller: Flag) -> None:
        """The calling thread looks for signals."""
        code = self.code
        if "poll" not in code.globals:
            with code.function("poll", "internal void", "ptr", "ptr", "i1") as (context, word, looks):
                own = Team(code, context, word)
                code.return_if(~looks | own.status.equals(Status.INTERRUPTED))
                with code.when(~code.call("i1", "check_signals", context)):
                    own.report(Status.INTERRUPTED)
                code.return_()
        code.run("poll", self.context, self.word, is_caller)


class WorkerFrame(Frame):
    def __init__(self, outer: Frame, team: Team, context: Val, is_caller: Val) -> None:
        super().__init__(outer.values, context)
        self.team, self.is_caller = team, is_caller
        self.escaping, self.loops, self.inline_kernels = outer.escaping, outer.loops, outer.inline_kernels

    @contextlib.contextmanager
    def running(self, *, owns_context: bool) -> Iterator[None]:
        """The function's code goes inside. `owns_context` has the memory returned at the end."""
        code, end = self.code, self.code.name()
        with code.fence():
            yield
        code.leave(f"br label {end}")
        code.place(self._raise)
        self.team.report(Status.GIVEN_UP)
        code.place(self._failed)
        if owns_context:
            code.return_if(self.context.equals(0))
            code.run("release_everything", self.context)
        code.place(end)
        if owns_context:
            code.run("close_context", self.context)

    @property
    def burnt(self) -> Val:
        """The work since the last poll."""
        return FUEL - self._fuel.value

    def give_up_if(self, test: Flag) -> None:
        self.team.may_give_up |= test is not False
        self.code.jump_if(test, self._raise, rarely=True)

    def fail_if(self, fails: Flag, op: Op, error: Callable[[], BaseException] | None = None) -> None:
        self.give_up_if(fails)

    def wraps(self, check: Op) -> bool:
        return check not in self.team.forward

    def shares(self, items: Value) -> bool:
        return items not in self.team.private

    def evaluate_in_python(self, op: Op) -> None:
        self.give_up_if(True)
        for result in op.results:  # for the code that follows, which is never reached
            self.values.read(result, self.code.reserve(f"[{record_bytes(result.type)} x i8]", 16))

    def release_gil(self) -> None:
        """The caller has seen to that."""

    def check_signals(self) -> None:
        self._fuel.value = FUEL
        self.team.poll(self.is_caller)
        self.leave_unless(self.team.status.equals(Status.RUNNING))
