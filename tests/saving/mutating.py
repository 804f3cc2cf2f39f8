"""Damages saved files at random, and tells what becomes of each: `python -m tests.saving.mutating SEED COUNT RUNS`."""

import collections
import contextlib
import copy
import hashlib
import io
import json
import os
import random
import re
import resource
import signal
import struct
import sys
import tempfile
import traceback
import warnings
from pathlib import Path

import numpy as np

from dy2static import InputSpec, load, save
from tests.saving.version1 import models

HEADER = struct.Struct("<8sIQQ")
NUMBERS = [0, 1, 2, 3, -1, -2, 5, 64, 1000, -1000, 2**31, 2**40, 2**62, 2**63 - 1, -(2**63), 2**64]
ODDITIES = [None, True, 0.5, "", "os.system", [], {}, [[]], {"array": 0}, {"constant": None}, {"object": [1]}]


def split(data):
    size = HEADER.unpack_from(data)[2]
    return json.loads(data[HEADER.size : HEADER.size + size]), data[HEADER.size + size : -32]


def sealed(data):
    return data + hashlib.sha256(data).digest()


def joined(document, data, version=1):
    text = json.dumps(document).encode()
    return sealed(HEADER.pack(b"\x89D2S\r\n\x1a\n", version, len(text), len(data)) + text + data)


def places(node, path=()):
    """Each container with each of its keys, and the keys that lead to it."""
    for key in node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
        yield node, key, (*path, key)
        yield from places(node[key], (*path, key))


def with_bytes_changed(data, rng):
    at, count = rng.randrange(len(data)), rng.choice([1, 1, 4, 100])
    middle = rng.choice([b"", rng.randbytes(count), bytes([data[at] ^ 1 << rng.randrange(8)]), data[-count:]])
    return data[:at] + middle + (b"" if rng.random() < 0.1 else data[at + rng.choice([0, len(middle), count]) :])


def change_anything(document, rng):
    every = list(places(document))
    (node, key, _), (other, other_key, _) = rng.choice(every), rng.choice(every)
    if rng.random() < 0.2:
        del node[key]
    else:
        node[key] = copy.deepcopy(rng.choice([other[other_key], rng.choice(ODDITIES), rng.choice(NUMBERS)]))


def outline(stated):
    return re.sub(r"\??\b\d+", "", stated).replace("python.int", "int64")


def change_plausibly(document, rng):
    """A change that may well get past the verifier: to a number, a length, an operand or the order of the ops."""
    every = [place for place in places(document["program"]["body"]) if place[1] != "at"]
    types = {key: node[key] for node, key, path in every if path[-2:-1] in (("results",), ("params",))}
    node, key, path = rng.choice([place for place in every if type(place[0][place[1]]) is not list])
    old = node[key]
    if type(old) is int:
        node[key] = rng.choice([old + 1, old - 1, -old, rng.choice(NUMBERS)])
    elif path[-2:-1] == ("ops",):
        node.insert(rng.randrange(len(node)), node.pop(key)) if "results" in old else node.pop(key)
    elif type(old) is str and old in types and path[-2:-1] in (("operands",), ("yields",)):
        alike = [name for name, stated in types.items() if outline(stated) == outline(types[old])]
        node[key] = rng.choice([*alike, {"constant": rng.choice(NUMBERS)}] if outline(types[old]) == "int64" else alike)
    elif type(old) is str and "[" in old:
        node[key] = re.sub(r"\??\b\d+", lambda _: rng.choice(["?0", "?1", "0", "1", "3", "1000"]), old, count=1)
    else:
        kin = [other[at] for other, at, where in every if where[-2:] == path[-2:]]
        node[key] = copy.deepcopy(rng.choice(kin))


def mutant(data, rng):
    """The kind of change, and the bytes."""
    kind = rng.choice(["bytes", "bytes, sealed", "anything", "plausible", "plausible"])
    if kind.startswith("bytes"):
        return kind, sealed(with_bytes_changed(data[:-32], rng)) if "sealed" in kind else with_bytes_changed(data, rng)
    document, arrays = split(data)
    while joined(document, arrays) == joined(*split(data)):
        (change_anything if kind == "anything" else change_plausibly)(document, rng)
    return kind, joined(document, arrays)


def walk(x, picks):
    """Small, so that it compiles quickly, and with an index or a length in nearly every op."""
    out, seen = np.zeros(len(x) + 1), []
    for at in range(len(x)):
        out[at + 1] = out[at] + x[picks[at], 1]
        seen.append(x[at, :2])
    return out[1:] * x[picks, 0], np.stack(seen) @ x[:2], seen[-1]


def originals(folder):
    """Saved files, each with arguments for it."""
    rows = np.arange(12.0).reshape(4, 3) - 2
    save(walk, folder / "walk.d2s", [InputSpec(["n", 3], "float64"), InputSpec(["n"], "int64")])
    fixtures = Path(models.__file__).parent
    return {
        folder / "walk.d2s": (rows, np.array([3, 0, 1, 1])),
        fixtures / "net.d2s": (rows.astype(np.float32),),
        fixtures / "arrays.d2s": (rows, np.ones(2, np.complex64), 1),
        fixtures / "control.d2s": (np.array([9.0, 4.0]), models.Settings(1.0, "fast"), 0.5),
        fixtures / "tables.d2s": (np.array([[1.0, 1], [-1, 0]]),),
        fixtures / "hosted.d2s": (np.array([[2.0, 1.0], [1.0, 3.0]]), np.random.default_rng(0)),
    }


def fate_of_run(function, arguments):
    """In a child process, since a valid Program may run for ever or ask for all memory."""
    child = os.fork()
    if not child:
        resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
        signal.setitimer(signal.ITIMER_VIRTUAL, 5)
        status = 0
        try:
            with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
                repr(function(*arguments))
        except Exception as error:
            frames = [frame.filename for frame in traceback.extract_tb(error.__traceback__)]
            is_in_compiler = any(frame.endswith("variants.py") for frame in frames)
            status = 2 if is_in_compiler and not isinstance(error, MemoryError) else 1
            if status == 2:
                traceback.print_exc()
        os._exit(status)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return {0: "ran", 1: "raised", -signal.SIGVTALRM: "kept running"}.get(code, f"CRASHED with {code}")


def fates(seed, count, most_runs):
    """How many mutants met each fate. Of those that load, `most_runs` are also run."""
    tally = collections.Counter()
    with tempfile.TemporaryDirectory() as folder:
        files, path = originals(Path(folder)), Path(folder, "mutant.d2s")
        for number in range(seed, seed + count):
            rng = random.Random(number)
            original = rng.choice(list(files))
            kind, data = mutant(original.read_bytes(), rng)
            path.write_bytes(data)
            try:
                function, fate = load(path), "loaded"
            except Exception as error:
                is_clear = isinstance(error, (ValueError, ModuleNotFoundError)) and str(error).startswith(str(path))
                fate = "refused" if is_clear else f"CRASHED with {error!r}"
            is_due = most_runs >= count or (most_runs > 0 and original.stem == "walk")
            if fate == "loaded" and is_due and kind != "bytes":
                fate, most_runs = fate_of_run(function, files[original]), most_runs - (most_runs < count)
            if fate == "loaded" and kind == "bytes" and data != original.read_bytes():
                fate = "CRASHED by passing its checksum"
            tally[f"{fate}: mutant {number} of {original.name}" if "CRASHED" in fate else fate] += 1
    return tally


if __name__ == "__main__":
    print(json.dumps(fates(*map(int, sys.argv[1:]))))
