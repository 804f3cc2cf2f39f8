"""Whole programs under ONNX Runtime."""

import runpy

import numpy as np
import pytest

from dy2static import InputSpec
from tests.onnx_export.harness import ROOT, Model

WORKLOADS = sorted((ROOT / "benchmarks" / "workloads").glob("*.py"))


def with_long_axes_open(x):
    return InputSpec([None if n > 4 else n for n in x.shape], x.dtype) if isinstance(x, np.ndarray) else x


@pytest.mark.parametrize("path", WORKLOADS, ids=lambda path: path.stem)
@pytest.mark.parametrize("spec_of", [lambda x: x, with_long_axes_open], ids=["known", "open"])
def test_workload(path, spec_of):
    workload = runpy.run_path(str(path))
    arguments = workload["make_args"]()
    model = Model(workload["run"], list(map(spec_of, arguments)))
    assert model.assert_like_python(arguments, looser=10) is None


def test_gpt2_decoding_loop():
    gpt2 = runpy.run_path(str(ROOT / "examples" / "gpt2.py"))
    weights, config = gpt2["random_model"]()

    def generate(prompt, max_new_tokens, stop_token):
        return gpt2["generate"](prompt, weights, config, max_new_tokens, stop_token)

    model = Model(generate, [InputSpec(["length"], "int64"), InputSpec([], "int64"), InputSpec([], "int64")])
    fifth = generate(np.array([7]), 5, -1)[-1]
    for prompt, count, stop in [([5, 9, 2], 20, -1), ([7], 30, fifth), (range(40), 99, -1), ([1, 2], 0, -1)]:
        assert model.assert_like_python([np.array(prompt), np.int64(count), np.int64(stop)]) is None


def test_trained_digits_classifier():
    digits = runpy.run_path(str(ROOT / "examples" / "digits.py"))
    training, (images, labels) = digits["load_data"]()
    classifier, _ = digits["train"](*training, compiled=False)
    classifier.eval()
    session = Model(classifier, [InputSpec(["batch", 64], name="images")]).session
    (logits,) = session.run(None, {"images": images})
    np.testing.assert_allclose(logits, classifier(images).numpy(), 1e-4, 1e-4, strict=True)
    assert np.mean(logits.argmax(axis=1) == labels) > 0.95
