"""What in a table's columns would break a density: constants, copies, rounding and bounds."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ncekit.data.recordings import Numbers
from ncekit.data.tables import Table, numeric
from ncekit.errors import InputError
from ncekit.nce.noise.distributions import Box
from ncekit.nce.points import distinct_row_ids

# A column that others give to within this share of its deviation is their function.
TIED = 2e-3
# A value that piles up in a continuous column is spread over this share of the deviation.
PILE_WIDTH = 0.05


@dataclass(frozen=True)
class FreeColumn:
    """A column that the density models. Training spreads each value evenly over `step`."""

    name: str
    step: float
    grid: float | None
    """One of the values, if all lie whole steps from it."""
    piles: list[float]
    low: float | None
    high: float | None
    """Bounds that such data usually has: 0, and 1 or 100."""

    def __post_init__(self) -> None:
        if self.grid is not None and self.step <= 0:
            raise ValueError("a grid needs a step")


@dataclass(frozen=True)
class TiedColumn:
    """A column that is a linear function of the free ones: `offset` plus `slopes` times them."""

    name: str
    offset: float
    slopes: list[float]
    tolerance: float


@dataclass(frozen=True)
class DegenerateColumns:
    """A table's columns, divided into the free ones and those that depend on them."""

    names: list[str]
    free: list[FreeColumn]
    tied: list[TiedColumn]

    def free_part(self, rows: Numbers) -> Numbers:
        """Select the free columns of these rows."""
        return rows[:, [self.names.index(column.name) for column in self.free]]

    def broken(self, rows: Numbers) -> np.ndarray:
        """Return whether each row has a tied column that its free columns don't predict."""
        free, broken = self.free_part(rows), np.zeros(len(rows), bool)
        for tie in self.tied:
            actual = rows[:, self.names.index(tie.name)]
            broken |= np.abs(actual - tie.offset - free @ tie.slopes) > tie.tolerance
        return broken

    def whole(self, free: Numbers) -> Numbers:
        """Rebuild all the columns from the free ones, rounded and bounded as the data is."""
        columns = {c.name: _snap_to_data(x, c) for c, x in zip(self.free, free.T, strict=True)}
        snapped = np.stack(list(columns.values()), 1)
        columns |= {tie.name: tie.offset + snapped @ tie.slopes for tie in self.tied}
        return np.stack([columns[name] for name in self.names], 1)

    def notes(self) -> list[str]:
        """Describe for the user how each degenerate column is treated."""
        notes = []
        for tie in self.tied:
            sources = [c.name for c, slope in zip(self.free, tie.slopes, strict=True) if slope]
            cause = f"a linear function of {', '.join(sources)}" if sources else "constant"
            notes.append(f"Column {tie.name} is {cause}, so the score leaves it out.")
        for column in (c for c in self.free if c.piles):
            values = ", ".join(f"{value:g}" for value in column.piles)
            notes.append(
                f"Column {column.name} piles up at {values}, which the density spreads over a "
                f"width of {column.step:.2g}."
            )
        if rounded := [f"{c.name} ({c.step:.3g})" for c in self.free if c.step and not c.piles]:
            notes.append(
                f"Rounded or discrete, so each value is spread over its step: {', '.join(rounded)}."
            )
        return notes


def find_degenerate(rows: Numbers, names: list[str]) -> DegenerateColumns:
    """Find the columns that are constant, linearly dependent, rounded or piled up at a value."""
    rows = rows[np.unique(distinct_row_ids(rows), return_index=True)[1]]
    varies, mean = np.ptp(rows, 0) > 1e-12 * np.abs(rows).max(0), rows.mean(0)
    scale = np.where(varies, rows.std(0), 1)
    standard = (rows - mean) / scale * varies
    rest, free = standard.T @ standard / len(rows), []
    for number in range(len(names)):
        if rest[number, number] > TIED**2:
            free.append(number)
            rest = rest - np.outer(rest[number], rest[number]) / rest[number, number]
    tied = []
    for number in sorted(set(range(len(names))) - set(free)):
        shares = np.linalg.lstsq(standard[:, free], standard[:, number])[0]
        slopes = shares * (np.abs(shares) > TIED / 10) * scale[number] / scale[free]
        left = rows[:, number] - rows[:, free] @ slopes
        tolerance = 3 * np.ptp(left) + 1e-6 * np.abs(rows[:, number]).max()
        offset = float(np.median(left))
        tied.append(TiedColumn(names[number], offset, slopes.tolist(), float(tolerance)))
    return DegenerateColumns(names, [_free_column(names[n], rows[:, n]) for n in free], tied)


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


def _free_column(name: str, column: Numbers) -> FreeColumn:
    values, counts = np.unique(column, return_counts=True)
    step, grid, gaps = 0.0, None, np.diff(values)
    beside = np.maximum(np.r_[0, counts[:-1]], np.r_[counts[1:], 0])
    piled = counts >= np.maximum(10 * beside, 0.03 * len(column))
    if counts[counts > 1].sum() > 0.1 * len(column) or not (values % 1).any():
        weights = np.minimum(counts[:-1], counts[1:])
        step = float(f"{np.quantile(gaps, 0.5, weights=weights, method='inverted_cdf'):.10g}")
        places = (column - values[counts.argmax()]) / step
        if np.mean(np.abs(places - places.round()) < 1e-3) > 0.9:
            grid = float(values[counts.argmax()])
    piles = []
    if piled.any() and step < (width := PILE_WIDTH * float(column.std())):
        step, grid, piles = width, None, values[piled].tolist()
    low = 0.0 if values[0] >= 0 else None
    high = next((top for top in (1.0, 100.0) if low == 0 and values[-1] <= top), None)
    return FreeColumn(name, step, grid, piles, low, high)


def _snap_to_data(x: Numbers, column: FreeColumn) -> Numbers:
    """Move values onto a column's grid and piles, and within its bounds."""
    if column.grid is not None:
        x = column.grid + ((x - column.grid) / column.step).round() * column.step
        x = x.round(9 - int(np.floor(np.log10(column.step)))) + 0.0
    for pile in column.piles:
        x = np.where(np.abs(x - pile) <= column.step / 2, pile, x)
    return x if column.low is None else x.clip(column.low, column.high)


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
