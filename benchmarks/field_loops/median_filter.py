"""A median filter on a grey image, with an insertion sort of each window."""

import numpy as np


def make_args():
    return np.random.default_rng(24).integers(0, 256, (200, 300)).astype(np.uint8), 1


def run(image, radius):
    height, width = image.shape
    out = np.empty_like(image)
    for y in range(height):
        window = np.empty((2 * radius + 1) ** 2, image.dtype)
        for x in range(width):
            n = 0
            for v in range(max(0, y - radius), min(height, y + radius + 1)):
                for u in range(max(0, x - radius), min(width, x + radius + 1)):
                    value = image[v, u]
                    k = n
                    while k > 0 and window[k - 1] > value:
                        window[k] = window[k - 1]
                        k -= 1
                    window[k] = value
                    n += 1
            out[y, x] = window[n // 2]
    return out
