"""The calls of one function that object code serves."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from dy2static.common import diagnostics
from dy2static.common.errors import ConversionError
from dy2static.objects import builds
from dy2static.staging.attempt.plan import SHORT_LOOP, History
from dy2static.staging.stage import CertainFailure, Staged
from dy2static.static_function import dispatch, past_call, routing
from dy2static.static_function.function_spec import FunctionSpec, check_arguments
from dy2static.static_function.restarts import Restarts

if TYPE_CHECKING:
    from dy2static.objects.code import ObjectCode
    from dy2static.runtime.native.marks import Marks

MAX_ENTRIES = 64
MANY_BUILDS = 16


class ObjectEntry:
    """Takes the calls whose arguments have the same classes as these. A small call is kept, to stage it on request."""

    def __init__(self, code: ObjectCode, spec: FunctionSpec, arguments: dict[str, Any], reason: str) -> None:
        self.code, self.reason = code, reason
        self.refusal: ConversionError | None = None  # which `full_graph=False` has passed over
        run = functools.partial(_checked, spec, code.call) if spec.input_spec else code.call
        self.compiled = self.dispatch = dispatch.class_dispatcher(code.callees.root, arguments, run)
        self.call = past_call.PastCall(arguments) if routing.is_small(arguments) else None


def _checked(spec: FunctionSpec, call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    check_arguments(spec, dispatch.bind(spec.dygraph_function, args, kwargs))
    return call(*args, **kwargs)


class ObjectEntries:
    """All the instances of a method share these, since object code assumes nothing of its arguments."""

    def __init__(self, function: types.FunctionType, stage_region: routing.Stager, *, is_native: bool) -> None:
        self._function, self._stage_region, self._is_native = function, stage_region, is_native
        self._marks: Marks | None = None
        self.clear()

    def clear(self) -> None:
        self.entries: tuple[ObjectEntry, ...] = ()
        self.code: ObjectCode | None = None

    @property
    def direct_calls(self) -> int:
        return self.code.linker.direct_calls if self.code and self.code.linker else 0

    def set_marks(self, marks: Marks | None) -> None:
        self._marks = marks
        if self.code and self.code.linker:
            self.code.linker.set_marks(marks)

    def route(
        self,
        spec: FunctionSpec,
        arguments: dict[str, Any],
        stage: Callable[[bool], Staged],
        history: History,
        previous: Staged | None,
        count: int,
        in_part: bool,
    ) -> Staged | ObjectEntry:
        """What is to serve a call that nothing serves yet. `stage` is told whether it may give up early on data.

        `count` is the number of Programs that have been built. An `input_spec` asks for a Program, so with one only a
        refusal leads here.
        """
        may_choose = not spec.input_spec
        is_plain = may_choose and not routing.uses_arrays(self._function, arguments.values())
        reason = None
        if is_plain and any(map(routing.is_data, routing.given(self._function, arguments))):
            reason = "it works on Python's own data, and on no arrays."
        elif may_choose and previous and routing.is_data(dispatch.changed_value(previous, arguments)):
            is_costly = count >= MANY_BUILDS or not routing.has_array_work(previous.program.body)
            reason = "the contents of its data change between calls." if is_costly else None
        elif may_choose and previous and previous.has_specialised_numbers:
            is_light = is_plain or routing.is_one_step(previous)
            reason = "it would be staged again for new numbers." if is_light else None
        if reason and (entry := self.add(spec, arguments, reason)):
            return entry

        history.is_plain = is_plain
        history.has_run_time_numbers |= is_plain
        history.start_clock(is_in_part=in_part)
        staged = stage(True)
        has_long_ints = any(type(each) is int and each > SHORT_LOOP for each in arguments.values())
        if staged.refusal and staged.refusal.is_about_data and has_long_ints and not history.has_run_time_numbers:
            history.has_run_time_numbers = True
            staged = stage(True)
        if isinstance(staged.refusal, CertainFailure):
            raise staged.refusal
        if refusal := staged.refusal:
            reason = refusal.reason if is_plain or refusal.is_about_data else None
        elif may_choose and not staged.taped:
            is_better = builds.IS_KNOWN or not self._is_native
            reason = routing.drawback(staged, is_plain=is_plain, is_native=self._is_native) if is_better else None
            reason = reason or (routing.drawback_in_part(staged) if in_part else None)
            if not reason and (in_part or not routing.has_array_work(staged.program.body)):
                reason = Restarts(staged.program).may_be_refused_too_late(in_part=in_part)
        else:
            reason = None
        if reason and (entry := self.add(spec, arguments, reason)):
            return entry
        if refusal and in_part and (entry := self.add(spec, arguments, refusal.reason)):
            entry.refusal = refusal
            return entry
        return stage(False) if refusal and refusal.is_about_data and not in_part else staged

    def would_be_quicker(self, spec: FunctionSpec, arguments: dict[str, Any], staged: Staged) -> bool:
        if not (self._is_native and builds.IS_KNOWN) or spec.input_spec or staged.refusal:
            return False
        return routing.is_one_step(staged) and not routing.uses_arrays(self._function)

    def add(self, spec: FunctionSpec, arguments: dict[str, Any], reason: str) -> ObjectEntry | None:
        """None if the function does what object code cannot."""
        try:
            if not self.code:
                stage_region = self._stage_region if routing.uses_arrays(self._function, arguments.values()) else None
                self.code = routing.object_code(self._function, is_native=self._is_native, stage_region=stage_region)
                self.set_marks(self._marks)
        except ConversionError:
            return None
        diagnostics.log(1, f"compiling {self._function.__name__} as object code: {reason}")
        entry = ObjectEntry(self.code, spec, arguments, reason)
        self.entries = (entry, *self.entries)[:MAX_ENTRIES]
        return entry
