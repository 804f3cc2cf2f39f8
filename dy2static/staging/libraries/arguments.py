"""Sorts the arguments of a hosted call into constants, operands and callbacks."""

from __future__ import annotations

import functools
import itertools
import types
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np

from dy2static import ops
from dy2static.common.trees import CONTAINERS, TUPLES, map_leaves
from dy2static.ir.host import Operand
from dy2static.ir.program import Value
from dy2static.ops.core.boxes import Box
from dy2static.ops.core.standins import ArrayConvertible, HostObject, Opaque, RunTimeList, StandIn
from dy2static.ops.host.probing import parameter_names
from dy2static.staging.attempt import objects
from dy2static.staging.attempt.guards import Source
from dy2static.staging.attempt.session import current
from dy2static.staging.attempt.specialization import concrete
from dy2static.staging.libraries import examples
from dy2static.staging.libraries.callbacks import Callback
from dy2static.staging.values.text import Text

_OF_QUADPACK = ("function", "a", "b", "args")  # which has no signatures
OUTSIDE = "make this call outside the compiled function, or in a function declared with `dy2static.host_op`."


def refuse(name: str, why: str) -> NoReturn:
    current().refuse(f"`{name}` {why}, so the call cannot be compiled.", OUTSIDE, is_about_data=True)


def holds_users_code(obj: Any) -> bool:
    for part in itertools.islice(objects.reachable(obj), 2000):
        part = part.__func__ if isinstance(part, types.MethodType) else part
        maker = part if isinstance(part, (types.FunctionType, type)) else type(part)
        module = objects.module_of(maker)
        is_closure = isinstance(part, types.FunctionType) and any(
            isinstance(cell.cell_contents, types.FunctionType) and not objects.is_inlined(cell.cell_contents)
            for cell in part.__closure__ or ()
        )
        if (
            is_closure
            or isinstance(part, functools.partial)
            or not (objects.is_library_module(module) or module == "None")
        ):
            return True
    return False


@dataclass
class Arguments:
    """A call's arguments, with an `Operand` for each stand-in and callback."""

    name: str
    is_fortran: bool = False
    parts: list[Any] = field(default_factory=list)
    callbacks: list[Callback] = field(default_factory=list)

    def template(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        # The contents that a function may overwrite are undefined afterwards, so it need not.
        spared = "overwrite" if not self.is_fortran or current().is_in_library else " "
        named = {key: False if key.startswith(spared) else self._argument(key, part) for key, part in kwargs.items()}
        names = parameter_names(function) or _OF_QUADPACK * current().is_in_library
        return tuple(map(self._argument, itertools.chain(names, itertools.repeat("")), args)), named

    def _argument(self, name: str, given: Any) -> Any:
        """By SciPy's convention, `args` are only for the callbacks."""
        if name != "args" or type(given) is not tuple:
            return self._tree(given)
        return tuple(self._callback(part) if isinstance(part, CONTAINERS) else self._leaf(part) for part in given)

    def _tree(self, tree: Any) -> Any:
        if type(tree) in CONTAINERS or (isinstance(tree, tuple) and hasattr(tree, "_make")):
            parts = {key: self._tree(part) for key, part in (objects.parts(tree) or {}).items()}
            return objects.Layout.of(tree, parts).make(list(parts.values()))
        return self._leaf(tree)

    def operand(self, part: Any) -> Operand:
        place = next((place for place, each in enumerate(self.parts) if each is part), len(self.parts))
        self.parts[place : place + 1] = [part]
        return Operand(place)

    def _callback(self, staged: Any) -> Operand:
        callback = next((each for each in self.callbacks if each.staged is staged), None)
        if callback is None:
            self.callbacks.append(callback := Callback(staged, len(self.callbacks)))
        return self.operand(callback)

    def _leaf(self, leaf: Any) -> Any:
        session = current()
        if isinstance(leaf, Text):
            return leaf.known()
        if isinstance(leaf, ops.Symbol) and leaf.python_type is bool:
            known = concrete(leaf.value, "as an option", or_missing=True)
            return known if type(known) is bool else self.operand(leaf)
        if isinstance(leaf, (ops.Symbol, HostObject)):
            return self.operand(leaf)
        if isinstance(leaf, (RunTimeList, ArrayConvertible)):
            return self._leaf(session.call(np.asarray)(leaf))
        source = session.objects.source_of(leaf)
        cls = leaf.python_type if isinstance(leaf, Opaque) else type(leaf)
        if objects.package_of(cls) in ("numpy", "scipy") and (source or isinstance(leaf, Opaque)):
            if source and not holds_users_code(source.value):
                return self.operand(Outside(source))
            if cls in (np.random.Generator, np.random.RandomState):
                return self.operand(_Made(leaf.value, cls(np.random.PCG64(0))))
        maker = leaf if callable(leaf) and not isinstance(leaf, StandIn) else cls
        is_librarys = objects.is_library_module(objects.module_of(maker)) and not isinstance(leaf, functools.partial)
        if objects.is_value(leaf) or (objects.is_definition(leaf) and (is_librarys or isinstance(leaf, np.ufunc))):
            return leaf
        if type(leaf) is object or (is_librarys and ops.implementation(leaf) and not isinstance(leaf, np.vectorize)):
            return leaf
        if isinstance(leaf, (StandIn, Box)) or (objects.is_inlined(cls) and not callable(leaf)):
            refuse(self.name, f"cannot be given this {cls.__name__}")
        return self._callback(leaf)


@dataclass
class _Made:
    value: Value
    example: Any


class Outside(_Made):
    """A library's object from outside, whose attributes staged code may read too."""

    def __init__(self, source: Source) -> None:
        session = current()
        if source.value is np.random.mtrand._rand or not objects.is_record(source.value):
            self.source = None
        else:
            self.source = source
            shape = source.through(f"what {source.label} holds", _outline_with_flags)
            session.guards.require("{} == {}", shape, shape.value)
        super().__init__(session.inputs.of_object(source), examples.duplicate(source.value))


def _outline_with_flags(obj: Any) -> object:
    """A flag may say whether a call has to change the object, as that of a sparse matrix whose indices are sorted."""
    return examples.outline(obj), [each for each in objects.fields(obj).values() if type(each) is bool]


def templated(args: Any, kwargs: dict[str, Any], admit: Callable[[Any], Any]) -> tuple[Any, list[Any]]:
    """The arguments with an `Operand` for each stand-in, and those."""
    arguments = Arguments("")

    def replaced(leaf: Any) -> Any:
        return arguments.operand(part) if isinstance(part := admit(leaf), StandIn) else part

    named = {key: map_leaves(replaced, part, TUPLES) for key, part in kwargs.items()}
    return (map_leaves(replaced, tuple(args), TUPLES), named), arguments.parts
