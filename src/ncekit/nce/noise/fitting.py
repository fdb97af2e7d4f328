"""Noise for points of any shape: fitted to the data, or given by the user.

Noise is too high at the rows that it was fitted to, by about its parameters over the rows. NCE
would pass that on to log Z, and to any parameter that can imitate it. So `estimate` compares each
row with noise that was fitted to other rows (cross-fitting).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self, cast

import numpy as np
import torch
from torch import Tensor

from ncekit.errors import InputError
from ncekit.nce.noise.distributions import (
    BoundedNoise,
    Box,
    BoxTransform,
    Categorical,
    Independent,
    Noise,
    UserNoise,
    fit_flow,
    is_discrete,
)
from ncekit.nce.noise.mixture import fit_mixture, fit_shrunk_gaussian
from ncekit.nce.points import read_points
from ncekit.settings import check
from ncekit.training.hardware import seeded

NoiseKind = Literal["auto", "gaussian", "mixture", "flow", "categorical"]
FITTERS: dict[str, Callable[[Tensor, np.random.Generator], Noise]] = {
    "gaussian": fit_shrunk_gaussian,
    "mixture": fit_mixture,
    "auto": fit_mixture,
    "flow": fit_flow,
}
FOLDS, ROWS_FOR_TWO_FOLDS, FLOW_SHARE = 5, 10_000, 1 / 3


class FittedNoise:
    """A noise distribution from `fit_noise`, over points of the data's shape and type.

    It has `sample`, `log_prob` and `event_shape`, as those of `torch.distributions` do.
    """

    def __init__(self, noise: Noise, event_shape: torch.Size, dtype: torch.dtype) -> None:
        self._noise, self.event_shape, self._dtype = noise, event_shape, dtype

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draw points, as a tensor of shape (*sample_shape, *event_shape)."""
        points = self._noise.sample(sample_shape).reshape(*sample_shape, *self.event_shape)
        return points.to(self._dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        """Return the log-density (...) of the points `value`, which are (..., *event_shape)."""
        batch = value.shape[: value.ndim - len(self.event_shape)]
        if value.shape[len(batch) :] != self.event_shape:
            raise InputError(
                f"Expected points of shape (..., {', '.join(map(str, self.event_shape))}), "
                f"got {tuple(value.shape)}."
            )
        rows = value.reshape(batch.numel(), -1).to("cpu", torch.float64)
        return self._noise.log_prob(rows).reshape(batch).to(value.device, self._dtype)


@dataclass(frozen=True)
class Fold:
    """Some rows, by number, and the noise that they are compared with."""

    rows: Tensor
    noise: Noise
    fitted_to: Tensor | None = None
    """The other rows of the estimate that the noise depends on."""


@dataclass(frozen=True)
class CrossFit:
    """The rows of an estimate, and the noise that each is compared with."""

    rows: Tensor
    """Those left to estimate from."""
    folds: list[Fold]
    description: str

    @classmethod
    def of(
        cls, given: Any, rows: Tensor, shape: torch.Size, box: Box, rng: np.random.Generator
    ) -> Self:
        """Fit the kind of noise that `given` names, or take it as it is if it is a distribution."""
        if given is not None and not isinstance(given, str):
            fold = Fold(torch.arange(len(rows)), UserNoise(given, shape))
            return cls(rows, [fold], type(given).__name__)
        check("noise", given, NoiseKind | None)
        kind = cast(NoiseKind | None, given)
        order = torch.from_numpy(rng.permutation(len(rows)))
        if kind == "flow":  # It is too slow to fit more than once.
            aside, rest = order.tensor_split([round(FLOW_SHARE * len(rows))])
            fold = Fold(torch.arange(len(rest)), _fit(kind, rows, aside, box, rng))
            return cls(rows[rest], [fold], f"a flow, fitted to {len(aside):,} points set aside")
        folds = []
        for part in order.tensor_split(FOLDS if len(rows) < ROWS_FOR_TWO_FOLDS else 2):
            others = order[~torch.isin(order, part)]
            folds.append(Fold(part, _fit(kind, rows, others, box, rng), others))
        return cls(rows, folds, f"{folds[0].noise.describe()}, cross-fitted")

    @torch.no_grad()
    def draw(self, count: int) -> tuple[Tensor, Tensor]:
        """Put `count` draws after each row. Also return the noise's log-density at them all.

        That is −inf at a count beyond those of the other folds. Such a row adds nothing to the
        loss, which leaves Z the sum over all counts, and not only over those that were seen.
        """
        points = self.rows[:, None].repeat(1, 1 + count, 1)
        logs = points.new_empty(points.shape[:2])
        for fold in self.folds:
            points[fold.rows, 1:] = fold.noise.sample((len(fold.rows), count))
            logs[fold.rows] = fold.noise.log_prob(points[fold.rows].flatten(0, 1)).view(
                -1, 1 + count
            )
        if self.folds[0].fitted_to is None and (missed := int((~logs[:, 0].isfinite()).sum())):
            raise InputError(
                f"The noise doesn't cover the data: it has no density at {missed:,} points. Widen "
                "it, or leave it out to have it fitted."
            )
        return points, logs


def fit_noise(
    data: Any, kind: NoiseKind = "auto", *, support: Any = None, seed: int = 0
) -> FittedNoise:
    """Fit a noise distribution that resembles the data, to contrast it with in NCE.

    Args:
        data: Points (n, ...), a data frame, or a table's path.
        kind: "gaussian", "mixture", "flow" or "categorical". "auto" is categorical for discrete
            columns, and a mixture for the others.
        support: `(low, high)`, each None, a number, or one for each column.
        seed: Seeds the fit. The global generators are left alone.

    Returns:
        A distribution with `sample` and `log_prob`, as in `torch.distributions`.

    >>> noise = fit_noise(torch.rand(500, 2), "gaussian", support=(0, 1))
    >>> noise.log_prob(noise.sample((8, 5))).shape
    torch.Size([8, 5])
    """
    check("kind", kind, NoiseKind)
    points = torch.from_numpy(read_points(data)[0])
    rows = points.reshape(len(points), -1)
    with seeded(seed) as rng:
        noise = _fit(kind, rows, slice(None), Box.around(rows, support), rng)
    single = getattr(data, "dtype", None) == torch.float32
    dtype = torch.float32 if single else torch.float64
    return FittedNoise(noise.requires_grad_(False), points.shape[1:], dtype)


def _fit(
    kind: NoiseKind | None, rows: Tensor, among: Tensor | slice, box: Box, rng: np.random.Generator
) -> Noise:
    """Fit noise of that `kind` to the rows `among`. All rows decide each column's kind and unit.

    Discrete columns get categorical noise if the kind is "auto" or None. The others then get a
    mixture, or with None a Gaussian.
    """
    discrete = torch.tensor([kind in (None, "auto") and is_discrete(column) for column in rows.T])
    if kind == "categorical" or discrete.all():
        return Categorical(rows, among)
    transform = BoxTransform(box.take(~discrete), rows[:, ~discrete])
    real = transform.to_real(rows[:, ~discrete])[0]
    if not real.isfinite().all() or torch.linalg.matrix_rank(real, rtol=1e-7) < real.shape[1]:
        raise InputError(
            "A column of the data is constant, or a linear function of the others, so the data "
            "has no density. Leave that column out."
        )
    bounded = BoundedNoise(transform, FITTERS[kind or "gaussian"](real[among], rng))
    if discrete.any():
        return Independent(discrete, Categorical(rows[:, discrete], among), bounded)
    return bounded
