"""Feed files as people save them: the right numbers, or a message with the file and the line."""

import re

import numpy as np
import pytest

from dy2static import InputSpec, convert
from dy2static.debug.feeds import read_feed

TABLE = [[1.5, -2.0, 3000.0], [4.0, 0.5, 6.0]]


def read(tmp_path, content, shape, dtype="float64"):
    path = tmp_path / "feed"
    with path.open("wb") as file:
        content(file) if callable(content) else file.write(content if type(content) is bytes else content.encode())
    return read_feed(convert(lambda x: x, [InputSpec(shape, dtype)]).program, {"x": path})["x"]


@pytest.mark.parametrize(
    "content",
    [
        "1.5 -2 3e3\n4 .5 6\n",
        "  1.5   -2  3000\n\n\n  4   0.5   +6.",
        "1.5\t-2\t3000\t\r\n4\t0.5\t6\t\r\n",
        "\ufeff1.5,-2,3000\r\n,,\r\n4, 0.5, 6\r\n\r\n",
        '"1.5";"\N{MINUS SIGN}2";"3E+03"\r"4";"0.5";"6"\r',
        "# X Y Z\n#a note\n1.5 -2 3000\n4 0.5 6\n",
        lambda file: np.savetxt(file, TABLE, header="a b c"),
        lambda file: np.save(file, np.asfortranarray(TABLE, ">f4")),
        lambda file: np.savez_compressed(file, TABLE),
        lambda file: np.savez(file, other=0, x=TABLE),
    ],
)
def test_the_same_table(tmp_path, content):
    np.testing.assert_array_equal(read(tmp_path, content, [None, None]), np.array(TABLE), strict=True)


@pytest.mark.parametrize(
    ("content", "shape", "dtype", "wanted"),
    [
        ("1 2 3", [None], "int8", [1, 2, 3]),
        ("1\n2.0\n3e0", [3], "uint8", [1, 2, 3]),
        ("9007199254740993", [], "int64", 2**53 + 1),
        ("TRUE,0,1", [None], "bool", [True, False, True]),
        ("(1+2j) -inf NaN", [None], "complex64", [1 + 2j, -np.inf, np.nan]),
        ("1 2 3 4", [None, 2, 2], "float32", [[[1, 2], [3, 4]]]),
        ("4,1\n1,3", ["n", "n"], "float64", [[4, 1], [1, 3]]),
        ("4,1\n1,3", [None, 2], "float64", [[4, 1], [1, 3]]),
    ],
)
def test_the_input_says_how_to_read_it(tmp_path, content, shape, dtype, wanted):
    np.testing.assert_array_equal(read(tmp_path, content, shape, dtype), np.array(wanted, dtype), strict=True)


@pytest.mark.parametrize(
    ("content", "shape", "dtype", "message"),
    [
        ("a,b\n1,2", [None, 2], "float64", "line 1: 'a' is not a number"),
        ("1 2\n\n3", [None, 2], "float64", "line 3: it has 1 numbers, but line 1 has 2"),
        ("1,2,3\n4,,6", [None, None], "float64", "line 2: a cell is empty"),
        ("1\t2\t3\n\t5\t6", [None, None], "float64", "line 2: a cell is empty"),
        ('1\n""\n3', [None], "float64", "line 2: a cell is empty"),
        ("1,2.5\n#N/A,3\n", [None, 2], "float64", "line 2: '#N/A' is not a number"),
        ("1;2\n3,5;4", [None, 2], "float64", "line 2: '3,5' is not a number"),
        ("1,5 2,5", [None], "float64", "line 1: '5 2' is not a number"),
        ("1,5\n2,25", [None, None], "float64", "line 1: '1,5' may be one number or several"),
        ("1,000", [None], "int64", "line 1: '1,000' may be one number or several"),
        ("1_000", [None], "int64", "line 1: '1_000' is not a number"),
        ("1\n2.5", [None], "int64", "line 2: 2.5 is not a value of int64"),
        ("256", [None], "uint8", "line 1: 256 is not a value of uint8"),
        ("1e39", [None], "float32", "line 1: 1e39 is too large"),
        ("1 2 3\n4 5 6", [3, 2], "float64", "2 rows of 3 numbers do not make float64[3, 2]"),
        ("\n", [None], "float64", "no numbers"),
        ("1 2".encode("utf-16"), [None], "float64", "not UTF-8"),
        (b"\x93NUMPY\x01\x00", [None], "float64", ""),
        (b"PK\x03\x04", [None], "float64", "damaged"),
        (lambda file: np.save(file, [0.1]), [None], "float32", "astype('float32')"),
        (lambda file: np.save(file, [-1]), [None], "uint64", "should be uint64[?]"),
        (lambda file: np.save(file, [None]), [None], "float64", "allow_pickle"),
        (lambda file: np.savez(file, a=[1.0], b=[2.0]), [None], "float64", "no array named 'x'"),
    ],
)
def test_what_is_unclear_is_refused(tmp_path, content, shape, dtype, message):
    with pytest.raises(ValueError, match=f"^{re.escape(str(tmp_path / 'feed'))}: .*{re.escape(message)}"):
        read(tmp_path, content, shape, dtype)
