"""Arithmetic with a meaning of its own is never done as if on plain arrays."""

import numpy as np

USES = [
    lambda a, b, x: (a + b).values,
    lambda a, b, x: repr(x * a),
    lambda a, b, x: np.sum(a) + x,
    lambda a, b, x: a.std() + x,
    lambda a, b, x: repr(np.add(a, b)),
    lambda a, b, x: repr(np.float64(2) > a),
    lambda a, b, x: np.array([a, b]) * x,
    lambda a, b, x: x.dot(a),
    lambda a, b, x: x[a > 1],
    lambda a, b, x: [each * x for each in b],
]


def static_pandas_arithmetic(jit):
    import pandas as pd

    a, b = pd.Series([1.0, np.nan, 4.0], ["a", "b", "c"]), pd.Series([10.0, 20.0, 30.0], ["c", "b", "z"])
    return [jit(use)(a, b, np.arange(3.0)) for use in [*USES, lambda a, b, x: repr(pd.DataFrame({"x": x * 2}))]]


def static_series_is_read_after_a_write_to_its_memory(jit):
    import pandas as pd

    @jit
    def f(series, x):
        x[0] = 7
        return series.iloc[0], series.astype(np.float32).values

    x = np.arange(3.0)
    return f(pd.Series(x, copy=False), x)


def static_table_gains_a_column(jit):
    import pandas as pd

    @jit
    def f(table):
        total = np.zeros(len(table))
        for place, value in enumerate(table["a"].values):
            total[place] = total[place - 1] + value
        table["total"] = total
        return table["total"].values * 2

    table = pd.DataFrame({"a": [1.0, 2.0]})
    return f(table), repr(table)


def static_records_and_dates_that_the_function_makes(jit):
    @jit
    def f(x, records):
        made = np.zeros(len(x), [("x", "f8"), ("at", "M8[D]")])
        made["x"] = x
        records[0] = records[1]
        return repr((made, records[:1]))

    return f(np.ones(2), np.array([(1, 2.0), (3, 4.0)], "i4,f8"))
