"""`custom_vjp` and `stop_gradient`."""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any, TypeVar, cast

import numpy as np

from dy2static.autodiff import markers
from dy2static.autodiff.emitting import zeros_like
from dy2static.autodiff.markers import Boxed, alias
from dy2static.autodiff.nests import Structure, as_tensor, boxed_like, flatten
from dy2static.autodiff.staged import Mark, is_staging, mark_here, orders_to_come, stretches
from dy2static.autodiff.transform import depends_on
from dy2static.autodiff.transformed import Function, Subject, loader, positions_in, staged_on
from dy2static.common.errors import ConversionError
from dy2static.ir import primitives
from dy2static.ir.analysis.aliases import Aliases
from dy2static.ir.analysis.queries import holds_floats
from dy2static.ir.passes import remove_dead_code
from dy2static.ir.passes.cloning import Cloner, free_values
from dy2static.ir.program import Block, Program, Value
from dy2static.ir.types import ListType, TensorType
from dy2static.ops.core import casting
from dy2static.ops.core.arrays import copy_of
from dy2static.ops.core.boxes import unboxed
from dy2static.ops.core.broadcasting import unwrap_0d
from dy2static.ops.core.standins import RunTimeList
from dy2static.ops.core.symbols import Symbol, is_array, to_value
from dy2static.ops.core.tracing import setting
from dy2static.staging import prelude
from dy2static.staging.attempt import objects
from dy2static.staging.attempt.session import current, run_prelude
from dy2static.staging.values.choices import resolve

Nest = TypeVar("Nest")

# How many rules are being staged. A rule often calls its own function, whose rule then serves the next derivative.
_open_rules = ContextVar("open_rules", default=0)


def stop_gradient(x: Nest) -> Nest:
    """`x`, which may be a nest, as a constant to differentiation. An array shares its memory with the result."""
    leaves, structure = flatten(x, "x")
    return cast(Nest, structure.holding(resolve(leaf, _stopped) for leaf in leaves))


def _stopped(leaf: object) -> object:
    if isinstance(leaf, Boxed):
        return leaf.detach()
    if isinstance(leaf, RunTimeList):
        return run_prelude(prelude.mapped, stop_gradient, leaf)
    return markers.stop_gradient(leaf) if type(leaf) is Symbol and holds_floats(leaf.value) else leaf


def custom_vjp(fn: Function, nondiff_argnums: Sequence[int] = ()) -> Any:
    """`fn`, with a gradient that `defvjp(forward, backward)` on the result then gives it.

    Where it is differentiated, `forward` runs in its place, on the same arguments, and gives `(result, residuals)`.
    `backward(*the arguments in nondiff_argnums, residuals, cotangent)` gives a tuple with a gradient for each other
    argument, or None for zero. Neither they nor `fn` need be differentiable, so they may call host ops.
    """
    subject, fixed, load = Subject("custom_vjp", fn), positions_in(nondiff_argnums, "nondiff_argnums"), loader()
    signature = inspect.signature(fn) if subject.python_function else subject.signature
    rules: list[Function] = []

    def defvjp(forward: Function, backward: Function) -> None:
        rules[:] = forward, backward

    def custom(*args: object, **kwargs: object) -> object:
        if not is_staging():
            has_tensors = any(isinstance(leaf, Boxed) for leaf in objects.reachable((args, kwargs)))
            return staged_on(_call, subject, custom, args, kwargs) if has_tensors else _anew(fn(*args, **kwargs))
        if orders_to_come() <= _open_rules.get():
            return _anew(current().call(load(fn, subject.name))(*args, **kwargs))
        bound = signature.bind(*args, **kwargs)
        for name, parameter in signature.parameters.items():
            if parameter.default is not parameter.empty and name not in bound.arguments:
                bound.arguments[name] = load(parameter.default, name)
        with subject.placing_refusals():
            functions = cast(list[Function], load(rules, f"{subject.name}.rules"))
            if not functions or bound.kwargs:
                what = "keyword-only arguments" if functions else "no rule yet"
                raise ConversionError(
                    f"`{subject.name}` is a `custom_vjp` with {what}.",
                    f"give it positional arguments, and call `{subject.name}.defvjp(forward, backward)` first.",
                )
            with setting(_open_rules, _open_rules.get() + 1):
                forward, backward = functions
                return _with_rule(subject, forward, backward, bound.args, sorted(at % len(bound.args) for at in fixed))

    if not is_staging():
        functools.update_wrapper(custom, fn)
    vars(custom)["defvjp"] = defvjp
    return custom


def _anew(result: object) -> object:
    """A rule's results are copies. So are these, or a later write would mean something else under a gradient."""
    leaves, structure = flatten(result, "result")
    copies = [resolve(leaf, _copy_of_floats) for leaf in leaves]
    return result if all(map(operator.is_, leaves, copies)) else structure.holding(copies)


def _copy_of_floats(leaf: object) -> object:
    if isinstance(leaf, np.ndarray):
        return leaf.copy("K") if leaf.dtype.kind in "fc" else leaf
    return copy_of(leaf) if is_array(leaf) and holds_floats(leaf.value) else leaf


