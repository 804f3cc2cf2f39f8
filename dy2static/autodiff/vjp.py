"""The vector-Jacobian product of a Program: one Program that runs forward, and one that later gives the gradients.

    Before:  y = f(x)      After:  y, *residuals = forward(x)
                                   dx = backward(*residuals, dy)

Tapes never cross into Python. The backward Program runs the forward ops again, on copies of the inputs that they
write, with the results of effects and of the costly ops at the top level handed over.
"""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any, NamedTuple

from dy2static.autodiff.assumptions import check_apart
from dy2static.autodiff.emitting import into, store
from dy2static.autodiff.transform import append_gradients
from dy2static.common.errors import Position
from dy2static.ir import primitives
from dy2static.ir.analysis.aliases import Aliases, written_operands
from dy2static.ir.analysis.queries import count_uses, has_effects, is_array
from dy2static.ir.naming import GRAD
from dy2static.ir.passes import remove_dead_code
from dy2static.ir.passes.cloning import Cloner, substitute
from dy2static.ir.program import Block, Op, Program, Value
from dy2static.ir.types import OBJECT, ListType, TensorType, Type
from dy2static.ops.core.arrays import copy_of
from dy2static.ops.core.broadcasting import unwrap_0d
from dy2static.ops.core.hosting import host_call
from dy2static.ops.core.standins import Opaque
from dy2static.ops.core.symbols import Symbol


class Vjp(NamedTuple):
    forward: Program
    backward: Program


def split(program: Program, sources: Sequence[Value], outputs: Sequence[Value]) -> Vjp:
    """`sources` are parameters. `outputs` are yields, or parameters that stand for their final contents."""
    aliases, ahead, again = Aliases(program), Cloner(), Cloner()
    forward = Program(program.name, ahead.block(program.body), ahead.use(program.captured))
    backward = Program(f"{program.name}{GRAD}", again.block(program.body))
    done, repeated = (list(filter(has_effects, each.body.walk())) for each in (forward, backward))
    cotangents = [Value(_cotangent_type(output)) for output in outputs]
    with into(Block(), next((op.position for op in program.body.walk()), None) or Position(program.name, 0, "")):
        with into(backward.body):
            seeds = list(map(_seed, cotangents, outputs))
        backward.body.yields = append_gradients(
            [(backward.body, 0)], again.use(outputs), seeds, again.use(sources), is_open=True
        )

        # By its value in the backward Program, the value of each residual in the forward one.
        residuals = {again.values[param]: ahead.values[param] for param in program.body.params}
        written = [param for param in program.body.params if is_array(param) and param in aliases.written]
        _replay_effects(forward, backward, done, repeated, residuals)
        _keep_written_inputs(forward, backward, again.use(written), residuals)
    costly = [op.results for op in program.body.ops if _is_costly(op) and all(map(aliases.is_immutable, op.results))]
    handed = {again.values[result]: ahead.values[result] for results in costly for result in results}
    backward.body.ops = [op for op in backward.body.ops if not (op.results and op.results[0] in handed)]
    for result in handed:
        result.op = None
    residuals |= handed

    backward.body.params = [*residuals, *cotangents]
    remove_dead_code(backward)
    used = {*count_uses(backward), *(op.operands[0] for op in backward.body.walk() if op.primitive is primitives.dim)}
    residuals = {param: value for param, value in residuals.items() if param in used}
    backward.body.params = [*residuals, *cotangents]
    _yield_residuals(forward, list(residuals.values()), set(handed.values()))
    return Vjp(forward, backward)


def _cotangent_type(output: Value) -> Type:
    if isinstance(output.type, ListType):
        return OBJECT  # no back end takes a list as an input
    return output.tensor.with_new_dims() if is_array(output) else TensorType(output.dtype)


def _seed(cotangent: Value, output: Value) -> Symbol:
    if cotangent.type != OBJECT:
        return Symbol(cotangent)
    return Symbol(host_call("builtins.list", list, [Opaque(cotangent, list)], {}, [output.type])[0])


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


def _keep_written_inputs(
    forward: Program, backward: Program, written: list[Value], residuals: dict[Value, Value]
) -> None:
    """The forward pass saves them as they were, and each backward pass works on a copy of that."""
    saving, copying = Block(), Block()
    with into(saving):
        check_apart([residuals[param] for param in written], forward.body.params)
        residuals.update({param: copy_of(Symbol(residuals[param])).value for param in written})
    with into(copying):
        substitute(backward.body, {param: copy_of(Symbol(param)).value for param in written})
    forward.body.ops[:0], backward.body.ops[:0] = saving.ops, copying.ops


def record(log: list[Any], *outcome: Any) -> None:
    copies = [copy.deepcopy(part) if is_data else part for part, is_data in outcome]
    log.append(copies[0] if len(copies) == 1 else copies)


def _outcome(op: Op) -> list[Value]:
    return [*op.results, *written_operands(op)]


def _replay_effects(
    forward: Program, backward: Program, done: list[Op], repeated: list[Op], residuals: dict[Value, Value]
) -> None:
    """The forward pass logs what each effect gave or wrote, and the backward pass reads that instead."""
    added: dict[Op, Block] = {op: Block() for op in (*done, *repeated)}
    if any(map(_outcome, done)):
        opening, reopening, given = Block(), Block(), Value(OBJECT)
        with into(opening):
            (residuals[given],) = host_call("builtins.list", list, (), {}, [OBJECT], effects=True)
        with into(reopening):
            (reader,) = host_call("builtins.iter", iter, [Opaque(given, list)], {}, [OBJECT], effects=True)
        forward.body.ops[:0], backward.body.ops[:0] = opening.ops, reopening.ops
        for op, repeat in zip(done, repeated):
            if outcome := _outcome(op):
                with into(added[op], op.position):
                    parts = [(Opaque(value, object), value.type != OBJECT) for value in outcome]
                    log = Opaque(residuals[given], list)
                    host_call(f"{__name__}.record", record, [log, *parts], {}, [], effects=True, retains=True)
                with into(added[repeat], op.position):
                    _read_outcome(repeat, reader)
    for block in forward.blocks:
        block.ops = [new for op in block.ops for new in (op, *(added[op].ops if op in added else ()))]
    for block in backward.blocks:
        block.ops = [new for op in block.ops for new in (added[op].ops if op in added else [op])]


def _read_outcome(op: Op, reader: Value) -> None:
    types = [value.type for value in _outcome(op)]
    read = host_call("builtins.next", next, [Opaque(reader, object)], {}, types, effects=True)
    replacement = read[0].op
    assert replacement is not None
    replacement.results[: len(op.results)] = op.results
    for result in op.results:
        result.op = replacement
    for target, contents in zip(written_operands(op), read[len(op.results) :]):
        store(Symbol(target), unwrap_0d(Symbol(contents)))
