"""A leaf's gradient in compiled code.

Eagerly each new gradient is a new array. A Program writes it over the old one instead, wherever nobody can tell.
`loans` finds out whether anybody can, and the function is then staged again with new arrays for that leaf.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np

from dy2static import ops
from dy2static.autodiff import emitting
from dy2static.autodiff.markers import stop_gradient
from dy2static.common.threads import lazy
from dy2static.eager.core.tape import IS_NEW, IS_SET, Leaf
from dy2static.ir import primitives
from dy2static.ir.library import STORE
from dy2static.ir.program import Value
from dy2static.ops.core.broadcasting import unwrap_0d
from dy2static.ops.core.emission import emit_write
from dy2static.ops.core.standins import Opaque
from dy2static.staging.attempt.guards import Source
from dy2static.staging.attempt.session import current


class StagedLeaf:
    """Stands for the `tape.Leaf` of the Tensor at `owner`, or of one that the function has made like `data`."""

    def __init__(self, owner: Source | None, data: Any) -> None:
        self.source = owner and owner.then(f"{owner.label}.grad", "{}._leaf")
        self.key: Hashable = (Leaf, owner and owner.key)
        self._label = owner.label if owner else ""
        self._lent: dict[Value, int] = {}  # views of the present gradient, with the number of loops around each
        self._cell: Any = None
        self.is_always_replaced = False
        if owner is None:
            self.values, self._flags = np.zeros_like(data), current().call(np.zeros)(2, bool)
            self._make_cell()

    @lazy
    def values(self) -> Any:
        assert self.source is not None
        return current().load(self.source.then(f"{self._label}.grad", "{}.values"))

    @lazy
    def _flags(self) -> Any:
        assert self.source is not None
        return current().load(self.source.then(f"{self._label}.has_grad", "{}.flags"))

    @property
    def is_used(self) -> bool:
        return "values" in vars(self)

    @property
    def makes_new_arrays(self) -> bool:
        return self.key in current().plan.specialised

    @property
    def is_set(self) -> ops.Result:
        return self._flags[IS_SET]

    def lend(self) -> Any:
        view = stop_gradient(self._present())
        self._lent[view.value] = len(current().loops.open)
        return view

    def holds(self, data: Any) -> bool:
        return type(data) is ops.Symbol and self._lent.get(data.value) == len(current().loops.open)

    def clear(self) -> None:
        self._lent.clear()
        self._flags[IS_SET] = False

    def add(self, gradient: Any, is_reached: ops.Boolean) -> None:
        present = self._present()
        self.replace(np.where(self.is_set, present + gradient, gradient), is_reached)

    def replace(self, gradient: Any, test: ops.Boolean = True) -> None:
        """`gradient` is a new array."""
        self._lent.clear()
        self.is_always_replaced |= test is True and len(current().builder.open_blocks) == 1
        if self.makes_new_arrays:
            self._present()
            current().split(test, lambda: self._adopt(gradient), lambda: None)
        else:
            emitting.store(self.values, unwrap_0d(gradient if test is True else np.where(test, gradient, self.values)))
        for flag in (IS_SET, IS_NEW):
            self._flags[flag] = test is True or self._flags[flag] | test

    def _present(self) -> Any:
        if not self.makes_new_arrays:
            return self.values
        if self._cell is None:
            with current().builder.outermost():
                self._make_cell()
        return emitting.list_item(self._cell, 0)

    def _make_cell(self) -> None:
        if self.makes_new_arrays:
            self._cell = emitting.new_list(self.values.value.type)
            emitting.push(self._cell, self.values)

    def _adopt(self, gradient: Any) -> None:
        array = emitting.in_memory(gradient)
        emit_write(primitives.list_set, self._cell, array, 0)
        if self.source is not None:
            arguments = [Opaque(current().inputs.of_object(self.source), Leaf), array]
            label = self.source.label
            ops.host_call(f"{STORE} {label}", Leaf.replace, arguments, {}, [], effects=True, retains=True, stores=label)