def _call(fn: Function, custom: Function, args: tuple[object, ...], kwargs: dict[str, object]) -> object:
    return current().call(custom)(*args, **kwargs)


def _as_floats(leaf: object) -> Symbol | None:
    x = as_tensor(leaf)
    return x if x is not None and holds_floats(x.value) else None


def _with_rule(
    subject: Subject, forward: Function, backward: Function, args: tuple[object, ...], fixed: list[int]
) -> object:
    free = [at for at in range(len(args)) if at not in fixed]
    leaves, structure = flatten(tuple(args[at] for at in free), "args")
    floats = {at: x for at, leaf in enumerate(leaves) if (x := _as_floats(leaf)) is not None}
    # The function gets names of its own for them, to tell them from what it closes over. It may also write to them.
    inputs = {at: copy_of(x) if is_array(x) else x for at, x in floats.items()}
    aliases = {at: alias(x) for at, x in floats.items()}
    passed = structure.holding(aliases.get(at, unboxed(leaf)) for at, leaf in enumerate(leaves))
    given, start = dict(zip(free, cast(tuple[object, ...], passed))), mark_here()
    pair = current().call(forward)(*(given.get(at, x) for at, x in enumerate(args)))
    if not isinstance(pair, (tuple, list)) or len(pair) != 2:
        raise TypeError(f"the forward function of `{subject.name}` must return `(result, residuals)`")
    parts, result = flatten(pair[0], f"{subject.name}(...)")
    outputs = {at: x.value for at, part in enumerate(parts) if (x := _as_floats(part)) is not None}
    if not outputs:
        return pair[0]
    closed_over = _closed_over(start, list(outputs.values()), {x.value for x in aliases.values()})
    cotangents = {at: Value(value.type) for at, value in outputs.items()}
    with current().inside(block := Block(list(cotangents.values()))):
        cotangent = result.holding(Symbol(cotangents[at]) if at in outputs else None for at in range(len(parts)))
        gradients = current().call(backward)(*(args[at] for at in fixed), pair[1], cotangent)
        block.yields = _gradients(subject, gradients, structure, inputs)
    rule, residuals = _as_program(block, subject)
    operands = [*outputs.values(), *map(to_value, inputs.values()), *closed_over, *residuals]
    attrs = {"results": len(outputs), "inputs": len(inputs) + len(closed_over), "name": subject.name, "rule": rule}
    results = current().builder.append(primitives.custom_vjp, operands, [x.type for x in outputs.values()], (), **attrs)
    boxed = {at: boxed_like(Symbol(value), [*leaves, parts[at]]) for at, value in zip(outputs, results)}
    return result.holding(boxed.get(at, part) for at, part in enumerate(parts))


def _closed_over(start: Mark, outputs: list[Value], arguments: set[Value]) -> list[Value]:
    """The floats from before the call, other than the arguments, that the outputs depend on."""
    ops = [op for block, first in stretches(start) for op in block.ops[first:]]
    older = [v for v in free_values(Block(ops=ops, yields=outputs)) if holds_floats(v) and v not in arguments]
    tensors = [value for value in older if isinstance(value.type, TensorType)]
    matters = dict(zip(tensors, depends_on(stretches(start), outputs, tensors)))
    return [value for value in older if matters.get(value, True)]


def _gradients(subject: Subject, given: object, structure: Structure, inputs: dict[int, Symbol]) -> list[Value]:
    role = f"what the backward function of `{subject.name}` returns"
    if not isinstance(given, tuple) or len(given) != len(structure.parts):
        raise TypeError(f"{role} must be a tuple of {len(structure.parts)}, with a gradient for each argument")
    leaves, gradients = structure.leaves_of(given, role, lambda part: part is None), []
    for at, x in inputs.items():
        gradient = zeros_like(x) if leaves[at] is None else as_tensor(leaves[at])
        if gradient is None or to_value(gradient).tensor.ndim != x.value.tensor.ndim:
            raise ValueError(f"{role} for `{structure.labels[at]}` must be None or have the same shape")
        gradient = casting.cast(unwrap_0d(gradient), x.value.dtype)
        gradients.append(to_value(copy_of(gradient) if is_array(gradient) else gradient))
    return gradients


def _as_program(block: Block, subject: Subject) -> tuple[Program, list[Value]]:
    """The rule, and the residuals, which are all that it uses from outside."""
    whole = Program(subject.name, Block([*free_values(block), *block.params], block.ops, block.yields))
    remove_dead_code(whole)
    residuals = free_values(Block(block.params, whole.body.ops, block.yields))
    if Aliases(whole).written.difference(block.params).intersection(whole.body.params):
        reason = f"The backward function of `{subject.name}` writes to a residual, or to an array from elsewhere."
        raise ConversionError(reason, "write to a copy.")
    if any(isinstance(value.type, ListType) for value in residuals):
        reason = f"The backward function of `{subject.name}` reads a list whose length depends on the data."
        raise ConversionError(reason, "make an array of it in the forward function.")
    body = Cloner().block(Block([*residuals, *block.params], whole.body.ops, block.yields))
    return Program(f"backward of {subject.name}", body), residuals
