"""Describes all that the passes and the code generator can learn from a Program, as a key for the disk cache."""

from __future__ import annotations

import dataclasses
import enum
import hashlib
import inspect
import sys
from types import BuiltinMethodType, EllipsisType, MethodType, ModuleType, NoneType

import numpy as np

from dy2static.common import own_code
from dy2static.ir import primitives
from dy2static.ir.host import HostCall
from dy2static.ir.program import Block, Constant, Op, Primitive, Program, Value
from dy2static.ir.types import Dim, TensorType

_LITERALS = (NoneType, bool, int, str, bytes, range, EllipsisType)


class Uncacheable(Exception):
    """Something has no description that another process would understand."""


class Fingerprint:
    """Programs with the same `digest` compile to the same code, over their own `objects`, which correspond by place.

    Those are the things that code must refer to and never copy: host calls, functions, arrays and opaque constants.
    """

    def __init__(self, program: Program) -> None:
        self.objects: list[object] = []
        self.places: dict[int, int] = {}  # in `objects`, by id
        self._words: list[object] = []
        self._seen: dict[int, tuple[int, object]] = {}  # by id: its number, and itself so that the id stays its own
        self._primitives = {id(each): name for name, each in vars(primitives).items() if isinstance(each, Primitive)}
        self._add((program.body, program.folded))
        self.digest = hashlib.sha256(ascii(self._words).encode()).hexdigest()

    def _is_new(self, thing: object) -> bool:
        count = len(self._seen)
        number, _ = self._seen.setdefault(id(thing), (count, thing))
        self._words.append(number)
        return number == count

    def _add(self, thing: object) -> None:
        words, cls = self._words, type(thing)
        words.append(cls.__name__)
        if cls in _LITERALS:
            words.append(thing)
        elif isinstance(thing, Value):
            self._add_value(thing)
        elif cls in (tuple, list) and isinstance(thing, (tuple, list)):
            words.append(len(thing))
            for part in thing:
                self._add(part)
        elif isinstance(thing, Op):
            if id(thing.primitive) not in self._primitives:
                raise Uncacheable(thing.primitive)
            words.append(self._primitives[id(thing.primitive)])
            self._add((thing.operands, thing.attrs, thing.results, thing.blocks, thing.intercepts, thing.position))
        elif isinstance(thing, Block):
            self._add((thing.params, thing.ops, thing.yields))
        elif cls is dict and isinstance(thing, dict):
            self._add(list(thing.items()))
        elif isinstance(thing, slice):
            self._add((thing.start, thing.stop, thing.step))
        elif isinstance(thing, np.dtype) and thing.isbuiltin == 1:
            words.append(thing.char)
        elif cls in (float, complex) or (isinstance(thing, np.generic) and cls.__module__ == "numpy"):
            words.append((np.asarray(thing).dtype.str, np.asarray(thing).tobytes()))
        elif self._is_new(thing):
            self._add_object(thing)

    def _add_value(self, value: Value) -> None:
        if not self._is_new(value):
            return
        self._add((value.type, value.name, value._extent))
        if not isinstance(value, Constant):
            return
        if isinstance(value.type, TensorType) or type(value.data) in _LITERALS:
            self._add(value.data)
        if not isinstance(value.type, TensorType):  # only host ops look inside it
            self._words.append((_name(type(value.data)), self._refer_to(value.data)))

    def _refer_to(self, thing: object) -> int:
        place = self.places.setdefault(id(thing), len(self.objects))
        if place == len(self.objects):
            self.objects.append(thing)
        return place

    def _add_object(self, thing: object) -> None:
        is_own = own_code.is_within(type(thing).__module__, own_code.PACKAGE)
        if isinstance(thing, Dim) or (is_own and isinstance(thing, enum.Enum)):
            self._words.append(thing.name)
        elif is_own and dataclasses.is_dataclass(thing) and not callable(thing):
            if isinstance(thing, HostCall):
                self._words.append(self._refer_to(thing))
            self._add([getattr(thing, field.name) for field in dataclasses.fields(thing)])
        elif type(thing) is np.ndarray and thing.dtype.isbuiltin == 1 and not thing.dtype.hasobject:
            content = hashlib.sha256(thing.tobytes()).digest()
            self._words.append((self._refer_to(thing), thing.dtype.char, thing.shape, thing.strides, content))
        elif callable(thing):
            self._words.append((self._refer_to(thing), _name(type(thing)), _name(thing)))
            owner = thing.__self__ if isinstance(thing, (MethodType, BuiltinMethodType)) else None
            if owner is not None and not isinstance(owner, ModuleType):
                self._words.append((self._refer_to(owner), _name(type(owner))))
        else:
            raise Uncacheable(type(thing))


def _name(thing: object) -> tuple[str, str, bool] | None:
    """A function's or class's module and name, and whether it is what that module has under the name."""
    if not isinstance(thing, (type, np.ufunc, type(np.sort))) and not inspect.isroutine(thing):
        return None
    module, name = (
        str(getattr(thing, "__module__", None)),
        str(getattr(thing, "__qualname__", getattr(thing, "__name__", ""))),
    )
    return module, name, getattr(sys.modules.get(module), "__dict__", {}).get(name) is thing
