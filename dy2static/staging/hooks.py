"""The hooks that generated code calls while it is staged."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any, cast

from dy2static import ops
from dy2static.common import own_code
from dy2static.ir.program import Constant
from dy2static.ops.core.boxes import Box
from dy2static.ops.core.standins import Opaque, StandIn
from dy2static.staging import prelude
from dy2static.staging.attempt import objects
from dy2static.staging.attempt.session import current, latest, run_prelude
from dy2static.staging.attempt.signals import Signal
from dy2static.staging.control import iterators, loops, raise_, try_
from dy2static.staging.control.branches import branch
from dy2static.staging.control.truth import identical, truth
from dy2static.staging.opaque import stand_ins, statements
from dy2static.staging.prelude.tables import filled
from dy2static.staging.python import attributes, classes, items, keys, operands, patterns
from dy2static.staging.python.calls import convert_call
from dy2static.staging.python.iteration import Spread
from dy2static.staging.state import variables
from dy2static.staging.state.variables import OutsideVariable
from dy2static.staging.values import text
from dy2static.staging.values.choices import Choice
from dy2static.staging.values.generators import StagedGenerator
from dy2static.staging.values.making import new_list, new_table
from dy2static.staging.values.special_methods import find, is_users_class
from dy2static.transformers import UNBOUND, PythonOperators
from dy2static.transformers.operators import CONVERSIONS, Thunk

_PLAIN = PythonOperators()


class PythonFlowOperators(PythonOperators):
    """Sees every load, store and call, but leaves control flow to Python."""

    variable = staticmethod(OutsideVariable)
    subject = staticmethod(patterns.matchable)
    catching = staticmethod(try_.catching)
    protected = staticmethod(try_.Protection)
    is_ = staticmethod(identical)
    new_list = staticmethod(new_list)
    spread = staticmethod(Spread.arguments)
    bases = staticmethod(classes.watched_bases)

    def call(self, function: Any) -> Any:
        call = convert_call(function)
        if current().objects.outgrown:
            return lambda *args, **kwargs: call(*map(latest, args), **kwargs)
        return call

    def attrs(self, owner: Any) -> Any:
        return attributes.Attributes(latest(owner))

    def items(self, container: Any) -> Any:
        return items.Subscripts(latest(container))

    def read(self, thunk: Any) -> Any:
        return OutsideVariable(thunk).value

    def bound(self, value: Any, name: str, free: bool = False) -> Any:
        if isinstance(value, Choice) and any(option is UNBOUND for option in value.all_options()):
            try:
                _PLAIN.bound(UNBOUND, name, free)
            except NameError as error:
                return value.excluding(lambda option: option is UNBOUND, type(error), str(error))
        return _PLAIN.bound(value, name, free)

    def imported(self, value: Any, module: str, attribute: str | None) -> Any:
        found = variables.imported(module, sys._getframe(1).f_globals.get("__package__"))
        return found if attribute is None else attributes.get_attribute(found, attribute)

    def unstageable(self, reason: str) -> None:
        sentence = f"{reason[0].upper()}{reason[1:]}".rstrip(".")
        current().refuse_finally(f"{sentence}.", "move that part out of the compiled function.")

    def truth(self, test: Any) -> Any:
        current().count_step()
        return iterators.known(
            truth(test), "as the test of a statement that stays Python, such as one around a `yield`"
        )

    def iterate(self, iterable: Any) -> Any:
        for item in iterators.walk(iterable):
            current().count_step()
            yield item

    def context(self, manager: Any) -> Any:
        if isinstance(manager, Opaque) and current().is_in_library and manager.python_type.__module__ == "_thread":
            return contextlib.nullcontext()  # it protects C code, which is not inlined
        if stand_ins.is_opaque(manager):
            return statements.managed(stand_ins.of(manager))
        if isinstance(manager, StandIn):
            manager.refuse_use("using it in a `with` statement")
        cls = type(manager)
        if cls is contextlib.nullcontext or objects.is_own(cls) or not find(cls, "__enter__")[0]:
            return manager
        enter, leave = (convert_call(attributes.get_attribute(manager, name)) for name in ("__enter__", "__exit__"))
        return raise_.Managed(enter, leave)

    def pass_signals(self) -> None:
        if isinstance(error := sys.exception(), Signal):
            raise error
        current().pass_interruption(cast(BaseException, error))

    def in_(self, item: Any, container: Any) -> Any:
        return items.contains(item, latest(container))

    def not_(self, operand: Any) -> Any:
        return ops.logical_not(truth(operand))

    def new_table(self, made: Any, *entries: Any) -> Any:
        new = [entry[0] for entry in entries] if isinstance(made, dict) else entries
        if not objects.holds_stand_in(new):
            keys.admit([*made, *new])
            return new_table(super().new_table(made, *entries))
        return run_prelude(filled, new_table(made), entries)

    def extended(self, made: Any, more: Any) -> Any:
        if isinstance(more, (StandIn, StagedGenerator, iterators.Walk)) or isinstance(made, StandIn):
            run_prelude(prelude.extend, made, more)
        else:
            made += [*iterators.unpackable(more)]
        return made

    def join_text(self, *parts: Any) -> Any:
        return parts[0] if len(parts) == 1 else text.build_text(text.concatenate, *parts)

    def format_value(self, value: Any, conversion: str | None, spec: Any) -> Any:
        return text.build_text(format, text.build_text(CONVERSIONS[conversion], value) if conversion else value, spec)

    def operand(self, first: Any, count: int) -> Any:
        return operands.LeftOperand(latest(first), count)

    def in_place(self, name: str, left: Any, right: Any) -> Any:
        return operands.in_place(name, latest(left), latest(right))

    def updating(self, holder: Any) -> Any:
        return operands.Updating(holder)

    def iterable(self, value: Any, *nesting: Any) -> Any:
        return iterators.unpackable(latest(value), *nesting)

    def iterables(self, values: Any, *nesting: Any) -> Any:
        return (iterators.unpackable(value, *nesting) for value in values)

    def mapping(self, value: Any) -> Any:
        mapping = iterators.own_mapping(value)
        keys.admit(mapping if isinstance(mapping, dict) else ())
        return mapping

    def members(self, value: Any) -> Any:
        members = list(value) if isinstance(value, Iterator) else value
        keys.admit(members if isinstance(members, Collection) and not isinstance(members, StandIn) else ())
        return members

    def raised(self, exception: Any) -> Any:
        is_users = isinstance(exception, type) and issubclass(exception, BaseException) and is_users_class(exception)
        return convert_call(exception)() if is_users else exception

    def assigned(self, name: str, value: Any) -> None:
        symbol = getattr(value, "_data", None) if issubclass(type(value), Box) else value
        is_users = not sys._getframe(1).f_code.co_filename.startswith(own_code.FOLDER)
        if type(symbol) is ops.Symbol and is_users and not isinstance(symbol.value, Constant):
            symbol.value.alias = name
        elif type(value) is stand_ins.OpaqueObject and is_users:
            value.name = name

    def end_of_class(self) -> None:
        classes.watch_namespace(sys._getframe(1).f_locals)


class StagingOperators(PythonFlowOperators):
    """Also stages the control flow that depends on the data."""

    convert_while = staticmethod(loops.convert_while)

    def convert_if(self, test: Any, if_true: Thunk, if_false: Thunk | None, state: Any) -> None:
        if test is self.attempt:
            try_.convert_try(if_true, state)
        else:
            branch(truth(test), if_true, if_false or type(None), state)

    def convert_for(self, iterable: Any, body: Callable[[Any], None], state: Any, stop: Thunk | None) -> None:
        loops.convert_for(latest(iterable), body, state, stop)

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
