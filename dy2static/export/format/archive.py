"""The two forms of a saved file. Each holds a JSON document and a list of arrays; see docs/saving.md."""

from __future__ import annotations

import hashlib
import io
import json
import math
import os
import struct
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO, NoReturn

import numpy as np

from dy2static.export.format.files import PathLike, write_atomically
from dy2static.export.format.literals import decode_number, dtype_named, encode_number, expect, fields, pick
from dy2static.ir.types import DType

VERSION = 3
MAGIC = b"\x89D2S\r\n\x1a\n"
MAX_DOCUMENT_BYTES = 1 << 28
_HEADER = struct.Struct("<8sIQQ")  # the magic bytes, the version, and the sizes of the document and of the data
_CHECKSUM_BYTES = 32
_CHUNK_BYTES = 1 << 22
_LINE_WIDTH = 200
_NUMBERS_PER_LINE = 8
_MOST_LISTED = 1 << 14  # elements of one array; nobody reads more


def write(path: PathLike, document: dict[str, Any], arrays: Sequence[Any], *, as_text: bool) -> None:
    write_atomically(path, (_text if as_text else _binary)(document, arrays))


def read(path: PathLike) -> tuple[dict[str, Any], list[Any]]:
    """The document and the arrays of a file in either form. A fault in it is a `ValueError`."""
    with open(path, "rb") as file:
        start, size = file.read(_HEADER.size), os.fstat(file.fileno()).st_size
        file.seek(0)
        if not start:
            raise ValueError("the file is empty")
        if MAGIC.startswith(start[: len(MAGIC)]):
            return _read_binary(file, size)
        if not start.decode("utf-8-sig", "replace").lstrip().startswith("{"):
            raise ValueError("this is not a file that dy2static has saved, or its start is damaged")
        _require_small(size)
        return _read_text(file.read(size))


def is_text(path: PathLike) -> bool:
    with open(os.fspath(path), "rb") as file:
        return file.read(len(MAGIC)) != MAGIC


def _require_small(document_bytes: int) -> None:
    if document_bytes > MAX_DOCUMENT_BYTES:
        raise ValueError(f"its JSON is oversized: it is over the limit of {MAX_DOCUMENT_BYTES:,} bytes")


def _version_for(document: dict[str, Any]) -> int:
    """The earliest that holds it, so that earlier releases open what they can."""
    if "source" in document:
        return 3
    return 2 if "generators" in document or {"state", "own_mode"} & set(document.get("layer", ())) else 1


def _require_known(version: int) -> None:
    if version > VERSION:
        raise ValueError(f"it has format version {version}, newer than this release's {VERSION}: upgrade dy2static")
    if version < 1:
        raise ValueError(f"it is damaged: there is no format version {version}")


def _describe(array: Any) -> dict[str, Any]:
    order = "F" if array.flags.f_contiguous and not array.flags.c_contiguous else "C"
    return {"dtype": array.dtype.name, "shape": list(array.shape), "order": order}


def _layout(dtype: Any, shape: Any, order: Any) -> tuple[DType, list[int], Any]:
    lengths = [expect(length, int, "the length of an axis") for length in expect(shape, list, "a shape")]
    if min(lengths, default=0) < 0 or len(lengths) > 64:
        raise ValueError(f"no array has the shape {lengths[:65]}")
    return dtype_named(dtype), lengths, pick({"C": "C", "F": "F"}, order, "memory order")


def _parse(text: bytes) -> dict[str, Any]:
    def refuse_constant(word: str) -> NoReturn:
        raise ValueError(f"JSON has no {word}")

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(members := dict(pairs)) < len(pairs):
            raise ValueError(f"a JSON object has a member twice, among {list(members)[:8]}")
        return members

    try:
        parsed = json.loads(text.decode("utf-8-sig"), parse_constant=refuse_constant, object_pairs_hook=unique)
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise ValueError(f"its JSON is damaged or truncated: {error}") from None
    return expect(parsed, dict, "the document")


# The binary form


def _binary(document: dict[str, Any], arrays: Sequence[Any]) -> Iterator[bytes | memoryview]:
    described = list(map(_describe, arrays))
    text = json.dumps(document | {"arrays": described}, separators=(",", ":")).encode()
    _require_small(len(text))
    start = _HEADER.pack(MAGIC, _version_for(document), len(text), sum(array.nbytes for array in arrays)) + text
    checksum = hashlib.sha256(start)
    yield start
    for array, description in zip(arrays, described):
        checksum.update(data := _stored_bytes(array, description["order"]))
        yield data
    yield checksum.digest()


