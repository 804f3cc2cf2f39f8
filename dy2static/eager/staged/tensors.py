"""What a Tensor does while a function is staged.

It holds a Symbol, and the Program is the tape. Its `_history` is an int, or a Symbol for one, with a bit for each
origin that it was computed from, so `stop_gradient` and `grad is None` follow the path that a run takes.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from dy2static import ops
from dy2static.autodiff.markers import is_stop, stop_gradient
from dy2static.autodiff.staged import is_saving
from dy2static.common.trees import leaves, map_leaves
from dy2static.eager.core import functions
from dy2static.eager.core.history import Tracked
from dy2static.eager.core.mode import mode
from dy2static.eager.core.tape import Storage
from dy2static.eager.staged.leaves import StagedLeaf
from dy2static.eager.staged.results import notes
from dy2static.eager.staged.state import STORED, Marks, Origin, is_recording, marks_of, no_marks, set_marks
from dy2static.ir.analysis.memory import base_of
from dy2static.ir.program import Role
from dy2static.ops.core.boxes import unboxed
from dy2static.ops.core.symbols import is_array, is_python_number, tensor_of
from dy2static.ops.core.tracing import open_gradients
from dy2static.ops.lookup import qualified_name
from dy2static.staging import prelude
from dy2static.staging.attempt.guards import Source
from dy2static.staging.attempt.session import current, run_prelude
from dy2static.staging.control import truth as staged_truth
from dy2static.staging.state import loading
from dy2static.staging.state.snapshots import check_not_frozen
from dy2static.staging.values.boxes import box_class
from dy2static.staging.values.choices import Choice, alternatives, resolve, resolve_nested
from dy2static.staging.values.lists import GrowingList

_CONVERSIONS = (int, float, complex, bool, round)


def load(source: Source) -> Any:
    session, real = current(), source.value
    if earlier := session.objects.loaded.get(id(real)):
        session.guards.require("{} is {}", source, earlier[0])
        return earlier[1]
    session.guards.require_type(source)
    session.guards.require("{}._role == {}", source, real._role)
    if mode.saved_arrays and _is_view_of_state(real):
        base = real._of(session.load(source.then(source.label, "{}._history.block")))
        notes().add(Origin(base, base._data.value, real._role, source))
        return loading.register(source, made(type(real), _retaken(real, base._data), marks_of(base)))
    array = replace(source.then(source.label, "{}._data"), is_argument=source.is_argument)
    if source.key in session.inputs.specs:
        session.inputs.specs = {**session.inputs.specs, array.key: session.inputs.specs[source.key]}
    tensor = real._of(_symbol(session.load(array)))
    notes().add(Origin(tensor, tensor._data.value, real._role, source))
    return loading.register(source, tensor)


def _is_view_of_state(tensor: Tracked) -> bool:
    if type(tensor._history) is not Storage or id(tensor._data) in mode.saved_arrays:
        return False
    return id(tensor._history.block) in mode.saved_arrays and tensor._data.dtype == tensor._history.block.dtype


def _retaken(view: Tracked, base: ops.Symbol) -> Any:
    """The same part of `base`, which stands for the block of memory that `view` lies in.

    While a Layer is saved, a view of a parameter that it keeps, as in `self.tied = weight.T`, is taken anew. A copy of
    the view would neither follow the loaded parameter nor pass gradients to it.
    """
    session, block = current(), view._history.block
    session.program.parameters.append(base.value)
    places = view._history.edge(view._data).region
    with session.builder.outermost():
        whole: Any = stop_gradient(base) if view._detached else base
        axes, own = list(zip(places.shape, places.strides)), list(zip(block.shape, block.strides))
        if sorted(axes) == sorted(own) and len(set(own)) == len(own):
            return whole.transpose(*map(own.index, axes))
        return ops.Symbol(whole.reshape(-1)[places.flat_indices()].value, False)


def _symbol(data: Any) -> ops.Symbol:
    return data if type(data) is ops.Symbol else ops.Symbol(ops.to_value(data))


def made(cls: type[Tracked], data: Any, marks: Marks = ()) -> Any:
    tensor = cls._of(data if isinstance(data, Choice) else _symbol(data))
    set_marks(tensor, marks)
    notes().computed[id(tensor)] = tensor
    _note_history(tensor)
    return tensor


def _note_history(tensor: Tracked) -> None:
    if type(tensor._history) is not int or tensor._history:
        notes().with_history.update(each.value for each in alternatives(tensor._data) if type(each) is ops.Symbol)


def _with_arrays(arguments: Any, use: Callable[[Any], Any]) -> Any:
    """`use(arguments)` with an array in place of each Tensor, once for each type that the paths have given them."""

    def array_of(leaf: Any) -> Any:
        if isinstance(leaf, Tracked) or not box_class(leaf):
            return unboxed(leaf)
        arrays = leaf.aval.item.parts[0]
        return GrowingList(replace(leaf.aval, item=arrays), leaf.values[: len(arrays.types())])

    return resolve_nested(map_leaves(array_of, arguments, plain=True), use)


def with_history_of(marks: Marks, operand: Any) -> Any:
    if not isinstance(operand, Tracked):
        return run_prelude(prelude.fold, with_history_of, operand, marks)
    _note_history(operand)
    return tuple(map(either, marks, (STORED, *no_marks()[1:]) if _shows_a_store(operand) else marks_of(operand)))


def _shows_a_store(tensor: Tracked) -> bool:
    """Whether it has no history of its own, but its memory has got one through another view."""
    if type(tensor._data) is not ops.Symbol or type(tensor._history) is not int or tensor._history:
        return False
    base = base_of(tensor._data.value, lambda op: op.primitive.role is Role.VIEW and not is_stop(op.result))
    return base in notes().stored_in


def either(bits: Any, others: Any) -> Any:
    if bits is others or (type(bits) is int and not bits):
        return others
    return bits if type(others) is int and not others else bits | others


def _constant(data: Any) -> Any:
    if isinstance(data, GrowingList):
        return run_prelude(prelude.mapped, _constant, data)
    return stop_gradient(data) if type(data) is ops.Symbol and data.value.dtype.kind in "fc" else data


def call(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    def run(given: Any) -> Any:
        return _with_arrays(given, functools.partial(_call, function, given))

    return resolve_nested((args, kwargs), run)


def _call(function: Callable[..., Any], given: Any, arrays: Any) -> Any:
    implementation = ops.implementation(function) or function
    cls = next(filter(None, map(box_class, leaves(given))))
    assert issubclass(cls, Tracked)
    is_like = isinstance(given[1].get("like"), Tracked)
    if is_like:
        given, arrays = ((args, {k: v for k, v in named.items() if k != "like"}) for args, named in (given, arrays))
    operands = list(filter(box_class, leaves(given)))
    tracked = any(not isinstance(each, Tracked) or notes().may_have_history(each) for each in operands)
    records = tracked and is_recording()
    if not (is_like or _gives_tensors(function)):
        if records and function not in _CONVERSIONS:
            _require_no_history(operands, function)
        args, kwargs = map_leaves(lambda leaf: _constant(leaf.copy() if is_array(leaf) else leaf), arrays)
        return implementation(*args, **kwargs)

    marks = functools.reduce(with_history_of, operands if records else (), no_marks())
    # Once it is loaded, what needs no gradient now may come to need one.
    is_stopped = not is_recording() if is_saving.get() else tracked and not records
    args, kwargs = map_leaves(_constant, arrays) if is_stopped else arrays
    written = [target for target in functions.written(function, args, kwargs) if is_array(target)]
    targets = [(a, b) for a, b in zip(leaves((args, kwargs)), leaves(given)) if any(a is each for each in written)]
    if records:
        for array, target in targets:
            if array.value.dtype.kind in "fc":
                _note_store(array, target, operands, marks)

    def wrap(result: Any) -> Any:
        if type(result) is not ops.Symbol and not isinstance(result, np.generic):
            return result
        if is_python_number(result):
            return _constant(result)
        for array, target in targets:
            if result is array:
                return target
        return made(cls, result, marks if tensor_of(result).dtype.kind in "fc" else ())

    result = implementation(*args, **kwargs)
    if isinstance(result, GrowingList):
        return run_prelude(prelude.mapped, wrap, result)
    return map_leaves(wrap, result)


def _gives_tensors(function: Callable[..., Any]) -> bool:
    """Whether the real function would hand the call to the Tensor, as `np.asarray` and `math.exp` would not."""
    is_dispatched = isinstance(getattr(function, "__self__", function), np.ufunc) or type(function) is type(np.sum)
    is_operator = function in (abs, pow, divmod) or (
        qualified_name(function) is None and type(function) is not np.vectorize
    )
    return is_dispatched or is_operator


def _require_no_history(operands: list[Any], function: Any) -> None:
    name = qualified_name(function) or "this function"
    if any(not isinstance(each, Tracked) or _may_need_gradient(each) for each in operands):
        current().refuse(f"`{name}` {functions.PLAIN_RESULT}", functions.PLAIN_RESULT_FIX)


def _may_need_gradient(tensor: Tracked) -> bool:
    is_inexact = type(tensor._data) is not ops.Symbol or tensor._data.value.dtype.kind in "fc"
    is_constant = type(tensor._history) is int and not tensor._history and not _shows_a_store(tensor)
    return is_inexact and (not is_constant or open_gradients.get() > 0)


def _note_store(array: ops.Symbol, target: Any, operands: list[Any], marks: Marks) -> None:
    session = current()
    if not isinstance(target, Tracked):
        if any(not isinstance(each, Tracked) or _may_need_gradient(each) for each in operands):
            session.refuse(functions.PLAIN_WRITE, functions.PLAIN_WRITE_FIX)
    elif type(marks[0]) is not int or marks[0]:
        origin = notes().origins.get(id(target))
        if origin and origin.role == "leaf":
            raise RuntimeError(f"{functions.LEAF_WRITE} Fix: {functions.WRITE_FIX}")
        notes().stores.append((array.value, session.locate()))
        notes().with_history.add(base_of(array.value))
        notes().stored_in.add(base_of(array.value))
        # From now on it matters only whether there is a history, and a change could not follow every alias.
        is_fixed = origin or id(target) in session.objects.frozen or id(target) in session.objects.twins
        if not is_fixed and type(target._history) is int and not target._history:
            set_marks(target, marks)
            _note_history(target)


def new_array(data: Any, dtype: Any) -> Any:
    """`np.array(data, dtype)`, with no gradient."""
    array = current().call(np.array)
    return resolve_nested(data, lambda given: _with_arrays(given, lambda x: array(map_leaves(_constant, x), dtype)))


def detach(tensor: Tracked) -> Any:
    return resolve(tensor._data, lambda data: made(type(tensor), stop_gradient(data)))


def copy_of(tensor: Tracked) -> Any:
    origin, copied = notes().origins.get(id(tensor)), made(type(tensor), new_array(tensor, None))
    if origin and origin.role == "leaf":
        set_stop_gradient(copied, False)
        resolve(gradient_of(tensor), functools.partial(setattr, copied, "grad"))
    elif origin and leaf_of(tensor):
        current().refuse("A frozen parameter cannot be copied in compiled code.", "copy it outside, or use `.clone()`.")
    return copied


def as_recorded(tensor: Tracked) -> Any:
    return tensor if id(tensor) in notes().origins or is_recording() else detach(tensor)


def truth(tensor: Tracked) -> Any:
    return staged_truth.truth(tensor._data)


def stops_gradient(tensor: Tracked) -> Any:
    if notes().stores and id(tensor) not in notes().origins and not (type(tensor._history) is int and tensor._history):
        current().refuse(
            "`stop_gradient` cannot be read here, after a value that needs a gradient has been stored in place.",
            "return the Tensor, and read it outside the compiled function.",
        )
    return tensor._history == 0


def set_stop_gradient(tensor: Tracked, stop: bool) -> None:
    session, origin = current(), notes().origins.get(id(tensor))
    if type(tensor._history) is int and stop != bool(tensor._history) and not notes().stores:
        return
    if origin or id(tensor) not in notes().computed or not (stop or type(tensor._history) is int):
        session.refuse(
            "`stop_gradient` can be set in compiled code only on a Tensor that has just been made.",
            "set it before the call, or make a new Tensor with `.detach()` or `to_tensor(x, stop_gradient=False)`.",
        )
    check_not_frozen(tensor)
    if stop:
        tensor._data = stop_gradient(tensor._data)
        set_marks(tensor)
    elif not tensor._history:
        tensor._data = new_array(tensor, None)
        notes().add(Origin(tensor, tensor._data.value, "leaf", None)).leaf = StagedLeaf(None, tensor._data)


def _origin_of(tensor: Tracked, attribute: str) -> Origin | None:
    origin = notes().origins.get(id(tensor))
    if origin is None and id(tensor) not in notes().computed:
        current().refuse(
            f"Which Tensor this is depends on the data, so its `{attribute}` cannot be found.",
            "use the Tensor by the name or attribute that it came in.",
        )
    return origin


def leaf_of(tensor: Tracked) -> StagedLeaf | None:
    origin = _origin_of(tensor, "grad")
    if origin is None or origin.role == "leaf":
        return origin.leaf if origin else None
    assert origin.source is not None
    return origin.leaf if current().load(origin.source.then(origin.source.label, "{}._leaf is not None")) else None


def name_of(tensor: Tracked) -> Any:
    origin = _origin_of(tensor, "name")
    return current().load(origin.source.attribute("name")) if origin and origin.source else None


def gradient_of(tensor: Tracked) -> Any:
    leaf = leaf_of(tensor)
    if leaf is None:
        return None
    return Choice(ops.to_value(current().call(int)(leaf.is_set)), {0: None, 1: made(type(tensor), leaf.lend())})
