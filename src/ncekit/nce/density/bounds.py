"""The bounds of a table's columns: those that the user states, and those that are guessed."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from ncekit.data.recordings import Numbers
from ncekit.data.tables import Table, numeric
from ncekit.errors import InputError
from ncekit.nce.density.degenerate import DegenerateColumns
from ncekit.nce.noise.support import Box


def find_bounds(support: Any, table: Table, rows: Numbers, columns: DegenerateColumns) -> Tensor:
    """Return the stated and guessed bounds of the free columns, shaped like `Energy.bounds`.

    Each is widened by half of its column's rounding step, to cover what rounds to it.
    """
    box = Box.around(torch.from_numpy(rows), _parse_support(support, table, columns.names))
    stated = torch.from_numpy(columns.free_part(torch.stack([box.low, box.high]).numpy()))
    guessed = [
        [-math.inf if column.low is None else column.low for column in columns.free],
        [math.inf if column.high is None else column.high for column in columns.free],
    ]
    half = stated.new_tensor([column.step / 2 for column in columns.free])
    return torch.stack([stated, stated.new_tensor(guessed)]) + torch.stack([-half, half])


def _parse_support(support: Any, table: Table, names: list[str]) -> Any:
    """Return `(low, high)` from such a pair, a dict of pairs by column, or the flag's text."""
    try:
        if isinstance(support, str):
            parts = (part.rpartition("=") for part in numeric.split_names(support))
            support = {
                name.strip(): [float(x) if x.strip() else None for x in ends.split(":")]
                for name, _, ends in parts
            }
        if not isinstance(support, Mapping):
            return support
        pairs = ((str(name), ends) for name, ends in support.items())
        given = {name and table.header[table.find(name)]: ends for name, ends in pairs}
        ends = [given.get(name, given.get("", (None, None))) for name in names]
        return [low for low, _ in ends], [high for _, high in ends]
    except InputError:
        raise
    except (ValueError, TypeError) as error:
        raise InputError(
            "Write support as age=0:120,price=0: or, in Python, as {'age': (0, 120)}."
        ) from error
