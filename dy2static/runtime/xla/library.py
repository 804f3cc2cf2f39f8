"""The host ops that stay on the device. Each says whether its result is NumPy's, and if not NumPy is asked."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import jax.scipy.linalg
import numpy as np
from jax import lax

from dy2static.common.errors import Unsupported
from dy2static.runtime.interpreter import evaluate
from dy2static.runtime.xla import callbacks
from dy2static.runtime.xla.context import Context
from dy2static.runtime.xla.layouts import Packing, unpack_all
from dy2static.runtime.xla.values import Padded, PaddedList, Traced, between, known, resized, whole

Result = tuple[Any, Any]  # the data of one result or of several, and whether they are right


def is_finite(*arrays: Any) -> Any:
    return jnp.all(jnp.stack([jnp.isfinite(array).all() for array in arrays]))


def _factoring(function: Callable[..., Any]) -> Callable[..., Result]:
    """Where NumPy raises `LinAlgError`, XLA gives infinities or NaNs."""

    def checked(a: Any, /, *others: Any) -> Result:
        wide = [x.astype(np.result_type(x.dtype, np.float64)) for x in (a, *others)]  # as NumPy does
        result = function(*wide)
        return result, is_finite(*jax.tree.leaves(result), *wide)

    return checked


def _determinant(a: Any) -> Any:
    sign, logarithm = jnp.linalg.slogdet(a)
    return sign * jnp.exp(logarithm)


def _real(a: Any) -> Any:
    """JAX orders complex NaNs in its own way."""
    if a.dtype.kind == "c":
        raise Unsupported
    return a


def _argsort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Result:
    """Unless asked to be stable, NumPy puts equal elements in an order of its own."""
    a, axis = (a.ravel(), 0) if axis is None else (a, axis)
    order = jnp.argsort(_real(a), axis)
    if stable or kind in ("stable", "mergesort"):
        return order, True
    ordered = jnp.moveaxis(jnp.take_along_axis(a, order, axis), axis, 0)
    return order, jnp.all(ordered[:-1] < ordered[1:])


def _searchsorted(a: Any, v: Any, side: str = "left") -> Result:
    common = np.result_type(a.dtype, v.dtype)
    a, v = _real(a.astype(common)), v.astype(common)
    return jnp.searchsorted(a, v, side), jnp.all(a[:-1] <= a[1:]) & ~jnp.isnan(v).any() & ~jnp.isnan(a).any()


def _fourier(name: str) -> Callable[..., Result]:
    def transform(a: Any, *args: Any, **kwargs: Any) -> Result:
        inexact = a if a.dtype.kind in "fc" and a.dtype != np.float16 else a.astype(np.float64)
        return getattr(jnp.fft, name)(inexact, *args, **kwargs), is_finite(a)

    return transform


def _sliding(function: Callable[..., Any]) -> Callable[..., Result]:
    def slide(a: Any, v: Any, mode: str = "full" if function is jnp.convolve else "valid") -> Result:
        if a.dtype != v.dtype or a.dtype not in (np.float32, np.float64):
            raise Unsupported
        return function(a, v, mode, precision=lax.Precision.HIGHEST), is_finite(a, v)

    return slide


_FOURIER = "fft ifft rfft irfft fft2 ifft2 rfft2 irfft2 fftn ifftn rfftn irfftn"
_JOINERS = ("numpy.array", "numpy.stack", "numpy.concatenate", "numpy.vstack")
_FUNCTIONS: dict[str, Callable[..., Result]] = {
    "numpy.sort": lambda a, axis=-1, kind=None, *, stable=None: (jnp.sort(_real(a), axis), True),
    "numpy.argsort": _argsort,
    "numpy.searchsorted": _searchsorted,
    "numpy.convolve": _sliding(jnp.convolve),
    "numpy.correlate": _sliding(jnp.correlate),
    "numpy.linalg.solve": _factoring(jnp.linalg.solve),
    "numpy.linalg.inv": _factoring(jnp.linalg.inv),
    "numpy.linalg.det": _factoring(_determinant),
    "numpy.linalg.slogdet": _factoring(jnp.linalg.slogdet),
    "numpy.linalg.cholesky": _factoring(lambda a: jnp.linalg.cholesky(a, symmetrize_input=False)),
    **{f"numpy.fft.{name}": _fourier(name) for name in _FOURIER.split()},
}
RULED = {*_FUNCTIONS, *_JOINERS}


def _joined(c: Context, items: PaddedList) -> Padded:
    """A list of arrays of one shape, stacked or joined along the first axis."""
    call, shape = c.op.attrs["call"], items.data.shape
    if call.kwargs.get("axis", 0) != 0 or len(shape) < 2 or len(call.args) != 1 or len(c.op.results) != 1:
        raise Unsupported
    stated = c.op.result.tensor
    adds_axis = stated.ndim == len(shape)
    if any(sizes is not None for sizes in items.sizes) or stated.dtype != items.data.dtype:
        raise Unsupported
    op, count = c.op, items.count
    c.require(np.True_ if count.low > 0 else count.data > 0, lambda: evaluate(op, [[]]))
    data = resized(items.data, (count.high, *shape[1:]))
    if adds_axis:
        return Padded(data, (count, *map(known, shape[1:])))
    total = between(count.data * shape[1], count.low * shape[1], count.high * shape[1])
    return Padded(data.reshape(total.high, *shape[2:]), (total, *map(known, shape[2:])))


def require_fixed_shapes(values: Sequence[Traced]) -> None:
    if not all(isinstance(x, Padded) and x.has_known_shape and x.data.size for x in values):
        raise Unsupported


def by_rule(c: Context, operands: Sequence[Any]) -> tuple[list[Padded], Any]:
    """The results, and whether they are right."""
    call = c.op.attrs["call"]
    if call.name in _JOINERS and len(operands) == 1 and isinstance(operands[0], PaddedList):
        return [_joined(c, operands[0])], True
    if call.name not in _FUNCTIONS:
        raise Unsupported
    require_fixed_shapes(operands)
    given = [x.data.item() if x.is_known and not v.tensor.is_array else x.data for x, v in zip(operands, c.op.operands)]
    bound = call.bind(_FUNCTIONS[call.name], given)
    try:
        data, is_right = _FUNCTIONS[call.name](*bound.args, **bound.kwargs)
    except Exception as error:  # JAX refuses arguments in many ways. NumPy will take them, or say what is wrong.
        raise Unsupported from error
    return [whole(part.astype(result.dtype)) for part, result in zip(jax.tree.leaves(data), c.op.results)], is_right


def confirmed(c: Context, operands: Sequence[Traced], results: list[Padded], is_right: Any) -> Sequence[Traced]:
    """The results if they are right, and otherwise NumPy's."""
    if is_right is True:
        return results
    if c.is_tentative:
        c.require(is_right, None)
        return results
    layouts = list(map(Packing.of, results))
    succeeded, data = lax.cond(
        is_right, lambda: (True, [x.data for x in results]), lambda: callbacks.call_back(c, operands, layouts)
    )
    c.require(succeeded, None)
    return unpack_all(layouts, data)
