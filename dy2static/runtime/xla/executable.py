"""A Program compiled by XLA for one set of input shapes."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import jax

from dy2static.common import diagnostics
from dy2static.ir import primitives
from dy2static.ir.analysis.queries import has_effects
from dy2static.ir.program import Op
from dy2static.ir.types import TensorType
from dy2static.runtime.native import machine
from dy2static.runtime.xla.context import Context, Expander, record_size
from dy2static.runtime.xla.layouts import Packing, pack_all
from dy2static.runtime.xla.lowering import BlockLowering
from dy2static.runtime.xla.opaque import already_opaque, hiding_with
from dy2static.runtime.xla.preparation import Prepared
from dy2static.runtime.xla.subnormals import keeping_subnormals
from dy2static.runtime.xla.values import HANDLE, Padded, whole

_OPTIONS: dict[str, Any] = {
    "xla_allow_excess_precision": False,
    "xla_cpu_prefer_vector_width": 8 * max(machine.vector_bytes(), 32),  # with more than the CPU has, `arctan` crashes
    "xla_cpu_ftz": False,
}
_ROOM_FACTOR_WITH_EFFECTS = 16  # after an effect, a run that outgrows its room cannot be repeated


class Executable:
    """`run` takes a token and the parameters in `traced`, and gives the failure record, if any, and the leaves.

    `context` and `layouts` describe those from the first call on. `sizes` has the parameters that are compiled in.
    """

    context: Context
    layouts: list[Packing]

    def __init__(
        self, prepared: Prepared, expand: Expander, sizes: Mapping[int, Any], rooms: dict[Hashable, int]
    ) -> None:
        self.prepared, self._expand, self._sizes, self.rooms = prepared, expand, sizes, rooms
        params = prepared.program.body.params
        self.traced = [at for at, x in enumerate(params) if isinstance(x.type, TensorType) and at not in sizes]
        self.numbers = [
            (at, params[place].dtype.type) for at, place in enumerate(self.traced) if not params[place].shape
        ]

        def trace(token: Any, *inputs: Any) -> Any:
            with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"), hiding_with(token):
                return keeping_subnormals(functools.partial(self._trace, token, inputs), token)

        trace.__name__ = "dy2static"
        self.run = jax.jit(trace, compiler_options=_OPTIONS)

    def with_room(self, key: Hashable, room: int) -> Executable:
        diagnostics.log(1, f"compiling {self.prepared.program.name} again, with room for a length of {room}")
        return Executable(self.prepared, self._expand, self._sizes, self.rooms | {key: room})

    def _trace(self, token: Any, inputs: Sequence[Any]) -> Any:
        body = self.prepared.program.body
        room_factor = _ROOM_FACTOR_WITH_EFFECTS if any(map(has_effects, body.walk())) else 1
        context = Context(self.rooms, record_size(body), room_factor, token, Op(primitives.undefined, [], {}, []))
        context.is_sharded = self.prepared.is_sharded
        given = dict(zip(self.traced, map(already_opaque, inputs)))
        given |= {at: body.params[at].dtype.type(n) for at, n in self._sizes.items()}
        arguments = [whole(given[at]) if at in given else Padded(HANDLE.type(at)) for at in range(len(body.params))]
        results = BlockLowering(context, self._expand).block(body, arguments)
        self.context, self.layouts = context, list(map(Packing.of, results))
        return context.status.record, pack_all(self.layouts, results)
