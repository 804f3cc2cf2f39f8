"""The state of one attempt to stage a function."""

from __future__ import annotations

import abc
import contextlib
import os
import sys
import traceback
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from pathlib import Path
from types import FrameType
from typing import Any, NoReturn, cast

from dy2static.common import diagnostics
from dy2static.common.errors import ConversionError, Position
from dy2static.ir.builder import Builder
from dy2static.ir.program import Block, Constant, Op, Program, Value
from dy2static.ir.spec import InputSpec
from dy2static.ir.types import OBJECT, Dim, Type
from dy2static.ops.core import tracing
from dy2static.staging import prelude
from dy2static.staging.attempt.guards import Guards, Source
from dy2static.staging.attempt.object_table import Ledger
from dy2static.staging.attempt.plan import Generalised, History, Loop, Maker, Plan, Site
from dy2static.staging.attempt.signals import Interruption, Refusal, Restart, Signal, is_interruption
from dy2static.transformers import PythonOperators, code_role

MAX_STEPS = 20_000
MAX_OPS = 100_000
MAX_WORK = 10 * MAX_STEPS  # over all attempts; twenty objects in a snapshot, or four ops, count as one step
MAX_NESTING = 150
MAX_FAILED_COPIES = 20
_OWN_FOLDER = str(Path(__file__).parents[2]) + os.sep  # Layers and optimisers are staged from source too


class _WatchedBuilder(Builder):
    def __init__(self, session: Session) -> None:
        super().__init__(session.program, session.locate)
        self._session = session

    def append(self, *args: Any, **attrs: Any) -> list[Value]:
        results = super().append(*args, **attrs)
        self._session.show_to_watchers(self.open_blocks[-1].ops[-1])
        return results


