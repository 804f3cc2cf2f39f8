"""SciPy's norm of a short vector, and its distances between two, whose checks take far longer than the arithmetic."""

from __future__ import annotations

import functools
from collections.abc import Callable

from dy2static.ir.program import Value
from dy2static.ir.types import FLOAT64
from dy2static.runtime.native.emitter import Val, Variable
from dy2static.runtime.native.expressions import array_of
from dy2static.runtime.native.library.calls import NativeCall, Shortcut, require
from dy2static.runtime.native.library.small_matrices import magnitude
from dy2static.runtime.native.values import Held

_LONGEST = 2048  # from which SciPy's vector code is faster, even by way of Python
_LEAST, _MOST = 1e-140, 1e140  # outside these a sum of squares may have lost digits, which BLAS avoids by scaling
Terms = Callable[..., list[Val]]


def _vectors(call: NativeCall, *names: str) -> list[Value]:
    vectors = [call.tensor(call.arguments[name], "f", range(1, 2)) for name in names]
    require(all(each.dtype == FLOAT64 for each in vectors))
    call.require_default("w")
    call.require_results((FLOAT64, 0))
    return vectors


def _sums(call: NativeCall, vectors: list[Value], count: int, terms: Terms) -> list[Val]:
    """Of each of the `count` terms that one element of each vector gives."""
    code, arrays = call.code, [array_of(call.frame.values, each) for each in vectors]
    (length,) = arrays[0].shape
    call.decline_if(code.compare("ne", arrays[-1].shape[0], length) | (length < 1) | (length > _LONGEST))
    call.frame.spend(length * 4)
    totals = [Variable(code, "double", call.real(0)) for _ in range(count)]
    for index in code.loop(0, length):
        for total, term in zip(totals, terms(*(code.load("double", each.address([index])) for each in arrays))):
            total.value = code.binary("fadd", total.value, term)
    for total in totals:
        call.decline_if(code.compare("ugt", magnitude(code, total.value), call.real(_MOST)))
    return [total.value for total in totals]


def _length(call: NativeCall, vectors: list[Value], *, squares: bool, takes_root: bool) -> Held:
    """Of one vector, or of the difference of two."""
    code = call.code

    def terms(*elements: Val) -> list[Val]:
        part = code.binary("fsub", *elements) if len(elements) > 1 else elements[0]
        return [magnitude(code, part), code.binary("fmul", part, part)]

    sizes, total = _sums(call, vectors, 2, terms)
    call.decline_if(code.compare("olt", sizes, call.real(_LEAST)) & code.compare("ogt", sizes, call.real(0)))
    return (code.intrinsic("double", "sqrt.f64", total) if takes_root else total if squares else sizes,)


def _distance(call: NativeCall, **form: bool) -> Callable[[], Held]:
    return functools.partial(_length, call, _vectors(call, "u", "v"), **form)


def _norm(call: NativeCall) -> Callable[[], Held]:
    call.require_default("ord", 2)
    call.require_default("axis")
    call.option("keepdims", False)
    return functools.partial(_length, call, _vectors(call, "a"), squares=True, takes_root=True)


def _cosine(call: NativeCall) -> Callable[[], Held]:
    code, vectors = call.code, _vectors(call, "u", "v")

    def attempt() -> Held:
        uv, uu, vv = _sums(
            call, vectors, 3, lambda u, v: [code.binary("fmul", *pair) for pair in ((u, v), (u, u), (v, v))]
        )
        call.decline_if(code.compare("olt", uu, call.real(_LEAST)) | code.compare("olt", vv, call.real(_LEAST)))
        lengths = code.intrinsic("double", "sqrt.f64", code.binary("fmul", uu, vv))
        distance = code.binary("fsub", call.real(1), code.binary("fdiv", uv, lengths))
        distance = code.intrinsic("double", "maxnum.f64", distance, call.real(0))
        return (code.intrinsic("double", "minnum.f64", distance, call.real(2)),)

    return attempt


SHORTCUTS: dict[str, Shortcut] = {
    "scipy.linalg.norm": _norm,
    "scipy.spatial.distance.euclidean": functools.partial(_distance, squares=True, takes_root=True),
    "scipy.spatial.distance.sqeuclidean": functools.partial(_distance, squares=True, takes_root=False),
    "scipy.spatial.distance.cityblock": functools.partial(_distance, squares=False, takes_root=False),
    "scipy.spatial.distance.cosine": _cosine,
}
