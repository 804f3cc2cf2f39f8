"""Writes LLVM text, with loops and branches as Python blocks.

Constants fold as Python ints. An instruction without effects is shared with an equal one, and goes in the outermost
loop that has its operands, so LLVM needs few passes afterwards. Values leave a loop or branch through a `Variable`.

Before:  for i in code.loop(0, n):          After:  %offset = mul i64 %k, 8
             code.store(x, p + k * 8 + i)           %row = getelementptr i8, ptr %p, i64 %offset
                                                    loop: ... store double %x, ptr (%row + %i)
"""

from __future__ import annotations

import contextlib
import itertools
import re
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

Int: TypeAlias = "int | Val"
Flag: TypeAlias = "bool | Val"

WORD = 8
_LOCAL_STEM = re.compile(r"%v\d+")
_LOCAL = re.compile(r"%v(\d+)(?:\.\d+)?")
_VECTOR = re.compile(r"<\d+ x ")
_LEAVE_ALONE = '!0 = distinct !{!0, !{!"llvm.loop.disable_nonforced"}}'  # a loop that is vectorised already
_RARELY = ', !prof !{!"branch_weights", i32 1, i32 2000}'
_USUALLY = ', !prof !{!"branch_weights", i32 50, i32 1}'


class Field(NamedTuple):
    offset: int
    type: str = "i64"


class Val:
    """An LLVM value. The operators are those of signed integers, pointers and flags; a `Field` indexes a pointer."""

    __slots__ = ("code", "depth", "text", "type")

    def __init__(self, code: Emitter, type: str, text: str, depth: int = 0) -> None:
        self.code, self.type, self.text, self.depth = code, type, text, depth

    def __str__(self) -> str:
        return f"{self.type} {self.text}"

    def __bool__(self) -> bool:
        raise TypeError("this value is known only at run time")

    @property
    def folded(self) -> Int:
        """A Python int, if this is an integer constant."""
        return int(self.text) if self.text.lstrip("-").isdigit() else self

    def __add__(self, other: Int) -> Val:
        if other == 0:
            return self
        if self.type == "ptr":
            offset = self.code.lift(other)
            return self.code.pure("ptr", f"getelementptr i8, {self}, {offset}", self, offset)
        return self.code.binary("add", self, other)

    def __mul__(self, other: Int) -> Int:
        return 0 if other == 0 else self if other == 1 else self.code.binary("mul", self, other)

    def __and__(self, other: Int) -> Val:
        return self if other is True else self.code.binary("and", self, other)

    def __or__(self, other: Int) -> Val:
        return self if other is False else self.code.binary("or", self, other)

    __radd__, __rmul__, __rand__, __ror__ = __add__, __mul__, __and__, __or__

    def __sub__(self, other: Int) -> Val:
        return self + -other if isinstance(other, int) else self.code.binary("sub", self, other)

    def __rsub__(self, other: int) -> Val:
        return self.code.binary("sub", other, self)

    def __floordiv__(self, other: Int) -> Val:
        """For a dividend that is not negative and a positive divisor."""
        return self if other == 1 else self.code.binary("udiv", self, other)

    def __rfloordiv__(self, other: int) -> Val:
        return self.code.binary("udiv", other, self)

    def __invert__(self) -> Val:
        return self.code.binary("xor", self, -1)

    def __lt__(self, other: Int) -> Val:
        return self.code.compare("slt", self, other)

    def __le__(self, other: Int) -> Val:
        return self.code.compare("sle", self, other)

    def __gt__(self, other: Int) -> Val:
        return self.code.compare("sgt", self, other)

    def __ge__(self, other: Int) -> Val:
        return self.code.compare("sge", self, other)

    def equals(self, other: Int) -> Val:
        return self.code.compare("eq", self, other)

    def differs(self, other: Int) -> Val:
        return self.code.compare("ne", self, other)

    def __getitem__(self, member: Field) -> Val:
        return self.code.load(member.type, self + member.offset)

    def __setitem__(self, member: Field, value: Int) -> None:
        self.code.store(self.code.lift(value, member.type), self + member.offset)


