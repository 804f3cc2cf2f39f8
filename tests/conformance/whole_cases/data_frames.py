"""The arrays inside pandas' objects."""

import functools
import itertools
import operator

import numpy as np


def table_of(count):
    import pandas as pd

    columns = {"price": np.arange(count) * 0.7, "size": np.arange(count)}
    return pd.DataFrame(columns, pd.date_range("2024-01-01", periods=count, freq="36h"))


def static_columns_of_a_data_frame(jit):
    @jit
    def f(table):
        price, size = table["price"].to_numpy(), np.asarray(table["size"])
        return sum(p * s for p, s in zip(price, size.astype(float)) if p > 1) / len(table)

    return [f(table_of(count)) for count in (4, 5, 9)]


def static_ways_to_the_arrays(jit):
    import pandas as pd

    @jit
    def f(table, series):
        days = (table.index.values - table.index.values[0]) / np.timedelta64(1, "D")
        whole = table[["size", "price"]].values + table.iloc[:, :1].to_numpy(dtype=float)
        return days * table.price.values, whole, np.array(series, float), series.iloc[1], table.shape, "a" in table

    table, series = table_of(5), pd.Series([1, None, 3], dtype="Int64")
    first = f(table, series.fillna(2))
    table["price"] *= 2
    return first, f(table, series.fillna(7))


def static_copies_of_a_column_are_their_own(jit):
    @jit
    def f(series):
        first, second = series.to_numpy(copy=True), series.to_numpy(copy=True)
        first += 1
        return first, second, np.array(series)

    series = table_of(3)["price"]
    return f(series), f(series), series.to_numpy()


def static_column_is_read_in_a_loop(jit):
    @jit
    def f(table):
        out = np.zeros(len(table))
        for place in range(1, len(table)):
            out[place] = out[place - 1] * 0.5 + table["price"].values[place]
        return out

    return [f(table_of(count)) for count in (7, 8)]


def safe_callback_replaces_a_column_unforeseen(jit):
    import pandas as pd

    table = pd.DataFrame({"x": [1.0, 2.0]})
    replace = functools.partial(operator.setitem, table, "x", 5.0)

    @jit
    def f(table, calls):
        for _ in range(50):
            next(calls)
            total = table["x"].values.sum()
        return total

    return f(table, itertools.chain(range(49), iter(replace, "never")))
