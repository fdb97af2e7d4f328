"""A normalising flow as noise."""

import numpy as np
import torch
from torch import Tensor, nn

from ncekit.nce.noise.base import Noise
from ncekit.training.gradient import GradientTask
from ncekit.training.loop import Budget, train_part

STEPS, BATCH, PIECE = 800, 256, 4096


class Flow(Noise):
    """A neural spline flow on whitened rows. Its couplings sample as quickly as they score."""

    mean: Tensor
    factor: Tensor

    def __init__(self, columns: int) -> None:
        from zuko.flows import NSF

        super().__init__()
        self.register_buffer("mean", torch.zeros(columns, dtype=torch.float64))
        self.register_buffer("factor", torch.eye(columns, dtype=torch.float64))
        self.splines = NSF(columns, transforms=3, passes=2, hidden_features=(64, 64))
        for parameter in self.splines.parameters():
            parameter.data.mul_(0.3)  # Start near the Gaussian.

    def forward(self, rows: Tensor) -> Tensor:
        white = ((rows - self.mean) @ self.factor).float()
        logs = torch.cat([self.splines().log_prob(piece) for piece in white.split(PIECE)])
        return logs + self.factor.diagonal().log().sum()

    def draw(self, count: int) -> Tensor:
        sizes = [min(PIECE, count - first) for first in range(0, count, PIECE)]
        white = torch.cat([self.splines().sample((size,)) for size in sizes]).double()
        return self.mean + white @ self.factor.inverse()

    def describe(self) -> str:
        return "a flow"


def fit_flow(rows: Tensor, rng: np.random.Generator) -> Flow:
    """Fit a flow to standardised rows by maximum likelihood, holding out a tenth to stop early."""
    flow, width = Flow(rows.shape[1]), rows.shape[1]
    covariance = rows.T.cov().reshape(width, width) + 1e-8 * torch.eye(width)
    flow.mean, flow.factor = rows.mean(0), torch.linalg.cholesky(covariance).inverse().T
    rows = rows[rng.permutation(len(rows))]
    held_out, training = rows.tensor_split([min(1 + len(rows) // 10, 2000)])
    task = GradientTask(
        _NegativeLogLikelihood(flow),
        lambda rng: [training[rng.integers(len(training), size=BATCH)]],
        [[held_out]],
        learning_rate=5e-3,
        weight_decay=0.3,
        seed=int(rng.integers(2**32)),
    )
    train_part(task, Budget(STEPS, patience=3), "Fitting the noise")
    return flow.requires_grad_(False)


class _NegativeLogLikelihood(nn.Module):
    def __init__(self, flow: Flow) -> None:
        super().__init__()
        self.flow = flow

    def forward(self, rows: Tensor) -> Tensor:
        return -self.flow.log_prob(rows).mean()
