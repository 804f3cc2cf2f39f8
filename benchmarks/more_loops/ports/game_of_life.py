"""`game_of_life` for Numba, with `prange` and `fastmath`."""

import numba
import numpy as np


@numba.njit(parallel=True, fastmath=True, error_model="numpy")
def run(board, generations):
    n, m = board.shape
    for _ in range(generations):
        following = np.zeros_like(board)
        for i in numba.prange(n):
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


def numba_port():
    return run
