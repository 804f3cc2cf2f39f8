"""Offers a loop or a call to staging, as a function of what it needs. So array code stays as fast as a Program.

for step in range(n):       if the region is still in use:
    x = x - 0.1 * f(x)          x, = staged(f, n, x)
log(x)                      else: the loop, as object code
"""

from __future__ import annotations

import ast
import collections
import copy
import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from types import CellType, FunctionType
from typing import Any, Protocol

from dy2static.objects.ir import meanings, primitives
from dy2static.objects.ir.graph import Block, Variable, reachable
from dy2static.objects.ir.types import UNBOUND
from dy2static.objects.lowering.generators import Generators
from dy2static.objects.lowering.names import (
    FUNCTIONS,
    Captured,
    Definitions,
    Scope,
    bound_names,
    own_nodes,
    parameter_names,
)
from dy2static.transformers import source

Loop = ast.For | ast.While
_STAYS_IN_PLACE = (ast.Delete, ast.Global, ast.Nonlocal, ast.Yield, ast.YieldFrom, ast.ClassDef, ast.FunctionDef)
_NOT_YET = "\0dy2static: not yet assigned"  # a value that staging can hand back
_NEED_THEIR_FRAME = ("super", "globals")


class StagedRegion(Protocol):
    """`is_retired` once object code is the better way. It then gives None, having run nothing."""

    function: FunctionType
    is_retired: bool

    def __call__(self, *values: object) -> tuple[bool, Any] | None: ...
    def explain(self) -> str: ...


Stager = Callable[[FunctionType, str], StagedRegion]  # it is also told what to call the region


@dataclass
class Needs:
    """Of the function's own variables: those that a loop may read first, and those that it may hand on."""

    read: set[str] = field(default_factory=set)
    handed_on: set[str] = field(default_factory=set)


@dataclass
class Offers:
    """What one lowering of a function hands to the next, which then knows what each loop needs."""

    stage: Stager | None
    needs: dict[Loop, Needs] = field(default_factory=dict)
    staged: dict[Loop, StagedRegion] = field(default_factory=dict)


class _Region:
    """Takes and gives cells, since a variable may be unbound. `in_use` is emptied when the loop retires."""

    def __init__(self, loop: StagedRegion, must_be_bound: list[bool]) -> None:
        self._loop, self._must_be_bound, self.in_use = loop, must_be_bound, CellType(True)

    def run(self, *cells: CellType) -> tuple[object, ...] | None:
        """None if the loop has not run. Else whether it returned, and the value or the variables."""
        values = list(map(meanings.load_cell, cells))
        if any(must and value is UNBOUND for must, value in zip(self._must_be_bound, values)):
            return None
        outcome = self._loop(*(_NOT_YET if value is UNBOUND else value for value in values))
        if self._loop.is_retired:
            meanings.store_cell(self.in_use, UNBOUND)
        return outcome and (outcome if outcome[0] else (False, *map(_cell_for, outcome[1])))


RUN_REGION = _Region.run


def _cell_for(value: object) -> CellType:
    return CellType() if type(value) is str and value == _NOT_YET else CellType(value)


def _live_at(start: Block, stop: Block | None) -> dict[Block, set[Variable]]:
    """For each block on the way from `start` to `stop`, the variables that may be read before they are assigned."""
    blocks = reachable(start, stop)[::-1]
    live, has_changed = collections.defaultdict[Block, set[Variable]](set), True
    while has_changed:
        has_changed = False
        for block in blocks:
            always = live[block.handler] if block.handler else set()
            found = always.union(*(live[target] for target in block.targets))
            for op in reversed(block.ops):
                found -= {op.result} - always
                found.update(op.reads)
            has_changed |= found != live[block]
            live[block] = found
    return live


class _MarkReturns(ast.NodeTransformer):
    def visit_Return(self, node: ast.Return) -> ast.Return:
        marked = ast.Tuple([ast.Constant(True), node.value or ast.Constant(None)], ast.Load())
        return ast.fix_missing_locations(ast.copy_location(ast.Return(marked), node))


