"""Raising and catching. An exception on its way is CPython's current one, as in any extension."""

from __future__ import annotations

from dy2static.common import own_code
from dy2static.objects import callers
from dy2static.objects.ir import helpers, primitives
from dy2static.objects.native import abi
from dy2static.objects.native.emitter import ObjectEmitter, Value
from dy2static.objects.native.lowerings import Place, lowers, shared
from dy2static.runtime.native.emitter import WORD, Val

_CODE_NAMES = ("co_filename", "co_qualname")


@shared
def _define(code: ObjectEmitter) -> None:
    with code.function("drop_own_frames", "void") as ():  # from the start of the current exception's traceback
        parts = code.reserve("[3 x ptr]")
        code.run("PyErr_Fetch", *(parts + part * WORD for part in range(3)))
        with code.repeat() as done:
            entry = code.pointer_at(parts, 2)
            code.jump_if(entry.equals(0), done)
            code.jump_if(~_is_own(code, entry[abi.Traceback.FRAME]), done)
            code.run("Py_IncRef", following := entry[abi.Traceback.NEXT])
            code.store(following, parts + 2 * WORD)
            code.release(entry)
        with code.when(code.pointer_at(parts, 2).equals(0)):  # null could leave the exception the one that it has
            code.store(code.hold(code.known(None)), parts + 2 * WORD)
        code.run("PyErr_Restore", *(code.pointer_at(parts, part) for part in range(3)))

    with code.function("trace", "void", "ptr") as (frames,):  # a tuple, innermost first
        code.run("drop_own_frames")
        for place in code.loop(0, frames[abi.SIZE]):
            code.call("i32", "PyTraceBack_Here", code.pointer_at(frames + abi.TUPLE_ITEMS, place))


def _is_own(code: ObjectEmitter, frame: Val) -> Val:
    body = code.call("ptr", "PyFrame_GetCode", frame)
    file, name = (code.call("ptr", "PyObject_GetAttr", body, code.known(each)) for each in _CODE_NAMES)
    is_ours = code.call("i64", "PyUnicode_Tailmatch", file, code.known(own_code.FOLDER), 0, 2**62, code.lift(-1, "i32"))
    for each in (body, file, name):
        code.release(each)
    return (is_ours > 0) | name.equals(code.known(callers.STAND_IN))


def _derives(code: ObjectEmitter, cls: Val, base: type) -> Val:
    return code.call("i32", "PyType_IsSubtype", cls, code.known(base)).differs(0)


@lowers(primitives.raise_, 1)
def _raise(code: ObjectEmitter, place: Place, error: Value) -> None:
    with code.attempt():
        code.require(error.is_object)
        code.require(_derives(code, error.box[abi.TYPE], BaseException))
        code.raise_(code.hold(error.box))
    code.raise_(code.python(helpers.to_raise, error))


@lowers(primitives.raise_again, 1)
def _raise_again(code: ObjectEmitter, place: Place, error: Value) -> None:
    traceback = code.call("ptr", "PyException_GetTraceback", error.box)
    code.run("PyErr_Restore", code.hold(error.box[abi.TYPE]), code.hold(error.box), traceback)
    code.exit.fail_if(True)


@lowers(primitives.catch, 0)
def _catch(code: ObjectEmitter, place: Place) -> None:
    parts = code.reserve("[3 x ptr]")
    for function in ("PyErr_Fetch", "PyErr_NormalizeException"):
        code.run(function, *(parts + part * WORD for part in range(3)))
    cls, error, traceback = (code.pointer_at(parts, part) for part in range(3))
    with code.when(traceback.differs(0)):
        code.call("i32", "PyException_SetTraceback", error, traceback)
        code.release(traceback)
    code.release(cls)
    code.give(code.object(error))


@lowers(primitives.matches, 2)
def _matches(code: ObjectEmitter, place: Place, error: Value, wanted: Value) -> None:
    with code.attempt():
        code.require(_derives(code, code.require_class(wanted, type), BaseException))
        code.give_truth(code.call("i32", "PyType_IsSubtype", error.box[abi.TYPE], wanted.box).differs(0))
    answer = code.checked(code.python(helpers.matches, error, wanted))
    code.release(answer)
    code.give_truth(answer.equals(code.known(True)))


@lowers(primitives.swap_handled, 1)
def _swap_handled(code: ObjectEmitter, place: Place, error: Value) -> None:
    outer = code.call("ptr", "PyErr_GetHandledException")
    code.run("PyErr_SetHandledException", code.known(None))
    inherited = code.call("ptr", "PyErr_GetHandledException")
    code.run("PyErr_SetHandledException", error.box)
    code.run("Py_DecRef", inherited)
    with code.when(outer.equals(inherited)):
        code.run("Py_DecRef", outer)
        code.lend(code.known(None))
    code.give(code.object(outer))
