"""The state of one attempt to stage a function."""

from __future__ import annotations

import abc
import contextlib
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from types import FrameType
from typing import Any, NamedTuple, NoReturn, Protocol, TypeVar, cast

import numpy as np

from dy2static.common.errors import ConversionError, Position, data_refusal
from dy2static.ir.analysis.aliases import is_opaque_call
from dy2static.ir.analysis.queries import is_array_work
from dy2static.ir.builder import Builder
from dy2static.ir.program import Block, Constant, Op, Value
from dy2static.ir.spec import InputSpec
from dy2static.ir.types import Dim
from dy2static.ops.core import tracing
from dy2static.programs.program import Program
from dy2static.staging.attempt.guards import Guards, Source
from dy2static.staging.attempt.inputs import Inputs
from dy2static.staging.attempt.object_table import ObjectTable
from dy2static.staging.attempt.plan import Decision, Generalised, History, Loop, Maker, Plan, Site, Unrolling
from dy2static.staging.attempt.signals import Raised, Refusal, Restart, Signal, is_interruption
from dy2static.staging.attempt.stack import Stack
from dy2static.transformers import PythonOperators

MAX_STEPS = 20_000
MAX_OPS = 100_000
MAX_WORK = 10 * MAX_STEPS  # over all attempts; twenty objects in a snapshot, or four ops, count as one step
SIZE_LIMIT = f"the limit of {MAX_STEPS:,} inlined calls and unrolled iterations, or {MAX_OPS:,} ops"
MAX_DATA_WORK, MAX_COPIES, COPIES_PER_RECURSION = 2000, 200, 4
MAX_PLAIN_WORK, MAX_PLAIN_ATTEMPTS = 800, 6
_LOOP_INSTEAD = "loop over a range or an array, which needs no unrolling."
PLAIN_ATTEMPTS = 2  # they stop at their first decision, which for most functions is quickest
SCOUTED_STEPS = 1000  # past its last decision; a loop may not end for a scout
MAX_NESTING = 150
MAX_FAILED_COPIES = 20
_Staged = TypeVar("_Staged")


class OutOfTime(ConversionError):
    """Object code takes over, with no further attempt."""

    is_about_data = True


@dataclass(frozen=True)
class Request:
    """A function to stage. `invoke(function, values)` calls it with a value for each of its parameters."""

    function: Callable[..., Any]
    name: str
    arguments: Mapping[str, Any]
    invoke: Callable[[Callable[..., Any], dict[str, Any]], Any]
    specs: Mapping[Hashable, InputSpec]
    history: History
    takes_device_arrays: bool = False
    has_object_code: bool = False  # to turn to, so that work in proportion to Python's data is refused
    is_native: bool = False  # for the functions that a library calls back


class _WatchedBuilder(Builder):
    def __init__(self, session: Session) -> None:
        super().__init__(session.program, session.locate)
        self._session = session

    def append(self, *args: Any, **attrs: Any) -> list[Value]:
        results = super().append(*args, **attrs)
        self._session.exceptions.show_to_watchers(op := self.open_blocks[-1].ops[-1])
        self._session.plan.has_array_work |= is_array_work(op) and not is_opaque_call(op)
        return results


@dataclass
class LoopState:
    """The loops staged so far, and those around the current line."""

    staged: list[Loop] = field(default_factory=list)
    # The results of those that carry only numbers and arrays of fixed types, and change no list.
    plain: dict[Loop, list[Value]] = field(default_factory=dict)
    open: list[Loop] = field(default_factory=list)
    unrolling: Unrolling | None = None  # of the innermost that the plan unrolls
    began_at: int = 0  # the outermost of those, by the guards' clock
    list_changes: int = 0
    has_long_repeat: bool = False  # a `[x] * n` that is a loop, and is not too long to be a real list
    snapshots: list[tuple[Any, Position | None]] = field(default_factory=list)
    resized_lists: list[frozenset[Site]] = field(default_factory=list)
    unrolled_nest: int = 1  # the product of the counts of the unrolled ones
    unrolled_iterations: list[int] = field(default_factory=list)  # which iteration each of those is in
    guesses: dict[Hashable, Any] = field(default_factory=dict)  # the abstract values that a loop last carried
    visits: list[list[Hashable]] = field(default_factory=lambda: [[]])  # for each body: its loop, then those in it


