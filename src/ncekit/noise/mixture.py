"""Mixtures of Gaussians, and three ways to fit them to standardised rows."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ncekit.noise.base import Noise

PIECE = 1 << 20


class Mixture(Noise):
    """A mixture of Gaussians with full covariances.

    Component k is mean_k + ε U_k⁻¹, where ε is white and U_k upper triangular.
    """

    def __init__(self, components: int, columns: int) -> None:
        super().__init__()
        self.logits = nn.Parameter(torch.zeros(components, dtype=torch.float64))
        self.means = nn.Parameter(self.logits.new_zeros(components, columns))
        self.triangles = nn.Parameter(self.logits.new_zeros(components, math.comb(columns + 1, 2)))

    @classmethod
    def of(cls, weights: Tensor, means: Tensor, covariances: Tensor) -> "Mixture":
        """Make a mixture from its components' weights, means and covariances."""
        mixture, (rows, columns) = cls(*means.shape), _triangle(means.shape[1])
        identity = torch.eye(means.shape[1], dtype=means.dtype)
        lower = torch.linalg.cholesky(covariances)
        factors = torch.linalg.solve_triangular(lower, identity, upper=False).mT
        triangles = factors[:, rows, columns]
        mixture.load_state_dict({"logits": weights.log(), "means": means, "triangles": triangles})
        return mixture

    @classmethod
    def joined(cls, parts: Sequence["Mixture"], shares: Sequence[float]) -> "Mixture":
        """Make one mixture of several, each with its share of the weight."""
        weights, means, covariances = zip(*(part.moments() for part in parts), strict=True)
        scaled = [share * weight for share, weight in zip(shares, weights, strict=True)]
        return cls.of(torch.cat(scaled), torch.cat(means), torch.cat(covariances))

    @torch.no_grad()
    def moments(self) -> tuple[Tensor, Tensor, Tensor]:
        """Return the components' weights, means and covariances."""
        roots = self._roots()
        return self.logits.softmax(0), self.means.detach(), roots.mT @ roots

    def marginal(self, columns: slice) -> "Mixture":
        weights, means, covariances = self.moments()
        return self.of(weights, means[:, columns], covariances[:, columns, columns])

    def forward(self, rows: Tensor) -> Tensor:
        factors, (count, width) = self.factors(), self.means.shape
        log_peaks = self.log_peaks(factors)
        side_by_side = factors.transpose(0, 1).flatten(1)
        shifts = -(self.means[:, None] @ factors).flatten()
        parts = []
        for piece in rows.to(factors.dtype).split(max(64, PIECE // len(shifts))):
            white = torch.addmm(shifts, piece, side_by_side).view(-1, count, width)
            parts.append((log_peaks - white.square().sum(2) / 2).logsumexp(1))
        return torch.cat(parts) - width * math.log(2 * math.pi) / 2

    def draw(self, count: int) -> Tensor:
        which = self.logits.softmax(0).multinomial(count, replacement=True)
        white = torch.randn(count, 1, self.means.shape[1]).to(self.means)
        roots, size = self._roots(), max(1, PIECE // self.means.shape[1] ** 2)
        if len(roots) == 1:
            return self.means + white[:, 0] @ roots[0]
        pieces = zip(white.split(size), which.split(size), strict=True)
        return self.means[which] + torch.cat([x @ roots[k] for x, k in pieces])[:, 0]

    def describe(self) -> str:
        return f"a mixture of {len(self.means)} Gaussians" if len(self.means) > 1 else "a Gaussian"

    def factors(self) -> Tensor:
        """Return each component's U, the Cholesky factor of its precision."""
        count, width = self.means.shape
        factors, (rows, columns) = self.means.new_zeros(count, width, width), _triangle(width)
        factors[:, rows, columns] = self.triangles
        return factors

    def log_peaks(self, factors: Tensor) -> Tensor:
        """Return the log-density at each component's peak, up to a shared constant."""
        return self.logits.log_softmax(0) + factors.diagonal(0, 1, 2).log().sum(1)

    def _roots(self) -> Tensor:
        identity = torch.eye(self.means.shape[1]).to(self.means)
        roots: Tensor = torch.linalg.solve_triangular(self.factors(), identity, upper=True)
        return roots


def _triangle(width: int) -> tuple[Tensor, ...]:
    return torch.triu_indices(width, width).unbind()
