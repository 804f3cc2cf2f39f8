"""The Programs of one function, each with the guards that say which calls it serves."""

from __future__ import annotations

import copy
import functools
import importlib
import itertools
import threading
import time
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

from dy2static.common import diagnostics, own_code
from dy2static.common.errors import ConversionError, Position, SpecMismatch
from dy2static.common.threads import Turns, lazy
from dy2static.common.trees import leaves
from dy2static.ir.analysis.queries import has_effects
from dy2static.ir.host import fits
from dy2static.ir.spec import InputSpec
from dy2static.objects import builds
from dy2static.programs.program import Program
from dy2static.runtime.failures import traceback_through
from dy2static.staging.attempt.plan import History
from dy2static.staging.attempt.session import Request
from dy2static.staging.stage import CertainFailure, Staged, stage
from dy2static.static_function import dispatch, function_spec, past_call, routing
from dy2static.static_function.dispatch import MISS
from dy2static.static_function.function_spec import FunctionSpec
from dy2static.static_function.object_entries import MANY_BUILDS, ObjectEntries, ObjectEntry
from dy2static.static_function.restarts import Restarts
from dy2static.transformers.source import position_of

MAX_PROGRAMS = 64
CALLS_OF_ONE_STEP = 100  # after which such a Program gives way to object code
MAX_TRIES = 3  # of one call, when what it reads changes before its Program can run
_ONE_STEP = "it has no loop, does little with arrays, and is called often."
_IN_PART = "is compiled in part, and the rest runs as plain Python"
_AS_PYTHON = "run such a call as Python"
RUN_EAGERLY: Any = object()
_BACKENDS = {"native": ".runtime.native", "numpy": ".runtime.interpreter", "xla": ".static_function.xla"}


def compiler_for(backend: str) -> Any:
    """The `compile_program` of a back end, which is loaded on first use."""
    if backend not in _BACKENDS:
        raise ValueError(f"the backend is one of {', '.join(map(repr, _BACKENDS))}, not {backend!r}")
    return importlib.import_module(_BACKENDS[backend], own_code.PACKAGE).compile_program


class CacheInfo(NamedTuple):
    hits: int
    misses: int
    currsize: int


class CacheEntry:
    """A Program, or the refusal to make one. Its code is compiled when it is first called."""

    def __init__(self, function: Any, staged: Staged, compile_program: Any, arguments: dict[str, Any]) -> None:
        self._function, self.staged, self._compile = function, staged, compile_program
        self.call = past_call.introduce(staged, arguments)
        self.compiled: Callable[..., Any] | None = None
        self._turns = Turns()

    @property
    def dispatch(self) -> Callable[..., Any]:
        return self.compiled or self._turns.take(self._compile_once)

    def _compile_once(self) -> Callable[..., Any]:
        self.compiled = self.compiled or self._dispatcher()
        return self.compiled

    def compiled_by(self, compile_program: Any) -> CacheEntry:
        other = copy.copy(self)
        other._compile, other.compiled, other._turns = compile_program, None, Turns()
        return other

    def retire_after(self, calls: int, replace: Callable[[], object]) -> None:
        """After this many calls it has `replace` called, and misses once, so that its replacement is found."""
        dispatcher, turns = self.dispatch, itertools.count()

        def counted(*args: Any, **kwargs: Any) -> Any:
            return MISS if next(turns) == calls and replace() else dispatcher(*args, **kwargs)

        self.compiled = counted

    def _dispatcher(self) -> Callable[..., Any]:
        program = self.staged.program
        if self.staged.refusal is not None:
            return dispatch.dispatcher(self._function, self.staged, self._choose_eager)
        if self.staged.taped:
            for_tensors = functools.partial(self._compile, for_tensors=True)
            return dispatch.dispatcher(self._function, *self.staged.taped(self.staged, for_tensors))
        first_run = self.restarts.undoing(self._compile(program), lambda run: dispatch.replace(made, first_run, run))
        made = dispatch.dispatcher(self._function, self.staged, first_run)
        return made

    def _choose_eager(self, *inputs: Any) -> Any:
        lengths: dict[Any, int] = {}
        params = self.staged.program.body.params
        return RUN_EAGERLY if all(fits(data, p.type, lengths) for data, p in zip(inputs, params)) else NotImplemented

    @lazy
    def restarts(self) -> Restarts:
        return Restarts(self.staged.program)

    @property
    def has_effects(self) -> bool:
        return bool(self.restarts.written) or any(map(has_effects, self.staged.program.body.walk()))


