"""The symbolic number or array."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias, TypeGuard, final

import numpy as np

from dy2static.ir.builder import constant
from dy2static.ir.program import Constant, Value
from dy2static.ir.types import PYTHON_CLASSES, PYTHON_DTYPES, Dim, DType, Kind, TensorType, type_of
from dy2static.ops.core.standins import StandIn, refusing
from dy2static.ops.core.tracing import current, refuse

INT64_MIN, INT64_MAX = -(2**63), 2**63 - 1
TOO_BIG = "A Python int does not fit in 64 bits."
TOO_BIG_FIX = "compute this outside the compiled function, or reduce it, as with `%`, before it grows."

# The rules for what Symbol's special methods stage. They need the whole NumPy API, so `ops.operators` enters them.
RULES: dict[str, _Staged] = {}
_Staged: TypeAlias = "Callable[..., Result]"
_Binary: TypeAlias = "Callable[[Symbol, object], Result]"


def _unary(name: str) -> Callable[[Symbol], Result]:
    return lambda x: RULES[name](x)


def _binary(name: str) -> _Binary:
    return lambda x, other: RULES[name](x, other)


def _arithmetic(name: str) -> tuple[_Binary, _Binary, _Binary]:
    return _binary(name), _binary(f"r{name}"), _binary(f"i{name}")


@final
class Symbol(StandIn):
    """A Python number, NumPy scalar or ndarray that only a run can give.

    `writeable` is None when writes are refused: it depends on the path taken, or the elements overlap.
    """

    __slots__ = ("value", "writeable")

    # What this package uses of the attributes that `__getattr__` answers as the real value would.
    dtype: DType
    shape: tuple[int | Symbol, ...]
    size: int | Symbol
    ndim: int
    itemsize: int
    T: Symbol
    mT: Symbol
    real: Result
    imag: Result
    if TYPE_CHECKING:

        def _method(self, *args: Any, **kwargs: Any) -> Result: ...

        all = any = max = mean = min = sum = _method
        astype = copy = diagonal = item = ravel = reshape = searchsorted = squeeze = _method

    def __init__(self, value: Value, writeable: bool | None = True) -> None:
        self.value, self.writeable = value, writeable

    @property
    def python_type(self) -> type:
        tensor = self.value.tensor
        if tensor.kind is Kind.PYTHON:
            return PYTHON_CLASSES[tensor.dtype]
        scalar_class: type = tensor.dtype.type
        return np.ndarray if tensor.is_array else scalar_class

    def as_operand(self) -> Value:
        return self.value

    def describe(self) -> str:
        return f"a value of type {self.value.type} that depends on the data"

    __add__, __radd__, __iadd__ = _arithmetic("add")
    __sub__, __rsub__, __isub__ = _arithmetic("sub")
    __mul__, __rmul__, __imul__ = _arithmetic("mul")
    __truediv__, __rtruediv__, __itruediv__ = _arithmetic("truediv")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _arithmetic("floordiv")
    __mod__, __rmod__, __imod__ = _arithmetic("mod")
    __pow__, __rpow__, __ipow__ = _arithmetic("pow")
    __lshift__, __rlshift__, __ilshift__ = _arithmetic("lshift")
    __rshift__, __rrshift__, __irshift__ = _arithmetic("rshift")
    __and__, __rand__, __iand__ = _arithmetic("and")
    __or__, __ror__, __ior__ = _arithmetic("or")
    __xor__, __rxor__, __ixor__ = _arithmetic("xor")
    __matmul__, __rmatmul__, __imatmul__ = _arithmetic("matmul")
    __divmod__, __rdivmod__ = _binary("divmod"), _binary("rdivmod")
    __lt__, __le__, __gt__, __ge__ = _binary("lt"), _binary("le"), _binary("gt"), _binary("ge")
    __eq__, __ne__ = _binary("eq"), _binary("ne")  # type: ignore[assignment]  # as for an ndarray, no bool
    __neg__, __pos__, __abs__, __invert__ = _unary("neg"), _unary("pos"), _unary("abs"), _unary("invert")
    __getitem__, __copy__ = _binary("getitem"), _unary("copy")

    def __deepcopy__(self, memo: object) -> Result:
        return self.__copy__()

    def __setitem__(self, key: object, values: object) -> None:
        RULES["setitem"](self, key, values)

    def __delitem__(self, key: object) -> None:
        operator.delitem(sample(self), 0)

    def __contains__(self, element: object) -> bool:
        iter(sample(self))
        return bool(np.any(self == element))

    def __len__(self) -> int:
        return int(concrete(RULES["len"](self), "as a length"))

    def __iter__(self) -> Iterator[Result]:
        iter(sample(self))
        count = current().count_to_iterate(RULES["len"](self))
        return (RULES["row"](self, index) for index in range(count))

    def __index__(self) -> int:
        return int(concrete(RULES["index"](self), "as a Python int"))

    def __int__(self) -> int:
        return int(concrete(self, "as a Python int"))

    def __float__(self) -> float:
        return float(concrete(self, "as a Python float"))

    def __complex__(self) -> complex:
        return complex(concrete(self, "as a Python complex"))

    def __bool__(self) -> bool:
        return bool(concrete(RULES["bool"](self), "as a Python bool"))

    def __hash__(self) -> int:
        return hash(sample(self) if is_array(self) else concrete(self, "as a key"))

    __format__ = refusing("turning it into text here")
    __array__ = refusing("turning it into a real ndarray")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        return RULES["call"](ufunc if method == "__call__" else getattr(ufunc, method), args, kwargs)

    def __array_function__(self, function: object, types: object, args: object, kwargs: object) -> Any:
        return RULES["call"](function, args, kwargs)

    if not TYPE_CHECKING:  # so that a misspelt attribute is an error

        def __getattr__(self, name: str) -> Any:
            if name.startswith("_") or name in Symbol.__slots__:
                raise AttributeError(name)
            return RULES["getattr"](self, name)


# What an op gives. It is checked as a Symbol, but may have been folded to a number, whose class depends on the op.
Result: TypeAlias = Symbol | Any


def wrap(value: Value, writeable: bool | None = True) -> Result:
    """What user code holds for `value`: a Symbol, or the number itself if it is known."""
    if isinstance(value, Constant) and not value.tensor.is_array:
        return value.data.item() if value.tensor.kind is Kind.PYTHON else value.data
    return Symbol(value, writeable)


def to_value(x: object) -> Value:
    """The IR value of a Symbol, a number, a NumPy scalar or an ndarray."""
    if type(x) is Symbol:
        return x.value
    if type(x) is int and not INT64_MIN <= x <= INT64_MAX:
        refuse(TOO_BIG, TOO_BIG_FIX)
    tensor_of(x)
    return constant(x)


def tensor_of(x: object) -> TensorType:
    tensor = x.value.type if type(x) is Symbol else type_of(x)
    if not isinstance(tensor, TensorType):
        refuse_operand(x)
    return tensor


def refuse_operand(x: object) -> NoReturn:
    if isinstance(x, StandIn):
        x.refuse_use("passing it to NumPy")
    held = f" of {x.dtype}" if isinstance(x, np.ndarray) else ""
    refuse(
        f"Compiled code cannot compute with a `{type(x).__name__}`{held}.",
        "do this step outside the compiled function, or in a function declared with `host_op`.",
    )


def is_array(x: object) -> TypeGuard[Symbol]:
    return type(x) is Symbol and x.value.tensor.is_array


def is_python_number(x: object) -> bool:
    return x.value.tensor.kind is Kind.PYTHON if type(x) is Symbol else type(x) in PYTHON_DTYPES


def class_of(x: object) -> type:
    return x.python_type if type(x) is Symbol else type(x)


def concrete(x: Any, purpose: str) -> Any:
    """`x` with the real value in place of each Symbol, for what must be known while staging."""
    if type(x) is Symbol:
        return current().concrete(x.value, purpose)
    if isinstance(x, StandIn):
        x.refuse_use(f"using it {purpose}")
    return type(x)(concrete(part, purpose) for part in x) if type(x) in (tuple, list) else x


def known_if_possible(x: object, purpose: str) -> Result:
    """The real number, if compiling for each value of the arguments' numbers and lengths tells it. Otherwise `x`."""
    found = current().concrete(x.value, purpose, or_missing=True) if type(x) is Symbol else x
    return found if isinstance(found, (int, float, np.generic)) else x


def flag(x: object) -> bool:
    """An option such as `keepdims`, which decides what is emitted."""
    return bool(concrete(x, "as an option of a NumPy function"))


def sample(x: object) -> Any:
    """A tiny real value of the type of `x`. Python and NumPy answer from it whatever depends on types alone."""
    if type(x) is not Symbol:
        return x
    tensor = x.value.tensor
    if not tensor.is_array:
        return x.python_type(1)
    return np.ones([1 if isinstance(extent, Dim) else min(extent, 2) for extent in tensor.shape], tensor.dtype)


def of_same_rank(x: object) -> np.ndarray[Any, Any]:
    """A real array whose lengths are all 1, on which NumPy checks ranks and axes, and raises in its own words."""
    return np.ones([1] * tensor_of(x).ndim)
