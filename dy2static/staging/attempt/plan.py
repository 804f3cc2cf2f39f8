"""What one staging attempt hands to the next, and what one call's staging hands to the next call's."""

from __future__ import annotations

from collections.abc import Hashable, Set
from dataclasses import dataclass, field
from types import CodeType, FunctionType
from typing import Any, NamedTuple, TypeAlias

from dy2static.common.errors import ConversionError
from dy2static.ir.program import Constant, Value

# A place in the generated code together with the calls that lead to it, or the key of an outside list's source.
Site: TypeAlias = Hashable


class Maker(NamedTuple):
    """The site of a container or record that the function makes. `turn` tells apart those of one place in the code."""

    code: Hashable
    turn: tuple[int, ...] = ()


def pool_site(site: Site) -> Site:
    """All that one place in the code makes share a pool, or an unrolled loop would take an attempt for each pass."""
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

    def is_within(self, passes: int) -> bool:
        """Whether it can unroll, and is not known to make more passes than this."""
        return isinstance(self.start, Constant) and int(self.start.data) <= passes


@dataclass(frozen=True)
class Generalised:
    """An outside number, dimension or list that is a run-time input, but could be compiled in."""

    key: Hashable
    is_numpy_scalar: bool = False  # which is compiled in only if there is no other way


@dataclass
class Plan:
    """Decisions that staging needed. Each only grows, but unrolling resets those on lists and may be undone once."""

    unrolled: dict[Site, ConversionError] = field(default_factory=dict)  # with the reason for each
    guessed: set[Site] = field(default_factory=set)  # long ones among those, unrolled although there was another way
    too_big: set[Site] = field(default_factory=set)  # such guesses that were taken back
    pinned: set[Hashable] = field(default_factory=set)
    growing: dict[Site, Any] = field(default_factory=dict)  # the form of the items of lists made there
    by_reference: set[Site] = field(default_factory=set)  # those among them whose items refer to what they hold
    pools: dict[Site, frozenset[Site]] = field(default_factory=dict)  # for each site in a pool, all that share it
    only_appended: dict[Site, bool] = field(default_factory=dict)  # False once the outside list is also read
    resizes_its_list: set[Site] = field(default_factory=set)  # loops whose body changes the length of their list
    drawn_one_by_one: set[Site] = field(default_factory=set)  # generators that a loop must not use up
    handled: set[Site] = field(default_factory=set)  # `try` statements whose handlers a run can reach
    mirrored: set[int] = field(default_factory=set)  # ids of namespaces that are also used as dicts, as by `vars`
    asks_by_key: bool = False  # outside containers are not copied, since another thread is changing one
    failed_copies: int = 0
    handles_nothing: bool = False  # staging those handlers led to a refusal
    real_only: bool = False  # so did keeping real and complex arrays apart
    lines: dict[int, tuple[CodeType, list[int]]] = field(default_factory=dict)  # of each instruction, by the code's id
    work: int = 0  # of all attempts so far
    rewritten: dict[FunctionType, FunctionType] = field(default_factory=dict)

    def hold_by_reference(self, sites: Set[Site]) -> None:
        self.by_reference |= sites
        for site in sites:
            self.growing.pop(site, None)

    def forget_lists(self) -> None:
        for decisions in (self.growing, self.by_reference, self.pools):
            decisions.clear()


class History:
    """The first value that each outside number or shape had, and which have had another since."""

    def __init__(self) -> None:
        self._first: dict[Hashable, Hashable] = {}
        self._varied: set[Hashable] = set()
        self.is_contended = False  # whether something outside has changed while the function was being staged

    def varies(self, key: Hashable, value: Hashable) -> bool:
        if self._first.setdefault(key, value) != value:
            self._varied.add(key)
        return key in self._varied

    def first(self, key: Hashable) -> Hashable:
        return self._first[key]
