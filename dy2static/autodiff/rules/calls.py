"""What the rules of host ops share: arguments by name, and a formula for each."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from dy2static.autodiff.emitting import total
from dy2static.autodiff.refusals import refuse, require_real
from dy2static.autodiff.rules.step import RULES, BackwardStep, Gradients, Sparse
from dy2static.autodiff.rules.views import unstretched
from dy2static.common.trees import leaves, map_leaves
from dy2static.ir.host import Operand
from dy2static.ops.core.arrays import asarray
from dy2static.ops.core.casting import cast
from dy2static.ops.core.symbols import Result, tensor_of
from dy2static.ops.core.types import Array


class HostStep:
    """A host op's arguments, by the names of the function's parameters."""

    def __init__(self, step: BackwardStep) -> None:
        self.step, self.g = step, step.cotangents[0]
        call = step.op.attrs["call"]
        self.templates = call.bind(call.function).arguments

    def __getitem__(self, name: str) -> Any:
        return map_leaves(lambda x: self.step.operand(x.index) if type(x) is Operand else x, self.templates[name])

    def array(self, name: str) -> Array:
        return asarray(self[name])

    def option(self, name: str, *supported: Any) -> Any:
        """An argument that is known while compiling, and is one of those that the rule supports."""
        value = self.templates[name]
        if type(value) is Operand or (supported and value not in supported):
            refuse(self.step.op, f"has no gradient rule with this `{name}`")
        return value

    @property
    def out(self) -> Result:
        return self.step.result()


def hosted(*names: str, takes_complex: bool = False, **formulas: Callable[[HostStep], Any]) -> None:
    """Enter a formula for each parameter that has a gradient."""

    def gradients(step: BackwardStep) -> Gradients:
        if not takes_complex:
            require_real(step.op)
        call = HostStep(step)
        for name, template in call.templates.items():
            if any(type(leaf) is Operand and step.wants(leaf.index) for leaf in leaves(template)):
                if name not in formulas or type(template) is not Operand:
                    refuse(step.op, f"has no gradient rule for `{name}` in this form")
                if (gradient := formulas[name](call)) is not None:
                    yield template.index, _for_operand(step, template.index, gradient)

    RULES.update(dict.fromkeys(names, gradients))


def _for_operand(step: BackwardStep, index: int, gradient: Result) -> Result:
    if isinstance(gradient, Sparse):
        return gradient
    shape = step.shape(index)  # a stack of matrices may have been broadcast
    gradient = total(gradient, range(tensor_of(gradient).ndim - len(shape)))
    return cast(unstretched(gradient, dict(enumerate(shape[:-2]))), step.op.operands[index].dtype)