class Variable:
    """A mutable value, which LLVM keeps in a register."""

    def __init__(self, code: Emitter, type: str, initial: Int | None = None) -> None:
        self._pointer, self._field = code.reserve(type), Field(0, type)
        if initial is not None:
            self.value = initial

    @property
    def value(self) -> Val:
        return self._pointer[self._field]

    @value.setter
    def value(self, value: Int) -> None:
        self._pointer[self._field] = value


@dataclass(frozen=True, eq=False)
class Template:
    """Instructions to paste. In the format strings, `{0}` is a stem for new names and the operands follow."""

    body: str
    results: tuple[tuple[str, str], ...]  # each one's type and text
    needs: dict[str, str]  # the declarations and definitions that the body refers to


@dataclass
class _Scope:
    floor: int  # the outermost scope that arithmetic may move to
    load_floor: int  # the same for a load, which must not run where it would not have
    lines: list[str] = field(default_factory=list)
    keys: list[Hashable] = field(default_factory=list)


@dataclass
class _Function:
    depth: int
    allocas: list[str] = field(default_factory=list)
    known: dict[Hashable, tuple[Val, ...]] = field(default_factory=dict)


@dataclass
class Outlined:
    """A function of a closure and two integers. `function` and `closure` are set once its block has ended."""

    arguments: Sequence[Val]
    function: Val = field(init=False)
    closure: Val = field(init=False)


