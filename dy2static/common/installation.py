"""Identifies the compiler that is running, for the keys of the disk cache."""

from __future__ import annotations

import functools
import hashlib
import os
import sys
from collections.abc import Iterator

from dy2static.common import own_code


@functools.cache
def identity() -> str | None:
    """It changes with Python and with any file of this package.

    None if the files cannot tell, as when one has changed since the package began to load.
    """
    try:
        files = sorted(_sources(own_code.FOLDER))
    except OSError:
        return None
    if not files or max(max(modified, changed) for _, _, modified, changed in files) > own_code.LOADED_AT:
        return None
    return hashlib.sha256(
        ascii((sys.version, getattr(sys, "abiflags", ""), sys.flags.optimize, files)).encode()
    ).hexdigest()


def _sources(folder: str) -> Iterator[tuple[str, int, int, int]]:
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.endswith(".py"):
                status = entry.stat()
                yield entry.path, status.st_size, status.st_mtime_ns, status.st_ctime_ns
            elif entry.name != "__pycache__" and entry.is_dir():
                yield from _sources(entry.path)
