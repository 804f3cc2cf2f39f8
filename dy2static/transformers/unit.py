"""One function on its way through the passes, and the tree walk that the passes share."""

from __future__ import annotations

import collections
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import ClassVar

import gast

from dy2static.transformers import syntax
from dy2static.transformers.templates import Node, constant, load, place


@dataclass(eq=False)
class Scope:
    """The variables of a function, class, lambda or comprehension."""

    node: Node
    parent: Scope | None
    class_name: str | None  # of the class that mangles private names here
    parameters: set[str] = field(default_factory=set)
    locals: set[str] = field(default_factory=set)
    globals: set[str] = field(default_factory=set)
    nonlocals: set[str] = field(default_factory=set)
    captured: set[str] = field(default_factory=set)  # used by a closure, which may run at any time
    rebound_by_closures: set[str] = field(default_factory=set)
    deleted: set[str] = field(default_factory=set)  # by `del` or the end of a handler, here or in a closure
    read_by_helper: dict[str, set[str]] = field(default_factory=dict)  # for each comprehension's function

    @property
    def is_function(self) -> bool:
        return isinstance(self.node, syntax.FUNCTIONS)

    @property
    def is_class(self) -> bool:
        return isinstance(self.node, gast.ClassDef)

    def owner(self, name: str) -> Scope | None:
        """The scope that `name`, used here, is a variable of. None if it is outside the rewritten function."""
        scope: Scope | None = self
        while scope:
            if scope is self or not scope.is_class:
                if name in scope.globals:
                    return None
                if name in scope.locals:
                    return scope
            if any(parameter.name == name for parameter in getattr(scope.node, "type_params", ())):
                return scope
            scope = scope.parent
        return None


@dataclass(frozen=True)
class BlockState:
    """The locals that an outlined statement may assign, and those of them that matter afterwards."""

    names: frozenset[str]
    live: frozenset[str]


@dataclass(frozen=True)
class Junction:
    """A point from which flags, which liveness cannot follow, decide what runs next."""

    really_live: frozenset[str]
    loop: Node | None = None  # the loop that it stands before, if it is not a jump


class Unit:
    """A function's tree, the names made for it, and what each analysis has found."""

    def __init__(self, root: Node, class_name: str | None, free_names: tuple[str, ...]) -> None:
        self.root, self.class_name, self.free_names = root, class_name, free_names
        self._taken = {*free_names}
        for node in gast.walk(root):
            if isinstance(node, syntax.DECLARATIONS):
                self._taken.update(node.names)
            self._taken.add(getattr(node, "id", "") or syntax.spelled_binding(node) or getattr(node, "name", ""))
        self._counts: collections.Counter[str] = collections.Counter()
        self.generated: set[str] = set()
        self.operators = self.fresh("_jst")

        self.helpers: set[str] = set()  # generated functions that are called where they are named, and not kept
        self.scopes: dict[Node, Scope] = {}
        self.suspending: set[Node] = set()  # nodes that hold a yield or an await
        self.plain: set[Node] = set()  # `if` statements whose test cannot be symbolic
        self.stays_python: set[Node] = set()  # statements that cannot move into another function
        self.bookkeeping: set[Node] = set()  # generated `try` statements, and the `if` that ends a loop on its flags
        self.flags: set[str] = set()
        self.labels: dict[str, str] = {}  # what error messages call a generated variable
        self.junctions: dict[Node, Junction] = {}  # by the `pass` that holds the place
        self.states: dict[Node, BlockState] = {}
        self.accessors: dict[Node, Node] = {}  # the `State(...)` expression of an outlined statement

    def fresh(self, stem: str) -> str:
        """A name that neither the user's function nor an earlier pass uses."""
        name = stem
        while name in self._taken:
            self._counts[stem] += 1
            name = f"{stem}_{self._counts[stem] + 1}"
        self._taken.add(name)
        self.generated.add(name)
        return name

    def is_taken(self, name: str) -> bool:
        return name in self._taken

    def operator(self, name: str, at: Node) -> Node:
        return place(gast.Attribute(load(self.operators, at), name, gast.Load()), at)

    def hook(self, name: str, at: Node, *arguments: Node) -> Node:
        """A call of one of the operators. An argument that is not a node is a constant."""
        nodes = [value if isinstance(value, gast.AST) else constant(value, at) for value in arguments]
        return place(gast.Call(self.operator(name, at), nodes, []), at)

    def hook_statement(self, name: str, at: Node, *arguments: Node) -> Node:
        return place(gast.Expr(self.hook(name, at, *arguments)), at)

    def is_operator(self, node: Node) -> bool:
        return isinstance(node, gast.Attribute) and getattr(node.value, "id", None) == self.operators

    def is_outlined(self, node: Node) -> bool:
        stays = node in self.plain or node in self.stays_python or node in self.bookkeeping
        return isinstance(node, (gast.If, gast.While, gast.For)) and not stays

    def functions(self) -> list[Scope]:
        return [scope for scope in self.scopes.values() if scope.is_function]


class Pass:
    """A rewrite of the tree in place, like `ast.NodeTransformer`, that knows which scope it is in.

    It leaves annotations, type parameters and `match` patterns alone.
    """

    visits_expressions: ClassVar[bool] = True
    _UNTOUCHED = frozenset({"annotation", "type_params", "pattern", "ctx", "op", "ops"})

    def __init__(self, unit: Unit) -> None:
        self.unit = unit
        self.enclosing: list[Node] = []
        self._visitors: dict[type, Callable[[Node], Node]] = {}

    @classmethod
    def run(cls, unit: Unit) -> None:
        cls(unit).visit(unit.root)

    @property
    def scope(self) -> Scope:
        """The current scope. Thunks made after the analysis belong to the scope around them."""
        return next(self.unit.scopes[node] for node in reversed(self.enclosing) if node in self.unit.scopes)

    def visit(self, node: Node) -> Node:
        kind = type(node)
        if kind not in self._visitors:
            skipped = not issubclass(kind, gast.AST) or (issubclass(kind, gast.expr) and not self.visits_expressions)
            default = (lambda same: same) if skipped else self.generic_visit
            self._visitors[kind] = getattr(self, f"visit_{kind.__name__}", default)
        return self._visitors[kind](node)

    def visit_all(self, nodes: list[Node]) -> list[Node]:
        results: list[Node] = []
        for node in nodes:
            result = self.visit(node)
            results += result if isinstance(result, list) else [result]
        return results

    def visit_slots(self, slots: list[syntax.Slot]) -> None:
        for node, name in slots:
            value = getattr(node, name, None)
            if isinstance(value, list):
                setattr(node, name, self.visit_all(value))
            elif isinstance(value, gast.AST):
                setattr(node, name, self.visit(value))

    def generic_visit(self, node: Node) -> Node:
        if isinstance(node, syntax.SCOPES):
            self.visit_slots(syntax.outer_slots(node))
            self.enclosing.append(node)
            self.visit_scope(node)
            self.enclosing.pop()
        elif not isinstance(node, (gast.Name, gast.Constant, gast.TypeAlias)):
            self.visit_slots([(node, name) for name in node._fields if name not in self._UNTOUCHED])
        return node

    def visit_scope(self, node: Node) -> None:
        """Rewrite the inside of a definition, lambda or comprehension."""
        self.visit_slots(syntax.inner_slots(node))
