"""Data points for an estimator: an array of any shape, or a table's numbers."""

import os
from typing import Any

import numpy as np

from ncekit.data.recordings import Numbers
from ncekit.data.tables import numeric, read_table
from ncekit.errors import InputError

MIN_POINTS = 5


def is_table(data: Any) -> bool:
    return isinstance(data, str | os.PathLike) or hasattr(data, "columns")


def read_points(data: Any) -> tuple[Numbers, list[str]]:
    """Read points as (n, ...) in float64, and the names of their flat columns.

    Those that miss a value are left out, with a warning.
    """
    if is_table(data):
        table = read_table(data)
        names = [name for name, why in numeric.choose_columns(table, [], []).items() if not why]
        rows = numeric.complete_rows(table.name, numeric.matrix(table, names), names, MIN_POINTS)
        return rows, names
    points = read_array("data", data)
    names = [str(number) for number in range(points[0].size)]
    rows = numeric.complete_rows("the data", points.reshape(len(points), -1), names, MIN_POINTS)
    return rows.reshape(-1, *points.shape[1:]), names


def read_array(noun: str, data: Any) -> Numbers:
    """Read finite or missing numbers of shape (n, ...)."""
    try:
        values = data.detach().cpu().double() if hasattr(data, "detach") else data
        points = np.asarray(values, float)
    except (TypeError, ValueError) as error:
        raise InputError(f"The {noun} must be an array of numbers, or a table: {error}.") from error
    if not points.ndim or not points.size:
        raise InputError(
            f"The shape of the {noun} is {points.shape}. Give points of shape (n, ...)."
        )
    if (is_infinite := np.isinf(points).reshape(len(points), -1).any(1)).any():
        raise InputError(f"Of the {noun}, point {is_infinite.argmax()} is infinite. Leave it out.")
    return points
