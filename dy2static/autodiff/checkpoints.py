"""`checkpoint`."""

from __future__ import annotations

import functools
from typing import Any

from dy2static.autodiff.emitting import into, store
from dy2static.autodiff.markers import Boxed
from dy2static.autodiff.nests import flatten, parts_of, store_part
from dy2static.autodiff.replay import Replay
from dy2static.autodiff.staged import Mark, is_staging, mark_here, stretches
from dy2static.autodiff.transform import analyse
from dy2static.autodiff.transformed import Function, Subject, loader
from dy2static.ir import primitives
from dy2static.ir.analysis.aliases import Aliases
from dy2static.ir.analysis.memory import base_of
from dy2static.ir.analysis.queries import holds_floats, is_array
from dy2static.ir.program import Value
from dy2static.ir.types import OBJECT, ListType
from dy2static.ops.core.boxes import unboxed
from dy2static.ops.core.broadcasting import unwrap_0d
from dy2static.ops.core.symbols import Symbol
from dy2static.ops.core.tracing import open_gradients
from dy2static.staging.attempt import objects
from dy2static.staging.attempt.session import current
from dy2static.staging.values.choices import Choice, is_number


def checkpoint(fn: Function) -> Any:
    """`fn`, of which a gradient keeps only the inputs. It computes the rest again when it needs it.

    The second run has the first one's random draws, and none of its effects.
    """
    subject, load = Subject("checkpoint", fn), loader()

    def checkpointed(*args: object, **kwargs: object) -> object:
        if not is_staging():
            return fn(*args, **kwargs)
        start = mark_here()
        result = current().call(load(fn, subject.name))(*args, **kwargs)
        return _recomputable(result, start) if open_gradients.get() or current().tensors else result

    return checkpointed if is_staging() else functools.update_wrapper(checkpointed, fn)


def _value_of(leaf: object) -> Value | None:
    data = unboxed(leaf)
    if isinstance(data, Choice) and is_number(data):
        data = Symbol(data.widest_payload())
    return data.value if type(data) is Symbol and holds_floats(data.value) else None


def _holding(leaf: object, value: Value) -> object:
    data = unboxed(leaf)
    held = data.holding(Symbol(value)) if isinstance(data, Choice) else Symbol(value, data.writeable)
    return leaf._holding(held) if isinstance(leaf, Boxed) else held


def _recomputable(result: object, start: Mark) -> object:
    """What is not passed through the op keeps its ordinary gradient, which is the same and only takes more memory."""
    leaves, _ = flatten(result, "result")
    values = list(map(_value_of, leaves))
    candidates = [value for value in dict.fromkeys(values) if value is not None]
    region = analyse(stretches(start), candidates, []).region
    aliases = Aliases(region.program)
    changed = [v for v in region.top.params if v in aliases.written and is_array(v) and holds_floats(v)]
    bases = list(map(base_of, candidates))

    def is_own(value: Value) -> bool:
        """Whether a copy can stand for it. If only a run can tell, the gradient has that checked where it matters."""
        is_new = region.maker(base_of(value)) is not None and bases.count(base_of(value)) == 1
        return is_new and not any(aliases.may_share(value, other) for other in changed)

    results = list(filter(is_own, candidates))
    if not (results or changed):
        return result
    replay = Replay(stretches(start), [*results, *changed], [])
    has_lists = any(isinstance(v.type, ListType) for v in replay.inputs)
    if has_lists or replay.opaque or any(v.type == ListType(OBJECT) for v in replay.logs):
        return result
    operands, program = replay.record(), replay.program
    floats = [at for at, value in enumerate(replay.inputs) if holds_floats(value)]
    order = [*floats, *(at for at in range(len(operands)) if at not in floats)]
    program.body.params = [program.body.params[at] for at in order]
    given = [*results, *changed]
    attrs = {"results": len(given), "inputs": len(floats), "program": program}
    with into(current().builder.open_blocks[-1]):
        operands = [*given, *(operands[at] for at in order)]
        copies = current().builder.append(primitives.checkpoint, operands, [value.type for value in given], (), **attrs)
        for target, contents in zip(changed, copies[len(results) :]):
            store(Symbol(target), unwrap_0d(Symbol(contents)))
    new = dict(zip(results, copies))
    return _replaced(result, {id(leaf): _holding(leaf, new[v]) for leaf, v in zip(leaves, values) if v in new})


def _replaced(nest: object, leaves: dict[int, object]) -> object:
    """A container that can change stays the object that it is, since others may hold it."""
    parts = parts_of(nest)
    if id(nest) in leaves or parts is None:
        return leaves.get(id(nest), nest)
    if not objects.is_mutable(nest):
        return objects.map_parts(lambda part: _replaced(part, leaves), nest)
    for key, part in parts.items():
        if (new := _replaced(part, leaves)) is not part:
            store_part(nest, key, new)
    return nest
