"""Takes out of a loop's state the arrays and lists that are only handed on to the next iteration, as after `x += y`.

They then count as the loop's invariants, and their memory keeps one name.
"""

from __future__ import annotations

from dy2static.ir import primitives
from dy2static.ir.analysis.aliases import is_loop, is_reference, loop_state
from dy2static.ir.analysis.queries import is_array
from dy2static.ir.passes.cloning import substitute
from dy2static.ir.program import Block, Op, Value


def bypass_fixed_state(ops: list[Op]) -> list[Op]:
    """The ops to run instead. Their results are all still defined, since staging may hold any of them."""
    kept: list[Op] = []
    for op in ops:
        kept.append(op)
        for block in op.blocks:
            _bypass_within(block)
        if is_loop(op):
            kept += (_view_as(result, initial, op) for result, initial in _bypass(op, lists=False).items())
    return kept


def _bypass_within(block: Block) -> None:
    for op in block.ops:
        for inner in op.blocks:
            _bypass_within(inner)
        if is_loop(op) and (replacements := _bypass(op, lists=True)):
            substitute(block, replacements)


def _bypass(loop: Op, *, lists: bool) -> dict[Value, Value]:
    """Gives what stands for each result that the loop no longer has."""
    (body,), replacements = loop.blocks, {}
    for place, param in reversed(list(enumerate(loop_state(loop)))):
        initial = loop.operands[1 + place]
        is_fixed = is_reference(param) and body.yields[1 + place] is param
        if is_fixed and (param.type == initial.type if is_array(param) else lists):
            del loop.operands[1 + place], body.yields[1 + place]
            body.params.remove(param)
            substitute(body, {param: initial})
            replacements[loop.results.pop(place)] = initial
    return replacements


def _view_as(result: Value, array: Value, loop: Op) -> Op:
    view = Op(primitives.slice_, [array], {"axes": ("all",) * array.tensor.ndim}, (), position=loop.position)
    view.results, result.op = [result], view
    return view
