"""Tells the files of installed libraries from the user's own."""

from __future__ import annotations

import functools
import pathlib
import sys
import sysconfig

_STANDARD = pathlib.Path(sysconfig.get_path("stdlib"))


@functools.cache
def library_of(file: str) -> str | None:
    """The installed package or standard module that a file belongs to. None for the user's own."""
    if file.startswith("<frozen "):
        return file[len("<frozen ") : -1].partition(".")[0]
    path = pathlib.Path(file)
    root = next(filter(_holds_libraries, path.parents), None) if path.is_absolute() else None
    return path.parts[len(root.parts)].removesuffix(".py") if root else None


@functools.cache
def _holds_libraries(folder: pathlib.Path) -> bool:
    if folder == _STANDARD or folder.name in ("site-packages", "dist-packages"):
        return True
    return str(folder) in sys.path and any(folder.glob("*.dist-info"))
