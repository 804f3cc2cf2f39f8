"""Which random generators a Program draws from, and putting them back where they were."""

from __future__ import annotations

import functools
import random
from collections.abc import Callable
from typing import Any

import numpy as np

from dy2static.ir.analysis.queries import has_effects
from dy2static.ir.program import Block, Constant, Op, Value
from dy2static.ir.types import ObjectType

_OWNERS = ("random.Random", "numpy.random.RandomState", "numpy.random.Generator")
_GLOBAL = "numpy.random"


class Draws:
    """`ops` are those that can be taken back: they make a generator, or draw from one that is known at the start."""

    def __init__(self, body: Block) -> None:
        self._params, self.ops = body.params, set[Op]()
        self._generators: set[Value | None] = set()  # None is NumPy's global one
        for op in filter(has_effects, body.walk()):
            owner, _, name = op.attrs["call"].name.rpartition(".")
            objects = [each for each in op.operands if isinstance(each.type, ObjectType)]
            if owner == _GLOBAL or op.attrs["call"].name in _OWNERS:
                if not objects:
                    self.ops.add(op)
                    self._generators |= {None} if name.islower() and name != "default_rng" else set()
            elif owner in _OWNERS and name != "spawn" and len(objects) == 1:
                if isinstance(objects[0], Constant) or objects[0] in body.params:
                    self.ops.add(op)
                    self._generators.add(objects[0])
                elif objects[0].op in self.ops:
                    self.ops.add(op)

    def bookmarks(self, inputs: tuple[Any, ...]) -> list[Callable[[], object]]:
        """Each takes one generator back to where it is now."""
        given: dict[Value | None, Any] = {None: np.random, **dict(zip(self._params, inputs))}
        return [_bookmark(each.data if isinstance(each, Constant) else given[each]) for each in self._generators]


def _bookmark(generator: Any) -> Callable[[], object]:
    if isinstance(generator, random.Random):
        return functools.partial(random.Random.setstate, generator, random.Random.getstate(generator))
    if isinstance(generator, np.random.Generator):
        return functools.partial(setattr, generator.bit_generator, "state", generator.bit_generator.state)
    return functools.partial(generator.set_state, generator.get_state(legacy=False))
