"""`triangle_count` for Numba, with `prange` and `fastmath`."""

import numba


@numba.njit(parallel=True, fastmath=True, error_model="numpy")
def run(indptr, indices):
    total = 0
    for u in numba.prange(len(indptr) - 1):
        for e in range(indptr[u], indptr[u + 1]):
            v = indices[e]
            if v <= u:
                continue
            a, b = indptr[u], indptr[v]
            found = 0
            while a < indptr[u + 1] and b < indptr[v + 1]:
                if indices[a] < indices[b]:
                    a += 1
                elif indices[a] > indices[b]:
                    b += 1
                else:
                    found += 1
                    a += 1
                    b += 1
            total += found
    return total // 3


def numba_port():
    return run
