"""Writes source for a function that has none, if it is one `return` of a simple expression.

Decorators make such wrappers with `exec`, to keep a signature. The text is believed only if it compiles to the same
code again, so this need not understand every instruction of every Python.
"""

from __future__ import annotations

import dis
import inspect
from types import CodeType

_SKIPPED = ("RESUME", "PUSH_NULL", "PRECALL", "NOP", "EXTENDED_ARG")
_NAMES = ("LOAD_FAST", "LOAD_FAST_BORROW", "LOAD_GLOBAL")


def recovered_lines(code: CodeType) -> list[str]:
    """A file with the function at its own line. It is empty if the function does more."""
    try:
        returned = _expression(code)
    except (LookupError, ValueError, TypeError):
        return []
    return [*["\n"] * (code.co_firstlineno - 1), f"def {code.co_name}({_parameters(code)}): return {returned}\n"]


def _parameters(code: CodeType) -> str:
    names, count = list(code.co_varnames), code.co_argcount + code.co_kwonlyargcount
    starred = iter(names[count:])
    rest = f"*{next(starred)}" if code.co_flags & inspect.CO_VARARGS else "*" if code.co_kwonlyargcount else ""
    others = f"**{next(starred)}" if code.co_flags & inspect.CO_VARKEYWORDS else ""
    only = [*names[: code.co_posonlyargcount], "/" if code.co_posonlyargcount else ""]
    usual, keywords = names[code.co_posonlyargcount : code.co_argcount], names[code.co_argcount : count]
    return ", ".join(filter(None, [*only, *usual, rest, *keywords, others]))


def _expression(code: CodeType) -> str:
    stack: list[str] = []
    keywords: tuple[str, ...] = ()
    constant = None

    def popped(count: int) -> list[str]:
        return [stack.pop() for _ in range(count)][::-1]

    for step in dis.get_instructions(code):
        name, count = step.opname, step.arg or 0
        if name in _NAMES:
            stack.append(step.argval)
        elif name.count("LOAD_FAST") == 2:
            stack += step.argval
        elif name in ("LOAD_CONST", "LOAD_SMALL_INT", "RETURN_CONST"):
            stack.append(repr(constant := step.argval))
        elif name in ("LOAD_ATTR", "LOAD_METHOD"):
            stack.append(f"{stack.pop()}.{step.argval}")
        elif name == "BUILD_TUPLE":
            stack.append(f"({''.join(f'{part}, ' for part in popped(count))})")
        elif name == "KW_NAMES":
            keywords = code.co_consts[count]
        elif name in ("CALL", "CALL_KW"):
            keywords = tuple(constant or ()) if name == "CALL_KW" and stack.pop() else keywords
            function, *given = popped(count + 1)
            labels = [""] * (count - len(keywords)) + [f"{keyword}=" for keyword in keywords]
            stack.append(f"{function}({', '.join(map(str.__add__, labels, given))})")
            keywords = ()
        elif name == "BINARY_OP":
            stack.append(f"({f' {step.argrepr} '.join(popped(2))})")
        elif name not in (*_SKIPPED, "RETURN_VALUE"):
            raise ValueError(name)
    (returned,) = stack
    return returned