@dataclass
class ExceptionState:
    """What `try` statements know of the ops that can fail."""

    next_try: Any = None  # how the one that is starting is to run
    open_tries: int = 0
    open_handlers: int = 0  # of `with` statements too
    handlers: list[Callable[[], tuple[type[BaseException], ...]]] = field(default_factory=list)  # what each catches
    has_handled: bool = False
    passing: BaseException | None = None  # through the latest `finally`
    watchers: list[Callable[[Op], None]] = field(default_factory=list)
    raised_by: dict[Op, BaseException] = field(default_factory=dict)
    protected: set[Op] = field(default_factory=set)  # by a `finally`

    def show_to_watchers(self, op: Op) -> None:
        for watch in self.watchers:
            watch(op)


@dataclass
class OpaqueState:
    """The calls of which nothing is known."""

    since: dict[Any, int] = field(default_factory=dict)  # by the guards' clock, what is read later may follow each
    held: list[tuple[Callable[[], Any], Any]] = field(default_factory=list)  # each result, weakly, with its call
    reached: list[Any] = field(default_factory=list)  # the outside objects that they are given
    outer_error: BaseException | None = field(default_factory=sys.exception)  # which the caller is handling
    memory: Value | None = None  # an array that stands for all that they may write


class LibraryCall(NamedTuple):
    key: Hashable
    site: Site
    most_work: int  # the `work` at which inlining it is given up


@dataclass
class LibraryState:
    """The calls from the user's code into libraries."""

    open: list[LibraryCall] = field(default_factory=list)  # those being inlined
    refused: Hashable | None = None  # the key of the one in which the attempt has ended
    examples: dict[Value, Any] = field(default_factory=dict)  # what each value may be at run time
    classes: dict[Hashable, type] = field(default_factory=dict)  # of the stand-ins for objects that host ops give
    solutions: dict[Value, int] = field(default_factory=dict)  # what solvers give, and its length in the trial, or 0
    parts: list[Value] = field(default_factory=list)  # copies of the arrays that those objects hold
    lent: list[Value] = field(default_factory=list)  # arrays whose memory an object that a host op has made keeps
    entries: list[Value] = field(default_factory=list)  # arrays in the memory of a compressed sparse matrix
    sorting: list[Op] = field(default_factory=list)  # calls that may sort such a matrix in place, and merge duplicates
    spared: list[tuple[Op, Value]] = field(default_factory=list)  # calls, each with an array that it may overwrite
    shared: list[Any] = field(default_factory=list)  # objects made once for all runs, which must stay unseen
    callbacks: list[Op] = field(default_factory=list)  # branches that never run, and hold them for the final checks


class TensorState(Protocol):
    """What `eager` keeps once the function has met a Tensor."""

    def finish(self, staged: _Staged) -> _Staged:
        """The same function, made to take and return Tensors."""


