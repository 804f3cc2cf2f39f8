"""The order of the passes."""

from __future__ import annotations

import functools
from collections.abc import Callable

from dy2static.common import diagnostics
from dy2static.common.optimizations import is_on
from dy2static.ir.analysis.aliases import Aliases
from dy2static.ir.passes.cloning import clone_program
from dy2static.ir.passes.dead_code import remove_dead_code
from dy2static.ir.passes.derivatives import forget_derivatives
from dy2static.ir.passes.hoisting import hoist_invariants
from dy2static.ir.passes.overwrites import rebind_overwritten
from dy2static.ir.passes.recurrences import carry_stored_elements
from dy2static.ir.passes.rules import algebra, arrays, bounds, control, masks
from dy2static.ir.passes.simplifier import Simplifier
from dy2static.ir.passes.unrolling import unroll_inner_loops, unroll_loops
from dy2static.ir.passes.versioning import version_loops
from dy2static.ir.printer import format_program
from dy2static.ir.program import Program

RULES = algebra.rules + bounds.rules + arrays.rules + masks.rules + control.rules


def simplify(program: Program, aliases: Aliases) -> bool:
    simplifier = Simplifier(program, aliases, [(name, rule) for name, rule in RULES if is_on(rule.__name__)])
    has_changed = simplifier.run()
    if simplifier.has_dims and not has_changed:
        remove_dead_code(program)  # the lengths that it asked for in case
    return has_changed


# Each says whether it changed something that another pass may profit from.
PASSES: tuple[Callable[[Program, Aliases], bool], ...] = (
    rebind_overwritten,  # first: the fewer arrays are written, the more the rules may do
    simplify,
    unroll_loops,
    hoist_invariants,  # late: it moves less past a check that is still there
    carry_stored_elements,  # after hoisting, which takes checks out of its way
)
_MOST_ROUNDS = 4


def optimize(
    program: Program,
    *,
    inputs_overlap: bool,
    versions_loops: bool = False,
    after_pass: Callable[[Program], None] | None = None,
) -> Program:
    """A copy that does the same with less work. With `inputs_overlap`, any input array may share memory with any.

    `versions_loops` makes the Program longer, which only pays in machine code.
    """

    def settle(rounds: int) -> None:
        aliases = Aliases(program, inputs_overlap=inputs_overlap)
        for _ in range(rounds):
            is_settled = True
            for run in PASSES:
                if is_on(run.__name__) and run(program, aliases):
                    is_settled = False
                    remove_dead_code(program)
                    aliases = Aliases(program, inputs_overlap=inputs_overlap)
                    diagnostics.dump(program.name, f"{run.__name__}.txt", functools.partial(format_program, program))
                if after_pass is not None:
                    after_pass(program)
            if is_settled:
                break
        remove_dead_code(program)

    program = clone_program(program)
    forget_derivatives(program)
    settle(_MOST_ROUNDS)
    if versions_loops and is_on("unroll_inner_loops") and unroll_inner_loops(program):
        settle(1)
    # Last, for the checks that nothing else could remove.
    if versions_loops and is_on("version_loops") and version_loops(program):
        settle(1)
    return program
