"""Expands a library call into the Program of its definition.

Before:  y = host(p, x, call=numpy.polyval)      After:  y = 0
                                                         for i in range(len(p)):
                                                             y = y * x + p[i]
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dy2static.common.errors import Unsupported
from dy2static.common.trees import map_leaves
from dy2static.definitions.registry import DEFINITIONS, Defined
from dy2static.ir import primitives
from dy2static.ir.host import HostCall
from dy2static.ir.program import Op, Program
from dy2static.ir.spec import InputSpec
from dy2static.ir.types import Dim, Kind, TensorType, Type
from dy2static.ops import lookup
from dy2static.ops.core.arrays import asarray
from dy2static.ops.core.broadcasting import unwrap_0d
from dy2static.ops.core.emission import emit
from dy2static.ops.core.registry import has_numpy
from dy2static.ops.core.tracing import current, setting
from dy2static.staging.attempt.plan import History
from dy2static.staging.attempt.session import Request
from dy2static.staging.stage import stage


def definition_of(call: HostCall, *, for_gradient: bool = False) -> Defined | None:
    if call.effects or call.writes:
        return None
    if call.name.startswith("scipy.stats."):  # they import SciPy, which only then is known to be there
        from dy2static.definitions import densities  # noqa: F401
    if defined := DEFINITIONS.get(call.name):
        return defined if for_gradient or not defined.is_for_gradients else None
    composition = lookup.composition(call.name)
    return Defined(composition, takes_complex=True) if composition else None


def expand(op: Op, types: Sequence[Type], *, for_gradient: bool = False) -> Program:
    """What the host op computes from operands of these types, or else `Unsupported`. Each op is at the call's line.

    Its parameters and results are NumPy scalars wherever they have no axes.
    """
    call: HostCall = op.attrs["call"]
    tensors = [each for each in types if isinstance(each, TensorType)]
    definition = definition_of(call, for_gradient=for_gradient)
    if definition is None or len(tensors) < len(types):
        raise Unsupported
    if not definition.takes_complex and any(tensor.dtype.kind == "c" for tensor in tensors):
        raise Unsupported

    def invoke(function: Callable[..., Any], inputs: dict[str, Any]) -> list[Any]:
        bound = call.bind(definition.function, list(map(_as_passed, inputs.values(), tensors)))
        args, kwargs = map_leaves(lambda x: asarray(x) if type(x) is np.ndarray else x, (bound.args, bound.kwargs))
        found = function(*args, **kwargs)
        results = zip(found if isinstance(found, tuple) else [found], op.results)
        return [unwrap_0d(current().call(np.array)(result, stated.dtype)) for result, stated in results]

    specs = {f"operand{at}": _spec(tensor) for at, tensor in enumerate(tensors)}
    try:
        with np.errstate(all="ignore"), setting(has_numpy, False):
            staged = stage(Request(definition.function, call.name, specs, invoke, {}, History()))
    except Exception as error:  # it is certain to fail, in words that may not be the function's own
        raise Unsupported from error
    program = staged.program
    calls = {each.attrs["call"].name for each in program.body.walk() if each.primitive is primitives.host}
    is_circular = call.name in calls and call.name not in DEFINITIONS  # the composition makes this very call
    if staged.refusal or is_circular or not program.outputs or len(program.body.params) != len(specs):
        raise Unsupported from staged.refusal
    for each in program.body.walk():
        each.position, each.intercepts = op.position, op.intercepts
    return program


def _spec(tensor: TensorType) -> InputSpec:
    """Lengths that are known to be equal get one name."""
    return InputSpec([f"n{id(extent)}" if isinstance(extent, Dim) else extent for extent in tensor.shape], tensor.dtype)


def _as_passed(x: Any, tensor: TensorType) -> Any:
    """A spec cannot describe a Python number."""
    return emit(primitives.cast, x, dtype=tensor.dtype, kind=tensor.kind) if tensor.kind is Kind.PYTHON else x
