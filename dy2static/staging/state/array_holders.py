"""A library's objects that hold arrays: a pandas or xarray object, a CPU tensor.

The guards take the arrays out on every call, and those are inputs. Arithmetic has the library's own meaning, and is
never staged.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Iterator
from typing import Any

import numpy as np

from dy2static import ops
from dy2static.ir.program import Role
from dy2static.ops.core.standins import StandIn, refusing
from dy2static.ops.core.symbols import is_array
from dy2static.staging.attempt.guards import Source
from dy2static.staging.attempt.session import current
from dy2static.staging.opaque.boundaries import home_of
from dy2static.staging.state.library_objects import LibraryObject, Question
from dy2static.staging.values.array_likes import ArrayLike

_FEW = 32
_CONVERTING = (np.asarray, np.asanyarray, np.array, np.ascontiguousarray, np.asfortranarray)
# Methods that change nothing, and only select or convert.
_READERS = frozenset(
    {"to_numpy", "numpy", "detach", "cpu", "astype", "double", "float", "contiguous", "item", "tolist", "to_list"}
    | {"get", "keys", "sel", "isel", "dropna", "head", "tail", "size", "dim", "numel"}
)


def holds_arrays(cls: type) -> bool:
    has_array = any("__array__" in vars(base) for base in cls.__mro__)
    return has_array and home_of(cls) not in (None, "numpy", "scipy", "dy2static")


def is_array_holder(source: Source) -> bool:
    """Or a part of one, as `table.iloc` is."""
    match source.arguments:
        case (Question(), Source(value=whole)) if type(current().objects.loaded[id(whole)][1]) is ArrayHolder:
            return holds_arrays(type(source.value)) or home_of(type(source.value)) == home_of(type(whole))
    return holds_arrays(type(source.value))


class ArrayHolder(ArrayLike, LibraryObject):
    __slots__ = ()

    def way_round(self) -> str:
        return "take its array first, as with `np.asarray(...)`, if NumPy's meaning is the one that is wanted."

    def _known(self, part: Any) -> Any:
        if isinstance(part, ops.Symbol) and current().loops.open and not current().loops.open[-1].is_within(_FEW):
            self.refuse_use("reading it item by item")
        return super()._known(part)

    def _ask(self, text: str, function: Callable[..., Any], *args: Any) -> Any:
        """An answer may be a copy, so each place in the code gets its own, and none may follow a write to an input."""
        session = current()
        answer = self._ask_at((session.stack.site(), *session.loops.unrolled_iterations), text, function, *args)
        made = (op for block in session.builder.open_blocks for op in block.walk())
        is_late = bool(session.loops.open) or any(op.primitive.role in (Role.WRITE, Role.HOST) for op in made)
        is_view = is_array(answer) and answer.value in session.inputs.sources
        if is_late and not is_view and text not in ("len($)", "$.shape", "$.ndim", "$.dtype"):
            session.objects.copied_late.append((text.replace("$", self._source().label, 1), session.locate()))
        return answer

    def attribute(self, name: str) -> Any:
        if not callable(getattr(self.python_type, name, None)):
            return self._ask(f"$.{name}", getattr, name)
        return functools.partial(self._call, name) if name in _READERS else self.refuse_use(f"its method `{name}`")

    def call_numpy(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        options = (*args[1:], *kwargs.values())
        if function not in _CONVERTING or args[0] is not self or any(isinstance(each, StandIn) for each in options):
            return super().call_numpy(function, args, kwargs)
        written = ", ".join(["$", *map(repr, args[1:]), *(f"{name}={each!r}" for name, each in kwargs.items())])
        return self._ask(f"np.{function.__name__}({written})", functools.partial(function, **kwargs), *args[1:])

    def __iter__(self) -> Iterator[Any]:
        """Only over a few names, such as those of a table's columns."""
        real = self._source().value
        if not (isinstance(real, Collection) and len(real) <= _FEW and all(isinstance(each, str) for each in real)):
            self.refuse_use("iterating over it")
        return super().__iter__()

    change = refusing("changing it")
    __lt__ = __le__ = __gt__ = __ge__ = refusing("comparing it")
