"""`heappush` and `heappop`, with the comparisons that `heapq` makes, so that equal items end where it leaves them."""

from __future__ import annotations

from dy2static.objects.native import abi, items
from dy2static.objects.native.emitter import FLOAT, OBJECT, ObjectEmitter, Value
from dy2static.objects.native.lowerings import shared
from dy2static.runtime.native.emitter import WORD, Val, Variable

_SHORT = 64  # a list this short keeps its room


def _changed_size() -> RuntimeError:
    return RuntimeError("list changed size during iteration")


@shared
def _define(code: ObjectEmitter) -> None:
    with code.function("is_less", "i32", "ptr", "ptr") as (a, b), code.failing_with(-1, "i32"):
        keys = Variable(code, "ptr", a), Variable(code, "ptr", b)
        with code.attempt():  # tuples or lists that differ in their first items
            code.require(code.is_exactly(a, tuple, list) & a[abi.TYPE].equals(b[abi.TYPE]))
            code.require((a[abi.SIZE] > 0) & (b[abi.SIZE] > 0))
            keys[0].value, keys[1].value = (code.pointer_at(items.items_of(code, code.object(each))) for each in (a, b))
        for cls in (float, int):
            with code.attempt():
                code.require(*(code.is_exactly(key.value, cls) for key in keys))
                x, y = (
                    code.small_int(key.value) if cls is int else code.load("double", key.value + abi.NUMBER.offset)
                    for key in keys
                )
                code.require(code.compare("ne" if cls is int else "one", x, y))
                code.return_(code.convert("zext", code.compare("slt" if cls is int else "olt", x, y), "i32"))
        with code.attempt():
            first, second = (code.unboxed(code.object(key.value)) for key in keys)
            code.require(first.kind.equals(second.kind), (first.kind & OBJECT).equals(0))
            is_real = (first.kind & FLOAT).differs(0)
            code.require(
                code.select(is_real, code.compare("one", first.real, second.real), first.bits.differs(second.bits))
            )
            is_less = code.select(is_real, code.compare("olt", first.real, second.real), first.bits < second.bits)
            code.return_(code.convert("zext", is_less, "i32"))
        code.hold(a), code.hold(b)  # the comparison could take them out of the heap
        outcome = code.call("i32", "PyObject_RichCompareBool", a, b, code.lift(0, "i32"))
        code.release(a)
        code.release(b)
        code.return_(outcome)


def take_last(code: ObjectEmitter, items: Val) -> Val:
    """An attempt, for a list that CPython would not shrink."""
    last = items[abi.SIZE] - 1
    code.require(last >= 0, (last * 2 >= items[abi.LIST_ROOM]) | (items[abi.LIST_ROOM] <= _SHORT))
    items[abi.SIZE] = last
    return code.pointer_at(items[abi.LIST_ITEMS], last)


def _is_less(code: ObjectEmitter, heap: Val, i: Val, j: Val, held: Val) -> Val:
    length, items = heap[abi.SIZE], heap[abi.LIST_ITEMS]
    outcome = code.call("i32", "is_less", code.pointer_at(items, i), code.pointer_at(items, j))
    with code.when((outcome < 0) | length.differs(heap[abi.SIZE]), rarely=True):
        code.release(held)
        code.checked(outcome)
        code.raise_(code.python(_changed_size))
    return outcome.differs(0)


def _swap(code: ObjectEmitter, heap: Val, i: Val, j: Val) -> None:
    items = heap[abi.LIST_ITEMS]
    first, second = code.pointer_at(items, i), code.pointer_at(items, j)
    code.store(second, items + i * WORD)
    code.store(first, items + j * WORD)


def _rise(code: ObjectEmitter, heap: Val, place: Variable, result: Val) -> None:
    with code.repeat() as done:
        code.jump_if(place.value.equals(0), done)
        parent = (place.value - 1) // 2
        code.jump_if(~_is_less(code, heap, place.value, parent, result), done)
        _swap(code, heap, place.value, parent)
        place.value = parent
    code.give(code.object(result))


def push(code: ObjectEmitter, heap: Value, item: Value) -> None:
    code.require_class(heap, list)
    items.append(code, heap.box, item)
    _rise(code, heap.box, Variable(code, "i64", heap.box[abi.SIZE] - 1), code.hold(code.known(None)))


def pop(code: ObjectEmitter, heap: Value) -> None:
    code.require(code.require_class(heap, list)[abi.SIZE] > 1)
    code.may_fall_through = True
    last, first = take_last(code, heap.box), heap.box[abi.LIST_ITEMS]
    least, place, length = code.pointer_at(first), Variable(code, "i64", 0), heap.box[abi.SIZE]
    code.store(last, first)
    with code.repeat() as done:
        child = Variable(code, "i64", place.value * 2 + 1)
        code.jump_if(child.value >= length, done)
        with code.when(child.value + 1 < length):
            child.value += code.wide(~_is_less(code, heap.box, child.value, child.value + 1, least))
        _swap(code, heap.box, place.value, child.value)
        place.value = child.value
    _rise(code, heap.box, place, least)
