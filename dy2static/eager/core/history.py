"""A Tensor's state: its array, and where that stands on the tape."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence
from types import FrameType
from typing import Any, Self

import numpy as np

from dy2static.autodiff.markers import Boxed
from dy2static.common import own_code
from dy2static.common.errors import ConversionError, Position
from dy2static.eager.core import tape
from dy2static.eager.core.tape import Edge, Leaf, Pullback, Storage, TapeNode, Version


class Tracked(Boxed):
    """`_history` is a `Storage`. In staged code it is an int instead, with a bit for each Tensor that this one needs
    a gradient for. Results of compiled code and new constants keep their int until something asks for the memory.
    """

    _history: Any
    _words: tuple[Any, ...] = ()  # in staged code with more such Tensors than an int has bits, a bit for each
    _detached = False  # a view that takes no part in its memory's history
    _leaf: Leaf | None = None  # kept while a parameter is frozen

    @classmethod
    def _of(cls, data: Any, history: Any = 0) -> Self:
        made = object.__new__(cls)
        made._data, made._history = data, history
        return made

    @property
    def _role(self) -> str:
        """All that a Program may assume of the history."""
        history = self._history
        if type(history) is not Storage:
            return "computed" if history else "constant"
        if history.version is None:
            return "constant"
        if self._detached or self._data.dtype.kind not in "fc":
            return "detached" if not history.is_leaf else "constant"
        return "leaf" if history.version.node is self._leaf else "computed"


def needs_gradient(tensor: Tracked) -> bool:
    return tensor._role in ("leaf", "computed")


def _left_behind(gradients: list[Any]) -> Sequence[Any]:
    raise ConversionError(
        "This Tensor's history stayed inside the compiled function that made it, because that function called "
        "`backward`, changed a parameter, or gave the Tensor out in a growing list of lists.",
        "call `backward` inside that function, or `.detach()` on what needs no gradient.",
    )


def memory_of(tensor: Tracked) -> Storage:
    if type(tensor._history) is not Storage:
        had_history = tensor._history
        if not tensor._data.flags.c_contiguous:
            tensor._data = tensor._data.copy()
        tensor._history = Storage(tensor._data)
        if had_history:
            link([], [tensor], _left_behind)
    memory: Storage = tensor._history
    return memory


def edge_of(tensor: Tracked) -> Edge:
    return memory_of(tensor).edge(tensor._data)


def view_of(tensor: Tracked, part: Any, *, detached: bool = False) -> Any:
    """A Tensor for a view of `tensor`'s array, which was taken after `memory_of(tensor)`."""
    view = tensor._of(part, tensor._history)
    if detached or tensor._detached:
        view._detached = True
    return view


def link(inputs: Sequence[Edge], outputs: Sequence[Tracked], pullback: Pullback) -> None:
    """Put a call on the tape, as what gave `outputs` their present contents."""
    node = TapeNode(inputs, list(map(edge_of, outputs)), pullback)
    for place, output in enumerate(outputs):
        output._history.version = Version(node, place)


def make_leaf(tensor: Tracked) -> None:
    memory = memory_of(tensor)
    if tensor._detached or tensor._data is not memory.block or type(tensor._data) is not np.ndarray:
        tensor._data = np.array(tensor._data, order="C")
        tensor._detached, tensor._history = False, Storage(tensor._data)
    tensor._leaf = tensor._leaf or Leaf(tensor._data)
    tensor._history.version = Version(tensor._leaf, 0)


def caller() -> Position | None:
    """The line that has called into the eager runtime."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if not own_code.is_within(frame.f_globals.get("__name__", __name__), own_code.PACKAGE):
            return Position(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)
        frame = frame.f_back
    return None


def note_step(name: str, inputs: Iterable[Any], outputs: Iterable[Any]) -> None:
    if tape.recorders.get():
        taken, given = (tuple(each for each in side if isinstance(each, Tracked)) for side in (inputs, outputs))
        if given:
            for steps in tape.recorders.get():
                steps.append(tape.TapeStep(name, taken, given, caller()))
