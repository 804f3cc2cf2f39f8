"""The gradient of one eager call, found by staging the call alone and differentiating its Program.

So an op has one definition and one rule, whether it runs eagerly or compiled.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn

import numpy as np

from dy2static import ops
from dy2static.autodiff.vjp import split
from dy2static.common.errors import ConversionError, Position
from dy2static.common.trees import leaves
from dy2static.ir.builder import Builder
from dy2static.ir.host import Operand, fill
from dy2static.ir.passes import remove_dead_code
from dy2static.ir.program import Block, Program, Value
from dy2static.ir.types import type_of
from dy2static.ops.core.tracing import Tracer, tracing
from dy2static.runtime.interpreter import compile_program

Gradient = Callable[[Sequence[Any], list[Any]], Sequence[Any]]

_MOST_GRADIENTS = 4096
_TAKE_ANY_FLOAT = frozenset(
    getattr(operator, f"{prefix}{name}") for name in ("add", "sub", "mul", "truediv") for prefix in ("", "i")
)
_gradients: dict[Hashable, Gradient] = {}


def cotangents_for(given: Sequence[Any], outputs: Sequence[Any]) -> list[Any]:
    """The tape's gradients for these results, as a backward Program takes them."""
    return list(map(_cotangent, given, outputs))


def _cotangent(gradient: Any, output: Any) -> Any:
    if type(output) is list:
        return cotangents_for(gradient, output)
    gradient = np.zeros_like(output) if gradient is None else gradient
    return gradient if type(output) is np.ndarray else gradient[()]


@dataclass(eq=False, slots=True)
class EagerCall:
    """`function` on `template` filled with `operands`. Its outputs are the operands that it `changed`, then the
    results that it `made`, and gradients are `wanted` for some of the operands.
    """

    function: Callable[..., Any]
    template: Any
    operands: list[Any]
    wanted: tuple[int, ...]
    changed: tuple[int, ...]
    made: tuple[int, ...]
    position: Position | None

    def __call__(self, gradients: list[Any]) -> Sequence[Any]:
        call = self._with_floats_as_operands() if self.function in _TAKE_ANY_FLOAT else self
        types = tuple(map(type_of, call.operands))
        reached = tuple(place for place, each in enumerate(gradients) if each is not None)
        key = (call.function, repr(call.template), types, call.wanted, call.changed, reached)
        gradient = _gradients.get(key)
        if gradient is None:
            tracer = _Tracer(call)
            gradient = tracer.differentiate(reached)
            if len(_gradients) >= _MOST_GRADIENTS:
                _gradients.clear()
            if not tracer.read_data:
                _gradients[key] = gradient
        return gradient(call.operands, [gradients[place] for place in reached])

    def _with_floats_as_operands(self) -> EagerCall:
        """A step size that changes from call to call should not be staged each time."""
        args, kwargs = self.template
        floats = [arg for arg in args if isinstance(arg, float)]
        if not floats:
            return self
        args = tuple(Operand(len(self.operands)) if isinstance(arg, float) else arg for arg in args)
        return replace(self, template=(args, kwargs), operands=[*self.operands, *floats])


@dataclass
class _Tracer(Tracer):
    _call: EagerCall
    read_data: bool = False  # whether the Program is right only for this call's data
    builder: Builder = field(init=False)

    def differentiate(self, reached: Sequence[int]) -> Gradient:
        """`reached` has the places of the outputs that have a gradient. The others may well have no rule."""
        call = self._call
        program = Program(call.function.__name__, Block([Value(type_of(operand)) for operand in call.operands]))
        self.builder = Builder(program, lambda: call.position)
        with tracing(self):
            operands: list[Any] = [ops.Symbol(param) for param in program.body.params]
            for place in call.changed:
                operands[place] = operands[place].copy()
            args, kwargs = fill(call.template, operands)
            results = list(leaves((ops.implementation(call.function) or call.function)(*args, **kwargs)))
            outputs = [*(operands[place] for place in call.changed), *(results[place] for place in call.made)]
            program.body.yields = [ops.to_value(outputs[place]) for place in reached]
        remove_dead_code(program)
        pair = split(program, [program.body.params[place] for place in call.wanted], program.body.yields)
        forward, backward = compile_program(pair.forward), compile_program(pair.backward)
        return functools.partial(_run_pair, forward, backward)

    def concrete(self, value: Value, purpose: str, *, or_missing: bool = False) -> Any:
        self.read_data = True
        body = replace(self.builder.program.body, yields=[value])
        return compile_program(Program("known", body))(*self._call.operands)[0]

    def refuse(self, reason: str, fix: str, *, is_about_data: bool = False) -> NoReturn:
        name = self._call.function.__name__
        raise ConversionError(f"`{name}` cannot be differentiated here. {reason}", fix, self._call.position)

    def call(self, function: Any) -> Callable[..., Any]:
        return ops.implementation(function) or super().call(function)


def _run_pair(forward: Any, backward: Any, operands: Sequence[Any], gradients: list[Any]) -> Sequence[Any]:
    results = forward(*operands)
    found: Sequence[Any] = backward(*results[len(gradients) :], *cotangents_for(gradients, results))
    return found
