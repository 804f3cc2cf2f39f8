"""Hands staged values to Python at run time: as results, as arguments of host calls, and by stores outside."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from dy2static import ops
from dy2static.common.trees import leaves, map_leaves
from dy2static.ir.host import BUILD
from dy2static.ir.naming import TYPE_OUTPUT
from dy2static.ir.program import Value
from dy2static.ir.types import OBJECT, Type
from dy2static.ops.core.boxes import Box
from dy2static.ops.core.standins import Opaque, StandIn
from dy2static.ops.numpy.strides import Stride
from dy2static.staging.attempt import objects, remedies
from dy2static.staging.attempt.object_table import Twin
from dy2static.staging.attempt.remedies import refuse_data
from dy2static.staging.attempt.session import current
from dy2static.staging.values import numbers, watching
from dy2static.staging.values.abstract_values import (
    AbstractObject,
    AbstractValue,
    Broken,
    Compound,
    Either,
    Exact,
    object_operand,
)
from dy2static.staging.values.array_likes import Indexable
from dy2static.staging.values.choices import Choice, Unreadable, is_number
from dy2static.staging.values.describing import Describer, kind_of, loosen
from dy2static.staging.values.dicts import GrowingTable
from dy2static.staging.values.lists import Growing, GrowingList
from dy2static.staging.values.pools import PooledList, WithPools, references_in
from dy2static.staging.values.rows import Row

_RELAY = (lambda function, /, *args, **kwargs: function(*args, **kwargs)).__code__
_METHOD_RELAY = (lambda owner, /, *args, **kwargs: owner.method(*args, **kwargs)).__code__


@dataclass(frozen=True)
class Method:
    """Calls the method of this name on its first argument."""

    name: str

    def __call__(self, owner: Any, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(owner, self.name)(*args, **kwargs)


class _Exporter(Describer):
    """Describes a value so that it can be restored, with no object of the staging left in the description."""

    def __init__(self) -> None:
        super().__init__(lambda obj: False)

    def __call__(self, value: Any) -> AbstractValue:
        aval = super().__call__(value)
        if isinstance(aval, Broken):
            remedies.refuse_use_of(aval.error)
        if isinstance(aval, Exact) and aval.inside is None and not aval.lasting:
            if isinstance(value, Stride):
                value.refuse_use("returning or storing it")
            current().refuse(
                f"{kind_of(value)} made by compiled code cannot leave it.",
                "return or store arrays, numbers, strings, and containers or records of them.",
            )
        if isinstance(aval, Exact) and isinstance(aval.inside, Compound) and objects.is_mutable(value):
            aval.inside.identity = id(value)
        return aval

    def choice(self, choice: Choice) -> AbstractValue:
        for option in choice.options().values():
            if isinstance(option, Unreadable):
                return self(choice.refusing(option, option))
        aval = super().choice(choice)
        if isinstance(aval, Exact) and isinstance(aval.inside, Either) and is_number(choice):
            options = [option for option in aval.inside.options if isinstance(option, Exact)]
            payloads = [option.value.value.dtype for option in options if not option.lasting]
            for option in options:  # some output has to hold a constant, for those who run the Program itself
                option.lasting = option.lasting and any(numbers.holds_exactly(each, option.value) for each in payloads)
        return aval

    def indexable(self, value: Indexable) -> AbstractValue:
        if id(value) in current().objects.twins:
            return self.twin(value)
        return super().indexable(value) if value.packed() else value.refuse_use("returning or storing it")

    def twin(self, obj: Any) -> AbstractValue:
        return Exact(obj, AbstractObject(object), lasting=False)

    def container(self, obj: Any) -> AbstractValue:
        aval = super().container(obj)
        if isinstance(aval, Exact) and isinstance(inside := aval.inside, Compound):
            inside.layout = replace(inside.layout, keys=map_leaves(_real_key, inside.layout.keys))
        return aval

    def share(self, aval: Compound, obj: Any) -> None:
        pass


def _real_key(key: Any) -> Any:
    if not (isinstance(key, Box) and isinstance(key._data, StandIn)):
        return key
    source = current().objects.source_of(key)
    if source is None:
        current().refuse("A Tensor that compiled code has made cannot leave it as a key.", "return a list of pairs.")
    current().guards.require_identity(source)
    return source.value


@dataclass(frozen=True, eq=False)
class Restorer:
    """Builds the real value from the data of the values that `export` gave. `order` repeats those that recur."""

    aval: AbstractValue
    order: tuple[int, ...]

    def __call__(self, *data: Any) -> Any:
        return self.aval.restore(map(data.__getitem__, self.order), {})


def _keep_identities(described: AbstractValue) -> None:
    """Stage again if the copies in growing lists could turn one object into two."""
    object_table = current().objects
    lists = [part for part in described.walk() if isinstance(part, Growing) and _copied_layouts(part)]
    held = {layout for each in lists for layout in _copied_layouts(each)}
    beside = (
        part.inside for part in described.walk() if isinstance(part, Exact) and id(part.value) in object_table.frozen
    )
    is_also_beside = any(isinstance(part, Compound) and part.layout in held for part in beside)
    if is_also_beside or object_table.copies.may_repeat([each.sites for each in lists]):
        current().decide(current().plan.by_reference.at(*frozenset().union(*(each.sites for each in lists))))


def _copied_layouts(items: Growing) -> list[objects.Layout]:
    layouts = [part.layout for part in items.item.walk() if isinstance(part, Compound)]
    return [layout for layout in layouts if not issubclass(layout.cls, (tuple, frozenset, slice, Box))]


def _close_holes(value: Any) -> None:
    """The real dicts are built from all the entries."""
    for part in objects.reachable(value, current().objects.twins):
        if isinstance(part, Choice) and not is_number(part):
            part.apply(_close_holes)
        elif type(part) is GrowingTable:
            part.close_holes()


def export(value: Any, *, is_result: bool = False) -> tuple[Restorer, list[Value]]:
    if current().plan.has_holes:
        _close_holes(value)
    described = _Exporter()(value)
    if is_result:
        _keep_identities(described)
    aval = loosen(described)
    own = aval.flatten(described)
    extra = set(own).difference(each for each, is_extra in zip(own, aval.only_for_types()) if not is_extra)
    for each in extra:
        each.name = each.name or TYPE_OUTPUT
    aval, carried = WithPools.around(aval, own)
    places = {each: place for place, each in enumerate(sorted(dict.fromkeys(carried), key=extra.__contains__))}
    return Restorer(aval, tuple(places[each] for each in carried)), list(places)


def materialize(value: Any) -> Value:
    """The real object at run time."""
    if id(value) in current().objects.twins:
        return object_operand(value)
    restorer, values = export(value)
    operands = [Opaque(each, object) for each in values]
    (built,) = ops.host_call(BUILD, restorer, operands, {}, [OBJECT], effects=True, retains=True)
    return built


def as_argument(value: Any) -> Any:
    """A value as `ops.host_call` can take it."""
    if id(value) not in current().objects.twins and (
        isinstance(value, (ops.Symbol, Opaque)) or objects.is_value(value) or objects.is_definition(value)
    ):
        return value
    if isinstance(value, Choice) and all(map(_is_text, value.all_options())):
        return Opaque(AbstractObject(str).flatten(_Exporter()(value))[0], str)
    return Opaque(materialize(value), object)


def _is_text(value: Any) -> bool:
    return (value.stated_type if isinstance(value, Opaque) else type(value)) is str


def call_at_run_time(
    name: str,
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: dict[str, Any] | None = None,
    result_types: Sequence[Type] = (),
    **traits: Any,
) -> list[Value]:
    given = [*args, *(kwargs or {}).values()]
    passed = [as_argument(value) for value in given]
    for each in leaves(given):
        if isinstance(each, Opaque) and each.can_change:
            traits["effects"] = True
            if traits.get("retains") and (error := each.why_it_stays()):
                remedies.refuse_use_of(error)
    operands, named = passed[: len(args)], dict(zip(kwargs or {}, passed[len(args) :]))
    if not traits.get("retains") and watching.may_run_users_code(given):  # one that retains them only stores them
        twins = current().objects.twins
        copies = tuple(real for real, value in zip(passed, given) if real is not value and id(value) not in twins)
        function, operands = watching.Watched(function), [watching.reads(), copies, *operands]
    results: list[Value] = ops.host_call(name, function, tuple(operands), named, result_types, **traits)
    return results


def from_users_line(function: Callable[..., Any]) -> Callable[..., Any]:
    """Warnings and log records say where they come from, and filters go by that, so give them the user's frames."""
    position, method = current().locate(), function.name if isinstance(function, Method) else ""
    while position:
        place: Any = {"co_filename": position.file, "co_name": position.function, "co_firstlineno": position.line}
        code = _METHOD_RELAY.replace(co_names=(method,), **place) if method else _RELAY.replace(**place)
        relay = types.FunctionType(code, current().stack.globals_of(position.file))
        function, position, method = relay if method else functools.partial(relay, function), position.caller, ""
    return function


