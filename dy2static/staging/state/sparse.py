"""SciPy's sparse matrices and arrays from outside. Their data and indices are inputs, like any other arrays."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from dy2static import ops
from dy2static.common.errors import ConversionError
from dy2static.ir.sparse import SPARSE_PRODUCT, sparse_product
from dy2static.ir.types import array_type
from dy2static.ops.core.casting import cast
from dy2static.ops.core.layout import following
from dy2static.ops.core.standins import RunTimeList
from dy2static.staging.attempt.session import current
from dy2static.staging.state.library_objects import LibraryObject
from dy2static.staging.values.choices import resolve

# For each format, the attributes that place an entry in its row and in its column.
_PLACES = {"csr": ("indptr", "indices"), "csc": ("indices", "indptr"), "coo": ("row", "col")}
_TRANSPOSED = {"csr": "csc", "csc": "csr", "coo": "coo"}
_CLASSES = {f"{format}_{kind}" for format in _PLACES for kind in ("array", "matrix")}
_READERS = ("diagonal", "toarray", "tocsc", "tocsr", "trace", "transpose")  # which leave it just as it is


def is_sparse(obj: object) -> bool:
    return type(obj).__name__ in _CLASSES and type(obj).__module__.startswith("scipy.sparse.")


class SparseMatrix(LibraryObject):
    __slots__ = ()
    __array_ufunc__ = None

    def attribute(self, name: str) -> Any:
        if name == "dot":
            return self.__matmul__
        return functools.partial(self._call, name) if name in _READERS else super().attribute(name)

    def __matmul__(self, other: Any) -> Any:
        return resolve(other, functools.partial(self._product, is_reflected=False))

    def __rmatmul__(self, other: Any) -> Any:
        return resolve(other, functools.partial(self._product, is_reflected=True))

    def __mul__(self, other: Any) -> Any:
        return self._as_matrix() @ other

    def __rmul__(self, other: Any) -> Any:
        return self._as_matrix().__rmatmul__(other)

    def _as_matrix(self) -> SparseMatrix:
        return self if self.python_type.__name__.endswith("matrix") else self.refuse_use("its elementwise product")

    def _product(self, other: Any, *, is_reflected: bool) -> Any:
        if isinstance(other, (list, tuple, RunTimeList)):
            return resolve(
                current().call(np.asarray)(other), functools.partial(self._product, is_reflected=is_reflected)
            )
        read, order = functools.partial(current().call(getattr), self), -1 if is_reflected else 1
        if not (isinstance(other, ops.Symbol) and other.value.tensor.ndim in (1, 2) and len(read("shape")) == 2):
            self.refuse_use("any product but that of a matrix and a dense vector or matrix")
        format, _, kind = self.python_type.__name__.partition("_")
        (height, width), data, places = read("shape")[::order], read("data"), list(map(read, _PLACES[format]))[::order]
        dense = other.T if is_reflected else other
        message = "matmul: dimension mismatch with signature (n,k={}),(k={},"
        is_column = dense.ndim == 1 or dense.shape[1] == 1
        for holds, ending in ((ops.logical_not(is_column), "1?)->(n,1?)"), (is_column, "m)->(n,m)")):
            ops.require(holds | (dense.shape[0] == width), ValueError, message + ending, width, dense.shape[0])
        if (format, kind) == ("coo", "array"):
            reason = "Some releases of SciPy give a number for this product of a single row."
            ops.require(
                ops.logical_not(is_column) | (height != 1), ConversionError, reason, fix="call `.tocsr()` first."
            )
        dtype = np.result_type(data.dtype, dense.dtype)
        dtype = np.dtype(np.float32) if dtype == np.float16 else dtype
        arguments = (data, *places, cast(dense, dtype), height, _TRANSPOSED[format] if is_reflected else format)
        stated = array_type(dtype, (ops.to_value(height).extent, *dense.value.tensor.shape[1:]))
        product = following(ops.wrap(ops.host_call(SPARSE_PRODUCT, sparse_product, arguments, {}, [stated])[0]))
        return product.T if is_reflected else product
