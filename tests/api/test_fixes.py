"""Following the fix for an array that is refused keeps the function's answer."""

import numpy as np
import pytest

from dy2static import ConversionError, to_static

SQUARE = np.array([[1.0, 2.0], [3.0, 4.0]])


def fix_for(function, array):
    with pytest.raises(ConversionError) as refusal:
        to_static(function, backend="numpy")(array)
    return refusal.value.fix


def test_a_masked_array_keeps_its_mask():
    masked = np.ma.masked_greater(SQUARE, 3)
    assert "np.ma.getmaskarray" in fix_for(lambda a: a.sum(), masked)
    fixed = to_static(lambda data, mask: data[~mask].sum(), backend="numpy")
    assert fixed(masked.data, np.ma.getmaskarray(masked)) == masked.sum()


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_a_matrix_keeps_its_product():
    matrix = np.matrix(SQUARE)
    assert "`@` for `*`" in fix_for(lambda a: a * a, matrix)
    np.testing.assert_array_equal(to_static(lambda a: a @ a, backend="numpy")(np.asarray(matrix)), matrix * matrix)


def test_another_byte_order_keeps_its_values():
    swapped = SQUARE.astype(SQUARE.dtype.newbyteorder())
    expression = fix_for(lambda a: a * 2, swapped).split("`")[1]
    converted = eval(expression, {"a": swapped})
    np.testing.assert_array_equal(to_static(lambda a: a * 2, backend="numpy")(converted), swapped * 2)


def test_objects_are_not_told_to_become_numbers():
    big = np.array([10**30], object)
    assert to_static(lambda a: a * 2, backend="numpy")(big).tolist() == [2 * 10**30]
    with pytest.raises(ConversionError, match="array of object") as refusal:
        to_static(lambda a: a * 2).get_program(big)
    assert "asarray" not in refusal.value.fix
