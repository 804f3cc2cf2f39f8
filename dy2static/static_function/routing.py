"""Chooses between a Program and object code.

Staging is for arrays and numbers. Where Python's own data drives the work, it would do that work while compiling, or
call Python for each step. Both ways give Python's results, so a poor choice here costs only time.
"""

from __future__ import annotations

import collections
import functools
import gc
import itertools
import types
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from dy2static.common import own_code
from dy2static.ir.analysis.aliases import is_opaque_call
from dy2static.ir.analysis.queries import assumed_size, is_array_work, is_static, usual_ops
from dy2static.ir.host import RAISE
from dy2static.ir.library import STORE
from dy2static.ir.naming import op_name
from dy2static.ir.program import Block, Constant, Op, Role, Value
from dy2static.ir.spec import InputSpec
from dy2static.ir.types import ListType, ObjectType, TensorType
from dy2static.ops.core.boxes import Box
from dy2static.runtime.native import has_native_code
from dy2static.staging.attempt import objects
from dy2static.staging.stage import Staged
from dy2static.staging.state.array_holders import holds_arrays
from dy2static.staging.state.loading import MOST_COPIED, Compiled
from dy2static.transformers.source import nested_codes

if TYPE_CHECKING:
    from dy2static.objects.code import ObjectCode
    from dy2static.objects.lowering.regions import StagedRegion

_ARRAY_PACKAGES = ("numpy", "scipy", "jax", "jaxlib", own_code.PACKAGE)
_SAMPLED_ITEMS, _MOST_SURVEYED = 8, 400
_MOST_PLAIN_OPS = 400
_MOST_ARRAY_OPS_IN_PART = 1200  # each takes up to 4 ms to compile
_OPS_PER_OPAQUE_CALL = 30  # Python runs so many in the time that a Program spends around one such call
_OPS_PER_ARRAY_OP, _ELEMENTS_PER_OP = 3, 1000  # what a Program saves on NumPy's call, and on its elements
_ARRAY_OPS_PER_HOST_OP, _FEW_ELEMENTS = 6, 256  # NumPy does so many, on so few, while a Program calls Python once
_EXACT = ("add", "subtract", "multiply", "divide", "negative", "write", "copy")
_MANY_MEMBERS, _SOME_TURNS = 500_000, 300  # a member of a pool takes about 100 bytes
Stager: TypeAlias = "Callable[[types.FunctionType, str], StagedRegion]"
_SCALARS = (int, float, complex, bool, types.NoneType)


def uses_arrays(function: types.FunctionType, arguments: Iterable[object] = ()) -> bool:
    """Whether NumPy shows in the arguments, or in what the function and its helpers name. It samples containers."""
    pending, seen = collections.deque([function, *arguments]), dict[int, object]()
    while pending and len(seen) < _MOST_SURVEYED:
        if id(value := pending.popleft()) in seen or type(value) in (*_SCALARS, str):
            continue
        seen[id(value)] = value
        if issubclass(type(value), Compiled):
            pending.append(value.dygraph_function)  # type: ignore[attr-defined]
        elif _package(value) in _ARRAY_PACKAGES or holds_arrays(type(value)):
            return True
        else:
            pending += _within(value)
    return False


def _package(value: Any) -> str:
    if type(value) is types.ModuleType:
        return str(vars(value).get("__name__")).partition(".")[0]
    return objects.package_of(
        value if type(value) in (type, types.FunctionType, types.BuiltinFunctionType) else type(value)
    )


def _within(value: Any) -> Iterable[object]:
    cls = type(value)
    if cls is types.FunctionType:
        return () if objects.is_library_module(value.__module__ or "") else _named_by(value)
    if cls in (types.MethodType, staticmethod, classmethod):
        return (value.__func__, getattr(value, "__self__", None))
    if issubclass(cls, type):
        return itertools.chain.from_iterable(
            vars(base).values() for base in type.mro(value) if objects.is_python_class(base)
        )
    for base in (dict, list, tuple, set, frozenset, collections.deque):
        if issubclass(cls, base):
            return itertools.islice(dict.values(value) if base is dict else base.__iter__(value), _SAMPLED_ITEMS)
    return (cls, *_attributes(value))


def _attributes(value: object) -> list[object]:
    """By the collector's view, since asking for `__dict__` would move an instance's attributes to a slower place."""
    found = [] if type(value) is types.ModuleType else gc.get_referents(value)[: _SAMPLED_ITEMS * 4]
    return [each for part in found for each in (part.values() if type(part) is dict else [part])]


