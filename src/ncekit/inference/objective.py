"""NCE and conditional NCE in one form: each data point has margins m, and costs Σ softplus(−m)."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from ncekit.errors import InputError
from ncekit.inference.family import Family
from ncekit.noise.categorical import is_discrete, levels
from ncekit.noise.support import Box

# Numbers in the Jacobian of one piece of the data.
PIECE = 1 << 22
# Conditional noise, in standard deviations. A step of about one deviation in all is efficient.
STRIDE = 1.0


@dataclass(frozen=True)
class NCEObjective:
    """The data, its noise and the model, from which the loss follows for any parameters."""

    family: Family
    points: Tensor
    """(n, 1 + k, columns): each data point, and then its noise."""
    live: Tensor
    """(n, 1 + k): False at noise where the model has no density."""
    log_noise: Tensor | None
    """(n, 1 + k). None for conditional NCE, whose noise is symmetric."""
    log_z: float | None
    """None if it is the last parameter."""

    @classmethod
    def of(
        cls, family: Family, points: Tensor, box: Box, log_noise: Tensor | None, log_z: float | None
    ) -> "NCEObjective":
        """Make the objective, after checking the model at its initial parameters."""
        with torch.no_grad():
            live = box.holds(points.flatten(0, 1)).view(points.shape[:2])
            inside = points.where(live[..., None], points[:, :1]).flatten(0, 1)
            logs = torch.cat([family(x, family.start) for x in inside.split(PIECE // 64)])
        live &= logs.isfinite().view_as(live)
        if not live[:, 0].all():
            raise InputError(
                f"log_density isn't finite at data point {int((~live[:, 0]).nonzero()[0])} with "
                "the initial parameters. Start where every point is possible."
            )
        if not family(points[:, 0].clone(), family.start.clone().requires_grad_()).requires_grad:
            raise InputError("log_density doesn't depend on its parameters. Write it in PyTorch.")
        # Where the model is undefined its gradient is NaN, so those points are never shown to it.
        return cls(family, points.where(live[..., None], points[:, :1]), live, log_noise, log_z)

    def __len__(self) -> int:
        return len(self.points)

    def start(self) -> Tensor:
        """Return the initial parameters, and a log Z that puts the data at the class boundary."""
        start = self.family.start
        if self.log_noise is None or self.log_z is not None:
            return start
        ratios = self.family(self.points[:, 0].clone(), start).detach() - self.log_noise[:, 0]
        return torch.cat([start, ratios.median()[None]])

    def pieces(self) -> Iterator[slice]:
        """Cut the data into slices whose Jacobians fit in memory."""
        widest = max(len(self.family.start), self.points.shape[2], 16)
        size = max(1, PIECE // (self.points.shape[1] * widest))
        return (slice(first, first + size) for first in range(0, len(self), size))

    def margins(self, theta: Tensor, rows: slice = slice(None)) -> Tensor:
        """Return the log-odds of the right answers. With NCE, the first column is the data's."""
        points, live = self.points[rows], self.live[rows]
        logs = self.family(points.flatten(0, 1).clone(), theta).view(live.shape)
        if self.log_noise is None:
            return (logs[:, :1] - logs[:, 1:]).where(live[:, 1:], math.inf)
        log_z = theta[-1] if self.log_z is None else self.log_z
        logits = logs - (self.log_noise[rows] + (log_z + math.log(live.shape[1] - 1)))
        return torch.cat([logits[:, :1], -logits[:, 1:]], 1).where(live, math.inf)

    @torch.no_grad()
    def mistakes(self, theta: Tensor) -> Tensor:
        """Return the classifier's probability of the wrong answer, for each margin."""
        return torch.cat([(-self.margins(theta, rows)).sigmoid() for rows in self.pieces()])


def conditional_noise(rows: Tensor, count: int, box: Box) -> Tensor:
    """Draw noise around each point, (n, count, columns), as likely from y to x as from x to y.

    Continuous columns take a Gaussian step, and one discrete column takes another level.
    """
    discrete = torch.tensor([is_discrete(column) for column in rows.T])
    scale = STRIDE * rows.std(0) * ~discrete / max(1, int((~discrete).sum())) ** 0.5
    points = box.reflect(rows[:, None] + scale * torch.randn(len(rows), count, len(scale)))
    points[..., discrete] = rows[:, None, discrete]
    changed = torch.randint(max(1, int(discrete.sum())), points.shape[:2])
    for number, place in enumerate(discrete.nonzero()[:, 0]):
        column, values = points[..., place], levels(rows[:, place])
        ahead = torch.randint(1, max(2, len(values)), column.shape)
        other = values[(torch.searchsorted(values, column.contiguous()) + ahead) % len(values)]
        points[..., place] = other.where(changed == number, column)
    return points
