"""The "numpy" back end: runs a Program op by op. It defines what every other back end must compute."""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dy2static.ir import primitives
from dy2static.ir.analysis.queries import values_used
from dy2static.ir.host import HostCall, Operand, fits, to_python
from dy2static.ir.program import Block, Constant, Op, Program, Value
from dy2static.ir.types import OBJECT, Kind, TensorType
from dy2static.runtime.failures import at_user_line


def compile_program(program: Program) -> Callable[..., Any]:
    """A function of the body's parameters that gives a tuple of its yields, as Python values.

    It gives `NotImplemented`, having run nothing, if the arguments do not have the parameters' types.
    """

    ending = _objects_ending(program)

    def run(*arguments: Any) -> Any:
        params = program.body.params
        lengths: dict[Any, int] = {}
        if not all(fits(data, param.type, lengths) for data, param in zip(arguments, params)):
            return NotImplemented
        results = _Interpreter(ending).block(program.body, list(map(_from_python, arguments, params)))
        return tuple(to_python(data, value.type) for data, value in zip(results, program.body.yields))

    return run


def _objects_ending(program: Program) -> dict[Op, list[Value]]:
    """The objects that each op is the last to use. They are dropped then, since that may close a file."""
    ending: dict[Op, list[Value]] = {}
    for block in program.blocks:
        unseen = {value for op in block.ops for value in op.results if value.type is OBJECT} - set(block.yields)
        for op in reversed(block.ops if unseen else ()):
            ending[op] = list(unseen.intersection([*op.results, *values_used(op)]))
            unseen.difference_update(ending[op])
    return ending


def compile_callback(program: Program, finish: Callable[..., Any], otherwise: Callable[..., Any]) -> Callable[..., Any]:
    """A function that gives `finish` of the yields, and hands arguments of other types on to `otherwise`."""
    run, count = compile_program(program), len(program.body.params)

    def call(*arguments: Any) -> Any:
        results = run(*arguments) if len(arguments) == count else NotImplemented
        return otherwise(*arguments) if results is NotImplemented else finish(results)

    return call


def evaluate(op: Op, operands: Sequence[Any]) -> Sequence[Any]:
    """The results of an op that has no blocks."""
    if op.primitive is primitives.host:
        visible = [to_python(data, value.type) for data, value in zip(operands, op.operands)]
        results: Sequence[Any] = op.attrs["call"].invoke(visible, [result.type for result in op.results])
        return results
    data = op.primitive.evaluate(*operands, **op.attrs)
    return data if isinstance(data, tuple) and op.primitive is not primitives.list_get else [data] * len(op.results)


def as_host_op(op: Op) -> Op:
    """An op with the same results that calls the NumPy meaning. Like any host op's, they are checked and made new."""

    def call(*operands: Any) -> Any:
        results = evaluate(op, list(map(_from_python, operands, op.operands)))
        return results[0] if len(results) == 1 else results

    attrs = {"call": HostCall(op.primitive.name, call, tuple(map(Operand, range(len(op.operands)))))}
    hosted = Op(primitives.host, op.operands, attrs, (), position=op.position)
    hosted.results, hosted.intercepts = op.results, op.intercepts
    return hosted


def _from_python(data: Any, param: Value) -> Any:
    is_number = isinstance(param.type, TensorType) and param.type.kind is Kind.PYTHON
    return param.dtype.type(data) if is_number else data


class _Interpreter:
    def __init__(self, ending: dict[Op, list[Value]] | None = None) -> None:
        self._data: dict[Value, Any] = {}
        self._ending = ending or {}
        self._silent = contextvars.copy_context()  # much quicker to enter than `np.errstate`
        self._silent.run(np.seterr, all="ignore")

    def block(self, block: Block, arguments: Sequence[Any]) -> list[Any]:
        self._data.update(zip(block.params, arguments))
        for op in block.ops:
            self._data.update(zip(op.results, self._op(op, self._read(op.operands))))
            for value in self._ending.get(op, ()):
                del self._data[value]
        return self._read(block.yields)

    def _read(self, values: Sequence[Value]) -> list[Any]:
        return [value.data if isinstance(value, Constant) else self._data[value] for value in values]

    def _op(self, op: Op, operands: list[Any]) -> Sequence[Any]:
        if op.primitive is primitives.if_:
            return self.block(op.blocks[0 if operands[0] else 1], ())
        if op.primitive is primitives.for_:
            count, *state = operands
            for index in range(count):
                go_on, *state = self.block(op.blocks[0], [np.int64(index), *state])
                if not go_on:
                    break
            return state
        if op.primitive is primitives.while_:
            go_on, *state = operands
            while go_on:
                go_on, *state = self.block(op.blocks[0], state)
            return state
        try:
            if op.primitive is not primitives.host:
                return self._silent.run(evaluate, op, operands)
            with np.errstate(all="ignore") if op.attrs["call"].record.follows_errstate else contextlib.nullcontext():
                return evaluate(op, operands)
        except Exception as error:
            failure = error
        raise at_user_line(op, failure)
