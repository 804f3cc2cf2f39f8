"""Whole programs, loaded in a new process that has none of their source."""

import copy
import pickle
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

from dy2static import InputSpec, save
from tests.native.comparing import assert_alike
from tests.test_programs import opened_up

ROOT = Path(__file__).parents[2]
WORKLOADS = sorted((ROOT / "benchmarks" / "workloads").glob("*.py"))
LOADER = """
import pickle, sys
from pathlib import Path
import dy2static

opened = []
sys.addaudithook(lambda event, details: event == "open" and opened.append(str(details[0])))
calls = pickle.loads(Path("calls").read_bytes())
results = {name: (dy2static.load(f"{name}.d2s")(*arguments), arguments) for name, arguments in calls.items()}
assert not [path for path in opened if Path(path).suffix == ".py" and Path(path).stem in calls]
Path("results").write_bytes(pickle.dumps(results))
"""


def gpt2_call(source):
    gpt2 = runpy.run_path(source)
    weights, config = gpt2["random_model"]()
    specs = [InputSpec(["length"], "int64"), 1]
    return lambda prompt, count: gpt2["generate"](prompt, weights, config, count, -1), specs, (np.array([5, 9, 2]), 12)


def workload_call(source):
    workload = runpy.run_path(source)
    arguments = workload["make_args"]()
    return workload["run"], arguments, arguments


def test_each_gives_what_python_does_and_writes_what_it_does(tmp_path):
    calls, wanted = {}, {}
    for path in (*WORKLOADS, ROOT / "examples" / "gpt2.py"):
        source = shutil.copy(path, tmp_path)
        function, specs, calls[path.stem] = (workload_call if path in WORKLOADS else gpt2_call)(source)
        save(function, tmp_path / f"{path.stem}.d2s", specs)
        Path(source).unlink()
        arguments = copy.deepcopy(calls[path.stem])
        wanted[path.stem] = function(*arguments), arguments
    (tmp_path / "calls").write_bytes(pickle.dumps(calls))
    subprocess.run([sys.executable, "-c", LOADER], cwd=tmp_path, check=True)
    got = pickle.loads((tmp_path / "results").read_bytes())
    assert len(got) == 15
    for name, outcome in wanted.items():
        assert_alike(opened_up(got[name]), opened_up(outcome), rtol=1e-4 if "float32" in repr(outcome) else 1e-8)
