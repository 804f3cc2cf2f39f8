"""Seeded random functions that mix control flow, indexing, masks, views and writes."""

import random

import numpy as np

VECTORS, INTS = ["a", "b", "u", "v"], ["i", "j", "k"]

EXPRESSIONS = {
    "I": [
        *INTS * 3,
        *["0", "1", "2", "-1", "3", "len({V})", "len({V})", "({I} + {I})", "({I} - {I})", "({I} + 1)", "({I} - 1)"],
        *["min({I}, {I})", "max({I}, {I})", "({I} // 2)", "({I} % 3)", "({I} * 2)", "({I} % len({V}))", "abs({I})"],
        *["int({V}.argmax())", "int(p[{I}])", "int({M}.sum())", "({I} if {B} else {I})", "({I} // 3)"],
    ],
    "F": [
        *["s", "s", "t", "1.0", "-2.0", "0.0", "{V}[{I}]", "{V}[{I}]", "{A}.sum()", "({F} + {F})", "({F} / 4)"],
        *["{V}[{M}].sum()", "({F} * 1.0)", "w[{I}][{I}]", "np.tanh({F})", "{A}.max()", "np.array([{F}, {F}])[1]"],
    ],
    "B": [
        *["{I} < {I}", "{I} >= {I}", "{I} == {I}", "{I} != {I}", "{F} > {F}", "flag", "flag", "not ({B})"],
        *["({B} and {B})", "({B} or {B})", "0 <= {I} < len({V})", "{M}.any()"],
    ],
    "V": [*VECTORS * 4, "({V} + {V})", "({V} * {F})", "{V}.copy()", "np.sin({V})", "{V}[::-1]", "w[{I}]", "({V} ** 2)"],
    "A": [
        *["{V}", "{V}[{I}:]", "{V}[:{I}]", "{V}[{I}:{I}]", "{V}[{M}]", "{V}[p]", "{V}[p][p > {I}]", "({A} + {A})"],
        *["{V}[np.arange({I})]", "{V}[1:] - {V}[:-1]", "np.ones(abs({I}))", "{V}[p % len({V})]", "w.T.reshape(-1)"],
    ],
    "M": ["m", "m", "({V} > {F})", "(~m)"],
}
STATEMENTS = [
    *["{i} = {I}", "{i} += 1", "{i} -= 1", "s = np.float64({F})", "t += {F}", "flag = bool({B})", "{v} = {V}"],
    *["{v} += {V}", "{v}[{I}] = {F}", "{v}[{I}:] = {F}", "{v}[m] = {v}[m] * 0.5 + {v}[m]", "{v}[{M}] += {F}"],
    *["{v}, {v} = {v}, {v}", "m = {M}", "m &= {M}", "r = {A}", "r = r[r > {F}]", "t += r.sum()", "w[{I}] = {V}"],
    *[
        "w[w > {F}] *= 0.5",
        "u = w[{M}].sum(axis=0)",
        "v = w.T.reshape(-1)[: len(a)]",
        "u = w[:, {I}]",
        "p[{I}] = {I} % 4",
    ],
    *[
        "late = {V}",
        "t += late[0]",
        "r = np.zeros({I} % 5)",
        "r = {V}[{I} :: {I}]",
        "r = r[1:] + r[:-1]",
        "t += len(r)",
    ],
    *[
        "r = np.sort(r)",
        "u = {V}[np.argsort({V})]",
        "assert {B}",
        "{v}[[{I}, {I}]] = {F}",
        "r += {A}",
        "t += w[{I}:, :{I}].sum()",
    ],
    *["for i in range(1, len(u)): u[i] = u[i - 1] * 0.5 + {F}", "for j in range(len(a)): w[0, 0] += a[j] * {F}"],
    *["for k in range(len(v) - 2, -1, -1): v[k] += v[k + 1]", "r = u[m] - v[m]; u[m] = r * 2; m[m] = r > {F}"],
    *["for j in range({I} % 6): u[j + i] += v[2 * j - k]", "for j in range(i, len(r)): t += r[j] * a[len(r) - j]"],
    *["kept.append({V})", "kept[-1][0] = {F}", "{v} = kept[0]", "r = np.concatenate([r[:3], {A}])", "r *= 0.5"],
]
JUMPS = ["break", "continue", "return s, t, i, j, k, u, r", "raise ValueError('stop')"]
LOOPS = [
    "range({I} % 7)",
    "range(len({V}))",
    "range(1, len({V}) - 1)",
    "range(min({I}, 5), -1, -1)",
    "range(3)",
    "range(1)",
    "range(len(r))",
]


class _Writer:
    def __init__(self, seed):
        self.random, self.loops = random.Random(seed), 0

    def fill(self, template, depth=2):
        text, *rest = template.split("{")
        for part in rest:
            kind, tail = part.split("}")
            choices = {"i": INTS, "v": VECTORS}.get(kind) or EXPRESSIONS[kind]
            if depth <= 0:
                choices = [choice for choice in choices if "{" not in choice] or choices[:1]
            text += self.fill(self.random.choice(choices), depth - 1) + tail
        return text

    def block(self, depth, *, in_loop):
        lines = []
        for _ in range(self.random.randint(1, 3) + 2 * (depth == 2)):
            kind = self.random.choice(["plain"] * 4 + ["if", "if", "for", "while"] * bool(depth) + ["jump"])
            if kind == "plain":
                lines.append(self.fill(self.random.choice(STATEMENTS)))
            elif kind == "jump":
                lines.append(f"if {self.fill('{B}')}: {self.random.choice(JUMPS[0 if in_loop else 2 :])}")
            elif kind == "if":
                for heading in (f"if {self.fill('{B}')}:", "else:")[: self.random.randint(1, 2)]:
                    lines += [heading, *self.indented(depth, in_loop=in_loop)]
            else:
                lines += [*self.loop_heading(kind), *self.indented(depth, in_loop=True)]
        return lines

    def loop_heading(self, kind):
        if kind == "for":
            return [self.fill(f"for {{i}} in {self.random.choice(LOOPS)}:")]
        self.loops += 1
        count = f"count{self.loops}"
        test = self.fill(self.random.choice(["len({V})", "5 and {B}", "min({I}, 6)"]))
        return [f"{count} = 0", f"while {count} < {test}:", self.fill(f"    {{i}} = {count}"), f"    {count} += 1"]

    def indented(self, depth, *, in_loop):
        return [f"    {line}" for line in self.block(depth - 1, in_loop=in_loop)]


def source_of(seed):
    lines = [
        "i, j, k, flag, s, t = int(p[0]), int(p[1]), 1, bool(p[2] > 0), a.sum(), b.sum()",
        "u, v, r, m, kept = a + 1, np.zeros(len(a)), b.copy(), a > 0, [a * 2]",
        "if flag: late = a - b",
        *_Writer(seed).block(2, in_loop=False),
        "return s, t, i, j, k, u, r",
    ]
    return "import numpy as np\n\ndef function(a, b, w, p):\n" + "".join(f"    {line}\n" for line in lines)


def arguments_of(seed, length):
    rng = np.random.default_rng(seed)
    a, b, w = (rng.integers(-4, 5, shape) / 2 for shape in (length, length, (length, length)))
    return [a, b, w, rng.integers(-1, 4, 3)]
