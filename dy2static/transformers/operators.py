"""The hooks that generated code calls, each with the meaning of the Python that it replaced."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from types import CellType, SimpleNamespace
from typing import Any, NamedTuple

Thunk = Callable[[], Any]

CONVERSIONS: dict[str, Callable[[Any], str]] = {"r": repr, "s": str, "a": ascii}


class Sentinel:
    """What a variable holds in place of a value of the user's."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> str:
        return self.name


UNBOUND = Sentinel("UNBOUND")  # reading the variable is an error
NO_VALUE = Sentinel("NO_VALUE")  # the variable is not read before it is next assigned


class State(NamedTuple):
    """The locals that a statement may assign, and the ones among them that are read later."""

    getter: Callable[[], tuple[Any, ...]]
    setter: Callable[[tuple[Any, ...]], None]
    names: tuple[str, ...]
    live: tuple[str, ...]


class Variable:
    """The global or closure cell that `lambda: name` reads, as something to assign to."""

    def __init__(self, thunk: Thunk) -> None:
        self.thunk = thunk

    @property
    def value(self) -> Any:
        return self.thunk()

    @value.setter
    def value(self, value: Any) -> None:
        if names := self.thunk.__code__.co_names:
            self.thunk.__globals__[names[0]] = value
        else:
            self._cell.cell_contents = value

    @value.deleter
    def value(self) -> None:
        if names := self.thunk.__code__.co_names:
            if self.thunk.__globals__.pop(names[0], UNBOUND) is UNBOUND:
                raise NameError(f"name {names[0]!r} is not defined", name=names[0])
        else:
            self.thunk()  # raises if the cell is empty
            del self._cell.cell_contents

    def assign(self, value: Any) -> Any:
        self.value = value
        return value

    @property
    def _cell(self) -> CellType:
        assert self.thunk.__closure__
        return self.thunk.__closure__[0]


