"""Program, Block, Op and Value.

Values are in SSA form. An array value is a reference to memory, exactly as an ndarray is: views share it, and
ops that write change it for every view. Ops therefore run in order, and `aliases` says when one may move.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeVar

from dy2static.common.errors import Position
from dy2static.ir.folding import Folded
from dy2static.ir.sharding import Sharding
from dy2static.ir.types import Dim, DType, Extent, TensorType, Type


class Value:
    """An op's result, or a block's parameter when `op` is None. It also answers to its `alias`."""

    __slots__ = ("_extent", "alias", "name", "op", "type")

    def __init__(self, type: Type, op: Op | None = None, name: str | None = None) -> None:
        self.type, self.op, self.name = type, op, name
        self.alias: str | None = None
        self._extent: Dim | None = None

    @property
    def tensor(self) -> TensorType:
        if not isinstance(self.type, TensorType):
            raise TypeError(f"expected a number or an array, not {self.type}")
        return self.type

    @property
    def dtype(self) -> DType:
        return self.tensor.dtype

    @property
    def shape(self) -> tuple[int | str | None, ...]:
        """The shape as an `InputSpec` would spell it. The compiler itself reads `tensor.shape`."""
        return tuple(extent.name if isinstance(extent, Dim) else extent for extent in self.tensor.shape)

    @property
    def extent(self) -> Extent:
        """What stands in a shape for an axis whose length is this integer."""
        if self.op is not None and self.op.primitive.name == "dim":
            axis: int = self.op.attrs["axis"]
            return self.op.operands[0].tensor.shape[axis]
        if self._extent is None:
            self._extent = Dim()
        return self._extent

    def __repr__(self) -> str:
        return f"{self.name or 'value'}: {self.type}"


class Constant(Value):
    """A value known while compiling, usable in any block. A constant array is never written or returned.

    `data` is a NumPy scalar (for Python numbers too), an ndarray or an opaque object.
    """

    __slots__ = ("data",)

    def __init__(self, type: Type, data: Any) -> None:
        super().__init__(type)
        self.data = data

    @property
    def extent(self) -> Extent:
        return int(self.data)


class Role(enum.Enum):
    """How a primitive relates to memory and to the outside world."""

    PURE = "reads its operands; an array result is new, C-ordered memory"
    VIEW = "reads no memory; its result shares that of operand 0"
    WRITE = "changes the array or list that is operand 0"
    CHECK = "is pure, but may raise, so it stays even when unused"
    HOST = "calls Python; its `call` says what that does"
    CONTROL = "does what its blocks do"


@dataclass(frozen=True, eq=False)
class Primitive:
    """One kind of op. `primitives.record` makes these.

    `infer(*values, **attrs)` gives the result types, and so their lengths, or raises `TypeError` for operands that do
    not fit. It is None for control and host ops, which state their own. `evaluate(*data, **attrs)` is the meaning in
    NumPy, with every number held as a NumPy scalar. Both give one result bare, none as None, and several as a tuple.
    `requires(need, *values, **attrs)` emits the checks that make the op safe in a Program from elsewhere, and may give
    operands to use instead. It is None if any operands of the right types are safe.
    """

    name: str
    role: Role
    infer: Callable[..., Any] | None
    evaluate: Callable[..., Any]
    requires: Callable[..., Sequence[Value] | None] | None

    def __repr__(self) -> str:
        return self.name


class Op:
    """One step. `intercepts` holds the exception types that user code around the op would have reacted to."""

    __slots__ = ("attrs", "blocks", "intercepts", "operands", "position", "primitive", "results")

    def __init__(
        self,
        primitive: Primitive,
        operands: Sequence[Value],
        attrs: dict[str, Any],
        result_types: Sequence[Type],
        blocks: Sequence[Block] = (),
        position: Position | None = None,
    ) -> None:
        self.primitive, self.operands, self.attrs = primitive, list(operands), attrs
        self.results = [Value(result_type, self) for result_type in result_types]
        self.blocks, self.position = list(blocks), position
        self.intercepts: tuple[type[BaseException], ...] = ()

    @property
    def result(self) -> Value:
        (only,) = self.results
        return only

    def walk(self) -> Iterator[Op]:
        """This op, then every op in its blocks."""
        return Block(ops=[self]).walk()

    def __repr__(self) -> str:
        return f"<{self.primitive.name} {self.attrs}>"


@dataclass(eq=False)
class Block:
    """Ops that run in order. They may use the values of enclosing blocks."""

    params: list[Value] = field(default_factory=list)
    ops: list[Op] = field(default_factory=list)
    yields: list[Value] = field(default_factory=list)
    program: Program | None = field(default=None, repr=False)  # known once the block is taken from `Program.blocks`

    def walk(self) -> Iterator[Op]:
        """Every op, nested ones included, each before those in its blocks."""
        for op in self.ops:
            yield op
            for block in op.blocks:
                yield from block.walk()


@dataclass(eq=False)
class Program:
    """A staged function: typed ops in nested blocks.

    The body's parameters are its arguments (`inputs`) and what it reads from elsewhere (`captured`), such as
    global arrays and attributes. Those are passed by reference on every call. `parameters` are the captured
    values that a Layer trains, and `read_captured()` gives what the captured values hold now, by name.
    `shardings` has the body's parameters that are spread over several devices. `folded` has what NumPy made of
    constants while staging, for a back end with math functions of its own to agree with.
    """

    name: str
    body: Block = field(default_factory=Block)
    captured: list[Value] = field(default_factory=list)
    parameters: list[Value] = field(default_factory=list)
    read_captured: Callable[[], Mapping[str, Any]] = field(default=dict, repr=False)
    shardings: dict[Value, Sharding] = field(default_factory=dict)
    folded: Folded = field(default_factory=dict, repr=False)

    @property
    def inputs(self) -> list[Value]:
        return [value for value in self.body.params if value not in self.captured]

    @property
    def outputs(self) -> list[Value]:
        return list(self.body.yields)

    @property
    def blocks(self) -> list[Block]:
        """The body, then every nested block in the order of the text."""
        blocks = [self.body, *(block for op in self.body.walk() for block in op.blocks)]
        for block in blocks:
            block.program = self
        return blocks

    def with_body(self, body: Block, copies: Mapping[Value, Value]) -> Self:
        """A Program like this around a copy of its body. `copies` has what stands for each parameter there."""
        captured, parameters, sharded = (
            [copies.get(value, value) for value in each] for each in (self.captured, self.parameters, self.shardings)
        )
        shardings = dict(zip(sharded, self.shardings.values()))
        return replace(self, body=body, captured=captured, parameters=parameters, shardings=shardings)


AnyProgram = TypeVar("AnyProgram", bound=Program)  # for what keeps the class that users get
