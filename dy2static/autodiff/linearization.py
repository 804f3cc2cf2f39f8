"""`jvp` and `vjp`."""

from __future__ import annotations

import typing
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dy2static.autodiff.emitting import conjugate, into
from dy2static.autodiff.forward import append_tangents
from dy2static.autodiff.functions import as_recorded
from dy2static.autodiff.markers import Boxed
from dy2static.autodiff.nests import Structure, as_tensor, boxed_like, flatten, tensors_of
from dy2static.autodiff.replay import Replay
from dy2static.autodiff.staged import is_staging, orders_of_derivative, stretches
from dy2static.autodiff.transform import append_gradients
from dy2static.autodiff.transformed import Call, Function, Subject, WatchedCall, staged_on, without_aux
from dy2static.autodiff.vjp import as_pullback
from dy2static.common.errors import ConversionError
from dy2static.common.threads import lazy
from dy2static.ir.analysis.queries import holds_floats, is_array
from dy2static.ir.program import Program, Value
from dy2static.ir.types import FLOAT64, OBJECT, Kind, TensorType
from dy2static.ops.core.boxes import unboxed
from dy2static.ops.core.broadcasting import shapes_equal, unwrap_0d
from dy2static.ops.core.casting import cast
from dy2static.ops.core.emission import require, shape_of
from dy2static.ops.core.hosting import host_call
from dy2static.ops.core.standins import Opaque
from dy2static.ops.core.symbols import Result, Symbol, to_value
from dy2static.staging.attempt.session import current
from dy2static.static_function.program_cache import compiler_for

AUX_FIX = "return it as the second of a pair, and pass `has_aux=True`."


def jvp(fn: Function, primals: Sequence[object], tangents: Sequence[object], *, has_aux: bool = False) -> Any:
    """`(fn(*primals), its derivative along the tangents)`, by forward mode, for one run of `fn`.

    `primals` and `tangents` are tuples of the same structure, of floats, float arrays and nests of them. With
    `has_aux`, `fn` gives `(result, anything)`, and this gives `(result, derivative, anything)`.
    """
    if not all(isinstance(each, (tuple, list)) for each in (primals, tangents)) or len(primals) != len(tangents):
        raise TypeError("jvp takes its primals and its tangents as two tuples of one length")
    arguments = tuple(primals), tuple(tangents), has_aux
    return _stage_jvp(fn, *arguments) if is_staging() else staged_on(_stage_jvp, Subject("jvp", fn), *arguments)


def vjp(fn: Function, *primals: object, has_aux: bool = False) -> Any:
    """`(fn(*primals), pullback)`. Given a cotangent like the result, `pullback` gives a gradient for each primal.

    It may be called any number of times, and repeats none of `fn`'s effects. With `has_aux`, `fn` gives
    `(result, anything)`, and this gives `(result, pullback, anything)`.
    """
    if is_staging():
        return _stage_vjp(fn, primals, has_aux, None)
    subject = Subject("vjp", fn)
    result, (pullback, tensors), *aux = typing.cast(
        Any, staged_on(_stage_vjp, subject, primals, has_aux, subject.backend)
    )
    for at, tensor in tensors.items():
        pullback._residuals[at] = tensor
    return result, pullback, *aux


@dataclass(frozen=True)
class Outputs:
    """What a function that is differentiated gave, and apart from it any `aux`."""

    result: object
    aux: tuple[object, ...]
    leaves: list[object]
    structure: Structure
    values: list[Value]

    @staticmethod
    def of(watched: WatchedCall, subject: Subject, has_aux: bool) -> Outputs:
        """An integer counts as a float that does not vary."""
        result, *aux = without_aux(watched.result, subject) if has_aux else [watched.result]
        with subject.checking_use():
            leaves, structure = flatten(result, f"{subject.name}(...)")
            tensors = tensors_of(leaves, structure, AUX_FIX)
        values = [to_value(x if x.value.dtype.kind in "fc" else cast(x, FLOAT64)) for x in tensors]
        return Outputs(as_recorded(result), tuple(map(as_recorded, aux)), leaves, structure, values)


def _conformed(given: object, original: Value, role: str, label: str) -> Result:
    """A tangent or cotangent, in the dtype of its original."""
    x = as_tensor(given)
    if x is None or (x.value.dtype.kind == "c" and original.dtype.kind != "c"):
        raise TypeError(_misfit(role, label))
    require(shapes_equal(shape_of(x), shape_of(Symbol(original))), ValueError, _misfit(role, label))
    return cast(unwrap_0d(x), original.dtype)


def _misfit(role: str, label: str) -> str:
    return f"the {role} of `{label}` must be a number or an array of the same shape and kind"


def _stage_jvp(fn: Function, primals: tuple[object, ...], tangents: tuple[object, ...], has_aux: bool) -> object:
    call = Call(Subject("jvp", fn), fn, primals, {})
    given: list[object] = []
    seeds: list[Result] = []
    with call.subject.placing_refusals():
        for at, (primal, tangent) in enumerate(zip(primals, tangents)):
            leaves, structure = flatten(primal, call.label(at))
            given += structure.leaves_of(tangent, "a tangent")
            for leaf, seed, label in zip(leaves, given[len(seeds) :], structure.labels):
                original = as_tensor(leaf)  # any other is refused below
                seeds.append(None if original is None else _conformed(seed, original.value, "tangent", label))
        watched = call.watching(range(len(primals)))
        outputs = Outputs.of(watched, call.subject, has_aux)
        sources, orders = list(map(to_value, watched.sources)), orders_of_derivative()
        (found,) = append_tangents(stretches(watched.start), outputs.values, sources, lambda: [seeds], orders=orders)
    boxed = (boxed_like(Symbol(tangent), [leaf, *given]) for tangent, leaf in zip(found, outputs.leaves))
    return outputs.result, outputs.structure.holding(boxed), *outputs.aux


