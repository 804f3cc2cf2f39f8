"""Counted buffers from a pool of size classes, and lists.

A context keeps the buffers it has freed, between iterations and between calls, so warm code calls no allocator
and takes no page faults. An array handed to Python owns its buffer, and NumPy gives that back when the array dies.
"""

from __future__ import annotations

import mmap

from dy2static.runtime.native.emitter import WORD, Emitter, Field, Int, Val, Variable
from dy2static.runtime.native.support.layouts import Buffer, Context, Record

_IDLE_LIMIT = 256 << 20  # the bytes that a pool may keep for the next call
_IDLE_LIMIT_WHILE_GROWING = 16 << 20  # and those that it may hold unused when it asks for more
LARGEST = 1 << 46
UNTOUCHED_ZEROS_FROM = 32 << 20  # bytes, from which zeros take up memory only once they are written
POINTER, INTEGER = Field(0, "ptr"), Field(0)
_ALIGNMENT = 64
_HUGE_PAGES_FROM = 4 << 20


def define(code: Emitter) -> None:
    code.globals["idle_context"] = '@"idle_context" = internal global ptr null, align 8'
    for part in (_blocks, _pool, _release_contents, _contexts, _numpy_handler, define_frequent):
        part(code)


def define_frequent(code: Emitter) -> None:
    """What hot loops call."""
    for part in (_allocate_and_release, _resize, _lists, _copy_strided):
        part(code)


def null(code: Emitter) -> Val:
    return code.lift(0, "ptr")


def retain(owner: Val) -> None:
    owner[Buffer.REFERENCES] += 1


def _size_class(code: Emitter, size: Val) -> tuple[Val, Val]:
    """The bin and the capacity for a size: four classes for each power of two."""
    top = code.lift(code.maximum(size, _ALIGNMENT)) - 1
    shift = 61 - code.intrinsic("i64", "ctlz.i64", top, code.lift(True))
    leading = code.binary("lshr", top, shift)
    return leading + shift * 4, code.binary("shl", leading + 1, shift)


def _aligned(code: Emitter, pointer: Val, alignment: int) -> Val:
    return pointer + ((0 - code.convert("ptrtoint", pointer, "i64")) & (alignment - 1))


def _link(context: Val, buffer: Val) -> None:
    buffer[Buffer.NEXT] = following = context[Buffer.NEXT]
    buffer[Buffer.PREVIOUS] = context
    following[Buffer.PREVIOUS] = context[Buffer.NEXT] = buffer


def _unlink(buffer: Val) -> None:
    before, after = buffer[Buffer.PREVIOUS], buffer[Buffer.NEXT]
    before[Buffer.NEXT], after[Buffer.PREVIOUS] = after, before


def _bin(context: Val, number: Int) -> Val:
    return context + Context.BINS_OFFSET + number * WORD


def _blocks(code: Emitter) -> None:
    with code.function("new_buffer", "ptr", "i64", "i1") as (size, is_zeroed):
        number, capacity = _size_class(code, size)
        total, made = capacity + (Buffer.SIZE + _ALIGNMENT), Variable(code, "ptr")
        for side in code.branches(is_zeroed):
            made.value = code.call("ptr", "calloc", 1, total) if side else code.call("ptr", "malloc", total)
        block = made.value
        code.return_if(block.equals(0), block)
        if hasattr(mmap, "MADV_HUGEPAGE"):
            with code.when(capacity >= _HUGE_PAGES_FROM):
                start, advice = _aligned(code, block, mmap.PAGESIZE), code.lift(mmap.MADV_HUGEPAGE, "i32")
                code.call("i32", "madvise", start, capacity - mmap.PAGESIZE, advice)
        buffer = _aligned(code, block, _ALIGNMENT)
        buffer[Buffer.BLOCK], buffer[Buffer.BIN], buffer[Buffer.CAPACITY] = block, number, capacity
        code.return_(buffer)

    with code.function("free_idle", "void", "ptr") as (context,):
        for index in code.loop(0, Context.BIN_COUNT):
            with code.repeat() as done:
                buffer = _bin(context, index)[POINTER]
                code.jump_if(buffer.equals(0), done)
                _bin(context, index)[POINTER] = buffer[Buffer.NEXT_IDLE]
                _unlink(buffer)
                code.run("free", buffer[Buffer.BLOCK])
        context[Context.IDLE_BYTES] = 0


