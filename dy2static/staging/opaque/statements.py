"""Loops over opaque objects, and `with` statements on them.

The items of most are opaque too. But a wrapper such as a progress bar gives those of what it was made of, so the loop
is staged over that, and the real wrapper is advanced in step:

    for row in tqdm(x):         steps = iter(bar)
        body(row)               for row in x: next(steps); body(row)
                                next(steps), which must end. Then `steps` is dropped
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sized
from dataclasses import dataclass
from typing import Any, NoReturn

from dy2static import ops
from dy2static.common.errors import ConversionError, data_refusal
from dy2static.ir.types import OBJECT, PYTHON_BOOL
from dy2static.ops.core.standins import Opaque
from dy2static.ops.core.symbols import is_array
from dy2static.staging.attempt import remedies
from dy2static.staging.attempt.session import current, run_prelude
from dy2static.staging.attempt.signals import Signal
from dy2static.staging.opaque import calls, evidence, runs, stand_ins, warning_filters
from dy2static.staging.opaque.stand_ins import OpaqueObject
from dy2static.staging.prelude import iterators
from dy2static.staging.values.choices import Forwarding
from dy2static.staging.values.generators import StagedGenerator
from dy2static.staging.values.special_methods import class_of

_END = object()


def _out_of_step() -> NoReturn:
    reason = "This object does not give just the items of what it was made of, as its source says it does."
    raise ConversionError(reason, "loop over those items themselves.")


class _Blanks:
    """What a wrapper is given for items that only the Program has. It yields one for each that is announced."""

    def __init__(self) -> None:
        self.announced: list[object] = []

    def __iter__(self) -> Iterator[None]:
        while (self.announced or _out_of_step()).pop() is not _END:
            yield None


class _CountedBlanks(_Blanks):
    def __init__(self, count: int) -> None:
        super().__init__()
        self._count = count

    def __len__(self) -> int:
        return self._count


class _Steps:
    """Advances the iterator of one loop, which only the run holds."""

    def __init__(self, run: runs.Run, iterable: Any, attribute: str | None = None, given: Any = None) -> None:
        if attribute and getattr(iterable, attribute) is not given:
            _out_of_step()
        self._announced = given.announced if isinstance(given, _Blanks) else None
        self._iterators = run.iterators
        self._iterators[self] = iter(iterable)

    def draw(self) -> tuple[bool, Any]:
        item = next(self._iterators[self], _END)
        return item is not _END, item

    def advance(self, is_at_end: bool) -> None:
        if self._announced is not None:
            self._announced.append(_END if is_at_end else None)
        if (next(self._iterators[self], _END) is _END) != is_at_end:
            _out_of_step()

    def drop(self) -> None:
        del self._iterators[self]


@dataclass
class Relayed:
    attribute: str
    items: Any
    given: Any  # to the wrapper
    is_real: bool


def construct(name: str, cls: type, args: tuple[Any, ...], kwargs: dict[str, Any], *, is_filter: bool) -> OpaqueObject:
    relayed = None
    if found := evidence.relayed_attribute(cls):
        items = args[0] if args else kwargs.get(found[1])
        if items is not None and not isinstance(items, Forwarding) and not stand_ins.is_opaque(items):
            is_real = class_of(items) is range or is_array(items)
            relayed = Relayed(found[0], items, _handed_over(name, items), is_real)
            args, kwargs = ((relayed.given, *args[1:]), kwargs) if args else (args, kwargs | {found[1]: relayed.given})
    made = stand_ins.call(name, cls, args, kwargs, is_filter=is_filter)
    made.likely, made.relayed, made.name, made.may_be_none = cls, relayed, cls.__name__, False
    return made


def _handed_over(name: str, items: Any) -> Any:
    if type(items) is range or is_array(items):
        return items
    if class_of(items) is range:
        return calls.object_from(name, range, items.start, items.at(items.count), items.step)
    if issubclass(class_of(items), Sized):
        return calls.object_from(name, _CountedBlanks, current().call(len)(items))
    return calls.object_from(name, _Blanks)


class _OnlyLooped(StagedGenerator):
    def advance(self) -> Any:
        reason = "An iterator that only Python can advance is used other than by one loop."
        remedies.refuse_misuse(data_refusal(reason, "make a list of its items outside the compiled function."))


def iterate(owner: OpaqueObject) -> StagedGenerator:
    return _OnlyLooped(owner.relayed and owner.relayed.items, functools.partial(_push, owner))


def _push(owner: OpaqueObject, emit: Callable[[Any], Any]) -> None:
    name, relayed = f"iter({owner.name})", owner.relayed
    if owner.refusal:
        owner.refuse_use("looping over it")
    kept = (relayed.attribute, relayed.given) if relayed else ()
    steps = calls.object_from(name, _Steps, calls.this_run(), owner, *kept)

    def advance(is_at_end: bool) -> None:
        calls.emit(f"next({owner.name})", _Steps.advance, (steps, is_at_end), may_raise=False)

    def draw() -> tuple[Any, OpaqueObject]:
        is_there, item = calls.emit(f"next({owner.name})", _Steps.draw, (steps,), {}, [PYTHON_BOOL, OBJECT])
        return ops.wrap(is_there), OpaqueObject(item, object, f"next({owner.name})")

    if relayed:
        run_prelude(iterators.push_in_step, relayed.items, advance, emit)
    else:
        run_prelude(iterators.push_drawn, draw, emit)
    calls.emit(f"the end of the loop over {owner.name}", _Steps.drop, (steps,), may_raise=False)


@contextlib.contextmanager
def managed(owner: OpaqueObject) -> Iterator[Any]:
    """If the Program fails inside, the `Run` calls `__exit__`. So no staged handler may take the failure first."""
    session = current()
    enter = functools.partial(runs.enter, session.locate())
    is_filter = owner.likely in warning_filters.SETTERS
    entered = stand_ins.call(
        owner.name, enter, (calls.this_run(), Opaque(owner.value, object)), {}, is_filter=is_filter
    )
    block = session.builder.open_blocks[-1]
    start = len(block.ops)
    try:
        yield owner if evidence.enters_itself(owner.likely) else entered
    except Signal:
        raise
    except BaseException as error:
        session.pass_interruption(error)
        if session.exceptions.open_handlers:
            reason = "An exception leaves a `with` statement that only Python can end, for a handler."
            remedies.refuse_misuse(data_refusal(reason, "catch it inside the `with`."))
        raise
    finally:
        session.exceptions.protected.update(each for op in block.ops[start:] for each in op.walk())
    name = f"the end of the `with` on {owner.name}"
    calls.emit(name, runs.leave, (calls.this_run(),), may_raise=False, is_filter=is_filter)
