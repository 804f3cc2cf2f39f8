"""What the operators are told: states, liveness, and the hooks around names, lists and handlers."""

import contextlib
import sys

import pytest

from dy2static.transformers import NO_VALUE, PythonOperators, code_role, generated_source, rebind

SCALE = 2


class Recorder(PythonOperators):
    """Notes the state of each statement as it ends, without the flags, and each refusal."""

    def __init__(self):
        self.states, self.values, self.reasons = [], [], []

    def note(self, state):
        if state:
            self.states.append(tuple(" ".join(n for n in each if len(n) == 1) for each in (state.names, state.live)))
            self.values.append(dict(zip(state.names, state.getter())))

    def convert_if(self, test, if_true, if_false, state):
        super().convert_if(test, if_true, if_false, state)
        self.note(test is not self.attempt and state)

    def convert_while(self, test, body, state, stop):
        super().convert_while(test, body, state, stop)
        self.note(state)

    def convert_for(self, iterable, body, state, stop):
        super().convert_for(iterable, body, state, stop)
        self.note(state)

    def unstageable(self, reason):
        self.reasons.append(reason)


def record(function, *arguments):
    recorder = Recorder()
    rebind(function, recorder)(*arguments)
    return recorder


LIVENESS = {
    "a temporary is dead": ("if c: t = 1; y = t\nt = 2\nreturn y, t", ("t y", "y")),
    "a loop carries what its next pass reads": ("s = 0\nfor i in [1]: t = i; s = s + t", ("i s t", "s")),
    "a target read afterwards": ("for i in [1]: pass\nreturn i", ("i", "i")),
    "the test reads": ("while c: c = 0; t = 1", ("c t", "c")),
    "the test hands over to the body": ("while (n := c): c = n - 1", ("c n", "c n")),
    "a walrus binds": ("for i in [1]: print((m := i), m)", ("i m", "")),
    "a closure may read at any time": ("g = lambda: y\nif c: y = z = 1", ("y z", "y")),
    "a comprehension reads when it runs": ("if c: t = y = 1; [t for each in ()]\n[y for each in ()]", ("t y", "y")),
    "a handler reads": ("try:\n if c: y = z = 1\n print(); y = 2\nexcept OSError: print(y)", ("y z", "y")),
    "finally reads": ("try:\n if c: y = z = 1\n print(); y = 2\nfinally: print(y)", ("y z", "y")),
    "a global is no local": ("global g\nif c: g = y = 1", ("y", "")),
}


@pytest.mark.parametrize(("body", "expected"), LIVENESS.values(), ids=LIVENESS)
def test_state_lists_assigned_and_live_names(define, body, expected):
    function = define("def f(c):\n" + "".join(f"    {line}\n" for line in body.splitlines()))["f"]
    assert [state for state in record(function, 1).states if state[0]] == [expected]


def test_name_that_is_dead_at_a_return_is_emptied():
    def f(x):
        for _ in range(3):
            if len(x) > 1:
                x = sum(x)
                return x
            x = x * 2
        return x[0]

    after_the_loop = record(f, [1]).values[-2]
    assert after_the_loop["x"] is NO_VALUE
    assert after_the_loop["the return value"] == 2


def test_function_that_cannot_fall_off_its_end_never_returns_none():
    def f(x):
        while True:
            if x > 3:
                return x
            x += 1

    def g(x):
        if x:
            return 1
        return 2

    assert "= None" not in generated_source(f)
    assert "returned" not in generated_source(g)


@pytest.mark.parametrize(
    ("body", "converted"),
    [
        ("if p is None or not (q is not None and True): pass", 0),
        ("if p is None: p = 1", 0),
        ("if p is None: p = 1\n if p is None: pass", 1),
        ("while q:\n  if p is None: p = 1", 1),
        ("def g():\n  nonlocal p; p = 1\n if p is None: pass", 1),
        ("r = p\n if r is None: pass", 1),
        ("if p: yield", 0),
    ],
)
def test_only_tests_that_may_be_symbolic_are_converted(define, body, converted):
    assert generated_source(define(f"def f(p, q):\n {body}")["f"]).count("convert_if") == converted


@pytest.mark.parametrize(
    "body",
    [
        "global m; import math as m",
        "global g\n def g(): pass",
        "global e\n try: 1 / 0\n except Exception as e: pass",
        "global v\n match [1]:\n  case [v]: pass",
        "return locals()",
        "import builtins; builtins.eval('1')",
        "class C: f = f",
    ],
)
def test_what_no_hook_sees_is_announced(define, body):
    assert len(record(define(f"def f():\n {body}")["f"]).reasons) == 1


def test_outside_names_are_read_through_thunks():
    offset, seen = 1, []

    class Operators(PythonOperators):
        def read(self, thunk):
            seen.append((thunk.__code__.co_names, thunk.__code__.co_freevars))
            return thunk()

    def f(x):
        local = 3
        return (lambda: abs(x) * SCALE + offset + local)()

    assert rebind(f, Operators())(-1) == 6
    assert seen == [(("abs",), ()), (("SCALE",), ()), ((), ("offset",))]
    assert "_jst" not in globals()


def test_push_runs_a_generator_as_loops_until_emit_is_true():
    class Operators(PythonOperators):
        def generator(self, iterable, lazy, push):
            taken = []
            push(iterable, lambda element: taken.append(element) or len(taken) == 3)
            return taken

    def f(rows):
        return (lambda k: tuple(x * k for row in rows if row for x in row))(10)

    assert rebind(f, Operators())([[1, 2], [], [3, 4], [5]]) == (10, 20, 30)


def test_every_new_list_is_seen():
    class Made(list):
        pass

    class Operators(PythonOperators):
        new_list = Made

    def f():
        _, *rest = "abc"
        return [], [0] * 2, rest + [i for i in "a"], rest, [b for _, *b in ["ab"]].pop()

    assert {type(made) for made in rebind(f, Operators())()} == {Made}


@pytest.mark.filterwarnings("ignore::SyntaxWarning")
def test_handlers_and_clean_ups_are_announced(define):
    events = []

    class Operators(PythonOperators):
        def catching(self, types):
            events.append(types())
            return super().catching(types)

        def protected(self):
            events.append("protected")
            return self

        def body(self):
            return contextlib.nullcontext()

        def cleanup(self):
            events.append("cleanup")
            return contextlib.nullcontext()

        def pass_signals(self):
            events.append("handler")

    def f():
        try:
            raise KeyError
        except (KeyError, OSError):
            events.append("caught")
        except:  # noqa: E722
            pass
        finally:
            events.append("finally")

    rebind(f, Operators())()
    assert events == ["protected", (KeyError, OSError, BaseException), "handler", "caught", "cleanup", "finally"]

    swallows = define("def f():\n try: raise KeyError\n finally: return")["f"]
    events.clear()
    rebind(swallows, Operators())()
    assert events == ["protected", (BaseException,), "cleanup"]


def test_frames_have_roles_and_the_users_names():
    def where():
        code = sys._getframe(1).f_code
        return code_role(code), code.co_name

    def f():
        def inner():
            return where()

        for _ in "a":
            in_loop = where()
        return where(), in_loop, None or where(), inner(), (lambda: where())(), (lambda v: v and where())(1)

    function, block = ("function", "f"), ("block", "f")
    assert rebind(f, PythonOperators())() == (
        *(function, block, block),
        *(("function", "inner"), ("function", "<lambda>"), ("block", "<lambda>")),
    )
    assert code_role(f.__code__) is None