def _recycle(context: Val, buffer: Val) -> None:
    head = _bin(context, buffer[Buffer.BIN])
    buffer[Buffer.NEXT_IDLE], head[POINTER] = head[POINTER], buffer
    context[Context.IDLE_BYTES] += buffer[Buffer.CAPACITY]


def _pool(code: Emitter) -> None:
    # Each gives null when there is no such memory.
    with code.function("allocate_fresh", "ptr", "ptr", "i64", "i1") as (context, size, is_zeroed):
        with code.when(context[Context.IDLE_BYTES] > _IDLE_LIMIT_WHILE_GROWING):
            code.run("free_idle", context)
        fresh = code.call("ptr", "new_buffer", size, is_zeroed)
        with code.when(fresh.differs(0)):
            _link(context, fresh)
            fresh[Buffer.REFERENCES] = 1
            fresh[Buffer.OBJECT] = fresh[Buffer.ITEMS] = fresh[Buffer.IS_LENT] = 0
        code.return_(fresh)

    with code.function("allocate_zeros", "ptr", "ptr", "i64") as (context, size):
        with code.when((size >= UNTOUCHED_ZEROS_FROM) & (size < LARGEST), rarely=True):
            code.return_(code.call("ptr", "allocate_fresh", context, size, True))
        buffer = code.call("ptr", "allocate", context, size)
        with code.when(buffer.differs(0)):
            code.call("ptr", "memset", buffer + Buffer.SIZE, code.lift(0, "i32"), size)
        code.return_(buffer)


def _item(items: Val, index: Int) -> Val:
    return items[Buffer.FIRST] + index * items[Buffer.ITEM_BYTES]


def _allocate_and_release(code: Emitter) -> None:
    with code.function("allocate", "ptr", "ptr", "i64") as (context, size):
        with code.when(code.compare("uge", size, LARGEST), rarely=True):
            code.return_(0, "ptr")
        number, capacity = _size_class(code, size)
        idle = _bin(context, number)[POINTER]
        with code.when(idle.equals(0), rarely=True):
            code.return_(code.call("ptr", "allocate_fresh", context, size, False))
        _bin(context, number)[POINTER] = idle[Buffer.NEXT_IDLE]
        context[Context.IDLE_BYTES] -= capacity
        idle[Buffer.REFERENCES] = 1
        code.return_(idle)

    with code.function("release", "void", "ptr", "ptr") as (context, buffer):
        buffer[Buffer.REFERENCES] = references = buffer[Buffer.REFERENCES] - 1
        with code.when(references.equals(0)):
            with code.when(buffer[Buffer.OBJECT].differs(0) | buffer[Buffer.ITEMS].differs(0), rarely=True):
                code.run("release_contents", context, buffer)
                code.return_()
            _recycle(context, buffer)


def _resize(code: Emitter) -> None:
    # Moves the first bytes of a buffer to one of another size. Null means that there is none, and nothing has moved.
    with code.function("resize", "ptr", "ptr", "ptr", "i64", "i64") as (context, old, used, size):
        new = code.call("ptr", "allocate", context, size)
        with code.when(new.differs(0)):
            code.call("ptr", "memmove", new + Buffer.SIZE, old + Buffer.SIZE, used)
            code.run("release", context, old)
        code.return_(new)


