"""A network for log(p_data / p_noise), and the objective that trains it by NCE."""

import copy
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ncekit.losses import nce
from ncekit.losses.engine.products import rectified

MEMBERS = 4
# The ratio is bounded, so Z is finite and its estimate has a finite variance.
CEILING = 10.0
# About this share of the steps so far count in the mean of the weights.
RECENT = 0.15


class Ratio(nn.Module):
    """An ensemble of networks from rows (n, columns) to log-ratios (members, n).

    The members' mean overfits less than any one of them.
    """

    def __init__(self, columns: int, width: int) -> None:
        super().__init__()
        sizes = list(pairwise([columns, width, width, 1]))
        self.weights = nn.ParameterList(torch.randn(MEMBERS, a, b) / a**0.5 for a, b in sizes)
        self.biases = nn.ParameterList(torch.zeros(MEMBERS, 1, b) for _, b in sizes)
        nn.init.normal_(self.biases[0], std=0.7)
        self.reset()

    def reset(self) -> None:
        """Make the ratio 1 everywhere, so that the model is its noise."""
        nn.init.zeros_(self.weights[-1])
        nn.init.zeros_(self.biases[-1])

    def forward(self, rows: Tensor) -> Tensor:
        x = rows.float().expand(MEMBERS, -1, -1)
        for layer, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            x = torch.baddbmm(bias, x.relu_() if layer else x, weight)
        return CEILING - F.softplus(CEILING - x[..., 0].float())

    @torch.no_grad()
    def quick_mean(self, rows: Tensor) -> Tensor:
        """Return the members' mean, one at a time so that each stays in the processor's cache."""
        logs, rows = self.biases[-1][:, 0].repeat(1, len(rows)), rows.float()
        for member in range(MEMBERS) if self.weights[-1].any() else ():
            x = rows
            for layer in range(len(self.weights) - 1):
                x = rectified(x, self.weights[layer][member], self.biases[layer][member, 0])
            logs[member] += x @ self.weights[-1][member, :, 0]
        return (CEILING - F.softplus(CEILING - logs)).mean(0)


class RatioObjective(nn.Module):
    """Trains a copy of `ratio`, and keeps `ratio` at the mean of the copy's recent weights.

    So the step with the best held-out loss is free of the optimiser's jitter, wherever it falls.
    """

    steps: Tensor

    def __init__(self, ratio: Ratio) -> None:
        super().__init__()
        self.learner, self.ratio = copy.deepcopy(ratio), ratio.requires_grad_(False)
        self.register_buffer("steps", torch.zeros(()))

    def forward(self, data: Tensor, noise: Tensor, penalties: Tensor) -> Tensor:
        """Return NCE's loss for data (n, columns) and noise (n × k, columns).

        `penalties` is a fixed part of the noise's log-ratio.
        """
        rows = torch.cat([data, noise])
        if self.training:
            self._update_average()
        logs = self.learner(rows) if self.training else self.ratio(rows).mean(0, keepdim=True)
        at_data = logs[:, : len(data)].flatten()
        return nce(at_data, (logs[:, len(data) :] + penalties).view(len(at_data), -1))

    @torch.no_grad()
    def _update_average(self) -> None:
        for mean, latest in zip(self.ratio.parameters(), self.learner.parameters(), strict=True):
            mean.lerp_(latest, 1 / (1 + RECENT * self.steps))
        self.steps += 1
