"""Takes the arguments of a call to a saved function apart into its Program's inputs, and checks them."""

from __future__ import annotations

import inspect
import reprlib
from typing import Any

import numpy as np

from dy2static.common.errors import SpecMismatch
from dy2static.common.trees import path_text
from dy2static.export.capture.saved_function import SavedFunction
from dy2static.export.format.literals import are_same
from dy2static.export.format.results import kind_of
from dy2static.export.format.structure import Fixed, Nest, Slot, Structure
from dy2static.programs.inputs import describe, mismatch
from dy2static.staging.attempt import objects
from dy2static.staging.attempt.guards import has_c_order

_UNSET: Any = object()


class Binder:
    def __init__(self, snapshot: SavedFunction) -> None:
        self._signature, self._arguments = snapshot.signature, snapshot.arguments
        self._inputs = snapshot.program.inputs
        kinds = {parameter.kind for parameter in self._signature.parameters.values()}
        self._plain_count = len(self._arguments) if kinds <= {inspect.Parameter.POSITIONAL_OR_KEYWORD} else None

    def inputs(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        """A value for each input. Whatever was compiled in has to be the same as it was."""
        if kwargs or len(args) != self._plain_count:
            bound = self._signature.bind(*args, **kwargs)
            bound.apply_defaults()
            args = tuple(bound.arguments.values())
        found = [_UNSET] * len(self._inputs)
        for (name, structure), given in zip(self._arguments.items(), args):
            self._match(structure, given, (name,), found)
        return found

    def _match(self, structure: Structure, given: Any, path: tuple[Any, ...], found: list[Any]) -> None:
        if type(structure) is Slot:
            if found[structure.index] is not _UNSET and found[structure.index] is not given:
                same = f"the same array as the other input named {self._inputs[structure.index].name!r}"
                raise mismatch(path_text(path), same, "it is not")
            if structure.form == "c_ordered_slot" and isinstance(given, np.ndarray) and not has_c_order(given):
                fix = (
                    "if its order is not meant to matter, pass `np.ascontiguousarray` of it, and copy any writes back."
                )
                raise mismatch(path_text(path), "in C order", "it is not", fix)
            found[structure.index] = given
        elif type(structure) is Nest:
            for (key, part), inner in zip(structure.parts.items(), _parts(structure, given, path)):
                self._match(part, inner, (*path, key), found)
        elif type(structure) is Fixed and not are_same(structure.value, given):
            if structure.about:
                reason = f"`{path_text(path)}` was compiled in as {structure.about}, so it cannot be given again."
                raise SpecMismatch(reason, "pass `...` in its place.")
            expected = f"{reprlib.repr(structure.value)}, which was compiled in"
            raise mismatch(path_text(path), expected, f"it is {reprlib.repr(given)}")


def _parts(nest: Nest, given: Any, path: tuple[Any, ...]) -> list[Any]:
    """The class and the order of the keys count too, since the function may have looked at either."""
    cls = type(given)
    if kind_of(cls) != nest.kind or nest.name not in ("", cls.__name__):
        raise mismatch(path_text(path), f"a {nest.name or nest.kind}", f"it is {describe(given)}")
    parts = objects.parts(given) or {}
    keys = list(getattr(given, "_fields", parts))
    if nest.kind in ("tuple", "list"):
        if len(keys) != len(nest.parts):
            raise mismatch(path_text(path), f"a {nest.kind} of {len(nest.parts)} items", f"it has {len(keys)}")
    elif len(keys) != len(nest.parts) or not all(map(are_same, nest.parts, keys)):
        expected = f"a {nest.name or nest.kind} with the keys {list(nest.parts)} in this order"
        raise mismatch(path_text(path), expected, f"it has {keys}")
    return list(parts.values())
