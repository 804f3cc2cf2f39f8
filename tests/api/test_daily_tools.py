"""What people meet around the compiler: editors, debuggers, notebooks and worker processes."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

import dy2static
from dy2static import ConversionError, enable_to_static, grad, host_op, to_static
from dy2static.cli import main

ROOT = Path(dy2static.__path__[0]).parent


def run(tmp_path, text, *command):
    (tmp_path / "script.py").write_text(textwrap.dedent(text))
    settings = {"PYTHONPATH": str(ROOT), "MYPYPATH": str(ROOT), "IPYTHONDIR": str(tmp_path)}
    command = [sys.executable, *command, "script.py"]
    finished = subprocess.run(command, cwd=tmp_path, env=os.environ | settings, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished.stdout


def test_the_command_gives_the_package_s_version(capsys):
    with pytest.raises(SystemExit):
        main(["--version"])
    assert capsys.readouterr().out == f"dy2static {dy2static.__version__}\n" and dy2static.__version__[0].isdigit()


def test_code_shows_control_flow_and_leaves_the_rest_as_written():
    def f(x, names=None):
        low, high = np.median(x.min(axis=1)), [x[0, 0] + 1]
        if names is not None and not low > 0:
            low += len(f"{names!r:>3}")
        return low, high

    code = to_static(f).code
    assert "low, high = (np.median(x.min(axis=1)), [x[0, 0] + 1])" in code and "low += len(f'{names!r:>3}')" in code
    assert "_jst.convert_if(_jst.both(names is not None, lambda: not low > 0), if_true" in code
    assert "def get_state" in code and "def set_state" in code and code.count("_jst.") == 3


def test_a_bare_host_op(backend):
    seen = []

    @host_op
    def note(x):
        seen.append(x.tolist())

    @host_op
    def largest(x) -> float:
        return float(x.max())

    @host_op
    def unstated(x):
        return x

    def f(x):
        note(x * 2)
        return largest(x) + 1

    assert to_static(f, backend=backend)(np.arange(2.0)) == 2 and seen == [[0, 2]]
    with pytest.raises(ConversionError, match="states no result"):
        to_static(lambda x: unstated(x), backend=backend)(np.ones(2))


def stops(x):
    y = x * 2
    for i in range(len(x)):
        if y[i] > 3:
            breakpoint()
    return (y * x).sum()


def test_a_breakpoint_says_how_to_debug_and_then_stops_under_grad_too(monkeypatch):
    def hook():
        frame = sys._getframe(1)
        seen.append((frame.f_code.co_filename, frame.f_lineno, frame.f_locals["i"], frame.f_locals["y"].tolist()))

    seen, x = [], np.array([1.0, 2.0])
    monkeypatch.setattr(sys, "breakpointhook", hook)
    with pytest.raises(ConversionError, match=r"(?s)breakpoint\(\).*enable_to_static\(False\)"):
        to_static(stops)(x)
    enable_to_static(False)
    try:
        assert to_static(stops)(x) == 10 and grad(stops)(x).tolist() == [4, 8]
    finally:
        enable_to_static(True)
    assert seen == [(__file__, stops.__code__.co_firstlineno + 4, 1, [2, 4])] * 2


CELLS = """
    import pickle, joblib, numpy as np
    from dy2static import to_static
    def helper(x):
        return x * SCALE
    SCALE = 3
    # cell
    @to_static
    def f(x, shift=1):
        return helper(x).sum() + shift if x[0] > 0 else 0.0
    def in_worker(x):
        return float(f(x)), f.cache_info().misses
    # cell
    assert pickle.loads(pickle.dumps(f)) is f
    with joblib.Parallel(2, batch_size=1) as parallel:
        print(parallel([joblib.delayed(f)(np.ones(2))])[0], parallel([joblib.delayed(in_worker)(np.ones(3))]))
"""


def test_joblib_runs_a_function_of_the_main_script(tmp_path):
    pytest.importorskip("joblib")
    assert run(tmp_path, CELLS) == "7.0 [(10.0, 1)]\n"


def test_joblib_runs_a_function_of_a_notebook_that_was_defined_under_time(tmp_path):
    pytest.importorskip("joblib"), pytest.importorskip("IPython")
    cells = textwrap.dedent(CELLS).split("# cell\n")
    cells[1] = f"%%time\n\n%pwd\n{cells[1]}assert f(np.ones(1)) == 4 and f.cache_info().misses == 1\n"
    text = f"""
        from IPython.core.interactiveshell import InteractiveShell
        shell = InteractiveShell.instance()
        for cell in {cells!r}:
            shell.run_cell(cell).raise_error()
    """
    assert run(tmp_path, text).endswith("7.0 [(10.0, 1)]\n")