def _named_by(function: types.FunctionType) -> Iterator[object]:
    names = {name for code in nested_codes(function.__code__) for name in code.co_names}
    if any(name.partition(".")[0] in _ARRAY_PACKAGES for name in names):  # imported inside
        yield np
    found = [function.__globals__[name] for name in sorted(names) if name in function.__globals__]
    found += gc.get_referents(*function.__closure__ or ())
    for value in (*found, *(function.__defaults__ or ())):
        yield value
        if type(value) is types.ModuleType:
            yield from (vars(value)[name] for name in sorted(names) if name in vars(value))


def has_object_code(backend: str) -> bool:
    return backend in ("numpy", "native")


def suits_object_code(arguments: Iterable[object]) -> bool:
    """Specs and Tensors mean something only to staging."""
    return not any(isinstance(each, (Box, InputSpec)) for argument in arguments for each in _sample(argument))


def _sample(value: object) -> list[object]:
    return [value, *(_within(value) if type(value) in (list, tuple, dict) else ())]


def object_code(function: types.FunctionType, *, is_native: bool, stage_region: Stager | None = None) -> ObjectCode:
    from dy2static.objects.callees import Callees
    from dy2static.objects.code import ObjectCode

    return ObjectCode(Callees(function, functools.partial(_undecorated, function), stage_region), is_native=is_native)


def _undecorated(root: types.FunctionType, callee: Any) -> types.FunctionType | None:
    """A decorated callee joins its caller's object code, unless it has arrays to stage."""
    function = callee.dygraph_function if issubclass(type(callee), Compiled) else None
    return (
        function if type(function) is types.FunctionType and (function is root or not uses_arrays(function)) else None
    )


def given(function: types.FunctionType, arguments: dict[str, Any]) -> list[object]:
    """The arguments, with those under a star one by one."""
    code, values = function.__code__, list(arguments.values())
    stars = [name for name in code.co_varnames[code.co_argcount + code.co_kwonlyargcount :] if name in arguments]
    return [each for name, value in zip(arguments, values) for each in (_within(value) if name in stars else [value])]


def is_small(arguments: dict[str, Any]) -> bool:
    return _count(arguments) <= MOST_COPIED and all(
        len(each) <= MOST_COPIED for each in arguments.values() if type(each) in (str, bytes)
    )


def _count(nest: object) -> int:
    """Of the lists, tuples and dicts in it. It stops soon after the limit."""
    count, pending = 0, [nest]
    while pending and count <= MOST_COPIED:
        if isinstance(part := pending.pop(), (list, tuple, dict)):
            count += len(part)
            pending += itertools.islice(part.values() if isinstance(part, dict) else part, MOST_COPIED)
    return count


def is_data(value: object) -> bool:
    """Whether it is one of Python's containers, strings or objects."""
    return type(value) not in _SCALARS and _package(value) not in _ARRAY_PACKAGES and not objects.is_definition(value)


def has_array_work(block: Block) -> bool:
    return any(map(is_array_work, block.walk()))


def has_loops(staged: Staged) -> bool:
    return any(map(_is_loop, staged.program.body.walk()))


def calls_python(staged: Staged) -> bool:
    return any(map(_calls_python, usual_ops(staged.program.body)))


def is_one_step(staged: Staged) -> bool:
    """Whether Python does the work in less time than the way into the Program and out of it takes.

    Object code may take over such calls at any time, so work on arrays counts only if it gives the same bits both ways.
    """
    work = [op for op in staged.program.body.walk() if is_array_work(op) and not op_name(op).startswith(STORE)]
    affordable = 1 + _ARRAY_OPS_PER_HOST_OP * sum(map(_calls_python, staged.program.body.ops))
    return not has_loops(staged) and len(work) <= affordable and all(map(_is_small_and_exact, work))


def _is_small_and_exact(op: Op) -> bool:
    tensors = [each for each in op.operands if isinstance(each.type, TensorType)]
    is_small = all(is_static(each.tensor.shape) and assumed_size(each) <= _FEW_ELEMENTS for each in tensors)
    return is_small and op_name(op) in _EXACT


