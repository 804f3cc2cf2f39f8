"""Users' special methods are staged, whoever calls them, and their classes are left alone."""

import runpy
from pathlib import Path

import numpy as np
import pytest

from dy2static import ConversionError, to_static
from tests.process import special_classes
from tests.process.special_classes import Gen, Seq, V

ROWS = Path(__file__).with_name("special_methods.txt").read_text().splitlines()
HEADER = """
import bisect, collections, functools, heapq, itertools, math, operator
from fractions import Fraction
import numpy as np
from tests.process.special_classes import *
"""
X = np.arange(1.0, 7.0)


def outcome(function, *args):
    try:
        return repr(function(*args))
    except TypeError as error:
        return repr(error)


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row[:40])
def test_result_follows_what_the_method_reads(row, tmp_path, monkeypatch):
    path = tmp_path / "row.py"
    path.write_text(
        f"{HEADER}def given(x, a, b, s, g):\n    return {row}\n"
        "def made(x):\n    return given(x, V(2), V(3), Seq(), Gen())\n"
    )
    module = runpy.run_path(path)
    for function, args in ((module["made"], [X]), (module["given"], [X, V(2), V(3), Seq(), Gen()])):
        static = to_static(function, backend="numpy")
        for word in ("k", "kk"):
            monkeypatch.setattr(special_classes, "WORD", word)
            assert outcome(static, *args) == outcome(function, *args)
        assert static.cache_info().misses


def augmented(a):
    a += 1
    return type(a).__name__


GAINED = {
    "__iadd__": (augmented, lambda self, other: self),
    "__radd__": (lambda a: V(1) + a, lambda self, other: "mine"),
    "__bool__": (bool, lambda self: False),
    "__len__": (lambda a: 1 if a else 2, lambda self: 0),
    "__eq__": (lambda a: a == 3, lambda self, other: True),
    "__ne__": (lambda a: a != 3, lambda self, other: False),
    "__contains__": (lambda a: 9 in a, lambda self, item: True),
    "__iter__": (list, lambda self: iter([7])),
    "__reversed__": (lambda a: list(reversed(a)), lambda self: iter([7])),
    "__str__": (lambda a: f"{type(a)()}", lambda self: "mine"),
    "__hash__": (lambda a: {a: 1}.get(type(a)(), 0) + (hash(a) == 5), lambda self: 5),
}


@pytest.mark.parametrize("name", GAINED)
def test_method_that_a_class_gains_and_loses_is_noticed(name):
    class Plain(Seq):
        def __add__(self, other):
            return 0

        def __repr__(self):
            return "plain"

    class Heir(*[V] * (name == "__radd__"), Plain):
        def __init__(self):
            self.n = 1

    use, method = GAINED[name]
    function, obj = lambda a: use(a), Heir()
    static, before = to_static(function, backend="numpy"), function(obj)
    assert static(obj) == before
    setattr(Heir, name, method)
    assert static(obj) == function(obj) != before
    delattr(Heir, name)
    assert static(obj) == before


class Counted:
    calls = 0

    def __hash__(self):
        Counted.calls += 1
        return 1


def rekeyed(key):
    key.n = 8
    return {key: 1}


@pytest.mark.parametrize(
    ("function", "argument", "reason"),
    [
        (lambda a: np.ones(2) * a, V(2), "NumPy would make an array"),
        (lambda a: len({a}), Counted(), "changes something"),
        (rekeyed, V(2), "the function has changed"),
    ],
)
def test_what_c_code_would_get_wrong_is_refused(function, argument, reason):
    with pytest.raises(ConversionError, match=reason):
        to_static(function, backend="numpy").get_program(argument)
    assert Counted.calls == 0


def test_long_sum_compiles(tmp_path):
    path = tmp_path / "long.py"
    path.write_text("def f(x):\n    return " + " + ".join(["x"] * 400))
    assert to_static(runpy.run_path(path)["f"], backend="numpy")(np.int64(2)) == 800
