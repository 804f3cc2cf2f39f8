import subprocess
import sys
from pathlib import Path

import pytest

from dy2static import ConversionError
from dy2static.ir import primitives
from dy2static.ir.analysis.aliases import Aliases
from dy2static.ir.builder import Builder
from dy2static.ir.primitives.record import pure, view, writing
from dy2static.ir.program import Program
from dy2static.ir.types import PYTHON_INT


def test_what_the_manual_adds_runs_on_every_back_end_and_is_refused_where_it_has_no_rule(tmp_path):
    command = [sys.executable, "-m", "tests.ir.extended", str(tmp_path)]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr


def test_no_field_of_a_primitive_has_a_default():
    with pytest.raises(TypeError, match="requires"):
        pure(abs)
    with pytest.raises(TypeError, match=r"source_index.*layout.*repeats_elements"):
        view(abs, requires=None)(abs)


def test_an_unknown_write_to_a_list_is_refused():
    @writing(list.reverse, requires=None)
    def list_reverse(items):
        return None

    builder = Builder(Program("test"))
    builder.emit_all(list_reverse, builder.emit(primitives.list_new, item=PYTHON_INT))
    with pytest.raises(ConversionError, match="`list_reverse` changes a list"):
        Aliases(builder.program)
