"""For a profile: code that keeps the number of its running step in a word, which `sampling` reads.

A store would keep LLVM from vectorising a loop, and would slow a loop that does little on each line. Such a loop is one
step, as a kernel is. The time of a step goes to its costliest line, and its other lines count as fused with that.
"""

from __future__ import annotations

import collections
import contextlib
import contextvars
import itertools
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from dy2static.ir.analysis.aliases import is_loop
from dy2static.ir.analysis.queries import is_array
from dy2static.ir.program import Op, Role
from dy2static.runtime.native import fusion
from dy2static.runtime.native.emitter import WORD, Emitter, Field, Val
from dy2static.runtime.native.facts import Facts
from dy2static.runtime.native.schedule import Kernel
from dy2static.runtime.native.values import Values

STEP, STACK = Field(0), Field(128)  # on cache lines of their own
_SYMBOL = "profile_marks"
_COST_OF_MARK = 8  # additions, beside which a store is not noticed
_ITERATIONS = 16  # a guess, for a nested loop or an open length
_NEAR = 128 << 10  # bytes: less than any thread's stack, and more than native code takes of it


class Line(NamedTuple):
    file: str
    number: int
    function: str


class Step(NamedTuple):
    lines: tuple[Line, ...]  # the costliest first
    calls_python: bool = False


class Marks:
    """`steps` has the number of each. Number 0 is outside all of them."""

    def __init__(self) -> None:
        self.steps = {Step(()): 0}
        self.words = np.zeros(32, np.int64)
        self.running = self.words[STEP.offset // WORD :].data  # whose first item is the number of the running step
        self._latest: Step | None = None  # the one that the code being emitted has last stored
        self._unmarked: set[Op] = set()

    def number(self, step: Step) -> int:
        return self.steps.setdefault(step, len(self.steps))

    def begin(self, code: Emitter) -> None:
        code.symbol(_SYMBOL, self.words.ctypes.data)[STACK] = _stack_place(code) + _NEAR

    def before(self, values: Values, work: Op | Kernel, previous: Op | Kernel | None, *, is_whole: bool) -> None:
        """`previous` is the step before it in its block. `is_whole` is for a loop whose iterations run side by side."""
        ops = [op for nest in work.nests for op in nest.ops] if isinstance(work, Kernel) else [work]
        if ops[0] in self._unmarked:
            return
        costs = _costs(values, ops)
        if isinstance(work, Op) and is_loop(work) and (is_whole or _does_little_on_each_line(values, work)):
            self._unmarked.update(work.blocks[0].walk())
        elif ops[0].blocks and not is_loop(ops[0]):
            costs = collections.Counter(filter(None, [_line(ops[0])]))
        step = Step(tuple(line for line, _ in costs.most_common()))
        if step.lines and (previous is None or getattr(previous, "blocks", ()) or step != self._latest):
            self._store(values.code, step)
        self._latest = step

    def before_python(self, code: Emitter, op: Op) -> None:
        if line := _line(op):
            self._store(code, Step((line,), calls_python=True))
            self._latest = None

    def _store(self, code: Emitter, step: Step) -> None:
        """Only the calling thread is followed. The pool's threads, whose stacks are elsewhere, store to their own."""
        words = code.symbol(_SYMBOL)
        with code.region(_SYMBOL):
            depth = code.load("i64", words + STACK.offset, movable=True) - _stack_place(code)
            place = code.select(code.compare("ult", depth, 2 * _NEAR), words + STEP.offset, code.workspace("i64", -1))
            code.store(code.lift(self.number(step)), place, is_volatile=True)


MARKS = contextvars.ContextVar[Marks | None]("marks", default=None)  # set while code is generated for a profile


@contextlib.contextmanager
def uncounted(marks: Marks | None) -> Iterator[None]:
    """For compiling, in the middle of a step that then goes on."""
    running = marks.running if marks else [0]
    step, running[0] = running[0], 0
    try:
        yield
    finally:
        running[0] = step


def _stack_place(code: Emitter) -> Val:
    return code.convert("ptrtoint", code.workspace("i64", -1), "i64")


def _line(op: Op) -> Line | None:
    return Line(op.position.file, op.position.line, op.position.function) if op.position else None


def _costs(values: Values, ops: Iterable[Op]) -> collections.Counter[Line]:
    """An estimate for each line of these ops, of their blocks, and of the arrays that they compute on the way."""
    costs, seen = collections.Counter[Line](), set[Op]()
    pending = [(op, 1) for op in reversed(list(ops))]
    while pending:
        op, times = pending.pop()
        if op in seen:
            continue
        seen.add(op)
        if line := _line(op):
            costs[line] += times * _cost(op, values.facts)
        for value in op.operands:
            if value.op and (value in values.inlined or values.facts.is_view(value.op)):
                pending.append((value.op, times))
        pending += [(inner, times * (_ITERATIONS if is_loop(op) else 1)) for b in op.blocks for inner in b.ops]
    return +costs


def _cost(op: Op, facts: Facts) -> int:
    if facts.is_view(op):
        return 0
    arrays = filter(is_array, [*op.results, *(op.operands if fusion.runs_in_nest(op, facts) else ())])
    shapes = ([n if isinstance(n, int) else _ITERATIONS for n in array.tensor.shape] for array in arrays)
    return (fusion.cost(op, facts) or 1) * (1 if op.blocks else max(map(math.prod, shapes), default=1))


def _does_little_on_each_line(values: Values, loop: Op) -> bool:
    ops = list(loop.blocks[0].walk())
    if any(is_loop(op) or op.primitive.role is Role.HOST or fusion.runs_in_nest(op, values.facts) for op in ops):
        return False
    if any(is_array(result) and not values.facts.is_view(op) for op in ops for result in op.results):
        return False
    changes = len(list(itertools.groupby(filter(None, map(_line, ops)))))
    return sum(fusion.cost(op, values.facts) or 1 for op in ops) < _COST_OF_MARK * changes
