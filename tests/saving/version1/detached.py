"""What `detached.d2s` was saved from, when a value's name was what stopped a gradient. It is never written again."""

import numpy as np

from dy2static import grad, to_tensor


def held(x):
    return to_tensor(x).numpy()


def inner(x):
    total = 0.0
    for _ in range(5):
        x = np.sin(x) * held(x)
        total = total + x[0] * held(x[1])
    return total + np.sum(x * x)


def function(x):
    return np.sum(x * held(x)) + np.sum(grad(inner)(x) ** 2)
