"""The disk cache serves what was stored, and survives whatever happens to its files."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from dy2static.common import disk_cache, system
from dy2static.common.disk_cache import cached


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("DY2STATIC_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def files_in(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())


def test_each_key_is_built_once(folder):
    assert [cached("a", lambda: b"one"), cached("b", lambda: b"two"), cached("a", pytest.fail)] == [
        b"one",
        b"two",
        b"one",
    ]
    assert len(files_in(folder)) == 2


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:-1], lambda data: data[:-1] + b"?"])
def test_a_damaged_entry_is_built_again(folder, damage):
    cached("key", lambda: b"code")
    (path,) = files_in(folder)
    path.write_bytes(damage(path.read_bytes()))
    assert cached("key", lambda: b"anew") == b"anew"
    assert cached("key", pytest.fail) == b"anew"


def test_another_key_s_entry_is_not_served(folder):
    cached("a", lambda: b"one")
    cached("b", lambda: b"two")
    first, second = files_in(folder)
    first.write_bytes(second.read_bytes())
    assert (cached("a", lambda: b"one"), cached("b", lambda: b"two")) == (b"one", b"two")


@pytest.mark.parametrize("mode", [0o020, 0o002])
@pytest.mark.parametrize("depth", range(3))
@pytest.mark.posix
def test_nothing_that_others_can_write_to_is_served(folder, depth, mode):
    cached("key", lambda: b"code")
    (entry,) = files_in(folder)
    path = [entry, *entry.parents][depth]
    path.chmod(path.stat().st_mode | mode)
    assert cached("key", lambda: b"anew") == b"anew"


@pytest.mark.posix
def test_another_user_s_entry_is_not_served(folder, monkeypatch):
    cached("key", lambda: b"code")
    if os.geteuid() == 0:
        os.chown(*files_in(folder), 1, 1)
    else:
        monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    assert cached("key", lambda: b"anew") == b"anew"


@pytest.mark.parametrize("depth", range(3))
@pytest.mark.posix
def test_only_the_cache_folder_itself_may_be_a_link(folder, tmp_path, depth):
    cached("key", lambda: b"code")
    (entry,) = files_in(folder)
    path = [entry, *entry.parents][depth]
    path.symlink_to(path.rename(tmp_path / "moved"))
    assert cached("key", lambda: b"anew") == (b"code" if path == folder else b"anew")


def test_an_entry_made_under_another_user_s_secret_is_not_served(monkeypatch):
    cached("key", lambda: b"code")
    monkeypatch.setattr(system, "user_secret", lambda: b"another")
    assert cached("key", lambda: b"anew") == b"anew"


def test_the_cache_is_private_whatever_the_umask(folder):
    old = os.umask(0)
    try:
        cached("key", lambda: b"code")
    finally:
        os.umask(old)
    assert cached("key", pytest.fail) == b"code"


@pytest.mark.posix
def test_a_full_disk_costs_a_build_and_leaves_no_file(folder):
    resource = pytest.importorskip("resource")
    old = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, old[1]))
    try:
        content = cached("key", lambda: b"code")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, old)
    assert (content, files_in(folder)) == (b"code", [])


def test_a_folder_that_cannot_be_written_costs_a_build(folder):
    folder.write_text("a file is in the way")
    assert [cached("key", lambda: b"one"), cached("key", lambda: b"two")] == [b"one", b"two"]


def test_the_least_recently_used_are_evicted_and_other_files_stay(folder, monkeypatch):
    monkeypatch.setattr(disk_cache, "SHARDS", 1)
    monkeypatch.setattr(disk_cache, "SHARD_BYTES", 2500)
    for key in "ab":
        cached(key, lambda: bytes(1000))
    (folder / "00" / "notes.txt").write_text("mine")
    for path in files_in(folder):
        os.utime(path, (0, 0))
    cached("a", pytest.fail)
    cached("c", lambda: bytes(1000))
    assert len(files_in(folder)) == 3
    assert (cached("a", pytest.fail), cached("b", lambda: b"anew")) == (bytes(1000), b"anew")


def test_racing_writers_leave_one_whole_entry(folder):
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda _: cached("key", lambda: b"x" * 100_000), range(16))) == {b"x" * 100_000}
    assert len(files_in(folder)) == 1


def test_the_default_is_the_user_s_cache_folder(tmp_path, monkeypatch):
    monkeypatch.delenv("DY2STATIC_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    cached("key", lambda: b"code")
    assert len(files_in(tmp_path / "dy2static")) == 1
