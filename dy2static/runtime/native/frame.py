"""What the function being generated has at hand: memory, a way to fail, calls to Python, and a count of its work."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence

from dy2static.ir.program import Constant, Op, Value
from dy2static.ir.types import Type
from dy2static.runtime.native import callbacks
from dy2static.runtime.native.emitter import Flag, Int, Val, Variable
from dy2static.runtime.native.expressions import held
from dy2static.runtime.native.marks import MARKS
from dy2static.runtime.native.support.layouts import Buffer
from dy2static.runtime.native.support.memory import LARGEST
from dy2static.runtime.native.tables import record_bytes
from dy2static.runtime.native.values import Array, Values, c_strides, write_record

FUEL = 1 << 20  # roughly the cycles between two polls
_LARGEST_ON_STACK, _STACK_BUDGET = 1024, 32 << 10


class Frame:
    def __init__(self, values: Values, context: Val) -> None:
        self.values, self.code, self.context = values, values.code, context
        self.escaping: set[Value] = set()  # arrays that must have an owner
        self.loops: list[set[Value]] = []  # for each open loop, the values that it defines
        self.inline_kernels = 0
        self.cycles = 0  # a rough count for the ops of the innermost open loop whose cost is known
        self._stack_left = _STACK_BUDGET
        self._fuel = Variable(self.code, "i64", FUEL)
        self._failed, self._raise = self.code.name(), self.code.name()
        self._site = Variable(self.code, "i64")
        self._failure_bytes = 0
        self._failure_records = Val(self.code, "ptr", self.code.name())

    def finish(self) -> None:
        """Emit the way out after a failure, up to the `ret`. The entry point then releases all memory."""
        code = self.code
        code.reserve(f"[{self._failure_bytes} x i8]", 16, self._failure_records.text)
        code.place(self._raise)
        code.call("i1", "call_python", self.context, self.values.table_start + self._site.value, self._failure_records)
        code.place(self._failed)

    @contextlib.contextmanager
    def hot_function(self) -> Iterator[Frame]:
        """The frame of a function that is called here, and gets all of LLVM's passes."""
        code, fuel = self.code, self._fuel.value
        succeeded, fuel_left = Variable(code, "i1", False), Variable(code, "i64")
        with code.outlined(is_hot=True) as outlined:
            inner = Frame(self.values, self.context)
            inner.escaping, inner.loops, inner._stack_left = self.escaping, self.loops, self._stack_left
            inner._fuel.value = fuel
            yield inner
            succeeded.value, fuel_left.value = True, inner._fuel.value
            code.return_()
            inner.finish()
        code.run(outlined.function, outlined.closure, 0, 0)
        self.leave_unless(succeeded.value)
        self._fuel.value = fuel_left.value
        self.cycles += inner.cycles

    def is_steady(self, array: Value | None) -> bool:
        """Whether an array holds the same on every iteration of the innermost open loop."""
        is_older = bool(self.loops) and array not in self.loops[-1]
        return array is not None and is_older and self.values.facts.aliases.is_immutable(array)

    # Failures and Python

    def fail_if(self, fails: Flag, op: Op, error: Callable[[], BaseException] | None = None) -> None:
        """Raise `error()` at the op's line, or by default what the op raises when the interpreter runs it."""
        if fails is False:
            return
        with self.code.when(fails, rarely=True):
            site: int
            if error:
                site = self.values.table.site(callbacks.raising(op, error), [], [])
            else:
                site = self._site_of(op, [], self._failure_records)
                self._failure_bytes = max(self._failure_bytes, sum(record_bytes(each.type) for each in op.operands))
            self._site.value = site
            self.code.leave(f"br label {self._raise}")

    def wraps(self, check: Op) -> bool:
        """Whether a negative index passes this check, and counts from the end."""
        return True

    def shares(self, items: Value) -> bool:
        """Whether other threads read this list too, so that references to its items must not be counted."""
        return False

    def release_gil(self) -> None:
        self.code.run("release_gil", self.context)

    def leave_unless(self, succeeded: Val) -> None:
        """After a call that sets an exception when it fails."""
        self.code.jump_if(~succeeded, self._failed, rarely=True)

    def evaluate_in_python(self, op: Op) -> None:
        if marks := MARKS.get():
            marks.before_python(self.code, op)
        size = max(sum(record_bytes(value.type) for value in values) for values in (op.operands, op.results))
        records = self.code.reserve(f"[{size} x i8]", 16)
        site = self.values.table_start + self._site_of(
            op, [callbacks.as_interpreted(r.type) for r in op.results], records
        )
        self.leave_unless(self.code.call("i1", "call_python", self.context, site, records))
        for result in op.results:
            self.values.read(result, records)
            records += record_bytes(result.type)

    def _site_of(self, op: Op, result_types: Sequence[Type], records: Val) -> int:
        passed = [operand for operand in op.operands if not isinstance(operand, Constant)]
        for operand in passed:
            write_record(self.code, held(self.values, operand), records)
            records += record_bytes(operand.type)
        return self.values.table.site(*callbacks.evaluating(op), result_types)

    def spend(self, cycles: Int) -> None:
        """Count work that is about to be done. If it may be long, the GIL is let go first."""
        if isinstance(cycles, int) and cycles < FUEL // 4:
            self.cycles += cycles
            return
        with self.code.when(self._burn(cycles), rarely=True):
            self.check_signals()

    def spent(self, cycles: Int) -> None:
        """Count work that is over, for the end of the iteration to see."""
        self._burn(cycles)

    def end_iteration(self) -> Val:
        """Whether it is time for `check_signals`."""
        return self._burn(self.cycles + 1)

    def _burn(self, cycles: Int) -> Val:
        self._fuel.value = fuel = self._fuel.value - (min(cycles, 2 * FUEL) if isinstance(cycles, int) else cycles)
        return fuel < 0

    def check_signals(self) -> None:
        """Let other threads run, and Ctrl-C through."""
        self._fuel.value = FUEL
        self.leave_unless(self.code.call("i1", "check_signals", self.context))

    # Memory

    def require_memory(self, pointer: Val, op: Op) -> Val:
        self.fail_if(pointer.equals(0), op, out_of_memory)
        return pointer

    def allocate(self, factors: Sequence[Int], op: Op, *, zeroed: bool = False) -> Val:
        """A buffer whose size in bytes is the product of `factors`."""
        size = self.code.product(factors, LARGEST)
        return self.require_memory(self.code.call("ptr", "allocate" + "_zeros" * zeroed, self.context, size), op)

    def release(self, owner: Val | None) -> None:
        if owner is not None:
            self.code.run("release", self.context, owner)

    def release_shared(self, owner: Val) -> None:
        """For a reference that is seldom the last."""
        count = owner[Buffer.REFERENCES]
        with self.code.when(count.equals(1), rarely=True):
            self.release(owner)
            self.code.leave(f"br label {(done := self.code.name())}")
        owner[Buffer.REFERENCES] = count - 1
        self.code.place(done)

    def new_array(self, value: Value, room: Sequence[Int] | None = None, *, zeroed: bool = False) -> Array:
        """Memory for an op's result. `room` is the shape to allocate, if that is not the result's own."""
        assert value.op is not None
        shape = tuple(room or self.values.shape(value))
        factors = [value.dtype.itemsize, *shape]
        size = math.prod(factor if isinstance(factor, int) else math.inf for factor in factors)
        if size <= min(_LARGEST_ON_STACK, self._stack_left) and value not in self.escaping and not zeroed:
            self._stack_left -= int(size)
            owner, data = None, self.code.reserve(f"[{size} x i8]", 32 if size >= 32 else 16)
        else:
            owner = self.allocate(factors, value.op, zeroed=zeroed)
            data = owner + Buffer.SIZE
        array = self.values.held[value] = Array(owner, data, shape, c_strides(shape, value.dtype.itemsize))
        return array


def out_of_memory() -> MemoryError:
    return MemoryError("Unable to allocate memory for an array of this size")
