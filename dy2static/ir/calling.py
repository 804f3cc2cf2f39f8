"""Writes the Python for a call whose arguments hold `Operand`s, which is quicker than filling them in each time.

f, (Operand(0), [1, Operand(1)])   ->   lambda *data: c0(data[0], [c1, data[1]])
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from types import CodeType
from typing import Any

from dy2static.common.trees import CONTAINERS, entries, rebuilt
from dy2static.ir.host import Operand


class CallWriter:
    """`operand` gives the text for an operand's index. No text of the user's goes into the source."""

    def __init__(self, parameters: Sequence[str] = ("*data",)) -> None:
        self._parameters, self._names = ", ".join(parameters), dict[str, Any]()
        self.operand: Callable[[int], str] = "data[{}]".format

    def name(self, constant: Any) -> str:
        self._names[name := f"c{len(self._names)}"] = constant
        return name

    def tree(self, template: Any) -> str:
        """Lists and dicts are made anew, since the function might change them."""
        if type(template) is Operand:
            return self.operand(template.index)
        if not _varies(template):
            return self.name(template)
        if type(template) is dict:
            return f"{{{', '.join(f'{self.name(key)}: {self.tree(part)}' for key, part in template.items())}}}"
        parts = "".join(f"{self.tree(part)}, " for _, part in entries(template))
        if type(template) in (list, tuple):
            return f"[{parts}]" if type(template) is list else f"({parts})"
        return f"{self.name(rebuilt)}({self.name(template)}, [{parts}])"

    def call(self, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> str:
        arguments = [*map(self.tree, args), *([f"**{self.tree(dict(kwargs))}"] if kwargs else [])]
        return f"{self.name(function)}({', '.join(arguments)})"

    def giving(self, expression: str) -> Callable[..., Any]:
        made: Callable[..., Any] = eval(_code(self._parameters, expression), self._names)
        return made


def caller(function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Callable[..., Any]:
    """It takes the operands."""
    code = CallWriter()
    return code.giving(code.call(function, args, kwargs))


def _varies(template: Any) -> bool:
    return any(map(_varies, template)) if isinstance(template, tuple) else type(template) in (Operand, *CONTAINERS)


@functools.lru_cache(1024)
def _code(parameters: str, expression: str) -> CodeType:
    return compile(f"lambda {parameters}: {expression}", "<dy2static call>", "eval")
