"""How an input is spread over devices."""

from __future__ import annotations

import functools
import math
import operator
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dy2static.ir.spec import InputSpec


@dataclass(frozen=True, init=False)
class ProcessMesh:
    """A grid of devices. `ids` is a nested list of their places in `jax.devices()`, and `dim_names` names its axes."""

    process_ids: tuple[int, ...]
    shape: tuple[int, ...]
    dim_names: tuple[str, ...]

    def __init__(self, ids: Any, dim_names: Sequence[str] | None = None) -> None:
        grid = np.asarray(ids)
        flat = tuple(grid.ravel().tolist())
        if grid.dtype.kind not in "iu" or not grid.ndim or not flat or min(flat) < 0 or len(set(flat)) < len(flat):
            raise ValueError(f"the ids of a ProcessMesh are a nested list of distinct ints from 0 up, not {ids!r}")
        names = tuple(f"d{axis}" for axis in range(grid.ndim)) if dim_names is None else tuple(dim_names)
        are_names = not isinstance(dim_names, str) and all(isinstance(name, str) for name in names)
        if not are_names or not len(set(names)) == len(names) == grid.ndim:
            raise ValueError(f"dim_names is a list of {grid.ndim} distinct strings for this mesh, not {dim_names!r}")
        vars(self).update(process_ids=flat, shape=grid.shape, dim_names=names)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __repr__(self) -> str:
        return f"ProcessMesh({np.reshape(self.process_ids, self.shape).tolist()}, dim_names={list(self.dim_names)})"


@dataclass(frozen=True)
class Shard:
    """Along this axis of the mesh, the devices hold equal parts of the array's axis `dim`."""

    dim: int

    def __post_init__(self) -> None:
        vars(self)["dim"] = operator.index(self.dim)


@dataclass(frozen=True)
class Replicate:
    """Along this axis of the mesh, the devices hold the same."""


@dataclass(frozen=True)
class Sharding:
    """A placement for each axis of a mesh. No `Shard` has a negative axis."""

    mesh: ProcessMesh
    placements: tuple[Shard | Replicate, ...]

    def mesh_axes(self, dim: int) -> list[int]:
        return [axis for axis, placement in enumerate(self.placements) if placement == Shard(dim)]

    def parts(self, dim: int) -> int:
        return math.prod(self.mesh.shape[axis] for axis in self.mesh_axes(dim))

    def misfit(self, shape: Sequence[Any]) -> str | None:
        """Why an array of this shape cannot be split so, if it cannot."""
        for dim, length in enumerate(shape):
            if isinstance(length, int) and length % self.parts(dim):
                return f"its axis {dim} has length {length}, which does not split into {self.parts(dim)} equal shards"
        return None

    def __str__(self) -> str:
        return f"{list(self.placements)} on {self.mesh}"


@dataclass(frozen=True, init=False, repr=False)
class DistributedInputSpec(InputSpec):
    """An `InputSpec` of the whole array, with a placement for each axis of the mesh."""

    mesh: ProcessMesh
    placements: tuple[Shard | Replicate, ...]

    def __init__(
        self,
        shape: Iterable[int | str | None],
        dtype: Any = "float32",
        name: str | None = None,
        *,
        mesh: ProcessMesh,
        placements: Sequence[Shard | Replicate],
    ) -> None:
        super().__init__(shape, dtype, name)
        if not isinstance(mesh, ProcessMesh):
            raise TypeError(f"mesh is a ProcessMesh, not {mesh!r}")
        if not isinstance(placements, (list, tuple)) or not all(isinstance(p, (Shard, Replicate)) for p in placements):
            raise TypeError(f"placements is a list of Shard and Replicate objects, not {placements!r}")
        if len(placements) != mesh.ndim:
            raise ValueError(f"{mesh} needs {mesh.ndim} placements, one for each of its axes, not {len(placements)}")
        ndim = len(self.shape)
        if any(isinstance(p, Shard) and not -ndim <= p.dim < ndim for p in placements):
            raise ValueError(f"{list(placements)} shards an axis that the shape {self.shape} does not have")
        placed = tuple(Shard(p.dim % ndim) if isinstance(p, Shard) else p for p in placements)
        vars(self).update(mesh=mesh, placements=placed)
        if misfit := Sharding(mesh, placed).misfit(self.shape):
            raise ValueError(f"the shape {self.shape} does not fit {mesh}: {misfit}")

    @classmethod
    def from_tensor(cls, tensor: Any, name: str | None = None) -> DistributedInputSpec:
        """The spec of a JAX array that is sharded over a mesh."""
        sharding = sharding_of(tensor)
        if sharding is None:
            raise TypeError(
                f"from_tensor takes a JAX array with a NamedSharding, and this {type(tensor).__name__} has none"
            )
        return cls(tuple(tensor.shape), tensor.dtype, name, mesh=sharding.mesh, placements=sharding.placements)

    @property
    def dims_mapping(self) -> list[int]:
        """For each axis of the array, the first axis of the mesh that splits it, or -1."""
        sharding = Sharding(self.mesh, self.placements)
        return [next(iter(sharding.mesh_axes(dim)), -1) for dim in range(len(self.shape))]

    @property
    def local_shape(self) -> tuple[int | str | None, ...]:
        """The shape of one device's shard. An open dimension that is split is None."""
        parts = map(Sharding(self.mesh, self.placements).parts, range(len(self.shape)))
        return tuple(
            length // count if isinstance(length, int) else length if count == 1 else None
            for length, count in zip(self.shape, parts)
        )

    def __repr__(self) -> str:
        settings = f"name={self.name!r}, mesh={self.mesh}, placements={list(self.placements)}"
        return f"DistributedInputSpec(shape={self.shape}, dtype='{self.dtype}', {settings})"


def is_device_array(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("jax"), "Array", ())) and not is_jax_tracer(value)


def is_jax_tracer(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("jax.core"), "Tracer", ()))


def sharding_of(value: Any) -> Sharding | None:
    """How a spec or a JAX array is spread over a mesh, if it is."""
    if isinstance(value, DistributedInputSpec):
        return Sharding(value.mesh, value.placements)
    return _described(value.sharding) if type(value) is not np.ndarray and is_device_array(value) else None


@functools.lru_cache(maxsize=256)
def _described(named: Any) -> Sharding | None:
    jax = sys.modules["jax"]
    if not isinstance(named, jax.sharding.NamedSharding):
        return None
    ids = np.vectorize(jax.devices().index)(named.mesh.devices)
    split = {
        name: Shard(dim)
        for dim, entry in enumerate(named.spec)
        for name in (entry if type(entry) is tuple else [entry])
    }
    names = named.mesh.axis_names
    return Sharding(ProcessMesh(ids, list(map(str, names))), tuple(split.get(name, Replicate()) for name in names))
