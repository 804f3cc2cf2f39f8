"""What a special method can learn only from the frames that called it: `a, b = x`, and `items += x`."""

from __future__ import annotations

import dis
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any, SupportsIndex

from dy2static import ops
from dy2static.common.errors import ConversionError
from dy2static.ir import primitives
from dy2static.ops.core.integers import bounds
from dy2static.staging.attempt.dependencies import needs_of
from dy2static.staging.attempt.session import current
from dy2static.transformers import code_role

SHORT_SLICE = 8
_UNPACK = dis.opmap["UNPACK_SEQUENCE"]


def augmented(operate: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
    """Run `left += right` or the like."""
    return operate(left, right)


def is_augmented() -> bool:
    """Whether staged code is in `augmented`, so that a reflected method has to change `left`."""
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_code is not augmented.__code__ and not code_role(frame.f_code):
        frame = frame.f_back
    return frame is not None and frame.f_code is augmented.__code__


def _count_now(length: ops.Symbol) -> int:
    """A short slice such as `x[-2:]` is taken to be full, unless its length can be made known."""
    session, most = current(), bounds(length)[1]
    is_of_a_slice = length.value.op and length.value.op.primitive is primitives.elementwise
    if most > SHORT_SLICE or not is_of_a_slice or not needs_of(length.value).data:
        return int(session.concrete(length.value, "as the number of items to iterate over"))
    reason = f"This has {{}} items, but the code that unpacks it was compiled for {most}."
    ops.require(length == most, ConversionError, reason, length, fix="index its items, or test its length first.")
    return int(most)


def names_assigned(caller: FrameType) -> int | None:
    """How many the instruction that has called an `__iter__` unpacks into, for nested and loop targets too."""
    code, at = caller.f_code.co_code, caller.f_lasti
    return None if code[at] != _UNPACK or code[at - 2] == dis.EXTENDED_ARG else code[at + 1]


def count_to_iterate(length: SupportsIndex) -> int:
    """How many items an `__iter__`, which calls this directly, should give."""
    if not isinstance(length, ops.Symbol):
        return int(length)
    if (names := names_assigned(sys._getframe(2))) is None:
        return _count_now(length)
    ops.require(length >= names, ValueError, f"not enough values to unpack (expected {names}, got {{}})", length)
    ops.require(length <= names, ValueError, f"too many values to unpack (expected {names})")
    return names
