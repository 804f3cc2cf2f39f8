"""The positions of a mask's true elements, in memory that follows their number rather than the mask's size."""

from __future__ import annotations

from collections.abc import Sequence

from dy2static.ir.program import Op
from dy2static.runtime.native import arithmetic
from dy2static.runtime.native.emitter import WORD, Emitter, Int, Val, Variable
from dy2static.runtime.native.expressions import Node
from dy2static.runtime.native.frame import Frame, out_of_memory
from dy2static.runtime.native.kernels.points import Point
from dy2static.runtime.native.support.layouts import Buffer
from dy2static.runtime.native.values import Array

_FIRST_ROOM = 2_000_000  # positions
_AHEAD = 1 << 18  # more than a block of a loop nest can add
_MOST_SLACK = 4  # times the positions, for which there may be room
_LEAST_TRIMMED = 4096  # positions for which there is room


class Compress:
    """Appends the coordinates of the points where `node` holds to the results of a `nonzero`, or else `elements`."""

    LANES = 8  # also the room that is kept beyond the last position, since whole vectors are stored
    BLOCK = 1024  # steps of a loop nest between two looks at the room that is left

    def __init__(self, frame: Frame, op: Op, node: Node, elements: Sequence[Node], points: Int) -> None:
        self._elements = elements
        self._frame, self._code, self._op, self._node, self._points = frame, frame.code, op, node, points
        code, room = frame.code, frame.code.minimum(points, _FIRST_ROOM)
        self.may_grow = not isinstance(points, int) or points > _FIRST_ROOM
        self._first = [frame.new_array(result, [room + self.LANES]) for result in op.results]
        self._owners = [Variable(code, "ptr", array.owner) for array in self._first if array.owner is not None]
        self._count, self._room = Variable(code, "i64", 0), Variable(code, "i64", room)
        self._has_failed = Variable(code, "i1", False)

    def absorb(self, point: Point) -> None:
        code, (mask,), lanes = self._code, point[self._node], min(point.lanes, self.LANES)
        count, outputs = self._count.value, [array.data for array in self._first]
        if self.may_grow:
            outputs = [owner.value + Buffer.SIZE for owner in self._owners]
        if point.has_idle_lanes:
            mask &= point.inside()
        if self._elements:
            self._move_elements(point, mask, outputs)
            return
        for first in range(0, point.active, lanes):
            part = arithmetic.shuffle(code, mask, None, range(first, first + lanes))
            bits = code.convert("zext", code.convert("bitcast", part, f"i{lanes}"), "i64")
            for axis, output in enumerate(outputs):
                start = point.coordinates.get(axis, 0) + first * (axis == point.axis)
                (coordinates,) = arithmetic.splat(code, (code.lift(start),), lanes)
                if axis == point.axis:
                    row = code.load(f"<{lanes} x i8>", code.constant_bytes(_SET_BITS) + bits * self.LANES)
                    coordinates += code.convert("zext", row, coordinates.type)
                code.store(coordinates, output + count * WORD)
            count += code.intrinsic("i64", "ctpop.i64", bits)
        self._count.value = count

    def _move_elements(self, point: Point, mask: Val, outputs: Sequence[Val]) -> None:
        code, count = self._code, self._count.value
        bits = code.convert("zext", code.convert("bitcast", mask, f"i{point.lanes}"), "i64")

        def among_first(lanes: int) -> Val:
            return code.intrinsic("i64", "ctpop.i64", bits if lanes == point.lanes else bits & (2**lanes - 1))

        with code.when(point.lanes == 1 or bits.differs(0)):  # so that a sparse mask leaves most elements unread
            for node, output in zip(self._elements, outputs):
                size = node.dtype.itemsize
                lanes = min(point.lanes, 4 * self.LANES // size)
                for first in range(0, point.active, lanes):
                    (part,) = arithmetic.take(code, point[node], range(first, first + lanes))
                    if lanes > 1:
                        part = _packed(code, part, code.binary("lshr", bits, first) & (2**lanes - 1), size)
                    code.store(part, output + (count + among_first(first) if first else count) * size)
        self._count.value = count + among_first(point.lanes)

    def flush(self, lanes: int | None) -> None:
        """Make room for another block."""
        code, room = self._code, self._room.value
        if self.may_grow:
            with code.when((room < self._points) & (self._count.value + _AHEAD > room), rarely=True):
                self._move_to(code.minimum(room * _MOST_SLACK, self._points))

    def finish(self) -> None:
        """Give the results their length, and give back most of the room that they do not use."""
        frame, code, count = self._frame, self._code, self._count.value
        may_move = self.may_grow or (isinstance(self._points, int) and self._points >= _LEAST_TRIMMED)
        if may_move:
            with code.when((self._room.value >= _LEAST_TRIMMED) & (count * _MOST_SLACK < self._room.value)):
                self._move_to(count)
            frame.fail_if(self._has_failed.value, self._op, out_of_memory)
        for axis, (result, array) in enumerate(zip(self._op.results, self._first)):
            owner = self._owners[axis].value if may_move else None
            data = array if owner is None else Array(owner, owner + Buffer.SIZE, (), array.strides)
            frame.values.held[result] = data._replace(shape=(count,))

    def _move_to(self, room: Int) -> None:
        """A loop nest cannot stop, so without memory it starts again at the front, and fails afterwards."""
        code = self._code
        for owner, result in zip(self._owners, self._op.results):
            sizes = (length * result.dtype.itemsize for length in (self._count.value, room + self.LANES))
            moved = code.call("ptr", "resize", self._frame.context, owner.value, *sizes)
            owner.value = code.select(moved.equals(0), owner.value, moved)
            self._has_failed.value |= moved.equals(0)
        self._count.value = code.select(self._has_failed.value, 0, self._count.value)
        self._room.value = code.select(self._has_failed.value, self._room.value, room)


def _packed(code: Emitter, vector: Val, bits: Val, size: int) -> Val:
    """The lanes whose bits are set, and then anything. LLVM makes one permutation of this where the CPU has it."""
    count = arithmetic.lane_count((vector,)) * size // 4
    words = code.convert("bitcast", vector, f"<{count} x i32>")
    row = code.load(f"<{count} x i8>", code.constant_bytes(_SET_BITS if size == 4 else _SET_PAIRS) + bits * 8)
    picks = code.pure(words.type, f"freeze {(wide := code.convert('zext', row, words.type))}", wide)
    chosen = []
    for lane in range(count):
        pick = arithmetic.shuffle(code, picks, None, [lane])
        chosen.append((code.pure("i32", f"extractelement {words}, {pick}", words, pick),))
    return arithmetic.assemble(code, chosen, count)[0]


# For each byte, the positions of its set bits.
_SET_BITS = b"".join(bytes(bit for bit in range(8) if byte >> bit & 1).ljust(8, b"\0") for byte in range(256))
_SET_PAIRS = b"".join(bytes(bit for bit in range(8) if four >> bit // 2 & 1).ljust(8, b"\0") for four in range(16))
