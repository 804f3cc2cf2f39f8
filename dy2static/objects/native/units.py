"""One function on the native back end: interpreted at first, then compiled, and again if it does something new."""

from __future__ import annotations

import ctypes
import functools
import inspect
import types
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

from dy2static.common import diagnostics
from dy2static.common.errors import Position
from dy2static.common.threads import given_more_frames, with_more_frames
from dy2static.objects.callers import package_of
from dy2static.objects.interpreter import OWN_FRAMES, Activation, Interpreter, Returned, without_own_frames
from dy2static.objects.ir.graph import Block, Graph, Op
from dy2static.objects.ir.inference import Inference, Trust
from dy2static.objects.ir.profile import Profile
from dy2static.objects.ir.types import Type
from dy2static.objects.lowering.names import builtins_of, parameter_names
from dy2static.objects.lowering.regions import StagedRegion
from dy2static.objects.native import library, marking
from dy2static.objects.native.codegen import FunctionWriter, World
from dy2static.objects.native.constants import Reference, Word
from dy2static.objects.native.handover import Arrival, Departure
from dy2static.objects.native.layout import Assumed, Unit
from dy2static.objects.native.memory import Memory, write
from dy2static.runtime.native import machine
from dy2static.runtime.native.emitter import Field
from dy2static.runtime.native.marks import Marks, uncounted

WARM_UP = 12_000  # the ops that are interpreted before compiling, which takes about as long as 60,000
WARM_UP_PER_BLOCK = 300  # for a long function, which takes longer to compile
MOST_OPS_OPTIMIZED = 2500  # LLVM's time grows faster than a function's length
HOT = 64  # calls of a function, or iterations in it and beneath it
HANDOVER_WORK = 20
_ARRAY_OPS_TO_STAGE, _VERSIONS_TO_SPARE = 3, 4
# Each compilation in turn. The last needs the interpreter no more.
TRUSTS = (*[Trust.PATHS] * 5, *[Trust.TYPES] * 5, Trust.NONE)
_FRAMES_TO_COMPILE, _FRAMES_TO_INTERPRET = 300, OWN_FRAMES + 5


class Caller(NamedTuple):
    """What a site knows of the code that it is in."""

    package: str = ""
    explores: bool = False  # whether it is the interpreter, which also enters cold functions
    enters_libraries: bool = False


class Owner(World, Protocol):
    memory: Memory
    heat: int  # grows with each iteration that is interpreted, and by `HOT` for a call of what is hot

    def new_site(self, caller: Caller, address: int, op: Op, unit: int) -> int: ...
    def call(self, package: str, op: Op, callee: Any, arguments: list[Any], keywords: dict[str, Any]) -> Any: ...
    def note_interpreted(self, function: Function) -> None: ...
    def leave_to_python(self, function: Function) -> bool: ...
    def offer_calls(self, function: types.FunctionType) -> StagedRegion | None: ...


@dataclass(frozen=True)
class _Version:
    code: int
    table: int
    arrivals: dict[Block, Arrival]
    profile: Profile
    marks: Marks | None
    unmarked: _Version | None = None  # the same code without marks, if that has been compiled


@dataclass(frozen=True)
class _Resumption:
    """What native code gives back in place of a result. Calling it runs the rest of the function."""

    function: Function
    activation: Activation

    def __call__(self) -> Any:
        return with_more_frames(_FRAMES_TO_INTERPRET, self.function.run, self.activation)


def _cpython(name: str, *arguments: Any) -> Any:
    return ctypes.PYFUNCTYPE(ctypes.py_object, *map(type, arguments))((name, ctypes.pythonapi))(*arguments)


def _frames(position: Position | None, names: dict[str, object]) -> tuple[types.FrameType, ...]:
    """Frames that have never run, for tracebacks."""
    if position is None:
        return ()
    texts = (ctypes.c_char_p(text.encode(errors="surrogateescape")) for text in (position.file, position.function))
    code = _cpython("PyCode_NewEmpty", *texts, ctypes.c_int(position.line))
    state = ctypes.c_void_p(ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThreadState_Get", ctypes.pythonapi))())
    frame = _cpython("PyFrame_New", state, ctypes.py_object(code), ctypes.py_object(names), ctypes.c_void_p())
    return (frame, *_frames(position.caller, names))


@functools.cache
def _enter_loop() -> Callable[..., Any]:
    return ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 4, ctypes.c_int64)(
        library.addresses()["enter_loop"]
    )


