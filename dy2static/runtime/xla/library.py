"""The host ops that stay on the device. Each says whether its result is NumPy's, and if not NumPy is asked."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import jax.scipy.linalg
import numpy as np
from jax import lax

from dy2static.ir.host import fill
from dy2static.runtime.interpreter import evaluate
from dy2static.runtime.xla import callbacks
from dy2static.runtime.xla.context import Context
from dy2static.runtime.xla.layouts import Layout, unpack_all
from dy2static.runtime.xla.values import Padded, PaddedList, Traced, between, known, resized, whole

Result = tuple[Any, Any]  # the data of one result or of several, and whether they are right


def _is_finite(*arrays: Any) -> Any:
    return jnp.all(jnp.stack([jnp.isfinite(array).all() for array in arrays]))


def _factoring(function: Callable[..., Any]) -> Callable[..., Result]:
    """Where NumPy raises `LinAlgError`, XLA gives infinities or NaNs."""

    def checked(a: Any, /, *others: Any) -> Result:
        wide = [x.astype(np.result_type(x.dtype, np.float64)) for x in (a, *others)]  # as NumPy does
        result = function(*wide)
        return result, _is_finite(*jax.tree.leaves(result), *wide)

    return checked


def _solve(a: Any, b: Any) -> Any:
    return jnp.linalg.solve(a, b[:, None])[..., 0] if b.ndim == 1 else jnp.linalg.solve(a, b)


def _determinant(a: Any) -> Any:
    sign, logarithm = jnp.linalg.slogdet(a)
    return sign * jnp.exp(logarithm)


def _argsort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Result:
    """Unless asked to be stable, NumPy puts equal elements in an order of its own."""
    a, axis = (a.ravel(), 0) if axis is None else (a, axis)
    order = jnp.argsort(a, axis)
    if stable or kind in ("stable", "mergesort"):
        return order, True
    ordered = jnp.moveaxis(jnp.take_along_axis(a, order, axis), axis, 0)
    return order, jnp.all(ordered[:-1] < ordered[1:])


def _searchsorted(a: Any, v: Any, side: str = "left") -> Result:
    common = np.result_type(a.dtype, v.dtype)
    a, v = a.astype(common), v.astype(common)
    return jnp.searchsorted(a, v, side), jnp.all(a[:-1] <= a[1:]) & ~jnp.isnan(v).any() & ~jnp.isnan(a).any()


def _fourier(name: str) -> Callable[..., Result]:
    def transform(a: Any, *args: Any, **kwargs: Any) -> Result:
        inexact = a if a.dtype.kind in "fc" and a.dtype != np.float16 else a.astype(np.float64)
        return getattr(jnp.fft, name)(inexact, *args, **kwargs), _is_finite(a)

    return transform


def _sliding(function: Callable[..., Any]) -> Callable[..., Result]:
    def slide(a: Any, v: Any, mode: str = "full" if function is jnp.convolve else "valid") -> Result:
        if a.dtype != v.dtype or a.dtype not in (np.float32, np.float64):
            raise TypeError("only floats of one dtype")
        return function(a, v, mode, precision=lax.Precision.HIGHEST), _is_finite(a, v)

    return slide


_FOURIER = "fft ifft rfft irfft fft2 ifft2 rfft2 irfft2 fftn ifftn rfftn irfftn"
_FUNCTIONS: dict[str, Callable[..., Result]] = {
    "numpy.sort": lambda a, axis=-1, kind=None, *, stable=None: (jnp.sort(a, axis), True),
    "numpy.argsort": _argsort,
    "numpy.searchsorted": _searchsorted,
    "numpy.convolve": _sliding(jnp.convolve),
    "numpy.correlate": _sliding(jnp.correlate),
    "numpy.linalg.solve": _factoring(_solve),
    "numpy.linalg.inv": _factoring(jnp.linalg.inv),
    "numpy.linalg.det": _factoring(_determinant),
    "numpy.linalg.slogdet": _factoring(jnp.linalg.slogdet),
    "numpy.linalg.cholesky": _factoring(lambda a: jnp.linalg.cholesky(a, symmetrize_input=False)),
    **{f"numpy.fft.{name}": _fourier(name) for name in _FOURIER.split()},
}


def _joined(c: Context, items: PaddedList, name: str, axis: Any) -> Padded | None:
    """A list of arrays of one shape, stacked or joined along the first axis."""
    shape = items.data.shape
    if name not in ("array", "stack", "concatenate", "vstack") or axis != 0 or len(shape) < 2:
        return None
    stated = c.op.result.tensor
    adds_axis = stated.ndim == len(shape)
    if any(sizes is not None for sizes in items.sizes) or stated.dtype != items.data.dtype:
        return None
    op, count = c.op, items.count
    c.require(np.True_ if count.low > 0 else count.data > 0, lambda: evaluate(op, [[]]))
    data = resized(items.data, (count.high, *shape[1:]))
    if adds_axis:
        return Padded(data, (count, *map(known, shape[1:])))
    total = between(count.data * shape[1], count.low * shape[1], count.high * shape[1])
    return Padded(data.reshape(total.high, *shape[2:]), (total, *map(known, shape[2:])))


def _on_device(c: Context, operands: Sequence[Traced]) -> tuple[list[Padded], Any] | None:
    call = c.op.attrs["call"]
    function = _FUNCTIONS.get(call.name)
    arrays = [x for x in operands if isinstance(x, Padded) and x.has_known_shape and x.data.size]
    is_ordering = "sort" in call.name and any(x.data.dtype.kind == "c" for x in operands)
    if function is None or len(arrays) < len(operands) or is_ordering:
        return None
    given = [
        x.data if value.tensor.is_array or not x.is_known else x.data.item() for x, value in zip(arrays, c.op.operands)
    ]
    args, kwargs = fill((call.args, dict(call.kwargs)), given)
    try:
        data, is_right = function(*args, **kwargs)
    except Exception:  # arguments that JAX does not take; NumPy will, or will say what is wrong with them
        return None
    parts = jax.tree.leaves(data)
    return [whole(part.astype(result.dtype)) for part, result in zip(parts, c.op.results)], is_right


def lower(c: Context, operands: Sequence[Traced]) -> Sequence[Traced]:
    call = c.op.attrs["call"]
    if call.name.startswith("numpy.") and len(operands) == 1 and isinstance(items := operands[0], PaddedList):
        name, axis = call.name.removeprefix("numpy."), call.kwargs.get("axis", 0)
        if len(call.args) == len(c.op.results) == 1 and (joined := _joined(c, items, name, axis)):
            return [joined]
    attempt = _on_device(c, operands)
    if attempt is None:
        return callbacks.on_host(c, operands)
    results, is_right = attempt
    if is_right is True:
        return results
    layouts = list(map(Layout.of, results))
    succeeded, data = lax.cond(
        is_right, lambda: (True, [x.data for x in results]), lambda: callbacks.call_back(c, operands, layouts)
    )
    c.require(succeeded, None)
    return unpack_all(layouts, data)
