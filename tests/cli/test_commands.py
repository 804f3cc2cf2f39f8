"""The `dy2static` command, called in this process, and once as people call it."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from dy2static import load
from dy2static.cli import main
from dy2static.debug.storing import write_table

SOURCE = """\
import os
import numpy as np
from dy2static import InputSpec, nn, to_static

def solve(a, b, tol=1e-9, mode="jacobi"):
    x, steps = np.zeros_like(b), 0
    while np.abs(a @ x - b).max() > tol:
        x, steps = x + (b - a @ x) / np.diag(a), steps + 1
        if steps > 99:
            raise RuntimeError("no convergence")
    return {"x": x, "steps": steps}

def example():
    return np.eye(2), np.ones(2)

@to_static(input_spec=[InputSpec([None], "float64")])
def shift(x):
    print("shifting")
    x -= 1
    return x / 0 if x.sum() > 0 else None

def lists_files(x):
    return os.listdir(x)

net = nn.Sequential(nn.Linear(4, 2), nn.Dropout())
"""
SOLVE = "run solve.d2s --feed a=a.csv --feed b=b.txt"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cli")
    (folder / "solver.py").write_text(SOURCE)
    (folder / "a.csv").write_bytes(b"\xef\xbb\xbf4,1\r\n1,3\r\n")
    (folder / "b.txt").write_text("1 2\n")
    (folder / "exits.py").write_text("raise SystemExit")
    (folder / "fails.py").write_text("\n1 / 0")
    (folder / "typo.py").write_text("def f(:")
    specs = {"solve": ["--arg", "float64[n,n]", "--arg", "float64[n]"], "net": ["--arg", "float32[?,4]"], "shift": []}
    for name, arguments in specs.items():
        assert main(["save", f"{folder}/solver.py:{name}", f"{folder}/{name}.d2s", *arguments]) == 0
    return folder


@pytest.fixture
def call(folder, capsys, monkeypatch):
    """Gives the standard output of a command that succeeds, and the standard error of one that fails."""
    monkeypatch.chdir(folder)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def call(line, status=0):
        try:
            code = main(shlex.split(line))
        except SystemExit as stop:
            code = stop.code
        out, err = capsys.readouterr()
        assert code == status, err
        return err if status else out

    return call


def test_help_names_every_command_and_the_manual_every_option(call):
    manual = (Path(__file__).parents[2] / "docs" / "command-line.md").read_text(encoding="utf-8")
    for command in ("code", "program", "profile", "save", "export", "inspect", "draw", "convert", "check", "run"):
        assert f"    {command} " in call("--help") and f"| `{command} " in manual
        options = re.findall(r"--[a-z-]+", call(f"{command} --help"))
        assert [option for option in options if option not in manual] == []


def test_code_and_program(call):
    assert "convert_while" in call("code solver.py:solve")
    assert "program solve(a: float64[2, 2], b: float64[2]" in call("program solver.py:solve --example example")
    assert call("program solve.d2s") == f"{load('solve.d2s').program}\n"
    assert "b: int8[?], tol: float" in call("program solver.py:solve --arg float32[k,?] --arg int8[?] --arg 0.5")


def test_profile(call):
    report = json.loads(call("profile solver.py:solve --example example --json"))
    assert report["seconds"] > 0 and {line["function"] for line in report["lines"]} <= {report["name"]} == {"solve"}
    assert "real data" in call("profile solver.py:solve --arg float64[2,2] --arg float64[2]", 1)


def test_inspect(call):
    report = json.loads(call("inspect solve.d2s --json --values"))
    assert report["inputs"][0] == {"name": "a", "type": "float64[n, n]", "dtype": "float64", "shape": ["n", "n"]}
    assert report["compiled_in"] == {"mode": "'jacobi'"} and report["ops"]["while"] == 1
    assert {"x", "steps"} < {row["name"] for row in report["values"]}
    assert "mode: train\nstored bytes: 40\n" in call("inspect net.d2s")
    assert "parameters:\n  0.weight: float32[4, 2]\n  0.bias: float32[2]\n" in call("inspect net.d2s --eval")


def test_run(call):
    x, steps = json.loads(call(f"{SOLVE} --json"))["results"]
    np.testing.assert_allclose(x["value"], np.linalg.solve([[4, 1], [1, 3]], [1, 2]))
    assert steps["name"] == "steps" and steps["value"] > 5
    assert call(f"{SOLVE} --feed tol=10") == "x: float64[2]\n[0. 0.]\nsteps: int\n0\n"
    call(f"{SOLVE} --output out.npz")
    with np.load("out.npz") as written:
        assert written["x"].tolist() == x["value"] and written["steps"] == steps["value"]
    np.savez("lr=1.npz", a=np.eye(2), b=[5, 6])
    assert "[5. 6.]" in call("run solve.d2s --feed lr=1.npz")


def test_run_gives_what_the_function_returned_and_wrote(call):
    results = json.loads(call("run shift.d2s --feed b.txt --json"))["results"]
    assert [each["value"] for each in results] == [[results[0]["value"][0], "inf"], [0, 1]]
    assert results[0]["value"][0] in ("nan", "-nan") and results[1]["name"] == "x_after"
    np.save("small.npy", [0.5])
    assert call("run shift.d2s --feed small.npy").startswith("shifting\nresult: NoneType\nNone\n")


def test_an_option_describes_the_feed_before_it_or_all(call):
    Path("headed.csv").write_text("7;8\n4,0;1\n1;3\n")
    Path("headed.txt").write_text("9\n1\n2\n")
    assert call("run solve.d2s --feed a=headed.csv --header --feed b=b.txt") == call(SOLVE)
    assert call("run solve.d2s --header --feed a=headed.csv --feed b=headed.txt") == call(SOLVE)


def test_run_writes_csv(call, tmp_path):
    x, steps = (each["value"] for each in json.loads(call(f"{SOLVE} --json"))["results"])
    call(f"{SOLVE} --output out.csv")
    assert Path("out.csv").read_text().splitlines() == ["x,steps", f"{x[0]},{steps}", f"{x[1]},{steps}"]
    write_table(tmp_path / "out.csv", {"=a,b": -np.ones((1, 2), np.float32) / 10, "text": "@x"})
    assert (tmp_path / "out.csv").read_text() == """"'=a,b[0]","'=a,b[1]",text\n-0.1,-0.1,'@x\n"""
    with pytest.raises(ValueError, match="`a` has 1, `b` has 2"):
        write_table(tmp_path / "out.csv", {"a": np.ones(1), "b": np.ones(2)})


