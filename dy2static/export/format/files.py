"""Writes files whole or not at all, and reports the faults of one that is read under its name."""

from __future__ import annotations

import contextlib
import errno
import os
import secrets
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeAlias

from dy2static.ir.verification.verifier import InvalidProgram

PathLike: TypeAlias = "str | os.PathLike[str]"


class InvalidFile(ValueError):
    """A file does not hold what it should. The message starts with its path."""


def write_atomically(path: PathLike, chunks: Iterable[bytes | memoryview]) -> None:
    """Whatever interrupts this, the path holds either its earlier file or the whole new one."""
    target = Path(path).resolve()
    if os.fspath(path).endswith(("/", os.sep)):
        raise IsADirectoryError(errno.EISDIR, "It names a folder, not a file", os.fspath(path))
    if target.exists() and not target.is_file():
        raise FileExistsError(errno.EEXIST, "It exists and is not a regular file", os.fspath(path))
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        with partial.open("xb") as file:
            file.writelines(chunks)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            partial.chmod(target.stat().st_mode)
        partial.replace(target)
    except OSError as error:
        if error.filename is not None:  # the partial file's name would mean nothing to the user
            error.filename, error.filename2 = os.fspath(path), None
        raise
    finally:
        partial.unlink(missing_ok=True)


@contextlib.contextmanager
def blaming(path: PathLike) -> Iterator[None]:
    """What goes wrong with the data inside this block is the fault of that file."""
    name = os.fspath(path)
    try:
        yield
    except InvalidFile:
        raise
    except RecursionError:
        raise InvalidFile(f"{name}: it is nested too deeply") from None
    except ModuleNotFoundError as missing:
        raise ModuleNotFoundError(f"{name} needs {missing.name}: pip install {missing.name}") from None
    except InvalidProgram as fault:
        raise InvalidFile(f"{name}: its Program is not valid: {fault}") from None
    except (ValueError, TypeError, OverflowError) as fault:
        raise InvalidFile(f"{name}: {fault}") from None
