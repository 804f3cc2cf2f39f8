"""Calls a Program's executables: checks the arguments, and turns what XLA gives into results, writes and errors."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from dy2static.common.errors import ConversionError, Position
from dy2static.ir.host import fits, to_python
from dy2static.ir.memory_checks import overlaps_itself
from dy2static.ir.program import Op, Program
from dy2static.ir.sharding import is_device_array
from dy2static.ir.types import DTYPES, OBJECT, Kind, ListType, TensorType, Type
from dy2static.runtime.failures import at_user_line, traceback_through
from dy2static.runtime.xla.callbacks import Run
from dy2static.runtime.xla.context import Expander, Overflow
from dy2static.runtime.xla.executable import Executable
from dy2static.runtime.xla.handover import Caller
from dy2static.runtime.xla.identities import argument_tag
from dy2static.runtime.xla.layouts import Packing
from dy2static.runtime.xla.placement import Placement
from dy2static.runtime.xla.preparation import Prepared, ordinary_host_ops, prepare

MOST_EXECUTABLES = 64
MOST_GUESSED_ELEMENTS = 2**26


class XlaProgram:
    """A function of the body's parameters, as `interpreter.compile_program` describes it.

    Given a JAX array it gives JAX arrays, unless they are `for_tensors`, which hold NumPy's.
    """

    def __init__(self, program: Program, *, expand: Expander, for_tensors: bool = False) -> None:
        self._for_tensors = for_tensors or bool(program.parameters)
        self._program, self._params, self._expand = program, program.body.params, expand
        self._tensors = [at for at, value in enumerate(self._params) if isinstance(value.type, TensorType)]
        self._placement = Placement(program) if program.shardings else None
        if self._placement and self._placement.spans_hosts:
            _refuse_effects(program)
        self._prepared: dict[bool, Prepared] = {}
        self._checked: dict[Hashable, tuple[Prepared, bool, bool]] = {}
        self._executables: dict[Hashable, Executable] = {}

    def __call__(self, *arguments: Any) -> Any:
        types = tuple([_type_key(arguments[at]) for at in self._tensors])
        checked = self._checked.get(types) or self._check(types, arguments)
        if checked is None:
            return NotImplemented
        prepared, on_device, reads_host_arrays = checked
        if prepared.written:
            self._check_memory(prepared, arguments)
        key = (types, *[int(arguments[at]) for at in prepared.sizes])
        executable = self._executables.get(key) or self._keep(key, self._compile(prepared, arguments))
        while True:
            run = Run(arguments, prepared.written)
            record, leaves = self._launch(executable, run, arguments, waits=reads_host_arrays)
            op, error = _failure(executable, run, record)
            if not isinstance(error, Overflow):
                break
            executable = self._keep(key, executable.with_room(error.key, _room_for(op, error, run)))
        if prepared.written:
            _write_back(executable, run, leaves)
        if error is not None:
            raise at_user_line(op, error)
        return _results(executable, run, leaves, on_device=on_device)

    def _check(self, types: Hashable, arguments: Sequence[Any]) -> tuple[Prepared, bool, bool] | None:
        lengths: dict[Any, int] = {}
        if not all(fits(_as_numpy_would(x), param.type, lengths) for x, param in zip(arguments, self._params)):
            return None
        if self._placement and not self._placement.fits(arguments):
            return None
        on_device = not self._for_tensors and any(is_device_array(arguments[at]) for at in self._tensors)
        if on_device not in self._prepared:
            try:
                self._prepared[on_device] = prepare(self._program, gives_device_arrays=on_device)
            except ConversionError as refusal:
                raise refusal.with_traceback(traceback_through(refusal.position)) from None
        if len(self._checked) >= MOST_EXECUTABLES:
            self._checked.clear()
        reads_host_arrays = any(type(arguments[at]) is np.ndarray for at in self._tensors)
        return self._checked.setdefault(types, (self._prepared[on_device], on_device, reads_host_arrays))

    def _compile(self, prepared: Prepared, arguments: Sequence[Any]) -> Executable:
        return Executable(prepared, self._expand, {at: int(arguments[at]) for at in prepared.sizes}, {})

    def _keep(self, key: Hashable, executable: Executable) -> Executable:
        recent = list(self._executables.items())[1 - MOST_EXECUTABLES :]
        self._executables = {**dict(recent), key: executable}
        return executable

    def _launch(self, executable: Executable, run: Run, arguments: Sequence[Any], *, waits: bool) -> Any:
        given = [*arguments, *[argument_tag(at, arguments[at]) for at in executable.prepared.tagged]]
        inputs = [run.copies.get(at, given[at]) for at in executable.traced]
        for at, scalar_class in executable.numbers:
            if type(inputs[at]) in (bool, int, float, complex):
                inputs[at] = scalar_class(inputs[at])

        def launch() -> Any:
            with jax.enable_x64(True):
                placed = map(self._placement.placed, inputs, executable.traced) if self._placement else inputs
                outcome = executable.run(run.token, *placed)
            # XLA may read a NumPy array in place, so it must be done before the caller can change one.
            return jax.block_until_ready(outcome) if waits or run.caller else outcome

        run.caller = Caller() if executable.prepared.needs_caller else None
        try:
            return run.caller.serve_during(launch) if run.caller else launch()
        except jax.errors.JaxRuntimeError as error:
            if error.error_code_string == "RESOURCE_EXHAUSTED":
                raise MemoryError(str(error)) from None
            raise

    def _check_memory(self, prepared: Prepared, arguments: Sequence[Any]) -> None:
        for at, position in prepared.written.items():
            array, name = arguments[at], self._params[at].name
            if type(array) is not np.ndarray:
                reason = f"The function writes to `{name}`, and JAX arrays cannot be changed."
                raise _refusal(
                    reason,
                    "pass a NumPy array, or write to a `.copy()`, return that, and use it from then on.",
                    position,
                )
            others = (arguments[other] for other in self._tensors if other != at)
            if overlaps_itself(array) or any(type(x) is np.ndarray and np.shares_memory(array, x) for x in others):
                reason = f"The function writes to `{name}`, which overlaps itself or another input; XLA takes copies."
                raise _refusal(reason, "use the native back end, which writes in place.", position)
        for at, position in prepared.contiguous.items():
            if type(arguments[at]) is np.ndarray and not arguments[at].flags.c_contiguous:
                reason = f"`{self._params[at].name}` is reshaped and written, and is not C-contiguous as XLA needs."
                raise _refusal(reason, "use the native back end, which writes in place.", position)


def _refusal(reason: str, fix: str, position: Position | None) -> ConversionError:
    return ConversionError(reason, fix, position).with_traceback(traceback_through(position))


def _refuse_effects(program: Program) -> None:
    """A callback runs on the first host, and only the numbers that it gives reach the others."""
    for op in ordinary_host_ops(program):
        call = op.attrs["call"]
        if (call.effects and call.function is not np.ndarray.tolist) or any(x.type == OBJECT for x in op.results):
            reason = f"`{call.name}` would run on the first host alone, since the inputs lie on several."
            raise _refusal(reason, "do that before or after the call.", op.position)


def _type_key(argument: Any) -> Any:
    cls = type(argument)
    if cls is int:
        return cls, -(2**63) <= argument < 2**63
    return cls, getattr(argument, "dtype", None), getattr(argument, "shape", None)


def _as_numpy_would(argument: Any) -> Any:
    """For a JAX array, a NumPy value of its type that holds no data."""
    if is_device_array(argument) and argument.dtype in DTYPES:
        return np.broadcast_to(argument.dtype.type(), argument.shape)[()]
    return argument


def _failure(executable: Executable, run: Run, record: Any) -> tuple[Op, BaseException | None]:
    words = None if record is None else np.asarray(record)
    if words is None or not words[0]:
        return executable.context.op, None
    site = executable.context.sites[words[0] - 1]
    try:
        error = run.error if site.explain is None else site.explain(*site.details(words))
    except Exception as raised:
        error = raised
    if not isinstance(error, BaseException):
        reason = "This failed on another host, or NumPy gives a result of another type for it than XLA holds."
        error = ConversionError(reason, "run it on one host, or on the native back end, to see which.")
    return site.op, error


def _room_for(op: Op, overflow: Overflow, run: Run) -> int:
    is_stepwise = bool(op.blocks)  # a loop says only that it needs more
    room = min(
        (4 if is_stepwise else 1) << (overflow.needed - 1).bit_length(),
        MOST_GUESSED_ELEMENTS // max(overflow.weight, 1),
    )
    if room < overflow.needed:
        limit = f"{MOST_GUESSED_ELEMENTS:,} elements"
    elif run.has_acted:
        limit = "the room set aside for it, after an effect that a second run would repeat"
    else:
        return room
    reason = f"XLA needs a bound on every length, and a list or array here has none and has outgrown {limit}."
    raise _refusal(reason, "allocate it at its full size first, or use the native back end.", op.position)


def _results(executable: Executable, run: Run, leaves: list[Any], *, on_device: bool) -> tuple[Any, ...]:
    prepared, remaining, constants = executable.prepared, iter(leaves), executable.context.objects
    data = [
        _trimmed_on_device(layout, remaining)
        if on_device and _is_numpy_data(stated)
        else run.restored(layout, map(np.asarray, remaining), stated, constants)
        for stated, layout in zip(prepared.outputs, executable.layouts)
    ]
    for at, layout in zip(prepared.shared, executable.layouts[len(data) :]):
        data[at] = run.identities.resolved(data[at], layout.trimmed(map(np.asarray, remaining)))
    return tuple(map(to_python, data, prepared.outputs))


def _write_back(executable: Executable, run: Run, leaves: list[Any]) -> None:
    written = executable.prepared.written
    layouts = executable.layouts[-len(written) :]
    remaining = map(np.asarray, leaves[-sum(len(layout.leaf_types) for layout in layouts) :])
    for at, layout in zip(written, layouts):
        run.publish(at, layout.trimmed(remaining))


def _is_numpy_data(stated: Type) -> bool:
    """Whether Python would see arrays or NumPy scalars. A list of scalars is of more use on the host."""
    if isinstance(stated, ListType):
        return isinstance(stated.item, TensorType) and stated.item.is_array
    return isinstance(stated, TensorType) and stated.kind is not Kind.PYTHON


def _trimmed_on_device(layout: Packing, leaves: Iterator[Any]) -> Any:
    if layout.rows is None and all(axis.is_exact for axis in layout.axes):
        return next(leaves)
    with jax.enable_x64(True):
        return layout.trimmed(leaves)
