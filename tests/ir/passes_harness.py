"""Runs a Program before and after `optimize`, on an interpreter that also checks what the IR promises."""

import copy
from collections import ChainMap

import numpy as np

from dy2static import InputSpec, to_static
from dy2static.ir import primitives
from dy2static.ir.analysis.queries import is_array, name_of
from dy2static.ir.host import to_python
from dy2static.ir.passes import optimize
from dy2static.ir.printer import format_program
from dy2static.ir.verification.verifier import verify
from dy2static.runtime import interpreter


class BrokenPromise(BaseException):
    """An op met operands that the checks before it should have stopped, or a type was untrue."""


class StrictInterpreter(interpreter._Interpreter):
    def __init__(self):
        super().__init__()
        self.lengths, self.placeholders = ChainMap(), []

    def block(self, block, arguments):
        self.lengths = self.lengths.new_child()
        self.check_types(block.params, arguments)
        results = super().block(block, arguments)
        self.lengths = self.lengths.parents
        return results

    def _op(self, op, operands):
        if not op.blocks and not is_valid(op, operands):
            raise BrokenPromise(f"{op} on {operands}")
        results = super()._op(op, operands)
        if op.primitive is primitives.undefined:
            self.placeholders += results
        self.check_types(op.results, results)
        return results

    def check_types(self, values, data):
        for value, array in zip(values, data):
            if is_array(value) and not any(array is placeholder for placeholder in self.placeholders):
                stated = zip(value.tensor.shape, array.shape)
                if array.shape != tuple(e if isinstance(e, int) else self.lengths.setdefault(e, n) for e, n in stated):
                    raise BrokenPromise(f"{value!r} from {value.op} has shape {array.shape}")


def is_valid(op, operands):
    name = op.primitive.name
    if name in ("elementwise", "write"):
        return len({np.shape(x) for x in operands} - {()}) <= 1
    if name in ("item", "gather", "set_item", "scatter"):
        indices = operands[1 if name in ("item", "gather") else 2 :]
        return all(np.all((index >= 0) & (index < length)) for index, length in zip(indices, operands[0].shape))
    if name == "slice":
        parts = [bounds for entry, bounds in primitives.slice_parts(op.attrs["axes"], operands[1:]) if entry != "new"]
        for bounds, length in zip(parts, operands[0].shape):
            start, step, count = (*bounds, 1, 1)[:3] if bounds else (0, 0, 0)
            if count < 0 or (count and not (0 <= start < length and 0 <= start + step * (count - 1) < length)):
                return False
    return True


def outcome(program, arguments):
    """What a caller sees: the results or the failure, the arguments afterwards, and which of all these overlap."""
    arguments = copy.deepcopy(arguments)
    try:
        with np.errstate(all="ignore"):
            data = StrictInterpreter().block(
                program.body, [np.asarray(x)[()] if np.isscalar(x) else x for x in arguments]
            )
        results = [to_python(each, value.type) for each, value in zip(data, program.body.yields)]
    except Exception as error:
        results = [type(error), str(error)]
    seen = [*results, *arguments]
    arrays = [x for each in seen for x in (each if isinstance(each, list) else [each]) if isinstance(x, np.ndarray)]
    return seen, [np.shares_memory(a, b) for a in arrays for b in arrays]


def assert_equivalent(program, optimized, arguments):
    (expected, expected_sharing), (actual, sharing) = outcome(program, arguments), outcome(optimized, arguments)
    assert list(map(type, actual)) == list(map(type, expected)), (actual, expected)
    for ours, theirs in zip(actual, expected):
        if isinstance(theirs, (np.ndarray, np.inexact, float)):
            np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-12, strict=True)
        else:
            np.testing.assert_equal(ours, theirs)
    assert sharing == expected_sharing


def open_spec(argument, dims):
    """Every axis with the same length in the sample gets the same name if `dims` is "shared", and none if "open"."""
    if dims == "static" or not np.ndim(argument):
        return InputSpec(argument.shape, argument.dtype) if isinstance(argument, np.ndarray) else argument
    return InputSpec([f"n{length}" if dims == "shared" else None for length in argument.shape], argument.dtype)


def staged(function, arguments, dims):
    """A Program whose parameters are exactly `arguments`, which are arrays and NumPy scalars."""
    program = to_static(function, backend="numpy").get_program(*(open_spec(x, dims) for x in arguments))
    assert len(program.body.params) == len(arguments)
    return program


def optimized(program, *, inputs_overlap=False, versions_loops=False):
    before = format_program(program)
    result = optimize(program, inputs_overlap=inputs_overlap, versions_loops=versions_loops, after_pass=verify)
    verify(result)
    assert format_program(program) == before
    return result


def names_in(block):
    return [name_of(op) for op in block.walk()]


def names_in_loops(program):
    loops = [op for op in program.body.walk() if op.primitive in (primitives.for_, primitives.while_)]
    return [name for loop in loops for name in names_in(loop.blocks[0])]
