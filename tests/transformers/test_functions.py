"""Finding the source, building the function, and what users see of it."""

import inspect
import linecache
import os
import subprocess
import sys
import traceback
from pathlib import Path

import pytest

from dy2static.common import diagnostics
from dy2static.common.errors import ConversionError
from dy2static.transformers import PythonOperators, generated_source, original_of, rebind, transform


def run_python(folder, text, *options):
    script = folder / "script.py"
    script.write_text(inspect.cleandoc(text))
    environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[2]), "TMPDIR": str(folder)}
    done = subprocess.run([sys.executable, *options, script], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_result_has_the_metadata_and_defaults_of_the_original():
    def f(x: int, seen=[], *, k=2) -> int:  # noqa: B006
        """Its docstring."""
        seen.append(x)
        assert x, "pytest rewrites this"
        return len(seen) * k

    g = transform(f)
    assert (f(1), g(1)) == (2, 4)
    assert (g.__name__, g.__qualname__, g.__doc__) == (f.__name__, f.__qualname__, f.__doc__)
    assert inspect.signature(g) == inspect.signature(f)
    assert (original_of(g), original_of(transform(g)), original_of(f), original_of(len)) == (f, f, None, None)
    assert rebind(f, PythonOperators()).__code__ is g.__code__


def test_methods_of_each_kind():
    class Thing:
        size = 3
        plain = transform(lambda self: self.size)
        of_class = transform(classmethod(lambda cls: cls.size + 1))
        static = transform(staticmethod(lambda: 5))

    assert (transform(Thing().plain)(), Thing.of_class(), Thing().static()) == (3, 4, 5)


def test_lambdas_on_one_line_are_told_apart(define):
    namespace = define("fs = [lambda: 1, lambda: None, lambda: lambda: 2, lambda k=lambda: 3: k, lambda: (yield)]")
    one, none, outer, with_default, generator = namespace["fs"]
    assert [transform(f)() for f in (one, none, outer(), with_default())] == [1, None, 2, 3]
    assert (transform(outer)()(), transform(with_default)()(), list(transform(generator)())) == (2, 3, [None])


def test_equal_code_in_two_files_keeps_its_own_file(define):
    first, second = (define("def f(): return 1")["f"] for _ in range(2))
    assert first.__code__ == second.__code__
    assert [transform(f).__code__.co_filename for f in (first, second)] == [inspect.getfile(f) for f in (first, second)]


def test_traceback_shows_the_users_lines(define):
    f = define("""
        def f(xs):
            for x in xs:
                if x:
                    y = (x
                         .bit_length(1))
    """)["f"]
    with pytest.raises(TypeError) as caught:
        transform(f)([1])
    frames = [frame for frame in traceback.extract_tb(caught.tb) if frame.filename == f.__code__.co_filename]
    assert [(frame.name, frame.lineno) for frame in frames] == [("f", 3), ("f", 4), ("f", 6)]


@pytest.mark.parametrize(
    "edited", ["def f(x): return x + 1.0", "def f(x): return x - 1", "\n\ndef f(x): pass", "def f("]
)
def test_edited_file_is_refused(define, edited):
    f = define("def f(x): return x + 1")["f"]
    Path(f.__code__.co_filename).write_text(edited)
    with pytest.raises(ConversionError, match="has changed") as caught:
        transform(f)
    assert caught.value.position.file == f.__code__.co_filename


def test_reloaded_file_is_read_again(define):
    namespace = define("def f(): return 1")
    path = Path(namespace["f"].__code__.co_filename)
    assert transform(namespace["f"])() == 1
    assert str(path) in linecache.cache
    path.write_text("def f(): return 1000")
    exec(compile(path.read_text(), str(path), "exec"), namespace)
    assert transform(namespace["f"])() == 1000


def test_things_without_source_are_refused():
    with pytest.raises(ConversionError, match="not available") as caught:
        transform(eval("lambda: 1"))
    assert caught.value.position.function == "<lambda>"
    with pytest.raises(ConversionError, match="not a Python function"):
        transform(len)
    with pytest.raises(TypeError, match="expected a function"):
        transform(3)


LONG_BODIES = {
    "ladder": "    if x == 0: y = 0\n"
    + "".join(f"    elif x == {i}: y = {i}\n" for i in range(1, 250))
    + "    return y",
    "returns": "".join(f"    if x == {i}: return {i}\n" for i in range(250)),
    "continues": "    for _ in 'a':\n" + "".join(f"        y = {i}\n        if x == y: continue\n" for i in range(250)),
    "disjunction": "    return " + " or ".join(f"x == {i} and x" for i in range(250)),
    "sum": "    return " + " + ".join(["x"] * 400),
}


@pytest.mark.parametrize("body", LONG_BODIES.values(), ids=LONG_BODIES)
def test_long_function_stays_within_pythons_limits(define, body):
    f = define(f"def f(x):\n{body}")["f"]
    g = transform(f)
    assert [g(x) for x in (0, 11, 12, 200, 249)] == [f(x) for x in (0, 11, 12, 200, 249)]


def test_nest_past_pythons_limits_is_refused(define):
    with pytest.raises(ConversionError, match="nested too deeply"):
        transform(define("def f(x): return x" + ".strip()" * 150)["f"])


def test_nested_generator_arguments_do_not_double_the_code(define):
    def size(depth):
        text = "x"
        for _ in range(depth):
            text = f"sum({text} for x in xs)"
        return generated_source(define(f"def f(xs): return {text}")["f"], in_full=True).count("lambda")

    assert size(8) < 8 * size(4)


def test_code_is_shown_and_dumped_after_each_pass(capsys, monkeypatch, tmp_path):
    def f(x):
        return [i for i in x if i] or None

    transform(f)
    monkeypatch.setenv("DY2STATIC_DUMP", str(tmp_path))
    diagnostics.set_code_level()
    try:
        transform(f)
    finally:
        diagnostics.set_code_level(0)
    assert "_jst.convert_for" in capsys.readouterr().err
    tree, *sources = sorted(tmp_path.iterdir())
    assert "ListComp" in tree.read_text()
    assert sources[-1].read_text().strip() == generated_source(f, in_full=True).strip()
    for path in sources:
        compile(path.read_text(), path, "exec")


def test_asserts_are_dropped_under_optimisation(tmp_path):
    text = """
        from dy2static.transformers import transform
        def f():
            for i in range(2):
                assert print("evaluated")
            return __debug__
        print(transform(f)())
    """
    assert run_python(tmp_path, text, "-O") == "False\n"


@pytest.mark.posix
def test_each_process_removes_only_its_own_folder(tmp_path):
    text = """
        import glob, multiprocessing, os, sys, tempfile
        from dy2static.transformers import transform
        def modules():
            return len(glob.glob(tempfile.gettempdir() + "/dy2static-*/*.py"))
        transform(lambda: 1)
        if os.fork() == 0:
            transform(lambda: 2)
            print(modules())
            sys.exit()
        os.wait()
        worker = multiprocessing.get_context("fork").Process(target=transform, args=(lambda: 3,))
        worker.start()
        worker.join()
        print(modules())
    """
    assert run_python(tmp_path, text).split() == ["2", "1"]
    assert not list(tmp_path.glob("dy2static-*"))


def test_ipython_cells(tmp_path):
    pytest.importorskip("IPython")
    text = r"""
        import os, tempfile
        os.environ["IPYTHONDIR"] = tempfile.gettempdir()
        from IPython.core.interactiveshell import InteractiveShell
        shell = InteractiveShell.instance()
        for cell in (
            "from dy2static.transformers import transform",
            "import math\n%pwd\n@transform\ndef f(x):\n    if x: return math.floor(x)\nprint(f(2.5))",
            "import asyncio\nawait asyncio.sleep(0)\ndef f(x): return x or 7\nprint(transform(f)(0))",
            "from __future__ import annotations",
            "def f():\n    def g(x: nowhere): pass\n    return g.__annotations__['x']\nprint(transform(f)())",
            "print(transform(lambda x: x and 4)(1))",
        ):
            shell.run_cell(cell, store_history=True).raise_error()
    """
    assert run_python(tmp_path, text).split() == ["2", "7", "nowhere", "4"]
