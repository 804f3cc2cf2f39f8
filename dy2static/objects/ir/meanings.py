"""The Python meaning of the primitives that `operator` does not have."""

from __future__ import annotations

import ctypes
import sys
import types
from typing import Any

from dy2static.objects.ir import helpers
from dy2static.objects.ir.types import UNBOUND, Method, Type, type_of

_set_handled = ctypes.PYFUNCTYPE(None, ctypes.py_object)(("PyErr_SetHandledException", ctypes.pythonapi))


def raise_(error: Any) -> None:
    raise error


def require_bound(value: object, variable: tuple[str, bool]) -> None:
    if value is UNBOUND:
        raise helpers.unbound_error(*variable)


def load_global(names: dict[str, object], builtins: dict[str, object], name: str) -> object:
    if name not in names and name not in builtins:
        raise helpers.undefined_error(name)
    return names[name] if name in names else builtins[name]


def new_cell(value: object) -> types.CellType:
    return types.CellType() if value is UNBOUND else types.CellType(value)


def load_cell(cell: types.CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return UNBOUND


def store_cell(cell: types.CellType, value: object) -> None:
    cell.cell_contents = value
    if value is UNBOUND:
        del cell.cell_contents


def new_function(code: types.CodeType, names: dict[str, object], cells: tuple[types.CellType, ...]) -> object:
    return types.FunctionType(code, names, closure=cells or None)


def function_with(callee: Any, code: types.CodeType, names: object, defaults: object, is_method: bool) -> object:
    """The function that a call would run, if it has this code, these globals and these defaults."""
    function = callee.function if type(callee) is Method else callee
    if type(function) is not types.FunctionType or is_method != (type(callee) is Method):
        return UNBOUND
    is_same = function.__code__ is code and function.__globals__ is names and function.__defaults__ is defaults
    return function if is_same else UNBOUND


def is_short_int(value: object) -> bool:
    return type_of(value) in Type.INT | Type.BOOL


def unpack(items: Any, count: int) -> object:
    """Something that has just these items, and can be indexed for them."""
    return items if _is_indexed(items) and len(items) == count else helpers.unpack(items, count)


def _is_indexed(items: Any) -> bool:
    found = type_of(items)
    return found in Type.LIST | Type.TUPLE | Type.TEXT | Type.BYTES or (found is Type.ARRAY and items.ndim > 0)


def iterate(iterable: Any) -> object:
    """A sequence that is quick to index stands for its own iterator."""
    return iterable if _is_indexed(iterable) else iter(iterable)


def next_(source: Any, count: int) -> object:
    if type_of(source) is Type.OBJECT:
        return next(source, UNBOUND)
    return source[count] if count < len(source) else UNBOUND


def in_class(cls: type, name: str, default: object = None) -> object:
    """An attribute as the class or a base has it. No code of a metaclass runs."""
    namespaces = map(vars(type)["__dict__"].__get__, vars(type)["__mro__"].__get__(cls))
    return next((namespace[name] for namespace in namespaces if name in namespace), default)


def find_method(owner: object, name: str) -> object:
    """A `Method` in place of a bound one, so that native code need not make it."""
    found: Any = getattr(owner, name)
    if type(found) is types.MethodType and found.__self__ is owner and type(found.__func__) is types.FunctionType:
        return Method(found.__func__)
    if type(found) is types.BuiltinMethodType and found.__self__ is owner:
        descriptor = in_class(type(owner), name)
        if type(descriptor) is types.MethodDescriptorType and descriptor.__get__(owner, type(owner)) == found:
            return Method(descriptor)
    return found


def swap_handled(error: BaseException | None) -> BaseException | None:
    """What shows through when there is none belongs to the caller of a generator, and must not be put back."""
    outer = sys.exception()
    _set_handled(None)
    is_inherited = sys.exception() is outer
    _set_handled(error)
    return None if is_inherited else outer
