"""The `cmath` module. Infinities and NaN, where it differs from NumPy or raises, are left to it."""

from __future__ import annotations

import functools

from dy2static.ops.core.casting import to_python_number
from dy2static.ops.core.control import call_unless
from dy2static.ops.core.emission import python_op
from dy2static.ops.core.integers import all_of
from dy2static.ops.core.registry import Unsupported, implements
from dy2static.ops.core.symbols import Symbol
from dy2static.ops.core.types import Number
from dy2static.ops.numpy import views


def _as_complex(z: Number) -> Number:
    if type(z) is not Symbol:
        raise Unsupported
    return to_python_number(z, complex)


def _of_one_complex(name: str, z: Number, /) -> Number:
    z = _as_complex(z)
    result = python_op(name, z)
    return call_unless(all_of(python_op("isfinite", each) for each in (z, result)), result, f"cmath.{name}", z)


for _name in ("exp", "log", "sqrt", "sin", "cos", "sinh", "cosh"):
    implements(_name, module="cmath")(functools.partial(_of_one_complex, _name))


@implements("phase", module="cmath")
def phase(z: Number, /) -> Number:
    z = _as_complex(z)
    return python_op("arctan2", views.imag(z), views.real(z))
