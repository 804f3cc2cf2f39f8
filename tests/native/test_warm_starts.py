"""A later process takes rewritten and generated code from the disk cache, and still does what its own source says."""

import os
import subprocess
import sys
import traceback
from pathlib import Path

import numpy as np
import pytest

import dy2static
from dy2static import host_op, to_static
from dy2static.common import installation, own_code
from dy2static.runtime.native import variants
from dy2static.transformers import functions

SCRIPT = """\
import random, sys, traceback
import numpy as np
from dy2static import to_static
from dy2static.runtime.native import variants
from dy2static.transformers import functions

def evens(n):
    yield from (i for i in range(n) if i in {0, 2, "a", "b"})

def f(a, rng, i):
    noise = rng.normal(size=3).sum() + np.random.rand() + random.gauss(0, 1)
    print("ran", i)
    return np.sort(a @ a, axis=0)[i, 0] * FACTOR + noise + sum(evens(4)), np.arange(9000.0)[i * 2]

FACTOR = 2
if sys.argv[1:]:
    variants.optimize = functions.rewrite = None
a, results = np.arange(4096.0).reshape(64, 64), []
for each in (f, to_static(f)):
    np.random.seed(0), random.seed(0)
    results.append(each(a, np.random.default_rng(0), 5))
np.testing.assert_allclose(*results, rtol=1e-14)
try:
    each(a, np.random.default_rng(0), 64)
except IndexError as error:
    print(traceback.extract_tb(error.__traceback__)[-1].lineno, "convert_" in each.code)
"""


def test_another_process_neither_rewrites_nor_lowers_unless_the_source_changed(tmp_path):
    def run(text, *arguments):
        (tmp_path / "script.py").write_text(text)
        settings = {
            "DY2STATIC_CACHE_DIR": str(tmp_path / "cache"),
            "PYTHONPATH": str(Path(dy2static.__path__[0]).parent),
        }
        command = [sys.executable, "script.py", *arguments]
        finished = subprocess.run(command, cwd=tmp_path, env=os.environ | settings, capture_output=True, text=True)
        assert finished.returncode == 0, finished.stderr
        return finished.stdout

    first = run(SCRIPT)
    assert first.startswith("ran 5\nran 5\nran 64\n13 ") and run(SCRIPT, "from the cache alone") == first
    assert run("\n" + SCRIPT.replace("* FACTOR", "/ FACTOR")) == first.replace("13", "14")


@pytest.fixture
def generated(tmp_path):
    """The names of the Programs that were lowered."""
    names, optimize = [], variants.optimize
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DY2STATIC_CACHE_DIR", str(tmp_path))
        patch.setattr(variants, "optimize", lambda p, **options: names.append(p.name) or optimize(p, **options))
        yield names


def test_an_entry_runs_on_the_objects_of_the_program_that_loads_it(generated):
    def make(log):
        note = host_op()(lambda x: log.append(float(x[0])))

        def f(x):
            note(x)
            return x + 1

        return to_static(f)

    first, second = [], []
    assert make(first)(np.ones(2)).tolist() == [2, 2] and make(second)(np.zeros(2)).tolist() == [1, 1]
    assert (first, second, generated) == ([1], [0], ["f"])


@pytest.mark.parametrize(
    "constants",
    [(0.0, -0.0), (1, True), (1, 1.0), (np.float32(1), np.float64(1)), (2**62, 2**62 + 1), (1j, 2j)],
    ids=str,
)
def test_programs_that_differ_in_one_constant_have_their_own_entries(generated, constants):
    def make(constant):
        return lambda x: x * np.full(5000, constant)[-2:]

    for constant in [*constants, *constants]:
        want, got = make(constant)(np.ones(2, bool)), to_static(make(constant))(np.ones(2, bool))
        assert (got.dtype, got.tobytes()) == (want.dtype, want.tobytes())
    assert len(generated) <= 2


def test_layouts_overlaps_and_settings_have_their_own_entries(generated):
    def f(a, b):
        a[0, 1] = 7
        return a + b

    def cases():
        square = np.arange(9.0).reshape(3, 3)
        return [(square.copy(), square.copy()), (square.copy().T, square.copy()), (square, square)]

    for _ in range(2):
        for mine, theirs in zip(cases(), cases()):
            np.testing.assert_array_equal(to_static(f)(*mine), f(*theirs))
        assert len(generated) == 3
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DY2STATIC_DISABLE", "simplify")
        to_static(f)(*cases()[0])
    assert len(generated) == 4


def test_a_stored_check_raises_at_the_user_s_line(generated):
    def f(x, i):
        return x[i]

    for _ in range(2):
        with pytest.raises(IndexError, match="index 3 is out of bounds for axis 0 with size 2") as caught:
            to_static(f)(np.ones(2), np.int64(3))
        assert traceback.extract_tb(caught.tb)[-1].line == "return x[i]"
    assert generated == ["f"]


def test_rewritten_code_is_not_served_for_source_that_has_changed(tmp_path):
    path, names = tmp_path / "module.py", {}
    path.write_text("def f(): return 1\n")
    exec(compile(path.read_text(), str(path), "exec"), names)
    assert functions.transform(names["f"])() == 1
    exec(compile("def f(): return 2\n", str(path), "exec"), names)
    with pytest.raises(dy2static.ConversionError, match="does not match its code"):
        functions.transform(names["f"])


def test_the_compiler_s_identity_follows_its_files(tmp_path, monkeypatch):
    identity = installation.identity.__wrapped__
    monkeypatch.setattr(own_code, "FOLDER", str(tmp_path))
    (tmp_path / "part").mkdir()
    (tmp_path / "part" / "a.py").write_text("1")
    assert identity() is None  # it is newer than this process
    monkeypatch.setattr(own_code, "LOADED_AT", 2**63)
    before = identity()
    (tmp_path / "part" / "a.py").write_text("12")
    assert None is not identity() != before
