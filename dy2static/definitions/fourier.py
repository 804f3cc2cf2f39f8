"""Fourier transforms, in terms of the plain one: `np.fft.fft(a, axis=-1)` of a length that is a power of two."""

from __future__ import annotations

import functools
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dy2static.common.errors import Unsupported
from dy2static.definitions.registry import defines

_Norm: TypeAlias = Literal["backward", "ortho", "forward"] | None
_OPPOSITE: dict[_Norm, _Norm] = {None: "forward", "backward": "forward", "ortho": "ortho", "forward": "backward"}


def _last_of_length(a: ArrayLike, n: int | None, axis: int) -> NDArray[Any]:
    a = np.moveaxis(np.asarray(a, np.complex128), axis, -1)
    return a if n is None else np.concatenate([a, np.zeros((*a.shape[:-1], n))], -1)[..., :n]


def _transformed(rows: NDArray[Any]) -> Any:
    """Unless the length is a power of two, by Bluestein's convolution. ONNX's own loses three digits."""
    n = rows.shape[-1]
    if n & (n - 1) == 0:
        return np.fft.fft(rows, axis=-1)
    size = 1
    while size < 2 * n:
        size *= 2
    chirp = np.exp(np.arange(n) ** 2 % (2 * n) / n * (-1j * np.pi))
    kernel = np.concatenate([chirp, np.zeros(size - 2 * n + 1), chirp[:0:-1]]).conj()
    spectrum = np.fft.fft(_last_of_length(rows * chirp, size, -1), axis=-1) * np.fft.fft(kernel, axis=-1)
    return np.fft.fft(spectrum.conj(), axis=-1).conj()[..., :n] * chirp / size


@defines("numpy.fft.fft", takes_complex=True)
def fft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: _Norm = None) -> Any:
    rows = _last_of_length(a, n, axis)
    n = rows.shape[-1]
    if n < 1:
        raise ValueError("Invalid number of FFT data points")
    scale = np.sqrt(1 / n) if norm == "ortho" else 1 / n if norm == "forward" else 1.0
    return np.moveaxis(scale * _transformed(rows), -1, axis)


@defines("numpy.fft.ifft", takes_complex=True)
def ifft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: _Norm = None) -> NDArray[Any]:
    return np.fft.fft(np.conj(a), n, axis, _OPPOSITE[norm]).conj()


@defines("numpy.fft.rfft")
def rfft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: _Norm = None) -> NDArray[Any]:
    whole = np.fft.fft(a, n, axis, norm)
    return np.take(whole, np.arange(whole.shape[axis] // 2 + 1), axis)


@defines("numpy.fft.irfft", takes_complex=True)
def irfft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: _Norm = None) -> NDArray[Any]:
    n = 2 * (np.shape(a)[axis] - 1) if n is None else n
    half = _last_of_length(a, n // 2 + 1, axis)
    half[..., 1 : (n + 1) // 2] *= 2  # each stands for its mirror image too
    return np.moveaxis(np.fft.ifft(half, n, -1, norm).real, -1, axis)


def _along_each(
    last: str, others: str, default_axes: Any, a: ArrayLike, s: Any = None, axes: Any = ..., norm: _Norm = None
) -> Any:
    """A transform over several axes. Only the last can be the real one."""
    axes = default_axes if axes is ... else axes
    if axes is None:
        axes = range(-(np.ndim(a) if s is None else len(s)), 0)
    repeats_axis = len({axis % np.ndim(a) for axis in axes}) < len(axes)  # the order of the steps may then matter
    if (s is not None and -1 in s) or (repeats_axis and (s is not None or last != others)):
        raise Unsupported
    *steps, final = zip(s or [None] * len(axes), axes)
    if last == "rfft":
        a = np.fft.rfft(a, *final, norm)
    for length, axis in steps:
        a = getattr(np.fft, others)(a, length, axis, norm)
    return a if last == "rfft" else getattr(np.fft, last)(a, *final, norm)


def _with_scipys_names(transform: Any) -> Any:
    return lambda x, s=None, axes=..., norm=None: transform(x, s, axes, norm)


for _last, _others in (("fft", "fft"), ("ifft", "ifft"), ("rfft", "fft"), ("irfft", "ifft")):
    for _suffix, _axes in (("2", (-2, -1)), ("n", None)):
        _transform = functools.partial(_along_each, _last, _others, _axes)
        defines(f"numpy.fft.{_last}{_suffix}", takes_complex=True)(_transform)
        defines(f"scipy.fft.{_last}{_suffix}", takes_complex=True)(_with_scipys_names(_transform))


def _frequency_step(n: int, d: float) -> float:
    if n == 0:
        raise ZeroDivisionError("float division by zero")
    return 1.0 / (n * d)


@defines("numpy.fft.fftfreq")
def fftfreq(n: int, d: float = 1.0) -> NDArray[Any]:
    return ((np.arange(n) + n // 2) % n - n // 2) * _frequency_step(n, d)


@defines("numpy.fft.rfftfreq")
def rfftfreq(n: int, d: float = 1.0) -> NDArray[Any]:
    return np.arange(n // 2 + 1) * _frequency_step(n, d)
