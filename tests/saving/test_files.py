"""Files are written whole or not at all, and a faulty one is refused by name."""

import os
import pickle
import re
import subprocess
import sys

import numpy as np
import pytest

from dy2static import ConversionError, InputSpec, debug, load, save
from dy2static.export.format import archive
from tests.saving.mutating import HEADER, joined, split

WEIGHTS = np.arange(3.0)


def sort_scaled(x, at):
    return np.sort(x * WEIGHTS)[at]


@pytest.fixture
def path(tmp_path):
    save(sort_scaled, tmp_path / "model.d2s", [InputSpec([3], "float64"), 1])
    return tmp_path / "model.d2s"


def refusal(path, cause):
    return pytest.raises(ValueError, match=f"^{re.escape(str(path))}: .*{cause}")


def rewrite(path, change):
    document, data = split(path.read_bytes())
    change(document)
    path.write_bytes(joined(document, data))


def op_named(document, name):
    return next(op for op in document["program"]["body"]["ops"] if op["op"] == name)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: b"", "empty"),
        (lambda data: data[:5], "truncated"),
        (lambda data: data[:-1], "truncated"),
        (lambda data: data + b"\0", "oversized"),
        (lambda data: data[:-40] + b"\1" + data[-39:], "checksum"),
        (lambda data: data.replace(b"\r\n", b"\n"), "start is damaged"),
        (lambda data: pickle.dumps(WEIGHTS), "not a file that dy2static has saved"),
        (lambda data: b'{"name": 1}', "not a file that dy2static has saved"),
        (lambda data: joined(*split(data), version=4), "version 4, newer.*upgrade"),
        (lambda data: b'{"dy2static": 4}', "version 4, newer"),
        (lambda data: HEADER.pack(data[:8], 1, 2**60, 0) + data[HEADER.size :], "oversized"),
        (lambda data: b'{"dy2static": 1, "program": ' + b"[" * 100_000, "nested too deeply"),
    ],
)
def test_damage_is_named(path, damage, cause):
    path.write_bytes(damage(path.read_bytes()))
    with refusal(path, cause):
        load(path)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda file: op_named(file, "host")["attrs"]["call"]["call"].update(function="numpy.load"), "numpy.load"),
        (lambda file: op_named(file, "host")["attrs"]["call"]["call"].update(function="os.getcwd"), "os.getcwd"),
        (lambda file: op_named(file, "elementwise").update(op="convolve"), "'convolve' is not a known op"),
        (lambda file: op_named(file, "elementwise")["attrs"].update(function="save"), "not valid"),
        (lambda file: op_named(file, "item")["operands"].pop(), "not valid"),
        (lambda file: file["arrays"][0].update(shape=[2**40]), "arrays need"),
        (lambda file: file["arrays"][0].update(dtype="object"), "dtype"),
        (lambda file: file["arrays"][0].update(dtype="int64"), "`WEIGHTS` is stored as int64"),
        (lambda file: file["function"]["state"].clear(), "`WEIGHTS`, which is not stored"),
        (lambda file: file.update(later=1), "unknown member 'later'"),
    ],
)
def test_contents_are_checked_behind_the_checksum(path, change, cause):
    rewrite(path, change)
    with refusal(path, cause):
        load(path)


def test_an_index_is_checked_even_if_the_file_does_not_check_it(path):
    rewrite(path, lambda file: op_named(file, "item")["operands"].__setitem__(1, "at"))
    rewrite(path, lambda file: file["program"]["body"]["ops"].remove(op_named(file, "check_index")))
    loaded = load(path)
    assert loaded(np.ones(3), 2) == 2
    with pytest.raises(ConversionError, match=r"not valid.*out of bounds"):
        loaded(np.ones(3), 2**40)


def test_a_program_alone_is_not_a_function(path):
    debug.save_program(load(path), path)
    with refusal(path, "load_program"):
        load(path)


def test_too_much_text_is_refused_before_it_is_written(path, monkeypatch):
    loaded = load(path)
    monkeypatch.setattr(archive, "MAX_DOCUMENT_BYTES", 500)
    with refusal(path.with_name("text"), "oversized"):
        debug.save_program(loaded, path.with_name("text"), is_text=True)
    assert os.listdir(path.parent) == [path.name]


@pytest.mark.parametrize("failure", [KeyboardInterrupt, OSError])
@pytest.mark.parametrize("step", ["fsync", "replace"])
def test_a_failed_save_leaves_the_earlier_file_and_nothing_else(path, monkeypatch, step, failure):
    def fail(*_):
        raise failure

    earlier = path.read_bytes()
    monkeypatch.setattr(os, step, fail)
    with pytest.raises(failure):
        save(lambda x: x, path, [1.0])
    assert path.read_bytes() == earlier and os.listdir(path.parent) == [path.name]


@pytest.mark.posix
def test_a_save_that_is_killed_halfway_leaves_the_earlier_file(path):
    script = path.with_name("killed.py")
    script.write_text(
        "import resource, signal, sys, numpy as np, dy2static\n"
        "TABLE = np.ones(1 << 20)\n"
        "signal.signal(signal.SIGXFSZ, signal.SIG_DFL)\n"
        "resource.setrlimit(resource.RLIMIT_CORE, (0, 0))\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 22, 1 << 22))\n"
        "dy2static.save(lambda x: TABLE + x, sys.argv[1], [1.0])\n"
    )
    earlier = path.read_bytes()
    assert subprocess.run([sys.executable, script, path]).returncode < 0
    assert [each.stat().st_size for each in path.parent.glob(".*")] == [1 << 22]
    assert path.read_bytes() == earlier


def test_saving_again_gives_the_same_bytes_and_keeps_links_and_permissions(path):
    earlier, link = path.read_bytes(), path.with_name("latest")
    link.symlink_to(path)
    path.chmod(0o600)
    save(load(path), link)
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o600
    assert path.read_bytes() == earlier and os.fsencode(os.path.dirname(__file__)) not in earlier


def test_folders_are_made_but_not_replaced(tmp_path):
    save(lambda x: x, tmp_path / "a" / "b" / "model.d2s", [1.0])
    with pytest.raises(FileExistsError, match="not a regular file"):
        save(lambda x: x, tmp_path / "a", [1.0])
    with pytest.raises(FileNotFoundError, match="missing"):
        load(tmp_path / "missing")
