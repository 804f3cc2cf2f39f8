"""Joins the functions that one decorated function calls, and fills the sites of those that are running."""

from __future__ import annotations

import ctypes
import itertools
import types
from collections.abc import Callable
from typing import Any

from dy2static.common.threads import given_more_frames
from dy2static.objects import callers
from dy2static.objects.callees import Callees, identity
from dy2static.objects.ir import primitives
from dy2static.objects.ir.graph import Constant, Graph, Op
from dy2static.objects.ir.meanings import in_class
from dy2static.objects.ir.profile import Callee
from dy2static.objects.native import abi, library, lookups, shortcuts
from dy2static.objects.native.layout import Attribute, Entry, Site, Unit
from dy2static.objects.native.lowerings import Found, Target
from dy2static.objects.native.memory import Memory, write
from dy2static.objects.native.units import Function

PATIENCE = 32  # how often a site asks to learn
HOT_CALLS = 10_000  # of a library's function, from one site
_FRAMES_TO_LEARN = 300


class Linker:
    """Owns all the code and memory of one decorated function."""

    def __init__(self, callees: Callees) -> None:
        self._callees, self.memory = callees, Memory()
        self.functions: dict[Graph, Function] = {}
        self._entry_points: dict[Op, Callable[..., Any]] = {}
        self._seen: set[tuple[int, tuple[int, int]]] = set()
        self._interpreted: dict[Function, None] = {}
        self._site, self._refresh = self.new_site(), self.memory.keep(self._compile_interpreted)
        write(self._site, {Site.PATIENCE: 2**62})

    def entry_point(self) -> Callable[..., Any]:
        return types.MethodType(library.entry_point("enter", self._site, self), self._callees.root)

    def direct_entry_point(self, classes: tuple[type, ...], otherwise: Callable[..., Any]) -> Callable[..., Any]:
        """Takes the calls that have positional arguments of these classes, and runs no Python on the way."""
        return library.entry_point("enter_directly", self._site, self, self._callees.root, classes, otherwise)

    @property
    def direct_calls(self) -> int:
        return abi.read(self._site, Site.DIRECT_CALLS)

    def call(self, op: Op, callee: Any, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        """For the interpreter."""
        if op not in self._entry_points:
            self._entry_points[op] = library.entry_point("enter", self.new_site(), self)
        return self._entry_points[op](callee, *arguments, **keywords)

    def note_interpreted(self, function: Function) -> None:
        """It is compiled before the next call from Python, so that a warm call needs no interpreter."""
        self._interpreted[function] = None
        write(self._site, {Site.REFRESH: self._refresh})

    def _compile_interpreted(self) -> None:
        write(self._site, {Site.REFRESH: 0})
        interpreted, self._interpreted = self._interpreted, {}
        for function in list(interpreted):
            if function.interpreter.profile.work:
                function.compile()

    def new_site(self, address: int = 0, op: Op | None = None, unit: int = 0) -> int:
        address = address or self.memory.allocate(Site.SIZE)
        learn = given_more_frames(_FRAMES_TO_LEARN, self._learn, address, op, itertools.count())
        write(address, {Site.UNIT: unit, Site.LEARN: self.memory.keep(learn), Site.PATIENCE: PATIENCE})
        for place in range(Site.ENTRY_COUNT):
            write(address + Site.ENTRIES + place * Entry.SIZE, {Entry.KEY: Entry.EMPTY})
        return address

    def attribute(self, op: Op, cls: type) -> tuple[int, Found] | None:
        if op.primitive in primitives.SPECIAL_METHODS:
            method = in_class(cls, primitives.SPECIAL_METHODS[op.primitive])
            is_users = type(method) is types.FunctionType and not self._callees.is_library(method)
            return (
                (version, Found(Attribute.METHOD, value=method))
                if is_users and (version := lookups.version_of(cls))
                else None
            )
        name, version = op.operands[1], lookups.version_of(cls)
        assert isinstance(name, Constant) and isinstance(name.value, str)
        return (version, lookups.look_up(op.primitive, cls, name.value, self._callees.undecorated)) if version else None

    def target(self, callee: Callee) -> Target:
        code, names, initializer, version = callee.function, callee.globals_id, None, 0
        if isinstance(cls := callee.function, type) and (initializer := _initializer(cls)):
            code, names, version = initializer.__code__, id(initializer.__globals__), lookups.version_of(cls)
        function = self.functions.get(self._callees.graphs.get((id(code), names)))  # type: ignore[arg-type]
        if function and isinstance(code, types.CodeType) and (version or not initializer):
            return Target(callee, code, function.unit, initializer, version)
        return Target(callee, initializer=initializer)

    def _unit(self, function: types.FunctionType, graph: Graph) -> int:
        if graph not in self.functions:
            self.functions.setdefault(graph, Function(self, function, graph))
        return self.functions[graph].unit

    # Learning

    def _learn(self, site: int, op: Op | None, turns: itertools.count[int], subject: object) -> None:
        if op and op.primitive in primitives.ATTRIBUTES:
            key, found = self.attribute(op, type(subject)) or (0, Found(0))
            needs_site = found.how == Attribute.PROPERTY
        else:
            key, found = self._target(site, op, subject)
            needs_site = found.value is not None
        if not key:
            return
        entries = [site + Site.ENTRIES + place * Entry.SIZE for place in range(Site.ENTRY_COUNT)]
        empty = (each for each in entries if ctypes.c_int64.from_address(each).value == Entry.EMPTY)
        words: list[Any] = [
            key,
            found.how,
            found.number,
            found.pointer,
            self.memory.keep(found.value),
            needs_site and self.new_site(),
        ]
        # In one step, since another thread may be using the entry.
        (ctypes.c_int64 * len(words)).from_address(next(empty, None) or entries[-1 - next(turns) % len(entries)])[:] = (
            words
        )

    def _key(self, callee: Any) -> int:
        if type(callee) is types.BuiltinFunctionType:
            return abi.read(id(callee), abi.CFunction.DEFINITION)
        return self.memory.keep(callee.__code__ if type(callee) is types.FunctionType else callee)

    def _target(self, site: int, op: Op | None, callee: Any) -> tuple[int, Found]:
        """The key of a callee, or 0 if it is not to be remembered, and how to call it."""
        targets = library.addresses()
        if op and op.position and callers.looks_at_its_caller(callee):
            names = ctypes.cast(abi.read(abi.read(site, Site.UNIT), Unit.GLOBALS), ctypes.py_object).value
            return self._key(callee), Found(
                targets["through_stand_in"], value=callers.stand_in(callee, op.position, names)
            )
        if type(callee) is types.FunctionType:
            key = self._key(callee)
            is_new = identity(callee) not in self._callees.graphs and (site, identity(callee)) not in self._seen
            if is_new and self._callees.is_library(callee):
                self._seen.add((site, identity(callee)))
                return key, Found(targets["foreign_for_now"], HOT_CALLS)
            graph = self._callees.graph_of(callee)
            return key, Found(targets["bind"], pointer=self._unit(callee, graph)) if graph else Found(
                targets["foreign"]
            )
        if type(callee) is types.BuiltinFunctionType:
            return self._key(callee), Found(targets[shortcuts.target_for(callee)])
        if original := self._callees.undecorated(callee):
            return self.memory.keep(callee), Found(targets["redirect"], value=original)
        if (
            issubclass(type(callee), type)
            and (initializer := _initializer(callee))
            and (version := lookups.version_of(callee))
        ):
            return self.memory.keep(callee), Found(targets["instantiate"], version, value=initializer)
        if type(callee) is types.MethodDescriptorType or issubclass(type(callee), type):
            return self.memory.keep(callee), Found(targets[shortcuts.target_for(callee)])
        return 0, Found(0)


def _initializer(cls: type) -> types.FunctionType | None:
    """The `__init__` of a class, if calling the class does nothing else."""
    found = in_class(cls, "__init__")
    is_plain = in_class(type(cls), "__call__") is vars(type)["__call__"] and lookups.has_slot_of(
        cls, object, abi.Class.NEW
    )
    return found if is_plain and type(found) is types.FunctionType else None
