"""Three kinds of NCE in one form: each data point has margins, the log-odds of right answers."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import torch
from torch import Tensor
from torch.nn import functional as F

from ncekit.errors import InputError
from ncekit.nce.family import Family

# Numbers in the Jacobian of one piece of the data.
PIECE = 1 << 22


@dataclass(frozen=True, kw_only=True)
class Objective(ABC):
    """The data, its noise and the model, from which the loss follows for any parameters."""

    METHOD: ClassVar[str]

    family: Family
    points: Tensor
    """(n, 1 + k, columns): each data point, and then its noise."""
    live: Tensor
    """(n, 1 + k): False at noise where the model has no density."""
    log_noise: Tensor
    """(n, 1 + k)."""
    covariates: Tensor | None = None

    def __len__(self) -> int:
        return len(self.points)

    def checked(self) -> Self:
        """Try the model at its initial parameters, and leave out the noise where it is undefined.

        Its gradient is NaN there, so those points are never shown to it again.
        """
        inside = self._within(self.live)
        with torch.no_grad():
            logs = torch.cat([inside.logs(self.family.start, rows) for rows in self.pieces()])
        if len(bad := (~logs[:, 0].isfinite()).nonzero()):
            row, value = int(bad[0]), float(logs[int(bad[0]), 0])
            got, cause = str(value), ("that the point is possible")
            if math.isnan(value):
                got, cause = "NaN", "each log, root and division"
            raise InputError(
                f"log_density isn't finite at data point {row}, which is "
                f"{self.points[row, 0, :6].tolist()}. With the initial parameters it gives {got}. "
                f"Check {cause}, or start from other parameters."
            )
        return self._within(self.live & logs.isfinite())

    def start(self) -> Tensor:
        return self.family.start

    def pieces(self, width: int = 0) -> Iterator[slice]:
        """Cut the data into slices whose Jacobians fit in memory."""
        given = 0 if self.covariates is None else self.covariates[0].numel()
        widest = max(len(self.family.start) + width, self.points.shape[2], given, 16)
        size = max(1, PIECE // (self.points.shape[1] * widest))
        return (slice(first, first + size) for first in range(0, len(self), size))

    def logs(self, theta: Tensor, rows: slice | Tensor) -> Tensor:
        """Return the model's log-density at some points and their noise."""
        points, x = self.points[rows], self.covariates
        x = x if x is None else x[rows].repeat_interleave(points.shape[1], 0)
        return self.family(points.flatten(0, 1).clone(), theta, x).view(points.shape[:2])

    def margins(self, theta: Tensor, rows: slice | Tensor) -> Tensor:
        margins = self.contrast(self.logs(theta, rows) - self._offsets(theta, rows))
        return margins.where(self.live[rows][:, -margins.shape[1] :], math.inf)

    @abstractmethod
    def contrast(self, logits: Tensor) -> Tensor:
        """Map (n, 1 + k, ...) linearly to margins."""

    def cost(self, margins: Tensor) -> Tensor:
        """Return these rows' share of the mean loss."""
        return -F.logsigmoid(margins).sum() / len(self)

    def errors(self, margins: Tensor) -> Tensor:
        """Return the probability of each wrong answer, which is the slope of a row's loss."""
        return (-margins.detach()).sigmoid()

    @abstractmethod
    def information(self, errors: Tensor, moves: Tensor) -> Tensor:
        """Return the variance of the summed score if the model is right.

        `moves` are (n, margins, parameters): how the margins change with each.
        """

    @torch.no_grad()
    def mistakes(self, theta: Tensor) -> Tensor:
        """Return the `errors` of all the data."""
        return torch.cat([self.errors(self.margins(theta, rows)) for rows in self.pieces()])

    def _offsets(self, theta: Tensor, rows: slice | Tensor) -> Tensor:
        return self.log_noise[rows]

    def _within(self, live: Tensor) -> Self:
        points = self.points.where(live[..., None], self.points[:, :1])
        return replace(self, points=points, live=live)


@dataclass(frozen=True, kw_only=True)
class Binary(Objective):
    """Is this point data or noise? The first margin is the data's."""

    METHOD = "NCE"

    log_z: float | None
    """None if it is the last parameter."""

    def start(self) -> Tensor:
        """Return the initial parameters, and a log Z that puts the data at the class boundary."""
        start = self.family.start
        if self.log_z is not None:
            return start
        ratios = self.family(self.points[:, 0].clone(), start).detach() - self.log_noise[:, 0]
        return torch.cat([start, ratios.where(ratios.isfinite(), math.nan).nanmedian()[None]])

    def contrast(self, logits: Tensor) -> Tensor:
        return torch.cat([logits[:, :1], -logits[:, 1:]], 1)

    def information(self, errors: Tensor, moves: Tensor) -> Tensor:
        return _weighted_square(moves, errors * (1 - errors))

    def _offsets(self, theta: Tensor, rows: slice | Tensor) -> Tensor:
        log_z = theta[-1] if self.log_z is None else self.log_z
        return self.log_noise[rows] + (log_z + math.log(self.live.shape[1] - 1))


@dataclass(frozen=True, kw_only=True)
class Neighbours(Objective):
    """Which of these two is the data? The noise is drawn symmetrically around each point."""

    METHOD = "conditional NCE"

    def contrast(self, logits: Tensor) -> Tensor:
        return logits[:, :1] - logits[:, 1:]

    def information(self, errors: Tensor, moves: Tensor) -> Tensor:
        """A point's pairs depend on each other, so this one is measured."""
        scores = (errors[..., None] * moves).sum(1)
        return scores.T @ scores


@dataclass(frozen=True, kw_only=True)
class Ranking(Objective):
    """Which of all these outcomes is the real one? Each row's own normaliser cancels."""

    METHOD = "ranking NCE"

    def contrast(self, logits: Tensor) -> Tensor:
        return logits[:, :1] - logits[:, 1:]

    def cost(self, margins: Tensor) -> Tensor:
        return F.pad(-margins, (1, 0)).logsumexp(1).sum() / len(self)

    def errors(self, margins: Tensor) -> Tensor:
        return F.pad(-margins.detach(), (1, 0)).softmax(1)[:, 1:]

    def information(self, errors: Tensor, moves: Tensor) -> Tensor:
        means = (errors[..., None] * moves).sum(1)
        return _weighted_square(moves, errors) - means.T @ means


def chances(mistakes: Tensor) -> Tensor:
    """Turn the errors of a ranking to each candidate's probability, with the data's first."""
    return torch.cat([(1 - mistakes.sum(1, keepdim=True)).clamp(min=0), mistakes], 1)


def _weighted_square(moves: Tensor, weights: Tensor) -> Tensor:
    return (moves * weights[..., None]).flatten(0, 1).T @ moves.flatten(0, 1)