def publish(value: Any) -> None:
    """Prepare to store a value outside. Later changes to the containers in it must then reach the stored ones."""
    session = current()
    object_table = session.objects
    if id(value) in object_table.twins:
        return replay_unseen_changes(value)  # `self.log += [x]` has changed it in place, just now
    if isinstance(value, GrowingTable):
        value.refuse_use("storing it outside the function")
    if id(value) in object_table.pooled:
        reason = f"The data chooses this {type(value).__name__}, which changes, so it cannot be stored outside."
        refuse_data(reason, "return it instead.")
    contents = objects.parts(value)
    for part in value.all_options() if isinstance(value, Choice) else (contents or {}).values():
        publish(part)
    if isinstance(value, GrowingList) or (contents is not None and objects.is_mutable(value)):
        is_nest = isinstance(value, GrowingList) and (isinstance(value.aval.item, Growing) or references_in(value.aval))
        if not (
            session.is_nested or id(value) in object_table.frozen or is_nest or isinstance(value, (Row, PooledList))
        ):
            object_table.twins[id(value)] = Twin(value, None, materialize(value))
            object_table.watch(value)
        elif isinstance(value, StandIn):
            value.refuse_use("storing it outside the function here")
        else:
            object_table.freeze(value)
    return None


def replay_unseen_changes(root: Any) -> None:
    """Call straight after unstaged code was given `root`: it may have changed the copy of an outside object."""
    object_table = current().objects
    for obj in objects.reachable(root):
        if id(obj) in object_table.twins and id(obj) not in object_table.frozen and object_table.has_changed(obj):
            object_table.accept(obj)
            replay(obj, objects.refill, objects.parts(obj))


def replay(obj: Any, function: Callable[..., Any], *args: Any) -> None:
    """If `obj` has a real twin, call `function(twin, *args)` at this point of every run."""
    twin = current().objects.twins.get(id(obj))
    if twin is not None:
        twin.changed = True
        for argument in args:
            publish(argument)
        call_at_run_time(function.__name__.strip("_"), function, [obj, *args], effects=True, retains=True)
