"""Seeded functions of two vectors, a matrix and a float, with control flow, views, aliases, lists and writes."""

import random
import runpy

import numpy as np

HEADER = """
import numpy as np

def program(a, b, m, s):
    c, t, rows, numbers, i = np.cos(a), s * b[0], [np.sin(b)], [s], 0
"""
RESULT = "a @ np.sin(b + c) + np.cos(m).sum() * s + t + np.sin(np.stack(rows)).sum() + sum(numbers)"


class Writer:
    def __init__(self, seed):
        self.pick = random.Random(seed).choice
        self.loops = 0

    def fill(self, *templates, depth=2):
        parts = self.pick(templates).split("$")
        makers = {
            "N": lambda: self.pick("abc"),
            "I": lambda: self.pick(["0", "2", "-1", "i % 4", "np.argmax(np.sin(a * 9 + np.arange(4)))"]),
            "P": self.place,
            "V": lambda: self.vector(depth - 1),
            "S": lambda: self.scalar(depth - 1),
            "T": lambda: f"np.sin(7 * {self.scalar(0)}) > {self.pick([-0.31, 0.11, 0.43])}",
        }
        return parts[0] + "".join(makers[part[0]]() + part[1:] for part in parts[1:])

    def place(self):
        return self.fill("$N", "$N", "$N", "$N[::-1]", "m[$I]", "m[:, $I]", "m.reshape(-1)[2:10:2]", "rows[-1]")

    def vector(self, depth):
        if depth <= 0:
            return self.place()
        return self.fill(
            *("np.sin($V + $V)", "np.tanh($V * $S)", "np.cos($V * $V)", "np.tanh(m @ $V)", "$P[[1, 1, 3, 0]]"),
            *("np.where(np.sin(9 * $P) > 0.1, $V, $S)", "np.stack([$S, 0.3, $S, s])", "np.sin(np.cumsum($V))"),
            *("np.concatenate([$V[1:], $V[:1]])", "(m * $V).mean(0)", "np.diagonal(m).copy()", "$P"),
            depth=depth,
        )

    def scalar(self, depth):
        if depth <= 0:
            return self.fill("s", "t", "$N[$I]", "m[$I, 1]", "numbers[-1]")
        return self.fill(
            *("np.sin($S * $S)", "np.tanh($V @ $V)", "$V.mean()", "np.cos($P[: i % 4].sum())", "($S if $T else $S)"),
            "np.sin(a[np.sin(9 * a) > 0.1].sum())",
            depth=depth,
        )

    def statement(self):
        return self.fill(
            *("$N = $V", "$N = $V", "$N = np.sin($V)", "s = $S", "t = $S", "m = np.sin(m + np.outer($V, $V))"),
            *("a, b = b, a", "c = $P if $T else $P", "$N[$I] = $S", "$N[...] = $V", "$N *= np.cos($V)", "$N -= $S / 3"),
            *("$P[1:] = $V[:-1]", "m[$I] = $V", "m[:2] *= np.cos($V)", "$P[[0, 2, 0]] = $V[1:]", "$N[a > 0.53] = $S"),
            *("np.add.at($P, [1, 1], $S / 4)", "rows.append($V)", "rows[0] = $V", "numbers.append($S)"),
            *("numbers[0] *= $S", "t = numbers.pop() if len(numbers) > 1 else t"),
            *("numbers = [*numbers[-2:], $S]", "rows = [$V, rows[-1]] if $T else rows"),
            depth=3,
        )

    def block(self, depth, *, in_loop=False):
        lines = []
        for _ in range(self.pick([3, 4, 5] if depth == 2 else [1, 2, 3])):
            kind = self.pick(["plain", "plain", "plain", "if", "for", "while", "jump"] if depth else ["plain"])
            if kind == "plain":
                lines.append(self.statement())
            elif kind == "jump":
                lines += [
                    self.fill("if $T:"),
                    "    " + self.pick(["break", "continue"] * in_loop + ["return t * a[1]"]),
                ]
            elif kind == "if":
                for heading in (self.fill("if $T:"), "else:")[: self.pick([1, 2])]:
                    lines += [heading, *indented(self.block(depth - 1, in_loop=in_loop))]
            else:
                lines += [*self.loop_heading(kind), *indented(self.block(depth - 1, in_loop=True))]
        return lines

    def loop_heading(self, kind):
        if kind == "for":
            return [self.fill("for i in range(int(abs(np.sin($S + 0.1)) * 3.7)):", depth=1)]
        self.loops += 1
        n = f"n{self.loops}"
        return [f"{n} = 0", self.fill(f"while {n} < 3 and ({n} < 1 or $T):"), f"    {n} += 1"]


def indented(lines):
    return [f"    {line}" for line in lines]


def random_program(seed, folder):
    """The function, and arguments for it."""
    path = folder / f"program_{seed}.py"
    path.write_text(HEADER + "\n".join(indented([*Writer(seed).block(2), f"return {RESULT}"])))
    rng = np.random.default_rng(seed)
    args = rng.uniform(-1, 1, 4), rng.uniform(-1, 1, 4), rng.uniform(-1, 1, (4, 4)), np.float64(rng.uniform(-1, 1))
    return runpy.run_path(str(path))["program"], args
