"""`nearest_station` for Numba, with `prange` and `fastmath`."""

import math

import numba
import numpy as np


@numba.njit(fastmath=True, error_model="numpy")
def haversine(lat1, lon1, lat2, lon2):
    p1, p2 = math.radians(lat1), math.radians(lat2)
    a = math.sin((p2 - p1) / 2) ** 2 + math.cos(p1) * math.cos(p2) * math.sin(math.radians(lon2 - lon1) / 2) ** 2
    return 2 * 6371.0 * math.asin(math.sqrt(a))


@numba.njit(parallel=True, fastmath=True, error_model="numpy")
def run(lat, lon, station_lat, station_lon):
    nearest = np.zeros(len(lat), np.int64)
    distance = np.empty(len(lat))
    for i in numba.prange(len(lat)):
        best = 1e30
        for s in range(len(station_lat)):
            d = haversine(lat[i], lon[i], station_lat[s], station_lon[s])
            if d < best:
                best = d
                nearest[i] = s
        distance[i] = best
    return nearest, distance


def numba_port():
    return run
