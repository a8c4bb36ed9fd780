"""Values that could easily be altered by accident when they are encoded and sent to a model."""

from datetime import date

import numpy as np
import pandas as pd

MASKED = np.ma.masked_array([[1.0, 2.0, 3.0, 4.0]], [[False, True, False, False]])
NAIVE = pd.Series(pd.to_datetime(["2024-01-01 10:00", None]))
EXAMPLE = pd.DataFrame(
    {
        "int": [1, 2],
        "float": [0.5, 1.5],
        "bool": [True, False],
        "text": pd.Series(["a", "b"], dtype="string"),
        "any": pd.Series(["a", np.nan], dtype=object),
        "day": [date(2024, 12, 25), None],
        "naive": NAIVE,
        "aware": NAIVE.dt.tz_localize("America/New_York"),
        "wait": pd.to_timedelta(["1s", "-1.5s"]),
        "kind": pd.Categorical(["north", "south"]),
        "size": pd.Categorical(["S", "L"], ["S", "L"], ordered=True),
        "band": pd.cut([1, 5], [0, 2.5, 9]),
        "month": pd.period_range("2024-01", periods=2, freq="M"),
        "span": pd.interval_range(0, 2),
        7: [7, 7],
    }
)


def objects(*cells):
    return pd.Series(cells, dtype=object)
