"""The hooks that generated code calls while it is staged."""

from __future__ import annotations

import contextlib
import functools
import operator
import sys
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from typing import Any

from dy2static import ops
from dy2static.ops.boxes import Box
from dy2static.ops.error_state import Scope
from dy2static.ops.standins import StandIn
from dy2static.staging import (
    attributes,
    containers,
    handlers,
    items,
    loops,
    patterns,
    prelude,
    raising,
    tables,
    text,
    walks,
)
from dy2static.staging.branches import branch
from dy2static.staging.calls import convert_call
from dy2static.staging.choices import Choice
from dy2static.staging.comparing import Compared
from dy2static.staging.generators import StagedGenerator
from dy2static.staging.iteration import Spread
from dy2static.staging.lists import new_list
from dy2static.staging.places import OutsideVariable, imported
from dy2static.staging.prelude.tables import filled
from dy2static.staging.session import current, run_prelude
from dy2static.staging.signals import Signal
from dy2static.staging.truth import identical, truth
from dy2static.transformers import UNBOUND, PythonOperators

Thunk = Callable[[], Any]
_PLAIN = PythonOperators()


class PythonFlowOperators(PythonOperators):
    """Sees every load, store and call, but leaves control flow to Python."""

    def call(self, function: Any) -> Any:
        return convert_call(function)

    def attrs(self, owner: Any) -> Any:
        return attributes.Attributes(owner)

    def items(self, container: Any) -> Any:
        return items.Subscripts(container)

    def read(self, thunk: Any) -> Any:
        return OutsideVariable(thunk).value

    def variable(self, thunk: Any) -> Any:
        return OutsideVariable(thunk)

    def bound(self, value: Any, name: str, free: bool = False) -> Any:
        if isinstance(value, Choice) and any(option is UNBOUND for option in value.all_options()):
            try:
                _PLAIN.bound(UNBOUND, name, free)
            except NameError as error:
                return value.excluding(lambda option: option is UNBOUND, type(error), str(error))
        return _PLAIN.bound(value, name, free)

    def imported(self, value: Any, module: str, attribute: str | None) -> Any:
        found = imported(module, sys._getframe(1).f_globals.get("__package__"))
        return found if attribute is None else attributes.get_attribute(found, attribute)

    def unstageable(self, reason: str) -> None:
        sentence = f"{reason[0].upper()}{reason[1:]}".rstrip(".")
        current().refuse_finally(f"{sentence}.", "move that part out of the compiled function.")

    def truth(self, test: Any) -> Any:
        current().count_step()
        return walks.known(truth(test), "as the test of a statement that stays Python, such as one around a `yield`")

    def iterate(self, iterable: Any) -> Any:
        for item in walks.walk(iterable):
            current().count_step()
            yield item

    def subject(self, value: Any, *names: Thunk) -> Any:
        return patterns.matchable(value, names)

    def context(self, manager: Any) -> Any:
        if type(manager) in (contextlib.nullcontext, Scope) or type(manager).__module__.startswith("dy2static.eager"):
            return manager
        if isinstance(manager, StandIn):
            manager.refuse_use("using it in a `with` statement")
        if not hasattr(type(manager), "__enter__"):
            return manager
        enter, leave = (convert_call(attributes.get_attribute(manager, name)) for name in ("__enter__", "__exit__"))
        return raising.Managed(enter, leave)

    def catching(self, types: Thunk) -> AbstractContextManager[Any]:
        return handlers.catching(types)

    def protected(self) -> Any:
        return handlers.Protection()

    def pass_signals(self) -> None:
        if isinstance(signal := sys.exception(), Signal):
            raise signal

    def compared(self, left: Any) -> Any:
        is_plain = isinstance(left, (StandIn, Box)) or containers.is_value(left)
        return left if is_plain and not isinstance(left, Choice) else Compared(left)

    def is_(self, left: Any, right: Any) -> Any:
        return identical(left, right)

    def in_(self, item: Any, container: Any) -> Any:
        return items.contains(item, container)

    def not_(self, operand: Any) -> Any:
        return ops.logical_not(truth(operand))

    def new_list(self, made: Any) -> Any:
        return new_list(made)

    def new_table(self, made: Any, *entries: Any) -> Any:
        if not containers.holds_stand_in([entry[0] for entry in entries] if isinstance(made, dict) else entries):
            return tables.new_table(super().new_table(made, *entries))
        return run_prelude(filled, tables.new_table(made), entries)

    def extended(self, made: Any, more: Any) -> Any:
        if isinstance(more, (StandIn, StagedGenerator, walks.Walk)) or isinstance(made, StandIn):
            run_prelude(prelude.extend, made, more)
        else:
            made += [*more]
        return made

    def spread(self, rows: Any, function: Any) -> Any:
        return Spread.arguments(rows, function)

    def join_text(self, *parts: Any) -> Any:
        return parts[0] if len(parts) == 1 else text.build_text(text.concatenate, *parts)

    def format_value(self, value: Any, conversion: str | None, spec: Any) -> Any:
        if conversion:
            value = text.build_text({"r": repr, "s": str, "a": ascii}[conversion], value)
        return text.build_text(format, value, spec)

    def percent(self, left: Any, right: Any) -> Any:
        if isinstance(left, Choice):
            return left.apply(lambda option: self.percent(option, right))
        return text.build_text(operator.mod, left, right) if type(left) is str else left % right


class StagingOperators(PythonFlowOperators):
    """Also stages the control flow that depends on the data."""

    def convert_if(self, test: Any, if_true: Thunk, if_false: Thunk | None, state: Any) -> None:
        if test is self.attempt:
            handlers.convert_try(if_true, state)
        else:
            branch(truth(test), if_true, if_false or type(None), state)

    def convert_while(self, test: Thunk, body: Thunk, state: Any, stop: Thunk | None) -> None:
        loops.convert_while(test, body, state, stop)

    def convert_for(self, iterable: Any, body: Callable[[Any], None], state: Any, stop: Thunk | None) -> None:
        loops.convert_for(iterable, body, state, stop)

    def if_exp(self, test: Any, if_true: Thunk, if_false: Thunk) -> Any:
        return branch(truth(test), if_true, if_false)

    def and_(self, left: Any, right: Thunk) -> Any:
        return branch(truth(left), right, lambda: left)

    def or_(self, left: Any, right: Thunk) -> Any:
        return branch(truth(left), lambda: left, right)

    def both(self, left: Any, right: Thunk) -> Any:
        return branch(truth(left), lambda: truth(right()), lambda: False)

    def either(self, left: Any, right: Thunk) -> Any:
        return branch(truth(left), lambda: True, lambda: truth(right()))

    def generator(self, iterable: Any, lazy: Callable[[Any], Iterable[Any]], push: Callable[..., None]) -> Any:
        return StagedGenerator(lazy(iterable), functools.partial(push, iterable))
