import csv
import re

import pytest

from dy2static import InputSpec, convert, debug, nn


def test_each_block_has_its_index_parent_variables_and_ops(loop):
    text = debug.pprint_program_codes(loop)
    assert re.findall(r"// block (\d+), parent (-?\d+)", text) == [("0", "-1"), ("1", "0"), ("2", "1"), ("3", "1")]
    assert text == "\n\n".join(map(debug.pprint_block_codes, loop.blocks))
    assert "input x: float64[n]" in text and re.search(r"= while\(.*\) block 1  // conftest.py:\d+", text)
    assert "= sin(" in debug.pprint_block_codes(loop.blocks[2]) and "sin" not in debug.pprint_block_codes(loop)


def test_gradient_ops_show_only_on_request(step):
    forward, whole = debug.pprint_program_codes(step), debug.pprint_program_codes(step, show_backward=True)
    assert "parameter 0.weight: float32[4, 3]" in forward
    assert forward.count("= matmul(") == 2 < whole.count("= matmul(")
    assert "@GRAD" in whole and "@GRAD" not in forward
    assert "write(" in whole and "write(" not in forward
    assert re.search(r"// \d+ more with show_backward=True", forward)


def test_a_compiled_layer_stands_for_its_program_and_a_plain_function_does_not():
    assert "= matmul(" in debug.pprint_program_codes(convert(nn.Linear(2, 2), [InputSpec([1, 2])]))
    with pytest.raises(TypeError, match="expected a Program"):
        debug.pprint_program_codes(abs)


def test_reports(step, tmp_path):
    debug.parse_program(step.program, tmp_path / "reports")
    stored, every, ops = (
        list(csv.DictReader((tmp_path / "reports" / f"{name}.log").read_text().splitlines(), delimiter="\t"))
        for name in ("vars_persistable", "vars_all", "ops")
    )
    assert [row["name"] for row in stored if row["role"] == "parameter"] == list(step.model.state_dict())
    assert [row["name"] for row in stored] == [value.name for value in step.program.body.params[2:]]
    assert len(ops) == len(list(step.program.body.walk()))
    product = next(row for row in ops if row["op"] == "matmul")
    assert product["inputs"] == "x, 0.weight"
    assert [row["type"] for row in every if row["name"] == product["outputs"]] == ["float32[5, 3]"]
