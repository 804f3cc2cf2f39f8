"""Inputs spread over four CPU devices, which `conftest.py` asks JAX for."""

import re

import jax
import numpy as np
import pytest
from jax.sharding import NamedSharding, PartitionSpec

from dy2static import (
    ConversionError,
    DistributedInputSpec,
    ProcessMesh,
    Replicate,
    Shard,
    load,
    save,
    to_static,
    value_and_grad,
)
from dy2static.runtime.xla import executable, placement

pytestmark = pytest.mark.skipif(jax.device_count() < 4, reason="needs four devices")

LINE = ProcessMesh([0, 1, 2, 3], dim_names=["data"])
GRID = ProcessMesh([[0, 1], [2, 3]], dim_names=["x", "y"])


def by_rows(shape, dtype="float32"):
    return DistributedInputSpec(shape, dtype, mesh=LINE, placements=[Shard(0)])


def spread(array, *axes, shape=(4,), names=("data",)):
    return jax.device_put(array, NamedSharding(jax.make_mesh(shape, names), PartitionSpec(*axes)))


@pytest.fixture
def compiled_text(monkeypatch):
    """Gains the partitioned HLO, which is what each device runs, of every computation that is called."""
    texts, build = [], executable.Executable.__init__

    def build_and_watch(self, *args):
        build(self, *args)
        run = self.run
        self.run = lambda *inputs: texts.append(run.lower(*inputs).compile().as_text()) or run(*inputs)

    monkeypatch.setattr(executable.Executable, "__init__", build_and_watch)
    return texts


def assert_holds_only_shards(text, rows):
    assert "all-reduce" in text and "all-gather" not in text
    assert re.search(rf"\[{rows // 4}[,\]]", text) and not re.search(rf"\[{rows}[,\]]", text)


def kmeans(points, centres):
    centres, labels = centres.copy(), np.full(len(points), -1)
    while True:
        nearest = ((points[:, None] - centres[None]) ** 2).sum(axis=2).argmin(axis=1)
        if np.array_equal(nearest, labels):
            return centres, labels
        labels = nearest
        for j in range(len(centres)):
            if (labels == j).any():
                centres[j] = points[labels == j].mean(axis=0)


def test_kmeans_agrees_with_one_device_and_each_holds_only_its_shard(compiled_text):
    points = np.random.default_rng(0).normal(size=(404, 3)).astype(np.float32)
    centres, labels = to_static(kmeans, backend="xla")(spread(points, "data"), points[:5])
    expected = kmeans(points, points[:5])
    np.testing.assert_allclose(centres, expected[0], atol=1e-5)
    assert labels.tolist() == expected[1].tolist()
    assert [shard.data.shape for shard in labels.addressable_shards] == [(101,)] * 4
    assert_holds_only_shards(compiled_text[0], 404)


def loss(params, x, labels):
    logits = np.tanh(x @ params["w"]) @ params["v"]
    chosen = np.where(labels[:, None] == np.arange(3), logits, 0).sum(axis=1)
    return np.mean(np.log(np.exp(logits).sum(axis=1)) - chosen)


def train_step(params, x, labels):
    value, gradients = value_and_grad(loss)(params, x, labels)
    return {name: params[name] - 0.5 * gradients[name] for name in params}, value


def test_a_data_parallel_training_step_agrees_with_one_device(compiled_text):
    rng = np.random.default_rng(1)
    x, labels = rng.normal(size=(404, 6)), rng.integers(3, size=404)
    sharded = to_static(train_step, [None, by_rows(["n", 6], "float64"), by_rows(["n"], "int64")], backend="xla")
    ours = theirs = {"w": rng.normal(size=(6, 8)), "v": rng.normal(size=(8, 3))}
    for _ in range(3):
        (ours, value), (theirs, expected) = sharded(ours, x, labels), train_step(theirs, x, labels)
        np.testing.assert_allclose(value, expected, rtol=1e-12)
    np.testing.assert_allclose(ours["w"], theirs["w"], rtol=1e-10)
    assert_holds_only_shards(compiled_text[0], 404)


def test_errors_and_prints_work_on_shards(capsys):
    @to_static(backend="xla")
    def pick(x, places):
        print(x.sum())
        return x[places]

    x = spread(np.arange(8, dtype=np.int32), "data")
    assert pick(x, np.array([7, 0])).tolist() == [7, 0]
    with pytest.raises(IndexError):
        pick(x, np.array([8, 0]))
    assert capsys.readouterr().out == "28\n28\n"


