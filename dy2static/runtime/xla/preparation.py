"""Rewrites a Program into one that XLA can run, and says what Python must do around it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from dy2static.common import diagnostics
from dy2static.common.errors import ConversionError, Position
from dy2static.ir import memory_checks, primitives
from dy2static.ir.analysis.aliases import Aliases, is_loop, is_reference, written_operands, written_within
from dy2static.ir.analysis.queries import holds_arrays, is_array
from dy2static.ir.functional import functionalize
from dy2static.ir.host import BUILD, RAISE, RAISE_FLOAT_ERROR, HostCall, Operand
from dy2static.ir.passes import optimize
from dy2static.ir.passes.cloning import replace_ops
from dy2static.ir.primitives.record import bare
from dy2static.ir.printer import format_program
from dy2static.ir.program import Block, Constant, Op, Program, Role, Value
from dy2static.ir.types import BOOL, OBJECT, ListType, TensorType, Type
from dy2static.ir.warned import WARN
from dy2static.runtime.xla import tagging
from dy2static.runtime.xla.batching import mark_batches

unfailed = bare("unfailed", Role.CHECK)  # whether the run has got this far without an error
_SIZED = (primitives.full, primitives.empty, primitives.iota, primitives.reshape, primitives.host)


@dataclass(frozen=True)
class Prepared:
    """A Program without writes. After the original's parameters it takes the tags of those in `tagged`.

    It yields the `outputs`, the tags of those in `shared`, and the last contents of the parameters in `written`. Its
    results are right if the parameters in `contiguous` are so. Those in `sizes` decide shapes. All are given by place.
    """

    program: Program
    tagged: list[int]
    outputs: list[Type]
    shared: list[int]
    written: dict[int, Position | None]
    contiguous: dict[int, Position | None]
    sizes: list[int]
    is_sharded: bool
    needs_caller: bool


def prepare(source: Program, *, gives_device_arrays: bool) -> Prepared:
    program = optimize(source, inputs_overlap=False)
    if not source.shardings:
        mark_batches(program)
    body, outputs = program.body, list(program.body.yields)
    for block in program.blocks:
        block.ops = [new for op in block.ops for new in _without_host_writes(op)]
    aliases = Aliases(program)
    contiguous = _assumed_contiguous(program, aliases)
    _refuse_shared_lists(outputs, aliases)
    retaining = _settle_retained(body, aliases, set(), set(body.params))
    kept = [x for op in retaining for x in op.operands if holds_arrays(x) and not isinstance(x, Constant)]
    suspects = [] if gives_device_arrays else tagging.may_be_shared(program, aliases, [*outputs, *kept])
    shared = [at for at, value in enumerate(outputs) if value in suspects and not isinstance(value, Constant)]
    written = {root for op in body.ops for root in aliases.written_by(op)}
    to_publish = {at: param for at, param in enumerate(body.params) if param in written and is_array(param)}
    _guard_writes(program, aliases)
    tags = tagging.add_tags(program, [*kept, *(outputs[at] for at in shared)])
    for op in retaining:
        places = [at for at, value in enumerate(op.operands) if value in kept]
        op.attrs["tags"] = {at: len(op.operands) + number for number, at in enumerate(places)}
        op.operands += [tags.of[op.operands[at]] for at in places]
    handed_over = list(filter(_may_run_users_code, ordinary_host_ops(program)))
    for op in handed_over:
        op.attrs["needs_caller"] = True
        if to_publish:  # that code can reach the inputs by their own names
            op.attrs["published"] = dict(enumerate(to_publish, len(op.operands)))
            op.operands += to_publish.values()
    body.yields += [tags.of[outputs[at]] for at in shared]
    functional = functionalize(program)
    diagnostics.dump(source.name, "xla.txt", lambda: format_program(functional.program))
    types, sizes = [value.type for value in source.body.yields], _size_inputs(functional.program)
    return Prepared(
        functional.program,
        tags.arguments,
        types,
        shared,
        functional.written,
        contiguous,
        sizes,
        bool(source.shardings),
        bool(handed_over),
    )


def _calling_on_copies(function: Callable[..., Any], count: int, args: Any, kwargs: Any, *written: Any) -> Any:
    returned = function(*args, **kwargs)
    results = (*(() if not count else (returned,) if count == 1 else returned), *written)
    return results[0] if len(results) == 1 else results


def _without_host_writes(op: Op) -> Iterator[Op]:
    """A callback gets copies, so it hands back those that it changes. How inputs lie is checked before the run."""
    call = op.attrs["call"] if op.primitive is primitives.host else None
    if call and call.function in (memory_checks.require_apart, memory_checks.require_contiguous):
        if all(value.op is None for value in op.operands):
            return
        reason = "This gradient depends on whether arrays that the function writes overlap, which XLA cannot tell."
        raise ConversionError(reason, "use the native back end.", op.position)
    yield op
    if call and call.writes:
        targets, function = written_operands(op), functools.partial(_calling_on_copies, call.function, len(op.results))
        args = (call.args, dict(call.kwargs), *map(Operand, call.writes))
        op.attrs["call"] = HostCall(call.name, function, args, effects=call.effects, retains=call.retains)
        for target in targets:
            op.results.append(Value(target.type, op))
            yield Op(primitives.write, [target, op.results[-1]], {}, [], position=op.position)


def ordinary_host_ops(program: Program) -> Iterator[Op]:
    """All but those that make an exception and raise it."""
    for block in program.blocks:
        ops = [op for op in block.ops if op.primitive is primitives.host]
        raises = [op for op in ops if op.attrs["call"].name in (RAISE, RAISE_FLOAT_ERROR)]
        yield from (op for op in ops if not raises or not _only_serves_raise(op, raises))


def _only_serves_raise(op: Op, raises: list[Op]) -> bool:
    return op in raises or op.attrs["call"].name == BUILD or not op.attrs["call"].effects


def _may_run_users_code(op: Op) -> bool:
    call: HostCall = op.attrs["call"]
    return call.name != WARN and call.record.runs_users_code


def _assumed_contiguous(program: Program, aliases: Aliases) -> dict[int, Position | None]:
    """Whether a reshape copies shows only if its memory is written."""
    places = {value: at for at, value in enumerate(program.body.params)}
    reshapes = (op for op in program.body.walk() if op.primitive is primitives.reshape and len(op.result.shape) > 0)
    return {
        places[root]: op.position
        for op in reshapes
        if not aliases.is_immutable(op.result)
        for root in aliases.roots(op.result)
        if root in places
    }


def _refuse_shared_lists(outputs: list[Value], aliases: Aliases) -> None:
    lists = [value for value in dict.fromkeys(outputs) if isinstance(value.type, ListType)]
    for at, one in enumerate(lists):
        if any(aliases.may_share(one, other) for other in lists[:at]):
            reason = "Whether two of the results are one list depends on the data, which XLA cannot follow."
            raise ConversionError(
                reason,
                "use the native back end, or return a `.copy()` of one if nothing will change them.",
                one.op.position if one.op else None,
            )


def _settle_retained(block: Block, aliases: Aliases, written_later: set[Value], inputs: set[Value]) -> list[Op]:
    """Find the host ops that keep their operands. They get copies, which will do unless the Program writes on.

    An input is handed over itself, and gets its last contents when the run ends: too late for an object, such as a
    polynomial, that the run goes on to consult.
    """
    found, written_later = [], set(written_later)
    for op in reversed(block.ops):
        if op.primitive is primitives.host and op.attrs["call"].retains:
            roots = {root for value in op.operands for root in aliases.read_roots(value) if is_array(root)}
            is_consulted = any(result.type == OBJECT for result in op.results) and op.attrs["call"].name != BUILD
            stale = roots & written_later - (set() if is_consulted else inputs)
            op.attrs["call"] = replace(op.attrs["call"], retains=bool(stale))
            found.append(op)
        written = aliases.written_by(op)
        for inner in op.blocks:
            # What an iteration makes for itself is new on the next one, unless it is carried there.
            carried = aliases.roots_of(filter(is_reference, inner.yields))
            own = {result for each in inner.walk() for result in each.results} - carried
            own = own if not any(isinstance(x.type, ListType) for x in written_within(op)) else set()
            again = written - own if is_loop(op) else set()
            found += _settle_retained(inner, aliases, written_later | again, inputs)
        written_later |= written
    return found


def _guard_writes(program: Program, aliases: Aliases) -> None:
    """The caller sees the writes from before an error, and none from after."""

    def guarded(op: Op) -> list[Op] | None:
        if op.primitive.role is not Role.WRITE or aliases.roots(op.operands[0]).isdisjoint(program.body.params):
            return None
        test = Op(unfailed, [], {}, [TensorType(BOOL)], position=op.position)
        return [test, Op(primitives.if_, test.results, {}, [], [Block(ops=[op]), Block()], op.position)]

    replace_ops(program, guarded)


def _size_inputs(program: Program) -> list[int]:
    """The int parameters that, with constants and shapes alone, give the length of a new array."""
    inputs: dict[Value, frozenset[int]] = {
        value: frozenset([at])
        for at, value in enumerate(program.body.params)
        if isinstance(value.type, TensorType) and not value.type.is_array and value.dtype.kind in "iu"
    }
    found: set[int] = set()
    for op in program.body.walk():
        sources = [frozenset() if isinstance(x, Constant) else inputs.get(x) for x in op.operands]
        if op.primitive is primitives.dim:
            inputs[op.result] = frozenset()
        elif op.primitive in (primitives.elementwise, primitives.cast) and None not in sources:
            inputs[op.result] = frozenset().union(*filter(None, sources))
        elif op.primitive in _SIZED:
            extents = {e for result in op.results if is_array(result) for e in result.tensor.shape}
            found.update(*(each for x, each in zip(op.operands, sources) if each and x.extent in extents))
    return sorted(found)