class Session(tracing.Tracer, abc.ABC):
    """`stage.py` fills in what `ops` asks of a tracer, and the abstract methods: there staging recurses into itself."""

    operators: PythonOperators
    python_flow_operators: PythonOperators  # for functions whose control flow is to stay Python

    def __init__(self, request: Request, plan: Plan, root: FrameType) -> None:
        self.program, self.guards = Program(request.name), Guards.for_parameters(request.arguments)
        self.plan, self.history, self.takes_device_arrays = plan, request.history, request.takes_device_arrays
        self.has_object_code, self.is_native = request.has_object_code, request.is_native
        self.stack = Stack(root, plan.lines)
        self.locate = self.stack.locate
        self.builder: Builder = _WatchedBuilder(self)
        self.inputs = Inputs(self.program, self.guards, request.specs)
        self.objects, self.loops, self.exceptions = ObjectTable(), LoopState(), ExceptionState()
        self.opaque = OpaqueState()
        self.libraries = LibraryState()
        self.tensors: TensorState | None = None
        self.signal: Signal | None = None  # kept, since a user's `finally: return` could swallow it
        self.keeps_dtypes_apart = self.is_scouting = False
        self._last_step, self._copies = MAX_STEPS, 0

        # What would have to be unrolled, specialised or known for a value or a dimension to be known.
        self.causes: dict[Value | Dim, list[Loop | Generalised | Value]] = {}
        self.stored: defaultdict[Value, list[Value]] = defaultdict(list)  # what has been put in each IR list
        self.conditions: list[Value] = []
        self.assumed_constant: list[tuple[Value, ConversionError]] = []
        self.remedies_for: dict[ConversionError, list[Decision]] = {}  # errors that are raised only on a use
        self._lists_made: Counter[tuple[Block, Site]] = Counter()
        self._facts: list[dict[Value, bool]] = [{}]

    @abc.abstractmethod
    def split(
        self, test: Any, if_true: Callable[[], Any], if_false: Callable[[], Any], chosen: Sequence[Any] = ()
    ) -> Any:
        """Stage a test of which option a choice holds, and give the result."""

    @abc.abstractmethod
    def load(self, source: Source) -> Any:
        """What staged code sees in place of an outside value."""

    @abc.abstractmethod
    def hold(self, source: Source) -> Any:
        """The stand-in for a library's object that is left to host ops, or None if it cannot be."""

    @abc.abstractmethod
    def host(self, function: Any, args: Any, kwargs: dict[str, Any], name: str = "") -> Any:
        """A call into SciPy, as a host op."""

    @abc.abstractmethod
    def fit_item(self, aval: Any, item: Any, *, can_wait: bool = False) -> Any:
        """The abstract value of an item, once the growing list `aval` can hold it."""

    @abc.abstractmethod
    def replay(self, obj: Any, function: Callable[..., Any], *args: Any) -> None:
        """If `obj` has a real twin, call `function(twin, *args)` at this point of every run."""

    @abc.abstractmethod
    def bound_special(self, owner: Any, name: str) -> Any:
        """The special method that Python would call, bound to `owner`."""

    # Ending the attempt

    def send(self, signal: Signal) -> NoReturn:
        if self.libraries.open and not (self.signal or self.libraries.refused):
            self.libraries.refused = self.libraries.open[-1].key
        self.signal = self.signal or signal
        raise self.signal

    def decide(self, *decisions: Decision, can_wait: bool = False) -> None:
        """Stage again with these in the plan. It returns if they are there, or to scout if the caller `can_wait`."""
        plan = self.plan
        if not any(decision.new_sites() for decision in decisions):
            return
        if not can_wait:
            self.end_scouting()
        for decision in decisions:
            plan.adopt(decision)
        if not can_wait or plan.attempts <= PLAIN_ATTEMPTS or plan.never_scouts:
            self.send(Restart())
        self.is_scouting = plan.has_guessed = True
        self._last_step = min(2 * self.stack.steps + SCOUTED_STEPS, MAX_STEPS)

    def end_scouting(self) -> None:
        """Call before what a scout could be wrong about."""
        if self.is_scouting:
            self.send(Restart())

    def reject(self, error: ConversionError, *remedies: Decision) -> NoReturn:
        """Refuse, unless one of the remedies is new. `remedies.py` has the usual ones."""
        error.position = error.position or self.locate()
        self.send(Refusal(error, remedies))

    def refuse_finally(self, reason: str, fix: str) -> NoReturn:
        self.reject(ConversionError(reason, fix))

    def pass_interruption(self, error: BaseException) -> None:
        """Call before staged code can handle an exception, and before one is compiled in."""
        if is_interruption(error):
            self.signal = Raised(error)
            raise self.signal

    def copying(self, copy: Callable[[], Any]) -> Any:
        """`copy()`, of an outside container. If it fails because another thread is changing that, stage again."""
        try:
            return copy()
        except (LookupError, RuntimeError) as error:
            if isinstance(error, RecursionError):
                raise
        if len(self.plan.failed_copies) < MAX_FAILED_COPIES:
            self.history.is_contended = True
            self.decide(self.plan.failed_copies.at(len(self.plan.failed_copies)))
        reason = "This container keeps changing while it is read, or one of its keys has changed its hash."
        return self.refuse_finally(reason, "read the items that are needed outside, and pass them as arguments.")

    @property
    def asks_by_key(self) -> bool:
        """Whether outside containers are left uncopied, since another thread is changing one."""
        return self.history.is_contended and not self.plan.copies_anyway

    def count_step(self) -> None:
        """Count a call or an unrolled iteration against the limit."""
        self.stack.steps += 1
        self.plan.work += 1
        if self.stack.steps > self._last_step or self.builder.op_count > MAX_OPS or self.plan.work > MAX_WORK:
            self.refuse_size(self.loops.unrolling)
        if self.libraries.open and self.work > self.libraries.open[-1].most_work:
            self.refuse_finally("This call would take long to compile.", "make it outside the compiled function.")
        self.count_data_work(1)

    @property
    def work(self) -> int:
        return self.plan.work + self.builder.op_count // 4

    @property
    def is_in_library(self) -> bool:
        """Whether the line being staged is a library's, and so may be left to a host op."""
        return bool(self.libraries.open) and self.stack.module().startswith(("scipy.", "numpy."))

    def count_copies(self, count: int) -> None:
        """Count code that is staged again for each call of a recursion, or for each item that the data may choose."""
        self._copies += count
        if self.has_object_code and self._copies * max(self.plan.attempts - 2, 1) > MAX_COPIES:
            self.reject(data_refusal("This would be compiled once for each part of its data.", _LOOP_INSTEAD))

    def count_data_work(self, steps: int) -> None:
        """Count what grows with Python's data rather than with the source. Only array work repays much of it."""
        plan, unrolling = self.plan, self.loops.unrolling
        plan.data_work += steps
        if not self.has_object_code:
            return
        if self.history.is_plain:
            work = plan.data_work + plan.work + self.builder.op_count // 2
            is_long = work > MAX_PLAIN_WORK or plan.attempts > MAX_PLAIN_ATTEMPTS
        else:
            is_for_arrays = plan.has_array_work or (unrolling and not unrolling.error.is_about_data)
            is_long = plan.data_work > MAX_DATA_WORK and not is_for_arrays
        if is_long:
            self.reject(data_refusal("This would run the function's own work while compiling.", _LOOP_INSTEAD))
        if (plan.pools or self.history.is_in_part) and self.history.is_late:
            self.reject(OutOfTime("This would take long to compile.", _LOOP_INSTEAD))

    def refuse_size(self, unrolling: Unrolling | None) -> NoReturn:
        if unrolling:
            self.reject(unrolling.error)
        self.reject(data_refusal(f"This passes {SIZE_LIMIT}.", _LOOP_INSTEAD))

    def subject(self, stand_in: object) -> str:
        source = self.objects.source_of(stand_in)
        name = self.stack.variable_of(stand_in) or (source and source.label)
        return f"`{name}`" if name else "This"

    def ask_of_inputs(self, question: Callable[..., bool], *arrays: Value) -> bool | None:
        sources = [source for each in arrays if (source := self.inputs.sources.get(each))]
        keeps_guards = type(self.history) is History  # a Program that is staged to be saved has its own kind
        if not keeps_guards or [type(source.value) for source in sources] != [np.ndarray] * len(arrays):
            return None
        answer = sources[0].through(f"the memory of {sources[0].label}", question, *sources[1:])
        self.guards.require("{} == {}", answer, answer.value)
        return bool(answer.value)

    def note_read_only_write(self) -> None:
        self.inputs.wrote_read_only = True

    # Blocks, and what is known to be true inside them

    @property
    def is_nested(self) -> bool:
        return len(self._facts) > 1

    @property
    def is_always_reached(self) -> bool:
        """Whether no test stands between the function's start and this line, and no handler could go on past it."""
        is_conditional = any(self._facts) or self.exceptions.open_handlers
        return not is_conditional and all(loop.can_unroll for loop in self.loops.open)

    @contextlib.contextmanager
    def inside(self, block: Block) -> Iterator[None]:
        if len(self._facts) > MAX_NESTING:
            reason = f"Branches and loops that depend on the data nest more than {MAX_NESTING} deep here."
            self.refuse(reason, "write recursion on data as a loop, with a list as the stack.", is_about_data=True)
        self._facts.append({})
        try:
            with self.builder.inside(block):
                yield
        finally:
            self._facts.pop()

    def assume(self, test: Value, holds: bool) -> None:
        """Note the outcome of a test for the rest of the current block."""
        test, negated = _without_negation(test)
        self._facts[-1][test] = holds != negated

    def outcome(self, test: Value) -> bool | None:
        if isinstance(test, Constant):
            return bool(test.data)
        test, negated = _without_negation(test)
        return next((facts[test] != negated for facts in self._facts if test in facts), None)

    # Sites and positions

    def list_site(self, field: str = "") -> Site:
        """Lists that one line makes in turn, or in different unrolled iterations, may hold different things."""
        code = (self.stack.site(), field)
        key = (self.builder.open_blocks[-1], (code, *self.loops.unrolled_iterations))
        self._lists_made[key] += 1
        return Maker(code, (*self.loops.unrolled_iterations, self._lists_made[key]))

    @contextlib.contextmanager
    def located_at(self, position: Position | None) -> Iterator[None]:
        """Give new ops this position, if there is one."""
        self.builder.locate = lambda: position or self.locate()
        try:
            yield
        finally:
            self.builder.locate = self.locate


def _without_negation(test: Value) -> tuple[Value, bool]:
    negated = False
    while test.op is not None and test.op.attrs.get("function") == "logical_not":
        (operand,) = test.op.operands
        if operand.dtype != test.dtype:
            break
        test, negated = operand, not negated
    return test, negated


def current() -> Session:
    return cast(Session, tracing.current())


def latest(obj: Any) -> Any:
    """The object, unless a scout has replaced it. A real list cannot turn into a stand-in in place."""
    return current().objects.outgrown.get(id(obj), obj)


def run_prelude(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Stage one of the builtins that `prelude` spells out in Python."""
    return current().call(function)(*args, **kwargs)
