"""Data points for an estimator: an array of any shape, or a table's numbers."""

import os
from typing import Any

import numpy as np

from ncekit.data.recordings import Numbers
from ncekit.data.tables import numeric, read_table
from ncekit.errors import InputError

MIN_POINTS = 5


def read_points(data: Any) -> Numbers:
    """Read points as (n, ...) in float64. Those that miss a value are left out, with a warning."""
    if isinstance(data, str | os.PathLike) or hasattr(data, "columns"):
        table = read_table(data)
        names = [name for name, why in numeric.choose_columns(table, [], []).items() if not why]
        return numeric.complete_rows(table.name, numeric.matrix(table, names), names, MIN_POINTS)
    try:
        values = data.detach().cpu().double() if hasattr(data, "detach") else data
        points = np.asarray(values, float)
    except (TypeError, ValueError) as error:
        raise InputError(f"The data must be an array of numbers, or a table: {error}.") from error
    if not points.ndim or not points.size:
        raise InputError(f"The data has shape {points.shape}. Give points of shape (n, ...).")
    rows = points.reshape(len(points), -1)
    if np.isinf(rows).any():
        raise InputError(f"Data point {np.isinf(rows).any(1).argmax()} is infinite. Leave it out.")
    names = [str(number) for number in range(rows.shape[1])]
    return numeric.complete_rows("the data", rows, names, MIN_POINTS).reshape(-1, *points.shape[1:])
