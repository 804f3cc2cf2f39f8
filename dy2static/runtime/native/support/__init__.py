"""The native functions that all compiled Programs share: memory, lists, the GIL, and the way in from Python."""

from __future__ import annotations

import ctypes
import functools
from typing import Any

import numpy as np

from dy2static.runtime.native import machine, numpy_abi
from dy2static.runtime.native.compiling import exclusively
from dy2static.runtime.native.emitter import Emitter
from dy2static.runtime.native.relocation import python_function
from dy2static.runtime.native.support import boxing, entry, locks, memory
from dy2static.runtime.native.surroundings import cached_text

_HANDLER_FUNCTIONS = ("handler_malloc", "handler_calloc", "handler_realloc", "handler_free")
_FREQUENT = ("allocate", "release", "resize", "copy_strided", "new_list", "open_gap", "close_gap")
_OCCASIONAL = (
    *("allocate_zeros", "call_python", "call_on_float", "take_error"),
    *("check_signals", "hold_gil", "release_gil", "lock_generator"),
    *("open_context", "close_context", "release_everything"),
)
_SLOW_PATHS = ("allocate_fresh", "release_contents")
_FASTCALL = 0x80


class _MemoryHandler(ctypes.Structure):
    """NumPy's `PyDataMem_Handler`."""

    _fields_ = (
        ("name", ctypes.c_char * 127),
        ("version", ctypes.c_uint8),
        ("context", ctypes.c_void_p),
        ("functions", ctypes.c_void_p * len(_HANDLER_FUNCTIONS)),
    )


class MethodDefinition(ctypes.Structure):
    """CPython's `PyMethodDef`."""

    _fields_ = (("name", ctypes.c_char_p), ("code", ctypes.c_void_p), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p))


@functools.cache
def _library() -> machine.Library:
    numpy_abi.check_layouts()
    handler = machine.keep_forever(_MemoryHandler(b"dy2static", 1))
    new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)
    capsule = new_capsule(("PyCapsule_New", ctypes.pythonapi))(
        ctypes.addressof(handler), machine.keep_forever(b"mem_handler"), None
    )
    objects = {"None": None, "True": True, "NotImplemented": NotImplemented, "ndarray": np.ndarray, "handler": capsule}
    addresses = {name: id(machine.keep_forever(thing)) for name, thing in objects.items()}

    def define(code: Emitter) -> None:
        for name, address in addresses.items():
            code.symbol(name, address)
        for part in (memory, locks, boxing, entry):
            part.define(code)
        assert code.symbols == addresses  # another would be missing beside the cached text

    text, names = cached_text("support", define)
    symbols = addresses | numpy_abi.array_functions()
    for name in set(names) - symbols.keys():
        if name.startswith("Py"):
            symbols[name] = python_function(name)
    exports = ["enter", *_HANDLER_FUNCTIONS, *_OCCASIONAL, *_SLOW_PATHS]
    library: machine.Library = machine.keep_forever(machine.load(text, exports, symbols, machine.Effort.LEAST))
    handler.functions[:] = [library[name] for name in _HANDLER_FUNCTIONS]
    return library


@functools.cache
def functions() -> dict[str, int]:
    """The addresses of what a Program's code may call. The frequent ones are compiled again, to run fast."""
    text, _ = cached_text("frequent", memory.define_frequent)
    slow_paths = {name: _library()[name] for name in _SLOW_PATHS}
    frequent = machine.keep_forever(machine.load(text, _FREQUENT, slow_paths))
    return {name: _library()[name] for name in _OCCASIONAL} | {name: frequent[name] for name in _FREQUENT}


@functools.cache
def _entry_definition() -> MethodDefinition:
    definition = MethodDefinition(b"native_program", exclusively(_library)["enter"], _FASTCALL, None)
    machine.keep_forever(definition)
    return definition


def builtin_function(words: np.ndarray[Any, Any], keep_alive: object) -> Any:
    """A C function for Python to call. `words` holds an `Entry`."""
    new_function = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    return new_function(("PyCFunction_NewEx", ctypes.pythonapi))(
        ctypes.addressof(_entry_definition()), (words, keep_alive), None
    )