class Function:
    def __init__(self, owner: Owner, function: types.FunctionType, graph: Graph) -> None:
        self._owner, self._name, self._globals = owner, function.__name__, function.__globals__
        self._package, self._heat = package_of(function), 0
        self.interpreter = Interpreter(graph, functools.partial(owner.call, self._package))
        self.versions: list[_Version] = []  # the earlier ones may still be running
        self._is_compiling = False
        cells = tuple(types.CellType() for _ in function.__closure__ or ())  # so as to keep no data alive
        self._unoffered: types.FunctionType | None = types.FunctionType(function.__code__, self._globals, closure=cells)
        self._complete_for: Profile | None = None  # what the latest version was compiled for, until it falls short
        memory, code = owner.memory, function.__code__
        self.unit, assumed = memory.allocate(Unit.SIZE), memory.allocate(len(graph.builtins) * Assumed.SIZE)
        for place, (name, value) in enumerate(graph.builtins.items()):
            write(assumed + place * Assumed.SIZE, {Assumed.NAME: memory.keep(name), Assumed.VALUE: memory.keep(value)})
        names, interpret = parameter_names(code), given_more_frames(_FRAMES_TO_INTERPRET, self._interpret)
        objects = {Unit.GLOBALS: function.__globals__, Unit.BUILTINS: builtins_of(function), Unit.NAMES: names}
        write(self.unit, {at: memory.keep(thing) for at, thing in (objects | {Unit.INTERPRET: interpret}).items()})
        write(
            self.unit,
            {
                Unit.CODE: library.addresses()["interpret"],
                Unit.ASSUMED: assumed,
                Unit.ASSUMED_COUNT: len(graph.builtins),
                Unit.EPOCH: -1,
                Unit.PARAMETERS: len(names),
                Unit.POSITIONAL: len(names) if len(names) == code.co_argcount else -1,
                Unit.BY_POSITION: code.co_argcount,
                Unit.ONLY_BY_POSITION: code.co_posonlyargcount,
                Unit.NAMED: code.co_argcount + code.co_kwonlyargcount,
                Unit.FLAGS: code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS),
            },
        )
        self.follow_marks()

    def follow_marks(self) -> None:
        """Put code with the owner's marks in place of the latest version, or without any once it has none."""
        marks, interpreter = self._owner.marks, self.interpreter
        interpreter.mark = functools.partial(marking.mark_interpreted, marks, interpreter.profile) if marks else None
        if self.versions and (latest := self.versions[-1]).marks is not marks:
            number, unmarked = len(self.versions) - 1, latest.unmarked if latest.marks else latest
            version = (not marks and unmarked) or with_more_frames(
                _FRAMES_TO_COMPILE, self._build, number, latest.profile
            )
            self._install(number, replace(version, unmarked=unmarked) if marks else version)

    def _interpret(self, callee: object, arguments: tuple[object, ...]) -> Any:
        self._complete_for = None
        self._leave_step()
        if self._is_warm():  # for the calls that this one makes, if it is on its way down a recursion
            self.compile()
        before = self._owner.heat
        try:
            return self.run(self.interpreter.start(callee, arguments))
        finally:
            self._heat += 1 + self._owner.heat - before

    def _leave_step(self) -> None:
        """The interpreter's own time counts for no line, since a warm call has none."""
        if marks := self._owner.marks:
            marks.running[0] = 0

    @property
    def is_hot(self) -> bool:
        return self._heat >= HOT

    def offer(self, *, is_a_guess: bool = False) -> bool:
        """Have its calls go to a Program for as long as that serves, or until it is compiled. This works once.

        If that is only a guess, Python runs the calls that no Program serves.
        """
        function, self._unoffered = self._unoffered, None
        if not (region := function and self._owner.offer_calls(function)):
            return False
        interpret = given_more_frames(_FRAMES_TO_INTERPRET, self._interpret)

        def run(callee: object, arguments: tuple[object, ...]) -> Any:
            if outcome := region(callee, *arguments):
                self._heat = HOT
                return outcome[1]
            if is_a_guess and self._owner.leave_to_python(self):
                return region.function(callee, *arguments)[1]
            return interpret(callee, arguments)

        write(self.unit, {Unit.INTERPRET: self._owner.memory.keep(run)})
        return True

    def _is_array_code(self) -> bool:
        """Arrays that were made in a loop show that staging has declined it."""
        seen, graph = self.interpreter.profile.types, self.interpreter.graph
        heats = [block.heat for block in graph.blocks for op in block.ops if seen.get(op) is Type.ARRAY]
        return len(heats) >= _ARRAY_OPS_TO_STAGE and max(heats) <= 0

    def _is_warm(self) -> bool:
        profile = self.interpreter.profile
        work = profile.work // (1 + len(self.versions))
        return work >= WARM_UP and work >= WARM_UP_PER_BLOCK * len(profile.reached)

    def run(self, activation: Activation) -> Any:
        self._owner.note_interpreted(self)
        self.interpreter.profile.work += HANDOVER_WORK
        try:
            while True:
                self._leave_step()
                outcome = self.interpreter.run(activation)
                if self._is_warm():
                    self._compile_during(None if outcome else activation)
                if isinstance(outcome, Returned):
                    return outcome.value
                self._owner.heat += 1
                if self.versions and (result := self._hand_over(activation)) is not activation:
                    if type(result) is not _Resumption:
                        return result
                    activation = result.activation
                    self._owner.note_interpreted(self)
                    self.interpreter.profile.work += HANDOVER_WORK
        except BaseException as error:
            error.with_traceback(without_own_frames(error.__traceback__))
            raise

    def _compile_during(self, activation: Activation | None) -> None:
        try:
            self.compile(may_offer=not activation)
        except BaseException as error:  # such as Ctrl-C, which the function may be waiting for
            self.interpreter.profile.work = 0
            if not (activation and activation.divert(error)):
                raise

    def _hand_over(self, activation: Activation) -> Any:
        """What native code gives for the rest of the call, or the activation itself if that is not for native code."""
        version, values = self.versions[-1], activation.values
        arrival = version.arrivals.get(activation.block)
        if not arrival or activation.caught is not None or (words := arrival.words(values)) is None:
            self._complete_for = None
            return activation
        for variable, box in zip(arrival.types, words[2::3]):
            if variable in arrival.owners:
                ctypes.pythonapi.Py_IncRef(ctypes.c_void_p(box))
                values.pop(variable, None)
        return _enter_loop()(
            version.code, self.unit, version.table, (ctypes.c_int64 * len(words))(*words), arrival.number
        )

    def _capture(self, version: int, departure: Departure, slots: int, words: int) -> _Resumption:
        self._leave_step()
        self._complete_for = None if version == len(self.versions) - 1 else self._complete_for
        values, profile = departure.read(slots, words), self.interpreter.profile
        op = departure.missed or departure.surprised or departure.block.ops[0]
        diagnostics.log(
            3, f"object code for {self._name} is left at {op.primitive.name}, line {op.position and op.position.line}"
        )
        if departure.missed and departure.missed not in profile.missed:
            profile.missed.update(self._likely_to_miss(departure.missed))
        if departure.surprised and departure.surprised.result:
            profile.see(departure.surprised, values[departure.surprised.result])
        return _Resumption(self, Activation(values, departure.block, departure.step))

    def _likely_to_miss(self, missed: Op) -> Iterator[Op]:
        """Only native code shows a miss, and only the first. A compilation for each would take too long."""
        graph, has_missed_before = self.interpreter.graph, len(self.versions) > 1
        hottest = max(1, *(block.heat for block in self.interpreter.profile.copy().reached))
        for block in graph.blocks:
            is_spared = block.heat >= hottest and len(self.versions) < _VERSIONS_TO_SPARE
            for op in block.ops:
                is_alike = op.primitive is missed.primitive and (has_missed_before or not is_spared)
                if op is missed or is_alike or (has_missed_before and not is_spared):
                    yield op

    def compile(self, *, may_offer: bool = True) -> None:
        """Not for the sake of calls that began in an earlier version, of which a deep recursion has thousands."""
        is_needed = self._complete_for != self.interpreter.profile.copy()
        is_offered = may_offer and not self.versions and self._unoffered and self._is_array_code() and self.offer()
        if is_needed and not is_offered and not self._is_compiling and len(self.versions) < len(TRUSTS):
            self._is_compiling = True
            try:
                with_more_frames(_FRAMES_TO_COMPILE, self._compile)
            finally:
                self._is_compiling = False
        self.interpreter.profile.work = 0

    def _compile(self) -> None:
        with uncounted(self._owner.marks):
            version = self._build(len(self.versions), self.interpreter.profile.copy())
        self._complete_for = version.profile
        self._install(len(self.versions), version)

    def _install(self, number: int, version: _Version) -> None:
        self.versions[number : number + 1] = [version]
        (ctypes.c_int64 * 2).from_address(self.unit)[:] = [version.code, version.table]  # at once, for other threads

    def _build(self, number: int, profile: Profile) -> _Version:
        interpreter, memory, code = self.interpreter, self._owner.memory, library.new_emitter()
        diagnostics.log(2, f"compiling object code for {self._name}, version {number + 1}")
        inference = Inference(interpreter.graph, interpreter.liveness, profile, TRUSTS[number])
        memory.keep(marks := self._owner.marks)
        writer = FunctionWriter(code, inference, self._owner)
        diagnostics.dump(self._name, "objects.ll", code.text)
        is_long = sum(len(block.ops) for block in inference.at_start) > MOST_OPS_OPTIMIZED
        effort = machine.Effort.LEAST if is_long else machine.Effort.USUAL
        memory.keep(compiled := library.link(code, ["function"], effort, library.addresses()))
        table = memory.allocate(writer.table.size)
        for offset, part in writer.table.parts.items():
            if isinstance(part, Op):
                self._owner.new_site(Caller(self._package), table + offset, part, self.unit)
            else:
                word = part.value if isinstance(part, Word) else memory.keep(self._object_for(part, number))
                write(table, {Field(offset): word})
        return _Version(compiled["function"], table, writer.arrivals, profile, marks)

    def _object_for(self, part: Reference | Position | Departure, version: int) -> object:
        if isinstance(part, Departure):
            return given_more_frames(_FRAMES_TO_INTERPRET, self._capture, version, part)
        return part.value if isinstance(part, Reference) else _frames(part, self._globals)
