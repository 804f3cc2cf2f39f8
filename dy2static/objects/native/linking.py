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
from dy2static.objects.lowering.regions import RUN_REGION, StagedRegion
from dy2static.objects.native import abi, library, lookups, shortcuts
from dy2static.objects.native.calls import HOT_CYCLES
from dy2static.objects.native.layout import Attribute, Entry, Site, Unit
from dy2static.objects.native.lowerings import Found, Target
from dy2static.objects.native.memory import Memory, write
from dy2static.objects.native.units import HOT, Caller, Function
from dy2static.runtime.native.marks import Marks, uncounted

PATIENCE = 32  # how often a site asks to learn
_COST_OF_NO_ANSWER = 15  # asking takes ten times as long as a small call of NumPy's
MOST_COLD_OPS = 600  # that are compiled although they have hardly run
_FRAMES_TO_LEARN = 300


class Linker:
    """Owns all the code and memory of one decorated function."""

    def __init__(self, callees: Callees) -> None:
        self._callees, self.memory = callees, Memory()
        self.functions: dict[Graph, Function] = {}
        self._entry_points: dict[Op, Callable[..., Any]] = {}
        self._waited: set[tuple[int, tuple[int, int], bool]] = set()
        self.heat = 0
        self.marks: Marks | None = None
        self._cold: set[Function] = set()  # which Python runs for now
        self._needed: set[Function] = set()  # which may not become cold
        self._entries_to: dict[int, list[int]] = {}  # by unit
        self._interpreted: dict[Function, None] = {}
        self._site, self._refresh = self.new_site(Caller()), self.memory.keep(self._compile_interpreted)
        write(self._site, {Site.PATIENCE: 2**62})

    def entry_point(self) -> Callable[..., Any]:
        return types.MethodType(library.entry_point("enter", self._site, self), self._callees.root)

    def direct_entry_point(self, classes: tuple[type, ...], otherwise: Callable[..., Any]) -> Callable[..., Any]:
        """Takes the calls that have positional arguments of these classes, and runs no Python on the way."""
        return library.entry_point("enter_directly", self._site, self, self._callees.root, classes, otherwise)

    @property
    def direct_calls(self) -> int:
        return abi.read(self._site, Site.DIRECT_CALLS)

    def call(self, package: str, op: Op, callee: Any, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        """For the interpreter. A library is likely to call a function of the user's many times."""
        function = callers.function_of(callee)
        if op not in self._entry_points:
            given = (*arguments, *keywords.values())
            calls_back = bool(self._callees.stage_region) and any(
                type(each) is types.FunctionType and not self._callees.is_library(each) for each in given
            )
            site = self.new_site(Caller(package, explores=True, enters_libraries=calls_back))
            self._entry_points[op] = library.entry_point("enter", site, self)
        result = self._entry_points[op](callee, *arguments, **keywords)
        if type(function) is types.FunctionType:
            called = self.functions.get(self._callees.graphs.get(identity(function)))  # type: ignore[arg-type]
            is_staged = result is not None and function is RUN_REGION
            self.heat += HOT if is_staged or (called and called.is_hot) else 0
        return result

    def set_marks(self, marks: Marks | None) -> None:
        """With marks, the code says which line is running."""
        self.marks = marks
        for function in list(self.functions.values()):
            function.follow_marks()

    def offer_calls(self, function: types.FunctionType) -> StagedRegion | None:
        return self._callees.offer_calls(function)

    def note_interpreted(self, function: Function) -> None:
        """It is compiled before the next call from Python, so that a warm call needs no interpreter."""
        self._interpreted[function] = None
        write(self._site, {Site.REFRESH: self._refresh})

    def _compile_interpreted(self) -> None:
        """Much code that runs once is quicker in Python, whose bytecode is smaller, and would take long to compile."""
        write(self._site, {Site.REFRESH: 0})
        interpreted, self._interpreted = list(self._interpreted), {}
        cold = [each for each in interpreted if not (each.is_hot or each.versions or each in self._needed)]
        if sum(len(block.ops) for each in cold for block in each.interpreter.profile.reached) <= MOST_COLD_OPS:
            cold = []
        self._cold.difference_update(interpreted)
        for function in cold:
            self.leave_to_python(function)
        for function in interpreted:
            if function.interpreter.profile.work and function not in self._cold:
                function.compile()

    def leave_to_python(self, function: Function) -> bool:
        """Until it proves hot. False if it is too late for that."""
        if function in self._needed:
            return False
        self._cold.add(function)
        for entry in self._entries_to.pop(function.unit, []):
            if abi.read(entry, Entry.POINTER) == function.unit:
                write(entry, {Entry.KEY: Entry.EMPTY})
        return True

    def is_cold(self, graph: Graph) -> bool:
        return self.functions.get(graph) in self._cold

    def new_site(self, caller: Caller, address: int = 0, op: Op | None = None, unit: int = 0) -> int:
        address = address or self.memory.allocate(Site.SIZE)
        learn = given_more_frames(_FRAMES_TO_LEARN, self._learn, caller, address, op, itertools.count())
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
        if (
            function
            and function not in self._cold
            and isinstance(code, types.CodeType)
            and (version or not initializer)
        ):
            self._needed.add(function)
            return Target(callee, code, function.unit, initializer, version)
        return Target(callee, initializer=initializer)

    def _function(self, function: types.FunctionType, graph: Graph) -> Function:
        if graph not in self.functions:
            self.functions.setdefault(graph, Function(self, function, graph))
        return self.functions[graph]

    # Learning

    def _learn(self, caller: Caller, site: int, op: Op | None, turns: itertools.count[int], subject: object) -> None:
        if op and op.primitive in primitives.ATTRIBUTES:
            key, found = self.attribute(op, type(subject)) or (0, Found(0))
            needs_site = found.how == Attribute.PROPERTY
        else:
            with uncounted(self.marks):
                key, found = self._target(caller, site, op, subject)
            needs_site = found.value is not None
        if not key:
            write(site, {Site.PATIENCE: max(abi.read(site, Site.PATIENCE) - _COST_OF_NO_ANSWER, 0)})
            return
        entries = [site + Site.ENTRIES + place * Entry.SIZE for place in range(Site.ENTRY_COUNT)]
        empty = (each for each in entries if ctypes.c_int64.from_address(each).value == Entry.EMPTY)
        words: list[Any] = [
            key,
            found.how,
            found.number,
            found.pointer,
            self.memory.keep(found.value),
            needs_site and self.new_site(caller),
        ]
        entry = next(empty, None) or entries[-1 - next(turns) % len(entries)]
        (ctypes.c_int64 * len(words)).from_address(entry)[:] = words  # in one step, for other threads
        if found.pointer and not caller.explores:
            self._entries_to.setdefault(found.pointer, []).append(entry)

    def _key(self, callee: Any) -> int:
        if type(callee) is types.BuiltinFunctionType:
            return abi.read(id(callee), abi.CFunction.DEFINITION)
        return self.memory.keep(callee.__code__ if type(callee) is types.FunctionType else callee)

    def _target(self, caller: Caller, site: int, op: Op | None, callee: Any) -> tuple[int, Found]:
        """The key of a callee, or 0 if it is not to be remembered, and how to call it."""
        targets = library.addresses()
        if op and op.position and callers.looks_at_its_caller(callee):
            names = ctypes.cast(abi.read(abi.read(site, Site.UNIT), Unit.GLOBALS), ctypes.py_object).value
            return self._key(callee), Found(
                targets["through_stand_in"], value=callers.stand_in(callee, op.position, names)
            )
        if type(callee) is types.FunctionType:
            return self._key(callee), self._way_into(caller, site, callee)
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

    def _way_into(self, caller: Caller, site: int, callee: types.FunctionType) -> Found:
        """A library's function waits to be offered to staging, and then to be compiled. So does one that is cold."""
        targets, key, callees = library.addresses(), identity(callee), self._callees
        known = self.functions.get(callees.graphs.get(key))  # type: ignore[arg-type]
        is_library = callees.is_library(callee, caller.package)
        is_cold = known in self._cold and (is_library or not caller.explores)
        must_wait = is_cold or (is_library and not known and not caller.enters_libraries)
        if must_wait and (site, key, is_cold) not in self._waited:
            self._waited.add((site, key, is_cold))
            gains_little = is_cold and is_library and callees.stage_region  # since most of its time is NumPy's
            return Found(targets["foreign_for_now"], HOT_CYCLES * (10 if gains_little else 1))
        if not (graph := callees.graph_of(callee)):
            return Found(targets["foreign"])
        function = self._function(callee, graph)
        is_a_guess = is_library and not known and function.offer(is_a_guess=True)
        if (must_wait and not is_a_guess) or callee is callees.root:
            self._needed.add(function)
            self._cold.discard(function)
        return Found(targets["bind"], pointer=function.unit)


def _initializer(cls: type) -> types.FunctionType | None:
    """The `__init__` of a class, if calling the class does nothing else."""
    found = in_class(cls, "__init__")
    is_plain = in_class(type(cls), "__call__") is vars(type)["__call__"] and lookups.has_slot_of(
        cls, object, abi.Class.NEW
    )
    return found if is_plain and type(found) is types.FunctionType else None
