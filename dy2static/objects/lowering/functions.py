"""Lowers a whole function."""

from __future__ import annotations

import inspect
from types import FunctionType

from dy2static.objects.ir import primitives
from dy2static.objects.ir.graph import Block, Graph, Variable, reachable
from dy2static.objects.lowering.generators import Generators
from dy2static.objects.lowering.names import Captured, Definitions, Scope, builtins_of, parameter_names
from dy2static.transformers.source import Definition

_RESUMABLE = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


def lower(function: FunctionType, definitions: Definitions) -> Graph:
    """Raises `ConversionError` for a function that has no source, or that object code cannot run."""
    definition, captured = definitions.of(function), Captured()
    while True:  # which variables need cells shows only when the closures are made
        known = len(captured)
        graph = _Lowering(definitions, captured).graph(function, definition)
        if len(captured) == known:
            return graph


class _Lowering(Generators):
    def graph(self, function: FunctionType, definition: Definition) -> Graph:
        code, node = function.__code__, definition.node
        self.scope = Scope(node, function, definition.class_name)
        self.at(node)
        if code.co_flags & _RESUMABLE:
            self.refuse("A generator or a coroutine")
        if type(function.__globals__) is not dict or type(builtins_of(function)) is not dict:
            self.refuse("A function whose globals are not a plain dict")
        callee, parameters = Variable("<function>"), [Variable(name) for name in parameter_names(code)]
        self.run(self.open_function(callee, parameters))
        self.leave(primitives.return_, None)
        blocks = _tidied(self.entry)
        return Graph(
            code.co_qualname, callee, parameters, blocks, self.builtins, function.__globals__, builtins_of(function)
        )


def _tidied(entry: Block) -> list[Block]:
    """The reachable blocks, without jumps to jumps."""

    def destination(block: Block) -> Block:
        passed = set()
        while len(block.ops) == 1 and len(block.targets) == 1 and block not in passed:
            passed.add(block)
            block = block.targets[0]
        return block

    for block in reachable(entry):
        block.targets = list(map(destination, block.targets))
    return reachable(entry)
