"""Everyday inputs that are not plain arrays: memory maps, structured arrays, dates and durations."""

import tempfile

import numpy as np

BODY = [("x", "f8"), ("v", "f4"), ("n", "i1"), ("spin", "f8", 3)]  # most fields are not aligned
DAY = np.timedelta64(1, "D")


def bodies_of(count):
    bodies = np.zeros(count, BODY)
    for place, name in enumerate(bodies.dtype.names):
        bodies[name].flat = np.cos(np.arange(bodies[name].size) + place) * 9
    return bodies


def dates_of(count, unit="s", missing=()):
    dates = (np.datetime64("2024-02-27") + np.arange(count) ** 2 * np.timedelta64(7, "h")).astype(f"M8[{unit}]")
    dates[list(missing)] = "NaT"
    return dates


def shown(result):
    return [repr(each) for each in result]


def static_memory_mapped_input(jit):
    with tempfile.TemporaryFile() as file:
        x = np.memmap(file, float, "w+", shape=5)
        x[:] = range(5)
        return float(jit(lambda x: np.sqrt(x[x > 1]).sum())(x))


def static_fields_of_a_structured_array(jit):
    @jit
    def f(bodies):
        bodies["x"] += 0.1 * bodies["v"]
        bodies["n"] = 3
        return bodies[0]["x"] + bodies["v"].max(), bodies["spin"].T @ bodies["spin"], bodies["x"] @ bodies["x"]

    return [(f(bodies), bodies["x"].copy(), bodies["n"].copy()) for bodies in map(bodies_of, (2, 70, 301))]


def static_records_are_views(jit):
    @jit
    def f(bodies):
        first, total = bodies[0], 0.0
        for body in bodies:
            x, v, n, spin = body
            body["x"] = x + v * first["x"]
            spin *= n
            total += body[0]
        for place in range(1, len(bodies)):
            bodies[1:][place - 1]["v"] -= bodies[place - 1]["v"]
        return total, len(first), bodies[::2].shape, bodies.dtype.names

    return [(f(bodies), bodies.tobytes()) for bodies in map(bodies_of, (6, 9, 12))]


def static_records_chosen_by_a_mask_are_copies(jit):
    @jit
    def f(bodies):
        fast = bodies[bodies["v"] > 0]
        bodies["x"] = 0
        fast["v"] *= 2
        return fast["x"] * fast["v"], len(fast), bodies[np.argsort(bodies["v"])][0]["n"], bodies

    bodies = bodies_of(9)
    *results, returned = f(bodies)
    return results, returned is bodies, bodies.tobytes()


def static_attributes_of_a_record_array(jit):
    @jit
    def f(bodies):
        bodies.x += bodies.v
        bodies[1].n = 5
        return bodies.x.sum() + bodies[2].spin, hasattr(bodies, "v"), hasattr(bodies, "w")

    bodies = bodies_of(5).view(np.recarray)
    return f(bodies), bodies.tobytes()


def static_missing_field_or_record(jit):
    def outcome(f, *args):
        try:
            return f(*args)
        except (ValueError, IndexError) as error:
            return repr(error)

    unread = jit(lambda bodies, place: len(bodies[place]))
    return outcome(jit(lambda bodies: bodies["w"]), bodies_of(2)), outcome(unread, bodies_of(2), np.int64(5))


def static_decay_between_dates(jit):
    @jit
    def f(dates, x, half_life):
        level, last, longest = x[0], dates[0], dates[1] - dates[0]
        for date, value in zip(dates[1:], x[1:]):
            if date > last:
                level = value + level * 0.5 ** ((date - last) / half_life)
                longest, last = max(longest, date - last), date
        return level, last + DAY, longest

    given = [(dates_of(count, unit, [3]), np.arange(count) * 1.0) for count, unit in ((9, "s"), (12, "ns"), (7, "h"))]
    return [shown(f(dates, x, 2 * DAY)) for dates, x in given]


def static_whole_arrays_of_dates(jit):
    @jit
    def f(dates, start):
        gaps = np.diff(dates)
        kept = dates[~np.isnat(dates)]
        return (
            *(gaps, gaps / DAY, gaps // DAY, -gaps * 2, dates - start, dates == dates, dates != start, start <= dates),
            *(kept.max(), np.argsort(kept[::-1]), np.searchsorted(kept, start), dates.astype("M8[M]"), dates[:4].T),
            *(dates.astype(np.int64), dates[:4].reshape(2, 2), np.where(dates > start, dates, start), len(dates)),
        )

    return [shown(f(dates_of(8, unit, [2]), np.datetime64("2024-03-01T05", "s"))) for unit in ("s", "D")]


def static_dates_are_written_and_collected(jit):
    @jit
    def f(events, dates):
        late = []
        for place in range(len(events)):
            if events[place]["at"] >= np.datetime64("2024-03-01"):
                events[place]["at"] = dates[0]
                late.append(dates[place])
        dates[1] = np.datetime64("NaT", "s")
        print(dates[0], f"{dates}")
        return late, dates

    events, dates = np.zeros(6, [("code", "U3"), ("at", "M8[s]")]), dates_of(6)
    events["at"] = dates
    late, returned = f(events, dates)
    return shown([late, events, dates]), returned is dates


def in_each_layout(f):
    x = np.arange(24.0).reshape(4, 6)
    layouts = (x, x.T, x[:, ::2], x[::-1, ::2].T, x.astype(np.int32))
    return [f(a, b) for a in layouts for b in (x, x[:, 1::2], x.copy())]


def static_checks_for_shared_memory(jit):
    @jit
    def f(a, b):
        own = np.shares_memory(a, a), np.shares_memory(a * 2, a * 2), np.may_share_memory(a[1:], a + 1)
        return a + 1, np.shares_memory(a, b), np.may_share_memory(a, b), own

    return in_each_layout(f)


def static_checks_of_the_layout(jit):
    @jit
    def f(a, b):
        flags = a.flags.c_contiguous, a.flags["F"], a.flags.owndata, np.isfortran(a), np.zeros((2, 2)).flags.forc
        return a.ravel("K") + 1, a.flatten("A"), np.require(a, float, ["C", "W", "A"]) * 2, flags

    return in_each_layout(f)


def static_checks_of_masks_and_axes(jit):
    @jit
    def f(a):
        axis = np.lib.array_utils.normalize_axis_index(-1, a.ndim)
        axes = np.lib.array_utils.normalize_axis_tuple(-2, a.ndim)
        is_plain = not np.ma.is_masked(a) and np.ma.getmask(a) is np.ma.nomask
        return np.ma.getdata(a).sum(axis), np.ma.filled(a, 0.0).sum(axes), is_plain

    return f(np.arange(6.0).reshape(2, 3))
