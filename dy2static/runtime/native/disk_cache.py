"""Keeps machine code between processes. Whatever goes wrong with the files only costs a compile."""

from __future__ import annotations

import contextlib
import hashlib
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

# Each shard keeps to its own share of 256 MiB, so that storing an entry never lists the whole cache.
SHARDS = 32
SHARD_BYTES = 8 * 2**20
_SUFFIX = ".dy2static"
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def cached(key: str, build: Callable[[], bytes]) -> bytes:
    """What `build` gave for this key before, or else what it gives now."""
    digest = hashlib.sha256(key.encode(errors="surrogatepass")).digest()
    path = _folder() / f"{digest[0] % SHARDS:02}" / f"{digest.hex()}{_SUFFIX}"
    content = _read(path, digest)
    if content is None:
        content = build()
        with contextlib.suppress(OSError):
            _write(path, _checksum(digest, content) + content)
            _evict(path.parent)
    return content


def _folder() -> Path:
    caches = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return Path(os.path.expanduser(os.environ.get("DY2STATIC_CACHE_DIR") or f"{caches}/dy2static"))


def _checksum(digest: bytes, content: bytes) -> bytes:
    return hashlib.sha256(digest + content).digest()


def _read(path: Path, digest: bytes) -> bytes | None:
    try:
        with path.open("rb") as file:
            if os.fstat(file.fileno()).st_uid not in (0, os.geteuid()):
                return None  # it would run as this user
            checksum, content = file.read(_CHECKSUM_BYTES), file.read()
    except OSError:
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # the least recently used go first
    return content if checksum == _checksum(digest, content) else None


def _write(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    handle, draft = tempfile.mkstemp(_SUFFIX, dir=path.parent)  # if left behind, it is evicted like an entry
    with open(handle, "wb") as file:
        file.write(data)
    os.replace(draft, path)


def _evict(shard: Path) -> None:
    entries = [(path.stat(), path) for path in shard.glob(f"*{_SUFFIX}")]
    total = 0
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime_ns):
        total += status.st_size
        if total > SHARD_BYTES:
            path.unlink(missing_ok=True)
