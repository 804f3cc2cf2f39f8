"""The record of what was computed from what, and the backward pass over it.

History belongs to memory, not to Tensors, so views need no nodes: the gradient of a block of memory is an array
laid out like it, and the gradient of a view is the same view of that. A write starts the memory's next version.
"""

from __future__ import annotations

import contextlib
import heapq
import itertools
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dy2static.common.errors import Position
from dy2static.ir.memory_checks import overlaps_itself
from dy2static.ops.core.tracing import setting

# From a gradient or None for each output, to a gradient or None for each input.
Pullback = Callable[[list[Any]], Sequence[Any]]

IS_SET, IS_NEW = range(2)  # a leaf's flags: whether it has a gradient, and whether a run has replaced it

_clock = itertools.count()
_NONE: frozenset[int] = frozenset()


class ViewRegion(NamedTuple):
    """Where a view lies within a C-ordered block of memory."""

    shape: tuple[int, ...]
    dtype: Any
    offset: int
    strides: tuple[int, ...]

    def of(self, block: Any) -> Any:
        return np.ndarray(self.shape, self.dtype, block, self.offset, self.strides)

    def add(self, block: Any, values: Any) -> None:
        if overlaps_itself(self):
            np.add.at(block.reshape(-1).view(self.dtype), self.flat_indices(), values)
        else:
            self.of(block)[...] += values

    def flat_indices(self) -> Any:
        steps = (index * stride for index, stride in zip(np.indices(self.shape, sparse=True), self.strides))
        return np.asarray((self.offset + sum(steps)) // self.dtype.itemsize)


class Version(NamedTuple):
    """The contents that a node's output left in a block of memory."""

    node: TapeNode
    place: int


class Edge(NamedTuple):
    """A part of a block of memory, or with no `region` all of it, at some time. With no `version` it is constant."""

    version: Version | None
    region: ViewRegion | None
    shape: tuple[int, ...]  # of the block
    dtype: Any


class TapeNode:
    """One call. An output's `version` is the one that it overwrote.

    `passed` has the places of the outputs that a backward pass has used up. The node is freed when all are.
    """

    __slots__ = ("inputs", "outputs", "passed", "pullback", "time")

    def __init__(self, inputs: Sequence[Edge], outputs: Sequence[Edge], pullback: Pullback) -> None:
        self.inputs, self.outputs, self.pullback = inputs, outputs, pullback
        self.time, self.passed = next(_clock), _NONE

    def __lt__(self, other: TapeNode) -> bool:
        return self.time > other.time


class Leaf(TapeNode):
    """Where gradients end up. Each is a new array, but compiled code reuses one that `is_lent` to nobody."""

    __slots__ = ("flags", "is_lent", "values")

    def __init__(self, data: Any) -> None:
        super().__init__((), [Edge(None, None, data.shape, data.dtype)], no_inputs)
        self.values, self.flags, self.is_lent = np.zeros(data.shape, data.dtype), np.zeros(2, bool), False

    @property
    def is_set(self) -> Any:
        return self.flags[IS_SET]

    def lend(self) -> Any:
        self.is_lent = True
        return self.values

    def holds(self, data: Any) -> bool:
        return data is self.values and bool(self.is_set)

    def clear(self) -> None:
        self.flags[IS_SET] = False

    def add(self, gradient: Any) -> None:
        self.replace(np.add(self.values, gradient, out=gradient) if self.is_set else gradient)

    def replace(self, gradient: Any) -> None:
        """`gradient` is a new array."""
        self.values, self.is_lent = gradient, False
        self.flags[:] = True


def no_inputs(gradients: list[Any]) -> Sequence[Any]:
    return ()


def spent(gradients: list[Any]) -> Sequence[Any]:
    raise RuntimeError(
        "backward() has already run through this computation and freed it. "
        "Compute it again, detach what is carried over, or pass retain_graph=True the first time."
    )


class Storage:
    """A C-ordered array, or a NumPy scalar, that Tensors are views of."""

    __slots__ = ("block", "version")

    def __init__(self, block: Any, version: Version | None = None) -> None:
        self.block, self.version = block, version

    @property
    def is_leaf(self) -> bool:
        return self.version is not None and type(self.version.node) is Leaf

    def edge(self, view: Any) -> Edge:
        block, region = self.block, None
        if view is not block:
            offset = view.__array_interface__["data"][0] - block.__array_interface__["data"][0]
            region = ViewRegion(view.shape, view.dtype, offset if view.size else 0, view.strides)
        return Edge(self.version, region, block.shape, block.dtype)


class _Backward:
    """Holds the gradients found so far, as arrays that nothing else refers to. The latest node goes first."""

    def __init__(self) -> None:
        self._gradients: dict[TapeNode, list[Any]] = {}
        self._pending: list[TapeNode] = []

    def add(self, edge: Edge, gradient: Any, *, is_own: bool = False) -> None:
        if edge.version is None or gradient is None:
            return
        node, place = edge.version
        if node not in self._gradients:
            self._gradients[node] = [None] * len(node.outputs)
            heapq.heappush(self._pending, node)
        found = self._gradients[node]
        if edge.region is not None:
            if found[place] is None:
                found[place] = np.zeros(edge.shape, edge.dtype)
            edge.region.add(found[place], gradient)
        elif found[place] is None:
            found[place] = gradient if is_own else np.array(gradient, edge.dtype, order="C")
        else:
            found[place] += gradient

    def run(self, retain_graph: bool) -> None:
        """Nothing changes until every gradient is found, so that a failure leaves no leaf half done."""
        leaves, passed = [], []
        while self._pending:
            node = heapq.heappop(self._pending)
            blocks = self._gradients.pop(node)
            if isinstance(node, Leaf):
                leaves.append((node, blocks[0]))
                continue
            reached = {place for place, block in enumerate(blocks) if block is not None}
            if not reached.isdisjoint(node.passed):
                spent(blocks)
            passed.append((node, reached))
            for edge, gradient in zip(node.inputs, node.pullback(list(map(self._take, node.outputs, blocks)))):
                self.add(edge, gradient)
        for leaf, gradient in leaves:
            leaf.add(gradient)
        if retain_graph:
            return
        for node, reached in passed:
            node.passed |= reached
            if len(node.passed) == len(node.outputs):
                node.inputs, node.pullback = (), spent

    def _take(self, output: Edge, block: Any) -> Any:
        """The gradient of what a node wrote. The rest of the block's goes on to the version before."""
        if block is None or output.region is None:
            return block
        written = output.region.of(block)
        taken = written.copy()
        written[...] = 0
        self.add(output._replace(region=None), block, is_own=True)
        return taken


def backward(start: Edge, gradient: Any, *, retain_graph: bool) -> None:
    state = _Backward()
    state.add(start, gradient)
    state.run(retain_graph)


@dataclass(frozen=True, eq=False)
class TapeStep:
    """A call on Tensors, for drawing."""

    name: str
    inputs: tuple[Any, ...]
    outputs: tuple[Any, ...]
    position: Position | None


recorders: ContextVar[tuple[list[TapeStep], ...]] = ContextVar("recorders", default=())


@contextlib.contextmanager
def recording() -> Iterator[list[TapeStep]]:
    """A list that gains a step for every call on Tensors in this thread, whether or not it needs a gradient."""
    steps: list[TapeStep] = []
    with setting(recorders, (*recorders.get(), steps)):
        yield steps
