"""The gradients of host functions that rearrange, convolve or transform an array."""

from __future__ import annotations

import functools
from typing import Any

from dy2static.autodiff.annihilation import scaled
from dy2static.autodiff.emitting import staged
from dy2static.autodiff.refusals import refuse
from dy2static.autodiff.rules.calls import HostStep, hosted
from dy2static.autodiff.rules.views import added_along
from dy2static.ops.core.arrays import reshaped
from dy2static.ops.core.broadcasting import unwrap_0d
from dy2static.ops.core.casting import cast
from dy2static.ops.core.symbols import Result, tensor_of
from dy2static.ops.core.types import Array, xp

# Rearrangements


def _reordered(call: HostStep, *, is_sorted: bool) -> Any:
    """The element of each rank in the result comes from the element of that rank in the operand."""
    x, axis = call.array("a"), call.option("axis")
    flat, along = (x.ravel(), 0) if axis is None else (x, axis % x.ndim)
    g = call.g if is_sorted else xp.take_along_axis(call.g, xp.argsort(call.out, along, kind="stable"), along)
    direction = {name: call.option(name) for name in call.step.op.attrs["call"].kwargs if name == "descending"}
    gradient = added_along(along, xp.argsort(flat, along, stable=True, **direction), g)
    if axis is not None:
        return gradient
    whole = xp.zeros_like(flat)
    gradient.add_to(whole)
    return reshaped(whole, x.shape)


hosted("numpy.sort", a=functools.partial(_reordered, is_sorted=True))
hosted("numpy.partition", a=functools.partial(_reordered, is_sorted=False))
hosted("numpy.bincount", weights=lambda call: call.g[call.array("x")])


# Convolutions


def _convolution(is_correlation: bool, parameter: str, call: HostStep) -> Array:
    """A correlation is a convolution with `v` reversed, and each mode gives a part of the full result."""
    a, v, mode = xp.atleast_1d(call.array("a")), xp.atleast_1d(call.array("v")), call.option("mode")
    length = a.size + v.size - 1
    start = (length - call.g.size + (is_correlation and mode == "same" and a.size < v.size)) // 2
    full = staged("numpy.zeros")(length, call.g.dtype)
    full[start : start + call.g.size] = call.g
    step = -1 if is_correlation else 1
    other = v[::step] if parameter == "a" else a
    # A number that is not finite adds nothing if every result that it spoils is left out.
    used = xp.cumsum(xp.pad(full != 0, (1, 0)))
    is_left_out = (used[length - other.size + 1 :] == used[: other.size]) & ~xp.isfinite(other)
    gradient = xp.correlate(full, xp.where(is_left_out, 0, other))[:: 1 if parameter == "a" else step]
    return reshaped(gradient, call.array(parameter).shape)


for _name, _is_correlation in (("numpy.convolve", False), ("numpy.correlate", True)):
    _formula = functools.partial(_convolution, _is_correlation)
    hosted(_name, a=functools.partial(_formula, "a"), v=functools.partial(_formula, "v"))


# Fourier transforms


def _fourier(name: str, parameter: str, call: HostStep) -> Array:
    """A transform's adjoint is the inverse transform, with the scaling on the other side."""
    axis = call.option("axis")
    norm: Any = {"ortho": "ortho", "forward": "backward"}.get(call.option("norm"), "forward")
    g, given = xp.moveaxis(call.g, axis, -1), call.step.shape(call.templates[parameter].index)[axis]
    whole: Array
    if name == "rfft":
        whole = xp.fft.ifft(g, given if call.templates["n"] is None else call["n"], norm=norm).real
    elif name == "irfft":
        whole = xp.fft.rfft(g, norm=norm)
        whole[..., 1 : (g.shape[-1] + 1) // 2] *= 2  # each of these stands for its mirror image too
    else:
        whole = (xp.fft.ifft if name == "fft" else xp.fft.fft)(g, norm=norm)
    gradient = staged("numpy.zeros")((*g.shape[:-1], given), whole.dtype)
    gradient[..., : whole.shape[-1]] = whole[..., :given]
    return xp.moveaxis(gradient, -1, axis)


for _name in ("fft", "ifft", "rfft", "irfft"):
    hosted(f"numpy.fft.{_name}", takes_complex=True, a=functools.partial(_fourier, _name, "a"))
    hosted(f"scipy.fft.{_name}", takes_complex=True, x=functools.partial(_fourier, _name, "x"))


# Special functions


def _polygamma(call: HostStep) -> Result:
    order = call.option("n")
    if not isinstance(order, int):
        refuse(call.step.op, "has a gradient rule only for an order that is an int")
    slope = unwrap_0d(staged("scipy.special.polygamma")(order + 1, call["x"]))
    return scaled(call.g, cast(slope, tensor_of(call.g).dtype))


hosted("scipy.special.polygamma", x=_polygamma)
