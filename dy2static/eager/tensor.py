"""`Tensor`: an array that NumPy's functions accept, and that knows how it was computed."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from dy2static.common.trees import leaves
from dy2static.eager.core import calls, functions, history, tape
from dy2static.eager.core.conversions import check_conversion
from dy2static.eager.core.history import Tracked, memory_of, needs_gradient
from dy2static.eager.core.mode import no_grad
from dy2static.eager.staged import backward, tensors
from dy2static.eager.staged.state import marks_of
from dy2static.eager.staged.taped_program import TapedProgram
from dy2static.ir.host import read_only
from dy2static.ir.types import DTYPES, DType
from dy2static.ops.core.boxes import unboxed
from dy2static.ops.core.standins import StandIn
from dy2static.ops.core.tracing import active, current

_OPERANDS = (Tracked, int, float, complex, np.generic, np.ndarray, list, tuple, StandIn)
_METHODS = """all any argmax argmin argpartition argsort astype choose clip compress conj conjugate copy cumprod cumsum
    diagonal dot fill flatten item max mean min nonzero partition prod put ravel repeat reshape round searchsorted sort
    squeeze std sum swapaxes take tolist trace transpose var"""


class Tensor(Tracked):
    """An array with a gradient. It has an ndarray's operators and methods, and NumPy's functions give Tensors for it.

    Unless `stop_gradient` is set, what is computed from it is recorded, and `backward` on a result adds to `grad`.
    """

    _name: str | None = None

    def __new__(cls, data: Any, dtype: Any = None, stop_gradient: bool = True) -> Tensor:
        """The same as `to_tensor`."""
        if active():
            made: Tensor = tensors.made(cls, tensors.new_array(data, dtype))
        else:
            made = cls._of(np.array(data, dtype, order="C"))
            if made._data.dtype not in DTYPES:
                raise TypeError(f"a Tensor holds numbers or bools, not {made._data.dtype}")
        if not stop_gradient:
            made.stop_gradient = False
        return made

    @staticmethod
    def _call(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return tensors.call(function, args, kwargs) if active() else calls.call(function, args, kwargs)

    _load, _taped = staticmethod(tensors.load), staticmethod(TapedProgram)
    _as_recorded = tensors.as_recorded

    def _holding(self, data: Any) -> Any:
        return tensors.made(type(self), data, marks_of(self))

    @property
    def name(self) -> str | None:
        """A label for drawings."""
        return self._name or (tensors.name_of(self) if active() else None)

    @name.setter
    def name(self, name: str | None) -> None:
        if active():
            current().refuse("A Tensor cannot be named in compiled code.", "name it outside the compiled function.")
        self._name = name

    # Gradients

    @property
    def stop_gradient(self) -> bool:
        """Whether gradients stop here. Setting it to False makes this Tensor a leaf, which collects them in `grad`."""
        return tensors.stops_gradient(self) if active() else not needs_gradient(self)

    @stop_gradient.setter
    def stop_gradient(self, stop: bool) -> None:
        if not stop and self.dtype.kind != "f":
            raise TypeError(f"only a Tensor of real floats can have a gradient, not one of {self.dtype}")
        if active():
            tensors.set_stop_gradient(self, bool(stop))
        elif not stop and not needs_gradient(self):
            history.make_leaf(self)
        elif stop and self._role == "leaf":
            self._history.version = None
        elif stop and self._role == "computed":
            memory_of(self)
            self._detached = True

    @property
    def _is_parameter(self) -> bool:
        """Whether it is a leaf, or was one before it was frozen."""
        return (tensors.leaf_of(self) if active() else self._leaf) is not None

    @property
    def grad(self) -> Tensor | None:
        """The sum of the gradients that have reached this leaf, or None. Later ones leave it as it is."""
        if active():
            return tensors.gradient_of(self)  # type: ignore[no-any-return]
        return self._of(self._leaf.lend()) if self._leaf is not None and self._leaf.is_set else None

    @grad.setter
    def grad(self, gradient: Any) -> None:
        leaf = tensors.leaf_of(self) if active() else self._leaf
        if leaf is None:
            if gradient is not None:
                raise RuntimeError("only a leaf has a `grad`: set `stop_gradient` to False first")
        elif gradient is None:
            leaf.clear()
        elif not leaf.holds(unboxed(gradient)):  # as after `t.grad *= 2`
            values = np.empty_like(leaf.values, order="C")
            tensor = tensors.made(type(self), values) if active() else self._of(values)
            tensor[...] = gradient.detach() if isinstance(gradient, Tensor) else gradient
            leaf.replace(values)

    def clear_grad(self) -> None:
        """Set `grad` to None."""
        self.grad = None

    clear_gradient = clear_grad

    def backward(self, grad_tensor: Any = None, retain_graph: bool = False) -> None:
        """Add the gradient of this Tensor's sum, weighted by `grad_tensor`, to the `grad` of every leaf under it."""
        if active():
            return backward.backward(self, grad_tensor, retain_graph)
        if not needs_gradient(self):
            raise RuntimeError(functions.NO_HISTORY)
        seed = np.ones(self.shape, self.dtype) if grad_tensor is None else np.asarray(unboxed(grad_tensor), self.dtype)
        if seed.shape != self.shape:
            raise ValueError(f"grad_tensor has shape {seed.shape}, but the Tensor has shape {self.shape}")
        return tape.backward(history.edge_of(self), seed, retain_graph=retain_graph)

    def detach(self) -> Tensor:
        """A Tensor that shares this one's memory, and needs no gradient."""
        if active():
            return tensors.detach(self)  # type: ignore[no-any-return]
        memory_of(self)
        detached: Tensor = history.view_of(self, self._data, detached=True)
        history.note_step("detach", [self], [detached])
        return detached

    def clone(self) -> Any:
        """A copy that gradients pass through."""
        return self._call(functions.method("copy"), (self,), {})

    def set_value(self, value: Any) -> None:
        """Overwrite the values with others of the same shape, unseen by gradients."""
        if np.shape(value) != self.shape:
            raise ValueError(f"set_value takes values of shape {self.shape}, not {np.shape(value)}")
        with no_grad():
            self[...] = value

    # Conversions, which all drop the gradient

    def numpy(self) -> Any:
        """A copy of the values, as an ndarray."""
        return tensors.new_array(self, None) if active() else np.array(self._data)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        check_conversion(self, to_array=True, copy=copy)
        if copy is not False:
            return np.array(self._data, dtype)
        return read_only(np.asarray(self._data, dtype, copy=False).view())

    def __dlpack__(self, **options: Any) -> Any:
        """Memory is shared, unless it has a history, which a write from outside would falsify."""
        memory = memory_of(self)
        is_private = memory.version is not None and not memory.is_leaf
        return np.array(self._data, copy=is_private or None).__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return np.asarray(self._data).__dlpack_device__()

    def __bool__(self) -> bool:
        return tensors.truth(self) if active() else bool(self._data)

    def __int__(self) -> int:
        return int(self._data)

    def __float__(self) -> float:
        check_conversion(self, to_array=False)
        return float(self._data)

    def __complex__(self) -> complex:
        check_conversion(self, to_array=False)
        return complex(self._data)

    def __index__(self) -> int:
        return operator.index(self._data)

    def __format__(self, specification: str) -> str:
        return format(self._data, specification) if specification else repr(self)

    def __repr__(self) -> str:
        values = np.array2string(np.asarray(self._data), separator=", ", prefix="Tensor(")
        return f"Tensor({values}, dtype={self.dtype}, stop_gradient={self.stop_gradient})"

    def __copy__(self) -> Any:
        return tensors.copy_of(self) if active() else _restore(*self.__reduce__()[1])

    def __reduce__(self) -> Any:
        """A copy has the values and `grad` but no history, and is a leaf if this is."""
        return _restore, (self._data, self._leaf is not None, self._role != "leaf", self.name, self.grad)

    # An array's attributes and protocols

    def _read(self, name: str) -> Any:
        return self._call(functions.attribute(name), (self,), {}) if active() else getattr(self._data, name)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._read("shape")  # type: ignore[no-any-return]

    @property
    def dtype(self) -> DType:
        return self._read("dtype")  # type: ignore[no-any-return]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return self._read("size")  # type: ignore[no-any-return]

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of unsized object")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, element: Any) -> bool:
        return bool(np.any(self == element))

    def __getitem__(self, key: Any) -> Any:
        return self._call(operator.getitem, (self, key), {})

    def __setitem__(self, key: Any, values: Any) -> None:
        self._call(operator.setitem, (self, key, values), {})

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, /, *args: Any, **kwargs: Any) -> Any:
        return self._call(ufunc if method == "__call__" else getattr(ufunc, method), args, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if not any(isinstance(leaf, Tensor) for leaf in leaves((args, kwargs))):
            if any(np.iterable(arg) and not isinstance(arg, (str, list, tuple, np.ndarray)) for arg in args):
                raise TypeError(f"`{function.__name__}` takes Tensors only directly, or in lists and tuples")
            made = function(*args, **kwargs)  # the Tensor was given as `like`
            return self._of(np.array(made))
        return self._call(function, args, kwargs)


def to_tensor(data: Any, dtype: Any = None, stop_gradient: bool = True) -> Tensor:
    """A Tensor with a copy of `data`, and no history. Its dtype is what `np.array` would choose."""
    return Tensor(data, dtype, stop_gradient)


def _restore(data: Any, is_parameter: bool, stop_gradient: bool, name: str | None, grad: Any = None) -> Tensor:
    restored = Tensor(data, stop_gradient=not is_parameter)
    restored.stop_gradient, restored.name, restored.grad = stop_gradient, name, grad
    return restored


def _operator(function: Callable[..., Any], *, reflected: bool = False) -> Callable[..., Any]:
    def apply(self: Tensor, *other: Any) -> Any:
        if other and not isinstance(other[0], _OPERANDS):
            return NotImplemented
        return self._call(function, (*other, self) if reflected else (self, *other), {})

    return apply


def _method(function: Callable[..., Any]) -> Callable[..., Any]:
    def apply(self: Tensor, /, *args: Any, **kwargs: Any) -> Any:
        return self._call(function, (self, *args), kwargs)

    apply.__name__, apply.__doc__ = function.__name__, function.__doc__
    return apply


for _name in (*functions.ARITHMETIC, "divmod"):
    _function = divmod if _name == "divmod" else getattr(operator, f"__{_name}__")
    setattr(Tensor, f"__{_name}__", _operator(_function))
    setattr(Tensor, f"__r{_name}__", _operator(_function, reflected=True))
for _name in (*str.split("lt le eq ne gt ge neg pos abs invert"), *(f"i{name}" for name in functions.ARITHMETIC)):
    setattr(Tensor, f"__{_name}__", _operator(getattr(operator, _name)))
for _name in _METHODS.split():
    setattr(Tensor, _name, _method(functions.method(_name)))
for _name in ("T", "mT", "real", "imag"):
    setattr(Tensor, _name, property(_method(functions.attribute(_name))))
