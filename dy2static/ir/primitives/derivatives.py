"""Ops that pass values on as they are, and say how those are differentiated. No back end needs to know them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from dy2static.ir.primitives.record import Layout, pure, require, view
from dy2static.ir.program import Program, Value
from dy2static.ir.types import Type, accepts


@view(
    lambda x: x.view() if type(x) is np.ndarray else x,
    requires=None,
    source_index=lambda index: index,
    layout=lambda op: Layout.CONTIGUOUS,
    repeats_elements=False,
)
def stop_gradient(x: Value) -> Type:
    """The same number or the same memory, as a constant to differentiation."""
    return x.tensor


def _copies(*operands: Any, results: int, **_: object) -> Any:
    copies = tuple(operand.copy() for operand in operands[:results])
    return copies if results > 1 else copies[0]


def _passed_on(operands: Sequence[Value], results: int, inputs: int) -> tuple[Type, ...]:
    require(results > 0 and 0 <= inputs <= len(operands) - results, "too few operands")
    return tuple(operand.tensor for operand in operands[:results])


def _require_fit(program: Program, arguments: Sequence[Value]) -> None:
    params = program.body.params
    fits = len(params) == len(arguments) and all(accepts(a.type, b.type) for a, b in zip(params, arguments))
    require(fits, f"the operands do not fit `{program.name}`")


@pure(_copies, requires=None)
def custom_vjp(*operands: Value, results: int, inputs: int, name: str, rule: Program | None) -> tuple[Type, ...]:
    """Copies of the first `results` operands, which count as a function of the next `inputs`. The rest are residuals.

    `rule` takes the residuals and a cotangent for each result. It gives the gradients of the first inputs, and it is an
    error to differentiate by any other.
    """
    types = _passed_on(operands, results, inputs)
    if rule is not None:
        _require_fit(rule, [*operands[results + inputs :], *operands[:results]])
        require(len(rule.outputs) <= inputs, "too many gradients")
        for gradient, given in zip(rule.outputs, operands[results:]):
            require((gradient.dtype, gradient.tensor.ndim) == (given.dtype, given.tensor.ndim), "a gradient differs")
    return types


@pure(_copies, requires=None)
def checkpoint(*operands: Value, results: int, inputs: int, program: Program) -> tuple[Type, ...]:
    """Copies of the first `results` operands, which `program` gives again from the rest.

    They are differentiated through it, by the next `inputs` operands, and not through the ops that made them.
    """
    _require_fit(program, operands[results:])
    return _passed_on(operands, results, inputs)
