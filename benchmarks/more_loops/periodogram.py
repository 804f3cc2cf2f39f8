"""The power of unevenly sampled data at many frequencies: sines and cosines in sums."""

import math

import numpy as np


def make_args():
    rng = np.random.default_rng(16)
    return np.sort(rng.uniform(0, 100, 800)), rng.normal(size=800), np.linspace(0.01, 5, 600)


def run(times, signal, frequencies):
    power = np.empty(len(frequencies))
    for f in range(len(frequencies)):
        real = imaginary = 0.0
        for k in range(len(times)):
            phase = 2 * math.pi * frequencies[f] * times[k]
            real += signal[k] * np.cos(phase)
            imaginary += signal[k] * np.sin(phase)
        power[f] = (real * real + imaginary * imaginary) / len(times)
    return power
