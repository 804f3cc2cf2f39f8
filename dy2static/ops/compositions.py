"""Importing this enters every composition but the random draws and the polynomials, which load slow parts of NumPy."""

# ruff: noqa: F401
from dy2static.ops.numpy import (
    calculus,
    callbacks,
    creation,
    einsum,
    grids,
    inquiries,
    joining,
    linalg,
    methods,
    pointwise,
    products,
    reductions,
    selecting,
    sets,
    special,
    splitting,
    statistics,
    testing,
    ufunc_methods,
    views,
)
from dy2static.ops.python import builtins, cmath, math
