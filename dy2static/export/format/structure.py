"""How a function's arguments and result are made of a Program's flat inputs and outputs.

    Before:  return {"loss": loss, "n": 3}      After:  Nest("dict", {"loss": Slot(0), "n": Fixed(3)})

Unlike an abstract value, a structure names none of the user's classes or objects, so a file can hold it.
"""

from __future__ import annotations

import collections
import dataclasses
import functools
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from dy2static.eager import Tensor
from dy2static.export.format import literals
from dy2static.export.format.allowlist import exception_named, known_base
from dy2static.export.format.literals import ArrayTable, Unsavable, expect, fields, is_literal, pick, tagged
from dy2static.ir.host import read_only
from dy2static.ir.types import INT64, Kind, ListType, TensorType, Type
from dy2static.ops.core.boxes import Box
from dy2static.staging.values import abstract_values
from dy2static.staging.values.dicts import AbstractTable
from dy2static.staging.values.lists import Growing
from dy2static.staging.values.materializing import Restorer
from dy2static.staging.values.pools import WithPools
from dy2static.staging.values.rows import AbstractRow

Structure: TypeAlias = "Slot | Fixed | Unread | Nest | Rows | OneOf"

_PLAIN: dict[str, Any] = {"tuple": tuple, "list": list, "deque": collections.deque}
_MAPPINGS: dict[str, Any] = {"dict": dict, "ordered_dict": collections.OrderedDict}
KIND_OF_CLASS: dict[type, str] = {cls: kind for kind, cls in (_PLAIN | _MAPPINGS).items()}
# For an input, "c_ordered_slot" says that the Program is right only for an array in C order.
SLOT_FORMS: dict[str, Callable[[Any], Any]] = {
    "slot": lambda data: data,
    "c_ordered_slot": lambda data: data,
    "tensor": lambda data: data if isinstance(data, Tensor) else Tensor._of(data),
    "read_only": read_only,
    "number": lambda scalar: scalar.item(),
    "list_of_numbers": lambda vector: vector.tolist(),
    "list_of_scalars": list,
}
ROW_KINDS: dict[str, Any] = {
    **_PLAIN,
    "set": set,
    "dict": dict,
    "counter": lambda pairs: collections.Counter(dict(pairs)),
}
KINDS = (*_PLAIN, *_MAPPINGS, "named_tuple", "record", "exception")
_TABLE_KINDS: dict[type, str] = {dict: "dict", set: "set", collections.Counter: "counter"}


@dataclass(frozen=True)
class Slot:
    """The input or output with this index, in one of the `SLOT_FORMS`."""

    index: int
    form: str = "slot"


@dataclass(frozen=True, eq=False)
class Fixed:
    """A value that was compiled in. For an object that is not plain data, it is `...`, and `about` describes it."""

    value: Any
    about: str = ""


@dataclass(frozen=True)
class Unread:
    """An array or generator among the arguments that the function never looks at."""


@dataclass(frozen=True, eq=False)
class Nest:
    """A container of one of the `KINDS`. `name` is the class of a named tuple, record or exception.

    An exception's parts are its arguments by index, then its attributes. One of the user's own has a known `base`.
    """

    kind: str
    parts: Mapping[Any, Structure]
    name: str = ""
    base: str = ""


@dataclass(frozen=True, eq=False)
class Rows:
    """One of the `ROW_KINDS`, whose length depends on the data. The slots of `item` have an entry a row."""

    kind: str
    length_from: Slot
    item: Structure


@dataclass(frozen=True, eq=False)
class OneOf:
    """A result whose structure depends on the data. `tag` holds the index of the option."""

    tag: Slot
    options: Sequence[Structure]


def named_parts(structure: Structure, path: tuple[object, ...] = ()) -> Iterator[tuple[str, Structure]]:
    """The structure and each part of its value, named by the keys that lead to it if any of them is a string."""
    yield ".".join(map(str, path)) if any(isinstance(key, str) for key in path) else "", structure
    if isinstance(structure, Nest):
        for key, part in structure.parts.items():
            yield from named_parts(part, (*path, key))
    elif isinstance(structure, (Rows, OneOf)):
        for part in structure.options if isinstance(structure, OneOf) else [structure.item]:
            yield from named_parts(part, path)


def nodes(structure: Structure) -> Iterator[Structure]:
    """The same parts, and the slots that hold their lengths and tags."""
    for _, part in named_parts(structure):
        yield part
        if isinstance(part, (Rows, OneOf)):
            yield part.length_from if isinstance(part, Rows) else part.tag


def build(structure: Structure, data: Sequence[Any] | Mapping[int, Any]) -> Any:
    """The Python value, given what each slot holds."""
    if isinstance(structure, Slot):
        return SLOT_FORMS[structure.form](data[structure.index])
    if isinstance(structure, Fixed):
        return structure.value
    if isinstance(structure, Unread):
        return None
    if isinstance(structure, Nest):
        return _make(structure, [build(part, data) for part in structure.parts.values()])
    if isinstance(structure, OneOf):
        return build(structure.options[data[structure.tag.index]], data)
    if isinstance(structure.item, Slot) and structure.item.form == "slot":
        return ROW_KINDS[structure.kind](data[structure.item.index])
    columns = [node.index for node in nodes(structure) if isinstance(node, Slot)]
    rows = zip(*(data[column] for column in columns))
    return ROW_KINDS[structure.kind](build(structure.item, dict(zip(columns, row))) for row in rows)


