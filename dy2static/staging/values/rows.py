"""Lists of numbers inside a growing list, as in `table[i][j]`. Each is held in arrays, so its length is fixed."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Any, NoReturn

from dy2static import ops
from dy2static.common.errors import ConversionError
from dy2static.ir import primitives
from dy2static.ir.builder import constant
from dy2static.ir.program import Primitive, Value
from dy2static.ir.types import Dim, DType, Kind, TensorType, Type, array_type
from dy2static.staging.attempt.session import current
from dy2static.staging.values import numbers
from dy2static.staging.values.abstract_values import DimKey, Exact
from dy2static.staging.values.choices import Unusable
from dy2static.staging.values.lists import Growing, GrowingList, item_signature, restored_items


@dataclass(eq=False)
class AbstractRow(Growing):
    """`item` describes the numbers, and `sites` are those of the outer list."""

    @property
    def carried(self) -> list[TensorType]:
        """The types of the values that carry a number. The row has an array for each."""
        return [each for each in self.item.types() if isinstance(each, TensorType)]

    def types(self) -> list[Type]:
        length = Dim()
        return [array_type(each.dtype, (length,)) for each in self.carried]

    def flatten_exact(self, given: Exact) -> list[Value]:
        return list(given.value.values) if isinstance(given.value, Row) else self._move(given.value)

    def carriers(self, number: ops.Integer) -> list[Value]:
        (row,) = current().fit_item(self, [number]).inner()
        return self.item.flatten(*row.inner())

    def _move(self, items: Any) -> list[Value]:
        """Copy a list into new arrays. The list itself would now miss changes, so it must not be used again."""
        builder = current().builder
        moved = ConversionError(
            "This list of numbers is used by its own name after it was put in a list that grows, "
            "or is put there twice.",
            "reach it through the outer list, or use a two-dimensional array.",
        )
        current().remedies_for[moved] = [current().plan.by_reference.at(*self.sites)]
        if isinstance(items, GrowingList):
            columns, length = items.surrender(moved)
            pairs = zip(columns, self.carried)
            return [builder.emit(primitives.list_stack, column, length, dtype=each.dtype) for column, each in pairs]
        by_column = list(zip(*map(self.carriers, items)))
        items[:] = [Unusable(moved)] * len(items)
        if not by_column:
            return [builder.emit(primitives.empty, constant(0), dtype=each.dtype) for each in self.carried]
        return [builder.emit(primitives.pack, *column) for column in by_column]

    def rebuild(self, values: Iterator[Value]) -> GrowingList:
        return Row(self, [next(values) for _ in self.carried])

    def restore(self, data: Iterator[Any], made: dict[int, Any]) -> Any:
        columns = [(next(data).tolist() if each.kind is Kind.PYTHON else list(next(data))) for each in self.carried]
        return restored_items(self.item, columns, made)

    def signature(self, dim_key: DimKey) -> Hashable:
        return ("row", item_signature(self.item), self.sites)

    def holds(self, given: Exact) -> bool:
        return isinstance(given.inside, AbstractRow) and item_signature(given.inside.item) == item_signature(self.item)


class Row(GrowingList):
    __slots__ = ()
    aval: AbstractRow

    def describe(self) -> str:
        return "a list of numbers inside a list that grows"

    def length(self) -> ops.Integer:
        return ops.wrap(current().builder.length(self.values[-1], 0))

    def columns(self, dtype: DType | None = None) -> Any:
        return self.copy().columns(dtype)

    def at(self, index: ops.Integer) -> Any:
        elements = [current().builder.emit(primitives.item, array, ops.to_value(index)) for array in self.values]
        return self.aval.item.rebuild(map(numbers.as_type, elements, self.aval.carried))

    def move(self, target: ops.Integer, source: ops.Integer) -> None:
        self.put(target, self.at(source))

    def _store(self, primitive: Primitive, index: ops.Integer, item: Any) -> None:
        if primitive is not primitives.list_set:
            self._delete(index)
        for array, value in zip(self.values, self.aval.carriers(item)):
            current().builder.emit_all(primitives.set_item, array, value, ops.to_value(index))

    def _delete(self, index: ops.Integer) -> NoReturn:
        current().decide(current().plan.by_reference.at(*self.aval.sites))
        self.refuse_use("changing its length")