def test_strict_check_fails_on_a_result_that_is_all_nan(call):
    Path("gap.csv").write_text("a,b,c,d\n1,,3,4\n")
    assert "is all NaN" in call("check net.d2s --eval --strict --feed gap.csv", 1)
    Path("gap.csv").write_text("a,b,c,d\n1,,3,4\n1,2,3,4\n")
    assert call("check net.d2s --eval --strict --feed gap.csv").endswith("ok\n")


def test_check(call):
    report = json.loads(call("check net.d2s --batch-size 3 --json --fetch 0.bias"))
    assert report["ok"] and report["feed"] == [{"name": "input", "type": "float32[3, 4]"}]
    assert report["results"] == [{"name": "0.bias", "type": "float32[2]", "value": [0, 0]}]
    assert "training mode" in call("check net.d2s --strict", 1)
    assert call("check net.d2s --strict --eval").endswith("float32[1, 2]\nok\n")


def test_convert_draw_and_export(call):
    call("convert net.d2s net.txt")
    call("convert net.txt net.bin")
    assert json.loads(Path("net.txt").read_text())["dy2static"] == 1
    assert Path("net.bin").read_bytes() == Path("net.d2s").read_bytes()
    call("draw solve.d2s solve.dot --block 1 --highlight matmul")
    assert "penwidth=2.5" in Path("solve.dot").read_text()
    for source in ("solve.d2s", "net.d2s --eval", "solver.py:solve --example example"):
        call(f"export {source} model.onnx")
        onnx.checker.check_model("model.onnx", full_check=True)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("code missing.py:f", "missing.py: No such file"),
        ("code solver.py", "file.py:function"),
        ("code solver.py:solv", "did you mean 'solve'"),
        ("code typo.py:f", "typo.py:1: SyntaxError"),
        ("code fails.py:f", "fails.py:2: ZeroDivisionError"),
        ("code exits.py:f", "exits when it is imported"),
        ("program solver.py:solve", "--arg"),
        ("program solver.py:solve --arg flaot64[2]", "expected a spec"),
        ("program solver.py:lists_files --arg int8[1]", "solver.py:23: "),
        ("program solve.d2s --arg 1", "takes no --arg"),
        ("save solver.py:shift solver.py", "would replace the source"),
        ("save solver.py:shift .", "not a regular file"),
        ("export net.d2s net.onnx", "eval()"),
        ("inspect a.csv", "a.csv: this is not a file that dy2static has saved"),
        ("inspect solver.py:solve", "takes a saved model"),
        ("inspect solve.d2s --eval", "not a Layer"),
        ("draw solve.d2s a.dot --block 99", "numbered 0 to"),
        ("check solve.d2s --batch-size 0", "batch size"),
        ("run solve.d2s --feed a=a.csv", "lacks `b"),
        ("run solve.d2s --feed a.csv", "say which"),
        ("run solve.d2s --feed a=b.txt", "b.txt: its 1 rows of 2 numbers do not make float64[n, n]"),
        ("run solve.d2s --feed a=solver.py", "solver.py: line "),
        (f"{SOLVE} --feed b=b.txt", "`b` is given twice"),
        (f"{SOLVE} --feed tol=small", "no file 'small'"),
        (f"{SOLVE} --feed c=1", "no input 'c'"),
        (f"{SOLVE} --fetch step", "did you mean 'steps'"),
        (f"{SOLVE} --output out.xls", ".npz or .csv"),
        (f"{SOLVE} --feed tol=-1", "solver.py:10: RuntimeError: no convergence"),
    ],
)
def test_a_mistake_is_one_line(call, line, message):
    (error,) = call(line, 1).splitlines()
    assert error.startswith("dy2static: error: ") and message in error


@pytest.mark.parametrize("line", ["", "train", "run", "check net.d2s --batch-size many"])
def test_so_is_a_wrong_command_line(call, line):
    assert len(call(line, 2).splitlines()) == 1


def test_the_traceback_is_there_on_request(call):
    with pytest.raises(ZeroDivisionError):
        call("code fails.py:f --traceback")


def test_as_a_module(folder):
    finished = subprocess.run([sys.executable, "-m", "dy2static", "inspect", folder / "a.csv"], capture_output=True)
    assert finished.returncode == 1 and finished.stderr.count(b"\n") == 1
