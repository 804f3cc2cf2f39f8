"""The gradients of functions that a Program leaves to NumPy and SciPy."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from dy2static.autodiff.emitting import in_memory, total
from dy2static.autodiff.rules.step import RULES, Gradients, Sparse, Step, refuse
from dy2static.autodiff.rules.views import added_along, spread
from dy2static.ir.host import Operand, fill
from dy2static.ops.arrays import asarray, reshaped
from dy2static.ops.broadcasting import insert_axes
from dy2static.ops.casting import cast
from dy2static.ops.hosting import function_named, leaves
from dy2static.ops.lookup import implementation
from dy2static.ops.symbols import Array, Shape, shape_of, tensor_of


class Call:
    """A host op's arguments, by the names of the function's parameters."""

    def __init__(self, step: Step) -> None:
        self.step, self.g = step, step.cotangents[0]
        call = step.op.attrs["call"]
        bound = inspect.signature(call.function).bind(*call.args, **call.kwargs)
        bound.apply_defaults()
        self.templates = bound.arguments

    def __getitem__(self, name: str) -> Any:
        template = self.templates[name]
        used = {leaf.index for leaf in leaves(template) if type(leaf) is Operand}
        return fill(template, [self.step.operand(at) if at in used else None for at in range(max(used, default=0) + 1)])

    def array(self, name: str) -> Array:
        return asarray(self[name])

    def option(self, name: str, *supported: Any) -> Any:
        """An argument that is known while compiling, and is one of those that the rule supports."""
        value = self.templates[name]
        if type(value) is Operand or (supported and value not in supported):
            refuse(self.step.op, f"has no gradient rule with this `{name}`")
        return value

    @property
    def out(self) -> Any:
        return self.step.result()


def _hosted(*names: str, **formulas: Callable[[Call], Any]) -> None:
    """Enter a formula for each parameter that has a gradient."""

    def gradients(step: Step) -> Gradients:
        call = Call(step)
        for name, template in call.templates.items():
            if any(type(leaf) is Operand and step.wants(leaf.index) for leaf in leaves(template)):
                if name not in formulas or type(template) is not Operand:
                    refuse(step.op, f"has no gradient rule for `{name}` in this form")
                if (gradient := formulas[name](call)) is not None:
                    yield template.index, _for_operand(step, template.index, gradient)

    RULES.update(dict.fromkeys(names, gradients))


def _for_operand(step: Step, index: int, gradient: Any) -> Any:
    if isinstance(gradient, Sparse):
        return gradient
    return cast(_summed_to(gradient, step.shape(index)), step.op.operands[index].dtype)


def _summed_to(gradient: Any, shape: Shape) -> Any:
    """Undo the broadcasting of a stack of matrices."""
    gradient = total(gradient, range(tensor_of(gradient).ndim - len(shape)))
    for axis, (length, given) in enumerate(zip(shape[:-2], shape_of(gradient))):
        if type(length) is int and length == 1:
            gradient = insert_axes(total(gradient, [axis]), [axis])
        elif type(length) is not int and given is not length:
            sums = spread(total(gradient, [axis]), (axis,), shape_of(gradient))
            gradient = np.where(length == 1, sums, gradient)[(*[slice(None)] * axis, slice(length))]
    return gradient


def _staged(name: str) -> Callable[..., Any]:
    function = implementation(function_named(name))
    assert function is not None
    return function


def _per_matrix(x: Any) -> Array:
    return in_memory(x)[..., None, None]


# Linear systems. A right-hand side with one axis is a vector, and any other a stack of matrices.


def _as_columns(call: Call, x: Array) -> Array:
    return x[..., None] if call.array("b").ndim == 1 else x


def _solve_for_b(call: Call) -> Array:
    if call.step.op.attrs["call"].name.startswith("scipy"):
        call.option("assume_a", None, "gen", "general")
        call.option("transposed", False)
    return np.linalg.solve(call.array("a").mT, _as_columns(call, call.g))


def _like_b(call: Call, columns: Array) -> Array:
    return columns[..., 0] if call.array("b").ndim == 1 else columns


_hosted(
    "numpy.linalg.solve",
    "scipy.linalg.solve",
    a=lambda call: -(_solve_for_b(call) @ _as_columns(call, call.out).mT),
    b=lambda call: _like_b(call, _solve_for_b(call)),
)


def _is_transposed(call: Call) -> bool:
    return call.option("trans") not in (0, "N")


def _triangular_for_b(call: Call) -> Array:
    options = {name: call.option(name) for name in ("lower", "unit_diagonal")}
    solve = _staged("scipy.linalg.solve_triangular")
    return solve(call.array("a"), call.g, trans=int(not _is_transposed(call)), check_finite=False, **options)


def _triangular_for_a(call: Call) -> Array:
    whole = -(_as_columns(call, _triangular_for_b(call)) @ _as_columns(call, call.out).mT)
    whole, skipped = whole.mT if _is_transposed(call) else whole, int(call.option("unit_diagonal"))
    return np.tril(whole, -skipped) if call.option("lower") else np.triu(whole, skipped)


_hosted("scipy.linalg.solve_triangular", a=_triangular_for_a, b=_triangular_for_b)
_hosted("numpy.linalg.inv", a=lambda call: -(call.out.mT @ call.g @ call.out.mT))


def _slogdet(call: Call) -> Array | None:
    g = call.step.cotangents[1]
    return None if g is None else _per_matrix(g) * np.linalg.inv(call.array("a")).mT


_hosted("numpy.linalg.slogdet", a=_slogdet)
_hosted("numpy.linalg.det", a=lambda call: _per_matrix(call.g * call.out) * np.linalg.inv(call.array("a")).mT)


# Factorisations of symmetric matrices. They read one triangle, so that is where the gradient goes.


def _in_triangle(gradient: Array, *, lower: bool) -> Array:
    folded = np.tril(gradient) + np.tril(gradient.mT, -1)
    return folded if lower else folded.mT


def _cholesky(call: Call) -> Array:
    lower = call.option("lower") if "lower" in call.templates else not call.option("upper")
    factor, g = (call.out, call.g) if lower else (call.out.mT, call.g.mT)
    inner = factor.mT @ np.tril(g)
    inner = (np.tril(inner) + np.tril(inner, -1)) * 0.5
    return _in_triangle(np.linalg.solve(factor.mT, np.linalg.solve(factor.mT, inner).mT), lower=lower)


def _eigh(call: Call) -> Array:
    triangle = call.option("UPLO")
    for_values, for_vectors = (*call.step.cotangents, None)[:2]
    is_whole = len(call.step.cotangents) == 2
    values, vectors = map(call.step.result, (0, 1)) if is_whole else np.linalg.eigh(call.array("a"), triangle)
    inner = 0 if for_values is None else vectors * for_values[..., None, :]
    if for_vectors is not None:
        gaps = values[..., None, :] - values[..., :, None]
        off_diagonal = ~_staged("numpy.eye")(values.shape[-1], dtype=bool)
        inner = inner + vectors @ np.where(off_diagonal, vectors.mT @ for_vectors / np.where(off_diagonal, gaps, 1), 0)
    return _in_triangle(inner @ vectors.mT, lower=triangle.upper() == "L")


_hosted("numpy.linalg.cholesky", "scipy.linalg.cholesky", a=_cholesky)
_hosted("numpy.linalg.eigh", "numpy.linalg.eigvalsh", a=_eigh)


# Rearrangements


def _sort(call: Call) -> Any:
    axis = call.option("axis")
    if axis is None:
        refuse(call.step.op, "has no gradient rule with `axis=None`")
    x = call.array("a")
    return added_along(axis % x.ndim, np.argsort(x, axis, kind="stable"), call.g)


def _by_positions(parameter: str) -> Callable[[Call], Array]:
    """For a function that only picks elements of one argument: the same call on their positions says which."""

    def formula(call: Call) -> Array:
        x = call.array(parameter)
        arguments = {name: call[name] for name in call.templates}
        arguments[parameter] = reshaped(np.cumsum(np.ones_like(x, np.int64)) - 1, x.shape)
        picked = _staged(call.step.op.attrs["call"].name)(**arguments)
        gradient = np.zeros_like(x.ravel())
        np.add.at(gradient, picked.ravel(), call.g.ravel())
        return reshaped(gradient, x.shape)

    return formula


_hosted("numpy.sort", a=_sort)
_hosted("numpy.bincount", weights=lambda call: call.g[call.array("x")])
_hosted("numpy.repeat", "numpy.resize", a=_by_positions("a"))
_hosted("numpy.delete", arr=_by_positions("arr"))
