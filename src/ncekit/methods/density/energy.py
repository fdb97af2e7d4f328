"""The density: fitted noise times a learned ratio, in warped space."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from ncekit.evaluation.intervals import Estimate
from ncekit.nn.ratio import Ratio
from ncekit.noise.base import Noise
from ncekit.noise.warp import Warp

PIECE = 4096
# Past a bound that was only guessed, the density falls by this many nats, and not to nothing.
PENALTY = 10.0
Z_ERROR, MIN_Z_SAMPLES, MAX_Z_SAMPLES = 0.001, 32_768, 1 << 19
# Sampling tries at most about this many noise rows for each one that it keeps.
MAX_TRIES = 50


class Energy(nn.Module):
    """Maps rows (n, columns), in the data's own units, to normalised log-densities (n,)."""

    bounds: Tensor
    """(2, 2, columns): stated and guessed, low and high, in the data's units."""
    log_z: Tensor
    envelope: Tensor
    """The log-ratio above which sampling always keeps a row."""

    def __init__(self, warp: Warp, noise: Noise, ratio: Ratio) -> None:
        super().__init__()
        self.warp, self.noise, self.ratio = warp, noise.requires_grad_(False), ratio
        self.register_buffer("bounds", warp.shift.new_zeros(2, 2, warp.shift.shape[1]))
        self.register_buffer("log_z", warp.shift.new_zeros(()))
        self.register_buffer("envelope", warp.shift.new_zeros(()))

    def forward(self, rows: Tensor) -> Tensor:
        pieces = rows.double().split(PIECE)
        return (
            torch.cat([self.noise_alone(x) + self.tilt(self.warp(x)) for x in pieces]) - self.log_z
        )

    def noise_alone(self, rows: Tensor) -> Tensor:
        return self.noise.log_prob(self.warp(rows)) + self.warp.log_slope(rows)

    def tilt(self, warped: Tensor) -> Tensor:
        """log(p / p_noise) + log Z."""
        ratios = torch.cat([self.ratio(piece).mean(0) for piece in warped.split(PIECE)])
        return ratios + self.penalties(warped)

    def penalties(self, warped: Tensor) -> Tensor:
        ends = self.bounds.flatten(0, 1)
        low, high = self.warp(ends).where(ends.isfinite(), ends).view_as(self.bounds).unbind(1)
        stated, guessed = ((warped < low[:, None] - 1e-9) | (warped > high[:, None] + 1e-9)).any(2)
        return torch.where(stated, -math.inf, -PENALTY * guessed)

    @torch.no_grad()
    def normalise(self) -> tuple[Estimate, float]:
        """Estimate log Z from fresh noise. Also gives the share of that noise that counted."""
        logs = self.tilt(self.noise.draw(MIN_Z_SAMPLES))
        while (error := _error(logs)) > Z_ERROR and len(logs) < MAX_Z_SAMPLES:
            logs = torch.cat([logs, self.tilt(self.noise.draw(MIN_Z_SAMPLES))])
        self.log_z = logs.double().logsumexp(0) - math.log(len(logs))
        self.envelope = logs.double().max().clamp(max=self.log_z + math.log(MAX_TRIES))
        value = float(self.log_z)
        return Estimate(value, value - 1.96 * error, value + 1.96 * error), _size(logs) / len(logs)

    @torch.no_grad()
    def sample(self, count: int, update: Callable[[float], None]) -> tuple[Tensor, float]:
        """By rejection. Rows above the envelope are too rare, which lowers the effective size."""
        rows, excess, have = [], [], 0
        while have < count:
            warped = self.noise.draw(PIECE)
            logs = self.tilt(warped) - self.envelope
            kept = (torch.rand(PIECE).log() < logs).nonzero()[: count - have, 0]
            rows.append(warped[kept])
            excess.append(logs[kept].clamp(min=0))
            update((have := have + len(kept)) / count)
        pieces = torch.cat(rows).split(PIECE)
        return torch.cat([self.warp.inverse(x) for x in pieces]), _size(torch.cat(excess))


def _size(logs: Tensor) -> float:
    """Kish's effective sample size, from log-weights."""
    return float(1 / logs.double().softmax(0).square().sum())


def _error(logs: Tensor) -> float:
    """The standard error of the log of the mean weight."""
    return math.sqrt(max(0.0, 1 / _size(logs) - 1 / len(logs)))
