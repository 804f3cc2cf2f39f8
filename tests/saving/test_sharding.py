"""The mesh and the placements are part of a saved Program."""

import numpy as np
import pytest

from dy2static import DistributedInputSpec, ProcessMesh, Replicate, Shard, debug, load, save, to_static
from tests.saving.mutating import joined, split

MESH = ProcessMesh([[0, 2], [1, 3]], ["data", "model"])
SPECS = [
    DistributedInputSpec(["batch", 4], mesh=MESH, placements=[Shard(0), Replicate()]),
    DistributedInputSpec([4, 6], mesh=MESH, placements=[Replicate(), Shard(-1)]),
]


def placements(program):
    return {value.name: (each.mesh, each.placements) for value, each in program.shardings.items()}


@pytest.fixture
def path(tmp_path):
    save(lambda x, w: (x @ w, -x), tmp_path / "model.d2s", SPECS)
    return tmp_path / "model.d2s"


def test_they_survive_both_forms_and_pruning(path):
    text = path.with_name(debug.program_type_trans(path.parent, path.name))
    wanted = {"x": (MESH, (Shard(0), Replicate())), "w": (MESH, (Replicate(), Shard(1)))}
    assert placements(load(path).program) == placements(load(text).program) == wanted
    assert placements(load(path).program.prune("output_1")) == {"x": wanted["x"]}
    assert load(path)(np.ones((2, 4), np.float32), np.ones((4, 6), np.float32))[0].tolist() == [[4] * 6] * 2


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"placements": [2, None]}, "axis"),
        ({"mesh": [[0, 0], [1, 2]]}, "distinct"),
        ({"dim_names": ["a"]}, "dim_names"),
    ],
)
def test_they_are_checked(path, change, cause):
    document, data = split(path.read_bytes())
    document["program"]["shardings"]["x"] |= change
    path.write_bytes(joined(document, data))
    with pytest.raises(ValueError, match=f"model.d2s: .*{cause}"):
        load(path)


def test_the_xla_back_end_applies_them(path):
    jax = pytest.importorskip("jax")
    loaded, x, w = load(path, backend="xla"), jax.numpy.ones((2, 4)), jax.numpy.ones((4, 6))
    product, _ = loaded(x, w)
    assert product.tolist() == [[4] * 6] * 2 and len(product.sharding.device_set) == 4
    with pytest.raises(ValueError, match=r"`x` should be placed as .* does not split into 2"):
        loaded(x[:1], w)
    with pytest.raises(ValueError, match=r"`w` should be float32\[4, 6\], but it is float32\[4, 2\]"):
        loaded(x, w[:, :2])
    with pytest.raises(ValueError, match='load with `backend="xla"`'):
        load(path)(x, w)


def test_jax_arrays_are_stored_and_the_latest_call_gives_its_placements(tmp_path):
    jax = pytest.importorskip("jax")
    w, scale = jax.numpy.arange(4.0), jax.numpy.array(2.0)
    compiled = to_static(lambda x: x * w * scale, backend="xla")
    mesh = jax.sharding.Mesh(np.array(jax.devices()[:2]), ["data"])
    compiled(jax.device_put(np.ones((2, 4), np.float32), jax.sharding.NamedSharding(mesh, jax.P("data"))))
    save(compiled, tmp_path / "model.d2s")
    loaded = load(tmp_path / "model.d2s")
    assert placements(loaded.program) == {"x": (ProcessMesh([0, 1], ["data"]), (Shard(0),))}
    assert loaded(np.ones((2, 4), np.float32)).tolist() == [[0, 2, 4, 6]] * 2
