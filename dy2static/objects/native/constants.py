"""The table of one compiled function. Its code holds no addresses, so that the disk cache can keep it."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field

from dy2static.common.errors import Position
from dy2static.objects.ir.graph import Op
from dy2static.objects.native.handover import Departure
from dy2static.objects.native.layout import Site
from dy2static.runtime.native.emitter import WORD


@dataclass(frozen=True)
class Word:
    value: int


@dataclass(frozen=True, eq=False)
class Reference:
    value: object


@dataclass
class Table:
    """What the code expects in memory, by offset: an op stands for its site, and a position for its frames."""

    parts: dict[int, Word | Reference | Op | Position | Departure] = field(default_factory=dict)
    size: int = 0
    _offsets: dict[Hashable, int] = field(default_factory=dict)

    def offset(self, part: Word | Reference | Op | Position | Departure, key: Hashable = None) -> int:
        key = key or part
        if key not in self._offsets:
            self._offsets[key], self.parts[self.size] = self.size, part
            self.size += Site.SIZE if isinstance(part, Op) else WORD
        return self._offsets[key]
