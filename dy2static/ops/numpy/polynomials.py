"""`np.poly1d` and the classes of `np.polynomial`, whose objects a Program holds and leaves to NumPy."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from dy2static.ir.library import SERIES, Shapes
from dy2static.ir.program import Value
from dy2static.ops.core import float_errors
from dy2static.ops.core.hosting import function_named
from dy2static.ops.core.registry import implements
from dy2static.ops.core.standins import HostObject
from dy2static.ops.core.symbols import Symbol, is_array
from dy2static.ops.host import probing

_FIELDS = ("c", "coef", "coefficients", "coeffs", "domain", "order", "window")
_METHODS = ("convert", "degree", "deriv", "integ", "roots")


class Polynomial(HostObject):
    __slots__ = ()
    __array_ufunc__ = None  # NumPy scalars then leave the operator to this class

    def __init__(self, value: Value, python_type: type, example: Any = None) -> None:
        super().__init__(value, python_type, python_type([1.0, -3.0, 2.0]) if example is None else example)

    def _method(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        shapes = Shapes.COPIED if name == "__call__" else Shapes.FROM_DATA
        return _call(f"{_path(self.python_type)}.{name}", shapes, self, *args, **kwargs)

    def __call__(self, x: Any) -> Any:
        return self._method("__call__", x)

    def attribute(self, name: str) -> Any:
        getattr(self.example, name)
        if name in ("r", "roots") and self.python_type is np.poly1d:
            return probing.call("numpy.roots", (self.attribute("c"),), {})
        if name in _FIELDS:
            field = probing.call("builtins.getattr", (self, name), {}, Shapes.FROM_DATA)
            return Symbol(field.value, None) if is_array(field) else field  # a copy, so a write would be lost
        if name not in _METHODS:
            self.refuse_use(f"its attribute `{name}`")
        return functools.partial(self._method, name)


def _call(name: str, shapes: Shapes, /, *args: Any, **kwargs: Any) -> Any:
    def staged(*args: Any, **kwargs: Any) -> Any:
        return probing.call(name, args, kwargs, shapes)

    return float_errors.checked(name, function_named(name), staged, *args, **kwargs)


def _path(cls: type) -> str:
    return "numpy.poly1d" if cls is np.poly1d else f"numpy.polynomial.{cls.__name__}"


def _operator(name: str, is_reflected: bool) -> Callable[..., Any]:
    def apply(*operands: Any) -> Any:
        if any(map(is_array, operands)):  # NumPy may take the polynomial for its coefficients
            operands[0].refuse_use("combining it with an array")
        return _call(f"operator.{name}", Shapes.FROM_DATA, *operands[:: -1 if is_reflected else 1])

    return apply


def _construct(name: str, /, *args: Any, **kwargs: Any) -> Any:
    return probing.call(name, args, kwargs, Shapes.FROM_DATA)


for _name in ("add", "sub", "mul", "neg", "pow"):
    setattr(Polynomial, f"__{_name}__", _operator(_name, False))
for _name in ("add", "sub", "mul"):
    setattr(Polynomial, f"__r{_name}__", _operator(_name, True))
for _class in (np.poly1d, *(getattr(np.polynomial, name) for name in SERIES)):
    HostObject.STAND_INS[_class] = Polynomial
    for _maker in ("",) if _class is np.poly1d else ("", ".basis", ".fit", ".fromroots"):
        _name = _path(_class) + _maker
        implements(_name.removeprefix("numpy."), always_staged=True)(functools.partial(_construct, _name))
