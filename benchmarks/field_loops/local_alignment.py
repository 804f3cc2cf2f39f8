"""Smith-Waterman scores of many reads against one reference, with two rows for each."""

import numpy as np


def make_args():
    rng = np.random.default_rng(22)
    return rng.integers(0, 4, (200, 50)).astype(np.uint8), rng.integers(0, 4, 300).astype(np.uint8), 2, -1, 2


def run(reads, reference, match, mismatch, gap):
    scores = np.zeros(reads.shape[0], np.int32)
    m = len(reference)
    for r in range(reads.shape[0]):
        previous = np.zeros(m + 1, np.int32)
        current = np.zeros(m + 1, np.int32)
        best = 0
        for i in range(reads.shape[1]):
            for j in range(1, m + 1):
                s = match if reads[r, i] == reference[j - 1] else mismatch
                h = max(0, previous[j - 1] + s, previous[j] - gap, current[j - 1] - gap)
                current[j] = h
                if h > best:
                    best = h
            previous, current = current, previous
        scores[r] = best
    return scores
