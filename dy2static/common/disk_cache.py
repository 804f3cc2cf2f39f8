"""Keeps rewritten and compiled code between processes. Whatever goes wrong with the files only costs a compile.

An entry runs as this user, so none is used that another could have written.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import hmac
import os
from collections.abc import Callable
from pathlib import Path

from dy2static.common import diagnostics, system
from dy2static.common.system import Folder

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
    name = f"{digest.hex()}{_SUFFIX}"
    with contextlib.suppress(OSError), _shard(digest) as shard:
        data = system.read_private(shard, name)
        with contextlib.suppress(OSError):
            os.utime(shard.path / name, dir_fd=shard.handle)  # the least recently used go first
        checksum, content = data[:_CHECKSUM_BYTES], data[_CHECKSUM_BYTES:]
        return content if checksum == _checksum(digest, content) else None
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
    return Path(os.path.expanduser(os.environ.get("DY2STATIC_CACHE_DIR") or system.cache_home() / "dy2static"))


def _checksum(digest: bytes, content: bytes) -> bytes:
    return hmac.digest(system.user_secret(), digest + content, "sha256")


def _shard(digest: bytes) -> contextlib.AbstractContextManager[Folder]:
    return system.private_folder(_folder(), f"{digest[0] % SHARDS:02}")


def _write(shard: Folder, name: str, data: bytes) -> None:
    draft = shard.path / f"{os.urandom(16).hex()}{_SUFFIX}"  # if a crash leaves it behind, it is evicted like an entry
    try:
        with open(draft, "xb", opener=functools.partial(os.open, mode=0o600, dir_fd=shard.handle)) as file:
            file.write(data)
        os.replace(draft, shard.path / name, src_dir_fd=shard.handle, dst_dir_fd=shard.handle)
    except OSError:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(draft, dir_fd=shard.handle)
        raise


def _evict(shard: Folder) -> None:
    names = os.listdir(shard.path if shard.handle is None else shard.handle)
    paths = [shard.path / name for name in names if name.endswith(_SUFFIX)]
    entries = [(os.lstat(path, dir_fd=shard.handle), path) for path in paths]
    total = 0
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime_ns):
        total += status.st_size
        if total > SHARD_BYTES:
            os.unlink(path, dir_fd=shard.handle)
