"""Makes any of a Program's values its outputs, and cuts away what they do not need."""

from __future__ import annotations

from collections.abc import Sequence

from dy2static.ir import primitives
from dy2static.ir.analysis.aliases import Aliases, is_reference
from dy2static.ir.analysis.queries import used_within, values_used
from dy2static.ir.builder import Builder
from dy2static.ir.host import BUILD
from dy2static.ir.naming import assign_names, op_name, own_values, results_of
from dy2static.ir.passes import remove_dead_code
from dy2static.ir.passes.cloning import Cloner
from dy2static.ir.program import AnyProgram, Block, Constant, Op, Program, Role, Value
from dy2static.ir.types import ListType
from dy2static.programs.training import gradient_ops


def with_outputs(program: AnyProgram, fetch: Sequence[Value]) -> AnyProgram:
    """A copy that gives these values, as they are at the end of their blocks. A nested one comes as a list."""
    cloner = Cloner()
    copy = program.with_body(cloner.block(program.body), cloner.values)
    homes = {value: block for block in copy.blocks for value in own_values(block)}
    aliases, outputs = Aliases(copy), {}
    for value in dict.fromkeys(cloner.use(fetch)):
        if homes.get(value, copy.body) is not copy.body:
            outputs[value] = _collected(copy, value, homes[value])
        elif is_reference(value) and any(isinstance(root, Constant) for root in aliases.roots(value)):
            outputs[value] = Builder(copy).emit(primitives.copy, value)
        if value in outputs:
            outputs[value].name, outputs[value].alias, value.name, value.alias = value.name, value.alias, None, None
    copy.body.yields = [outputs.get(value, value) for value in cloner.use(fetch)]
    assign_names(copy)
    return copy


def _collected(program: Program, value: Value, home: Block) -> Value:
    if isinstance(value.type, ListType):
        raise ValueError(f"`{value.name}` is a list inside a loop or a branch: fetch it from the op that gives it out")
    start = Op(primitives.list_new, (), {"item": value.type}, [ListType(value.type)])
    program.body.ops.insert(0, start)
    builder = Builder(program)
    with builder.inside(home):
        item = builder.emit(primitives.copy, value) if is_reference(value) else value
        builder.emit_all(primitives.list_insert, start.result, item, builder.emit(primitives.list_length, start.result))
    return start.result


def prune(program: AnyProgram, fetch: Sequence[Value]) -> AnyProgram:
    """Writes and effects that come too late to change `fetch` go, and so do the inputs that nothing then reads."""
    pruned = with_outputs(program, fetch)
    body, aliases = pruned.body, Aliases(pruned)
    needed = _slice(body.ops, body.yields, set(), aliases)
    reads = {value for op in needed for value in values_used(op)}.union(body.yields)
    checks = _harmless_checks(body, needed, set(body.params) - reads, aliases)
    body.ops = _slice(body.ops, body.yields, checks, aliases)
    remove_dead_code(pruned)
    _drop_unused_inputs(pruned)
    return pruned


def forward_part(program: AnyProgram) -> AnyProgram:
    """For drawing: a copy with only what the outputs that are no gradients need, and no checks."""
    gradients = gradient_ops(program)
    kept = with_outputs(program, [value for value in results_of(program) if value.op not in gradients])
    body, gradients = kept.body, gradient_ops(kept)
    body.ops = _slice([op for op in body.ops if op not in gradients], body.yields, set(), Aliases(kept))
    _drop_unused_inputs(kept)
    return kept


def _drop_unused_inputs(program: Program) -> None:
    body = program.body
    used = set(used_within(body))
    body.params, program.captured, program.parameters = (
        [value for value in values if value in used] for values in (body.params, program.captured, program.parameters)
    )
    program.shardings = {value: sharding for value, sharding in program.shardings.items() if value in used}


def _has_effects(op: Op) -> bool:
    """Other than making an object or raising an exception."""
    calls = (each.attrs["call"] for each in op.walk() if each.primitive.role is Role.HOST)
    return any(call.effects and call.name not in (BUILD, "raise") for call in calls)


def _slice(ops: Sequence[Op], outputs: Sequence[Value], forced: set[Op], aliases: Aliases) -> list[Op]:
    """The ops that the outputs and the `forced` ops need. An effect, such as a random draw, needs those before it."""
    values, kept, follows_effect = set(outputs), [], False
    memory = {root for value in outputs for root in aliases.read_roots(value)}
    for op in reversed(ops):
        is_needed = op in forced or not values.isdisjoint(op.results) or not memory.isdisjoint(aliases.written_by(op))
        if is_needed or (follows_effect and _has_effects(op)):
            kept.append(op)
            follows_effect = follows_effect or _has_effects(op)
            values.update(reads := list(values_used(op)))
            memory.update(root for value in reads for root in aliases.read_roots(value))
    return kept[::-1]


def _harmless_checks(body: Block, needed: Sequence[Op], unneeded_inputs: set[Value], aliases: Aliases) -> set[Op]:
    """The checks that come before a needed op, may guard it, and bring in no other input and no effect."""
    tainted, kept, checks = set(unneeded_inputs), set(needed), set()
    end = body.ops.index(needed[-1]) if needed else 0
    for op in body.ops[:end]:
        if op in kept:
            continue
        touched = {part for value in values_used(op) for part in (value, *aliases.read_roots(value))}
        if not tainted.isdisjoint(touched) or _has_effects(op) or not aliases.written_by(op).isdisjoint(body.params):
            tainted.update(op.results, aliases.written_by(op))
        elif any(each.primitive.role is Role.CHECK or op_name(each) == "raise" for each in op.walk()):
            checks.add(op)
    return checks
