"""The ops of a flow graph. Anything rarer is a call to one of `helpers.py`."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from dy2static.objects.ir import helpers, meanings
from dy2static.objects.ir.graph import Primitive
from dy2static.objects.ir.types import UNBOUND, Type

BY_NAME: dict[str, Primitive] = {}


def _define(
    name: str,
    evaluate: Callable[..., Any] | None,
    result: Type | None = None,
    numeric: tuple[int, ...] = (),
    *,
    can_fail: bool = True,
) -> Primitive:
    BY_NAME[name] = Primitive(name, evaluate, result, numeric, can_fail)
    return BY_NAME[name]


def _operators(names: str, arity: int, prefix: str = "") -> dict[str, Primitive]:
    functions = {name: getattr(operator, f"__{prefix}{name}__") for name in names.split()}
    return {name: _define(prefix + name, function, Type.ANY, (0, 1)[:arity]) for name, function in functions.items()}


def _test(name: str, compare: Callable[..., Any] | None) -> Primitive:
    assert compare
    return _define(f"test_{name}", lambda a, b: bool(compare(a, b)), Type.BOOL, (0, 1))


# Ways out of a block
jump = _define("jump", None, can_fail=False)
branch = _define("branch", None, can_fail=False)
return_ = _define("return", None, can_fail=False)
raise_ = _define("raise", meanings.raise_)
raise_again = _define("raise_again", None)  # which changes neither the exception's context nor its traceback

# Variables. A `move` is the only op whose result may be assigned elsewhere too.
move = _define("move", lambda value: value, Type.ANY, can_fail=False)
is_bound = _define("is_bound", lambda value: value is not UNBOUND, Type.BOOL, can_fail=False)
require_bound = _define("require_bound", meanings.require_bound)
load_global = _define("load_global", meanings.load_global, Type.ANY)
store_global = _define("store_global", operator.setitem)
new_cell = _define("new_cell", meanings.new_cell, Type.OBJECT)
closure_cell = _define("closure_cell", lambda function, place: function.__closure__[place], Type.OBJECT, can_fail=False)
load_cell = _define("load_cell", meanings.load_cell, Type.ANY | Type.UNBOUND, can_fail=False)
store_cell = _define("store_cell", meanings.store_cell)
new_function = _define("new_function", meanings.new_function, Type.OBJECT)

# Numbers, and whatever else has operators
_ARITHMETIC = "add sub mul truediv floordiv mod pow lshift rshift and or xor matmul"
BINARY, IN_PLACE = _operators(_ARITHMETIC, 2), _operators(_ARITHMETIC, 2, "i")
UNARY, COMPARE = _operators("neg pos invert abs", 1), _operators("lt le eq ne gt ge", 2)
TEST = {name: _test(name, primitive.evaluate) for name, primitive in COMPARE.items()}
truth = _define("truth", bool, Type.BOOL, (0,))
not_ = _define("not", operator.not_, Type.BOOL, (0,), can_fail=False)  # of a bool
is_ = _define("is", operator.is_, Type.BOOL, can_fail=False)
is_float = _define("is_float", lambda value: type(value) is float, Type.BOOL, (0,), can_fail=False)
is_short_int = _define("is_short_int", meanings.is_short_int, Type.BOOL, (0,), can_fail=False)  # or a bool
index = _define("index", lambda value: operator.index(value) + 0, Type.ANY, (0,))
# For counters that start near 0 and take small steps, which no loop is long enough to overflow.
count = _define("count", operator.add, Type.INT, (0, 1), can_fail=False)

# Containers
new_tuple = _define("new_tuple", lambda *items: items, Type.TUPLE)
new_list = _define("new_list", lambda *items: [*items], Type.LIST)
new_dict = _define("new_dict", dict, Type.DICT)
new_set = _define("new_set", set, Type.SET)
new_slice = _define("new_slice", slice, Type.OBJECT)
length = _define("length", len, Type.INT)
contains = _define("contains", operator.contains, Type.BOOL)
get_item = _define("get_item", operator.getitem, Type.ANY)
set_item = _define("set_item", operator.setitem)
delete_item = _define("delete_item", operator.delitem)
get_element = _define("get_element", lambda owner, *indices: owner[indices], Type.ANY)
set_element = _define("set_element", lambda owner, value, *indices: operator.setitem(owner, indices, value))
get_slice = _define("get_slice", lambda owner, start, stop: owner[start:stop], Type.ANY)
append = _define("append", list.append)
add_member = _define("add_member", set.add)
unpack = _define("unpack", meanings.unpack, Type.ANY)
iterate = _define("iterate", meanings.iterate, Type.ANY)
next_ = _define("next", meanings.next_, Type.ANY | Type.UNBOUND)  # also given how many items it has had
format_ = _define("format", format, Type.OBJECT)
join = _define("join", str.join, Type.OBJECT)

# Attributes and calls
get_attribute = _define("get_attribute", getattr, Type.ANY)
set_attribute = _define("set_attribute", setattr)
find_method = _define("find_method", meanings.find_method, Type.ANY | Type.METHOD)
function_with = _define("function_with", meanings.function_with, Type.OBJECT | Type.UNBOUND, can_fail=False)
special_method = _define("special_method", helpers.special_method, Type.OBJECT)
call = _define("call", None, Type.ANY)  # of the callee, the keywords, and the arguments
call_method = _define("call_method", None, Type.ANY)  # with the owner first, which only a `Method` is given
call_spread = _define("call_spread", None, Type.ANY)  # of the callee, an iterable and a mapping

# Exceptions
catch = _define("catch", None, Type.OBJECT, can_fail=False)
matches = _define("matches", helpers.matches, Type.BOOL)
swap_handled = _define("swap_handled", meanings.swap_handled, Type.OBJECT, can_fail=False)

ATTRIBUTES = (get_attribute, set_attribute, find_method)
# Ops that call this method of their first operand's class, if it is written in Python
SPECIAL_METHODS = {
    get_item: "__getitem__",
    get_element: "__getitem__",
    set_item: "__setitem__",
    set_element: "__setitem__",
}
SPECIAL_METHODS |= {BINARY[name]: f"__{name}__" for name in ("add", "sub", "mul", "truediv", "matmul")}
# Ops that index with these operands if they can, and otherwise use them as keys
INDEXING = {get_item: slice(1, 2), set_item: slice(1, 2), get_element: slice(1, None), set_element: slice(2, None)}
INDEXING |= {get_slice: slice(1, None)}