def drawback(staged: Staged, *, is_plain: bool, is_native: bool = False) -> str | None:
    """Why object code would be faster or smaller than this Program, if it would. A plain function uses no arrays."""
    body = staged.program.body
    loops = [op.blocks[-1] for op in body.walk() if _is_loop(op)]
    loops_on_arrays = not is_plain and any(map(_loops_on_arrays, body.walk()))
    if is_plain and sum(1 for _ in body.walk()) > _MOST_PLAIN_OPS:
        return "its Program would be long."
    if is_plain and any(_calls_python(op) for loop in loops for op in loop.walk()):
        return "a loop calls Python."
    if is_native and loops and all(map(_mostly_calls_python, loops)):
        return "its loops do little besides calling Python."
    if staged.has_opaque_libraries and not loops and all(map(is_opaque_call, filter(is_array_work, body.walk()))):
        return "it does little besides calling a library that cannot be staged."
    if staged.pools and loops and (not loops_on_arrays or _members_made(body, staged.pools) >= _MANY_MEMBERS):
        return "it makes containers or objects that hold one another, which a Program frees only at its end."
    lists = [each.type for each in body.yields if isinstance(each.type, ListType)]
    is_nested = len(lists) > 1 or any(not isinstance(each.item, TensorType) or each.item.ndim for each in lists)
    innermost = [loop for loop in loops if not any(map(_is_loop, loop.walk()))]
    if is_nested and (is_plain or (len(innermost) == len(loops) and not has_array_work(body))):
        return "most of its time would go to building the containers that it returns."
    if not loops_on_arrays and any(_works_on_objects(op) for loop in innermost for op in _but_messages(loop)):
        return "a loop changes Python's objects, or works on strings."
    return None


def drawback_in_part(staged: Staged) -> str | None:
    """A further one, where nobody has asked for a whole Program."""
    body = staged.program.body
    if sum(map(is_array_work, body.walk())) > _MOST_ARRAY_OPS_IN_PART:
        return "its Program would take long to compile."
    blocks = [op.blocks[-1] for op in body.walk() if _is_loop(op)] or [body]
    is_light = all(_mostly_calls_python(block, may_have_arrays=True) for block in blocks)
    return "it does little besides calling Python." if is_light else None


def _mostly_calls_python(body: Block, *, may_have_arrays: bool = False) -> bool:
    """Whether the calls that every run of the block makes cost a Program more than it saves on the rest."""
    others = [op for op in body.walk() if not is_opaque_call(op)]
    work = list(filter(is_array_work, others))
    if any(map(_is_loop, others)) or (work and not may_have_arrays):
        return False
    elements = sum(assumed_size(each) for op in work for each in op.operands)
    saved = len(others) + len(work) * _OPS_PER_ARRAY_OP + elements // _ELEMENTS_PER_OP
    quick = [op for op in body.ops if _calls_python(op) and op_name(op).startswith(("math.", "cmath."))]
    return saved < _OPS_PER_OPAQUE_CALL * (sum(map(is_opaque_call, body.ops)) + len(quick) / 2)


def _members_made(block: Block, pools: frozenset[Value], is_nested: bool = False) -> int:
    """An estimate. A loop of unknown length is taken for long, unless it shares the work with another."""
    count = sum(op.primitive.name == "list_insert" and op.operands[0] in pools for op in block.ops)
    for op in block.ops:
        turns = 1
        if op.primitive.name == "for" and isinstance(op.operands[0], Constant):
            turns = int(op.operands[0].data)
        elif _is_loop(op):
            turns = _SOME_TURNS if is_nested or any(map(_loops_on_arrays, op.blocks[-1].walk())) else _MANY_MEMBERS
        count += turns * sum(_members_made(inner, pools, is_nested or _is_loop(op)) for inner in op.blocks)
    return count


def _loops_on_arrays(op: Op) -> bool:
    return _is_loop(op) and has_array_work(op.blocks[-1])


def _calls_python(op: Op) -> bool:
    return (
        op.primitive.role is Role.HOST and op.attrs["call"].name != RAISE and not has_native_code(op.attrs["call"].name)
    )


def _is_loop(op: Op) -> bool:
    return op.primitive.name in ("for", "while")


def _but_messages(loop: Block) -> set[Op]:
    """Its ops, less the branches that raise, print or warn. Their strings cost little beside that."""
    ops = set(usual_ops(loop))
    branches = [block for op in ops for block in op.blocks]
    speaking = [block for block in branches if any(op_name(op) in ("print", "warn") for op in block.ops)]
    return ops.difference(*(block.ops for block in speaking))


def _works_on_objects(op: Op) -> bool:
    if op.primitive.role is not Role.HOST or op.attrs["call"].name == RAISE:
        return False
    call = op.attrs["call"]
    if op.position and objects.is_inlined_file(op.position.file):  # it builds a message, and object code gains nothing
        return False
    return bool(call.retains) or (
        not call.effects and any(isinstance(each.type, ObjectType) for each in (*op.operands, *op.results))
    )