def _release_contents(code: Emitter) -> None:
    with code.function("release_contents", "void", "ptr", "ptr") as (context, buffer):
        thing = buffer[Buffer.OBJECT]
        with code.when(thing.equals(0)):
            for index in code.loop(0, buffer[Buffer.LENGTH] * buffer[Buffer.OWNS_ITEMS]):
                code.run("release", context, _item(buffer, index)[Record.OWNER])
            code.run("release", context, buffer[Buffer.ITEMS])
        buffer[Buffer.OBJECT] = buffer[Buffer.ITEMS] = 0
        for is_lent in code.branches(buffer[Buffer.IS_LENT].differs(0)):
            if is_lent:
                _unlink(buffer)
                buffer[Buffer.IS_LENT] = 0
            else:
                _recycle(context, buffer)
        with code.when(thing.differs(0)):
            code.run("hold_gil", context)
            code.run("Py_DecRef", thing)


def _exchange_idle(code: Emitter, context: Val) -> Val:
    """Put a context aside, or null, and take the one that was. No GIL is needed: only one thread ever holds each."""
    return code.effect("ptr", f"atomicrmw xchg {code.symbol('idle_context')}, {context} acq_rel")


def _contexts(code: Emitter) -> None:
    with code.function("open_context", "ptr") as ():
        kept = _exchange_idle(code, null(code))
        code.return_if(kept.differs(0), kept)
        context = code.call("ptr", "calloc", 1, Context.SIZE)
        with code.when(context.differs(0)):
            context[Buffer.NEXT] = context[Buffer.PREVIOUS] = context
        code.return_(context)

    with code.function("close_context", "void", "ptr") as (context,):
        with code.when(context[Context.IDLE_BYTES] > _IDLE_LIMIT, rarely=True):
            code.run("free_idle", context)
        spare = _exchange_idle(code, context)
        with code.when(spare.differs(0), rarely=True):
            code.run("free_idle", spare)
            code.run("free", spare)

    # After a failure, whatever is still in use is released, whoever held it.
    with code.function("release_everything", "void", "ptr") as (context,):
        position = Variable(code, "ptr", context[Buffer.NEXT])
        with code.repeat() as done:
            buffer = position.value
            code.jump_if(buffer.equals(context), done)
            position.value = buffer[Buffer.NEXT]
            with code.when(buffer[Buffer.REFERENCES].differs(0)):
                buffer[Buffer.REFERENCES], buffer[Buffer.ITEMS] = 1, 0
                code.run("release", context, buffer)


def _numpy_handler(code: Emitter) -> None:
    """The functions through which an array that owns a buffer resizes and frees it."""

    def return_data(size: Int, *, is_zeroed: bool) -> None:
        buffer = code.call("ptr", "new_buffer", size, is_zeroed)
        code.return_(code.select(buffer.equals(0), buffer, buffer + Buffer.SIZE))

    with code.function("handler_malloc", "ptr", "ptr", "i64") as (_, size):
        return_data(size, is_zeroed=False)

    with code.function("handler_calloc", "ptr", "ptr", "i64", "i64") as (_, count, size):
        return_data(count * size, is_zeroed=True)

    with code.function("handler_realloc", "ptr", "ptr", "ptr", "i64") as (handler, old, size):
        data = code.call("ptr", "handler_malloc", handler, size)
        with code.when(data.differs(0)):
            code.call("ptr", "memmove", data, old, code.minimum(size, (old - Buffer.SIZE)[Buffer.CAPACITY]))
            code.run("handler_free", handler, old, 0)
        code.return_(data)

    with code.function("handler_free", "void", "ptr", "ptr", "i64") as (_, data, _):
        buffer, context = data - Buffer.SIZE, _exchange_idle(code, null(code))
        with code.when(context.differs(0)):
            for fits in code.branches(context[Context.IDLE_BYTES] + buffer[Buffer.CAPACITY] <= _IDLE_LIMIT):
                if fits:
                    buffer[Buffer.REFERENCES] = buffer[Buffer.OBJECT] = buffer[Buffer.ITEMS] = 0
                    buffer[Buffer.IS_LENT] = 0
                    _link(context, buffer)
                    _recycle(context, buffer)
                else:
                    code.run("free", buffer[Buffer.BLOCK])
            code.run("close_context", context)
            code.return_()
        code.run("free", buffer[Buffer.BLOCK])


