"""What the interpreter has seen a function do. Native code is compiled for that, and comes back for anything else."""

from __future__ import annotations

import types
from dataclasses import dataclass, field
from typing import NamedTuple

from dy2static.objects.ir.graph import Block, Op, Variable
from dy2static.objects.ir.meanings import in_class
from dy2static.objects.ir.types import Method, Type, type_of


class Callee(NamedTuple):
    """What a call has called, without the data that a closure or a bound method holds."""

    function: object  # a C function, a method descriptor or a class; or the code of a Python function
    globals_id: int = 0
    is_bound: bool = False


def describe(callee: object) -> Callee | None:
    if type(callee) is Method:
        return describe(callee.function)
    if type(callee) is types.FunctionType:
        return Callee(callee.__code__, id(callee.__globals__))
    if type(callee) is types.MethodType and type(callee.__func__) is types.FunctionType:
        return Callee(callee.__func__.__code__, id(callee.__func__.__globals__), is_bound=True)
    if type(callee) is types.BuiltinFunctionType and type(callee.__self__) is not types.ModuleType:
        descriptor = in_class(type(callee.__self__), callee.__name__)
        return Callee(descriptor, is_bound=True) if type(descriptor) is types.MethodDescriptorType else None
    return Callee(callee) if type(callee) in (types.BuiltinFunctionType, types.MethodDescriptorType, type) else None


@dataclass
class Profile:
    types: dict[Op | Variable, Type] = field(default_factory=dict)  # of results and of parameters
    classes: dict[Op, type | None] = field(default_factory=dict)  # of an attribute's owner, or None for several
    callees: dict[Op, Callee | None] = field(default_factory=dict)
    reached: set[Block] = field(default_factory=set)
    missed: set[Op] = field(default_factory=set)  # those that native code's quick cases did not cover
    work: int = 0  # ops interpreted since the function was last compiled

    def copy(self) -> Profile:
        """Other threads may be adding to the original."""
        return Profile(dict(self.types), dict(self.classes), dict(self.callees), set(self.reached), set(self.missed))

    def see(self, where: Op | Variable, value: object) -> None:
        found, before = type_of(value), self.types.get(where)
        if before is not found:
            self.types[where] = found if before is None else before | found

    def see_owner(self, op: Op, owner: object) -> None:
        if self.classes.setdefault(op, type(owner)) is not type(owner):
            self.classes[op] = None

    def see_callee(self, op: Op, callee: object) -> None:
        found = describe(callee)
        before = self.callees.setdefault(op, found)
        if not (found and before and found.function is before.function and found[1:] == before[1:]):
            self.callees[op] = None
