"""Merges the abstract values that a variable has on different paths.

float64[3], float64[4] -> float64[?]                float64[3], None -> a choice of the two
[a], [a, b] -> a list that grows                    float64[3], float64[3, 3] -> `Broken`, an error if it is read
"""

from __future__ import annotations

from collections import deque
from collections.abc import Hashable, Iterable
from dataclasses import replace
from typing import Any

from dy2static.common.errors import ConversionError, data_refusal
from dy2static.ir.types import Dim, Extent, Kind
from dy2static.staging.attempt import objects, remedies
from dy2static.staging.attempt.plan import EVERYWHERE, FEW_ITERATIONS, Decision, Site
from dy2static.staging.attempt.session import current
from dy2static.staging.values import dicts, pooling
from dy2static.staging.values.abstract_values import (
    ABSENT,
    AbstractObject,
    AbstractTensor,
    AbstractValue,
    Broken,
    Compound,
    Either,
    Exact,
    number_options,
    options_of,
    structure_of,
)
from dy2static.staging.values.choices import Unreadable
from dy2static.staging.values.describing import Describer, loosen
from dy2static.staging.values.lists import Growing, item_signature
from dy2static.staging.values.making import empty_like
from dy2static.staging.values.pools import PoolReference
from dy2static.staging.values.rows import AbstractRow
from dy2static.staging.values.text import Text

MAX_OPTIONS = 32
SHORT_ROW = 8  # lists up to this long keep a type for each place