class Regions(Generators):
    def __init__(self, definitions: Definitions, captured: Captured, offers: Offers) -> None:
        super().__init__(definitions, captured)
        self.offers, self._spans = offers, list[tuple[Loop, Scope, Block, Block]]()

    def note_needs(self) -> None:
        """Call once the function is whole."""
        live = _live_at(self.entry, None) if self._spans else {}
        for node, scope, start, after in self._spans:
            needs, read = self.offers.needs.setdefault(node, Needs()), _live_at(start, after)[start]
            needs.read |= {name for name, variable in scope.variables.items() if variable in read}
            assigned = map(scope.mangled, bound_names([node]))
            needs.handed_on |= {name for name in assigned if scope.variables[name] in live[after]}

    def _can_offer(self, node: Loop) -> bool:
        """With a handler or a closure, the variables could be seen before the loop has ended."""
        scope, nodes = self.scope, list(ast.walk(node))
        if not self.offers.stage or self.handler or self._inlined or self.heat < 0:
            return False
        assigned = set(map(scope.mangled, bound_names([node])))
        shared = {name for name in assigned if name in scope.cells or name not in scope.variables}
        jumps_out = any(isinstance(each, (ast.Break, ast.Continue)) for each in own_nodes(node.orelse))
        needs_frame = any(isinstance(each, ast.Name) and each.id in _NEED_THEIR_FRAME for each in nodes)
        makes_closures = any(isinstance(each, FUNCTIONS) for each in nodes)
        return not (
            shared
            or jumps_out
            or needs_frame
            or makes_closures
            or any(isinstance(each, _STAYS_IN_PLACE) for each in nodes)
        )

    def _loop(self, node: Loop, lower: Callable[[], None]) -> None:
        start, after = Block(), Block()
        if self._can_offer(node):
            if node in self.offers.needs:
                self._offer(node, self.offers.needs[node], start, after)
            self._spans.append((node, self.scope, start, after))
        self.place(start)
        lower()
        self.place(after)

    def run_For(self, node: ast.For) -> None:
        self._loop(node, lambda: Generators.run_For(self, node))

    def run_While(self, node: ast.While) -> None:
        self._loop(node, lambda: Generators.run_While(self, node))

    def _offer(self, node: Loop, needs: Needs, start: Block, after: Block) -> None:
        scope, stage = self.scope, self.offers.stage
        assert stage
        # A closure's variable is passed by value, so nothing that the loop calls may assign it.
        if any(name in self._nonlocal_names() for name in needs.read & scope.cells):
            return
        own, handed_on = sorted(needs.read | needs.handed_on), sorted(needs.handed_on)
        if node not in self.offers.staged:
            label = f"loop at line {node.lineno} of {scope.function.__code__.co_qualname}"
            self.offers.staged[node] = stage(self._outlined(node, own, handed_on), label)
        region = _Region(self.offers.staged[node], [name in needs.read for name in own])
        self.require(self.emit(primitives.is_bound, self.emit(primitives.load_cell, region.in_use)), start)
        cells = [
            scope.variables[name] if name in scope.cells else self.emit(primitives.new_cell, scope.variables[name])
            for name in own
        ]
        outcome = self.call(region.run, *cells)
        self.require(self.emit(primitives.not_, self.emit(primitives.is_, outcome, None)), start)
        with self.when(self.emit(primitives.truth, self.emit(primitives.get_item, outcome, 0))):
            self.leave(primitives.return_, self.emit(primitives.get_item, outcome, 1))
        for place, name in enumerate(handed_on, 1):
            self.store(name, self.emit(primitives.load_cell, self.emit(primitives.get_item, outcome, place)))
        self.jump(after)

    def _nonlocal_names(self) -> set[str]:
        """Those that any function in the same top-level statement may assign."""
        top = self.definitions.of(self.scope.function).top
        declarations = (each for each in ast.walk(top) if isinstance(each, ast.Nonlocal))
        return {self.scope.mangled(name) for each in declarations for name in each.names}

    def _outlined(self, node: Loop, parameters: list[str], results: list[str]) -> FunctionType:
        ending = f"return False, ({''.join(f'{name}, ' for name in results)})"
        body = [_MarkReturns().visit(copy.deepcopy(node))]
        return _region(self.scope.function, self.scope.class_name, node, parameters, body, ending)


def call_as_region(function: FunctionType, node: ast.AST) -> FunctionType:
    """It takes the callee, which may be any closure of this function's code, and a value for each of its parameters."""
    code, names = function.__code__, list(parameter_names(function.__code__))
    given, named = names[: code.co_argcount], names[code.co_argcount :]
    keywords, stars = named[: code.co_kwonlyargcount], named[code.co_kwonlyargcount :]
    given += [f"*{stars.pop(0)}"] if code.co_flags & inspect.CO_VARARGS else []
    given += [f"{name}={name}" for name in keywords] + [f"**{name}" for name in stars]
    callee = "_".join(["callee", *names])
    return _region(function, None, node, [callee, *names], [], f"return True, {callee}({', '.join(given)})")


def _region(
    function: FunctionType, class_name: str | None, node: ast.AST, parameters: list[str], body: list[Any], ending: str
) -> FunctionType:
    """A function that seems to be at this node of another."""
    code, tree = (
        function.__code__,
        ast.parse(f"class {class_name or '_'}:\n def region({', '.join(parameters)}): {ending}"),
    )
    for each in ast.walk(tree):
        ast.copy_location(each, node)
    outlined: Any = tree.body[0].body[0]  # type: ignore[attr-defined]
    outlined.body[:0] = body
    compiled = source.compile_quietly(tree, code.co_filename, code.co_flags & source.FUTURE_FLAGS)
    made = next(each for each in source.nested_codes(compiled) if each.co_name == "region")
    made = made.replace(co_name=code.co_name, co_qualname=code.co_qualname)
    outlined.name = code.co_name if code.co_name.isidentifier() else "region"
    source.outlined[made] = source.Definition(outlined, class_name, outlined)
    return FunctionType(made, function.__globals__)