def _always_miss(*args: Any, **kwargs: Any) -> Any:
    return MISS


class ProgramCache:
    """The most recently used entry comes first. `fast` is its dispatcher, which callers try first."""

    def __init__(
        self, spec: FunctionSpec, backend: str, full_graph: bool, objects: ObjectEntries | None = None
    ) -> None:
        self.spec, self._backend, self._full_graph = spec, backend, full_graph
        self._compile_program = compiler_for(backend)
        self._function: Any = spec.dygraph_function
        self._takes_device_arrays = backend == "xla"
        self._differences = functools.partial(dispatch.differences, takes_device_arrays=self._takes_device_arrays)
        self._objects = objects
        self.has_python = False  # whether `full_graph=False` would have a function of the user's to run
        self._warned: set[str] = set()
        self._turns = Turns()
        self.clear()

    def clear(self) -> None:
        self.fast: Callable[..., Any] = _always_miss
        self._entries: tuple[CacheEntry, ...] = ()
        self.latest_objects: ObjectEntry | None = None  # if the latest call ran object code
        self._history = History()
        self.hits = self._misses = 0

    def compiled_by(self, compile_program: Callable[[Program], Callable[..., Any]]) -> ProgramCache:
        """A cache with the same Programs, and another compiler in place of the native one."""
        if self._backend != "native":
            raise ValueError(f"only the native back end has a profile, not {self._backend!r}")
        other = ProgramCache(self.spec, self._backend, self._full_graph, self._objects)
        other._compile_program, other._history = compile_program, self._history
        other._entries = tuple(entry.compiled_by(other._compile) for entry in self._entries)
        return other

    @property
    def earlier(self) -> list[Callable[..., Any]]:
        """The dispatchers of the Programs that were used before the latest."""
        return [entry.compiled for entry in self._entries[1:] if entry.compiled]

    def info(self) -> CacheInfo:
        programs = sum(entry.staged.refusal is None for entry in self._entries)
        if not self._objects:
            return CacheInfo(self.hits, self._misses, programs)
        return CacheInfo(self.hits + self._objects.direct_calls, self._misses, programs + len(self._objects.entries))

    @property
    def latest_entry(self) -> CacheEntry | None:
        """After object code has run, this stages that call if it can, for the tools that need a Program."""
        if self.latest_objects:
            arguments = call.arguments() if (call := self.latest_objects.call) else None
            if arguments is None or any(each is past_call.GONE for each in leaves(arguments)):
                return None
            staged = self._stage(arguments, History(), has_object_code=True)
            return None if staged.refusal else CacheEntry(self._function, staged, self._compile, arguments)
        return next((entry for entry in self._entries if entry.staged.refusal is None), None)

    @property
    def latest(self) -> Program | None:
        return entry.staged.program if (entry := self.latest_entry) else None

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Serve a call that `fast` has missed."""
        entries: list[CacheEntry | ObjectEntry] = [*(self._objects.entries if self._objects else ()), *self._entries]
        for entry in entries:
            if entry.compiled and (result := self._run(entry, args, kwargs)) is not MISS:
                self.hits += 1
                return result
        for _ in range(MAX_TRIES):
            try:
                found: CacheEntry | ObjectEntry | str = self._entry_to_run(args, kwargs)
            except CertainFailure as failure:
                found = failure.reason
            if isinstance(found, str):
                return self._let_python_fail(found, args, kwargs)
            if (result := self._run(found, args, kwargs)) is not MISS:
                return result
            self._history.is_contended = True
        if threading.active_count() > 1 and not any(isinstance(each, InputSpec) for each in leaves((args, kwargs))):
            diagnostics.log(1, f"running {self._function.__name__} as Python: other threads change what it reads")
            return self._function(*args, **kwargs)
        reason = f"Something that `{self._function.__name__}` reads changes every time it is read, or is a spec."
        raise ConversionError(reason, "pass that value as an argument.", position_of(self._function.__code__))

    def _let_python_fail(self, reason: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """If it does not, staging has misread the function, and object code takes such calls from now on."""
        result = self._function(*args, **kwargs)
        if self._objects and (entry := self._objects.add(self.spec, self._bind(args, kwargs), reason)):
            self._promote(entry)
        return result

    def program_for(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Program:
        entry = self._turns.take(self._find_or_build, self._bind(args, kwargs), False)
        assert isinstance(entry, CacheEntry)
        _raise_refusal(entry)
        return entry.staged.program

    def entry_for_region(
        self, args: tuple[Any, ...], seconds: float, drawback: Callable[[Staged], str | None]
    ) -> CacheEntry | str:
        """Compiled, or why not. Object code is there to turn to, so staging gives up early."""
        arguments = self._bind(args, {})
        entry = next((e for e in self._entries if not any(self._differences(e.staged, arguments))), None)
        if entry is None:
            self._misses += 1
            self._history.start_clock(is_in_part=True, seconds=seconds)
            staged = self._stage(arguments, self._history, True)
            if why := staged.refusal.reason if staged.refusal else drawback(staged):
                return why
            entry = CacheEntry(self._function, staged, self._compile, arguments)
        entry.dispatch  # noqa: B018 - which compiles it
        self._promote(entry)
        return entry

    def left_no_trace(self, dispatcher: Callable[..., Any], refusal: ConversionError) -> bool:
        return any(entry.compiled is dispatcher and entry.restarts.left_no_trace(refusal) for entry in self._entries)

    def recover(self, error: ConversionError, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Serve a call that `fast` has refused midway, as for an int that outgrew 64 bits, or raise that again."""
        entry = next((each for each in self._entries if each.compiled is self.fast), None)
        return self._start_again(entry, error, args, kwargs)

    def _start_again(self, entry: object, error: ConversionError, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not isinstance(entry, CacheEntry) or not entry.restarts.left_no_trace(error):
            raise error
        is_scalar = self._history.is_plain or not routing.has_array_work(entry.staged.program.body)
        is_scalar = is_scalar or entry.restarts.is_about_ints_alone(error)
        objects = None if self.spec.input_spec or (self._full_graph and not is_scalar) else self._objects
        if objects and (other := objects.add(self.spec, self._bind(args, kwargs), error.reason)):
            if not is_scalar:
                self._warn(error, _IN_PART)
            return self._run(other, args, kwargs)
        if self._full_graph:
            self._offer_fallback(error, _AS_PYTHON)
            raise error
        self._warn(error)
        return self._function(*args, **kwargs)

    def _run(self, entry: CacheEntry | ObjectEntry, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        try:
            result = entry.dispatch(*args, **kwargs)
        except ConversionError as error:
            refusal = error  # started again outside this handler, so that it is no other exception's context
        else:
            if result is not MISS:
                self._promote(entry)
            if result is RUN_EAGERLY and self._objects and not self.spec.input_spec:
                # Object code was tried too, so the cause is in the source, whatever the arguments hold.
                self.fast = dispatch.class_dispatcher(self._function, self._bind(args, kwargs), self._function)
            return self._function(*args, **kwargs) if result is RUN_EAGERLY else result
        return self._start_again(entry, refusal, args, kwargs)

    def _promote(self, entry: CacheEntry | ObjectEntry) -> None:
        self.latest_objects = entry if isinstance(entry, ObjectEntry) else None
        if isinstance(entry, ObjectEntry):
            self.fast = entry.compiled
            return
        # Racing threads may lose an entry's place, or the entry; either costs only time.
        self._entries = (entry, *(other for other in self._entries if other is not entry))[:MAX_PROGRAMS]
        if entry.staged.refusal is None and entry.compiled:
            self.fast = entry.compiled

    def _bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        arguments = dispatch.bind(self._function, args, kwargs)
        function_spec.check_arguments(self.spec, arguments)
        return arguments

    def _entry_to_run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> CacheEntry | ObjectEntry:
        entry = self._turns.take(self._find_or_build, self._bind(args, kwargs), True)
        if isinstance(entry, CacheEntry) and entry.staged.refusal:
            self._offer_fallback(entry.staged.refusal, "compile the rest" if self._objects else _AS_PYTHON)
            _raise_refusal(entry) if self._full_graph else self._warn(entry.staged.refusal)
        return entry

    def _offer_fallback(self, refusal: ConversionError, outcome: str) -> None:
        if (
            self._full_graph
            and self.has_python
            and not isinstance(refusal, SpecMismatch)
            and "full_graph" not in refusal.fix
        ):
            refusal.fix += f" Or pass `full_graph=False`, to {outcome}."

    def _find_or_build(self, arguments: dict[str, Any], may_use_objects: bool) -> CacheEntry | ObjectEntry:
        entry = next((e for e in self._entries if not any(self._differences(e.staged, arguments))), None)
        if entry is None:
            why = "; ".join(self._differences(self._entries[0].staged, arguments)) if self._entries else "its first use"
            diagnostics.log(1, f"building a Program for {self._function.__name__}: {why}")
            self._misses += 1
            if self._misses == MANY_BUILDS:
                self._warn_once(position_of(self._function.__code__), f"keeps being compiled again. This time {why}.")
            built = self._build(arguments, may_use_objects)
            if isinstance(built, ObjectEntry):
                self._promote(built)
                if built.code.is_python:
                    why = f"{builds.WHY_NOT} It is not staged: {built.refusal or built.reason}"
                    self._warn_once(position_of(self._function.__code__), f"runs as plain Python, since {why}")
                elif built.refusal:
                    self._warn(built.refusal, _IN_PART)
                return built
            entry = CacheEntry(self._function, built, self._compile, arguments)
            if may_use_objects and self._objects and self._objects.would_be_quicker(self.spec, arguments, built):
                entry.retire_after(
                    CALLS_OF_ONE_STEP, functools.partial(self._objects.add, self.spec, arguments, _ONE_STEP)
                )
        else:
            self.hits += 1
        if entry.staged.refusal is None or not self._full_graph:
            self._promote(entry)
        return entry

    def _build(self, arguments: dict[str, Any], may_use_objects: bool) -> Staged | ObjectEntry:
        stage_it = functools.partial(self._stage, arguments, self._history)
        if not (may_use_objects and self._objects and routing.suits_object_code(arguments.values())):
            return stage_it()
        previous = self._entries[0].staged if self._entries else None
        return self._objects.route(
            self.spec, arguments, stage_it, self._history, previous, self._misses, not self._full_graph
        )

    def _stage(self, arguments: dict[str, Any], history: History, has_object_code: bool = False) -> Staged:
        name, start = self._function.__name__, time.perf_counter()
        invoke = functools.partial(function_spec.invoke, self.spec)
        specs = function_spec.specs_by_source(self.spec)
        options = (self._takes_device_arrays, has_object_code, self._backend == "native")
        staged = stage(Request(self._function, name, arguments, invoke, specs, history, *options))
        diagnostics.log(2, f"staged {name} in {time.perf_counter() - start:.3f} s")
        if staged.refusal is None:
            diagnostics.dump(name, "program.txt", staged.program.__str__)
        else:
            staged.refusal.position = staged.refusal.position or position_of(self._function.__code__)
        return staged

    def _compile(self, program: Program, *, for_tensors: bool = False) -> Any:
        if self._takes_device_arrays:
            return self._compile_program(program, for_tensors=for_tensors)
        if program.shardings and self._backend == "native":
            raise ValueError(f'`{self._function.__name__}` has a DistributedInputSpec, which needs `backend="xla"`')
        return self._compile_program(program)

    def _warn(self, refusal: ConversionError, what: str = "runs as plain Python") -> None:
        position = refusal.position or position_of(self._function.__code__)
        self._warn_once(position, f"{what}, because it cannot be compiled whole. {refusal}")

    def _warn_once(self, position: Position, what: str) -> None:
        if (place := f"{position.file}:{position.line}") not in self._warned:
            self._warned.add(place)
            warnings.warn_explicit(f"`{self._function.__name__}` {what}", UserWarning, position.file, position.line)


def _raise_refusal(entry: CacheEntry) -> None:
    if refusal := entry.staged.refusal:
        raise refusal.with_traceback(traceback_through(refusal.position))