@dataclass(frozen=True, eq=False)
class Assembler:
    """`build` as the function of a host op."""

    structure: Structure

    def __call__(self, *data: Any) -> Any:
        return build(self.structure, data)


def _make(nest: Nest, parts: list[Any]) -> Any:
    if nest.kind in _PLAIN:
        return _PLAIN[nest.kind](parts)
    if nest.kind in _MAPPINGS:
        return _MAPPINGS[nest.kind](zip(nest.parts, parts))
    if nest.kind == "exception":
        cls = exception_class(nest.name, nest.base)
        error = cls(*(part for key, part in zip(nest.parts, parts) if type(key) is not str))
        vars(error).update((key, part) for key, part in zip(nest.parts, parts) if type(key) is str)
        return error
    cls = class_of(nest.kind, nest.name, tuple(nest.parts))
    return cls(*parts) if nest.kind == "named_tuple" else cls(**dict(zip(nest.parts, parts)))


@functools.lru_cache(maxsize=1024)
def exception_class(name: str, base: str) -> Any:
    """A known class, or a stand-in for one of the user's."""
    return type(name, (exception_named(base),), {}) if base else exception_named(name)


@functools.lru_cache(maxsize=1024)
def class_of(kind: str, name: str, fields: tuple[str, ...]) -> Any:
    """A stand-in for one of the user's classes: it has the name and the fields, but none of the methods."""
    if kind == "named_tuple":
        return collections.namedtuple(name, fields, rename=True)
    return type(name, (types.SimpleNamespace,), {})


# From the abstract value of a staged result


def kind_of(cls: type) -> str | None:
    """The kind of `Nest` that stands for the instances of a class, if there is one."""
    if issubclass(cls, tuple) and hasattr(cls, "_fields"):
        return "named_tuple"
    if issubclass(cls, BaseException):
        return "exception" if issubclass(cls, Exception) and cls.__str__ is known_base(cls).__str__ else None
    is_record = dataclasses.is_dataclass(cls) or issubclass(cls, types.SimpleNamespace)
    return "record" if is_record else KIND_OF_CLASS.get(cls)


def structure_of(restorer: Restorer) -> Structure:
    return _Walk(iter(restorer.order)).aval(restorer.aval)


class _Walk:
    """Visits abstract values in the order in which they take their values."""

    def __init__(self, order: Iterator[int]) -> None:
        self._order = order
        self._identities: set[int | None] = set()

    def aval(self, aval: abstract_values.AbstractValue) -> Structure:
        if isinstance(aval, abstract_values.AbstractTensor) and aval.writeable is False and aval.type.is_array:
            return Slot(next(self._order), "read_only")
        if isinstance(aval, (abstract_values.AbstractTensor, abstract_values.AbstractObject)):
            return Slot(next(self._order))
        if isinstance(aval, abstract_values.Either):
            return OneOf(Slot(next(self._order)), [self.aval(option) for option in aval.options])
        if isinstance(aval, abstract_values.Compound):
            return self._compound(aval)
        if isinstance(aval, AbstractRow):
            return self._row(aval)
        if type(aval) is Growing and aval.limit is None:
            columns = [next(self._order) for _ in aval.types()]
            return Rows(KIND_OF_CLASS[aval.cls], Slot(columns[0]), _Walk(iter(columns)).aval(aval.item))
        if type(aval) is AbstractTable and aval.cls in _TABLE_KINDS:
            columns = [next(self._order) for _ in aval.types()]
            pair = _Walk(iter(columns)).aval(aval.item)
            item = pair.parts[0] if aval.cls is set and isinstance(pair, Nest) else pair
            return Rows(_TABLE_KINDS[aval.cls], Slot(columns[0]), item)
        if isinstance(aval, WithPools):
            raise Unsavable("containers or objects that change inside a list or dict that grows")
        if aval.types():
            raise Unsavable(f"a {getattr(aval, 'cls', object).__name__} whose size depends on the data")
        return self._constant(aval.restore(iter(()), {}))

    def _row(self, aval: AbstractRow) -> Structure:
        arrays = [(next(self._order), each.kind is Kind.PYTHON) for each in aval.carried]
        if len(arrays) == 1:
            return Slot(arrays[0][0], "list_of_numbers" if arrays[0][1] else "list_of_scalars")
        tags, *payloads = (Slot(index, "number" if is_python else "slot") for index, is_python in arrays)
        return Rows("list", tags, OneOf(tags, payloads))

    def _compound(self, aval: abstract_values.Compound) -> Structure:
        cls, kind = aval.layout.cls, kind_of(aval.layout.cls)
        if issubclass(cls, Box):  # a Tensor is saved as its array
            array = self.aval(aval.parts[0])
            for _ in aval.types()[len(aval.parts[0].types()) :]:
                next(self._order)
            return Slot(array.index, "tensor") if isinstance(array, Slot) else array
        if kind is None or (cls is collections.deque and aval.layout.setting is not None):
            raise Unsavable(f"an object of the class `{cls.__name__}`")
        if aval.identity is not None and aval.identity in self._identities:
            raise Unsavable(f"the same {cls.__name__} in two places")
        self._identities.add(aval.identity)
        parts = dict(zip(getattr(cls, "_fields", aval.layout.keys), map(self.aval, aval.parts)))
        if kind == "exception":
            arguments, base = parts.pop("args"), known_base(cls)
            if not isinstance(arguments, Nest):
                raise Unsavable(f"a `{cls.__name__}` whose arguments depend on the data")
            return Nest(kind, {**arguments.parts, **parts}, cls.__name__, "" if base is cls else base.__name__)
        return Nest(kind, parts, "" if cls in KIND_OF_CLASS else cls.__name__)

    def _constant(self, value: Any) -> Structure:
        if type(value) is tuple:
            return Nest("tuple", dict(enumerate(map(self._constant, value))))
        if isinstance(value, tuple) and kind_of(type(value)):
            fields = value._fields  # type: ignore[attr-defined]
            return Nest("named_tuple", dict(zip(fields, map(self._constant, value))), type(value).__name__)
        if not is_literal(value):
            raise Unsavable(f"an object of the class `{type(value).__name__}`")
        return Fixed(value)


