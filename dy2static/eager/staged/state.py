"""The state that one staging attempt keeps about Tensors: the origins of their gradients, and the stores into them.

Each origin gets a bit, and a staged Tensor carries the bits of the origins that it was computed from:

    w, b = self.weight, self.bias       # 0b010, 0b100
    y = x @ w + b                       # 0b110
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

from dy2static.common.errors import ConversionError, Position
from dy2static.common.threads import lazy
from dy2static.eager.core.history import Tracked
from dy2static.eager.core.mode import mode
from dy2static.eager.staged.leaves import StagedLeaf
from dy2static.ir.program import Block, Value
from dy2static.ops.core.tracing import open_gradients
from dy2static.staging.attempt.guards import Source
from dy2static.staging.attempt.plan import EVERYWHERE
from dy2static.staging.attempt.session import current

WORD_BITS = 62
STORED = 1  # the bit of no origin: a store may have given the memory a history that the other bits lack

# What a staged Tensor says of its history: `_history`, in which bits are shared if they run out, then its `_words`.
Marks = tuple[Any, ...]


def marks_of(tensor: Tracked) -> Marks:
    return tensor._history, *tensor._words


def set_marks(tensor: Tracked, marks: Marks = ()) -> None:
    """Without `marks`, it has no history."""
    tensor._history, *words = marks or no_marks()
    if words:
        tensor._words = tuple(words)


def no_marks() -> Marks:
    return (0,) * (1 + current().history.mark_words.get(EVERYWHERE, 0))


def as_bits(words: Sequence[int]) -> int:
    return sum(word << WORD_BITS * place for place, word in enumerate(words))


@dataclass(eq=False)
class Origin:
    """A Tensor whose history the function cannot see: one from outside, or without a `source` a leaf that it made."""

    tensor: Tracked
    value: Value
    role: str
    source: Source | None
    bit: int = 0

    def is_in(self, marks: Marks) -> Any:
        place, shift = divmod(self.bit.bit_length() - 1, WORD_BITS)
        return (marks[1:] or marks)[place] & 1 << shift != 0

    @lazy
    def leaf(self) -> StagedLeaf:
        return StagedLeaf(self.source, self.tensor._data)


@dataclass
class Notes:
    origins: dict[int, Origin] = field(default_factory=dict)  # by the id of the staged Tensor
    computed: dict[int, Tracked] = field(default_factory=dict)  # those that are certain to be no origin
    with_history: set[Value] = field(default_factory=set)
    # After a gradient is stored in place, the bits of the target's other views say too little.
    stores: list[tuple[Value, Position | None]] = field(default_factory=list)
    stored_in: set[Value] = field(default_factory=set)  # the bases of those targets
    freed: set[tuple[Value, Block]] = field(default_factory=set)
    ran_backward: bool = False
    bits_used: int = STORED.bit_length()

    def add(self, origin: Origin) -> Origin:
        bits, *words = no_marks()
        if origin.role in ("leaf", "computed"):
            place, shift = divmod(self.bits_used, WORD_BITS)
            if place >= max(len(words), 1):
                current().decide(current().history.mark_words.at(EVERYWHERE, value=4 * place))
            bits, words = 1 << shift, [(at == place) << shift for at in range(len(words))]
            origin.bit, self.bits_used = 1 << self.bits_used, self.bits_used + 1
        set_marks(origin.tensor, (bits, *words))
        self.origins[id(origin.tensor)] = origin
        return origin

    @property
    def sources(self) -> list[Origin]:
        """The origins that need a gradient."""
        return [origin for origin in self.origins.values() if origin.bit]

    @property
    def leaves(self) -> list[StagedLeaf]:
        """Those whose gradient is read or written."""
        return [origin.leaf for origin in self.origins.values() if "leaf" in vars(origin) and origin.leaf.is_used]

    def may_have_history(self, tensor: Tracked) -> bool:
        return type(tensor._history) is not int or bool(tensor._history or self.stores or open_gradients.get())


def is_recording() -> bool:
    """Whether no `no_grad` is open, in the function or around the call. One that is open around `grad` is not felt."""
    around = Source.constant(mode, "mode").then("no_grad()", "{}.running > 0")
    depth = open_gradients.get()
    return depth not in mode.staged and (depth > 0 or not current().load(around))


def refuse_at(position: Position | None, reason: str, fix: str) -> NoReturn:
    current().reject(ConversionError(reason, fix, position))
