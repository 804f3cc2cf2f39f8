"""Keeps what the code generator makes of a Program on disk, so that a later process skips the passes and lowering.

The key is the staged Program and all else that compiling reads. The entry holds no address and none of the user's
objects: it says how to find each again. What cannot be stored in that way is generated every time.
"""

from __future__ import annotations

import contextlib
import dataclasses
import enum
import functools
import importlib
import io
import pickle
import sys
import zlib
from collections.abc import Callable
from types import BuiltinFunctionType, EllipsisType, FunctionType, ModuleType
from typing import Any

import numpy as np

from dy2static.common import diagnostics, disk_cache, own_code
from dy2static.ir.program import Constant, Op, Primitive, Program, Value
from dy2static.ir.types import Dim
from dy2static.runtime.native.fingerprints import Fingerprint, Uncacheable
from dy2static.runtime.native.marks import MARKS
from dy2static.runtime.native.relocation import Address, Recipe
from dy2static.runtime.native.surroundings import surroundings
from dy2static.runtime.native.tables import Offset, Table

_LARGEST = disk_cache.SHARD_BYTES // 4
_COPIED = (np.generic, np.ndarray, Offset, Table, Dim, enum.Enum, functools.partial, slice, range, complex)


@dataclasses.dataclass(frozen=True)
class Module:
    """LLVM text, with what it refers to. `results` is the place in the table that describes the Program's results."""

    text: str
    hot_text: str
    symbols: dict[str, int]
    needs_threads: bool
    table: Table
    results: int


def cached_module(program: Program, variant: object, generate: Callable[[], Module]) -> Module:
    """What `generate` gives, which depends only on the Program and on the repr of `variant`."""
    if MARKS.get():
        return generate()
    try:
        fingerprint = Fingerprint(program)
        key = f"module {surroundings()} {variant!r} {fingerprint.digest}"
    except (Uncacheable, RecursionError, ValueError) as error:  # the last, for an int too long to print
        diagnostics.log(2, f"{program.name}: its code is not kept by its Program, because of {error!r}")
        return generate()
    if (stored := disk_cache.load(key)) is not None:
        with contextlib.suppress(LookupError):
            module: Module = _Unpickler(zlib.decompress(stored), fingerprint).load()
            diagnostics.log(2, f"{program.name}: its code was in the disk cache")
            return module
    module = generate()
    try:
        disk_cache.store(key, _pickled(module, fingerprint))
    except (Uncacheable, RecursionError, pickle.PicklingError) as error:
        diagnostics.log(2, f"{program.name}: its code is not kept by its Program, because of {error!r}")
    return module


def _pickled(module: Module, fingerprint: Fingerprint) -> bytes:
    if fixed := [name for name, address in module.symbols.items() if not isinstance(address, Address)]:
        raise Uncacheable(*fixed)
    file = io.BytesIO()
    _Pickler(file, fingerprint).dump(module)
    if len(content := zlib.compress(file.getvalue(), 1)) > _LARGEST:
        raise Uncacheable("its size")
    return content


class _Pickler(pickle.Pickler):
    """It copies only what has no identity and no state that could change."""

    def __init__(self, file: io.BytesIO, fingerprint: Fingerprint) -> None:
        super().__init__(file, pickle.DEFAULT_PROTOCOL)
        self._places = fingerprint.places

    def persistent_id(self, thing: object) -> str | None:
        return str(self._places[id(thing)]) if id(thing) in self._places else None

    def reducer_override(self, thing: object) -> Any:
        if isinstance(thing, (Address, FunctionType)) and isinstance(recipe := vars(thing).get("recipe"), Recipe):
            return Recipe.make, (recipe,)
        if isinstance(thing, Op):  # a callback needs no more of it, nor the rest of the Program
            types = [result.type for result in thing.results]
            parts = (thing.primitive, thing.operands, thing.attrs, types, (), thing.position)
            return Op, parts, (None, {"intercepts": thing.intercepts})
        if isinstance(thing, Value):
            return (Constant, (thing.type, thing.data)) if isinstance(thing, Constant) else (Value, (thing.type,))
        if isinstance(thing, Primitive):
            return _global, _place_of(thing)
        if isinstance(thing, np.dtype) and thing.isbuiltin == 1:
            return np.dtype, (thing.char,)  # native code knows a dtype by its address
        is_record = dataclasses.is_dataclass(thing) or isinstance(thing, tuple)
        is_own = own_code.is_within(type(thing).__module__, own_code.PACKAGE)
        if isinstance(thing, (*_COPIED, EllipsisType)) or (is_own and is_record) or _is_named(thing):
            return NotImplemented
        raise Uncacheable(type(thing))


def _is_named(thing: object) -> bool:
    """Whether pickle would store only its name."""
    if isinstance(thing, BuiltinFunctionType):
        return isinstance(thing.__self__, ModuleType)
    return isinstance(thing, (type, FunctionType)) and "<" not in thing.__qualname__


@functools.cache
def _place_of(primitive: Primitive) -> tuple[str, str]:
    for module_name, module in sys.modules.copy().items():
        if own_code.is_within(module_name, own_code.PACKAGE):
            for name, thing in vars(module).copy().items():
                if thing is primitive:
                    return module_name, name
    raise Uncacheable(primitive)


def _global(module: str, name: str) -> object:
    return getattr(importlib.import_module(module), name)


class _Unpickler(pickle.Unpickler):
    def __init__(self, content: bytes, fingerprint: Fingerprint) -> None:
        super().__init__(io.BytesIO(content))
        self._objects = fingerprint.objects

    def persistent_load(self, place: str) -> object:
        return self._objects[int(place)]
