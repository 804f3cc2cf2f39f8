"""Plain Python data as JSON, exactly, and back. Nothing here runs code or imports a name that a file chooses."""

from __future__ import annotations

import math
import reprlib
from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np

from dy2static.export.format import allowlist, generators
from dy2static.ir.host import Operand
from dy2static.ir.types import DTYPES, PYTHON_DTYPES, DType, Kind

T = TypeVar("T")

_DTYPES = {dtype.name: np.dtype(dtype.name) for dtype in DTYPES}
_CLASSES: dict[str, Any] = {
    **{cls.__name__: cls for cls in (*PYTHON_DTYPES, str)},
    **{f"numpy.{name}": dtype.type for name, dtype in _DTYPES.items()},
    **allowlist.EXCEPTIONS,
}
_SPECIAL_FLOATS = {"inf": math.inf, "-inf": -math.inf, "nan": math.nan, "-nan": -math.nan}


class Unsavable(Exception):
    """Something that no file can hold, in words that fit into a sentence."""

    def __init__(self, what: str, fix: str = "use numbers, strings, arrays and built-in exceptions here.") -> None:
        super().__init__(what)
        self.fix = fix


def expect(node: Any, cls: type[T], what: str) -> T:
    """A part of a document, which has to be of exactly this JSON type."""
    if type(node) is not cls:
        raise ValueError(f"{what} should be of type {cls.__name__}, not {reprlib.repr(node)}")
    return node


def pick(table: Mapping[Any, T], key: Any, what: str) -> T:
    if type(key) not in (str, int) or key not in table:
        raise ValueError(f"{reprlib.repr(key)} is not a known {what}")
    return table[key]


def fields(node: Any, what: str, required: str, **optional: Any) -> list[Any]:
    """The members of a JSON object, in the order asked for. One that this release does not know is an error."""
    members, names = expect(node, dict, what), required.split()
    if missing := [name for name in names if name not in members]:
        raise ValueError(f"{what} lacks {missing[0]!r}")
    if unknown := members.keys() - {*names, *optional}:
        raise ValueError(f"{what} has the unknown member {reprlib.repr(min(unknown))}")
    return [*(members[name] for name in names), *(members.get(name, default) for name, default in optional.items())]


def tagged(node: Any, what: str) -> tuple[str, Any]:
    """The key and the value of a JSON object with one member."""
    if len(expect(node, dict, what)) != 1:
        raise ValueError(f"{what} should have one member, not {reprlib.repr(node)}")
    entry: tuple[str, Any] = next(iter(node.items()))
    return entry


def dtype_named(name: Any) -> DType:
    return pick(_DTYPES, name, "dtype")


def encode_number(number: Any) -> Any:
    """A Python number. JSON has no words for infinity and NaN, so they are strings."""
    if type(number) is complex:
        return [encode_number(number.real), encode_number(number.imag)]
    if type(number) is float and not math.isfinite(number):
        return ("-" if math.copysign(1, number) < 0 else "") + str(abs(number))
    return number


def decode_number(node: Any, kind: str) -> Any:
    """A Python number of the class that goes with a dtype's `kind`."""
    if kind == "c":
        real, imaginary = expect(node, list, "a complex number")
        return complex(decode_number(real, "f"), decode_number(imaginary, "f"))
    if kind == "f":
        return float(node) if type(node) in (int, float) else pick(_SPECIAL_FLOATS, node, "float")
    return expect(node, bool if kind == "b" else int, "a number")


class ArrayTable:
    """The arrays and generators of a document, each once."""

    def __init__(self) -> None:
        self.arrays: list[Any] = []
        self.generators: dict[str, Any] = {}
        self._places: dict[int, int] = {}

    def index(self, array: Any) -> int:
        if id(array) not in self._places:
            self._places[id(array)] = len(self.arrays)
            self.arrays.append(array)
        return self._places[id(array)]

    def key(self, generator: Any) -> str:
        """Generators that draw from one stream are one."""
        keys = (key for key, each in self.generators.items() if each.bit_generator is generator.bit_generator)
        key = next(keys, str(len(self.generators)))
        self.generators.setdefault(key, generator)
        return key


