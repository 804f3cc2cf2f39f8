"""The passes, in order, and the runner that shows the code after each."""

from __future__ import annotations

import ast
import importlib
from collections.abc import Callable

import gast

from dy2static.common import diagnostics
from dy2static.common.threads import quietly
from dy2static.transformers.accesses import HookAccesses
from dy2static.transformers.assignments import HookAssignments
from dy2static.transformers.branches import LowerAsserts, LowerMatches
from dy2static.transformers.comprehensions import LowerComprehensions
from dy2static.transformers.conditions import HookConditions
from dy2static.transformers.detection import detect_control_flow
from dy2static.transformers.exceptions import EncloseTries, HookExceptions
from dy2static.transformers.introspection import LeaveAsPython, find_introspection
from dy2static.transformers.jumps import lower_jumps
from dy2static.transformers.lists import MarkNewLists
from dy2static.transformers.liveness import analyze_liveness, clear_dead_names
from dy2static.transformers.normalize import HoistDeclarations, SpellOutSuper, mangle_private_names
from dy2static.transformers.outlining import GenerateAccessors, OutlineBlocks
from dy2static.transformers.outside_names import HookOutsideNames
from dy2static.transformers.protocols import HookProtocols
from dy2static.transformers.readable import RemovePlainHooks
from dy2static.transformers.scopes import analyze_scopes
from dy2static.transformers.templates import Node
from dy2static.transformers.unbound import CheckUnbound
from dy2static.transformers.unit import Unit

Passes = dict[str, Callable[[Unit], None]]

PASSES: Passes = {
    "spell_out_super": SpellOutSuper.run,
    "hoist_declarations": HoistDeclarations.run,
    "lower_asserts": LowerAsserts.run,
    "lower_matches": LowerMatches.run,
    "enclose_tries": EncloseTries.run,
    "mark_new_lists": MarkNewLists.run,  # while a comprehension still shows that it is a list
    "lower_comprehensions": LowerComprehensions.run,
    "analyze_scopes": analyze_scopes,  # again: the passes above add functions and variables
    "detect_control_flow": detect_control_flow,
    "lower_jumps": lower_jumps,
    "clear_dead_names": clear_dead_names,
    "check_unbound": CheckUnbound.run,  # after the jumps: staging cannot tell that one flag implies another
    "analyze_liveness": analyze_liveness,  # before the hooks, whose lambdas would hide reads
    "hook_accesses": HookAccesses.run,
    "hook_outside_names": HookOutsideNames.run,  # after the accesses: its `.value` is not the user's attribute
    "hook_conditions": HookConditions.run,
    "hook_protocols": HookProtocols.run,  # after the conditions, which take chains of comparisons apart
    "hook_exceptions": HookExceptions.run,  # after the other hooks: it copies the handlers' types
    "hook_assignments": HookAssignments.run,  # after the other hooks, so that its reads stay plain
    "generate_accessors": GenerateAccessors.run,
    "outline_blocks": OutlineBlocks.run,
}

INTROSPECTIVE_PASSES: Passes = {"leave_as_python": LeaveAsPython.run}

# These have nothing to do with control flow, and would bury it.
_NOT_SHOWN = frozenset(
    {"spell_out_super", "mark_new_lists", "hook_accesses", "hook_outside_names", "hook_protocols", "hook_assignments"}
)


def control_flow_text(unit: Unit) -> str:
    """The rewrite of the control flow alone, for people to read."""
    mangle_private_names(unit)
    analyze_scopes(unit)
    if not find_introspection(unit):
        for run in (run for name, run in PASSES.items() if name not in _NOT_SHOWN):
            run(unit)
        RemovePlainHooks.run(unit)
    return _source_text(unit.root) + "\n"


def rewrite(unit: Unit, qualname: str) -> bool:
    """Run the passes over the unit's tree. Says whether the functions nested in it were rewritten too."""
    diagnostics.dump(qualname, "ast.txt", lambda: _tree_text(unit.root))
    mangle_private_names(unit)
    analyze_scopes(unit)
    passes = INTROSPECTIVE_PASSES if find_introspection(unit) else PASSES
    for number, (name, run) in enumerate(passes.items(), 1):
        run(unit)
        diagnostics.show_code(qualname, number, name, lambda: _source_text(unit.root), last=number == len(passes))
    return passes is PASSES


def _source_text(root: Node) -> str:
    return ast.unparse(gast.gast_to_ast(root))


def _tree_text(root: Node) -> str:
    astor = quietly(importlib.import_module, "astor")  # only dumps need it, and it is slow to import
    return str(astor.dump_tree(root))
