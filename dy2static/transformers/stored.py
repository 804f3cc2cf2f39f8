"""Keeps rewritten code on disk. The key holds the function's code and the text of its file, so no entry goes stale."""

from __future__ import annotations

import hashlib
import linecache
import marshal
from collections.abc import Callable
from types import CodeType, FunctionType

from dy2static.common import diagnostics, disk_cache, installation
from dy2static.transformers.emit import write_module
from dy2static.transformers.roles import Generated, generated
from dy2static.transformers.source import behaviour, nested_codes


def cached_rewrite(function: FunctionType, kind: str, rewrite: Callable[[], CodeType]) -> CodeType:
    original = function.__code__
    key = None if diagnostics.wants_code() else _key(function, kind)
    if key is not None and (stored := disk_cache.load(key)) is not None:
        return _restored(stored, original)
    code = rewrite()
    if key is not None:
        disk_cache.store(key, _marshalled(code, original))
    return code


def _key(function: FunctionType, kind: str) -> str | None:
    code = function.__code__
    lines = linecache.getlines(code.co_filename, function.__globals__)
    if not lines or installation.identity() is None:
        return None
    source = hashlib.sha256("".join(lines).encode(errors="surrogatepass")).hexdigest()
    places = [(each.co_name, each.co_qualname, each.co_firstlineno, each.co_linetable) for each in nested_codes(code)]
    try:
        described = _text((behaviour(code), code.co_flags, code.co_filename, places))
    except ValueError:  # an int too long to print
        return None
    return f"rewrite {kind} {installation.identity()} {source} {described}"


def _text(value: object) -> str:
    """Unlike the repr of a set, it is the same in every process."""
    if isinstance(value, frozenset):
        return f"{{{', '.join(sorted(map(_text, value)))}}}"
    return f"({', '.join(map(_text, value))})" if isinstance(value, tuple) else ascii(value)


def _marshalled(code: CodeType, original: CodeType) -> bytes:
    places = {id(each): place for place, each in enumerate(nested_codes(original))}
    records = [
        record and (record.role, record.operators, record.module_text, places.get(id(record.original)))
        for record in map(generated.get, nested_codes(code))
    ]
    return marshal.dumps((code, records))


def _restored(stored: bytes, original: CodeType) -> CodeType:
    code, records = marshal.loads(stored)
    assert isinstance(code, CodeType)
    originals = list(nested_codes(original))
    for each, record in zip(nested_codes(code), records):
        if record:
            role, operators, text, place = record
            generated[each] = Generated(role, operators, text, None if place is None else originals[place])
    write_module(original.co_name, records[0][2])
    return code
