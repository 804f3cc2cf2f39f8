"""Lowers a whole function."""

from __future__ import annotations

import inspect
import sys
from types import FunctionType

from dy2static.objects.ir import primitives
from dy2static.objects.ir.graph import Block, Graph, Variable, reachable
from dy2static.objects.lowering.names import Captured, Definitions, Scope, builtins_of, parameter_names
from dy2static.objects.lowering.regions import Offers, Regions
from dy2static.transformers.source import Definition

_RESUMABLE = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


def lower(function: FunctionType, definitions: Definitions, offers: Offers) -> Graph:
    """Raises `ConversionError` for a function that has no source, or that object code cannot run."""
    definition, captured = definitions.of(function), Captured()
    while True:  # which variables need cells shows only when the closures are made
        known, lowering = len(captured), _Lowering(definitions, captured, Offers(offers.stage))
        lowering.write(function, definition)
        if len(captured) == known:
            break
    lowering.note_needs()
    if lowering.offers.needs:
        offers.needs = lowering.offers.needs
        (lowering := _Lowering(definitions, captured, offers)).write(function, definition)
    return lowering.graph()


class _Lowering(Regions):
    def write(self, function: FunctionType, definition: Definition) -> None:
        code, node = function.__code__, definition.node
        self.scope = Scope(node, function, definition.class_name)
        self.at(node)
        if code.co_flags & _RESUMABLE:
            self.refuse("A generator or a coroutine")
        if type(function.__globals__) is not dict or type(builtins_of(function)) is not dict:
            self.refuse("A function whose globals are not a plain dict")
        self._callee, self._parameters = Variable("<function>"), [Variable(name) for name in parameter_names(code)]
        self.run(self.open_function(self._callee, self._parameters))
        self.leave(primitives.return_, None)

    def graph(self) -> Graph:
        function, blocks = self.scope.function, _tidied(self.entry)
        code, variables = function.__code__, self.scope.variables
        named = [variables[name] for name in code.co_varnames + code.co_cellvars if name in variables]
        named = named[::-1] if sys.version_info >= (3, 14) else named
        names = self.builtins, function.__globals__, builtins_of(function)
        return Graph(code.co_qualname, self._callee, self._parameters, named, blocks, *names)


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
