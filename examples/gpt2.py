"""GPT-2 in plain NumPy, with its whole greedy decoding loop compiled into one Program.

    pip install huggingface_hub safetensors "tokenizers>=1"
    python examples/gpt2.py "The meaning of life is"

The model knows nothing of the compiler: `main` runs `generate` as it is and through `to_static`, and compares them.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np

import dy2static


def gelu(x):
    return 0.5 * x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x * x * x)))


def softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def layer_norm(x, weights, name):
    normal = (x - x.mean(axis=-1, keepdims=True)) / np.sqrt(x.var(axis=-1, keepdims=True) + 1e-5)
    return normal * weights[f"{name}.weight"] + weights[f"{name}.bias"]


def linear(x, weights, name):
    return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]


def attention(x, weights, name, past, n_head):
    """Attend from the new positions `x` to themselves and the past. Also return the longer keys and values."""
    n_new, width = x.shape
    q, k, v = linear(x, weights, f"{name}.c_attn").reshape(n_new, 3, n_head, width // n_head).transpose(1, 2, 0, 3)
    k = np.concatenate([past[0], k], axis=1)
    v = np.concatenate([past[1], v], axis=1)
    positions = np.arange(k.shape[1])
    visible = positions <= positions[-n_new:, None]
    scores = np.where(visible, q @ k.transpose(0, 2, 1) / (width // n_head) ** 0.5, -np.inf)
    mixed = (softmax(scores) @ v).transpose(1, 0, 2).reshape(n_new, width)
    return linear(mixed, weights, f"{name}.c_proj"), (k, v)


def forward(new_tokens, weights, cache, n_head):
    """Return the logits of the token after `new_tokens`, and the cache with those tokens added."""
    n_past = cache[0][0].shape[1]
    x = weights["wte.weight"][new_tokens] + weights["wpe.weight"][n_past + np.arange(len(new_tokens))]
    longer_cache = []
    for i, past in enumerate(cache):
        attended, present = attention(layer_norm(x, weights, f"h.{i}.ln_1"), weights, f"h.{i}.attn", past, n_head)
        longer_cache.append(present)
        x = x + attended
        hidden = gelu(linear(layer_norm(x, weights, f"h.{i}.ln_2"), weights, f"h.{i}.mlp.c_fc"))
        x = x + linear(hidden, weights, f"h.{i}.mlp.c_proj")
    return weights["wte.weight"] @ layer_norm(x[-1], weights, "ln_f"), longer_cache


def generate(prompt, weights, config, max_new_tokens, stop_token):
    """Return `prompt` and its greedy continuation, which ends at `stop_token` or when the context is full."""
    n_head = config["n_head"]
    empty = np.zeros((n_head, 0, config["n_embd"] // n_head), dtype=np.float32)
    cache = [(empty, empty) for _ in range(config["n_layer"])]
    tokens = new_tokens = prompt
    while len(tokens) < min(len(prompt) + max_new_tokens, config["n_positions"]):
        logits, cache = forward(new_tokens, weights, cache, n_head)
        new_tokens = np.argmax(logits, keepdims=True)
        tokens = np.concatenate([tokens, new_tokens])
        if new_tokens[0] == stop_token:
            break
    return tokens


def random_model(seed=0, vocab_size=96, n_positions=48, n_embd=32, n_head=4, n_layer=2):
    """Return the weights and configuration of a small untrained model, named as in the published ones."""
    shapes = {"wte.weight": (vocab_size, n_embd), "wpe.weight": (n_positions, n_embd)}
    layers = {"ln_f": (n_embd,)}
    for i in range(n_layer):
        layers |= {
            f"h.{i}.ln_1": (n_embd,),
            f"h.{i}.attn.c_attn": (n_embd, 3 * n_embd),
            f"h.{i}.attn.c_proj": (n_embd, n_embd),
            f"h.{i}.ln_2": (n_embd,),
            f"h.{i}.mlp.c_fc": (n_embd, 4 * n_embd),
            f"h.{i}.mlp.c_proj": (4 * n_embd, n_embd),
        }
    for name, shape in layers.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[-1:]}
    rng = np.random.default_rng(seed)
    weights = {
        name: rng.standard_normal(shape, dtype=np.float32) * (0.3 if ".c_" in name or "bias" in name else 1)
        for name, shape in shapes.items()
    }
    return weights, {"n_positions": n_positions, "n_embd": n_embd, "n_head": n_head, "n_layer": n_layer}


def pretrained_model(name):
    """Return the weights, configuration and tokenizer of a GPT-2 on the Hugging Face hub."""
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file
    from tokenizers import Tokenizer

    weights = load_file(hf_hub_download(name, "model.safetensors"))
    config = json.loads(Path(hf_hub_download(name, "config.json")).read_text())
    tokenizer = Tokenizer.from_file(hf_hub_download(name, "tokenizer.json")).compile()
    return {key.removeprefix("transformer."): array for key, array in weights.items()}, config, tokenizer


def main():
    parser = argparse.ArgumentParser(description="Continue a text with GPT-2, in NumPy and compiled.")
    parser.add_argument("prompt", nargs="?", default="Alan Turing theorized that computers would one day become")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="the name of a GPT-2 on the Hugging Face hub")
    parser.add_argument("--max-new-tokens", type=int, default=40)
    options = parser.parse_args()

    weights, config, tokenizer = pretrained_model(options.model)
    stop_token = config["eos_token_id"]
    prompt = np.array(tokenizer.encode(options.prompt).ids or [stop_token])
    compiled = dy2static.to_static(generate)
    outputs = []
    for label, function in [("compiling", compiled), ("compiled", compiled), ("NumPy", generate)]:
        start = time.perf_counter()
        outputs.append(function(prompt, weights, config, options.max_new_tokens, stop_token).tolist())
        seconds = time.perf_counter() - start
        print(f"{label:>9}: {len(outputs[-1]) - len(prompt)} tokens in {seconds:.2f} s")
    if not outputs[0] == outputs[1] == outputs[2]:
        raise SystemExit(f"The tokens differ: {outputs}")
    print(f"The tokens are the same:\n{tokenizer.decode(outputs[0])}")


if __name__ == "__main__":
    main()
