"""The start below a limit with the longest Collatz sequence: integers, and loops of very uneven length."""

import numpy as np


def make_args():
    return (100_000,)


def run(limit):
    lengths = np.zeros(limit, np.int64)
    for start in range(1, limit):
        n, steps = start, 0
        while n != 1:
            n = n // 2 if n % 2 == 0 else 3 * n + 1
            steps += 1
        lengths[start] = steps
    return lengths.argmax(), lengths.max()