def _stage_vjp(fn: Function, primals: tuple[object, ...], has_aux: bool, backend: str | None) -> object:
    """With a `backend`, the pullback is for Python to call."""
    call = Call(Subject("vjp", fn), fn, primals, {})
    with call.subject.placing_refusals():
        watched = call.watching(range(len(primals)))
        outputs = Outputs.of(watched, call.subject, has_aux)
        replay = Replay(stretches(watched.start), outputs.values, list(map(to_value, watched.sources)))
        kept = replay.record(keeps_all=True)
        if backend is not None:
            return outputs.result, _for_python(watched, outputs, replay, kept, backend), *outputs.aux
    return outputs.result, _StagedPullback(watched, outputs, replay, kept).__call__, *outputs.aux


@dataclass(frozen=True)
class _StagedPullback:
    watched: WatchedCall
    outputs: Outputs
    replay: Replay
    kept: list[Value]

    def __call__(self, cotangent: object) -> tuple[object, ...]:
        outputs = self.outputs
        given = outputs.structure.leaves_of(cotangent, "the cotangent")
        triples = zip(given, outputs.values, outputs.structure.labels)
        cotangents = [_conformed(g, output, "cotangent", label) for g, output, label in triples]
        orders = orders_of_derivative()
        with into(current().builder.open_blocks[-1]):
            run = self.replay.run(self.kept)
            cotangents = list(map(conjugate, cotangents))  # JAX's are the conjugates of those that the rules pass
            found = append_gradients([run.stretch], run.outputs, cotangents, run.sources, orders=orders)
        return self.watched.like_arguments([boxed_like(Symbol(each), [*outputs.leaves, *given]) for each in found])


def _for_python(
    watched: WatchedCall, outputs: Outputs, replay: Replay, kept: list[Value], backend: str
) -> tuple[Opaque, dict[int, object]]:
    """The pullback, and the Tensors that are to take the places of its residuals, so that their history is kept."""
    program = as_pullback(replay, "pullback", orders=orders_of_derivative())
    structures = tuple(each.structure for each in watched.arguments.values())
    backward = _Backward(program, backend, outputs.structure, structures)
    shapes = [shape_of(Symbol(value)) for value in outputs.values]
    args = [backward, shapes, [Opaque(value, object) for value in kept]]
    (made,) = host_call("vjp", _Pullback, args, {}, [OBJECT], effects=True, retains=True)
    floats = (
        at
        for at, v in enumerate(kept)
        if isinstance(v.type, TensorType) and holds_floats(v) and v.type.kind is not Kind.PYTHON
    )
    boxed = {at: boxed_like(Symbol(kept[at]), outputs.leaves) for at in floats}
    return Opaque(made, _Pullback), {at: each for at, each in boxed.items() if isinstance(each, Boxed)}


@dataclass
class _Backward:
    program: Program
    backend: str
    result: Structure
    arguments: tuple[Structure, ...]
    _taped: Callable[..., Sequence[object]] | None = None

    @lazy
    def run(self) -> Callable[..., Sequence[object]]:
        compiled: Callable[..., Sequence[object]] = compiler_for(self.backend)(self.program)
        return compiled

    def run_taped(self, tensor: Boxed, *args: object) -> Sequence[object]:
        self._taped = self._taped or tensor._taped(self.program, compiler_for(self.backend))
        return self._taped(*args)


class _Pullback:
    """What `vjp` gives to Python."""

    def __init__(self, backward: _Backward, shapes: list[tuple[int, ...]], residuals: list[object]) -> None:
        self._backward, self._shapes, self._residuals = backward, shapes, residuals

    def __call__(self, cotangent: object) -> tuple[object, ...]:
        if is_staging():
            reason = "This pullback was made outside compiled code, and cannot be called inside."
            raise ConversionError(reason, "call `vjp` in the compiled function too.")
        backward, cotangents = self._backward, []
        given, params = backward.result.leaves_of(cotangent, "the cotangent"), backward.program.body.params
        for g, shape, param, label in zip(given, self._shapes, params[len(self._residuals) :], backward.result.labels):
            array = np.asarray(unboxed(g))
            if not np.can_cast(array.dtype, param.dtype, "same_kind"):
                raise TypeError(_misfit("cotangent", label))
            if array.shape != shape:
                raise ValueError(_misfit("cotangent", label))
            array = (typing.cast(Any, g) if isinstance(g, Boxed) else array).astype(param.dtype, copy=False)
            array = array.conj() if param.dtype.kind == "c" else array
            cotangents.append(array[... if is_array(param) else ()])
        args = [*self._residuals, *cotangents]
        tensor = next((each for each in args if isinstance(each, Boxed)), None)
        gradients = iter(backward.run(*args) if tensor is None else backward.run_taped(tensor, *args))
        return tuple(structure.holding(gradients) for structure in backward.arguments)
