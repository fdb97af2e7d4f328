"""Noise for each row that wasn't fitted to that row (cross-fitting).

Noise is too high at the rows that it was fitted to, by about its parameters over the rows. NCE
would pass that on to log Z, and to any parameter that can imitate it.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ncekit.errors import InputError
from ncekit.nce.noise import fitting
from ncekit.nce.noise.base import Noise
from ncekit.nce.noise.support import Box
from ncekit.settings import check

FOLDS, ROWS_FOR_TWO_FOLDS, FLOW_SHARE = 5, 10_000, 1 / 3


@dataclass(frozen=True)
class Fold:
    """Some rows, by number, and the noise that they are compared with."""

    rows: Tensor
    noise: Noise
    fitted_to: Tensor | None = None
    """The other rows of the estimate that the noise depends on."""


def choose_noise(
    given: Any, rows: Tensor, shape: torch.Size, box: Box, rng: np.random.Generator
) -> tuple[Tensor, list[Fold], str]:
    """Return the rows left to estimate from, their folds and the noise's description."""
    if given is not None and not isinstance(given, str):
        fold = Fold(torch.arange(len(rows)), fitting.UserNoise(given, shape))
        return rows, [fold], type(given).__name__
    check("noise", given, fitting.Kind | None)
    kind: Any = {None: "gaussian", "auto": "mixture"}.get(given, given)
    how = kind, given in (None, "auto"), (box.low, box.high), rng
    order = torch.from_numpy(rng.permutation(len(rows)))
    if kind == "flow":  # It is too slow to fit more than once.
        aside, rest = order.tensor_split([round(FLOW_SHARE * len(rows))])
        fold = Fold(torch.arange(len(rest)), fitting.fit(rows, *how, among=aside))
        return rows[rest], [fold], f"a flow, fitted to {len(aside):,} points set aside"
    folds = []
    for part in order.tensor_split(FOLDS if len(rows) < ROWS_FOR_TWO_FOLDS else 2):
        others = order[~torch.isin(order, part)]
        folds.append(Fold(part, fitting.fit(rows, *how, among=others), others))
    return rows, folds, f"{folds[0].noise.describe()}, cross-fitted"


@torch.no_grad()
def beside(rows: Tensor, folds: list[Fold], count: int) -> tuple[Tensor, Tensor]:
    """Put `count` draws after each row. Also return the noise's log-density at them all.

    That is −inf at a count beyond those of the other folds. Such a row adds nothing to the loss,
    which leaves Z the sum over all counts, and not only over those that were seen.
    """
    points = rows[:, None].repeat(1, 1 + count, 1)
    logs = points.new_empty(points.shape[:2])
    for fold in folds:
        points[fold.rows, 1:] = fold.noise.sample((len(fold.rows), count))
        logs[fold.rows] = fold.noise.log_prob(points[fold.rows].flatten(0, 1)).view(-1, 1 + count)
    if folds[0].fitted_to is None and (missed := int((~logs[:, 0].isfinite()).sum())):
        raise InputError(
            f"The noise doesn't cover the data: it has no density at {missed:,} points. Widen "
            "it, or leave it out to have it fitted."
        )
    return points, logs
