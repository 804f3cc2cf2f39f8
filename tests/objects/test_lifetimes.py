"""Objects live as long in object code as in Python, and the state around a call is left as Python leaves it."""

import builtins
import gc
import sys
import traceback
import tracemalloc
import weakref

import pytest

from dy2static import ConversionError, to_static
from tests.objects.harness import ROUNDS, assert_same, object_code


class Resource:
    def __init__(self, log):
        self.log = log
        log.append("open")

    def __del__(self):
        self.log.append("closed")


def opened(log):
    resource = Resource(log)
    notes = resource.log
    for number in range(3):
        notes.append(number)
        yield number


def local_of_a_generator(log):
    for number in opened(log):
        log.append(-number)
    log.append("after")


def local_of_a_generator_that_is_left(log):
    for _ in opened(log):
        log.append("body")
        break
    log.append("after")


def local_of_a_generator_under_an_error(log):
    try:
        for number in opened(log):
            log.append(1 / (1 - number))
    except ZeroDivisionError:
        log.append("caught")


def target_of_a_comprehension(log):
    return [each.log.append("used") for each in map(Resource, [log] * 2)], log.append("after")


def target_of_a_generator_expression(log):
    for notes in (each.log for each in map(Resource, [log] * 2)):
        notes.append("used")


def reused_pair(log):
    def pairs(pair):
        for pair[0] in range(3):
            yield pair

    return dict(pairs([0, "value"]))


class Named:
    def __init__(self, log, name):
        self.log, self.name = log, name

    def __del__(self):
        self.log.append(self.name)


def order_at_return(log):
    if log:
        second = None
    first, second, captured = Named(log, 1), Named(log, 2), Named(log, 3)
    last = Named(log, (lambda: captured.name + 1)())
    return first is second is last


def list_in_a_chain(log):
    return 1 in [1, 2] == [1, 2]


@pytest.mark.parametrize(
    "function",
    [
        local_of_a_generator,
        local_of_a_generator_that_is_left,
        local_of_a_generator_under_an_error,
        target_of_a_comprehension,
        target_of_a_generator_expression,
        reused_pair,
        order_at_return,
        list_in_a_chain,
    ],
)
def test_objects_are_made_and_freed_when_python_does(function, backend):
    assert_same(function, [lambda: ([],)] * ROUNDS, backend)


def test_a_nan_that_follows_other_floats_is_still_found_as_a_key(backend):
    def look_up(table, keys):
        return [table[key] for key in keys]

    def look_up_one(table, key):
        return table[key]

    keys = [0.5] * ROUNDS + [float("nan")]
    assert_same(look_up, [lambda key=key: ({key: 1}, [key]) for key in keys], backend)
    assert_same(look_up_one, [lambda key=key: ({key: 1}, key) for key in keys], backend)


def test_a_handler_leaves_no_exception_in_the_generator_that_called_it(backend):
    def lenient(table):
        try:
            return table[0]
        except KeyError:
            return sys.exception().args

    def steps(call):
        yield call({})
        yield sys.exception()

    code = object_code(lenient, backend)
    for _ in range(ROUNDS):
        generator = steps(code.call)
        try:
            raise ValueError
        except ValueError:
            assert next(generator) == (0,)
            assert type(sys.exception()) is ValueError
        assert next(generator) is None


def test_a_traceback_has_only_the_users_lines(backend):
    def inner(items):
        first, second = items
        return first / second

    def outer(items):
        return inner(items)

    def lines(call, items):
        with pytest.raises((ValueError, ZeroDivisionError, TypeError)) as caught:
            call(items)
        return [(each.name, each.lineno) for each in traceback.extract_tb(caught.tb) if each.name != "<lambda>"][1:]

    code = object_code(outer, backend)
    for items in ([1, 0], [1, 0], [1], [1], ["a", 1], [1], [1, 0]):
        found = lines(code.call, items)
        assert found[[name for name, _ in found].index("outer") :] == lines(outer, items)


def test_replacing_a_builtin_in_mid_call_is_refused_from_the_first_call(backend, monkeypatch):
    def patched(patch):
        patch.setattr(builtins, "hex", str)
        return hex(10)

    code = object_code(patched, backend)
    for _ in range(ROUNDS):
        with pytest.raises(ConversionError, match="builtin"):
            code.call(monkeypatch)
        monkeypatch.undo()


def test_a_dropped_function_is_freed_with_what_it_captured(backend):
    def make(resource):
        @to_static(backend=backend)
        def total(items):
            return sum(len(resource.log) + item for item in items)

        return total

    static = make(resource := Resource([]))
    assert [static([1, 2]) for _ in range(ROUNDS)] == [5] * ROUNDS
    assert "object code" in static.explain()
    watches = weakref.ref(static), weakref.ref(resource)
    del static, resource
    gc.collect()
    assert [watch() for watch in watches] == [None, None]


def test_a_long_run_holds_only_what_is_live():
    def churn(live, steps):
        for step in range(steps):
            live[step % 10] = [step * 0.5, str(step), (step, {step: [live]})]
        return sum(step * 0.5 for step in range(steps))

    code, live = object_code(churn, "native"), [None] * 10
    for _ in range(ROUNDS):
        code.call(live, 20)
    tracemalloc.start()
    try:
        assert code.call(live, 30_000) == 30_000 * 29_999 / 4
        assert tracemalloc.get_traced_memory()[1] < 200_000
    finally:
        tracemalloc.stop()
