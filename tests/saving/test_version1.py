"""Files of format version 1 open in every release, and mean what they did.

If a change to the IR breaks one of these tests, it breaks users' files too: have the reader translate the old form.
"""

import pickle
import re
from pathlib import Path

import numpy as np
import pytest

from dy2static import ConversionError, Shard, debug, load
from dy2static.export.format import allowlist
from dy2static.export.format.program_codec import OPS
from dy2static.ir.verification.strictness import _attr_hints
from dy2static.ops.core.hosting import function_named
from tests.conformance.run import difference
from tests.saving.version1 import models

FOLDER = Path(models.__file__).parent
MANUAL = (FOLDER.parents[2] / "docs" / "saving.md").read_text(encoding="utf-8")
ROWS = np.arange(12.0).reshape(4, 3) % 5 - 2


def test_ops_on_arrays():
    arguments = ROWS, np.array([1 + 2j, -3j], np.complex64), 2
    assert difference(models.arrays(*arguments), load(FOLDER / "arrays.d2s")(*arguments)) is None


def test_control_flow_lists_and_structures():
    loaded = load(FOLDER / "control.d2s")
    for x, scale, limit in [([90.0, 40.0], 1.5, 40), ([9.0, 4.0, 1.0], 1.0, 3), ([0.5], 1.0, 0)]:
        arguments = np.array(x), models.Settings(scale, "fast"), 0.25
        assert difference(models.control(*arguments, limit=limit), loaded(*arguments, limit=limit)) is None


def test_host_ops_text_and_exceptions(capsys):
    loaded, a = load(FOLDER / "hosted.d2s"), np.array([[2.0, 1.0], [1.5, 3.0]])
    wanted, printed = models.hosted(a, np.random.default_rng(1)), capsys.readouterr().out
    assert difference(wanted, loaded(a, np.random.default_rng(1))) is None
    assert capsys.readouterr().out == printed
    with pytest.raises(np.linalg.LinAlgError, match=r"negative: -2\.0.*array"):
        loaded(-a, np.random.default_rng(1))
    with pytest.raises(AssertionError, match="zero"):
        loaded(0 * a, np.random.default_rng(1))


def test_tables_handlers_and_stand_ins():
    loaded = load(FOLDER / "tables.d2s", backend="numpy")
    for a in (np.eye(2) * 4, np.array([[1.0, 1], [-1, 0]])):
        assert difference(models.tables(a), loaded(a)) is None
    with pytest.raises(ArithmeticError, match="3"):
        loaded(np.ones((3, 3)))


def test_a_gradient_with_a_sharded_input():
    loaded, x = load(FOLDER / "gradient.d2s"), np.array([2.0, 3.0])
    assert loaded(x, np.ones(2)).tolist() == [12, 27]
    (sharding,) = loaded.program.shardings.values()
    assert (sharding.mesh.process_ids, sharding.placements) == ((0, 1), (Shard(0),))
    with pytest.raises(ConversionError, match="shares memory"):
        loaded(x, x)


@pytest.mark.parametrize("name", ["net.d2s", "net.d2s.txt"])
def test_a_layer(name):
    net, x, weights = load(FOLDER / name), ROWS.astype(np.float32), models.weights
    hidden = np.tanh(x @ weights(3, 4) + weights(4))
    assert difference(hidden @ weights(4, 2) + weights(2) + np.float32([1, -1]), net(x).numpy()) is None
    assert [name for name, part in net.named_parameters() if part.stop_gradient] == ["first.bias"]
    assert [name for name, _ in net.named_buffers()] == ["shift"]
    assert "numpy.random" in str(net.train().program) and "numpy.random" not in str(net.eval().program)


def test_every_function_that_a_file_may_call_is_still_known():
    lines = (FOLDER / "functions.txt").read_text().splitlines()[1:]
    names = [prefix + name for prefix, _, rest in (line.partition(":") for line in lines) for name in rest.split()]
    assert len(names) > 700
    for name in (each.replace("+", " ") for each in names):
        if allowlist.host_function(name) is None:
            with pytest.raises(AttributeError):  # only NumPy itself may take one away
                function_named(name)


def test_the_manual_lists_each_op_with_its_attrs_and_the_files_hold_them():
    table = MANUAL[MANUAL.index("| Op | Operands") :].partition("\n\n")[0]
    listed = {
        name: set(re.findall(r"`(\w+)`", attrs))
        for name, attrs in re.findall(r"^\| `(\w+)` \|[^|]*\|([^|]*)\|", table, re.M)
    }
    assert listed == {name: set(_attr_hints(primitive)) for name, primitive in OPS.items()}
    held = {op.primitive.name for path in FOLDER.glob("*.d2s") for op in debug.load_program(path).body.walk()}
    assert held == set(OPS), "add a new file with the new op, and leave the old files as they are"


def test_pickled_layers_and_optimisers():
    """A pickle names the modules of its classes, so those may not move."""
    held = pickle.loads((FOLDER / "objects.pickle").read_bytes())
    net, x, rows = held["net"], held["x"], ROWS.astype(np.float32)
    (net(x) ** 3).sum().backward()
    held["optimizer"].step()
    assert difference(held["after_a_step"], net(x).numpy()) is None and net.forward.cache_info().misses
    assert difference(load(FOLDER / "net.d2s")(rows).numpy(), held["loaded"](rows).numpy()) is None
