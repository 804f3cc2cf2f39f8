"""A small convolutional classifier built from layer objects, with im2col convolutions in float32."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

KIND = "blas"


class Conv2D:
    def __init__(self, rng, c_in, c_out, size=3):
        self.weight = (rng.standard_normal((c_out, c_in, size, size)) / np.sqrt(c_in * size**2)).astype("float32")
        self.bias = np.zeros(c_out, dtype="float32")

    def __call__(self, x):
        c_out, _, kh, kw = self.weight.shape
        n, _, h, w = x.shape
        padded = np.pad(x, ((0, 0), (0, 0), (kh // 2, kh // 2), (kw // 2, kw // 2)))
        windows = sliding_window_view(padded, (kh, kw), axis=(2, 3))
        cols = windows.transpose(0, 2, 3, 1, 4, 5).reshape(n * h * w, -1)
        out = cols @ self.weight.reshape(c_out, -1).T + self.bias
        return out.reshape(n, h, w, c_out).transpose(0, 3, 1, 2)


class BatchNorm:
    def __init__(self, channels, momentum=0.9):
        self.running_mean = np.zeros(channels, dtype="float32")
        self.momentum = momentum

    def __call__(self, x):
        mean, var = x.mean(axis=(0, 2, 3), keepdims=True), x.var(axis=(0, 2, 3), keepdims=True)
        self.running_mean = self.momentum * self.running_mean + (1 - self.momentum) * mean.squeeze()
        return (x - mean) / np.sqrt(var + 1e-5)


def relu(x):
    return x.clip(min=0)


def max_pool(x):
    n, c, h, w = x.shape
    return x.reshape(n, c, h // 2, 2, w // 2, 2).max(axis=(3, 5))


def make_args(n=32, seed=0):
    rng = np.random.default_rng(seed)
    layers = [Conv2D(rng, 3, 16), BatchNorm(16), relu, max_pool, Conv2D(rng, 16, 32), BatchNorm(32), relu, max_pool]
    head = 0.05 * rng.standard_normal((32 * 7 * 7, 10), dtype=np.float32)
    return layers, head, rng.integers(0, 256, (n, 28, 28, 3), dtype=np.uint8), rng.integers(10, size=n)


def run(layers, head, images, labels):
    x = np.moveaxis(images.astype(np.float32) / 255, -1, 1)
    for layer in layers:
        x = layer(x)
    logits = x.reshape(len(x), -1) @ head
    logits -= logits.max(axis=1, keepdims=True)
    log_probs = logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))
    loss = -log_probs[np.arange(len(labels)), labels].mean()
    return loss, np.mean(log_probs.argmax(1) == labels), log_probs
