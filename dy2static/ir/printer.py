"""A Program as text for people to read."""

from __future__ import annotations

import itertools
import reprlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import PurePath

from dy2static.ir import primitives
from dy2static.ir.program import Block, Constant, Op, Program, Value
from dy2static.ir.types import TensorType


def format_program(program: Program) -> str:
    return "\n".join(_Printer().program(program))


def format_constant(constant: Constant) -> str:
    if not isinstance(constant.type, TensorType):
        return reprlib.repr(constant.data)
    return f"<{constant.type}>" if constant.type.is_array else str(constant.data)


def format_value(value: Value) -> str:
    return format_constant(value) if isinstance(value, Constant) else printable(str(value.name))


def format_settings(op: Op) -> list[str]:
    """The attrs that say something which an op's name and its results' types do not."""
    implied = ("kind", "fix", "function" if op.primitive is primitives.elementwise else "")
    return [f"{key}={_format_attr(attr)}" for key, attr in op.attrs.items() if key not in implied]


def format_call(op: Op, name_of: Callable[[Value], str]) -> str:
    name = op.attrs["function"] if op.primitive is primitives.elementwise else op.primitive.name
    return f"{name}({', '.join([*map(name_of, op.operands), *format_settings(op)])})"


def format_position(op: Op) -> str:
    return f"{PurePath(op.position.file).name}:{op.position.line}" if op.position else ""


def printable(name: str) -> str:
    return name if name.isprintable() else repr(name)


class _Printer:
    def __init__(self) -> None:
        self._names: dict[Value, str] = {}
        self._taken: set[str] = set()
        self._numbers = itertools.count()

    def program(self, program: Program) -> Iterator[str]:
        captured = f" captures ({self._declare(program.captured)})" if program.captured else ""
        yield f"program {printable(program.name)}({self._declare(program.inputs)}){captured}:"
        yield from (f"    # {self._name(value)} is {sharding}" for value, sharding in program.shardings.items())
        yield from self._block(program.body, 1, "return")

    def _block(self, block: Block, depth: int, ending: str = "yield") -> Iterator[str]:
        indent = "    " * depth
        for op in block.ops:
            yield indent + self._op(op)
            for number, inner in enumerate(op.blocks):
                if number:
                    yield f"{indent}else:"
                yield from self._block(inner, depth + 1)
        yield f"{indent}{ending} {', '.join(map(self._name, block.yields))}".rstrip()

    def _op(self, op: Op) -> str:
        text = format_call(op, self._name)
        if op.results:
            text = f"{self._declare(op.results)} = {text}"
        if op.blocks:
            params = op.blocks[0].params
            text += f" with {self._declare(params)}:" if params else ":"
        return f"{text}  # {format_position(op)}" if op.position else text

    def _declare(self, values: Iterable[Value]) -> str:
        return ", ".join(f"{self._name(value)}: {value.type}" for value in values)

    def _name(self, value: Value) -> str:
        if isinstance(value, Constant):
            return format_constant(value)
        if value not in self._names:
            name = value.name or ""
            while not name or name in self._taken:
                name = f"{value.name or ''}%{next(self._numbers)}"
            self._taken.add(name)
            self._names[value] = printable(name)
        return self._names[value]


def _format_attr(attr: object) -> str:
    if isinstance(attr, type):
        return attr.__name__
    if isinstance(attr, Program):
        return printable(attr.name)
    return repr(attr) if isinstance(attr, str) else str(attr)