def encode(value: Any, arrays: ArrayTable) -> Any:
    cls = type(value)
    if value is None or cls in (bool, int, str) or (cls is float and math.isfinite(value)):
        return value
    if cls in (float, complex):
        return {cls.__name__: encode_number(value)}
    if cls is np.str_:
        return {"str_": str(value)}
    if cls is tuple:
        return [encode(part, arrays) for part in value]
    if cls in (list, dict):
        return {cls.__name__: encode(tuple(value.items() if cls is dict else value), arrays)}
    if cls in (slice, range):
        return {cls.__name__: encode((value.start, value.stop, value.step), arrays)}
    if cls is np.ndarray and value.dtype in DTYPES:
        return {"array": arrays.index(value)}
    if isinstance(value, np.generic) and value.dtype in DTYPES:
        return {value.dtype.name: encode_number(value.item())}
    if isinstance(value, np.dtype) and value in DTYPES:
        return {"dtype": value.name}
    if generators.is_savable(value):
        return {"generator": arrays.key(value)}
    if cls is np.ufunc and allowlist.host_name(f"numpy.{value.__name__}", value):
        return {"ufunc": value.__name__}
    if cls in (Kind, Operand):
        return {"kind": value.value} if cls is Kind else {"operand": value.index}
    if value is ...:
        return {"ellipsis": None}
    if (name := next((name for name, each in _CLASSES.items() if each is value), None)) is not None:
        return {"class": name}
    raise Unsavable(f"the class `{value.__name__}`" if isinstance(value, type) else f"a `{cls.__name__}` object")


def is_literal(value: Any) -> bool:
    try:
        encode(value, ArrayTable())
    except (Unsavable, RecursionError):
        return False
    return True


def are_same(a: Any, b: Any) -> bool:
    """Whether two literals without arrays have the same types and bits, which `==` does not ask."""
    if type(a) is not type(b) or type(a) in (bool, int, str, type(None)):
        return type(a) is type(b) and bool(a == b)
    return is_literal(b) and repr(encode(a, ArrayTable())) == repr(encode(b, ArrayTable()))


def decode(node: Any, arrays: Mapping[Any, Any]) -> Any:
    """`arrays` has the document's arrays by index, and its generators by key."""
    if type(node) is list:
        return tuple(decode(part, arrays) for part in node)
    if type(node) is not dict:
        return node
    tag, body = tagged(node, "a literal")
    if tag in _DTYPES:
        with np.errstate(all="ignore"):
            return _DTYPES[tag].type(decode_number(body, _DTYPES[tag].kind))
    match tag:
        case "float" | "complex":
            return decode_number(body, tag[0])
        case "list" | "dict":
            parts = decode(expect(body, list, f"a {tag}"), arrays)
            return list(parts) if tag == "list" else dict(parts)
        case "slice" | "range":
            start, stop, step = decode(expect(body, list, f"a {tag}"), arrays)
            return slice(start, stop, step) if tag == "slice" else range(start, stop, step)
        case "str_":
            return np.str_(expect(body, str, "a string"))
        case "array":
            return pick(arrays, expect(body, int, "an array"), "array")
        case "generator":
            return pick(arrays, expect(body, str, "a generator"), "generator")
        case "dtype":
            return dtype_named(body)
        case "pcg64":
            return _generator(*(expect(word, int, "a generator's state") for word in expect(body, list, "a state")))
        case "ufunc" if isinstance(ufunc := allowlist.host_function(f"numpy.{body}"), np.ufunc):
            return ufunc
        case "kind":
            return Kind(body)
        case "operand":
            return Operand(expect(body, int, "an operand"))
        case "ellipsis":
            return ...
        case "class":
            return pick(_CLASSES, body, "class")
    raise ValueError(f"{reprlib.repr(node)} is not a known literal")


def _generator(state: int, increment: int, has_spare: int, spare: int) -> np.random.Generator:
    """As version 1 of the format has it, without its seed."""
    bits = np.random.PCG64(0)
    words: Any = {"state": {"state": state, "inc": increment}, "has_uint32": has_spare, "uinteger": spare}
    bits.state = bits.state | words
    return np.random.Generator(bits)