def test_a_spec_describes_its_shards():
    spec = DistributedInputSpec([8, None, "n", 6], mesh=GRID, placements=[Shard(-1), Shard(1)])
    assert (spec.dims_mapping, spec.local_shape) == ([-1, 1, -1, 0], (8, None, "n", 3))
    twice = DistributedInputSpec([8], mesh=GRID, placements=[Shard(0), Shard(0)])
    assert (twice.dims_mapping, twice.local_shape) == ([0], (2,))
    assert len({spec, twice, DistributedInputSpec([8], mesh=GRID, placements=[Shard(0), Shard(-1)])}) == 2


def test_a_sharded_array_gives_its_spec():
    array = spread(np.ones((4, 6), np.float32), None, "y", shape=(2, 2), names=("x", "y"))
    expected = DistributedInputSpec([4, 6], name="a", mesh=GRID, placements=[Replicate(), Shard(1)])
    assert DistributedInputSpec.from_tensor(array, "a") == expected


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (lambda: ProcessMesh([0, 0]), "distinct ints"),
        (lambda: ProcessMesh([[0, 1]], dim_names=["x"]), "2 distinct strings"),
        (lambda: DistributedInputSpec([4], mesh=GRID, placements=[Shard(0)]), "needs 2 placements"),
        (lambda: DistributedInputSpec([4], mesh=LINE, placements=[Shard(1)]), "does not have"),
        (lambda: by_rows([6]), "does not split into 4"),
        (lambda: to_static(abs, [by_rows([None])], backend="xla")(np.ones(6, np.float32)), "does not split into 4"),
        (lambda: to_static(abs, [by_rows([4])], backend="xla")(spread(np.ones(4, np.float32))), "is placed as"),
        (lambda: to_static(abs, [by_rows([4])])(np.ones(4, np.float32)), 'backend="xla"'),
    ],
)
def test_mistakes_are_named(make, complaint):
    with pytest.raises(ValueError, match=complaint):
        make()


def test_folds_along_a_sharded_axis():
    def folded(x):
        bits = np.bitwise_xor.reduce(np.isfinite(x) * 3)
        return x.max(0), x.min(0), np.nanmax(x, 0), np.fmin.reduce(x), x.argmax(0), x.prod(0), x.cumsum(0), bits

    x = np.random.default_rng(0).normal(size=(16, 3)).astype(np.float32)
    x[9, 1] = np.nan
    np.testing.assert_equal(to_static(folded, [by_rows([16, 3])], backend="xla")(x), folded(x))


def test_effects_are_refused_on_several_hosts(monkeypatch):
    def checked(x):
        if x.min() < 0:
            raise ValueError(f"{x.min()} is negative")
        return x.sum()

    monkeypatch.setattr(placement.Placement, "spans_hosts", True)
    x = np.ones(4, np.float32)
    assert to_static(checked, [by_rows([4])], backend="xla")(x) == 4
    with pytest.raises(ConversionError, match="first host alone"):
        to_static(lambda x: x + np.random.rand(), [by_rows([4])], backend="xla")(x)


def test_a_mesh_with_a_device_that_is_missing():
    spec = DistributedInputSpec([4], mesh=ProcessMesh([0, 99]), placements=[Shard(0)])
    with pytest.raises(ValueError, match="names device 99"):
        to_static(lambda x: x + 1, [spec], backend="xla")(np.ones(4, np.float32))


def test_mesh_and_placements_are_part_of_the_cache_key():
    compiled, x = to_static(lambda x: x * 2, backend="xla"), np.ones((4, 4), np.float32)
    for _ in range(2):
        for array in (x, spread(x, "data"), spread(x, None, "data"), spread(x, "x", shape=(2, 2), names=("x", "y"))):
            assert np.array_equal(compiled(array), x * 2)
    assert compiled.cache_info().misses == 4


def test_mesh_and_placements_are_saved(tmp_path, compiled_text):
    save(lambda x: (x * x).sum(axis=0), tmp_path / "norms.d2s", [by_rows([None, 3])])
    loaded = load(tmp_path / "norms.d2s", backend="xla")
    assert loaded(np.ones((404, 3), np.float32)).tolist() == [404] * 3
    assert_holds_only_shards(compiled_text[0], 404)
