"""The vector-Jacobian product of a Program: one Program that runs forward, and one that later gives the gradients.

    Before:  y = f(x)      After:  y, *residuals = forward(x)
                                   dx = backward(*residuals, dy)

Tapes never cross into Python. The backward Program is a replay, to which the results of the costly ops at the top level
are handed over.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from dy2static.autodiff.emitting import as_list, into
from dy2static.autodiff.replay import Replay
from dy2static.autodiff.transform import append_gradients
from dy2static.common.errors import Position
from dy2static.ir import primitives
from dy2static.ir.analysis.aliases import Aliases, written_operands
from dy2static.ir.analysis.queries import has_effects, is_array, used_within
from dy2static.ir.naming import GRAD
from dy2static.ir.passes import remove_dead_code
from dy2static.ir.passes.cloning import clone_program, substitute
from dy2static.ir.program import Block, Op, Program, Value
from dy2static.ir.types import OBJECT, ListType, TensorType, Type
from dy2static.ops.core.arrays import copy_of
from dy2static.ops.core.symbols import Symbol


class Vjp(NamedTuple):
    forward: Program
    backward: Program


def split(program: Program, sources: Sequence[Value], outputs: Sequence[Value]) -> Vjp:
    """`sources` are parameters. `outputs` are yields, or parameters that stand for their final contents."""
    forward = clone_program(program)
    copies = dict(zip([*program.body.params, *program.outputs], [*forward.body.params, *forward.outputs]))
    aliases = Aliases(forward)
    costly = {
        v
        for op in forward.body.ops
        if _is_costly(op) and all(map(aliases.is_immutable, op.results))
        for v in op.results
    }
    with into(Block(), next((op.position for op in program.body.walk()), None) or Position(program.name, 0, "")):
        replay = Replay([(forward.body, 0)], [copies.get(v, v) for v in outputs], [copies[v] for v in sources])
        kept = replay.record()
        backward = as_pullback(replay, f"{program.name}{GRAD}", is_open=True)

    # By its value in the backward Program, the value of each residual in the forward one.
    residuals, cotangents = dict(zip(backward.body.params, kept)), backward.body.params[len(kept) :]
    handed = {again: first for again, first in replay.firsts.items() if first in costly}
    backward.body.ops = [op for op in backward.body.ops if not (op.results and op.results[0] in handed)]
    for result in handed:
        result.op = None
    residuals |= handed
    backward.body.params = [*residuals, *cotangents]
    remove_dead_code(backward)
    used = set(used_within(backward.body))
    residuals = {param: value for param, value in residuals.items() if param in used}
    backward.body.params = [*residuals, *cotangents]
    _yield_residuals(forward, list(residuals.values()), costly)
    return Vjp(forward, backward)


def as_pullback(replay: Replay, name: str, *, orders: int = 0, is_open: bool = False) -> Program:
    """Turn the replay's Program into one that Python calls with a cotangent for each output too, for the gradients."""
    body = replay.program.body
    sources = body.params[: replay.source_count]
    cotangents = [Value(_cotangent_type(v)) for v in body.yields]
    body.params += cotangents
    with into(opening := Block()):  # no back end takes a list as an input
        given = {param: Value(OBJECT) for param in body.params if isinstance(param.type, ListType)}
        lists = {param: as_list(held, param.type) for param, held in given.items()}
    substitute(body, lists)
    body.ops[:0], body.params = opening.ops, [given.get(param, param) for param in body.params]
    with into(body):
        seeds = [Symbol(lists.get(cotangent, cotangent)) for cotangent in cotangents]
        body.yields = append_gradients([(body, 0)], body.yields, seeds, sources, orders=orders, is_open=is_open)
    remove_dead_code(program := Program(name, body))
    return program


def _is_costly(op: Op) -> bool:
    is_pure_host = op.primitive is primitives.host and not has_effects(op) and not written_operands(op)
    return (is_pure_host or op.primitive is primitives.matmul) and all(
        isinstance(v.type, TensorType) for v in op.results
    )


def _yield_residuals(forward: Program, residuals: list[Value], made_here: set[Value]) -> None:
    """The caller may write to the results, so a residual must share no memory with them."""
    aliases = Aliases(forward)
    with into(forward.body, Position(forward.name, 0, "")):
        forward.body.yields += [
            copy_of(Symbol(value)).value if value in made_here and is_array(value) and aliases.escapes(value) else value
            for value in residuals
        ]


def _cotangent_type(output: Value) -> Type:
    if isinstance(output.type, ListType):
        return output.type
    return output.tensor.with_new_dims() if is_array(output) else TensorType(output.dtype)