class Join:
    """Joins the variables of one statement. `sides` names the two paths, for errors.

    Arrays of different ranks do not join, nor those of different dtypes until the plan asks for it. If it is `lenient`,
    the one of lower rank, or else the second, is dropped instead, and reading it fails at run time. A Python number and
    an array become the options of a choice, unless a loop asks for the `mismatch`, since it does better to peel its
    first iteration.

    The use of a number whose type depends on the path `keeps_apart` the arrays that it gives, as options of a choice.
    Later joins leave them so, except for a loop that can still be peeled.
    """

    def __init__(
        self, sides: tuple[str, str], *, lenient: bool = False, mismatch: bool = False, keeps_apart: bool = False
    ) -> None:
        self._sides, self._lenient, self._mismatch = sides, lenient, mismatch or lenient
        self._keeps_apart, self.may_peel = keeps_apart, False
        self.max_texts = MAX_OPTIONS // 2  # more strings than this are carried as an object, not by number
        self.dims: dict[tuple[Extent, Extent], Dim] = {}  # lengths that are equal on both paths stay equal

    def __call__(self, a: AbstractValue, b: AbstractValue, label: str) -> AbstractValue:
        if a is ABSENT or b is ABSENT:
            return loosen(b if a is ABSENT else a)
        if isinstance(a, Exact) and isinstance(b, Exact) and a.holds(b):
            return a
        options, others = options_of(a), options_of(b)
        apart = not self._mismatch or (len(options) + len(others) > 2 and not self._lenient)
        together = [] if self.may_peel else [set(map(_array_sort, side)) - {None} for side in (options, others)]
        for option in others:
            sort, sorts = _array_sort(option), set(map(_array_sort, options)) - {None}
            if sorts and sort not in sorts and any(side >= {sort, *sorts} for side in together):
                options.append(option)
            else:
                self._add(options, option, label, apart)
        texts = [option for option in options if isinstance(option, Exact) and type(option.value) is str]
        if len(texts) > self.max_texts:
            options = [*(option for option in options if option not in texts), AbstractObject(str, Text)]
        if len(options) > MAX_OPTIONS:
            reason = f"{label} takes more than {MAX_OPTIONS} values that are not numbers or arrays."
            broken = self._broken(reason)
            broken.error.is_about_data = True
            return broken.absorbing(options)
        if len(options) > 1 and (found := number_options(Either(options))):  # in one order, however they met
            options = [option for _, option in sorted(zip(found, options), key=lambda pair: str(pair[0].type))]
        return loosen(options[0] if len(options) == 1 else Either(options))

    def _add(self, options: list[AbstractValue], new: AbstractValue, label: str, apart: bool) -> None:
        if isinstance(new, Exact) and any(isinstance(old, Exact) and old.holds(new) for old in options):
            return
        kind = structure_of(new)
        same_type = [n for n, old in enumerate(options) if _is_same_tensor(structure_of(old), kind)]
        for number in same_type or range(len(options)):
            if apart and _is_number_and_array(options[number], new):
                continue
            merged = self._merge(options[number], new, label)
            if isinstance(merged, Broken) and merged.mismatch and self._lenient:
                options[number] = max(options[number], new, key=_rank)
                unreadable = Exact(
                    Unreadable(merged.error.reason, merged.error.fix, merged.error.position), None, lasting=True
                )
                return self._add(options, unreadable, label, apart)
            if merged is not None:
                options[number] = merged
                return None
        return options.append(new)

    def _merge(self, old: AbstractValue, new: AbstractValue, label: str) -> AbstractValue | None:
        """One option for both, or None to keep them apart."""
        a, b = structure_of(old), structure_of(new)
        if isinstance(a, Broken) or isinstance(b, Broken):
            return next(each for each in (a, b) if isinstance(each, Broken)).absorbing([old, new])
        if isinstance(a, AbstractTensor) and isinstance(b, AbstractTensor):
            return self._tensors(a, b, label)
        for handle, other in ((a, new), (b, old)):
            if isinstance(handle, AbstractObject) and (
                handle.holds(other) if isinstance(other, Exact) else other.signature(id) == handle.signature(id)
            ):
                return handle
        if _is_lasting_object(old) and _is_lasting_object(new):
            return None
        if isinstance(a, Compound) and isinstance(b, Compound) and a.layout == b.layout:
            return a.joined(b, [self(x, y, f"a part of {label}") for x, y in zip(a.parts, b.parts)])
        if isinstance(a, PoolReference) or isinstance(b, PoolReference):
            return pooling.join_references(a, b)
        if isinstance(a, (Compound, Growing)) and isinstance(b, (Compound, Growing)):
            return _lists(a, b)
        return None

    def _tensors(self, a: AbstractTensor, b: AbstractTensor, label: str) -> AbstractValue | None:
        x, y = a.type, b.type
        if not (x.is_array or y.is_array):
            return AbstractTensor(x) if x == y else None
        if (x.is_array, x.dtype, x.ndim) == (y.is_array, y.dtype, y.ndim):
            shape = tuple(m if m == n else self.dims.setdefault((m, n), Dim()) for m, n in zip(x.shape, y.shape))
            return AbstractTensor(replace(x, shape=shape), a.writeable if a.writeable == b.writeable else None)
        if self._keeps_apart:
            current().keeps_dtypes_apart = True
            return None
        is_real_and_complex = (x.dtype.kind == "c") != (y.dtype.kind == "c") and current().keeps_dtypes_apart
        if x.ndim == y.ndim and (x.ndim == 0 or is_real_and_complex):
            return None
        session, can_mix = current(), x.ndim == y.ndim and not self._mismatch
        if can_mix and EVERYWHERE in session.plan.mixes_dtypes and not session.plan.one_dtype:
            session.keeps_dtypes_apart = True
            return None
        difference, fix = ("dtype", "`.astype(...)`") if x.ndim == y.ndim else ("rank", "`keepdims=True` or `np.zeros`")
        broken = self._broken(
            f"{label} has a different {difference} on paths that depend on the data: "
            f"it is {x} {self._sides[0]} and {y} {self._sides[1]}.",
            f"give both the same {difference}, for example with {fix}.",
            mismatch=True,
        )
        session.remedies_for[broken.error] = [session.plan.mixes_dtypes.at(*[EVERYWHERE] * can_mix)]
        return broken

    def _broken(self, reason: str, fix: str = "keep it a number or an array.", mismatch: bool = False) -> Broken:
        return Broken(ConversionError(reason[0].upper() + reason[1:], fix, current().locate()), mismatch)


