"""A list that grows holds copies, which must not show."""

import math

import numpy as np

VALUES = np.array([3.0, 1.0, 2.0, 5.0, 4.0])


def static_nan_sentinel_is_found_in_a_grown_list(jit):
    # `in` tries identity first.
    @jit
    def f(x):
        cleaned = []
        for v in x.tolist():
            cleaned.append(math.nan if v > 1.5 else v)
        return math.nan in cleaned

    return f(np.array([1.0, 2.0]))


def static_nans_that_were_just_read_are_different_items(jit):
    @jit
    def f(x):
        distinct = []
        for v in x:
            if v not in distinct:
                distinct.append(v)
        return distinct

    return f(np.array([1.0, np.nan, 1.0, np.nan, 2.0]))


def sharing(objects):
    return [[a is b for a in objects] for b in objects]


def static_dict_appended_on_every_iteration_is_one_dict(jit):
    @jit
    def f(x):
        entry, log = {"first": x[0]}, []
        for v in x:
            if v > 1:
                log.append(entry)
        return log

    return f(VALUES), sharing(f(VALUES))


def static_list_appended_twice_is_one_list(jit):
    @jit
    def f(x):
        log = []
        for v in x:
            pair = [v, v > 2]
            log += [pair, pair]
        return log

    return f(VALUES), sharing(f(VALUES))


def static_item_picked_twice_is_one_object(jit):
    @jit
    def f(x):
        entries = [{"value": v} for v in x]
        return [entries[int(v) % 2] for v in x]

    return f(VALUES), sharing(f(VALUES))


def static_two_lists_share_their_items(jit):
    @jit
    def f(x):
        entries = [{"value": v} for v in x]
        return entries, sorted(entries, key=lambda entry: entry["value"])

    entries, ordered = f(VALUES)
    return ordered, sharing(entries + ordered)


def static_item_is_returned_beside_its_list(jit):
    @jit
    def f(x):
        entries = [{"value": v} for v in x]
        return entries, entries[x.argmax()]

    entries, best = f(VALUES)
    return best, sharing([*entries, best])


def static_best_so_far_is_returned_beside_its_list(jit):
    @jit
    def f(x):
        entries, best = [], {"value": x[0] * 0}
        for v in x:
            entry = {"value": v}
            entries.append(entry)
            if v > best["value"]:
                best = entry
        return entries, best

    entries, best = f(VALUES)
    return best, sharing([*entries, best])