def _read_binary(file: BinaryIO, size: int) -> tuple[dict[str, Any], list[Any]]:
    if size < _HEADER.size:
        raise ValueError(f"it is truncated: it has only {size} bytes")
    _, version, document_bytes, data_bytes = _HEADER.unpack(header := file.read(_HEADER.size))
    _require_known(version)
    _require_small(document_bytes)
    stated = _HEADER.size + document_bytes + data_bytes + _CHECKSUM_BYTES
    if size != stated:
        fault = "truncated" if size < stated else "oversized"
        raise ValueError(f"it is {fault}: it has {size:,} bytes, but its header says {stated:,}")
    text = file.read(document_bytes)
    checksum = hashlib.sha256(header + text)
    for done in range(0, data_bytes, _CHUNK_BYTES):  # a pass of its own, so that the data is in memory only once
        checksum.update(file.read(min(_CHUNK_BYTES, data_bytes - done)))
    if checksum.digest() != file.read(_CHECKSUM_BYTES):
        raise ValueError("it is damaged: its contents do not match its checksum")

    document = _parse(text)
    described = expect(document.pop("arrays", []), list, "the arrays")
    layouts = [_layout(*fields(entry, "an array", "dtype shape order")) for entry in described]
    if (needed := sum(dtype.itemsize * math.prod(shape) for dtype, shape, _ in layouts)) != data_bytes:
        raise ValueError(f"its arrays need {needed:,} bytes, but it holds {data_bytes:,}")
    file.seek(_HEADER.size + document_bytes)
    return document, [_read_array(file, *layout) for layout in layouts]


def _read_array(file: Any, dtype: DType, shape: list[int], order: Any) -> Any:
    stored = np.dtype(np.uint8) if dtype.kind == "b" else dtype.newbyteorder("<")  # any byte but 0 becomes True
    array = np.empty(shape, stored, order)
    if file.readinto(array.ravel(order).view(np.uint8)) != array.nbytes:
        raise ValueError("it is truncated: an array ends early")
    return array.astype(dtype, copy=False)


def _stored_bytes(array: Any, order: Any) -> memoryview:
    return memoryview(array.ravel(order).astype(array.dtype.newbyteorder("<"), copy=False).view(np.uint8))


# The text form


def _text(document: dict[str, Any], arrays: Sequence[Any]) -> list[bytes]:
    _require_small(sum(2 * array.nbytes for array in arrays if array.size > _MOST_LISTED))
    listed = [_describe(array) | {"values": _listed_values(array)} for array in arrays]
    text = (_lay_out({"dy2static": _version_for(document), **document, "arrays": listed}, "") + "\n").encode()
    _require_small(len(text))
    return [text]


def _listed_values(array: Any) -> list[Any] | str:
    """The numbers, or the bytes in hex if it is large or holds a NaN with bits that "nan" and "-nan" do not spell."""
    if array.size > _MOST_LISTED:
        return _stored_bytes(array, "C").hex()
    nans = array[np.isnan(array)]
    spelled = [decode_number(encode_number(number), array.dtype.kind) for number in nans.tolist()]
    if np.array(spelled, array.dtype).tobytes() != nans.tobytes():
        return _stored_bytes(array, "C").hex()
    return list(map(encode_number, array.ravel().tolist()))


def _lay_out(node: Any, indent: str) -> str:
    """JSON with about one op to a line."""
    flat, inner = json.dumps(node), indent + "  "
    if len(flat) <= _LINE_WIDTH or not isinstance(node, (list, dict)) or ("op" in node and "blocks" not in node):
        return flat
    if isinstance(node, dict):
        lines = [f"{json.dumps(key)}: {_lay_out(part, inner)}" for key, part in node.items()]
    elif isinstance(node[0], (list, dict)):
        lines = [_lay_out(part, inner) for part in node]
    else:
        lines = [json.dumps(node[at : at + _NUMBERS_PER_LINE])[1:-1] for at in range(0, len(node), _NUMBERS_PER_LINE)]
    return f"{flat[0]}\n{inner}" + f",\n{inner}".join(lines) + f"\n{indent}{flat[-1]}"


def _read_text(text: bytes) -> tuple[dict[str, Any], list[Any]]:
    document = _parse(text)
    if "dy2static" not in document:
        raise ValueError("this is not a file that dy2static has saved")
    _require_known(expect(document.pop("dy2static"), int, "the format version"))
    arrays = []
    for entry in expect(document.pop("arrays", []), list, "the arrays"):
        *layout, values = fields(entry, "an array", "dtype shape order values")
        dtype, shape, order = _layout(*layout)
        if type(values) is str and len(values) == 2 * dtype.itemsize * math.prod(shape):
            arrays.append(_read_array(io.BytesIO(bytes.fromhex(values)), dtype, shape, "C").copy(order))
            continue
        if len(expect(values, list, "the values of an array")) != math.prod(shape):
            raise ValueError(f"an array of shape {shape} has {len(values)} values")
        with np.errstate(all="ignore"):
            flat = np.array([decode_number(value, dtype.kind) for value in values], dtype)
        arrays.append(flat.reshape(shape).copy(order))
    return document, arrays
