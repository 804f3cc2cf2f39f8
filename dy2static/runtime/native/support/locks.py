"""The GIL, and the lock of a random generator. Each stays as it is until something needs it otherwise."""

from __future__ import annotations

from dy2static.common import system
from dy2static.runtime.native.emitter import WORD, Emitter, Field, Val
from dy2static.runtime.native.numpy_abi import TUPLE_ITEMS_OFFSET
from dy2static.runtime.native.support.layouts import Context

_BETWEEN_SIGNAL_CHECKS = 25_000_000  # nanoseconds
_STATE, _ACQUIRE, _RELEASE = (Field(TUPLE_ITEMS_OFFSET + position * WORD, "ptr") for position in range(3))


def define(code: Emitter) -> None:
    _gil(code)
    _generator_lock(code)


def _gil(code: Emitter) -> None:
    with code.function("hold_gil", "void", "ptr") as (context,):
        state = context[Context.THREAD_STATE]
        with code.when(state.differs(0)):
            code.run("PyEval_RestoreThread", state)
            context[Context.THREAD_STATE] = 0

    with code.function("release_gil", "void", "ptr") as (context,), code.when(context[Context.THREAD_STATE].equals(0)):
        context[Context.THREAD_STATE] = code.call("ptr", "PyEval_SaveThread")

    # Taking the GIL back can mean waiting for another thread, so most polls leave it.
    with code.function("check_signals", "i1", "ptr") as (context,):
        with code.when(context[Context.THREAD_STATE].equals(0) | (now(code) >= context[Context.NEXT_CHECK])):
            code.run("return_to_python", context)
            code.return_if(code.call("i32", "PyErr_CheckSignals") < 0, False)
            code.run("release_gil", context)
            context[Context.NEXT_CHECK] = now(code) + _BETWEEN_SIGNAL_CHECKS
        code.return_(True)


def now(code: Emitter) -> Val:
    """In nanoseconds."""
    parts = code.reserve("[2 x i64]")
    code.call("i32", "clock_gettime", code.lift(system.CLOCK_MONOTONIC, "i32"), parts)
    return parts[Field(WORD)] + parts[Field(0)] * 10**9


def _generator_lock(code: Emitter) -> None:
    def call(method: Val) -> Val:
        outcome = code.call("ptr", "PyObject_CallNoArgs", method)
        code.run("Py_DecRef", outcome)
        return outcome.differs(0)

    # Takes the GIL, and unlocks the generator. No exception may be set if one is locked.
    with code.function("return_to_python", "void", "ptr") as (context,):
        code.run("hold_gil", context)
        parts = context[Context.GENERATOR_PARTS]
        with code.when(parts.differs(0), rarely=True):
            context[Context.GENERATOR] = context[Context.GENERATOR_PARTS] = 0
            call(parts[_RELEASE])
            code.run("Py_DecRef", parts)

    # `opener(generator)` gives a tuple that starts with the address of its state, and its lock's two methods.
    with code.function("lock_generator", "i1", "ptr", "ptr", "ptr") as (context, opener, generator):
        code.run("return_to_python", context)
        parts = code.call("ptr", "PyObject_CallOneArg", opener, generator)
        code.return_if(parts.equals(0), False)
        with code.when(~call(parts[_ACQUIRE])):
            code.run("Py_DecRef", parts)
            code.return_(False)
        context[Context.GENERATOR], context[Context.GENERATOR_PARTS] = generator, parts
        context[Context.GENERATOR_STATE] = code.call("ptr", "PyLong_AsVoidPtr", parts[_STATE])
        code.return_(True)