def _is_same_tensor(a: AbstractValue | None, b: AbstractValue | None) -> bool:
    if not (isinstance(a, AbstractTensor) and isinstance(b, AbstractTensor)):
        return False
    return (a.type.dtype, a.type.kind, a.type.ndim) == (b.type.dtype, b.type.kind, b.type.ndim)


def _array_sort(aval: AbstractValue) -> Hashable:
    structure = structure_of(aval)
    if isinstance(structure, AbstractTensor) and structure.type.is_array:
        return structure.type.dtype, structure.type.ndim
    return None


def _is_number_and_array(*avals: AbstractValue) -> bool:
    return {s.type.kind for s in map(structure_of, avals) if isinstance(s, AbstractTensor)} == {Kind.PYTHON, Kind.ARRAY}


def _rank(aval: AbstractValue) -> int:
    structure = structure_of(aval)
    return structure.type.ndim if isinstance(structure, AbstractTensor) else 0


def _is_lasting_object(aval: AbstractValue) -> bool:
    return isinstance(aval, Exact) and aval.lasting and objects.is_mutable(aval.value)


def _lists(a: Compound | Growing, b: Compound | Growing) -> AbstractValue | None:
    if isinstance(a, AbstractRow) or isinstance(b, AbstractRow):
        return a if a.signature(id) == b.signature(id) else None
    fixed = [side for side in (a, b) if isinstance(side, Compound)]
    is_table = bool(fixed) and fixed[0].layout.cls in dicts.CLASSES
    if pooling.class_of(a) != pooling.class_of(b) or not (a.sites and b.sites) or (is_table and len(fixed) == 2):
        return None
    known = [part for side in fixed for part in (_entry_avals(side) if is_table else side.parts)]
    sites, (cls, limit) = a.sites | b.sites, pooling.class_of(a)
    item = grow(sites, known, can_wait=not is_table)
    if current().is_scouting and cls in (list, deque):
        return Growing(item, sites, cls, limit)
    if isinstance(a, Growing) and isinstance(b, Growing) and item_signature(a.item) == item_signature(b.item):
        return replace(a, sites=sites)
    return None


def _entry_avals(table: Compound) -> list[AbstractValue]:
    describe, pair = Describer(lambda obj: False), objects.Layout(tuple, (0, 1))
    return [Compound(pair, [describe(key), value]) for key, value in zip(table.layout.keys, table.parts)]


def grow(
    sites: frozenset[Site], items: Iterable[AbstractValue], *, as_rows: bool = False, can_wait: bool = False
) -> AbstractValue:
    """Stage again, with the lists made at `sites` able to grow and to hold these items.

    If they already can, this gives the abstract value of their items, which is `Broken` if no list could hold them.
    """
    plan = current().plan
    join = Join(("for one item", "for another"), keeps_apart=not sites.isdisjoint(plan.mixes_dtypes))
    item: AbstractValue = ABSENT
    avals = [*(plan.growing[site] for site in sites if site in plan.growing), *items]
    by_reference = not sites.isdisjoint(plan.by_reference)
    if by_reference:
        pooling.pool_nested(avals)
    row = None if by_reference else _row_aval([structure_of(aval) for aval in avals], sites, join, needed=as_rows)
    for aval in [] if row else avals:
        item = join(item, _as_item(aval), "an item of this list or dict")
    if not row and pooling.needs_references(avals, item):
        current().decide(current().plan.by_reference.at(*sites))
    item = row or pooling.with_long_tuples(item, min(sites, key=hash, default=None))
    if pooling.depth(item) > pooling.DEEPEST_ITEM:
        reason = "The items of this list or dict hold one another more and more deeply."
        return Broken(data_refusal(reason, "let each item keep the index of the other."))
    if broken := find_broken(item):
        return broken
    if any(site not in plan.growing or item_signature(plan.growing[site]) != item_signature(item) for site in sites):
        current().decide(plan.growing.at(*sites, value=item), can_wait=can_wait)
    return item


