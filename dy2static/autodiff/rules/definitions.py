"""Host functions whose gradient is that of a definition in terms of other ops.

A definition has the leading parameters of the function that it stands for, and a call that needs others is refused.
It gives None for arguments that it does not cover, and in place of a result that has no gradient rule.
"""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from dy2static.autodiff.markers import alias
from dy2static.autodiff.rules.calls import staged
from dy2static.autodiff.rules.step import RULES, Gradients, Step, refuse, rule
from dy2static.autodiff.rules.ufuncs import for_radicand
from dy2static.ir.host import fill
from dy2static.ir.types import TensorType
from dy2static.ops.core.arrays import asarray, reshaped
from dy2static.ops.core.casting import cast
from dy2static.ops.core.emission import shape_of
from dy2static.ops.core.symbols import is_array, to_value
from dy2static.ops.core.tracing import current

Definition = Callable[..., Any]


def _defines(*names: str) -> Callable[[Definition], Definition]:
    def enter(definition: Definition) -> Definition:
        RULES.update(dict.fromkeys(names, functools.partial(_gradients, definition)))
        return definition

    return enter


def _gradients(definition: Definition, step: Step, *, is_under_root: bool = False) -> Gradients:
    """With `is_under_root`, the function is the square root of its definition."""
    from dy2static.autodiff.transform import append_gradients  # it is built on the rules

    op, call, wanted = step.op, step.op.attrs["call"], step.wanted()
    if not all(isinstance(operand.type, TensorType) for operand in op.operands):
        refuse(op, "has no gradient rule for a list whose length depends on the data")
    operands = [alias(x) if at in wanted else x for at, x in enumerate(step.operands(0))]
    block = current().builder.open_blocks[-1]
    start = len(block.ops)
    try:
        bound = inspect.signature(definition).bind(*fill(call.args, operands), **fill(dict(call.kwargs), operands))
    except TypeError:
        refuse(op, "has no gradient rule with these arguments")
    defined = definition(*bound.args, **bound.kwargs)
    results = defined if isinstance(defined, tuple) else (defined,)
    owed = [(result, g) for result, g in zip(results, step.cotangents) if g is not None]
    if defined is None or any(result is None for result, _ in owed):
        refuse(op, "has no gradient rule with these arguments, or for this one of its results")
    outputs = [to_value(_shaped_like(cast(asarray(result), g.dtype), g)) for result, g in owed]
    sources, cotangents = [operands[at].value for at in wanted], [g for _, g in owed]
    if is_under_root:
        cotangents = [for_radicand(step)]
    is_open = is_under_root or step.is_steep()
    found = append_gradients([(block, start)], outputs, cotangents, sources, orders=step.orders, is_open=is_open)
    return zip(wanted, map(type(operands[wanted[0]]), found))


def _shaped_like(result: Any, cotangent: Any) -> Any:
    """A definition need not add or drop axes of length 1."""
    return reshaped(result, shape_of(cotangent) if is_array(cotangent) else ())


def _are_known(*options: Any) -> bool:
    return all(option is None or type(option) in (bool, int, float, str) for option in options)


# Statistics


@_defines("numpy.cov")
def _cov(m: Any, y: Any = None, rowvar: bool = True, bias: bool = False, ddof: Any = None) -> Any:
    parts = [asarray(part) for part in (m, y) if part is not None]
    if not _are_known(rowvar, bias) or any(part.dtype.kind == "c" for part in parts):
        return None
    rows = np.concatenate([part[None] if part.ndim == 1 else part if rowvar else part.T for part in parts])
    centred = rows - rows.mean(1, keepdims=True)
    return centred @ centred.T / (rows.shape[1] - (int(not bias) if ddof is None else ddof))


@_defines("numpy.corrcoef")
def _corrcoef(x: Any, y: Any = None, rowvar: bool = True) -> Any:
    covariance = _cov(x, y, rowvar)
    if covariance is None:
        return None
    deviations = np.sqrt(np.diagonal(covariance))
    return covariance / deviations[:, None] / deviations


@_defines("numpy.quantile", "numpy.nanquantile")
def _quantile(a: Any, q: Any, axis: Any = None, *, method: str = "linear", keepdims: bool = False) -> Any:
    """NaNs are sorted to the end, and left out. Where they would count, the result has no slope to get right."""
    if method != "linear" or not _are_known(axis):
        return None
    ordered = np.sort(asarray(a).ravel() if axis is None else np.moveaxis(asarray(a), axis, 0), axis=0)
    last = np.maximum((~np.isnan(ordered)).sum(0) - 1, 0)
    place = asarray(q).reshape(-1)[(..., *[None] * (ordered.ndim - 1))] * last
    below = np.maximum(np.minimum(place.astype(np.int64), last - 1), 0)
    low, high = (np.take_along_axis(ordered, at, 0) for at in (below, np.minimum(below + 1, last)))
    return low * (1 - (place - below)) + high * (place - below)


@_defines("numpy.percentile", "numpy.nanpercentile")
def _percentile(a: Any, q: Any, axis: Any = None, *, method: str = "linear", keepdims: bool = False) -> Any:
    return _quantile(a, asarray(q) / 100, axis, method=method)


