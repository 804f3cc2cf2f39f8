"""Native code reads NumPy's and CPython's objects by offset, so one that has moved must be noticed."""

import pytest

from dy2static.runtime.native import numpy_abi
from dy2static.runtime.native.emitter import WORD, Field


def test_the_offsets_hold():
    assert numpy_abi.check_layouts() is None


@pytest.mark.parametrize(
    ("name", "described"), [("DATA", "data"), ("DTYPE", "dtype"), ("FLAGS", "flags"), ("MEMORY_HANDLER", "allocator")]
)
def test_a_field_that_has_moved_is_named(monkeypatch, name, described):
    field = getattr(numpy_abi.NDArray, name)
    monkeypatch.setattr(numpy_abi.NDArray, name, Field(field.offset - WORD, field.type))
    with pytest.raises(RuntimeError, match=f"keeps an array's {described}"):
        numpy_abi.check_layouts()
