"""Reads from bytecode what a running instruction was given, so it needs no source."""

from __future__ import annotations

import bisect
import builtins
import dis
import functools
import inspect
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import Any, NamedTuple

UNKNOWN: Any = object()

_VARIABLES = ("LOAD_FAST", "LOAD_NAME", "LOAD_GLOBAL", "LOAD_DEREF", "STORE_FAST_LOAD_FAST")
_GIVE_NOTHING = (
    *("POP_", "STORE_", "DELETE_", "JUMP", "END_", "NOP", "NOT_TAKEN", "RESUME", "KW_NAMES", "EXTENDED_ARG"),
    *("MAKE_CELL", "COPY_FREE_VARS", "LIST_APPEND", "LIST_EXTEND", "SET_ADD", "SET_UPDATE", "MAP_ADD", "DICT_"),
)
_ENDS = ("JUMP_FORWARD", "JUMP_BACKWARD", "RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE")
_JUMPS = frozenset(dis.hasjrel)


class Expression(NamedTuple):
    """An instruction, with what it takes from the stack."""

    op: str
    argument: Any = None
    operands: tuple[Expression, ...] = ()

    @property
    def is_call(self) -> bool:
        return self.op in ("CALL", "CALL_KW", "CALL_FUNCTION_EX")

    def walk(self) -> Iterator[Expression]:
        yield self
        for operand in self.operands:
            yield from operand.walk()

    def value(self, frame: FrameType) -> Any:
        """What it stands for, if that can be told without running any code."""
        if self.op == "variable":
            scopes = (frame.f_locals, frame.f_globals, vars(builtins))
            return next((scope[self.argument] for scope in scopes if self.argument in scope), UNKNOWN)
        if self.op in ("LOAD_CONST", "LOAD_SMALL_INT"):
            return self.argument
        if self.op == "attribute":
            return inspect.getattr_static(self.operands[0].value(frame), self.argument, UNKNOWN)
        return UNKNOWN


_NULL = Expression("null")  # fills a place beside a function that is about to be called


def running(frame: FrameType) -> Expression:
    offsets, expressions = _expressions(frame.f_code)
    return expressions[bisect.bisect_right(offsets, frame.f_lasti) - 1]


@functools.lru_cache(256)
def _expressions(code: CodeType) -> tuple[list[int], list[Expression]]:
    """Runs the code once through, on a stack of expressions. Below what a handler has pushed, nothing is known."""
    instructions, expressions = list(dis.get_instructions(code)), []
    stack: list[Expression] | None = []
    jumped: dict[int, list[Expression]] = {}
    for instruction in instructions:
        stack = _merged(stack, jumped.pop(instruction.offset, None))
        if instruction.opcode in _JUMPS:
            other = stack.copy()
            _step(instruction, other, jumps=True)
            jumped[instruction.argval] = _merged(jumped.get(instruction.argval), other)
        expressions.append(_step(instruction, stack, jumps=False))
        stack = None if instruction.opname.startswith(_ENDS) else stack
    for place, instruction in enumerate(instructions):
        if instruction.opname == "PRECALL":  # in Python 3.11 it may make the call itself
            expressions[place] = next(each for each in expressions[place:] if each.is_call)
    return [instruction.offset for instruction in instructions], expressions


def _merged(stack: list[Expression] | None, other: list[Expression] | None) -> list[Expression]:
    if stack is None or other is None:
        return stack or other or []
    return [a if a is b else Expression("either", None, (a, b)) for a, b in zip(stack[::-1], other[::-1])][::-1]


def _step(instruction: dis.Instruction, stack: list[Expression], *, jumps: bool) -> Expression:
    name, argument = instruction.opname, instruction.argval
    effect = dis.stack_effect(instruction.opcode, instruction.arg, jump=jumps)

    def pop(count: int) -> tuple[Expression, ...]:
        taken = [stack.pop() if stack else Expression("unknown") for _ in range(count)]
        return tuple(each for each in reversed(taken) if each is not _NULL)

    if name == "PRECALL":
        return _NULL
    if name in ("COPY", "SWAP") and len(stack) >= argument:
        if name == "COPY":
            stack.append(stack[-argument])
        else:
            stack[-1], stack[-argument] = stack[-argument], stack[-1]
        return _NULL
    if name == "CALL":
        effect = -argument - 1
    depth = effect
    if name.startswith(_VARIABLES):
        names = argument if isinstance(argument, tuple) else (argument,)
        is_store = name.startswith("STORE_")
        made, pushed = (
            Expression(name, None, pop(is_store)),
            [Expression("variable", each) for each in names[is_store:]],
        )
        depth += is_store
    elif name in ("LOAD_ATTR", "LOAD_METHOD"):
        made = Expression("attribute", argument, pop(1))
        pushed, depth = [made], effect + 1
    elif name.startswith(_GIVE_NOTHING) or name == "PUSH_NULL":
        made, pushed = Expression(name, None, pop(-effect)), []
    elif name == "FOR_ITER":
        made = Expression(name, None, tuple(stack[-1:]))
        pop(-effect)
        pushed = [Expression("unknown")] * effect
    else:
        takes_one = name.startswith("UNPACK_")
        made = Expression(name, instruction.argrepr if name == "BINARY_OP" else argument, pop(takes_one or 1 - effect))
        pushed = [Expression("unknown")] * (effect + 1) if takes_one else [made] * max(effect, 1)
    stack += [_NULL] * (depth - len(pushed)) + pushed
    return made
