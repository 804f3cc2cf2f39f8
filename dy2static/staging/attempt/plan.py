"""What one staging attempt hands to the next, and what one call's staging hands to the next call's.

    out = []                # attempt 1: a real list.    Attempt 2: an IR list of float64
    for v in x:
        if v > 0:
            out.append(v)   # attempt 1 ends here, with `decide(plan.growing.at(site, value=float64))`

An attempt for each decision would take quadratic time. So after the first few, an attempt goes on past the decisions
that it can, and *scouts*: its Program is dropped, and only such decisions are kept, as guesses.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Hashable, Iterable
from dataclasses import dataclass
from types import CodeType, FunctionType
from typing import Any, NamedTuple, TypeAlias, TypeVar

from dy2static.common import diagnostics
from dy2static.common.errors import ConversionError, Position
from dy2static.ir.program import Constant, Value

# A place in the generated code together with the calls that lead to it, or the key of an outside list's source.
Site: TypeAlias = Hashable
EVERYWHERE: Site = None  # for a decision on the whole function
SHORT_LOOP = 256  # the most iterations that are unrolled when there is another way, or on a guess
FEW_ITERATIONS = 32  # unrolling more than this by choice is taken back if it makes many ops
MAX_SECONDS = 3.0  # of CPU time, for the work that no count foresees
_Answer = TypeVar("_Answer")


class Maker(NamedTuple):
    """The site of a container or record that the function makes. `turn` tells apart those of one place in the code."""

    code: Hashable
    turn: tuple[int, ...] = ()


def pool_site(site: Site) -> Site:
    """All that one place in the code makes share a pool, or an unrolled loop would take an attempt per iteration."""
    return Maker(site.code) if isinstance(site, Maker) else site


@dataclass(frozen=True, eq=False)
class Loop:
    """A staged loop. `start` is its count, or for `while` its first test."""

    site: Site
    start: Value
    counted: bool

    @property
    def can_unroll(self) -> bool:
        return isinstance(self.start, Constant)

    def is_within(self, iterations: int) -> bool:
        """Whether it can unroll, and is not known to make more iterations than this."""
        return isinstance(self.start, Constant) and int(self.start.data) <= iterations


@dataclass(frozen=True)
class Generalised:
    """An outside number, dimension or list that is a run-time input, but could be compiled in."""

    key: Hashable
    is_numpy_scalar: bool = False  # which is compiled in only if there is no other way


class Unrolling(NamedTuple):
    error: ConversionError  # to report if it makes too much code
    is_optional: bool = False  # if so it is taken back instead


class Topic(dict[Hashable, _Answer]):
    """The decisions of one kind, by site. Only `Plan.adopt` adds one, and tells `then` which sites have changed."""

    def __init__(self, why: str, then: Callable[[list[Hashable]], None] = lambda sites: None) -> None:
        self.why, self.then = why, then

    def at(self, *sites: Hashable, value: Any = True) -> Decision:
        return Decision(self, sites, value)


class Decision(NamedTuple):
    topic: Topic[Any]
    sites: Collection[Hashable]
    value: Any = True

    def new_sites(self) -> list[Hashable]:
        return [site for site in self.sites if site not in self.topic or self.topic[site] != self.value]


class Plan:
    """The decisions that staging has needed so far."""

    def __init__(self, name: str) -> None:
        self.name = name
        # None for a loop that proved too long to unroll by choice.
        self.unrolled = Topic[Unrolling | None]("a loop is unrolled, or is no longer", self.forget_lists)
        self.specialised = Topic[bool]("a number or a length is compiled in")
        self.growing = Topic[Any]("a list grows, or holds a new type of item")  # the abstract value of its items
        self.mixes_dtypes = Topic[bool]("a list or a variable holds arrays of several dtypes")
        self.by_reference = Topic[bool]("a list holds lists that change", self._forget_items)
        self.pools = Topic[frozenset[Site]]("a container or record is held by reference")  # all that share its pool
        self.has_holes = Topic[bool]("a dict loses entries")
        self.only_appended = Topic[bool]("an outside list is appended to, or is read as well")
        self.resizes_its_list = Topic[bool]("a loop changes the length of the list that it runs over")
        self.drawn_one_by_one = Topic[bool]("a generator is used again after a loop over it")
        self.handled = Topic[bool]("a handler or a `finally` is reached by a failure at run time")
        self.mirrored = Topic[bool]("the namespace of an object or a module is also used as a dict")  # by its id
        self.copied = Topic[bool]("a large container is used as a whole")  # by its source's key
        self.failed_copies = Topic[bool]("a container has changed while it was being copied")  # by number
        self.copies_anyway = Topic[bool]("containers are copied, although another thread changes one")
        self.handles_nothing = Topic[bool]("handlers are left out")
        self.one_dtype = Topic[bool]("arrays that may have several dtypes are compiled for one", self.forget_lists)
        self.repeats_while_staging = Topic[bool]("a long `[x] * n` is a real list", self.forget_lists)
        self.opaque = Topic[ConversionError]("calls into a library are opaque")  # by its name, with the reason
        self.lends_read_only = Topic[bool]("opaque calls are given arrays that they cannot write")
        self.never_scouts = Topic[bool]("guesses are taken back", self._forget_guesses)
        self.hosted = Topic[bool]("a call into a library is a host op")
        self.held = Topic[bool]("a library's object from outside is left to host ops")  # by its source's key

        self.library_work: dict[Hashable, int] = {}  # for each call that has been inlined
        self.attempts = self.work = self.data_work = 0
        self.has_guessed = self.has_array_work = False
        self.scouted_refusals: set[tuple[str, Position | None]] = set()
        self.lines: dict[int, tuple[CodeType, list[int]]] = {}
        self.rewritten: dict[FunctionType, FunctionType] = {}

    def adopt(self, decision: Decision) -> bool:
        """False if it changes nothing."""
        if sites := decision.new_sites():
            decision.topic.update(dict.fromkeys(sites, decision.value))
            decision.topic.then(sites)
            diagnostics.log(2, f"staging {self.name}, attempt {self.attempts}: {decision.topic.why}")
        return bool(sites)

    def anew(self, decision: Decision) -> Plan:
        """A new start, with more left to Python. Any other decision may have been made for the sake of that code."""
        self.adopt(decision)
        plan = Plan(self.name)
        plan.lines, plan.rewritten = self.lines, self.rewritten
        plan.hosted.update(self.hosted)
        plan.opaque.update(self.opaque)
        return plan

    def forget_lists(self, sites: Collection[Site] = ()) -> None:
        """They may have grown only for want of what is now known."""
        for topic in (self.growing, self.by_reference, self.pools):
            topic.clear()

    def _forget_items(self, sites: Collection[Site]) -> None:
        for site in sites:
            self.growing.pop(site, None)

    def _forget_guesses(self, sites: Collection[Site]) -> None:
        self.forget_lists()
        self.handled.clear()
        self.unrolled.clear()


class History:
    """The first value that each outside number or shape had, and which have had another since."""

    def __init__(self) -> None:
        self._first: dict[Hashable, Hashable] = {}
        self._varied: set[Hashable] = set()
        self.expected_to_vary = Topic[bool]("a float is differentiated by", self._varied.update)
        self.mark_words = Topic[int]("many Tensors need gradients")
        self.is_plain = False  # whether the function uses no arrays
        self.has_run_time_numbers = False  # whether numbers but small ints are inputs from their first value on
        self.is_contended = False  # whether something outside has changed while the function was being staged
        self.start_clock(is_in_part=False)

    def start_clock(self, *, is_in_part: bool, seconds: float = MAX_SECONDS) -> None:
        """With `is_in_part`, object code is better than a long wait, a fault, or a refusal after an effect."""
        self.is_in_part, self._deadline = is_in_part, time.thread_time() + seconds

    @property
    def is_late(self) -> bool:
        return time.thread_time() > self._deadline

    def varies(self, key: Hashable, value: Hashable) -> bool:
        if self._first.setdefault(key, value) != value:
            self._varied.add(key)
        return key in self._varied

    def expect_to_vary(self, keys: Iterable[Hashable]) -> None:
        self._varied.update(keys)

    def first(self, key: Hashable) -> Hashable:
        return self._first[key]
