"""Runs a NumPy function on Tensors, and puts the call on the tape.

NumPy itself computes the result. A node keeps its own copy of the operands, so no later write can change a gradient.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from dy2static.common.trees import leaves, map_leaves
from dy2static.eager.core import functions, history
from dy2static.eager.core.history import Tracked, edge_of, link, memory_of, needs_gradient, view_of
from dy2static.eager.core.mode import mode
from dy2static.eager.core.pullbacks import EagerCall
from dy2static.eager.core.tape import no_inputs
from dy2static.ir.host import Operand, fill


def call(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    result = _call(function, args, kwargs)
    history.note_step(function.__name__, leaves((args, kwargs)), leaves(args[:1] if result is None else result))
    return result


def _call(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if function in (operator.getitem, operator.setitem) and (key := _basic_key(args[0], args[1])) is not None:
        # Only the part that is indexed is read or written, however large the rest.
        memory_of(args[0])
        part = view_of(args[0], args[0]._data[key], detached=not mode.is_recording)
        if function is operator.setitem:
            args = (part, ..., args[2])
        elif type(args[0]._data[args[1]]) is np.ndarray:
            return part
        else:
            return _element(part)

    operands: list[Any] = []
    places: dict[int, int] = {}

    def template_leaf(leaf: Any) -> Any:
        if not isinstance(leaf, (Tracked, np.ndarray)):
            return leaf
        if id(leaf) not in places:
            places[id(leaf)] = len(operands)
            operands.append(leaf)
        return Operand(places[id(leaf)])

    template = map_leaves(template_leaf, (args, kwargs), plain=True)
    tensors = [operand for operand in operands if isinstance(operand, Tracked)]
    for tensor in tensors:
        memory_of(tensor)
    data = [operand._data if isinstance(operand, Tracked) else operand for operand in operands]
    wanted = [place for place, each in enumerate(operands) if mode.is_recording and _is_source(each)]
    targets = [t.index for t in functions.written(function, *template) if isinstance(t, Operand)]
    targets = [place for place in targets if isinstance(data[place], np.ndarray)]
    for place in targets:
        _check_write(operands[place], stores_gradient=bool(wanted))
    changed = [place for place in targets if isinstance(operands[place], Tracked) and _is_inexact(operands[place])]
    overwritten = [] if wanted else [place for place in changed if _has_history(operands[place])]
    if overwritten and functions.may_keep_some(function, kwargs):
        wanted = overwritten
    saved = [each.copy() for each in data] if wanted and targets else None

    given, named = fill(template, data)
    returned = function(*given, **named)
    result = map_leaves(functools.partial(_wrap, tensors, [operands[place] for place in targets]), returned)

    if not wanted:
        for place in overwritten:
            link([], [operands[place]], no_inputs)
        return result
    made = {at: each for at, each in enumerate(leaves(result)) if _is_new(each) and _is_inexact(each)}
    made = {at: each for at, each in made.items() if all(each is not operand for operand in operands)}
    if made or changed:
        # What is gathered from takes no part in the gradient, and may be a large table.
        saved = saved or [x if function is operator.getitem and not at else x.copy() for at, x in enumerate(data)]
        pullback = EagerCall(function, template, saved, tuple(wanted), tuple(changed), tuple(made), history.caller())
        inputs = [edge_of(operands[place]) for place in wanted]
        link(inputs, [*(operands[place] for place in changed), *made.values()], pullback)
    return result


def _basic_key(indexed: Any, key: Any) -> tuple[Any, ...] | None:
    """The key in a form that gives a view even of one element. None if it gives no view."""
    if not isinstance(indexed, Tracked) or type(indexed._data) is not np.ndarray:
        return None
    parts = key if type(key) is tuple else (key,)
    if not all(part is None or part is ... or type(part) in (int, slice, np.int64) for part in parts):
        return None
    return parts if any(part is ... for part in parts) else (*parts, ...)


def _element(part: Tracked) -> Tracked:
    element = part._of(part._data[()])
    if needs_gradient(part):
        link([edge_of(part)], [element], list)
    return element


def _is_source(operand: Any) -> bool:
    return isinstance(operand, Tracked) and needs_gradient(operand)


def _has_history(tensor: Tracked) -> bool:
    return tensor._history.version is not None and not tensor._history.is_leaf


def _is_inexact(tensor: Tracked) -> bool:
    return tensor._data.dtype.kind in "fc"


def _is_new(result: Any) -> bool:
    return isinstance(result, Tracked) and type(result._history) is int


def _check_write(target: Any, *, stores_gradient: bool) -> None:
    if not stores_gradient or target.dtype.kind not in "fc":
        return
    if not isinstance(target, Tracked):
        raise TypeError(f"{functions.PLAIN_WRITE} Fix: {functions.PLAIN_WRITE_FIX}")
    if target._detached:
        raise RuntimeError(f"{functions.DETACHED_WRITE} Fix: {functions.WRITE_FIX}")
    if target._history.is_leaf:
        raise RuntimeError(f"{functions.LEAF_WRITE} Fix: {functions.WRITE_FIX}")


def _wrap(tensors: list[Tracked], targets: list[Any], result: Any) -> Any:
    """A result as the caller sees it: a target, a view of an operand, a new Tensor, or a Python value."""
    if not isinstance(result, (np.ndarray, np.generic)):
        return result
    for target in targets:
        if result is (target._data if isinstance(target, Tracked) else target):
            return target
    if isinstance(result, np.ndarray):
        for tensor in tensors:
            if result is tensor._data or (result.base is not None and np.may_share_memory(result, tensor._data)):
                return view_of(tensor, result, detached=not mode.is_recording)
    return tensors[0]._of(result)