@_defines("numpy.nanmedian")
def _median(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return _quantile(a, 0.5, axis)


@_defines("numpy.logaddexp.reduce")
def _log_sum_exp(array: Any, axis: Any = 0, *, keepdims: bool = False) -> Any:
    largest = asarray(array).max(axis, keepdims=True)
    shift = np.where(np.isfinite(largest), largest, 0)
    return np.log(np.exp(array - shift).sum(axis, keepdims=True)) + shift


@_defines("scipy.stats.norm.logpdf")
def _normal_log_density(x: Any, loc: Any = 0, scale: Any = 1) -> Any:
    x, loc, scale = map(asarray, (x, loc, scale))
    return -np.square((x - loc) / scale) / 2 - np.log(scale) - math.log(2 * math.pi) / 2


@_defines("scipy.stats.norm.pdf")
def _normal_density(x: Any, loc: Any = 0, scale: Any = 1) -> Any:
    return np.exp(_normal_log_density(x, loc, scale))


@_defines("scipy.stats.norm.cdf")
def _normal_probability(x: Any, loc: Any = 0, scale: Any = 1) -> Any:
    return staged("scipy.special.ndtr")((asarray(x) - loc) / scale)


# Interpolation and distances


@_defines("numpy.interp")
def _interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    x, xp, fp = asarray(x).reshape(-1), asarray(xp), asarray(fp)
    at = np.minimum(np.maximum(np.searchsorted(xp, x, "right") - 1, 0), xp.shape[0] - 2)
    inside = fp[at] + (x - xp[at]) * (fp[at + 1] - fp[at]) / (xp[at + 1] - xp[at])
    beyond = np.where(x < xp[0], fp[0] if left is None else left, fp[-1] if right is None else right)
    return np.where((x < xp[0]) | (x > xp[-1]), beyond, inside)


def _squared_distances(XA: Any, XB: Any, metric: Any = "euclidean") -> Any:
    is_covered = metric in ("euclidean", "sqeuclidean")
    return np.square(asarray(XA)[:, None] - asarray(XB)).sum(-1) if is_covered else None


@rule("scipy.spatial.distance.cdist")
def _cdist(step: Step) -> Gradients:
    call = step.op.attrs["call"]
    return _gradients(
        _squared_distances, step, is_under_root="sqeuclidean" not in (*call.args[2:], *call.kwargs.values())
    )


# Linear algebra


@_defines("numpy.linalg.multi_dot")
def _multi_dot(arrays: Any) -> Any:
    return functools.reduce(np.matmul, map(asarray, arrays))


@_defines("numpy.linalg.norm")
def _norm(x: Any, ord: Any = None, axis: None = None, keepdims: bool = False) -> Any:
    folds: dict[Any, Definition] = {2: np.max, -2: np.min, "nuc": np.sum}
    is_covered = _are_known(ord) and ord in folds and axis is None and asarray(x).ndim == 2
    return folds[ord](np.linalg.svd(asarray(x), compute_uv=False)) if is_covered else None


@_defines("numpy.linalg.lstsq")
def _lstsq(a: Any, b: Any, rcond: Any = None) -> Any:
    a = asarray(a)
    if rcond is None:
        rcond = np.finfo(np.float64).eps * np.maximum(*a.shape)
    rcond = np.where((rcond <= 0) | (rcond >= 1), np.finfo(np.float64).eps / 2, rcond)  # as LAPACK reads it
    return np.linalg.pinv(a, rcond) @ asarray(b), None, None, None


@_defines("scipy.linalg.solve")
def _solve(a: Any, b: Any, lower: bool = False, *, check_finite: bool = True, assume_a: Any = None) -> Any:
    a = asarray(a)
    if assume_a in ("pos", "sym", "positive definite", "symmetric") and _are_known(lower):
        read = np.tril(a if lower else a.mT)
        return np.linalg.solve(read + np.tril(read, -1).mT, asarray(b))
    return np.linalg.solve(a, asarray(b)) if assume_a in (None, "gen", "general") else None


@_defines("scipy.linalg.cho_solve")
def _cho_solve(c_and_lower: Any, b: Any, *, check_finite: bool = True) -> Any:
    factor, lower = c_and_lower
    factor = np.where(lower, np.tril(factor), np.triu(factor).mT)
    solve = functools.partial(staged("scipy.linalg.solve_triangular"), factor, lower=True, check_finite=False)
    return solve(solve(asarray(b)), trans=1)


# Fourier transforms over several axes. Only the last axis is the real one.


def _along_each(name: str, default_axes: Any, a: Any, s: Any = None, axes: Any = ..., norm: Any = None) -> Any:
    a, axes = asarray(a), default_axes if axes is ... else axes
    if axes is None:
        axes = range(-(a.ndim if s is None else len(s)), 0)
    if s is not None and not (_are_known(*s) and -1 not in s):
        return None
    *others, last = zip(s or [None] * len(axes), axes)
    steps = [(name.replace("r", ""), *each) for each in others]
    steps.insert(0 if name == "rfft" else len(steps), (name, *last))
    for function, length, axis in steps:
        a = staged(f"numpy.fft.{function}")(a, length, axis, norm)
    return a


for _name in ("fft", "ifft", "rfft", "irfft"):
    for _suffix, _axes in (("2", (-2, -1)), ("n", None)):
        _names = (f"{package}.fft.{_name}{_suffix}" for package in ("numpy", "scipy"))
        _defines(*_names)(functools.partial(_along_each, _name, _axes))
