"""The GPT-2 example, on small random weights."""

import numpy as np
import pytest

from dy2static import InputSpec, to_static
from examples.gpt2 import forward, generate, random_model

NEVER = -1
PROMPT = np.array([5, 17, 80, 3])
WEIGHTS, CONFIG = random_model()


def test_the_cache_gives_the_tokens_of_reading_the_whole_text_again():
    tokens = generate(PROMPT, WEIGHTS, CONFIG, 20, NEVER)
    empty = np.zeros((CONFIG["n_head"], 0, CONFIG["n_embd"] // CONFIG["n_head"]), dtype=np.float32)
    for end in range(len(PROMPT), len(tokens)):
        logits, _ = forward(tokens[:end], WEIGHTS, [(empty, empty)] * CONFIG["n_layer"], CONFIG["n_head"])
        assert logits.argmax() == tokens[end]
    assert len(set(tokens[len(PROMPT) :])) > 5, "a model that repeats itself would hide a faulty cache"


def test_decoding_is_one_program_that_stops_where_the_data_says(backend):
    stop_token = int(generate(PROMPT, WEIGHTS, CONFIG, 8, NEVER)[-1])
    compiled = to_static(generate, backend=backend)
    rng = np.random.default_rng(0)
    counts = set()
    for prompt in [PROMPT, *rng.integers(96, size=(8, len(PROMPT)))]:
        tokens = compiled(prompt, WEIGHTS, CONFIG, 30, stop_token)
        np.testing.assert_array_equal(tokens, generate(prompt, WEIGHTS, CONFIG, 30, stop_token), strict=True)
        counts.add(len(tokens))
    assert len(counts) > 2
    assert compiled.cache_info().misses == 1


@pytest.fixture(scope="module")
def for_any_prompt():
    return to_static(generate, [InputSpec([None], "int64")])


@pytest.mark.parametrize("length", [1, 7, 40, 48])
def test_one_program_serves_every_prompt_up_to_a_full_context(for_any_prompt, length):
    arguments = np.arange(length), WEIGHTS, CONFIG, 12, NEVER
    tokens = for_any_prompt(*arguments)
    np.testing.assert_array_equal(tokens, generate(*arguments), strict=True)
    assert len(tokens) == min(length + 12, CONFIG["n_positions"])
    assert for_any_prompt.cache_info().misses == 1
