"""CRC-32, Adler-32, FNV-1a and a Hamming(7, 4) round trip over a buffer of bytes."""

import numpy as np

KIND = "scalar"

POLYNOMIAL = 0xEDB88320
GENERATOR = np.array([[1, 0, 0, 0, 1, 1, 0], [0, 1, 0, 0, 1, 0, 1], [0, 0, 1, 0, 0, 1, 1], [0, 0, 0, 1, 1, 1, 1]])
PARITY = np.array([[1, 1, 0, 1, 1, 0, 0], [1, 0, 1, 1, 0, 1, 0], [0, 1, 1, 1, 0, 0, 1]])


def make_args(n=16000, seed=0):
    return (np.random.default_rng(seed).integers(0, 256, n, dtype=np.uint8),)


def crc_table():
    table = np.zeros(256, dtype=np.uint32)
    for byte in range(256):
        c = byte
        for _ in range(8):
            c = (c >> 1) ^ POLYNOMIAL if c & 1 else c >> 1
        table[byte] = c
    return table


def crc32(data):
    table = crc_table()
    crc = np.uint32(0xFFFFFFFF)
    for byte in data:
        crc = table[(crc ^ byte) & 0xFF] ^ (crc >> 8)
    return int(~crc)


def adler32(data):
    a, b = 1, 0
    for byte in data.tolist():
        a = (a + byte) % 65521
        b = (b + a) % 65521
    return b << 16 | a


def fnv1a(words):
    h = 0x811C9DC5
    for word in words:
        h = ((h ^ int(word)) * 0x01000193) & 0xFFFFFFFF
    return h


def hamming_round_trip(data):
    code = np.unpackbits(data).reshape(-1, 4) @ GENERATOR % 2
    rows = np.arange(0, len(code), 3)
    code[rows, rows % 7] ^= 1
    syndrome = code @ PARITY.T % 2
    code ^= (syndrome[:, :, None] == PARITY).all(axis=1)
    return np.packbits(code[:, :4].astype(np.uint8))


def run(data):
    restored = hamming_round_trip(data)
    return crc32(data), adler32(data), fnv1a(data.view(np.uint16)), bool((restored == data).all())