class PythonOperators:
    """What generated code knows as `_jst`. A subclass overrides the hooks to which it gives another meaning."""

    UNBOUND = UNBOUND
    NO_VALUE = NO_VALUE
    State = State
    attempt = Sentinel("attempt")  # the test, always true, of an `if` that holds a `try`
    # Reached through the operators because the user's code may give these names to something else.
    AssertionError = AssertionError
    BaseException = BaseException

    # Calls, attributes, items and names

    def call(self, function: Any) -> Any:
        return function

    def attrs(self, owner: Any) -> Any:
        return owner

    def items(self, container: Any) -> Any:
        return container

    def read(self, thunk: Thunk) -> Any:
        """Load a global, a builtin or a free variable, given as `lambda: name`.

        It is a global or builtin if the thunk has `co_names`. Python gives `lambda: super` a closure as well.
        """
        return thunk()

    def variable(self, thunk: Thunk) -> Any:
        return Variable(thunk)

    def bound(self, value: Any, name: str, free: bool = False) -> Any:
        if value is not UNBOUND:
            return value
        where = "where it is not associated with a value"
        if free:
            raise NameError(f"cannot access free variable {name!r} {where} in enclosing scope", name=name)
        raise UnboundLocalError(f"cannot access local variable {name!r} {where}")

    def imported(self, value: Any, module: str, attribute: str | None) -> Any:
        """See what an import bound to a local. A relative module name keeps its leading dots."""
        return value

    def unstageable(self, reason: str) -> None:
        """Announce that what follows does something that no hook sees."""

    def hide(self, listing: dict[str, Any] | list[str], name: str) -> Any:
        """Take the operators' own variable out of the result of `locals()`, `vars()` or `dir()`."""
        if isinstance(listing, dict):
            listing.pop(name, None)
        elif isinstance(listing, list) and name in listing:
            listing.remove(name)
        return listing

    def lambda_result(self, value: Any) -> Any:
        """Wrap the body of a user's `lambda:`, whose code could not otherwise be told from a thunk's."""
        return value

    # Statements

    def convert_if(self, test: Any, if_true: Thunk, if_false: Thunk | None, state: Any) -> None:
        if test:
            if_true()
        elif if_false:
            if_false()

    def convert_while(self, test: Thunk, body: Thunk, state: Any, stop: Thunk | None) -> None:
        while test():
            body()
            if stop and stop():
                break

    def convert_for(self, iterable: Any, body: Callable[[Any], None], state: Any, stop: Thunk | None) -> None:
        for item in iterable:
            body(item)
            if stop and stop():
                break

    def truth(self, test: Any) -> Any:
        """See the test of a statement or expression that stays Python."""
        return test

    def iterate(self, iterable: Any) -> Any:
        """See the iterable of a loop that stays Python."""
        return iterable

    def subject(self, value: Any, literals: tuple[Any, ...], *names: Thunk) -> Any:
        """See the subject of a `match` that stays Python. `names` load the classes and values in its patterns."""
        return value

    def context(self, manager: Any) -> Any:
        return manager

    def catching(self, types: Thunk) -> AbstractContextManager[Any]:
        """Surround the body of a `try` with handlers. `types()` gives a tuple, perhaps nested, of what they catch."""
        return contextlib.nullcontext()

    def protected(self) -> Any:
        """Start a `try` with `finally`, whose two blocks run under `body()` and `cleanup()` of the result."""
        return SimpleNamespace(body=contextlib.nullcontext, cleanup=contextlib.nullcontext)

    def pass_signals(self) -> None:
        """Start a handler, and so get the chance to raise again what is not the user's to catch."""

    # Expressions

    def if_exp(self, test: Any, if_true: Thunk, if_false: Thunk) -> Any:
        return if_true() if test else if_false()

    def and_(self, left: Any, right: Thunk) -> Any:
        return left and right()

    def or_(self, left: Any, right: Thunk) -> Any:
        return left or right()

    def both(self, left: Any, right: Thunk) -> Any:
        return bool(left) and bool(right())

    def either(self, left: Any, right: Thunk) -> Any:
        return bool(left) or bool(right())

    def not_(self, operand: Any) -> Any:
        return not operand

    def is_(self, left: Any, right: Any) -> Any:
        return left is right

    def in_(self, item: Any, container: Any) -> Any:
        return item in container

    def new_list(self, made: Any) -> Any:
        return made

    def new_table(self, made: Any, *entries: Any) -> Any:
        """See a new dict or set. `entries` are pairs or members that are still to go in."""
        made.update(entries)
        return made

    def extended(self, made: Any, more: Any) -> Any:
        """Add `*more` to the list that a display is building."""
        made += [*more]
        return made

    def spread(self, rows: Any, function: Any) -> Any:
        """See the operand of `zip(*rows)`."""
        return rows

    def generator(
        self,
        iterable: Any,
        lazy: Callable[[Any], Iterable[Any]],
        push: Callable[[Any, Callable[[Any], Any]], None],
    ) -> Any:
        """Make a generator expression. `push(iterable, emit)` is the same as loops, which a true `emit` ends."""
        return lazy(iterable)

    def join_text(self, *parts: Any) -> Any:
        return parts[0] if len(parts) == 1 else "".join(parts)

    def format_value(self, value: Any, conversion: str | None, spec: Any) -> Any:
        return format(CONVERSIONS[conversion](value) if conversion else value, spec)

    # What Python calls special methods of

    def operand(self, first: Any, count: int) -> Any:
        """See the first operand of `count` operators, each of which is applied to the result of the last."""
        return first

    def in_place(self, name: str, left: Any, right: Any) -> Any:
        """The result of `left += right`, for the name "add"."""
        return getattr(operator, f"i{name}")(left, right)

    def updating(self, holder: Any) -> Any:
        """See what holds the attribute or item that an augmented assignment changes."""
        return holder

    def iterable(self, value: Any, *nesting: Any) -> Any:
        """See what is unpacked. `nesting` has the place of each item that is unpacked in turn, and its own nesting."""
        return value

    def iterables(self, values: Any, *nesting: Any) -> Any:
        """See the iterable of a loop that stays Python and unpacks its items."""
        return values

    def mapping(self, value: Any) -> Any:
        """See the operand of `**`."""
        return value

    def members(self, value: Any) -> Any:
        """See the operand of `*` in a set."""
        return value

    def raised(self, exception: Any) -> Any:
        return exception

    def bases(self, *classes: Any) -> Any:
        return classes

    def assigned(self, name: str, value: Any) -> None:
        """A local variable has just been given a new value."""

    def end_of_class(self) -> None:
        """End the body of a class."""
