"""Small programs give the same result, exception and order of side effects through `transform`.

They are text in `programs.txt`, since some need a newer Python, and many are odd on purpose.
Each defines `f`, and may call `log`.
"""

import importlib.util
import sys
from pathlib import Path

import pytest

from dy2static.transformers import transform
from tests.transformers import stdlib_check


def programs():
    for section in Path(__file__).with_name("programs.txt").read_text(encoding="utf-8").split("=== ")[1:]:
        heading, text = section.split("\n", 1)
        name, _, version = heading.partition(" ")
        too_old = bool(version) and sys.version_info < tuple(map(int, version.split(".")))
        yield pytest.param(text, id=name, marks=pytest.mark.skipif(too_old, reason=f"needs Python {version}"))


def observe(namespace, convert):
    events = []
    namespace["log"] = lambda *values: events.append(repr(values))
    function = convert(namespace["f"])
    try:
        return events, "returned", function()
    except (NameError, ValueError, AssertionError, StopIteration) as error:
        return events, type(error), error.args


@pytest.mark.filterwarnings("ignore::SyntaxWarning")
@pytest.mark.parametrize("text", list(programs()))
def test_program_behaves_as_in_python(define, text):
    assert observe(define(text), transform) == observe(define(text), lambda function: function)


def test_cpython_tests_pass_on_a_transformed_module():
    if not (importlib.util.find_spec("test") and importlib.util.find_spec("test.test_textwrap")):
        pytest.skip("needs CPython's `test` package")
    report = stdlib_check.check("textwrap")
    assert report["functions"] > 10
    assert report["ran"] > 50
    assert report["failures"] == {}
