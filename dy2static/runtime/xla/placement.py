"""Puts sharded inputs on their devices."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from dy2static.ir.program import Program
from dy2static.ir.sharding import ProcessMesh, Sharding


def _mesh(mesh: ProcessMesh) -> Mesh:
    devices = jax.devices()
    if max(mesh.process_ids) >= len(devices):
        raise ValueError(
            f"{mesh} names device {max(mesh.process_ids)}, but JAX has only {len(devices)}. For several devices on one "
            "CPU, set the environment variable JAX_NUM_CPU_DEVICES before JAX starts."
        )
    return Mesh(np.array([devices[at] for at in mesh.process_ids]).reshape(mesh.shape), mesh.dim_names)


def _named(sharding: Sharding, ndim: int) -> NamedSharding:
    names = [tuple(sharding.mesh.dim_names[axis] for axis in sharding.mesh_axes(dim)) or None for dim in range(ndim)]
    return NamedSharding(_mesh(sharding.mesh), PartitionSpec(*names))


class Placement:
    """Inputs that have no sharding of their own are replicated. XLA's partitioner then places everything else."""

    def __init__(self, program: Program) -> None:
        meshes = list(dict.fromkeys(sharding.mesh for sharding in program.shardings.values()))
        if len({mesh.process_ids for mesh in meshes}) > 1:
            raise ValueError(f"the inputs of one function must lie on the same devices, in one order, not on {meshes}")
        self._shardings = [program.shardings.get(value) for value in program.body.params]
        self._replicated = NamedSharding(_mesh(meshes[0]), PartitionSpec())
        self._targets = {
            program.body.params.index(value): _named(sharding, value.tensor.ndim)
            for value, sharding in program.shardings.items()
        }

    @property
    def spans_hosts(self) -> bool:
        return not self._replicated.is_fully_addressable

    def fits(self, arguments: Sequence[Any]) -> bool:
        return not any(sharding and sharding.misfit(x.shape) for x, sharding in zip(arguments, self._shardings))

    def placed(self, data: Any, place: int) -> Any:
        """An array that already lies so is not copied."""
        target = self._targets.get(place, self._replicated)
        return data if getattr(data, "sharding", None) == target else jax.device_put(data, target)
