"""A generated log of four sensors, three of which follow one slow load."""

import numpy as np
import pandas as pd
from scipy.signal import lfilter


def plant(rows, seed=0):
    rng = np.random.default_rng(seed)
    load = lfilter([0.3], [1, -0.95], rng.normal(size=rows + 200))[200:]
    noise = rng.normal(0, 0.1, (4, rows))
    columns = {
        "time": pd.date_range("2024-05-01", periods=rows, freq="s"),
        "flow": 30 + load + noise[0],
        "current": 5 + load + noise[1],
        "heat": 60 - load + noise[2],
        "shake": np.sin(np.arange(rows) / 5 + seed) + noise[3],
    }
    return pd.DataFrame(columns).round(dict.fromkeys(list(columns)[1:], 4))
