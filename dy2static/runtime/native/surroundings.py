"""All that generated code depends on besides its Program, as a key, and the caching of code that has no Program."""

from __future__ import annotations

import json
import mmap
import os
import sys
from collections.abc import Callable

from dy2static.common import disk_cache, installation
from dy2static.runtime.native import machine, threads
from dy2static.runtime.native.emitter import Emitter
from dy2static.runtime.native.fingerprints import Uncacheable


def surroundings() -> str:
    if installation.identity() is None or os.environ.get("DY2STATIC_DUMP"):
        raise Uncacheable("a dump, or a change to dy2static's own files")
    settings = sorted(item for item in os.environ.items() if item[0].startswith(("DY2STATIC_", "NPY_")))
    libraries = _build_of("numpy"), _build_of("scipy")
    processor = machine.identity(), machine.vector_bytes(), threads.thread_count(), mmap.PAGESIZE
    return ascii((installation.identity(), settings, libraries, processor))


def _build_of(name: str) -> tuple[object, ...]:
    module = sys.modules.get(name)
    try:
        return (module.__version__, module.__file__, os.stat(str(module.__file__)).st_ctime_ns) if module else ()
    except (AttributeError, OSError):
        raise Uncacheable(name) from None


def cached_text(name: str, define: Callable[[Emitter], None]) -> tuple[str, list[str]]:
    """The text of a module that is the same for every Program, and its global names."""

    def write() -> bytes:
        define(code := Emitter())
        return json.dumps([code.text(), list(code.globals)]).encode()

    try:
        key = f"text {name} {surroundings()}"
    except Uncacheable:
        key = None
    text, names = json.loads(write() if key is None else disk_cache.cached(key, write))
    return text, names
