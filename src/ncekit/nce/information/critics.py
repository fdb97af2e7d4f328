"""Critics: models of log p(x, y) / p(x) p(y), on columns that are each standard normal."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from ncekit.losses import info_nce, nce
from ncekit.nce.noise.mixture import Mixture, fit_bag
from ncekit.training.gradient import GradientTask
from ncekit.training.loop import Budget, train_part

HIDDEN, WIDTH, BATCH, STEPS, PATIENCE, NUM_NOISE = 128, 32, 384, 1000, 4, 16
MEMBERS, FLOOR = 3, 1e-4
# A correlation above this is as good as a function, and the information has no finite value.
MAX_CORRELATION = 1 - 2e-5


@dataclass(frozen=True)
class MixtureCritic:
    """A critic made of a mixture fitted to the pairs, and that mixture's two marginals."""

    joint: Mixture
    split: int

    @classmethod
    def fit(cls, x: Tensor, y: Tensor, rng: np.random.Generator) -> "MixtureCritic":
        return cls(fit_bag(torch.cat([x, y], 1).double(), MEMBERS, rng, FLOOR), x.shape[1])

    @torch.no_grad()
    def pointwise(self, x: Tensor, y: Tensor) -> Tensor:
        """Score each true pair. The mean is H(x) + H(y) − H(x, y), by fitted entropies."""
        marginals = self.joint.marginal(slice(self.split)).log_prob(x) + self._log_prob_y(y)
        return self.joint.log_prob(torch.cat([x, y], 1)) - marginals

    @torch.no_grad()
    def scores(self, x: Tensor, y: Tensor) -> Tensor:
        """Score every x with every y, up to a constant in each row."""
        total = x.new_full((len(x), len(y)), -torch.inf)
        log_peaks = self.joint.log_peaks(factors := self.joint.factors())
        for mean, factor, log_peak in zip(self.joint.means, factors, log_peaks, strict=True):
            a = (x - mean[: self.split]) @ factor[: self.split]
            b = (y - mean[self.split :]) @ factor[self.split :]
            logs = torch.addmm(log_peak - b.square().sum(1) / 2, a, -b.T)
            total = total.logaddexp(logs.sub_(a.square().sum(1, keepdim=True) / 2).float())
        return total - self._log_prob_y(y)

    def _log_prob_y(self, y: Tensor) -> Tensor:
        return self.joint.marginal(slice(self.split, None)).log_prob(y)


class NeuralCritic(nn.Module):
    """A dot product of two networks, added to the critic that is right for Gaussian pairs."""

    def __init__(self, x: Tensor, y: Tensor, calibrated: bool) -> None:
        super().__init__()
        self.calibrated = calibrated
        self.to_u, self.to_v, self.rho = cca(x, y)
        self.of_x, self.of_y = _tower(x.shape[1]), _tower(y.shape[1])

    @classmethod
    def fit(
        cls, x: Tensor, y: Tensor, calibrated: bool, rng: np.random.Generator
    ) -> "NeuralCritic":
        """Train a critic by InfoNCE or, if `calibrated`, by binary NCE.

        Only a calibrated one is also right in each row's constant.
        """
        size = min(max(len(x) // 8, 4), 2048)
        critic, rows = cls(x[size:], y[size:], calibrated), np.arange(size, len(x))

        def draw(rng: np.random.Generator) -> list[Tensor]:
            picks = rng.choice(rows, min(BATCH, len(rows)), replace=False)
            return [x[picks], y[picks]]

        task = GradientTask(
            critic,
            draw,
            [[x[:size], y[:size]]],
            learning_rate=5e-3,
            weight_decay=0.2,
            seed=int(rng.integers(2**32)),
        )
        train_part(task, Budget(STEPS, patience=PATIENCE), None)
        return critic

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        queries, keys = self._queries_and_keys(x, y)
        if not self.calibrated:
            return info_nce(queries, keys)
        rows = torch.arange(len(x))[:, None]
        others = (rows + torch.arange(1, min(NUM_NOISE + 1, len(x)))) % len(x)
        scores = queries @ keys.T
        return nce(scores.diagonal(), scores.gather(1, others))

    @torch.no_grad()
    def scores(self, x: Tensor, y: Tensor) -> Tensor:
        """Score every x with every y."""
        queries, keys = self._queries_and_keys(x, y)
        return queries @ keys.T

    def _queries_and_keys(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """Return vectors for x and for y whose dot products are the scores."""
        u, v, rest = x @ self.to_u, y @ self.to_v, 1 - self.rho**2
        a, b = self.of_x(_with_magnitudes(x)), self.of_y(_with_magnitudes(y))
        square_u, square_v = (-(z * self.rho).square().div(2 * rest).sum(1, True) for z in (u, v))
        ones, level = torch.ones_like(square_u), -rest.log().sum() / 2
        queries = [u * self.rho / rest, a[:, 1:], a[:, :1] + square_u + level, ones]
        return torch.cat(queries, 1), torch.cat([v, b[:, 1:], ones, b[:, :1] + square_v], 1)


def cca(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Find the maps to the canonical variates, and their correlations.

    A correlation that chance could give is set to 0.
    """
    whiteners = []
    for z in (x.double(), y.double()):
        values, vectors = torch.linalg.eigh(z.T @ z / len(z))
        whiteners.append(vectors / values.clamp(min=1e-6).sqrt())
    a, b = whiteners
    left, rho, right = torch.linalg.svd(a.T @ (x.T @ y).double() @ b / len(x), full_matrices=False)
    chance = (x.shape[1] ** 0.5 + y.shape[1] ** 0.5) / len(x) ** 0.5
    rho = rho.clamp(max=MAX_CORRELATION) * (rho > min(chance, 0.99))
    return (a @ left).float(), (b @ right.T).float(), rho.float()


def _with_magnitudes(z: Tensor) -> Tensor:
    """Append each column's absolute value, less its mean for a standard normal."""
    return torch.cat([z, z.abs() - 0.8], 1)


def _tower(columns: int) -> nn.Module:
    last = nn.Linear(HIDDEN, 1 + WIDTH)
    last.weight.data.mul_(0.3)
    return nn.Sequential(
        nn.Linear(2 * columns, HIDDEN), nn.SiLU(), nn.Linear(HIDDEN, HIDDEN), nn.SiLU(), last
    )
