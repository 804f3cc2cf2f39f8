"""Rewrites ops as the simpler ones that loop nests are made of, so that they fuse with their neighbours.

Before:  concatenate([a, b]); m @ v      After:  c = empty(n + k); c[:n] = a; c[n:] = b; (m * v).sum(axis=1)
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from dy2static.common.optimizations import is_on
from dy2static.ir import primitives
from dy2static.ir.analysis.aliases import Aliases
from dy2static.ir.analysis.queries import elementwise_steps, is_array, number, operands_if
from dy2static.ir.builder import Builder, constant
from dy2static.ir.folding import IN_C_LIBRARY
from dy2static.ir.passes.dead_code import remove_dead_code
from dy2static.ir.program import Block, Constant, Op, Primitive, Program, Role, Value
from dy2static.ir.types import FLOAT64, INT64, Dim, Kind, TensorType
from dy2static.runtime.native import arithmetic, flattening, stencils, thinning
from dy2static.runtime.native import math as formulas
from dy2static.runtime.native.borders import border_boxes, overwritten_interiors
from dy2static.runtime.native.facts import Facts, split_axes
from dy2static.runtime.native.halos import share_rolls
from dy2static.runtime.native.row_blocks import take_rows_in_blocks
from dy2static.runtime.native.support.layouts import Order
from dy2static.runtime.native.support.memory import UNTOUCHED_ZEROS_FROM

LONGEST_FUSED_PACK = 8
_SMALL_PRODUCT = 2048  # multiplications, up to which a call to BLAS costs more than it saves
_SMALL_MATRIX = 32  # elements
_FLOATS = TensorType(FLOAT64), TensorType(FLOAT64, kind=Kind.PYTHON)
_MOST_FOLDED = 4  # results of one function that are worth a test each
_COSTLY_MASK = 8  # additions
_WORTH_PACKING = 8  # uses of a strided vector, from which it is copied first


def _raise_for_index(_holds: Any, index: Any, length: Any, *, axis: int) -> None:
    primitives.check_index.evaluate(index, length, axis=axis)


check_indices = Primitive("check_indices", Role.CHECK, None, _raise_for_index, None)  # (holds, indices, length)
zeros = replace(primitives.full, name="zeros")  # which the allocator can provide
snapshot = replace(primitives.copy)  # never fused into what reads it


def lower(program: Program, orders: Mapping[Value, Order], *, inputs_overlap: bool) -> Facts:
    """Rewrite `program` in place. `orders` has an entry for each array input."""
    if is_on("halos") and any(op.primitive is primitives.concatenate for op in program.body.walk()):
        share_rolls(program, Aliases(program, inputs_overlap=inputs_overlap))
        remove_dead_code(program)
    has_products = any(op.primitive is primitives.matmul for op in program.body.walk()) and is_on("row_blocks")
    if has_products and take_rows_in_blocks(program, Facts(program, orders, inputs_overlap=inputs_overlap)):
        remove_dead_code(program)
    if is_on("compress_at_once") and any(op.primitive is primitives.nonzero for op in program.body.walk()):
        thinning.compress_at_once(program, Facts(program, orders, inputs_overlap=inputs_overlap))
    if flattening.has_divided_indices(program):
        flattening.index_flatly(program, Facts(program, orders, inputs_overlap=inputs_overlap))
        remove_dead_code(program)
    _Lowering(program, Facts(program, orders, inputs_overlap=inputs_overlap)).block(program.body)
    facts = Facts(program, orders, inputs_overlap=inputs_overlap)
    for op in program.body.walk():
        if op.primitive is primitives.dim:
            _read_length_at_source(op, facts)
    return facts


def _read_length_at_source(op: Op, facts: Facts) -> None:
    """Then asking for a length does not make anything compute the array."""
    length = facts.shape(op.operands[0])[op.attrs["axis"]]
    if isinstance(length, tuple):
        op.operands, op.attrs = [length[0]], {"axis": length[1]}
    else:
        op.primitive, op.attrs = primitives.cast, {"dtype": INT64}
        op.operands = [constant(length) if isinstance(length, int) else length]


def _perhaps_escaping(program: Program) -> set[Value]:
    """The values whose memory may reach anything but an op that only reads it."""
    escaping = {value for block in program.blocks for value in block.yields}
    for op in reversed(list(program.body.walk())):
        is_plain_view = op.primitive.role is Role.VIEW and op.result not in escaping
        if not is_plain_view and op.primitive.role not in (Role.PURE, Role.CHECK) and op.primitive.name != "write":
            escaping.update(op.operands)
    return escaping


class _Lowering:
    def __init__(self, program: Program, facts: Facts) -> None:
        self._facts, self._op = facts, Op(primitives.undefined, (), {}, ())
        self._builder = Builder(program, lambda: self._op.position)
        self._emit, self._lengths = self._builder.emit, self._builder.dims
        self._escaping, self._folded = _perhaps_escaping(program), program.folded
        self._interiors: dict[Value, list[range]] = {}
        self._rules: dict[Primitive, Callable[[Op], bool]] = {
            primitives.check: self._check,
            primitives.check_index: self._check_index,
            primitives.concatenate: self._concatenate,
            primitives.copy: self._border_only,
            primitives.elementwise: self._elementwise,
            primitives.full: self._full,
            primitives.host: self._host,
            primitives.matmul: self._matmul,
            primitives.nonzero: self._nonzero,
            thinning.compress: self._nonzero,
            primitives.pack: self._pack,
            primitives.reshape: self._reshape,
            primitives.scatter: self._scatter,
            primitives.write: self._write,
        }

    def block(self, block: Block) -> None:
        if is_on("borders"):
            self._interiors |= overwritten_interiors(block, self._facts)
        ops, block.ops = block.ops, []
        with self._builder.inside(block):
            for op in ops:
                for inner in op.blocks:
                    self.block(inner)
                self._op = op
                if op.primitive not in self._rules or not self._rules[op.primitive](op):
                    block.ops.append(op)

    def _take_over(self, op: Op, value: Value) -> bool:
        """Let the op that has just made `value` give `op`'s result instead."""
        assert value.op is not None
        op.result.op, value.op.results = value.op, op.results
        return True

    def _apply(self, function: str, *operands: Value) -> Value:
        return self._emit(primitives.elementwise, *operands, function=function)

    def _check(self, op: Op) -> bool:
        """A float that is small is neither NaN nor infinite, so `int(x)` needs those tests only where it fails."""
        ops, (size, bound) = self._builder.open_blocks[-1].ops, operands_if(op.operands[0], "less") or (None, None)
        if size is None or bound is None or number(bound) is None or not operands_if(size, "absolute"):
            return False
        (x,), implied = operands_if(size, "absolute"), list[Op]()
        for earlier in reversed(ops):
            if earlier.primitive.role is Role.PURE:
                continue
            test = earlier.operands[0] if earlier.primitive is primitives.check else op.operands[0]
            differing = [value if number(value) is None else number(value) for value in operands_if(test, "not_equal")]
            if list(operands_if(test, "equal")) != [x, x] and differing != [size, math.inf]:
                break
            implied.insert(0, earlier)
        if not implied:
            return False
        ops[:] = [earlier for earlier in ops if earlier not in implied]
        self._builder.append(primitives.if_, op.operands[:1], [], [Block(), Block(ops=[*implied, op])])
        return True

    def _check_index(self, op: Op) -> bool:
        index, length = op.operands
        if not is_array(index):
            return False
        # The sign bit of either term says that an index is outside, and `or` is the cheapest fold.
        last = self._apply("subtract", length, constant(1))
        outside = self._apply("bitwise_or", self._apply("add", index, length), self._apply("subtract", last, index))
        signs = self._emit(primitives.reduce, outside, function="bitwise_or", axes=tuple(range(index.tensor.ndim)))
        holds = self._apply("greater_equal", signs, constant(0))
        self._builder.append(check_indices, [holds, index, length], [], **op.attrs)
        self._builder.open_blocks[-1].ops[-1].intercepts = op.intercepts
        offset = self._apply("bitwise_and", self._apply("right_shift", index, constant(63)), length)
        return self._take_over(op, self._apply("add", index, offset))

    def _concatenate(self, op: Op) -> bool:
        (total, *parts), axis = op.operands, op.attrs["axis"]
        lengths = self._lengths(parts[0])
        lengths[axis] = total
        self._take_over(op, self._emit(primitives.empty, *lengths, dtype=op.result.dtype))
        start: Value = constant(0)
        axes = tuple("range" if each == axis else "all" for each in range(len(lengths)))
        for part in parts:
            length = self._lengths(part)[axis]
            place = self._emit(primitives.slice_, op.result, start, constant(1), length, axes=axes)
            self._builder.emit_all(primitives.write, place, part)
            start = self._apply("add", start, length)
        return True

    def _elementwise(self, op: Op) -> bool:
        function, dtype = op.attrs["function"], op.result.dtype
        folded = self._folded.get((function, dtype), {})
        is_pythons = function in IN_C_LIBRARY and op.result.tensor.kind is Kind.PYTHON and dtype == FLOAT64
        exponent = number(op.operands[1]) if function == "power" else None
        if (power := formulas.known_power(dtype, exponent)) and not (is_pythons and exponent == 0.5):
            op.operands, op.attrs = op.operands[:1], {"function": power}
        elif is_pythons:
            op.attrs = {"function": formulas.as_in_python(function)}
        elif len(folded) > _MOST_FOLDED:
            op.attrs = {"function": arithmetic.BY_NUMPY + function}
        elif folded and is_array(op.result):
            return self._take_over(op, self._agreeing_with(folded, function, op.operands))
        elif folded:  # the builder may give a constant, or a number that others share
            op.operands = [self._agreeing_with(folded, function, op.operands)]
            op.primitive, op.attrs = primitives.cast, {"dtype": dtype}
        elif is_array(op.result):
            op.attrs = op.attrs | {"function": formulas.in_arrays(function, dtype)}
        return False

    def _agreeing_with(self, folded: Mapping[Any, Any], function: str, operands: Sequence[Value]) -> Value:
        """The function, with NumPy's very result for the numbers on which staging has had NumPy compute it."""
        result = self._apply(function, *operands)
        for arguments, known in folded.items():
            first, *others = (self._apply("equal", a, constant(b)) for a, b in zip(operands, arguments))
            test = self._apply("logical_and", first, *others) if others else first
            result = self._apply("where", test, constant(known), result)
        return result

    def _border_only(self, op: Op) -> bool:
        """Fill or copy only what a write to the interior will leave."""
        if op.result not in self._interiors:
            return False
        source, lengths = op.operands[0], self._lengths(op.result)
        self._take_over(op, self._emit(primitives.empty, *lengths, dtype=op.result.dtype))
        for box in border_boxes(op.result, self._interiors[op.result]):
            bounds = [constant(bound) for span in box for bound in (span.start, 1, len(span))]
            ends = [
                self._emit(primitives.slice_, value, *bounds, axes=("range",) * len(box)) if is_array(value) else value
                for value in (op.result, source)
            ]
            self._builder.emit_all(primitives.write, *ends)
        return True

    def _full(self, op: Op) -> bool:
        if self._border_only(op):
            return True
        fill, size = op.operands[0], math.prod(e if isinstance(e, int) else math.inf for e in op.result.tensor.shape)
        is_large = is_on("untouched_zeros") and size * fill.dtype.itemsize >= UNTOUCHED_ZEROS_FROM
        is_stored = op.result in self._escaping or not self._facts.aliases.is_immutable(op.result)
        if is_large and is_stored and isinstance(fill, Constant) and not any(fill.data.tobytes()):
            op.primitive = zeros
        return False

    def _host(self, op: Op) -> bool:
        """These are the C library's, and never raise, so any thread and any lane may call them."""
        name, types = op.attrs["call"].name, [value.type for value in (*op.operands, *op.results)]
        are_floats = len(types) == 2 and all(type in _FLOATS for type in types)
        if name in ("math.erf", "math.erfc") and are_floats and op.results:
            op.primitive, op.attrs = primitives.elementwise, {"function": formulas.as_in_python(name[len("math.") :])}
        return False

    def _matmul(self, op: Op) -> bool:
        a, b = op.operands
        m, k, n = (math.inf if isinstance(e, Dim) else e for e in (*a.tensor.shape[-2:], b.tensor.shape[-1]))
        is_small = m * k * n <= _SMALL_PRODUCT or min(m * k, k * n) <= _SMALL_MATRIX
        is_quicker_inline = is_small or a.dtype.kind in "biu" or (a.dtype.kind == "f" and 1 in (m, n))
        if a.dtype == arithmetic.HALF or not is_quicker_inline or not is_on("inline_products"):
            return False
        lengths, leading = [*self._lengths(a), self._lengths(b)[-1]], ("all",) * (a.tensor.ndim - 2)
        factors = []
        for matrix, axes, stretched in ((a, ("all", "all", "new"), n), (b, ("new", "all", "all"), m)):
            is_column = 1 in matrix.tensor.shape[-2:] and not self._facts.is_contiguous(matrix)
            source = self._emit(snapshot, matrix) if is_column and stretched >= _WORTH_PACKING else matrix
            factor = self._emit(primitives.slice_, source, axes=(*leading, *axes))
            if stretched != 1:
                own = self._lengths(factor)
                own[len(leading) + axes.index("new")] = lengths[len(leading) + axes.index("new")]
                factor = self._emit(primitives.broadcast, factor, *own)
            factors.append(factor)
        products = self._apply("multiply", *factors)
        assert products.op is not None
        products.op.attrs["is_term"] = a.dtype.kind == "f"
        return self._take_over(op, self._emit(primitives.reduce, products, function="add", axes=(len(leading) + 1,)))

    def _nonzero(self, op: Op) -> bool:
        """Each vector's place waits for the mask before it, so a costly mask gets a loop of its own, and threads."""
        steps = (step for step in elementwise_steps(op.operands[0]) if step.primitive is primitives.elementwise)
        cost = sum(formulas.cost(step.attrs["function"], [x.dtype for x in step.operands]) for step in steps)
        if cost >= _COSTLY_MASK and is_on("stored_masks"):
            op.operands[0] = self._emit(snapshot, op.operands[0])
        return False

    def _pack(self, op: Op) -> bool:
        if len(op.operands) <= LONGEST_FUSED_PACK:
            return False
        self._take_over(op, self._emit(primitives.empty, constant(len(op.operands)), dtype=op.result.dtype))
        for position, scalar in enumerate(op.operands):
            self._builder.emit_all(primitives.set_item, op.result, scalar, constant(position))
        return True

    def _reshape(self, op: Op) -> bool:
        source, facts = op.operands[0], self._facts
        before, after = source.tensor.shape, op.result.tensor.shape
        is_view = facts.is_contiguous(source) or not op.attrs.get("contiguous")
        if is_view and [e for e in before if e != 1] == [e for e in after if e != 1]:
            axes, dropped, remaining = [], 0, list(before)
            for extent in (*after, None):
                while extent != 1 and remaining[:1] == [1]:
                    axes.append("index")
                    dropped += remaining.pop(0) == 1
                if extent is not None:
                    axes.append("new" if extent == 1 else "all")
                    del remaining[: extent != 1]
            origin = [constant(0)] * dropped
            return self._take_over(op, self._emit(primitives.slice_, op.operands[0], *origin, axes=tuple(axes)))
        may_copy = not facts.is_contiguous(source) and not (is_view and split_axes(before, after) is not None)
        if may_copy and facts.aliases.is_immutable(source) and op.result not in self._escaping:
            op.operands[0] = self._emit(primitives.copy, op.operands[0])
        return False

    def _scatter(self, op: Op) -> bool:
        for position, operand in enumerate(op.operands):
            if position and self._facts.may_share(op.operands[0], operand):
                op.operands[position] = self._emit(snapshot, op.operands[position])
        return False

    def _write(self, op: Op) -> bool:
        """A stencil in place gets a nest of its own, which the write then follows by a few rows."""
        target, source = op.operands
        steps = elementwise_steps(source)
        reads = [x for step in steps for x in step.operands if is_array(x) and x.op not in steps]
        if stencils.lag_behind(target, reads, self._facts) and any(stencils.meet(target, read) for read in reads):
            op.operands[1] = self._emit(snapshot, source)
        return False
