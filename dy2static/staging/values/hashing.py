"""The hashes of a table's keys. They are the same in every process, since a saved Program holds some as constants."""

from __future__ import annotations

import enum
import functools
from typing import Any

import numpy as np

from dy2static import ops
from dy2static.ir.host import TEXT_HASH, text_hash
from dy2static.ir.types import INT64, PYTHON_INT
from dy2static.ops.core.standins import StandIn
from dy2static.staging import prelude
from dy2static.staging.attempt.remedies import refuse_data
from dy2static.staging.attempt.session import current, run_prelude
from dy2static.staging.prelude import tables as spelled_out
from dy2static.staging.values.choices import resolve
from dy2static.staging.values.lists import GrowingTuple

_MULTIPLIER = np.int64(0x5851F42D4C957F2D)  # odd, with well-mixed bits


def scramble(key: Any) -> Any:
    """A Python int that is the same for equal keys."""
    with np.errstate(all="ignore"):
        return current().call(int)(_mixed_in(_MULTIPLIER, key) >> 32)


def _mixed_in(state: Any, part: Any) -> Any:
    return resolve(part, lambda definite: _mixed(definite, state))


def _mixed(key: Any, state: Any) -> Any:
    if isinstance(key, tuple):
        return functools.reduce(_mixed_in, key, state)
    if isinstance(key, GrowingTuple):
        return run_prelude(prelude.fold, _mixed_in, key, state)
    state = state ^ _bits(key)
    return (state ^ (state >> 32)) * _MULTIPLIER  # a product carries a difference only towards the high bits


def _bits(key: Any) -> Any:
    """An int64. It is the same for an int and for the float that equals it."""
    call, cls = current().call, key.python_type if isinstance(key, StandIn) else type(key)
    if cls.__hash__ is None:
        raise TypeError(f"unhashable type: '{cls.__name__}'")
    if issubclass(cls, (float, np.floating)):
        number = run_prelude(spelled_out.tamed, call(np.float64)(key))
        number = ops.select(abs(number) < np.inf, number, np.float64(0))
        whole = np.trunc(number)
        return whole.astype(INT64) ^ ((number - whole) * 2.0**62).astype(INT64)
    if issubclass(cls, (int, np.integer, np.bool_)):
        return key.astype(INT64) if issubclass(cls, np.generic) else call(np.int64)(key)
    if issubclass(cls, str) and isinstance(key, StandIn):
        return call(np.int64)(ops.wrap(ops.host_call(TEXT_HASH, text_hash, (key,), {}, [PYTHON_INT])[0]))
    if isinstance(key, (str, enum.Enum)):
        return np.int64(text_hash(key if isinstance(key, str) else str(key._name_)))
    if key is not None:
        refuse_data(
            f"A {cls.__name__} cannot be a key of a dict or set whose keys depend on the data.",
            "use numbers, strings and tuples of them.",
        )
    return np.int64(0)