# As JSON


def encode_structure(structure: Structure, arrays: ArrayTable) -> Any:
    match structure:
        case Slot(index, form):
            return {form: index}
        case Fixed(value, about):
            return {"compiled_in": about} if about else {"fixed": literals.encode(value, arrays)}
        case Nest(kind, parts, name, base):
            pairs = [[literals.encode(key, arrays), encode_structure(part, arrays)] for key, part in parts.items()]
            names = {key: word for key, word in (("name", name), ("base", base)) if word}
            return {"nest": {"kind": kind, "parts": pairs, **names}}
        case Rows(kind, length_from, item):
            return {"rows": {"kind": kind, "length_from": length_from.index, "item": encode_structure(item, arrays)}}
        case OneOf(tag, options):
            return {"one_of": {"tag": tag.index, "options": [encode_structure(option, arrays) for option in options]}}
    return {"unread": None}


def decode_structure(node: Any, types: Sequence[Type], arrays: Mapping[int, Any]) -> Structure:
    """`types` are those of the values that its slots may stand for."""

    def slot(index: Any, form: str = "slot") -> Slot:
        if not 0 <= expect(index, int, "a slot") < len(types):
            raise ValueError(f"there is no slot {index}")
        if form not in ("slot", "c_ordered_slot") and not isinstance(types[index], TensorType):
            raise ValueError(f"a {form} cannot be made of {types[index]}")
        return Slot(index, form)

    tag, body = tagged(node, "a structure")
    match tag:
        case _ if tag in SLOT_FORMS:
            return slot(body, tag)
        case "fixed":
            return Fixed(literals.decode(body, arrays))
        case "compiled_in":
            return Fixed(..., expect(body, str, "a description"))
        case "unread":
            return Unread()
        case "nest":
            kind, pairs, name, base = fields(body, "a nest", "kind parts", name="", base="")
            listed = (expect(pair, list, "a part") for pair in expect(pairs, list, "the parts of a nest"))
            parts = {literals.decode(key, arrays): decode_structure(part, types, arrays) for key, part in listed}
            return _nest(kind, parts, expect(name, str, "a name"), expect(base, str, "a name"))
        case "rows":
            kind, length_from, item = fields(body, "rows", "kind length_from item")
            pick(ROW_KINDS, kind, "kind of rows")
            source = types[slot(length_from).index]
            if _entry_type(source) is source:
                raise ValueError("rows are made from lists or vectors")
            item_types = [_entry_type(each) if type(each) is type(source) else each for each in types]
            return Rows(kind, slot(length_from), decode_structure(item, item_types, arrays))
        case "one_of":
            index, options = fields(body, "a choice", "tag options")
            stated = types[slot(index).index]
            if not isinstance(stated, TensorType) or stated.is_array or stated.dtype != INT64:
                raise ValueError(f"the tag of a choice cannot be {stated}")
            return OneOf(
                slot(index), [decode_structure(option, types, arrays) for option in expect(options, list, "options")]
            )
    raise ValueError(f"{tag!r} is not a known structure")


def _entry_type(column: Type) -> Type:
    if isinstance(column, TensorType) and column.ndim == 1:
        return TensorType(column.dtype)
    return column.item if isinstance(column, ListType) else column


def _nest(kind: Any, parts: dict[Any, Structure], name: str, base: str) -> Nest:
    nest = Nest(pick({each: each for each in KINDS}, kind, "kind of container"), parts, name, base)
    if kind == "exception":
        exception_class(name, base)
    elif kind in ("named_tuple", "record"):
        class_of(kind, name, tuple(expect(key, str, "a field") for key in parts))
    return nest