def use_records(items: Val, records: Val, unused_bytes: Int) -> None:
    """Give a list another buffer for its records."""
    items[Buffer.ITEMS], items[Buffer.FIRST] = records, records + Buffer.SIZE + unused_bytes
    items[Buffer.END] = records + Buffer.SIZE + records[Buffer.CAPACITY]


def _lists(code: Emitter) -> None:
    with code.function("new_list", "ptr", "ptr", "i64", "i64") as (context, item_bytes, owns_items):
        items, records = (code.call("ptr", "allocate", context, 0) for _ in range(2))
        with code.when(items.equals(0) | records.equals(0)):
            code.return_(0, "ptr")
        use_records(items, records, 0)
        items[Buffer.LENGTH] = 0
        items[Buffer.ITEM_BYTES], items[Buffer.OWNS_ITEMS] = item_bytes, owns_items
        code.return_(items)

    # Gives the place for a new item's record, or null. The items on the shorter side make way, as for a deletion.
    with code.function("open_gap", "ptr", "ptr", "ptr", "i64") as (context, items, index):
        length, size, old = items[Buffer.LENGTH], items[Buffer.ITEM_BYTES], items[Buffer.ITEMS]
        at_front, used = index * 2 < length, length * size
        lacks_front = items[Buffer.FIRST].equals(old + Buffer.SIZE)
        lacks_back = code.compare("ugt", _item(items, length + 1), items[Buffer.END])
        with code.when(code.select(at_front, lacks_front, lacks_back), rarely=True):
            records = code.call("ptr", "allocate", context, (used + size) * 2)
            code.return_if(records.equals(0), records)
            unused = code.select(index < length, (length // 2 + 1) * size, 0)
            code.call("ptr", "memmove", records + Buffer.SIZE + unused, items[Buffer.FIRST], used)
            code.run("release", context, old)
            use_records(items, records, unused)
        items[Buffer.LENGTH], first = length + 1, items[Buffer.FIRST]
        for is_front in code.branches(at_front):
            if is_front:
                items[Buffer.FIRST] = first + (0 - size)
                _move_items(code, items, 0, 1, index)
            else:
                _move_items(code, items, index + 1, index, length - index)
        code.return_(_item(items, index))

    with code.function("close_gap", "void", "ptr", "i64") as (items, index):
        items[Buffer.LENGTH] = length = items[Buffer.LENGTH] - 1
        for is_front in code.branches(index * 2 < length):
            if is_front:
                _move_items(code, items, 1, 0, index)
                items[Buffer.FIRST] = _item(items, 1)
            else:
                _move_items(code, items, index, index + 1, length - index)


def _move_items(code: Emitter, items: Val, target: Int, source: Int, count: Val) -> None:
    with code.when(count > 0):
        code.call("ptr", "memmove", _item(items, target), _item(items, source), count * items[Buffer.ITEM_BYTES])


def _copy_strided(code: Emitter) -> None:
    """Copies between two arrays with the same strides. `axes` holds a length and a stride for each axis."""
    with code.function("copy_strided", "void", "ptr", "ptr", "ptr", "i64", "i64") as (to, source, axes, rank, size):
        length, stride = axes[INTEGER], (axes + WORD)[INTEGER]
        with code.when(rank.equals(1) & stride.equals(size)):
            code.call("ptr", "memmove", to, source, length * size)
            code.return_()
        for known_size in (1, 2, 4, 8, 16):
            with code.when(rank.equals(1) & size.equals(known_size)):
                for index in code.loop(0, length):
                    code.store(code.load(f"i{8 * known_size}", source + index * stride), to + index * stride)
                code.return_()
        for index in code.loop(0, length):
            code.run("copy_strided", to + index * stride, source + index * stride, axes + 2 * WORD, rank - 1, size)
