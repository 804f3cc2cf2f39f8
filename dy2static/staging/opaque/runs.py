"""What happens around each opaque call while the Program runs."""

from __future__ import annotations

import itertools
import operator
import time
import types
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from dy2static.common.errors import ConversionError, Position
from dy2static.common.trees import TUPLES, map_leaves
from dy2static.ir.host import read_only
from dy2static.ir.program import Op
from dy2static.staging.attempt import objects

LATEST = 64  # items of a container that are compared after every call. The rest are when the run ends
_FORM = operator.attrgetter("shape", "dtype", "flags.writeable")
_CALLS_TO_QUESTIONS = 50  # the ratio of their times
Reader = Callable[[], tuple[Any, ...]]
_READ_FIRST = "read it into a variable before this call, or make the call outside the compiled function."


def contents(container: Any, most: int | None = LATEST) -> tuple[Any, ...]:
    """Objects that are all the very same for as long as the container is unchanged. Ints below 256 are shared."""
    base: Any = next((cls for cls in (list, dict, deque, set) if isinstance(container, cls)), None)
    if base is None:
        return tuple(objects.fields(container).values()) if objects.is_record(container) else ()
    items = itertools.islice(base.__iter__(container) if base is set else base.__reversed__(container), most)
    values = itertools.islice(reversed(dict.values(container)), most) if base is dict else ()
    return (base.__len__(container) & 255, *items, *values)


def _are_same(before: Sequence[Any], after: Sequence[Any]) -> bool:
    return len(before) == len(after) and all(map(operator.is_, before, after))


def _is_alike(old: Any, new: Any, depth: int = 3) -> bool:
    """For what is made anew each time it is read, such as a bound method or a column of a table."""
    if old is new or type(old) is not type(new):
        return old is new
    if isinstance(old, np.ndarray):
        is_same_view = old.__array_interface__ == new.__array_interface__
        return is_same_view or ((old.shape, old.dtype) == (new.shape, new.dtype) and old.tobytes() == new.tobytes())
    if objects.is_value(old) or isinstance(old, (types.MethodType, types.BuiltinMethodType)):
        return bool(old == new or old != old)
    first, second = objects.parts(old) or {}, objects.parts(new) or {}
    return not depth or all(_is_alike(part, second[key], depth - 1) for key, part in first.items() if key in second)


@dataclass
class _Unsettled:
    """Answers of libraries' objects, which take far longer to repeat than most calls do, and so are compared seldom."""

    call: Call
    answers: tuple[Any, ...]
    due: float = 0.0

    def compare(self, run: Run) -> None:
        start = time.perf_counter()
        self.call.check(self.call.questions, self.answers, _read(run.readers[self.call.questions.reader]))
        self.due = start + _CALLS_TO_QUESTIONS * (time.perf_counter() - start)


class Watch(NamedTuple):
    """One of a run's readers. `labels` are of what it gives, but for the contents of containers, which come last."""

    reader: int = 0
    labels: Sequence[str] = ()
    made_anew: frozenset[int] = frozenset()


def _read(reader: Reader) -> tuple[Any, ...]:
    try:
        return reader()
    except (LookupError, AttributeError):
        return ()


class Run:
    """One call of a Program that has opaque calls.

    Each of `readers` gives the outside values that the Program relies on from some point on. `copied` are the outside
    containers of which it has a copy, and which it leaves unchanged.
    """

    __slots__ = ("_long", "_position", "given", "held", "iterators", "managers", "readers", "unsettled")

    def __init__(self, readers: Sequence[Reader], copied: Sequence[Any], position: Position | None) -> None:
        self.readers, self._position = readers, position
        self.unsettled: _Unsettled | None = None
        self.held: dict[Call, Any] = {}  # results that Python would still have in a variable
        self.given: dict[Call, list[Any]] = {}  # the function's own containers, which the callee may have kept
        self.managers: list[tuple[Callable[..., Any], Position | None]] = []  # `__exit__`, for each open `with`
        self.iterators: dict[object, Iterator[Any]] = {}  # of the open loops. To drop one ends a generator
        self._long = [(each, contents(each, None)) for each in copied if len(each) > LATEST]

    def __enter__(self) -> None:
        pass

    def __exit__(self, cls: Any, error: BaseException | None, traceback: Any) -> None:
        try:
            while self.iterators:
                self.iterators.popitem()
            if error is not None:
                self._unwind(error)
            if self.unsettled and (
                error is None or (isinstance(error, Exception) and not isinstance(error, ConversionError))
            ):
                self.settle()
            if error is None and not all(_are_same(before, contents(each, None)) for each, before in self._long):
                reason = "This call into Python, or a later one, has changed a container that the function uses."
                raise ConversionError(reason, _READ_FIRST, self._position)
        finally:
            self.held.clear()

    def settle(self) -> None:
        unsettled, self.unsettled = self.unsettled, None
        if unsettled:
            unsettled.compare(self)

    def _unwind(self, error: BaseException) -> None:
        while self.managers:
            leave, position = self.managers.pop()
            try:
                is_swallowed = leave(type(error), error, error.__traceback__)
            except BaseException as other:
                self._unwind(other)
                raise
            if is_swallowed:
                reason = f"A `with` statement has swallowed {error!r}, and compiled code cannot go on after it."
                refusal = ConversionError(reason, "move the `with` outside the compiled function.", position)
                self._unwind(refusal)
                raise refusal from error


