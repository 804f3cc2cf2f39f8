"""Lists of numbers inside a growing list, as in `table[i][j]`. Each is held as an array, so its length is fixed."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Any, NoReturn

from dy2static import ops
from dy2static.errors import ConversionError
from dy2static.ir import primitives
from dy2static.ir.builder import constant
from dy2static.ir.program import Primitive, Value
from dy2static.ir.types import Dim, Kind, TensorType, Type, array_type
from dy2static.staging import numbers
from dy2static.staging.choices import Unusable
from dy2static.staging.forms import DimKey, Exact, Tensor
from dy2static.staging.lists import Growing, GrowingList
from dy2static.staging.session import current

MOVED = ConversionError(
    "This list of numbers is used by its own name after it was put in a list that grows, or is put there twice.",
    "reach it through the outer list, or use a two-dimensional array.",
)


@dataclass(eq=False)
class RowForm(Growing):
    """`item` is the form of the numbers, and `sites` are those of the outer list."""

    @property
    def number(self) -> TensorType:
        assert isinstance(self.item, Tensor)
        return self.item.type

    def types(self) -> list[Type]:
        return [array_type(self.number.dtype, (Dim(),))]

    def flatten_exact(self, given: Exact) -> list[Value]:
        return list(given.value.values) if isinstance(given.value, Row) else [self._move(given.value)]

    def _move(self, items: Any) -> Value:
        """Copy a list into a new array. The list itself would now miss changes, so it must not be used again."""
        builder, dtype = current().builder, self.number.dtype
        current().given_rows |= self.sites
        if isinstance(items, GrowingList):
            column, length = items.surrender(MOVED)
            stacked = builder.emit(primitives.list_stack, column, length, dtype=column.type.item.dtype)  # type: ignore[union-attr]
            return builder.emit(primitives.cast, stacked, dtype=dtype)
        values = [numbers.widen(ops.to_value(item), self.number) for item in items]
        items[:] = [Unusable(MOVED)] * len(items)
        return (
            builder.emit(primitives.pack, *values)
            if values
            else builder.emit(primitives.empty, constant(0), dtype=dtype)
        )

    def rebuild(self, values: Iterator[Value]) -> GrowingList:
        return Row(self, [next(values)])

    def restore(self, data: Iterator[Any], made: dict[int, Any]) -> Any:
        array = next(data)
        return array.tolist() if self.number.kind is Kind.PYTHON else list(array)

    def signature(self, dim_key: DimKey) -> Hashable:
        return ("row", self.number, self.sites)

    def holds(self, given: Exact) -> bool:
        return isinstance(given.inside, RowForm) and given.inside.number == self.number


class Row(GrowingList):
    __slots__ = ()
    form: RowForm

    def describe(self) -> str:
        return "a list of numbers inside a list that grows"

    def length(self) -> Any:
        return ops.wrap(current().builder.length(self.values[0], 0))

    def columns(self) -> Any:
        return self.copy().columns()

    def at(self, index: Any) -> Any:
        number = ops.wrap(current().builder.emit(primitives.item, self.values[0], ops.to_value(index)))
        return ops.get_attribute(number, "item")() if self.form.number.kind is Kind.PYTHON else number

    def _store(self, primitive: Primitive, index: Any, item: Any) -> None:
        if primitive is not primitives.list_set:
            self._delete(index)
        session = current()
        session.fit_item(self.form, [item])
        value = numbers.widen(ops.to_value(item), self.form.number)
        session.builder.emit_all(primitives.set_item, self.values[0], value, ops.to_value(index))

    def _delete(self, index: Any) -> NoReturn:
        current().hold_by_reference(self.form.sites)
        self.refuse_use("changing its length")