class Emitter:
    """One LLVM module."""

    def __init__(self) -> None:
        self.symbols: dict[str, int] = {}  # addresses to link against, which stay out of the text
        self.globals = {"!0": _LEAVE_ALONE}
        self.hot: set[str] = set()  # the functions that are worth all of LLVM's passes
        self._declarations: dict[str, str] = {}  # of the functions defined here
        self._scopes = [_Scope(0, 0)]
        self._functions: list[_Function] = []
        self._serials = itertools.count()
        self._types: dict[str, str] = {}
        self._shared: dict[str, str] = {}
        self._regions: dict[Hashable, int] = {}
        self._region = ""

    def text(self, *, hot: bool = False) -> str:
        """A module that defines the hot functions, or else the others. Empty if there are none."""
        elsewhere = {name: line for name, line in self._declarations.items() if (name in self.hot) != hot}
        if len(elsewhere) == len(self._declarations):
            return ""
        return "\n".join((self.globals | elsewhere).values()).replace("^%", "")

    # Values

    def name(self) -> str:
        return f"%v{next(self._serials)}"

    def lift(self, value: Int, type: str | None = None) -> Val:
        if isinstance(value, Val):
            return value
        type = type or ("i1" if isinstance(value, bool) else "i64")
        if type.startswith("<"):
            return Val(self, type, f"splat ({type.split(' x ')[1][:-1]} {int(value)})")
        return Val(self, type, "null" if type == "ptr" else str(int(value)))

    def symbol(self, name: str, address: int | None = None) -> Val:
        """The address of something defined elsewhere, or of a function of this module."""
        if address is not None:
            self.symbols[name] = address
            self.globals.setdefault(name, f'@"{name}" = external global i8')
        return Val(self, "ptr", f'@"{name}"')

    def constant_bytes(self, data: bytes) -> Val:
        escaped = "\\" + data.hex("\\") if data else ""
        definition = f'private unnamed_addr constant [{len(data)} x i8] c"{escaped}", align 64'
        name = self._shared.setdefault(definition, f"constant.{len(self._shared)}")
        self.globals[name] = f'@"{name}" = {definition}'
        return self.symbol(name)

    def _new(self, type: str, text: str, depth: int) -> Val:
        self._types[text] = type
        return Val(self, type, text, depth)

    def line(self, text: str) -> None:
        self._scopes[-1].lines.append(text)

    def effect(self, type: str, text: str, depth: int | None = None) -> Val:
        depth = len(self._scopes) - 1 if depth is None else depth
        result = self._new(type, self.name(), depth)
        self._scopes[depth].lines.append(f"{result.text} = {text}")
        return result

    def pure(self, type: str, text: str, *operands: Val) -> Val:
        known = self._functions[-1].known
        if text not in known:
            depth = max([self._scopes[-1].floor, *[operand.depth for operand in operands]])
            known[text] = (self.effect(type, text, depth),)
            self._scopes[depth].keys.append(text)
        return known[text][0]

    def expand(self, template: Template, operands: Sequence[Val]) -> tuple[Val, ...]:
        texts = [operand.text for operand in operands]
        key, known = (template, *texts), self._functions[-1].known
        if key not in known:
            depth, stem = max([self._scopes[-1].floor, *[operand.depth for operand in operands]]), self.name()
            self.globals.update(template.needs)
            self._scopes[depth].lines.append(template.body.format(stem, *texts))
            self._scopes[depth].keys.append(key)
            known[key] = tuple(self._new(type, text.format(stem, *texts), depth) for type, text in template.results)
        return known[key]

    def _pair(self, a: Int, b: Int) -> tuple[Val, Val]:
        type = a.type if isinstance(a, Val) else b.type if isinstance(b, Val) else None
        return self.lift(a, type), self.lift(b, type)

    def binary(self, instruction: str, a: Int, b: Int) -> Val:
        a, b = self._pair(a, b)
        if instruction in ("add", "mul") and a.text > b.text:
            a, b = b, a
        return self.pure(a.type, f"{instruction} {a}, {b.text}", a, b)

    def compare(self, relation: str, a: Int, b: Int) -> Val:
        a, b = self._pair(a, b)
        type = f"{a.type.split(' x ')[0]} x i1>" if a.type.startswith("<") else "i1"
        return self.pure(type, f"{'f' if a.type.endswith(_FLOATS) else 'i'}cmp {relation} {a}, {b.text}", a, b)

    def equal(self, a: Int, b: Int) -> Flag:
        return a == b if a is b or (isinstance(a, int) and isinstance(b, int)) else self.compare("eq", a, b)

    def select(self, test: Flag, a: Int, b: Int, *, is_unpredictable: bool = False) -> Val:
        a, b = self._pair(a, b)
        if isinstance(test, bool) or a is b:
            return b if test is False else a
        hint = ", !unpredictable !{}" * is_unpredictable  # or LLVM may turn it into a branch
        return self.pure(a.type, f"select {test}, {a}, {b}{hint}", test, a, b)

    def minimum(self, a: Int, b: Int) -> Int:
        return min(a, b) if isinstance(a, int) and isinstance(b, int) else self.select(a < b, a, b)

    def maximum(self, a: Int, b: Int) -> Int:
        return max(a, b) if isinstance(a, int) and isinstance(b, int) else self.select(a > b, a, b)

    def product(self, factors: Sequence[Int], limit: int) -> Int:
        """The product of lengths, or `limit` if that is smaller."""
        total: Int = 1
        for factor in sorted(factors, key=lambda factor: isinstance(factor, Val)):
            if isinstance(factor, int) or total == 1:
                total = self.minimum(total * factor, limit)
            else:
                total = self.minimum(self._saturating_product(*self._pair(total, factor)), limit)
        return total

    def _saturating_product(self, a: Val, b: Val) -> Val:
        pair = self.intrinsic("{i64, i1}", "smul.with.overflow.i64", a, b)
        product, overflows = (
            self.pure(type, f"extractvalue {pair}, {i}", pair) for i, type in enumerate(("i64", "i1"))
        )
        return self.select(overflows, 2**63 - 1, product)

    def convert(self, instruction: str, value: Val, type: str) -> Val:
        return value if value.type == type else self.pure(type, f"{instruction} {value} to {type}", value)

    # Memory

    def reserve(self, type: str, alignment: int = 0, name: str | None = None) -> Val:
        """Room on the stack, which lasts as long as the function runs."""
        function = self._functions[-1]
        pointer = self._new("ptr", name or self.name(), function.depth)
        function.allocas.append(f"{pointer.text} = alloca {type}{f', align {alignment}' if alignment else ''}")
        return pointer

    def workspace(self, type: str, number: int = 0) -> Val:
        """Room on the stack that is the same each time it is asked for."""
        known = self._functions[-1].known
        if (type, number) not in known:
            known[type, number] = (self.reserve(type, 32),)
        return known[type, number][0]

    def load(self, type: str, pointer: Val, *, movable: bool = False) -> Val:
        """A `movable` load reads the same in every iteration of the loops that are open, back to the last `fence`."""
        depth = max(self._scopes[-1].load_floor, pointer.depth) if movable else None
        return self.effect(type, f"load {type}, {pointer}, align 1{self._region}", depth)

    def store(self, value: Val, pointer: Val, *, is_volatile: bool = False) -> None:
        self.line(f"store {'volatile ' * is_volatile}{value}, {pointer}, align 1{self._region}")

    @contextlib.contextmanager
    def region(self, key: Hashable) -> Iterator[None]:
        """Loads and stores within this block never touch what those of a block with another key do."""
        node = f'!{{!"{self._regions.setdefault(key, len(self._regions))}", !{{!"arrays"}}, i64 0}}'
        outer, self._region = self._region, f", !tbaa !{{{node}, {node}, i64 0}}"
        yield
        self._region = outer

    # Calls

    def _call_text(self, returns: str, callee: str | Val, arguments: Sequence[Int]) -> str:
        values = [self.lift(argument) for argument in arguments]
        if isinstance(callee, str):
            types = ", ".join(value.type for value in values)
            self.globals.setdefault(callee, f'declare {returns} @"{callee}"({types}) nounwind')
            callee = self.symbol(callee)
        return f"call {returns} {callee.text}({', '.join(map(str, values))})"

    def call(self, returns: str, callee: str | Val, *arguments: Int) -> Val:
        return self.effect(returns, self._call_text(returns, callee, arguments))

    def run(self, callee: str | Val, *arguments: Int) -> None:
        self.line(self._call_text("void", callee, arguments))

    def intrinsic(self, returns: str, name: str, *arguments: Val) -> Val:
        return self.pure(returns, self._call_text(returns, f"llvm.{name}", arguments), *arguments)

    # Control flow

    @contextlib.contextmanager
    def _scope(self, *, stops_arithmetic: bool, stops_loads: bool) -> Iterator[None]:
        outer, depth = self._scopes[-1], len(self._scopes)
        scope = _Scope(depth if stops_arithmetic else outer.floor, depth if stops_loads else outer.load_floor)
        self._scopes.append(scope)
        yield
        self._scopes.pop()
        for key in scope.keys:
            del self._functions[-1].known[key]
        outer.lines += scope.lines

    def fence(self) -> contextlib.AbstractContextManager[None]:
        """A block that loads do not move out of."""
        return self._scope(stops_arithmetic=False, stops_loads=True)

    def place(self, label: str) -> None:
        self.line(f"br label {label}\n^{label}:")

    def leave(self, terminator: str) -> None:
        self.line(f"{terminator}\n^{self.name()}:")

    def return_(self, value: Int | None = None, type: str | None = None) -> None:
        self.leave("ret void" if value is None else f"ret {self.lift(value, type)}")

    def return_if(self, test: Flag, value: Int | None = None, *, rarely: bool = False) -> None:
        with self.when(test, rarely=rarely):
            self.return_(value)

    def jump_if(self, test: Flag, label: str, *, rarely: bool = False) -> None:
        if test is not False:
            onward = self.name()
            self.line(f"br {self.lift(test)}, label {label}, label {onward}{_RARELY if rarely else ''}\n^{onward}:")

    @contextlib.contextmanager
    def when(self, test: Flag, *, rarely: bool = False, speculate: bool = False) -> Iterator[None]:
        inside, after = self.name(), self.name()
        with self._scope(stops_arithmetic=not speculate, stops_loads=True):
            self.line(f"br {self.lift(test)}, label {inside}, label {after}{_RARELY if rarely else ''}\n^{inside}:")
            yield
            self.place(after)

    def branches(self, test: Flag, *, usually: bool = False) -> Iterator[bool]:
        """Gives True for the code to run if the test holds, and False for the other; a constant gives only itself."""
        if isinstance(test, bool):
            yield test
            return
        labels, after = {True: self.name(), False: self.name()}, self.name()
        self.line(f"br {self.lift(test)}, label {labels[True]}, label {labels[False]}{_USUALLY * usually}")
        for side, label in labels.items():
            with self._scope(stops_arithmetic=True, stops_loads=True):
                self.line(f"^{label}:")
                yield side
                self.line(f"br label {after}")
        self.line(f"^{after}:")

    @contextlib.contextmanager
    def repeat(self) -> Iterator[str]:
        """An endless loop. Gives the label after it, to jump to."""
        top, after = self.name(), self.name()
        with self._scope(stops_arithmetic=False, stops_loads=True):
            self.place(top)
            yield after
            self.line(f"br label {top}\n^{after}:")

    def loop(self, begin: Int, end: Int, step: Int = 1, *, unroll: int = 1) -> Iterator[Int]:
        """Like `range`. A constant range of at most `unroll` iterations is written out."""
        if isinstance(begin, int) and isinstance(end, int) and isinstance(step, int):
            indices = range(begin, end, step)
            yield from indices if len(indices) <= unroll else self._counted(begin, end, step)
        else:
            with self.when(begin < end, speculate=True):
                yield from self._counted(begin, end, step)

    def _counted(self, begin: Int, end: Int, step: Int) -> Iterator[Val]:
        before, top, latch, after, following = (self.name() for _ in range(5))
        with self._scope(stops_arithmetic=False, stops_loads=False):
            self.place(before)
            self.place(top)
            index = self.effect("i64", f"phi i64 [{self.lift(begin).text}, {before}], [{following}, {latch}]")
            yield index
            self.place(latch)
            self.line(f"{following} = add nsw {index}, {self.lift(step).text}")
            more = self.effect("i1", f"icmp slt i64 {following}, {self.lift(end).text}")
            self.line(f"br {more}, label {top}, label {after}, !llvm.loop !0\n^{after}:")

    # Functions

    @contextlib.contextmanager
    def _body(self, types: Sequence[str], lines: list[str]) -> Iterator[list[Val]]:
        depth = len(self._scopes)
        self._scopes.append(_Scope(depth, depth))
        self._functions.append(_Function(depth))
        yield [self._new(type, self.name(), depth) for type in types]
        lines += self._functions.pop().allocas + self._scopes.pop().lines

    @contextlib.contextmanager
    def function(self, name: str, returns: str, *types: str) -> Iterator[list[Val]]:
        lines: list[str] = []
        with self._body(types, lines) as arguments:
            yield arguments
        lines.append("ret void" if returns == "void" else "unreachable")
        parameters = f"({', '.join(map(str, arguments))}) nounwind {{"
        self._define(f'{returns} @"{name}"', name, "\n".join([parameters, *lines, "}"]))

    def _define(self, heading: str, name: str, rest: str) -> None:
        # LLVM would spill vectors at any multiple of 16, and one that straddles two pages slows a loop by a quarter.
        aligned = rest.replace(" {", " alignstack(64) {", 1) if _VECTOR.search(rest) else rest
        self.globals[name] = f"define {heading}{aligned}"
        if not heading.startswith("internal"):  # of those, each module has its own
            self._declarations[name] = f"declare {heading}{rest.partition(' {')[0]}"

    @contextlib.contextmanager
    def outlined(self, *, is_hot: bool = False) -> Iterator[Outlined]:
        """A function that may use the values in scope here. Equal ones are defined once."""
        lines: list[str] = []
        first = next(self._serials)
        with self._body(("ptr", "i64", "i64"), lines) as (closure, *arguments):
            outlined = Outlined(arguments)
            yield outlined
        body = "\n".join(lines)
        captured = list(dict.fromkeys(found[0] for found in _LOCAL.finditer(body) if int(found[1]) < first))
        layout = f"{{{', '.join(self._types[name] for name in captured)}}}"
        outlined.closure = self.reserve(layout)
        entry = []
        for number, name in enumerate(captured):
            type, inner = self._types[name], self.name()
            member = f"getelementptr {layout}, ptr %s, i32 0, i32 {number}"
            self.line(f"store {type} {name}, {self.effect('ptr', member % outlined.closure.text)}")
            entry.append(f"{inner} = {member % closure.text}\n{name} = load {type}, ptr {inner}")
        heading = f"({closure}, {', '.join(map(str, arguments))}) nounwind noinline {{"
        names: dict[str, str] = {}
        definition = _LOCAL_STEM.sub(
            lambda found: names.setdefault(found[0], f"%v{len(names)}"),
            "\n".join([heading, *entry, body, "ret void\n}"]),
        )
        name = self._shared.setdefault(definition, f"kernel.{len(self._shared)}")
        self._define(f'hidden void @"{name}"', name, definition)
        if is_hot:
            self.hot.add(name)
        outlined.function = self.symbol(name)


_FLOATS = ("float", "double", "float>", "double>")
