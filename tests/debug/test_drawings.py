import json
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest

from dy2static import InputSpec, convert, debug, nn, to_tensor
from dy2static.programs.drawing import graphs

needs_dot = pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz's dot is not installed")


class Picture:
    """A DOT file, as Graphviz reads it."""

    def __init__(self, path):
        graph = json.loads(subprocess.check_output(["dot", "-Tdot_json", path]))
        self.clusters = [each for each in graph["objects"] if each["name"].startswith("cluster")]
        self.nodes = {each["_gvid"]: each for each in graph["objects"] if each not in self.clusters}
        self.edges = [edge for edge in graph["edges"] if edge.get("style") != "invis"]

    def named(self, start):
        return [node for node in self.nodes.values() if node["label"].startswith(start)]

    def leads_to(self, start):
        found = {node["_gvid"] for node in self.named(start)}
        while more := {edge["head"] for edge in self.edges if edge["tail"] in found} - found:
            found |= more
        return {self.nodes[each]["label"] for each in found}


def drawn(block, tmp_path, highlights=None):
    debug.draw_block_graphviz(block, highlights, tmp_path / "graph.dot")
    return Picture(tmp_path / "graph.dot")


def texts(svg):
    return [element.text.strip() for element in ElementTree.parse(svg).iter("{http://www.w3.org/2000/svg}text")]


@needs_dot
def test_nested_blocks_are_nested_clusters(loop, tmp_path):
    picture = drawn(loop.blocks[0], tmp_path)
    body, then = picture.clusters
    assert (body["label"], then["label"]) == ("body: block 1", "then: block 2") and body["subgraphs"] == [then["_gvid"]]
    assert all(picture.nodes[each]["label"] != "x: float64[n]" for each in body["nodes"])
    assert any("sin" in picture.nodes[each]["label"] for each in then["nodes"])
    assert {f"{value.name}: {value.type}" for value in loop.outputs} <= picture.leads_to("x:")
    assert len(drawn(loop.blocks[1], tmp_path).clusters) == 1


@needs_dot
def test_each_kind_has_a_style_and_matching_names_are_marked(step, tmp_path):
    picture = drawn(step.program, tmp_path, ["tanh", r"broadcast_0$"])
    kinds = [picture.named(start)[0] for start in ("x:", "0.weight:", "matmul", "matmul_0:", "transpose(")]
    assert len({(node["shape"], node["fillcolor"]) for node in kinds}) == len(kinds)
    marked = [node["label"] for node in picture.nodes.values() if node.get("penwidth") == "2.5"]
    assert sorted(label.partition(":")[0] for label in marked) == ["broadcast_0", "tanh", "tanh_0"]
    assert {"0.weight, updated", "2.bias, updated"} <= picture.leads_to("y:")


@needs_dot
def test_a_result_follows_from_what_is_written_into_it(tmp_path):
    def fill(x):
        out = np.zeros((50, 2))
        for i in range(len(x)):
            out[i] = x[i]
        return out

    picture = drawn(convert(fill, [InputSpec([None])]), tmp_path)
    (output,) = (node for node in picture.nodes.values() if node.get("peripheries") == "2")
    assert output["label"] in picture.leads_to("x:")


@needs_dot
@pytest.mark.parametrize(("suffix", "start"), [("svg", b"<?xml"), ("PDF", b"%PDF"), ("png", b"\x89PNG")])
def test_the_suffix_chooses_the_form(loop, tmp_path, suffix, start):
    debug.draw_block_graphviz(loop, path=tmp_path / f"graph.{suffix}")
    assert (tmp_path / f"graph.{suffix}").read_bytes().startswith(start)


@needs_dot
def test_names_stay_text(tmp_path):
    name = '<b>"\\N&lt;{|}];'
    debug.draw_block_graphviz(convert(lambda x: -x, [InputSpec([1], name=name)]), path=tmp_path / "graph.svg")
    assert f"{name}: float32[1]" in texts(tmp_path / "graph.svg")


def test_what_is_missing_comes_with_its_install_command(loop, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    debug.draw_block_graphviz(loop, path=tmp_path / "graph.dot")
    with pytest.raises(ImportError, match="apt install graphviz"):
        debug.draw_block_graphviz(loop, path=tmp_path / "graph.svg")
    monkeypatch.setitem(sys.modules, "graphviz", None)
    with pytest.raises(ImportError, match=r"pip install graphviz"):
        debug.draw_block_graphviz(loop, path=tmp_path / "graph.dot")
    assert loop._repr_mimebundle_() == {"text/plain": str(loop)}


def test_bad_requests(loop, tmp_path, monkeypatch):
    monkeypatch.setattr(graphs, "MOST_LAID_OUT", 3)
    for highlights, name, message in [(None, "a.jpg", "suffix"), (["("], "a.dot", "regular"), (None, "a.svg", "limit")]:
        with pytest.raises(ValueError, match=message):
            debug.draw_block_graphviz(loop, highlights, tmp_path / name)
    assert not list(tmp_path.iterdir())


@needs_dot
def test_a_program_shows_itself_in_a_notebook(loop):
    from IPython.core.formatters import DisplayFormatter

    forms, _ = DisplayFormatter().format(loop)
    assert "<svg" in forms["image/svg+xml"] and forms["text/plain"] == str(loop)


@needs_dot
def test_eager_ops_are_captured(tmp_path):
    model, images = nn.Linear(4, 2), to_tensor(np.ones((3, 4), np.float32))
    before = images * 2
    with debug.capture_forward_subgraph_guard(tmp_path / "graph.dot"):
        loss = model(before).mean()
    picture = Picture(tmp_path / "graph.dot")
    assert [node["label"].partition("\\n")[0] for node in picture.nodes.values()] == [
        *("matmul", "before", "model.weight", "add", "model.bias", "mean", "loss")
    ]
    assert " before\\n float32[3, 4]" in [edge["label"] for edge in picture.edges]
    assert "loss" in picture.leads_to("model.weight")
    loss.backward()
    assert model.weight.grad.shape == (4, 2)


@needs_dot
def test_also_when_the_body_raises(tmp_path):
    x = to_tensor(np.ones(3))
    with pytest.raises(ValueError, match="broadcast"), debug.capture_forward_subgraph_guard(tmp_path / "graph"):
        np.exp(x) + np.ones(2)
    assert {"x", "exp", "float64[3]"} <= set(texts(tmp_path / "graph.svg"))
