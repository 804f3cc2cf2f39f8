"""Filters, convolutions, fits and interpolation on grids, for their gradients."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dy2static.common.errors import Unsupported
from dy2static.definitions.registry import defines

Reals: TypeAlias = NDArray[np.float64]


@defines("scipy.signal.lfilter", is_for_gradients=True)
def lfilter(
    b: ArrayLike, a: ArrayLike, x: ArrayLike, axis: int = -1, zi: ArrayLike | None = None
) -> tuple[Reals, Reals]:
    """The transposed direct form II, with one more delay that stays zero."""
    b, a, samples = np.atleast_1d(b), np.atleast_1d(a), np.moveaxis(np.asarray(x, float), axis, 0)
    order, across = max(len(a), len(b)) - 1, (slice(None), *[None] * (samples.ndim - 1))
    ahead, back = np.zeros(order + 1), np.zeros(order + 1)
    ahead[: len(b)], back[: len(a)] = b / a[0], a / a[0]
    delays, y = np.zeros((order + 1, *samples.shape[1:])), np.empty(samples.shape)
    if zi is not None:
        delays[:order] = np.moveaxis(np.asarray(zi), axis, 0)
    for n in range(len(samples)):
        output = delays[0] + ahead[0] * samples[n]
        delays[:order] = delays[1:] + ahead[1:][across] * samples[n] - back[1:][across] * output
        y[n] = output
    return np.moveaxis(y, 0, axis), np.moveaxis(delays[:order], 0, axis)


@defines("scipy.signal.fftconvolve", is_for_gradients=True)
def fftconvolve(in1: ArrayLike, in2: ArrayLike, mode: str = "full", axes: int | Sequence[int] | None = None) -> Reals:
    x, y = np.asarray(in1, float), np.asarray(in2, float)
    listed = range(x.ndim) if axes is None else axes if isinstance(axes, Sequence) else [axes]
    along = [axis % x.ndim for axis in listed]
    lengths = [x.shape[axis] + y.shape[axis] - 1 for axis in along]
    left, right = np.fft.rfft(x, lengths[0], along[0]), np.fft.rfft(y, lengths[0], along[0])
    for length, axis in zip(lengths[1:], along[1:]):
        left, right = np.fft.fft(left, length, axis), np.fft.fft(right, length, axis)
    spectrum = left * right
    for axis in along[1:]:
        spectrum = np.fft.ifft(spectrum, None, axis)
    full = np.fft.irfft(spectrum, lengths[0], along[0])
    kept = []
    for axis, length in enumerate(full.shape):
        valid = abs(x.shape[axis] - y.shape[axis]) + 1 if axis in along else length
        size = {"full": length, "same": x.shape[axis], "valid": valid}[mode]
        kept.append(slice((length - size) // 2, (length + size) // 2))
    return full[tuple(kept)]


@defines("scipy.signal.convolve", is_for_gradients=True)
def convolve(in1: ArrayLike, in2: ArrayLike, mode: str = "full", method: str = "auto") -> Reals:
    return fftconvolve(in1, in2, mode)


@defines("numpy.polyfit", is_for_gradients=True)
def polyfit(
    x: ArrayLike,
    y: ArrayLike,
    deg: int,
    rcond: float | None = None,
    full: bool = False,
    w: ArrayLike | None = None,
    cov: bool | str = False,
) -> Reals:
    """The columns are scaled as NumPy scales them, which decides what a deficient rank leaves out."""
    points, values = np.asarray(x, float), np.asarray(y, float)
    weights = np.ones(len(points)) if w is None else np.asarray(w, float)
    columns = points[:, None] ** np.arange(int(deg), -1, -1) * weights[:, None]
    scales = np.sqrt(np.square(columns).sum(0))
    cut_off = len(points) * np.finfo(np.result_type(np.asarray(x), 0.0)).eps if rcond is None else rcond
    fitted: Reals = np.linalg.pinv(columns / scales, cut_off) * weights / scales[:, None] @ values
    return fitted


def _multilinear(values: Reals, lows: list[NDArray[np.int64]], shares: list[Reals]) -> Reals:
    """`shares` say how far each point is from its low corner towards the next, along each leading axis."""
    total = np.zeros(())
    for corner in itertools.product((0, 1), repeat=len(lows)):
        places = [np.minimum(low + step, length - 1) for low, step, length in zip(lows, corner, values.shape)]
        term = values[tuple(places)]
        for share, step in zip(shares, corner):
            term = term * (share if step else 1 - share)[(..., *[None] * (values.ndim - len(lows)))]
        total = total + term
    return total


@defines("scipy.ndimage.map_coordinates", is_for_gradients=True)
def map_coordinates(
    input: ArrayLike,
    coordinates: ArrayLike,
    output: object = None,
    order: int = 3,
    mode: str = "constant",
    cval: float = 0.0,
    prefilter: bool = True,
) -> Reals:
    if order != 1 or mode not in ("constant", "nearest") or output is not None:
        raise Unsupported
    values, points = np.asarray(input, float), np.asarray(coordinates, float)
    lows, shares, is_inside = [], [], np.array(True)
    for axis, length in enumerate(values.shape):
        is_within = (points[axis] >= 0) & (points[axis] <= length - 1)
        place = np.where(is_within, points[axis], np.where(points[axis] > 0, length - 1, 0))
        lows.append(np.minimum(place.astype(np.int64), max(length - 2, 0)))
        shares.append(place - lows[-1])
        is_inside = is_inside & is_within
    found = _multilinear(values, lows, shares)
    return np.where(is_inside, found, cval) if mode == "constant" else found


def _interval(knots: Reals, x: Reals) -> NDArray[np.int64]:
    """The one that holds each point, or the nearest. The knots may be in either order."""
    sign = np.sign(knots[-1] - knots[0])
    low: NDArray[np.int64] = np.clip(np.searchsorted(knots * sign, x * sign, "right") - 1, 0, len(knots) - 2)
    return low


@defines("scipy.interpolate.interpn", is_for_gradients=True)
def interpn(
    points: Sequence[ArrayLike],
    values: ArrayLike,
    xi: ArrayLike,
    method: str = "linear",
    bounds_error: bool = True,
    fill_value: float | None = np.nan,
) -> Reals:
    if method != "linear":
        raise Unsupported
    table, grids = np.asarray(values, float), [np.asarray(each, float) for each in points]
    wanted = np.stack(np.broadcast_arrays(*xi), -1) if isinstance(xi, tuple) else np.asarray(xi)
    wanted = wanted.reshape(-1, len(grids))
    lows, shares, is_inside = [], [], np.array(True)
    for axis, knots in enumerate(grids):
        low = _interval(knots, wanted[:, axis])
        lows.append(low)
        shares.append((wanted[:, axis] - knots[low]) / (knots[low + 1] - knots[low]))
        is_inside = is_inside & (shares[-1] >= 0) & (shares[-1] <= 1)
    found = _multilinear(table, lows, shares)
    return found if fill_value is None else np.where(is_inside[(..., *[None] * (found.ndim - 1))], found, fill_value)


def _slope_at_end(near: Reals, far: Reals, near_slope: Reals, far_slope: Reals) -> Reals:
    slope = ((2 * near + far) * near_slope - near * far_slope) / (near + far)
    overshoots = (np.sign(near_slope) != np.sign(far_slope)) & (np.abs(slope) > 3 * np.abs(near_slope))
    return np.where(np.sign(slope) != np.sign(near_slope), 0, np.where(overshoots, 3 * near_slope, slope))


@defines("scipy.interpolate.pchip_interpolate", is_for_gradients=True)
def pchip_interpolate(xi: ArrayLike, yi: ArrayLike, x: ArrayLike, der: int = 0, axis: int = 0) -> Reals:
    """Fritsch and Butland's slopes: a weighted harmonic mean of the secants, or zero at a turning point."""
    knots, values, wanted = np.asarray(xi, float), np.asarray(yi, float), np.asarray(x, float)
    if der != 0 or values.ndim != 1:
        raise Unsupported
    widths = np.diff(knots)
    secants = np.diff(values) / widths
    slopes = np.full(len(knots), secants[0])
    if len(knots) > 2:
        before, after = 2 * widths[1:] + widths[:-1], widths[1:] + 2 * widths[:-1]
        mean = (before + after) / (before / secants[:-1] + after / secants[1:])
        slopes[1:-1] = np.where(np.sign(secants[1:]) * np.sign(secants[:-1]) > 0, mean, 0)
        slopes[:1] = _slope_at_end(widths[:1], widths[1:2], secants[:1], secants[1:2])
        slopes[-1:] = _slope_at_end(widths[-1:], widths[-2:-1], secants[-1:], secants[-2:-1])
    low = _interval(knots, wanted)
    along, start, end, secant = wanted - knots[low], slopes[low], slopes[low + 1], secants[low]
    share = along / widths[low]
    bend = 3 * secant - 2 * start - end + share * (start + end - 2 * secant)
    found: Reals = values[low] + along * (start + share * bend)
    return found
