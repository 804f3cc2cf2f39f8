"""Keeps rewritten and compiled code between processes. Whatever goes wrong with the files only costs a compile.

An entry runs as this user, so none is used that another could have written. Each file and folder is judged once it is
open, when nobody can swap it any more.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import stat
from collections.abc import Callable, Iterator
from pathlib import Path

from dy2static.common import diagnostics

# Each shard keeps to its own share of 256 MiB, so that storing an entry never lists the whole cache.
SHARDS = 32
SHARD_BYTES = 8 * 2**20
_SUFFIX = ".dy2static"
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def cached(key: str, build: Callable[[], bytes]) -> bytes:
    """What `build` gave for this key before, or else what it gives now."""
    content = load(key)
    if content is None:
        store(key, content := build())
    return content


def load(key: str) -> bytes | None:
    digest = _digest(key)
    name, flags = f"{digest.hex()}{_SUFFIX}", os.O_NOFOLLOW | os.O_NONBLOCK
    with contextlib.suppress(OSError), _shard(digest) as shard, _trusted(name, flags, shard) as entry:
        return _read(entry, digest)
    return None


def store(key: str, content: bytes) -> None:
    digest = _digest(key)
    try:
        with _shard(digest) as shard:
            _write(shard, f"{digest.hex()}{_SUFFIX}", _checksum(digest, content) + content)
            _evict(shard)
    except OSError as error:
        diagnostics.log(1, f"the disk cache in {_folder()} is not used: {error}")


def _digest(key: str) -> bytes:
    return hashlib.sha256(key.encode(errors="surrogatepass")).digest()


def _folder() -> Path:
    caches = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return Path(os.path.expanduser(os.environ.get("DY2STATIC_CACHE_DIR") or f"{caches}/dy2static"))


def _checksum(digest: bytes, content: bytes) -> bytes:
    return hashlib.sha256(digest + content).digest()


@contextlib.contextmanager
def _trusted(path: str | Path, flags: int, folder: int | None = None) -> Iterator[int]:
    """Opens a file or folder to which only this user can write."""
    handle = os.open(path, os.O_RDONLY | flags, dir_fd=folder)
    try:
        status = os.fstat(handle)
        if status.st_uid not in (0, os.geteuid()) or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
            raise PermissionError(f"others can write to {path}")
        yield handle
    finally:
        os.close(handle)


@contextlib.contextmanager
def _shard(digest: bytes) -> Iterator[int]:
    name = f"{digest[0] % SHARDS:02}"
    _folder().mkdir(0o700, parents=True, exist_ok=True)
    with _trusted(_folder(), os.O_DIRECTORY) as folder:
        with contextlib.suppress(FileExistsError):
            os.mkdir(name, 0o700, dir_fd=folder)
        with _trusted(name, os.O_DIRECTORY | os.O_NOFOLLOW, folder) as shard:
            yield shard


def _read(entry: int, digest: bytes) -> bytes | None:
    if not stat.S_ISREG(os.fstat(entry).st_mode):
        return None
    with open(entry, "rb", closefd=False) as file:
        checksum, content = file.read(_CHECKSUM_BYTES), file.read()
    with contextlib.suppress(OSError):
        os.utime(entry)  # the least recently used go first
    return content if checksum == _checksum(digest, content) else None


def _write(shard: int, name: str, data: bytes) -> None:
    draft = f"{os.urandom(16).hex()}{_SUFFIX}"  # if a crash leaves it behind, it is evicted like an entry
    handle = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=shard)
    try:
        with open(handle, "wb") as file:
            file.write(data)
        os.replace(draft, name, src_dir_fd=shard, dst_dir_fd=shard)
    except OSError:
        os.unlink(draft, dir_fd=shard)
        raise


def _evict(shard: int) -> None:
    entries = [(os.lstat(name, dir_fd=shard), name) for name in os.listdir(shard) if name.endswith(_SUFFIX)]
    total = 0
    for status, name in sorted(entries, key=lambda entry: -entry[0].st_mtime_ns):
        total += status.st_size
        if total > SHARD_BYTES:
            os.unlink(name, dir_fd=shard)