@dataclass(eq=False)
class Call:
    """`function`, and then a test that it has changed nothing that the Program relies on.

    It takes the run and the array that stands for all memory within Python's reach, and then its own arguments.
    """

    name: str
    function: Callable[..., Any]
    lends_read_only: bool
    arrays: tuple[int, ...] = ()  # places among the arguments, with the named ones last
    containers: tuple[int, ...] = ()  # of the function's own
    copied: tuple[int, ...] = ()  # outside containers
    holds_result: bool = False
    is_filter: bool = False
    releases: Sequence[Call] = ()  # those whose results Python would have dropped by now
    values: Watch = field(default_factory=Watch)
    questions: Watch = field(default_factory=Watch)
    position: Position | None = None

    def __call__(self, run: Run, memory: object, /, *args: Any, **kwargs: Any) -> Any:
        for earlier in self.releases:
            run.held.pop(earlier, None)
        if run.unsettled and run.unsettled.call.questions is not self.questions:
            run.settle()
        if self.questions.labels and not run.unsettled:
            run.unsettled = _Unsettled(self, run.readers[self.questions.reader]())
        read = run.readers[self.values.reader]
        before = read()
        if self.arrays or self.containers or self.copied or run.given:
            result = self._call_watching(run, args, kwargs)
        else:
            result = self.function(*args, **kwargs)
        after = _read(read)
        if len(before) != len(after) or not all(map(operator.is_, before, after)):
            self.check(self.values, before, after)
        if run.unsettled and time.perf_counter() > run.unsettled.due:
            run.unsettled.call = self
            run.unsettled.compare(run)
        if self.holds_result:
            run.held[self] = result
        return result

    def _call_watching(self, run: Run, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        given = [*args, *kwargs.values()]
        own, arrays = [given[place] for place in self.containers], [given[place] for place in self.arrays]
        whole = [*(part for each in own for part in objects.reachable(each)), *(given[at] for at in self.copied)]
        earlier = [each for kept in run.given.values() for each in kept]

        def read() -> list[Any]:
            found = [part for each in whole for part in contents(each, None)]
            return found + [part for each in earlier for part in contents(each)]

        before, forms = read(), list(map(_FORM, arrays))
        result = self._call_on_views(args, kwargs) if self.lends_read_only else self.function(*args, **kwargs)
        if forms != list(map(_FORM, arrays)):
            self._refuse("the shape, dtype or flags of an array", "pass it a view, as in `x[...]`.")
        if not _are_same(before, read()):
            self._refuse("a container or object that it was given", "pass `full_graph=False`, or give it a copy.")
        if own:
            run.given[self] = own
        return result

    def _call_on_views(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        named = {name: map_leaves(read_only, each, TUPLES) for name, each in kwargs.items()}
        try:
            return self.function(*map_leaves(read_only, args, TUPLES), **named)
        except (ValueError, TypeError) as error:
            if "read-only" not in str(error) and "read-write" not in str(error):
                raise
            reason = f"`{self.name}` writes to an array, which it may not do beside gradients or under XLA."
            raise ConversionError(reason, "declare it with `host_op(writes=...)`, or give it a copy.") from error

    def check(self, watch: Watch, before: Sequence[Any], after: Sequence[Any]) -> None:
        for place, (label, old, new) in enumerate(zip(watch.labels, before, after)):
            may_be_new = place in watch.made_anew or objects.is_value(old)
            if old is not new and not (may_be_new and _is_alike(old, new)):
                self._refuse(f"`{label}`", _READ_FIRST)
        if not after or not _are_same(before[len(watch.labels) :], after[len(watch.labels) :]):
            self._refuse("a container or object", _READ_FIRST)

    def _refuse(self, what: str, fix: str) -> None:
        raise ConversionError(
            f"`{self.name}` has changed {what}, which the compiled function relies on.", fix, self.position
        )


def is_filter(op: Op) -> bool:
    """Whether the host op changes only the filters of warnings."""
    return isinstance(call := op.attrs["call"].function, Call) and call.is_filter


def enter(position: Position | None, run: Run, manager: Any) -> Any:
    """The start of a `with` statement."""
    cls = type(manager)
    if not (hasattr(cls, "__enter__") and hasattr(cls, "__exit__")):
        with manager:  # raises Python's error
            pass
    leave = _special(manager, "__exit__")
    entered = _special(manager, "__enter__")()
    run.managers.append((leave, position))
    return entered


def leave(run: Run) -> None:
    run.managers.pop()[0](None, None, None)


def _special(owner: Any, name: str) -> Any:
    found = next(vars(cls)[name] for cls in type(owner).__mro__ if name in vars(cls))
    return found.__get__(owner, type(owner)) if hasattr(type(found), "__get__") else found
