"""Functions that look at their caller find the user's line, although compiled code has no frame."""

import collections
import logging
import sys
import warnings

import pytest

from dy2static import ConversionError
from tests.objects.harness import ROUNDS, assert_same, object_code

LOGGER = logging.getLogger(__name__)


def deprecated():
    warnings.warn("old", DeprecationWarning, stacklevel=2)


class Old:
    def __init__(self):
        warnings.warn("older", DeprecationWarning, stacklevel=2)


def callers_line():
    return sys._getframe(1).f_lineno


def noisy(items):
    warnings.warn("careful")  # noqa: B028
    deprecated()
    Old()
    LOGGER.warning("%d items", len(items))
    made = collections.namedtuple("Made", "x"), type("Made", (), {})
    return callers_line(), [each.__module__ for each in made]


def test_warnings_and_logs_name_the_users_line(backend, caplog):
    def seen(call):
        caplog.clear()
        with warnings.catch_warnings(action="always", record=True) as warned:
            result = call([1])
        logged = [(each.pathname, each.lineno, each.funcName) for each in caplog.records]
        return result, [(each.filename, each.lineno) for each in warned], logged

    code = object_code(noisy, backend)
    assert [seen(code.call) for _ in range(ROUNDS)] == [seen(noisy)] * ROUNDS


def test_an_error_in_such_a_function_has_pythons_line(backend):
    def misuse(items):
        return collections.namedtuple("Made", items)

    assert_same(misuse, [lambda: (["x"],), lambda: (["1"],)] * 2, backend)


def test_a_helper_that_reads_its_callers_variables_is_refused(backend):
    def filled(text):
        return text.format(**sys._getframe(1).f_locals)

    def greet(names):
        return filled("{names}")

    code = object_code(greet, backend)
    for _ in range(ROUNDS):
        with pytest.raises(ConversionError, match="variables of its caller"):
            code.call(["a"])


def test_eval_is_refused_also_where_it_is_only_passed_on(backend):
    with pytest.raises(ConversionError, match="`eval`"):
        object_code(lambda texts: list(map(eval, texts)), backend)
