"""The nearest weather station to each place, by the haversine formula."""

import math

import numpy as np


def make_args():
    rng = np.random.default_rng(20)
    return (
        rng.uniform(-60, 60, 1500),
        rng.uniform(-180, 180, 1500),
        rng.uniform(-60, 60, 200),
        rng.uniform(-180, 180, 200),
    )


def haversine(lat1, lon1, lat2, lon2):
    p1, p2 = math.radians(lat1), math.radians(lat2)
    a = math.sin((p2 - p1) / 2) ** 2 + math.cos(p1) * math.cos(p2) * math.sin(math.radians(lon2 - lon1) / 2) ** 2
    return 2 * 6371.0 * math.asin(math.sqrt(a))


def run(lat, lon, station_lat, station_lon):
    nearest = np.zeros(len(lat), np.int64)
    distance = np.empty(len(lat))
    for i in range(len(lat)):
        best = 1e30
        for s in range(len(station_lat)):
            d = haversine(lat[i], lon[i], station_lat[s], station_lon[s])
            if d < best:
                best = d
                nearest[i] = s
        distance[i] = best
    return nearest, distance
