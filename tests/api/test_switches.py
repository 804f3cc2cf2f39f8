import functools
import os
import zlib

import numpy as np
import pytest

import dy2static
from dy2static import ConversionError, enable_to_static, ignore_module, not_to_static, set_code_level, to_static
from dy2static.staging.python import library_calls

SCALE = 2.0


def relu_or_negate(x):
    if x.sum() > 0:
        return np.maximum(x, 0)
    return -x


def test_code_is_the_rewritten_source():
    code = to_static(relu_or_negate).code
    assert code.startswith("def relu_or_negate(x):") and "convert_if" in code
    compile(code, "code", "exec")


def test_the_program_prints_its_blocks_and_lines():
    text = str(to_static(relu_or_negate).get_program(np.ones(2)))
    assert text.startswith("program relu_or_negate(x: float64[2]):")
    assert "= if(" in text and "else:" in text and "negative(x)" in text and "test_switches.py:" in text


def test_code_level_shows_the_source_after_one_pass(capsys):
    try:
        set_code_level(1, also_to_stdout=True)
        dy2static.transform(relu_or_negate)
        early = capsys.readouterr().out
        set_code_level(also_to_stdout=True)
        dy2static.transform(relu_or_negate)
        last = capsys.readouterr().out
    finally:
        set_code_level(0)
    assert "if x.sum() > 0:" in early and "convert_if" not in early and "convert_if" in last


def test_the_dump_holds_every_stage(tmp_path, monkeypatch):
    monkeypatch.setenv("DY2STATIC_DUMP", str(tmp_path / "new"))
    to_static(relu_or_negate)(np.ones(2))
    names = " ".join(os.listdir(tmp_path / "new"))
    assert all(part in names for part in (".ast.txt", ".lower_jumps.py", ".outline_blocks.py", ".program.txt", ".ll"))


def test_explain_lists_host_ops_with_their_lines():
    static = to_static(lambda x: print(x))
    static.get_program(np.ones(2))
    assert "host op numpy.sort: native code" in dy2static.convert(lambda x: np.median(x), [np.ones(99)]).explain()
    assert "host op print\n" in static.explain() and "lambda x: print(x)" in static.explain()


def test_disabling_and_rolling_back_run_plain_python():
    static = to_static(lambda x: x + 0 * os.getpid())
    enable_to_static(False)
    try:
        assert static(np.ones(1)) == 1
    finally:
        enable_to_static(True)
    with pytest.raises(ConversionError):
        static(np.ones(1))
    assert static.rollback() is static.dygraph_function and static(np.ones(1)) == 1


def test_not_to_static_leaves_control_flow_as_python_but_nothing_stale(monkeypatch):
    @not_to_static
    def scaled(x, name):
        for _ in range(zlib.crc32(name.encode()) % 2 + 5):
            x = x * SCALE
        return x

    static = to_static(lambda x: scaled(x, "a"), backend="numpy")
    assert static(np.ones(1)) == scaled(np.ones(1), "a") and len(static.program.blocks) == 1
    monkeypatch.setitem(globals(), "SCALE", 3.0)
    assert static(np.ones(1)) == scaled(np.ones(1), "a")
    with pytest.raises(ConversionError, match="depends on the data"):
        branching = not_to_static(lambda x: x if x.sum() > 0 else -x)
        to_static(lambda x: branching(x))(np.ones(1))


def test_ignore_module_lets_its_functions_run_while_staging(monkeypatch):
    monkeypatch.setattr(library_calls, "ignored_modules", set())
    static = to_static(lambda x: x + zlib.crc32(b"a"), backend="numpy")
    with pytest.raises(ConversionError, match="crc32"):
        static(np.int64(0))
    ignore_module([zlib])
    assert static(np.int64(0)) == zlib.crc32(b"a")


class Gain:
    def __call__(self, x):
        return x * 3

    @to_static
    @staticmethod
    def fixed(x):
        return x * 3

    @classmethod
    @to_static
    def shared(cls, x):
        return x * 3


@pytest.mark.parametrize(
    "make",
    [lambda: Gain(), lambda: Gain().__call__, lambda: functools.partial(np.multiply, 3), lambda: to_static(Gain())],
)
def test_any_callable_can_be_compiled(make):
    static = to_static(make(), backend="numpy")
    assert static(np.ones(1)) == 3 and static.cache_info().currsize == 1


def test_static_and_class_methods():
    assert Gain.fixed(np.ones(1)) == Gain().fixed(np.ones(1)) == Gain.shared(np.ones(1)) == 3


def test_names_and_strings_stay_text():
    def f(_g, _g0, type, len):
        return _g["x'); raise SystemExit #"] + _g0 + type + len

    assert to_static(f)({"x'); raise SystemExit #": np.int64(1)}, 2, 3, 4) == 10


def test_it_works_in_a_notebook_cell():
    from IPython.core.interactiveshell import InteractiveShell

    shell = InteractiveShell()
    shell.user_ns.update(np=np, to_static=to_static)
    shell.run_cell("LIMIT = 1\n@to_static\ndef f(x):\n    while x.max() > LIMIT:\n        x = x / 2\n    return x")
    shell.run_cell("a = f(np.array([8.0]))\nLIMIT = 2\nb = f(np.array([8.0]))").raise_error()
    assert (shell.user_ns["a"], shell.user_ns["b"], shell.user_ns["f"].cache_info().misses) == (1, 2, 2)