class Session(abc.ABC):
    """The abstract methods are those that the parts of staging need of each other."""

    operators: PythonOperators
    python_flow_operators: PythonOperators  # for functions whose control flow is to stay Python

    def __init__(
        self,
        name: str,
        guards: Guards,
        plan: Plan,
        history: History,
        specs: Mapping[Hashable, InputSpec],
        root: FrameType,
    ) -> None:
        self.program = Program(name)
        self.builder: Builder = _WatchedBuilder(self)
        self.guards, self.plan, self.history, self._root = guards, plan, history, root
        self.specs = specs
        self.takes_device_arrays = False
        self.named_inputs: dict[str, Source] = {}
        self.named_dims: dict[str, Dim] = {}
        self.ledger = Ledger()
        self.tensors: Any = None  # `eager`'s notes, from when the function meets a Tensor
        self.signal: Signal | None = None  # kept, since a user's `finally: return` could swallow it

        self.input_sources: dict[Value, Source] = {}
        self._object_inputs: dict[Hashable, Value] = {}
        self.loaded_by_key: dict[Hashable, Any] = {}
        self.shared_dims: dict[Hashable, Dim] = {}
        self.wrote_read_only = False

        self.custom_classes: dict[int, tuple[type, bool]] = {}  # by id: whether its special methods are staged
        self.has_custom_keys = False
        self.admitted_tables: set[int] = set()  # the copies of outside dicts and sets whose keys have been checked

        # What would have to be unrolled, pinned or known for a value or a dimension to be known.
        self.causes: dict[Value | Dim, list[Loop | Generalised | Value]] = {}
        self.stored: defaultdict[Value, list[Value]] = defaultdict(list)  # what has been put in each IR list
        self.conditions: list[Value] = []
        self.loops: list[Loop] = []
        self.open_loops: list[Loop] = []
        self.loops_at_refusal: list[Loop] = []
        self.resized_lists: list[frozenset[Site]] = []
        self.given_rows: set[Site] = set()  # growing lists into which another has been moved
        self.pools: dict[Hashable, Any] = {}
        self._lists_made: Counter[tuple[Block, Site]] = Counter()
        self._steps = 0
        self._located: tuple[Hashable, Position | None] = (None, None)
        self.depth = sum(1 for _ in traceback.walk_stack(root))
        self.python_flow_depth = 0
        self.unrolled_nest = 1
        self.unrolled_places: list[int] = []  # which pass each unrolled loop is in
        self.loop_guesses: dict[Hashable, Any] = {}
        self.loop_visits: list[list[Hashable]] = [[]]  # for each open pass: its loop, then the loops staged in it
        self.assumed_constant: list[tuple[Value, ConversionError]] = []

        self.next_attempt: Any = None  # for the `try` that is starting
        self.open_tries = 0
        self.op_watchers: list[Callable[[Op], None]] = []
        self.raised_by: dict[Op, BaseException] = {}
        self.protected: set[Op] = set()  # by a `finally`
        self.has_handled = self.keeps_complex_apart = False

        self._facts: list[dict[Value, bool]] = [{}]
        self._raising_frames: list[tuple[FrameType, int]] = []

    @abc.abstractmethod
    def call(self, function: Any) -> Any:
        """What to call in place of `function`."""

    @abc.abstractmethod
    def split(
        self, test: Any, if_true: Callable[[], Any], if_false: Callable[[], Any], chosen: Sequence[Any] = ()
    ) -> Any:
        """Stage a test of which option a choice holds, and give the result."""

    @abc.abstractmethod
    def concrete(self, value: Value, purpose: str) -> Any:
        """The value itself, which is needed now `purpose`."""

    @abc.abstractmethod
    def load(self, source: Source) -> Any:
        """What staged code sees in place of an outside value."""

    @abc.abstractmethod
    def repeat(self, sequence: Any, count: Any) -> Any:
        """`sequence * count`, for a count that is not known."""

    @abc.abstractmethod
    def text_aval(self) -> Any:
        """The form that carries any string."""

    @abc.abstractmethod
    def fit_item(self, aval: Any, item: Any) -> Any:
        """The form of an item, once a growing list of this form can hold it."""

    @abc.abstractmethod
    def new_pooled(self, made: Any, site: Site) -> Any:
        """What stands for a new list, set or dict that lies in a pool."""

    @abc.abstractmethod
    def new_record(self, made: Any, site: Site) -> Any:
        """The same object, which now lies in a pool if it is a record and the plan says so."""

    @abc.abstractmethod
    def watched(self, name: str, function: Callable[..., Any], args: Any) -> tuple[Callable[..., Any], Any]:
        """A host call that fails if it assigns something that the Program reads."""

    @abc.abstractmethod
    def materialize(self, value: Any) -> Value:
        """The real object at run time."""

    @abc.abstractmethod
    def replay(self, obj: Any, function: Callable[..., Any], *args: Any) -> None:
        """If `obj` has a real twin, call `function(twin, *args)` at this point of every run."""

    @abc.abstractmethod
    def find_in_classes(self, classes: Sequence[type], name: str) -> tuple[type | None, Any]:
        """The first of the classes that has the attribute, and the attribute, under guards."""

    @abc.abstractmethod
    def bound_special(self, owner: Any, name: str) -> Any:
        """The special method that Python would call, bound to `owner`."""

    # Ending the attempt

    def send(self, signal: Signal) -> NoReturn:
        if self.signal is None:
            self.signal, self.loops_at_refusal = signal, list(self.open_loops)
        raise self.signal

    def refuse(self, reason: str, fix: str) -> NoReturn:
        self.send(Refusal(ConversionError(reason, fix, self.locate())))

    def refuse_finally(self, reason: str, fix: str) -> NoReturn:
        """Refuse something that no other plan would help with."""
        self.send(Refusal(ConversionError(reason, fix, self.locate()), final=True))

    def restart(self, why: str) -> NoReturn:
        diagnostics.log(2, f"staging {self.program.name} again: {why}")
        self.send(Restart())

    def pass_interruption(self, error: BaseException) -> None:
        """Call before staged code can handle an exception, and before one is compiled in."""
        if is_interruption(error):
            self.signal = Interruption(error)
            raise self.signal

    def copying(self, copy: Callable[[], Any]) -> Any:
        """`copy()`, of an outside container. If it fails because another thread is changing that, stage again."""
        try:
            return copy()
        except (LookupError, RuntimeError) as error:
            if isinstance(error, RecursionError):
                raise
        self.plan.failed_copies += 1
        if self.plan.failed_copies > MAX_FAILED_COPIES:
            reason = "This container keeps changing while it is read, or one of its keys has changed its hash."
            self.refuse_finally(reason, "read the items that are needed outside, and pass them as arguments.")
        if not self.history.is_contended:
            self.history.is_contended = self.plan.asks_by_key = True
        self.restart("a container has changed while it was being copied")

    def hold_by_reference(self, sites: frozenset[Site]) -> None:
        """Stage again, unless the lists made there already refer to the lists that they hold."""
        if not sites <= self.plan.by_reference:
            self.plan.hold_by_reference(sites)
            self.restart("a list holds lists that change")

    def count_step(self, cause: ConversionError | None = None) -> None:
        """Count a call or an unrolled pass against the limit. `cause` is what made the loop unroll."""
        self._steps += 1
        self.plan.work += 1
        if self._steps > MAX_STEPS or self.builder.op_count > MAX_OPS or self.plan.work > MAX_WORK:
            self.refuse_size(cause)

    def refuse_size(self, cause: ConversionError | None) -> NoReturn:
        limit = f"the limit of {MAX_STEPS:,} inlined calls and unrolled passes, or {MAX_OPS:,} ops"
        if cause is not None:
            reason = f"{cause.reason} Unrolling the loop around it would pass {limit}."
            self.send(Refusal(ConversionError(reason, cause.fix, cause.position), final=True))
        self.refuse_finally(f"This passes {limit}.", "loop over a range or an array, which needs no unrolling.")

    def show_to_watchers(self, op: Op) -> None:
        for watch in self.op_watchers:
            watch(op)

    def note_read_only_write(self) -> None:
        self.wrote_read_only = True

    # Inputs

    def add_input(self, source: Source, input_type: Type, name: str | None = None) -> Value:
        value = Value(input_type, name=name or source.label)
        self.program.body.params.append(value)
        if not source.is_argument or input_type is OBJECT:
            self.program.captured.append(value)
        self.input_sources[value] = source
        self.guards.name(source)
        return value

    def object_input(self, source: Source) -> Value:
        """An outside object as an operand."""
        if source.is_constant:
            return Constant(OBJECT, source.value)
        if source.key not in self._object_inputs:
            self._object_inputs[source.key] = self.add_input(source, OBJECT)
        return self._object_inputs[source.key]

    # Blocks, and what is known to be true inside them

    @property
    def is_nested(self) -> bool:
        return len(self._facts) > 1

    @contextlib.contextmanager
    def inside(self, block: Block) -> Iterator[None]:
        if len(self._facts) > MAX_NESTING:
            self.refuse(
                f"Branches and loops that depend on the data nest more than {MAX_NESTING} deep here.",
                "write recursion on data as a loop, with a list as the stack.",
            )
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

    # Where in the user's code staging is

    def _frames(self) -> Iterator[tuple[FrameType, int]]:
        """The frames of the staged function and its callees, with their lines, innermost first."""
        yield from self._raising_frames
        frame: FrameType | None = sys._getframe(2)
        while frame is not None and frame is not self._root:
            if code_role(frame.f_code):
                yield frame, self._line_of(frame)
            frame = frame.f_back

    def _line_of(self, frame: FrameType) -> int:
        """`f_lineno` scans the code's table from its start, which is slow in a long function."""
        code = frame.f_code
        if id(code) not in self.plan.lines:
            lines = [line or 0 for start, end, line in code.co_lines() for _ in range(start, end, 2)]
            self.plan.lines[id(code)] = code, lines
        return self.plan.lines[id(code)][1][frame.f_lasti // 2]

    def site(self) -> Site:
        return tuple((id(frame.f_code), frame.f_lasti) for frame, _ in self._frames())

    def list_site(self, field: str = "") -> Site:
        """Lists that one line makes on different passes of an unrolled loop, or in turn, may hold different things."""
        code = (self.site(), field)
        key = (self.builder.open_blocks[-1], (code, *self.unrolled_places))
        self._lists_made[key] += 1
        return Maker(code, (*self.unrolled_places, self._lists_made[key]))

    def locate(self) -> Position | None:
        """One instruction often makes many ops, and the stack is long, so the last answer is kept."""
        frame, line = next(self._frames(), (None, 0))
        moment = frame and (id(frame), id(frame.f_code), frame.f_lasti, line, self._steps, len(self._raising_frames))
        if moment != self._located[0]:
            self._located = moment, self._position()
        return self._located[1]

    def _position(self) -> Position | None:
        calls, in_function = [], False
        for frame, line in self._frames():
            code = frame.f_code
            if not prelude.owns(frame.f_globals):
                if not in_function:
                    calls.append((code.co_filename, line, code.co_name))
                in_function = code_role(code) == "block"
        position = None
        users_calls = [call for call in calls if not call[0].startswith(_OWN_FOLDER)]
        for file, line, function in reversed(users_calls or calls):
            position = Position(file, line, function, position)
        return position

    def globals_of(self, file: str) -> dict[str, Any]:
        """The module of a file that `locate` has just named."""
        return next(frame.f_globals for frame, _ in self._frames() if frame.f_code.co_filename == file)

    @contextlib.contextmanager
    def located_at(self, position: Position | None) -> Iterator[None]:
        """Give new ops this position, if there is one."""
        self.builder.locate = lambda: position or self.locate()
        try:
            yield
        finally:
            self.builder.locate = self.locate

    @contextlib.contextmanager
    def at_origin_of(self, error: BaseException) -> Iterator[None]:
        """Locate at the line that raised `error`, whose frames have ended."""
        frames = [entry for entry in traceback.walk_tb(error.__traceback__) if code_role(entry[0].f_code)]
        self._raising_frames = frames[::-1]
        try:
            yield
        finally:
            self._raising_frames = []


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


def run_prelude(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Stage one of the builtins that `prelude` spells out in Python."""
    return current().call(function)(*args, **kwargs)
