"""Turns a function into the source that syntax.py accepts, and finds what it reads from outside.

def f(node: Node, k=2):                     def f(node, k):
    return np.linalg.norm(node.at)              return np_linalg_norm(__own__(node).at)
"""

from __future__ import annotations

import ast
import builtins
import copy
import dis
import inspect
import types
from dataclasses import dataclass, field
from typing import NoReturn

from dy2static.common.errors import ConversionError, Position
from dy2static.export.sources import names, syntax
from dy2static.transformers.source import find_definition, nested_codes, position_of

_PROVIDED = (*names.BUILTINS, "type", syntax.FIELD_GUARD, syntax.SPECIAL_GUARD)


@dataclass
class Rewritten:
    """Each value has the position of its first use. `guarded` and `stored` are the names of attributes."""

    tree: ast.AST
    position: Position
    text: str = ""
    globals: dict[str, tuple[object, Position]] = field(default_factory=dict)
    cells: dict[str, tuple[types.CellType, Position]] = field(default_factory=dict)
    guarded: dict[str, Position] = field(default_factory=dict)
    stored: set[str] = field(default_factory=set)


def rewrite(function: types.FunctionType) -> Rewritten:
    definition = find_definition(function)
    node, owner = copy.deepcopy(definition.node), definition.class_name or "_"
    node.args.defaults, node.args.kw_defaults = [], [None] * len(node.args.kwonlyargs)  # they are saved as values
    vars(node).update(decorator_list=[])
    rewriter = _Rewriter(function, owner, found := Rewritten(node, position_of(function.__code__)))
    for fault in syntax.faults(rewriter.visit(node)):
        rewriter.refuse(*fault)
    if "__class__" in rewriter.cells:  # for `super()`
        found.cells["__class__"] = rewriter.cells["__class__"], found.position
    tree = ast.parse(f"class {owner}:\n def scope({', '.join(found.cells)}): pass")
    body: list[ast.stmt] = [ast.Expr(node) if isinstance(node, ast.Lambda) else node]
    if not isinstance(node, ast.Lambda) and rewriter.mangled(node.name) not in found.cells:
        body.insert(0, ast.Global([node.name]))
    tree.body[0].body[0].body = body  # type: ignore[attr-defined]
    found.text = ast.unparse(tree)
    return found


class _Rewriter(ast.NodeTransformer):
    def __init__(self, function: types.FunctionType, owner: str, found: Rewritten) -> None:
        self._function, self._prefix, self._found = function, owner.lstrip("_"), found
        codes = list(nested_codes(function.__code__))
        self.cells = dict(zip(function.__code__.co_freevars, function.__closure__ or ()))
        self._locals = {name for code in codes for name in code.co_varnames + code.co_cellvars}
        self._globals = {op.argval for code in codes for op in dis.get_instructions(code) if "_GLOBAL" in op.opname}

    def _at(self, line: int) -> Position:
        return Position(self._found.position.file, line, self._found.position.function)

    def refuse(self, line: int, what: str, fix: str) -> NoReturn:
        raise ConversionError(f"{what} cannot be saved.", fix, self._at(line))

    def mangled(self, name: str) -> str:
        is_private = self._prefix and name.startswith("__") and not name.endswith("__")
        return f"_{self._prefix}{name}" if is_private else name

    def generic_visit(self, node: ast.AST) -> ast.AST:
        """Without annotations, which would need `typing`."""
        annotation = ast.Constant(None) if isinstance(node, ast.AnnAssign) else None
        blank: dict[str, object] = {"annotation": annotation, "returns": None, "type_params": []}
        vars(node).update({name: each for name, each in blank.items() if name in node._fields})
        return super().generic_visit(node)

    def visit_Nonlocal(self, node: ast.Nonlocal) -> ast.AST:
        for name in node.names:
            self._note(self.mangled(name), node.lineno)
        return node

    def visit_Name(self, node: ast.Name) -> ast.AST:
        self._note(self.mangled(node.id), node.lineno)
        return node

    def _note(self, name: str, line: int) -> None:
        if name in self.cells:
            self._found.cells.setdefault(name, (self.cells[name], self._at(line)))
        elif name in self._globals and name in self._function.__globals__ and not names.is_reserved(name):
            self._found.globals.setdefault(name, (self._function.__globals__[name], self._at(line)))
        elif name in self._globals and name in vars(builtins) and name not in _PROVIDED:
            self.refuse(line, f"`{name}`", "do this outside the function that is saved.")

    def _module(self, node: ast.expr) -> types.ModuleType | None:
        found: object = None
        if isinstance(node, ast.Attribute):
            found = (outer := self._module(node.value)) and getattr(outer, node.attr, None)
        elif isinstance(node, ast.Name) and node.id not in self._locals:
            cell = self.cells.get(node.id, types.CellType(self._function.__globals__.get(node.id)))
            found = None if cell == types.CellType() else cell.cell_contents
        return found if inspect.ismodule(found) else None

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        if module := self._module(node.value):
            return self._member(module, node)
        self.generic_visit(node)
        if not syntax.is_guarded(node):
            node.value = ast.Call(ast.Name(str(syntax.guard_for(node)), ast.Load()), [node.value], [])
            if isinstance(node.ctx, ast.Store):
                self._found.stored.add(node.attr)
            elif not node.attr.startswith("_"):
                self._found.guarded.setdefault(node.attr, self._at(node.lineno))
        return node

    def _member(self, module: types.ModuleType, node: ast.Attribute) -> ast.AST:
        """A module cannot be saved, so what is read from it becomes a global."""
        if not isinstance(node.ctx, ast.Load) or not hasattr(module, node.attr):
            self.refuse(node.lineno, f"This use of `{ast.unparse(node)}`", "only read what the module has.")
        name = f"{module.__name__}.{node.attr}".replace(".", "_").strip("_")
        while name in self._function.__globals__ or name in self._locals or name in self.cells:
            name += "_"
        self._found.globals.setdefault(name, (getattr(module, node.attr), self._at(node.lineno)))
        return ast.copy_location(ast.Name(name, ast.Load()), node)
