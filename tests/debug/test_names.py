"""A Program's values go by the user's variables, for fetching, pruning, saving and drawing."""

import numpy as np
import pytest

from dy2static import debug, export_onnx, load, nn, optim, save, to_static, to_tensor

pytestmark = pytest.mark.filterwarnings("error")
W = np.arange(6.0).reshape(2, 3)


def classify(x, truth):
    hidden = x @ W
    hidden = np.tanh(hidden / 10)
    logits, top = hidden * 2, hidden.max()
    labels = logits.argmax(axis=1)
    score = (labels == truth).mean() * top
    return score


X, TRUTH = np.array([[1.0, 2.0], [-1.0, 0.0]]), np.array([2, 1])
LOGITS = np.tanh(X @ W / 10) * 2


def test_a_value_answers_to_its_variable_and_to_its_op():
    program = to_static(classify).get_program(X, TRUTH)
    assert "logits: float64[2, 3] = multiply(hidden, " in str(program)
    got = program.run([X, TRUTH], ["hidden_1", "matmul_0", "logits", "score", "output_0"])
    for mine, wanted in zip(got, [X @ W, X @ W, LOGITS, classify(X, TRUTH), classify(X, TRUTH)], strict=True):
        np.testing.assert_allclose(mine, wanted)


def test_a_highlight_marks_a_variable_or_says_that_it_matches_nothing(tmp_path):
    program, path = to_static(classify).get_program(X, TRUTH), tmp_path / "a.dot"
    debug.draw_block_graphviz(program, ["labels", "score"], path)
    assert path.read_text().count("penwidth=2.5") == 2
    with pytest.warns(UserWarning, match="'lables' matches no value or op; did you mean 'labels'"):
        debug.draw_block_graphviz(program, ["lables"], path)


@pytest.fixture
def training():
    model = nn.Sequential(nn.Linear(2, 8), nn.ReLU(), nn.Linear(8, 3))
    optimizer = optim.Adam(parameters=model.parameters())

    @to_static
    def step(x, labels):
        logits = model(x)
        loss = nn.functional.cross_entropy(logits, labels)
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        return loss

    batch = to_tensor(X.astype(np.float32)), to_tensor(TRUTH)
    step(*batch)
    return model, step, batch


def test_a_pruned_program_is_saved_and_exported_with_its_weights(tmp_path, training):
    model, step, (x, labels) = training
    pruned, wanted = step.program.prune(["logits"]), model(x).numpy()
    save(pruned, tmp_path / "a.d2s")
    export_onnx(pruned, tmp_path / "a.onnx")
    step(x, labels)
    np.testing.assert_allclose(load(tmp_path / "a.d2s")(x=x.numpy()), wanted, rtol=1e-5, atol=1e-6)
    session = pytest.importorskip("onnxruntime").InferenceSession(tmp_path / "a.onnx")
    np.testing.assert_allclose(session.run(None, {"x": x.numpy()})[0], wanted, rtol=1e-5, atol=1e-6)


def test_several_outputs_are_saved_as_a_tuple(tmp_path):
    save(to_static(classify).get_program(X, TRUTH).prune(["logits", "labels"]), tmp_path / "a.d2s")
    logits, labels = load(tmp_path / "a.d2s")(X)
    assert np.allclose(logits, LOGITS) and labels.tolist() == [2, 0]


def test_a_training_step_is_drawn_without_its_backward_ops(tmp_path, training):
    debug.draw_block_graphviz(training[1], path=tmp_path / "all.dot")
    debug.draw_block_graphviz(training[1], ["logits"], tmp_path / "forward.dot", show_backward=False)
    whole, forward = ((tmp_path / name).read_text() for name in ("all.dot", "forward.dot"))
    assert "@GRAD" in whole and "@GRAD" not in forward and "updated" not in forward and "loss" in forward
    assert len(forward) < len(whole) / 4


def test_an_eager_capture_has_only_real_inputs(tmp_path):
    logits, labels = to_tensor(LOGITS), to_tensor(TRUTH)
    with debug.capture_forward_subgraph_guard(tmp_path / "a.dot"):
        nn.functional.cross_entropy(logits, labels)
    assert "input_" not in (tmp_path / "a.dot").read_text()
