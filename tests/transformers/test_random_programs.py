"""Seeded random programs full of jumps, handlers and half-bound names, with Python as the judge.

Each also runs with the locals that a `State` calls dead taken away, which checks liveness.
"""

import os
import random

import pytest

from dy2static.transformers import NO_VALUE, UNBOUND, PythonOperators, rebind, transform

PROGRAMS = int(os.environ.get("DY2STATIC_TEST_PROGRAMS", "40"))
NAMES = "abcd"

PRELUDE = """
class World:
    def __init__(self, rng):
        self.rng, self.log = rng, []
    def flip(self):
        self.log.append("flip")
        return self.rng.random() < 0.5 and len(self.log) < 400
    def see(self, value):
        self.log.append(repr(value))
        return value
    def risk(self):
        if self.rng.random() < 0.4:
            raise KeyError(len(self.log))
    def items(self):
        for i in range(self.rng.randrange(4)):
            yield self.see(i)
    def __enter__(self):
        return self.see(7)
    def __exit__(self, kind, error, trace):
        self.see(kind and issubclass(kind, KeyError))
        self.risk()
        return self.flip()
"""


class Writer:
    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.yields = self.rng.random() < 0.15
        self.jumps_in_finally = self.rng.random() < 0.15

    def name(self):
        return self.rng.choice(NAMES)

    def value(self, depth=2, walrus=True):
        if depth == 0 or self.rng.random() < 0.4:
            return self.rng.choice([self.name(), self.name(), str(self.rng.randrange(4))])
        x, y, z = (self.value(depth - 1, walrus) for _ in range(3))
        inner = self.value(depth - 1, walrus=False)
        forms = [
            f"({x} + {y})",
            f"w.see({x})",
            f"({x} and {y})",
            f"({x} or {y} or {z})",
            f"({x} if w.flip() else {y})",
            f"({x} < {y} <= {z})",
            f"(not {x})",
            f"sum([{x} + i for i in w.items() if {y}])",
            f"sum({x} for i in w.items())",
            f"(lambda k: {inner} + k)({x})",
        ]
        return self.rng.choice(forms + [f"({self.name()} := {x})"] * walrus)

    def test(self):
        return self.rng.choice(
            ["w.flip()", "w.flip()", f"w.flip() and {self.value(1)}", f"{self.value(1)} or w.flip()"]
        )

    def block(self, depth, jumps):
        lines = [line for _ in range(self.rng.randint(1, 3)) for line in self.statement(depth, jumps)]
        return [f"    {line}" for line in lines]

    def statement(self, depth, jumps):
        if depth == 0 or self.rng.random() < 0.45:
            return [self.simple(jumps)]

        def block(allowed=jumps):
            return self.block(depth - 1, allowed)

        def maybe(heading, allowed=jumps):
            return [heading, *block(allowed)] if self.rng.random() < 0.5 else []

        in_loop = [*jumps, "break", "continue"]
        in_finally = jumps if self.jumps_in_finally else []
        match self.rng.randrange(10):
            case 0 | 1 | 2:
                return [f"if {self.test()}:", *block(), *maybe(f"elif {self.test()}:"), *maybe("else:")]
            case 3:
                return [f"for {self.name()} in w.items():", *block(in_loop), *maybe("else:")]
            case 4:
                return [f"while ({self.test()}) and w.flip():", *block(in_loop), *maybe("else:")]
            case 5:
                leave = self.rng.choice(["break", "return a"] if "return" in jumps else ["break"])
                return ["while True:", f"    if not w.flip(): {leave}", *block(in_loop)]
            case 6:
                handler = self.rng.choice(["except KeyError:", "except (KeyError, NameError) as e:", "except:"])
                return ["try:", *block(), handler, *block(), *maybe("else:"), *maybe("finally:", in_finally)]
            case 7:
                return ["try:", *block(), "finally:", *block(in_finally)]
            case 8:
                return [self.rng.choice(["with w:", f"with w as {self.name()}, w:"]), *block()]
        patterns = self.rng.choice([("0 | 1", self.name()), ("2", "True"), (f"int({self.name()}) if w.flip()", "_")])
        cases = [f"    {line}" for pattern in patterns for line in (f"case {pattern}:", *block())]
        return [f"match {self.value(1)}:", *cases]

    def simple(self, jumps):
        if jumps and self.rng.random() < 0.3:
            jump = self.rng.choice(jumps)
            return f"return {self.value(1)}" if jump == "return" else jump
        forms = [f"{self.name()} = {self.value()}"] * 6 + [f"w.see({self.value()})"] * 3 + ["w.risk()"] * 2
        forms += [f"{self.name()} += {self.value(1)}", f"assert {self.test()}"] + [f"yield {self.name()}"] * self.yields
        return f"del {self.name()}" if self.rng.random() < 0.02 else self.rng.choice(forms)

    def program(self):
        body = [line for _ in range(2) for line in self.block(3, ["return"])]
        start = ["    c = 1", "    d = 2" if self.rng.random() < 0.7 else "    if w.flip(): d = 2"]
        return "\n".join([PRELUDE, "def f(w, a, b):", *start, *body, f"    w.see({self.name()})", ""])


class ForgetfulOperators(PythonOperators):
    """Keeps only the live variables after a statement, and between the passes of a loop."""

    def forget(self, state):
        if state:
            values = zip(state.names, state.getter())
            state.setter(tuple(v if name in state.live or v is UNBOUND else NO_VALUE for name, v in values))

    def convert_if(self, test, if_true, if_false, state):
        super().convert_if(test, if_true, if_false, state)
        self.forget(state)

    def convert_while(self, test, body, state, stop):
        super().convert_while(
            lambda: (test(), self.forget(state))[0], lambda: (body(), self.forget(state)), state, stop
        )

    def convert_for(self, iterable, body, state, stop):
        self.forget(state)
        super().convert_for(iterable, lambda item: (body(item), self.forget(state)), state, stop)


def outcome(function, world):
    try:
        result = function(world, 0, 3)
        result = list(result) if hasattr(result, "send") else result
    except Exception as error:
        result = type(error), error.args
    return result, world.log


@pytest.mark.filterwarnings("ignore::SyntaxWarning")
@pytest.mark.parametrize("seed", range(PROGRAMS))
def test_random_program_behaves_as_in_python(define, seed, monkeypatch):
    if seed % 2:  # small programs then take the ways that are meant for long ones
        monkeypatch.setattr("dy2static.transformers.jumps.MAX_DEPTH", 2)
        monkeypatch.setattr("dy2static.transformers.jumps.MAX_ARMS", 1)
    text = Writer(seed).program()
    namespace = define(text)
    function, world = namespace["f"], namespace["World"]
    for rewritten in (transform(function), rebind(function, ForgetfulOperators())):
        for run in range(25):
            assert outcome(rewritten, world(random.Random(run))) == outcome(function, world(random.Random(run))), text
