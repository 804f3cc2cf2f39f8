"""Mel-frequency cepstral coefficients, pitch and voiced segments of a synthetic recording."""

import numpy as np

KIND = "fusion"


def make_args(n=48000, seed=0):
    rate = 16000
    t = np.arange(n) / rate
    voice = np.sin(2 * np.pi * (140 + 15 * t) * t) * (np.sin(2 * np.pi * 1.5 * t) > 0)
    return voice + 0.02 * np.random.default_rng(seed).standard_normal(n), rate


def mel_filters(count, n_fft, rate):
    top = 2595 * np.log10(1 + rate / 2 / 700)
    hz = 700 * (10 ** (np.linspace(0, top, count + 2) / 2595) - 1)
    bins = np.floor((n_fft + 1) * hz / rate).astype(int)
    bank = np.zeros((count, n_fft // 2 + 1))
    for m, (left, centre, right) in enumerate(zip(bins, bins[1:], bins[2:])):
        bank[m, left:centre] = np.linspace(0, 1, centre - left, endpoint=False)
        bank[m, centre:right] = np.linspace(1, 0, right - centre, endpoint=False)
    return bank


def pitch(frame, rate, lowest=80, highest=400):
    correlation = np.correlate(frame, frame, mode="full")[len(frame) - 1 :]
    shortest, longest = rate // highest, rate // lowest
    return rate / (shortest + np.argmax(correlation[shortest:longest]))


def run(signal, rate, n_fft=512, n_mels=26, n_ceps=13):
    signal = np.append(signal[0], signal[1:] - 0.97 * signal[:-1])
    width, hop = round(0.025 * rate), round(0.010 * rate)
    frames = np.array([signal[i : i + width] for i in range(0, len(signal) - width + 1, hop)])
    power = np.abs(np.fft.rfft(frames * np.hamming(width), n_fft)) ** 2 / n_fft
    mel = 10 * np.log10(np.maximum(power @ mel_filters(n_mels, n_fft, rate).T, np.finfo(float).eps))
    k, m = np.ogrid[:n_ceps, :n_mels]
    mfcc = mel @ np.cos(np.pi * k * (2 * m + 1) / (2 * n_mels)).T
    mfcc -= mfcc.mean(axis=0)

    energy = np.convolve(power[:, :10].sum(axis=1), np.ones(5) / 5, "same")
    voiced = energy > np.median(energy)
    edges = np.flatnonzero(np.diff(np.r_[0, voiced, 0])).reshape(-1, 2)
    pitches = [pitch(frame, rate) for frame in frames[voiced]]
    return mfcc, edges, np.mean(pitches)
