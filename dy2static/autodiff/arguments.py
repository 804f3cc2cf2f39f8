"""The nests of floats and float arrays that a function is differentiated by."""

from __future__ import annotations

import itertools
import marshal
from collections.abc import Iterator
from typing import Any

from dy2static.autodiff.markers import Boxed, alias
from dy2static.autodiff.nests import Structure, label_of, parts_of, store_part
from dy2static.common.errors import ConversionError
from dy2static.ir.program import Value
from dy2static.ir.types import OBJECT, TensorType, type_of
from dy2static.ops import Symbol
from dy2static.ops.core.boxes import Model
from dy2static.staging.attempt import objects
from dy2static.staging.attempt.objects import Layout
from dy2static.staging.attempt.session import current
from dy2static.staging.python import items
from dy2static.staging.values.choices import Choice, Forwarding, is_number, resolve


class WatchedArgument:
    """`nest` is a copy of an argument that holds `sources`: its numbers and arrays, each under a name of its own.

    So the same array, should the function also reach it in another way, is there a constant.
    """

    def __init__(self, argument: Any, label: str) -> None:
        self.label = label
        self.sources: list[Symbol] = []
        self._copies: list[tuple[Any, Any, dict[Any, Any]]] = []
        self._choices: dict[int, Choice] = {}
        self.nest, self.structure = self._watch(argument, label)

    def like(self, leaves: Iterator[object], *, keeps_types: bool = True) -> object:
        """A nest of the same structure, with the next of the leaves in the place of each source.

        With `keeps_types`, a number whose type depends on the path gives that type to the one in its place.
        """
        taken = list(itertools.islice(leaves, len(self.sources)))
        for place, choice in self._choices.items() if keeps_types else ():
            taken[place] = resolve(taken[place], choice.holding)
        return self.structure.holding(taken)

    def pass_on_changes(self) -> None:
        """What the function has stored in the copy is stored in the argument."""
        for original, copy, initial in self._copies:
            now = objects.parts(copy) or {}
            if list(now)[: len(initial)] != list(initial):
                raise ConversionError(
                    "The function removes items from an argument that it is differentiated by.",
                    "remove them before the call, or after it.",
                )
            for key, part in now.items():
                if isinstance(original, list) and key not in initial:
                    items.change(original, list.append, part)
                elif key not in initial or part is not initial[key]:
                    store_part(original, key, part)

    def _watch(self, part: Any, label: str) -> tuple[Any, Structure]:
        if part is None:
            return None, Structure(label)
        if (contents := parts_of(part)) is None:
            return self._watch_leaf(part, label), Structure(label, is_leaf=True)
        layout = Layout.of(part, contents)
        watched = [self._watch(x, label_of(part, label, key)) for key, x in contents.items()]
        copy = layout.make([nest for nest, _ in watched])
        if objects.is_mutable(copy):
            self._copies.append((part, copy, objects.parts(copy) or {}))
        return copy, Structure(label, layout, tuple(structure for _, structure in watched))

    def _watch_leaf(self, leaf: object, label: str) -> object:
        if isinstance(leaf, Boxed):
            return leaf._holding(self._source(leaf._data, label))
        if isinstance(leaf, Choice) and is_number(leaf) and {each.dtype.kind for each in leaf.number_types()} == {"f"}:
            self._choices[len(self.sources)] = leaf
            return leaf.holding(self._source(Symbol(leaf.widest_payload()), label))
        if isinstance(leaf, Model):
            raise ConversionError(
                f"`{label}` is a Layer, and a gradient is taken with respect to floats and arrays.",
                "call `backward()` on the loss, which gives each parameter its `grad`.",
            )
        return self._source(leaf, label)

    def _source(self, leaf: Any, label: str) -> Symbol:
        if isinstance(leaf, Forwarding):
            leaf = resolve(leaf, lambda option: option)
        tensor = leaf.value.type if type(leaf) is Symbol else type_of(leaf)
        if not isinstance(tensor, TensorType) or tensor.dtype.kind != "f":
            what = tensor if isinstance(tensor, TensorType) else getattr(leaf, "python_type", type(leaf)).__name__
            raise ConversionError(
                f"A gradient is taken with respect to real floats, but `{label}` is of type {what}.",
                "pass a float or a float array, or leave it out of `argnums`. For `jvp` and `vjp`, close over it.",
            )
        if type(leaf) is float:
            _expect_to_vary(leaf)
        source = alias(leaf, label)
        current().causes[source.value] = [Value(OBJECT)]  # so staging never takes it for the constant it may be
        self.sources.append(source)
        return source


def _expect_to_vary(number: float) -> None:
    """Make an outside float an input now, as its next value would, rather than compile the function twice."""
    session = current()
    keys = [(key, "float") for key, loaded in session.inputs.loaded_by_key.items() if loaded is number]
    fixed = [key for key in keys if not session.history.varies(key, marshal.dumps(number, 2))]
    session.decide(session.history.expected_to_vary.at(*fixed), can_wait=True)
