"""Memory-mapped arrays. Each is an input as the plain array over its memory, so whatever could tell is refused."""

from __future__ import annotations

import functools
import os
from typing import Any

import numpy as np

from dy2static import ops
from dy2static.ops.core.standins import Opaque
from dy2static.ops.core.symbols import is_array
from dy2static.staging.attempt.session import current

OWN_NAMES = frozenset({"__class__", "flush", "filename", "offset", "mode"})


def have_own_files(*arrays: Any) -> bool:
    """Views of one map count once. A file with no name may be any."""
    names = {id(array._mmap): array.filename for array in arrays if array._mmap is not None}
    files = {name and os.path.realpath(name) for name in names.values()}
    return len(names) < 2 or (len(files) == len(names) and None not in files)


def check_class_is_known(value: Any) -> None:
    """Views and copies of a mapped array have its class, and staging does not follow those."""
    if current().inputs.mapped and is_array(value):
        current().refuse(
            "The function takes a memory-mapped array, so the class of this array is not known.",
            "pass `np.asarray` of that one, which shares its memory.",
        )


def attribute(array: ops.Symbol, name: str) -> Any:
    """One of `OWN_NAMES`."""
    session = current()
    source = session.inputs.mapped.get(array.value)
    if source is None:
        check_class_is_known(array)
        return ops.get_attribute(array, name)
    if name != "flush":
        return session.load(source.attribute(name))
    return functools.partial(_flush, Opaque(session.inputs.of_object(source), np.memmap), array)


def _flush(real: Opaque, array: ops.Symbol) -> None:
    ops.host_call("memmap.flush", lambda real, array: real.flush(), (real, array), {}, [], effects=True)
