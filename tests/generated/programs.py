"""A Hypothesis strategy for NumPy functions with nested branches, loops, jumps, handlers, views and in-place writes.

Every name keeps one type, so each program should compile. Values stay small integers or exact binary fractions,
so results can be compared exactly and no branch hangs on rounding.
"""

from hypothesis import strategies as st

VECTORS = ("u", "v", "w")  # float64, of one length, and often views of one another
MATRICES = ("a", "b")
RAGGED = ("r",)  # float64, of any length
FLOATS = ("x", "y")
INTS = ("i", "j", "k")

HEADER = """\
import numpy as np
from tests.generated.helpers import bump, tame

def f(u, a, n, flag):
    v, w, b = u * 2, a[0], a.T.copy()
    r = u[1:]
    x, y = u[0], a[1, 1]
    i, j, k = int(n), 2, 0
    items, state = [x], {"sum": y, "row": v}
    counts = {}
"""
FOOTER = "    return v, w, b, r, x, y, i, j, k, items, counts, state\n"


class Writer:
    """Makes each choice with `draw`, so that Hypothesis can shrink a program."""

    def __init__(self, draw):
        self._draw = draw
        self._loops = 0
        self._uses_table = self.number(0, 7) == 7  # it is slow to compile

    def number(self, low, high):
        return self._draw(st.integers(low, high))

    def one(self, options):
        return options[self.number(0, len(options) - 1)]

    def fill(self, simple, compound=(), depth=0):
        """One of the templates, with an expression of the right type for each `<kind>`."""
        head, *rest = self.one([*simple, *compound] if depth else simple).split("<<")
        for part in rest:
            kind, tail = part.split(">>")
            head += getattr(self, kind)(max(depth - 1, 0)) + tail
        return head

    def index(self, depth):
        return self.fill(["0", "-1", "2", "i % 4", "j % 4 - 4", "k % 3"], ["<<integer>> % 4", "<<integer>> % 5"], depth)

    def integer(self, depth):
        compound = [
            "(<<integer>> + <<integer>>)",
            "(<<integer>> * <<integer>> % 7)",
            "(<<integer>> // 2 - 1)",
            "int(tame(<<scalar>>))",
            "int(<<vector>>.argmax())",
            "int((<<vector>> > <<scalar>>).sum())",
            "len(<<ragged>>)",
            "min(<<integer>>, <<integer>>)",
            "(<<integer>> if <<test>> else <<integer>>)",
            "(<<integer>> or <<integer>>)",
        ]
        return self.fill([*INTS, "1", "3", "len(items)"], compound, depth)

    def scalar(self, depth):
        compound = [
            "<<vector>>[<<index>>]",
            "<<matrix>>[<<index>>, <<index>>]",
            "<<ragged>>.sum()",
            "<<vector>>.max()",
            "(<<vector>> @ <<vector>>)",
            "(<<scalar>> - <<scalar>>)",
            "(<<scalar>> * <<integer>>)",
            "max(<<scalar>>, <<scalar>>)",
            "(<<scalar>> if <<test>> else <<scalar>>)",
            "sum((e for e in <<ragged>> if e > <<scalar>>), x)",
        ]
        return self.fill([*FLOATS, "items[-1]", "state['sum']"], compound, depth)

    def view(self, depth):
        compound = [
            "<<view>>[::-1]",
            "<<matrix>>[<<index>>]",
            "<<matrix>>[:, <<index>>]",
            "<<matrix>>[::-1, <<index>>]",
            "(<<view>> if <<test>> else <<view>>)",
            "bump(<<view>>, <<scalar>>)",
        ]
        return self.fill([*VECTORS, "state['row']"], compound, depth)

    def vector(self, depth):
        compound = [
            "tame(<<vector>> + <<vector>>)",
            "tame(<<vector>> * <<scalar>>)",
            "tame(<<matrix>> @ <<vector>>)",
            "tame(<<matrix>>.sum(axis=0))",
            "<<matrix>>.max(axis=1)",
            "tame(np.cumsum(<<vector>>))",
            "np.where(<<vector>> > <<scalar>>, <<vector>>, <<vector>>)",
            "<<vector>>.copy()",
            "<<vector>>[[<<index>>, 1, <<index>>, 3]]",
            "np.roll(<<vector>>, <<integer>>)",
        ]
        return self.view(depth) if not depth or self.number(0, 1) else self.fill([], compound, depth)

    def matrix(self, depth):
        compound = [
            "<<matrix>>.T",
            "<<matrix>>[::-1]",
            "tame(<<matrix>> - <<vector>>)",
            "tame(np.outer(<<vector>>, v))",
        ]
        return self.fill(MATRICES, compound, depth)

    def ragged(self, depth):
        compound = [
            "<<vector>>[<<integer>> :]",
            "<<ragged>>[: <<integer>>]",
            "<<vector>>[<<integer>> : <<integer>> : -1]",
            "<<ragged>>[::2]",
            "v[<<vector>> > <<scalar>>]",
            "np.concatenate([<<ragged>>[:3], <<vector>>])",
            "np.array(items[-3:])",
        ]
        return self.fill([*RAGGED, *VECTORS], compound, depth)

    def test(self, depth):
        simple = ["<<scalar>> > <<scalar>>", "<<integer>> < <<integer>>", "flag", "u[1] > 0", "<<integer>> % 2"]
        compound = [
            "(<<test>> and <<test>>)",
            "(<<test>> or <<test>>)",
            "(not <<test>>)",
            "<<scalar>> <= <<scalar>> < <<scalar>>",
            "(<<vector>> > <<scalar>>).any()",
        ]
        return f"({self.fill(simple, compound, depth)})"

    def action(self):
        assignments = [
            f"{self.one(VECTORS)} = <<vector>>",
            f"{self.one(MATRICES)} = <<matrix>>",
            f"{self.one(FLOATS)} = tame(<<scalar>>)",
            f"{self.one(INTS)} = <<integer>> % 9",
            "r = <<ragged>>",
            "u, v, w = v, w, u",
            "a, b = b, a",
            "items.append(tame(<<scalar>>))",
            "items[0] = items.pop() if len(items) > 1 else y",
            "state['sum'] = tame(state['sum'] + <<scalar>>)",
            "state['row'] = <<vector>>",
            "items += [x] if <<test>> else [y, x]",
            *["counts[<<integer>> % 3] = counts.get(<<integer>>, 0) + 1"] * self._uses_table,
        ]
        writes = [
            "<<view>>[<<index>>] = tame(<<scalar>>)",
            "<<view>>[:] = <<vector>>",
            "<<view>>[1:] = <<vector>>[:-1]",
            "<<view>>[1:] -= <<vector>>[:-1]",
            "<<view>>[<<vector>> > <<scalar>>] = tame(<<scalar>>)",
            "<<view>>[[<<index>>, 1]] += 1",
            "<<matrix>>[<<index>>] = <<vector>>",
            "<<matrix>>[1:, :-1] = <<matrix>>[:-1, 1:]",
            "r[<<integer>> :] = tame(<<scalar>>)",
            "m = <<vector>> > 0; u[m] = tame(u[m] + v[m])",
            f"{self.one(VECTORS)} += <<vector>> > 0",
            f"{self.one(VECTORS)} -= 1 if <<test>> else <<vector>> > 0",
            f"{self.one(MATRICES)}[...] = tame(<<matrix>> + <<matrix>>)",
        ]
        return self.fill([], assignments + writes, depth=3)

    def jump(self, in_loop):
        leaving = [FOOTER.strip(), "raise ValueError('stop')"]
        return self.one(["break", "continue", "break", "continue", *leaving] if in_loop else leaving[:1] * 3 + leaving)

    def block(self, depth, in_loop):
        return [line for _ in range(self.number(1, 4)) for line in self.statement(depth, in_loop)]

    def nested(self, depth, in_loop):
        return [f"    {line}" for line in self.block(depth - 1, in_loop)]

    def statement(self, depth, in_loop):
        kind = self.number(0, 10) if depth else self.number(0, 4)
        if kind < 4:
            return [self.action()]
        if kind == 4:
            return [f"if {self.test(1)}:", f"    {self.action()}", f"    {self.jump(in_loop)}"]
        if kind < 7:
            lines = [f"if {self.test(2)}:", *self.nested(depth, in_loop)]
        elif kind < 9:
            heads = [
                "for k in range(<<integer>> % 5):",
                "for j in range(5):",
                "for i in range(2):",
                "for j in range(<<integer>> % 7, 0, -2):",
                "for x in <<ragged>>:",
                "for k, w in enumerate(<<matrix>>):",
                "for y, v in zip(reversed(r), b):",
            ]
            lines = [self.fill([], heads, depth=2), *self.nested(depth, True)]
        elif kind == 10:
            handler = f"except {self.one(['IndexError', 'ValueError', '(IndexError, ValueError)'])}:"
            lines = ["try:", *self.nested(depth, in_loop), handler, *self.nested(1, in_loop)]
        else:
            self._loops += 1
            fuel = f"fuel{self._loops}"
            head = [f"{fuel} = 0", f"while {fuel} < 4 and {self.test(1)}:", f"    {fuel} += 1"]
            lines = [*head, *self.nested(depth, True)]
        return [*lines, "else:", *self.nested(depth, in_loop)] if self.number(0, 2) == 2 else lines


@st.composite
def sources(draw):
    body = Writer(draw).block(depth=draw(st.sampled_from([2, 2, 2, 3])), in_loop=False)
    return HEADER + "".join(f"    {line}\n" for line in body) + FOOTER
