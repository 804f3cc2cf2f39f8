"""SciPy's sparse matrices and arrays from outside. Their data and indices are inputs, like any other arrays.

Products by dense operands are native. The rest is SciPy's own work, in host ops.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from dy2static import ops
from dy2static.common.errors import ConversionError
from dy2static.ir.sparse import SPARSE_PRODUCT, sparse_product
from dy2static.ir.types import array_type
from dy2static.ops.core.casting import cast
from dy2static.ops.core.layout import following
from dy2static.ops.core.standins import RunTimeList
from dy2static.ops.core.symbols import is_array
from dy2static.staging.attempt.objects import holds_stand_in
from dy2static.staging.attempt.session import current
from dy2static.staging.attempt.unpacking import is_augmented
from dy2static.staging.state.library_objects import LibraryObject
from dy2static.staging.values.choices import resolve

# For each format, the attributes that place an entry in its row and in its column.
_PLACES = {"csr": ("indptr", "indices"), "csc": ("indices", "indptr"), "coo": ("row", "col")}
_TRANSPOSED = {"csr": "csc", "csc": "csr", "coo": "coo"}
_CLASSES = {f"{format}_{kind}" for format in _PLACES for kind in ("array", "matrix")}
_READERS = ("diagonal", "toarray", "tocsc", "tocsr", "trace", "transpose")  # which leave it just as it is
CHANGING = ("setdiag", "eliminate_zeros", "sum_duplicates", "sort_indices", "prune", "resize")


def is_sparse(obj: object) -> bool:
    return type(obj).__name__ in _CLASSES and type(obj).__module__.startswith("scipy.sparse.")


def is_compressed(obj: object) -> bool:
    """Many methods that only seem to read such a matrix put its entries in order first."""
    return type(obj).__module__.startswith("scipy.sparse.") and hasattr(obj, "indptr")


class SparseMatrix(LibraryObject):
    __slots__ = ()
    __array_ufunc__ = None
    is_pythons_data = True  # so that object code does what is refused

    def attribute(self, name: str) -> Any:
        if name == "dot":
            return self.__matmul__
        if name in CHANGING:
            self.refuse_use(f"its method `{name}`")
        if name in _READERS:
            return functools.partial(self._call, name)
        if not callable(method := getattr(self.python_type, name)):
            return super().attribute(name)
        label = f"{self.python_type.__name__}.{name}"
        return lambda *args, **kwargs: current().host(method, (self, *args), kwargs, label)

    def _ask(self, text: str, function: Callable[..., Any], *args: Any) -> Any:
        """Each place in the code gets a transpose or a conversion of its own."""
        is_made = text == "$.T" or isinstance(function, operator.methodcaller)
        return self._ask_at(current().stack.site() if is_made else None, text, function, *args)

    def __getitem__(self, key: Any) -> Any:
        return current().host(operator.getitem, (self, key), {}) if holds_stand_in(key) else super().__getitem__(key)

    def _hosted(self, name: str, *others: Any, is_reflected: bool = False) -> Any:
        operands = (*others, self) if is_reflected else (self, *others)
        if is_augmented() and (not is_reflected or is_array(operands[0])):
            self.refuse_use("changing it, or an array, in place")
        return current().host(getattr(operator, f"__{name}__"), operands, {})

    def __matmul__(self, other: Any) -> Any:
        return resolve(other, functools.partial(self._product, is_reflected=False))

    def __rmatmul__(self, other: Any) -> Any:
        return resolve(other, functools.partial(self._product, is_reflected=True))

    def __mul__(self, other: Any) -> Any:
        return self @ other if self._multiplies(other) else self._hosted("mul", other)

    def __rmul__(self, other: Any) -> Any:
        return self.__rmatmul__(other) if self._multiplies(other) else self._hosted("mul", other, is_reflected=True)

    def _multiplies(self, other: Any) -> bool:
        """Whether `*` means `@`."""
        return self.python_type.__name__.endswith("matrix") and is_array(other) and other.ndim > 0

    def _product(self, other: Any, *, is_reflected: bool) -> Any:
        if isinstance(other, (list, tuple, RunTimeList)):
            return resolve(
                current().call(np.asarray)(other), functools.partial(self._product, is_reflected=is_reflected)
            )
        read, order = functools.partial(current().call(getattr), self), -1 if is_reflected else 1
        if not (isinstance(other, ops.Symbol) and other.value.tensor.ndim in (1, 2) and len(read("shape")) == 2):
            return self._hosted("matmul", other, is_reflected=is_reflected)
        if is_augmented():
            self.refuse_use("changing it, or an array, in place")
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


for _name in ("add", "sub", "truediv", "pow", "neg", "abs", "lt", "le", "gt", "ge"):
    setattr(SparseMatrix, f"__{_name}__", functools.partialmethod(SparseMatrix._hosted, _name))
for _name in ("add", "sub"):
    setattr(SparseMatrix, f"__r{_name}__", functools.partialmethod(SparseMatrix._hosted, _name, is_reflected=True))
