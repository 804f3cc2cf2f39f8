"""Feed files as people save them: the right numbers, or a message with the file and the line."""

import re

import numpy as np
import pytest

from dy2static import InputSpec, convert
from dy2static.debug.feeds import read_feed
from dy2static.debug.rows import Dialect

pytestmark = pytest.mark.filterwarnings("error")

TABLE = [[1.5, -2.0, 3000.0], [4.0, 0.5, 6.0]]


def read(tmp_path, content, shape, dtype="float64", **options):
    path = tmp_path / "feed"
    with path.open("wb") as file:
        content(file) if callable(content) else file.write(content if type(content) is bytes else content.encode())
    return read_feed(convert(lambda x: x, [InputSpec(shape, dtype)]).program, {"x": path}, Dialect(**options))["x"]


@pytest.mark.parametrize(
    "content",
    [
        "1.5 -2 3e3\n4 .5 6\n",
        "  1.5   -2  3000\n\n\n  4   0.5   +6.",
        "a\tb\tc\t\r\n1.5\t-2\t3000\t\r\n4\t0.5\t6\t\r\n",
        "\t1.5 -2 3000\n\t4 0.5 6\n",
        "a,b,c\n1.5,-2,3000\n4,0.5,6\n",
        'Trial 7; the "second", of 2024\n\nt (s),Na,2theta\ns,mg,deg\n1.5,-2,"3,000"\n4,0.5,6\n',
        "Trial 7,,\n,,\na,b,c\n1.5,-2,3000\n4,0.5,6\n",
        "The trial of 2024\n1.5 -2 3000\n4 0.5 6\n",
        "a;b;c\n1,5;-2;3.000,0\n4;0,5;6\n",
        "1,5\t-2\t3\N{NO-BREAK SPACE}000\n4\t,5\t6\n",
        "\ufeffsep=:\nTrial\n1,5:-2:3e3\n4:0,5:6\n",
        ",0,1,2\n0,1.5,-2.0,3000.0\n1,4.0,0.5,6.0\n",
        '"","V1","V2","V3"\n"1",1.5,-2,3000\n"2",4,0.5,6\n',
        ",a,b,c\nfirst,1.5,-2,3000\nsecond,4,0.5,6\n",
        "\ufeff1.5,-2,3000\r\n\r\n4, 0.5, 6\r\n\r\n",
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
        ("a,b\n4,1\n1,3", [None, None], "float64", [[4, 1], [1, 3]]),
        ("0,1\n4,1\n1,3", ["n", "n"], "float64", [[4, 1], [1, 3]]),
        ("0,1\n1,3", ["n", "n"], "float64", [[0, 1], [1, 3]]),
        ("0,1,2", [None], "int8", [0, 1, 2]),
        ("1,2,\n3,4,", [None, 2], "float64", [[1, 2], [3, 4]]),
        ("1,2,\n3,4,", [None, 3], "float64", [[1, 2, np.nan], [3, 4, np.nan]]),
        ("a,b,c\n1,2,\n3,4,", [None, None], "float64", [[1, 2, np.nan], [3, 4, np.nan]]),
        ("NA,2\n3,\n#N/A,4", [None, None], "float32", [[np.nan, 2], [3, np.nan], [np.nan, 4]]),
        ("1\t2\n\t5", [None, None], "float64", [[1, 2], [np.nan, 5]]),
        ('1\n""\n3', [None], "float64", [1, np.nan, 3]),
        ("1\n\n3", [3], "float64", [1, np.nan, 3]),
        ("1,234;5,678", [None], "float64", [1.234, 5.678]),
    ],
)
def test_the_input_says_how_to_read_it(tmp_path, content, shape, dtype, wanted):
    np.testing.assert_array_equal(read(tmp_path, content, shape, dtype), np.array(wanted, dtype), strict=True)


