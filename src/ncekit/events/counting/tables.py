"""Summing cells by recording, folder, day or hour, with each sum's corrected count."""

from collections.abc import Sequence
from pathlib import PurePath

import numpy as np

from ncekit.data.units import By
from ncekit.evaluation.intervals import Array
from ncekit.events.counting.correction import Correction
from ncekit.events.counting.search import Cells, groups_of, sums
from ncekit.outputs.tables import Columns

ESTIMATES = ("estimate", "estimate_low", "estimate_high")


def tabulate(
    cells: Cells, by: Sequence[By], classes: Array, corrections: Sequence[Correction | None]
) -> Columns:
    """Make a row for each class in each group of cells. With no `by`, all are one group.

    The estimates are NaN for a class with no correction.
    """
    keys = {name: x for key in by for name, x in _key(cells, key).items()}
    firsts, group = groups_of(*keys.values(), np.zeros(len(cells.hours)))
    # The correction needs each recording's share of a group.
    leading, share = groups_of(group, cells.recording)
    splits = np.flatnonzero(np.diff(group[leading])) + 1
    counts, hours = (np.split(sums(x, share), splits) for x in (cells.counts, cells.hours))
    estimates = np.full((len(firsts), len(classes), len(ESTIMATES)), np.nan)
    for kind, correction in enumerate(corrections):
        if correction is not None:
            found = (correction.correct(x[:, kind], y) for x, y in zip(counts, hours, strict=True))
            estimates[:, kind] = [(x.value, x.low, x.high) for x in found]
    return {
        **{name: x[firsts].repeat(len(classes)) for name, x in keys.items()},
        "label": np.tile(classes, len(firsts)),
        "count": sums(cells.counts, group).ravel(),
        "hours": sums(cells.hours, group).repeat(len(classes)).round(12),
        **dict(zip(ESTIMATES, estimates.reshape(-1, len(ESTIMATES)).round(2).T, strict=True)),
    }


def _key(cells: Cells, by: By) -> Columns:
    """Return the columns that name each cell's group."""
    if by == "recording":
        names = np.where(cells.parts == "", cells.paths, cells.parts)
        return {"path": cells.paths[cells.recording], "recording": names[cells.recording]}
    if by == "folder":
        return {"folder": np.array([str(PurePath(x).parent) for x in cells.paths])[cells.recording]}
    hours = cells.hour.astype(np.int64).astype("datetime64[h]")
    return {by: hours.astype("datetime64[D]" if by == "day" else "datetime64[s]")}
