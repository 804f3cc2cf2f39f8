"""Life on a torus: bytes, indices that wrap, and a parallel nest inside a serial loop."""

import numpy as np


def make_args():
    return (np.random.default_rng(12).random((256, 256)) < 0.3).astype(np.uint8), 10


def run(board, generations):
    n, m = board.shape
    for _ in range(generations):
        following = np.zeros_like(board)
        for i in range(n):
            for j in range(m):
                neighbours = 0
                for a in range(-1, 2):
                    for b in range(-1, 2):
                        if a != 0 or b != 0:
                            neighbours += int(board[(i + a) % n, (j + b) % m])
                if neighbours == 3 or (neighbours == 2 and board[i, j] == 1):
                    following[i, j] = 1
        board = following
    return board