@pytest.mark.parametrize(
    ("content", "shape", "dtype", "message"),
    [
        ("1,b\n1,2", [None, 2], "float64", "line 1: 'b' is not a number"),
        ("l.5,2\n1,2", [None, 2], "float64", "line 1: 'l.5' is not a number"),
        ("5kg\n6", [None], "float64", "line 1: '5kg' is not a number"),
        ("#DIV/0!\n6", [None], "float64", "line 1: '#DIV/0!' is not a number"),
        ("1,2\nTotal,2", [None, 2], "float64", "line 2: 'Total' is not a number"),
        ("a,b\n", [None, 2], "float64", "no numbers"),
        ("1 2\n\n3", [None, 2], "float64", "line 3: it has 1 cells, but line 1 has 2"),
        ("1,2,3\n4,,6", [None, None], "int64", "line 2: a cell is empty"),
        ("a,b,c\n1,2,", [None, None], "int64", "line 2: a cell is empty"),
        ("1.5;2\n3,5;4", [None, 2], "float64", "line 2: '3,5' is not a number"),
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


@pytest.mark.parametrize(
    ("content", "shape", "option", "options", "wanted"),
    [
        ("0,1,2\n3.0,4.0,5.0", [None, 3], "--header", {"header": True}, [[3, 4, 5]]),
        ("0,1,2\n3,4,5", [None, 3], "--no-header", {"header": False}, [[0, 1, 2], [3, 4, 5]]),
        ("Trial\n0,1,2\n3,4,5", [None, 3], "--header", {"header": True}, [[3, 4, 5]]),
        ("0\n1.5\n2.0", [None], "--header", {"header": True}, [1.5, 2]),
        ("t,2023,2024\n3,4,5", [None, 3], "--header", {"header": True}, [[3, 4, 5]]),
        (",a\n7,1\n9,2", [None, None], "--index", {"index": True}, [[1], [2]]),
        (",a\n7,1\n9,2", [None, None], "--no-index", {"index": False}, [[7, 1], [9, 2]]),
        ("name,a\nx,1\ny,2", [None, None], "--index", {"index": True}, [[1], [2]]),
        ("1,2,\n3,4,", [None, None], "--columns 2", {"columns": 2}, [[1, 2], [3, 4]]),
        ("1,2,\n3,4,", [None, None], "--columns 3", {"columns": 3}, [[1, 2, np.nan], [3, 4, np.nan]]),
        ("1,5\n2,25", [None, None], "--separator ,", {"separator": ","}, [[1, 5], [2, 25]]),
        ("x\n1,5\n2\n2,25", [None], "--decimal ,", {"decimal": ","}, [1.5, 2, 2.25]),
        ("1.000;2", [None], "--decimal ,", {"decimal": ","}, [1000, 2]),
        ("1,000\t2", [None], "--decimal .", {"decimal": "."}, [1000, 2]),
        ("1\t2".encode("utf-16"), [None], "--encoding", {"encoding": "utf-16"}, [1, 2]),
    ],
)
def test_the_option_that_a_message_names_settles_it(tmp_path, content, shape, option, options, wanted):
    with pytest.raises(ValueError, match=re.escape(option)):
        read(tmp_path, content, shape)
    np.testing.assert_array_equal(read(tmp_path, content, shape, **options), np.array(wanted, float), strict=True)


@pytest.mark.parametrize(
    ("content", "option", "options", "likelier", "other"),
    [
        ("0\n1\n1", "--header", {"header": True}, [[0], [1], [1]], [[1], [1]]),
        ("1.0,2\n,\n3,4", "--empty-rows nan", {"empty_rows": "nan"}, [[1, 2], [3, 4]], [[1, 2], [np.nan] * 2, [3, 4]]),
        ("a,b\n,\n3,4", "--empty-rows nan", {"empty_rows": "nan"}, [[3, 4]], [[np.nan] * 2, [3, 4]]),
        ("1\n\n3\n\n", "--empty-rows nan", {"empty_rows": "nan"}, [[1], [3]], [[1], [np.nan], [3]]),
    ],
)
def test_a_likely_reading_comes_with_a_warning(tmp_path, content, option, options, likelier, other):
    with pytest.warns(UserWarning, match=f"line .*{option}"):
        assert read(tmp_path, content, [None, None]).tolist() == likelier
    np.testing.assert_array_equal(read(tmp_path, content, [None, None], **options), other)
