"""What one trace knows beside its values: whether the run has failed, and how much room unbounded lengths get."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import jax.numpy as jnp
import numpy as np
from jax import lax

from dy2static.ir import primitives
from dy2static.ir.program import Block, Op, Program, Value
from dy2static.ir.types import Type
from dy2static.runtime.xla.values import Padded, Traced, as_length

Expander = Callable[[Op, Sequence[Type]], Program]  # a library call's definition, for operands of these types

FIRST_ROOM = 64
_PLAUSIBLE_BOUND = 4096  # a bound beyond both this and every array so far says little of the length

LowerBlock = Callable[..., list[Any]]  # takes a block and its arguments, and gives what it yields


class Overflow(Exception):
    """A length has outgrown the room that was guessed for it. Each unit of it holds `weight` elements."""

    def __init__(self, key: Hashable, weight: int, needed: int) -> None:
        self.key, self.weight, self.needed = key, weight, int(needed)


@dataclass(frozen=True)
class FailureSite:
    """A place where a run can fail. `explain` takes the recorded scalars, and raises or gives the error."""

    op: Op
    explain: Callable[..., object] | None  # None if a callback has kept the error
    dtypes: tuple[Any, ...] = ()

    def details(self, words: Any) -> list[Any]:
        remaining = iter(np.asarray(words)[1:])
        parts = [[next(remaining) for _ in range(word_count(dtype))] for dtype in self.dtypes]
        return list(map(_from_words, parts, self.dtypes))


@dataclass(frozen=True)
class Status:
    """XLA cannot raise. A run goes to its end with no further iteration, write or effect, and reports what happened.

    `record` holds the number of the first site that failed, from 1, and that site's details. None is no failure.
    """

    ok: Any = np.True_
    record: Any = None


def word_count(dtype: Any) -> int:
    return 2 if dtype.kind == "c" else 1


def record_size(body: Block) -> int:
    checks = (op for op in body.walk() if op.primitive is primitives.check)
    return 1 + max([2, *(sum(word_count(x.dtype) for x in op.operands[1:]) for op in checks)])


def _to_words(scalar: Any) -> list[Any]:
    if scalar.dtype.kind == "c":
        return _to_words(scalar.real) + _to_words(scalar.imag)
    if scalar.dtype.kind == "f":
        return [lax.bitcast_convert_type(scalar.astype(np.float64), np.int64)]
    return [scalar.astype(np.int64)]


def _from_words(words: Sequence[Any], dtype: Any) -> Any:
    wide = {"c": np.complex128, "f": np.float64}.get(dtype.kind, np.int64)
    return np.array(words).view(wide).astype(dtype)[0]


@dataclass
class Context:
    """`rooms` outlives the trace: it has the capacities that earlier runs showed to be needed.

    `active` is false where a branch that is computed in any case is not the one taken, and `when` is that for an
    update that must then leave its array as it is. Where `is_dead`, the block is certain to have failed.
    `is_tentative` holds within a library function's definition, which never calls back: if it fails, NumPy is asked.
    """

    rooms: dict[Hashable, int]
    record_size: int
    room_factor: int
    token: Any
    op: Op
    is_sharded: bool = False
    status: Status = Status()
    active: Any = np.True_
    when: Any = None
    is_dead: bool = False
    is_tentative: bool = False
    batch: int = 1  # the iterations that are being traced as one
    largest_axis: int = 0
    largest_array: int = 0
    values: dict[Value, Traced] = field(default_factory=dict)
    guarded: set[Op] = field(default_factory=set)  # the updates that do nothing where their branch is not taken
    sites: list[FailureSite] = field(default_factory=list)
    objects: list[Any] = field(default_factory=list)
    searched: dict[Op, tuple[Padded, ...]] = field(default_factory=dict)  # the shape of each `nonzero`'s mask

    @property
    def record(self) -> Any:
        return np.zeros(self.record_size, np.int64) if self.status.record is None else self.status.record

    def require(self, holds: Any, explain: Callable[..., object] | None, *details: Any) -> None:
        if isinstance(holds, np.generic):
            if holds:
                return
            self.is_dead = True
        self.sites.append(FailureSite(self.op, explain, tuple(detail.dtype for detail in details)))
        words = [np.int64(len(self.sites)), *(word for detail in details for word in _to_words(detail))]
        fails = jnp.logical_and(self.active, ~holds)
        record = jnp.stack(words + [np.int64(0)] * (self.record_size - len(words)))
        self.status = Status(self.status.ok & ~fails, jnp.where(self.status.ok & fails, record, self.record))

    def lengths(self, counts: Sequence[Padded]) -> tuple[Padded, ...]:
        """Integers as the shape of a new array. One without a useful bound gets a guess, and a check of it."""
        is_flat = sum(not n.is_known for n in counts) == 1
        plausible = max(_PLAUSIBLE_BOUND, self.largest_array if is_flat else self.largest_axis)
        guessed = [not n.is_known and n.high > plausible for n in counts]
        first = round((FIRST_ROOM * self.room_factor) ** (1 / max(sum(guessed) - 1, 1)))
        highs = [self.rooms.get((self.op, at), first) if guessed[at] else n.high for at, n in enumerate(counts)]
        for at, count in enumerate(counts):
            if guessed[at]:
                weight = math.prod(highs[:at] + highs[at + 1 :])
                self.require(count.data <= highs[at], functools.partial(Overflow, (self.op, at), weight), count.data)
        return tuple(map(as_length, counts, highs))


Rule = TypeVar("Rule", bound=Callable[..., Any])

# A rule takes the context, then the op's operands and attrs. It gives `NotImplemented` to leave the op to the host.
RULES: dict[str, Callable[..., Any]] = {}


def rule(function: Rule) -> Rule:
    """Lower the primitive of the same name."""
    RULES[function.__name__.rstrip("_")] = function
    return function