def _row_aval(
    items: list[AbstractValue | None], sites: frozenset[Site], join: Join, *, needed: bool
) -> AbstractRow | None:
    """For items that are lists of numbers, and are long, uneven or changed in place."""
    fixed = [item for item in items if isinstance(item, Compound) and item.layout.cls is list]
    growing = [item for item in items if isinstance(item, Growing) and item.cls is list]
    lengths = {len(item.parts) for item in fixed}
    is_short = len(lengths) <= 1 and max(lengths, default=0) <= SHORT_ROW
    if len(fixed) + len(growing) < len(items) or (is_short and not growing and not needed):
        return None
    number: AbstractValue = ABSENT
    for aval in (*(item.item for item in growing), *(part for item in fixed for part in item.parts)):
        number = join(number, _as_item(aval), "a number in this list")
    if not number_options(number):
        return None
    for item in growing:
        if not isinstance(item, AbstractRow) and item_signature(item.item) != item_signature(number):
            grow(item.sites, [number])  # so that its columns can become the row's arrays as they are
    return AbstractRow(number, sites)


def _as_item(aval: AbstractValue) -> AbstractValue:
    """The same without any object of this attempt in it, so that the plan can keep it."""
    structure = structure_of(aval)
    if isinstance(structure, Compound):
        return Compound(structure.layout, [_as_item(part) for part in structure.parts])
    if isinstance(structure, Either):
        return Either([_as_item(option) for option in structure.options])
    if isinstance(structure, AbstractTensor):
        return AbstractTensor(structure.type.with_new_dims(), structure.writeable)
    if structure is None and isinstance(aval, Exact) and objects.is_value(aval.value):
        return aval
    if structure is None or isinstance(structure, Growing):
        return Broken(
            data_refusal(
                "A list or dict whose length depends on the data can hold only numbers, arrays, strings, None, and "
                "tuples, records, lists and dicts of them that the function has made.",
                "keep an index or the numbers themselves in it.",
            )
        )
    return structure


def find_broken(aval: AbstractValue) -> Broken | None:
    if isinstance(aval, Broken):
        return aval
    inner = aval.parts if isinstance(aval, Compound) else aval.options if isinstance(aval, Either) else []
    return next(filter(None, map(find_broken, inner)), None)


def grow_to_hold(sites: frozenset[Site], items: Iterable[Any], *, can_wait: bool = False) -> AbstractValue:
    """Like `grow`, for values. It refuses if the lists cannot hold them."""
    describe = Describer(lambda obj: False)
    item = grow(sites, [describe(item) for item in items], can_wait=can_wait)
    if isinstance(item, Broken):
        plan, loops = current().plan, current().loops.open  # whose guess at the items may be what they clash with
        is_long = any(not (loop.counted and loop.is_within(FEW_ITERATIONS)) for loop in loops)  # else it is unrolled
        remedies.refuse(
            data_refusal(item.error.reason, item.error.fix),
            Decision(plan.never_scouts, [EVERYWHERE] if plan.has_guessed else []),
            Decision(plan.mixes_dtypes, sites if item.mismatch and is_long else []),
        )
    return item


def outgrow(container: Any, items: Iterable[Any]) -> bool:
    """The same for a real container. True for a scout, which goes on with `latest(container)` in its place."""
    session = current()
    if sites := session.objects.sites_of(container):
        item = grow_to_hold(sites, items, can_wait=id(container) not in session.objects.twins)
        if session.is_scouting:
            session.objects.outgrown[id(container)] = empty_like(container, item, sites)
    return id(container) in session.objects.outgrown


def fit_item(aval: Growing, item: Any, *, can_wait: bool = False) -> AbstractValue:
    """Describe an item for a growing list, having made sure that the list can hold it."""
    grow_to_hold(aval.sites, [item], can_wait=can_wait)
    return Describer(lambda obj: False)(item)
